"""Recognize the words of a text layer whose font has no usable Unicode mapping, such as broken ligatures."""

from dataclasses import replace
from itertools import batched, groupby
from typing import NamedTuple

import cv2
import numpy as np

from docengine.documents.file_access import get_verified_snapshot
from docengine.documents.pdf import OpenPdfPage, open_pdf_page
from docengine.geometry.boxes import compute_enclosing_box, to_box_array
from docengine.geometry.transform import Transform
from docengine.ocr.line_splitting import replace_line_words
from docengine.ocr.pdf_words import PdfWords
from docengine.ocr.tesseract import recognize_text
from docengine.structures.page import Page
from docengine.structures.text import TextLine, Word

# In pixels of the image that Tesseract gets.
_FONT_SIZE, _MARGIN, _MAX_STRIP_WIDTH, _MAX_STRIP_HEIGHT = 32, 12, 8000, 128
_STRIPS_PER_IMAGE = 200
"""Tesseract accepts images of up to 32,767 pixels."""


class _Strip(NamedTuple):
    """An upright image of consecutive words."""

    grey: np.ndarray
    to_page: Transform


def recognize_unreadable_words(
    page: Page, words: PdfWords, lines: list[TextLine], segments: list[list[int]], lang: str
) -> list[TextLine]:
    """Return `lines` with the words that need OCR replaced. `segments` has each line's indices in `words`."""
    line_runs = [
        [list(run) for _, run in groupby(segment, words.needs_ocr.__getitem__)] for segment in segments
    ]
    unreadable_runs = [run for runs in line_runs for run in runs if words.needs_ocr[run[0]]]
    recognized: dict[int, list[Word]] = {}
    for batch in batched(unreadable_runs, _STRIPS_PER_IMAGE):
        with open_pdf_page(get_verified_snapshot(page), page.page_index) as pdf_page:
            strips = [_render_strip(pdf_page, page, words, run) for run in batch]
        recognized |= zip((run[0] for run in batch), _recognize_strips(strips, lang), strict=True)

    new_lines = []
    for line, segment, runs in zip(lines, segments, line_runs, strict=True):
        if any(recognized.get(run[0]) for run in runs):
            originals = dict(zip(segment, line.words, strict=True))
            new_words = [
                word for run in runs for word in recognized.get(run[0]) or [originals[index] for index in run]
            ]
            engine = "tesseract" if len(runs) == 1 else line.engine
            line = replace(replace_line_words(line, new_words), box=line.box, engine=engine)
        new_lines.append(line)
    return new_lines


def _render_strip(pdf_page: OpenPdfPage, page: Page, words: PdfWords, indices: list[int]) -> _Strip:
    font_size = words.font_sizes[indices].max()
    box = compute_enclosing_box(words.upright_boxes[indices]) + 0.06 * font_size * np.array([-1, -1, 1, 1])
    extent = box[2:] - box[:2]
    scale = min(_FONT_SIZE / font_size, _MAX_STRIP_WIDTH / extent[0], _MAX_STRIP_HEIGHT / extent[1])
    width, height = np.ceil(extent * scale).astype(int).tolist()
    to_page = (
        Transform.from_scale(1 / scale, 1 / scale)
        .compose_with(Transform.from_rotation(0, (0, 0), tuple(box[:2])))
        .compose_with(Transform.from_rotation(words.angles[indices[0]], (0, 0), (0, 0)))
    )
    size = max(round(page.width * scale), 1), max(round(page.height * scale), 1)
    to_rendering = to_page.compose_with(Transform.from_scale(size[0] / page.width, size[1] / page.height))
    x0, y0, x1, y1 = to_rendering.map_boxes(np.array([[0, 0, width, height]]))[0].astype(int).tolist()
    rendering = pdf_page.render_image(size, (x0, y0, x1 + 1, y1 + 1), grey=True)
    matrix = to_rendering.compose_with(Transform.from_rotation(0, (x0, y0), (0, 0))).matrix[:2]
    flags = cv2.INTER_CUBIC | cv2.WARP_INVERSE_MAP
    grey = cv2.warpAffine(rendering, matrix, (width, height), flags=flags, borderMode=cv2.BORDER_REPLICATE)
    # The distance from the background makes text of any color black on white.
    distance = cv2.absdiff(grey, np.full_like(grey, np.median(np.concatenate([grey[0], grey[-1]]))))
    return _Strip(255 - cv2.convertScaleAbs(distance, alpha=255 / max(int(distance.max()), 1)), to_page)


def _recognize_strips(strips: list[_Strip], lang: str) -> list[list[Word]]:
    """Return the words of each strip in the table frame. The strips are stacked, to call Tesseract once."""
    tops = np.cumsum([_MARGIN] + [len(strip.grey) + 2 * _MARGIN for strip in strips])
    image = np.full((tops[-1], max(strip.grey.shape[1] for strip in strips) + 2 * _MARGIN), 255, np.uint8)
    for top, (grey, _) in zip(tops, strips, strict=False):
        image[top : top + grey.shape[0], _MARGIN : _MARGIN + grey.shape[1]] = grey
    strip_words: list[list[Word]] = [[] for _ in strips]
    for line in recognize_text(image, lang, single_block=True):
        for word in line.words:
            index = min(
                int(np.searchsorted(tops[1:] - _MARGIN, (word.box[1] + word.box[3]) / 2)), len(strips) - 1
            )
            box = to_box_array([word.box]) - [_MARGIN, tops[index]] * 2
            box = strips[index].to_page.map_boxes(box.clip(0, strips[index].grey.shape[::-1] * 2))
            strip_words[index].append(word._replace(box=tuple(box[0].tolist())))
    return strip_words
