"""The fitted fusion model: a method and its cross-fitted copies, its calibration and its mask estimators."""

from collections.abc import Collection
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Annotated

import numpy as np
from pydantic import Field

from docengine.evaluation.folds import FINAL_MODEL, Folds
from docengine.files import write_text
from docengine.fusion import formulas
from docengine.fusion.calibration import Calibration
from docengine.fusion.layout_decoder import LayoutDecoder
from docengine.fusion.paper import PaperFusion
from docengine.fusion.ranked import RankedFusion
from docengine.fusion.structures import FusionCandidates, FusionInput, LabelledInputs
from docengine.geometry.boxes import compute_iou
from docengine.geometry.greedy import nms
from docengine.geometry.regions import Regions
from docengine.masks.estimator import CellSamples, MaskEstimator
from docengine.masks.overlaps import find_overlapping_classes, resolve_overlaps
from docengine.ml.parameters import JsonArray, SavedParameters
from docengine.structures.content import PageContent
from docengine.structures.region_source import FUSION_PROFILES

FittedFusion = RankedFusion | PaperFusion
_FILE_NAME = "fusion.json"
_NMS_IOU = 0.5


@dataclass(frozen=True)
class FusionResult:
    """A page's N candidates in descending order of probability, and the decision on each."""

    candidates: FusionCandidates
    regions: Regions
    """The same candidates in the working frame, with probabilities as scores, and any polygons."""
    thresholds: np.ndarray
    """(N,) the probability threshold of each candidate's class."""
    suppressed_by: np.ndarray
    """(N,) the index of the accepted candidate that suppressed each one, or -1."""

    @property
    def probabilities(self) -> np.ndarray:
        """The (N,) calibrated scores."""
        return self.regions.scores

    @property
    def is_accepted(self) -> np.ndarray:
        """The (N,) mask of candidates that reach their threshold and are not suppressed."""
        return (self.probabilities >= self.thresholds) & (self.suppressed_by < 0)

    @property
    def weights(self) -> np.ndarray:
        """The (N,) loss weights for training: 1, less for a soft label, and 0 if not accepted."""
        return self.is_accepted * np.where(self.candidates.is_soft, 1 - formulas.LABEL_SMOOTHING, 1.0)


class MaskFusion(SavedParameters):
    """The estimators that combine the sources' masks with the page's components and text lines."""

    estimators: Annotated[dict[str, MaskEstimator], Field(alias="outliners")]
    """Keyed by fold name or `FINAL_MODEL`."""
    may_overlap: JsonArray
    """(classes, classes) bool."""

    @classmethod
    def fit(
        cls, labelled: LabelledInputs, active_sources: Collection[str], folds: Folds, class_count: int
    ) -> "MaskFusion | None":
        """Fit one estimator per fold and a final one. Return None if the labels have no polygons."""
        labels = [ground_truth for _, ground_truth in labelled.values()]
        if all(ground_truth.polygons is None for ground_truth in labels):
            return None
        sources = [
            name
            for name, profile in FUSION_PROFILES.items()
            if profile.has_own_masks and name in active_sources
        ]
        samples = {
            page: CellSamples.from_labels(
                inputs.content, ground_truth, {source: inputs.get_regions(source) for source in sources}
            )
            for page, (inputs, ground_truth) in labelled.items()
        }
        estimators = {
            name: MaskEstimator.fit(
                [samples[page] for page in folds.select_training_pages(name, list(samples))],
                sources,
                class_count,
            )
            for name in [FINAL_MODEL, *folds.names]
        }
        return cls(estimators=estimators, may_overlap=find_overlapping_classes(labels, class_count))


class FusionModel(SavedParameters):
    """All the parameters that turn a `FusionInput` into a `FusionResult`."""

    name: str
    """The name of the selected method."""
    fusions: dict[str, FittedFusion]
    """Keyed by fold name or `FINAL_MODEL`."""
    calibration: Calibration
    masks: MaskFusion | None = None
    """None if the labels have no polygons."""
    decoder: LayoutDecoder | None = None
    """None if it was not fitted, in which case the default applies."""

    @classmethod
    def load(cls, directory: Path) -> "FusionModel":
        """Read the model that `save` wrote to `directory`."""
        return cls.model_validate_json((directory / _FILE_NAME).read_bytes())

    def save(self, directory: Path) -> None:
        """Write the model to `directory`, as JSON."""
        write_text(directory / _FILE_NAME, self.model_dump_json())

    def fit_masks(self, labelled: LabelledInputs, folds: Folds) -> "FusionModel":
        """Return a copy with `masks` fitted on `labelled`."""
        active_sources = self.fusions[FINAL_MODEL].active_sources
        masks = MaskFusion.fit(labelled, active_sources, folds, len(self.calibration.thresholds))
        return self.model_copy(update={"masks": masks})

    def predict(self, fusion_input: FusionInput, model_name: str) -> FusionResult:
        """Fuse, calibrate and threshold one page. `model_name` is a fold name or `FINAL_MODEL`."""
        candidates = self.fusions[model_name].fuse_page(fusion_input)
        probabilities = self.calibration.calibrate_scores(candidates.scores, candidates.labels)
        order = np.argsort(-probabilities, kind="stable")
        candidates, probabilities = candidates[order], probabilities[order]
        thresholds = self.calibration.thresholds[candidates.labels]
        may_coincide = self._get_decoder().relations.may_coincide[
            np.ix_(candidates.labels, candidates.labels)
        ]
        suppressed_by = _find_suppressors(candidates.boxes, probabilities >= thresholds, may_coincide)
        regions = Regions(candidates.boxes, candidates.labels, probabilities)
        result = FusionResult(candidates, regions, thresholds, suppressed_by)
        if self.masks is None:
            return result
        estimator = self.masks.estimators[model_name]
        regions = estimator.predict_polygons(fusion_input.content, regions, fusion_input.sources)
        regions, mask_suppressed_by = resolve_overlaps(regions, result.is_accepted, self.masks.may_overlap)
        return replace(result, regions=regions, suppressed_by=np.maximum(suppressed_by, mask_suppressed_by))

    def decode_layout(self, content: PageContent, candidates: Regions) -> tuple[Regions, np.ndarray]:
        """Select the layout among N `candidates` (working frame, probabilities as scores).

        Returns the candidates, with the overlaps between the layout's polygons removed, and the (N,) mask of
        the layout.
        """
        is_in_layout = self._get_decoder().decode(content, candidates)
        if self.masks is None:
            return candidates, is_in_layout
        candidates, suppressed_by = resolve_overlaps(candidates, is_in_layout, self.masks.may_overlap)
        return candidates, is_in_layout & (suppressed_by < 0)

    def _get_decoder(self) -> LayoutDecoder:
        return self.decoder or LayoutDecoder.create_default(len(self.calibration.thresholds))


def _find_suppressors(boxes: np.ndarray, is_eligible: np.ndarray, may_coincide: np.ndarray) -> np.ndarray:
    """Run NMS on eligible boxes in index order. Return the first earlier kept box each overlaps, or -1."""
    conflicts = np.tril(compute_iou(boxes, boxes) > _NMS_IOU, -1) & ~may_coincide
    is_suppressor = conflicts & nms(conflicts, np.flatnonzero(is_eligible))
    return np.pad(is_suppressor, ((0, 0), (1, 0))).argmax(axis=1) - 1
