"""DETR's set prediction loss, with soft labels and ignored regions.

All boxes in this module are (center x, center y, width, height), normalized by the image size.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import torch
from mmdet.structures import DetDataSample
from mmdet.structures.bbox import bbox_cxcywh_to_xyxy, bbox_overlaps, bbox_xyxy_to_cxcywh
from mmengine.structures import InstanceData
from torch import Tensor
from torch.nn import functional

from docengine.detectors.models.class_losses import ClassLoss, build_soft_targets

type QueryMatch = tuple[Tensor, Tensor]
"""The indices of a page's matched queries, and the indices of their regions."""

_MIN_IGNORED_FRACTION = 0.5
"""An unmatched query is ignored if an ignored region covers at least this fraction of its box."""
_PIXEL_SCALE = 1000
"""Boxes are scaled by this for MMDetection's IoU, whose epsilon assumes pixel coordinates."""


@dataclass(frozen=True)
class QueryTargets:
    """The ground truth of one page."""

    boxes: Tensor
    """(N, 4)"""
    labels: Tensor
    """(N,)"""
    class_targets: Tensor
    """(N, classes) soft targets."""
    ignored_boxes: Tensor
    """(M, 4)"""

    @classmethod
    def from_sample(cls, sample: DetDataSample, shape: Sequence[float], class_count: int) -> "QueryTargets":
        """Convert the instances of `sample`, normalizing their boxes by the (height, width) in `shape`."""
        instances = sample.gt_instances
        size = instances.bboxes.new_tensor([shape[1], shape[0]] * 2)
        return cls(
            bbox_xyxy_to_cxcywh(instances.bboxes / size),
            instances.labels,
            build_soft_targets(instances.labels, instances.weights, class_count),
            bbox_xyxy_to_cxcywh(sample.ignored_instances.bboxes / size),
        )


@dataclass(frozen=True)
class QueryOutputs:
    """The predictions of one layer's queries. Slicing selects queries."""

    logits: Tensor
    """(B, Q, classes). An extra column, if present, always has target 0."""
    boxes: Tensor
    """(B, Q, 4)"""

    def __getitem__(self, queries: slice) -> "QueryOutputs":
        return QueryOutputs(self.logits[:, queries], self.boxes[:, queries])


@dataclass(frozen=True)
class MatchedQueries:
    """One layer's predictions, with their assignment to the regions of each page."""

    outputs: QueryOutputs
    matches: list[QueryMatch]

    @property
    def region_count(self) -> int:
        """The loss normalizer: the number of matches in the batch, or 1 if there are none."""
        return max(1, sum(len(query_indices) for query_indices, _ in self.matches))


