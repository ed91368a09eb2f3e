"""RTMDet's head and classification loss, extended with soft labels and ignored regions."""

from typing import Any

from mmdet.models.dense_heads import RTMDetSepBNHead
from mmdet.models.losses import QualityFocalLoss
from mmdet.registry import MODELS
from mmengine.structures import InstanceData
from torch import Tensor

from docengine.detectors.capabilities import DetectorCapabilities
from docengine.detectors.models.class_losses import build_soft_targets


@MODELS.register_module()
class SoftRTMDetHead(DetectorCapabilities, RTMDetSepBNHead):
    """A head that gives each anchor point its label's weight, or 0 inside an ignored region.

    It requires `SoftQualityFocalLoss` as its `loss_cls`.
    """

    supports_ignore_regions = True

    def _get_targets_single(
        self,
        cls_scores: Tensor,
        bbox_preds: Tensor,
        flat_anchors: Tensor,
        valid_flags: Tensor,
        gt_instances: InstanceData,
        img_meta: dict,
        ignored_instances: InstanceData,
        **options: Any,
    ) -> tuple:
        targets = super()._get_targets_single(
            cls_scores, bbox_preds, flat_anchors, valid_flags, gt_instances, img_meta, **options
        )
        _, labels, weights, _, _, sampling_result = targets
        points, boxes = flat_anchors[:, None, :2], ignored_instances.bboxes
        weights[((boxes[:, :2] <= points) & (points <= boxes[:, 2:])).all(dim=2).any(dim=1)] = 0
        weights[labels < self.num_classes] = gt_instances.weights[sampling_result.pos_assigned_gt_inds]
        return targets


@MODELS.register_module()
class SoftQualityFocalLoss(QualityFocalLoss):
    """The quality focal loss, with each point's weight interpreted as the weight of a soft label."""

    def forward(
        self, logits: Tensor, target: tuple[Tensor, Tensor], weights: Tensor, **options: Any
    ) -> Tensor:
        """Return the loss of (N, classes) `logits`, given the (N,) labels and IoUs in `target`."""
        labels, ious = target
        class_count = logits.size(1)
        # A background point has IoU 0, so the class that its label is clamped to has no effect.
        scores = build_soft_targets(labels.clamp(max=class_count - 1), weights, class_count) * ious[:, None]
        return super().forward(logits, scores, (weights > 0).float(), **options)
