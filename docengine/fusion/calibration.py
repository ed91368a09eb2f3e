"""Per-class Platt scaling of scores, and the acceptance thresholds for a target precision."""

import numpy as np

from docengine.evaluation.matching import DetectionMatches
from docengine.ml.logistic import fit_per_class_regression, logit, sigmoid
from docengine.ml.parameters import JsonArray, SavedParameters

_MIN_SLOPE = 0.1
"""A positive slope preserves the order of a class's regions."""
_MIN_ACCEPTED_COUNT = 3
_UNCALIBRATED_THRESHOLD = 0.5


class Calibration(SavedParameters):
    """Platt scaling coefficients and probability thresholds, each of shape (classes,)."""

    intercepts: JsonArray
    slopes: JsonArray
    thresholds: JsonArray

    @classmethod
    def fit(cls, held_out: DetectionMatches, class_count: int, precision: float) -> "Calibration":
        """Fit the probability of a true positive at IoU 0.5, with classes regularised to shared weights."""
        weights = fit_per_class_regression(
            np.column_stack([np.ones(len(held_out.scores)), logit(held_out.scores)]),
            held_out.labels,
            held_out.is_true_positive[:, 0],
            class_count,
            prior_mean=np.array([0.0, 1.0]),
            prior_std=np.array([2.0, 1.0]),
            class_std=np.array([0.7, 0.2]),
        )
        scaling = cls(intercepts=weights[:, 0], slopes=weights[:, 1].clip(_MIN_SLOPE), thresholds=np.zeros(0))
        probabilities = scaling.calibrate_scores(held_out.scores, held_out.labels)
        thresholds = [
            compute_threshold(precision, probabilities[held_out.labels == label])
            for label in range(class_count)
        ]
        return scaling.model_copy(update={"thresholds": np.array(thresholds)})

    @classmethod
    def create_identity(cls, class_count: int) -> "Calibration":
        """Create a calibration that leaves scores unchanged, for use without labels."""
        ones = np.ones(class_count)
        return cls(intercepts=0 * ones, slopes=ones, thresholds=_UNCALIBRATED_THRESHOLD * ones)

    def calibrate_scores(self, scores: np.ndarray, labels: np.ndarray) -> np.ndarray:
        """Convert (N,) `scores` of the classes `labels` to probabilities."""
        return sigmoid(self.intercepts[labels] + self.slopes[labels] * logit(scores))


def compute_threshold(precision: float, probabilities: np.ndarray) -> float:
    """Return the lowest threshold above which one class's regions have an expected precision of `precision`.

    It is at least `precision / 2`, so that confident regions cannot compensate for improbable ones. With too
    few regions to average over, it is `precision` itself.
    """
    descending = np.sort(probabilities[probabilities >= precision / 2])[::-1]
    accepted_count = int((descending.cumsum() >= precision * np.arange(1, len(descending) + 1)).sum())
    if accepted_count < _MIN_ACCEPTED_COUNT:
        return precision
    if accepted_count == len(descending):
        return precision / 2
    return min(float(descending[accepted_count - 1]), precision)
