"""Build a table's rows and spanning cells from its text rows, its columns and its rules."""

from bisect import bisect
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise

import numpy as np

from docengine.layout.rules import compute_rule_coverage
from docengine.layout.table_columns import NUMBER, Phrase

_RULE_TOLERANCE = 4
"""In pixels: the distance between the two edges of a printed rule."""
_MAX_HEADER_LINE_COUNT = 7
_CONNECTORS = tuple("-,/&")


@dataclass(eq=False, slots=True)
class GridCell:
    """A cell under construction, from column `start` up to and excluding `stop`."""

    start: int
    stop: int
    phrases: list[Phrase]
    row_span: int = 1

    def find_overlapping(self, row: Sequence["GridCell"]) -> list["GridCell"]:
        """Return the cells of `row` that have a column in common with this one."""
        return [other for other in row if self.start < other.stop and other.start < self.stop]

    def can_precede(self, other: "GridCell") -> bool:
        """Return whether this cell and `other`, which is below it, can be lines of one cell."""
        above, below = self.phrases[-1].text, other.phrases[0].text
        is_numeric = (
            NUMBER.fullmatch(above) and NUMBER.fullmatch(below) and (below[0] != "(" or above[0] == "(")
        )
        return (self.start, self.stop) == (other.start, other.stop) and not is_numeric


GridRow = list[GridCell]


def build_grid(
    phrase_rows: Sequence[Sequence[Phrase]],
    separators: Sequence[float],
    horizontal_rules: np.ndarray,
    vertical_rules: np.ndarray,
    line_height: float,
) -> list[GridRow]:
    """Return the rows of a table, none of them empty. The rules are (N, 4), in the frame of the phrases."""
    text_rows = [_assign_columns(phrases, separators, line_height) for phrases in phrase_rows]
    centers = np.array([sum(item.y0 + item.y1 for item in row) / len(row) / 2 for row in phrase_rows])
    is_grid = _extend_to_vertical_rules(text_rows, centers, np.array(separators), vertical_rules)
    bounds = [min(row[0].x0 for row in phrase_rows), *separators, max(row[-1].x1 for row in phrase_rows)]
    is_ruled = _find_ruled_boundaries(centers, bounds, horizontal_rules)
    full_rules = np.flatnonzero((is_ruled.mean(axis=1) > 0.7) & is_ruled[:, 0]).tolist()
    header_size = full_rules[0] if full_rules and full_rules[0] <= _MAX_HEADER_LINE_COUNT else 0
    if not is_grid:
        rows_above = np.searchsorted(centers, (horizontal_rules[:, 1] + horizontal_rules[:, 3]) / 2) - 1
        for index in range(header_size - 1):
            _extend_over_underlines(text_rows[index], bounds, horizontal_rules[rows_above == index])
    has_row_rules = _has_row_rules(text_rows, full_rules)
    rows, first_lines = _merge_text_rows(
        text_rows, is_ruled, len(text_rows) if has_row_rules else header_size
    )
    is_open = ~is_ruled[first_lines] & is_ruled[first_lines].any(axis=1, keepdims=True)
    if not is_grid:
        is_open[np.array(first_lines) >= header_size] = False
    return _merge_across_open_boundaries(rows, is_open)


def _assign_columns(phrases: Sequence[Phrase], separators: Sequence[float], line_height: float) -> GridRow:
    row: GridRow = []
    for phrase in phrases:
        margin = min(line_height, phrase.x1 - phrase.x0) / 2
        start, last = bisect(separators, phrase.x0 + margin), bisect(separators, phrase.x1 - margin)
        if row and last < row[-1].stop:
            row[-1].phrases.append(phrase)
        else:
            row.append(GridCell(max(min(start, last), row[-1].stop if row else 0), last + 1, [phrase]))
    return row


def _extend_to_vertical_rules(
    text_rows: Sequence[GridRow], centers: np.ndarray, separators: np.ndarray, rules: np.ndarray
) -> bool:
    """Extend cells across the separators whose rule is interrupted at their row's y, one of `centers`.

    Return whether the table is a grid: whether most of the `separators` have a rule.
    """
    is_in_row = (rules[:, 1] < centers[:, None]) & (rules[:, 3] > centers[:, None])
    is_ruled = is_in_row @ (abs((rules[:, :1] + rules[:, 2:3]) / 2 - separators) < _RULE_TOLERANCE)
    for row, is_open in zip(text_rows, (~is_ruled & (is_ruled.mean(axis=0) > 0.5)).tolist(), strict=True):
        for index, cell in enumerate(row if any(is_open) else ()):
            while cell.start > (row[index - 1].stop if index else 0) and is_open[cell.start - 1]:
                cell.start -= 1
            limit = row[index + 1].start if index + 1 < len(row) else len(separators) + 1
            while cell.stop < limit and is_open[cell.stop - 1]:
                cell.stop += 1
    return bool(is_ruled.mean() > 0.5)


def _extend_over_underlines(row: GridRow, bounds: Sequence[float], rules: np.ndarray) -> None:
    """Extend each header cell that is alone above one of `rules` over the columns of that rule."""
    column_centers = [(left + right) / 2 for left, right in pairwise(bounds)]
    for x0, _, x1, _ in rules.tolist():
        underline = GridCell(bisect(column_centers, x0), bisect(column_centers, x1), [])
        if len(cells := underline.find_overlapping(row)) == 1:
            cells[0].start, cells[0].stop = (
                min(cells[0].start, underline.start),
                max(cells[0].stop, underline.stop),
            )


