"""A page as the list of entries in a prompt. Cost is per token, so the text is abbreviated.

The prompt is the cache key: any change to the entries invalidates the cached responses.
"""

import unicodedata
from dataclasses import dataclass
from itertools import groupby

import numpy as np

from docengine.geometry.boxes import (
    compute_axis_overlaps,
    compute_box_areas,
    compute_box_sizes,
    compute_enclosing_box,
    compute_intersection_over_area,
    to_box_array,
)
from docengine.geometry.greedy import find_duplicates
from docengine.structures.content import PageContent
from docengine.structures.text import TextLine, get_line_boxes

GRAPHIC_PLACEHOLDER = "<ink>"
ELLIPSIS = "…"
MAX_WORD_LENGTH = 24
HEAD_CHARACTERS = 16
BLOCK_START_HEAD_CHARACTERS = 36
MIN_CONDENSED_CELLS = 6
"""A shorter sequence of cells may be a page header or footer, whose parts are separate regions."""
MAX_GRAPHICS = 5
MIN_GRAPHIC_SIDE = 80


@dataclass(frozen=True)
class PromptEntry:
    """A text line, a condensed sequence of table cells or noise, or a large non-text component."""

    box: tuple[int, ...]
    text: str

    @classmethod
    def from_box(cls, box: np.ndarray, text: str) -> "PromptEntry":
        """Create an entry from a (4,) `box` in the working frame, rounded to whole pixels."""
        return cls(tuple(round(value) for value in box.tolist()), text)


def get_entry_boxes(entries: list[PromptEntry]) -> np.ndarray:
    """Return the (N, 4) boxes of `entries`, in the working frame."""
    return to_box_array([entry.box for entry in entries])


def build_prompt_entries(content: PageContent) -> list[PromptEntry]:
    """Return the entries of a page, in reading order."""
    lines, boxes = content.lines, get_line_boxes(content.lines)
    entries = []
    for line_indices in _group_cells(lines, boxes):
        if len(line_indices) >= MIN_CONDENSED_CELLS:
            first, last = (
                _abbreviate_line(lines[index].text, HEAD_CHARACTERS)
                for index in (line_indices[0], line_indices[-1])
            )
            entries.append(
                PromptEntry.from_box(
                    compute_enclosing_box(boxes[line_indices]),
                    f"<{len(line_indices)} cells> {first} | {last}",
                )
            )
            continue
        for index in line_indices:
            # The first words of a block indicate its class; later lines only need to show continuation.
            starts_block = index == 0 or lines[index].block != lines[index - 1].block
            head_length = BLOCK_START_HEAD_CHARACTERS if starts_block else HEAD_CHARACTERS
            entries.append(
                PromptEntry.from_box(boxes[index], _abbreviate_line(lines[index].text, head_length))
            )
    for graphic_box in _find_large_graphics(content, boxes):
        entry_boxes = get_entry_boxes(entries)
        is_after = (entry_boxes[:, 3] > graphic_box[1]) & (
            compute_axis_overlaps(entry_boxes, graphic_box[None], 0)[:, 0] > 0
        )
        entries.insert(
            int(is_after.argmax()) if is_after.any() else len(entries),
            PromptEntry.from_box(graphic_box, GRAPHIC_PLACEHOLDER),
        )
    return entries


def _abbreviate_line(text: str, head_characters: int) -> str:
    """Return the first words and the last word of `text`, as one line of printable characters."""
    # NFKC converts ligatures and the long s, which cost several tokens each, to plain letters.
    normalized = " ".join(unicodedata.normalize("NFKC", text).split())
    words = "".join(filter(str.isprintable, normalized)).split()
    head_word_count = 1
    while head_word_count < len(words) and len(" ".join(words[: head_word_count + 1])) <= head_characters:
        head_word_count += 1
    if head_word_count == 1 and len(words) > 1 and not any(map(str.isalpha, words[0])):
        head_word_count = 2  # a bullet or a number does not count as the first word
    output_words = (
        [*words[:head_word_count], ELLIPSIS, words[-1]] if len(words) > head_word_count + 1 else words
    )
    return " ".join(map(_abbreviate_word, output_words)).replace(f" {ELLIPSIS} ", ELLIPSIS)


def _abbreviate_word(word: str) -> str:
    """Truncate a long word: a URL, a dot leader, or text in a script without spaces."""
    return (
        word
        if len(word) <= MAX_WORD_LENGTH
        else word[: MAX_WORD_LENGTH // 3] + ELLIPSIS + word[-MAX_WORD_LENGTH // 6 :]
    )


def _group_cells(lines: list[TextLine], boxes: np.ndarray) -> list[list[int]]:
    """Partition the line indices, in order. Closely spaced cells share a group; other lines are alone."""
    heights = compute_box_sizes(boxes)[:, 1]
    groups: list[list[int]] = []
    for is_cell, group in groupby(range(len(lines)), lambda index: _is_cell(lines, boxes, index)):
        first, *remainder = group
        groups.append([first])
        for index in remainder:
            gap = -compute_axis_overlaps(
                boxes[[index]], compute_enclosing_box(boxes[groups[-1]])[None], 1
            ).item()
            if is_cell and gap < 2 * heights[index]:
                groups[-1].append(index)
            else:
                groups.append([index])
    return groups


def _is_cell(lines: list[TextLine], boxes: np.ndarray, index: int) -> bool:
    """Return whether a line is too short for prose, and either is in a row of three or has no word."""
    text = lines[index].text
    letter_count = sum(map(str.isalpha, text))
    # Check the aspect ratio too: columns of prose also form rows, and some scripts have no spaces.
    width, height = compute_box_sizes(boxes[index])
    if letter_count > 0.5 * len(text) and (len(text.split()) > 3 or width > 12 * height):
        return False
    return letter_count < 3 or (compute_axis_overlaps(boxes[[index]], boxes, 1) > height / 2).sum() >= 3


def _find_large_graphics(content: PageContent, line_boxes: np.ndarray) -> np.ndarray:
    """Return the (M, 4) boxes of the largest pictures, rules and frames, which have no text line."""
    boxes = content.components.boxes[
        compute_box_sizes(content.components.boxes).max(axis=1) >= MIN_GRAPHIC_SIDE
    ]
    # A component that touches the page border is nearly always the edge of a scanned sheet.
    boxes = boxes[((boxes > 0) & (boxes < [content.width, content.height] * 2)).all(axis=1)]
    boxes = boxes[np.argsort(-compute_box_areas(boxes), kind="stable")[: 20 * MAX_GRAPHICS]]
    boxes = boxes[compute_intersection_over_area(boxes, line_boxes).max(axis=1, initial=0) < 0.5]
    is_nested = find_duplicates(compute_intersection_over_area(boxes, boxes) > 0.9)
    return boxes[~is_nested][:MAX_GRAPHICS]
