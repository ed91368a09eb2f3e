"""Construction of pseudo-label candidates from the priors, the teacher and the fused regions.

All regions are in the table frame.
"""

from collections.abc import Mapping, Sequence
from dataclasses import replace

import pyarrow as pa

from docengine.evaluation.matching import DetectionMatches
from docengine.fusion.calibration import Calibration
from docengine.geometry.regions import Regions
from docengine.storage.rows import group_indices_by_page, group_regions_by_page
from docengine.storage.schemas import REGION_COLUMNS
from docengine.structures.page import Page
from docengine.training.semi_supervised.candidates import (
    PRIOR,
    TEACHER,
    PseudoLabelCandidates,
    PseudoLabelRound,
)

FUSED_CANDIDATE_COLUMNS = [*(name for name, _, _ in REGION_COLUMNS), "weight", "teacher_score"]
"""The columns of `fused_regions` that `build_fused_candidates` reads."""


def fit_teacher_calibration(
    ground_truth: list[Regions], predictions: list[Regions], class_count: int, precision: float
) -> Calibration:
    """Fit the map from teacher scores to probabilities. It is the identity for fewer than two pages.

    The paper's confidence threshold is a probability, but the scores of `dense` are only a ranking.
    """
    if len(ground_truth) < 2:
        return Calibration.create_identity(class_count)
    matches = DetectionMatches.from_regions(ground_truth, predictions, class_count)
    return Calibration.fit(matches, class_count, precision)


def build_prior_candidates(
    pages: Sequence[Page], llm_regions: Mapping[Page, Regions], local_regions: Mapping[Page, Regions]
) -> PseudoLabelRound:
    """Build candidates from the LLM's regions, or from the local prior's on pages where the LLM has none."""
    return {
        page: PseudoLabelCandidates.from_source(PRIOR, page, llm_regions[page] or local_regions[page])
        for page in pages
    }


def build_teacher_candidates(
    pages: Sequence[Page], predictions: Mapping[Page, Regions], calibration: Calibration
) -> PseudoLabelRound:
    """Build candidates by thresholding the calibrated scores of the teacher's `predictions`."""
    candidates = {}
    for page in pages:
        regions = predictions[page]
        calibrated = replace(regions, scores=calibration.calibrate_scores(regions.scores, regions.labels))
        candidates[page] = PseudoLabelCandidates.from_source(TEACHER, page, calibrated)
    return candidates


def build_fused_candidates(
    pages: Sequence[Page], rows: pa.Table, classes: Sequence[str], teacher_candidates: PseudoLabelRound
) -> PseudoLabelRound:
    """Build candidates from `rows` of `fused_regions`, and append the confident `teacher_candidates`."""
    weights = rows["weight"].to_numpy()
    is_prior_only = rows["teacher_score"].is_null().to_numpy()
    page_regions, page_indices = (
        group_regions_by_page(rows, pages, classes),
        group_indices_by_page(rows, pages),
    )
    fused = {
        page: PseudoLabelCandidates.from_fusion(regions, weights[indices], is_prior_only[indices])
        for page, regions, indices in zip(pages, page_regions, page_indices, strict=True)
    }
    return fused | {
        page: fused[page].append_confident(candidates) for page, candidates in teacher_candidates.items()
    }
