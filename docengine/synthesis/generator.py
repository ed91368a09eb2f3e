"""Generates labelled pages of every genre, script and medium, each from its own seed."""

from collections.abc import Callable
from dataclasses import dataclass
from random import Random
from typing import NamedTuple

import numpy as np

from docengine.geometry.boxes import clip_boxes, compute_box_areas, compute_enclosing_boxes, to_box_array
from docengine.geometry.regions import Regions
from docengine.geometry.transform import Transform
from docengine.synthesis.canvas import Canvas, Point, WritingMode
from docengine.synthesis.degradation import Medium, degrade_page
from docengine.synthesis.font_catalog import FontCatalog
from docengine.synthesis.genres import business, early_print, manuscripts, newspapers, publications
from docengine.synthesis.rendering import render_canvas
from docengine.synthesis.typesetter import Typesetter

GENERATED_CLASSES = (
    *("text", "title", "section-header", "list-item", "caption", "footnote", "formula"),
    *("page-header", "page-footer", "table", "picture"),
    *("marginalia", "catchword", "signature-mark", "field-name", "field-value"),
    *("drop-capital", "stamp", "table-cell", "separator"),
)
"""DocLayNet's eleven classes, then those of historical pages and forms, then those that overlap others."""
_MEDIA: tuple[Medium, ...] = ("digital", "scan", "photocopy", "aged")
_LANGUAGES = {"english": 55, "latin": 30, "cyrillic": 3, "arabic": 3, "hebrew": 2, "cjk": 7}
_LONG_SIDE_POINTS = 820


class Genre(NamedTuple):
    """A kind of document, and how often it comes in each page shape and medium."""

    draw_page: Callable[[Typesetter], None]
    portrait_weight: float
    landscape_weight: float
    medium_weights: tuple[float, float, float, float]
    """Of digital, scan, photocopy and aged."""
    max_padding: float = 0
    """The most points by which its labels are looser than the ink."""


GENRES = {
    "report": Genre(publications.draw_report, 32, 25, (16, 2, 1.5, 0.5)),
    "article": Genre(publications.draw_article, 13, 0, (16, 2, 1.5, 0.5)),
    "book": Genre(publications.draw_book, 6, 2, (3, 3, 1, 3)),
    "slide": Genre(publications.draw_slide, 0, 45, (1, 0, 0, 0)),
    "newspaper": Genre(newspapers.draw_newspaper, 10, 2, (1.5, 3, 3, 3)),
    "letter": Genre(business.draw_letter, 4, 0, (3, 3, 3, 1)),
    "form": Genre(business.draw_form, 10, 10, (2.5, 2, 5, 0.5)),
    "receipt": Genre(business.draw_receipt, 2.5, 0, (0.5, 6, 2, 2)),
    "early print": Genre(early_print.draw_early_print, 12, 0, (0, 0.5, 1, 8), 4),
    "manuscript": Genre(manuscripts.draw_manuscript, 10, 14, (0, 0, 0.2, 9), 6),
}


@dataclass(frozen=True)
class GeneratedPage:
    """An image with its ground truth. Boxes are in the image's pixels."""

    pixels: np.ndarray
    """(H, W, 3) uint8 RGB."""
    regions: Regions
    """In reading order, with `texts`. Labels index `GENERATED_CLASSES`."""
    line_boxes: np.ndarray
    """(N, 4): every text line."""
    genre: str


def generate_page(
    seed: int, fonts: FontCatalog, size: tuple[int, int], genre_name: str | None = None
) -> GeneratedPage:
    """Generate a page of `size` pixels (width, height). The same arguments give the same page."""
    rng = Random(seed)
    is_landscape = size[0] > size[1]
    weights = [genre.landscape_weight if is_landscape else genre.portrait_weight for genre in GENRES.values()]
    genre_name = genre_name or rng.choices(list(GENRES), weights)[0]
    genre, scale = GENRES[genre_name], max(size) / _LONG_SIDE_POINTS
    canvas = _draw_canvas(rng, fonts, genre_name, (size[0] / scale, size[1] / scale))
    (medium,) = rng.choices(_MEDIA, genre.medium_weights)
    pixels, to_scan = degrade_page(render_canvas(canvas, scale), medium, np.random.default_rng(seed))
    transform = Transform.from_scale(scale, scale).compose_with(to_scan)
    regions = measure_regions(
        canvas, transform, size, rng.uniform(0, genre.max_padding) * rng.random() * scale
    )
    line_boxes = transform.map_boxes(to_box_array([line.box for line in canvas.lines]))
    return GeneratedPage(pixels, regions, clip_boxes(line_boxes, *size), genre_name)


def measure_regions(canvas: Canvas, transform: Transform, size: Point, padding: float = 0) -> Regions:
    """Return the canvas's regions, mapped by `transform` into an image of `size` and grown by `padding`."""
    parts = to_box_array([part for region in canvas.regions for part in region.parts])
    region_indices = np.repeat(
        np.arange(len(canvas.regions)), [len(region.parts) for region in canvas.regions]
    )
    boxes = compute_enclosing_boxes(transform.map_boxes(parts), region_indices, len(canvas.regions))
    boxes = clip_boxes(boxes + padding * np.array([-1, -1, 1, 1]), *size)
    labels = np.array([GENERATED_CLASSES.index(region.label) for region in canvas.regions], np.int64)
    texts = np.array([region.text for region in canvas.regions], object)
    return Regions(boxes, labels, np.ones(len(boxes)), texts=texts)[compute_box_areas(boxes) > 0]


def _draw_canvas(rng: Random, fonts: FontCatalog, genre_name: str, page_size: Point) -> Canvas:
    language = rng.choices(list(_LANGUAGES), list(_LANGUAGES.values()))[0]
    if genre_name in ("early print", "manuscript") and rng.random() < 0.9:
        language = "latin"
    writing_mode: WritingMode = "right-to-left" if language in ("arabic", "hebrew") else "left-to-right"
    if (
        language == "cjk"
        and genre_name in ("book", "newspaper", "early print", "manuscript")
        and rng.random() < 0.7
    ):
        writing_mode = "vertical"
    canvas = Canvas(page_size, writing_mode)
    GENRES[genre_name].draw_page(Typesetter(canvas, rng, fonts, language))
    return canvas
