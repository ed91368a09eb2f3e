"""Features of the structures that contain a node, found by geometry alone: row, column and stack.

A row is the nodes of one widely spaced text line. A stack is consecutive, closely spaced lines of one size.
"""

import numpy as np

from docengine.geometry.boxes import (
    compute_axis_overlaps,
    compute_box_centers,
    compute_box_sizes,
    compute_enclosing_boxes,
)
from docengine.priors.local.context_features import NodeLayout, find_nearest_neighbours
from docengine.priors.local.line_segments import label_graph_components
from docengine.priors.local.node_features import FeatureColumns

_STACK_HEAD_FEATURES = (
    "starts_marker",
    "starts_numbered_name",
    "starts_key",
    "first_raised",
    "above_gap",
    "below_start",
    "rule_above",
)


def find_nodes_after_marker(boxes: np.ndarray, node_features: FeatureColumns) -> np.ndarray:
    """Return an (N,) mask of the text nodes whose list marker is a separate node.

    Markers are separate nodes in scans, and where the bullet is a graphic.
    """
    is_small = (
        (node_features["width"] < 2.5) & (node_features["height"] < 1.8) & (node_features["characters"] <= 3)
    )
    markers = np.flatnonzero(is_small)
    neighbours = find_nearest_neighbours(boxes[markers], boxes, np.array(True))
    left, right, marker_boxes = boxes[neighbours["left"]], boxes[neighbours["right"]], boxes[markers]
    max_gap = 3 * compute_box_sizes(right)[:, 1]
    starts_line = (neighbours["left"] < 0) | (marker_boxes[:, 0] - left[:, 2] > max_gap / 3)
    marked_nodes = neighbours["right"][
        starts_line & (neighbours["right"] >= 0) & (right[:, 0] - marker_boxes[:, 2] < max_gap)
    ]
    return np.isin(np.arange(len(boxes)), marked_nodes) & (node_features["letters"] > 0.5)


def compute_row_features(
    layout: NodeLayout, neighbours: dict[str, np.ndarray], columns: FeatureColumns
) -> FeatureColumns:
    """Return the (N,) features of each node's row."""
    boxes, right = layout.boxes, neighbours["right"]
    is_in_block = columns["beside_block"] < -0.5
    is_aligned = (
        np.maximum(np.abs(columns["right_start"]), np.abs(columns["right_end"])) < 0.7 * columns["height"]
    )
    is_wide = np.minimum(columns["width"], columns["right_width"]) > 12
    first = np.flatnonzero(
        (columns["right_gap"] < 3)
        & is_aligned
        & (is_in_block == is_in_block[right])
        & ~(is_wide & (columns["right_gap"] > 1.5))
    )
    row_count, rows = label_graph_components(len(boxes), first, right[first])
    row_boxes = compute_enclosing_boxes(boxes, rows, row_count)[rows] / layout.character_height
    left, _, right, _ = (boxes / layout.character_height - row_boxes).T
    features = {
        "row_left": left,
        "row_right": right,
        "row_width": compute_box_sizes(row_boxes)[:, 0]
        * layout.character_height
        / compute_box_sizes(layout.text_block)[0],
        "row_off_centre": np.abs(
            compute_box_centers(row_boxes)[:, 0]
            - compute_box_centers(layout.text_block)[0] / layout.character_height
        ),
        "row_node_count": np.bincount(rows)[rows],
        "row_size": _compute_group_means(columns["x_height"], columns["width"], rows),
    }
    for side in ("above", "below"):
        features[f"row_{side}_start"] = np.where(
            neighbours[side] >= 0, row_boxes[neighbours[side], 0] - row_boxes[:, 0], 0
        )
    return features


