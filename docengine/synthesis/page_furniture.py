"""What surrounds the body of a printed page: margins, running headers and footers, footnotes and stamps."""

import math

from docengine.synthesis.canvas import WHITE, TextStyle
from docengine.synthesis.figures import build_arc, draw_logo
from docengine.synthesis.theme import Theme, lighten_color, sample_color
from docengine.synthesis.typesetter import Alignment, Column, ParagraphFormat, Typesetter

_PAGE_NUMBER_FORMATS = (*["{0}"] * 7, "- {0} -", "{1} {0}", "{1} {0} of 24", "{0}/12", "{2} | {0}", "{0} {2}")


def sample_body_column(typesetter: Typesetter, min_margin: float = 0.06, max_margin: float = 0.15) -> Column:
    """Draw the page's margins, as fractions of its short side, and return the area inside them."""
    canvas, rng = typesetter.canvas, typesetter.rng
    unit = min(canvas.width, canvas.height)
    left = unit * rng.uniform(min_margin, max_margin)
    right = left * rng.choice((1, 1, rng.uniform(0.6, 1.5)))
    top, bottom = (unit * (0.03 + rng.uniform(min_margin, max_margin)) for _ in range(2))
    return Column(left, top, canvas.width - left - right, canvas.height - bottom)


def draw_running_line(typesetter: Typesetter, theme: Theme, body: Column, is_header: bool) -> None:
    """Draw a page header above `body` or a footer below it: a title, a date or a page number."""
    rng, canvas, text = typesetter.rng, typesetter.canvas, typesetter.text
    style = TextStyle(
        rng.choice((theme.family.regular, theme.family.italic, *theme.heading_family)),
        min(theme.body.size, 12) * rng.uniform(0.7, 1.05),
        1.2,
        rng.choice((theme.body.color, theme.body.color, theme.accent, (110, 110, 110))),
        is_uppercase=typesetter.sample_bool(0.15),
    )
    line_count = rng.choices((1, 2), (7, 1))[0]
    height, margin = line_count * style.line_height, body.y if is_header else canvas.height - body.bottom
    if margin < height + 2 * style.size:
        return
    distance = rng.uniform(1.2 * style.size, max(1.2 * style.size, (margin - height) * 0.7))
    top = body.y - distance - height if is_header else body.bottom + distance
    if typesetter.sample_bool(0.07):
        is_dark = typesetter.sample_bool(0.6)
        canvas.draw_rectangle(
            (0, top - 5, canvas.width, top + height + 3), lighten_color(theme.accent, 0 if is_dark else 0.8)
        )
        style = style._replace(color=WHITE) if is_dark else style
    elif typesetter.sample_bool(0.35):
        y = top + height + 2 if is_header else top - 4
        typesetter.draw_rule(
            body.x, body.right, y, rng.uniform(0.4, 1.6), rng.choice((theme.accent, style.color))
        )
    number = rng.choice(
        (str(rng.randint(1, 9)), str(rng.randint(10, 99)), str(rng.randint(10, 999)), "iv", "A-3")
    )
    number = rng.choice(_PAGE_NUMBER_FORMATS).format(
        number, text.sample_keyword("page"), text.sample_phrase(1, 4, True)
    )
    slots: list[Alignment] = rng.sample(("left", "center", "right"), rng.choices((1, 2, 3), (5, 4, 1))[0])
    number_slot = slots[0] if typesetter.sample_bool(0.35 if is_header else 0.85) else None
    width = body.width * (0.9 if len(slots) == 1 else 0.28 if "center" in slots else 0.46)
    for slot in sorted(slots, key=("left", "center", "right").index):
        x = body.x + (body.width - width) * {"left": 0, "center": 0.5, "right": 1}[slot]
        column = Column(x, top, width, math.inf)
        with canvas.open_region("page-header" if is_header else "page-footer"):
            if slot == number_slot:
                typesetter.set_line(number, style, column, slot)
                continue
            for _ in range(rng.randint(1, line_count)):
                content = (
                    text.sample_date()
                    if typesetter.sample_bool(0.15)
                    else text.sample_phrase(2, 9, typesetter.sample_bool(0.6))
                )
                typesetter.set_line(content, style, column, slot)


