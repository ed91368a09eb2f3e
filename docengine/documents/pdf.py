"""Open and render PDF pages. pdfium is not thread-safe, so parallel work needs processes."""

import atexit
import ctypes
import math
import re
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import cached_property
from itertools import repeat
from typing import Any, NamedTuple

import cv2
import numpy as np
import pypdfium2 as pdfium
import pypdfium2.raw as pdfium_c

from docengine.documents.file_access import FileSnapshot, build_password_error, get_pdf_passwords
from docengine.documents.pdf_actual_text import ActualTextSpan, find_actual_text_spans, load_glyph_text_page
from docengine.documents.pdf_layers import hide_annotations_in_hidden_layers
from docengine.errors import PageError
from docengine.geometry.boxes import compute_box_areas
from docengine.geometry.transform import Transform

PDF_DPI = 144
"""The resolution of a PDF page's table frame."""
_MAX_PAGE_SIDE = 4096
"""Larger pages, such as posters, get a lower resolution."""
_PAGES_PER_REOPEN = 32
"""An open document retains everything that it has parsed, including scanned images."""
_XFA_PLACEHOLDER_PATTERN = re.compile(r"\s*Please wait|.*requires Adobe Reader", re.IGNORECASE | re.DOTALL)

PixelWindow = tuple[int, int, int, int]
"""x0, y0, x1, y1 of a part of a rendering."""


def bind_raw_function(function: Any, return_type: Any, *argument_types: Any) -> Any:
    """Rebind a pdfium function to take its handle and pointers as integers, which is fast with `map`."""
    return ctypes.cast(function, ctypes.PYFUNCTYPE(return_type, ctypes.c_void_p, *argument_types))


def get_address(handle: Any) -> int:
    """Return a pdfium handle as the integer that a function of `bind_raw_function` takes."""
    return ctypes.cast(handle, ctypes.c_void_p).value or 0


_get_page_object = bind_raw_function(pdfium_c.FPDFPage_GetObject, ctypes.c_void_p, ctypes.c_int)
_count_form_objects = bind_raw_function(pdfium_c.FPDFFormObj_CountObjects, ctypes.c_int)
_get_form_object = bind_raw_function(pdfium_c.FPDFFormObj_GetObject, ctypes.c_void_p, ctypes.c_ulong)
_get_object_type = bind_raw_function(pdfium_c.FPDFPageObj_GetType, ctypes.c_int)
_get_object_bounds = bind_raw_function(pdfium_c.FPDFPageObj_GetBounds, ctypes.c_int, *[ctypes.c_void_p] * 4)
_set_is_active = bind_raw_function(pdfium_c.FPDFPageObj_SetIsActive, ctypes.c_int, ctypes.c_int)


class PageObjects(NamedTuple):
    """The objects of a page, including those in form XObjects."""

    text_addresses: np.ndarray
    """(N,) the text objects in drawing order. An "object index" is an index into this array."""
    has_rotated_form: bool
    """Whether a form XObject has a matrix that changes the direction of its text."""
    images: list[tuple[int, float]]
    """The address of each image, and the factor by which its form XObjects scale its area."""


