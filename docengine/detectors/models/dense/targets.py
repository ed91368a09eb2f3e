"""Build the dense model's training targets from a page's labelled regions."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from docengine.detectors.models.dense.maps import CELL_SIZE, encode_edges, expand_boxes, shrink_to_cores
from docengine.geometry.boxes import compute_box_areas, compute_box_sizes
from docengine.geometry.polygons import get_polygons_or_boxes, rasterize_polygon
from docengine.geometry.regions import Regions

_SAMPLE_FRACTIONS = (1 - np.cos(np.linspace(0, np.pi, 10))) / 2
"""Relative positions, on each axis of a core, of the supervised cells. They are densest at the ends."""

_BORDER_PIXELS = 4.0
_BORDER_WEIGHT = 4.0
_END_COLUMN_COUNT = 4
_UNIT_WEIGHT_SIDE = 200
"""The interior of a region has weight 1 if its area is at least this squared, and more if it is smaller."""
_END_COLUMN_WEIGHT = 100
"""The total weight of one column of cells at the left or right end of a region."""
_MAX_CELL_WEIGHT = 25


@dataclass(frozen=True)
class DenseTargets:
    """The targets for one page with a grid of H x W cells, of which N are supervised for edges and class."""

    core: np.ndarray
    """(H, W) 1 inside cores, 0 elsewhere."""
    core_weights: np.ndarray
    """(H, W) weights of the core loss."""
    cell_indices: np.ndarray
    """(N,) flat indices of the supervised cells. Every region has about the same number."""
    edges: np.ndarray
    """(N, 4) encoded edge distances."""
    labels: np.ndarray
    """(N,) class indices."""
    label_weights: np.ndarray
    """(N,) below 1 for a soft label."""
    cell_weights: np.ndarray
    """(N,) weights of the edge and class losses. They sum to about 1 over a region of weight 1."""


def build_dense_targets(
    regions: Regions, ignored_boxes: np.ndarray, grid_shape: tuple[int, int]
) -> DenseTargets:
    """Build the targets for `regions`, in input pixels, scaled by `regions.weights` (1 if absent).

    Cells in the (M, 4) `ignored_boxes` contribute no loss unless they belong to one of `regions`.
    """
    regions = _sort_largest_first(regions)
    cores = _compute_cell_spans(shrink_to_cores(regions.boxes), grid_shape)
    assignments = np.full(grid_shape, -1)
    for index, (x0, y0, x1, y1) in enumerate(_compute_cell_spans(expand_boxes(regions.boxes, 2), grid_shape)):
        assignments[y0:y1, x0:x1] = -1
        x0, y0, x1, y1 = cores[index]
        assignments[y0:y1, x0:x1] = index

    x_fractions, y_fractions = (grid.ravel() for grid in np.meshgrid(_SAMPLE_FRACTIONS, _SAMPLE_FRACTIONS))
    core_sizes = compute_box_sizes(cores)
    columns = (cores[:, [0]] + x_fractions * (core_sizes[:, [0]] - 1)).round().astype(int)
    rows = (cores[:, [1]] + y_fractions * (core_sizes[:, [1]] - 1)).round().astype(int)
    is_assigned = assignments[rows, columns] == np.arange(len(regions))[:, None]
    rows, columns, region_indices = rows[is_assigned], columns[is_assigned], np.nonzero(is_assigned)[0]
    label_weights = regions.get_loss_weights()[region_indices]
    return DenseTargets(
        core=(assignments >= 0).astype(np.float32),
        core_weights=_compute_core_weights(regions, ignored_boxes, grid_shape),
        cell_indices=rows * grid_shape[1] + columns,
        edges=encode_edges(rows, columns, regions.boxes[region_indices]).astype(np.float32),
        labels=regions.labels[region_indices],
        label_weights=label_weights.astype(np.float32),
        cell_weights=(label_weights / len(x_fractions)).astype(np.float32),
    )


def collate_targets(targets: Sequence[DenseTargets]) -> dict[str, np.ndarray]:
    """Return the fields of `targets`: the maps stacked, and the arrays of the cells concatenated.

    The added (N,) `map_indices` say which of `targets` each cell belongs to.
    """
    arrays = {
        name: (np.stack if name.startswith("core") else np.concatenate)(
            [vars(target)[name] for target in targets]
        )
        for name in vars(targets[0])
    }
    cell_counts = [len(target.cell_indices) for target in targets]
    return arrays | {"map_indices": np.repeat(np.arange(len(targets)), cell_counts)}


def build_mask_targets(regions: Regions, grid_shape: tuple[int, int]) -> np.ndarray:
    """Return (2, H, W) mask targets and loss weights for `regions`, which are in input pixels.

    A target is the fraction of the cell inside its region's polygon. The weights in a box sum to the region's
    loss weight.
    """
    coverage, weights = targets = np.zeros((2, *grid_shape), np.float32)
    regions = _sort_largest_first(regions)
    for span, polygon, region_weight in zip(
        _compute_cell_spans(regions.boxes, grid_shape),
        get_polygons_or_boxes(regions),
        regions.get_loss_weights(),
        strict=True,
    ):
        cells = slice(span[1], span[3]), slice(span[0], span[2])
        coverage[cells] = rasterize_polygon(polygon, span * np.tile(CELL_SIZE, 2), coverage[cells].shape)
        weights[cells] = region_weight / coverage[cells].size
    return targets


def _sort_largest_first(regions: Regions) -> Regions:
    """Order `regions` so that small regions overwrite the large regions that contain them."""
    return regions[np.argsort(-compute_box_areas(regions.boxes))]


def _compute_core_weights(
    regions: Regions, ignored_boxes: np.ndarray, grid_shape: tuple[int, int]
) -> np.ndarray:
    """Return (H, W) weights, highest on small regions and borders: they have few cells but define a box."""
    weights = np.ones(grid_shape, np.float32)
    for x0, y0, x1, y1 in _compute_cell_spans(expand_boxes(ignored_boxes, _BORDER_PIXELS), grid_shape):
        weights[y0:y1, x0:x1] = 0
    size_weights = (_UNIT_WEIGHT_SIDE / np.sqrt(compute_box_areas(regions.boxes) + 1)).clip(
        1, _MAX_CELL_WEIGHT
    )
    outer_spans = _compute_cell_spans(expand_boxes(regions.boxes, _BORDER_PIXELS), grid_shape)
    inner_spans = _compute_cell_spans(
        expand_boxes(shrink_to_cores(regions.boxes), -_BORDER_PIXELS), grid_shape
    )
    for (x0, y0, x1, y1), inner_span, size_weight, region_weight in zip(
        outer_spans, inner_spans, size_weights, regions.get_loss_weights(), strict=True
    ):
        weights[y0:y1, x0:x1] = max(_BORDER_WEIGHT, size_weight) * region_weight
        # The two ends of a wide region are a small fraction of its border, but two of its four edges.
        end_weight = np.clip(_END_COLUMN_WEIGHT / (y1 - y0), _BORDER_WEIGHT, _MAX_CELL_WEIGHT)
        for end_columns in (slice(x0, x0 + _END_COLUMN_COUNT), slice(max(x0, x1 - _END_COLUMN_COUNT), x1)):
            weights[y0:y1, end_columns] = max(end_weight, size_weight) * region_weight
        x0, y0, x1, y1 = inner_span
        weights[y0:y1, x0 + 1 : x1 - 1] = size_weight * region_weight
    return weights


def _compute_cell_spans(boxes: np.ndarray, grid_shape: tuple[int, int]) -> np.ndarray:
    """Return (N, 4) integer ranges of the cells whose centers lie in each box; at least its central cell."""
    top_left, bottom_right = boxes[:, :2] / CELL_SIZE, boxes[:, 2:] / CELL_SIZE
    center = np.floor((top_left + bottom_right) / 2)
    grid_size = np.array(grid_shape[::-1])
    start = np.minimum(top_left.round(), center).clip(0, grid_size - 1)
    stop = np.maximum(bottom_right.round(), center + 1).clip(start + 1, grid_size)
    return np.concatenate([start, stop], axis=1).astype(int)