def draw_decorations(typesetter: Typesetter, theme: Theme, body: Column) -> None:
    """Sometimes draw unlabelled graphics around `body`: a border, a side band, or a tint."""
    rng, canvas = typesetter.rng, typesetter.canvas
    if typesetter.sample_bool(0.03):
        margin = 0.4 * min(body.x, body.y)
        border = (margin, margin, canvas.width - margin, canvas.height - margin)
        canvas.draw_rectangle(border, None, theme.accent, rng.uniform(0.5, 3), is_background=True)
    if typesetter.sample_bool(0.05):
        top, bottom = rng.choice(((0, 1), (0.1, 0.3), (0.4, 0.5)))
        x = rng.choice((0, canvas.width))
        width = min(body.x, canvas.width - body.right) * rng.uniform(0.2, 0.7)
        band = (x - width, top * canvas.height, x + width, bottom * canvas.height)
        canvas.draw_rectangle(band, lighten_color(theme.accent, rng.uniform(0, 0.8)), is_background=True)
    if typesetter.sample_bool(0.03):
        tint = lighten_color(sample_color(rng), rng.uniform(0.8, 0.95))
        canvas.draw_rectangle((0, 0, canvas.width, canvas.height), tint, is_background=True)


def draw_header_logo(typesetter: Typesetter, body: Column) -> None:
    """Draw a logo at the top of `body`, and advance `body` past it."""
    rng = typesetter.rng
    height, width = rng.uniform(18, 60), min(180, body.width / 2)
    body.y -= min(height, body.y) * rng.uniform(0, 0.6)
    draw_logo(typesetter, body.x + (body.width - width) * rng.choice((0, 0, 0.6, 1)), body.y, height, width)
    body.y += height + rng.uniform(8, 25)


def reserve_footnotes(typesetter: Typesetter, theme: Theme, column: Column) -> tuple[Column, list[int]]:
    """Shorten `column`. Return the freed area and each note's line count, for `draw_footnotes`."""
    rng = typesetter.rng
    line_counts = [rng.choice((1, 1, 1, 2, 2, 3, 5)) for _ in range(rng.choice((1, 1, 2, 2, 3, 4, 6)))]
    height = min(
        0.4 * column.free_height, (sum(line_counts) + 0.3 * len(line_counts)) * theme.small.line_height
    )
    notes = Column(column.x, column.bottom - height, column.width, column.bottom)
    column.bottom = notes.y - theme.body.size * rng.uniform(1.2, 2.5)
    return notes, line_counts


def draw_footnotes(typesetter: Typesetter, theme: Theme, column: Column, line_counts: list[int]) -> None:
    """Draw numbered notes in `column`, usually under a short rule."""
    rng, style = typesetter.rng, theme.small
    if typesetter.sample_bool(0.8):
        typesetter.draw_rule(
            column.x, column.x + column.width * rng.choice((0.3, 0.3, 0.15, 1)), column.y - 0.6 * style.size
        )
    first_number, gap = rng.randint(1, 60), rng.choice((0, 0.3 * style.line_height))
    marker, marker_style = rng.choice(
        (("{}", style.scale(0.68)), ("{}", style.scale(0.68)), ("{}.", style), ("*)", style), ("({})", style))
    )
    indent, hanging_indent = rng.choice(((0, 0), (0, 0), (theme.indent, 0), (0, 1.3 * style.size)))
    if has_tab := typesetter.sample_bool(0.25):
        indent = hanging_indent = style.size * rng.uniform(2, 3.5)
    paragraph_format = ParagraphFormat(theme.alignment, [indent], hanging_indent)
    for number, line_count in enumerate(line_counts, first_number):
        typesetter.text.start_sentence()
        with typesetter.canvas.open_region("footnote"):
            prefix = [(marker.format(number), marker_style)]
            if has_tab and column.count_lines(style):
                typesetter.set_line(*prefix.pop(), column.inset(0))
            typesetter.set_paragraph(None, style, column, line_count, paragraph_format, prefix)
        column.y += gap


def draw_stamp(typesetter: Typesetter) -> None:
    """Draw a round or rectangular `stamp` region anywhere on the page, over whatever is there."""
    rng, canvas = typesetter.rng, typesetter.canvas
    radius = min(canvas.width, canvas.height) * rng.uniform(0.05, 0.11)
    x, y = rng.uniform(2 * radius, canvas.width - 2 * radius), rng.uniform(radius, canvas.height - radius)
    color = lighten_color(rng.choice(((0, 0, 0), (170, 30, 40), sample_color(rng))), rng.uniform(0, 0.45))
    style = TextStyle(
        typesetter.sample_family("sans", "serif").bold, radius * 0.3, 1.15, color, is_uppercase=True
    )
    with canvas.open_region("stamp"):
        if typesetter.sample_bool(0.6):
            for fraction in (1, 0.9)[: rng.randint(1, 2)]:
                canvas.draw_shape(build_arc((x, y), radius * fraction, 0, 2 * math.pi, 40), None, color, 1.3)
        else:
            canvas.draw_rectangle(
                (x - 1.3 * radius, y - 0.7 * radius, x + 1.3 * radius, y + 0.7 * radius), None, color, 1.5
            )
        typesetter.set_heading(
            None, style, Column(x - 0.75 * radius, y - 0.5 * radius, 1.5 * radius, y + radius), 3, "center"
        )
