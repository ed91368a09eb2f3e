"""Tables of numbers or text, with every common pattern of rules and shading."""

from dataclasses import dataclass

from docengine.synthesis.canvas import BLACK, WHITE, Color, TextStyle
from docengine.synthesis.theme import Theme, lighten_color
from docengine.synthesis.typesetter import Alignment, Column, ParagraphFormat, Typesetter

_NUMBER_FORMATS = (
    "{:.0f}",
    "{:.1f}",
    "{:.2f}",
    "{:,.0f}",
    "{:.1f}%",
    "${:,.0f}",
    "{0:.1f} ({0:.0f})",
    "({:.2f})",
)


@dataclass(frozen=True)
class _TableDesign:
    style: TextStyle
    header_style: TextStyle
    rules: str
    rule_color: Color
    header_fill: Color | None
    stripe_fill: Color | None
    padding: float
    alignment: Alignment
    is_textual: bool
    empty_fraction: float
    shaded_columns: dict[int, Color]


def draw_table(typesetter: Typesetter, theme: Theme, column: Column, max_height: float) -> None:
    """Draw a `table` region with `table-cell` regions, as wide as `column`, and advance `column`."""
    rng, canvas = typesetter.rng, typesetter.canvas
    design = _sample_design(typesetter, theme)
    size, top = design.style.size, column.y
    bottom = min(column.bottom, top + max_height)
    max_count = max(2, min(13, int(column.width / (size * (11 if design.is_textual else 5)))))
    weights = [
        rng.uniform(0.5, 2.5) if design.is_textual else 1
        for _ in range(rng.randint(max(2, max_count // 3), max_count))
    ]
    weights[0] *= rng.uniform(0.7, 1.3) if design.is_textual else rng.uniform(1, 3.2)
    cells = column.split(weights, 0)
    formats = [(rng.choice(_NUMBER_FORMATS), 10 ** rng.randint(0, 4)) for _ in cells]
    if typesetter.sample_bool(0.5):
        formats = formats[:1] * len(cells)
    has_groups, row_index = typesetter.sample_bool(0.3), 0
    with canvas.open_region("table"):
        if design.rules in ("grid", "rows", "ends", "frame"):
            canvas.draw_segment(
                (column.x, top), (column.right, top), design.rule_color, rng.uniform(0.5, 1.3)
            )
        if len(cells) > 3 and bottom - top > 9 * size and typesetter.sample_bool(0.3):
            spans = Column(cells[1].x, top, column.right - cells[1].x, bottom).split(
                [1] * rng.randint(1, 3), 0
            )
            _draw_row(typesetter, design, column, spans, 1, "span", [])
        body_top = column.y
        while (line_capacity := int((bottom - column.y - 2 * design.padding) / design.style.line_height)) > 0:
            line_count = (
                rng.randint(1, 3 if row_index == 0 else 5)
                if design.is_textual or row_index == 0
                else rng.choices((1, 2), (12, 1))[0]
            )
            kind = "header" if row_index == 0 else "stripe" if row_index % 2 == 0 else "body"
            is_group = has_groups and row_index > 0 and line_capacity > 2 and typesetter.sample_bool(0.2)
            line_count = 1 if is_group else min(line_count, max(1, line_capacity - 2 * (row_index == 0)))
            _draw_row(
                typesetter,
                design,
                column,
                [column] if is_group else cells,
                line_count,
                "group" if is_group else kind,
                formats,
            )
            row_index += 1
        if design.rules in ("ends", "frame"):
            canvas.draw_segment((column.x, column.y), (column.right, column.y), design.rule_color, 0.9)
        if design.rules in ("grid", "frame", "columns"):
            for cell in cells[1:] if design.rules != "frame" or typesetter.sample_bool(0.5) else ():
                canvas.draw_segment((cell.x, body_top), (cell.x, column.y), design.rule_color)
        if design.rules in ("grid", "frame"):
            canvas.draw_rectangle(
                (column.x, top, column.right, column.y),
                stroke=design.rule_color,
                stroke_width=rng.uniform(0.5, 1.2),
            )


def draw_contents(typesetter: Typesetter, theme: Theme, column: Column, line_count: int) -> None:
    """Draw a table of contents as a `table` region, and advance `column`."""
    rng, page_number, has_leaders = typesetter.rng, 1, typesetter.sample_bool(0.7)
    dot_width = typesetter.measure_text(".", theme.body)
    with typesetter.canvas.open_region("table"):
        for index in range(min(line_count, column.count_lines(theme.body))):
            level, page_number = rng.choice((0, 1, 1)), page_number + rng.randint(0, 9)
            style = theme.body if level else theme.bold
            entry = column.inset(level * 1.5 * style.size, 4 * style.size)
            end_x = typesetter.set_line(f"{index + 1}. {typesetter.text.sample_phrase(1, 7)}", style, entry)[
                1
            ]
            leader = column.inset(end_x - column.x + 2, 2.2 * style.size)
            if has_leaders:
                typesetter.set_line("." * int(leader.width / dot_width - 1), theme.body, leader, "right")
            typesetter.set_line(str(page_number), style, column, "right")


def _sample_design(typesetter: Typesetter, theme: Theme) -> _TableDesign:
    rng, sample_bool = typesetter.rng, typesetter.sample_bool
    family = rng.choice((theme.family, theme.family, typesetter.sample_family("sans", "serif")))
    style = TextStyle(
        family.regular, theme.body.size * rng.uniform(0.68, 1), rng.uniform(1.1, 1.25), theme.body.color
    )
    is_header_dark = sample_bool(0.15)
    header_fill = (
        theme.accent
        if is_header_dark
        else lighten_color(theme.accent, rng.uniform(0.65, 0.88))
        if sample_bool(0.25)
        else None
    )
    return _TableDesign(
        style,
        style._replace(
            face=family.bold if sample_bool(0.7) else family.regular,
            color=WHITE if is_header_dark else style.color,
        ),
        rng.choices(
            ("grid", "rows", "ends", "frame", "columns", "header", "none"), (7, 2.5, 5, 2, 0.7, 1.5, 1.2)
        )[0],
        rng.choice((BLACK, BLACK, theme.accent, (170, 170, 170))),
        header_fill,
        lighten_color(theme.accent, rng.uniform(0.8, 0.92)) if sample_bool(0.15) else None,
        style.size * rng.choice((rng.uniform(0.03, 0.25), rng.uniform(0.1, 0.6))),
        rng.choice(("right", "right", "center", "center", "left")),
        sample_bool(0.25),
        rng.choice((0, 0, 0, 0.1, 0.4)),
        dict.fromkeys(
            rng.choices(((), (0,), (1, 3, 5), range(13)), (16, 1, 1, 1))[0],
            lighten_color(theme.accent, rng.uniform(0.7, 0.92)),
        ),
    )


def _draw_row(
    typesetter: Typesetter,
    design: _TableDesign,
    column: Column,
    cells: list[Column],
    line_count: int,
    kind: str,
    formats: list[tuple[str, int]],
) -> None:
    rng, canvas, top = typesetter.rng, typesetter.canvas, column.y
    is_header = kind in ("header", "span")
    style = design.header_style if is_header else design.style
    if kind == "group":
        style = design.header_style._replace(color=design.style.color)
    bottom = top + line_count * style.line_height + 2 * design.padding
    if fill := (design.header_fill if is_header else design.stripe_fill if kind == "stripe" else None):
        canvas.draw_rectangle((column.x, top, column.right, bottom), fill)
    for index, cell in enumerate(cells):
        content = Column(
            cell.x + 0.35 * style.size,
            top + design.padding + 0.08 * style.size,
            cell.width - 0.7 * style.size,
            bottom + 1,
        )
        cell_lines = rng.randint(1, line_count) if index else line_count
        if not is_header and index in design.shaded_columns:
            canvas.draw_rectangle((cell.x, top + 0.5, cell.right, bottom), design.shaded_columns[index])
        if index and not is_header and typesetter.sample_bool(design.empty_fraction):
            continue
        if is_header or (index == 0 and not design.is_textual) or kind == "group":
            alignment = (
                "center"
                if kind == "span"
                else design.alignment
                if index and not design.is_textual
                else "left"
            )
            typesetter.set_heading("table-cell", style, content, cell_lines, alignment)
        elif design.is_textual:
            typesetter.set_paragraph("table-cell", style, content, cell_lines, ParagraphFormat())
        else:
            number_format, magnitude = formats[index]
            typesetter.set_line(
                number_format.format(rng.random() * magnitude), style, content, design.alignment, "table-cell"
            )
    if design.rules in ("grid", "rows") or (is_header and design.rules != "none"):
        canvas.draw_segment((cells[0].x, bottom), (column.right, bottom), design.rule_color)
    column.y = bottom
