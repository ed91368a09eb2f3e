"""Line segments: horizontally adjacent connected components, such as the characters of a text line.

OCR drops page numbers, and merges marginal notes and drop caps into adjacent lines. Grouping components has
neither defect, in any language. Boxes are in the working frame, and thresholds are multiples of
`character_height`.
"""

import cv2
import numpy as np
import scipy  # submodules load lazily, so loading a model does not import them

from docengine.geometry.boxes import (
    compute_box_centers,
    compute_box_sizes,
    compute_enclosing_boxes,
    compute_intersection_over_area,
)
from docengine.structures.content import ConnectedComponents

MAX_SEGMENTS = 1000
"""Engravings and noisy scans can have far more segments. Those with the most foreground pixels are kept."""
NEIGHBOUR_COUNT = 6
MAX_GAP = 0.8
"""The maximum gap within a segment, relative to the height of the boxes on either side."""
MAX_ENCLOSED_GAP = 3.0
"""The maximum relative gap where there is text directly above and below the gap."""
MIN_GUTTER_LENGTH = 8.0
"""A vertical strip of background is a gutter if text borders one side for this many character heights."""


def label_graph_components(node_count: int, first: np.ndarray, second: np.ndarray) -> tuple[int, np.ndarray]:
    """Return the component count and the (node_count,) component indices for the edges `(first, second)`."""
    return scipy.sparse.csgraph.connected_components(
        scipy.sparse.coo_array((np.ones(len(first)), (first, second)), (node_count, node_count))
    )


def find_line_segments(
    components: ConnectedComponents, character_height: float
) -> tuple[ConnectedComponents, np.ndarray]:
    """Return the M components that are not noise, and their (M,) segment indices.

    A rule or a drawing is a segment of its own.
    """
    components = _split_touching_lines(components, character_height)
    boxes = components.boxes
    width, height = compute_box_sizes(boxes).T
    is_rule = ((width > 2.5 * character_height) & (width > 7 * height)) | (
        (height > 3 * character_height) & (height > 7 * width)
    )
    is_isolated = (
        is_rule | (height > 10 * character_height) | _find_multiline_boxes(boxes, character_height, 1.0)
    )
    is_small = ~is_isolated & (
        (height < 0.55 * character_height) | (components.pixel_counts < 0.08 * character_height**2)
    )
    character_indices = np.flatnonzero(~is_isolated & ~is_small)
    segments = np.arange(len(boxes))
    if len(character_indices):
        occupancy = _OccupancyMap(boxes[character_indices], character_height)
        segments[character_indices] = len(boxes) + _merge_adjacent_boxes(
            boxes[character_indices], occupancy, MAX_GAP
        )
        parents = _find_parent_characters(boxes[is_small], boxes[character_indices], character_height)
        segments[is_small] = np.where(parents >= 0, segments[character_indices[parents]], segments[is_small])
        is_merged = segments >= len(boxes)
        word_indices = segments[is_merged] - len(boxes)
        word_boxes = compute_enclosing_boxes(boxes[is_merged], word_indices, word_indices.max() + 1)
        segments[is_merged] = (
            len(boxes) + _merge_adjacent_boxes(word_boxes, occupancy, MAX_ENCLOSED_GAP)[word_indices]
        )
    # Merge dashes, and the fragments of a broken rule.
    stroke_indices = np.flatnonzero(
        (segments < len(boxes)) & (width > 2 * height) & (height < 1.5 * character_height)
    )
    segments[stroke_indices] = 2 * len(boxes) + _merge_strokes(boxes[stroke_indices], character_height)
    keep_mask = np.bincount(segments, components.pixel_counts)[segments] >= 0.1 * character_height**2
    keep_mask &= np.isin(
        segments, np.argsort(-np.bincount(segments, components.pixel_counts), kind="stable")[:MAX_SEGMENTS]
    )
    return ConnectedComponents(
        boxes[keep_mask], components.pixel_counts[keep_mask]
    ), _merge_contained_segments(boxes[keep_mask], segments[keep_mask])


def _merge_contained_segments(boxes: np.ndarray, segments: np.ndarray) -> np.ndarray:
    """Merge each segment that lies inside a longer one into that one, and renumber the segments from 0."""
    segment_ids, segments, component_counts = np.unique(segments, return_inverse=True, return_counts=True)
    if not len(segment_ids):
        return segments
    segment_boxes = compute_enclosing_boxes(boxes, segments, len(segment_ids))
    coverage = compute_intersection_over_area(segment_boxes, segment_boxes) * (
        component_counts > 2 * component_counts[:, None]
    )
    parents = np.where(coverage.max(axis=1) > 0.6, coverage.argmax(axis=1), np.arange(len(segment_ids)))
    return np.unique(parents[parents][segments], return_inverse=True)[1]


