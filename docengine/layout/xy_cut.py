"""Order boxes by recursive XY-cut: prose column by column, and everything else row by row."""

from typing import NamedTuple

import numpy as np

from docengine.geometry.boxes import (
    compute_box_areas,
    compute_box_centers,
    compute_box_sizes,
    compute_enclosing_box,
)
from docengine.layout.rules import RuleFinder, compute_rule_coverage

_MAX_OVERLAP_FRACTIONS = (0.12, 0.25)
"""A cut may enter a box by these fractions of its width and height, but by no more than a line height."""
_MIN_PROSE_FRACTION = 0.3
_MIN_PAGE_PROSE_FRACTION = 0.6
"""A page with less prose is a form, whose rows take precedence even if they are not aligned."""
_MIN_ALIGNED_FRACTION = 0.7
_MAX_LOOKAHEAD_ROWS = 8
"""The search for a gutter below a row is limited, as it would be quadratic in a table's rows."""
_MIN_RULE_COVERAGE = 0.85

# In line heights.
_MIN_RULE_LENGTH = 3
_MIN_COLUMN_WIDTH = 10
_MAX_ROW_OFFSET = 0.4


class _Gaps(NamedTuple):
    """The gaps along one axis between N boxes."""

    order: np.ndarray
    """(N,) the indices of the boxes, sorted by their centres."""
    centers: np.ndarray
    """(N - 1,) the centre of the gap between each prefix of `order` and the remainder."""
    widths: np.ndarray
    """(N - 1,) negative where the two sides overlap."""


class BoxKinds(NamedTuple):
    """(N,) masks of the boxes that a cut treats specially."""

    is_prose: np.ndarray
    """A vertical gap is a column gutter if it has enough prose on each side, or unaligned boxes."""
    is_weak: np.ndarray
    """It blocks no cut between other boxes, and goes to the side of its centre."""
    is_floating: np.ndarray
    """It is weak if there is no cut otherwise, as when text flows around a figure."""
    is_heading: np.ndarray
    """It stays with the boxes below it."""


