"""Parse and validate LLM responses, which are untrusted, and merge the responses to a split request.

A response is a JSON array of `[class, confidence, location]`. A location is either line numbers, such as
`"3-7,9"`, or a box.
"""

import json
import re
from contextlib import suppress
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np
from scipy.sparse.csgraph import connected_components

from docengine.geometry.boxes import (
    clip_boxes,
    compute_box_areas,
    compute_box_sizes,
    compute_enclosing_box,
    compute_enclosing_boxes,
    compute_intersection_over_area,
    compute_iou,
    to_box_array,
)
from docengine.geometry.regions import Regions
from docengine.priors.llm.prompt import OVERLAP_ENTRIES, LlmRequest

ParseOutcome = Literal["ok", "partial", "invalid", "bad-json", "cut-off"]

MIN_BOX_SIDE = 8
"""A box needs one side of this length, in pixels of the working frame."""
MAX_REPORTED_ERRORS = 5

_REASONING_START = re.compile(r"<(think|thinking|thought)>|\[THINK\]|<\|channel\|>analysis")
_REASONING_END = re.compile(r"</(?:think|thinking|thought)>|\[/THINK\]|<\|channel\|>final|assistantfinal")
_ANSWER_START = re.compile(r'\s*([^\n\[]{0,100}:\s*\n)?[\s`]*(json\s*)?(\{\s*"regions"\s*:\s*)?\[')
_NO_REGIONS = re.compile(r'[\s`]*(json\s*)?(\{\s*"regions"\s*:\s*)?\[\s*\][\s`}]*')
_ARRAY_START = re.compile(r"\[\s*[\[{]")
_ROW_START = re.compile(r'\[\s*"')
_RANGE = re.compile(r"\s*(\d{1,9})\s*(?:[-–]\s*(\d{1,9})\s*)?")
_DECODER = json.JSONDecoder()
_SYNTAX_ERROR_MESSAGES = {"cut-off": "the response is truncated", "bad-json": "not a JSON array of regions"}


@dataclass(frozen=True)
class ParsedResponse:
    """The valid regions of a response, and a description of its errors."""

    regions: Regions | None
    """In the working frame. None if no row was valid; empty if the response reports no regions."""
    outcome: ParseOutcome
    detail: str
    """The validation errors, separated by semicolons."""


class _InvalidRowError(Exception):
    """A row of the response is not a valid region."""


def strip_reasoning(text: str) -> str:
    """Return the final answer in `text`. A chat template may put the opening tag in the prompt."""
    return _REASONING_START.split(_REASONING_END.split(text)[-1], maxsplit=1)[0]


def parse_response(text: str, request: LlmRequest, *, is_truncated: bool = False) -> ParsedResponse:
    """Parse the response `text` to `request`, skipping invalid rows.

    `is_truncated` is true if the server reported that the response reached its token limit.
    """
    answer = strip_reasoning(text)
    if is_truncated and not _REASONING_END.search(text) and not _ANSWER_START.match(answer):
        answer = ""  # reasoning that lacks both tags, whose arrays are drafts
    rows, syntax_error = _find_rows(answer)
    confidence_scale = _infer_confidence_scale(rows)
    if syntax_error and is_truncated:
        syntax_error = "cut-off"
    errors = [_SYNTAX_ERROR_MESSAGES[syntax_error]] if syntax_error else []
    scores: dict[tuple[int, tuple[float, ...]], float] = {}
    for number, row in enumerate(rows, 1):
        try:
            if not isinstance(row, list) or len(row) != 3:
                raise _InvalidRowError("expected [class, confidence, location]")
            region = _parse_label(row[0], request), tuple(_parse_location(row[2], request).tolist())
            if region in scores:
                raise _InvalidRowError("duplicate region")
            scores[region] = _parse_score(row[1], confidence_scale)
        except _InvalidRowError as error:
            errors.append(f"region {number}: {error}")
    if len(errors) > MAX_REPORTED_ERRORS:
        errors[MAX_REPORTED_ERRORS:] = [f"and {len(errors) - MAX_REPORTED_ERRORS} more"]
    if errors and not scores:
        return ParsedResponse(None, syntax_error or "invalid", "; ".join(errors))
    regions = Regions.from_arrays(
        [box for _, box in scores], [label for label, _ in scores], list(scores.values())
    )
    return ParsedResponse(regions, syntax_error or ("partial" if errors else "ok"), "; ".join(errors))


def _find_rows(text: str) -> tuple[list[Any], Literal["bad-json", "cut-off"] | None]:
    """Return the rows of the JSON array in `text`, ignoring surrounding text, and any syntax error.

    If the array is malformed, return its complete rows.
    """
    if _NO_REGIONS.fullmatch(text):
        return [], None
    start = _ARRAY_START.search(text)
    with suppress(ValueError, RecursionError):
        if start:
            return _DECODER.raw_decode(text, start.start())[0], None
    rows = []
    for row_start in _ROW_START.finditer(text):
        with suppress(ValueError, RecursionError):
            rows.append(_DECODER.raw_decode(text, row_start.start())[0])
    return rows, "cut-off" if start and text.count("[") > text.count("]") else "bad-json"


def _parse_label(name: object, request: LlmRequest) -> int:
    names = list(request.classes)
    if name in names:
        return names.index(str(name))
    matching_labels = [
        label
        for label, class_name in enumerate(names)
        if _normalize_class_name(class_name) == _normalize_class_name(str(name))
    ]
    if len(matching_labels) != 1:
        raise _InvalidRowError(f"unknown class {name!r:.40}")
    return matching_labels[0]


