"""The input of fusion for one page, and the candidates that a fusion method returns."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field, fields, replace
from functools import cached_property

import numpy as np

from docengine.fusion.box_refinement import refine_boxes
from docengine.fusion.text_quality import TextQuality, compute_text_quality
from docengine.geometry.limits import select_top_candidates
from docengine.geometry.regions import Regions
from docengine.ml.logistic import sigmoid
from docengine.structures.content import PageContent
from docengine.structures.page import Page
from docengine.structures.region_source import FUSION_SOURCE_NAMES, REGION_SOURCES

_MIN_CANDIDATE_SCORE = 0.002


@dataclass(frozen=True)
class FusionInput:
    """A page's content and each source's regions, in the page's working frame."""

    content: PageContent
    sources: dict[str, Regions]
    _text_quality_cache: dict[str, TextQuality] = field(default_factory=dict)

    def get_regions(self, source: str) -> Regions:
        """Return the regions of `source`, which are empty if it is missing."""
        return self.sources.get(source) or Regions.empty()

    def with_regions(self, source: str, regions: Regions) -> "FusionInput":
        """Return a copy in which `source` has `regions`."""
        return FusionInput(self.content, self.sources | {source: regions})

    @cached_property
    def refined_boxes(self) -> dict[str, np.ndarray]:
        """The (refinements, N, 4) result of `refine_boxes` for each source."""
        source_boxes = [self.get_regions(source).boxes for source in FUSION_SOURCE_NAMES]
        refined = refine_boxes(self.content, np.concatenate(source_boxes))
        offsets = np.cumsum([len(boxes) for boxes in source_boxes[:-1]])
        return dict(zip(FUSION_SOURCE_NAMES, np.split(refined, offsets, axis=1), strict=True))

    def get_text_quality(self, source: str) -> TextQuality:
        """Return the text quality of the regions of `source`, computed on first use."""
        if source not in self._text_quality_cache:
            boxes = self.get_regions(source).boxes
            self._text_quality_cache[source] = compute_text_quality(self.content, boxes)
        return self._text_quality_cache[source]

    def filter_available_sources(self, sources: Collection[str]) -> tuple[str, ...]:
        """Return the `sources` that have a prediction for this page, in registry order.

        A partial source without regions may not have run on the page. For any other source, an empty result
        is a prediction.
        """
        return tuple(
            name
            for name in FUSION_SOURCE_NAMES
            if name in sources and (not REGION_SOURCES[name].is_partial or self.get_regions(name))
        )


FusionExample = tuple[FusionInput, Regions]
"""A labelled page's out-of-sample predictions and its ground truth."""
FusionExamples = Sequence[FusionExample]
LabelledInputs = Mapping[Page, FusionExample]


@dataclass(frozen=True)
class FusionCandidates:
    """N candidate regions in the page's working frame, with the F features behind each score."""

    boxes: np.ndarray
    labels: np.ndarray
    parent_indices: np.ndarray
    """(N, len(FUSION_SOURCE_NAMES)) indices into each source's regions, or -1."""
    parent_weights: np.ndarray
    """(N, len(FUSION_SOURCE_NAMES)), not normalised."""
    box_origins: np.ndarray
    """(N,) strings: the values of the column `box_from`."""
    feature_values: np.ndarray
    """(N, F)."""
    feature_weights: np.ndarray
    """(N, F)."""
    is_soft: np.ndarray
    """(N,) whether only the prior predicted it, in which case the paper trains on it as a soft label."""
    feature_names: tuple[str, ...]

    @cached_property
    def scores(self) -> np.ndarray:
        """The (N,) uncalibrated scores: the sigmoid of the weighted sum of the features."""
        return sigmoid((self.feature_values * self.feature_weights).sum(axis=1))

    @property
    def regions(self) -> Regions:
        """The boxes and labels, with the uncalibrated scores."""
        return Regions(self.boxes, self.labels, self.scores)

    def __getitem__(self, index: np.ndarray) -> "FusionCandidates":
        """Select candidates by a boolean mask or an array of indices."""
        names = [entry.name for entry in fields(self) if entry.name != "feature_names"]
        return replace(self, **{name: getattr(self, name)[index] for name in names})

    def select_top(self, candidates_per_region: int = 1) -> "FusionCandidates":
        """Return the candidates that `select_top_candidates` keeps, without negligible ones."""
        order = select_top_candidates(self.scores, candidates_per_region)
        return self[order[self.scores[order] >= _MIN_CANDIDATE_SCORE]]
