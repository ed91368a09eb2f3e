"""The dense model as an MMDetection detector: its heads, losses and prediction."""

from collections.abc import Mapping, Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import replace

import numpy as np
import torch
from mmdet.models.detectors import BaseDetector
from mmdet.registry import MODELS
from mmdet.structures import DetDataSample
from mmengine.structures import InstanceData
from torch import Tensor, nn
from torch.nn import functional

from docengine.detectors.capabilities import DetectorCapabilities
from docengine.detectors.compat import enable_autocast
from docengine.detectors.models.dense.decode import decode_maps
from docengine.detectors.models.dense.maps import CELL_SIZE, DenseMaps
from docengine.detectors.models.dense.network import AttentionNetwork, DenseNetwork
from docengine.detectors.models.dense.targets import build_dense_targets, build_mask_targets, collate_targets
from docengine.detectors.models.dense.tensor_ops import split_cell_pairs
from docengine.geometry.regions import Regions
from docengine.geometry.transform import Transform

_CORE_LOSS_WEIGHT = 6.0
_EDGE_LOSS_WEIGHT = 2.0
_LABEL_SMOOTHING = 0.05


@MODELS.register_module()
class DenseLayoutDetector(DetectorCapabilities, BaseDetector):
    """A `DenseNetwork`, or `with_attention` an `AttentionNetwork`, with linear heads for `DenseMaps`.

    `widths` are the channel counts at strides 4, 8, 16 and 32. `outlines` adds the mask head. `class_layers`
    gives each class's layer, by default 0: regions can overlap only if they are in different layers.
    """

    manages_precision = True
    supports_ignore_regions = True
    force_fp32 = False
    """Whether to disable bf16 autocast, which is otherwise used on hardware that supports it."""

    def __init__(
        self,
        num_classes: int,
        widths: tuple[int, int, int, int],
        data_preprocessor: dict,
        outlines: bool = False,
        with_attention: bool = False,
        class_layers: Sequence[int] = (),
    ) -> None:
        super().__init__(data_preprocessor)
        self.class_layers = np.array([*class_layers, *[0] * num_classes][:num_classes])
        self.layer_count = int(self.class_layers.max()) + 1
        is_class_in_layer = torch.from_numpy(self.class_layers == np.arange(self.layer_count)[:, None])
        self.register_buffer("_is_class_in_layer", is_class_in_layer, persistent=False)
        self.backbone = (AttentionNetwork if with_attention else DenseNetwork)(widths)
        # A feature at stride 4 covers two vertically adjacent cells. Outputs are ordered by cell, then layer.
        self.core_head = nn.Linear(self.backbone.fine_channels, 2 * self.layer_count)
        self.edge_head = nn.Linear(self.backbone.fine_channels, 2 * self.layer_count * 4)
        self.class_head = nn.Linear(self.backbone.coarse_channels, num_classes)
        nn.init.constant_(self.edge_head.bias, 2.0)
        self.mask_head = nn.Linear(self.backbone.fine_channels, 2) if outlines else None
        if self.mask_head:  # before training, each mask fills its box
            nn.init.zeros_(self.mask_head.weight)
            nn.init.ones_(self.mask_head.bias)
        self.to(memory_format=torch.channels_last)

    def extract_feat(self, images: Tensor) -> tuple[Tensor, Tensor]:
        """Return the feature maps of (B, C, H, W) `images` at strides 8 and 4."""
        with self._select_precision(images):
            return self.backbone(images)

    def loss(self, images: Tensor, samples: list[DetDataSample]) -> dict[str, Tensor]:
        """Return the core, edge and class losses of (B, C, H, W) `images`, and the mask loss if enabled."""
        grid_shape = (images.size(2) // CELL_SIZE[1], images.size(3) // CELL_SIZE[0])
        ground_truths = [_get_ground_truth(sample) for sample in samples]
        targets = [
            build_dense_targets(
                regions[self.class_layers[regions.labels] == layer],
                sample.ignored_instances.bboxes.cpu().numpy(),
                grid_shape,
            )
            for regions, sample in zip(ground_truths, samples, strict=True)
            for layer in range(self.layer_count)
        ]
        tensors = {
            name: torch.from_numpy(array).to(images.device)
            for name, array in collate_targets(targets).items()
        }
        return self.compute_losses(images, tensors, ground_truths)

    def compute_losses(
        self, images: Tensor, targets: Mapping[str, Tensor], ground_truths: Sequence[Regions] = ()
    ) -> dict[str, Tensor]:
        """Return the losses for the `collate_targets` of every layer of every image, in that order.

        Only the mask loss reads `ground_truths`.
        """
        coarse, fine = self.extract_feat(images)
        core_logits, *mask_logits = self._predict_cell_logits(fine)
        grid_width = core_logits.size(3)

        # The edge and class heads run only at the supervised cells.
        batch_indices, layers = (
            targets["map_indices"] // self.layer_count,
            targets["map_indices"] % self.layer_count,
        )
        rows, columns = targets["cell_indices"] // grid_width, targets["cell_indices"] % grid_width
        all_edges = self.edge_head(_gather_features(fine, batch_indices, rows // 2, columns))
        edge_indices = rows % 2 * self.layer_count + layers
        edges = all_edges.unflatten(1, (-1, 4)).take_along_dim(edge_indices[:, None, None], dim=1)[:, 0]
        class_logits = self.class_head(_gather_features(coarse, batch_indices, rows // 4, columns // 2))

        cell_weights = targets["cell_weights"] / (targets["cell_weights"].sum() + 2 * len(images))
        core_loss = self.layer_count * functional.binary_cross_entropy_with_logits(
            core_logits.flatten(0, 1), targets["core"], targets["core_weights"]
        )
        edge_losses = functional.smooth_l1_loss(edges, targets["edges"], reduction="none", beta=0.05)
        # Near edges localize a box, whereas distant edges only contribute to its score.
        edge_losses = (edge_losses * (0.3 + 8 * torch.exp(-targets["edges"].clamp(min=1)))).mean(1)
        class_losses = _compute_class_losses(
            class_logits, targets["labels"], targets["label_weights"], self._is_class_in_layer[layers]
        )
        losses = {
            "loss_core": _CORE_LOSS_WEIGHT * core_loss,
            "loss_edges": _EDGE_LOSS_WEIGHT * edge_losses @ cell_weights,
            "loss_class": class_losses @ cell_weights,
        }
        if mask_logits:
            losses["loss_mask"] = _compute_mask_loss(mask_logits[0], ground_truths)
        return losses

    def predict(self, images: Tensor, samples: list[DetDataSample]) -> list[DetDataSample]:
        """Set each sample's `pred_instances`, in the pixels of its original image, and its `features`."""
        coarse, fine = self.extract_feat(images)
        for sample, features, *maps in zip(samples, coarse, *self._predict_maps(coarse, fine), strict=True):
            sample.features = features, images.size(2)  # saves a second forward pass for the embeddings
            regions = decode_maps(DenseMaps(*(values.cpu().numpy() for values in maps)), self.class_layers)
            regions = regions.apply_transform(Transform.from_scale(*sample.scale_factor).inverse)
            sample.pred_instances = InstanceData(
                bboxes=torch.from_numpy(regions.boxes).float(),
                labels=torch.from_numpy(regions.labels),
                scores=torch.from_numpy(regions.scores).float(),
            )
            if regions.polygons is not None:
                sample.pred_instances.polygons = list(regions.polygons)
        return samples

    def _forward(self, images: Tensor, samples: list[DetDataSample] | None = None) -> list[Tensor]:
        return self._predict_maps(*self.extract_feat(images))

    def _select_precision(self, inputs: Tensor) -> AbstractContextManager:
        return nullcontext() if self.force_fp32 else enable_autocast(inputs.device)

    def _predict_cell_logits(self, fine: Tensor) -> list[Tensor]:
        """Return the (B, layers, H / 2, W / 4) core logits, then any (B, H / 2, W / 4) mask logits."""
        heads = [head for head in (self.core_head, self.mask_head) if head]
        # One bf16 convolution is several times faster than two narrow matrix products.
        weight = torch.cat([head.weight.reshape(2, -1, head.in_features) for head in heads], dim=1)
        bias = torch.cat([head.bias.reshape(2, -1) for head in heads], dim=1)
        with self._select_precision(fine):
            pairs = functional.conv2d(fine, weight.flatten(0, 1)[..., None, None], bias.flatten())
        logits = split_cell_pairs(pairs.permute(0, 2, 3, 1)).float().permute(0, 3, 1, 2)
        return [logits[:, : self.layer_count], *([logits[:, -1]] if self.mask_head else [])]

    def _predict_maps(self, coarse: Tensor, fine: Tensor) -> list[Tensor]:
        """Return the fields of `DenseMaps`, each with a leading batch dimension."""
        core_logits, *mask_logits = self._predict_cell_logits(fine)
        coarse, fine = (features.permute(0, 2, 3, 1).float() for features in (coarse, fine))
        return [core_logits, split_cell_pairs(self.edge_head(fine)), self.class_head(coarse), *mask_logits]


def _compute_class_losses(logits: Tensor, labels: Tensor, weights: Tensor, is_candidate: Tensor) -> Tensor:
    """Return (N,) cross-entropies over the classes where (N, classes) `is_candidate` is set.

    A label keeps its weight less the smoothing, and the remainder is spread evenly over the candidates.
    """
    log_probabilities = logits.masked_fill(~is_candidate, -torch.inf).log_softmax(1)
    log_probabilities = log_probabilities.masked_fill(~is_candidate, 0)
    label_masses = (1 - _LABEL_SMOOTHING) * weights
    label_terms = log_probabilities.take_along_dim(labels[:, None], dim=1)[:, 0]
    uniform_terms = log_probabilities.sum(1) / is_candidate.sum(1)
    return -label_masses * label_terms - (1 - label_masses) * uniform_terms


def _compute_mask_loss(logits: Tensor, ground_truths: Sequence[Regions]) -> Tensor:
    arrays = np.stack([build_mask_targets(regions, logits.shape[1:]) for regions in ground_truths], axis=1)
    targets, weights = torch.from_numpy(arrays).to(logits.device)
    loss = functional.binary_cross_entropy_with_logits(logits, targets, weights, reduction="sum")
    return loss / (weights.sum() + 2 * len(ground_truths))


def _gather_features(features: Tensor, batch_indices: Tensor, rows: Tensor, columns: Tensor) -> Tensor:
    """Return `features[batch_indices, :, rows, columns]` in fp32, with a faster backward pass."""
    flat_indices = (batch_indices * features.size(2) + rows) * features.size(3) + columns
    return features.permute(0, 2, 3, 1).flatten(0, 2).index_select(0, flat_indices).float()


def _get_ground_truth(sample: DetDataSample) -> Regions:
    instances = sample.gt_instances.cpu()
    regions = Regions.from_arrays(
        instances.bboxes.numpy(), instances.labels.numpy(), polygons=instances.get("polygons")
    )
    return replace(regions, weights=instances.weights.double().numpy())
