"""Choose the resolution of a page's working frame from the size of its characters.

A character's size is the short side of its box, so that it depends neither on the page's rotation nor on
whether neighboring characters have merged.
"""

import math
from dataclasses import replace
from typing import NamedTuple

import cv2
import numpy as np

from docengine.documents.binarization import binarize_image, extract_components, has_dark_background
from docengine.documents.loader import load_components, load_grey
from docengine.documents.skew import estimate_skew
from docengine.geometry.boxes import compute_box_centers, compute_box_sizes
from docengine.structures.content import ConnectedComponents
from docengine.structures.page import WORKING_SIDE, Page


class _SizeRule(NamedTuple):
    """Characters below `min_size` at `WORKING_SIDE` are magnified to `target_size`, both in pixels."""

    min_size: float
    target_size: float


_SHEET_RULE = _SizeRule(4.2, 7.0)
"""Type of 10 points on A4 has a size of 7."""
_STRIP_RULE = _SizeRule(6.5, 10.0)
"""For an elongated page. A short receipt has larger characters than a sheet, and a long one must match it."""
_MAX_SHEET_ASPECT_RATIO = 2.5
_MAX_UNMAGNIFIED_SIDE = 1.6 * WORKING_SIDE
"""A sheet of this size in the table frame has little detail that the working frame lacks."""
_MIN_STRIP_WIDTH = 400
"""The short side that an elongated page without measurable text keeps in the working frame."""
_MAX_FRAME_PIXELS, _MAX_FRAME_SIDE = 40_000_000, 100_000
_MIN_MEASURABLE_SIZE = 5.5
"""Smaller characters merge or break up, so they are measured again at twice the resolution."""
_MIN_CHARACTER_COUNT = 30
_MIN_CHARACTER_PIXEL_FRACTION = 0.3
"""If characters are less of the foreground, the remainder may be paragraphs that have merged."""
_MAX_CHARACTER_SIDE = 160
_MIN_LINE_ANISOTROPY = 1.2
"""A halftone screen has equally strong rows and columns."""


class _Measurement(NamedTuple):
    """The components of one image that may be characters."""

    size: float
    """Their median size in pixels, or 0 if there are too few."""
    is_resolved: bool
    """Whether they are large enough for `size` to be accurate."""
    is_mostly_text: bool
    center: np.ndarray
    """(2,) the center of one with that size."""


def detect_magnification(page: Page, *, is_born_digital: bool = False) -> float:
    """Return the `Page.magnification` of `page`, which is 1 unless its characters are too small without it.

    `is_born_digital` means that the page's stated size is its true size. Raises `PageError`.
    """
    page = replace(page.without_orientation(), magnification=1.0)
    short_side, long_side = sorted((page.width, page.height))
    aspect_ratio = long_side / short_side
    is_strip = aspect_ratio > _MAX_SHEET_ASPECT_RATIO
    # A scan in a PDF may be a broadsheet that is stated to be A4.
    has_known_resolution = is_born_digital or not page.is_pdf
    if has_known_resolution and long_side <= (WORKING_SIDE if is_strip else _MAX_UNMAGNIFIED_SIDE):
        return 1.0
    max_side = min(math.sqrt(_MAX_FRAME_PIXELS * aspect_ratio), _MAX_FRAME_SIDE)
    # A PDF has any resolution, but rendering at 4 times the table frame resolves all legible print.
    detail_side = min(
        max(4 * long_side, _MIN_STRIP_WIDTH * aspect_ratio) if page.is_pdf else long_side, max_side
    )
    rule = _STRIP_RULE if is_strip else _SHEET_RULE
    if size := _measure_character_size(page, round(detail_side), rule):
        side = WORKING_SIDE * rule.target_size / size if size < rule.min_size else WORKING_SIDE
    else:
        side = min(_MIN_STRIP_WIDTH * aspect_ratio, long_side) if long_side > _MAX_UNMAGNIFIED_SIDE else 0
    # Eighths are exact in the float32 of `page_scales`.
    return max(math.floor(8 * min(side, max_side) / WORKING_SIDE + 0.5) / 8, 1.0)


