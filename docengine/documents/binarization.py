"""Separate a page's foreground from its background, and find its connected components."""

import cv2
import numpy as np

from docengine.documents.rules import detach_characters, measure_slants
from docengine.geometry.boxes import convert_xywh_to_xyxy
from docengine.structures.content import ConnectedComponents

MAX_COMPONENTS = 20_000
"""Halftones and noise can have many more. The largest components are kept."""
_DARK_THRESHOLD, _LIGHT_THRESHOLD = 200, 235


def find_components(grey: np.ndarray) -> ConnectedComponents:
    """Binarize an (H, W) uint8 image and return its components, in the image's frame."""
    return extract_components(binarize_image(grey))


def extract_components(mask: np.ndarray, max_count: int = MAX_COMPONENTS) -> ConnectedComponents:
    """Return the 8-connected components of an (H, W) uint8 mask, in the mask's frame.

    A character that touches a rule is a component of its own.
    """
    # Blank rows are dropped, except those directly below foreground. They are dropped in pairs, because
    # OpenCV labels two rows at a time.
    has_foreground = np.logical_or.reduceat(mask.any(axis=1), np.arange(0, len(mask), 2))
    row_indices = np.flatnonzero((has_foreground | np.roll(has_foreground, 1)).repeat(2)[: len(mask)])
    if not len(row_indices):
        return ConnectedComponents(np.zeros((0, 4)), np.zeros(0))
    mask = mask[row_indices]
    # 16-bit labels are twice as fast. Only a pixel with background above and to its left can need a new one.
    max_label_count = np.count_nonzero(mask[1:, 1:] > mask[:-1, 1:] | mask[1:, :-1]) + sum(mask.shape)
    label_type = cv2.CV_16U if max_label_count < 2**15 else cv2.CV_32S
    _, labels, stats, _ = cv2.connectedComponentsWithStats(mask, connectivity=8, ltype=label_type)
    slants, stats = measure_slants(labels, stats[1:]), detach_characters(labels, stats[1:])
    slants = np.pad(slants, (0, len(stats) - len(slants)))
    stats[:, 1] = row_indices[stats[:, 1]]
    components = ConnectedComponents(convert_xywh_to_xyxy(stats[:, :4] * 1.0), stats[:, 4] * 1.0, slants)
    return components[np.sort(np.argsort(-stats[:, 4], kind="stable")[:max_count])]


def binarize_image(grey: np.ndarray) -> np.ndarray:
    """Return the (H, W) uint8 mask of an (H, W) uint8 image: 1 on the foreground, 0 elsewhere."""
    sample = grey[::4, ::4]
    if np.count_nonzero(sample == 255) > 0.3 * sample.size:
        # A pure white background means a born-digital or cleaned page. A light tint is then foreground too,
        # unless it is the anti-aliased edge of something darker.
        local_minimum = cv2.erode(grey, np.ones((3, 3), np.uint8))
        threshold_offset = cv2.threshold(
            local_minimum, _DARK_THRESHOLD - 1, _LIGHT_THRESHOLD - _DARK_THRESHOLD, cv2.THRESH_BINARY
        )[1]
        return (grey < _DARK_THRESHOLD + threshold_offset).view(np.uint8)
    normalized = normalize_background(grey)
    threshold, _ = cv2.threshold(normalized, 0, 1, cv2.THRESH_OTSU)
    # On a blank page, Otsu's threshold would split the background noise.
    return (normalized < min(threshold, 215)).view(np.uint8)


def normalize_background(grey: np.ndarray) -> np.ndarray:
    """Divide an (H, W) uint8 image by its local background, removing uneven lighting and dark borders."""
    downscaled = (
        cv2.resize(grey, None, fx=0.25, fy=0.25, interpolation=cv2.INTER_AREA)
        if min(grey.shape) > 8
        else grey
    )
    background = cv2.morphologyEx(downscaled, cv2.MORPH_CLOSE, np.ones((11, 11), np.uint8))
    return cv2.divide(grey, cv2.resize(cv2.blur(background, (5, 5)), grey.shape[::-1]), scale=255)


def has_dark_background(grey: np.ndarray) -> bool:
    """Return whether an (H, W) uint8 image has light text on a dark background."""
    height, width = grey.shape
    # Only the center is sampled, because a scan may have a wide black border.
    center = grey[height // 4 : height - height // 4 : 4, width // 4 : width - width // 4 : 4]
    if np.count_nonzero(center < 100) <= center.size / 2:
        return False
    darkest, background, lightest = np.quantile(center, [0.002, 0.5, 0.998])
    # An underexposed scan has a dark background too, but its foreground is darker still.
    return bool(lightest - background > 2 * (background - darkest))