class OpenPdfPage:
    """A loaded pdfium page, with its index in the document."""

    def __init__(self, page: pdfium.PdfPage, index: int) -> None:
        self.page, self.index = page, index

    @cached_property
    def text_page(self) -> pdfium.PdfTextPage:
        """The page's text layer, without /ActualText."""
        return load_glyph_text_page(self.page, self.actual_text_spans, self.objects.text_addresses.tolist())

    @cached_property
    def actual_text_spans(self) -> list[ActualTextSpan]:
        """The page's marked content with /ActualText."""
        return find_actual_text_spans(self.objects.text_addresses.tolist())

    @cached_property
    def objects(self) -> PageObjects:
        """The page's text objects and images."""
        text_addresses, images, has_rotated_form = [], [], False
        count = pdfium_c.FPDFPage_CountObjects(self.page)
        pending = [(map(_get_page_object, repeat(get_address(self.page.raw)), range(count)), 1.0)]
        while pending:
            addresses, scale = pending[-1]
            for address in addresses:
                if (object_type := _get_object_type(address)) == pdfium_c.FPDF_PAGEOBJ_TEXT:
                    text_addresses.append(address)
                elif object_type == pdfium_c.FPDF_PAGEOBJ_FORM:
                    matrix = pdfium_c.FS_MATRIX()
                    pdfium_c.FPDFPageObj_GetMatrix(ctypes.cast(address, pdfium_c.FPDF_PAGEOBJECT), matrix)
                    has_rotated_form |= matrix.a <= 0 or matrix.b != 0
                    children = map(_get_form_object, repeat(address), range(_count_form_objects(address)))
                    pending.append((children, scale * abs(matrix.a * matrix.d - matrix.b * matrix.c)))
                    break
                elif object_type == pdfium_c.FPDF_PAGEOBJ_IMAGE:
                    images.append((address, scale))
            else:
                pending.pop()
        return PageObjects(np.array(text_addresses, np.int64), has_rotated_form, images)

    def compute_image_fraction(self) -> float:
        """Return the total area of the page's images, as a fraction of the page's area."""
        if not self.objects.images:
            return 0.0
        addresses, scales = zip(*self.objects.images, strict=True)
        area = float(compute_box_areas(_read_object_boxes(list(addresses))) @ scales)
        return area / max(math.prod(self.page.get_size()), 1)

    def read_text_object_boxes(self, object_indices: np.ndarray) -> np.ndarray:
        """Return the (N, 4) boxes of text objects, each in the space of its page or form XObject."""
        return _read_object_boxes(self.objects.text_addresses[object_indices].tolist())

    def transform_text_objects(self, object_indices: np.ndarray, matrices: np.ndarray) -> None:
        """Apply (N, 6) PDF matrices to text objects, and reload the text layer.

        The page stays modified until `close_cached_document` is called.
        """
        for address, matrix in zip(
            self.objects.text_addresses[object_indices].tolist(), matrices, strict=True
        ):
            pdfium_c.FPDFPageObj_Transform(ctypes.cast(address, pdfium_c.FPDF_PAGEOBJECT), *matrix)
        self.text_page.close()
        del self.text_page

    @contextmanager
    def hide_text_objects(self, object_indices: np.ndarray | slice) -> Iterator[None]:
        """Omit the given text objects from renderings in the block."""
        addresses = self.objects.text_addresses[object_indices].tolist()
        sum(map(_set_is_active, addresses, repeat(False)))
        try:
            yield
        finally:
            sum(map(_set_is_active, addresses, repeat(True)))

    def render_image(
        self, size: tuple[int, int], window: PixelWindow | None = None, *, grey: bool
    ) -> np.ndarray:
        """Render the page at `size` (width, height), and return it or its `window` as uint8 RGB or grey."""
        pixels = self._render_bitmap(size, window or (0, 0, *size), pdfium_c.FPDFBitmap_BGR, True)
        return cv2.cvtColor(pixels, cv2.COLOR_BGR2GRAY if grey else cv2.COLOR_BGR2RGB)

    def render_draft(self, size: tuple[int, int], *, with_annotations: bool = True) -> np.ndarray:
        """Render the page as (H, W) uint8 in half the time, with glyphs aligned to whole pixels."""
        return self._render_bitmap(size, (0, 0, *size), pdfium_c.FPDFBitmap_Gray, with_annotations)[..., 0]

    def _render_bitmap(
        self, size: tuple[int, int], window: PixelWindow, pixel_format: int, with_annotations: bool
    ) -> np.ndarray:
        x0, y0, x1, y1 = window
        pixels = np.full(
            (y1 - y0, x1 - x0, 1 if pixel_format == pdfium_c.FPDFBitmap_Gray else 3), 255, np.uint8
        )
        bitmap = pdfium_c.FPDFBitmap_CreateEx(
            x1 - x0, y1 - y0, pixel_format, pixels.ctypes.data, pixels.strides[0]
        )
        render_arguments = (bitmap, self.page, -x0, -y0, *size, 0, pdfium_c.FPDF_ANNOT * with_annotations)
        pdfium_c.FPDF_RenderPageBitmap(*render_arguments)
        if with_annotations and self.page.formenv:
            pdfium_c.FPDF_FFLDraw(self.page.formenv, *render_arguments)
        pdfium_c.FPDFBitmap_Destroy(bitmap)
        return pixels

    def compute_pixel_transform(self, width: int, height: int) -> Transform:
        """Return the transform from PDF user space to a rendering of `width` by `height` pixels."""
        # pdfium maps three corners, so that /Rotate and /CropBox apply exactly as in rendering.
        x, y = ctypes.c_double(), ctypes.c_double()
        corners = []
        for corner in ((0, 0), (width, 0), (0, height)):
            pdfium_c.FPDF_DeviceToPage(self.page, 0, 0, width, height, 0, *corner, x, y)
            corners.append((x.value, y.value, 1))
        origin, top_right, bottom_left = np.array(corners)
        axes = [(top_right - origin) / width, (bottom_left - origin) / height, origin]
        return Transform(np.column_stack(axes)).inverse


