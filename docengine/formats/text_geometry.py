"""Integer polygons and baselines for PAGE-XML and ALTO, in which each element lies inside its parent."""

import re
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import shapely

from docengine.geometry.boxes import compute_enclosing_box, to_box_array
from docengine.geometry.simple_polygons import (
    build_simple_polygon,
    find_largest_part,
    get_vertices,
    merge_parts,
)
from docengine.geometry.transform import BOX_CORNER_INDICES, Transform
from docengine.structures.document import Block
from docengine.structures.page import Page
from docengine.structures.text import TextLine, Word

_VALIDATOR_TOLERANCE, _VALIDATOR_MARGIN = 1.0, 1.5
"""OCR-D's validator simplifies each polygon by the first, and pads a parent by the second, in pixels."""
_MIN_WORD_COVERAGE = 0.5
"""A region is extended to a word of which it covers less. Other words are clipped to the region."""
_DESCENDERS = re.compile(r"[gjpqyQJſß,;()\[\]{}/@_$|]")
_DESCENDER_FRACTION = 0.22
"""Of a line's height."""


class WordShape(NamedTuple):
    """A word, with (N, 2) integer `points` in the table frame."""

    text: str
    confidence: float
    points: np.ndarray


class LineShape(NamedTuple):
    """A line, with (N, 2) integer `points` and a (2, 2) integer `baseline` in the table frame."""

    confidence: float
    points: np.ndarray
    baseline: np.ndarray
    words: list[WordShape]

    @property
    def text(self) -> str:
        """The words, joined by spaces."""
        return " ".join(word.text for word in self.words)


def build_block_shapes(block: Block, page: Page) -> tuple[np.ndarray, list[LineShape]]:
    """Return the (N, 2) integer vertices of the block's region, and its lines."""
    region = build_simple_polygon(block.box, block.polygon, page.width, page.height)
    if not block.lines:
        return get_vertices(region), []
    frame = page.get_frame(max(page.width, page.height))
    words_by_line = [_merge_unspaced_words(line) for line in block.lines]
    upright_boxes = [
        frame.from_page.map_boxes(to_box_array([word.box for word in words])) for words in words_by_line
    ]
    word_polygons = [_build_rectangles(boxes, frame.to_page, page) for boxes in upright_boxes]
    region = _extend_region(region, np.concatenate(word_polygons), page)
    line_boxes = to_box_array([compute_enclosing_box(boxes) for boxes in upright_boxes])
    line_polygons = _clip_to_parent(_build_rectangles(line_boxes, frame.to_page, page), region)
    lines = []
    for index, (line, words) in enumerate(zip(block.lines, words_by_line, strict=True)):
        polygons = _clip_to_parent(word_polygons[index], line_polygons[index])
        word_shapes = [
            WordShape(word.text, word.confidence, get_vertices(polygon))
            for word, polygon in zip(words, polygons, strict=True)
        ]
        baseline = frame.to_page.map_points(_estimate_baseline(words, upright_boxes[index]))
        baseline = _clip_baseline(baseline.clip(0, (page.width, page.height)), line_polygons[index])
        lines.append(LineShape(line.confidence, get_vertices(line_polygons[index]), baseline, word_shapes))
    return get_vertices(region), lines


def format_points(points: np.ndarray) -> str:
    """Return (N, 2) integer points as `x,y x,y`."""
    return " ".join(f"{x},{y}" for x, y in points.tolist())


def _merge_unspaced_words(line: TextLine) -> list[Word]:
    """Merge the words that no space separates, as in Chinese, since both formats imply one between words."""
    words: list[Word] = []
    offset = 0
    for word in line.words:
        start = line.text.find(word.text, offset)
        if words and start == offset:
            previous = words.pop()
            box = tuple(compute_enclosing_box(to_box_array([previous.box, word.box])).tolist())
            words.append(Word(previous.text + word.text, box, min(previous.confidence, word.confidence)))
        else:
            words.append(word)
        offset = start + len(word.text) if start >= 0 else offset
    return words


