"""Detect a page's rotation, skew and magnification.

A PDF's text layer gives its rotation directly. For an image, statistics can only confirm that it is upright;
any other rotation needs Tesseract.
"""

from dataclasses import replace
from statistics import fmean

import cv2
import numpy as np

from docengine.documents.binarization import find_components, has_dark_background, normalize_background
from docengine.documents.loader import load_components, load_grey
from docengine.documents.magnification import detect_magnification
from docengine.documents.skew import (
    SkewEstimate,
    compute_baseline_alignment,
    estimate_skew,
    find_facing_pages,
)
from docengine.geometry.boxes import (
    compute_box_centers,
    compute_box_sizes,
)
from docengine.geometry.transform import Transform
from docengine.ocr.languages import get_orientation_language, is_latin, split_by_direction
from docengine.ocr.pdf_rotation import MARGIN_FRACTION, detect_text_layer_rotation
from docengine.ocr.tesseract import has_languages, recognize_text
from docengine.structures.page import Page

_MIN_SKEW_DEGREES = 1.0
"""OCR and the detectors tolerate smaller angles, for which resampling would only blur the page."""
_MIN_CHARACTERS_FOR_SKEW = 40
_MAX_CROPPED_FRACTION = 0.005
_MIN_UPRIGHT_SCORE = 0.12
_CROP_SIZES = (700, 200), (900, 500)
"""The second size is recognized only if the first is inconclusive."""
_CROP_CHARACTER_SIZE = 13
"""Crops are scaled so that the median character's short side has this many pixels."""
_MIN_WORD_CONFIDENCE = 0.7
_MIN_CONFIDENT_BYTES = 15


def detect_orientation(page: Page, lang: str = "eng") -> Page:
    """Return `page` with its `rotation_degrees`, `skew_degrees` and `magnification`. Raises `PageError`."""
    page, lang = page.without_orientation(), get_orientation_language(lang)
    if page.is_pdf and (rotation := detect_text_layer_rotation(page)) is not None:
        magnification = detect_magnification(page, is_born_digital=True)
        return replace(page, rotation_degrees=rotation, magnification=magnification)
    page = replace(page, magnification=detect_magnification(page))
    grey = load_grey(page, page.get_frame())
    if is_inverted := has_dark_background(grey):
        grey = 255 - grey
    images = {0: grey, 90: cv2.rotate(grey, cv2.ROTATE_90_COUNTERCLOCKWISE)}
    estimates = {rotation: estimate_skew(image) for rotation, image in images.items()}
    strongest = max(estimates.values(), key=lambda estimate: estimate.strength)
    if not strongest.has_lines:
        return page
    character_boxes = (find_components(grey) if is_inverted else load_components(page)).get_character_boxes()
    # The score is valid only for Latin script: upside-down Cyrillic scores as upright.
    is_upright = is_latin(lang) and _score_upright(estimates[0], character_boxes) > _MIN_UPRIGHT_SCORE
    if (is_upright and strongest is estimates[0]) or not len(character_boxes) or not has_languages(lang):
        rotation = 0
    else:
        character_size = np.median(compute_box_sizes(character_boxes).min(axis=1))
        scale = np.clip(_CROP_CHARACTER_SIZE / character_size, 0.5, 2.2)
        rotation = _detect_image_rotation(images, estimates, float(scale), lang)
    estimate = strongest if split_by_direction(lang)[1] else estimates[rotation % 180]
    facing_pages = find_facing_pages(images[rotation % 180])
    skew = round(fmean(facing_pages.skew_degrees) if facing_pages else estimate.skew_degrees, 1)
    has_enough_text = estimate.has_lines and len(character_boxes) >= _MIN_CHARACTERS_FOR_SKEW
    is_skewed = abs(skew) >= _MIN_SKEW_DEGREES and has_enough_text
    upright_page = replace(page, rotation_degrees=rotation, skew_degrees=skew if is_skewed else 0.0)
    if page.magnification > 1 and _crops_characters(upright_page, character_boxes):
        return replace(upright_page, skew_degrees=0.0)
    return upright_page


def needs_image_orientation(page: Page) -> bool:
    """Return whether the orientation must be detected from pixels, because no text layer determines it."""
    return not page.is_pdf or detect_text_layer_rotation(page) is None


def _crops_characters(page: Page, character_boxes: np.ndarray) -> bool:
    """Return whether deskewing moves text out of the frame, as on a straight strip whose lines are slanted.

    `character_boxes` is (N, 4), in the working frame of the page without its orientation.
    """
    frame = page.get_frame()
    to_upright = page.without_orientation().get_frame().to_page.compose_with(frame.from_page)
    centers = to_upright.map_points(compute_box_centers(character_boxes))
    is_cropped = ((centers < 0) | (centers > (frame.width, frame.height))).any(axis=1)
    return bool(np.count_nonzero(is_cropped) > _MAX_CROPPED_FRACTION * len(centers))