class BoxOrderer:
    """Sorts subsets of (N, 4) `boxes`, which are in the reading frame."""

    def __init__(
        self, boxes: np.ndarray, kinds: BoxKinds, line_height: float, rule_finder: RuleFinder | None = None
    ) -> None:
        margins = np.minimum(compute_box_sizes(boxes) * _MAX_OVERLAP_FRACTIONS, line_height)
        self._boxes, self._centers = boxes + np.hstack([margins, -margins]), compute_box_centers(boxes)
        # The sum of these over a set of boxes is positive if enough of their area is prose.
        self._prose_excesses = compute_box_areas(boxes) * np.where(
            kinds.is_prose, 1 - _MIN_PROSE_FRACTION, -_MIN_PROSE_FRACTION * ~kinds.is_heading
        )
        areas = compute_box_areas(boxes)
        self._is_prose_page = areas[kinds.is_prose].sum() > _MIN_PAGE_PROSE_FRACTION * areas.sum()
        self._tops = boxes[:, 1]
        self._kinds, self._line_height, self._rule_finder = kinds, line_height, rule_finder

    def sort_indices(self, indices: np.ndarray) -> list[int]:
        """Return `indices` in reading order."""
        order: list[int] = []
        pending = [indices]
        while pending:
            if len(group := pending.pop()) < 2:
                order += group.tolist()
                continue
            strong = group[~self._kinds.is_weak[group]]
            pending += reversed(self._split_group(group, strong if len(strong) > 1 else group))
        return order

    def _split_group(self, group: np.ndarray, strong: np.ndarray) -> list[np.ndarray]:
        """Split the indices in `group` into two or more parts, between the boxes of its subset `strong`."""
        x_gaps, y_gaps = self._compute_gaps(strong, 0), self._compute_gaps(strong, 1)
        row_ends = np.flatnonzero(y_gaps.widths > 0)
        if (is_gutter := self._find_gutters(x_gaps)).any():
            gutters = x_gaps.centers[is_gutter]
            if ruled_ends := [end for end in row_ends.tolist() if self._is_ruled(y_gaps, end, gutters)]:
                return self._partition(group, 1, y_gaps.centers[ruled_ends])
            return self._partition(group, 0, gutters)
        if len(row_ends):
            return self._partition(group, 1, y_gaps.centers[self._merge_rows(y_gaps.order, row_ends)])
        if (x_gaps.widths > 0).any():
            return self._partition(group, 0, x_gaps.centers[x_gaps.widths > 0])
        if 1 < len(anchored := strong[~self._kinds.is_floating[strong]]) < len(strong):
            return self._split_group(group, anchored)
        axis, gaps = (0, x_gaps) if x_gaps.widths.max() > y_gaps.widths.max() else (1, y_gaps)
        end = gaps.widths.argmax()
        is_first = np.where(
            np.isin(group, strong),
            np.isin(group, gaps.order[: end + 1]),
            self._centers[group, axis] < gaps.centers[end],
        )
        return [group[is_first], group[~is_first]]

    def _compute_gaps(self, group: np.ndarray, axis: int) -> _Gaps:
        order = group[self._centers[group, axis].argsort(kind="stable")]
        ends = np.maximum.accumulate(self._boxes[order[:-1], axis + 2])
        starts = np.minimum.accumulate(self._boxes[order[:0:-1], axis])[::-1]
        return _Gaps(order, (starts + ends) / 2, starts - ends)

    def _find_gutters(self, x_gaps: _Gaps) -> np.ndarray:
        excesses = self._prose_excesses[x_gaps.order].cumsum()
        is_gutter = (x_gaps.widths > 0) & (excesses[:-1] > 0) & (excesses[:-1] < excesses[-1])
        for index in np.flatnonzero((x_gaps.widths > 0) & ~is_gutter).tolist():
            is_gutter[index] = self._are_independent(x_gaps.order[: index + 1], x_gaps.order[index + 1 :])
        return is_gutter

    def _are_independent(self, left: np.ndarray, right: np.ndarray) -> bool:
        """Return whether two sets of boxes are side by side, but do not form rows as a table's cells do."""
        if min(len(left), len(right)) < 2 or not self._is_prose_page:
            return False
        extents = np.stack([compute_enclosing_box(self._boxes[side]) for side in (left, right)])
        widths, heights = compute_box_sizes(extents).T
        common_height = extents[:, 3].min() - extents[:, 1].max()
        if widths.min() < _MIN_COLUMN_WIDTH * self._line_height or common_height < heights.max() / 2:
            return False
        offsets = np.minimum(*(abs(y[left, None] - y[right]) for y in (self._tops, self._centers[:, 1])))
        is_level = offsets < _MAX_ROW_OFFSET * self._line_height
        return bool(max(is_level.any(axis=0).mean(), is_level.any(axis=1).mean()) < _MIN_ALIGNED_FRACTION)

    def _is_ruled(self, y_gaps: _Gaps, index: int, gutters: np.ndarray) -> bool:
        """Return whether a rule in the gap at `index` crosses all columns and `gutters`, which ends them."""
        if self._rule_finder is None:
            return False
        top, bottom = y_gaps.centers[index] + np.array([-0.5, 0.5]) * y_gaps.widths[index]
        min_length = _MIN_RULE_LENGTH * self._line_height
        for x in gutters.tolist():
            window = np.array([x - 0.6 * min_length, top, x + 0.6 * min_length, bottom])
            if not len(self._rule_finder.find_rules(window, 0, min_length)):
                return False
        x0, _, x1, _ = compute_enclosing_box(self._boxes[y_gaps.order])
        rules = self._rule_finder.find_rules(np.array([x0, top, x1, bottom]), 0, min_length)
        return bool(compute_rule_coverage(rules, np.array([x0, x1]))[0] > _MIN_RULE_COVERAGE)

    def _merge_rows(self, y_order: np.ndarray, row_ends: np.ndarray) -> list[int]:
        """Return the `row_ends` that remain when adjacent rows with a common gutter are merged."""
        if not self._is_prose_page and self._kinds.is_prose[y_order].sum() < 2:
            return row_ends.tolist()
        bounds = [0, *(row_ends + 1).tolist(), len(y_order)]
        section_ends, start = [], 0
        while start < len(bounds) - 1:
            stop = start + 1
            for candidate in range(start + 2, len(bounds)):
                x_gaps = self._compute_gaps(y_order[bounds[start] : bounds[candidate]], 0)
                if self._find_gutters(x_gaps).any():
                    stop = candidate
                elif (
                    stop > start + 1
                    or candidate > start + _MAX_LOOKAHEAD_ROWS
                    or (candidate > start + 2 and not (x_gaps.widths > 0).any())
                ):
                    break
            while stop > start + 1 and self._kinds.is_heading[y_order[bounds[stop - 1] : bounds[stop]]].all():
                stop -= 1
            section_ends.append(bounds[stop] - 1)
            start = stop
        return section_ends[:-1]

    def _partition(self, group: np.ndarray, axis: int, cuts: np.ndarray) -> list[np.ndarray]:
        part_indices = np.searchsorted(cuts, self._centers[group, axis])
        return [group[part_indices == index] for index in range(len(cuts) + 1)]
