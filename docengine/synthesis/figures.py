"""Charts, diagrams, photographs and logos, each drawn inside a given box."""

import math
from collections.abc import Callable
from functools import partial

import numpy as np

from docengine.synthesis.canvas import BLACK, WHITE, Box, Color, Point, TextStyle
from docengine.synthesis.images import create_photograph
from docengine.synthesis.theme import lighten_color, sample_color
from docengine.synthesis.typesetter import Column, Typesetter

_GRID_COLOR = (190, 190, 190)


def draw_raster(
    typesetter: Typesetter, create_image: Callable[..., np.ndarray], box: Box, **options: Color
) -> None:
    """Fill `box` with an image from one of the functions in `images`."""
    rng = np.random.default_rng(typesetter.rng.getrandbits(64))
    typesetter.canvas.draw_image(partial(create_image, rng, **options), box)


def draw_figure(typesetter: Typesetter, box: Box, size: float) -> None:
    """Draw a `picture` region of one or several panels, with lettering of about `size` points."""
    rng, canvas = typesetter.rng, typesetter.canvas
    x0, y0, x1, y1 = box
    style = TextStyle(
        typesetter.sample_family("sans", "sans", "serif").regular, size * rng.uniform(0.6, 0.95)
    )
    draw_panel = rng.choices(
        (_draw_chart, _draw_pie, _draw_diagram, _draw_map, _draw_photograph), (10, 1.5, 2.5, 1, 4)
    )[0]
    if min(x1 - x0, y1 - y0) < 9 * style.size:
        draw_panel = _draw_photograph
    is_grey = typesetter.sample_bool(0.3)
    palette = [
        lighten_color(BLACK, rng.uniform(0, 0.8)) if is_grey else sample_color(rng, 0.5, 1) for _ in range(6)
    ]
    with canvas.open_region("picture"):
        if draw_panel is not _draw_photograph and typesetter.sample_bool(0.4):
            fill = lighten_color(palette[5], 0.85) if typesetter.sample_bool(0.35) else None
            canvas.draw_rectangle(box, fill, rng.choice((BLACK, _GRID_COLOR)), rng.uniform(0.4, 1.2))
            x0, y0, x1, y1 = x0 + size, y0 + size, x1 - size, y1 - size
        column_count, row_count = (
            rng.randint(1, max(1, min(3, int(length / (15 * style.size)))))
            if typesetter.sample_bool(0.3)
            else 1
            for length in (x1 - x0, y1 - y0)
        )
        gap = size * rng.uniform(0.3, 1.5)
        width, height = (x1 - x0 + gap) / column_count, (y1 - y0 + gap) / row_count
        for row in range(row_count):
            for column in range(column_count):
                x, y = x0 + column * width, y0 + row * height
                draw_panel(typesetter, (x, y, x + width - gap, y + height - gap), style, palette)


def draw_logo(typesetter: Typesetter, x: float, y: float, height: float, max_width: float) -> None:
    """Draw an emblem, often with a name beside it, as a `picture` region whose top left is `x`, `y`."""
    rng, canvas = typesetter.rng, typesetter.canvas
    color = rng.choice((BLACK, sample_color(rng), sample_color(rng)))
    center = (x + height / 2, y + height / 2)
    with canvas.open_region("picture"):
        if typesetter.sample_bool(0.25):
            draw_raster(
                typesetter,
                create_photograph,
                (x, y, x + min(max_width, height * rng.uniform(0.8, 2.5)), y + height),
            )
            return
        for index, radius in enumerate((0.5, rng.uniform(0.3, 0.45), rng.uniform(0.1, 0.3))):
            points = build_arc(
                center, radius * height, rng.uniform(0, 6), 2 * math.pi, rng.choice((3, 4, 6, 24, 24))
            )
            canvas.draw_shape(points, WHITE if index == 1 else color)
        if max_width > 2.5 * height and typesetter.sample_bool(0.6):
            style = TextStyle(
                typesetter.sample_family("display", "sans").bold, height * rng.uniform(0.3, 0.55), 1, color
            )
            column = Column(
                x + 1.1 * height, y + (height - style.size) / 2, max_width - 1.1 * height, math.inf
            )
            typesetter.set_line(typesetter.text.sample_phrase(1, 2, True), style, column)


def build_arc(center: Point, radius: float, start: float, sweep: float, step_count: int = 24) -> list[Point]:
    """Return points on a circular arc. `start` and `sweep` are in radians."""
    angles = np.linspace(start, start + sweep, step_count + 1).tolist()
    return [(center[0] + radius * math.cos(angle), center[1] + radius * math.sin(angle)) for angle in angles]


def _set_label(typesetter: Typesetter, text: str, style: TextStyle, center: Point, width: float) -> None:
    column = Column(center[0] - width / 2, center[1] - style.size / 2, width, math.inf)
    typesetter.set_line(text, style, column, "center")


