"""Keep /ActualText out of the text layer. pdfium substitutes it for the glyphs, but no viewer shows it."""

import ctypes
from typing import Any, NamedTuple

import pypdfium2 as pdfium
import pypdfium2.raw as pdfium_c

_KEY = b"ActualText"
_count_marks = ctypes.cast(pdfium_c.FPDFPageObj_CountMarks, ctypes.PYFUNCTYPE(ctypes.c_int, ctypes.c_void_p))
_get_mark = ctypes.cast(
    pdfium_c.FPDFPageObj_GetMark, ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.c_void_p, ctypes.c_ulong)
)
_get_value_type = ctypes.cast(
    pdfium_c.FPDFPageObjMark_GetParamValueType,
    ctypes.PYFUNCTYPE(ctypes.c_int, ctypes.c_void_p, ctypes.c_char_p),
)


class ActualTextSpan(NamedTuple):
    """A marked-content sequence with /ActualText."""

    mark: Any
    value: bytes
    object_indices: list[int]

    @property
    def text(self) -> str:
        """The decoded `value`. Without a byte order mark, only ASCII is decoded."""
        encoding = "utf-16" if self.value.startswith((b"\xfe\xff", b"\xff\xfe")) else "utf-8-sig"
        return self.value.decode(encoding, "replace")


def find_actual_text_spans(text_addresses: list[int]) -> list[ActualTextSpan]:
    """Return the spans of the text objects. Their `object_indices` index `text_addresses`."""
    indices_by_mark: dict[int, list[int]] = {}
    for index, count in enumerate(map(_count_marks, text_addresses)):
        for mark_index in range(count):
            if _get_value_type(mark := _get_mark(text_addresses[index], mark_index), _KEY):
                indices_by_mark.setdefault(mark, []).append(index)
    marks = [ctypes.cast(address, pdfium_c.FPDF_PAGEOBJECTMARK) for address in indices_by_mark]
    return list(map(ActualTextSpan, marks, map(_read_value, marks), indices_by_mark.values()))


def load_glyph_text_page(
    page: pdfium.PdfPage, spans: list[ActualTextSpan], text_addresses: list[int]
) -> pdfium.PdfTextPage:
    """Load a text layer that has the glyphs of `spans` instead of their /ActualText."""
    objects = [
        ctypes.cast(text_addresses[span.object_indices[0]], pdfium_c.FPDF_PAGEOBJECT) for span in spans
    ]
    for span, text_object in zip(spans, objects, strict=True):
        pdfium_c.FPDFPageObjMark_RemoveParam(text_object, span.mark, _KEY)
    try:
        return page.get_textpage()
    finally:
        # Other pages can share a property dictionary.
        for span, text_object in zip(spans, objects, strict=True):
            value = (ctypes.c_ubyte * len(span.value)).from_buffer_copy(span.value)
            pdfium_c.FPDFPageObjMark_SetBlobParam(page.pdf, text_object, span.mark, _KEY, value, len(value))


def _read_value(mark: Any) -> bytes:
    length = ctypes.c_ulong()
    pdfium_c.FPDFPageObjMark_GetParamBlobValue(mark, _KEY, None, 0, length)
    buffer = (ctypes.c_ubyte * length.value)()
    pdfium_c.FPDFPageObjMark_GetParamBlobValue(mark, _KEY, buffer, len(buffer), length)
    return bytes(buffer)
