"""Group the glyphs of a PDF page into words."""

import unicodedata
from dataclasses import dataclass

import numpy as np

from docengine.geometry.boxes import clip_boxes, compute_box_sizes, compute_enclosing_boxes
from docengine.ocr.pdf_glyphs import Glyphs
from docengine.ocr.pdf_styles import TextStyle
from docengine.ocr.pdf_unicode import find_unreadable_glyphs


@dataclass(frozen=True)
class PdfWords:
    """N words of a text layer, in the order of its rows."""

    texts: list[str]
    boxes: np.ndarray
    """(N, 4) in the table frame."""
    angles: np.ndarray
    """(N,) the writing direction in degrees, clockwise from left-to-right."""
    upright_boxes: np.ndarray
    """(N, 4) in the table frame rotated so that the word's writing direction is left-to-right."""
    styles: list[TextStyle]
    """The style of each word's middle glyph."""
    font_sizes: np.ndarray
    """(N,) in pixels of the table frame."""
    confidences: np.ndarray
    """(N,) 1, or 0 if the word has an unreadable glyph."""
    needs_ocr: np.ndarray
    """(N,) whether it is unreadable text, as opposed to readable text or a single symbol such as a bullet."""
    glyph_counts: np.ndarray
    """(N,) the words are consecutive slices of their `Glyphs`, with these lengths."""


def build_words(glyphs: Glyphs, page_size: tuple[int, int]) -> PdfWords:
    """Return the words of `glyphs`, which must not be empty, clipped to a table frame of `page_size`."""
    is_word_start = glyphs.is_word_start | _find_implicit_breaks(glyphs.boxes)
    starts, word_indices = np.flatnonzero(is_word_start), is_word_start.cumsum() - 1
    stops = np.append(starts[1:], len(glyphs))
    text = glyphs.codes.astype("<u4").tobytes().decode("utf-32-le", "surrogatepass")
    texts = [text[start:stop] for start, stop in zip(starts.tolist(), stops.tolist(), strict=True)]
    if not text.isprintable():
        texts = list(map(_sanitize_text, texts))
        # An unmapped glyph that is a word by itself, small and square, is a bullet.
        sizes = compute_box_sizes(glyphs.boxes[starts]) / glyphs.font_sizes[starts, None]
        is_dot = (sizes.max(axis=1) < 0.4) & (sizes.min(axis=1) > 0.8 * sizes.max(axis=1))
        texts = ["•" if dot and word == "\ufffd" else word for word, dot in zip(texts, is_dot, strict=True)]
    # The middle glyph is the least likely to be a bracket or a footnote marker in another font.
    middles = (starts + stops - 1) // 2
    is_unreadable = find_unreadable_glyphs(glyphs)
    unreadable_counts = np.add.reduceat(is_unreadable, starts, dtype=int)
    return PdfWords(
        texts,
        clip_boxes(compute_enclosing_boxes(glyphs.boxes, word_indices, len(starts)), *page_size),
        glyphs.angles[middles],
        compute_enclosing_boxes(glyphs.upright_boxes, word_indices, len(starts)),
        [glyphs.styles[index] for index in glyphs.style_indices[middles].tolist()],
        glyphs.font_sizes[middles],
        confidences=(unreadable_counts == 0).astype(float),
        needs_ocr=_find_unreadable_text(glyphs, is_unreadable, starts),
        glyph_counts=stops - starts,
    )


def _find_unreadable_text(glyphs: Glyphs, is_unreadable: np.ndarray, starts: np.ndarray) -> np.ndarray:
    """Return a mask of the words with an unreadable glyph from a text font. OCR cannot read symbols."""
    font_ids, is_text = glyphs.get_style_values("font_id"), np.zeros(len(glyphs), bool)
    # A font sets text if it has a run of three glyphs, all different, within one word.
    codes, is_inner = glyphs.codes, np.ones(len(glyphs), bool)
    is_inner[starts] = False
    for font_id in set(font_ids[is_unreadable].tolist()):
        in_font = font_ids == font_id
        widths = glyphs.upright_boxes[:, 2] - glyphs.upright_boxes[:, 0]
        differs = (codes[1:] != codes[:-1]) | (abs(np.diff(widths)) > 0.01)
        is_continued = in_font[1:] & in_font[:-1] & is_inner[1:] & differs
        if (is_continued[1:] & is_continued[:-1]).any():
            is_text |= in_font
    return np.logical_or.reduceat(is_unreadable & is_text, starts)


def _find_implicit_breaks(boxes: np.ndarray) -> np.ndarray:
    """Return an (N,) mask of the glyphs far from their predecessor, which start a word without a space."""
    x0, y0, x1, y1 = np.ascontiguousarray(boxes.T)
    gaps = np.maximum.reduce([x0[1:] - x1[:-1], x0[:-1] - x1[1:], y0[1:] - y1[:-1], y0[:-1] - y1[1:]])
    extents = np.maximum(x1 - x0, y1 - y0)
    reference_sizes = np.maximum(np.maximum(extents[1:], extents[:-1]), np.median(extents))
    return np.concatenate([[True], gaps > 1.5 * reference_sizes])


def _sanitize_text(text: str) -> str:
    """Join surrogate pairs and replace control or unassigned code points, so that `text` is valid UTF-8."""
    if text.isprintable():
        return text
    text = text.encode("utf-16", "surrogatepass").decode("utf-16", "replace")
    return "".join("\ufffd" if unicodedata.category(char) in ("Cc", "Cn") else char for char in text)
