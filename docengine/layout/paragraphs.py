"""Paragraph boundaries: inside a region, between regions, and in unassigned text."""

import re
from collections.abc import Sequence

import numpy as np

from docengine.layout.joining import LineJoiner
from docengine.structures.document import Block
from docengine.structures.roles import Role

_SENTENCE_END = re.compile(r"[.!?:。！？：؟।][\"'”“’»«)\]」』）]*$")
_LIST_MARKER = re.compile(
    r"[•◦▪■□●○‣⁃∙·*–◆◇❖➢➤►▶\ufffd\ue000-\uf8ff-]\s|[•◦▪■●‣◆❖➢➤►▶]|[(\[]?(\d{1,3}|[a-z]|[ivx]{2,4})[.)\]]\s"
)
_FLOATING_ROLES: tuple[Role, ...] = ("figure", "table", "cell", "caption", "separator")
_MIN_PROSE_LENGTH = 25
"""In characters."""
_MAX_LINE_GAP = 0.9
"""Between the lines of a block of unassigned text, in line heights."""


def join_rows(texts: Sequence[str], boxes: np.ndarray, role: Role, joiner: LineJoiner) -> str:
    """Return the text of a region from its rows' `texts` and (N, 4) `boxes`, in the reading frame."""
    if role in ("table", "code", "figure"):
        return "\n".join(texts)
    if len(texts) < 2 or role in ("title", "heading", "caption", "formula"):
        return joiner.join_lines(texts)
    box_list, (left, right) = boxes.tolist(), (boxes[:, 0].min(), boxes[:, 2].max())
    paragraphs = [[texts[0]]]
    for previous_text, previous_box, text, box in zip(texts, box_list, texts[1:], box_list[1:], strict=False):
        character_width = (box[2] - box[0]) / len(text)
        # The previous row ended early if this row's first word would have fitted on it.
        word_length = len(text.partition(" ")[0]) if " " in text else 2
        has_room = box[1] > previous_box[1] and right - previous_box[2] > (word_length + 3) * character_width
        ends_sentence = _SENTENCE_END.search(previous_text) is not None
        if _LIST_MARKER.match(text):
            is_item = (
                has_room or previous_text.endswith(":") or _LIST_MARKER.match(paragraphs[-1][0]) is not None
            )
            is_new = is_item and (role != "list-item" or box[0] < left + 2 * character_width or has_room)
        else:
            is_indented = min(box[0] - previous_box[0], box[0] - left) > 1.5 * character_width
            is_item = role == "list-item" or _LIST_MARKER.match(paragraphs[-1][0]) is not None
            is_new = ends_sentence and not text[0].islower() and (has_room or is_indented) and not is_item
        if is_new:
            paragraphs.append([])
        paragraphs[-1].append(text)
    return "\n".join(map(joiner.join_lines, paragraphs))


def group_adjacent_lines(boxes: np.ndarray, engine_blocks: Sequence[int]) -> list[list[int]]:
    """Group the indices of consecutive lines that are stacked and in the same one of `engine_blocks`.

    `boxes` is (N, 4), in the reading frame.
    """
    groups: list[list[int]] = []
    box_list = boxes.tolist()
    for index, (x0, y0, x1, y1) in enumerate(box_list):
        previous_x0, previous_y0, previous_x1, previous_y1 = box_list[index - 1]
        max_gap = _MAX_LINE_GAP * max(y1 - y0, previous_y1 - previous_y0)
        is_stacked = x0 < previous_x1 and previous_x0 < x1 and previous_y0 < y0 < previous_y1 + max_gap
        if not (index and is_stacked and engine_blocks[index] == engine_blocks[index - 1]):
            groups.append([])
        groups[-1].append(index)
    return groups


def find_continuations(blocks: Sequence[Block], row_boxes: Sequence[np.ndarray]) -> list[bool]:
    """Return `Block.is_continuation` for each of `blocks`, which are in reading order.

    `row_boxes` has the (N, 4) boxes of each block's rows, in the reading frame.
    """
    flags, previous = [], None
    for index, block in enumerate(blocks):
        is_text = block.role == "paragraph" and bool(block.text) and not block.is_in_table
        flags.append(
            is_text
            and previous is not None
            and _is_continued(blocks[previous], row_boxes[previous], block, row_boxes[index])
        )
        if is_text or (block.role == "initial" and block.text):
            previous = index
        elif block.role not in _FLOATING_ROLES and not block.is_in_table:
            previous = None
    return flags


def _is_continued(first: Block, first_rows: np.ndarray, second: Block, second_rows: np.ndarray) -> bool:
    if first.role == "initial":
        return len(first.text) <= 2 and bool(second_rows[0, 1] < first_rows[0, 3])
    if _SENTENCE_END.search(first.text) or _LIST_MARKER.match(second.text):
        return False
    if len(first.text) < _MIN_PROSE_LENGTH:
        return False
    _, top, right, bottom = first_rows[-1]
    # The last line is full. A single line is compared with the width of the second block.
    reference_rows = first_rows if len(first_rows) > 1 else second_rows
    column_width = reference_rows[:, 2].max() - reference_rows[:, 0].min()
    if right - first_rows[:, 0].min() < 0.8 * column_width:
        return False
    is_column_break = second_rows[0, 1] < top and second_rows[:, 0].min() > right - 2 * (bottom - top)
    if second.text[0].islower():
        is_aligned = abs(second_rows[:, 0].min() - first_rows[:, 0].min()) < 3 * (bottom - top)
        return bool(is_column_break or is_aligned or len(second_rows) > 1)
    # Without a lowercase letter, the evidence is a full last line at a column break, and no indent after it.
    is_indented = second_rows[0, 0] - second_rows[:, 0].min() > (bottom - top) / 2
    return bool(min(len(first_rows), len(second_rows)) > 1 and is_column_break and not is_indented)