def _find_ruled_boundaries(centers: np.ndarray, bounds: Sequence[float], rules: np.ndarray) -> np.ndarray:
    """Return an (R, C) mask: whether a rule crosses each column directly above each text row."""
    rows_below = np.searchsorted(centers, (rules[:, 1] + rules[:, 3]) / 2)
    is_ruled = np.zeros((len(centers), len(bounds) - 1), bool)
    for row in set(rows_below.tolist()) - {0, len(centers)}:
        is_ruled[row] = compute_rule_coverage(rules[rows_below == row], np.array(bounds)) > 0.6
    return is_ruled


def _has_row_rules(text_rows: Sequence[GridRow], full_rules: Sequence[int]) -> bool:
    """Return whether `full_rules`, the indices of the text rows below a rule, delimit rows, not sections."""
    bands = [text_rows[start:stop] for start, stop in pairwise([0, *full_rules, len(text_rows)])]
    if len(bands) < 3 or max(map(len, bands)) > max(len(text_rows) / 2, 2):
        return False
    pairs = [pair for band in bands[1:] for pair in pairwise(band)]
    return 3 * sum(not _continues_row(*pair, is_enclosed=True) for pair in pairs) <= len(pairs)


def _merge_text_rows(
    text_rows: Sequence[GridRow], is_ruled: np.ndarray, enclosed_count: int
) -> tuple[list[GridRow], list[int]]:
    """Merge the text rows that are lines of the same cells. Also return each result's first text row.

    Rules delimit the rows among the first `enclosed_count` text rows.
    """
    rows, first_lines = [text_rows[0]], [0]
    for index, (row, has_rule) in enumerate(zip(text_rows[1:], is_ruled[1:].tolist(), strict=True), start=1):
        is_below_rule = any(has_rule[cell.start] for cell in row) or 2 * sum(has_rule) > len(has_rule)
        if is_below_rule or not _continues_row(rows[-1], row, index < enclosed_count):
            rows.append(row)
            first_lines.append(index)
            continue
        for cell in row:
            if upper_cells := cell.find_overlapping(rows[-1]):
                upper_cells[0].phrases += cell.phrases
            else:
                rows[-1].append(cell)
    return rows, first_lines


def _continues_row(upper: GridRow, lower: GridRow, is_enclosed: bool) -> bool:
    """Return whether the text row `lower` is part of `upper`. `is_enclosed`: rules delimit rows here."""
    is_wrapped = []
    for below in lower:
        for above in below.find_overlapping(upper):
            if not above.can_precede(below):
                return False
            is_wrapped.append(_is_wrapped(above, below.phrases[0].text))
    if is_enclosed:
        return True
    if not is_wrapped:  # cells that are centred vertically
        top, bottom = lower[0].phrases[0].y0, lower[0].phrases[0].y1
        return top - max(cell.phrases[-1].y1 for cell in upper) < (bottom - top) / 2
    texts = [cell.phrases[0].text for cell in lower]
    has_value = any(NUMBER.fullmatch(text) and text[0] != "(" for text in texts)
    if lower[0].start > upper[0].start:  # without a row label
        return all(is_wrapped) or (2 * sum(is_wrapped) >= len(is_wrapped) and not has_value)
    if has_value and len(upper) > 1:
        return False
    # In a table whose row labels are lowercase, a lowercase label is no evidence.
    is_label_wrapped = _is_lowercase(texts[0]) and not upper[0].phrases[0].text[0].islower()
    is_label_wrapped |= upper[0].phrases[-1].text[1:].endswith(_CONNECTORS)
    return is_label_wrapped and 2 * sum(is_wrapped) > len(is_wrapped)


def _is_wrapped(cell: GridCell, next_text: str) -> bool:
    """Return whether the text of `cell` appears to continue with `next_text`."""
    text = cell.phrases[-1].text
    if _is_lowercase(next_text) or text[1:].endswith(_CONNECTORS):
        return True
    return len(cell.phrases) > 1 and text[-1].isalpha()


def _is_lowercase(text: str) -> bool:
    return text[0].islower() or text[0] == "("


def _merge_across_open_boundaries(rows: Sequence[GridRow], is_open: np.ndarray) -> list[GridRow]:
    """Extend cells across the rules that stop at their columns. `is_open` is (R, C), above each row."""
    for index in reversed(np.flatnonzero(is_open.any(axis=1)).tolist()):
        upper_row, lower_row = rows[index - 1], rows[index]
        for cell in [cell for cell in lower_row if is_open[index, cell.start : cell.stop].all()]:
            if not (upper_cells := cell.find_overlapping(upper_row)):
                upper_row.append(cell)
            elif upper_cells[0].can_precede(cell):
                upper_cells[0].phrases += cell.phrases
            else:
                continue
            lower_row.remove(cell)
    is_open, rows = is_open[[bool(row) for row in rows]], [row for row in rows if row]
    for below in np.flatnonzero(is_open.any(axis=1)):
        for index, row in enumerate(rows[:below]):
            for cell in (cell for cell in row if index + cell.row_span == below):
                if is_open[below, cell.start : cell.stop].all() and not cell.find_overlapping(rows[below]):
                    cell.row_span += 1
    return [sorted(row, key=lambda cell: cell.start) for row in rows]