class _DocumentCache:
    """The most recently used document and page, kept open because parsing costs as much as rendering."""

    def __init__(self) -> None:
        self._key: object = None
        self._document: pdfium.PdfDocument | None = None
        self._page: OpenPdfPage | None = None

    def get_document(self, snapshot: FileSnapshot, page_index: int = 0) -> pdfium.PdfDocument:
        key = snapshot, page_index // _PAGES_PER_REOPEN, get_pdf_passwords()
        if self._document is None or key != self._key:
            self.close()
            self._key, self._document = key, _reject_dynamic_xfa(_open_document(snapshot.path))
            self._document.init_forms()
        return self._document

    def get_page(self, snapshot: FileSnapshot, page_index: int) -> OpenPdfPage:
        document = self.get_document(snapshot, page_index)
        if self._page is None or self._page.index != page_index:
            if self._page is not None:
                self._page.page.close()
            self._page, page = None, document[page_index]
            hide_annotations_in_hidden_layers(page, page_index)
            self._page = OpenPdfPage(page, page_index)
        return self._page

    def close(self) -> None:
        if self._document is not None:
            self._document.close()
        self._document = self._page = None


_document_cache = _DocumentCache()
atexit.register(_document_cache.close)


@contextmanager
def open_pdf_page(snapshot: FileSnapshot, page_index: int) -> Iterator[OpenPdfPage]:
    """Open a page, which is valid until another is opened. pdfium errors in the block become `PageError`."""
    with _convert_pdfium_errors():
        yield _document_cache.get_page(snapshot, page_index)


def read_pdf_page_sizes(snapshot: FileSnapshot) -> dict[int, tuple[int, int]]:
    """Return each page's width and height in the table frame, by page index."""
    with _convert_pdfium_errors():
        document = _document_cache.get_document(snapshot)
        return {index: _compute_pixel_size(*document.get_page_size(index)) for index in range(len(document))}


def render_pdf_page(
    snapshot: FileSnapshot, page_index: int, width: int, height: int, *, grey: bool
) -> np.ndarray:
    """Render a page as uint8 RGB or grey. The size is exact; pypdfium2's `render` rounds it up."""
    with open_pdf_page(snapshot, page_index) as pdf_page:
        return pdf_page.render_image((width, height), grey=grey)


def close_cached_document() -> None:
    """Close the open document, so that changes to its objects do not affect later reads."""
    _document_cache.close()


def _read_object_boxes(addresses: list[int]) -> np.ndarray:
    sides = np.zeros((4, len(addresses)), np.float32)
    pointers = [range(side.ctypes.data, side.ctypes.data + side.nbytes, side.itemsize) for side in sides]
    sum(map(_get_object_bounds, addresses, *pointers))
    return sides.T.astype(float)


def _open_document(path: str) -> pdfium.PdfDocument:
    try:
        return pdfium.PdfDocument(path)
    except pdfium.PdfiumError as error:
        if error.err_code != pdfium_c.FPDF_ERR_PASSWORD:
            raise
    for password in get_pdf_passwords():
        with suppress(pdfium.PdfiumError, UnicodeError):
            return pdfium.PdfDocument(path, password)
    raise build_password_error()


def _reject_dynamic_xfa(document: pdfium.PdfDocument) -> pdfium.PdfDocument:
    """Return `document`, or close it and raise `PageError` if its pages are an XFA form's placeholder."""
    form_type = document.get_formtype()
    is_dynamic = form_type == pdfium_c.FORMTYPE_XFA_FULL
    if form_type == pdfium_c.FORMTYPE_XFA_FOREGROUND and len(document) == 1:
        # Some producers omit /NeedsRendering, from which pdfium derives the form type.
        is_dynamic = bool(_XFA_PLACEHOLDER_PATTERN.match(document[0].get_textpage().get_text_range()))
    if is_dynamic:
        document.close()
        raise PageError(
            "a dynamic XFA form, whose PDF pages are only a placeholder: "
            "print it to PDF from a viewer that supports XFA, such as Adobe Acrobat or Firefox"
        )
    return document


@contextmanager
def _convert_pdfium_errors() -> Iterator[None]:
    try:
        yield
    except pdfium.PdfiumError as error:
        _document_cache.close()
        raise PageError(f"unreadable PDF: {error}") from error


def _compute_pixel_size(width_points: float, height_points: float) -> tuple[int, int]:
    scale = min(PDF_DPI / 72, _MAX_PAGE_SIDE / max(width_points, height_points, 1))
    return max(1, round(width_points * scale)), max(1, round(height_points * scale))
