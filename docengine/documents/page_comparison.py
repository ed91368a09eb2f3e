"""Decide whether two pages show the same content, although their files were saved differently."""

import cv2
import numpy as np

from docengine.documents.file_access import get_verified_snapshot
from docengine.documents.loader import load_grey
from docengine.documents.pdf import open_pdf_page
from docengine.geometry.boxes import to_box_array
from docengine.structures.page import Page

_THUMBNAIL_SIDE, _THUMBNAIL_RENDER_SIDE = 32, 384
_MAX_THUMBNAIL_DIFFERENCE = 28
"""In grey levels, in any cell. It covers the differences between text rendered small and an image of it."""
_MIN_THUMBNAIL_CONTRAST = 2
_COMPARISON_SIDE = 2000
"""The long side at which two digits of 8 points differ by more than the one pixel that a stroke may move."""
_MAX_PIXEL_DIFFERENCE = 90
_ASPECT_RATIO_TOLERANCE = 0.01
_GLYPH_PADDING = np.array([-4, -4, 4, 4])


def compute_thumbnail(page: Page) -> np.ndarray:
    """Return the (32, 32) uint8 mean grey levels of the page as a viewer shows it. Raises `PageError`."""
    page = page.without_orientation()
    grey = load_grey(page, page.get_frame(_THUMBNAIL_RENDER_SIDE))
    return cv2.resize(grey, (_THUMBNAIL_SIDE, _THUMBNAIL_SIDE), interpolation=cv2.INTER_AREA)


def is_uniform(thumbnail: np.ndarray) -> bool:
    """Return whether a thumbnail is that of an empty page."""
    return int(np.ptp(thumbnail)) < _MIN_THUMBNAIL_CONTRAST


def find_similar_thumbnails(thumbnail: np.ndarray, references: np.ndarray) -> np.ndarray:
    """Return the indices of the (N, 32, 32) `references` that may show the same page, nearest first."""
    differences = np.maximum(references, thumbnail) - np.minimum(references, thumbnail)
    indices = np.flatnonzero(differences.max(axis=(1, 2)) <= _MAX_THUMBNAIL_DIFFERENCE)
    return indices[
        np.argsort(np.square(differences[indices], dtype=np.int32).sum(axis=(1, 2)), kind="stable")
    ]


def have_same_content(page: Page, reference: Page, quarter_turns: int = 0) -> bool:
    """Return whether `page` shows `reference`, rotated anticlockwise by `quarter_turns`. Raises `PageError`.

    Compression, resampling and substituted fonts are tolerated. A different word, digit or tick is not.
    """
    width, height = (reference.width, reference.height)[:: -1 if quarter_turns % 2 else 1]
    if abs(page.width * height / (page.height * width) - 1) > _ASPECT_RATIO_TOLERANCE:
        return False
    pages = page.without_orientation(), reference.without_orientation()
    side = min([_COMPARISON_SIDE, *(max(item.width, item.height) for item in pages if not item.is_pdf)])
    first, second = (load_grey(item, item.get_frame(side)) for item in pages)
    second = cv2.resize(np.rot90(second, quarter_turns), first.shape[::-1])
    is_different = _find_extra_pixels(first, second) | _find_extra_pixels(second, first)
    if is_different.any() and page.is_pdf and reference.is_pdf and not quarter_turns:
        # Glyphs may differ where the text layers agree. Form values and handwriting lie outside them.
        (text, boxes), (reference_text, reference_boxes) = (_read_glyphs(item, first.shape) for item in pages)
        if text == reference_text:
            padded_boxes = np.vstack([boxes, reference_boxes]) + _GLYPH_PADDING
            for x0, y0, x1, y1 in padded_boxes.round().clip(0, side).astype(int).tolist():
                is_different[y0:y1, x0:x1] = False
    return not is_different.any()


def _find_extra_pixels(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """Return the (H, W) mask of where `first` is much darker than the nearby pixels of `second`."""
    darkest_nearby = cv2.erode(second, np.ones((3, 3), np.uint8))
    return cv2.subtract(darkest_nearby, cv2.GaussianBlur(first, (3, 3), 0)) > _MAX_PIXEL_DIFFERENCE


def _read_glyphs(page: Page, image_shape: tuple[int, ...]) -> tuple[str, np.ndarray]:
    """Return the text layer's characters, and their (N, 4) boxes in an image of the page.

    Spaces and underscores are omitted, since a form is filled in on top of them.
    """
    with open_pdf_page(get_verified_snapshot(page), page.page_index) as pdf_page:
        text_page = pdf_page.text_page
        characters = (text_page.get_text_range(index, 1) for index in range(text_page.count_chars()))
        glyphs = {index: character for index, character in enumerate(characters) if character.strip("_ \r\n")}
        boxes = to_box_array([text_page.get_charbox(index) for index in glyphs])
        transform = pdf_page.compute_pixel_transform(image_shape[1], image_shape[0])
    return "".join(glyphs.values()), transform.map_boxes(boxes)
