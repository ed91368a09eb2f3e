"""Group the words of a PDF's text layer into lines, and sort them together with lines from OCR."""

import unicodedata
from collections.abc import Iterator
from itertools import groupby, pairwise
from statistics import median

import numpy as np

from docengine.geometry.boxes import compute_enclosing_box, compute_enclosing_boxes
from docengine.layout.blocks import sort_boxes_in_reading_order
from docengine.ocr.line_numbers import find_line_numbers
from docengine.ocr.line_splitting import MIN_GAP_THRESHOLD, split_at_gaps
from docengine.ocr.pdf_directions import rotate_boxes_upright
from docengine.ocr.pdf_words import PdfWords
from docengine.structures.page import Page
from docengine.structures.text import Box, TextLine, Word, get_line_boxes


def build_lines(words: PdfWords, page: Page) -> tuple[list[TextLine], list[float], list[list[int]]]:
    """Return the unsorted lines of `words` in the table frame, with their angles and word indices."""
    segments = list(_split_into_segments(words))
    if line_numbers := find_line_numbers(words, segments):
        segments = [
            list(part) for segment in segments for _, part in groupby(segment, key=line_numbers.__contains__)
        ]
    line_indices = np.repeat(np.arange(len(segments)), [len(segment) for segment in segments])
    word_boxes = words.boxes[[index for segment in segments for index in segment]]
    line_boxes = compute_enclosing_boxes(word_boxes, line_indices, len(segments)).tolist()
    all_words = list(map(Word, words.texts, map(tuple, words.boxes.tolist()), words.confidences.tolist()))
    page_height = page.width if page.is_sideways else page.height
    lines = [
        _build_line(words, all_words, segment, tuple(box), page_height)
        for segment, box in zip(segments, line_boxes, strict=True)
    ]
    return lines, words.angles[[segment[0] for segment in segments]].tolist(), segments


def sort_page_lines(
    page: Page, lines: list[TextLine], angles: list[float], ocr_areas: list[list[TextLine]]
) -> list[TextLine]:
    """Return the text layer's `lines` and those of `ocr_areas` in reading order, all in the table frame.

    Each OCR area keeps its own order. `angles` has the writing direction of each of `lines`.
    """
    frame = page.get_frame(max(page.width, page.height))
    groups = [[line] for line in lines] + [area for area in ocr_areas if area]
    if not groups:
        return []
    area_boxes = [compute_enclosing_box(get_line_boxes(area)) for area in groups[len(lines) :]]
    boxes = frame.from_page.map_boxes(np.vstack([get_line_boxes(lines), *area_boxes]))
    font_sizes = np.array([line.font_size or 0 for line in lines] + [1.0] * len(area_boxes)) * frame.height
    directions = [round(angle - page.rotation_degrees) % 360 for angle in angles] + [0] * len(area_boxes)
    is_right_to_left = _is_right_to_left([line for group in groups for line in group])
    order, blocks = sort_boxes_in_reading_order(boxes, font_sizes, is_right_to_left)
    # Consecutive lines with another direction are sorted again in their own frame.
    start = 0
    for direction, run in groupby(order.tolist(), key=directions.__getitem__):
        indices = np.array(list(run))
        if direction and len(indices) > 1:
            run_boxes = rotate_boxes_upright(boxes[indices], direction)
            run_order, _ = sort_boxes_in_reading_order(run_boxes, font_sizes[indices], is_right_to_left)
            order[start : start + len(indices)] = indices[run_order]
        start += len(indices)

    block_indices: dict[tuple[int, int], int] = {}
    return [
        _replace_block(line, block_indices.setdefault((block, line.block), len(block_indices)))
        for index, block in zip(order.tolist(), blocks.tolist(), strict=True)
        for line in groups[index]
    ]


def _replace_block(line: TextLine, block: int) -> TextLine:
    """Return a copy of `line`, in a fraction of the time of `dataclasses.replace`."""
    copy = object.__new__(TextLine)
    vars(copy).update(vars(line), block=block)
    return copy


def _is_right_to_left(lines: list[TextLine]) -> bool:
    if all(line.text.isascii() for line in lines):
        return False
    directions = list(map(unicodedata.bidirectional, [word.text[0] for line in lines for word in line.words]))
    return directions.count("R") + directions.count("AL") > directions.count("L")


def _split_into_segments(words: PdfWords) -> Iterator[list[int]]:
    """Group consecutive words into rows, and split the rows at wide gaps. Yield lists of word indices."""
    (left, top, right, bottom), sizes = words.upright_boxes.T, words.font_sizes
    # Without padding, dashes, periods and quotation marks are too short to overlap their neighbors.
    padding = np.maximum(0.7 * sizes - (bottom - top), 0) / 2
    top, bottom = top - padding, bottom + padding
    overlaps = np.minimum(bottom[1:], bottom[:-1]) - np.maximum(top[1:], top[:-1])
    min_sizes, max_sizes = np.minimum(sizes[1:], sizes[:-1]), np.maximum(sizes[1:], sizes[:-1])
    is_same_row = (overlaps > 0.15 * min_sizes) & (max_sizes < 2.2 * min_sizes) & (np.diff(words.angles) == 0)
    starts = np.flatnonzero(np.append(True, ~is_same_row))
    gaps = np.maximum(left[1:] - right[:-1], left[:-1] - right[1:]) * is_same_row
    max_gaps = np.maximum.reduceat(np.append(0, gaps), starts)
    has_wide_gap = max_gaps > MIN_GAP_THRESHOLD * np.minimum.reduceat(sizes, starts)
    for (start, stop), may_split in zip(pairwise([*starts.tolist(), len(sizes)]), has_wide_gap, strict=True):
        if not may_split:
            yield list(range(start, stop))
            continue
        boxes = words.upright_boxes[start:stop].tolist()
        row = [Word(text, box, 1) for text, box in zip(words.texts[start:stop], boxes, strict=True)]
        for segment in split_at_gaps(row, median(sizes[start:stop].tolist())):
            yield [start + index for index in segment]


def _build_line(
    words: PdfWords, all_words: list[Word], segment: list[int], box: Box, page_height: int
) -> TextLine:
    line_words = tuple([all_words[index] for index in segment])
    counts_by_font: dict[tuple[str, float], int] = {}
    character_count = bold_count = italic_count = 0
    for _, run in groupby(segment, key=words.styles.__getitem__):
        indices = list(run)
        style, count = words.styles[indices[0]], sum([len(words.texts[index]) for index in indices])
        font_key = style.font, style.font_size
        counts_by_font[font_key] = counts_by_font.get(font_key, 0) + count
        character_count += count
        bold_count += count * style.is_bold
        italic_count += count * style.is_italic
    font, font_size = max(counts_by_font, key=counts_by_font.__getitem__)
    return TextLine(
        " ".join([word.text for word in line_words]),
        box,
        sum([word.confidence for word in line_words]) / len(line_words),
        line_words,
        block=0,
        engine="pdf",
        font_size=font_size / page_height,
        bold=bold_count / character_count,
        italic=italic_count / character_count,
        font=font,
    )
