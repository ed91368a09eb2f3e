"""Confusion matrices and reliability curves of each source against the ground truth."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from docengine.evaluation.matching import IOU_THRESHOLDS, match_detections
from docengine.evaluation.metrics import MIN_CALIBRATION_SCORE, compute_calibration_error
from docengine.geometry.boxes import compute_iou
from docengine.geometry.greedy import greedy_match
from docengine.geometry.regions import Regions
from docengine.report.charts import Axis, Chart, Series
from docengine.report.sampling import filter_processed_pages, sample_held_out_pages, sample_labelled_pages
from docengine.structures.region_source import FUSED_SOURCE, FUSION_SOURCE_NAMES, STUDENT_SOURCE
from docengine.workspace.reader import WorkspaceReader

CONFUSION_SCORE_THRESHOLD = 0.3
"""The minimum score of a prediction in the confusion matrix, for sources without their own thresholds."""
FUSED_SCORE_CONDITION = f"greatest(raw_score, probability) >= {MIN_CALIBRATION_SCORE}"
"""The SQL condition for the fused regions that count before or after calibration."""
_SCORE_CONDITION = f"score >= {MIN_CALIBRATION_SCORE}"
_SOURCES = (FUSED_SOURCE.name, *FUSION_SOURCE_NAMES, STUDENT_SOURCE.name)
_BIN_COUNT, _MIN_BIN_SIZE = 10, 5


@dataclass(frozen=True)
class ConfusionMatrix:
    """Counts of one-to-one matches at IoU 0.5, by true and predicted class."""

    page_count: int
    classes: list[str]
    """The classes that occur in the ground truth or the predictions."""
    counts: list[list[int]]
    """Rows are true classes and columns are predicted classes. An extra last row holds the unmatched
    predictions, and an extra last column the unmatched labels."""

    @property
    def errors(self) -> list[tuple[int, str | None, str | None]]:
        """The non-zero off-diagonal cells as (count, true class, predicted class), largest first."""
        names = [*self.classes, None]
        cells = [
            (count, true_class, predicted_class)
            for true_class, row in zip(names, self.counts, strict=True)
            for predicted_class, count in zip(names, row, strict=True)
            if count and true_class != predicted_class
        ]
        return sorted(cells, key=lambda cell: -cell[0])


@dataclass(frozen=True)
class Agreement:
    """The confusion matrix and the calibration chart of each source."""

    split: str
    """`test` or `held-out`."""
    page_count: int
    total_page_count: int
    """Greater than `page_count` if the pages were sampled."""
    confusion_matrices: dict[str, ConfusionMatrix]
    """Keyed by source."""
    calibration_charts: list[Chart]


def measure_agreement(reader: WorkspaceReader) -> Agreement:
    """Compare each source with the ground truth on a sample of the pages that `evaluate` scores."""
    split, (sample, total_count) = "test", sample_labelled_pages(reader, "test")
    if not sample:
        split, (sample, total_count) = "held-out", sample_held_out_pages(reader)
    classes = reader.index.scored_classes
    labels = dict(zip(sample, reader.query_regions("labels", sample, classes), strict=True))
    matrices, charts = {}, []
    for source in _SOURCES:
        pages = filter_processed_pages(reader, source, sample)
        # The student's predictions on labelled pages are in-sample.
        if not pages or (source, split) == (STUDENT_SOURCE.name, "held-out"):
            continue
        ground_truth = [labels[page] for page in pages]
        if source == FUSED_SOURCE.name:
            confident = reader.query_regions(source, pages, classes, "accepted")
            raw, calibrated = (
                reader.query_regions(source, pages, classes, FUSED_SCORE_CONDITION, score_column)
                for score_column in ("raw_score", "probability")
            )
            curves = [
                compute_reliability_curve("raw", "fused secondary", ground_truth, raw),
                compute_reliability_curve("calibrated", "fused", ground_truth, calibrated),
            ]
        else:
            predictions = reader.query_regions(source, pages, classes, _SCORE_CONDITION)
            confident = [regions[regions.scores >= CONFUSION_SCORE_THRESHOLD] for regions in predictions]
            curves = [compute_reliability_curve("score", source, ground_truth, predictions)]
        matrices[source] = compute_confusion_matrix(ground_truth, confident, classes)
        charts.append(_build_calibration_chart(source, curves))
    return Agreement(split, len(sample), total_count, matrices, charts)


def compute_confusion_matrix(
    ground_truth: Sequence[Regions], predictions: Sequence[Regions], classes: Sequence[str]
) -> ConfusionMatrix:
    """Return the confusion matrix of parallel per-page sequences, whose regions share one frame."""
    counts = np.zeros((len(classes) + 1,) * 2, dtype=int)
    for labels, regions in zip(ground_truth, predictions, strict=True):
        np.add.at(counts, _match_classes(labels, regions), 1)
    present = np.flatnonzero((counts.sum(axis=0) + counts.sum(axis=1))[:-1]).tolist()
    indices = [*present, -1]
    names = [classes[index] for index in present]
    return ConfusionMatrix(len(ground_truth), names, counts[indices][:, indices].tolist())


def _match_classes(ground_truth: Regions, predictions: Regions) -> tuple[np.ndarray, np.ndarray]:
    """Return the true and the predicted class of each match, with -1 opposite an unmatched region."""
    iou = compute_iou(ground_truth.boxes, predictions.boxes)
    rows, columns = np.nonzero(iou >= IOU_THRESHOLDS[0])
    # Same-class pairs match first, so that the diagonal counts the true positives of AP50.
    order = np.lexsort((-iou[rows, columns], ground_truth.labels[rows] != predictions.labels[columns]))
    rows, columns = greedy_match(rows[order], columns[order])
    matched_classes = np.full(len(ground_truth), -1)
    matched_classes[rows] = predictions.labels[columns]
    unmatched_classes = np.delete(predictions.labels, columns)
    true_classes = np.append(ground_truth.labels, np.full(len(unmatched_classes), -1))
    return true_classes, np.append(matched_classes, unmatched_classes)


def compute_reliability_curve(
    name: str, css_class: str, ground_truth: Sequence[Regions], predictions: Sequence[Regions]
) -> Series:
    """Return the precision at IoU 0.5 against the mean score, in ten score bins."""
    scores = np.concatenate([regions.scores for regions in predictions])
    pairs = zip(ground_truth, predictions, strict=True)
    is_true_positive = np.concatenate([match_detections(*pair)[:, 0] for pair in pairs])
    bins = np.minimum(scores * _BIN_COUNT, _BIN_COUNT - 1).astype(int)
    bins[scores < MIN_CALIBRATION_SCORE] = -1
    masks = [mask for index in range(_BIN_COUNT) if (mask := bins == index).sum() >= _MIN_BIN_SIZE]
    return Series(
        f"{name}: error {compute_calibration_error(scores, is_true_positive):.3f}",
        css_class,
        [(float(scores[mask].mean()), float(is_true_positive[mask].mean())) for mask in masks],
        [f"{is_true_positive[mask].sum():,} of {mask.sum():,} regions are correct" for mask in masks],
    )


def _build_calibration_chart(source: str, curves: list[Series]) -> Chart:
    diagonal = Series("", "diagonal", [(0, 0), (1, 1)])
    return Chart(
        source, [diagonal, *curves], Axis.from_maximum("score", 1), Axis.from_maximum("precision", 1)
    )
