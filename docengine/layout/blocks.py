"""Derive text blocks and reading order from geometry, because a PDF may draw its lines in any order."""

from itertools import accumulate, pairwise

import numpy as np

from docengine.geometry.boxes import (
    compute_axis_overlaps,
    compute_box_centers,
    compute_box_sizes,
    compute_enclosing_boxes,
)

# In units of the font size.
_MAX_LINE_PITCH = 1.6
_MIN_PROSE_WIDTH = 10

_LINES_PER_BATCH = 256


def sort_boxes_in_reading_order(
    boxes: np.ndarray, font_sizes: np.ndarray, is_right_to_left: bool
) -> tuple[np.ndarray, np.ndarray]:
    """Return the indices of the lines of a text layer in reading order, and the block at each position.

    The (N, 4) `boxes` must be non-empty, and in an upright frame. The (N,) `font_sizes` are in its pixels.
    """
    is_prose_line = compute_box_sizes(boxes)[:, 0] > _MIN_PROSE_WIDTH * font_sizes
    block_count, block_indices = _group_into_blocks(boxes, font_sizes, is_prose_line)
    block_boxes = compute_enclosing_boxes(boxes, block_indices, block_count)
    if is_right_to_left:
        block_boxes[:, [0, 2]] = -block_boxes[:, [2, 0]]
    is_prose_block = np.bincount(block_indices, is_prose_line) >= 3
    ranks = np.argsort(_compute_xy_cut_order(block_boxes, is_prose_block))[block_indices]
    order = np.lexsort((boxes[:, 1], ranks))
    return order, ranks[order]


def _group_into_blocks(
    boxes: np.ndarray, font_sizes: np.ndarray, is_prose: np.ndarray
) -> tuple[int, np.ndarray]:
    """Return the block count and each line's block index.

    A prose line is linked to the line directly below it, if there is exactly one. Table cells stay separate.
    """
    center_y = compute_box_centers(boxes)[:, 1]
    # Each line has at most one link, which points down, so a block is identified by its last line.
    last_lines = np.arange(len(boxes))
    for upper in np.array_split(np.flatnonzero(is_prose), len(boxes) // _LINES_PER_BATCH + 1):
        pitch = (center_y - center_y[upper, None]) / font_sizes[upper, None]
        overlaps_in_x = compute_axis_overlaps(boxes[upper], boxes, 0) > 0
        is_below = overlaps_in_x & (pitch > 0.5) & (pitch < _MAX_LINE_PITCH)
        lower = is_below.argmax(axis=1)
        is_linked = (is_below.sum(axis=1) == 1) & (abs(font_sizes[lower] / font_sizes[upper] - 1) < 0.1)
        last_lines[upper[is_linked]] = lower[is_linked]
    for _ in range(len(boxes).bit_length()):
        last_lines = last_lines[last_lines]
    blocks: dict[int, int] = {}
    block_indices = np.array([blocks.setdefault(line, len(blocks)) for line in last_lines.tolist()])
    return len(blocks), block_indices


def _compute_xy_cut_order(boxes: np.ndarray, is_prose: np.ndarray) -> list[int]:
    """Order boxes by recursive XY-cut: prose column by column, and everything else row by row."""
    # Lists, because most groups are a few table cells, for which NumPy's overhead exceeds the work.
    (x0, y0, x1, y1), prose_flags = boxes.T.tolist(), is_prose.tolist()
    order: list[int] = []
    pending = [list(range(len(boxes)))]
    while pending:
        if len(group := pending.pop()) == 1:
            order += group
            continue
        prose_count = sum([prose_flags[index] for index in group])
        indices, gaps = _compute_gaps(x0, x1, group) if prose_count > 1 else (group, [])
        preceding_counts = accumulate([prose_flags[index] for index in indices])
        gaps = [gap * (0 < count < prose_count) for gap, count in zip(gaps, preceding_counts, strict=False)]
        if not any(gaps):
            indices, gaps = _compute_gaps(y0, y1, group)
        if not any(gaps):
            y_order, (indices, gaps) = indices, _compute_gaps(x0, x1, group)
            if not any(gaps):
                order += y_order
                continue
        min_gap = 0.9 * max(gaps)
        cuts = [0, *(index for index, gap in enumerate(gaps, start=1) if gap >= min_gap), len(indices)]
        pending += [indices[start:stop] for stop, start in pairwise(reversed(cuts))]
    return order


def _compute_gaps(starts: list[float], ends: list[float], group: list[int]) -> tuple[list[int], list[float]]:
    """Return the N indices of `group` sorted by `starts`, and the N - 1 gaps between their intervals."""
    indices = sorted(group, key=starts.__getitem__)
    gaps, max_end = [], ends[indices[0]]
    for index in indices[1:]:
        gaps.append(starts[index] - max_end if starts[index] > max_end else 0.0)
        if ends[index] > max_end:
            max_end = ends[index]
    return indices, gaps
