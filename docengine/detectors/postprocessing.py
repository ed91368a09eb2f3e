"""Select detections, map them to the page, and merge them across views. This module does not import torch."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from docengine.detectors.views import PageView
from docengine.geometry.boxes import compute_box_areas, compute_iou
from docengine.geometry.limits import select_top_candidates
from docengine.geometry.polygons import get_polygons_or_boxes
from docengine.geometry.regions import Regions
from docengine.geometry.transform import Transform
from docengine.structures.page import Page

TEACHER_VIEW_COUNT = 3
_MIN_MERGE_IOU = 0.65


def select_top_indices(regions: Regions, view: PageView, page: Page) -> np.ndarray:
    """Return the indices of the top `regions` (in `view` pixels) that lie on `page`, by descending score."""
    page_boxes = _get_page_transform(view, page).map_boxes(regions.boxes)
    on_page = np.flatnonzero(compute_box_areas(page_boxes) > 0)
    return on_page[select_top_candidates(regions.scores[on_page])]


def transform_to_page(regions: Regions, view: PageView, page: Page) -> Regions:
    """Map `regions` from `view` pixels to the table frame, and drop those that lie outside `page`."""
    page_regions = regions.apply_transform(_get_page_transform(view, page))
    return page_regions[compute_box_areas(page_regions.boxes) > 0]


def _get_page_transform(view: PageView, page: Page) -> Transform:
    return replace(view.from_page.inverse, clip_size=(page.width, page.height))


def merge_tta_predictions(predictions: Sequence[Regions]) -> Regions:
    """Merge the `predictions` for several views of a page, all in one frame, and sort by descending score.

    Each result has the score-weighted mean box of its cluster, and the mean and variance of the score over
    the views. A view with no detection in a cluster contributes a score of 0.
    """
    view_count = len(predictions)
    boxes = np.concatenate([regions.boxes for regions in predictions])
    labels = np.concatenate([regions.labels for regions in predictions])
    scores = np.concatenate([regions.scores for regions in predictions])
    view_indices = np.repeat(np.arange(view_count), [len(regions) for regions in predictions])
    is_match = (compute_iou(boxes, boxes) >= _MIN_MERGE_IOU) & (labels[:, None] == labels)
    np.fill_diagonal(is_match, True)  # a zero-area box has IoU 0 with itself
    is_unassigned = np.ones(len(boxes), bool)
    seeds, cluster_scores = [], []
    for seed in np.argsort(-scores, kind="stable"):
        if not is_unassigned[seed]:
            continue
        matches = np.flatnonzero(is_match[seed] & is_unassigned)
        matches = matches[np.argsort(-scores[matches], kind="stable")]
        members = matches[np.unique(view_indices[matches], return_index=True)[1]]  # the top match per view
        is_unassigned[members] = False
        boxes[seed] = np.average(boxes[members], axis=0, weights=scores[members] + 1e-9)
        seeds.append(seed)
        cluster_scores.append(np.bincount(view_indices[members], scores[members], view_count))
    scores_by_view = np.reshape(cluster_scores, (-1, view_count))
    merged = Regions.from_arrays(boxes[seeds], labels[seeds], scores_by_view.mean(axis=1))
    if any(regions.polygons is not None for regions in predictions):
        polygons = [polygon for regions in predictions for polygon in get_polygons_or_boxes(regions)]
        merged = merged.with_polygons([polygons[seed] for seed in seeds])
    merged = replace(merged, variances=scores_by_view.var(axis=1))
    return merged[select_top_candidates(merged.scores)]
