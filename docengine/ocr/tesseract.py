"""Run Tesseract: in this process if tesserocr is installed, otherwise as a subprocess through pytesseract."""

import os
import signal
import subprocess
import sys
from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from importlib.util import find_spec
from statistics import fmean, median
from typing import Any, NamedTuple

import numpy as np
from PIL import Image

from docengine.errors import InaccessiblePageError, PageError, UserError
from docengine.ocr.languages import get_package_name
from docengine.ocr.line_splitting import compute_line_box, split_at_gaps
from docengine.structures.text import TextLine, Word

TIMEOUT_SECONDS = 600
"""A fallback. In a worker process, the page timeout expires first."""
_PSM_AUTO, _PSM_SINGLE_BLOCK = 3, 6
"""Tesseract's page segmentation modes."""
_CONFIG_VARIABLES = {
    "tessedit_do_invert": "0",  # otherwise each low-confidence line is recognized twice
    "textord_all_prop": "1",  # only the legacy engine needs fixed-pitch detection
    "tessedit_create_tsv": "1",
}
_THREAD_LIMIT_VARIABLE = "OMP_THREAD_LIMIT"
_TSV_WORD_LEVEL = "5"
_MIN_UPRIGHT_CONFIDENCE, _MIN_ROTATED_CONFIDENCE = 3.0, 10.0


class TesseractInstallation(NamedTuple):
    """The installed languages, and their location."""

    languages: list[str]
    tessdata: str | None
    """The directory of the language files, or None if tesserocr is not available to load them."""


def recognize_text(
    grey: np.ndarray, lang: str, dpi: int | None = None, *, single_block: bool = False
) -> list[TextLine]:
    """Return the lines of an (H, W) uint8 image, in its frame. Without `dpi`, Tesseract estimates it."""
    require_languages(lang)
    lang = "+".join(map(_resolve_model_name, lang.split("+")))
    segmentation_mode = _PSM_SINGLE_BLOCK if single_block else _PSM_AUTO
    if (tessdata := find_installation().tessdata) is None:
        return parse_tsv(_run_pytesseract(grey, lang, segmentation_mode, dpi))
    return parse_tsv(_run_tesserocr(_load_tesserocr_api(lang, tessdata), grey, segmentation_mode, dpi))


def detect_script(grey: np.ndarray) -> str | None:
    """Return Tesseract's name of the script in an (H, W) uint8 image, or None if it is uncertain.

    It needs the model `osd`, which Debian and Homebrew install with Tesseract.
    """
    import pytesseract

    if not has_languages("osd"):
        return None
    try:
        with _limit_openmp_threads():
            result = pytesseract.image_to_osd(
                _to_pil_image(grey), output_type="dict", timeout=TIMEOUT_SECONDS
            )
    except (RuntimeError, ValueError):  # too few characters
        return None
    # Handwriting and noise get a high script confidence too, but no clear orientation.
    min_confidence = _MIN_ROTATED_CONFIDENCE if result["orientation"] else _MIN_UPRIGHT_CONFIDENCE
    return result["script"] if result["orientation_conf"] >= min_confidence else None


def parse_tsv(tsv: str) -> list[TextLine]:
    """Parse Tesseract's TSV, with or without its header. Each Tesseract paragraph becomes a block."""
    rows: dict[tuple[str, str, str], list[Word]] = defaultdict(list)
    for record in tsv.split("\n"):
        fields = record.split("\t", 11)
        if fields[0] == _TSV_WORD_LEVEL and (text := fields[11].strip()):
            x, y, width, height, confidence = map(float, fields[6:11])
            word = Word(text, (x, y, x + width, y + height), max(confidence, 0) / 100)
            rows[fields[2], fields[3], fields[4]].append(word)

    lines = []
    block_indices: dict[tuple[str, str], int] = {}
    for (block_number, paragraph_number, _), row in rows.items():
        block = block_indices.setdefault((block_number, paragraph_number), len(block_indices))
        # A word's box is usually shorter than its font size.
        font_size = 1.2 * median(word.box[3] - word.box[1] for word in row)
        for segment in split_at_gaps(row, font_size):
            words = tuple(row[index] for index in segment)
            text = " ".join(word.text for word in words)
            confidence = fmean(word.confidence for word in words)
            lines.append(TextLine(text, compute_line_box(words), confidence, words, block, "tesseract"))
    return lines


@cache
def find_installation() -> TesseractInstallation:
    """Query the `tesseract` executable, whose languages tesserocr uses too. Without it there are none."""
    # `pytesseract.get_languages` omits the directory, and script models such as "Fraktur".
    try:
        result = subprocess.run(["tesseract", "--list-langs"], capture_output=True, text=True, check=False)
    except OSError:
        return TesseractInstallation([], None)
    header, *languages = result.stdout.splitlines() or [""]
    tessdata = header.partition('"')[2].rpartition('"')[0]
    return TesseractInstallation(languages, tessdata if tessdata and find_spec("tesserocr") else None)


