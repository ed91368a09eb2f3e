"""A generated page as a display list, with the exact regions and text lines of what is drawn on it.

Coordinates are in points, from the top left. Words are painted over all graphics.
"""

import unicodedata
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Literal, NamedTuple

import numpy as np

from docengine.synthesis.fonts import Face, WordMetrics

type Color = tuple[int, int, int]
type Point = tuple[float, float]
type Box = tuple[float, float, float, float]
type WritingMode = Literal["left-to-right", "right-to-left", "vertical"]

BLACK: Color = (0, 0, 0)
WHITE: Color = (255, 255, 255)
_IDEOGRAPH_CENTER_HEIGHT = 0.38


class TextStyle(NamedTuple):
    """A face at a size in points. `leading` and `tracking` are in em."""

    face: Face
    size: float
    leading: float = 1.2
    color: Color = BLACK
    tracking: float = 0.0
    is_uppercase: bool = False
    is_underlined: bool = False

    @property
    def line_height(self) -> float:
        """The distance between baselines, in points."""
        return self.size * self.leading

    def scale(self, factor: float) -> "TextStyle":
        """Return this style at `factor` times its size."""
        return self._replace(size=self.size * factor)


class PlacedWord(NamedTuple):
    """Glyphs in visual order, and their ink box. A rotated word reads from the bottom up."""

    glyphs: str
    style: TextStyle
    box: Box
    is_rotated: bool = False


class Shape(NamedTuple):
    """A polygon if it has a `fill`, and otherwise a polyline."""

    points: Sequence[Point]
    fill: Color | None
    stroke: Color | None
    stroke_width: float


class PlacedImage(NamedTuple):
    """An (H, W, 3) uint8 RGB image, stretched to `box`."""

    pixels: np.ndarray
    box: Box


class GeneratedLine(NamedTuple):
    """A line of text in logical order, and its ink box."""

    text: str
    box: Box


@dataclass
class GeneratedRegion:
    """A labelled region: the ink boxes of its lines and graphics, and its lines in reading order."""

    label: str
    parts: list[Box] = field(default_factory=list)
    lines: list[GeneratedLine] = field(default_factory=list)

    @property
    def text(self) -> str:
        """The lines, joined by newlines."""
        return "\n".join(line.text for line in self.lines)