def _score_upright(estimate: SkewEstimate, character_boxes: np.ndarray) -> float:
    alignment = compute_baseline_alignment(character_boxes, estimate.skew_degrees)
    return estimate.compute_edge_asymmetry() + alignment


def _detect_image_rotation(
    images: dict[int, np.ndarray], estimates: dict[int, SkewEstimate], scale: float, lang: str
) -> int:
    """Return the rotation in degrees, by OCR of crops. `images` and `estimates` have the keys 0 and 90."""
    # Table columns resemble text lines, so the weaker direction is tried unless it is much weaker.
    horizontal_lang, vertical_lang = split_by_direction(lang)
    angles = (0, 90) if vertical_lang or estimates[90].strength > estimates[0].strength / 2 else (0,)
    for size in _CROP_SIZES:
        crops = {angle: _crop_densest_text(images[angle], estimates[angle], scale, size) for angle in angles}
        crops |= {angle + 180: cv2.rotate(crop, cv2.ROTATE_180) for angle, crop in crops.items()}
        if (rotation := _select_legible_rotation(crops, lang)) is not None:
            if rotation % 180 and estimates[90].compute_margin_fraction(MARGIN_FRACTION) > 0.7:
                return 0  # only a notice along the edge
            is_table = (
                rotation % 180 and horizontal_lang and _has_running_head(images[0], scale, horizontal_lang)
            )
            return 0 if is_table else rotation
    return 0


def _crop_densest_text(
    grey: np.ndarray, estimate: SkewEstimate, scale: float, size: tuple[int, int]
) -> np.ndarray:
    """Return the window with the most text, deskewed and scaled to `size` (width, height)."""
    width, height = size[0] / scale, size[1] / scale
    center = estimate.find_densest_window(width, height)
    deskew = Transform.from_rotation(-estimate.skew_degrees, center, (width / 2, height / 2))
    matrix = deskew.compose_with(Transform.from_scale(scale, scale)).matrix
    return cv2.warpAffine(grey, matrix[:2], size, flags=cv2.INTER_CUBIC, borderMode=cv2.BORDER_REPLICATE)


def _select_legible_rotation(crops: dict[int, np.ndarray], lang: str) -> int | None:
    """Return the rotation whose crop is clearly the most legible, if any. The first key must be 0."""
    confident_bytes = {}
    for rotation in crops:
        # A vertical model reads a column that has been turned counterclockwise into a row.
        confident_bytes[rotation], uncertain_bytes = max(
            _count_recognized_bytes(crops[(rotation + offset) % 360], models)
            for offset, models in zip((0, 90), split_by_direction(lang), strict=True)
            if models
        )
        if not rotation and confident_bytes[0] > max(_MIN_CONFIDENT_BYTES, 4 * uncertain_bytes):
            return 0
    best = max(confident_bytes, key=confident_bytes.__getitem__)
    opposite_bytes = confident_bytes[(best + 180) % 360]
    alternative_bytes = max(confident_bytes[0], opposite_bytes) if best else opposite_bytes
    return best if confident_bytes[best] > max(_MIN_CONFIDENT_BYTES, 3 * alternative_bytes) else None


def _has_running_head(grey: np.ndarray, scale: float, lang: str) -> bool:
    """Detect upright text in the top or bottom margin, which means that only a table is rotated."""
    margin = round(MARGIN_FRACTION * len(grey))
    bands = (cv2.resize(band, None, fx=scale, fy=scale) for band in (grey[:margin], grey[-margin:]))
    return any(_count_recognized_bytes(band, lang, min_confidence=0.9)[0] >= 6 for band in bands)


def _count_recognized_bytes(
    grey: np.ndarray, lang: str, min_confidence: float = _MIN_WORD_CONFIDENCE
) -> tuple[int, int]:
    """Return the UTF-8 lengths of the confident words and of the others. A Chinese character counts as 3."""
    confident_bytes = uncertain_bytes = 0
    for line in recognize_text(normalize_background(grey), lang, single_block=True):
        for word in line.words:
            byte_count = len("".join(filter(str.isalnum, word.text)).encode())
            if word.confidence > min_confidence and byte_count >= 3:
                confident_bytes += byte_count
            else:
                uncertain_bytes += byte_count
    return confident_bytes, uncertain_bytes
