"""Letters, forms, invoices and receipts."""

import math

from docengine.synthesis.canvas import BLACK, TextStyle
from docengine.synthesis.column_flow import ColumnFlow
from docengine.synthesis.page_furniture import (
    draw_header_logo,
    draw_running_line,
    draw_stamp,
    sample_body_column,
)
from docengine.synthesis.tables import draw_table
from docengine.synthesis.theme import Theme, sample_theme
from docengine.synthesis.typesetter import Alignment, Column, ParagraphFormat, Typesetter

_CATEGORIES = ("sans", "sans", "serif", "monospace")


def draw_letter(typesetter: Typesetter) -> None:
    """Draw a typed or handwritten letter, or the first page of a ruling."""
    rng, is_handwritten = typesetter.rng, typesetter.sample_bool(0.25)
    categories = ("handwriting",) if is_handwritten else _CATEGORIES
    theme = sample_theme(
        typesetter, rng.uniform(13, 20) if is_handwritten else rng.uniform(9.5, 12.5), categories, 0.35, 0.2
    )
    typesetter.jitter = 0.06 * is_handwritten
    body, size = sample_body_column(typesetter, 0.08, 0.16), theme.body.size
    frame = body.inset(0)
    _draw_letterhead(typesetter, theme, body)
    for line_count in (1, rng.randint(2, 5), rng.randint(1, 2), 1):
        _draw_address(
            typesetter, theme.body, body, line_count, rng.choice(("left", "left", "left", "right", "center"))
        )
    text_column = Column(
        body.x, body.y, body.width, body.y + max(0, body.free_height - 9 * size) * rng.uniform(0.4, 1)
    )
    ColumnFlow(typesetter, theme, {"paragraph": 8, "list": 1, "heading": 0.6, "quotation": 0.4}).fill_column(
        text_column
    )
    body.y = text_column.bottom + size
    closing = body.inset(body.width * rng.choice((0, 0.5)))
    _draw_address(typesetter, theme.body, closing, 1, "left")
    signature = TextStyle(
        typesetter.sample_family("handwriting").regular, 2 * size, 1.4, rng.choice((BLACK, (30, 40, 130)))
    )
    if closing.count_lines(signature):
        typesetter.set_line(typesetter.text.sample_phrase(1, 2, True), signature, closing, label="text")
    _draw_address(typesetter, theme.body, closing, rng.randint(1, 3), "left")
    _finish_page(typesetter, theme, frame)


def draw_form(typesetter: Typesetter) -> None:
    """Draw a filled-in form or an invoice: rows of fields, check boxes, tables and notes."""
    rng = typesetter.rng
    theme = sample_theme(typesetter, rng.uniform(7.5, 12), _CATEGORIES, 0, 0.25, rng.uniform(1.1, 1.3))
    body, size = sample_body_column(typesetter, 0.04, 0.14), theme.body.size
    frame = body.inset(0)
    if typesetter.sample_bool(0.3):
        draw_running_line(typesetter, theme, frame, is_header=True)
    _draw_letterhead(typesetter, theme, body)
    if typesetter.sample_bool(0.8):
        typesetter.set_heading(
            "title", theme.headings[0], body, rng.choice((1, 1, 2)), rng.choice(("center", "center", "left"))
        )
        body.y += size * rng.uniform(1, 3)
    body.bottom -= body.free_height * rng.choice((0, rng.uniform(0, 0.4)))
    fields = _Fields(typesetter, theme)
    weights = (8, 1.2, rng.choice((0.2, 2)), 1, 1.5, 0.7)
    while body.free_height > 4 * size:
        match rng.choices(("fields", "options", "table", "text", "heading", "addresses"), weights)[0]:
            case "fields":
                fields.draw_rows(body, rng.randint(1, 7), rng.choices((1, 2, 3, 4), (5, 4, 1.2, 0.5))[0])
            case "options":
                fields.draw_options(body)
            case "table" if body.free_height > 10 * size:
                draw_table(typesetter, theme, body, size * rng.uniform(6, 20))
            case "text":
                typesetter.set_paragraph(
                    "text",
                    rng.choice((theme.body, theme.small)),
                    body,
                    rng.randint(1, 6),
                    ParagraphFormat(theme.alignment),
                )
            case "heading":
                typesetter.set_heading(
                    "section-header", rng.choice(theme.headings[1:]), body, 1, theme.heading_alignment
                )
            case "addresses":
                columns = body.split([1] * rng.randint(2, 3), 2 * size)
                for column in columns:
                    _draw_address(typesetter, theme.body, column, rng.randint(2, 5), "left")
                body.y = max(column.y for column in columns)
        body.y += size * rng.uniform(0.6, 2)
        if typesetter.sample_bool(0.15):
            typesetter.draw_rule(body.x, body.right, body.y - 0.3 * size, rng.uniform(0.5, 2))
            body.y += 0.6 * size
    if typesetter.sample_bool(0.15):
        typesetter.canvas.draw_rectangle(
            (frame.x - 6, frame.y - 6, frame.right + 6, frame.bottom + 6),
            None,
            BLACK,
            1.2,
            is_background=True,
        )
    _finish_page(typesetter, theme, frame)