def _draw_photograph(typesetter: Typesetter, box: Box, style: TextStyle, palette: list[Color]) -> None:
    draw_raster(typesetter, create_photograph, box)


def _draw_legend(typesetter: Typesetter, box: Box, style: TextStyle, colors: list[Color]) -> Box:
    """Draw a legend at the right or the bottom of `box`, and return the part of `box` that is left."""
    x0, y0, x1, y1 = box
    size = style.size
    if typesetter.sample_bool(0.5):
        width, top = (
            (x1 - x0) * 0.22,
            y0 + max(0, y1 - y0 - 1.5 * size * len(colors)) * typesetter.rng.random(),
        )
        origins, remainder = (
            [(x1 - width, top + 1.5 * size * index) for index in range(len(colors))],
            (x0, y0, x1 - width - size, y1),
        )
    else:
        width = (x1 - x0) * 0.8 / len(colors)
        origins = [(x0 + 0.1 * (x1 - x0) + index * width, y1 - size) for index in range(len(colors))]
        remainder = (x0, y0, x1, y1 - 2 * size)
    for (x, y), color in zip(origins, colors, strict=True):
        typesetter.canvas.draw_rectangle((x, y + 0.1 * size, x + 0.8 * size, y + 0.8 * size), color)
        typesetter.set_line(
            typesetter.text.sample_phrase(1, 3), style, Column(x + 1.2 * size, y, width - 1.5 * size, y1)
        )
    return remainder


def _draw_chart(typesetter: Typesetter, box: Box, style: TextStyle, palette: list[Color]) -> None:
    rng, canvas, text, size = typesetter.rng, typesetter.canvas, typesetter.text, style.size
    colors = palette[: rng.randint(1, 4)]
    if typesetter.sample_bool(0.25):
        typesetter.set_line(
            text.sample_phrase(2, 7),
            style.scale(1.2),
            Column(box[0], box[1], box[2] - box[0], box[3]),
            "center",
        )
        box = (box[0], box[1] + 2 * size, box[2], box[3])
    x0, y0, x1, y1 = _draw_legend(typesetter, box, style, colors) if typesetter.sample_bool(0.6) else box
    if y1 - y0 > 12 * size and typesetter.sample_bool(0.5):
        canvas.draw_rotated_text(text.sample_phrase(1, 2)[:18], style, (x0 + size / 2, (y0 + y1) / 2))
        _set_label(typesetter, text.sample_phrase(1, 3), style, ((x0 + x1) / 2, y1 - size / 2), x1 - x0)
        x0, y1 = x0 + 1.5 * size, y1 - 1.6 * size
    kind = rng.choice(("bars", "bars", "stacks", "lines", "lines", "scatter", "horizontal bars"))
    label_width = (x1 - x0) * 0.25 if kind == "horizontal bars" else 2.6 * size
    x0, y0, y1 = x0 + label_width + 0.4 * size, y0 + size / 2, y1 - 1.5 * size
    width, height = x1 - x0, y1 - y0
    if typesetter.sample_bool(0.4):
        canvas.draw_rectangle((x0, y0, x1, y1), rng.choice((None, None, (215, 215, 215))), BLACK)
    canvas.draw_shape([(x0, y0), (x0, y1), (x1, y1)], stroke=rng.choice((BLACK, BLACK, _GRID_COLOR)))
    tick_count, step = (
        max(2, min(rng.randint(4, 14), int(height / (1.4 * size)))),
        rng.choice((1, 5, 10, 20, 100)),
    )
    has_grid = typesetter.sample_bool(0.5)
    for index in range(tick_count):
        y = y1 - height * index / (tick_count - 1)
        label = str(index * step)
        if kind == "horizontal bars":
            thickness = 0.3 * height / tick_count
            y, label = y1 - height * (index + 0.5) / tick_count, text.sample_phrase(1, 3)
            canvas.draw_rectangle(
                (x0, y - thickness, x0 + width * rng.uniform(0.05, 1), y + thickness), colors[0]
            )
        elif has_grid and index:
            canvas.draw_segment((x0, y), (x1, y), _GRID_COLOR)
        typesetter.set_line(
            label, style, Column(x0 - label_width - 0.4 * size, y - size / 2, label_width, y1), "right"
        )
    group_count, first_year = (
        max(2, min(rng.randint(3, 14), int(width / (2.8 * size)))),
        rng.choice((0, 1990, 2005)),
    )
    group_width = width / group_count
    for index in range(group_count):
        x = x0 + index * group_width
        _set_label(typesetter, str(first_year + index), style, (x + group_width / 2, y1 + size), group_width)
        bottom = y1
        for series, color in enumerate(colors if kind in ("bars", "stacks") else ()):
            if kind == "bars":
                bar_width = 0.7 * group_width / len(colors)
                left = x + 0.15 * group_width + series * bar_width
                canvas.draw_rectangle(
                    (left, y1 - height * rng.uniform(0.05, 0.95), left + bar_width, y1),
                    color,
                    BLACK if has_grid else None,
                )
            else:
                top = bottom - height * rng.uniform(0.2, 1) / len(colors)
                canvas.draw_rectangle((x + 0.2 * group_width, top, x + 0.8 * group_width, bottom), color)
                bottom = top
    point_count = rng.choice((group_count, 30, 60))
    for color in colors if kind in ("lines", "scatter") else ():
        walk = np.cumsum([rng.gauss(0, 0.5 / point_count**0.5) for _ in range(point_count)])
        values = (rng.uniform(0.2, 0.8) + walk * 0.6).clip(0.03, 0.97)
        points = list(
            zip(
                np.linspace(x0 + 2, x1 - 2, point_count).tolist(),
                (y1 - height * values).tolist(),
                strict=True,
            )
        )
        if kind == "lines":
            canvas.draw_shape(points, stroke=color, stroke_width=rng.uniform(0.5, 2))
        for x, y in points if kind == "scatter" or point_count < 15 else ():
            canvas.draw_rectangle((x - 1.4, y - 1.4, x + 1.4, y + 1.4), color)