def _build_rectangles(upright_boxes: np.ndarray, to_page: Transform, page: Page) -> np.ndarray:
    """Return (N,) simple polygons in the table frame, which are slanted if the page is skewed."""
    corners = to_page.map_points(upright_boxes[:, BOX_CORNER_INDICES].reshape(-1, 4, 2))
    polygons = shapely.polygons(corners.round().clip(0, (page.width, page.height)))
    for index in np.flatnonzero(~shapely.is_valid(polygons)):
        box = [*corners[index].min(axis=0), *corners[index].max(axis=0)]
        polygons[index] = build_simple_polygon(box, None, page.width, page.height)
    return polygons


def _extend_region(region: shapely.Polygon, words: np.ndarray, page: Page) -> shapely.Polygon:
    outer_words = words[~shapely.covers(region, words)]
    coverage = shapely.area(shapely.intersection(outer_words, region)) / shapely.area(outer_words)
    outer_words = outer_words[coverage < _MIN_WORD_COVERAGE]
    if not len(outer_words):
        return region
    return merge_parts(shapely.union_all([region, *outer_words]), page.width, page.height)


def _clip_to_parent(children: np.ndarray, parent: shapely.Polygon) -> np.ndarray:
    """Return the (N,) `children` inside `parent`. One that cannot be clipped to it gets its shape."""
    children, visible_parent = children.copy(), parent.simplify(_VALIDATOR_TOLERANCE)
    for index in np.flatnonzero(~shapely.covers(visible_parent, children)):
        padded_parent = visible_parent.buffer(_VALIDATOR_MARGIN)
        intersection = shapely.intersection(children[index], visible_parent, grid_size=1)
        children[index] = parent
        if (part := find_largest_part(intersection)) is not None:
            options = (part, part.simplify(_VALIDATOR_TOLERANCE))
            children[index] = next(
                (option for option in options if option.simplify(_VALIDATOR_TOLERANCE).within(padded_parent)),
                parent,
            )
    return children


def _estimate_baseline(words: Sequence[Word], boxes: np.ndarray) -> np.ndarray:
    """Return (2, 2) end points from the words' (N, 4) ink `boxes`, in the upright frame.

    It is the median bottom of the words without descenders, or the center line of vertical text.
    """
    x0, y0, x1, y1 = compute_enclosing_box(boxes).tolist()
    if y1 - y0 > 2 * (x1 - x0) and sum(len(word.text) for word in words) > 2:
        points = np.array([[(x0 + x1) / 2, y0], [(x0 + x1) / 2, y1]])
        return points[::-1] if boxes[-1, 1] < boxes[0, 1] else points
    is_on_baseline = [
        any(map(str.isalnum, word.text)) and not _DESCENDERS.search(word.text) for word in words
    ]
    y = np.median(boxes[is_on_baseline, 3]) if any(is_on_baseline) else y1 - _DESCENDER_FRACTION * (y1 - y0)
    return np.array([[x0, y], [x1, y]])


def _clip_baseline(points: np.ndarray, line: shapely.Polygon) -> np.ndarray:
    """Return the longest part of the baseline inside `line`, or else the longest edge of `line`."""
    visible_line = line.simplify(_VALIDATOR_TOLERANCE)
    padded_line, baseline = visible_line.buffer(_VALIDATOR_MARGIN), shapely.linestrings(points)
    parts = [baseline]
    if not baseline.within(padded_line) or not shapely.linestrings(points.round()).within(padded_line):
        parts = shapely.get_parts(baseline.intersection(visible_line.buffer(0.5)))
    for part in sorted(parts, key=shapely.length, reverse=True):
        ends = shapely.get_coordinates(part)[[0, -1]].round() if part.length else np.zeros((2, 2))
        if (ends[0] != ends[1]).any() and shapely.linestrings(ends).within(padded_line):
            return ends.astype(int)
    vertices = shapely.get_coordinates(visible_line.exterior).astype(int)
    index = np.linalg.norm(np.diff(vertices, axis=0), axis=1).argmax()
    return vertices[index : index + 2]
