"""Prediction on one page: analysis of its content, detection and fusion. Does not import torch."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from docengine.detectors.models.dense.onnx_detector import OnnxDetector, find_onnx_file
from docengine.documents.loader import load_components
from docengine.errors import PageError
from docengine.evaluation.folds import FINAL_MODEL
from docengine.fusion.model import FusionModel
from docengine.fusion.structures import FusionInput
from docengine.geometry.boxes import clip_boxes, compute_box_areas
from docengine.geometry.polygons import clip_polygons_to_boxes
from docengine.geometry.regions import Regions
from docengine.ocr.orientation import detect_orientation
from docengine.prediction.manifest import (
    LOCAL_PRIOR_SUBDIRECTORY,
    STUDENT_FUSION_SOURCE,
    STUDENT_SUBDIRECTORY,
    PredictorManifest,
)
from docengine.structures.content import PageContent
from docengine.structures.page import Page
from docengine.structures.text import TextLine, transform_lines

if TYPE_CHECKING:
    from docengine.priors.local.model import LocalPrior

INITIAL_PRIOR, RETRAINED_PRIOR = PRIOR_NAMES = ("first", "retrained")
"""The subdirectories of the local prior that `fuse` used and of the one retrained on pseudo-labels.

Prediction averages the two, because they make different errors.
"""


@dataclass(frozen=True)
class PageAnalysis:
    """The inputs of fusion other than the student's regions, in the page's working frame."""

    content: PageContent
    local_regions: Regions
    """The predictions of the local priors."""
    page_lines: Sequence[TextLine] = ()
    """The text lines in the table frame. Only `from_page` sets them."""
    text_warnings: tuple[str, ...] = ()
    """The causes for which `page_lines` may be wrong or incomplete."""

    @classmethod
    def from_components(cls, content: PageContent) -> "PageAnalysis":
        """Build the analysis of the vision-only mode, which discards the text lines of `content`."""
        return cls(PageContent(content.width, content.height, [], content.components), Regions.empty())

    @classmethod
    def from_content(cls, content: PageContent, priors: Sequence["LocalPrior"]) -> "PageAnalysis":
        """Run the ensemble of `priors` on `content`."""
        from docengine.priors.local.graph import build_graph
        from docengine.priors.local.model import predict_ensemble

        return cls(content, predict_ensemble(priors, build_graph(content)))

    @classmethod
    def from_page(cls, page: Page, priors: Sequence["LocalPrior"], language: str) -> "PageAnalysis":
        """Load and analyze `page`. No text is read if `priors` is empty. Raises `PageError`."""
        frame, components = page.get_frame(), load_components(page)
        if not priors:
            return cls.from_components(PageContent(frame.width, frame.height, [], components))
        from docengine.ocr.reader import read_page

        page_lines, text_warnings, _ = read_page(page, language)
        content = PageContent(
            frame.width, frame.height, transform_lines(page_lines, frame.from_page), components
        )
        return replace(cls.from_content(content, priors), page_lines=page_lines, text_warnings=text_warnings)

    def to_fusion_input(self, detections: Regions) -> FusionInput:
        """Combine the analysis with the student's `detections`, which are in the working frame."""
        return FusionInput(self.content, {STUDENT_FUSION_SOURCE: detections, "local": self.local_regions})


class PagePrediction(NamedTuple):
    """The fused regions of a page."""

    candidates: Regions
    """In the table frame, by descending score."""
    is_accepted: np.ndarray
    """(N,) the mask of the page's layout."""


@dataclass(frozen=True)
class PagePredictor:
    """The models of one prediction mode. It is pickled and sent to the worker processes."""

    fusion: FusionModel
    student: OnnxDetector | None
    priors: Sequence["LocalPrior"]
    """Empty in the vision-only mode."""
    language: str

    def analyze_page(self, page: Page) -> tuple[Page, PageAnalysis]:
        """Return `page` with its detected rotation and skew, and its analysis. Raises `PageError`."""
        page = detect_orientation(page, self.language)
        return page, PageAnalysis.from_page(page, self.priors, self.language)

    def predict_page(self, page: Page) -> tuple[Page, PageAnalysis, PagePrediction]:
        """Return `page` with its orientation, its analysis and its regions. Raises `PageError`."""
        page, analysis = self.analyze_page(page)
        detections = self.student.detect_regions(page) if self.student else Regions.empty()
        return page, analysis, fuse_page_predictions(self.fusion, page, analysis, detections)


class MultiModePredictor:
    """A predictor for evaluation, which runs every available mode on content that is already extracted."""

    def __init__(self, directory: Path) -> None:
        self._manifest = PredictorManifest.load(directory)
        self._priors = load_priors(directory / LOCAL_PRIOR_SUBDIRECTORY)
        onnx_path = find_onnx_file(directory / STUDENT_SUBDIRECTORY)
        self._student = OnnxDetector.load(onnx_path) if onnx_path else None
        self.modes = ("predict", "vision-only") if self._manifest.vision_only else ("predict",)
        """The names of the available modes, which are also their values of `metrics.source`."""

    def predict_modes(
        self, page: Page, content: PageContent, torch_detections: Regions
    ) -> dict[str, PagePrediction]:
        """Return the prediction of each mode, in the table frame. `content` is in the working frame.

        `torch_detections` (table frame) are the student's stored predictions. They are nearly identical to
        the ONNX student's, and are used if there is no ONNX file or the page is unreadable.
        """
        detections = torch_detections
        if self._student:
            with suppress(PageError):
                detections = self._student.detect_regions(page)
        inputs = {"predict": (self._manifest.fused, PageAnalysis.from_content(content, self._priors))}
        if self._manifest.vision_only:
            inputs["vision-only"] = (self._manifest.vision_only, PageAnalysis.from_components(content))
        return {
            mode: fuse_page_predictions(fusion, page, analysis, detections)
            for mode, (fusion, analysis) in inputs.items()
        }


def fuse_page_predictions(
    fusion: FusionModel, page: Page, analysis: PageAnalysis, detections: Regions
) -> PagePrediction:
    """Fuse the student's `detections` with `analysis`. `detections` and the result are in the table frame."""
    frame = page.get_frame()
    result = fusion.predict(
        analysis.to_fusion_input(detections.apply_transform(frame.from_page)), FINAL_MODEL
    )
    candidates, is_in_layout = fusion.decode_layout(analysis.content, result.regions)
    candidates = candidates.apply_transform(frame.to_page)
    # Rounding here makes `evaluate` score exactly the values that `predict` writes.
    boxes = clip_boxes(candidates.boxes, page.width, page.height).round(2)
    candidates = replace(candidates, boxes=boxes, scores=result.probabilities.round(6))
    has_area = compute_box_areas(boxes) > 0
    return PagePrediction(clip_polygons_to_boxes(candidates[has_area]), is_in_layout[has_area])


def load_priors(directory: Path) -> list["LocalPrior"]:
    """Load the initial and the retrained local prior from the subdirectories of `directory`."""
    from docengine.priors.local.model import LocalPrior

    return [LocalPrior.load(directory / name) for name in PRIOR_NAMES]