@dataclass(frozen=True)
class SetLoss:
    """Hungarian matching, and the weighted class, L1 and GIoU losses of the matches."""

    assigner: Any
    """MMDetection's `HungarianAssigner`."""
    class_loss: ClassLoss
    class_weight: float
    l1_weight: float
    giou_weight: float

    def match_queries(
        self,
        outputs: QueryOutputs,
        targets: Sequence[QueryTargets],
        masks: Mapping[int, tuple[Tensor, Tensor]] | None = None,
    ) -> MatchedQueries:
        """Assign the queries of each page to its regions.

        `masks` maps a page index to (Q, P) mask logits and (N, P) mask targets at the same P points.
        """
        matches = []
        for page_index, target in enumerate(targets):
            # SciPy rejects NaN costs, which would preempt the clearer error for a diverged loss.
            logits = outputs.logits[page_index].detach().nan_to_num()
            boxes = outputs.boxes[page_index].detach().nan_to_num()
            predictions = InstanceData(scores=logits, bboxes=_to_scaled_xyxy(boxes))
            ground_truth = InstanceData(labels=target.labels, bboxes=_to_scaled_xyxy(target.boxes))
            if masks and page_index in masks:
                mask_logits, ground_truth.masks = masks[page_index]
                predictions.masks = mask_logits.nan_to_num(0, 0, 0)
            metadata = {"img_shape": (_PIXEL_SCALE, _PIXEL_SCALE)}
            assignments = self.assigner.assign(predictions, ground_truth, metadata).gt_inds  # 0 is unmatched
            query_indices = assignments.nonzero()[:, 0]
            matches.append((query_indices, assignments[query_indices] - 1))
        return MatchedQueries(outputs, matches)

    def __call__(
        self, layers: Sequence[MatchedQueries], targets: Sequence[QueryTargets]
    ) -> dict[str, Tensor]:
        """Return the weighted losses summed over `layers`.

        Each process normalizes by its local region count, which avoids a synchronization.
        """
        losses: Any = sum(self._compute_losses(matched, targets) for matched in layers)
        class_loss, l1_loss, giou_loss = losses
        return {
            "loss_cls": self.class_weight * class_loss,
            "loss_bbox": self.l1_weight * l1_loss,
            "loss_iou": self.giou_weight * giou_loss,
        }

    def _compute_losses(self, matched: MatchedQueries, targets: Sequence[QueryTargets]) -> Tensor:
        logits, boxes = matched.outputs.logits, matched.outputs.boxes
        class_targets, box_targets = torch.zeros_like(logits), torch.zeros_like(boxes)
        is_matched = logits.new_zeros(logits.shape[:2], dtype=torch.bool)
        is_ignored = torch.zeros_like(is_matched)
        for page_index, (match, target) in enumerate(zip(matched.matches, targets, strict=True)):
            query_indices, region_indices = match
            class_count = target.class_targets.size(1)
            class_targets[page_index, query_indices, :class_count] = target.class_targets[region_indices]
            box_targets[page_index, query_indices] = target.boxes[region_indices]
            is_matched[page_index, query_indices] = True
            is_ignored[page_index] = is_in_ignored_region(boxes[page_index], target)
        is_supervised = is_matched | ~is_ignored
        ious = _compute_paired_overlaps(boxes.detach()[is_supervised], box_targets[is_supervised], "iou")
        matched_boxes, matched_targets = boxes[is_matched], box_targets[is_matched]
        losses = [
            self.class_loss(logits[is_supervised], class_targets[is_supervised], ious),
            functional.l1_loss(matched_boxes, matched_targets, reduction="sum"),
            (1 - _compute_paired_overlaps(matched_boxes, matched_targets, "giou")).sum(),
        ]
        return torch.stack(losses) / matched.region_count


def is_in_ignored_region(boxes: Tensor, target: QueryTargets) -> Tensor:
    """Return a (Q,) mask of the (Q, 4) `boxes` that are at least half covered by one ignored region."""
    fractions = bbox_overlaps(
        _to_scaled_xyxy(boxes.detach()), _to_scaled_xyxy(target.ignored_boxes), mode="iof"
    )
    return (fractions >= _MIN_IGNORED_FRACTION).any(dim=1)


def build_denoising_matches(targets: Sequence[QueryTargets], group_count: int) -> list[QueryMatch]:
    """Return each page's fixed assignment of positive denoising queries to regions.

    A group holds the positive and then the negative queries, each padded to the batch's maximum region count.
    """
    group_size = 2 * max(len(target.labels) for target in targets)
    matches = []
    for target in targets:
        region_indices = torch.arange(len(target.labels), device=target.labels.device)
        group_starts = group_size * torch.arange(group_count, device=target.labels.device)
        matches.append(
            ((group_starts[:, None] + region_indices).flatten(), region_indices.repeat(group_count))
        )
    return matches


def attach_query_features(
    samples: Sequence[DetDataSample],
    features: Tensor,
    matched: MatchedQueries,
    targets: Sequence[QueryTargets],
) -> None:
    """Set each sample's `gt_instances.features` from the (B, Q, D) `features`, for the consistency loss.

    A region takes the feature of its matched query or, if there are too few queries, of the nearest one.
    """
    for page_index, (match, target) in enumerate(zip(matched.matches, targets, strict=True)):
        query_indices, region_indices = match
        query_by_region = torch.cdist(target.boxes, matched.outputs.boxes[page_index].detach(), p=1).argmin(
            dim=1
        )
        query_by_region[region_indices] = query_indices
        samples[page_index].gt_instances.features = features[page_index, query_by_region]


def _to_scaled_xyxy(boxes: Tensor) -> Tensor:
    return bbox_cxcywh_to_xyxy(boxes) * _PIXEL_SCALE


def _compute_paired_overlaps(boxes: Tensor, other_boxes: Tensor, mode: str) -> Tensor:
    return bbox_overlaps(_to_scaled_xyxy(boxes), _to_scaled_xyxy(other_boxes), mode=mode, is_aligned=True)