def compute_column_features(layout: NodeLayout, columns: FeatureColumns) -> FeatureColumns:
    """Return (N,) features relative to the body text above and below, since a page may have columns."""
    boxes, character_height = layout.boxes, layout.character_height
    is_prose = (columns["words"] >= 4) & (columns["letters"] > 0.5)
    lines = np.concatenate([boxes[is_prose], layout.text_block[None]])
    y_centers = compute_box_centers(boxes)[:, 1]
    distance = np.abs(y_centers[:, None] - compute_box_centers(lines)[:, 1]) / character_height
    weights = (
        (compute_axis_overlaps(boxes, lines, 0) > 0)
        * compute_box_sizes(lines)[:, 0] ** 2
        / (10 + distance) ** 2
    )
    weights[:, -1] = 0.1
    column_edges = []
    for values, quantile in ((lines[:, 0], 0.3), (lines[:, 2], 0.7)):
        order = np.argsort(values, kind="stable")
        cumulative_weights = weights[:, order].cumsum(axis=1)
        column_edges.append(
            values[order][(cumulative_weights < quantile * cumulative_weights[:, -1:]).sum(axis=1)]
        )
    left, right = (
        (boxes[:, 0] - column_edges[0]) / character_height,
        (boxes[:, 2] - column_edges[1]) / character_height,
    )
    width = np.maximum(column_edges[1] - column_edges[0], 1)
    cell_y_centers = y_centers[~is_prose & (columns["has_text"] > 0)]
    is_above = y_centers[is_prose] < boxes[:, 1, None]
    size_above = (is_above @ columns["x_height"][is_prose] + 1) / (is_above.sum(axis=1) + 1)
    return {
        "column_left": left,
        "column_right": right,
        "column_width_fraction": compute_box_sizes(boxes)[:, 0] / width,
        "column_off_centre": np.abs(left + right),
        "column_inset": np.minimum(left, -right),
        "cells": (np.abs(y_centers[:, None] - cell_y_centers) < character_height).sum(axis=1),
        "size_to_earlier": columns["row_size"] / size_above,
    }


def find_stacks(neighbours: dict[str, np.ndarray], columns: FeatureColumns) -> np.ndarray:
    """Return the (N,) stack index of each node."""
    below, gaps = neighbours["below"], columns["below_gap"]
    is_line_with_successor = (below >= 0) & (columns["words"] > 3)
    typical_gap = np.quantile(gaps[is_line_with_successor], 0.4) if is_line_with_successor.any() else 0
    is_mutual = (below >= 0) & (neighbours["above"][below] == np.arange(len(below)))
    is_close = gaps < np.maximum(0.7 * columns["height"], min(typical_gap + 0.4, 3))
    is_similar = (np.abs(columns["below_size"] - 1) < 0.15) & (columns["starts_marker"][below] == 0)
    upper = np.flatnonzero(is_mutual & is_close & is_similar)
    return label_graph_components(len(below), upper, below[upper])[1]


def compute_stack_features(layout: NodeLayout, stacks: np.ndarray, columns: FeatureColumns) -> FeatureColumns:
    """Return the (N,) features of each node's stack and of its first line, which often implies the class."""
    boxes = layout.boxes
    stack_boxes = compute_enclosing_boxes(boxes, stacks, stacks.max() + 1)[stacks]
    order = np.lexsort((boxes[:, 1], stacks))
    head = order[np.searchsorted(stacks[order], stacks)]
    left, top, right, _ = ((boxes - stack_boxes) / layout.character_height).T
    line_counts = np.bincount(stacks)[stacks]
    return {
        "stack_lines": line_counts,
        "stack_width": compute_box_sizes(stack_boxes)[:, 0] / compute_box_sizes(layout.text_block)[0],
        "stack_size": _compute_group_means(columns["size"], columns["width"], stacks),
        "stack_size_to_earlier": _compute_group_means(columns["size_to_earlier"], columns["width"], stacks),
        "stack_words": _compute_group_means(
            columns["words"] * columns["letters"], np.ones(len(boxes)), stacks
        ),
        "stack_left": left,
        "stack_right": right,
        "stack_top": top,
    } | {f"head_{name}": columns[name][head] for name in _STACK_HEAD_FEATURES}


def _compute_group_means(values: np.ndarray, weights: np.ndarray, groups: np.ndarray) -> np.ndarray:
    """Return, for each element, the weighted mean of `values` over its group."""
    return (np.bincount(groups, values * weights) / np.maximum(np.bincount(groups, weights), 1e-9))[groups]
