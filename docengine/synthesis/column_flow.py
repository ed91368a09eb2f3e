"""Fills columns with headings, paragraphs, lists, tables, figures and formulas."""

from collections.abc import Mapping

from docengine.synthesis.canvas import WHITE, TextStyle
from docengine.synthesis.figures import draw_figure
from docengine.synthesis.formulas import FORMULA_HEIGHT, draw_formula
from docengine.synthesis.tables import draw_contents, draw_table
from docengine.synthesis.theme import Theme, lighten_color
from docengine.synthesis.typesetter import Alignment, Column, ParagraphFormat, Typesetter

_LIST_MARKERS = (
    "•",
    "•",
    "•",
    "•",
    "–",
    "-",
    "o",
    "{number}.",
    "{number}.",
    "({number})",
    "{letter})",
    "({letter})",
    "[{number}]",
)
_SYMBOL_MARKERS = ("■", "▪", "➢", "◆", "✓")


class ColumnFlow:
    """Draws elements at random, in proportion to `weights`. A key `x` names the method `draw_x`."""

    def __init__(self, typesetter: Typesetter, theme: Theme, weights: Mapping[str, float]) -> None:
        self._typesetter, self._rng, self._theme = typesetter, typesetter.rng, theme
        self._weights = weights
        self._sample_bool = typesetter.sample_bool
        self._is_paragraph_open = self._sample_bool(0.4)
        self._mean_line_count = self._rng.uniform(2.5, 9)
        self._float_gap = theme.body.size * self._rng.uniform(0.7, 2)
        self._heading_gaps = (
            theme.body.size * self._rng.uniform(0.3, 1.4),
            theme.body.size * self._rng.choice((0.05, self._rng.uniform(0.2, 1.1))),
        )
        self._has_numbered_paragraphs = self._sample_bool(0.05)
        self._heading_tab = theme.body.size * self._rng.choice((0, self._rng.uniform(2.5, 5)))

    def fill_column(self, column: Column) -> None:
        """Draw elements until `column` is full."""
        if self._is_paragraph_open:
            self.draw_paragraph(column)
        while column.count_lines(self._theme.body):
            (kind,) = self._rng.choices(list(self._weights), list(self._weights.values()))
            y = column.y
            if column.count_lines(self._theme.body) < 2 and self._sample_bool(0.8):
                break  # most documents avoid a single line at the bottom of a column
            getattr(self, f"draw_{kind}")(column)
            if column.y == y:
                self.draw_paragraph(column)

    def draw_paragraph(self, column: Column, is_indented: bool = True) -> None:
        """Draw a paragraph, or the rest of one that the previous column began."""
        theme, rng, typesetter = self._theme, self._rng, self._typesetter
        narrowness = min(2, max(1, 30 * theme.body.size / column.width))
        line_count = 1 + int(rng.gammavariate(2, self._mean_line_count * narrowness / 2))
        is_continued, self._is_paragraph_open = (
            self._is_paragraph_open,
            line_count > column.count_lines(theme.body),
        )
        prefix = []
        if not is_continued:
            typesetter.text.start_sentence()
        if not is_continued and self._has_numbered_paragraphs:
            prefix = typesetter.split_words(f"{rng.randint(1, 150)}.", theme.body)
        elif not is_continued and line_count > 1 and self._sample_bool(0.07):
            prefix = typesetter.split_words(
                typesetter.text.sample_phrase(1, 4) + rng.choice(".:"), rng.choice((theme.bold, theme.italic))
            )
        indents = [theme.indent] if is_indented and not is_continued else []
        paragraph_format = ParagraphFormat(
            theme.alignment, indents, is_complete=not self._is_paragraph_open, emphasis=theme.emphasis
        )
        typesetter.set_paragraph("text", theme.body, column, line_count, paragraph_format, prefix)
        column.y += theme.paragraph_gap

    def draw_heading(self, column: Column) -> None:
        """Draw one or two levels of heading, and the first element under them."""
        theme, rng, typesetter = self._theme, self._rng, self._typesetter
        first_level = rng.choice((0, 1, 1, 2))
        for level in range(first_level, min(3, first_level + rng.choice((1, 1, 1, 1, 2)))):
            style = theme.headings[level]
            if column.free_height < 2 * style.line_height + 3 * theme.body.line_height:
                break
            column.y += self._heading_gaps[0] + (0 if theme.paragraph_gap else 0.4 * theme.body.size)
            number = ".".join(str(rng.randint(1, 9)) for _ in range(level + 1)) + rng.choice(("", "."))
            prefix = number if theme.has_numbered_headings else ""
            has_band, top = level == 0 and self._sample_bool(0.1), column.y
            style = style._replace(color=WHITE) if has_band else style
            target, alignment = (
                column.inset(*[3 * has_band] * 2),
                theme.heading_alignment if level < 2 else "left",
            )
            if self._sample_bool(0.15):
                typesetter.set_line(
                    f"{prefix} {typesetter.text.sample_keyword('section')}",
                    style,
                    target,
                    alignment,
                    "section-header",
                )
            elif prefix and self._heading_tab and alignment == "left" and target.width > 20 * style.size:
                with typesetter.canvas.open_region("section-header"):
                    number_end = typesetter.set_line(prefix, style, target.inset(0))[1]
                    target = target.inset(max(self._heading_tab, number_end - target.x + 0.6 * style.size))
                    typesetter.set_heading(None, style, target, rng.choices((1, 2), (6, 1))[0])
            else:
                typesetter.set_heading(
                    "section-header", style, target, rng.choices((1, 2), (6, 1))[0], alignment, prefix
                )
            column.y = target.y + self._heading_gaps[1]
            if has_band:
                typesetter.canvas.draw_rectangle((column.x, top - 3, column.right, target.y), theme.accent)
                column.y += 4
            elif level == 0 and self._sample_bool(0.15):
                typesetter.draw_rule(
                    column.x, column.right, target.y + 1, rng.uniform(0.4, 1.5), theme.accent
                )
                column.y += 5
        self._is_paragraph_open = False
        if self._sample_bool(0.12):
            self.draw_list(column)
        else:
            self.draw_paragraph(column, self._sample_bool(0.5))

    def draw_list(self, column: Column, depth: int = 0) -> None:
        """Draw bulleted or numbered items, some with a nested list."""
        theme, rng, typesetter = self._theme, self._rng, self._typesetter
        has_symbols = "fallback" in typesetter.fonts.families
        marker, style = rng.choice(_LIST_MARKERS + _SYMBOL_MARKERS * has_symbols), theme.body
        items = column.inset(
            min(0.1 * column.width, style.size * rng.choice((0, 1, 1.5, 2.5))) + depth * style.size
        )
        marker_width = typesetter.measure_text(
            marker.format(number=88, letter="m"), style
        ) + style.size * rng.uniform(0.4, 1.5)
        gap, max_lines = (
            rng.choice((0, theme.paragraph_gap, style.size * rng.uniform(0.15, 0.8))),
            rng.choice((1, 2, 3, 4, 7)),
        )
        first_number = rng.choice((1, 1, rng.randint(1, 80)))
        for index in range(rng.randint(2, 4 if depth else 9)):
            if not items.count_lines(style):
                break
            with typesetter.canvas.open_region("list-item"):
                typesetter.set_line(
                    marker.format(number=first_number + index, letter=chr(97 + index)), style, items.inset(0)
                )
                paragraph_format = ParagraphFormat(
                    theme.alignment, hanging_indent=marker_width, emphasis=theme.emphasis
                )
                typesetter.set_paragraph(None, style, items, rng.randint(1, max_lines), paragraph_format)
            items.y += gap
            if not depth and column.width > 25 * style.size and self._sample_bool(0.08):
                self.draw_list(items, 1)
        column.y = items.y + (0 if depth else max(theme.paragraph_gap - gap, 0.3 * style.size))

    def draw_references(self, column: Column) -> None:
        """Fill the rest of `column` with a bibliography."""
        theme, rng = self._theme, self._rng
        style, marker = rng.choice((theme.small, theme.body)), rng.choice(("{}.", "[{}]", ""))
        gap, number = rng.choice((0, style.size * rng.uniform(0.2, 1))), rng.randint(1, 40)
        emphasis = [style._replace(face=face) for face in theme.family]
        paragraph_format = ParagraphFormat(
            theme.alignment, [0], rng.uniform(1.2, 2.5) * style.size, emphasis=emphasis * 3
        )
        while column.count_lines(style):
            number += 1
            prefix = self._typesetter.split_words(marker.format(number), style)
            self._typesetter.set_paragraph(
                "list-item", style, column, rng.randint(2, 4), paragraph_format, prefix
            )
            column.y += gap

    def draw_quotation(self, column: Column) -> None:
        """Draw an indented paragraph in another style."""
        theme, rng = self._theme, self._rng
        target = column.inset(column.width * rng.uniform(0.05, 0.12), column.width * rng.choice((0, 0.08)))
        target.y += 0.5 * theme.body.size
        code = TextStyle(self._typesetter.sample_family("monospace").regular, theme.small.size)
        style = rng.choice((theme.italic, theme.body.scale(0.9), theme.body, code))
        paragraph_format = ParagraphFormat(theme.alignment, is_verse=style is code or self._sample_bool(0.15))
        self._typesetter.set_paragraph("text", style, target, rng.randint(2, 8), paragraph_format)
        column.y = target.y + max(theme.paragraph_gap, 0.6 * theme.body.size)

    def draw_formula(self, column: Column) -> None:
        """Draw a displayed formula, and the paragraph that continues after it."""
        size = self._theme.body.size
        if column.free_height > (FORMULA_HEIGHT + 1) * size and column.width > 15 * size:
            column.y += 0.4 * size
            draw_formula(self._typesetter, self._theme.body, column)
            column.y += max(self._theme.paragraph_gap, 0.5 * size)
            self.draw_paragraph(column, is_indented=False)

    def draw_sidebar(self, column: Column) -> None:
        """Draw a framed or shaded box that holds a heading and text."""
        theme, rng, size = self._theme, self._rng, self._theme.body.size
        if column.free_height < 12 * size or column.width < 14 * size:
            return
        top = column.y + 0.5 * size
        inner = Column(
            column.x + 0.8 * size,
            top + 0.8 * size,
            column.width - 1.6 * size,
            top + min(column.free_height - 2 * size, size * rng.uniform(7, 30)),
        )
        if self._sample_bool(0.7):
            self._typesetter.set_heading("section-header", theme.headings[2], inner, 1)
            inner.y += 0.5 * size
        ColumnFlow(self._typesetter, theme, {"paragraph": 2, "list": 1}).fill_column(inner)
        fill = lighten_color(theme.accent, rng.uniform(0.8, 0.93)) if self._sample_bool(0.6) else None
        stroke = theme.accent if fill is None or self._sample_bool(0.3) else None
        self._typesetter.canvas.draw_rectangle(
            (column.x, top, column.right, inner.bottom + 0.5 * size), fill, stroke, 0.8, is_background=True
        )
        column.y = inner.bottom + 1.6 * size

    def draw_contents(self, column: Column) -> None:
        """Draw a table of contents."""
        if column.count_lines(self._theme.body) > 5 and column.width > 18 * self._theme.body.size:
            draw_contents(self._typesetter, self._theme, column, self._rng.randint(6, 45))
            column.y += 2 * self._theme.body.size

    def draw_table(self, column: Column) -> None:
        """Draw a table with its caption and notes."""
        self._draw_float(column, "table")

    def draw_figure(self, column: Column) -> None:
        """Draw a figure with its caption and notes."""
        self._draw_float(column, "figure")

    def draw_wrapped_figure(self, column: Column) -> None:
        """Draw a figure at one side of `column`, with text beside it."""
        size = self._theme.body.size
        if column.width < 34 * size or column.free_height < 20 * size:
            return
        parts = column.split((1, self._rng.uniform(0.7, 1.4)), 1.3 * size)
        figure_column, text_column = parts if self._sample_bool(0.5) else parts[::-1]
        self._draw_float(figure_column, "figure")
        text_column.bottom = min(column.bottom, figure_column.y)
        ColumnFlow(self._typesetter, self._theme, {"paragraph": 1}).fill_column(text_column)
        column.y = figure_column.y + 0.6 * size

    def _draw_float(self, column: Column, kind: str) -> None:
        theme, rng, typesetter = self._theme, self._rng, self._typesetter
        size = theme.body.size
        if column.free_height < 15 * size or column.width < 12 * size:
            return
        column.y += max(0, self._float_gap - theme.paragraph_gap)
        margin = column.width * rng.choice((0, 0, rng.uniform(0, 0.22))) * (column.width > 25 * size)
        has_caption, is_caption_above = (
            self._sample_bool(0.82),
            self._sample_bool(0.88 if kind == "table" else 0.35),
        )
        alignment: Alignment = rng.choice(("left", "left", theme.alignment, "center"))
        caption_gap = size * rng.uniform(0.2, 1.1)
        caption_lines = rng.choices((1, 2, 3, 5), (10, 5, 1.5, 1 * (column.free_height > 30 * size)))[0]
        if has_caption and is_caption_above:
            self._draw_caption(column, kind, caption_lines, alignment)
            column.y += caption_gap
        target = column.inset(margin, margin)
        max_height = (
            target.free_height
            - 2.5 * size
            - (not is_caption_above) * caption_lines * theme.caption.line_height
        )
        if kind == "table":
            draw_table(typesetter, theme, target, min(max_height, size * (5 + rng.gammavariate(1.6, 9))))
            column.y = target.y + caption_gap
        else:
            height = min(max_height, max(7 * size, target.width * rng.uniform(0.35, 0.95)))
            draw_figure(typesetter, (target.x, target.y, target.right, target.y + height), min(size, 13))
            column.y += height + caption_gap
        if has_caption and not is_caption_above:
            self._draw_caption(column, kind, caption_lines, alignment)
            column.y += 0.4 * size
        for _ in range(rng.choice((0, 0, 1, 1, 2)) if is_caption_above or self._sample_bool(0.3) else 0):
            prefix = typesetter.split_words(typesetter.text.sample_keyword("note"), theme.small)
            typesetter.set_paragraph(
                "footnote", theme.small, column, rng.choice((1, 1, 1, 2, 3)), prefix=prefix
            )
            column.y += 0.25 * size
        column.y += self._float_gap
        self._is_paragraph_open = False

    def _draw_caption(self, column: Column, kind: str, line_count: int, alignment: Alignment) -> None:
        theme, rng, typesetter = self._theme, self._rng, self._typesetter
        number = rng.choice(("{}", "{}", "{}.{}", "{}-{}")).format(rng.randint(1, 12), rng.randint(1, 9))
        keyword = f"{typesetter.text.sample_keyword(kind)} {number}{rng.choice(('.', ':', '', ' –'))}"
        keyword_style = (
            theme.caption._replace(face=theme.family.bold) if self._sample_bool(0.5) else theme.caption
        )
        with typesetter.canvas.open_region("caption"):
            if line_count > 1 and self._sample_bool(0.2):
                typesetter.set_line(
                    keyword, keyword_style, column, alignment if alignment == "center" else "left"
                )
                line_count, keyword = line_count - 1, ""
            prefix = typesetter.split_words(keyword if self._sample_bool(0.92) else "", keyword_style)
            typesetter.set_paragraph(
                None, theme.caption, column, line_count, ParagraphFormat(alignment), prefix
            )