def _measure_character_size(page: Page, max_side: int, rule: _SizeRule) -> float | None:
    """Return the median character size at `WORKING_SIDE`, or None if the page has no lines of text."""
    side = WORKING_SIDE
    is_inverted = has_dark_background(load_grey(page, page.get_frame()))
    while True:
        frame = page.get_frame(side)
        grey = 255 - load_grey(page, frame) if is_inverted else load_grey(page, frame)
        is_cached = side == WORKING_SIDE and not is_inverted
        measurement = _measure_components(
            load_components(page) if is_cached else extract_components(binarize_image(grey), grey.size)
        )
        # At this resolution, foreground that is not characters is a picture.
        is_detailed = min(grey.shape) > WORKING_SIDE
        if (measurement.is_resolved and (measurement.is_mostly_text or is_detailed)) or side >= max_side:
            break
        side = min(max(2 * side, round(side * _MIN_STRIP_WIDTH / min(grey.shape))), max_side)
    size = measurement.size * WORKING_SIDE / side
    return size if size >= rule.min_size or (size and _has_text_lines(grey, measurement)) else None


def _measure_components(components: ConnectedComponents) -> _Measurement:
    sizes = compute_box_sizes(components.boxes)
    short_sides, long_sides = sizes.min(axis=1), sizes.max(axis=1)
    # Stems such as "l", dots and specks are solid, and do not indicate the font size.
    is_solid = components.pixel_counts > 0.9 * short_sides * long_sides
    is_character = (short_sides >= 2) & (long_sides >= 4) & (long_sides < _MAX_CHARACTER_SIDE) & ~is_solid
    if np.count_nonzero(is_character) < _MIN_CHARACTER_COUNT:
        return _Measurement(0, True, False, np.zeros(2))
    short_sides, long_sides = short_sides[is_character], long_sides[is_character]
    lower, median, upper = np.quantile(
        short_sides, [0.3, 0.5, 0.7], weights=long_sides, method="inverted_cdf"
    )
    # The mean of the central sizes has a finer resolution than their median, which is an integer.
    is_central = (short_sides >= lower) & (short_sides <= upper)
    size = float(np.average(short_sides[is_central], weights=long_sides[is_central]))
    pixel_fraction = components.pixel_counts[is_character].sum() / components.pixel_counts.sum()
    centers = compute_box_centers(components.boxes[is_character][short_sides == median])
    # Characters that have merged into words overstate the size. In a cursive script, they always have.
    has_merged = np.average(long_sides > 2.5 * short_sides, weights=long_sides) > 0.4
    is_resolved = size >= _MIN_MEASURABLE_SIZE * (2 if has_merged else 1)
    is_mostly_text = pixel_fraction >= _MIN_CHARACTER_PIXEL_FRACTION
    return _Measurement(size, bool(is_resolved), bool(is_mostly_text), centers[len(centers) // 2])


def _has_text_lines(grey: np.ndarray, measurement: _Measurement) -> bool:
    """Return whether the measured components form lines, as opposed to a halftone, a texture or noise."""
    scale = _SHEET_RULE.target_size / measurement.size
    radius = round(WORKING_SIDE / 2 / scale)
    x, y = (max(round(coordinate) - radius, 0) for coordinate in measurement.center)
    window = grey[y : y + 2 * radius, x : x + 2 * radius]
    window = cv2.resize(
        window, [max(round(scale * side), 1) for side in window.shape[::-1]], interpolation=cv2.INTER_AREA
    )
    padding = max(_MIN_STRIP_WIDTH - min(window.shape), 0)
    window = cv2.copyMakeBorder(
        window, 0, padding, 0, padding, cv2.BORDER_CONSTANT, value=[float(np.median(window))]
    )
    weaker, stronger = sorted(
        map(estimate_skew, (window, cv2.transpose(window))), key=lambda estimate: estimate.strength
    )
    return stronger.has_lines and stronger.strength > _MIN_LINE_ANISOTROPY * weaker.strength
