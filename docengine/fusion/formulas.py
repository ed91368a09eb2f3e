"""The formulas of "LLM-Guided Probabilistic Fusion for Label-Efficient Document Layout Analysis"."""

import math

import numpy as np

from docengine.geometry.boxes import compute_iou
from docengine.geometry.greedy import greedy_match
from docengine.geometry.regions import Regions

BOX_WEIGHT = 0.6
"""The teacher's weight in the box of the fixed fusion."""
LOGIT_WEIGHT = 0.7
"""The teacher's weight in the logit of the fixed fusion."""
LABEL_SMOOTHING = 0.2
MATCH_IOU = 0.5
"""The paper specifies neither this threshold nor which classes are compatible."""
_GATE_SIGNAL_DIMENSION = 3


def match_regions(teacher: Regions, prior: Regions, compatible: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the teacher's and the prior's indices of one-to-one matches.

    Pairs of the same class have priority, then those with the highest IoU times summed score.
    `compatible` is (classes, classes) bool, indexed by the teacher's class and then the prior's.
    """
    iou = compute_iou(teacher.boxes, prior.boxes)
    rows, columns = np.nonzero((iou >= MATCH_IOU) & compatible[teacher.labels][:, prior.labels])
    priorities = iou[rows, columns] * (teacher.scores[rows] + prior.scores[columns])
    order = np.lexsort((-priorities, teacher.labels[rows] != prior.labels[columns]))
    return greedy_match(rows[order], columns[order])


def fuse_boxes(teacher: np.ndarray, prior: np.ndarray, teacher_weights: np.ndarray) -> np.ndarray:
    """Return the weighted mean of two (N, 4) box arrays, given (N,) `teacher_weights`."""
    return teacher_weights[:, None] * teacher + (1 - teacher_weights[:, None]) * prior


def compute_prior_variance(text_quality: np.ndarray, spatial_quality: np.ndarray) -> np.ndarray:
    """Return 1 / (Q_text · Q_spatial)."""
    return 1 / (text_quality * spatial_quality)


def compute_inverse_variance_weight(teacher_variance: np.ndarray, prior_variance: np.ndarray) -> np.ndarray:
    """Return the teacher's weight in the minimum-variance estimate."""
    return (1 / teacher_variance) / (1 / teacher_variance + 1 / prior_variance)


def compute_complementarity_dimension(lipschitz_bound: float, example_count: int) -> float:
    """Return k = dim(ξ) · log(1 + L·B·√n), where `lipschitz_bound` is L·B."""
    return _GATE_SIGNAL_DIMENSION * math.log1p(lipschitz_bound * math.sqrt(example_count))


def compute_generalization_term(dimension: float, example_count: int) -> float:
    """Return √(k / n)."""
    return math.sqrt(dimension / example_count)
