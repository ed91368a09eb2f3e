"""A per-class logistic regression that predicts a region's mask from shape maps and the sources' masks.

All coordinates are in the page's working frame.
"""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from docengine.files import write_text
from docengine.geometry.boxes import compute_box_areas, compute_iou, find_contained_boxes
from docengine.geometry.polygons import (
    box_to_polygon,
    get_polygons_or_boxes,
    mask_to_polygon,
    rasterize_polygon,
)
from docengine.geometry.regions import Regions
from docengine.masks.rules import trace_slanted_rule
from docengine.masks.shape_features import (
    SHAPE_MAP_COUNT,
    collect_box_contents,
    compute_grid_shape,
    compute_shape_maps,
)
from docengine.ml.logistic import fit_per_class_regression
from docengine.ml.parameters import JsonArray, SavedParameters
from docengine.structures.content import PageContent

_SAMPLES_PER_REGION = 150
_MAX_SAMPLE_COUNT = 100_000
_MATCH_IOU = 0.5
_PRIOR_STD = 1.0
_CLASS_STD = 0.3
_INTERCEPT_CLASS_STD = 0.5
_FULL_BOX_INTERCEPT = 10.0
_MIN_SCORE = 0.05
"""A candidate with a lower score keeps its box as its polygon: there are many, and few are true positives."""
_FILE_NAME = "outliner.json"


@dataclass(frozen=True)
class CellSamples:
    """A random sample of the grid cells in a page's labelled regions."""

    features: np.ndarray
    """(N, 1 + SHAPE_MAP_COUNT + sources)."""
    labels: np.ndarray
    """(N,) the class of each cell's region."""
    targets: np.ndarray
    """(N,) the fraction of each cell that the region's polygon covers."""

    @classmethod
    def from_labels(
        cls, content: PageContent, ground_truth: Regions, source_regions: Mapping[str, Regions]
    ) -> "CellSamples":
        """Sample cells from each region of `ground_truth` that has a polygon and a positive area."""
        has_polygon = np.fromiter(map(bool, ground_truth.list_polygons()), bool)
        regions = ground_truth[has_polygon & (compute_box_areas(ground_truth.boxes) > 0)]
        rng = np.random.default_rng(0)
        region_samples = [np.zeros((0, 2 + SHAPE_MAP_COUNT + len(source_regions)))]
        feature_maps = _iter_feature_maps(content, regions, source_regions)
        for maps, polygon, box in zip(
            feature_maps, get_polygons_or_boxes(regions), regions.boxes, strict=True
        ):
            cells = np.concatenate([maps, [rasterize_polygon(polygon, box, maps.shape[1:])]])
            region_samples.append(rng.choice(cells.reshape(len(cells), -1).T, _SAMPLES_PER_REGION))
        samples = np.concatenate(region_samples)
        return cls(samples[:, :-1], regions.labels.repeat(_SAMPLES_PER_REGION), samples[:, -1])


