"""Sets lines and paragraphs of random text on a canvas."""

from collections.abc import Sequence
from dataclasses import dataclass
from random import Random
from typing import Literal

from docengine.synthesis.canvas import BLACK, Canvas, Color, TextStyle
from docengine.synthesis.font_catalog import FontCatalog
from docengine.synthesis.fonts import FontFamily
from docengine.synthesis.text_source import TextSource

type Alignment = Literal["left", "center", "right", "justify"]
type StyledWord = tuple[str, TextStyle]

ASCENT = 0.8
"""From the top of a line to its baseline, in em."""


@dataclass
class Column:
    """A vertical strip that is filled from the top. `y` is the top of the free part."""

    x: float
    y: float
    width: float
    bottom: float

    @property
    def right(self) -> float:
        """The x of the right edge."""
        return self.x + self.width

    @property
    def free_height(self) -> float:
        """The height that is left."""
        return self.bottom - self.y

    def count_lines(self, style: TextStyle) -> int:
        """Return how many more lines of `style` fit."""
        return max(0, int(self.free_height / style.line_height + 1e-6))

    def inset(self, left: float, right: float = 0) -> "Column":
        """Return a narrower copy."""
        return Column(self.x + left, self.y, self.width - left - right, self.bottom)

    def split(self, weights: Sequence[float], gap: float) -> list["Column"]:
        """Return columns side by side, `gap` apart, with widths in proportion to `weights`."""
        unit = (self.width - gap * (len(weights) - 1)) / sum(weights)
        columns, x = [], self.x
        for weight in weights:
            columns.append(Column(x, self.y, weight * unit, self.bottom))
            x += weight * unit + gap
        return columns


@dataclass(frozen=True)
class ParagraphFormat:
    """The shape of a paragraph. Lengths are in points."""

    alignment: Alignment = "left"
    indents: Sequence[float] = ()
    """The left indent of each of the first lines."""
    hanging_indent: float = 0
    """The left indent of the other lines."""
    is_complete: bool = True
    """False if the paragraph continues elsewhere, so that its last line is full."""
    is_verse: bool = False
    """Whether every line ends at a random length."""
    emphasis: Sequence[TextStyle] = ()
    """Styles in which a few runs of words are set."""


