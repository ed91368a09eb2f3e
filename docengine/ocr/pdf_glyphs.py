"""Extract the glyphs of a PDF page's text layer as arrays."""

import ctypes
from _ctypes import CFuncPtr
from dataclasses import dataclass, fields, replace
from functools import cached_property
from itertools import repeat
from typing import Any

import numpy as np
import pypdfium2.raw as pdfium_c

from docengine.documents.pdf import OpenPdfPage, bind_raw_function, get_address
from docengine.geometry.boxes import compute_box_centers, compute_box_sizes
from docengine.geometry.transform import Transform
from docengine.ocr.pdf_styles import TextStyle, read_styles

_LINE_END_HYPHEN = 2
"""The code that pdfium reports for a hyphen that breaks a word."""
_MAX_SPACE_CODE = 0x3000
_IS_SPACE = np.array([chr(code).isspace() for code in range(_MAX_SPACE_CODE + 2)])
_MEAN_GLYPH_EXTENT = 0.6
"""The longer side of a glyph's box, in units of the font size."""
_MIN_SPACE_GAP, _MAX_CHARACTER_GAP = 0.1, 0.3
"""Gaps between glyph boxes, in units of the font size. Between the two, the text layer's spaces decide."""

_OBJECT_SAMPLE_STRIDE = 8

_INDEX, _POINTER = ctypes.c_int, ctypes.c_void_p
_get_loose_box = bind_raw_function(pdfium_c.FPDFText_GetLooseCharBox, ctypes.c_int, _INDEX, _POINTER)
_get_text_object = bind_raw_function(pdfium_c.FPDFText_GetTextObject, ctypes.c_ssize_t, _INDEX)
_has_mapping_error = bind_raw_function(pdfium_c.FPDFText_HasUnicodeMapError, ctypes.c_int, _INDEX)


class _UncheckedFunction(CFuncPtr):
    """A C function without declared argument types, which halves the time of a call for each glyph."""

    _flags_ = ctypes.PYFUNCTYPE(None)._flags_
    _restype_ = ctypes.c_int


_get_code, _get_box, _get_origin = (
    ctypes.cast(function, _UncheckedFunction)
    for function in (
        pdfium_c.FPDFText_GetUnicode,
        pdfium_c.FPDFText_GetCharBox,
        pdfium_c.FPDFText_GetCharOrigin,
    )
)
_OUTPUT_BUFFER = (ctypes.c_double * 4096)()
_OUTPUT_POINTERS = [ctypes.byref(_OUTPUT_BUFFER, 8 * index) for index in range(len(_OUTPUT_BUFFER))]


@dataclass(frozen=True)
class Glyphs:
    """N glyphs of a text layer, without its spaces. Every array has N rows."""

    styles: list[TextStyle]
    style_indices: np.ndarray
    codes: np.ndarray
    """Unicode code points. A ligature has one row for each of its letters."""
    boxes: np.ndarray
    """(N, 4) in the table frame."""
    angles: np.ndarray
    """The writing direction in degrees, clockwise from left-to-right."""
    upright_boxes: np.ndarray
    """(N, 4) in the table frame rotated so that the glyph's writing direction is left-to-right."""
    character_indices: np.ndarray
    """Indices in pdfium's text page."""
    object_indices: np.ndarray
    is_word_start: np.ndarray
    has_mapping_error: np.ndarray
    """Whether the font has no Unicode mapping for the glyph, so that `codes` has its raw character code."""
    is_missing: np.ndarray
    """Whether its font is not embedded and no installed font has the glyph, so that it cannot be rendered."""

    def __len__(self) -> int:
        return len(self.codes)

    def __getitem__(self, selection: np.ndarray) -> "Glyphs":
        return Glyphs(self.styles, *(array[selection] for array in self._get_arrays()))

    def _get_arrays(self) -> list[np.ndarray]:
        return [getattr(self, field.name) for field in fields(self)[1:]]

    def concatenate(self, other: "Glyphs") -> "Glyphs":
        """Return these glyphs followed by `other`."""
        other = replace(other, style_indices=other.style_indices + len(self.styles))
        arrays = map(np.concatenate, zip(self._get_arrays(), other._get_arrays(), strict=True))
        return Glyphs(self.styles + other.styles, *arrays)

    @cached_property
    def font_sizes(self) -> np.ndarray:
        """(N,) in pixels of the table frame."""
        return self.get_style_values("font_size")

    def get_style_values(self, attribute: str) -> np.ndarray:
        """Return the (N,) values of an attribute of `TextStyle`."""
        return np.array([getattr(style, attribute) for style in self.styles])[self.style_indices]

    def drop(self, drop_mask: np.ndarray) -> "Glyphs":
        """Remove the glyphs of the (N,) `drop_mask`. Where they were, the remaining gap delimits words."""
        if not drop_mask.any():
            return self
        indices = np.flatnonzero(~drop_mask)
        remaining, has_space = self[indices], np.diff(self.is_word_start.cumsum()[indices]) > 0
        boxes, font_sizes = remaining.upright_boxes, remaining.font_sizes[1:]
        gaps = np.maximum(boxes[1:, 0] - boxes[:-1, 2], boxes[:-1, 0] - boxes[1:, 2]) / font_sizes
        is_new_row = abs(np.diff(compute_box_centers(boxes)[:, 1])) > 0.7 * font_sizes
        is_break = is_new_row | (gaps > np.where(has_space, _MIN_SPACE_GAP, _MAX_CHARACTER_GAP))
        remaining.is_word_start[1:] = np.where(np.diff(indices) > 1, is_break, has_space)
        remaining.is_word_start[:1] = True
        return remaining


