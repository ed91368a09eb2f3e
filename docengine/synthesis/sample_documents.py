"""Writes the demo's documents: reports that are born digital or scanned, with their ground truth."""

import math
from dataclasses import dataclass, replace
from pathlib import Path
from random import Random
from typing import Literal

import numpy as np
from PIL import Image

from docengine.geometry.regions import Regions
from docengine.geometry.transform import Transform
from docengine.synthesis.canvas import Canvas, Point, TextStyle
from docengine.synthesis.column_flow import ColumnFlow
from docengine.synthesis.degradation import degrade_page
from docengine.synthesis.font_catalog import FontCatalog
from docengine.synthesis.generator import GENERATED_CLASSES, measure_regions
from docengine.synthesis.page_furniture import draw_footnotes, reserve_footnotes, sample_body_column
from docengine.synthesis.pdf import encode_pdf
from docengine.synthesis.rendering import render_canvas
from docengine.synthesis.theme import Theme, sample_theme
from docengine.synthesis.typesetter import Alignment, Column, Typesetter

type FileKind = Literal["digital", "jpg", "png", "scanned-pdf"]

SAMPLE_CLASSES = {
    "title": "The document's title, in large type on its first page.",
    "heading": "The heading of a section or subsection, with its number.",
    "paragraph": "One paragraph of running text, or the part of it that is in one column.",
    "list-item": "One item of a list, with its bullet or number.",
    "table": "A whole table, without its caption.",
    "figure": "A chart, diagram or photograph with its lettering, without its caption.",
    "caption": "The numbered text above or below a table or figure.",
    "footnote": "One note in small type, at the foot of the page or under a table or figure.",
    "page-header": "The running title at the top of the page.",
    "page-number": "The page's number, at its bottom.",
}
"""Descriptions by name. The names differ from the generator's, as a user's own would."""
_RENAMED_CLASSES = {
    "section-header": "heading",
    "text": "paragraph",
    "picture": "figure",
    "page-footer": "page-number",
}
_ELEMENT_WEIGHTS = {"paragraph": 3, "heading": 3, "list": 1, "table": 1.2, "figure": 1.2}
_DIGITAL_DPI = 150
"""Not the resolution of the tables' frame, so that the demo rescales its labels as it must a user's."""
_SCAN_DPI = 170


@dataclass(frozen=True)
class SamplePage:
    """A page's name and size, and its regions in those pixels. Labels index `SAMPLE_CLASSES`."""

    name: str
    width: int
    height: int
    regions: Regions


def write_document(
    directory: Path, stem: str, file_kind: FileKind, page_size: Point, page_count: int, rng: Random
) -> list[SamplePage]:
    """Write a PDF named `stem`, or a subdirectory of images. `page_size` is in points."""
    canvases = _draw_pages(rng, page_size, page_count)
    dpi = _DIGITAL_DPI if file_kind == "digital" else _SCAN_DPI
    width, height = (round(side * dpi / 72) for side in page_size)
    noise_rng = np.random.default_rng(rng.getrandbits(64))
    pages, scans = [], []
    for number, canvas in enumerate(canvases, 1):
        transform = Transform.from_scale(width / page_size[0], height / page_size[1])
        if file_kind != "digital":
            pixels, to_scan = degrade_page(render_canvas(canvas, dpi / 72), "scan", noise_rng)
            scans.append(Image.fromarray(pixels).convert("L"))
            transform = transform.compose_with(to_scan)
        name = (
            f"{stem}/{number:03}.{file_kind}" if file_kind in ("jpg", "png") else f"{stem}.pdf#page={number}"
        )
        pages.append(
            SamplePage(name, width, height, _relabel(measure_regions(canvas, transform, (width, height))))
        )
    if file_kind == "digital":
        (directory / f"{stem}.pdf").write_bytes(encode_pdf(canvases))
    elif file_kind == "scanned-pdf":
        options = {"resolution": dpi, "creationDate": None, "modDate": None}
        scans[0].save(directory / f"{stem}.pdf", "PDF", save_all=True, append_images=scans[1:], **options)
    else:
        (directory / stem).mkdir(exist_ok=True)
        for page, image in zip(pages, scans, strict=True):
            # Noise makes an 8-bit PNG large and slow to write, so it is reduced to 16 levels.
            stored = image.point(lambda level: level // 16 * 17) if file_kind == "png" else image
            stored.save(directory / page.name, dpi=(dpi, dpi), compress_level=1)
    return pages


def _draw_pages(rng: Random, page_size: Point, page_count: int) -> list[Canvas]:
    """Draw pages that share one theme and one running title."""
    fonts = FontCatalog.from_reportlab()
    typesetters = [Typesetter(Canvas(page_size), rng, fonts, "english") for _ in range(page_count)]
    theme = _sample_house_theme(typesetters[0])
    frame = sample_body_column(typesetters[0], 0.08, 0.12)
    column_count = 2 if page_size[0] > page_size[1] else rng.choice((1, 1, 2))
    running_title = typesetters[0].text.sample_phrase(3, 5, is_title_case=True)
    alignment: Alignment = rng.choice(("left", "center", "right"))
    for index, typesetter in enumerate(typesetters):
        body = frame.inset(0)
        if index:
            header = Column(body.x, body.y / 2, body.width, math.inf)
            typesetter.set_line(running_title, theme.small, header, alignment, "page-header")
        else:
            title_style = theme.headings[0]._replace(size=2.2 * theme.body.size)
            typesetter.set_heading("title", title_style, body, rng.randint(1, 2), theme.heading_alignment)
            body.y += 2 * theme.body.size
        footnotes = reserve_footnotes(typesetter, theme, body) if typesetter.sample_bool(0.4) else None
        flow = ColumnFlow(typesetter, theme, _ELEMENT_WEIGHTS)
        for column in body.split([1] * column_count, 2 * theme.body.size):
            flow.fill_column(column)
        if footnotes:
            draw_footnotes(typesetter, theme, *footnotes)
        footer = Column(frame.x, (frame.bottom + page_size[1] - theme.body.size) / 2, frame.width, math.inf)
        typesetter.set_line(str(index + 1), theme.body, footer, alignment, "page-footer")
    return [typesetter.canvas for typesetter in typesetters]


def _sample_house_theme(typesetter: Typesetter) -> Theme:
    """Draw a theme within one publisher's conventions: fonts, colors and alignment vary."""
    theme = sample_theme(typesetter, 10.5, ("serif", "sans"), indent_probability=0, leading=1.3)
    heading = TextStyle(theme.heading_family.bold, theme.body.size, color=theme.accent)
    return replace(
        theme,
        headings=tuple(heading.scale(factor) for factor in (1.45, 1.25, 1.15)),
        small=theme.body.scale(0.78),
        caption=theme.italic.scale(0.9),
        paragraph_gap=0.8 * theme.body.size,
    )


def _relabel(regions: Regions) -> Regions:
    """Map labels to `SAMPLE_CLASSES`, and drop the regions of other classes."""
    indices = {name: index for index, name in enumerate(SAMPLE_CLASSES)}
    mapping = np.array([indices.get(_RENAMED_CLASSES.get(name, name), -1) for name in GENERATED_CLASSES])
    return replace(regions, labels=mapping[regions.labels])[mapping[regions.labels] >= 0]
