"""Features of a box's position on the page and of the nodes around it. Boxes are in the working frame."""

from dataclasses import dataclass

import numpy as np

from docengine.geometry.boxes import (
    compute_axis_overlaps,
    compute_box_areas,
    compute_box_centers,
    compute_box_sizes,
    compute_enclosing_box,
    compute_intersection_over_area,
)
from docengine.priors.local.node_features import FeatureColumns
from docengine.priors.local.nodes import compute_weighted_quantile

SIDES = {"left": (0, -1), "right": (0, 1), "above": (1, -1), "below": (1, 1)}
"""The axis and direction of each side."""
MISSING_NEIGHBOUR_GAP = 100.0
"""The gap, in character heights, that encodes a missing neighbour."""
_HORIZONTAL_NEIGHBOUR_FEATURES = ("width", "height", "has_text")
_VERTICAL_NEIGHBOUR_FEATURES = (
    *_HORIZONTAL_NEIGHBOUR_FEATURES,
    "letters",
    "bold",
    "starts_numbered_name",
    "density",
)


@dataclass(frozen=True)
class NodeLayout:
    """The page size, and the (N, 4) boxes and intrinsic features of the page's nodes."""

    width: int
    height: int
    character_height: float
    boxes: np.ndarray
    node_features: FeatureColumns
    text_block: np.ndarray
    """(4,) box around the body text."""

    @property
    def is_legible(self) -> np.ndarray:
        """(N,) mask of the nodes whose text was recognised with sufficient confidence."""
        return self.node_features["confidence"] > 0.3

    @property
    def is_significant(self) -> np.ndarray:
        """(N,) mask of the nodes that have text or are too large to be noise."""
        return (self.node_features["has_text"] > 0) | (
            self.node_features["width"] * self.node_features["height"] > 1.5
        )


def find_text_block(boxes: np.ndarray, body_weights: np.ndarray) -> np.ndarray:
    """Return the (4,) box around the body text, given (N, 4) `boxes` and (N,) `body_weights`.

    Quantiles exclude marginal notes and strips of the facing page.
    """
    left, right = (
        compute_weighted_quantile(boxes[:, 0], body_weights, 0.15),
        compute_weighted_quantile(boxes[:, 2], body_weights, 0.85),
    )
    _, top, _, bottom = compute_enclosing_box(
        boxes[body_weights >= 0.15 * compute_weighted_quantile(body_weights, body_weights, 0.5)]
    )
    return np.array([left, top, max(right, left + 1), bottom])


def find_nearest_neighbours(
    boxes: np.ndarray, others: np.ndarray, candidate_mask: np.ndarray
) -> dict[str, np.ndarray]:
    """Return, per side, the (N,) index of the nearest of the (M, 4) `others` that faces each box, or -1.

    `boxes` is (N, 4), and `candidate_mask` broadcasts to (N, M).
    """
    # Column-major order makes the pairwise matrices several times faster.
    boxes, others = (np.asfortranarray(array, np.float32) for array in (boxes, others))
    overlaps = [compute_axis_overlaps(boxes, others, axis) for axis in (0, 1)]
    min_sizes = [
        np.minimum(size[:, None], other_size)
        for size, other_size in zip(compute_box_sizes(boxes).T, compute_box_sizes(others).T, strict=True)
    ]
    neighbours, box_indices = {}, np.arange(len(boxes))
    for axis, (before, after) in enumerate((("left", "right"), ("above", "below"))):
        is_facing = (
            candidate_mask
            & (overlaps[1 - axis] > 0.3 * min_sizes[1 - axis])
            & (overlaps[axis] < 0.6 * min_sizes[axis])
        )
        is_after = compute_box_centers(others)[:, axis] > compute_box_centers(boxes)[:, axis, None]
        for side, candidates in ((before, is_facing & ~is_after), (after, is_facing & is_after)):
            best_indices = np.where(candidates, overlaps[axis], -np.inf).argmax(axis=1)
            neighbours[side] = np.where(candidates[box_indices, best_indices], best_indices, -1)
    return neighbours


def find_containers(boxes: np.ndarray, layout: NodeLayout) -> np.ndarray:
    """Return the (N,) index of the smallest frame, background or drawing that contains each box, or -1."""
    large_nodes = np.flatnonzero((layout.node_features["height"] > 4) & (layout.node_features["width"] > 4))
    if not len(large_nodes):
        return np.full(len(boxes), -1)
    container_areas = compute_box_areas(layout.boxes[large_nodes])
    is_inside = (compute_intersection_over_area(boxes, layout.boxes[large_nodes]) > 0.8) & (
        container_areas > 1.05 * compute_box_areas(boxes)[:, None]
    )
    return np.where(
        is_inside.any(axis=1), large_nodes[np.where(is_inside, container_areas, np.inf).argmin(axis=1)], -1
    )


