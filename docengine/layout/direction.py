"""Writing directions, and the reading frame, in which text runs left to right and lines top to bottom."""

import re
from collections import Counter
from collections.abc import Sequence
from enum import Enum
from heapq import nlargest

import numpy as np

from docengine.layout.segments import Segment

_RIGHT_TO_LEFT_LETTERS = re.compile(r"[\u0590-\u08ff\ufb1d-\ufdff\ufe70-\ufefc\U00010800-\U00010fff]")
_MONGOLIAN_LETTERS = re.compile(r"[\u1800-\u18af]")
_MIN_VERTICAL_ASPECT_RATIO = 1.7
_SAMPLE_SIZE = 15
"""Only this many of the longest lines vote."""


class Direction(Enum):
    """A writing direction. Its value is the box columns, then their signs, that give the reading frame."""

    LEFT_TO_RIGHT = (0, 1, 2, 3), (1, 1, 1, 1)
    RIGHT_TO_LEFT = (2, 1, 0, 3), (-1, 1, -1, 1)
    TOP_TO_BOTTOM = (1, 2, 3, 0), (1, -1, 1, -1)
    """Lines advance to the left: Chinese, Japanese, and text that is rotated clockwise."""
    TOP_TO_BOTTOM_RIGHTWARD = (1, 0, 3, 2), (1, 1, 1, 1)
    """Lines advance to the right: Mongolian."""
    BOTTOM_TO_TOP = (3, 0, 1, 2), (-1, 1, -1, 1)
    UPSIDE_DOWN = (2, 3, 0, 1), (-1, -1, -1, -1)

    def map_boxes(self, boxes: np.ndarray) -> np.ndarray:
        """Map (N, 4) boxes from the upright frame to the reading frame."""
        if self is Direction.LEFT_TO_RIGHT:
            return boxes
        columns, signs = self.value
        return boxes[:, columns] * signs

    def unmap_boxes(self, boxes: np.ndarray) -> np.ndarray:
        """Map (N, 4) boxes from the reading frame to the upright frame."""
        columns, signs = self.value
        return (boxes * signs)[:, np.argsort(columns)]


def detect_direction(segments: Sequence[Segment], default: Direction = Direction.LEFT_TO_RIGHT) -> Direction:
    """Return the direction of the longest lines in `segments`, or `default` if none has one."""
    character_counts: Counter[Direction] = Counter()
    for segment in nlargest(_SAMPLE_SIZE, segments, key=lambda segment: len(segment.line.text)):
        if direction := _detect_line_direction(segment):
            character_counts[direction] += len(segment.line.text)
    return max(character_counts, key=character_counts.__getitem__, default=default)


def _detect_line_direction(segment: Segment) -> Direction | None:
    """Return None for a line that is too short to tell, such as a number."""
    line, (x0, y0, x1, y1), word_boxes = segment
    if len(line.text) > 2 and y1 - y0 > _MIN_VERTICAL_ASPECT_RATIO * (x1 - x0):
        if _MONGOLIAN_LETTERS.search(line.text):
            return Direction.TOP_TO_BOTTOM_RIGHTWARD
        if len(line.words) == 1 and line.text.isascii():
            return None
        return Direction.BOTTOM_TO_TOP if word_boxes[-1, 1] < word_boxes[0, 1] else Direction.TOP_TO_BOTTOM
    if not line.text.isascii() and (count := len(_RIGHT_TO_LEFT_LETTERS.findall(line.text))):
        return Direction.RIGHT_TO_LEFT if 2 * count > sum(map(str.isalpha, line.text)) else None
    if word_boxes[-1, 2] < word_boxes[0, 0]:
        return Direction.UPSIDE_DOWN
    return Direction.LEFT_TO_RIGHT if any(map(str.isalpha, line.text)) else None