def _normalize_class_name(name: str) -> str:
    return re.sub(r"[\s_-]", "", name.casefold())


def _infer_confidence_scale(rows: list[Any]) -> int:
    """Return 1 if the response gives fractions although the prompt specifies 0 to 100, else 100."""
    values = [row[1] for row in rows if isinstance(row, list) and len(row) == 3]
    values = [value for value in values if _is_between(value, 0, 100)]
    return 1 if any(isinstance(value, float) for value in values) and max(values) <= 1 else 100


def _parse_score(confidence: Any, scale: int) -> float:
    if not _is_between(confidence, 0, 100):
        raise _InvalidRowError(f"confidence {confidence!r:.40} is not a number from 0 to 100")
    return confidence if confidence < 1 else confidence / scale


def _is_between(value: Any, low: float, high: float) -> bool:
    """Return whether `value` is a number from `low` to `high`. NaN and booleans are not numbers."""
    return type(value) in (int, float) and low <= value <= high


def _parse_location(location: object, request: LlmRequest) -> np.ndarray:
    if not isinstance(location, list):
        box = _parse_line_ranges(str(location), request)
    elif _is_line_list(location, request):
        box = _parse_line_ranges(",".join(map(str, location)), request)
    else:
        box = _parse_box(location, request)
    box = clip_boxes(box, request.width, request.height)
    if compute_box_areas(box) <= 0:
        raise _InvalidRowError(f"{location!r:.40} has no area on the page")
    return box


def _is_line_list(values: list[Any], request: LlmRequest) -> bool:
    """Return whether the array `values` holds line numbers or ranges, and not the corners of a box."""
    if len(values) != 4 or any(isinstance(value, str) and not value.isdigit() for value in values):
        return all(type(value) in (int, str) for value in values)
    numbers = range(request.first_number, request.first_number + len(request.entries))
    if not all(type(value) is int and value in numbers for value in values) or len(set(values)) < 4:
        return False
    width, height = values[2] - values[0], values[3] - values[1]
    if min(width, height) < MIN_BOX_SIDE or (values[1] - values[0], values[3] - values[2]) == (1, 1):
        return True
    # Both readings are possible. The lines of one region enclose no other line.
    box = compute_enclosing_box(request.boxes[np.array(values) - request.first_number])
    return (compute_intersection_over_area(request.boxes, box[None]) > 0.5).sum() <= len(values)


def _parse_box(corners: list[Any], request: LlmRequest) -> np.ndarray:
    tolerance = 0.05 * max(request.width, request.height)
    limits = [request.width, request.height] * 2
    if len(corners) == 4 and all(
        _is_between(value, -tolerance, limit + tolerance)
        for value, limit in zip(corners, limits, strict=True)
    ):
        box = to_box_array(corners)[0]
        if compute_box_sizes(box).max() >= MIN_BOX_SIDE:
            return box
    raise _InvalidRowError(f"{corners!r:.40} is not a box on the page")


def _parse_line_ranges(ranges: str, request: LlmRequest) -> np.ndarray:
    is_selected = np.zeros(len(request.entries), dtype=bool)
    for line_range in ranges.split(","):
        match = _RANGE.fullmatch(line_range)
        if not match:
            raise _InvalidRowError(f"{ranges!r:.40} is not a list of line numbers")
        first, last = (int(number) - request.first_number for number in (match[1], match[2] or match[1]))
        if not 0 <= first <= last < len(is_selected):
            raise _InvalidRowError(f"line range {line_range.strip()} is not in the request")
        is_selected[first : last + 1] = True
    return compute_enclosing_box(request.boxes[is_selected])


def merge_split_responses(request: LlmRequest, first: Regions, second: Regions) -> Regions:
    """Merge the regions of the two halves of `request`, all in the working frame.

    Regions of one class are merged if both contain the same entry or have nearly the same box.
    """
    boxes = np.concatenate([first.boxes, second.boxes])
    labels = np.concatenate([first.labels, second.labels])
    scores = np.concatenate([first.scores, second.scores])
    in_second = np.arange(len(boxes)) >= len(first)
    contains_entry = compute_intersection_over_area(request.boxes, boxes).T > 0.5

    contains_overlap_entry = contains_entry[
        :, request.split_index - OVERLAP_ENTRIES : request.split_index + OVERLAP_ENTRIES
    ]
    is_same_region = (contains_overlap_entry @ contains_overlap_entry.T) | (compute_iou(boxes, boxes) > 0.5)
    adjacency = is_same_region & (labels[:, None] == labels) & (in_second[:, None] != in_second)
    # Drop regions entirely beyond the split: the other half saw their context.
    is_on_own_side = in_second[:, None] == (np.arange(len(request.entries)) >= request.split_index)
    keep_mask = (contains_entry & is_on_own_side).any(axis=1) | ~contains_overlap_entry.any(axis=1)
    if not keep_mask.any():
        return Regions.empty()

    group_count, groups = connected_components(adjacency[keep_mask][:, keep_mask], directed=False)
    _, first_members = np.unique(groups, return_index=True)
    mean_scores = np.bincount(groups, scores[keep_mask]) / np.bincount(groups)
    return Regions.from_arrays(
        compute_enclosing_boxes(boxes[keep_mask], groups, group_count),
        labels[keep_mask][first_members],
        mean_scores,
    )
