"""The class, box and mask heads, which apply to the encoder's selected queries and to every decoder layer."""

import copy
from dataclasses import dataclass, fields, replace
from typing import Any

import torch
from mmdet.models.layers import MLP
from mmdet.models.task_modules.assigners import CrossEntropyLossCost, DiceCost
from mmdet.registry import MODELS
from mmdet.structures import DetDataSample
from mmdet.structures.bbox import bbox_cxcywh_to_xyxy
from mmengine.structures import InstanceData
from torch import Tensor

from docengine.detectors.models.dino.model import SoftDINOHead
from docengine.detectors.models.dino.set_loss import (
    MatchedQueries,
    QueryOutputs,
    QueryTargets,
    SetLoss,
    attach_query_features,
    build_denoising_matches,
    is_in_ignored_region,
)
from docengine.detectors.models.swindocseg.contrast import UNMATCHED, HighLevelContrast, LowLevelContrast
from docengine.detectors.models.swindocseg.masks import (
    PageMasks,
    binarize_masks,
    compute_mask_logits,
    compute_mask_weight_factor,
    crop_padding,
)


@dataclass(frozen=True)
class LossOptions:
    """The loss keys of the head's config, which `configs/swindocseg-large.py` documents."""

    low_level_contrast: bool
    high_level_contrast: bool
    contrastive_denoising: bool
    mask_denoising: bool
    mask_matching: bool
    decaying_mask_weight: bool
    temperature: float
    contrast_weight: float
    mask_weight: float
    dice_weight: float
    first_mask_factor: float
    mask_points: int

    def __post_init__(self) -> None:
        for name in ("temperature", "mask_points"):
            if (value := getattr(self, name)) <= 0:
                raise ValueError(f"{name} must be greater than 0, but is {value}")
        for name in ("contrast_weight", "mask_weight", "dice_weight", "first_mask_factor"):
            if (value := getattr(self, name)) < 0:
                raise ValueError(f"{name} must be at least 0, but is {value}")


