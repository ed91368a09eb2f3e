"""Detect probable labelling errors, from connected components and out-of-sample fused regions."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Literal

import numpy as np

from docengine.evaluation.label_coverage import measure_label_coverage
from docengine.geometry.boxes import (
    compute_box_areas,
    compute_intersection_over_area,
    compute_iou,
    find_contained_boxes,
)
from docengine.geometry.greedy import find_duplicates
from docengine.geometry.regions import Regions
from docengine.report.agreement import FUSED_SCORE_CONDITION
from docengine.report.sampling import filter_processed_pages, sample_held_out_pages
from docengine.storage.rows import Row
from docengine.structures.content import ConnectedComponents
from docengine.structures.page import Page
from docengine.workspace.label_audit import describe_incomplete_labels
from docengine.workspace.reader import WorkspaceReader

type LabelIssueKind = Literal["wrong class", "misaligned box", "empty box", "duplicate", "missing"]

_MIN_CONFIDENCE = 0.6
_OVERLAP_IOU, _MATCH_IOU, _DUPLICATE_IOU = 0.1, 0.5, 0.9
_PARTIAL_COVERAGE, _HIGH_COVERAGE, _FULL_COVERAGE = 0.3, 0.7, 0.9
"""Thresholds on intersection over area."""
_MAX_NOISE_DENSITY = 0.015
"""The foreground fraction that a blank area of a scan can reach. Text has about ten times as much."""
_MAX_LISTED_ISSUES = 300


@dataclass(frozen=True)
class LabelIssue:
    """One probable error in a page's labels."""

    kind: LabelIssueKind
    confidence: float
    """A ranking score in [0, 1]. It is not a calibrated probability."""
    label_index: int | None
    """The index of the label in the page's ground truth, or None for a missing label."""
    prediction_index: int | None = None
    """The index of the prediction that contradicts the ground truth."""


@dataclass(frozen=True)
class LabelCheck:
    """The label issues of a workspace."""

    page_count: int
    total_page_count: int
    """Greater than `page_count` if only some labelled pages were checked."""
    issues: list[Row]
    """JSON-serialisable issues, in descending order of confidence."""
    incomplete_warning: str | None
    """The warning that names the incompletely labelled pages, if there are any."""

    @property
    def listed_issues(self) -> list[Row]:
        """The issues that the report shows."""
        return self.issues[:_MAX_LISTED_ISSUES]


def check_labels(reader: WorkspaceReader) -> LabelCheck:
    """Find the issues in a sample of the training labels.

    Test labels are not checked: correcting them towards a model would bias its score upwards.
    """
    sample, total_count = sample_held_out_pages(reader)
    # Reread the pages with their angles, because the components are in the upright working frame.
    pages = reader.read_pages_by_id(
        [page.page_id for page in filter_processed_pages(reader, "fused", sample)]
    )
    classes = reader.classes
    ground_truth = reader.query_regions("labels", pages, classes)
    predictions = reader.query_regions("fused", pages, classes, FUSED_SCORE_CONDITION, "probability")
    rows, coverages = [], {}
    entries = zip(reader.iter_components(pages), ground_truth, predictions, strict=True)
    for (page, components), labels, regions in entries:
        if components is not None:
            transform = page.get_frame().from_page
            working_labels = labels.apply_transform(transform)
            issues = find_label_issues(working_labels, regions.apply_transform(transform), components)
            if len(labels):
                coverages[page] = measure_label_coverage(working_labels.boxes, components)
            rows += [_serialize_issue(issue, page, labels, regions, classes) for issue in issues]
    rows.sort(key=lambda row: (-row["confidence"], row["name"]))
    return LabelCheck(
        len(pages), total_count, rows, describe_incomplete_labels(coverages, ground_truth, len(classes))
    )


def _serialize_issue(
    issue: LabelIssue, page: Page, ground_truth: Regions, predictions: Regions, classes: Sequence[str]
) -> Row:
    def serialize_region(regions: Regions, index: int | None) -> Row | None:
        if index is None or regions.ids is None:
            return None
        return {
            "id": regions.ids[index],
            "label": classes[regions.labels[index]],
            "score": round(float(regions.scores[index]), 3),
            "box": regions.boxes[index].round(1).tolist(),
        }

    return {
        "kind": issue.kind,
        "confidence": round(issue.confidence, 3),
        "page": page.page_id,
        "name": page.name,
        "annotation": serialize_region(ground_truth, issue.label_index),
        "prediction": serialize_region(predictions, issue.prediction_index),
    }


