"""Find the glyphs that a viewer shows: those whose removal changes the rendered page.

This one test covers clipping, hidden layers, text in the background's color, and any kind of cover.
"""

import ctypes
import math
from collections import defaultdict

import cv2
import numpy as np
import pypdfium2.raw as pdfium_c

from docengine.documents.pdf import OpenPdfPage
from docengine.geometry.boxes import (
    compute_box_centers,
    compute_box_sizes,
    compute_enclosing_box,
    compute_enclosing_boxes,
)
from docengine.ocr.pdf_glyphs import Glyphs, find_overlapping_pairs

DRAFT_OFFSET = np.array([-0.5, 0, -0.5, 0])
"""The mean shift of a box in `render_draft`, which rounds each glyph's x down."""
_MIN_CONTRAST = 16
"""The difference, of 255, above which a pixel has changed."""
_MIN_FONT_PIXELS, _RETEST_FONT_PIXELS = 5, 18
"""The font size below which the page's rendering is inconclusive, and the font size of a retest."""
_MAX_RETEST_PIXELS = 12_000_000
_MAX_SEPARATE_RETESTS = 12
"""Up to this many text objects are retested in a window each. More share renderings."""
_MAX_ABSENT_INK_FRACTION = 0.3
_MIN_OVERLAP = 0.3
"""Words that overlap by this fraction of the font size on both axes may share changed pixels."""