def extract_glyphs(pdf_page: OpenPdfPage, page_size: tuple[int, int]) -> Glyphs:
    """Return the glyphs in pdfium's order, visible or not. `page_size` is that of the table frame."""
    handle, count = get_address(pdf_page.text_page.raw), pdf_page.text_page.count_chars()
    codes = _read_codes(pdf_page, count)
    is_space = _IS_SPACE[codes.clip(max=_MAX_SPACE_CODE + 1)]
    # TeX fonts have their ligatures at the codes of control characters, some of which are white space.
    for index in np.flatnonzero(is_space & (codes < ord(" "))).tolist():
        is_space[index] = _has_mapping_error(handle, index) != 1
    indices = np.flatnonzero(~is_space)
    to_page = pdf_page.compute_pixel_transform(*page_size)
    left, right, bottom, top = _read_doubles(_get_box, handle, indices.tolist(), 4)
    (x0, y0), (x1, y1) = (
        to_page.map_points(np.column_stack(corner)).T for corner in ((left, top), (right, bottom))
    )
    # Column-major, because most operations take one coordinate of all glyphs.
    boxes = np.array([np.fmin(x0, x1), np.fmin(y0, y1), np.fmax(x0, x1), np.fmax(y0, y1)]).T
    boxes[~np.isfinite(boxes)] = 0
    addresses = _read_object_addresses(
        handle, indices, may_interleave=bool(find_right_to_left_codes(codes).any())
    )
    # A run is a sequence of glyphs of one text object.
    is_run_start = np.diff(addresses, prepend=-1) != 0
    run_addresses, runs = addresses[is_run_start].tolist(), is_run_start.cumsum() - 1
    styles, run_styles = read_styles(handle, indices[is_run_start].tolist(), run_addresses, to_page)
    # Glyphs with the same style, code and width are the same glyph, so one of them is queried.
    keys = (
        (run_styles[runs] << 42)
        + (codes[indices].astype(int) << 21)
        + ((right - left) * 20).astype(int) % 2**21
    )
    _, samples, key_indices = np.unique(keys, return_index=True, return_inverse=True)
    has_mapping_error = (_call_for_indices(_has_mapping_error, handle, indices[samples]) == 1)[key_indices]
    is_hyphen = np.zeros(count, bool)
    is_hyphen[indices] = (codes[indices] == _LINE_END_HYPHEN) & ~has_mapping_error
    codes[is_hyphen] = ord("-")
    indices_by_address = {
        address: index for index, address in enumerate(pdf_page.objects.text_addresses.tolist())
    }
    glyphs = Glyphs(
        styles,
        run_styles[runs],
        codes[indices],
        boxes,
        angles=np.zeros(len(indices)),
        upright_boxes=boxes,
        character_indices=indices,
        object_indices=np.array([indices_by_address[address] for address in run_addresses], int)[runs],
        is_word_start=(is_space | is_hyphen)[indices - 1] | (np.arange(len(indices)) == 0),
        has_mapping_error=has_mapping_error,
        is_missing=np.zeros(len(indices), bool),
    )
    return _estimate_missing_boxes(_correct_font_sizes(glyphs), pdf_page, to_page)


def read_advance_geometry(
    pdf_page: OpenPdfPage, character_indices: np.ndarray, to_page: Transform
) -> tuple[np.ndarray, np.ndarray]:
    """Return the (N, 2) origins of characters, and (N, 4) boxes that span their advance and line height."""
    handle, indices = get_address(pdf_page.text_page.raw), character_indices.tolist()
    rectangles = np.zeros((len(indices), 4), np.float32)
    addresses = range(rectangles.ctypes.data, rectangles.ctypes.data + rectangles.nbytes, 16)
    sum(map(_get_loose_box, repeat(handle), indices, addresses))
    origins = to_page.map_points(_read_doubles(_get_origin, handle, indices, 2).T)
    return origins, to_page.map_boxes(rectangles.astype(float))


