"""Split a row of words into segments at its wide gaps, identically for every text engine."""

import re
from collections.abc import Sequence
from dataclasses import replace
from statistics import fmean, median

from docengine.structures.text import Box, TextLine, Word

# In units of the font size.
MIN_GAP_THRESHOLD = 1.1
_MAX_GAP_THRESHOLD = 2.5
"""Between the two, a gap must also be much wider than the row's others, which justification stretches."""
_LIST_MARKER_GAP_THRESHOLD = 4.0

LIST_MARKER = re.compile(r"[^A-Za-z\d]|o|[(\[]?(\d{1,3}|[^\W\d]|[ivxIVX]{2,4})[.)\]]|\d{1,2}(\.\d{1,2})+\.?")


def split_at_gaps(words: Sequence[Word], font_size: float) -> list[list[int]]:
    """Return the indices into `words` of each segment. `font_size` is in the units of the word boxes.

    Segments and words keep their input order, so right-to-left scripts work too.
    """
    order = sorted(range(len(words)), key=lambda index: words[index].box[0])
    gaps, right_edge = [], words[order[0]].box[2]
    for index in order[1:]:
        gaps.append(words[index].box[0] - right_edge)
        right_edge = max(right_edge, words[index].box[2])
    spaces = [gap for gap in gaps if gap < _MAX_GAP_THRESHOLD * font_size]
    median_space = median(spaces) if len(spaces) > 3 and _is_prose(words) else 0
    threshold = min(max(MIN_GAP_THRESHOLD * font_size, 2.5 * median_space), _MAX_GAP_THRESHOLD * font_size)

    segments = [[order[0]]]
    for index, gap in zip(order[1:], gaps, strict=True):
        follows_marker = len(segments[-1]) == 1 and _is_list_marker(words[segments[-1][0]], words[index])
        if gap > (_LIST_MARKER_GAP_THRESHOLD * font_size if follows_marker else threshold):
            segments.append([])
        segments[-1].append(index)
    return sorted(sorted(segment) for segment in segments)


def compute_line_box(words: Sequence[Word]) -> Box:
    """Return the box that encloses `words`."""
    x0, y0, x1, y1 = zip(*(word.box for word in words), strict=True)
    return min(x0), min(y0), max(x1), max(y1)


def replace_line_words(line: TextLine, words: Sequence[Word]) -> TextLine:
    """Return a copy of `line` with the text, box and confidence of `words`, which must not be empty."""
    text, confidence = " ".join(word.text for word in words), fmean(word.confidence for word in words)
    return replace(line, text=text, box=compute_line_box(words), confidence=confidence, words=tuple(words))


def _is_prose(words: Sequence[Word]) -> bool:
    return sum(word.text[0].isalpha() for word in words) > len(words) / 2


def _is_list_marker(word: Word, next_word: Word) -> bool:
    return bool(LIST_MARKER.fullmatch(word.text)) and any(map(str.isalpha, next_word.text))
