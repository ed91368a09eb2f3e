"""Adapters for the outputs and losses of each supported detector family in transformers."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

from mmdet.registry import TASK_UTILS
from torch import Tensor, nn

from docengine.detectors.models.class_losses import compute_cross_entropy_loss, compute_varifocal_loss
from docengine.detectors.models.dino.set_loss import MatchedQueries, QueryOutputs, QueryTargets, SetLoss


@dataclass(frozen=True)
class DecoderOutputs:
    """The result of a forward pass, in a form common to all families."""

    layers: list[QueryOutputs]
    """The predictions of each decoder layer, first to last."""
    raw_outputs: Any
    """The output object of the transformers model."""
    proposals: QueryOutputs | None = None
    """The encoder's predictions, if it makes any."""
    denoising_query_count: int = 0
    """The denoising queries precede the matching queries in each of `layers`."""
    denoising_group_count: int = 0


class DetrFamily:
    """The adapter for DETR, and the base class of the other adapters."""

    has_softmax = True
    excludes_padding = True
    """Whether boxes are normalized by the size of the unpadded image, rather than of the padded batch."""

    def run_decoder(self, model: nn.Module, inputs: dict, labels: list[dict] | None) -> DecoderOutputs:
        """Run `model` on `inputs`. Families with denoising build their denoising queries from `labels`."""
        outputs = model.model(**inputs)
        layers = [
            QueryOutputs(model.class_labels_classifier(queries), model.bbox_predictor(queries).sigmoid())
            for queries in outputs.intermediate_hidden_states
        ]
        return DecoderOutputs(layers, outputs)

    def build_set_loss(self, config: Any) -> SetLoss:
        """Build the set loss from the costs and weights in the transformers `config`."""
        class_cost = {"type": "ClassificationCost", "weight": config.class_cost}
        return SetLoss(
            _build_assigner(class_cost, config.bbox_cost, config.giou_cost),
            partial(compute_cross_entropy_loss, background_weight=config.eos_coefficient),
            1.0,
            config.bbox_loss_coefficient,
            config.giou_loss_coefficient,
        )

    def compute_auxiliary_losses(
        self,
        config: Any,
        decoded: DecoderOutputs,
        queries: slice,
        layers: Sequence[MatchedQueries],
        targets: Sequence[QueryTargets],
    ) -> list[Tensor]:
        """Return the losses other than the set loss, for the decoder `layers` restricted to `queries`."""
        return []


class RtDetrFamily(DetrFamily):
    """The adapter for RT-DETR and RT-DETRv2."""

    has_softmax = False
    excludes_padding = False

    def run_decoder(self, model: nn.Module, inputs: dict, labels: list[dict] | None) -> DecoderOutputs:
        """Run `model` on `inputs`, with denoising queries if `labels` are given."""
        outputs = model.model(**inputs, labels=labels)
        logits, boxes = outputs.intermediate_logits.unbind(1), outputs.intermediate_reference_points.unbind(1)
        denoising = outputs.denoising_meta_values
        return DecoderOutputs(
            [QueryOutputs(*layer) for layer in zip(logits, boxes, strict=True)],
            outputs,
            QueryOutputs(outputs.enc_topk_logits, outputs.enc_topk_bboxes),
            *((denoising["dn_num_split"][0], denoising["dn_num_group"]) if denoising else ()),
        )

    def build_set_loss(self, config: Any) -> SetLoss:
        """Build the set loss with a focal matching cost and the varifocal class loss."""
        class_cost = {"type": "FocalLossCost", "weight": config.matcher_class_cost}
        class_cost |= {"alpha": config.matcher_alpha, "gamma": config.matcher_gamma}
        return SetLoss(
            _build_assigner(class_cost, config.matcher_bbox_cost, config.matcher_giou_cost),
            partial(compute_varifocal_loss, alpha=config.focal_loss_alpha, gamma=config.focal_loss_gamma),
            config.weight_loss_vfl,
            config.weight_loss_bbox,
            config.weight_loss_giou,
        )


class DFineFamily(RtDetrFamily):
    """The adapter for D-FINE."""

    def compute_auxiliary_losses(
        self,
        config: Any,
        decoded: DecoderOutputs,
        queries: slice,
        layers: Sequence[MatchedQueries],
        targets: Sequence[QueryTargets],
    ) -> list[Tensor]:
        """Return the losses of each edge's distribution, against the ground truth and the last layer's."""
        from transformers.loss.loss_d_fine import DFineLoss

        edge_logits = decoded.raw_outputs.intermediate_predicted_corners[:, :, queries]
        criterion = DFineLoss(config).to(edge_logits.device)
        box_targets = [{"boxes": target.boxes} for target in targets]
        losses = []
        # The first layer regresses boxes directly, so it has no edge distributions.
        for index, matched in enumerate(layers[1:]):
            outputs = {
                "pred_boxes": matched.outputs.boxes.clamp(0, 1),
                "pred_corners": edge_logits[:, index],
                "ref_points": decoded.raw_outputs.initial_reference_points[:, index, queries],
                "teacher_corners": edge_logits[:, -1],
                "teacher_logits": layers[-1].outputs.logits.detach(),
            }
            layer_losses = criterion.loss_local(outputs, box_targets, matched.matches, matched.region_count)
            losses += [criterion.weight_dict[name] * loss for name, loss in layer_losses.items()]
        return losses


FAMILIES = {
    "detr": DetrFamily(),
    "rt_detr": RtDetrFamily(),
    "rt_detr_v2": RtDetrFamily(),
    "d_fine": DFineFamily(),
}
"""The adapter for each transformers `model_type`."""


def _build_assigner(class_cost: dict, l1_weight: float, giou_weight: float) -> Any:
    costs = [
        class_cost,
        {"type": "BBoxL1Cost", "weight": l1_weight, "box_format": "xywh"},
        {"type": "IoUCost", "weight": giou_weight, "iou_mode": "giou"},
    ]
    return TASK_UTILS.build({"type": "HungarianAssigner", "match_costs": costs})