class Canvas:
    """Records what is drawn, and adds it to the regions that are open.

    Callers always lay out from left to right in a frame of `width` by `height`. The canvas mirrors that for
    right-to-left writing and turns it clockwise for vertical writing. Regions are in reading order.
    """

    def __init__(self, page_size: Point, writing_mode: WritingMode = "left-to-right") -> None:
        self.page_size = page_size
        self.writing_mode = writing_mode
        self.width, self.height = page_size[::-1] if writing_mode == "vertical" else page_size
        self.graphics: list[Shape | PlacedImage] = []
        self.words: list[PlacedWord] = []
        self.lines: list[GeneratedLine] = []
        self.regions: list[GeneratedRegion] = []
        self._open_regions: list[GeneratedRegion] = []
        self._metrics: dict[tuple[Face, str, float], WordMetrics] = {}

    @contextmanager
    def open_region(self, label: str | None) -> Iterator[None]:
        """Make a region of all that is drawn inside the block, unless `label` is None or nothing is drawn."""
        if label is None:
            yield
            return
        region, index = GeneratedRegion(label), len(self.regions)
        self._open_regions.append(region)
        yield
        self._open_regions.pop()
        if region.parts:
            self.regions.insert(index, region)

    def measure_word(self, text: str, style: TextStyle) -> WordMetrics:
        """Return the metrics of `text`, in em."""
        key = (style.face, text, style.tracking)
        if (metrics := self._metrics.get(key)) is None:
            metrics = self._metrics[key] = style.face.measure_word(text, style.tracking)
        return metrics

    def draw_words(self, words: Sequence[tuple[str, TextStyle, float, float]], separator: str = " ") -> None:
        """Draw one line. Each word is its text, its style, and the x and baseline of its pen position."""
        start = len(self.words)
        for word in words:
            self._place_word(*word)
        self._record_line(separator.join(word[0] for word in words), self.words[start:])

    def draw_rotated_text(self, text: str, style: TextStyle, center: Point) -> None:
        """Draw one line that reads from the bottom up, around `center`."""
        _, left, top, right, bottom = self.measure_word(text, style)
        x, y = self._map_point(center)
        half_width, half_height = (bottom - top) * style.size / 2, (right - left) * style.size / 2
        box = (x - half_width, y - half_height, x + half_width, y + half_height)
        self.words.append(PlacedWord(text, style, box, is_rotated=True))
        self._record_line(text, self.words[-1:])

    def draw_shape(
        self,
        points: Sequence[Point],
        fill: Color | None = None,
        stroke: Color | None = None,
        stroke_width: float = 0.5,
        is_background: bool = False,
    ) -> None:
        """Draw a filled polygon or a polyline. A background lies under all else and belongs to no region."""
        shape = Shape([self._map_point(point) for point in points], fill, stroke, stroke_width)
        if is_background:
            self.graphics.insert(0, shape)
            return
        self.graphics.append(shape)
        xs, ys = zip(*shape.points, strict=True)
        margin = stroke_width / 2 if stroke else 0
        self._record_part((min(xs) - margin, min(ys) - margin, max(xs) + margin, max(ys) + margin))

    def draw_rectangle(
        self,
        box: Box,
        fill: Color | None = None,
        stroke: Color | None = None,
        stroke_width: float = 0.5,
        is_background: bool = False,
    ) -> None:
        """Draw `box`, as `draw_shape` does."""
        x0, y0, x1, y1 = box
        corners = [(x0, y0), (x1, y0), (x1, y1), (x0, y1), (x0, y0)]
        self.draw_shape(corners, fill, stroke, stroke_width, is_background)

    def draw_segment(self, start: Point, end: Point, color: Color = BLACK, width: float = 0.5) -> None:
        """Draw a straight line."""
        self.draw_shape([start, end], stroke=color, stroke_width=width)

    def draw_image(self, create_pixels: Callable[[float, float], np.ndarray], box: Box) -> None:
        """Fill `box` with the image that `create_pixels` returns for its width and height on the page."""
        (x0, x1), (y0, y1) = map(sorted, zip(self._map_point(box[:2]), self._map_point(box[2:]), strict=True))
        self.graphics.append(PlacedImage(create_pixels(x1 - x0, y1 - y0), (x0, y0, x1, y1)))
        self._record_part((x0, y0, x1, y1))

    def _map_point(self, point: Point) -> Point:
        if self.writing_mode == "left-to-right":
            return point
        x, y = point
        return (self.height - y, x) if self.writing_mode == "vertical" else (self.width - x, y)

    def _place_word(self, text: str, style: TextStyle, x: float, baseline: float) -> None:
        size = style.size
        if self.writing_mode == "vertical":
            for character in text:
                advance = self.measure_word(character, style).advance * size
                center = (x + advance / 2, baseline - _IDEOGRAPH_CENTER_HEIGHT * size)
                center_x, center_y = self._map_point(center)
                self._append_word(
                    character, style, center_x - advance / 2, center_y + _IDEOGRAPH_CENTER_HEIGHT * size
                )
                x += advance
        elif self.writing_mode == "right-to-left":
            glyphs = text if text.isascii() else text[::-1]
            self._append_word(
                glyphs, style, self.width - x - self.measure_word(text, style).advance * size, baseline
            )
        else:
            self._append_word(text, style, x, baseline)

    def _append_word(self, glyphs: str, style: TextStyle, x: float, baseline: float) -> None:
        _, left, top, right, bottom = self.measure_word(glyphs, style)
        size = style.size
        box = (x + left * size, baseline + top * size, x + right * size, baseline + bottom * size)
        self.words.append(PlacedWord(glyphs, style, box))

    def _record_line(self, text: str, words: Sequence[PlacedWord]) -> None:
        if not words:
            return
        x0, y0, x1, y1 = zip(*(word.box for word in words), strict=True)
        # NFKC maps Arabic presentation forms back to letters.
        line = GeneratedLine(unicodedata.normalize("NFKC", text), (min(x0), min(y0), max(x1), max(y1)))
        self.lines.append(line)
        self._record_part(line.box)
        for region in self._open_regions:
            region.lines.append(line)

    def _record_part(self, box: Box) -> None:
        for region in self._open_regions:
            region.parts.append(box)
