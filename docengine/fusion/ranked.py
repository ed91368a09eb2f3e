"""The default method: every source's refined boxes are candidates, scored by the support of all sources."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from itertools import combinations
from typing import Annotated, Literal

import numpy as np
from pydantic import Field

from docengine.evaluation.matching import match_detections
from docengine.fusion.box_refinement import BoxRefiner, compute_match_quality
from docengine.fusion.candidate_features import (
    OVERLAP_FEATURES,
    FeatureSpec,
    build_candidate_features,
    build_support_feature_specs,
    compute_overlap_features,
)
from docengine.fusion.structures import FusionCandidates, FusionExamples, FusionInput
from docengine.geometry.boxes import compute_iou
from docengine.geometry.greedy import find_duplicates
from docengine.geometry.regions import Regions
from docengine.ml.logistic import fit_per_class_regression
from docengine.ml.parameters import JsonArray, SavedParameters
from docengine.structures.region_source import FUSION_PROFILES, REGION_SOURCES

_DUPLICATE_IOU = 0.9


class RankingWeights(SavedParameters):
    """The regression weights for pages on which one particular set of sources is available."""

    support_weights: Annotated[JsonArray, Field(alias="votes")]
    """(classes, support features)."""
    overlap_weights: Annotated[JsonArray, Field(alias="crowding")]
    """(classes, len(OVERLAP_FEATURES))."""


class RankedFusion(SavedParameters):
    """Two chained logistic regressions: on the sources' support, then on overlaps between candidates."""

    method: Literal["ranked"] = "ranked"
    active_sources: Annotated[list[str], Field(alias="trusted")]
    box_refiners: Annotated[dict[str, BoxRefiner], Field(alias="box_fits")]
    rankings: dict[str, RankingWeights]
    """Keyed by the names of the available sources, joined with `+`."""

    @classmethod
    def fit(
        cls, examples: FusionExamples, source_weights: Mapping[str, float], class_count: int
    ) -> "RankedFusion":
        """Fit all parameters. `source_weights` holds the active sources' prior weights, in registry order."""
        box_refiners = {
            source: BoxRefiner.fit(
                FUSION_PROFILES[source].refinement_prior,
                [
                    (inputs.get_regions(source), inputs.refined_boxes[source], ground_truth)
                    for inputs, ground_truth in examples
                ],
                class_count,
            )
            for source in source_weights
        }
        rankings = {}
        for sources in _list_available_subsets(list(source_weights)):
            refiners = {source: box_refiners[source] for source in sources}
            pages = [
                (build_candidate_features(inputs, refiners), ground_truth)
                for inputs, ground_truth in examples
                if inputs.filter_available_sources(sources) == sources
            ]
            weights = {source: source_weights[source] for source in sources}
            rankings["+".join(sources)] = _fit_ranking(pages, weights, class_count)
        return cls(
            active_sources=list(source_weights),
            box_refiners=box_refiners,
            rankings=dict(sorted(rankings.items())),
        )

    def fuse_page(self, fusion_input: FusionInput) -> FusionCandidates:
        """Return the page's candidates in descending order of score."""
        sources = fusion_input.filter_available_sources(self.active_sources)
        ranking = self.rankings["+".join(sources)]
        refiners = {source: self.box_refiners[source] for source in sources}
        ranked = _rank_by_support(build_candidate_features(fusion_input, refiners), ranking.support_weights)
        values, weights = compute_overlap_features(ranked), ranking.overlap_weights[ranked.labels]
        # The first overlap feature is the support logit, so both regressions reduce to one weighted sum.
        return replace(
            ranked,
            feature_values=np.concatenate([ranked.feature_values, values[:, 1:]], axis=1),
            feature_weights=np.concatenate([ranked.feature_weights * weights[:, :1], weights[:, 1:]], axis=1),
            feature_names=(*ranked.feature_names, *(spec.name for spec in OVERLAP_FEATURES[1:])),
        ).select_top()


def _list_available_subsets(sources: Sequence[str]) -> list[tuple[str, ...]]:
    """Return the subsets of `sources` that a page can have: a budget may exclude any partial source."""
    partial_sources = [source for source in sources if REGION_SOURCES[source].is_partial]
    return [
        tuple(source for source in sources if source not in missing)
        for missing_count in range(len(partial_sources) + 1)
        for missing in combinations(partial_sources, missing_count)
    ]


def _rank_by_support(candidates: FusionCandidates, support_weights: np.ndarray) -> FusionCandidates:
    """Score and sort the candidates, and drop the near-duplicates of higher-scoring ones."""
    weighted = replace(candidates, feature_weights=support_weights[candidates.labels])
    ranked = weighted.select_top(candidates_per_region=3)
    is_same_class = ranked.labels[:, None] == ranked.labels
    return ranked[
        ~find_duplicates((compute_iou(ranked.boxes, ranked.boxes) > _DUPLICATE_IOU) & is_same_class)
    ]


def _fit_ranking(
    pages: Sequence[tuple[FusionCandidates, Regions]], source_weights: Mapping[str, float], class_count: int
) -> RankingWeights:
    support_weights = _fit_feature_weights(
        build_support_feature_specs(source_weights),
        [candidates.feature_values for candidates, _ in pages],
        [candidates.labels for candidates, _ in pages],
        [_compute_support_targets(candidates, ground_truth) for candidates, ground_truth in pages],
        class_count,
    )
    ranked_pages = [
        (_rank_by_support(candidates, support_weights), ground_truth) for candidates, ground_truth in pages
    ]
    overlap_weights = _fit_feature_weights(
        OVERLAP_FEATURES,
        [compute_overlap_features(ranked) for ranked, _ in ranked_pages],
        [ranked.labels for ranked, _ in ranked_pages],
        [
            match_detections(ground_truth, ranked.regions).mean(axis=1)
            for ranked, ground_truth in ranked_pages
        ],
        class_count,
    )
    return RankingWeights(support_weights=support_weights, overlap_weights=overlap_weights)


def _compute_support_targets(candidates: FusionCandidates, ground_truth: Regions) -> np.ndarray:
    """Return the (N,) best match quality of each candidate with a ground-truth box of its class."""
    qualities = compute_match_quality(compute_iou(candidates.boxes, ground_truth.boxes))
    return (qualities * (candidates.labels[:, None] == ground_truth.labels)).max(axis=1, initial=0)


def _fit_feature_weights(
    specs: Sequence[FeatureSpec],
    features: Sequence[np.ndarray],
    labels: Sequence[np.ndarray],
    targets: Sequence[np.ndarray],
    class_count: int,
) -> np.ndarray:
    """Return (classes, len(specs)) weights. `features`, `labels` and `targets` hold one array per page."""
    priors = np.array([(spec.prior_mean, spec.prior_std, spec.class_std) for spec in specs], dtype=float)
    return fit_per_class_regression(
        np.concatenate([np.zeros((0, len(specs))), *features]),
        np.concatenate([np.zeros(0, int), *labels]),
        np.concatenate([np.zeros(0), *targets]),
        class_count,
        *priors.T,
    )
