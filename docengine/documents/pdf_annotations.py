"""Expose the text of form fields and annotations, which is not part of a page's text layer."""

from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np
import pypdfium2 as pdfium
import pypdfium2.raw as pdfium_c

from docengine.documents.pdf import OpenPdfPage

_UNDRAWN_SUBTYPES = pdfium_c.FPDF_ANNOT_LINK, pdfium_c.FPDF_ANNOT_POPUP
_HIDDEN_FLAGS = pdfium_c.FPDF_ANNOT_FLAG_HIDDEN | pdfium_c.FPDF_ANNOT_FLAG_NOVIEW


def has_drawn_annotations(pdf_page: OpenPdfPage) -> bool:
    """Return whether the page has a form field or an annotation that a viewer may draw."""
    return any(_find_drawn_annotations(pdf_page.page))


@contextmanager
def open_flattened_copy(pdf_page: OpenPdfPage) -> Iterator[OpenPdfPage]:
    """Open a copy of the page whose annotations are page content, and whose text layer has only their text.

    `pdf_page` must have been rendered, because pdfium then generates missing appearance streams.
    """
    with pdfium.PdfDocument.new() as document:
        document.import_pages(pdf_page.page.pdf, [pdf_page.index])
        page = document[0]
        for index, is_drawn in reversed(list(enumerate(_find_drawn_annotations(page)))):
            if not is_drawn:
                pdfium_c.FPDFPage_RemoveAnnot(page, index)
        content_object_count = len(OpenPdfPage(page, 0).objects.text_addresses)
        pdfium_c.FPDFPage_Flatten(page, pdfium_c.FLAT_NORMALDISPLAY)
        page.close()
        copy = OpenPdfPage(document[0], 0)
        # Flattening appends to the content, so the annotations' objects are the last.
        with copy.hide_text_objects(np.s_[:content_object_count]):
            _ = copy.text_page
        yield copy


def _find_drawn_annotations(page: pdfium.PdfPage) -> Iterator[bool]:
    for index in range(pdfium_c.FPDFPage_GetAnnotCount(page)):
        annotation = pdfium_c.FPDFPage_GetAnnot(page, index)
        subtype, flags = pdfium_c.FPDFAnnot_GetSubtype(annotation), pdfium_c.FPDFAnnot_GetFlags(annotation)
        pdfium_c.FPDFPage_CloseAnnot(annotation)
        yield subtype not in _UNDRAWN_SUBTYPES and not flags & _HIDDEN_FLAGS
