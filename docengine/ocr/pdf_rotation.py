"""Detect a PDF page's rotation from the direction of its text layer."""

import numpy as np
import pypdfium2.raw as pdfium_c

from docengine.documents.file_access import get_verified_snapshot
from docengine.documents.pdf import OpenPdfPage, open_pdf_page
from docengine.documents.pdf_area import PdfArea
from docengine.geometry.boxes import compute_box_centers, compute_enclosing_box
from docengine.ocr.pdf_comparison import FULL_PAGE_FRACTION, compare_page, has_painted_text
from docengine.ocr.pdf_styles import read_object_angles
from docengine.ocr.pdf_words import PdfWords
from docengine.structures.page import Page

MARGIN_FRACTION = 0.12
"""The fraction of a page's side that contains running heads and page numbers."""
_MIN_CHARACTERS_FOR_ROTATION = 15
_MAX_STAMP_CHARACTERS = 1500
_MIN_STAMPED_SCAN_FRACTION = 0.55
"""A page with more image area than this, and less text than `_MAX_STAMP_CHARACTERS`, may be a scan."""
_SAMPLE_COUNT, _MIN_UPRIGHT_FRACTION = 32, 0.7
_MAX_AXIS_DEVIATION = 13.5
"""In degrees. Text that is further from an axis is diagonal."""


def detect_text_layer_rotation(page: Page) -> int | None:
    """Return the rotation in degrees, or None for a scan or a text layer with too little text."""
    if isinstance(page, PdfArea) or not has_painted_text(page):
        return None
    with open_pdf_page(get_verified_snapshot(page), page.page_index) as pdf_page:
        if _is_plainly_upright(pdf_page, page):
            return 0
    comparison = compare_page(page)
    if comparison.is_scan:
        return None
    return _detect_word_rotation(comparison.words, page) if comparison.words else 0


def _is_plainly_upright(pdf_page: OpenPdfPage, page: Page) -> bool:
    """Return whether the text is upright and a scan is unlikely. This saves most pages a rendering."""
    addresses = pdf_page.objects.text_addresses
    if not len(addresses) or pdf_page.objects.has_rotated_form:
        return False
    to_page = pdf_page.compute_pixel_transform(page.width, page.height)
    angles = read_object_angles(addresses[:: len(addresses) // _SAMPLE_COUNT + 1].tolist(), to_page)
    if (abs(angles) < _MAX_AXIS_DEVIATION).mean() < _MIN_UPRIGHT_FRACTION:
        return False
    if (image_fraction := pdf_page.compute_image_fraction()) < _MIN_STAMPED_SCAN_FRACTION:
        return True
    if pdf_page.text_page.count_chars() < _MAX_STAMP_CHARACTERS:
        return False
    # Some OCR programs hide their text layer under the scan.
    last_object = pdfium_c.FPDFPage_GetObject(
        pdf_page.page, pdfium_c.FPDFPage_CountObjects(pdf_page.page) - 1
    )
    is_text_last = pdfium_c.FPDFPageObj_GetType(last_object) == pdfium_c.FPDF_PAGEOBJ_TEXT
    return is_text_last or image_fraction < FULL_PAGE_FRACTION


def _detect_word_rotation(words: PdfWords, page: Page) -> int | None:
    # The angle of the style, because vertical writing does not rotate a page.
    angles = np.array([style.angle_degrees for style in words.styles])
    directions = np.round(angles / 90).astype(int)
    directions = np.where(abs(angles - 90 * directions) < _MAX_AXIS_DEVIATION, directions % 4, 4)
    character_counts = np.bincount(directions, words.glyph_counts, 5)[:4]
    if (quarter_turns := int(character_counts.argmax())) == 0 and character_counts[0]:
        return 0
    if character_counts.sum() < _MIN_CHARACTERS_FOR_ROTATION:
        return None
    text_box = compute_enclosing_box(words.boxes[directions == quarter_turns])
    left, top, right, bottom = text_box / ([page.width, page.height] * 2)
    if right < MARGIN_FRACTION or left > 1 - MARGIN_FRACTION:  # only a notice along the edge
        return 0
    # An upright running head or page number means that only the table on the page is rotated.
    upright_y = compute_box_centers(words.boxes[directions == 0])[:, 1] / page.height
    has_running_head = (
        (upright_y < min(top, MARGIN_FRACTION)) | (upright_y > max(bottom, 1 - MARGIN_FRACTION))
    ).any()
    return (
        0 if has_running_head or character_counts.max() < 0.6 * character_counts.sum() else 90 * quarter_turns
    )