def find_label_issues(
    ground_truth: Regions, predictions: Regions, components: ConnectedComponents
) -> list[LabelIssue]:
    """Return one page's issues, at most one per label or prediction.

    All arguments are in the working frame, and `predictions.scores` are probabilities.
    """
    is_same_class = ground_truth.labels[:, None] == predictions.labels
    is_match = (compute_iou(ground_truth.boxes, predictions.boxes) >= _MATCH_IOU) & is_same_class
    label_support = (is_match * predictions.scores).max(axis=1, initial=0)
    unmatched_scores = predictions.scores * ~is_match.any(axis=0)
    candidates = [
        *_find_duplicate_labels(ground_truth),
        *_find_empty_boxes(ground_truth, predictions, components),
        *_find_conflicts(ground_truth, predictions, (1 - label_support)[:, None] * unmatched_scores),
        *_find_missing_labels(ground_truth, predictions, unmatched_scores),
    ]
    issues: list[LabelIssue] = []
    for candidate in sorted(candidates, key=lambda issue: (issue.label_index is None, -issue.confidence)):
        if candidate.confidence >= _MIN_CONFIDENCE and not any(
            _is_redundant(candidate, issue, predictions) for issue in issues
        ):
            issues.append(candidate)
    return issues


def _find_duplicate_labels(ground_truth: Regions) -> Iterator[LabelIssue]:
    is_duplicate = find_duplicates(compute_iou(ground_truth.boxes, ground_truth.boxes) > _DUPLICATE_IOU)
    for index in np.flatnonzero(is_duplicate):
        yield LabelIssue("duplicate", 1.0, int(index))


def _find_empty_boxes(
    ground_truth: Regions, predictions: Regions, components: ConnectedComponents
) -> Iterator[LabelIssue]:
    label_indices, component_indices = find_contained_boxes(components.boxes, ground_truth.boxes)
    pixel_counts = np.bincount(label_indices, components.pixel_counts[component_indices], len(ground_truth))
    coverage = compute_intersection_over_area(ground_truth.boxes, predictions.boxes)
    support = (coverage * predictions.scores).max(axis=1, initial=0)
    for index in np.flatnonzero(pixel_counts < _MAX_NOISE_DENSITY * compute_box_areas(ground_truth.boxes)):
        yield LabelIssue("empty box", float(1 - support[index]), int(index))


def _find_conflicts(
    ground_truth: Regions, predictions: Regions, confidences: np.ndarray
) -> Iterator[LabelIssue]:
    """Yield wrong classes and misaligned boxes. `confidences` has shape (labels, predictions)."""
    iou = compute_iou(ground_truth.boxes, predictions.boxes)
    for row, column in np.argwhere((confidences >= _MIN_CONFIDENCE) & (iou > _OVERLAP_IOU)).tolist():
        if ground_truth.labels[row] != predictions.labels[column]:
            if iou[row, column] >= _MATCH_IOU:
                yield LabelIssue("wrong class", float(confidences[row, column]), row, column)
        elif not (
            _is_merge(predictions, column, ground_truth, row)
            or _is_merge(ground_truth, row, predictions, column)
        ):
            yield LabelIssue("misaligned box", float(confidences[row, column]), row, column)


def _is_merge(outer: Regions, outer_index: int, parts: Regions, part_index: int) -> bool:
    """Return whether the outer region merges the part with another part.

    The two sets then segment the same content differently, which is usually the model's error.
    """
    coverage = compute_intersection_over_area(parts.boxes, outer.boxes[[outer_index]])[:, 0]
    is_other = (compute_iou(parts.boxes, parts.boxes[[part_index]])[:, 0] < _OVERLAP_IOU) & (
        parts.scores > 0.5
    )
    return bool(coverage[part_index] > _FULL_COVERAGE and (coverage[is_other] > _HIGH_COVERAGE).any())


def _find_missing_labels(
    ground_truth: Regions, predictions: Regions, unmatched_scores: np.ndarray
) -> Iterator[LabelIssue]:
    prediction_coverage = compute_intersection_over_area(predictions.boxes, ground_truth.boxes)
    label_coverage = compute_intersection_over_area(ground_truth.boxes, predictions.boxes)
    is_covered = prediction_coverage.sum(axis=1) > _PARTIAL_COVERAGE
    contains_label = (label_coverage > _HIGH_COVERAGE).any(axis=0)
    for index in np.flatnonzero(~is_covered & ~contains_label):
        yield LabelIssue("missing", float(unmatched_scores[index]), None, int(index))


def _is_redundant(issue: LabelIssue, earlier: LabelIssue, predictions: Regions) -> bool:
    if issue.label_index is not None:
        return issue.label_index == earlier.label_index
    if issue.prediction_index is None or earlier.prediction_index is None:
        return False
    boxes = predictions.boxes
    return bool(
        compute_iou(boxes[[issue.prediction_index]], boxes[[earlier.prediction_index]]) > _OVERLAP_IOU
    )
