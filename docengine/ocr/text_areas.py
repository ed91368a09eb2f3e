"""Find the areas of an image that look like text, so that photographs, charts and rules need no OCR."""

from typing import NamedTuple

import cv2
import numpy as np

from docengine.documents.binarization import extract_components
from docengine.geometry.boxes import (
    compute_box_centers,
    compute_box_sizes,
    compute_enclosing_boxes,
    to_box_array,
)
from docengine.ocr.pdf_glyphs import find_overlapping_pairs
from docengine.structures.content import ConnectedComponents

# In pixels, at about 110 dpi.
_MIN_CHARACTER_HEIGHT, _MAX_CHARACTER_HEIGHT = 4, 160
_BACKGROUND_WINDOW = 25
_CELL_SIZE = 8
_MIN_RULE_LENGTH = 21
_MAX_AREA_GAP = 48
"""Foreground that is closer belongs to one area, such as a chart and its labels."""

_MIN_CONTRAST = 20
_MAX_DARK_BACKGROUND = 170
_MIN_ROW_CHARACTERS = 4
_MIN_ROW_DENSITY = 0.1
_MIN_LONG_ROW_CHARACTERS = 25
_MIN_TEXT_FRACTION = 0.65
_MIN_TABLE_CHARACTERS, _MIN_PAGE_CHARACTERS = 20, 300
_MIN_TABLE_FILL_CONTRAST, _MIN_SCAN_FILL_CONTRAST = 10, 40
_MAX_FILL_FRACTION = 0.1
_MIN_AXIS_CHARACTERS = 8
_MIN_PROSE_CHARACTERS = 200
"""An area with this many characters in long rows is read, whatever else it shows."""


class TextAreas(NamedTuple):
    """The text that an image appears to show."""

    boxes: np.ndarray
    """(N, 4) the areas that are mainly text, in the image's frame."""
    character_count: int = 0
    """An estimate, for those areas."""
    possible_character_count: int = 0
    """A generous estimate for the whole image, which includes handwriting and the labels of line drawings."""


def find_text_areas(grey: np.ndarray, ignored_boxes: np.ndarray) -> TextAreas:
    """Find the text in an (H, W) uint8 image, except that inside the (N, 4) `ignored_boxes`."""
    if (window := _find_detailed_window(grey)) is None:
        return TextAreas(np.zeros((0, 4)))
    x0, y0, x1, y1 = window
    grey, origin = grey[y0:y1, x0:x1], np.array([x0, y0, x0, y0])
    masks = _binarize_locally(grey)
    for left, top, right, bottom in (ignored_boxes - origin + np.array([-1, -1, 2, 2])).clip(0).astype(int):
        for mask in masks:
            mask[top:bottom, left:right] = 0
    components = [extract_components(mask) for mask in masks]
    rows = [
        _find_rows(mask, mask_components, is_vertical)
        for mask, mask_components in zip(masks, components, strict=True)
        for is_vertical in (False, True)
    ]
    row_boxes, row_lengths = (np.concatenate(arrays) for arrays in zip(*rows, strict=True))
    boxes, character_count = _select_areas(grey, masks[0], row_boxes, row_lengths)
    possible_count = round(row_lengths.sum())
    if possible_count < 2 * _MIN_PAGE_CHARACTERS and _has_two_axes(row_boxes, row_lengths):
        possible_count = 0
    elif possible_count < _MIN_PAGE_CHARACTERS:
        has_fills = _has_fills(grey, masks[0], _MIN_SCAN_FILL_CONTRAST)
        possible_count = 0 if has_fills else max(possible_count, len(components[0].get_character_boxes()))
    return TextAreas(boxes + origin, character_count, possible_count)


def _has_two_axes(row_boxes: np.ndarray, row_lengths: np.ndarray) -> bool:
    """Return whether there are both horizontal and vertical rows, like the labels of a chart."""
    lengths_by_axis = np.bincount(np.greater(*compute_box_sizes(row_boxes).T), row_lengths, 2)
    return bool(lengths_by_axis.min() > max(_MIN_AXIS_CHARACTERS, 0.07 * lengths_by_axis.max()))


def _has_fills(grey: np.ndarray, mask: np.ndarray, min_fill_contrast: int) -> bool:
    """Return whether much of an image is neither its background nor the strokes in `mask`."""
    samples = grey[::4, ::4].astype(np.int16)
    is_filled = (abs(samples - np.median(samples)) > min_fill_contrast) & (mask[::4, ::4] == 0)
    # Erosion removes the anti-aliased edges of strokes.
    return bool(cv2.erode(is_filled.view(np.uint8), np.ones((2, 2), np.uint8)).mean() > _MAX_FILL_FRACTION)


