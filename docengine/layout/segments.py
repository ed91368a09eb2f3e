"""Line segments: the parts of text lines that belong to one region."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace
from statistics import median
from typing import NamedTuple

import numpy as np

from docengine.geometry.boxes import compute_enclosing_box, to_box_array
from docengine.structures.text import TextLine

_DEFAULT_LINE_HEIGHT = 12.0
"""In the working frame."""


class Segment(NamedTuple):
    """A line or a part of one, in two frames."""

    line: TextLine
    """In the table frame."""
    box: Sequence[float]
    """In the working frame."""
    word_boxes: np.ndarray
    """(W, 4), in the working frame."""


def split_lines_by_owner(
    lines: Sequence[TextLine], line_boxes: np.ndarray, word_boxes: np.ndarray, owners: np.ndarray
) -> dict[int, list[Segment]]:
    """Split `lines` between words, and return the segments by owner, in the order of `lines`.

    `line_boxes` (L, 4) and `word_boxes` (W, 4) are in the working frame, and `owners` is (W,).
    """
    segments, owner_list, start = defaultdict(list), owners.tolist(), 0
    for line, line_box in zip(lines, line_boxes.tolist(), strict=True):
        stop = start + len(line.words)
        if len(line_owners := dict.fromkeys(owner_list[start:stop])) == 1:
            segments[owner_list[start]].append(Segment(line, line_box, word_boxes[start:stop]))
        else:
            for owner in line_owners:
                indices = np.flatnonzero(owners[start:stop] == owner)
                boxes = word_boxes[start + indices]
                segments[owner].append(
                    Segment(_select_words(line, indices), compute_enclosing_box(boxes).tolist(), boxes)
                )
        start = stop
    return segments


def get_segment_boxes(segments: Sequence[Segment]) -> np.ndarray:
    """Return the (N, 4) boxes of `segments`, in the working frame."""
    return to_box_array([segment.box for segment in segments])


def estimate_line_height(segments: Sequence[Segment], boxes: np.ndarray) -> float:
    """Return the typical height of the (N, 4) `boxes` of `segments`, in the reading frame.

    Segments with only punctuation or symbols are much lower than the text, so they do not count.
    """
    has_text = np.array([any(map(str.isalnum, segment.line.text)) for segment in segments], bool)
    heights = (boxes[:, 3] - boxes[:, 1])[has_text].tolist()
    return max(median(heights), 1) if heights else _DEFAULT_LINE_HEIGHT


def _select_words(line: TextLine, indices: np.ndarray) -> TextLine:
    words = tuple(line.words[index] for index in indices)
    box = compute_enclosing_box(to_box_array([word.box for word in words]))
    separator = " " if " " in line.text else ""
    return replace(
        line, text=separator.join(word.text for word in words), box=tuple(box.tolist()), words=words
    )
