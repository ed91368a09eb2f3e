"""Reports, journal articles, books and slides."""

from collections.abc import Mapping

from docengine.synthesis.canvas import WHITE, TextStyle
from docengine.synthesis.column_flow import ColumnFlow
from docengine.synthesis.figures import draw_figure, draw_logo
from docengine.synthesis.page_furniture import (
    draw_decorations,
    draw_footnotes,
    draw_header_logo,
    draw_running_line,
    reserve_footnotes,
    sample_body_column,
)
from docengine.synthesis.theme import Theme, lighten_color, sample_theme
from docengine.synthesis.typesetter import Alignment, Column, ParagraphFormat, Typesetter

REPORT_ELEMENTS = {"paragraph": 5, "heading": 3, "list": 1.5, "table": 1.6, "figure": 1.2}
_RARE_REPORT_ELEMENTS = {
    "quotation": 0.3,
    "sidebar": 0.3,
    "wrapped_figure": 0.2,
    "formula": 0.1,
    "contents": 0.08,
    "references": 0.04,
}
_ARTICLE_ELEMENTS = {
    "paragraph": 7,
    "heading": 3,
    "list": 0.4,
    "table": 0.6,
    "figure": 0.8,
    "formula": 0.9,
    "references": 0.2,
    "quotation": 0.1,
}
_BOOK_ELEMENTS = {
    "paragraph": 12,
    "heading": 1,
    "quotation": 1,
    "list": 0.4,
    "figure": 0.4,
    "formula": 0.3,
    "table": 0.2,
}


def draw_report(typesetter: Typesetter) -> None:
    """Draw a page of a report, a manual or a legal text."""
    rng = typesetter.rng
    column_weights = rng.choices(((1,), (1, 1), (1, 1, 1), (2.2, 1), (1, 2.4)), (30, 6, 2, 1, 1))[0]
    theme = sample_theme(
        typesetter, rng.uniform(8.5, 12.5) if len(column_weights) == 1 else rng.uniform(7.5, 10.5)
    )
    weights = _perturb_weights(typesetter, REPORT_ELEMENTS | _RARE_REPORT_ELEMENTS)
    draw_printed_page(typesetter, theme, weights, column_weights, has_title=typesetter.sample_bool(0.1))


def draw_article(typesetter: Typesetter) -> None:
    """Draw a page of a journal article."""
    rng = typesetter.rng
    column_count = rng.choices((1, 2, 3), (3, 10, 1.5))[0]
    theme = sample_theme(
        typesetter,
        rng.uniform(8, 10.5),
        ("serif", "serif", "serif", "sans"),
        0.65,
        0.3,
        rng.uniform(1.1, 1.35),
    )
    weights = _perturb_weights(typesetter, _ARTICLE_ELEMENTS)
    draw_printed_page(typesetter, theme, weights, (1,) * column_count, has_title=typesetter.sample_bool(0.2))


def draw_book(typesetter: Typesetter) -> None:
    """Draw a page of a modern book or a typescript."""
    theme = sample_theme(
        typesetter, typesetter.rng.uniform(11, 16), ("serif",) * 4 + ("monospace",), 0.85, 0.05
    )
    column_weights = (
        (1, 1) if typesetter.canvas.writing_mode == "vertical" and typesetter.sample_bool(0.5) else (1,)
    )
    draw_printed_page(
        typesetter,
        theme,
        _perturb_weights(typesetter, _BOOK_ELEMENTS),
        column_weights,
        typesetter.sample_bool(0.08),
    )


def draw_printed_page(
    typesetter: Typesetter,
    theme: Theme,
    weights: Mapping[str, float],
    column_weights: tuple[float, ...],
    has_title: bool,
) -> None:
    """Draw running lines, a title, columns of elements in proportion to `weights`, and footnotes."""
    rng, sample_bool = typesetter.rng, typesetter.sample_bool
    body = sample_body_column(typesetter, 0.06, 0.16 if len(column_weights) == 1 else 0.11)
    frame, flow = body.inset(0), ColumnFlow(typesetter, theme, weights)
    if sample_bool(0.3 if has_title else 0.07):
        draw_header_logo(typesetter, body)
    elif sample_bool(0.6):
        draw_running_line(typesetter, theme, frame, is_header=True)
    if has_title:
        _draw_title_block(typesetter, theme, body)
    footnotes = reserve_footnotes(typesetter, theme, body) if sample_bool(0.25) else None
    if sample_bool(0.2):
        body.bottom -= body.free_height * rng.uniform(0, 0.7)
    if len(column_weights) == 1:
        flow.fill_column(body)
    else:
        _fill_columns(typesetter, theme, flow, body, column_weights)
    if footnotes:
        draw_footnotes(typesetter, theme, *footnotes)
    if sample_bool(0.8):
        draw_running_line(typesetter, theme, frame, is_header=False)
    draw_decorations(typesetter, theme, frame)


