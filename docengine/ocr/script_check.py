"""Warn about a page that Tesseract could not read with `ocr.lang`, and identify its likely script."""

import unicodedata
from statistics import fmean

import numpy as np

from docengine.documents.loader import load_components
from docengine.geometry.boxes import compute_box_areas, compute_box_centers
from docengine.ocr.preprocessing import prepare_ocr_image
from docengine.ocr.tesseract import detect_script
from docengine.structures.page import Page
from docengine.structures.text import TextLine

_MAX_SUSPECT_CONFIDENCE = 0.7
"""Cyrillic and Greek resemble Latin, so their words reach a mean confidence of 0.6 with the wrong model."""
_MAX_ILLEGIBLE_CONFIDENCE = 0.4
_MIN_CHARACTER_COUNT = 40
_SAMPLE_CHARACTER_COUNT = 500
_CJK_PREFIXES = ("CJK", "HIRAGANA", "KATAKANA", "HANGUL")
_SCRIPTS = {
    "Latin": ("Latin", "eng", ("LATIN",)),
    "Fraktur": ("Latin", "frk", ("LATIN",)),
    "Han": ("Chinese (Han)", "chi_sim or chi_tra", _CJK_PREFIXES),
    **dict.fromkeys(("Japanese", "Hiragana", "Katakana"), ("Japanese", "jpn or jpn_vert", _CJK_PREFIXES)),
    **dict.fromkeys(("Korean", "Hangul"), ("Korean", "kor", _CJK_PREFIXES)),
}
"""For a script as Tesseract names it: its common name, its languages, and its letters' Unicode name prefixes.

Any other script has a model and a prefix of its own name.
"""


def check_recognized_script(page: Page, lines: list[TextLine], lang: str) -> tuple[str, ...]:
    """Return a warning if `lines`, which Tesseract read on `page` with `lang`, are probably nonsense."""
    confidences = [word.confidence for line in lines for word in line.words]
    if confidences and fmean(confidences) > _MAX_SUSPECT_CONFIDENCE:
        return ()
    components = load_components(page)
    character_boxes = components.get_character_boxes()
    if len(character_boxes) < _MIN_CHARACTER_COUNT:
        return ()
    if script := detect_script(_crop_sample(page, character_boxes, lang)):
        name, languages, prefixes = _SCRIPTS.get(script, (script, f"script/{script}", (script.upper(),)))
        letters = [character for line in lines for character in line.text if character.isalpha()]
        if sum(unicodedata.name(letter, "").startswith(prefixes) for letter in letters) <= 0.2 * len(letters):
            return (
                f"The text appears to be in {name} script, which was not read with ocr.lang={lang}. "
                f"Set ocr.lang to its language, such as {languages}.",
            )
    # A photograph has no words either, but little of its foreground is shaped like characters.
    is_mostly_text = compute_box_areas(character_boxes).sum() > components.pixel_counts.sum()
    if (is_mostly_text or len(confidences) >= 10) and fmean(confidences or [0]) < _MAX_ILLEGIBLE_CONFIDENCE:
        return (
            f"Most words were illegible to Tesseract with ocr.lang={lang}. "
            "If the text is printed in another language or script, set ocr.lang.",
        )
    return ()


def _crop_sample(page: Page, character_boxes: np.ndarray, lang: str) -> np.ndarray:
    """Return the rows of the OCR image around the median character. Identifying all characters is slow."""
    grey, to_page, _ = prepare_ocr_image(page, lang)
    to_image = page.get_frame().to_page.compose_with(to_page.inverse)
    boxes = to_image.map_boxes(character_boxes)
    distances = np.abs((y_centers := compute_box_centers(boxes)[:, 1]) - np.median(y_centers))
    sample = boxes[np.argsort(distances)[:_SAMPLE_CHARACTER_COUNT]]
    margin = 2 * np.median(sample[:, 3] - sample[:, 1])
    return grey[max(round(sample[:, 1].min() - margin), 0) : round(sample[:, 3].max() + margin)]