class _OccupancyMap:
    """An integral image of the character boxes, for queries about the gaps between them."""

    def __init__(self, boxes: np.ndarray, character_height: float) -> None:
        self.character_height = character_height
        x0, y0, x1, y1 = boxes.astype(np.int64).T
        self.mask = np.zeros((y1.max() + 1, x1.max() + 1), np.uint8)
        for left, top, right, bottom in zip(x0.tolist(), y0.tolist(), x1.tolist(), y1.tolist(), strict=True):
            self.mask[top:bottom, left:right] = 1
        self.integral_image = cv2.integral(self.mask)

    def compute_occupancy(self, x0: np.ndarray, y0: np.ndarray, x1: np.ndarray, y1: np.ndarray) -> np.ndarray:
        """Return the fraction of each window that character boxes cover."""
        rows, columns = self.mask.shape
        left, right = (x.astype(np.int64).clip(0, columns) for x in (x0, x1))
        top, bottom = (y.astype(np.int64).clip(0, rows) for y in (y0, y1))
        occupied_area = (
            self.integral_image[bottom, right]
            - self.integral_image[top, right]
            - self.integral_image[bottom, left]
            + self.integral_image[top, left]
        )
        return occupied_area / np.maximum((x1 - x0) * (y1 - y0), 1)

    def is_enclosed(self, x0: np.ndarray, x1: np.ndarray, y: np.ndarray) -> np.ndarray:
        """Return whether each gap, from `x0` to `x1` at height `y`, has text directly above and below."""
        min_offset, max_offset = self.character_height, 3 * self.character_height
        return (
            np.minimum(
                self.compute_occupancy(x0, y - max_offset, x1, y - min_offset),
                self.compute_occupancy(x0, y + min_offset, x1, y + max_offset),
            )
            > 0.15
        )

    def is_gutter(self, x0: np.ndarray, x1: np.ndarray, y: np.ndarray) -> np.ndarray:
        """Return whether each gap is part of a tall strip of background along the edge of a column."""
        gutter_mask = np.zeros(len(y), bool)
        wide_gaps = np.flatnonzero(x1 - x0 >= max(0.25 * self.character_height, 3))
        x0, x1, y = x0[wide_gaps, None], x1[wide_gaps, None], y[wide_gaps, None]
        steps = np.arange(0, 24 * self.character_height, self.character_height / 2)
        inset = np.minimum((x1 - x0) / 2, 0.4 * self.character_height)
        for x, side in (
            (x0 + inset, -1.2 * self.character_height),
            (x1 - inset, 1.2 * self.character_height),
        ):
            border_length = np.zeros(len(wide_gaps))
            for rows in (y - steps - self.character_height / 2, y + steps):
                ends = rows + self.character_height / 2
                is_clear = np.logical_and.accumulate(
                    self.compute_occupancy(x - 1, rows, x + 1, ends) == 0, axis=1
                )
                is_bordered = (
                    self.compute_occupancy(np.minimum(x, x + side), rows, np.maximum(x, x + side), ends)
                    > 0.15
                )
                border_length += (is_clear & is_bordered).sum(axis=1) / 2
            gutter_mask[wide_gaps] |= border_length >= MIN_GUTTER_LENGTH
        return gutter_mask


def _find_adjacent_boxes(boxes: np.ndarray, query_indices: np.ndarray, leftwards: bool = False) -> np.ndarray:
    """Return the (len(query_indices), k) indices of the boxes that start nearest to each query box's end."""
    y_centers = compute_box_centers(boxes)[:, 1]
    starts, ends = (boxes[:, 2], boxes[:, 0]) if leftwards else (boxes[:, 0], boxes[:, 2])
    tree = scipy.spatial.KDTree(np.column_stack([starts, 2 * y_centers]))
    ranks = range(1, min(NEIGHBOUR_COUNT, len(boxes)) + 1)
    return tree.query(np.column_stack([ends, 2 * y_centers])[query_indices], list(ranks))[1]