class Typesetter:
    """The canvas, random generator, text and fonts of one page."""

    def __init__(self, canvas: Canvas, rng: Random, fonts: FontCatalog, language: str) -> None:
        self.canvas, self.rng, self.fonts = canvas, rng, fonts
        self.text = TextSource(rng, language)
        self.word_space = rng.uniform(0.24, 0.32)
        self.jitter = 0.0
        """The standard deviation of each word's offset from the baseline, in em: above 0 for handwriting."""
        self._hyphenates = rng.random() < 0.6 and language in ("english", "latin", "cyrillic")

    def sample_bool(self, probability: float) -> bool:
        """Return True with `probability`."""
        return self.rng.random() < probability

    def sample_family(self, *categories: str) -> FontFamily:
        """Draw a font family of one of `categories`, or of the page's script if that is not Latin."""
        is_latin = self.text.language in ("english", "latin")
        return self.fonts.sample_family(self.rng, *(categories if is_latin else [self.text.language]))

    def split_words(self, text: str, style: TextStyle) -> list[StyledWord]:
        """Return the words of `text` in `style`."""
        return [(word, style) for word in (text.upper() if style.is_uppercase else text).split()]

    def measure_text(self, text: str, style: TextStyle) -> float:
        """Return the width of `text` on one line."""
        return self._measure_words(self.split_words(text, style))

    def set_line(
        self,
        text: str,
        style: TextStyle,
        column: Column,
        alignment: Alignment = "left",
        label: str | None = None,
    ) -> tuple[float, float]:
        """Set as much of `text` as fits on one line, advance `column`, and return the line's x range."""
        words = self.split_words(text, style)
        while words and self._measure_words(words) > column.width:
            word = words.pop()[0]
            if len(word) > 1 and not (words and self.text.separator):
                words.append((word[:-1], style))
        with self.canvas.open_region(label):
            extent = self._place_words(words, style, column.x, column.y, column.width, alignment)
        column.y += style.line_height
        return extent

    def set_paragraph(
        self,
        label: str | None,
        style: TextStyle,
        column: Column,
        line_count: int,
        paragraph_format: ParagraphFormat = ParagraphFormat(),
        prefix: Sequence[StyledWord] = (),
    ) -> float:
        """Set up to `line_count` lines that start with `prefix`, and advance `column`.

        Returns the x at which the last line ends.
        """
        rng, indents, end_x = self.rng, paragraph_format.indents, column.x
        line_count = min(line_count, column.count_lines(style))
        with self.canvas.open_region(label):
            for index in range(line_count):
                indent = indents[index] if index < len(indents) else paragraph_format.hanging_indent
                width = column.width - indent
                is_last = index == line_count - 1 and paragraph_format.is_complete
                fraction = rng.uniform(0.08 if index else 0.3, 1) if is_last else 1
                if paragraph_format.is_verse:
                    fraction = rng.uniform(0.6, 1)
                words = self._fill_line(
                    () if index else prefix, style, width * fraction, width, paragraph_format, is_last
                )
                alignment = paragraph_format.alignment
                if alignment == "justify" and fraction < 1:
                    alignment = "left"
                end_x = self._place_words(words, style, column.x + indent, column.y, width, alignment)[1]
                column.y += style.line_height
        if paragraph_format.is_complete:
            self.text.start_sentence()
        return end_x

    def set_heading(
        self,
        label: str | None,
        style: TextStyle,
        column: Column,
        line_count: int,
        alignment: Alignment = "left",
        prefix: str = "",
    ) -> None:
        """Set up to `line_count` lines without sentence punctuation, and advance `column`."""
        is_title_case = self.sample_bool(0.5)
        self.text.start_sentence()
        line_count = min(line_count, column.count_lines(style))
        with self.canvas.open_region(label):
            for index in range(line_count):
                word_count = 20 if index < line_count - 1 else self.rng.choice((1, 2, 2, 3, 4, 5, 7, 10))
                phrase = self.text.sample_phrase(word_count, word_count, is_title_case)
                self.set_line(phrase if index else f"{prefix} {phrase}", style, column, alignment)

    def draw_rule(
        self,
        x0: float,
        x1: float,
        y: float,
        width: float = 0.6,
        color: Color = BLACK,
        is_double: bool = False,
    ) -> None:
        """Draw a horizontal rule, as a `separator` region."""
        with self.canvas.open_region("separator"):
            self.canvas.draw_segment((x0, y), (x1, y), color, width)
            if is_double:
                self.canvas.draw_segment((x0, y + width + 1.2), (x1, y + width + 1.2), color, 0.5)

    def _get_space(self, style: TextStyle) -> float:
        return (self.word_space + 2 * style.tracking) * style.size if self.text.separator else 0

    def _measure_words(self, words: Sequence[StyledWord]) -> float:
        if not words:
            return 0
        advances = (self.canvas.measure_word(word, style).advance * style.size for word, style in words)
        return sum(advances) + self._get_space(words[0][1]) * (len(words) - 1)

    def _fill_line(
        self,
        prefix: Sequence[StyledWord],
        style: TextStyle,
        target_width: float,
        max_width: float,
        paragraph_format: ParagraphFormat,
        ends_sentence: bool,
    ) -> list[StyledWord]:
        words, space, measure = list(prefix), self._get_space(style), self.canvas.measure_word
        while words and self._measure_words(words) > max_width:
            words.pop()
        width = self._measure_words(words) + space * bool(words)
        max_width -= 0.3 * style.size * ends_sentence
        word_style, emphasis_words, rejected_count = style, 0, 0
        while width < target_width and rejected_count < (
            3 if not words or paragraph_format.alignment == "justify" else 1
        ):
            if paragraph_format.emphasis and not emphasis_words and self.rng.random() < 0.012:
                word_style, emphasis_words = (
                    self.rng.choice(paragraph_format.emphasis),
                    self.rng.randint(1, 5),
                )
            elif not emphasis_words:
                word_style = style
            word = self.text.sample_word()
            word = word.upper() if style.is_uppercase else word
            advance = measure(word, word_style).advance * word_style.size
            if width + advance > max_width and self._hyphenates and len(word) > 5 and not ends_sentence:
                word, rejected_count = word[: len(word) // 2] + "-", 3
                advance = measure(word, word_style).advance * word_style.size
            if width + advance > max_width:
                rejected_count += 1
                continue
            words.append((word, word_style))
            width += advance + space
            emphasis_words = max(0, emphasis_words - 1)
        if ends_sentence and words:
            words[-1] = (words[-1][0].rstrip(".,。、") + self.text.full_stop, words[-1][1])
        return words

    def _place_words(
        self,
        words: Sequence[StyledWord],
        style: TextStyle,
        x: float,
        top: float,
        width: float,
        alignment: Alignment,
    ) -> tuple[float, float]:
        if not words:
            return x, x
        space, slack = self._get_space(words[0][1]), width - self._measure_words(words)
        if alignment == "justify" and len(words) > 1:
            space += slack / (len(words) - 1)
        x += {"center": slack / 2, "right": slack}.get(alignment, 0)
        start_x, baseline, placed = x, top + ASCENT * style.size, []
        for word, word_style in words:
            # A much smaller style marks a footnote reference, which is raised.
            offset = -0.35 * style.size if word_style.size < 0.72 * style.size else 0
            if self.jitter:
                offset += self.rng.gauss(0, self.jitter) * style.size
            placed.append((word, word_style, x, baseline + offset))
            x += self.canvas.measure_word(word, word_style).advance * word_style.size + space
        self.canvas.draw_words(placed, self.text.separator)
        if style.is_underlined:
            y = baseline + 0.15 * style.size
            self.canvas.draw_segment((start_x, y), (x - space, y), style.color, 0.06 * style.size)
        return start_x, x - space
