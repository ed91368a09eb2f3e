"""Recover a table's cells from its rules and from the alignment of its words."""

from collections.abc import Sequence

import numpy as np

from docengine.layout.joining import LineJoiner
from docengine.layout.rows import group_into_rows
from docengine.layout.rules import RuleFinder
from docengine.layout.segments import Segment, estimate_line_height, get_segment_boxes
from docengine.layout.table_columns import (
    PlacedWord,
    find_column_separators,
    split_at_separators,
    split_into_phrases,
)
from docengine.layout.table_grid import GridCell, build_grid
from docengine.structures.document import Table, TableCell

# In line heights.
_MIN_HORIZONTAL_RULE_LENGTH = 2.5
_MIN_VERTICAL_RULE_LENGTH = 1.4


def recover_table(
    box: np.ndarray, segments: Sequence[Segment], rule_finder: RuleFinder, joiner: LineJoiner
) -> Table | None:
    """Return the cells of the table in the (4,) `box`, or None if it has under two rows or columns.

    `box` is in the working frame. `rule_finder` has the direction of the table's text.
    """
    direction = rule_finder.direction
    line_boxes = direction.map_boxes(get_segment_boxes(segments))
    if len(row_indices := group_into_rows(line_boxes)) < 2:
        return None
    line_height = estimate_line_height(segments, line_boxes)
    box = direction.map_boxes(box[None])[0]
    horizontal_rules = rule_finder.find_rules(box, 0, _MIN_HORIZONTAL_RULE_LENGTH * line_height)
    vertical_rules = rule_finder.find_rules(box, 1, _MIN_VERTICAL_RULE_LENGTH * line_height)
    rule_extents = sorted(((x0 + x1) / 2, y0, y1) for x0, y0, x1, y1 in vertical_rules.tolist())
    phrase_rows = []
    for indices in row_indices:
        words = [word for index in indices for word in segments[index].line.words]
        boxes = direction.map_boxes(
            np.concatenate([segments[index].word_boxes for index in indices])
        ).tolist()
        placed_words = [PlacedWord._make((*boxes[index], index, word)) for index, word in enumerate(words)]
        center_y = (boxes[0][1] + boxes[0][3]) / 2
        rule_positions = [x for x, y0, y1 in rule_extents if y0 < center_y < y1]
        if phrases := split_into_phrases(placed_words, rule_positions, line_height):
            phrase_rows.append(phrases)
    if len(phrase_rows) < 2 or not (separators := find_column_separators(phrase_rows, vertical_rules)):
        return None
    phrase_rows = [
        [part for phrase in row for part in split_at_separators(phrase, separators, line_height)]
        for row in phrase_rows
    ]
    rows = build_grid(phrase_rows, separators, horizontal_rules, vertical_rules, line_height)
    cells = (_convert_cell(cell, index, joiner) for index, row in enumerate(rows) for cell in row)
    return Table(len(rows), len(separators) + 1, tuple(cells)) if len(rows) > 1 else None


def _convert_cell(cell: GridCell, row: int, joiner: LineJoiner) -> TableCell:
    boxes = [item.word.box for phrase in cell.phrases for item in phrase.words]
    text, box = cell.phrases[0].text, boxes[0]
    if len(boxes) > 1:
        x0, y0, x1, y1 = zip(*boxes, strict=True)
        text, box = (
            joiner.join_lines(item.text for item in cell.phrases),
            (min(x0), min(y0), max(x1), max(y1)),
        )
    return TableCell(row, cell.start, text, box, cell.row_span, cell.stop - cell.start)
