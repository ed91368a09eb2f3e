"""Prepare a page image so that Tesseract recognizes it fastest, with no loss of accuracy."""

import math
from typing import NamedTuple

import cv2
import numpy as np

from docengine.documents.binarization import find_components, has_dark_background, normalize_background
from docengine.documents.loader import load_components, load_grey
from docengine.documents.pdf import PDF_DPI
from docengine.documents.skew import estimate_skew
from docengine.geometry.boxes import compute_box_sizes
from docengine.geometry.transform import Transform
from docengine.ocr.languages import is_latin
from docengine.structures.content import ConnectedComponents
from docengine.structures.page import WORKING_SIDE, Page

_OCR_DPI = 300
_MIN_DEFAULT_SIDE, _MAX_SIDE = 1600, 3500
"""Limits of the long side when the font size is unknown. Below the minimum Tesseract misses small text, and
above A4 at 300 dpi it only gets slower. They are in pixels because a file's stated resolution is often
wrong."""
_MIN_ADAPTIVE_SIDE = 900
"""Like the limits above, it is multiplied by `Page.magnification`."""
_MAX_PIXELS = 100_000_000
_TARGET_HEIGHT_BY_QUANTILE = {0.25: 12.0, 0.1: 8.5}
"""The height in pixels that each quantile of the character heights must reach.

At 10 and 7, tables in small fonts lose a third of their numbers.
"""
_MIN_TEXT_COHERENCE = 0.3
"""Maps and photographs are below it. Their components do not indicate the font size."""
_MIN_CHARACTER_COUNT = 100
_WHITE_THRESHOLD = 235
_HORIZONTAL_SCALE = 0.9
"""Tesseract's time grows with line length. At a smaller scale, tightly spaced words merge."""
_MIN_SEGMENT_LENGTH, _MIN_RULE_LENGTH = 67, 250
"""In pixels. Rules consist of straight segments, and are longer than the strokes of a title."""


class OcrImage(NamedTuple):
    """An upright page image to pass to Tesseract."""

    grey: np.ndarray
    """(H, W) uint8, dark text on a light background."""
    to_page: Transform
    """The transform from the image to the table frame."""
    dpi: int | None = None


def prepare_ocr_image(page: Page, lang: str) -> OcrImage:
    """Render `page` at a resolution that suits its font size, and clean it if it is plain Latin text."""
    preview = load_grey(page, page.get_frame())
    is_inverted = has_dark_background(preview)
    # Other scripts have finer detail, or strokes as long as rules, so their pages are not altered.
    is_plain_text = (
        is_latin(lang) and not is_inverted and estimate_skew(preview).coherence > _MIN_TEXT_COHERENCE
    )
    adaptive_side = _choose_adaptive_side(page) if is_plain_text else None
    frame = page.get_frame(adaptive_side or _choose_default_side(page))
    grey = load_grey(page, frame)
    if adaptive_side is None:
        return OcrImage(255 - grey if is_inverted else grey, frame.to_page, _OCR_DPI if page.is_pdf else None)
    width = max(round(frame.width * _HORIZONTAL_SCALE), 1)
    resized = cv2.resize(_clean_image(grey), (width, frame.height), interpolation=cv2.INTER_AREA)
    return OcrImage(resized, Transform.from_scale(frame.width / width, 1).compose_with(frame.to_page))


def extract_white_text(grey: np.ndarray) -> np.ndarray | None:
    """Return the white pixels of an (H, W) photograph as black on white, or None if they cannot be text."""
    mask = cv2.threshold(grey, _WHITE_THRESHOLD, 255, cv2.THRESH_BINARY_INV)[1]
    return mask if 0.8 < cv2.countNonZero(mask) / mask.size < 1 else None


def _choose_default_side(page: Page) -> int:
    side = max(page.width, page.height) * (_OCR_DPI / PDF_DPI if page.is_pdf else 1)
    return _clamp_side(side, _MIN_DEFAULT_SIDE, page)


def _clamp_side(side: float, min_side: int, page: Page) -> int:
    aspect_ratio = max(page.width, page.height) / min(page.width, page.height)
    max_side = min(_MAX_SIDE * page.magnification, math.sqrt(_MAX_PIXELS * aspect_ratio))
    return round(min(max(side, min_side * page.magnification), max_side))


def _choose_adaptive_side(page: Page) -> int | None:
    working_side = WORKING_SIDE * page.magnification
    side = _compute_required_side(load_components(page), working_side, page)
    if side and side > 1.5 * working_side:
        # Characters this small have merged into words, which are taller, so measure them again.
        side = _compute_required_side(find_components(load_grey(page, page.get_frame(side))), side, page)
    return side


def _compute_required_side(components: ConnectedComponents, measured_side: float, page: Page) -> int | None:
    widths, heights = compute_box_sizes(components.get_character_boxes()).T
    if len(heights) < _MIN_CHARACTER_COUNT:
        return None
    quantiles = np.quantile(heights, list(_TARGET_HEIGHT_BY_QUANTILE), weights=widths, method="inverted_cdf")
    side = measured_side * (list(_TARGET_HEIGHT_BY_QUANTILE.values()) / quantiles).max()
    return _clamp_side(side, _MIN_ADAPTIVE_SIDE, page)


def _clean_image(grey: np.ndarray) -> np.ndarray:
    """Stretch the contrast, and remove stains, borders and the rules that hide table cells from Tesseract."""
    normalized = normalize_background(grey)
    threshold, foreground = cv2.threshold(normalized, 0, 255, cv2.THRESH_OTSU | cv2.THRESH_BINARY_INV)
    foreground_mean = cv2.mean(normalized, foreground)[0]
    black_point = max(foreground_mean - 1.5 * (threshold - foreground_mean), 0)
    white_point = (threshold + 255) / 2
    lookup_table = np.interp(np.arange(256), [black_point, white_point], [0, 255]).astype(np.uint8)
    return cv2.LUT(normalized, lookup_table) | _compute_rule_mask(foreground)


def _compute_rule_mask(foreground: np.ndarray) -> np.ndarray:
    horizontal, vertical = (
        cv2.morphologyEx(foreground, cv2.MORPH_OPEN, np.ones(shape, np.uint8))
        for shape in ((1, _MIN_SEGMENT_LENGTH), (_MIN_SEGMENT_LENGTH, 1))
    )
    mask = cv2.dilate(horizontal | vertical, None)
    for contour in cv2.findContours(mask, cv2.RETR_EXTERNAL, cv2.CHAIN_APPROX_SIMPLE)[0]:
        if max(cv2.boundingRect(contour)[2:]) < _MIN_RULE_LENGTH:
            cv2.drawContours(mask, [contour], 0, 0, cv2.FILLED)
    return mask
