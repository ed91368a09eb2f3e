"""Signed distance maps of the shapes that a region's polygon may follow, in the page's working frame."""

import math

import cv2
import numpy as np

from docengine.geometry.boxes import compute_box_sizes, find_contained_boxes
from docengine.structures.content import PageContent
from docengine.structures.text import get_line_boxes

_SHAPE_NAMES = ("closed components", "row spans", "text lines", "convex hull")
_TRUNCATION_DISTANCES = (1.5, 8.0)
"""In pixels. Each shape gives one signed distance map per truncation distance."""
SHAPE_MAP_COUNT = len(_SHAPE_NAMES) * len(_TRUNCATION_DISTANCES)
_MAX_CELL_COUNT = 6000
_MAX_WORD_GAP = 3
"""In character heights."""


def compute_grid_shape(box: np.ndarray) -> tuple[int, int]:
    """Return the (H, W) of a grid of square cells over `box`: one pixel each, unless the box is large."""
    width, height = compute_box_sizes(box).tolist()
    cell_size = max(1, math.sqrt(width * height / _MAX_CELL_COUNT))
    return max(round(height / cell_size), 1), max(round(width / cell_size), 1)


def collect_box_contents(content: PageContent, boxes: np.ndarray) -> list[tuple[np.ndarray, np.ndarray]]:
    """Return, for each of the (N, 4) `boxes`, the boxes of its connected components and of its text lines."""
    component_boxes = content.get_component_boxes()
    word_boxes, word_line_indices = content.get_word_boxes()
    line_boxes = get_line_boxes(content.lines)
    component_parents, component_indices = find_contained_boxes(component_boxes, boxes)
    word_parents, word_indices = find_contained_boxes(word_boxes, boxes)
    return [
        (
            component_boxes[component_indices[component_parents == index]],
            line_boxes[np.unique(word_line_indices[word_indices[word_parents == index]])],
        )
        for index in range(len(boxes))
    ]


def compute_shape_maps(box: np.ndarray, component_boxes: np.ndarray, line_boxes: np.ndarray) -> np.ndarray:
    """Return (SHAPE_MAP_COUNT, H, W) signed distances over `box`, from -1 (outside a shape) to 1 (inside).

    A shape that is built from no boxes fills the whole grid.
    """
    grid_shape = compute_grid_shape(box)
    cell_size = compute_box_sizes(box).max() / max(grid_shape)
    foreground = _rasterize_boxes(component_boxes, box, grid_shape)
    heights = compute_box_sizes(component_boxes)[:, 1]
    character_height = _compute_upper_quartile(heights) / cell_size if len(heights) else 1
    word_mask = _close_row_gaps(foreground, 1 + 2 * round(_MAX_WORD_GAP * character_height / 2))
    masks = (  # in the order of _SHAPE_NAMES
        _fill_spans(word_mask, axis=0),
        _fill_spans(_fill_spans(foreground, axis=1), axis=0),
        _fill_spans(_rasterize_boxes(line_boxes, box, grid_shape), axis=0),
        _fill_convex_hull(foreground),
    )
    distances = np.stack([_compute_signed_distance(mask) for mask in masks])
    scales = (cell_size / np.array(_TRUNCATION_DISTANCES)).astype(np.float32)[:, None, None]
    return (distances[:, None] * scales).clip(-1, 1).reshape(SHAPE_MAP_COUNT, *grid_shape)


def _compute_upper_quartile(values: np.ndarray) -> float:
    """Return `np.percentile(values, 75)`, in a tenth of its time."""
    return float(np.interp(0.75 * (len(values) - 1), np.arange(len(values)), np.sort(values)))


def _rasterize_boxes(boxes: np.ndarray, grid_box: np.ndarray, grid_shape: tuple[int, int]) -> np.ndarray:
    if not len(boxes):
        return np.ones(grid_shape, np.uint8)
    grid_size = np.array(grid_shape[::-1])
    scale = grid_size / compute_box_sizes(grid_box)
    cells = ((boxes.reshape(-1, 2, 2) - grid_box[:2]) * scale).round().astype(int)
    x0, y0 = (start := np.minimum(np.maximum(cells[:, 0], 0), grid_size - 1)).T
    x1, y1 = np.minimum(np.maximum(cells[:, 1], start + 1), grid_size).T
    # The integral image of +1 and -1 at the corners fills the boxes, without a loop over thousands of them.
    row_count, column_count = grid_shape[0] + 1, grid_shape[1] + 1
    flat_indices = np.concatenate([y0, y1, y0, y1]) * column_count + np.concatenate([x0, x1, x1, x0])
    corners = np.bincount(flat_indices, np.repeat([1.0, -1.0], 2 * len(boxes)), row_count * column_count)
    return (cv2.integral(corners.reshape(row_count, column_count))[1:-1, 1:-1] > 0.5).view(np.uint8)


def _close_row_gaps(mask: np.ndarray, kernel_width: int) -> np.ndarray:
    """Apply a horizontal morphological closing that does not fill the gaps at the grid's sides."""
    padded = cv2.copyMakeBorder(mask, 0, 0, kernel_width, kernel_width, cv2.BORDER_CONSTANT, value=0)
    closed = cv2.morphologyEx(padded, cv2.MORPH_CLOSE, np.ones((1, kernel_width), np.uint8))
    return closed[:, kernel_width:-kernel_width]


def _fill_spans(mask: np.ndarray, axis: int) -> np.ndarray:
    """Fill between the first and the last set cell of each column (`axis` 0) or row (`axis` 1)."""
    reverse = (slice(None),) * axis + (slice(None, None, -1),)
    return np.maximum.accumulate(mask, axis) & np.maximum.accumulate(mask[reverse], axis)[reverse]


def _fill_convex_hull(mask: np.ndarray) -> np.ndarray:
    contours, _ = cv2.findContours(mask, cv2.RETR_EXTERNAL, cv2.CHAIN_APPROX_SIMPLE)
    return cv2.fillConvexPoly(np.zeros_like(mask), cv2.convexHull(np.concatenate(contours)), 1)


def _compute_signed_distance(mask: np.ndarray) -> np.ndarray:
    """Return the distance in cells to the mask's boundary, negative outside. The grid's edge is ignored."""
    inside, outside = (
        np.minimum(cv2.distanceTransform(side, cv2.DIST_L2, 3), 99) for side in (mask, 1 - mask)
    )
    return inside - outside - (mask - np.float32(0.5))
