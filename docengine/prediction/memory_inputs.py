"""Inputs that are not files. They are written to temporary files, which the worker processes can open."""

import io
import os
from collections.abc import Sequence
from contextlib import ExitStack, suppress
from functools import cache
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import IO

import numpy as np
from PIL import Image, ImageOps

from docengine.errors import UserError
from docengine.structures.source_file import PAGE_SUFFIXES

type InputPath = str | os.PathLike[str]
type PageSource = InputPath | bytes | bytearray | memoryview | IO[bytes] | Image.Image | np.ndarray

_PNG_MODES = ("1", "L", "LA", "P", "RGB", "RGBA", "I;16")
_TIFF_MODES = ("CMYK", "LAB", "I", "F", "I;16B", "I;16L")


def get_source_paths(sources: Sequence[PageSource], stack: ExitStack) -> list[InputPath]:
    """Return a path for each source. One in memory is saved as `input-NUMBER.SUFFIX` until `stack` closes."""
    get_directory = cache(lambda: Path(stack.enter_context(TemporaryDirectory(prefix="docengine-"))))
    return [
        source
        if isinstance(source, str | os.PathLike)
        else _save_source(source, get_directory() / f"input-{number}")
        for number, source in enumerate(sources, start=1)
    ]


def _save_source(source: object, path: Path) -> Path:
    if isinstance(source, np.ndarray):
        return _save_image(_convert_array(source), path)
    if isinstance(source, Image.Image):
        return _save_image(source, path)
    content = source.read() if hasattr(source, "read") else source
    if not isinstance(content, bytes | bytearray | memoryview):
        raise UserError(
            f"{path.name} has the unsupported type {type(source).__name__}. Pass a path, bytes, a binary "
            "file, a PIL image or a NumPy array, each as its own argument."
        )
    path = path.with_suffix(_detect_suffix(bytes(content)))
    path.write_bytes(content)
    return path


def _detect_suffix(content: bytes) -> str:
    """The suffix only names the input: the loader detects the type from the content."""
    with (
        suppress(OSError, ValueError, Image.DecompressionBombError),
        Image.open(io.BytesIO(content)) as image,
    ):
        suffix = f".{image.format}".lower()
        return suffix if suffix in PAGE_SUFFIXES else ".png"
    return ".pdf"


def _convert_array(pixels: np.ndarray) -> Image.Image:
    """Convert (H, W) grey, or (H, W, C) grey, RGB or RGBA. Floats range to 1, or else to 255."""
    if pixels.ndim == 3 and pixels.shape[2] == 1:
        pixels = pixels[:, :, 0]
    has_image_shape = pixels.ndim == 2 or (pixels.ndim == 3 and pixels.shape[2] in (3, 4))
    if not (has_image_shape and pixels.size and pixels.dtype.kind in "buif"):
        raise UserError(
            f"An array of shape {pixels.shape} and type {pixels.dtype} is not an image. Pass numbers of "
            "shape (height, width), or (height, width, 3) in RGB order."
        )
    if pixels.dtype != np.uint8:
        values = np.nan_to_num(pixels.astype(np.float32), posinf=0).clip(min=0)
        maximum = float(values.max())
        pixels = (values * (255 / (1 if maximum <= 1 else max(maximum, 255)))).round().astype(np.uint8)
    return Image.fromarray(pixels)


def _save_image(image: Image.Image, path: Path) -> Path:
    """Save the current frame losslessly, with its EXIF orientation applied, as a viewer shows its file."""
    try:
        image = ImageOps.exif_transpose(image)
        if image.mode not in (*_PNG_MODES, *_TIFF_MODES):
            image = image.convert("RGBA" if image.has_transparency_data else "RGB")
        if image.mode in _TIFF_MODES:
            image.save(path := path.with_suffix(".tiff"), compression="raw")
        else:
            image.save(path := path.with_suffix(".png"), compress_level=1)
    except (OSError, ValueError) as error:
        raise UserError(f"Cannot read the image {path.stem}: {error}") from error
    return path
