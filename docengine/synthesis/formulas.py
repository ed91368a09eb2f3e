"""Displayed mathematical formulas."""

from docengine.synthesis.canvas import TextStyle
from docengine.synthesis.typesetter import Column, Typesetter

FORMULA_HEIGHT = 2.8
"""The most that one row of a formula needs, in em."""
_VARIABLES = "xyzabcnkmtfpqEFPRTαβγθλμσφ"
_OPERATORS = "+++−−×·≤"


def draw_formula(typesetter: Typesetter, style: TextStyle, column: Column) -> None:
    """Draw a `formula` region of one to three rows, with its number if it has one, and advance `column`."""
    rng, canvas, size = typesetter.rng, typesetter.canvas, style.size
    family = typesetter.fonts.sample_family(rng, "math")
    italic, upright = (
        TextStyle(family.italic, size, color=style.color),
        TextStyle(family.regular, size, color=style.color),
    )
    width = column.width * rng.uniform(0.2, 0.7)
    left = column.x + rng.choice(((column.width - width) / 2, (column.width - width) / 2, 2 * size))
    is_tall = typesetter.sample_bool(0.6)
    row_height = size * (FORMULA_HEIGHT if is_tall else 1.5)

    def draw_symbol(text: str, symbol_style: TextStyle, x: float, baseline: float) -> float:
        canvas.draw_words([(text, symbol_style, x, baseline)])
        return x + canvas.measure_word(text, symbol_style).advance * symbol_style.size

    def draw_term(x: float, baseline: float) -> float:
        text = rng.choice(("{}", "{}", "{}{}", "{}({})", "2{}", "({}+{})")).format(
            *rng.choices(_VARIABLES, k=2)
        )
        x = draw_symbol(text, italic, x, baseline)
        if typesetter.sample_bool(0.5):
            x = draw_symbol(
                rng.choice("ijk20n"), italic.scale(0.7), x, baseline + rng.choice((0.2, -0.4)) * size
            )
        return x

    with canvas.open_region("formula"):
        for _ in range(min(rng.choice((1, 1, 1, 2, 3)), int(column.free_height / row_height))):
            baseline, x, operator = column.y + row_height / 2 + 0.3 * size, left, "="
            x = draw_term(x, baseline)
            while x < left + width - 3 * size or operator == "=":
                x = draw_symbol(operator, upright, x + 0.25 * size, baseline) + 0.25 * size
                operator = rng.choice(_OPERATORS)
                if is_tall and typesetter.sample_bool(0.4):
                    end_x = max(draw_term(x, baseline - 0.7 * size), draw_term(x, baseline + 0.7 * size))
                    canvas.draw_segment(
                        (x, baseline - 0.27 * size), (end_x, baseline - 0.27 * size), style.color
                    )
                    x = end_x
                    continue
                if is_tall and typesetter.sample_bool(0.3):
                    x = draw_symbol(rng.choice("∑∫∏["), upright.scale(1.7), x, baseline + 0.2 * size)
                x = draw_term(x, baseline)
            column.y += row_height
        if typesetter.sample_bool(0.6):
            number_column = Column(column.x, column.y - (row_height + size) / 2, column.width, column.bottom)
            typesetter.set_line(f"({rng.randint(1, 40)})", upright, number_column, "right")
