"""Decode image files as a viewer displays them."""

import os
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import cv2
import numpy as np
from PIL import ExifTags, Image, ImageOps, UnidentifiedImageError

from docengine.documents.file_access import FileSnapshot, build_access_error
from docengine.errors import PageError

MAX_PIXELS = 150_000_000
"""An A0 sheet at 300 dpi has 139 million."""

_Tag = ExifTags.Base
_TRANSPOSED_ORIENTATIONS = (5, 6, 7, 8)
_THUMBNAIL_OR_MASK_FLAGS = 0b101
_WHITE_IS_ZERO = 0
_END_MARKERS = {"JPEG": b"\xff\xd9", "JPEG2000": b"\xff\xd9", "PNG": b"IEND\xaeB`\x82"}

_decode_cache: dict[object, np.ndarray] = {}
"""The most recently decoded image."""


def is_image_file(snapshot: FileSnapshot) -> bool:
    """Return whether the file has the header of an image, even if that image cannot be decoded."""
    try:
        with _open_image(snapshot.path):
            return True
    except PageError as error:
        return isinstance(error.__cause__, Image.DecompressionBombError)


def read_image_page_sizes(snapshot: FileSnapshot) -> dict[int, tuple[int, int]]:
    """Return each page's width and height, by frame index. Raises `PageError` for a truncated file."""
    with _open_image(snapshot.path) as image:
        if image.format == "TIFF":
            return _read_tiff_page_sizes(image, snapshot)
        # In other formats, additional frames are previews or animation, not pages.
        _check_image_size(*image.size)
        width, height = image.size
        if not _has_end_marker(image, snapshot):
            image.draft(None, (1, 1))
            image.load()
        # The PNG override of `getexif` would decode the pixels.
        orientation = Image.Image.getexif(image).get(_Tag.Orientation)
        return {0: (height, width) if orientation in _TRANSPOSED_ORIENTATIONS else (width, height)}


def render_image_page(
    snapshot: FileSnapshot, page_index: int, width: int, height: int, *, grey: bool
) -> np.ndarray:
    """Decode and resize a page to uint8: (height, width) if `grey`, otherwise (height, width, 3) RGB."""
    with _open_image(snapshot.path) as image:
        image.seek(page_index)
        _check_image_size(*image.size)
        scale = max(width, height) / max(image.size)
        # A JPEG can be decoded at a reduced size, and without its color channels.
        min_size = max(1, int(image.width * scale)), max(1, int(image.height * scale))
        image.draft("L" if grey else None, min_size)
        if (key := (snapshot, page_index, image.size, grey)) not in _decode_cache:
            _decode_cache.clear()
            _decode_cache[key] = np.asarray(_convert_for_display(image, "L" if grey else "RGB"))
    pixels = _decode_cache[key]
    interpolation = cv2.INTER_AREA if width < pixels.shape[1] else cv2.INTER_CUBIC
    return cv2.resize(pixels, (width, height), interpolation=interpolation)


@contextmanager
def _open_image(path: str) -> Iterator[Image.Image]:
    try:
        # Given a path, Pillow memory-maps an uncompressed file, which corrupts a rotated TIFF's pixels.
        # Pillow warns below `MAX_PIXELS`, which `_check_image_size` enforces. Its limit belongs to the host.
        with (
            warnings.catch_warnings(action="ignore", category=Image.DecompressionBombWarning),
            Path(path).open("rb") as file,
            Image.open(file) as image,
        ):
            if image.format == "EPS":  # Pillow would execute it with Ghostscript
                raise UnidentifiedImageError
            yield image
    except (FileNotFoundError, PermissionError) as error:
        raise build_access_error(path) from error
    except Image.DecompressionBombError as error:
        limit = min(MAX_PIXELS, 2 * (Image.MAX_IMAGE_PIXELS or MAX_PIXELS))
        raise PageError(f"image size exceeds the limit of {limit:,} pixels: downscale it") from error
    except UnidentifiedImageError as error:
        raise PageError("unreadable file: its content is neither a PDF nor an image") from error
    except (OSError, SyntaxError, ValueError, EOFError, TypeError) as error:
        raise PageError(f"unreadable image: {error}") from error


