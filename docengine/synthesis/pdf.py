"""Writes left-to-right canvases as a born-digital PDF, with real text and embedded fonts."""

import io
from collections.abc import Iterable
from functools import cache
from pathlib import Path

from PIL import Image
from reportlab.lib.utils import ImageReader
from reportlab.pdfbase import pdfmetrics, ttfonts
from reportlab.pdfgen.canvas import Canvas as PdfCanvas

from docengine.synthesis.canvas import Canvas, Color, PlacedImage, PlacedWord, Shape


def encode_pdf(canvases: Iterable[Canvas]) -> bytes:
    """Return a PDF with a page for each canvas. The fonts must be TrueType, or Type 1 with an AFM file."""
    pdf = PdfCanvas(io.BytesIO(), invariant=True)
    for canvas in canvases:
        pdf.setPageSize(canvas.page_size)
        height = canvas.page_size[1]
        for graphic in canvas.graphics:
            if isinstance(graphic, PlacedImage):
                x0, y0, x1, y1 = graphic.box
                pdf.drawImage(ImageReader(Image.fromarray(graphic.pixels)), x0, height - y1, x1 - x0, y1 - y0)
            else:
                _write_shape(pdf, graphic, height)
        for word in canvas.words:
            _write_word(pdf, canvas, word)
        pdf.showPage()
    return pdf.getpdfdata()


def _to_fractions(color: Color) -> list[float]:
    return [channel / 255 for channel in color]


def _write_shape(pdf: PdfCanvas, shape: Shape, page_height: float) -> None:
    path = pdf.beginPath()
    for index, (x, y) in enumerate(shape.points):
        (path.lineTo if index else path.moveTo)(x, page_height - y)
    if shape.fill:
        pdf.setFillColorRGB(*_to_fractions(shape.fill))
    if shape.stroke:
        pdf.setStrokeColorRGB(*_to_fractions(shape.stroke))
        pdf.setLineWidth(shape.stroke_width)
    pdf.drawPath(path, stroke=bool(shape.stroke), fill=bool(shape.fill))


def _write_word(pdf: PdfCanvas, canvas: Canvas, word: PlacedWord) -> None:
    style, (x0, y0, _, y1) = word.style, word.box
    font_name, metrics = _register_font(style.face.path), canvas.measure_word(word.glyphs, style)
    text = pdf.beginText()
    text.setFont(font_name, style.size)
    text.setFillColorRGB(*_to_fractions(style.color))
    # The layout used hinted advances and tracking, so the glyphs are spaced to the same width.
    width_difference = metrics.advance * style.size - pdfmetrics.stringWidth(
        word.glyphs, font_name, style.size
    )
    text.setCharSpace(width_difference / len(word.glyphs))
    left, top, height = metrics.left * style.size, metrics.top * style.size, canvas.page_size[1]
    if word.is_rotated:
        text.setTextTransform(0, 1, -1, 0, x0 - top, height - y1 - left)
    else:
        text.setTextOrigin(x0 - left, height - y0 + top)
    text.textOut(f"{word.glyphs} ")
    pdf.drawText(text)


@cache
def _register_font(path: Path) -> str:
    """Register the font file with ReportLab, and return its name there."""
    if path.suffix == ".ttf":
        pdfmetrics.registerFont(ttfonts.TTFont(path.stem, path))
    else:
        face = pdfmetrics.EmbeddedType1Face(str(path.with_suffix(".afm")), str(path))
        pdfmetrics.registerTypeFace(face)
        pdfmetrics.registerFont(pdfmetrics.Font(path.stem, face.name, "WinAnsiEncoding"))
    return path.stem
