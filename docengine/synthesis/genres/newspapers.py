"""Dense newspaper pages, historical and modern, with advertisements."""

from docengine.synthesis.canvas import BLACK, WHITE, TextStyle
from docengine.synthesis.figures import draw_raster
from docengine.synthesis.images import create_engraving, create_ornament, create_photograph
from docengine.synthesis.tables import draw_table
from docengine.synthesis.theme import sample_theme
from docengine.synthesis.typesetter import Alignment, Column, ParagraphFormat, Typesetter


def draw_newspaper(typesetter: Typesetter) -> None:
    """Draw a masthead or a running header, then one to three bands of columns."""
    _Newspaper(typesetter).draw_page()


class _Newspaper:
    def __init__(self, typesetter: Typesetter) -> None:
        self._typesetter, self._canvas, self._rng = typesetter, typesetter.canvas, typesetter.rng
        self._sample_bool = typesetter.sample_bool
        self._is_historical = self._sample_bool(0.7)
        self._categories = (
            ("blackletter", "blackletter", "early roman", "serif") if self._is_historical else ("serif",)
        )
        self._size = self._rng.uniform(5.2, 9.5)
        self._theme = sample_theme(
            typesetter,
            self._size,
            self._categories,
            1,
            0 if self._is_historical else 0.5,
            self._rng.uniform(1.02, 1.25),
        )
        self._advertisement_fraction = self._rng.choice((0, 0, 0.1, 0.4, 0.95))
        self._max_paragraph_count = self._rng.choice((1, 3, 6, 12))

    def draw_page(self) -> None:
        rng, canvas, size = self._rng, self._canvas, self._size
        margin = canvas.width * rng.uniform(0.02, 0.08)
        body = Column(
            margin, margin * rng.uniform(0.5, 1.3), canvas.width - 2 * margin, canvas.height - margin
        )
        self._draw_masthead(body)
        column_count = max(2, min(7, round(body.width / (size * rng.uniform(17, 30)))))
        gap, has_rules = size * rng.uniform(0.7, 1.6), self._sample_bool(0.85 if self._is_historical else 0.3)
        while body.free_height > 8 * size:
            is_last = body.free_height < 45 * size or self._sample_bool(0.55)
            bottom = body.bottom if is_last else body.y + body.free_height * rng.uniform(0.3, 0.75)
            spans: list[int] = []
            while sum(spans) < column_count:
                spans.append(
                    min(
                        column_count - sum(spans),
                        rng.choice((1, 1, 1, 2) if self._is_historical else (1, 2, 3, 4)),
                    )
                )
            for index, section in enumerate(Column(body.x, body.y, body.width, bottom).split(spans, gap)):
                if index and has_rules:
                    self._draw_column_rule(section, gap)
                if spans[index] > 1 and self._sample_bool(self._advertisement_fraction):
                    self._fill_column(section, advertisement_fraction=1)
                    continue
                if spans[index] > 1:
                    self._draw_headline(section, rng.uniform(1.6, 4.5))
                    if self._sample_bool(0.15 if self._is_historical else 0.6):
                        self._draw_picture(section)
                for part_index, column in enumerate(section.split([1] * spans[index], gap)):
                    if part_index and has_rules:
                        self._draw_column_rule(column, gap)
                    self._fill_column(column, self._advertisement_fraction)
            if not is_last:
                self._typesetter.draw_rule(body.x, body.right, bottom + 0.5 * size, rng.uniform(0.5, 1.8))
            body.y = bottom + 1.4 * size

    def _sample_display_style(self, scale: float) -> TextStyle:
        family = self._typesetter.sample_family("display", "sans", "serif", *self._categories)
        return TextStyle(
            self._rng.choice((family.bold, family.bold, family.regular)),
            self._size * scale,
            1.15,
            tracking=self._rng.choice((0, 0, 0, 0.15)),
            is_uppercase=self._sample_bool(0.15),
        )

    def _draw_masthead(self, body: Column) -> None:
        typesetter, rng, text = self._typesetter, self._rng, self._typesetter.text
        if self._sample_bool(0.25):
            left, center, right = body.split((1, rng.uniform(3, 6), 1), self._size)
            style = self._sample_display_style(rng.uniform(32, 58) / self._size)
            typesetter.set_line(text.sample_phrase(2, 3, True), style, center, "center", "title")
            for ear in (left, right) if self._sample_bool(0.6) else ():
                ear.bottom = center.y
                typesetter.set_paragraph("text", self._theme.small, ear, 12, ParagraphFormat("justify"))
            body.y = center.y + self._size
            typesetter.draw_rule(body.x, body.right, body.y - 0.5 * self._size)
        style, top = self._sample_display_style(rng.uniform(1, 1.6)), body.y
        contents = [
            f"{text.sample_keyword('page')} {rng.randint(1, 24)}",
            text.sample_phrase(1, 3, True),
            text.sample_date(),
        ]
        contents += [text.sample_phrase(1, 2), f"Nr. {rng.randint(1, 19999)}"] * self._sample_bool(0.4)
        for index, slot in enumerate(body.split([1] * len(contents), self._size)):
            alignment: Alignment = (
                "left" if index == 0 else "right" if index == len(contents) - 1 else "center"
            )
            typesetter.set_line(contents[index], style, slot, alignment, "page-header")
        y = top + style.line_height + 1.5
        typesetter.draw_rule(body.x, body.right, y, rng.uniform(0.6, 2), is_double=self._sample_bool(0.4))
        body.y = y + 3 + 0.6 * self._size

    def _draw_column_rule(self, column: Column, gap: float) -> None:
        with self._canvas.open_region("separator"):
            self._canvas.draw_segment((column.x - gap / 2, column.y), (column.x - gap / 2, column.bottom))

    def _draw_headline(self, column: Column, scale: float) -> None:
        rng = self._rng
        for factor in (scale, max(1, 0.6 * scale))[: rng.choice((1, 1, 2))]:
            style = self._sample_display_style(factor)
            line_count = rng.choice((1, 1, 1, 2, 3))
            self._typesetter.set_heading(
                "section-header", style, column, line_count, "center" if self._is_historical else "left"
            )
            column.y += self._size * rng.uniform(0.2, 0.7)

    def _draw_picture(self, column: Column, has_caption: bool = True) -> None:
        height = min(column.free_height * 0.6, column.width * self._rng.uniform(0.5, 1.3))
        if height < 4 * self._size:
            return
        create_image = (
            create_engraving if self._is_historical and self._sample_bool(0.75) else create_photograph
        )
        with self._canvas.open_region("picture"):
            draw_raster(self._typesetter, create_image, (column.x, column.y, column.right, column.y + height))
        column.y += height + 0.4 * self._size
        if has_caption and self._sample_bool(0.7):
            self._typesetter.set_paragraph("caption", self._theme.caption, column, self._rng.randint(1, 3))
            column.y += self._size

    def _fill_column(self, column: Column, advertisement_fraction: float) -> None:
        rng, typesetter, theme, size = self._rng, self._typesetter, self._theme, self._size
        is_continued = self._sample_bool(0.7)
        while column.count_lines(theme.body):
            if column.free_height > 7 * size and self._sample_bool(advertisement_fraction):
                self._draw_advertisement(column)
                continue
            if not is_continued and column.free_height > 7 * size:
                self._draw_headline(column, rng.uniform(1, 2))
            if self._sample_bool(0.04 if self._is_historical else 0.15):
                self._draw_picture(column)
            for _ in range(rng.randint(1, self._max_paragraph_count)):
                line_count = 1 + int(rng.gammavariate(1.7, 5))
                prefix = (
                    typesetter.split_words(typesetter.text.sample_phrase(1, 3) + ".", theme.bold)
                    if self._sample_bool(0.2)
                    else []
                )
                paragraph_format = ParagraphFormat(
                    "justify",
                    [] if is_continued else [min(theme.indent, 2 * size)],
                    is_complete=line_count <= column.count_lines(theme.body),
                    emphasis=[theme.bold, theme.body._replace(tracking=0.18)],
                )
                typesetter.set_paragraph("text", theme.body, column, line_count, paragraph_format, prefix)
                is_continued = False
            if column.free_height > 10 * size and self._sample_bool(0.06):
                column.y += 0.4 * size
                draw_table(typesetter, theme, column, size * rng.uniform(6, 25))
            column.y += size * rng.uniform(0.3, 0.8)
            if column.free_height > size and self._sample_bool(0.6):
                inset = column.width * rng.choice((0, 0.3, 0.42))
                typesetter.draw_rule(column.x + inset, column.right - inset, column.y)
                column.y += 0.6 * size

    def _draw_advertisement(self, column: Column) -> None:
        rng, typesetter, size = self._rng, self._typesetter, self._size
        height = column.width * rng.uniform(0.2, 1.1) + 3 * size
        height = column.free_height if column.free_height < height + 7 * size else height
        box = (column.x, column.y, column.right, column.y + height)
        inner = Column(
            column.x + 0.8 * size, column.y + 0.8 * size, column.width - 1.6 * size, box[3] - 0.6 * size
        )
        border = rng.choices(("frame", "rule", "ornament", "inverted"), (5, 3, 1, 0.6))[0]
        if border == "rule":
            typesetter.draw_rule(column.x, column.right, box[3], rng.uniform(0.5, 2.5))
        elif border == "ornament":
            draw_raster(typesetter, create_ornament, box)
            self._canvas.draw_rectangle(
                (box[0] + 0.5 * size, box[1] + 0.5 * size, box[2] - 0.5 * size, box[3] - 0.5 * size), WHITE
            )
        else:
            self._canvas.draw_rectangle(
                box, BLACK if border == "inverted" else None, BLACK, rng.uniform(0.5, 3)
            )
        color = WHITE if border == "inverted" else BLACK
        if inner.free_height > 10 * size and self._sample_bool(0.35):
            picture_column, beside = inner.split((1, 1.6), size)
            if self._sample_bool(0.5):
                self._draw_picture(picture_column, has_caption=False)
                inner = beside
            else:
                self._draw_picture(inner, has_caption=False)
        is_heading = self._sample_bool(0.8)
        while inner.count_lines(self._theme.body):
            if is_heading:
                style = self._sample_display_style(rng.uniform(1.3, min(5, max(1.4, inner.width / size / 6))))
                typesetter.set_heading(
                    "section-header", style._replace(color=color), inner, rng.choice((1, 1, 2)), "center"
                )
            else:
                style = self._theme.body.scale(rng.uniform(0.85, 1))._replace(color=color)
                typesetter.set_paragraph(
                    "text",
                    style,
                    inner,
                    rng.randint(1, 7),
                    ParagraphFormat(rng.choice(("center", "justify"))),
                )
            inner.y += size * rng.uniform(0.2, 0.7)
            is_heading = not is_heading
        column.y = box[3] + size * rng.uniform(0.5, 1)
