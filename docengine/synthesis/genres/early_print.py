"""Books from the 15th to the 19th century."""

import math

from docengine.synthesis.canvas import BLACK, TextStyle
from docengine.synthesis.historical_elements import (
    RED,
    draw_headline,
    draw_initial,
    draw_marginal_notes,
    draw_picture,
    sample_text_area,
)
from docengine.synthesis.images import create_engraving, create_ornament
from docengine.synthesis.page_furniture import draw_footnotes, draw_stamp, reserve_footnotes
from docengine.synthesis.tables import draw_table
from docengine.synthesis.theme import Theme, sample_theme
from docengine.synthesis.typesetter import Column, ParagraphFormat, Typesetter


def draw_early_print(typesetter: Typesetter) -> None:
    """Draw a page of a book from the 15th to the 19th century."""
    rng, sample_bool = typesetter.rng, typesetter.sample_bool
    column_count = rng.choices((1, 2), (6, 1))[0]
    size = rng.uniform(12, 25) if column_count == 1 else rng.uniform(9, 14)
    theme = sample_theme(
        typesetter, size, ("blackletter", "blackletter", "early roman"), 1, 0, rng.uniform(1.02, 1.45)
    )
    body, margin = sample_text_area(typesetter, size, has_notes=sample_bool(0.3))
    if sample_bool(0.1):
        _draw_title_page(typesetter, theme, body)
        return
    draw_headline(typesetter, theme.body, body, rng.uniform(1.2, 2), 0.9, has_rule=sample_bool(0.25))
    top, bottom = body.y, body.bottom
    footnotes = reserve_footnotes(typesetter, theme, body) if sample_bool(0.15) else None
    if not footnotes and sample_bool(0.12):
        bottom = body.bottom = body.y + body.free_height * rng.uniform(0.3, 0.8)
    for column in body.split([1] * column_count, size * rng.uniform(0.7, 1.6)):
        _fill_printed_column(typesetter, theme, column)
        last_y = min(column.y, column.bottom)
    if footnotes:
        draw_footnotes(typesetter, theme, *footnotes)
        last_y = footnotes[0].y
    if margin:
        draw_marginal_notes(
            typesetter, [theme.small._replace(face=rng.choice(theme.family))], margin, top, bottom
        )
    direction_line = Column(body.x, last_y, body.width, math.inf)
    if sample_bool(0.45):
        mark = f"{rng.choice('ABCDEFGHKLM')} {rng.choice(('', '2', '3', 'ij', 'iij', '5'))}"
        typesetter.set_line(
            mark, theme.body, direction_line.inset(0.2 * body.width), "center", "signature-mark"
        )
    if sample_bool(0.7):
        typesetter.set_line(
            typesetter.text.sample_word(),
            theme.body,
            direction_line.inset(0.72 * body.width),
            "right",
            "catchword",
        )
    if sample_bool(0.05):
        draw_stamp(typesetter)


def _fill_printed_column(typesetter: Typesetter, theme: Theme, column: Column) -> None:
    rng, sample_bool, style, size = typesetter.rng, typesetter.sample_bool, theme.body, theme.body.size
    is_continued, mean_line_count = sample_bool(0.75), rng.choice((4, 8, 14, 25))
    heading_fraction, gap = rng.choice((0.05, 0.3, 0.7)), rng.choice((0, 0, size * rng.uniform(0.2, 0.9)))
    emphasis = [
        theme.italic,
        style._replace(tracking=0.15),
        style._replace(face=typesetter.sample_family("early roman").regular),
    ]
    while column.count_lines(style):
        line_count = 1 + int(rng.gammavariate(2, mean_line_count / 2))
        indents = [] if is_continued else [min(theme.indent, 2.2 * size)]
        if not is_continued and column.count_lines(style) > 7 and sample_bool(heading_fraction):
            column.y += size * rng.uniform(0.1, 1)
            if sample_bool(0.2):
                draw_picture(typesetter, column, create_ornament, size)
            elif sample_bool(0.2):
                inset = column.width * rng.choice((0, 0.35))
                typesetter.draw_rule(column.x + inset, column.right - inset, column.y, rng.uniform(0.7, 2))
                column.y += size
            with typesetter.canvas.open_region("section-header"):
                for scale in (rng.uniform(1, 1.8), rng.uniform(0.9, 1.2))[: rng.choice((1, 1, 2))]:
                    heading_style = style.scale(scale)._replace(
                        face=rng.choice(theme.family), tracking=rng.choice((0, 0, 0.12))
                    )
                    typesetter.set_heading(None, heading_style, column, rng.choice((1, 1, 2)), "center")
            column.y += size * rng.uniform(0.1, 0.8)
            if sample_bool(0.45):
                indents = draw_initial(
                    typesetter, style, column, min(line_count, rng.choice((2, 2, 3, 5))), is_painted=False
                )
        is_verse = sample_bool(0.08) and len(indents) < 2
        paragraph_format = ParagraphFormat(
            "justify",
            [] if is_verse else indents,
            2 * size * is_verse,
            line_count <= column.count_lines(style),
            is_verse,
            emphasis,
        )
        typesetter.set_paragraph("text", style, column, line_count, paragraph_format)
        is_continued = False
        if column.count_lines(style):
            column.y += gap
        if sample_bool(0.07):
            draw_picture(
                typesetter, column, rng.choice((create_engraving, create_engraving, create_ornament)), size
            )
        elif column.free_height > 9 * size and sample_bool(0.02):
            column.y += 0.5 * size
            draw_table(typesetter, theme, column, size * rng.uniform(6, 18))
            column.y += 0.7 * size


def _draw_title_page(typesetter: Typesetter, theme: Theme, body: Column) -> None:
    rng, size = typesetter.rng, theme.body.size
    has_red = typesetter.sample_bool(0.25)
    for label in ("title", "text", "picture", "text"):
        if label == "picture":
            draw_picture(typesetter, body, rng.choice((create_engraving, create_ornament)), size)
            if body.free_height > size and typesetter.sample_bool(0.6):
                typesetter.draw_rule(
                    body.x, body.right, body.y, rng.uniform(0.8, 2.5), is_double=typesetter.sample_bool(0.4)
                )
                body.y += size
            continue
        with typesetter.canvas.open_region(label):
            for _ in range(rng.randint(2, 4)):
                scale = rng.uniform(1, 2.8) if label == "title" else rng.uniform(0.7, 1.1)
                style = TextStyle(
                    rng.choice(theme.family),
                    size * scale,
                    1.3,
                    rng.choice((BLACK, RED)) if has_red else BLACK,
                )
                typesetter.set_heading(None, style, body, rng.choice((1, 1, 2)), "center")
        body.y += size * rng.uniform(1, 3)
    if typesetter.sample_bool(0.3):
        draw_stamp(typesetter)
