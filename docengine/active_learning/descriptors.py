"""Layout descriptors, computed from a page's connected components so that no OCR is needed.

An element is a text line or a large component. Each has a type, an alignment and a vertical zone.
"""

from dataclasses import dataclass

import cv2
import numpy as np

from docengine.geometry.boxes import (
    compute_axis_overlaps,
    compute_box_areas,
    compute_box_centers,
    compute_box_sizes,
    compute_enclosing_box,
    compute_enclosing_boxes,
)
from docengine.structures.content import ConnectedComponents

_ELEMENT_TYPES = ("dense text", "large type", "small type", "rules", "vertical rules", "frames", "pictures")
_BODY, _LARGE, _SMALL, _HORIZONTAL_RULE, _VERTICAL_RULE, _FRAME, _PICTURE = range(len(_ELEMENT_TYPES))
_ALIGNMENTS = ("full-width", "left", "indented", "centred", "right", "column", "margin")
_VERTICAL_ZONES = ("top", "middle", "bottom", "isolated")
_HISTOGRAM_SHAPE = (len(_ELEMENT_TYPES), len(_ALIGNMENTS), len(_VERTICAL_ZONES))
_ALIGNMENT_FEATURES = {"columns or cells": "column", "marginal text": "margin", "centred lines": "centred"}

_MIN_COMPONENT_PIXELS = 8
_MIN_AREA_FRACTION = 0.004
"""The fraction of a non-blank page that the components' boxes cover. A page number and "This page is left
blank" together stay below it."""
_MAX_ELEMENTS = 1000
"""Elements are compared pairwise, and a halftone image has thousands."""
_FINGERPRINT_GRID_SIZE = 48


@dataclass(frozen=True)
class LayoutDescriptor:
    """The features of a page's layout that similarity and duplicate detection use."""

    histogram: np.ndarray
    """Element counts, with shape (types, alignments, vertical zones)."""
    fingerprint: np.ndarray
    """A unit vector that is nearly equal for two scans of one page."""

    def count_named_features(self) -> dict[str, float]:
        """Return element counts, keyed by the feature names that `select` prints."""
        text_counts = self.histogram[[_BODY, _LARGE, _SMALL]].sum(axis=(0, 2))
        return dict(zip(_ELEMENT_TYPES, self.histogram.sum(axis=(1, 2)), strict=True)) | {
            name: text_counts[_ALIGNMENTS.index(alignment)] for name, alignment in _ALIGNMENT_FEATURES.items()
        }


def compute_layout_descriptor(
    components: ConnectedComponents, width: int, height: int
) -> LayoutDescriptor | None:
    """Return the descriptor of a `width` × `height` page in the working frame, or None if it is blank."""
    is_border = _find_scanner_borders(components, width, height)
    keep_mask = (components.pixel_counts >= _MIN_COMPONENT_PIXELS) & ~is_border
    boxes, pixel_counts = components.boxes[keep_mask], components.pixel_counts[keep_mask]
    if not len(boxes):
        return None
    widths, heights = compute_box_sizes(boxes).T
    short_sides, long_sides = np.sort(compute_box_sizes(boxes)).T
    character_height = _compute_weighted_quantile(heights.clip(4, 40), short_sides.clip(max=20))
    is_rule = (long_sides > 6 * character_height) & (long_sides > 10 * short_sides)
    if compute_box_areas(boxes[~is_rule]).sum() < _MIN_AREA_FRACTION * width * height:
        return None

    is_large = is_rule | (heights > 3.5 * character_height)
    component_types = np.select(
        [is_rule & (widths > heights), is_rule, pixel_counts < 0.2 * widths * heights],
        [_HORIZONTAL_RULE, _VERTICAL_RULE, _FRAME],
        _PICTURE,
    )
    is_character = ~is_large & (heights > 0.3 * character_height)
    line_boxes, line_types = _group_into_lines(boxes[is_character], character_height, width, height)
    element_boxes = np.concatenate([line_boxes, boxes[is_large]])
    element_types = np.concatenate([line_types, component_types[is_large]])
    largest = np.argsort(-compute_box_areas(element_boxes), kind="stable")[:_MAX_ELEMENTS]
    element_boxes, element_types = element_boxes[largest], element_types[largest]
    if not len(element_boxes):
        return None

    alignments = _classify_alignments(element_boxes, character_height)
    zones = _classify_vertical_zones(element_boxes, character_height)
    histogram = np.zeros(_HISTOGRAM_SHAPE, np.float32)
    np.add.at(histogram, (element_types, alignments, zones), 1)
    return LayoutDescriptor(histogram, _compute_fingerprint(boxes, pixel_counts))


def _find_scanner_borders(components: ConnectedComponents, width: int, height: int) -> np.ndarray:
    """Return a mask of the scanning artefacts: paper edges, shadows and clamps."""
    boxes = components.boxes
    margins = np.hstack([boxes[:, :2] / [width, height], 1 - boxes[:, 2:] / [width, height]])
    sizes = compute_box_sizes(boxes) / [width, height]
    is_picture = (components.pixel_counts > 0.35 * compute_box_areas(boxes)) & (sizes.min(axis=1) > 0.2)
    is_edge = (sizes.min(axis=1) < 0.01) & (sizes[:, 1] > 0.02) & (margins[:, ::2].min(axis=1) < 0.08)
    return ((margins.min(axis=1) < 0.01) | (sizes.max(axis=1) > 0.9) | is_edge) & ~is_picture


