"""Rasterizes a canvas."""

import cv2
import numpy as np
from PIL import Image, ImageDraw

from docengine.synthesis.canvas import WHITE, Canvas, PlacedImage, PlacedWord


def render_canvas(canvas: Canvas, scale: float) -> np.ndarray:
    """Return the page as (H, W, 3) uint8 RGB, at `scale` pixels per point."""
    image = Image.new("RGB", (round(canvas.page_size[0] * scale), round(canvas.page_size[1] * scale)), WHITE)
    draw = ImageDraw.Draw(image)
    for graphic in canvas.graphics:
        if isinstance(graphic, PlacedImage):
            x0, y0, x1, y1 = (round(edge * scale) for edge in graphic.box)
            pixels = cv2.resize(graphic.pixels, (max(1, x1 - x0), max(1, y1 - y0)))
            image.paste(Image.fromarray(pixels), (x0, y0))
            continue
        points = [(x * scale, y * scale) for x, y in graphic.points]
        if graphic.fill:
            draw.polygon(points, graphic.fill)
        if graphic.stroke:
            draw.line(points, graphic.stroke, max(1, round(graphic.stroke_width * scale)))
    masks: dict[tuple, Image.Image] = {}
    for word in canvas.words:
        key = (word.glyphs, word.style, word.is_rotated)
        if (mask := masks.get(key)) is None:
            mask = masks[key] = _render_word(canvas, word, scale)
        left, top, right, bottom = (edge * scale for edge in word.box)
        origin = round((left + right - mask.width) / 2), round((top + bottom - mask.height) / 2)
        draw.bitmap(origin, mask, word.style.color)
    return np.asarray(image)


def _render_word(canvas: Canvas, word: PlacedWord, scale: float) -> Image.Image:
    style = word.style
    coverage = style.face.render_word(word.glyphs, style.tracking, canvas.measure_word(word.glyphs, style))
    if word.is_rotated:
        coverage = np.rot90(coverage)
    x0, y0, x1, y1 = word.box
    size = max(1, round((x1 - x0) * scale)), max(1, round((y1 - y0) * scale))
    return Image.fromarray(coverage).resize(size, Image.Resampling.HAMMING)