def find_overlapping_pairs(boxes: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the indices of the pairs of intersecting (N, 4) `boxes`, without building an (N, N) matrix."""
    order = np.argsort(boxes[:, 1], kind="stable")
    x0, y0, x1, y1 = np.ascontiguousarray(boxes[order].T)
    starts = np.arange(1, len(boxes) + 1)
    counts = np.maximum(np.searchsorted(y0, y1) - starts, 0)
    first = np.repeat(starts - 1, counts)
    second = np.arange(len(first)) + np.repeat(starts + counts - counts.cumsum(), counts)
    is_overlapping = (x0[first] < x1[second]) & (x0[second] < x1[first])
    return order[first[is_overlapping]], order[second[is_overlapping]]


def find_right_to_left_codes(codes: np.ndarray) -> np.ndarray:
    """Return an (N,) mask of the characters in the blocks of Hebrew, Arabic and related scripts."""
    return (
        ((codes >= 0x590) & (codes < 0x900))
        | ((codes >= 0xFB1D) & (codes < 0xFE00))
        | ((codes >= 0xFE70) & (codes < 0xFEFF))
    )


def _read_codes(pdf_page: OpenPdfPage, count: int) -> np.ndarray:
    """Return the (count,) code points of the text page."""
    buffer = np.zeros(2 * count + 1, np.uint16)
    pointer = buffer.ctypes.data_as(ctypes.POINTER(ctypes.c_ushort))
    # The bulk text omits control characters and splits characters into surrogates, which shifts the indices.
    is_aligned = pdfium_c.FPDFText_GetText(pdf_page.text_page, 0, count, pointer) == count + 1
    codes = buffer[:count].astype(np.uint32)
    is_aligned = is_aligned and not (codes >> 11 == 0xD800 >> 11).any()
    indices = np.flatnonzero(codes >= 0xFFFD) if is_aligned else np.arange(count)
    handle = ctypes.c_void_p(get_address(pdf_page.text_page.raw))
    codes[indices] = _call_for_indices(_get_code, handle, indices).clip(0, 0x10FFFF)
    return codes


def _read_object_addresses(handle: int, indices: np.ndarray, may_interleave: bool) -> np.ndarray:
    """Return each character's text object. Between two samples with one object, the rest is not queried."""
    if may_interleave:  # bidirectional reordering can split an object
        return _call_for_indices(_get_text_object, handle, indices)
    samples = _call_for_indices(_get_text_object, handle, indices[::_OBJECT_SAMPLE_STRIDE])
    addresses = samples.repeat(_OBJECT_SAMPLE_STRIDE)[: len(indices)]
    is_unknown = (np.diff(samples, append=0) != 0).repeat(_OBJECT_SAMPLE_STRIDE)[: len(indices)]
    addresses[is_unknown] = _call_for_indices(_get_text_object, handle, indices[is_unknown])
    return addresses


def _call_for_indices(function: Any, handle: object, indices: np.ndarray) -> np.ndarray:
    return np.fromiter(map(function, repeat(handle), indices.tolist()), np.int64, len(indices))


def _read_doubles(function: Any, handle: int, indices: list[int], output_count: int) -> np.ndarray:
    """Return the (output_count, N) outputs of a function of (text page, index, output pointers)."""
    outputs, batch_size = np.empty((output_count, len(indices))), len(_OUTPUT_BUFFER) // output_count
    pointers = [_OUTPUT_POINTERS[row * batch_size : (row + 1) * batch_size] for row in range(output_count)]
    buffer = np.frombuffer(_OUTPUT_BUFFER).reshape(output_count, batch_size)
    for start in range(0, len(indices), batch_size):
        batch = indices[start : start + batch_size]
        sum(map(function, repeat(ctypes.c_void_p.from_param(handle)), batch, *pointers))
        outputs[:, start : start + batch_size] = buffer[:, : len(batch)]
    return outputs


def _correct_font_sizes(glyphs: Glyphs) -> Glyphs:
    """Estimate the size of a Type 3 font from its glyphs, if its units make the stated size wrong."""
    total_extents = np.bincount(glyphs.style_indices, np.maximum(*compute_box_sizes(glyphs.boxes).T))
    estimates = total_extents / np.bincount(glyphs.style_indices) / _MEAN_GLYPH_EXTENT
    styles = [
        replace(style, font_size=estimate) if estimate > 6 * style.font_size else style
        for style, estimate in zip(glyphs.styles, estimates.tolist(), strict=True)
    ]
    return replace(glyphs, styles=styles)


def _estimate_missing_boxes(glyphs: Glyphs, pdf_page: OpenPdfPage, to_page: Transform) -> Glyphs:
    """Give the glyphs that no installed font has a box from the font's metrics, instead of an empty one."""
    is_missing = np.minimum(*compute_box_sizes(glyphs.boxes).T) < 0.01 * glyphs.font_sizes
    if not is_missing.any():
        return glyphs
    is_missing &= ~glyphs.get_style_values("is_embedded")
    is_missing[is_missing] = [chr(code).isprintable() for code in glyphs.codes[is_missing].tolist()]
    origins, advance_boxes = read_advance_geometry(pdf_page, glyphs.character_indices[is_missing], to_page)
    # In a vertical font, pdfium extends the box of a missing glyph to the left of its origin.
    is_upright = abs(glyphs.get_style_values("angle_degrees")[is_missing]) < 1
    advance_boxes[is_upright, 0] = origins[is_upright, 0]
    boxes = glyphs.boxes.copy()
    boxes[is_missing] = advance_boxes
    return replace(glyphs, boxes=boxes, upright_boxes=boxes, is_missing=is_missing)
