"""Compare a PDF page's text layer with its rendering: which text is shown, and what else needs OCR."""

from dataclasses import dataclass
from functools import lru_cache

import cv2
import numpy as np

from docengine.documents.file_access import FileSnapshot, get_verified_snapshot
from docengine.documents.pdf import OpenPdfPage, close_cached_document, open_pdf_page
from docengine.documents.pdf_annotations import has_drawn_annotations, open_flattened_copy
from docengine.geometry.boxes import compute_box_areas
from docengine.ocr.pdf_clusters import apply_actual_text, discard_long_mappings
from docengine.ocr.pdf_directions import orient_glyphs
from docengine.ocr.pdf_glyphs import Glyphs, extract_glyphs
from docengine.ocr.pdf_styles import has_painted_object
from docengine.ocr.pdf_unicode import (
    compose_accents,
    correct_math_symbols,
    drop_overprinted_glyphs,
    find_cjk_codes,
    reorder_ligatures,
)
from docengine.ocr.pdf_visibility import (
    DRAFT_OFFSET,
    find_changed_boxes,
    find_overlapping_glyphs,
    find_reproduced_boxes,
    find_visible_glyphs,
)
from docengine.ocr.pdf_words import PdfWords, build_words
from docengine.ocr.text_areas import TextAreas, find_text_areas
from docengine.structures.page import WORKING_SIDE, Page

_RENDERING_SCALE = 0.76
"""Relative to the table frame. A4 gets a long side of `WORKING_SIDE`, as do smaller pages."""
_OFF_PAGE_MATRIX = 1, 0, 0, 1, 0, 1e5
_SHEAR = 0.002
_DUPLICATE_RANGE = 5
"""pdfium omits a text object that repeats one of this many predecessors."""
_MIN_SCAN_CHARACTERS = 100
_MIN_SCAN_IMAGE_FRACTION, FULL_PAGE_FRACTION = 0.45, 0.9
_BLOCK_ELEMENTS = 0x2580, 0x25FF
"""The range of the Unicode blocks and shapes, with which text can be blacked out."""


@dataclass(frozen=True)
class PageComparison:
    """The result of comparing a page's text layer with its rendering."""

    words: PdfWords | None
    """The visible words, including those of annotations and form fields, or None if there are none."""
    text_object_indices: tuple[int, ...]
    """The text objects to omit from a rendering for OCR, because `words` has their text."""
    unexplained_boxes: np.ndarray
    """(N, 4) the areas that look like text without being in `words`, in the table frame."""
    unexplained_character_count: int
    """An estimate of the characters that the page shows and `words` lacks."""
    is_scan: bool
    """Whether the text layer explains so little that the whole page needs OCR."""
    substituted_fonts: tuple[str, ...]
    """The fonts that are not embedded, and whose glyphs depend on the fonts of the machine."""


def has_painted_text(page: Page) -> bool:
    """Return whether a PDF page can have visible text, unlike a plain scan or one with an OCR layer."""
    with open_pdf_page(get_verified_snapshot(page), page.page_index) as pdf_page:
        return has_painted_object(pdf_page.objects.text_addresses.tolist()) or has_drawn_annotations(pdf_page)


def compare_page(page: Page) -> PageComparison:
    """Compare a PDF page. The result is independent of the page's orientation. Raises `PageError`."""
    page_size, working_side = (page.width, page.height), WORKING_SIDE * page.magnification
    return _compare_page(get_verified_snapshot(page), page.page_index, page_size, working_side)


@lru_cache(maxsize=1)
def _compare_page(
    snapshot: FileSnapshot, page_index: int, page_size: tuple[int, int], working_side: float
) -> PageComparison:
    zoom = max(_RENDERING_SCALE, working_side / max(page_size))
    size = max(round(zoom * page_size[0]), 1), max(round(zoom * page_size[1]), 1)
    with open_pdf_page(snapshot, page_index) as pdf_page:
        grey = pdf_page.render_draft(size)
        with pdf_page.hide_text_objects(np.s_[:]):
            background = pdf_page.render_draft(size)
        annotation_glyphs = (
            _read_annotation_glyphs(pdf_page, page_size, grey) if has_drawn_annotations(pdf_page) else None
        )
        all_glyphs = _extract_all_glyphs(pdf_page, page_size)
        difference = cv2.absdiff(grey, background)
        glyphs = _select_shown_glyphs(pdf_page, all_glyphs, page_size, difference)
        if len(hidden_objects := _find_hidden_originals(pdf_page, all_glyphs, glyphs)):
            pdf_page.transform_text_objects(
                hidden_objects, np.tile(_OFF_PAGE_MATRIX, (len(hidden_objects), 1))
            )
            glyphs = _select_shown_glyphs(
                pdf_page, extract_glyphs(pdf_page, page_size), page_size, difference
            )
        object_indices = _select_objects_to_omit(pdf_page, glyphs)
        image_fraction = pdf_page.compute_image_fraction()
    if len(hidden_objects) or all_glyphs.is_missing.any():  # both modify the page
        close_cached_document()

    scale = np.tile(np.divide(grey.shape[::-1], page_size), 2)
    ignored_boxes = np.zeros((0, 4))
    if annotation_glyphs:
        glyphs, ignored_boxes = glyphs.concatenate(annotation_glyphs), annotation_glyphs.boxes * scale
    areas = find_text_areas(background, ignored_boxes)
    words = build_words(glyphs, page_size) if len(glyphs) else None
    return PageComparison(
        words,
        object_indices,
        areas.boxes / scale,
        max(
            areas.character_count,
            areas.possible_character_count * (image_fraction > _MIN_SCAN_IMAGE_FRACTION),
        ),
        (words is None and image_fraction > FULL_PAGE_FRACTION)
        or _is_scan(areas, len(glyphs), image_fraction),
        _list_substituted_fonts(glyphs),
    )


