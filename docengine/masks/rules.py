"""The polygon of a region that is one straight, slanted rule, solid or broken, in the working frame."""

import numpy as np

from docengine.geometry.boxes import compute_box_sizes
from docengine.geometry.polygons import clip_polygon
from docengine.geometry.transform import Polygon
from docengine.structures.content import ConnectedComponents

_MIN_STROKE_ASPECT_RATIO = 2.5
_MIN_PIXEL_FRACTION = 0.5
_MIN_EXTENT_FRACTION = 0.7
_MAX_RESIDUAL = 1.0
"""In pixels: the root mean square distance of the strokes' ends from the band around the fitted line."""


def trace_slanted_rule(box: np.ndarray, components: ConnectedComponents) -> Polygon | None:
    """Return the band along the rule that spans the (4,) `box`, or None if its `components` are not a rule.

    The band keeps the margin that `box` has around the rule.
    """
    box_size = compute_box_sizes(box)
    # Swap the axes of a steep rule, so that x is always along it.
    axes = [0, 1, 2, 3] if box_size[0] >= box_size[1] else [1, 0, 3, 2]
    (left, top, right, bottom), boxes = box[axes], components.boxes[:, axes]
    lengths, heights = compute_box_sizes(boxes).T
    slants, pixel_counts = components.get_slants(), components.pixel_counts
    is_stroke = (slants != 0) | (lengths >= _MIN_STROKE_ASPECT_RATIO * heights)
    if pixel_counts[is_stroke].sum() <= _MIN_PIXEL_FRACTION * pixel_counts.sum():
        return None
    boxes, lengths, heights = boxes[is_stroke], lengths[is_stroke], heights[is_stroke]
    thickness = pixel_counts[is_stroke].sum() / lengths.sum()
    # The closer a stroke is to 45 degrees, the closer its centre line runs to the corners of its box.
    half_rises = slants[is_stroke] * (heights - thickness * (1 - heights / lengths)) / 2
    x, y = boxes[:, ::2], boxes[:, 1::2].mean(axis=1, keepdims=True) + half_rises[:, None] * [-1, 1]
    if np.ptp(x) < _MIN_EXTENT_FRACTION * (right - left):
        return None
    weights = lengths.repeat(2)
    line = np.polynomial.Polynomial.fit(x.ravel(), y.ravel(), 1, w=np.sqrt(weights))
    residual = np.sqrt(np.average((line(x) - y).ravel() ** 2, weights=weights))
    rise = abs(line(right) - line(left))
    if residual > _MAX_RESIDUAL + thickness / 2 or rise < thickness:
        return None
    half_width = max(thickness + 1, bottom - top - rise) / 2
    corner_x = np.array([left, right, right, left])
    corners = np.column_stack([corner_x, line(corner_x) + half_width * np.array([-1, -1, 1, 1])])
    return clip_polygon([corners[:, axes[:2]].ravel().tolist()], box)
