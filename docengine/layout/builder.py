"""Build a page's document from its text lines and its regions."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import cache
from itertools import count
from typing import NamedTuple

import numpy as np

from docengine.geometry.boxes import (
    compute_enclosing_box,
    compute_enclosing_boxes,
    to_box_array,
)
from docengine.geometry.regions import Regions
from docengine.layout.assignment import UNASSIGNED, assign_words, compute_nesting
from docengine.layout.direction import Direction, detect_direction
from docengine.layout.joining import LineJoiner
from docengine.layout.paragraphs import find_continuations, group_adjacent_lines, join_rows
from docengine.layout.reading_order import apply_given_order, compute_reading_order
from docengine.layout.rows import arrange_prose_rows, group_into_rows
from docengine.layout.rules import RuleFinder
from docengine.layout.segments import (
    Segment,
    estimate_line_height,
    get_segment_boxes,
    split_lines_by_owner,
)
from docengine.layout.tables import recover_table
from docengine.structures.document import Block, PageDocument
from docengine.structures.page import Frame, Page
from docengine.structures.roles import Role, resolve_roles
from docengine.structures.text import TextLine, get_line_boxes

_NON_CELL_ROLES: tuple[Role, ...] = ("caption", "footnote", "furniture")


class _BlockText(NamedTuple):
    lines: tuple[TextLine, ...]
    text: str
    row_boxes: np.ndarray
    """(N, 4), in the reading frame of the block's own direction."""


def build_document(
    page: Page,
    lines: Sequence[TextLine],
    regions: Regions,
    classes: Sequence[str],
    configured_roles: Mapping[str, Role],
    load_grey: Callable[[Page, Frame], np.ndarray | None] | None = None,
) -> PageDocument:
    """Return the document of `page`. `lines`, `regions` and the result are in the table frame.

    `regions.labels` index `classes`, and `regions.orders` take precedence over the computed order.
    `load_grey` returns the (H, W) uint8 image of the page in a frame, or
    None. It is called at most once, and only if rules can affect a table or the order of columns.
    """
    class_roles = resolve_roles(classes, configured_roles)
    roles = [class_roles[label] for label in regions.labels.tolist()]
    to_upright = page.get_frame().from_page
    upright_regions = regions.apply_transform(to_upright)
    line_boxes = to_upright.map_boxes(get_line_boxes(list(lines)))
    word_boxes = to_upright.map_boxes(to_box_array([word.box for line in lines for word in line.words]))
    line_indices = np.repeat(np.arange(len(lines)), [len(line.words) for line in lines])
    is_nested = compute_nesting(upright_regions, roles)
    owners = assign_words(word_boxes, line_indices, upright_regions, roles, is_nested)
    segments = split_lines_by_owner(lines, line_boxes, word_boxes, owners)

    all_segments = [segment for group in segments.values() for segment in group]
    direction = detect_direction(all_segments)
    joiner = LineJoiner([line.text for line in lines])
    load_image = cache(lambda: load_grey(page, page.get_frame()) if load_grey else None)
    unassigned_groups = _group_unassigned(segments[UNASSIGNED], direction)
    groups = [*(segments[index] for index in range(len(regions))), *unassigned_groups]
    roles += ["paragraph"] * len(unassigned_groups)
    texts = [_arrange_text(*pair, direction, joiner) for pair in zip(groups, roles, strict=True)]
    blocks = _build_blocks(regions, classes, roles, texts)
    for index in np.argsort(is_nested.sum(axis=1), kind="stable").tolist():  # outer tables first
        if roles[index] == "table" and not blocks[index].is_in_table:
            inner_indices = [
                i for i in np.flatnonzero(is_nested[:, index]) if roles[i] not in _NON_CELL_ROLES
            ]
            table_segments = [segment for i in (index, *inner_indices) for segment in groups[i]]
            rule_finder = RuleFinder(load_image, detect_direction(table_segments, direction))
            if table := recover_table(upright_regions.boxes[index], table_segments, rule_finder, joiner):
                blocks[index] = replace(blocks[index], table=table)
                for inner_index in inner_indices:
                    blocks[inner_index] = replace(blocks[inner_index], is_in_table=True)

    unassigned_boxes = [compute_enclosing_box(get_segment_boxes(group)) for group in unassigned_groups]
    order = compute_reading_order(
        direction.map_boxes(np.concatenate([upright_regions.boxes, to_box_array(unassigned_boxes)])),
        roles,
        np.pad(is_nested, (0, len(unassigned_groups))),
        np.array([0] * len(regions) + [len(group) for group in unassigned_groups], int),
        estimate_line_height(all_segments, direction.map_boxes(get_segment_boxes(all_segments))),
        RuleFinder(load_image, direction),
    )
    if regions.orders is not None:
        order = apply_given_order(order, regions.orders)
    return PageDocument(page, _number_blocks([blocks[i] for i in order], [texts[i].row_boxes for i in order]))


def _group_unassigned(segments: Sequence[Segment], direction: Direction) -> list[list[Segment]]:
    boxes = direction.map_boxes(get_segment_boxes(segments))
    groups = group_adjacent_lines(boxes, [segment.line.block for segment in segments])
    return [[segments[index] for index in group] for group in groups]


def _arrange_text(
    segments: Sequence[Segment], role: Role, page_direction: Direction, joiner: LineJoiner
) -> _BlockText:
    """Sort the `segments` of one block along their own direction, and join their text."""
    boxes = detect_direction(segments, page_direction).map_boxes(get_segment_boxes(segments))
    if len(segments) < 2:
        lines = tuple(segment.line for segment in segments)
        return _BlockText(lines, lines[0].text if lines else "", boxes)
    rows = group_into_rows(boxes) if role in ("table", "code") else arrange_prose_rows(boxes)
    order = [index for row in rows for index in row]
    row_indices = np.repeat(np.arange(len(rows)), [len(row) for row in rows])
    row_boxes = compute_enclosing_boxes(boxes[order], row_indices, len(rows))
    row_texts = [" ".join(segments[index].line.text for index in row) for row in rows]
    text = join_rows(row_texts, row_boxes, role, joiner)
    return _BlockText(tuple(segments[index].line for index in order), text, row_boxes)


def _build_blocks(
    regions: Regions, classes: Sequence[str], roles: Sequence[Role], texts: Sequence[_BlockText]
) -> list[Block]:
    """Return a block for each region, then one for each further item of `texts`, which is unassigned."""
    columns = (
        regions.boxes.tolist(),
        regions.labels.tolist(),
        regions.scores.tolist(),
        regions.list_polygons(),
    )
    blocks = [
        Block(roles[index], tuple(box), *texts[index][:2], index, None, classes[label], score, polygon)
        for index, (box, label, score, polygon) in enumerate(zip(*columns, strict=True))
    ]
    for lines, text, _ in texts[len(regions) :]:
        box = compute_enclosing_box(get_line_boxes(list(lines)))
        blocks.append(Block("paragraph", tuple(box.tolist()), lines, text))
    return blocks


def _number_blocks(blocks: Sequence[Block], row_boxes: Sequence[np.ndarray]) -> tuple[Block, ...]:
    """Set `order` and `is_continuation` of `blocks`, which are in reading order."""
    ranks = count()
    return tuple(
        replace(block, order=None if block.index is None else next(ranks), is_continuation=is_continuation)
        for block, is_continuation in zip(blocks, find_continuations(blocks, row_boxes), strict=True)
    )