def _extract_all_glyphs(pdf_page: OpenPdfPage, page_size: tuple[int, int]) -> Glyphs:
    """Extract the glyphs. pdfium omits a column of missing glyphs, whose width is 0, unless it is sheared."""
    glyphs = extract_glyphs(pdf_page, page_size)
    glyph_counts = np.bincount(glyphs.object_indices, minlength=len(pdf_page.objects.text_addresses))
    unlisted_objects = np.flatnonzero(glyph_counts == 0)
    left, bottom, right, top = pdf_page.read_text_object_boxes(unlisted_objects).T
    if not (is_column := (right - left < 0.01) & (top - bottom > 5)).any():
        return glyphs
    matrices = np.array([[1, 0, _SHEAR, 1, -_SHEAR * y, 0] for y in top[is_column]])
    pdf_page.transform_text_objects(unlisted_objects[is_column], matrices)
    return extract_glyphs(pdf_page, page_size)


def _select_shown_glyphs(
    pdf_page: OpenPdfPage, glyphs: Glyphs, page_size: tuple[int, int], difference: np.ndarray
) -> Glyphs:
    """Return the visible glyphs once each, in their own direction and with composed accents."""
    if not len(glyphs):
        return glyphs
    glyphs = orient_glyphs(pdf_page, reorder_ligatures(discard_long_mappings(glyphs)), page_size)
    glyphs = correct_math_symbols(apply_actual_text(glyphs, pdf_page.actual_text_spans))
    is_overlapping = find_overlapping_glyphs(glyphs)
    is_visible = find_visible_glyphs(pdf_page, glyphs, page_size, difference, is_overlapping)
    return compose_accents(drop_overprinted_glyphs(glyphs.drop(~is_visible), is_overlapping[is_visible]))


def _find_hidden_originals(pdf_page: OpenPdfPage, all_glyphs: Glyphs, shown_glyphs: Glyphs) -> np.ndarray:
    """Return the hidden text objects, if pdfium may have left out a visible one as their duplicate."""
    if len(shown_glyphs) == len(all_glyphs) or all_glyphs.is_missing.any():
        return np.zeros(0, int)
    listed_objects = np.unique(all_glyphs.object_indices)
    hidden_objects = np.setdiff1d(listed_objects, shown_glyphs.object_indices)
    successors = (hidden_objects[:, None] + np.arange(1, _DUPLICATE_RANGE + 1)).ravel()
    unlisted_objects = np.setdiff1d(
        successors[successors < len(pdf_page.objects.text_addresses)], listed_objects
    )
    return (
        hidden_objects
        if compute_box_areas(pdf_page.read_text_object_boxes(unlisted_objects)).any()
        else np.zeros(0, int)
    )


def _read_annotation_glyphs(pdf_page: OpenPdfPage, page_size: tuple[int, int], grey: np.ndarray) -> Glyphs:
    size = grey.shape[1], grey.shape[0]
    with open_flattened_copy(pdf_page) as copy:
        if not len(glyphs := extract_glyphs(copy, page_size)):
            return glyphs
        with copy.hide_text_objects(np.unique(glyphs.object_indices)):
            background = copy.render_draft(size)
        copy_grey = copy.render_draft(size)
        glyphs = _select_shown_glyphs(copy, glyphs, page_size, cv2.absdiff(copy_grey, background))
    # The copy has no optional content groups, so it also shows an annotation's hidden layers.
    difference = cv2.absdiff(grey, pdf_page.render_draft(size, with_annotations=False))
    boxes = glyphs.boxes * np.tile(np.divide(grey.shape[::-1], page_size), 2) + DRAFT_OFFSET
    # A layer contains whole text objects, and a hidden glyph can coincide with a visible one.
    is_absent = ~find_reproduced_boxes(grey, copy_grey, background, boxes)
    is_shown = find_changed_boxes(difference, boxes)
    is_shown &= ~np.isin(glyphs.object_indices, glyphs.object_indices[is_absent])
    return glyphs.drop(~(is_shown | glyphs.is_missing))


def _select_objects_to_omit(pdf_page: OpenPdfPage, glyphs: Glyphs) -> tuple[int, ...]:
    """Return all text objects, except those that may cover something: omitting them would reveal it."""
    is_block = (glyphs.codes >= _BLOCK_ELEMENTS[0]) & (glyphs.codes <= _BLOCK_ELEMENTS[1])
    count = len(pdf_page.objects.text_addresses)
    block_counts = np.bincount(glyphs.object_indices, is_block, count)
    return tuple(
        np.flatnonzero(2 * block_counts <= np.bincount(glyphs.object_indices, minlength=count)).tolist()
    )


def _is_scan(areas: TextAreas, glyph_count: int, image_fraction: float) -> bool:
    """Return whether text outside the text layer dominates. Large images need less evidence than graphics."""
    if areas.character_count > max(glyph_count, _MIN_SCAN_CHARACTERS):
        return True
    has_large_image = image_fraction > _MIN_SCAN_IMAGE_FRACTION
    return has_large_image and areas.possible_character_count > max(glyph_count, _MIN_SCAN_CHARACTERS) / 4


def _list_substituted_fonts(glyphs: Glyphs) -> tuple[str, ...]:
    """pdfium has built-in substitutes for Latin fonts, but needs an installed font for other scripts."""
    style_indices = set(glyphs.style_indices[glyphs.is_missing | find_cjk_codes(glyphs.codes)].tolist())
    styles = [glyphs.styles[index] for index in style_indices]
    return tuple(sorted({style.font for style in styles if not style.is_embedded}))