def draw_receipt(typesetter: Typesetter) -> None:
    """Draw a till receipt."""
    rng, canvas, text = typesetter.rng, typesetter.canvas, typesetter.text
    family = typesetter.sample_family("monospace", "monospace", "sans")
    size = min(canvas.width, 420) / rng.uniform(19, 30)
    style = TextStyle(family.regular, size, rng.uniform(1.1, 1.6), is_uppercase=typesetter.sample_bool(0.5))
    margin = max(size * rng.uniform(0.5, 2.5), (canvas.width - 30 * size) / 2)
    body = Column(margin, size * rng.uniform(1, 6), canvas.width - 2 * margin, canvas.height - size)
    if typesetter.sample_bool(0.2):
        draw_header_logo(typesetter, body)
    typesetter.set_heading(
        "title",
        style._replace(face=family.bold).scale(rng.uniform(1, 1.7)),
        body,
        rng.randint(1, 2),
        "center",
    )
    _draw_address(typesetter, style, body, rng.randint(2, 5), "center")
    for section in ("details", "items", "totals", "totals"):
        with canvas.open_region("table" if section == "items" else None):
            for _ in range(min(rng.randint(2, 14 if section == "items" else 5), body.count_lines(style))):
                name_column, value_column = body.split((3, 2), size)
                name = (
                    text.sample_phrase(1, 4)
                    if section == "items"
                    else text.sample_keyword("field") + rng.choice((":", ""))
                )
                value = text.sample_value() if section == "details" else f"{rng.uniform(0, 200):.2f}"
                labels = ("table-cell", "table-cell") if section == "items" else ("field-name", "field-value")
                end_x = typesetter.set_line(name, style, name_column, "left", labels[0])[1]
                if section == "details":
                    value_column = body.inset(end_x - body.x + 0.6 * size)
                typesetter.set_line(
                    value, style, value_column, "left" if section == "details" else "right", labels[1]
                )
                body.y += style.line_height
        if body.free_height > size and typesetter.sample_bool(0.7):
            with canvas.open_region("separator"):
                for step in range(int(body.width / (0.6 * size))):
                    x = body.x + 0.6 * size * step
                    canvas.draw_segment(
                        (x, body.y + 0.4 * size), (x + 0.42 * size, body.y + 0.4 * size), BLACK, 0.9
                    )
        body.y += size * rng.uniform(0.9, 1.6)
    _draw_address(typesetter, style, body, rng.randint(1, 4), "center")
    if body.free_height > 4 * size and typesetter.sample_bool(0.4):
        with canvas.open_region("picture"):
            x = body.x + 0.15 * body.width
            while x < body.right - 0.15 * body.width:
                width = rng.choice((1, 1, 2, 3)) * 0.09 * size
                canvas.draw_rectangle((x, body.y, x + width, body.y + 3 * size), BLACK)
                x += width + rng.choice((1, 2, 3)) * 0.11 * size


def _draw_address(
    typesetter: Typesetter, style: TextStyle, column: Column, line_count: int, alignment: Alignment
) -> None:
    text = typesetter.text
    with typesetter.canvas.open_region("text"):
        for _ in range(min(line_count, column.count_lines(style))):
            line = text.sample_phrase(1, 3, True) + (
                f" {text.sample_value()}" if typesetter.sample_bool(0.4) else ""
            )
            typesetter.set_line(line, style, column, alignment)
    column.y += style.line_height * typesetter.rng.uniform(0.7, 2)


def _draw_letterhead(typesetter: Typesetter, theme: Theme, body: Column) -> None:
    if typesetter.sample_bool(0.45):
        draw_header_logo(typesetter, body)
    if typesetter.sample_bool(0.4):
        _draw_address(
            typesetter,
            theme.small,
            body,
            typesetter.rng.randint(1, 4),
            typesetter.rng.choice(("left", "center", "right")),
        )


def _finish_page(typesetter: Typesetter, theme: Theme, frame: Column) -> None:
    rng, canvas = typesetter.rng, typesetter.canvas
    if typesetter.sample_bool(0.4):
        draw_running_line(typesetter, theme, frame, is_header=False)
    if typesetter.sample_bool(0.15):
        draw_stamp(typesetter)
    if typesetter.sample_bool(0.2):
        center = ((frame.right + canvas.width) / 2, canvas.height * rng.uniform(0.5, 0.88))
        with canvas.open_region("page-footer"):
            canvas.draw_rotated_text(
                str(rng.randint(10**7, 10**10)), theme.bold._replace(size=rng.uniform(10, 15)), center
            )


