"""Find a table's columns from its vertical rules and from the gaps that its rows have in common."""

import re
from bisect import bisect
from collections.abc import Iterator, Sequence
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from docengine.structures.text import Word

# The narrowest gaps between cells, in line heights.
_MIN_TEXT_GAP = 1.1
_MIN_NUMBER_GAP = 0.7
_MIN_GAP_AT_SEPARATOR = 0.55

NUMBER = re.compile(r"[\W\d]*\d[\W\d]*[a-z]?|[-–—]+")
"""A numeric value, with its units and footnote marks, or the dash that replaces one."""
_CURRENCY_SIGNS = tuple("$€£¥")
_PREFIX = re.compile(r"[$€£¥<>≤≥±•◦▪■●\ue000-\uf8ff]")
"""A word that belongs to the next one, however far away that is."""
_DOTS = (".", "..", "...", "·", "…")
_LEADER = re.compile(r"[.…·]{4,}|[-_=]{8,}")


class PlacedWord(NamedTuple):
    """A word of a text row, with its box in the reading frame."""

    x0: float
    y0: float
    x1: float
    y1: float
    logical_index: int
    """Its index in the row's text, which differs from its position in right-to-left or mixed text."""
    word: Word


class Phrase:
    """Adjacent `words` of one text row, sorted by x, that are in the same cell."""

    __slots__ = ("text", "words", "x0", "x1", "y0", "y1")

    def __init__(self, words: list[PlacedWord]) -> None:
        self.words = words
        if len(words) == 1:
            self.x0, self.y0, self.x1, self.y1, _, (self.text, _, _) = words[0]
            return
        x0, y0, x1, y1, _, _ = zip(*words, strict=True)
        self.x0, self.y0, self.x1, self.y1 = x0[0], min(y0), max(x1), max(y1)
        self.text = " ".join(item.word.text for item in sorted(words, key=lambda item: item.logical_index))


def split_into_phrases(
    words: Sequence[PlacedWord], rule_positions: Sequence[float], line_height: float
) -> list[Phrase]:
    """Split one text row at wide gaps and at the sorted x `rule_positions`. Dot leaders count as gaps."""
    groups: list[list[PlacedWord]] = []
    for item in _remove_leaders(sorted(words), line_height):
        text = item.word.text
        if not groups or _is_separated(previous := groups[-1][-1], item, rule_positions):
            groups.append([])
        elif (gap := (item.x0 - previous.x1) / line_height) > _MIN_NUMBER_GAP:
            previous_text = previous.word.text
            if _PREFIX.fullmatch(previous_text) and text[0].isalnum():
                if len(groups[-1]) > 1 and previous_text in _CURRENCY_SIGNS:
                    groups.append([groups[-1].pop()])
            elif gap > _MIN_TEXT_GAP or NUMBER.fullmatch(text) or NUMBER.fullmatch(previous_text):
                groups.append([])
        groups[-1].append(item)
    return [Phrase(group) for group in groups]


def split_at_separators(phrase: Phrase, separators: Sequence[float], line_height: float) -> Iterator[Phrase]:
    """Split `phrase` where a gap is too narrow for `split_into_phrases`, but lies between two columns."""
    start = 0
    for index, (left, right) in enumerate(pairwise(phrase.words), start=1):
        if _is_separated(left, right, separators) and not _PREFIX.fullmatch(left.word.text):
            is_wide = right.x0 - left.x1 > _MIN_GAP_AT_SEPARATOR * line_height
            if is_wide or (NUMBER.fullmatch(left.word.text) and NUMBER.fullmatch(right.word.text)):
                yield Phrase(phrase.words[start:index])
                start = index
    yield Phrase(phrase.words[start:]) if start else phrase


def find_column_separators(rows: Sequence[Sequence[Phrase]], vertical_rules: np.ndarray) -> list[float]:
    """Return the sorted x coordinates that separate the columns of `rows`, given (N, 4) `vertical_rules`.

    Each gap between two phrases needs a separator. They are chosen greedily: the next one is in the most
    gaps that have none yet, net of the phrases that it crosses, which then span columns.
    """
    gaps = np.reshape([(left.x1, right.x0) for row in rows for left, right in pairwise(row)], (-1, 2))
    spans = np.array([(phrase.x0, phrase.x1) for row in rows for phrase in row])
    separators: list[float] = []

    def add_separator(x: float) -> np.ndarray:
        separators.append(x)
        return gaps[(gaps[:, 0] > x) | (gaps[:, 1] < x)]

    longest_first = vertical_rules[np.argsort(vertical_rules[:, 1] - vertical_rules[:, 3])]
    positions = (longest_first[:, 0] + longest_first[:, 2]) / 2
    for x, crossing_count in zip(positions.tolist(), _count_intervals(spans, positions), strict=True):
        support = np.count_nonzero((gaps[:, 0] < x) & (gaps[:, 1] > x))
        if support > crossing_count / 4 or (not crossing_count and _divides_column(x, separators, spans)):
            gaps = add_separator(x)
    # In a table with vertical rules, a gap that few rows have, or that many lack, is inside a cell.
    min_support, crossing_cost = (max(len(rows) / 3, 2), 4) if separators else (1, 1)
    edges = np.unique(spans)
    candidates, widths = (edges[:-1] + edges[1:]) / 2, np.diff(edges)
    costs = crossing_cost * _count_intervals(spans, candidates)
    while len(gaps) and len(candidates):
        supports = _count_intervals(gaps, candidates)
        if (scores := np.where(supports >= min_support, supports - costs, 0)).max() <= 0:
            break
        gaps = add_separator(candidates[np.where(scores == scores.max(), widths, 0).argmax()].item())
    return sorted(separators)


def _remove_leaders(words: Sequence[PlacedWord], line_height: float) -> Iterator[PlacedWord]:
    """Yield `words`, sorted by x, without leaders. A dot that is not next to another one is a value."""
    for index, item in enumerate(words):
        if item.word.text in _DOTS:
            neighbours = (*words[max(index - 1, 0) : index], *words[index + 1 : index + 2])
            gaps = (
                max(other.x0 - item.x1, item.x0 - other.x1)
                for other in neighbours
                if other.word.text in _DOTS
            )
            if min(gaps, default=line_height) < line_height:
                continue
        if not _LEADER.fullmatch(item.word.text):
            yield item


def _divides_column(x: float, separators: Sequence[float], spans: np.ndarray) -> bool:
    """Return whether the column at `x` has some of the (N, 2) `spans` on each side of `x`."""
    left = max((separator for separator in separators if separator <= x), default=-np.inf)
    right = min((separator for separator in separators if separator > x), default=np.inf)
    starts, ends = spans[(spans[:, 0] > left) & (spans[:, 1] < right)].T
    return bool((ends < x).any() and (starts > x).any())


def _is_separated(left: PlacedWord, right: PlacedWord, positions: Sequence[float]) -> bool:
    """Return whether one of the sorted `positions` is between the centres of two words."""
    return bisect(positions, (left.x0 + left.x1) / 2) != bisect(positions, (right.x0 + right.x1) / 2)


def _count_intervals(intervals: np.ndarray, points: np.ndarray) -> np.ndarray:
    """Return how many of the (N, 2) `intervals` contain each of the (M,) `points`."""
    starts, ends = np.sort(intervals, axis=0).T
    return np.searchsorted(starts, points) - np.searchsorted(ends, points)
