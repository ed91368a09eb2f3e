"""Training examples and their sampling probabilities."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from docengine.detectors.words import NO_WORDS
from docengine.geometry.regions import Regions
from docengine.structures.page import Page

MIN_GROUND_TRUTH_FRACTION = 0.3
"""The minimum total sampling probability of the ground-truth pages, regardless of the pool's size."""

_RARE_CLASS_FREQUENCY = 0.3
"""A class is rare if it occurs on a smaller fraction of the pages."""


@dataclass(frozen=True)
class TrainingExample:
    """A page with its ground-truth labels or pseudo-labels."""

    page: Page
    regions: Regions
    """In the table frame."""
    weights: np.ndarray | None = None
    """(N,) in [0, 1]. Below 1 is a soft label. 0 is an ignore region: neither foreground nor background."""
    is_ground_truth: bool = True
    """False for a pseudo-labelled page."""
    words: Regions = NO_WORDS
    """In the table frame. Required by models with text input and by the cross-modal consistency loss."""

    @property
    def loss_weights(self) -> np.ndarray:
        """(N,) `weights`, or ones if it is None."""
        return np.ones(len(self.regions)) if self.weights is None else self.weights


def compute_sampling_probabilities(examples: Sequence[TrainingExample], class_count: int) -> np.ndarray:
    """Return the (N,) sampling probabilities, with LVIS repeat factors for pages that have rare classes."""
    has_class = _compute_class_presence(examples, class_count)
    class_frequencies = has_class.mean(axis=0).clip(min=_RARE_CLASS_FREQUENCY / 16)
    repeat_factors = np.sqrt(_RARE_CLASS_FREQUENCY / class_frequencies)
    probabilities = (has_class * repeat_factors).max(axis=1, initial=1.0)
    probabilities /= probabilities.sum()
    is_ground_truth = np.array([example.is_ground_truth for example in examples])
    ground_truth_fraction = probabilities[is_ground_truth].sum()
    if 0 < ground_truth_fraction < MIN_GROUND_TRUTH_FRACTION:
        probabilities *= np.where(
            is_ground_truth,
            MIN_GROUND_TRUTH_FRACTION / ground_truth_fraction,
            (1 - MIN_GROUND_TRUTH_FRACTION) / (1 - ground_truth_fraction),
        )
    return probabilities


def find_rare_classes(examples: Sequence[TrainingExample], class_count: int) -> np.ndarray:
    """Return a (class_count,) mask of the classes on less than `_RARE_CLASS_FREQUENCY` of the pages."""
    return _compute_class_presence(examples, class_count).sum(axis=0) < _RARE_CLASS_FREQUENCY * len(examples)


def _compute_class_presence(examples: Sequence[TrainingExample], class_count: int) -> np.ndarray:
    """Return an (N, class_count) mask of the classes that have a supervised region in each example."""
    has_class = np.zeros((len(examples), class_count), bool)
    for row, example in zip(has_class, examples, strict=True):
        row[example.regions.labels[example.loss_weights > 0]] = True
    return has_class