def _compute_weighted_quantile(values: np.ndarray, weights: np.ndarray, quantile: float = 0.5) -> float:
    return float(np.quantile(values, quantile, weights=weights, method="inverted_cdf"))


def _group_into_lines(
    character_boxes: np.ndarray, character_height: float, width: int, height: int
) -> tuple[np.ndarray, np.ndarray]:
    """Return the boxes and the element types of the line segments that the characters form."""
    if not len(character_boxes):
        return character_boxes, np.zeros(0, int)
    widths, heights = compute_box_sizes(character_boxes).T
    x, y = compute_box_centers(character_boxes).T
    x_radii, y_radius = widths / 2 + np.maximum(heights, character_height), character_height / 4
    strips = np.column_stack([x - x_radii, y - y_radius, x + x_radii + 1, y + y_radius + 1]).clip(min=0)
    canvas = np.zeros((height, width), np.uint8)
    for left, top, right, bottom in strips.astype(int).tolist():
        canvas[top:bottom, left:right] = 1
    label_count, label_image = cv2.connectedComponents(canvas)
    assignments = label_image[y.astype(int), x.astype(int)] - 1
    lengths = np.bincount(assignments, widths)
    font_sizes = np.bincount(assignments, heights * widths) / lengths
    font_sizes /= _compute_weighted_quantile(font_sizes, lengths)
    types = np.select([font_sizes > 1.25, font_sizes < 0.85], [_LARGE, _SMALL], _BODY)
    is_noise = lengths < 0.5 * character_height
    return compute_enclosing_boxes(character_boxes, assignments, label_count - 1)[~is_noise], types[~is_noise]


def _classify_alignments(boxes: np.ndarray, character_height: float) -> np.ndarray:
    """Return each box's alignment relative to the text block, as an index into `_ALIGNMENTS`."""
    weights = compute_box_sizes(boxes)[:, 0] ** 2
    left = _compute_weighted_quantile(boxes[:, 0], weights, 0.2)
    right = _compute_weighted_quantile(boxes[:, 2], weights, 0.8)
    left_indents, right_indents = boxes[:, 0] - left, right - boxes[:, 2]
    centres = compute_box_centers(boxes)[:, 0]
    is_same_row = compute_axis_overlaps(boxes, boxes, 1) > 0.5 * character_height
    conditions = {
        "margin": (centres < left) | (centres > right),
        "full-width": np.maximum(left_indents, right_indents) < 1.5 * character_height,
        "column": (is_same_row & (compute_axis_overlaps(boxes, boxes, 0) < 0)).any(axis=1),
        "left": left_indents < 1.5 * character_height,
        "centred": np.abs(left_indents - right_indents) < 3 * character_height,
        "right": left_indents > (right - left) / 2,
    }
    return _select_category(conditions, _ALIGNMENTS, default="indented")


def _classify_vertical_zones(boxes: np.ndarray, character_height: float) -> np.ndarray:
    """Return indices into `_VERTICAL_ZONES`. An isolated element has white space above and below."""
    _, top, _, bottom = compute_enclosing_box(boxes)
    is_same_column = compute_axis_overlaps(boxes, boxes, 0) > 0
    is_adjacent = is_same_column & (compute_axis_overlaps(boxes, boxes, 1) > -character_height)
    conditions = {
        "top": boxes[:, 1] < top + 2 * character_height,
        "bottom": boxes[:, 3] > bottom - 4 * character_height,
        "isolated": is_adjacent.sum(axis=1) == 1,
    }
    return _select_category(conditions, _VERTICAL_ZONES, default="middle")


def _select_category(conditions: dict[str, np.ndarray], names: tuple[str, ...], default: str) -> np.ndarray:
    """Return the index in `names` of the first condition that holds for each element."""
    return np.select(list(conditions.values()), [*map(names.index, conditions)], names.index(default))


def _compute_fingerprint(boxes: np.ndarray, pixel_counts: np.ndarray) -> np.ndarray:
    """Return the band-pass filtered foreground density, normalised for translation and scale."""
    centres, sizes = compute_box_centers(boxes), compute_box_sizes(boxes)
    centroid = np.average(centres, axis=0, weights=pixel_counts)
    std = np.sqrt(np.average((centres - centroid) ** 2 + sizes**2 / 12, axis=0, weights=pixel_counts))
    # A component's pixels are distributed over its box, since characters that touch in one scan may be
    # separate in another.
    cell_edges = np.linspace(-2, 2, _FINGERPRINT_GRID_SIZE + 1)[:, None] * std + centroid
    fractions = np.diff(((cell_edges[:, None] - boxes[:, :2]) / sizes).clip(0, 1), axis=0)
    grid = np.sqrt(cv2.GaussianBlur((fractions[..., 1] * pixel_counts) @ fractions[..., 0].T, (0, 0), 0.7))
    grid -= cv2.GaussianBlur(grid, (0, 0), 2)
    # Remove the row and column means: all full pages of one book share their baselines and margins.
    grid -= grid.mean(axis=0)
    grid -= grid.mean(axis=1, keepdims=True)
    return (grid.ravel() / (np.linalg.norm(grid) + 1e-9)).astype(np.float32)
