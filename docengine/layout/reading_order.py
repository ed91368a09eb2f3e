"""The reading order of a page's regions and unassigned text."""

from collections import defaultdict
from collections.abc import Sequence

import numpy as np

from docengine.geometry.boxes import (
    compute_axis_overlaps,
    compute_box_areas,
    compute_box_centers,
    compute_box_sizes,
    compute_enclosing_box,
    compute_intersection_over_area,
)
from docengine.layout.rules import RuleFinder
from docengine.layout.xy_cut import BoxKinds, BoxOrderer
from docengine.structures.roles import Role

# In line heights.
_MIN_PROSE_HEIGHT, _MIN_PROSE_WIDTH = 2.5, 8
_MIN_COLUMN_HEIGHT = 5
"""A box of this height is a column, however narrow it is."""
_MIN_LONG_LINE_WIDTH = 15
_MIN_MARGIN_DISTANCE = 2

_MIN_LONG_LINE_COUNT = 10
"""Single lines are prose if this many long ones are side by side, which is rare in a form."""

_TRAILING_ROLES: tuple[Role, ...] = ("marginalia", "footnote")


def compute_reading_order(
    boxes: np.ndarray,
    roles: Sequence[Role],
    is_nested: np.ndarray,
    unassigned_line_counts: np.ndarray,
    line_height: float,
    rule_finder: RuleFinder,
) -> list[int]:
    """Return the indices of (N, 4) `boxes`, which are in the reading frame, in reading order.

    The order is: furniture above the body, the body, marginalia, footnotes, and other furniture. `is_nested`
    is an (N, N) mask of (inner, outer) pairs. An inner box follows its outer box, but an initial or a heading
    at the top of a paragraph precedes it. `unassigned_line_counts` is (N,), with 0 for a region.
    `line_height` is the height of a typical line's box.
    """
    if len(boxes) < 2:
        return list(range(len(boxes)))
    role_array = np.array(roles, "U16")
    is_unassigned = unassigned_line_counts > 0
    kinds = _classify_boxes(boxes, role_array, unassigned_line_counts, line_height)
    role_array[_find_marginal_text(boxes, kinds.is_prose, is_unassigned, line_height)] = "marginalia"
    orderer = BoxOrderer(boxes, kinds, line_height, rule_finder)
    is_body = ~np.isin(role_array, ("furniture", *_TRAILING_ROLES))
    paragraphs = _find_paragraphs_of_initials(boxes, role_array, line_height)
    is_nested = is_nested & is_body[:, None] & is_body & (role_array != "initial")
    parents = np.where(is_nested, compute_box_areas(boxes), np.inf).argmin(axis=1)
    parents[list(paragraphs)] = list(paragraphs.values())
    is_root = ~is_nested.any(axis=1)
    is_root[list(paragraphs)] = False
    is_at_top = (boxes[:, 1] < boxes[parents, 1] + line_height) & (role_array[parents] == "paragraph")
    is_leading = is_at_top & np.isin(role_array, ("initial", "title", "heading"))
    leading_children: dict[int, list[int]] = defaultdict(list)
    trailing_children: dict[int, list[int]] = defaultdict(list)
    for index in np.flatnonzero(~is_root).tolist():
        (leading_children if is_leading[index] else trailing_children)[parents[index]].append(index)

    body_box = compute_enclosing_box(boxes[is_body] if is_body.any() else boxes)
    is_upper = compute_box_centers(boxes)[:, 1] < compute_box_centers(body_box)[1]
    is_furniture = role_array == "furniture"
    sections = (
        is_furniture & is_upper,
        is_body,
        *(role_array == role for role in _TRAILING_ROLES),
        is_furniture & ~is_upper,
    )
    pending = [index for mask in sections for index in orderer.sort_indices(np.flatnonzero(mask & is_root))]
    pending.reverse()
    order = []
    while pending:
        index = pending.pop()
        if index in leading_children or index in trailing_children:
            leading, trailing = (
                orderer.sort_indices(np.array(children.pop(index, []), int))
                for children in (leading_children, trailing_children)
            )
            pending += reversed([*leading, index, *trailing])
        else:
            order.append(index)
    return order


