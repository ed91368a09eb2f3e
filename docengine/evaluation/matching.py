"""COCO matching and AP in NumPy, fast enough for model selection and bootstrap resampling."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from docengine.geometry.boxes import compute_iou
from docengine.geometry.regions import Regions

IOU_THRESHOLDS = np.linspace(0.5, 0.95, 10)
_RECALL_THRESHOLDS = np.linspace(0, 1, 101)


def match_detections(ground_truth: Regions, predictions: Regions) -> np.ndarray:
    """Return (N, 10) flags: whether each prediction is a true positive at each of `IOU_THRESHOLDS`.

    Predictions are matched in descending order of score. This handles all thresholds in one pass, where
    `greedy_match` would need one call for each.
    """
    is_same_class = predictions.labels[:, None] == ground_truth.labels
    iou = compute_iou(predictions.boxes, ground_truth.boxes) * is_same_class
    is_true_positive = np.zeros((len(predictions), len(IOU_THRESHOLDS)), dtype=bool)
    is_unmatched = np.ones((len(IOU_THRESHOLDS), len(ground_truth)), dtype=bool)
    order = np.argsort(-predictions.scores, kind="stable")
    for row in order[iou[order].max(axis=1, initial=0) >= IOU_THRESHOLDS[0]]:
        unmatched_iou = iou[row] * is_unmatched
        is_true_positive[row] = is_match = unmatched_iou.max(axis=1) >= IOU_THRESHOLDS
        is_unmatched[is_match, unmatched_iou.argmax(axis=1)[is_match]] = False
    return is_true_positive


@dataclass(frozen=True)
class DetectionMatches:
    """The N predictions on a set of pages and their match results, in descending order of score."""

    page_indices: np.ndarray
    labels: np.ndarray
    scores: np.ndarray
    is_true_positive: np.ndarray
    """(N, 10), as returned by `match_detections`."""
    ground_truth_counts: np.ndarray
    """(pages, classes) numbers of ground-truth regions."""

    @classmethod
    def from_regions(
        cls, ground_truth: Sequence[Regions], predictions: Sequence[Regions], class_count: int
    ) -> "DetectionMatches":
        """Match each page's predictions to its ground truth, which must be in the same frame."""
        scores = np.concatenate([regions.scores for regions in predictions])
        order = np.argsort(-scores, kind="stable")
        page_matches = [match_detections(*pair) for pair in zip(ground_truth, predictions, strict=True)]
        return cls(
            np.repeat(np.arange(len(predictions)), [len(regions) for regions in predictions])[order],
            np.concatenate([regions.labels for regions in predictions])[order],
            scores[order],
            np.concatenate(page_matches)[order],
            np.array([np.bincount(regions.labels, minlength=class_count) for regions in ground_truth]),
        )

    def compute_average_precision(self, page_counts: np.ndarray | None = None) -> float:
        """Return the AP from 0 to 100. `page_counts` is each page's multiplicity in a bootstrap sample."""
        counts = np.ones(len(self.ground_truth_counts)) if page_counts is None else page_counts
        class_totals = counts @ self.ground_truth_counts
        class_aps = []
        for label in np.flatnonzero(class_totals):
            rows = (self.labels == label) & (counts[self.page_indices] > 0)
            weights = counts[self.page_indices[rows]]
            true_positives = (self.is_true_positive[rows].T * weights).cumsum(axis=1)
            precision = np.maximum.accumulate((true_positives / weights.cumsum())[:, ::-1], axis=1)[:, ::-1]
            precision = np.pad(precision, ((0, 0), (0, 1)))
            indices = [
                np.searchsorted(row / class_totals[label], _RECALL_THRESHOLDS) for row in true_positives
            ]
            class_aps.append(np.take_along_axis(precision, np.array(indices), axis=1).mean())
        return 100 * float(np.mean(class_aps)) if class_aps else 0.0


def resample_documents(documents: Sequence[str], sample_count: int) -> np.ndarray:
    """Return (sample_count, pages) page multiplicities, from sampling whole documents with replacement.

    `documents` holds the document name of each page.
    """
    names, document_indices = np.unique(documents, return_inverse=True)
    probabilities = np.full(len(names), 1 / len(names))
    return np.random.default_rng(0).multinomial(len(names), probabilities, sample_count)[:, document_indices]