def _draw_pie(typesetter: Typesetter, box: Box, style: TextStyle, palette: list[Color]) -> None:
    rng = typesetter.rng
    colors = palette[: rng.randint(3, 5)]
    x0, y0, x1, y1 = _draw_legend(typesetter, box, style, colors) if typesetter.sample_bool(0.7) else box
    center, radius = ((x0 + x1) / 2, (y0 + y1) / 2), max(4, min(x1 - x0, y1 - y0) / 2 - 2 * style.size)
    weights, start = [rng.uniform(0.2, 1) for _ in colors], rng.uniform(0, 6)
    for weight, color in zip(weights, colors, strict=True):
        sweep = 2 * math.pi * weight / sum(weights)
        typesetter.canvas.draw_shape([center, *build_arc(center, radius, start, sweep)], color)
        label_center = build_arc(center, radius + 1.3 * style.size, start, sweep, 2)[1]
        _set_label(typesetter, f"{weight / sum(weights):.0%}", style, label_center, 3 * style.size)
        start += sweep


def _draw_diagram(typesetter: Typesetter, box: Box, style: TextStyle, palette: list[Color]) -> None:
    rng, canvas = typesetter.rng, typesetter.canvas
    x0, y0, x1, y1 = box
    row_count = max(2, min(rng.randint(2, 6), int((y1 - y0) / (4 * style.size))))
    node_height = (y1 - y0) / row_count * rng.uniform(0.45, 0.75)
    parents: list[Point] = []
    for top in np.linspace(y0, y1 - node_height, row_count).tolist():
        nodes = Column(x0, top, x1 - x0, top + node_height).split([1] * rng.randint(1, 4), 2 * style.size)
        nodes = [node.inset(*[max(0, node.width - 18 * style.size) / 2] * 2) for node in nodes]
        fill = rng.choice((None, lighten_color(rng.choice(palette), 0.6)))
        for node in nodes:
            canvas.draw_rectangle((node.x, top, node.right, node.bottom), fill, BLACK, 0.8)
            if parents:
                canvas.draw_segment(rng.choice(parents), (node.x + node.width / 2, top), BLACK, 0.8)
            line_count = min(rng.randint(1, 3), node.count_lines(style))
            node.y += (node_height - line_count * style.line_height) / 2
            typesetter.set_heading(None, style, node.inset(2, 2), line_count, "center")
        parents = [(node.x + node.width / 2, node.bottom) for node in nodes]


def _draw_map(typesetter: Typesetter, box: Box, style: TextStyle, palette: list[Color]) -> None:
    rng = typesetter.rng
    x0, y0, x1, y1 = _draw_legend(typesetter, box, style, palette[:3]) if typesetter.sample_bool(0.5) else box
    radius, is_filled = min(x1 - x0, y1 - y0) * rng.uniform(0.1, 0.25), typesetter.sample_bool(0.7)
    for _ in range(rng.randint(10, 40)):
        center = rng.uniform(x0 + radius, x1 - radius), rng.uniform(y0 + radius, y1 - radius)
        points = [
            build_arc(center, radius * rng.uniform(0.5, 1), angle, 0, 1)[0]
            for angle in np.arange(0, 6.2, 0.45)
        ]
        fill = lighten_color(rng.choice(palette), 0.4) if is_filled else None
        typesetter.canvas.draw_shape([*points, points[0]], fill, BLACK)
        if typesetter.sample_bool(0.3):
            _set_label(typesetter, typesetter.text.sample_phrase(1, 1), style, center, 2 * radius)
