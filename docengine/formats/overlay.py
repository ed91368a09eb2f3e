"""Write an image of each page with its regions, their classes and their reading order drawn on it."""

from collections import deque
from collections.abc import Iterable
from functools import cache

import numpy as np
from PIL import ImageDraw, ImageFont

from docengine.formats.class_colors import compute_class_color
from docengine.formats.image_names import build_image_name
from docengine.formats.interfaces import FormatWriter, NamedPage, WriteContext
from docengine.formats.page_images import load_displayed_image, save_image
from docengine.geometry.polygons import box_to_polygon

_UNASSIGNED_COLOR = "#808080"
_FILL_ALPHA, _CAPTION_ALPHA = "22", "dd"
_PAGE_SIDES_PER_FONT_SIZE = 80
_MIN_FONT_SIZE = 10
_load_font = cache(ImageFont.load_default)


def _write_overlay(context: WriteContext, named_page: NamedPage) -> None:
    _, export_page = named_page
    image = load_displayed_image(export_page.page)
    draw = ImageDraw.Draw(image, "RGBA")
    font_size = max(_MIN_FONT_SIZE, min(image.size) // _PAGE_SIDES_PER_FONT_SIZE)
    colors = {name: compute_class_color(index) for index, name in enumerate(context.classes)}
    for block in export_page.blocks:
        color = colors.get(block.label or "", _UNASSIGNED_COLOR)
        for ring in block.polygon or box_to_polygon(np.array(block.box)):
            draw.polygon(ring, fill=color + _FILL_ALPHA)
            draw.line([*ring, *ring[:2]], fill=color, width=max(1, font_size // 7))
    font = _load_font(font_size)
    for block in export_page.blocks:
        if block.label is None or block.order is None:
            continue
        caption = f"{block.order} {' '.join(block.label.split())}"
        caption += "" if export_page.is_ground_truth else f" {block.score:.2f}"
        width, height = draw.textlength(caption, font) + 4, font_size + 3
        x, y = max(0, min(block.box[0], image.width - width)), max(0, block.box[1] - height)
        draw.rectangle((x, y, x + width, y + height), fill=colors[block.label] + _CAPTION_ALPHA)
        draw.text((x + 2, y), caption, fill="black", font=font)
    save_image(image, context.directory / build_image_name(export_page.page))


def _consume_pages(context: WriteContext, pages: Iterable[NamedPage]) -> None:
    deque(pages, maxlen=0)


WRITER = FormatWriter(_consume_pages, needs_text=True, write_images=_write_overlay, accepts_page_names=True)
