"""Per-page, per-class acquisition scores, computed from the fused candidates."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np

MIN_CANDIDATE_PROBABILITY = 0.03
"""Candidates below this probability are numerous and uninformative."""
_MIN_MEAN_SCORE = 0.2
"""Floor of a source's mean score for a class. Without it, a source that rarely detects the class (an LLM
and pictures) would count as disagreeing on every miss."""


@dataclass(frozen=True)
class AcquisitionScores:
    """The components of the acquisition function. Each array has shape (pages, classes)."""

    labelled_page_counts: Mapping[str, int]
    """For each class, the number of labelled pages that contain it."""
    uncertainty: np.ndarray
    """The sum of 4p(1 - p) over the candidates, so a candidate with p = 0.5 contributes 1."""
    disagreement: np.ndarray
    """A probable region that one source detects at its mean score and another misses contributes 1."""
    presence: np.ndarray
    """The probability that the page contains the class."""

    @classmethod
    def from_candidates(
        cls,
        page_indices: np.ndarray,
        labels: np.ndarray,
        probabilities: np.ndarray,
        source_scores: np.ndarray,
        page_count: int,
        labelled_page_counts: Mapping[str, int],
    ) -> "AcquisitionScores":
        """Aggregate N fused candidates by page and class.

        `page_indices`, `labels` and `probabilities` have shape (N,). `source_scores` has shape
        (N, sources), with NaN where the source did not detect the candidate.
        """
        class_count = len(labelled_page_counts)

        def sum_by_page_and_class(values: np.ndarray) -> np.ndarray:
            sums = np.bincount(page_indices * class_count + labels, values, page_count * class_count)
            return sums.reshape(page_count, class_count)

        gaps = _compute_score_gaps(page_indices, labels, probabilities, source_scores, page_count)
        absence = np.exp(sum_by_page_and_class(np.log1p(-probabilities.clip(max=0.99))))
        return cls(
            labelled_page_counts,
            uncertainty=sum_by_page_and_class(4 * probabilities * (1 - probabilities)),
            disagreement=sum_by_page_and_class(gaps * probabilities),
            presence=1 - absence,
        )

    def __getitem__(self, indices: list[int]) -> "AcquisitionScores":
        return AcquisitionScores(
            self.labelled_page_counts,
            self.uncertainty[indices],
            self.disagreement[indices],
            self.presence[indices],
        )

    def compute_class_weights(self, selected: Sequence[int] = ()) -> np.ndarray:
        """Return (classes,) inverse class frequencies in (0, 1], counting `selected` pages as labelled."""
        expected_counts = self.presence[list(selected)].sum(axis=0)
        return 1 / (np.add(list(self.labelled_page_counts.values()), expected_counts) + 1)

    def compute_page_scores(self, selected: Sequence[int] = ()) -> np.ndarray:
        """Return each page's acquisition score, with shape (pages,), given the `selected` pages.

        The square root favours uncertainty that is spread over several classes.
        """
        class_scores = np.sqrt(self.uncertainty + self.disagreement) + self.presence / 4
        return class_scores @ self.compute_class_weights(selected)


def _compute_score_gaps(
    page_indices: np.ndarray,
    labels: np.ndarray,
    probabilities: np.ndarray,
    source_scores: np.ndarray,
    page_count: int,
) -> np.ndarray:
    """Return the range of each candidate's relative score deficits over the sources, in [0, 1].

    The sources' scales differ, so each score is compared with that source's mean score for the class.
    """
    max_deficits, min_deficits = np.zeros(len(page_indices)), np.ones(len(page_indices))
    for column in source_scores.T:
        # The LLM is queried on a subset of the pages.
        is_processed = (np.bincount(page_indices, ~np.isnan(column), page_count) > 0)[page_indices]
        scores, weights = np.nan_to_num(column), probabilities**2 * is_processed
        means = (np.bincount(labels, scores * weights) / (np.bincount(labels, weights) + 1e-9))[labels]
        deficits = ((means - scores) / np.maximum(means, _MIN_MEAN_SCORE)).clip(0, 1)
        max_deficits = np.where(is_processed, np.maximum(max_deficits, deficits), max_deficits)
        min_deficits = np.where(is_processed, np.minimum(min_deficits, deficits), min_deficits)
    return (max_deficits - min_deficits).clip(min=0)
