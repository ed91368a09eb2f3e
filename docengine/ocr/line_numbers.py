"""Find the line numbers in the margin of a manuscript, a bill or a transcript."""

from itertools import pairwise
from statistics import median

import numpy as np

from docengine.ocr.pdf_words import PdfWords

_MIN_NUMBER_COUNT = 3
_MIN_SAME_FONT_COUNT = 10
"""Fewer consecutive numbers in the font of the text are a list."""
_MIN_PROSE_WORDS = 5
# In units of the text's font size.
_MIN_GAP = 0.45
_MAX_LINE_PITCH = 3.0


def find_line_numbers(words: PdfWords, segments: list[list[int]]) -> set[int]:
    """Return the indices of the words that begin or end one of `segments`, and number its line.

    Line numbers increase down a column that has no other text, at one for each line of prose.
    """
    boxes = words.upright_boxes
    line_numbers: set[int] = set()
    for end, inner in ((0, 1), (-1, -2)):
        candidates = [
            segment
            for segment in segments
            if len(segment) > 1
            and words.texts[segment[end]].isdecimal()
            and len(words.texts[segment[end]]) < 6
        ]
        if len(candidates) < _MIN_NUMBER_COUNT:
            continue
        columns: list[list[list[int]]] = []
        for segment in sorted(candidates, key=lambda segment: boxes[segment[end], 1]):
            number, neighbor = boxes[segment[end]], boxes[segment[inner]]
            if (
                max(neighbor[0] - number[2], number[0] - neighbor[2])
                < _MIN_GAP * words.font_sizes[segment[inner]]
            ):
                continue
            for column in columns:
                if number[0] < boxes[column[-1][end], 2] and boxes[column[-1][end], 0] < number[2]:
                    column.append(segment)
                    break
            else:
                columns.append([segment])
        for column in columns:
            if len(column) >= _MIN_NUMBER_COUNT and _is_line_number_column(words, column, end, inner):
                line_numbers.update(segment[end] for segment in column)
    return line_numbers


def _is_line_number_column(words: PdfWords, segments: list[list[int]], end: int, inner: int) -> bool:
    if median(map(len, segments)) <= _MIN_PROSE_WORDS:
        return False
    boxes, indices = words.upright_boxes, [segment[end] for segment in segments]
    font_size = median(words.font_sizes[segment[inner]] for segment in segments)
    steps = [int(words.texts[lower]) - int(words.texts[upper]) for upper, lower in pairwise(indices)]
    pitches = np.diff(boxes[indices, 3]) / np.maximum(steps, 1) / font_size
    if min(steps) < 1 or not 0.8 < np.median(pitches) < _MAX_LINE_PITCH:
        return False
    has_own_font = all(words.styles[segment[end]] != words.styles[segment[inner]] for segment in segments)
    if not has_own_font and len(indices) < _MIN_SAME_FONT_COUNT and min(steps) == 1:
        return False
    (x0, y0), (x1, y1) = boxes[indices, :2].min(axis=0), boxes[indices, 2:].max(axis=0)
    is_in_column = (boxes[:, 0] < x1) & (boxes[:, 2] > x0) & (boxes[:, 1] < y1) & (boxes[:, 3] > y0)
    column_indices = np.flatnonzero(is_in_column).tolist()
    if not all(words.texts[index].isdecimal() for index in column_indices):
        return False
    # The entries of a numbered list have continuation lines, which no number counts.
    neighbors = boxes[[segment[inner] for segment in segments]]
    left, right = np.median(neighbors[:, [0, 2]], axis=0)
    is_beside = (boxes[:, 0] < right) & (boxes[:, 2] > left) & (boxes[:, 1] < y1) & (boxes[:, 3] > y0)
    row_count = 1 + np.count_nonzero(np.diff(np.sort(boxes[is_beside, 3])) > 0.6 * font_size)
    return row_count <= 1.2 * (sum(steps) + 1)
