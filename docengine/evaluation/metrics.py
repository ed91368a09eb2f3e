"""The `Metric` record, and the metrics that need no pycocotools: calibration error, precision and recall."""

from typing import NamedTuple

import numpy as np

from docengine.evaluation.matching import DetectionMatches

MIN_CALIBRATION_SCORE = 0.05
"""The many true negatives below this score would make any calibration error look small."""
LAYOUT_METRICS = {name: f"layout_{name}" for name in ("F1", "precision", "recall")}
"""The values of `metrics.metric` for a layout, by display name."""
REGION_COUNT_METRIC = "regions"
"""The number of ground-truth regions that the other metrics rest on."""
_BIN_COUNT = 10


class Metric(NamedTuple):
    """One row of the `metrics` table. The field names are its column names."""

    source: str
    metric: str
    value: float
    pages: int
    label: str | None = None
    split: str = "held-out"


def compute_calibration_error(scores: np.ndarray, is_true_positive: np.ndarray) -> float:
    """Return the expected calibration error of (N,) `scores`, over ten bins of equal width."""
    is_counted = scores >= MIN_CALIBRATION_SCORE
    bins = np.minimum(scores[is_counted] * _BIN_COUNT, _BIN_COUNT - 1).astype(int)
    bin_errors = np.bincount(bins, (scores - is_true_positive)[is_counted])
    return float(np.abs(bin_errors).sum() / max(is_counted.sum(), 1))


def compute_precision_recall(matches: DetectionMatches, label: int | None) -> dict[str, float]:
    """Return `precision`, `recall` and `F1` at IoU 0.5 for the class `label`, or for all classes if None.

    A metric whose denominator is 0 is omitted.
    """
    is_true_positive, ground_truth_counts = matches.is_true_positive[:, 0], matches.ground_truth_counts
    if label is not None:
        is_true_positive = is_true_positive[matches.labels == label]
        ground_truth_counts = ground_truth_counts[:, label]
    denominators = {"precision": len(is_true_positive), "recall": ground_truth_counts.sum()}
    denominators["F1"] = sum(denominators.values()) / 2
    return {name: float(is_true_positive.sum() / total) for name, total in denominators.items() if total}
