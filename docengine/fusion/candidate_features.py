"""The candidates of the ranked fusion, and the features that it scores them by.

The feature names are stored in the column `terms`.
"""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from docengine.fusion.box_refinement import REFINEMENT_NAMES, BoxRefiner, compute_match_quality
from docengine.fusion.structures import FusionCandidates, FusionInput
from docengine.geometry.boxes import compute_intersection_over_area, compute_iou, compute_paired_iou
from docengine.geometry.regions import Regions
from docengine.ml.logistic import logit
from docengine.structures.region_source import FUSION_SOURCE_NAMES

_DUPLICATE_IOU = 0.9
_MIN_ALTERNATIVE_SCORE = 0.04
"""A region's refinements other than its most probable one become proposals from this score."""


class FeatureSpec(NamedTuple):
    """A feature's name and the Gaussian prior on its weight."""

    name: str
    prior_mean: float
    """The weight if there are no labels."""
    prior_std: float
    class_std: float = 0
    """The prior standard deviation of each class's offset from the shared weight."""


OVERLAP_FEATURES = (
    FeatureSpec("logit of the votes", 1, 0.2),
    FeatureSpec("constant, after crowding", 0, 0.5),
    FeatureSpec("repeats a better candidate", -4, 2),
    FeatureSpec("overlaps a better candidate of its class", -1, 1),
    FeatureSpec("overlaps a better candidate of another class", -1, 1),
)


def build_support_feature_specs(source_weights: Mapping[str, float]) -> list[FeatureSpec]:
    """Return an intercept and four features per source. `source_weights` are relative prior weights."""
    specs = [FeatureSpec("constant", -5, 0.6, 0.35)]
    for source, weight in source_weights.items():
        fraction = weight / sum(source_weights.values())
        specs += [
            FeatureSpec(f"{source}: cube root of its vote for this box and class", 8 * fraction, 0.45, 0.6),
            FeatureSpec(f"{source}: vote for this box, in any class", 0, 0.2),
            FeatureSpec(f"{source}: sees this class here", 0, 0.2),
            FeatureSpec(f"{source}: gave the box", 0, 0.12, 0.2),
        ]
    return specs


@dataclass(frozen=True)
class _Proposals:
    """The P distinct refinements of one source's regions."""

    regions: Regions
    """Each score is the parent region's score times the probability of the refinement."""
    parent_indices: np.ndarray
    """(P,) ascending indices into the source's regions."""
    refinement_indices: np.ndarray
    """(P,) indices into `REFINEMENT_NAMES`."""

    @classmethod
    def from_source(cls, fusion_input: FusionInput, source: str, refiner: BoxRefiner) -> "_Proposals":
        predictions = fusion_input.get_regions(source)
        labels = predictions.labels
        boxes = refiner.apply_margins(fusion_input.refined_boxes[source], labels, fusion_input.content)
        probabilities = refiner.probabilities[:, labels]
        # Near-identical refinements of a region are merged into the most probable of them.
        is_duplicate = compute_paired_iou(boxes[:, None], boxes) > _DUPLICATE_IOU
        representatives = (is_duplicate * probabilities[:, None]).argmax(axis=0)
        is_member = representatives == np.arange(len(REFINEMENT_NAMES))[:, None, None]
        merged_probabilities = (is_member * probabilities).sum(axis=1)
        scores = merged_probabilities * predictions.scores
        is_most_probable = merged_probabilities == merged_probabilities.max(axis=0)
        parents, refinements = np.nonzero((is_most_probable | (scores >= _MIN_ALTERNATIVE_SCORE)).T)
        regions = Regions(boxes[refinements, parents], labels[parents], scores[refinements, parents])
        return cls(regions, parents, refinements)

    def sum_by_parent(self, values: np.ndarray) -> np.ndarray:
        """Reduce (N, P) `values` to (N, the source's regions)."""
        return values @ (self.parent_indices[:, None] == np.unique(self.parent_indices))


def build_candidate_features(
    fusion_input: FusionInput, refiners: Mapping[str, BoxRefiner]
) -> FusionCandidates:
    """Return the proposals of each source in `refiners`, with support features whose weights are still 0."""
    by_source = {
        source: _Proposals.from_source(fusion_input, source, refiner) for source, refiner in refiners.items()
    }
    source_regions = [proposals.regions for proposals in by_source.values()]
    boxes = np.concatenate([np.zeros((0, 4)), *(regions.boxes for regions in source_regions)])
    labels = np.concatenate([np.zeros(0, int), *(regions.labels for regions in source_regions)])
    box_sources = np.array(
        [source for source, proposals in by_source.items() for _ in proposals.parent_indices]
    )
    shape = (len(boxes), len(FUSION_SOURCE_NAMES))
    parent_indices, parent_weights = np.full(shape, -1), np.zeros(shape)
    columns = [np.ones(len(boxes))]
    for source, proposals in by_source.items():
        regions = proposals.regions
        is_same_class = labels[:, None] == fusion_input.get_regions(source).labels
        match_qualities = compute_match_quality(compute_iou(boxes, regions.boxes))
        box_support = proposals.sum_by_parent(match_qualities * regions.scores)
        class_support = box_support * is_same_class
        max_support = class_support.max(axis=1, initial=0)
        coverage = proposals.sum_by_parent(
            compute_intersection_over_area(boxes, regions.boxes) * regions.scores
        )
        columns += [
            np.cbrt(max_support),  # concave, because weak support is far better than none
            box_support.max(axis=1, initial=0),
            (coverage * is_same_class).max(axis=1, initial=0),
            box_sources == source,
        ]
        if len(regions):
            source_index = FUSION_SOURCE_NAMES.index(source)
            parent_indices[:, source_index] = np.where(max_support > 0, class_support.argmax(axis=1), -1)
            parent_weights[:, source_index] = max_support
    feature_values = np.column_stack(columns)
    return FusionCandidates(
        boxes=boxes,
        labels=labels,
        parent_indices=parent_indices,
        parent_weights=parent_weights,
        box_origins=np.array(
            [
                f"{source}, {REFINEMENT_NAMES[index]}"
                for source, proposals in by_source.items()
                for index in proposals.refinement_indices
            ]
        ),
        feature_values=feature_values,
        feature_weights=np.zeros_like(feature_values),
        is_soft=np.zeros(len(boxes), bool),
        feature_names=tuple(spec.name for spec in build_support_feature_specs(dict.fromkeys(refiners, 1))),
    )


def compute_overlap_features(candidates: FusionCandidates) -> np.ndarray:
    """Return the (N, len(OVERLAP_FEATURES)) features of `candidates`, which must be sorted by score."""
    boxes = candidates.boxes
    is_ranked_higher = np.tri(len(boxes), k=-1)
    is_same_class = candidates.labels[:, None] == candidates.labels
    fractions = compute_intersection_over_area(boxes, boxes)
    overlaps = np.maximum(fractions, fractions.T) * is_ranked_higher * candidates.scores
    duplicates = compute_match_quality(compute_iou(boxes, boxes)) * is_ranked_higher * is_same_class
    maxima = [
        pairs.max(axis=1, initial=0)
        for pairs in (duplicates, overlaps * is_same_class, overlaps * ~is_same_class)
    ]
    return np.column_stack([logit(candidates.scores), np.ones(len(boxes)), *maxima])