class MaskEstimator(SavedParameters):
    """A linear model whose mask contains the cells where the weighted sum of the feature maps is positive."""

    sources: list[str]
    weights: JsonArray
    """(classes, 1 + SHAPE_MAP_COUNT + sources): an intercept, which dilates the mask, then one per map."""

    @classmethod
    def fit(cls, pages: Sequence[CellSamples], sources: Sequence[str], class_count: int) -> "MaskEstimator":
        """Fit the weights. For a class that has no labelled polygon, the mask is the whole box."""
        feature_count = 1 + SHAPE_MAP_COUNT + len(sources)
        features = np.concatenate([np.zeros((0, feature_count)), *(page.features for page in pages)])
        labels = np.concatenate([np.zeros(0, int), *(page.labels for page in pages)])
        targets = np.concatenate([np.zeros(0), *(page.targets for page in pages)])
        subsample = slice(None, None, 1 + len(labels) // _MAX_SAMPLE_COUNT)
        is_intercept = np.arange(feature_count) == 0
        weights = fit_per_class_regression(
            features[subsample],
            labels[subsample],
            targets[subsample],
            class_count,
            prior_mean=1.0 * is_intercept,
            prior_std=np.full(feature_count, _PRIOR_STD),
            class_std=np.where(is_intercept, _INTERCEPT_CLASS_STD, _CLASS_STD),
        )
        weights[~np.isin(np.arange(class_count), labels)] = _FULL_BOX_INTERCEPT * is_intercept
        return cls(sources=list(sources), weights=weights)

    @classmethod
    def load(cls, directory: Path) -> "MaskEstimator":
        """Read the estimator that `save` wrote to `directory`."""
        return cls.model_validate_json((directory / _FILE_NAME).read_bytes())

    def save(self, directory: Path) -> None:
        """Write the estimator to `directory`, as JSON."""
        write_text(directory / _FILE_NAME, self.model_dump_json())

    def predict_polygons(
        self, content: PageContent, regions: Regions, source_regions: Mapping[str, Regions] | None = None
    ) -> Regions:
        """Return `regions` with a polygon each. A source missing from `source_regions` counts as empty."""
        source_regions = {name: (source_regions or {}).get(name, Regions.empty()) for name in self.sources}
        polygons = [box_to_polygon(box) for box in regions.boxes]
        indices = np.flatnonzero((compute_box_areas(regions.boxes) > 0) & (regions.scores >= _MIN_SCORE))
        parents, members = find_contained_boxes(content.components.boxes, regions.boxes[indices])
        rules = [
            trace_slanted_rule(regions.boxes[index], content.components[members[parents == parent]])
            for parent, index in enumerate(indices)
        ]
        feature_maps = _iter_feature_maps(content, regions[indices], source_regions)
        for index, rule, maps in zip(indices, rules, feature_maps, strict=True):
            logits = np.einsum("m,myx->yx", self.weights[regions.labels[index]].astype(np.float32), maps)
            polygons[index] = rule or mask_to_polygon(logits, regions.boxes[index])
        return regions.with_polygons(polygons)


def _iter_feature_maps(
    content: PageContent, regions: Regions, source_regions: Mapping[str, Regions]
) -> Iterator[np.ndarray]:
    """Yield the (1 + SHAPE_MAP_COUNT + sources, H, W) feature maps of each region."""
    matches = [(predictions, _match_parents(regions, predictions)) for predictions in source_regions.values()]
    box_contents = collect_box_contents(content, regions.boxes)
    for index, (box, (components, lines)) in enumerate(zip(regions.boxes, box_contents, strict=True)):
        source_maps = [
            _rasterize_parent(predictions, parents[index], box) for predictions, parents in matches
        ]
        intercept_map = np.ones(compute_grid_shape(box), np.float32)
        yield np.array([intercept_map, *compute_shape_maps(box, components, lines), *source_maps])


def _match_parents(regions: Regions, predictions: Regions) -> np.ndarray:
    """Return the index of each region's best match in `predictions`, of any class, or -1."""
    if predictions.polygons is None:
        return np.full(len(regions), -1)
    iou = compute_iou(regions.boxes, predictions.boxes)
    match_scores = (iou >= _MATCH_IOU) * iou**4 * (predictions.scores + 1e-6)
    return np.pad(match_scores, ((0, 0), (1, 0))).argmax(axis=1) - 1


def _rasterize_parent(predictions: Regions, parent_index: int, box: np.ndarray) -> np.ndarray:
    """Return an (H, W) map over `box`: 1 in the parent's polygon, -1 elsewhere in its box, 0 outside it."""
    grid_shape = compute_grid_shape(box)
    if parent_index < 0 or not (polygon := predictions.list_polygons()[parent_index]):
        return np.zeros(grid_shape, np.float32)
    rectangle = box_to_polygon(predictions.boxes[parent_index])
    return 2 * rasterize_polygon(polygon, box, grid_shape) - rasterize_polygon(rectangle, box, grid_shape)
