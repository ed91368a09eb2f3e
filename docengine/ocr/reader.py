"""Read the text that a viewer shows on a page: from its PDF text layer where possible, otherwise by OCR."""

from typing import NamedTuple

import numpy as np

from docengine.documents.pdf_area import PdfArea
from docengine.errors import UserError
from docengine.geometry.boxes import compute_box_sizes, compute_intersection_over_area, to_box_array
from docengine.ocr.line_splitting import replace_line_words
from docengine.ocr.orientation import detect_orientation
from docengine.ocr.pdf_comparison import PageComparison, compare_page, has_painted_text
from docengine.ocr.pdf_words import PdfWords
from docengine.ocr.recognition import recognize_page
from docengine.ocr.script_check import check_recognized_script
from docengine.ocr.tesseract import has_languages, require_languages
from docengine.ocr.text_layer import build_lines, sort_page_lines
from docengine.ocr.unreadable_words import recognize_unreadable_words
from docengine.structures.page import Page
from docengine.structures.text import TextLine, transform_lines

_MIN_AREA_LINE_CONFIDENCE = 0.5
"""An area can be a logo or a drawing that only resembles text."""
_MIN_REQUIRED_OCR_CHARACTERS = 100
"""From this count, a page whose text mostly needs OCR is not read without it."""


class PageText(NamedTuple):
    """The text of a page."""

    lines: list[TextLine]
    """In reading order, in the table frame."""
    warnings: tuple[str, ...] = ()
    """Messages for the user. They do not name the page, so that pages with one cause can be grouped."""
    is_complete: bool = True
    """False if a part of the page needs OCR, and Tesseract or its language is not installed."""


def read_page_text(page: Page, lang: str) -> list[TextLine]:
    """Return the lines of `read_page`."""
    return read_page(page, lang).lines


def read_page(page: Page, lang: str) -> PageText:
    """Read the visible text of `page`.

    Raises `PageError`, or `UserError` if most of the text needs OCR and Tesseract or `lang` is not installed.
    """
    if not page.is_pdf:
        return _read_scan(page, lang)
    # Without Tesseract, the comparison tells a scan, which is an error, from a picture.
    if not has_painted_text(page) and has_languages(lang):
        return _read_scan(page, lang)
    comparison = compare_page(page)
    warnings = tuple(
        f"The font {font} is not embedded, so its text may be blank or differ in page images, and get no "
        "regions. Embed the font, or install one for its script."
        for font in comparison.substituted_fonts
    )
    words = comparison.words
    try:
        if comparison.is_scan or len(comparison.unexplained_boxes) or (words and words.needs_ocr.any()):
            require_languages(lang)
    except UserError as error:
        if _requires_ocr(comparison):
            raise
        lines = sort_page_lines(page, *build_lines(words, page)[:2], []) if words else []
        return PageText(lines, (*warnings, f"Only the text layer was read. {error}"), is_complete=False)
    lines, angles, segments = build_lines(words, page) if words else ([], [], [])
    if words and words.needs_ocr.any():
        lines = recognize_unreadable_words(page, words, lines, segments, lang)
    area_texts = _recognize_areas(page, comparison, lang)
    areas = [_drop_text_layer_words(text.lines, words) if words else text.lines for text in area_texts]
    warnings += tuple(dict.fromkeys(warning for text in area_texts for warning in text.warnings))
    return PageText(sort_page_lines(page, lines, angles, areas), warnings)


def _read_scan(page: Page, lang: str) -> PageText:
    lines = recognize_page(page, lang)
    return PageText(lines, check_recognized_script(page, lines, lang))


def _requires_ocr(comparison: PageComparison) -> bool:
    """Return whether the page is mostly text that needs OCR, as opposed to born-digital text or a picture."""
    ocr_count, readable_count = comparison.unexplained_character_count, 0
    if words := comparison.words:
        ocr_count += words.glyph_counts[words.needs_ocr].sum()
        readable_count = words.glyph_counts[~words.needs_ocr].sum()
    return ocr_count > max(readable_count, _MIN_REQUIRED_OCR_CHARACTERS if readable_count else 0)


def _recognize_areas(page: Page, comparison: PageComparison, lang: str) -> list[PageText]:
    """Return the text of each area that the text layer does not explain, in the table frame."""
    if comparison.is_scan:
        whole_page = np.array([0, 0, page.width, page.height])
        area = PdfArea.from_box(page, whole_page, comparison.text_object_indices)
        # An upright result may have come from the text layer, whose direction is not that of the scan.
        is_oriented = page.rotation_degrees or page.skew_degrees
        return [_read_scan(area if is_oriented else detect_orientation(area, lang), lang)]
    areas = []
    for box in comparison.unexplained_boxes:
        area = PdfArea.from_box(page, box, comparison.text_object_indices)
        text = _read_scan(detect_orientation(area, lang), lang)
        lines = [line for line in text.lines if line.confidence >= _MIN_AREA_LINE_CONFIDENCE]
        areas.append(PageText(transform_lines(lines, area.to_whole_page), text.warnings))
    return areas


def _drop_text_layer_words(lines: list[TextLine], words: PdfWords) -> list[TextLine]:
    """Drop the OCR words that the text layer has too, such as those of annotations, which are rendered."""
    # A diagonal or much larger word is a watermark, and its box covers other text.
    layer_boxes = words.boxes[words.angles % 90 == 0]
    layer_sizes, remaining_lines = compute_box_sizes(layer_boxes).min(axis=1), []
    for line in lines:
        boxes = to_box_array([word.box for word in line.words])
        has_similar_size = layer_sizes < 2 * compute_box_sizes(boxes).min(axis=1).max()
        coverages = compute_intersection_over_area(boxes, layer_boxes[has_similar_size]).sum(axis=1)
        if new_words := [
            word for word, coverage in zip(line.words, coverages, strict=True) if coverage < 0.5
        ]:
            remaining_lines.append(replace_line_words(line, new_words))
    return remaining_lines
