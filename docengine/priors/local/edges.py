"""Candidate edges, which are pairs of nodes that may belong to one region, and their features."""

import numpy as np

from docengine.geometry.boxes import compute_box_centers, compute_enclosing_boxes
from docengine.priors.local.context_features import (
    MISSING_NEIGHBOUR_GAP,
    NodeLayout,
    find_containers,
    find_nearest_neighbours,
)
from docengine.priors.local.node_features import FeatureColumns
from docengine.priors.local.nodes import PageNodes

# Node features that are copied to an edge.
_BOTH_NODE_FEATURES = """
    width height size has_text confidence density component_count letters digits bold starts_marker
    block_left block_right block_width off_centre beside_block lines_above lines_below same_row_count
    frame_area frame_text contained_text_fraction left_gap right_gap above_gap below_gap stack_lines
    stack_words column_left column_right column_width_fraction row_width cells
"""
_FIRST_NODE_FEATURES = """
    ends_stop ends_open above_start above_end row_above_start drawing_above prose_above head_starts_marker
    head_starts_numbered_name
"""
_SECOND_NODE_FEATURES = """
    starts_upper starts_lower starts_digit starts_symbol starts_key starts_numbered_name first_gap
    first_raised first_component_height below_start below_end row_below_start left_height drawing_below
    prose_below
"""
_CONTRAST_FEATURES = "size row_size x_height stroke width height bold italic capitals has_text"
_MINIMUM_FEATURES = "stack_lines stack_words width cells same_row_count beside_block confidence"


def find_candidate_edges(
    layout: NodeLayout, neighbours: dict[str, np.ndarray], stacks: np.ndarray, columns: FeatureColumns
) -> np.ndarray:
    """Return the (E, 2) node indices of the edges to each node's container and nearest neighbours."""
    boxes, node_indices = layout.boxes, np.arange(len(layout.boxes))
    neighbourhoods = [(node_indices, neighbours)]
    # Also connect text nodes across rules and drawings; otherwise a ruled table is disconnected.
    text_nodes = np.flatnonzero(layout.is_legible)
    if len(text_nodes):
        text_neighbours = find_nearest_neighbours(boxes[text_nodes], boxes[text_nodes], np.array(True))
        neighbourhoods.append(
            (
                text_nodes,
                {
                    side: np.where(nearest >= 0, text_nodes[nearest], -1)
                    for side, nearest in text_neighbours.items()
                },
            )
        )
    pairs = [(find_containers(boxes, layout), node_indices)]
    for sources, nearest in neighbourhoods:
        pairs += [
            (nearest["above"], sources),
            (nearest["left"], sources),
            (sources, nearest["below"]),
            (sources, nearest["right"]),
        ]
    edges = np.concatenate([np.column_stack(pair) for pair in pairs])
    edge_keys = np.unique(edges[(edges >= 0).all(axis=1)] @ [len(boxes), 1])
    edges = np.column_stack(np.divmod(edge_keys, len(boxes)))
    # Drop edges between adjacent columns of prose. Single-column training pages have side-by-side text only
    # in tables, so the classifier would learn to merge columns.
    is_prose = (columns["stack_lines"] >= 4) & (columns["stack_words"] >= 4)
    stack_boxes = compute_enclosing_boxes(boxes, stacks, stacks.max() + 1)[stacks]
    return edges[~(is_prose[edges].all(axis=1) & (stack_boxes[edges[:, 0], 2] < stack_boxes[edges[:, 1], 0]))]