def _has_end_marker(image: Image.Image, snapshot: FileSnapshot) -> bool:
    if not (end_marker := _END_MARKERS.get(image.format or "")):
        return False
    with Path(snapshot.path).open("rb") as file:
        file.seek(-len(end_marker), os.SEEK_END)
        return file.read() == end_marker


def _read_tiff_page_sizes(image: Image.Image, snapshot: FileSnapshot) -> dict[int, tuple[int, int]]:
    sizes, auxiliary_indices = {}, set()
    for index in range(getattr(image, "n_frames", 1)):
        image.seek(index)
        tags = getattr(image, "tag_v2", {})
        sizes[index] = _correct_pixel_aspect(image.size, tags)
        _check_image_size(*sizes[index])
        if tags.get(_Tag.NewSubfileType, 0) & _THUMBNAIL_OR_MASK_FLAGS:
            auxiliary_indices.add(index)
        offsets = tags.get(_Tag.StripOffsets) or tags.get(_Tag.TileOffsets, ())
        lengths = tags.get(_Tag.StripByteCounts) or tags.get(_Tag.TileByteCounts, ())
        if any(offset + length > snapshot.size for offset, length in zip(offsets, lengths, strict=False)):
            image.load()
    return {index: size for index, size in sizes.items() if index not in auxiliary_indices} or sizes


def _correct_pixel_aspect(size: tuple[int, int], tags: dict) -> tuple[int, int]:
    """Return `size` for square pixels: a fax has half the resolution vertically.

    Pillow has already applied the TIFF's orientation to `size`.
    """
    x_resolution, y_resolution = (float(tags.get(tag) or 0) for tag in (_Tag.XResolution, _Tag.YResolution))
    if tags.get(_Tag.Orientation) in _TRANSPOSED_ORIENTATIONS:
        x_resolution, y_resolution = y_resolution, x_resolution
    min_resolution, max_resolution = sorted((x_resolution, y_resolution))
    if not 1.2 * min_resolution < max_resolution < 4.5 * min_resolution:
        return size
    return round(size[0] * max_resolution / x_resolution), round(size[1] * max_resolution / y_resolution)


def _check_image_size(width: int, height: int) -> None:
    if width * height > MAX_PIXELS:
        raise PageError(
            f"image size of {width} x {height} pixels exceeds the limit of {MAX_PIXELS:,}: downscale it"
        )


def _convert_for_display(image: Image.Image, mode: str) -> Image.Image:
    """Apply the orientation, reduce to 8 bits, flatten transparency and convert to `mode`."""
    if image.format == "TIFF" or Image.Image.getexif(image).get(_Tag.Orientation):
        ImageOps.exif_transpose(image, in_place=True)
    if image.mode.startswith(("I", "F")):
        is_inverted = getattr(image, "tag_v2", {}).get(_Tag.PhotometricInterpretation) == _WHITE_IS_ZERO
        # Pillow would clip 16-bit values to white, and scanners use only part of the range.
        values = np.asarray(image, dtype=np.float32)
        levels = (values.clip(min=0) * (255 / max(values.max(), 1e-6))).astype(np.uint8)
        image = Image.fromarray(255 - levels if is_inverted else levels)
    if image.has_transparency_data:
        image = image.convert("RGBA")
        image = Image.alpha_composite(Image.new("RGBA", image.size, _choose_background_color(image)), image)
    if image.mode == "LAB":
        image = image.convert("RGB")
    return image if image.mode == mode else image.convert(mode)


def _choose_background_color(image: Image.Image) -> str:
    """Return white, or black if all opaque pixels are too light to be visible on white."""
    grey, alpha = np.asarray(image.convert("LA")).transpose(2, 0, 1)
    opaque_levels = grey[alpha > 127]
    return "black" if opaque_levels.size and opaque_levels.min() > 200 else "white"
