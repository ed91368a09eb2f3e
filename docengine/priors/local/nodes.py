"""The nodes that regions are built from: text lines, and line segments of the remaining components."""

from dataclasses import dataclass

import numpy as np

from docengine.geometry.boxes import (
    compute_box_areas,
    compute_box_sizes,
    compute_enclosing_boxes,
    compute_intersection_over_area,
    compute_intersections,
    to_box_array,
)
from docengine.priors.local.line_segments import find_line_segments
from docengine.structures.content import ConnectedComponents, PageContent
from docengine.structures.text import TextLine, Word, get_line_boxes

MAX_LINES = 2000
"""Features are quadratic in the node count, so further lines, shortest first, count as plain components."""
_GLYPH_PADDING = np.array([-2, -2, 2, 2])
"""Pixels by which a rendered glyph can exceed its box in the text layer."""


@dataclass(frozen=True)
class PageNodes:
    """The N nodes of a page and its M connected components, in the working frame."""

    boxes: np.ndarray
    """(N, 4) boxes, fitted to the components."""
    words: list[list[Word]]
    lines: list[TextLine | None]
    """The text line that contributed most of each node's words."""
    components: ConnectedComponents
    assignments: np.ndarray
    """(M,) node index of each component."""
    character_height: float
    """The page's typical character height, in pixels."""


def find_nodes(content: PageContent) -> PageNodes:
    """Return the nodes of a page.

    Each line of a PDF text layer is exact and becomes one node. The remaining components are grouped into
    line segments, and OCR only supplies their words.
    """
    pdf_lines = [line for line in content.lines if line.engine == "pdf"]
    if len(pdf_lines) > MAX_LINES:
        pdf_lines = sorted(pdf_lines, key=lambda line: -len(line.text))[:MAX_LINES]
    character_height = _estimate_character_height(content)
    page_components, boxes = content.components, get_line_boxes(pdf_lines)
    assignments = _find_covering_boxes(page_components.boxes, boxes + _GLYPH_PADDING, 0.8)
    is_assigned = assignments >= 0
    fitted_boxes = compute_enclosing_boxes(
        page_components.boxes[is_assigned], assignments[is_assigned], len(pdf_lines)
    )
    # Text on a coloured background, or touching its underline, has no components of its own.
    rounded_boxes = np.hstack([np.floor(boxes[:, :2]), np.ceil(boxes[:, 2:])])
    boxes = np.where(np.abs(fitted_boxes - boxes) <= 2, fitted_boxes, rounded_boxes)

    segment_components, segment_indices = find_line_segments(
        ConnectedComponents(page_components.boxes[~is_assigned], page_components.pixel_counts[~is_assigned]),
        character_height,
    )
    segment_boxes = compute_enclosing_boxes(
        segment_components.boxes, segment_indices, segment_indices.max(initial=-1) + 1
    )
    words, lines = _assign_words([line for line in content.lines if line.engine != "pdf"], segment_boxes)
    return PageNodes(
        np.concatenate([boxes, segment_boxes]),
        [list(line.words) for line in pdf_lines] + words,
        [*pdf_lines, *lines],
        ConnectedComponents(
            np.concatenate([page_components.boxes[is_assigned], segment_components.boxes]),
            np.concatenate([page_components.pixel_counts[is_assigned], segment_components.pixel_counts]),
        ),
        np.concatenate([assignments[is_assigned], segment_indices + len(pdf_lines)]),
        character_height,
    )


def compute_weighted_quantile(values: np.ndarray, weights: np.ndarray, quantile: float) -> float:
    """Return the `quantile`, from 0 to 1, of the (N,) `values` under the (N,) `weights`."""
    order = np.argsort(values, kind="stable")
    cumulative_weights = weights[order].cumsum()
    return float(values[order[np.searchsorted(cumulative_weights, quantile * cumulative_weights[-1])]])


def _estimate_character_height(content: PageContent) -> float:
    width, height = compute_box_sizes(content.components.boxes).T
    is_character_sized = (
        (height >= 4) & (height <= 60) & (width < 8 * height) & (content.components.pixel_counts >= 10)
    )
    is_in_text = is_character_sized & (
        _find_covering_boxes(content.components.boxes, get_line_boxes(content.lines), 0.8) >= 0
    )
    if is_in_text.sum() < 20:
        return 12.0
    # Weight by width, so that dots and noise do not dominate the characters.
    return max(compute_weighted_quantile(height[is_in_text], width[is_in_text], 0.45), 5.0)


def _find_covering_boxes(inner: np.ndarray, outer: np.ndarray, min_coverage: float) -> np.ndarray:
    """Return the index of the `outer` box that best covers each `inner` box, or -1 under `min_coverage`."""
    best_indices = np.full(len(inner), -1)
    # Process horizontal bands: the full matrix of components by lines is large and sparse.
    for band in np.array_split(np.argsort(inner[:, 1], kind="stable"), len(inner) // 250 + 1):
        top, bottom = inner[band, 1].min(initial=np.inf), inner[band, 3].max(initial=0)
        candidates = np.flatnonzero((outer[:, 3] > top) & (outer[:, 1] < bottom))
        if len(candidates):
            coverage = compute_intersection_over_area(inner[band], outer[candidates])
            best_indices[band] = np.where(
                coverage.max(axis=1) >= min_coverage, candidates[coverage.argmax(axis=1)], -1
            )
    return best_indices


def _assign_words(lines: list[TextLine], boxes: np.ndarray) -> tuple[list[list[Word]], list[TextLine | None]]:
    """Assign the OCR words to the (N, 4) `boxes`. Return each box's words and the line of its median word."""
    words: list[list[Word]] = [[] for _ in boxes]
    source_lines: list[list[TextLine]] = [[] for _ in boxes]
    words_with_lines = [(word, line) for line in lines for word in line.words]
    if words_with_lines and len(boxes):
        word_boxes = to_box_array([word.box for word, _ in words_with_lines])
        intersections = compute_intersections(word_boxes, boxes)
        # Penalise tall boxes: a frame covers every word inside it, but is not a text line.
        height_ratios = compute_box_sizes(boxes)[:, 1] / compute_box_sizes(word_boxes)[:, 1:].clip(min=1)
        scores = (
            intersections
            / compute_box_areas(word_boxes)[:, None].clip(min=1)
            / np.maximum(height_ratios / 2.5, 1) ** 2
        )
        for (word, line), node, best_score in zip(
            words_with_lines, scores.argmax(axis=1), scores.max(axis=1), strict=True
        ):
            if best_score > 0.2:
                words[node].append(word)
                source_lines[node].append(line)
    return words, [node_lines[len(node_lines) // 2] if node_lines else None for node_lines in source_lines]