def find_visible_glyphs(
    pdf_page: OpenPdfPage,
    glyphs: Glyphs,
    page_size: tuple[int, int],
    difference: np.ndarray,
    is_overlapping: np.ndarray,
) -> np.ndarray:
    """Return an (N,) mask of the visible glyphs. Missing glyphs count as visible if they would be.

    `difference` is the (H, W) absolute difference between grey renderings of the page with and without all
    text. `page_size` is that of the table frame, and `is_overlapping` is from `find_overlapping_glyphs`.
    If a glyph is missing, its text object is overwritten.
    """
    scale = np.tile(np.divide(difference.shape[::-1], page_size), 2)
    boxes = glyphs.boxes * scale + DRAFT_OFFSET
    is_candidate = (
        ~glyphs.get_style_values("is_invisible")
        & (np.minimum(glyphs.boxes[:, 2], page_size[0]) > np.maximum(glyphs.boxes[:, 0], 0))
        & (np.minimum(glyphs.boxes[:, 3], page_size[1]) > np.maximum(glyphs.boxes[:, 1], 0))
    )
    is_visible = is_candidate & find_changed_boxes(difference, boxes)
    # The retest is in color, at a higher resolution, and removes one text object at a time.
    needs_retest = is_candidate & ~is_visible
    if needs_retest.any():
        needs_retest &= _count_pixels(difference, 0, _round_outward(boxes + np.array([-2, -2, 2, 2]))) > 0
    is_tiny = glyphs.font_sizes * scale[0] < _MIN_FONT_PIXELS
    needs_retest |= is_visible & is_tiny
    if (is_hidden := is_candidate & ~is_visible).any():
        # Beside hidden glyphs, a glyph may owe its changed pixels to the lines above and below.
        for groups in (glyphs.object_indices, glyphs.is_word_start.cumsum()):
            needs_retest |= is_visible & np.isin(groups, groups[is_hidden])
    is_missing = is_candidate & glyphs.is_missing
    # Removing one copy of an overprinted glyph changes its edges only slightly.
    is_overprinted = is_visible & is_overlapping
    for mask, min_contrast in (
        (needs_retest & ~is_overprinted, _MIN_CONTRAST),
        (is_overprinted, _MIN_CONTRAST // 4),
    ):
        if mask.any():
            is_visible[mask] = _retest_glyphs(pdf_page, glyphs, mask, page_size, min_contrast)
    if is_missing.any():
        _substitute_missing_glyphs(pdf_page, glyphs, is_missing)
        is_visible[is_missing] = _retest_glyphs(pdf_page, glyphs, is_missing, page_size, _MIN_CONTRAST)
    return is_visible


def find_changed_boxes(
    difference: np.ndarray, boxes: np.ndarray, min_contrast: int = _MIN_CONTRAST
) -> np.ndarray:
    """Return an (N,) mask of the glyph `boxes` with a changed pixel of the (H, W) `difference` in each half.

    A cover that leaves only the tip of an ascender, or the edge of a glyph, therefore hides the glyph.
    """
    # Glyphs are aligned to pixels when drawn, so a period or an "l" can lie beside its box, or in one half.
    slack = 0.75 * (compute_box_sizes(boxes) < 4)
    centers = compute_box_centers(boxes)
    x0, y0, x1, y1 = _round_outward(np.hstack([boxes[:, :2] - slack, boxes[:, 2:] + slack]))
    right_start, bottom_start, left_end, top_end = _round_outward(
        np.hstack([centers - 2 * slack, centers + 2 * slack])
    )
    halves = (
        (x0, y0, left_end, y1),
        (right_start, y0, x1, y1),
        (x0, y0, x1, top_end),
        (x0, bottom_start, x1, y1),
    )
    return (_count_pixels(difference, min_contrast, np.stack(halves, axis=1)) > 0).all(axis=0)


def find_reproduced_boxes(
    grey: np.ndarray, with_text: np.ndarray, without_text: np.ndarray, boxes: np.ndarray
) -> np.ndarray:
    """Return an (N,) mask of the `boxes` in which `grey` has the text of `with_text`. Images are (H, W)."""
    ink = cv2.absdiff(with_text, without_text)
    absent_ink = ink * (cv2.absdiff(grey, without_text) < cv2.absdiff(grey, with_text))
    absent_counts, ink_counts = (
        _count_pixels(image, 2 * _MIN_CONTRAST, _round_outward(boxes)) for image in (absent_ink, ink)
    )
    return absent_counts <= _MAX_ABSENT_INK_FRACTION * ink_counts


def find_overlapping_glyphs(glyphs: Glyphs) -> np.ndarray:
    """Return an (N,) mask of the glyphs whose word overlaps another word. Invisible modes are ignored."""
    mask = ~glyphs.get_style_values("is_invisible")
    is_start = glyphs.is_word_start | (np.diff(glyphs.object_indices, prepend=-1) != 0)
    starts = np.flatnonzero(is_start)
    is_overlapping, selected = (
        np.zeros(len(starts), bool),
        np.flatnonzero(np.logical_or.reduceat(mask, starts)),
    )
    word_indices = is_start.cumsum() - 1
    boxes = compute_enclosing_boxes(glyphs.boxes, word_indices, len(starts))[selected]
    first, second = find_overlapping_pairs(boxes)
    overlaps = np.minimum(boxes[first, 2:], boxes[second, 2:]) - np.maximum(
        boxes[first, :2], boxes[second, :2]
    )
    extents = np.minimum(compute_box_sizes(boxes), glyphs.font_sizes[starts[selected], None])
    is_significant = (overlaps > _MIN_OVERLAP * np.minimum(extents[first], extents[second])).all(axis=1)
    is_overlapping[selected[first[is_significant]]] = is_overlapping[selected[second[is_significant]]] = True
    return mask & is_overlapping[word_indices]


def _round_outward(boxes: np.ndarray) -> np.ndarray:
    """Return the (4, N) integer coordinates of the smallest pixel windows that contain the (N, 4) `boxes`."""
    return np.concatenate([np.floor(boxes.T[:2]), np.ceil(boxes.T[2:])]).astype(int)


def _count_pixels(image: np.ndarray, threshold: int, windows: np.ndarray) -> np.ndarray:
    """Count the pixels of the (H, W) `image` above `threshold` in each of the (4, ...) integer `windows`."""
    # Most rows are blank, so the integral image omits them.
    has_pixels = image.max(axis=1) > threshold
    if not has_pixels.any():
        return np.zeros(windows.shape[1:], int)
    integral = cv2.integral(cv2.threshold(image[has_pixels], threshold, 1, cv2.THRESH_BINARY)[1])
    x0, x1 = windows[::2].clip(0, image.shape[1])
    y0, y1 = (np.append(0, has_pixels.cumsum()) * integral.shape[1]).take(windows[1::2], mode="clip")
    return integral.take(y1 + x1) - integral.take(y1 + x0) - integral.take(y0 + x1) + integral.take(y0 + x0)


def _retest_glyphs(
    pdf_page: OpenPdfPage, all_glyphs: Glyphs, mask: np.ndarray, page_size: tuple[int, int], min_contrast: int
) -> np.ndarray:
    """Return, for each glyph in `mask`, whether its pixels change when its own text object is removed."""
    glyphs = all_glyphs[mask]
    object_indices, glyph_objects = np.unique(glyphs.object_indices, return_inverse=True)
    if len(object_indices) <= _MAX_SEPARATE_RETESTS:
        batches = np.arange(len(object_indices))
    else:
        object_count = len(pdf_page.objects.text_addresses)
        object_boxes = compute_enclosing_boxes(all_glyphs.boxes, all_glyphs.object_indices, object_count)
        batches = _assign_batches(object_boxes[object_indices])
    is_visible, baselines = np.zeros(len(glyphs), bool), {}
    for batch in range(batches.max() + 1):
        in_batch = batches[glyph_objects] == batch
        boxes = glyphs.boxes[in_batch]
        # Batches that span the page share one window, and so one rendering with all objects.
        extent = in_batch if len(object_indices) <= _MAX_SEPARATE_RETESTS else np.s_[:]
        area = compute_enclosing_box(glyphs.boxes[extent]).clip(0, page_size * 2)
        max_scale = math.sqrt(_MAX_RETEST_PIXELS / np.prod(area[2:] - area[:2] + 1))
        scale = min(max(_RETEST_FONT_PIXELS / np.median(glyphs.font_sizes[extent]), 0.25), max_scale)
        size = math.ceil(page_size[0] * scale), math.ceil(page_size[1] * scale)
        scales = np.tile(np.divide(size, page_size), 2)
        window = tuple((_round_outward(area[None] * scales)[:, 0] + [-1, -1, 1, 1]).tolist())
        if (size, window) not in baselines:
            baselines = {(size, window): pdf_page.render_image(size, window, grey=False)}
        with pdf_page.hide_text_objects(object_indices[batches == batch]):
            red, green, blue = cv2.split(
                cv2.absdiff(baselines[size, window], pdf_page.render_image(size, window, grey=False))
            )
        difference = cv2.max(cv2.max(red, green), blue)
        is_visible[in_batch] = find_changed_boxes(difference, boxes * scales - window[:2] * 2, min_contrast)
    return is_visible


def _assign_batches(boxes: np.ndarray) -> np.ndarray:
    """Return a batch index for each of the (N, 4) `boxes`, such that no two in a batch overlap."""
    earlier_neighbors = defaultdict(list)
    for first, second in zip(*(indices.tolist() for indices in find_overlapping_pairs(boxes)), strict=True):
        earlier_neighbors[max(first, second)].append(min(first, second))
    batches: list[int] = []
    for index in range(len(boxes)):
        used_batches = {batches[neighbor] for neighbor in earlier_neighbors[index]}
        batches.append(min(set(range(len(used_batches) + 1)) - used_batches))
    return np.array(batches)


def _substitute_missing_glyphs(pdf_page: OpenPdfPage, glyphs: Glyphs, is_missing: np.ndarray) -> None:
    """Fill the extent of each text object that has missing glyphs with a character that every font has."""
    for object_index in np.unique(glyphs.object_indices[is_missing]).tolist():
        members = glyphs[glyphs.object_indices == object_index]
        length = np.hypot(*compute_box_sizes(compute_enclosing_box(members.boxes))) / members.font_sizes[0]
        text = ctypes.create_string_buffer(("H" * math.ceil(2 * length) + "\0").encode("utf-16-le"))
        text_object = ctypes.cast(
            int(pdf_page.objects.text_addresses[object_index]), pdfium_c.FPDF_PAGEOBJECT
        )
        pdfium_c.FPDFText_SetText(text_object, ctypes.cast(text, pdfium_c.FPDF_WIDESTRING))
