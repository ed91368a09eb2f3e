"""Words and text lines, in the form that every text engine returns."""

from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from docengine.geometry.boxes import to_box_array
from docengine.geometry.transform import Transform

Box = tuple[float, float, float, float]
"""x0, y0, x1, y1."""


class Word(NamedTuple):
    """A word, with its box in the frame of its line."""

    text: str
    box: Box
    confidence: float
    """From 0 to 1."""


@dataclass(frozen=True)
class TextLine:
    """A line of text, or a segment of one delimited by wide gaps. A page's lines are in reading order."""

    text: str
    box: Box
    confidence: float
    words: tuple[Word, ...]
    block: int
    engine: str
    """`pdf` for a text layer, otherwise `tesseract`."""
    font_size: float | None = None
    """A fraction of the page height, so that it is the same in every frame."""
    bold: float | None = None
    """The fraction of bold characters. Like `italic` and `font`, it is known only for a text layer."""
    italic: float | None = None
    font: str | None = None


def get_line_boxes(lines: list[TextLine]) -> np.ndarray:
    """Return the (N, 4) xyxy boxes of `lines`."""
    return to_box_array([line.box for line in lines])


def transform_lines(lines: list[TextLine], transform: Transform) -> list[TextLine]:
    """Return copies of `lines` with `transform` applied to their line and word boxes."""
    word_boxes = to_box_array([word.box for line in lines for word in line.words])
    mapped_boxes = iter(transform.map_boxes(word_boxes).tolist())
    return [
        replace(
            line,
            box=tuple(box),
            words=tuple(Word(word.text, tuple(next(mapped_boxes)), word.confidence) for word in line.words),
        )
        for line, box in zip(lines, transform.map_boxes(get_line_boxes(lines)).tolist(), strict=True)
    ]
