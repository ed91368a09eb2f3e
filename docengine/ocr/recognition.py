"""Read a whole page with Tesseract."""

import unicodedata
from dataclasses import replace

from docengine.documents.binarization import binarize_image
from docengine.geometry.transform import Transform
from docengine.ocr.image_parts import rotate_remainder, split_into_bands, split_spread
from docengine.ocr.languages import split_by_direction
from docengine.ocr.preprocessing import OcrImage, extract_white_text, prepare_ocr_image
from docengine.ocr.tesseract import recognize_text
from docengine.structures.page import Page
from docengine.structures.text import TextLine, get_line_boxes, transform_lines

_MIN_WHITE_TEXT_CONFIDENCE = 0.7
_MIN_LEGIBLE_CONFIDENCE = 0.8
_MIN_SIDEWAYS_WORDS = 5
_MIN_SIDEWAYS_FRACTION = 0.2


def recognize_page(page: Page, lang: str) -> list[TextLine]:
    """Return the lines that Tesseract finds in the page's image, in reading order and in the table frame."""
    facing_pages = [
        _concatenate_blocks([_recognize_image(band, lang) for band in split_into_bands(image)])
        for image in split_spread(prepare_ocr_image(page, lang), page)
    ]
    if len(facing_pages) > 1 and _is_right_to_left(facing_pages[0]):
        facing_pages.reverse()
    return _concatenate_blocks(facing_pages)


def _recognize_image(image: OcrImage, lang: str) -> list[TextLine]:
    grey, to_page, dpi = image
    lines = recognize_text(grey, lang, dpi) if binarize_image(grey).any() else []
    if not lines and (white_text := extract_white_text(grey)) is not None:
        lines = [
            line for line in recognize_text(white_text, lang) if line.confidence > _MIN_WHITE_TEXT_CONFIDENCE
        ]
    if not split_by_direction(lang)[1]:
        lines = _correct_sideways_lines(OcrImage(grey, Transform.from_scale(1, 1), dpi), lines, lang)
    return transform_lines(lines, to_page)


def _correct_sideways_lines(image: OcrImage, lines: list[TextLine], lang: str) -> list[TextLine]:
    """Read sideways text again from bottom to top, as in a landscape table under an upright running head.

    Tesseract reads all sideways text from top to bottom. `lines` and the result are in the image's frame.
    """
    sideways_lines = [line for line in lines if _is_sideways(line)]
    word_count = sum(len(line.words) for line in sideways_lines)
    min_word_count = max(_MIN_SIDEWAYS_WORDS, _MIN_SIDEWAYS_FRACTION * sum(len(line.words) for line in lines))
    legible_count = _count_legible_words(sideways_lines)
    if word_count < min_word_count or legible_count > word_count / 2:
        return lines
    upright_lines = [line for line in lines if not _is_sideways(line) and _count_legible_words([line])]
    area = rotate_remainder(image, get_line_boxes(upright_lines))
    new_lines = recognize_text(area.grey, lang, area.dpi)
    if _count_legible_words(new_lines) <= 2 * legible_count + 2:
        return lines
    top = min(line.box[1] for line in sideways_lines)
    return _concatenate_blocks(
        [
            [line for line in upright_lines if line.box[1] < top],
            transform_lines(new_lines, area.to_page),
            [line for line in upright_lines if line.box[1] >= top],
        ]
    )


def _is_sideways(line: TextLine) -> bool:
    x0, y0, x1, y1 = line.box
    return len(line.text) > 1 and y1 - y0 > 1.5 * (x1 - x0)


def _count_legible_words(lines: list[TextLine]) -> int:
    return sum(word.confidence > _MIN_LEGIBLE_CONFIDENCE for line in lines for word in line.words)


def _concatenate_blocks(parts: list[list[TextLine]]) -> list[TextLine]:
    """Concatenate the lines of `parts`, and give each part its own block numbers."""
    lines: list[TextLine] = []
    for part in parts:
        first_block = max((line.block for line in lines), default=-1) + 1
        lines += [replace(line, block=first_block + line.block) for line in part]
    return lines


def _is_right_to_left(lines: list[TextLine]) -> bool:
    directions = [unicodedata.bidirectional(character) for line in lines for character in line.text]
    return directions.count("R") + directions.count("AL") > directions.count("L")
