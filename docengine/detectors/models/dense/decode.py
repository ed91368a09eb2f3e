"""Decode the dense model's maps into regions, using only NumPy and OpenCV."""

import math
from dataclasses import replace
from functools import reduce
from typing import NamedTuple

import cv2
import numpy as np

from docengine.detectors.models.dense.maps import (
    CELL_SIZE,
    CLASS_CELL_SIZE,
    DenseMaps,
    decode_edges,
    expand_cores,
)
from docengine.geometry.boxes import (
    compute_box_areas,
    compute_box_centers,
    compute_box_sizes,
    compute_paired_iou,
    find_overlapping_pairs,
)
from docengine.geometry.limits import MAX_REGIONS_PER_PAGE
from docengine.geometry.polygons import box_to_polygon, mask_to_polygon
from docengine.geometry.regions import Regions
from docengine.geometry.transform import Polygon

_CORE_THRESHOLDS = (0.08, 0.2, 0.35, 0.5, 0.65, 0.8, 0.9)
"""Low thresholds detect low-confidence regions, and high thresholds separate adjacent regions."""

_CONFIDENT_CORE_LOGIT = 0.0
_MAX_WEAK_CORE_RANK = 150
"""A core that has no cell above `_CONFIDENT_CORE_LOGIT` is noise, unless it is among this many largest."""
_MAX_SAMPLES_PER_CORE = 1000
_MAX_EDGE_OFFSET = 4.0
_REGRESSION_WEIGHT = 0.7
"""The fraction of the offset from the expanded core to the regressed box that is applied."""
_DUPLICATE_IOU = 0.75
_MIN_SCORE = 0.002
_MIN_POLYGON_QUALITY = 0.02
"""Candidates below this quality are numerous and rarely correct, so their polygon is their box."""


class _Cores(NamedTuple):
    """N connected components of the thresholded core map."""

    boxes: np.ndarray
    """(N, 4) in cells."""
    cell_counts: np.ndarray
    """(N,)"""
    sample_counts: np.ndarray
    """(N,) the number of `sampled_cells` of each component."""
    sampled_cells: np.ndarray
    """Flat indices of evenly spaced cells, grouped by component."""


def decode_maps(maps: DenseMaps, class_layers: np.ndarray | None = None) -> Regions:
    """Return the regions in `maps`, in input pixels. One box may be returned with several classes.

    `class_layers` (classes,) gives each class's layer; by default there is one. A class with a negative layer
    is not decoded.
    """
    class_layers = np.zeros(maps.classes.shape[2], int) if class_layers is None else class_layers
    cores = maps.core.reshape(-1, *maps.edges.shape[:2])
    layer_regions = []
    for layer in np.unique(class_layers[class_layers >= 0]).tolist():
        class_indices = np.flatnonzero(class_layers == layer)
        edges = np.ascontiguousarray(maps.edges[..., 4 * layer : 4 * layer + 4])
        core = np.ascontiguousarray(cores[layer])
        regions = _decode_layer(DenseMaps(core, edges, maps.classes.take(class_indices, axis=2), maps.mask))
        layer_regions.append(replace(regions, labels=class_indices[regions.labels]))
    return reduce(Regions.concatenate, layer_regions)


def _decode_layer(maps: DenseMaps) -> Regions:
    boxes, qualities, class_probabilities = _extract_candidates(maps)
    boxes, qualities = _merge_duplicates(boxes, qualities)
    scores = qualities[:, None] * class_probabilities
    box_indices, labels = np.nonzero(scores >= _MIN_SCORE)
    regions = Regions.from_arrays(boxes[box_indices], labels, scores[box_indices, labels])
    if maps.mask is None:
        return regions
    polygons = {
        index: _extract_polygon(maps.mask, boxes[index])
        if qualities[index] >= _MIN_POLYGON_QUALITY
        else box_to_polygon(boxes[index])
        for index in np.unique(box_indices)
    }
    return regions.with_polygons([polygons[index] for index in box_indices])


def _extract_polygon(mask_logits: np.ndarray, box: np.ndarray) -> Polygon:
    center = compute_box_centers(box) / CELL_SIZE - 0.5
    size = np.maximum(np.round(compute_box_sizes(box) / CELL_SIZE), 1)
    return mask_to_polygon(cv2.getRectSubPix(mask_logits, size.astype(int).tolist(), center.tolist()), box)


