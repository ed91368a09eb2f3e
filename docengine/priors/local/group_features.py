"""Features of a group of nodes as a whole."""

import numpy as np

from docengine.geometry.boxes import compute_box_areas, compute_box_sizes, compute_intersection_over_area
from docengine.priors.local.context_features import (
    compute_graphics_features,
    compute_neighbour_features,
    compute_position_features,
    find_nearest_neighbours,
)
from docengine.priors.local.graph import PageGraph
from docengine.priors.local.grouping import compute_group_boxes
from docengine.priors.local.node_features import build_feature_matrix

_AVERAGED_FEATURES = """
    size x_height stroke fill density height_deviation component_pixel_fraction height has_text confidence
    letters digits capitals bold italic font_fraction words starts_marker
"""
_FIRST_NODE_FEATURES = """
    starts_upper starts_lower starts_digit starts_symbol starts_marker starts_numbered_name starts_key
    first_raised first_gap bold
"""


def compute_group_features(graph: PageGraph, members: np.ndarray) -> np.ndarray:
    """Return the (G, F) float32 features for the (G, N) membership mask `members`."""
    layout = graph.layout
    boxes, member_weights = compute_group_boxes(graph, members), graph.compute_member_weights(members)
    node_areas = compute_box_areas(layout.boxes)
    width, height = compute_box_sizes(boxes).T / layout.character_height
    order = layout.boxes[:, 1] + 0.1 * layout.boxes[:, 0]
    first, last = (
        np.where(members, order, np.inf).argmin(axis=1),
        np.where(members, order, -np.inf).argmax(axis=1),
    )
    coverage = compute_intersection_over_area(layout.boxes, boxes).T
    columns = {name: member_weights @ layout.node_features[name] for name in _AVERAGED_FEATURES.split()}
    columns |= {f"first_{name}": layout.node_features[name][first] for name in _FIRST_NODE_FEATURES.split()}
    columns |= {
        "group_width": width,
        "group_height": height,
        "aspect": width / height.clip(min=0.1),
        "nodes": members.sum(axis=1),
        "component_count": members @ layout.node_features["component_count"],
        "member_area": members @ node_areas / compute_box_areas(boxes).clip(min=1),
        "non_member_area": (coverage * (coverage > 0.5) * ~members)
        @ node_areas
        / compute_box_areas(boxes).clip(min=1),
        "size_deviation": (
            member_weights * np.abs(layout.node_features["size"] - columns["size"][:, None])
        ).sum(axis=1),
        "indent": (layout.boxes[first, 0] - boxes[:, 0]) / layout.character_height,
        "first_right_margin": (boxes[:, 2] - layout.boxes[first, 2]) / layout.character_height,
        "last_indent": (layout.boxes[last, 0] - boxes[:, 0]) / layout.character_height,
        "last_right_margin": (boxes[:, 2] - layout.boxes[last, 2]) / layout.character_height,
        "ends_stop": layout.node_features["ends_stop"][last],
    }
    neighbours = find_nearest_neighbours(boxes, layout.boxes, layout.is_significant & ~members)
    columns |= compute_position_features(boxes, layout) | compute_graphics_features(boxes, layout)
    return build_feature_matrix(
        columns | compute_neighbour_features(boxes, columns["size"], neighbours, layout)
    )