def apply_given_order(order: Sequence[int], given_orders: np.ndarray) -> list[int]:
    """Sort the indices in `order` by (N,) `given_orders`.

    An index whose given order is -1, or that is not below N, stays behind its predecessor in `order`.
    """
    keys, key = {}, -1
    for index in order:
        if index < len(given_orders) and given_orders[index] >= 0:
            key = given_orders[index]
        keys[index] = key
    return sorted(order, key=keys.__getitem__)


def _classify_boxes(
    boxes: np.ndarray, roles: np.ndarray, unassigned_line_counts: np.ndarray, line_height: float
) -> BoxKinds:
    widths, heights = compute_box_sizes(boxes).T / line_height
    is_heading, is_wide = np.isin(roles, ("title", "heading")), widths > _MIN_PROSE_WIDTH
    # A heading shows that the text directly below it is a column, however short it is.
    gaps = (boxes[:, 1] - boxes[is_heading, 3:]) / line_height
    is_under_heading = (compute_axis_overlaps(boxes[is_heading], boxes, 0) > 0) & (abs(gaps) < 1.5)
    is_prose = is_wide & ((heights > _MIN_PROSE_HEIGHT) | is_under_heading.any(axis=0))
    is_prose |= (roles == "list-item") | (heights > _MIN_COLUMN_HEIGHT)
    if len(long_boxes := boxes[is_long := widths > _MIN_LONG_LINE_WIDTH]) >= _MIN_LONG_LINE_COUNT:
        is_level, is_stacked = (compute_axis_overlaps(long_boxes, long_boxes, axis) > 0 for axis in (1, 0))
        if (is_level & ~is_stacked).any(axis=1).sum() >= _MIN_LONG_LINE_COUNT:
            is_prose |= is_long
    # Unassigned text is often noise, or a remainder of a region's text, unless it is a separate paragraph.
    is_unassigned = unassigned_line_counts > 0
    overlaps = compute_intersection_over_area(boxes[is_unassigned], boxes[~is_unassigned]).sum(axis=1)
    is_prose[is_unassigned] &= (unassigned_line_counts[is_unassigned] > 2) & (overlaps < 0.1)
    return BoxKinds(
        is_prose,
        (roles == "separator") | (is_unassigned & ~is_prose),
        (roles == "figure") | is_unassigned,
        is_heading,
    )


def _find_marginal_text(
    boxes: np.ndarray, is_prose: np.ndarray, is_unassigned: np.ndarray, line_height: float
) -> np.ndarray:
    """Return an (N,) mask of the unassigned text beside the regions, if most of the page is prose regions."""
    areas = compute_box_areas(boxes)
    if areas[is_prose & ~is_unassigned].sum() <= 2 * areas[is_unassigned].sum():
        return np.zeros(len(boxes), bool)
    left, _, right, _ = compute_enclosing_box(boxes[~is_unassigned | is_prose])
    distances = np.maximum(left - boxes[:, 2], boxes[:, 0] - right)
    return distances > _MIN_MARGIN_DISTANCE * line_height


def _find_paragraphs_of_initials(boxes: np.ndarray, roles: np.ndarray, line_height: float) -> dict[int, int]:
    """Return, by the index of an initial, the index of the adjacent paragraph that starts beside it."""
    initials, paragraphs = np.flatnonzero(roles == "initial"), np.flatnonzero(roles == "paragraph")
    if not len(initials) or not len(paragraphs):
        return {}
    initial_boxes, paragraph_boxes = boxes[initials], boxes[paragraphs]
    offsets = np.abs(initial_boxes[:, None, 1] - paragraph_boxes[:, 1])
    is_match = (
        (compute_axis_overlaps(initial_boxes, paragraph_boxes, 0) > -line_height)
        & (compute_axis_overlaps(initial_boxes, paragraph_boxes, 1) > 0)
        & (initial_boxes[:, None, 2] < paragraph_boxes[:, 2])
        & (initial_boxes[:, None, 1] < paragraph_boxes[:, 1] + line_height)
    )
    best_matches = paragraphs[np.where(is_match, offsets, np.inf).argmin(axis=1)]
    has_match = is_match.any(axis=1)
    return dict(zip(initials[has_match].tolist(), best_matches[has_match].tolist(), strict=True))
