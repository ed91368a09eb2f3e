"""What early printed books and manuscripts share: headlines, initials, pictures and marginal notes."""

import math
from collections.abc import Callable

import numpy as np

from docengine.synthesis.canvas import BLACK, Color, TextStyle
from docengine.synthesis.figures import draw_raster
from docengine.synthesis.images import create_miniature, create_ornament
from docengine.synthesis.typesetter import Alignment, Column, Typesetter

RED: Color = (185, 50, 35)
BLUE: Color = (45, 70, 150)
_INITIAL_LETTERS = "ABCDEGLMNOPQRSTV"


def sample_text_area(typesetter: Typesetter, size: float, has_notes: bool) -> tuple[Column, Column | None]:
    """Return the text area, and the strip for marginal notes beside it."""
    rng, canvas = typesetter.rng, typesetter.canvas
    left, right = rng.sample(
        (canvas.width * rng.uniform(0.04, 0.12), canvas.width * rng.uniform(0.07, 0.2)), 2
    )
    top = max(4 * size, canvas.height * rng.uniform(0.06, 0.14))
    area = Column(left, top, canvas.width - left - right, canvas.height * rng.uniform(0.8, 0.93) - size)
    if not has_notes:
        return area, None
    weight, gap = rng.uniform(0.14, 0.25), size * rng.uniform(0.25, 0.9)
    if left > right:
        margin, body = area.inset(-0.4 * left).split((weight, 1), gap)
    else:
        body, margin = area.inset(0, -0.4 * right).split((1, weight), gap)
    return body, margin


def draw_headline(
    typesetter: Typesetter,
    style: TextStyle,
    body: Column,
    distance: float,
    probability: float,
    has_rule: bool,
) -> None:
    """With `probability`, draw a running title and a page number `distance` em above `body`."""
    if not typesetter.sample_bool(probability):
        return
    rng = typesetter.rng
    line = Column(body.x, body.y - distance * style.size, body.width, math.inf)
    has_title, number = typesetter.sample_bool(0.65), str(rng.randint(1, 600))
    if has_title:
        title_style = style.scale(rng.uniform(0.85, 1.1))._replace(tracking=rng.choice((0, 0, 0.15)))
        title_line = line.inset(0.14 * body.width, 0.14 * body.width)
        typesetter.set_line(
            typesetter.text.sample_phrase(1, 5) + ".", title_style, title_line, "center", "page-header"
        )
    if not has_title or typesetter.sample_bool(0.7):
        alignment: Alignment = rng.choice(("left", "right") if has_title else ("left", "right", "center"))
        number = rng.choice(("{}", "( {} )", "— {} —")).format(number) if alignment == "center" else number
        typesetter.set_line(number, style, line, alignment, "page-header")
    if has_rule:
        typesetter.draw_rule(
            body.x, body.right, body.y, rng.uniform(0.6, 2), is_double=typesetter.sample_bool(0.3)
        )
        body.y += 0.7 * style.size


def draw_picture(
    typesetter: Typesetter, column: Column, create_image: Callable[..., np.ndarray], size: float
) -> None:
    """Draw a `picture` region at the top of `column` if it fits. `size` is the body text's, in points."""
    rng = typesetter.rng
    inset = column.width * rng.choice((0, 0, rng.uniform(0, 0.33)))
    height = (
        size * rng.uniform(1, 4)
        if create_image is create_ornament
        else (column.width - 2 * inset) * rng.uniform(0.5, 1.4)
    )
    height = min(height, column.free_height - size)
    if height < (1 if create_image is create_ornament else 4) * size:
        return
    top = column.y + 0.3 * size
    with typesetter.canvas.open_region("picture"):
        draw_raster(typesetter, create_image, (column.x + inset, top, column.right - inset, top + height))
    column.y = top + height + 0.6 * size


def draw_initial(
    typesetter: Typesetter, style: TextStyle, column: Column, line_count: int, is_painted: bool
) -> list[float]:
    """Draw a `drop-capital` region at the top of `column`, and return the indents of the lines beside it."""
    rng, canvas = typesetter.rng, typesetter.canvas
    line_count = min(line_count, column.count_lines(style), int(0.45 * column.width / style.line_height))
    if not line_count:
        return []
    height = line_count * style.line_height * rng.uniform(0.85, 0.98) * (1.2 if line_count == 1 else 1)
    color, flourish_color = rng.sample((RED, BLUE), 2) if is_painted else (BLACK, BLACK)
    letter = rng.choice(_INITIAL_LETTERS)
    letter_style = TextStyle(typesetter.fonts.sample_family(rng, "initial").regular, 1, color=color)
    _, left, top, right, bottom = canvas.measure_word(letter, letter_style)
    is_decorated = line_count > 1 and typesetter.sample_bool(0.55 if is_painted else 0.35)
    scale = height * (0.85 if is_decorated else 1) / max(bottom - top, (right - left) / 1.3)
    width = (right - left) * scale / (0.85 if is_decorated else 1)
    x = column.x - (width * rng.choice((0, 0.3, 0.7)) if is_painted else 0)
    box = (x, column.y, x + width, column.y + height)
    with canvas.open_region("drop-capital"):
        if is_decorated and is_painted and typesetter.sample_bool(0.4):
            draw_raster(typesetter, create_miniature, box)
        elif is_decorated:
            draw_raster(typesetter, create_ornament, box, color=flourish_color)
        pen = (
            x + (width - (right - left) * scale) / 2 - left * scale,
            column.y + (height - (bottom - top) * scale) / 2 - top * scale,
        )
        canvas.draw_words([(letter, letter_style.scale(scale), *pen)])
    if is_painted and is_decorated and typesetter.sample_bool(0.6):
        ys = np.linspace(
            column.y - rng.uniform(0, 3) * height, column.y + rng.uniform(1, 4) * height, 24
        ).tolist()
        for _ in range(2):
            points = [
                (min(x, column.x - 0.3 * style.size) - abs(rng.gauss(0, 0.2)) * style.size, y) for y in ys
            ]
            canvas.draw_shape(points, stroke=flourish_color, is_background=True)
    return [box[2] - column.x + 0.2 * style.size] * line_count


def draw_marginal_notes(
    typesetter: Typesetter, styles: list[TextStyle], margin: Column, top: float, bottom: float
) -> None:
    """Draw `marginalia` regions in `margin`, at random heights from `top` to `bottom`."""
    rng = typesetter.rng
    column, mean_gap = Column(margin.x, top, margin.width, bottom), (bottom - top) / rng.choice((1.5, 3, 6))
    while True:
        style = rng.choice(styles)
        column.y += 1.2 * style.size + rng.expovariate(1 / mean_gap)
        if not column.count_lines(style):
            return
        typesetter.set_paragraph("marginalia", style, column, rng.choice((1, 1, 2, 2, 3, 4, 7)))