def _find_detailed_window(grey: np.ndarray) -> tuple[int, int, int, int] | None:
    """Return the window of the content that changes in consecutive rows, unlike rules and plain fills."""
    if len(grey) <= _MIN_CHARACTER_HEIGHT:
        return None
    changes = cv2.absdiff(grey[1:], grey[:-1])
    is_changing = changes.max(axis=1) > _MIN_CONTRAST
    run_lengths = np.convolve(is_changing, np.ones(_MIN_CHARACTER_HEIGHT + 1, int), "valid")
    if not len(rows := np.flatnonzero(run_lengths > _MIN_CHARACTER_HEIGHT)):
        return None
    top, bottom = rows[0], rows[-1] + _MIN_CHARACTER_HEIGHT + 1
    columns = np.flatnonzero(changes[top:bottom].max(axis=0) > _MIN_CONTRAST)
    window = np.array([columns[0], top, columns[-1], bottom]) + _BACKGROUND_WINDOW * np.array([-1, -1, 1, 1])
    return tuple(window.clip(0, grey.shape[::-1] * 2).tolist())


def _binarize_locally(grey: np.ndarray) -> list[np.ndarray]:
    """Return the mask of dark foreground and, if part of the background is dark, that of light foreground."""
    background = cv2.blur(grey, (_BACKGROUND_WINDOW, _BACKGROUND_WINDOW))
    masks = [(cv2.subtract(background, grey) > _MIN_CONTRAST).view(np.uint8)]
    if (is_dark := background < _MAX_DARK_BACKGROUND).any():
        masks.append((is_dark & (cv2.subtract(grey, background) > _MIN_CONTRAST)).view(np.uint8))
    return masks


def _find_rows(
    mask: np.ndarray, components: ConnectedComponents, is_vertical: bool
) -> tuple[np.ndarray, np.ndarray]:
    """Return the (M, 4) boxes and (M,) estimated character counts of the rows of characters in `mask`."""
    axes, mask = ([1, 0, 3, 2], mask.T) if is_vertical else ([0, 1, 2, 3], mask)
    boxes = components.boxes[:, axes]
    widths, heights = compute_box_sizes(boxes).T
    densities = components.pixel_counts / (widths * heights)
    is_character = (
        (heights >= _MIN_CHARACTER_HEIGHT) & (heights < _MAX_CHARACTER_HEIGHT) & (widths < 10 * heights)
    )
    boxes, widths, heights, densities = (array[is_character] for array in (boxes, widths, heights, densities))
    # Neighbors are less than a character's height apart, and the central halves of their heights overlap.
    first, second = find_overlapping_pairs(boxes + heights[:, None] * np.array([-0.5, 0.25, 0.5, -0.25]))
    min_heights, max_heights = (
        np.minimum(heights[first], heights[second]),
        np.maximum(heights[first], heights[second]),
    )
    offsets = abs(boxes[first] - boxes[second])
    is_linked = (max_heights < 2.2 * min_heights) & (
        offsets[:, [1, 3]].min(axis=1) <= 0.2 * min_heights + 0.2
    )
    first, second = first[is_linked], second[is_linked]
    if not len(first):
        return np.zeros((0, 4)), np.zeros(0)
    _, rows, counts = np.unique(
        _label_components(len(boxes), first, second), return_inverse=True, return_counts=True
    )
    row_boxes = compute_enclosing_boxes(boxes, rows, len(counts))
    row_widths, row_heights = compute_box_sizes(row_boxes).T
    mean_heights = np.bincount(rows, heights) / counts
    # Small characters merge into words, so the width gives a better count than the components do.
    lengths = np.maximum(np.bincount(rows, widths) / mean_heights / 0.75, counts)
    is_text = (
        (counts >= 3)
        & (lengths >= _MIN_ROW_CHARACTERS)
        & (row_widths > 2.5 * mean_heights)
        # The stripes of hatching are narrower than most letters.
        & (np.bincount(rows, widths < 0.3 * heights) < 0.8 * counts)
        & (row_heights < 2.2 * mean_heights + 0.1 * row_widths)
        # Bars and markers are solid, and the shapes of a diagram are hollow.
        & (np.bincount(rows, (densities > 0.85) | (densities < 0.18)) < 0.6 * counts)
    )
    is_text[is_text] = [_has_leading(mask, *box) for box in row_boxes[is_text].astype(int).tolist()]
    return row_boxes[is_text][:, axes], lengths[is_text]