def compute_position_features(boxes: np.ndarray, layout: NodeLayout) -> FeatureColumns:
    """Return the (N,) position features of (N, 4) `boxes`, relative to the page and to the text block."""
    block, character_height = layout.text_block, layout.character_height
    block_width = compute_box_sizes(block)[0]
    left, top, right, bottom = ((boxes - block) / character_height).T
    normalized_boxes = boxes / [layout.width, layout.height, layout.width, layout.height]
    text_fractions = layout.node_features["characters"] * layout.node_features["confidence"]
    text_fractions = text_fractions / max(text_fractions.sum(), 1)
    y_centers = compute_box_centers(layout.boxes)[:, 1]
    in_block = (
        compute_axis_overlaps(layout.boxes, block[None], 0)[:, 0]
        > 0.5 * compute_box_sizes(layout.boxes)[:, 0]
    )
    is_body_line = in_block & layout.is_legible & (layout.node_features["height"] > 0.7)
    is_above, is_below = y_centers < boxes[:, 1, None], y_centers > boxes[:, 3, None]
    return {
        "page_top": normalized_boxes[:, 1],
        "page_bottom": normalized_boxes[:, 3],
        "page_width": normalized_boxes[:, 2] - normalized_boxes[:, 0],
        "page_side": np.minimum(normalized_boxes[:, 0], 1 - normalized_boxes[:, 2]),
        "block_left": left,
        "block_right": right,
        "block_top": top,
        "block_bottom": bottom,
        "block_width": compute_box_sizes(boxes)[:, 0] / block_width,
        "block_centre": (compute_box_centers(boxes)[:, 0] - compute_box_centers(block)[0]) / block_width,
        "off_centre": np.abs(left + right) * character_height / block_width,
        "off_edge": np.minimum(np.abs(left), np.abs(right)),
        "beside_block": -compute_axis_overlaps(boxes, block[None], 0)[:, 0].clip(max=3 * character_height)
        / character_height,
        "text_above": is_above @ text_fractions,
        "text_below": is_below @ text_fractions,
        "lines_above": (is_above & is_body_line).sum(axis=1).clip(max=8),
        "lines_below": (is_below & is_body_line).sum(axis=1).clip(max=8),
        "same_row_count": (~is_above & ~is_below & is_body_line).sum(axis=1)
        * character_height
        / np.maximum(compute_box_sizes(boxes)[:, 1], 2 * character_height),
    }


def compute_neighbour_features(
    boxes: np.ndarray, size: np.ndarray, neighbours: dict[str, np.ndarray], layout: NodeLayout
) -> FeatureColumns:
    """Return the (N,) features of the neighbour on each side. `size` is each box's relative text size."""
    columns = {}
    for side, (axis, direction) in SIDES.items():
        index = neighbours[side]
        other = layout.boxes[index]
        offsets = (other - boxes) / layout.character_height
        gap = other[:, axis] - boxes[:, axis + 2] if direction > 0 else boxes[:, axis] - other[:, axis + 2]
        side_features = {
            "gap": gap / layout.character_height,
            "start": offsets[:, 1 - axis],
            "end": offsets[:, 3 - axis],
            "size": layout.node_features["size"][index] / np.maximum(size, 0.01),
        } | {
            name: layout.node_features[name][index]
            for name in (_VERTICAL_NEIGHBOUR_FEATURES if axis else _HORIZONTAL_NEIGHBOUR_FEATURES)
        }
        for name, values in side_features.items():
            columns[f"{side}_{name}"] = np.where(
                index >= 0, values, MISSING_NEIGHBOUR_GAP if name == "gap" else 0
            )
    return columns


def compute_graphics_features(boxes: np.ndarray, layout: NodeLayout) -> FeatureColumns:
    """Return the (N,) features of the frames, rules and drawings near the (N, 4) `boxes`.

    They distinguish a table cell from a chart label and from a note.
    """
    node_features, character_height = layout.node_features, layout.character_height
    frame = find_containers(boxes, layout)
    is_inside = compute_intersection_over_area(layout.boxes, boxes).T > 0.8
    text_fraction = (is_inside @ (compute_box_areas(layout.boxes) * node_features["has_text"])) / np.maximum(
        compute_box_areas(boxes), 1
    )
    columns = {"contained_text_fraction": text_fraction, "contained_node_count": is_inside.sum(axis=1)}
    frames, frame_indices = np.unique(frame, return_inverse=True)
    is_in_frame = (compute_intersection_over_area(layout.boxes, layout.boxes[frames]) > 0.8) & (frames >= 0)
    columns["frame_text"] = (
        (compute_box_areas(layout.boxes) * node_features["has_text"])
        @ is_in_frame
        / compute_box_areas(layout.boxes[frames]).clip(min=1)
    )[frame_indices]
    columns["frame_density"] = np.where(frame >= 0, node_features["density"][frame], 0)
    columns["frame_area"] = np.where(
        frame >= 0, compute_box_areas(layout.boxes[frame]) / (layout.width * layout.height), 0
    )
    is_non_text = ~layout.is_legible
    masks_by_kind = {
        "rule": is_non_text & (node_features["aspect"] > 12) & (node_features["width"] > 5),
        "drawing": is_non_text & (node_features["height"] > 4) & (node_features["width"] > 4),
        "prose": (node_features["words"] > 5)
        & (node_features["letters"] > 0.6)
        & (node_features["size"] > 0.93),
    }
    for kind, mask in masks_by_kind.items():
        others = layout.boxes[mask]
        is_facing = compute_axis_overlaps(boxes, others, 0) > 0
        gaps = {"above": boxes[:, 1, None] - others[:, 3], "below": others[:, 1] - boxes[:, 3, None]}
        for side, gap in gaps.items():
            columns[f"{kind}_{side}"] = np.where(
                is_facing & (gap > -character_height), gap / character_height, MISSING_NEIGHBOUR_GAP
            ).min(axis=1, initial=MISSING_NEIGHBOUR_GAP)
    return columns