def _find_adjacent_pairs(boxes: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    successors = _find_adjacent_boxes(boxes, np.arange(len(boxes)))
    return np.repeat(np.arange(len(boxes)), successors.shape[1]), successors.ravel()


def _merge_adjacent_boxes(boxes: np.ndarray, occupancy: _OccupancyMap, max_enclosed_gap: float) -> np.ndarray:
    """Return the (N,) segment index of each box, merging adjacent boxes unless a gutter separates them."""
    first, second = _find_adjacent_pairs(boxes)
    a, b = boxes[first], boxes[second]
    top, bottom = np.maximum(a[:, 1], b[:, 1]), np.minimum(a[:, 3], b[:, 3])
    span = np.maximum(a[:, 3], b[:, 3]) - np.minimum(a[:, 1], b[:, 1])
    x0, x1, y = np.minimum(a[:, 2], b[:, 2]), np.maximum(a[:, 0], b[:, 0]), (top + bottom) / 2
    gap = (x1 - x0) / np.minimum(bottom - top, 2.5 * occupancy.character_height).clip(min=1)
    is_close = (gap < MAX_GAP) | ((gap < max_enclosed_gap) & occupancy.is_enclosed(x0, x1, y))
    merged_pairs = np.flatnonzero(is_close & (bottom - top > 0.45 * span))
    merged_pairs = merged_pairs[~occupancy.is_gutter(x0[merged_pairs], x1[merged_pairs], y[merged_pairs])]
    return label_graph_components(len(boxes), first[merged_pairs], second[merged_pairs])[1]


def _merge_strokes(boxes: np.ndarray, character_height: float) -> np.ndarray:
    if not len(boxes):
        return np.zeros(0, np.int64)
    first, second = _find_adjacent_pairs(boxes)
    gaps = np.maximum(boxes[first, :2] - boxes[second, 2:], boxes[second, :2] - boxes[first, 2:])
    is_merged = (gaps[:, 0] < character_height) & (gaps[:, 1] <= 0)
    return label_graph_components(len(boxes), first[is_merged], second[is_merged])[1]


def _find_parent_characters(
    small_boxes: np.ndarray, character_boxes: np.ndarray, character_height: float
) -> np.ndarray:
    """Return the index of the character that each dot, accent or comma belongs to, or -1."""
    ranks = range(1, min(3, len(character_boxes)) + 1)
    nearest = scipy.spatial.KDTree(compute_box_centers(character_boxes)).query(
        compute_box_centers(small_boxes), list(ranks)
    )[1]
    gaps = np.maximum(
        character_boxes[nearest, :2] - small_boxes[:, None, 2:],
        small_boxes[:, None, :2] - character_boxes[nearest, 2:],
    )
    distances = (gaps.clip(min=0) / [0.7 * character_height, 0.35 * character_height]).max(axis=2)
    best_indices = nearest[np.arange(len(small_boxes)), distances.argmin(axis=1)]
    return np.where(distances.min(axis=1) <= 1, best_indices, -1)


def _find_multiline_boxes(
    boxes: np.ndarray, character_height: float, max_gap: float, leftwards: bool = False
) -> np.ndarray:
    """Return an (N,) mask of the boxes that are adjacent to characters of two different text lines."""
    height = compute_box_sizes(boxes)[:, 1]
    tall_indices, character_boxes = (
        np.flatnonzero(height > 2.2 * character_height),
        boxes[height > 0.7 * character_height],
    )
    tall_boxes = boxes[tall_indices, None]
    gap = (
        tall_boxes[..., 0] - character_boxes[:, 2]
        if leftwards
        else character_boxes[:, 0] - tall_boxes[..., 2]
    )
    y_centers = compute_box_centers(character_boxes)[:, 1]
    is_adjacent = (
        (np.abs(gap) < max_gap * character_height)
        & (y_centers > tall_boxes[..., 1])
        & (y_centers < tall_boxes[..., 3])
    )
    lowest_top = np.where(is_adjacent, character_boxes[:, 1], -np.inf).max(axis=1, initial=-np.inf)
    highest_bottom = np.where(is_adjacent, character_boxes[:, 3], np.inf).min(axis=1, initial=np.inf)
    spans_lines = np.zeros(len(boxes), bool)
    spans_lines[tall_indices] = lowest_top >= highest_bottom
    return spans_lines


def _split_touching_lines(components: ConnectedComponents, character_height: float) -> ConnectedComponents:
    """Split in half each component in which a descender touches the line below.

    A drop cap also spans lines, but has no text directly to its left.
    """
    width, height = compute_box_sizes(components.boxes).T
    spans_two_lines = (
        _find_multiline_boxes(components.boxes, character_height, 0.7, leftwards=True)
        & (height < 4.5 * character_height)
        & (width < 7 * height)
    )
    upper, lower = components.boxes[spans_two_lines], components.boxes[spans_two_lines]
    upper[:, 3] = lower[:, 1] = compute_box_centers(upper)[:, 1].round()
    half_pixel_counts = components.pixel_counts[spans_two_lines] / 2
    return ConnectedComponents(
        np.concatenate([components.boxes[~spans_two_lines], upper, lower]),
        np.concatenate([components.pixel_counts[~spans_two_lines], half_pixel_counts, half_pixel_counts]),
    )