class _Fields:
    """Draws `field-name` and `field-value` regions in one form's styles."""

    def __init__(self, typesetter: Typesetter, theme: Theme) -> None:
        self._typesetter, self._rng = typesetter, typesetter.rng
        rng, size = self._rng, theme.body.size
        self._name_style = rng.choice((theme.body, theme.bold))._replace(
            is_uppercase=typesetter.sample_bool(0.45), is_underlined=typesetter.sample_bool(0.08)
        )
        typed = TextStyle(
            typesetter.sample_family("monospace", "sans", "serif").regular, size * rng.uniform(0.9, 1.15)
        )
        written = TextStyle(
            typesetter.sample_family("handwriting").regular,
            size * rng.uniform(1.1, 1.5),
            1,
            rng.choice((BLACK, (30, 40, 130))),
        )
        self._value_style = rng.choice((theme.body, theme.body, typed, typed, written))
        self._suffix = rng.choice((":", ":", ":", ""))
        self._empty_fraction = rng.choice((0, 0.1, 0.4))
        self._design = rng.choice(("plain", "underlined", "underlined", "boxed"))

    def draw_rows(self, column: Column, row_count: int, field_count: int) -> None:
        rng, typesetter, size = self._rng, self._typesetter, self._name_style.size
        design = self._design if typesetter.sample_bool(0.8) else rng.choice(("plain", "underlined", "boxed"))
        is_stacked = typesetter.sample_bool(0.6 if design == "boxed" else 0.08)
        row_height = size * (rng.uniform(2.9, 3.6) if is_stacked else rng.uniform(1.45, 2.8))
        weights = [
            rng.uniform(1, 2) for _ in range(min(field_count, max(1, int(column.width / (13 * size)))))
        ]
        tab_fraction = rng.choice((0, 0, rng.uniform(0.2, 0.5)))
        for _ in range(min(row_count, int(column.free_height / row_height))):
            for cell in column.split(weights, 0 if design == "boxed" else 1.5 * size):
                if design == "boxed":
                    typesetter.canvas.draw_rectangle(
                        (cell.x, cell.y, cell.right, cell.y + row_height), stroke=BLACK, stroke_width=0.7
                    )
                    cell = cell.inset(0.3 * size, 0.3 * size)
                cell.y += 0.25 * size
                name = (
                    typesetter.text.sample_keyword("field")
                    if typesetter.sample_bool(0.4)
                    else typesetter.text.sample_phrase(1, 3, True)
                )
                name_column = cell.inset(0, 0 if is_stacked else 0.4 * cell.width)
                end_x = typesetter.set_line(
                    name + self._suffix, self._name_style, name_column, label="field-name"
                )[1]
                value = cell.inset(
                    0 if is_stacked else max(tab_fraction * cell.width, end_x - cell.x + 0.5 * size)
                )
                value.y += 1.35 * size * is_stacked
                if design == "underlined":
                    typesetter.canvas.draw_segment(
                        (value.x, value.y + 1.05 * size), (value.right, value.y + 1.05 * size), BLACK, 0.7
                    )
                    value = value.inset(min(0.3 * value.width, size * rng.uniform(0, 3)))
                value.y += 0.8 * (size - self._value_style.size) - size * rng.uniform(0, 0.15) * (
                    design != "plain"
                )
                if not typesetter.sample_bool(self._empty_fraction):
                    typesetter.set_line(
                        typesetter.text.sample_value(), self._value_style, value, label="field-value"
                    )
            column.y += row_height

    def draw_options(self, column: Column) -> None:
        rng, typesetter, size = self._rng, self._typesetter, self._name_style.size
        typesetter.set_line(
            typesetter.text.sample_phrase(1, 5) + self._suffix, self._name_style, column, label="field-name"
        )
        option_count = rng.randint(1, max(1, min(5, int(column.width / (10 * size)))))
        for _ in range(min(rng.randint(1, 4), int(column.free_height / (1.8 * size)))):
            column.y += 0.5 * size
            for cell in column.split([1] * option_count, size):
                typesetter.canvas.draw_rectangle(
                    (cell.x, cell.y, cell.x + 0.9 * size, cell.y + 0.9 * size), stroke=BLACK, stroke_width=0.7
                )
                if typesetter.sample_bool(0.3):
                    typesetter.set_line(
                        "X",
                        self._value_style,
                        Column(cell.x, cell.y, 2 * size, math.inf),
                        label="field-value",
                    )
                typesetter.set_line(
                    typesetter.text.sample_phrase(1, 2),
                    self._name_style,
                    cell.inset(1.5 * size),
                    label="field-name",
                )
            column.y += 1.3 * size
