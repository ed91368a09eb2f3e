"""Arrange the lines of one region in rows."""

from collections.abc import Iterable

import numpy as np

from docengine.geometry.boxes import compute_box_sizes
from docengine.layout.xy_cut import BoxKinds, BoxOrderer

_MIN_PROSE_WIDTH = 10
"""In line heights."""
_MIN_COLUMN_ROW_COUNT = 3


def group_into_rows(boxes: np.ndarray) -> list[list[int]]:
    """Return the indices of (N, 4) line `boxes` in the reading frame, by row, from the top left."""
    rows: list[list[int]] = []
    box_list, row_bottom = boxes.tolist(), -np.inf
    for index in (boxes[:, 1] + boxes[:, 3]).argsort(kind="stable").tolist():
        box = box_list[index]
        if box[1] < row_bottom and _fits_in_row(box, map(box_list.__getitem__, rows[-1])):
            rows[-1].append(index)
            row_bottom = max(row_bottom, box[3])
        else:
            rows.append([index])
            row_bottom = box[3]
    return [sorted(row, key=box_list.__getitem__) for row in rows]


def arrange_prose_rows(boxes: np.ndarray) -> list[list[int]]:
    """Like `group_into_rows`, but if the lines form columns of prose, return them column by column."""
    rows = group_into_rows(boxes)
    if len(boxes) - len(rows) < _MIN_COLUMN_ROW_COUNT:
        return rows
    widths, heights = compute_box_sizes(boxes).T
    line_height = float(np.median(heights))
    is_prose = widths > _MIN_PROSE_WIDTH * line_height
    if sum(is_prose[row].sum() > 1 for row in rows) < max(_MIN_COLUMN_ROW_COUNT, len(rows) / 3):
        return rows
    orderer = BoxOrderer(boxes, BoxKinds(is_prose, *np.zeros((3, len(boxes)), bool)), line_height / 4)
    return [[index] for index in orderer.sort_indices(np.arange(len(boxes)))]


def _fits_in_row(box: list[float], row_boxes: Iterable[list[float]]) -> bool:
    """Return whether `box` is level with a box of the row, and below none of them."""
    x0, y0, x1, y1 = box
    is_level = False
    for other_x0, other_y0, other_x1, other_y1 in row_boxes:
        if x0 < other_x1 and other_x0 < x1 and _overlaps_by_half(x0, x1, other_x0, other_x1):
            return False
        is_level = is_level or _overlaps_by_half(y0, y1, other_y0, other_y1)
    return is_level


def _overlaps_by_half(start: float, end: float, other_start: float, other_end: float) -> bool:
    """Return whether two intervals have over half of the shorter one in common."""
    return start < (other_start + other_end) / 2 < end or other_start < (start + end) / 2 < other_end
