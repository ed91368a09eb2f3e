"""Assign each word of a page to at most one region."""

from collections.abc import Sequence

import cv2
import numpy as np

from docengine.geometry.boxes import (
    compute_box_areas,
    compute_box_centers,
    compute_intersection_over_area,
    compute_paired_intersections,
)
from docengine.geometry.regions import Regions
from docengine.structures.roles import Role

UNASSIGNED = -1
_MIN_NESTED_FRACTION = 0.8
_CONTAINER_AREA_FACTOR = 1.25
"""A figure or table counts as this much larger, so that a text region that coincides with it is nested."""


def compute_nesting(regions: Regions, roles: Sequence[Role]) -> np.ndarray:
    """Return an (N, N) mask of the pairs (inner, outer), given each region's role. It has no cycles.

    Of two regions that coincide, the inner one is the smaller, or else the one with the higher score.
    """
    factors = [_CONTAINER_AREA_FACTOR if role in ("figure", "table") else 1 for role in roles]
    ranks = np.lexsort((-regions.scores, compute_box_areas(regions.boxes) * factors)).argsort()
    is_inside = compute_intersection_over_area(regions.boxes, regions.boxes) > _MIN_NESTED_FRACTION
    return is_inside & (ranks[:, None] < ranks)


def assign_words(
    word_boxes: np.ndarray,
    line_indices: np.ndarray,
    regions: Regions,
    roles: Sequence[Role],
    is_nested: np.ndarray,
) -> np.ndarray:
    """Return the (W,) index of each word's region, or `UNASSIGNED`.

    `word_boxes` is (W, 4), in the frame of `regions`, and `line_indices` (W,) gives each word's line. Of the
    regions that cover over half of a word, the innermost one by `is_nested` (see `compute_nesting`) owns it.
    A separator owns no text.
    """
    if not len(regions) or not len(word_boxes):
        return np.full(len(word_boxes), UNASSIGNED)
    coverages = compute_intersection_over_area(word_boxes, regions.boxes)
    coverages[:, [role == "separator" for role in roles]] = 0
    is_candidate = coverages > 0.5
    if len(contested := np.flatnonzero(is_candidate.sum(axis=1) > 1)):
        candidates = _apply_polygons(is_candidate[contested], word_boxes[contested], regions)
        has_inner_candidate = candidates.astype(np.float32) @ is_nested > 0
        is_candidate[contested] = candidates & ~has_inner_candidate
    owners = np.where(is_candidate.any(axis=1), (coverages * is_candidate).argmax(axis=1), UNASSIGNED)
    _assign_protruding_words(owners, word_boxes, line_indices, regions.boxes)
    return owners


def _apply_polygons(is_candidate: np.ndarray, word_boxes: np.ndarray, regions: Regions) -> np.ndarray:
    """Remove from (W, N) `is_candidate` the regions whose polygon misses the word, unless all do."""
    is_inside, centers = is_candidate.copy(), compute_box_centers(word_boxes).tolist()
    for region, polygon in enumerate(regions.list_polygons()):
        if polygon and len(words := np.flatnonzero(is_candidate[:, region])):
            rings = [np.array(ring, np.float32).reshape(-1, 2) for ring in polygon]
            is_inside[words, region] = [
                any(cv2.pointPolygonTest(ring, centers[word], False) >= 0 for ring in rings) for word in words
            ]
    return np.where(is_inside.any(axis=1, keepdims=True), is_inside, is_candidate)


def _assign_protruding_words(
    owners: np.ndarray, word_boxes: np.ndarray, line_indices: np.ndarray, region_boxes: np.ndarray
) -> None:
    """Give an unassigned word the region of its neighbour in the line, if it nearly touches that region."""
    unassigned = np.flatnonzero(owners == UNASSIGNED)
    for step in (-1, 1):
        words = unassigned[(unassigned + step >= 0) & (unassigned + step < len(owners))]
        is_adjacent = (line_indices[words] == line_indices[words + step]) & (owners[words] == UNASSIGNED)
        words = words[is_adjacent & (owners[words + step] != UNASSIGNED)]
        boxes, neighbours = word_boxes[words], owners[words + step]
        margins = (boxes[:, 2:] - boxes[:, :2]).min(axis=1, keepdims=True) / 2 * [-1, -1, 1, 1]
        is_touching = compute_paired_intersections(boxes + margins, region_boxes[neighbours]) > 0
        owners[words[is_touching]] = neighbours[is_touching]
