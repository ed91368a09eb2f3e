"""Read the font, size, render mode and direction of the text objects of a PDF page."""

import ctypes
import math
import re
from dataclasses import dataclass
from itertools import repeat

import numpy as np
import pypdfium2.raw as pdfium_c

from docengine.documents.pdf import bind_raw_function
from docengine.geometry.transform import Transform

_BOLD_NAME_PATTERN = re.compile(r"bold|black|heavy|demi|cmbx|-bd|-medi$", re.IGNORECASE)
_ITALIC_NAME_PATTERN = re.compile(r"ital|obli|cmti|it$", re.IGNORECASE)
_SUBSET_PREFIX_PATTERN = re.compile(r"^[A-Z]{6}\+")
_ITALIC_FLAG, _BOLD_FLAG = 1 << 6, 1 << 18

_get_font = bind_raw_function(pdfium_c.FPDFTextObj_GetFont, ctypes.c_void_p)
_get_render_mode = bind_raw_function(pdfium_c.FPDFTextObj_GetTextRenderMode, ctypes.c_int)
_get_object_matrix = bind_raw_function(pdfium_c.FPDFPageObj_GetMatrix, ctypes.c_int, ctypes.c_void_p)
_get_font_size = bind_raw_function(pdfium_c.FPDFText_GetFontSize, ctypes.c_double, ctypes.c_int)
_get_matrix = bind_raw_function(pdfium_c.FPDFText_GetMatrix, ctypes.c_int, ctypes.c_int, ctypes.c_void_p)


@dataclass(frozen=True, eq=False)
class TextStyle:
    """The style of a text object. Equal styles of a page are one object."""

    font: str
    font_id: int
    """Distinguishes fonts with the same name, such as subsets with different Unicode mappings."""
    font_size: float
    """In pixels of the table frame."""
    is_bold: bool
    is_italic: bool
    is_embedded: bool
    is_invisible: bool
    """Whether its render mode paints nothing, as in the text layer that OCR programs add."""
    angle_degrees: float
    """The direction of its baseline in the table frame, clockwise from left-to-right."""


def has_painted_object(object_addresses: list[int]) -> bool:
    """Return whether any of the text objects has a render mode that paints."""
    modes = map(_get_render_mode, object_addresses)
    return any(mode != pdfium_c.FPDF_TEXTRENDERMODE_INVISIBLE for mode in modes)


def read_object_angles(object_addresses: list[int], to_page: Transform) -> np.ndarray:
    """Return the (N,) baseline directions of text objects in degrees, ignoring their form XObjects."""
    matrices = np.zeros((len(object_addresses), 6), np.float32)
    matrix_addresses = range(matrices.ctypes.data, matrices.ctypes.data + matrices.nbytes, 24)
    sum(map(_get_object_matrix, object_addresses, matrix_addresses))
    x, y = to_page.matrix[:2, :2] @ matrices[:, :2].T
    return np.degrees(np.arctan2(y, x))


def read_styles(
    text_page_address: int, character_indices: list[int], object_addresses: list[int], to_page: Transform
) -> tuple[list[TextStyle], np.ndarray]:
    """Return the distinct styles of N text objects, and the (N,) index of each object's style.

    `character_indices` has one character of each object. `to_page` maps PDF user space to the table frame.
    """
    matrices = np.zeros((len(character_indices), 6), np.float32)
    matrix_addresses = range(matrices.ctypes.data, matrices.ctypes.data + matrices.nbytes, 24)
    sum(map(_get_matrix, repeat(text_page_address), character_indices, matrix_addresses))
    # Many PDFs use a font size of 1, and scale the text with the matrix.
    sizes = np.array(list(map(_get_font_size, repeat(text_page_address), character_indices)))
    axes = (sizes[:, None] * matrices[:, :4]).reshape(-1, 2) @ to_page.matrix[:2, :2].T
    keys = zip(
        map(_get_font, object_addresses),
        map(_get_render_mode, object_addresses),
        *np.nan_to_num(axes).reshape(-1, 4).T.tolist(),
        strict=True,
    )
    indices_by_key: dict[tuple, int] = {}
    style_indices = np.array([indices_by_key.setdefault(key, len(indices_by_key)) for key in keys], int)
    return [_build_style(*key) for key in indices_by_key], style_indices


def _build_style(font_address: int, render_mode: int, *axes: float) -> TextStyle:
    font, name_buffer = ctypes.cast(font_address, pdfium_c.FPDF_FONT), ctypes.create_string_buffer(256)
    pdfium_c.FPDFFont_GetBaseFontName(font, name_buffer, len(name_buffer))
    name = _SUBSET_PREFIX_PATTERN.sub("", name_buffer.value.decode(errors="replace"))
    flags = max(pdfium_c.FPDFFont_GetFlags(font), 0)
    is_synthetic_bold = render_mode == pdfium_c.FPDF_TEXTRENDERMODE_FILL_STROKE
    return TextStyle(
        name,
        font_address,
        font_size=max(math.hypot(*axes[2:]), 1.0),
        is_bold=bool(_BOLD_NAME_PATTERN.search(name) or flags & _BOLD_FLAG or is_synthetic_bold),
        is_italic=bool(_ITALIC_NAME_PATTERN.search(name) or flags & _ITALIC_FLAG),
        is_embedded=pdfium_c.FPDFFont_GetIsEmbedded(font) == 1,
        is_invisible=render_mode == pdfium_c.FPDF_TEXTRENDERMODE_INVISIBLE,
        angle_degrees=math.degrees(math.atan2(axes[1], axes[0])),
    )