def has_languages(lang: str) -> bool:
    """Return whether every language in `lang` (such as `eng` or `deu+fra`) is installed."""
    return set(map(_resolve_model_name, lang.split("+"))) <= set(find_installation().languages)


def require_languages(lang: str) -> None:
    """Raise `UserError` with the install command if Tesseract or a language in `lang` is missing."""
    if not (installed := find_installation().languages):
        command = _format_install_command("tesseract-ocr", "tesseract")
        raise UserError(f"A page needs OCR, but Tesseract is not installed. Run: {command}")
    if missing := [name for name in lang.split("+") if not has_languages(name)]:
        packages = " ".join(map(get_package_name, missing))
        raise UserError(
            f"Tesseract has no language {', '.join(map(repr, missing))} (installed: {', '.join(installed)}). "
            f"Correct ocr.lang, or run: {_format_install_command(packages, 'tesseract-lang')}"
        )


def _resolve_model_name(name: str) -> str:
    """Return the installed name of a model. Debian installs `script/Latin` as `Latin`, unlike Homebrew."""
    base_name, installed = name.removeprefix("script/"), find_installation().languages
    return next((alias for alias in (name, base_name, f"script/{base_name}") if alias in installed), name)


@cache
def _load_tesserocr_api(lang: str, tessdata: str) -> Any:
    """Load `lang` once, because loading takes a fifth of the time of a page."""
    import tesserocr

    tesserocr.set_leptonica_log_level(tesserocr.LeptLogLevel.NONE)
    variables = _CONFIG_VARIABLES | {"debug_file": os.devnull}
    try:
        return tesserocr.PyTessBaseAPI(tessdata, lang, variables=variables)
    except RuntimeError as error:
        raise UserError(
            f"Tesseract cannot load the language {lang} from {tessdata}. Reinstall it."
        ) from error


def _run_tesserocr(api: Any, grey: np.ndarray, segmentation_mode: int, dpi: int | None) -> str:
    height, width = grey.shape
    api.SetVariable("user_defined_dpi", str(dpi or 0))
    api.SetPageSegMode(segmentation_mode)
    api.SetImageBytes(grey.tobytes(), width, height, 1, width)
    if not api.Recognize(round(1000 * TIMEOUT_SECONDS)):
        raise PageError(f"Tesseract failed, or timed out after {TIMEOUT_SECONDS} s")
    return api.GetTSVText(0)


def _run_pytesseract(grey: np.ndarray, lang: str, segmentation_mode: int, dpi: int | None) -> str:
    import pytesseract  # slow to import if pandas is installed

    variables = _CONFIG_VARIABLES | {"user_defined_dpi": dpi or 0}
    options = [f"--psm {segmentation_mode}", *(f"-c {name}={value}" for name, value in variables.items())]
    image = _to_pil_image(grey)
    try:
        with _limit_openmp_threads():
            # The raw TSV, because pytesseract's DataFrame output corrupts words such as "None" and "007".
            tsv = pytesseract.run_and_get_output(
                image, "tsv", lang, " ".join(options), timeout=TIMEOUT_SECONDS, return_bytes=True
            )
    except pytesseract.TesseractError as error:
        if error.status == -signal.SIGKILL:
            raise InaccessiblePageError("Tesseract was killed (possibly out of memory)") from error
        message = " ".join(error.message.split()) or f"exit status {error.status}"
        raise PageError(f"Tesseract failed: {message}") from error
    except UnicodeDecodeError as error:  # pytesseract decodes a failed process's stderr strictly
        message = " ".join(error.object.decode(errors="replace").split())
        raise PageError(f"Tesseract failed: {message}") from error
    except RuntimeError as error:  # pytesseract has no specific type for a timeout
        raise PageError(f"Tesseract timed out after {TIMEOUT_SECONDS} s") from error
    return tsv.decode(errors="replace")


def _to_pil_image(grey: np.ndarray) -> Image.Image:
    image = Image.fromarray(grey)
    image.format = "PPM"  # pytesseract saves the image in this format; its default, PNG, is slow to encode
    return image


@contextmanager
def _limit_openmp_threads() -> Iterator[None]:
    """Limit subprocesses to one thread, because Tesseract's threads contend when each core runs a page.

    pytesseract always passes `os.environ`. The previous value is restored, so that the limit does not
    apply to libraries that this process loads later.
    """
    if (previous_limit := os.environ.get(_THREAD_LIMIT_VARIABLE)) == "1":
        yield
        return
    os.environ[_THREAD_LIMIT_VARIABLE] = "1"
    try:
        yield
    finally:
        if previous_limit is None:
            os.environ.pop(_THREAD_LIMIT_VARIABLE, None)
        else:
            os.environ[_THREAD_LIMIT_VARIABLE] = previous_limit


def _format_install_command(apt_packages: str, brew_formula: str) -> str:
    return f"brew install {brew_formula}" if sys.platform == "darwin" else f"sudo apt install {apt_packages}"