def _has_leading(mask: np.ndarray, x0: int, y0: int, x1: int, y1: int) -> bool:
    """Return whether a row is dense enough for text, and sparser above and below, which hatching is not."""
    density, margin = mask[y0:y1, x0:x1].mean(), (y1 - y0) // 4 + 1
    sides = mask[max(y0 - margin, 0) : y0, x0:x1], mask[y1 : y1 + margin, x0:x1]
    return density > _MIN_ROW_DENSITY and all(
        side.mean(axis=1).min() < 0.2 * density for side in sides if len(side)
    )


def _label_components(node_count: int, first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """Return each node's connected component, as its smallest node. This avoids importing SciPy."""
    labels = np.arange(node_count)
    while (labels[first] != labels[second]).any():
        roots = labels[first], labels[second]
        np.minimum.at(labels, np.maximum(*roots), np.minimum(*roots))
        while (labels[labels] != labels).any():
            labels = labels[labels]
    return labels


def _select_areas(
    grey: np.ndarray, mask: np.ndarray, row_boxes: np.ndarray, row_lengths: np.ndarray
) -> tuple[np.ndarray, int]:
    """Cluster the foreground in `mask`. Return the boxes and the character count of the clusters of text."""
    if not len(row_boxes):
        return row_boxes, 0
    cells = _reduce_to_cells(mask)
    text_cells = np.zeros_like(cells)
    for x0, y0, x1, y1 in (row_boxes // _CELL_SIZE).astype(int).tolist():
        text_cells[y0 : y1 + 1, x0 : x1 + 1] = True
    kernel = np.ones((_MAX_AREA_GAP // _CELL_SIZE + 1,) * 2, np.uint8)
    _, clusters, stats, _ = cv2.connectedComponentsWithStats(
        cv2.dilate((cells | text_cells).view(np.uint8), kernel)
    )
    row_clusters = clusters[tuple((compute_box_centers(row_boxes) // _CELL_SIZE).astype(int).T[::-1])]
    is_long = (row_lengths >= _MIN_LONG_ROW_CHARACTERS) & np.greater(*compute_box_sizes(row_boxes).T)
    boxes, character_count = [], 0.0
    for cluster in np.unique(row_clusters).tolist():
        x, y, width, height = (stats[cluster, :4] * _CELL_SIZE).tolist()
        window, in_cluster = np.s_[y : y + height, x : x + width], clusters == cluster
        lengths = row_lengths * (row_clusters == cluster)
        text_count, other_count = (text_cells & in_cluster).sum(), (cells & ~text_cells & in_cluster).sum()
        if lengths.sum() >= _MIN_TABLE_CHARACTERS and not (
            _has_two_axes(row_boxes, lengths)
            or _has_fills(grey[window], mask[window], _MIN_TABLE_FILL_CONTRAST)
        ):
            # A table, a form or a frame, unlike a chart, has little besides its text and straight rules.
            other_count = (_reduce_to_cells(_remove_rules(mask)) & ~text_cells & in_cluster).sum()
        if (
            text_count >= _MIN_TEXT_FRACTION * (text_count + other_count)
            or lengths[is_long].sum() >= _MIN_PROSE_CHARACTERS
            or lengths.sum() >= 2 * _MIN_PAGE_CHARACTERS
        ):
            boxes.append([x, y, x + width, y + height])
            character_count += lengths.sum()
    return to_box_array(boxes), round(character_count)


def _reduce_to_cells(mask: np.ndarray) -> np.ndarray:
    """Return the mask of the square cells that contain foreground."""
    bottom, right = (-side % _CELL_SIZE for side in mask.shape)
    padded = cv2.copyMakeBorder(mask * 255, 0, bottom, 0, right, cv2.BORDER_CONSTANT)
    return cv2.resize(padded, None, fx=1 / _CELL_SIZE, fy=1 / _CELL_SIZE, interpolation=cv2.INTER_AREA) > 8


def _remove_rules(mask: np.ndarray) -> np.ndarray:
    horizontal, vertical = (
        cv2.morphologyEx(mask, cv2.MORPH_OPEN, np.ones(shape, np.uint8))
        for shape in ((1, _MIN_RULE_LENGTH), (_MIN_RULE_LENGTH, 1))
    )
    return mask & ~cv2.dilate(horizontal | vertical, None)
