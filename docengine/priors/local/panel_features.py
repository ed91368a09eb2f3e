"""Features of a node's panel: the smallest frame, or band between two equal rules, that contains it.

A paragraph in a table's cell looks like body text. Only the rest of its panel shows that it is not.
"""

import numpy as np

from docengine.geometry.boxes import (
    compute_axis_overlaps,
    compute_box_areas,
    compute_box_sizes,
    compute_intersection_over_area,
)
from docengine.priors.local.context_features import NodeLayout
from docengine.priors.local.node_features import FeatureColumns

_MAX_RULE_OFFSET = 2.0
"""Two rules are equal if their ends differ by less than this many character heights."""


def find_panels(layout: NodeLayout) -> tuple[np.ndarray, np.ndarray]:
    """Return the (P, 4) boxes of the panels, and the (P,) height of the panel directly above each, or 0.

    Heights are in character heights. A table's body lies under the low panel of its column headings.
    """
    features, boxes = layout.node_features, layout.boxes
    rules = boxes[~layout.is_legible & (features["aspect"] > 12) & (features["width"] > 10)]
    rules = rules[np.argsort(rules[:, 1], kind="stable")]
    offsets = np.abs(rules[:, None, ::2] - rules[:, ::2]).max(axis=2)
    is_equal_below = np.triu(offsets < _MAX_RULE_OFFSET * layout.character_height, 1)
    upper = np.flatnonzero(is_equal_below.any(axis=1))
    lower = is_equal_below[upper].argmax(axis=1) if len(upper) else upper
    bands = np.column_stack([rules[upper, :2], rules[lower, 2:]])
    heights_above = np.zeros(len(rules))
    heights_above[lower] = compute_box_sizes(bands)[:, 1] / layout.character_height
    frames = boxes[(features["height"] > 4) & (features["width"] > 10)]
    return np.concatenate([bands, frames]), np.concatenate([heights_above[upper], np.zeros(len(frames))])


def compute_panel_features(layout: NodeLayout, columns: FeatureColumns) -> tuple[FeatureColumns, np.ndarray]:
    """Return the (N,) features of each node's panel, which are 0 if it has none, and its index, or -1."""
    panels, heights_above = find_panels(layout)
    areas, node_areas = compute_box_areas(panels), compute_box_areas(layout.boxes)
    is_inside = (compute_intersection_over_area(layout.boxes, panels) > 0.8) & (
        areas > 1.05 * node_areas[:, None]
    )
    # The first column is for the nodes without a panel.
    indices = np.pad(is_inside / areas.clip(min=1), ((0, 0), (1, 0))).argmax(axis=1) - 1
    is_text = is_inside.T * columns["has_text"]
    weights = is_text / is_text.sum(axis=1, keepdims=True).clip(min=1)
    sizes = compute_box_sizes(panels)
    panel_features = {
        "height": sizes[:, 1] / layout.height,
        "height_above": heights_above,
        "is_under_low_panel": (heights_above > 1) & (heights_above < 12),
        "text_fraction": is_text @ node_areas / areas.clip(min=1),
        "node_width": weights @ compute_box_sizes(layout.boxes)[:, 0] / sizes[:, 0].clip(min=1),
    } | {name: weights @ columns[name] for name in ("words", "digits", "size", "stack_lines", "cells")}
    features = {f"panel_{name}": np.append(values, 0)[indices] for name, values in panel_features.items()}
    return features | {"has_panel": indices >= 0}, indices


def compute_row_context_features(layout: NodeLayout, columns: FeatureColumns) -> FeatureColumns:
    """Return (N,) means over the text beside each node and in the few rows around it."""
    gaps = -compute_axis_overlaps(layout.boxes, layout.boxes, 1) / layout.character_height
    is_near = ((gaps < 4) & layout.is_legible).astype(np.float32)
    weights = is_near / is_near.sum(axis=1, keepdims=True).clip(min=1)
    return {f"nearby_{name}": weights @ columns[name] for name in ("words", "digits", "size", "stack_lines")}
