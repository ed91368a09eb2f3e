"""Vectorised box operations. A box is x0, y0, x1, y1 in continuous coordinates; `boxes` is (N, 4)."""

import numpy as np

_EPSILON = 1e-9
_BLOCK_ROW_COUNT = 256


def to_box_array(values: object) -> np.ndarray:
    """Convert one box or a sequence of boxes to an (N, 4) float64 array."""
    return np.asarray(values, dtype=np.float64).reshape(-1, 4)


def convert_xywh_to_xyxy(boxes: np.ndarray) -> np.ndarray:
    """Convert (N, 4) boxes from COCO's x, y, width, height."""
    return np.concatenate([boxes[:, :2], boxes[:, :2] + boxes[:, 2:]], axis=1)


def convert_xyxy_to_xywh(boxes: np.ndarray) -> np.ndarray:
    """Convert (N, 4) boxes to COCO's x, y, width, height."""
    return np.concatenate([boxes[:, :2], compute_box_sizes(boxes)], axis=1)


def compute_box_sizes(boxes: np.ndarray) -> np.ndarray:
    """Return the (..., 2) widths and heights of (..., 4) boxes."""
    return boxes[..., 2:] - boxes[..., :2]


def compute_box_centers(boxes: np.ndarray) -> np.ndarray:
    """Return the (..., 2) centres of (..., 4) boxes."""
    return (boxes[..., :2] + boxes[..., 2:]) / 2


def compute_box_areas(boxes: np.ndarray) -> np.ndarray:
    """Return the (...) areas of (..., 4) boxes. An inverted box has area 0."""
    return np.maximum(boxes[..., 2] - boxes[..., 0], 0) * np.maximum(boxes[..., 3] - boxes[..., 1], 0)


def clip_boxes(boxes: np.ndarray, width: float, height: float) -> np.ndarray:
    """Clip (..., 4) boxes to a frame of `width` by `height`."""
    return boxes.clip(0, [width, height, width, height])


def compute_enclosing_box(boxes: np.ndarray) -> np.ndarray:
    """Return the (4,) smallest box that contains all `boxes`, which must not be empty."""
    return np.concatenate([boxes[:, :2].min(axis=0), boxes[:, 2:].max(axis=0)])


def compute_enclosing_boxes(boxes: np.ndarray, groups: np.ndarray, group_count: int) -> np.ndarray:
    """Return the (group_count, 4) enclosing box of each group, given each box's (N,) group index.

    An empty group's box is (inf, inf, -inf, -inf).
    """
    sides = np.repeat([[np.inf], [np.inf], [-np.inf], [-np.inf]], group_count, axis=1)
    # One coordinate at a time, because `ufunc.at` is many times faster on 1-D arrays.
    for side, ufunc in enumerate((np.minimum, np.minimum, np.maximum, np.maximum)):
        ufunc.at(sides[side], groups, boxes[:, side])
    return sides.T


def compute_axis_overlaps(a: np.ndarray, b: np.ndarray, axis: int) -> np.ndarray:
    """Return the (N, M) overlap lengths along x (`axis` 0) or y (`axis` 1). A gap is negative."""
    return np.minimum(a[:, None, axis + 2], b[:, axis + 2]) - np.maximum(a[:, None, axis], b[:, axis])


def compute_intersections(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    """Return the (N, M) intersection areas of (N, 4) `a` and (M, 4) `b`."""
    return np.maximum(compute_axis_overlaps(a, b, 0), 0) * np.maximum(compute_axis_overlaps(a, b, 1), 0)


def compute_iou(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    """Return the (N, M) intersection over union of (N, 4) `a` and (M, 4) `b`."""
    intersections = compute_intersections(a, b)
    unions = compute_box_areas(a)[:, None] + compute_box_areas(b) - intersections
    return intersections / np.maximum(unions, _EPSILON)


def find_overlapping_pairs(boxes: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return the (K,) row indices, column indices and values of the positive IoUs among (N, 4) `boxes`.

    Rows are ascending, and include each box's pair with itself. Memory is linear in N and K.
    """
    blocks = []
    for start in range(0, max(len(boxes), 1), _BLOCK_ROW_COUNT):
        iou = compute_iou(boxes[start : start + _BLOCK_ROW_COUNT], boxes)
        rows, columns = np.nonzero(iou)
        blocks.append((rows + start, columns, iou[rows, columns]))
    rows, columns, values = map(np.concatenate, zip(*blocks, strict=True))
    return rows, columns, values


def compute_paired_intersections(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    """Return the (...) elementwise intersection areas of two broadcastable (..., 4) arrays."""
    width = np.minimum(a[..., 2], b[..., 2]) - np.maximum(a[..., 0], b[..., 0])
    height = np.minimum(a[..., 3], b[..., 3]) - np.maximum(a[..., 1], b[..., 1])
    return np.maximum(width, 0) * np.maximum(height, 0)


def compute_paired_iou(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    """Return the (...) elementwise intersection over union of two broadcastable (..., 4) arrays."""
    intersections = compute_paired_intersections(a, b)
    return intersections / np.maximum(compute_box_areas(a) + compute_box_areas(b) - intersections, _EPSILON)


def compute_intersection_over_area(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    """Return the (N, M) fraction of each box of `a` that lies inside each box of `b`."""
    return compute_intersections(a, b) / np.maximum(compute_box_areas(a), _EPSILON)[:, None]


def find_contained_boxes(inner_boxes: np.ndarray, outer_boxes: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the outer and the inner indices of the pairs where over half of the inner box is in the outer.

    The centre of such an inner box is in the outer box, so sorting by centre avoids an (N, M) matrix for
    thousands of connected components.
    """
    center_x, center_y = compute_box_centers(inner_boxes).T
    order = np.argsort(center_y)
    starts, stops = np.searchsorted(center_y[order], outer_boxes[:, [1, 3]].T)
    counts = np.maximum(stops - starts, 0)
    outer_indices = np.repeat(np.arange(len(outer_boxes)), counts)
    inner_indices = order[
        np.arange(len(outer_indices)) + np.repeat(starts + counts - counts.cumsum(), counts)
    ]
    x = center_x[inner_indices]
    is_center_inside = (x > outer_boxes[:, 0][outer_indices]) & (x < outer_boxes[:, 2][outer_indices])
    outer_indices, inner_indices = outer_indices[is_center_inside], inner_indices[is_center_inside]
    intersections = compute_paired_intersections(inner_boxes[inner_indices], outer_boxes[outer_indices])
    is_contained = intersections > compute_box_areas(inner_boxes)[inner_indices] / 2
    return outer_indices[is_contained], inner_indices[is_contained]