def compute_edge_features(
    edges: np.ndarray,
    nodes: PageNodes,
    layout: NodeLayout,
    neighbours: dict[str, np.ndarray],
    columns: FeatureColumns,
) -> FeatureColumns:
    """Return the (E,) features of the (E, 2) `edges`."""
    first, second = edges.T
    features = _compute_alignment_features(edges, layout, columns) | _compute_spacing_features(
        edges, layout, neighbours, columns
    )
    blocks = np.array([line.block if line else -1 - index for index, line in enumerate(nodes.lines)])
    fonts = np.array([(line and line.font) or "" for line in nodes.lines])
    frames = find_containers(layout.boxes, layout)
    features |= {
        "same_block": blocks[first] == blocks[second],
        "same_font": fonts[first] == fonts[second],
        "same_frame": np.where(frames[first] == frames[second], frames[first] >= 0, -1),
        "framed": frames[second] == first,
        "adjacent": (neighbours["below"][first] == second) * 1 + (neighbours["above"][second] == first),
        "rule_between": columns["rule_below"][first] < features["y_gap"],
        "extra_gap": features["y_gap"] - _compute_line_median(columns["below_gap"], neighbours, columns, 1.0),
    }
    for name in _CONTRAST_FEATURES.split():
        first_values, second_values = columns[name][first], columns[name][second]
        features[f"contrast_{name}"] = np.abs(first_values - second_values) / (
            first_values + second_values + 0.1
        )
    features |= {f"min_{name}": columns[name][edges].min(axis=1) for name in _MINIMUM_FEATURES.split()}
    features |= {
        f"first_{name}": columns[name][first] for name in (_BOTH_NODE_FEATURES + _FIRST_NODE_FEATURES).split()
    }
    return features | {
        f"second_{name}": columns[name][second]
        for name in (_BOTH_NODE_FEATURES + _SECOND_NODE_FEATURES).split()
    }


def _compute_alignment_features(
    edges: np.ndarray, layout: NodeLayout, columns: FeatureColumns
) -> FeatureColumns:
    """Return the gaps and offsets between the two boxes of each edge, in character heights."""
    first, second = edges.T
    a, b = layout.boxes[first] / layout.character_height, layout.boxes[second] / layout.character_height
    x_gap, y_gap = (np.maximum(a[:, :2], b[:, :2]) - np.minimum(a[:, 2:], b[:, 2:])).T
    left, top, right, bottom = (b - a).T
    row_left = left - columns["row_left"][second] + columns["row_left"][first]
    row_right = right - columns["row_right"][second] + columns["row_right"][first]
    is_horizontal = x_gap > y_gap
    return {
        "x_gap": x_gap,
        "y_gap": y_gap,
        "gap": np.maximum(x_gap, y_gap),
        "is_horizontal": is_horizontal,
        "left": left,
        "right": right,
        "top": top,
        "bottom": bottom,
        "misaligned": np.abs(left),
        "off_centre": np.abs(left + right) / 2,
        "row_left": row_left,
        "row_right": row_right,
        "row_misaligned": np.abs(row_left),
        "row_off_centre": np.abs(row_left + row_right),
        "same_row": is_horizontal & (np.abs(row_left) + np.abs(row_right) < 1e-6),
        "indent": ~is_horizontal * np.minimum(row_left, -columns["row_below_start"][second]).clip(-5, 5),
        # A line with enough unused width for the next word ends in a hard line break.
        "unused_width": -columns["column_right"][first] - columns["first_width"][second],
    }


def _compute_spacing_features(
    edges: np.ndarray, layout: NodeLayout, neighbours: dict[str, np.ndarray], columns: FeatureColumns
) -> FeatureColumns:
    """Return the vertical distance between the nodes' centres, relative to the adjacent line pitches."""
    first, second = edges.T
    y_centers = compute_box_centers(layout.boxes)[:, 1] / layout.character_height
    pitches_below = np.where(
        neighbours["below"] >= 0, y_centers[neighbours["below"]] - y_centers, MISSING_NEIGHBOUR_GAP
    ).clip(min=0.1)
    pitches_above = np.where(
        neighbours["above"] >= 0, y_centers - y_centers[neighbours["above"]], MISSING_NEIGHBOUR_GAP
    ).clip(min=0.1)
    pitch = y_centers[second] - y_centers[first]
    return {
        "relative_pitch": pitch / _compute_line_median(pitches_below, neighbours, columns, 2.5),
        "pitch_to_height": pitch / columns["height"][edges].min(axis=1).clip(min=0.1),
        "pitch_to_previous": pitch / pitches_above[first],
        "pitch_to_next": pitch / pitches_below[second],
        "pitch_to_min": pitch / np.minimum(pitches_above[first], pitches_below[second]),
    }


def _compute_line_median(
    values: np.ndarray, neighbours: dict[str, np.ndarray], columns: FeatureColumns, default: float
) -> float:
    """Return the median of `values` over the text lines that have a node below, or `default` if none has."""
    is_line_with_successor = (neighbours["below"] >= 0) & (columns["words"] > 3)
    return float(np.median(values[is_line_with_successor])) if is_line_with_successor.any() else default