def _find_cores(logits: np.ndarray, threshold: float) -> _Cores:
    """Return the components of the cells whose probability exceeds `threshold`, largest first."""
    is_core = logits > math.log(threshold / (1 - threshold))
    # `cv2.connectedComponentsWithStats` would be slower than this whole function.
    label_count, labels = cv2.connectedComponents(is_core.view(np.uint8), connectivity=4)
    cells = np.flatnonzero(is_core)
    labels = labels.take(cells).astype(np.min_scalar_type(label_count))  # small integers sort in linear time
    order = labels.argsort(kind="stable")
    cells = cells.astype(np.int32).take(order)
    starts = labels.take(order).searchsorted(np.arange(1, label_count, dtype=labels.dtype))
    cell_counts, rows = np.diff(starts, append=len(cells)), cells // logits.shape[1]
    columns = cells - rows * logits.shape[1]
    left, right = np.minimum.reduceat(columns, starts), np.maximum.reduceat(columns, starts)
    boxes = np.column_stack([left, rows[starts], right + 1, rows[starts + cell_counts - 1] + 1])

    largest = np.argsort(-cell_counts, kind="stable")
    is_confident = np.maximum.reduceat(logits.take(cells), starts)[largest] > _CONFIDENT_CORE_LOGIT
    largest = largest[is_confident | (np.arange(len(largest)) < _MAX_WEAK_CORE_RANK)][:MAX_REGIONS_PER_PAGE]
    starts, cell_counts = starts[largest], cell_counts[largest]
    strides = 1 + cell_counts // _MAX_SAMPLES_PER_CORE
    sample_counts = -(-cell_counts // strides)
    ranks = np.arange(sample_counts.sum()) - (sample_counts.cumsum() - sample_counts).repeat(sample_counts)
    sampled_cells = cells.take(starts.repeat(sample_counts) + ranks * strides.repeat(sample_counts))
    return _Cores(boxes[largest], cell_counts, sample_counts, sampled_cells)


def _extract_candidates(maps: DenseMaps) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return (N, 4) boxes, (N,) qualities and (N, classes) probabilities for the cores of all thresholds."""
    cores_by_threshold = [_find_cores(maps.core, threshold) for threshold in _CORE_THRESHOLDS]
    core_boxes, cell_counts, sample_counts, cells = (
        np.concatenate(field) for field in zip(*cores_by_threshold, strict=True)
    )
    expanded_boxes = expand_cores(core_boxes * np.tile(CELL_SIZE, 2))
    starts = sample_counts.cumsum() - sample_counts

    def average_per_core(values: np.ndarray) -> np.ndarray:
        return np.add.reduceat(values, starts, axis=-1) / sample_counts

    rows, columns = np.divmod(cells, maps.core.shape[1])
    edges = maps.edges.reshape(-1, 4).take(cells, axis=0).T.copy()
    confidences = 1 / (1 + np.exp(-maps.core.take(cells)))
    cell_boxes = decode_edges(rows, columns, edges)
    # The cells nearest to an edge regress it most accurately.
    weights = confidences * np.exp(-3 * edges.clip(0.7, 8))
    regressed_boxes = (average_per_core(cell_boxes * weights) / average_per_core(weights)).T

    # A fragment of a region, or two merged regions, does not fill its box, and its cells regress another box.
    expanded_per_cell = expanded_boxes.T.astype(cell_boxes.dtype).repeat(sample_counts, axis=1)
    mean_ious = average_per_core(compute_paired_iou(cell_boxes.T, expanded_per_cell.T))
    mean_confidences = average_per_core(confidences)
    qualities = np.sqrt(mean_confidences * mean_ious) * cell_counts / compute_box_areas(core_boxes)

    column_ratio, row_ratio = (CLASS_CELL_SIZE // CELL_SIZE).tolist()
    class_cells = rows // row_ratio * maps.classes.shape[1] + columns // column_ratio
    logits = average_per_core(maps.classes.reshape(-1, maps.classes.shape[2]).take(class_cells, axis=0).T).T
    probabilities = np.exp(logits - np.logaddexp.reduce(logits, axis=1, keepdims=True))

    offsets = (regressed_boxes - expanded_boxes).clip(-_MAX_EDGE_OFFSET, _MAX_EDGE_OFFSET)
    boxes = expanded_boxes + _REGRESSION_WEIGHT * offsets
    return boxes, qualities * compute_paired_iou(regressed_boxes, expanded_boxes), probabilities


def _merge_duplicates(boxes: np.ndarray, qualities: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the averaged (N, 4) boxes and the (N,) qualities after soft non-maximum suppression.

    A box that is detected at many thresholds ranks higher. Its duplicates get quality 0, and the qualities of
    other overlapping boxes decay with their IoU.
    """
    box_count = len(boxes)
    rows, columns, ious = find_overlapping_pairs(boxes)
    repetitions = np.bincount(rows, ious**4, box_count) / len(_CORE_THRESHOLDS)
    qualities = qualities * np.sqrt(repetitions.clip(max=1))
    row_starts = rows.searchsorted(np.arange(box_count + 1)).tolist()
    decayed_qualities, max_ious = np.zeros(box_count), np.zeros(box_count)
    for index in np.argsort(-qualities, kind="stable").tolist():
        if max_ious[index] <= _DUPLICATE_IOU and qualities[index] > 0:
            decayed_qualities[index] = qualities[index] * math.exp(-2 * max_ious[index])
            pairs = slice(row_starts[index], row_starts[index + 1])
            np.maximum.at(max_ious, columns[pairs], ious[pairs])
    weights = (ious > _DUPLICATE_IOU) * qualities[columns]
    box_sums = np.column_stack([np.bincount(rows, weights * side[columns], box_count) for side in boxes.T])
    weight_sums = np.bincount(rows, weights, box_count)[:, None]
    return (box_sums + 1e-12 * boxes) / (weight_sums + 1e-12), decayed_qualities
