"""Limit the text that a PDF declares for its glyphs to what they can show: a ligature or a syllable."""

import unicodedata
from collections import Counter
from dataclasses import replace

import numpy as np

from docengine.documents.pdf_actual_text import ActualTextSpan
from docengine.geometry.boxes import compute_enclosing_box
from docengine.ocr.pdf_glyphs import Glyphs, find_right_to_left_codes

_MAX_LIGATURE_LENGTH, _MAX_CLUSTER_LENGTH = 4, 8
"""In characters. A cluster is a syllable of a script such as Devanagari, or an emoji sequence."""


def discard_long_mappings(glyphs: Glyphs) -> Glyphs:
    """Make each glyph unreadable that its font maps to more than `_MAX_CLUSTER_LENGTH` characters."""
    # The characters of one glyph have one box. Arabic has ligatures of whole phrases.
    is_continued = (glyphs.boxes[1:] == glyphs.boxes[:-1]).all(axis=1)
    if np.count_nonzero(is_continued) < _MAX_CLUSTER_LENGTH:
        return glyphs
    is_start = np.append(True, ~is_continued) | glyphs.is_missing | find_right_to_left_codes(glyphs.codes)
    groups = is_start.cumsum() - 1
    is_long = np.bincount(groups)[groups] > _MAX_CLUSTER_LENGTH
    return replace(glyphs, codes=np.where(is_long, 0xFFFD, glyphs.codes)).drop(is_long & ~is_start)


def apply_actual_text(glyphs: Glyphs, spans: list[ActualTextSpan]) -> Glyphs:
    """Substitute the /ActualText that corrects only the case of its glyphs, or completes one cluster."""
    if not spans:
        return glyphs
    span_indices = np.full(glyphs.object_indices.max() + 1, -1)
    for index, span in enumerate(spans):
        span_indices[[item for item in span.object_indices if item < len(span_indices)]] = index
    glyph_spans, row_counts = span_indices[glyphs.object_indices], np.ones(len(glyphs), int)
    clusters, codes, has_mapping_error = [], glyphs.codes.copy(), glyphs.has_mapping_error.copy()
    for index, span in enumerate(spans):
        rows = np.flatnonzero(glyph_spans == index)
        letters = "".join(filter(str.isprintable, "".join(span.text.split())))
        # A font can map its capitals to lower case, if it also uses them as small capitals.
        if list(map(str.lower, letters)) == [chr(code).lower() for code in codes[rows].tolist()]:
            codes[rows], has_mapping_error[rows] = list(map(ord, letters)), False
        elif len(rows) and _is_cluster_text(span.text, codes[rows], has_mapping_error[rows]):
            row_counts[rows], row_counts[rows[0]] = 0, len(span.text)
            clusters.append((rows, span.text))
    glyphs = replace(glyphs, codes=codes, has_mapping_error=has_mapping_error)
    result, starts = glyphs[np.repeat(np.arange(len(glyphs)), row_counts)], row_counts.cumsum() - row_counts
    for rows, text in clusters:
        start, stop = starts[rows[0]], starts[rows[0]] + len(text)
        result.codes[start:stop] = list(map(ord, text))
        result.boxes[start:stop] = compute_enclosing_box(glyphs.boxes[rows])
        result.upright_boxes[start:stop] = compute_enclosing_box(glyphs.upright_boxes[rows])
        result.has_mapping_error[start:stop] = result.is_word_start[start + 1 : stop] = False
    return result


def _is_cluster_text(text: str, codes: np.ndarray, has_mapping_error: np.ndarray) -> bool:
    """Return whether `text` only reorders the mapped `codes` of a cluster, and fills in the unmapped ones."""
    if not 0 < len(text) <= _MAX_CLUSTER_LENGTH or "\ufffd" in text or any(map(str.isspace, text)):
        return False
    has_marks = any(unicodedata.category(character) in ("Mn", "Mc", "Cf") for character in text)
    if not has_marks and (len(codes) > 1 or len(text) > _MAX_LIGATURE_LENGTH):
        return False
    mapped = "".join(
        character for character in map(chr, codes[~has_mapping_error].tolist()) if character.isprintable()
    ).replace("\ufffd", "")
    shown, declared = (Counter(unicodedata.normalize("NFKD", string)) for string in (mapped, text))
    return shown < declared if len(mapped) < len(codes) else shown == declared
