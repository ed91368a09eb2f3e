"""The parts of a page image that Tesseract cannot read whole: bands, facing pages and sideways text."""

import math
from itertools import pairwise

import numpy as np

from docengine.documents.loader import deskew_image, load_grey
from docengine.documents.skew import compute_stroke_profile, find_facing_pages
from docengine.geometry.transform import Transform
from docengine.ocr.preprocessing import OcrImage
from docengine.structures.page import Page

_MAX_BAND_LENGTH = 30_000
"""Tesseract's coordinates are 16-bit integers."""
_CUT_SEARCH_LENGTH = 2000
_CUT_GAP = 41
"""A cut goes through the emptiest gap of this width, and through the emptiest row within it."""


def split_spread(image: OcrImage, page: Page) -> list[OcrImage]:
    """Return the deskewed left and right page of `image` if their skews differ, otherwise `image` alone."""
    frame = page.get_frame()
    if (facing_pages := find_facing_pages(load_grey(page, frame))) is None:
        return [image]
    height, width = image.grey.shape
    gutter = round(facing_pages.gutter * width / frame.width)
    horizontal_scale = (width / frame.width) / (height / frame.height)
    halves = _crop_image(image, 0, gutter, axis=1), _crop_image(image, gutter, width, axis=1)
    return [
        _deskew_part(half, math.degrees(math.atan(math.tan(math.radians(skew)) / horizontal_scale)))
        for half, skew in zip(halves, facing_pages.skew_degrees, strict=True)
    ]


def split_into_bands(image: OcrImage) -> list[OcrImage]:
    """Cut the long side of `image` at gaps in its text, into bands of at most `_MAX_BAND_LENGTH`."""
    axis = int(np.argmax(image.grey.shape))
    length, cuts = image.grey.shape[axis], [0]
    while length - cuts[-1] > _MAX_BAND_LENGTH:
        start = cuts[-1] + _MAX_BAND_LENGTH - _CUT_SEARCH_LENGTH
        window = _crop_image(image, start, start + _CUT_SEARCH_LENGTH, axis).grey
        profile = compute_stroke_profile(window.T if axis else window)
        costs = profile + np.convolve(profile, np.ones(_CUT_GAP) / _CUT_GAP, "same") / _CUT_GAP
        cuts.append(start + _CUT_GAP + int(costs[_CUT_GAP:-_CUT_GAP].argmin()))
    return [_crop_image(image, start, end, axis) for start, end in pairwise([*cuts, length])]


def rotate_remainder(image: OcrImage, erased_boxes: np.ndarray) -> OcrImage:
    """Return `image` turned clockwise by 90 degrees, without the (N, 4) `erased_boxes` in its pixels."""
    grey, background = image.grey.copy(), np.median(image.grey[::8, ::8])
    for x0, y0, x1, y1 in erased_boxes.round().astype(int):
        grey[y0:y1, x0:x1] = background
    height, width = grey.shape
    to_image = Transform.from_rotation(-90, (height / 2, width / 2), (width / 2, height / 2))
    return OcrImage(np.rot90(grey, -1).copy(), to_image.compose_with(image.to_page), image.dpi)


def _crop_image(image: OcrImage, start: int, end: int, axis: int) -> OcrImage:
    grey, offset = (image.grey[:, start:end], (start, 0)) if axis else (image.grey[start:end], (0, start))
    return OcrImage(grey, Transform.from_translation(*offset).compose_with(image.to_page), image.dpi)


def _deskew_part(image: OcrImage, skew_degrees: float) -> OcrImage:
    """Deskew `image` on a canvas that is large enough to keep its corners."""
    padding = math.ceil(max(image.grey.shape) * abs(math.sin(math.radians(skew_degrees))) / 2)
    grey = np.pad(image.grey, padding, constant_values=np.median(image.grey[::8, ::8]))
    (height, width), (padded_height, padded_width) = image.grey.shape, grey.shape
    to_image = Transform.from_rotation(
        skew_degrees, (padded_width / 2, padded_height / 2), (width / 2, height / 2)
    )
    return OcrImage(deskew_image(grey, skew_degrees), to_image.compose_with(image.to_page), image.dpi)
