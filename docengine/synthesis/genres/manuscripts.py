"""Handwritten books, in color."""

import math

import numpy as np

from docengine.synthesis.canvas import TextStyle
from docengine.synthesis.historical_elements import (
    BLUE,
    RED,
    draw_headline,
    draw_initial,
    draw_marginal_notes,
    draw_picture,
    sample_text_area,
)
from docengine.synthesis.images import create_miniature
from docengine.synthesis.page_furniture import draw_stamp
from docengine.synthesis.typesetter import Column, ParagraphFormat, Typesetter


def draw_manuscript(typesetter: Typesetter) -> None:
    """Draw a page of a medieval codex or a later handwritten register."""
    rng, sample_bool, canvas = typesetter.rng, typesetter.sample_bool, typesetter.canvas
    column_count = rng.choices((1, 2, 3), (4, 6, 0.7))[0] * (2 if canvas.width > canvas.height else 1)
    ink = rng.choice(((30, 25, 20), (75, 50, 30), (110, 80, 50), (55, 45, 40)))
    size = rng.uniform(8.5, 16) * (1.3 if column_count == 1 else 1)
    family = typesetter.sample_family("blackletter", "blackletter", "handwriting")
    style = TextStyle(family.regular, size, rng.uniform(1.1, 1.7), ink, rng.uniform(-0.04, 0.02))
    typesetter.jitter, typesetter.word_space = rng.uniform(0.01, 0.06), rng.uniform(0.18, 0.35)
    body, _ = sample_text_area(typesetter, size, has_notes=False)
    body = body.inset(body.width * rng.uniform(0, 0.08), body.width * rng.uniform(0, 0.12))
    body.bottom -= body.free_height * rng.uniform(0, 0.12)
    draw_headline(
        typesetter,
        style._replace(color=rng.choice((ink, RED, BLUE))),
        body.inset(0),
        rng.uniform(2, 3.5),
        0.2,
        has_rule=False,
    )
    hands = [
        style.scale(0.7),
        style._replace(color=RED),
        TextStyle(
            typesetter.sample_family("handwriting").regular,
            size * 0.85,
            1.1,
            rng.choice((ink, (110, 110, 110))),
        ),
    ]
    if sample_bool(0.55):
        corner = Column(
            body.right - size,
            body.y * rng.uniform(0.2, 0.55),
            (canvas.width - body.right) * 0.8 + size,
            math.inf,
        )
        typesetter.set_line(
            str(rng.randint(1, 250)),
            rng.choice(hands),
            corner,
            rng.choice(("center", "right")),
            "page-header",
        )
    is_verse, is_ruled = sample_bool(0.35), sample_bool(0.4)
    mean_line_count, initial_fraction = rng.choice((6, 12, 30, 60)), rng.choice((0, 0.7, 1, 1))
    for column in body.split([1] * column_count, size * rng.uniform(1.2, 3.5)):
        for y in (
            np.arange(column.y + 0.85 * size, column.bottom, style.line_height).tolist() if is_ruled else ()
        ):
            canvas.draw_shape(
                [(column.x - size, y), (column.right + size, y)], stroke=(228, 215, 200), is_background=True
            )
        is_continued = sample_bool(0.85)
        while column.count_lines(style):
            if sample_bool(0.07):
                draw_picture(typesetter, column, create_miniature, size)
            line_count = 2 + int(rng.gammavariate(2, mean_line_count / 2))
            indents: list[float] = []
            if not is_continued and sample_bool(0.3) and column.count_lines(style) > 4:
                typesetter.set_paragraph(
                    "section-header", style._replace(color=RED), column, rng.randint(1, 2)
                )
            if not is_continued and sample_bool(initial_fraction):
                indents = draw_initial(
                    typesetter,
                    style,
                    column,
                    min(line_count, rng.choice((1, 2, 2, 2, 3, 4, 6))),
                    is_painted=True,
                )
            paragraph_format = ParagraphFormat(
                rng.choice(("justify", "justify", "left")),
                indents,
                0,
                line_count <= column.count_lines(style),
                is_verse,
                [style._replace(color=RED)],
            )
            typesetter.set_paragraph("text", style, column, line_count, paragraph_format)
            is_continued = False
    for x0, x1 in (
        (body.x * 0.2, body.x - size),
        (body.right + size, canvas.width - 0.2 * (canvas.width - body.right)),
    ):
        if x1 - x0 > 2.5 * size and sample_bool(0.35):
            draw_marginal_notes(typesetter, hands, Column(x0, 0, x1 - x0, 0), body.y, body.bottom)
    if sample_bool(0.08):
        draw_stamp(typesetter)
