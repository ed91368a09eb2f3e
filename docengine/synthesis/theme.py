"""The random typographic design of a printed document."""

import colorsys
from dataclasses import dataclass
from random import Random

from docengine.synthesis.canvas import BLACK, Color, TextStyle
from docengine.synthesis.fonts import FontFamily
from docengine.synthesis.typesetter import Alignment, Typesetter

_MAX_ACCENT_LUMA = 135
"""Text in a lighter color would be illegible on white."""


def sample_color(rng: Random, min_value: float = 0.35, max_value: float = 0.85) -> Color:
    """Draw a saturated color whose HSV value is in the given range. Blues are the most likely."""
    hue = rng.gauss(0.6, 0.06) if rng.random() < 0.4 else rng.random()
    red, green, blue = colorsys.hsv_to_rgb(hue % 1, rng.uniform(0.4, 1), rng.uniform(min_value, max_value))
    return round(255 * red), round(255 * green), round(255 * blue)


def lighten_color(color: Color, fraction: float) -> Color:
    """Mix `fraction` of white into `color`."""
    red, green, blue = (round(channel + (255 - channel) * fraction) for channel in color)
    return red, green, blue


@dataclass(frozen=True)
class Theme:
    """Text styles and spacing, in points."""

    family: FontFamily
    heading_family: FontFamily
    body: TextStyle
    headings: tuple[TextStyle, ...]
    """From the highest level down."""
    small: TextStyle
    caption: TextStyle
    accent: Color
    alignment: Alignment
    heading_alignment: Alignment
    indent: float
    paragraph_gap: float
    has_numbered_headings: bool

    @property
    def bold(self) -> TextStyle:
        """The body style in bold."""
        return self.body._replace(face=self.family.bold)

    @property
    def italic(self) -> TextStyle:
        """The body style in italics."""
        return self.body._replace(face=self.family.italic)

    @property
    def emphasis(self) -> list[TextStyle]:
        """The styles of emphasized words, links and footnote references inside a paragraph."""
        return [self.bold, self.italic, self.italic, self.body._replace(color=self.accent)]


def sample_theme(
    typesetter: Typesetter,
    size: float,
    categories: tuple[str, ...] = ("serif", "serif", "serif", "sans", "sans", "sans", "monospace"),
    indent_probability: float = 0.3,
    color_probability: float = 0.5,
    leading: float | None = None,
) -> Theme:
    """Draw a theme whose body text has `size` points, in a font of one of `categories`."""
    rng, sample_bool = typesetter.rng, typesetter.sample_bool
    family = typesetter.sample_family(*categories)
    heading_family = (
        family if sample_bool(0.55) else typesetter.sample_family("sans", "sans", "display", *categories)
    )
    accent = sample_color(rng) if sample_bool(color_probability) else BLACK
    while 0.3 * accent[0] + 0.6 * accent[1] > _MAX_ACCENT_LUMA:
        accent = sample_color(rng)
    leading = (
        leading
        or rng.choices((rng.uniform(1.1, 1.35), rng.uniform(1.35, 1.65), rng.uniform(1.7, 2.3)), (14, 5, 1))[
            0
        ]
    )
    leading += 0.25 * (typesetter.text.language in ("cjk", "arabic"))
    grey = rng.randint(20, 90) if sample_bool(0.15) else 0
    body = TextStyle(family.regular, size, leading, (grey, grey, grey))

    def sample_heading(scale: float) -> TextStyle:
        faces = heading_family.bold, heading_family.italic, heading_family.regular
        face = rng.choices(faces, (8, 2 if scale < 1.15 else 0.3, 2 if scale > 1.15 else 0.7))[0]
        is_plain = face is heading_family.regular and scale < 1.15
        is_uppercase = sample_bool(0.6 if is_plain else 0.2)
        return TextStyle(
            face,
            size * scale,
            rng.uniform(1.1, 1.3),
            accent if sample_bool(0.65) else body.color,
            rng.uniform(0.03, 0.15) if sample_bool(0.08) else 0,
            is_uppercase,
            (is_plain and not is_uppercase) or sample_bool(0.06),
        )

    small_family = rng.choice((family, family, heading_family))
    small = TextStyle(small_family.regular, size * rng.uniform(0.7, 0.9), rng.uniform(1.1, 1.3), body.color)
    caption = small._replace(
        face=rng.choice(small_family),
        size=size * rng.uniform(0.8, 1.05),
        color=rng.choice((accent, body.color)),
    )
    is_indented = sample_bool(indent_probability)
    has_gap = not is_indented or sample_bool(0.3)
    return Theme(
        family,
        heading_family,
        body,
        tuple(map(sample_heading, (rng.uniform(1.15, 1.9), rng.uniform(1, 1.3), rng.uniform(0.97, 1.05)))),
        small,
        caption,
        accent,
        "justify" if sample_bool(0.8 if is_indented else 0.45) else "left",
        "center" if sample_bool(0.15) else "left",
        size * rng.uniform(0.9, 3.2) if is_indented else 0,
        body.line_height * rng.choice((1, rng.uniform(0.35, 1.2))) if has_gap else 0,
        sample_bool(0.4),
    )