@MODELS.register_module()
class SwinDocSegHead(SoftDINOHead):
    """DINO's head with a mask branch and contrastive losses. `outlines` enables mask prediction."""

    is_adapting = False
    """Whether the initial weights are from another domain."""

    def __init__(self, mask_dims: int, outlines: bool, **options: Any) -> None:
        loss_options = LossOptions(**{field.name: options.pop(field.name) for field in fields(LossOptions)})
        super().__init__(**options)
        self.loss_options = loss_options
        self.mask_dims = mask_dims
        self.predicts_masks = outlines
        self.mask_branch = MLP(self.embed_dims, self.embed_dims, mask_dims, 3)
        # These are built even when disabled, so that the state dict does not depend on `loss_options`.
        self.low_level_contrast = LowLevelContrast(self.embed_dims, mask_dims)
        self.high_level_contrast = HighLevelContrast(self.embed_dims, self.num_classes)

    def set_domain_adaptation(self, is_adapting: bool) -> None:
        """Record `is_adapting`, on which `decaying_mask_weight` depends."""
        self.is_adapting = is_adapting

    def loss(  # type: ignore[override]
        self,
        hidden_states: Tensor,
        references: list[Tensor],
        proposals: QueryOutputs,
        proposal_features: Tensor,
        pixel_embeddings: Tensor,
        dn_meta: dict[str, int] | None,
        batch_data_samples: list[DetDataSample],
    ) -> dict[str, Tensor]:
        """Return the set, mask and contrastive losses.

        `hidden_states` is (layers, B, queries, D), `proposal_features` (B, Q, D), and `pixel_embeddings`
        (B, `mask_dims`, H / 4, W / 4).
        """
        options, samples = self.loss_options, batch_data_samples
        targets = [QueryTargets.from_sample(sample, sample.img_shape, self.num_classes) for sample in samples]
        page_masks = {
            index: PageMasks.from_instances(pixel_embeddings[index], sample.gt_instances, options.mask_points)
            for index, sample in enumerate(samples)
            if len(sample.gt_instances)
        }
        factor = 1.0
        if self.is_adapting and options.decaying_mask_weight:
            factor = compute_mask_weight_factor(samples[0].training_progress, options.first_mask_factor)
        mask_weight, dice_weight = factor * options.mask_weight, factor * options.dice_weight
        set_loss = (
            self._build_hybrid_set_loss(mask_weight, dice_weight)
            if options.mask_matching
            else self.build_set_loss()
        )

        def match_layer(outputs: QueryOutputs, embeddings: Tensor) -> tuple[MatchedQueries, Tensor]:
            matching_masks = {
                index: masks.compute_matching_inputs(embeddings[index])
                for index, masks in page_masks.items()
                if options.mask_matching
            }
            return set_loss.match_queries(outputs, targets, matching_masks), embeddings

        layers = [QueryOutputs(*outputs) for outputs in zip(*self(hidden_states, references), strict=True)]
        decoded = list(zip(layers, self.mask_branch(hidden_states), strict=True))
        # The denoising queries precede the matching queries.
        denoising_count = dn_meta["num_denoising_queries"] if dn_meta else 0
        matched_layers = [match_layer(proposals, self.mask_branch(proposal_features))]
        matched_layers += [
            match_layer(layer[denoising_count:], embeddings[:, denoising_count:])
            for layer, embeddings in decoded
        ]
        matched_proposals, matched_last_layer = matched_layers[0][0], matched_layers[-1][0]
        attach_query_features(samples, hidden_states[-1][:, denoising_count:], matched_last_layer, targets)
        denoising_matches = (
            build_denoising_matches(targets, dn_meta["num_denoising_groups"]) if dn_meta else []
        )
        denoised_layers = [
            (MatchedQueries(layer[:denoising_count], denoising_matches), embeddings)
            for layer, embeddings in decoded
            if denoising_count
        ]

        mask_loss, dice_loss = pixel_embeddings.new_zeros(2) + sum(
            masks.compute_losses(embeddings[index, matched.matches[index][0]], matched.matches[index][1])
            / matched.region_count
            for matched, embeddings in matched_layers + (denoised_layers if options.mask_denoising else [])
            for index, masks in page_masks.items()
        )
        losses = set_loss([matched for matched, _ in matched_layers + denoised_layers], targets)
        losses |= {"loss_mask": mask_weight * mask_loss, "loss_dice": dice_weight * dice_loss}
        if page_masks:
            losses |= self._compute_contrastive_losses(
                proposal_features, matched_proposals, targets, page_masks
            )
        return losses

    def _build_hybrid_set_loss(self, mask_weight: float, dice_weight: float) -> SetLoss:
        """Build a set loss whose matching cost includes the masks, in addition to the classes and boxes."""
        assigner = copy.copy(self.assigner)
        assigner.match_costs = [
            *assigner.match_costs,
            CrossEntropyLossCost(weight=mask_weight),
            DiceCost(pred_act=True, eps=1.0, weight=dice_weight),
        ]
        return replace(self.build_set_loss(), assigner=assigner)

    def _compute_contrastive_losses(
        self,
        features: Tensor,
        matched: MatchedQueries,
        targets: list[QueryTargets],
        page_masks: dict[int, PageMasks],
    ) -> dict[str, Tensor]:
        """Compute the losses over the batch, except for queries in ignored regions, of unknown class."""
        labels = torch.full(features.shape[:2], UNMATCHED, device=features.device)
        keep_mask = torch.zeros_like(labels, dtype=torch.bool)
        for index, ((query_indices, region_indices), target) in enumerate(
            zip(matched.matches, targets, strict=True)
        ):
            labels[index, query_indices] = target.labels[region_indices]
            is_ignored = is_in_ignored_region(matched.outputs.boxes[index], target)
            keep_mask[index] = (labels[index] != UNMATCHED) | ~is_ignored
        features, labels = features[keep_mask], labels[keep_mask]
        options, losses = self.loss_options, {}
        if options.low_level_contrast:
            region_features = torch.cat([masks.region_features for masks in page_masks.values()])
            region_labels = torch.cat([target.labels for target in targets])
            losses["loss_low"] = self.low_level_contrast(
                features, labels, region_features, region_labels, options.temperature
            )
        if options.high_level_contrast:
            losses["loss_high"] = self.high_level_contrast(features, labels, options.temperature)
        return {name: options.contrast_weight * loss for name, loss in losses.items()}

    def predict(
        self,
        hidden_states: Tensor,
        references: list[Tensor],
        batch_data_samples: list[DetDataSample],
        rescale: bool = True,
        pixel_embeddings: Tensor | None = None,
    ) -> list[InstanceData]:
        """Return each page's top detections, with masks if `pixel_embeddings` is given.

        Coordinates are in the pixels of the original image if `rescale`, else of the input image.
        """
        logits, boxes = (outputs[-1] for outputs in self(hidden_states, references))
        predictions = []
        for index, sample in enumerate(batch_data_samples):
            height, width = sample.ori_shape if rescale else sample.img_shape
            detection_count = min(self.test_cfg["max_per_img"], logits[index].numel())
            scores, top_indices = logits[index].sigmoid().flatten().topk(detection_count)
            query_indices = top_indices // self.num_classes
            size = boxes.new_tensor([width, height] * 2)
            pixel_boxes = bbox_cxcywh_to_xyxy(boxes[index, query_indices]).clamp(0, 1) * size
            instances = InstanceData(bboxes=pixel_boxes, labels=top_indices % self.num_classes, scores=scores)
            if pixel_embeddings is not None:
                embeddings = self.mask_branch(hidden_states[-1, index, query_indices])
                mask_logits = compute_mask_logits(
                    embeddings, crop_padding(pixel_embeddings[index], sample.img_shape)
                )
                instances.masks = binarize_masks(mask_logits, pixel_boxes, (height, width))
            predictions.append(instances)
        return predictions
