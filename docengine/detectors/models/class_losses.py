"""Soft classification targets, and the DETR family's classification losses for them.

Each loss takes (queries, classes) logits and targets, and the (queries,) IoUs with the matched regions. The
targets of an unmatched query are all 0. With hard targets each equals the published loss, and with soft
targets its minimum is where the scores equal the targets. Each returns a sum over the queries, which the
caller divides by the number of regions.
"""

from collections.abc import Callable

import torch
from torch import Tensor
from torch.nn import functional

type ClassLoss = Callable[[Tensor, Tensor, Tensor], Tensor]


def build_soft_targets(labels: Tensor, weights: Tensor, class_count: int) -> Tensor:
    """Return (N, `class_count`) targets: each label gets its weight, plus (1 − weight) spread uniformly."""
    return functional.one_hot(labels, class_count) * weights[:, None] + ((1 - weights) / class_count)[:, None]


def compute_focal_loss(logits: Tensor, targets: Tensor, ious: Tensor, alpha: float, gamma: float) -> Tensor:
    """Compute the focal loss. MMDetection's has its minimum at a score of 0.96 for a target of 0.8."""
    weights = (alpha * targets + (1 - alpha) * (1 - targets)) * (targets - logits.sigmoid()).abs() ** gamma
    return (weights * functional.binary_cross_entropy_with_logits(logits, targets, reduction="none")).sum()


def compute_varifocal_loss(
    logits: Tensor, targets: Tensor, ious: Tensor, alpha: float, gamma: float
) -> Tensor:
    """Compute the varifocal loss of RT-DETR and D-FINE, which trains the score to predict the IoU."""
    target_scores = targets * ious[:, None]
    weights = alpha * logits.detach().sigmoid() ** gamma * (1 - targets) + target_scores
    return functional.binary_cross_entropy_with_logits(logits, target_scores, weights, reduction="sum")


def compute_cross_entropy_loss(
    logits: Tensor, targets: Tensor, ious: Tensor, background_weight: float
) -> Tensor:
    """Compute DETR's weighted mean cross-entropy times the match count. The last class is the background."""
    is_matched = targets.sum(dim=1) > 0
    targets = torch.cat([targets[:, :-1], ~is_matched[:, None]], dim=1)
    weights = torch.where(is_matched, 1.0, background_weight)
    mean = weights @ functional.cross_entropy(logits, targets, reduction="none") / weights.sum().clamp(min=1)
    return mean * is_matched.sum().clamp(min=1)