def draw_slide(typesetter: Typesetter) -> None:
    """Draw a presentation slide."""
    rng, canvas = typesetter.rng, typesetter.canvas
    theme = sample_theme(
        typesetter, rng.uniform(13, 24), ("sans", "sans", "sans", "serif"), 0, 0.9, rng.uniform(1.1, 1.4)
    )
    body = sample_body_column(typesetter, 0.04, 0.09)
    frame, top = body.inset(0), body.y
    has_band = typesetter.sample_bool(0.35)
    style = TextStyle(
        theme.heading_family.bold, rng.uniform(26, 42), 1.1, WHITE if has_band else theme.accent
    )
    typesetter.set_heading("title", style, body, rng.choice((1, 1, 1, 2)), theme.heading_alignment)
    if has_band:
        canvas.draw_rectangle((0, rng.choice((0, top - 12)), canvas.width, body.y + 8), theme.accent)
    body.y += rng.uniform(20, 45)
    for column in body.split(rng.choice(((1,), (1,), (1, 1), (3, 2))), 28):
        column.bottom -= column.free_height * rng.uniform(0, 0.3)
        if typesetter.sample_bool(0.35):
            draw_figure(typesetter, (column.x, column.y, column.right, column.bottom), 13)
        else:
            ColumnFlow(
                typesetter, theme, {"list": 6, "paragraph": 0.7, "heading": 1, "table": 1.5}
            ).fill_column(column)
    if typesetter.sample_bool(0.25):
        draw_logo(typesetter, canvas.width - 110, frame.bottom + 4, 26, 100)
    elif typesetter.sample_bool(0.7):
        draw_running_line(typesetter, theme, frame, is_header=False)
    if typesetter.sample_bool(0.3):
        background = lighten_color(theme.accent, rng.uniform(0.75, 0.95))
        canvas.draw_rectangle((0, 0, canvas.width, canvas.height), background, is_background=True)


def _perturb_weights(typesetter: Typesetter, weights: Mapping[str, float]) -> dict[str, float]:
    """Vary the mix of elements, so that some pages are all tables and others all prose."""
    return {kind: weight * typesetter.rng.lognormvariate(0, 1) for kind, weight in weights.items()}


def _fill_columns(
    typesetter: Typesetter, theme: Theme, flow: ColumnFlow, body: Column, column_weights: tuple[float, ...]
) -> None:
    """Fill side-by-side columns, with floats that span them above or below."""
    rng = typesetter.rng
    gap, has_rules = theme.body.size * rng.uniform(1.1, 3), typesetter.sample_bool(0.08)
    spanning_floats = (flow.draw_table, flow.draw_figure)
    for _ in range(rng.choice((0, 0, 0, 1, 1, 2))):
        rng.choice(spanning_floats)(body)
    has_float_below = body.free_height > 45 * theme.body.size and typesetter.sample_bool(0.25)
    bottom = body.y + body.free_height * rng.uniform(0.25, 0.6) if has_float_below else body.bottom
    for index, column in enumerate(Column(body.x, body.y, body.width, bottom).split(column_weights, gap)):
        if index and has_rules and bottom > body.y:
            with typesetter.canvas.open_region("separator"):
                typesetter.canvas.draw_segment((column.x - gap / 2, body.y), (column.x - gap / 2, bottom))
        flow.fill_column(column)
    if has_float_below:
        body.y = bottom + theme.body.size
        rng.choice(spanning_floats)(body)


def _draw_title_block(typesetter: Typesetter, theme: Theme, body: Column) -> None:
    rng, size = typesetter.rng, theme.body.size
    alignment: Alignment = rng.choice(("left", "center"))
    body.y += body.free_height * rng.choice((0, 0.02, rng.uniform(0, 0.2)))
    style = theme.headings[0]._replace(size=size * rng.uniform(1.6, 3), is_underlined=False)
    typesetter.set_heading("title", style, body, rng.randint(1, 3), alignment)
    body.y += size * rng.uniform(0.8, 2.5)
    for style in (theme.body.scale(1.15), theme.small, theme.italic)[: rng.randint(0, 3)]:
        typesetter.set_heading("text", style, body, rng.randint(1, 3), alignment)
        body.y += size * rng.uniform(0.8, 1.6)
    if typesetter.sample_bool(0.3):
        typesetter.draw_rule(body.x, body.right, body.y, rng.uniform(0.5, 2.5), theme.accent)
        body.y += size
    if typesetter.sample_bool(0.5):
        abstract = body.inset(*[body.width * rng.choice((0, 0.08))] * 2)
        typesetter.set_line(
            typesetter.text.sample_keyword("section"),
            theme.headings[2],
            abstract,
            alignment,
            "section-header",
        )
        abstract.y += 0.5 * size
        typesetter.set_paragraph(
            "text", theme.body.scale(0.92), abstract, rng.randint(4, 12), ParagraphFormat("justify")
        )
        body.y = abstract.y + 1.5 * size
