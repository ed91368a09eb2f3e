"""Detect regions in the tiles of a magnified page, and join them. This module does not import torch."""

from collections.abc import Callable, Sequence
from dataclasses import fields, replace
from itertools import combinations

import numpy as np
import shapely

from docengine.detectors.postprocessing import transform_to_page
from docengine.detectors.views import PageView, Tile
from docengine.geometry.boxes import (
    compute_box_areas,
    compute_box_centers,
    compute_enclosing_boxes,
    compute_intersections,
    compute_iou,
)
from docengine.geometry.greedy import greedy_match
from docengine.geometry.limits import select_top_candidates
from docengine.geometry.polygons import (
    clip_polygons_to_boxes,
    geometry_to_polygon,
    get_polygons_or_boxes,
    polygon_to_geometry,
)
from docengine.geometry.regions import Regions
from docengine.structures.page import Page

_MIN_SEAM_IOU = 0.5
"""Detections in two tiles are one region if their parts in the tiles' shared area have this IoU."""
_MIN_SCORE_RATIO = 0.3
"""A much weaker detection is an alternative to its neighbor's region, and must not extend it."""


def detect_in_tiles(view: PageView, page: Page, detect: Callable[[PageView], Regions]) -> Regions:
    """Return the regions of `view` by descending score. Like those of `detect`, in the table frame."""
    tiles = view.list_tiles()
    if len(tiles) == 1:
        return detect(view)
    detections = [detect(view.crop(tile.box)).apply_transform(view.from_page) for tile in tiles]
    regions = join_tile_detections(tiles, detections)
    return clip_polygons_to_boxes(
        transform_to_page(regions[select_top_candidates(regions.scores)], view, page)
    )


def join_tile_detections(tiles: Sequence[Tile], detections: Sequence[Regions]) -> Regions:
    """Join the `detections` of each of `tiles`, all in the pixels of the whole view.

    A region that several tiles show becomes the union of its parts. One that is centered outside the core of
    its only tile is dropped, because another tile shows that area with more context.
    """
    regions = _concatenate_detections(detections)
    if not len(regions):
        return regions
    groups = _group_across_tiles(tiles, detections)
    group_count = groups.max() + 1
    cores = np.repeat([tile.core for tile in tiles], [len(part) for part in detections], axis=0)
    centers = compute_box_centers(regions.boxes)
    is_in_core = ((centers >= cores[:, :2]) & (centers < cores[:, 2:])).all(axis=1)
    weights = compute_box_areas(regions.boxes) + 1e-9
    # The largest part provides the variance and the embedding.
    order = np.lexsort((-weights, groups))
    joined = replace(
        regions[order[np.unique(groups[order], return_index=True)[1]]],
        boxes=compute_enclosing_boxes(regions.boxes, groups, group_count),
        scores=np.bincount(groups, weights * regions.scores) / np.bincount(groups, weights),
    )
    part_counts = np.bincount(groups)
    if regions.polygons is not None:
        polygons = joined.list_polygons()
        for group in np.flatnonzero(part_counts > 1):
            parts = [polygon_to_geometry(part) for part in get_polygons_or_boxes(regions[groups == group])]
            polygons[group] = geometry_to_polygon(shapely.union_all(parts))
        joined = joined.with_polygons(polygons)
    return joined[(part_counts > 1) | (np.bincount(groups, is_in_core) > 0)]


def _concatenate_detections(detections: Sequence[Regions]) -> Regions:
    """Concatenate `detections`. Unlike `Regions.concatenate`, this keeps variances and embeddings."""
    if any(part.polygons is not None for part in detections):
        detections = [part.with_polygons(part.list_polygons()) for part in detections]
    columns = {field.name: [getattr(part, field.name) for part in detections] for field in fields(Regions)}
    arrays = {name: np.concatenate(parts) for name, parts in columns.items() if parts[0] is not None}
    return replace(detections[0], **arrays)


def _group_across_tiles(tiles: Sequence[Tile], detections: Sequence[Regions]) -> np.ndarray:
    """Return the (N,) index of the region that each detection is a part of, in the order of the tiles."""
    offsets = np.cumsum([0, *map(len, detections)])
    groups = np.arange(offsets[-1])
    tile_boxes = np.array([tile.box for tile in tiles])
    overlap_areas = compute_intersections(tile_boxes, tile_boxes)
    for first, second in combinations(range(len(tiles)), 2):
        if overlap_areas[first, second]:
            rows, columns = _match_in_overlap(
                tile_boxes[[first, second]], detections[first], detections[second]
            )
            for row, column in zip(rows + offsets[first], columns + offsets[second], strict=True):
                groups[groups == groups[column]] = groups[row]
    return np.unique(groups, return_inverse=True)[1]


def _match_in_overlap(
    tile_boxes: np.ndarray, first: Regions, second: Regions
) -> tuple[np.ndarray, np.ndarray]:
    """Match the detections of two tiles with (2, 4) `tile_boxes` one to one. Return their (M,) indices."""
    lower, upper = np.tile(tile_boxes[:, :2].max(axis=0), 2), np.tile(tile_boxes[:, 2:].min(axis=0), 2)
    ious = compute_iou(first.boxes.clip(lower, upper), second.boxes.clip(lower, upper))
    min_scores = np.minimum.outer(first.scores, second.scores)
    is_comparable = min_scores >= _MIN_SCORE_RATIO * np.maximum.outer(first.scores, second.scores)
    rows, columns = np.nonzero(
        (ious >= _MIN_SEAM_IOU) & (first.labels[:, None] == second.labels) & is_comparable
    )
    order = np.argsort(-(ious * min_scores)[rows, columns], kind="stable")
    return greedy_match(rows[order], columns[order])
