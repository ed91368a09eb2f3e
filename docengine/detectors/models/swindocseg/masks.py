"""Mask prediction as the dot product of query and pixel embeddings, and the mask losses.

The losses sample points between the map's cells, so masks learn edges finer than the map's stride.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import torch
from mmcv.cnn import ConvModule
from mmdet.models.losses.dice_loss import dice_loss
from mmengine.structures import InstanceData
from torch import Tensor, nn
from torch.nn import functional

_MASK_STRIDE = 4
_LOCAL_POINT_FRACTION = 0.75
"""The fraction of a region's points sampled around its box. Uniform sampling would miss a page number."""
_MARGIN_FRACTION = 0.1
_MARGIN_PIXELS = 2 * _MASK_STRIDE
_UPSAMPLING_BATCH_SIZE = 16


class PixelEmbedding(nn.Module):
    """The paper's δ(Γ(S_b) + ψ(T_e)), of the backbone's stride-4 map and the encoder's stride-8 map."""

    def __init__(self, backbone_channels: int, encoder_channels: int, out_channels: int) -> None:
        super().__init__()
        norm = {"type": "GN", "num_groups": 8}
        self.projection = ConvModule(backbone_channels, encoder_channels, 1, norm_cfg=norm, act_cfg=None)
        self.head = nn.Sequential(
            ConvModule(encoder_channels, out_channels, 3, padding=1, norm_cfg=norm),
            nn.Conv2d(out_channels, out_channels, 1),
        )

    def forward(self, backbone_map: Tensor, encoder_map: Tensor) -> Tensor:
        """Return (B, `out_channels`, H / 4, W / 4) embeddings."""
        projected = self.projection(backbone_map)
        return self.head(
            projected + functional.interpolate(encoder_map, backbone_map.shape[2:], mode="bilinear")
        )


def crop_padding(pixel_embeddings: Tensor, image_shape: Sequence[int]) -> Tensor:
    """Crop a (D, h, w) map to the cells that cover an unpadded image of (height, width) `image_shape`."""
    rows, columns = math.ceil(image_shape[0] / _MASK_STRIDE), math.ceil(image_shape[1] / _MASK_STRIDE)
    return pixel_embeddings[:, :rows, :columns]


def compute_mask_logits(query_embeddings: Tensor, pixel_embeddings: Tensor) -> Tensor:
    """Return (N, h, w) logits from (N, D) `query_embeddings` and (D, h, w) `pixel_embeddings`."""
    return torch.einsum("nd,dhw->nhw", query_embeddings, pixel_embeddings)


def compute_mask_losses(logits: Tensor, targets: Tensor) -> Tensor:
    """Return the (2,) cross-entropy and Dice losses of (N, points) `logits`, each summed over the N masks."""
    cross_entropy = functional.binary_cross_entropy_with_logits(logits, targets, reduction="none").mean(dim=1)
    dice = dice_loss(logits.sigmoid(), targets, eps=1.0, naive_dice=True, reduction="none")
    return torch.stack([cross_entropy.sum(), dice.sum()])


def compute_mask_weight_factor(training_progress: float, initial_factor: float) -> float:
    """Interpolate linearly from `initial_factor` to 1, as `training_progress` goes from 0 to 1."""
    return initial_factor + (1 - initial_factor) * training_progress


@dataclass(frozen=True)
class PageMasks:
    """One page's pixel embeddings and point-sampled ground-truth masks, for one training step."""

    pixel_embeddings: Tensor
    """(D, h, w)"""
    points: Tensor
    """(regions, P, 2), normalized by the page's width and height."""
    targets: Tensor
    """(regions, P) values of each mask at its `points`."""
    matching_embeddings: Tensor
    """(D, about P) embeddings at a subset of every region's points, where matching compares all masks."""
    matching_targets: Tensor
    """(regions, about P)"""
    region_features: Tensor
    """(regions, D) mean embedding under each mask."""

    @classmethod
    def from_instances(
        cls, pixel_embeddings: Tensor, instances: InstanceData, point_count: int
    ) -> "PageMasks":
        """Sample `point_count` random points for each of `instances`, given padded (D, h, w) embeddings."""
        masks = instances.masks.to_tensor(torch.uint8, pixel_embeddings.device).float()
        pixel_embeddings = crop_padding(pixel_embeddings, masks.shape[1:])
        points = _generate_points(instances.bboxes, masks.shape[1:], point_count)
        matching_points = points[:, : math.ceil(point_count / len(masks))].flatten(0, 1)[None]
        cell_coverage = functional.adaptive_avg_pool2d(masks, pixel_embeddings.shape[1:]).flatten(1)
        return cls(
            pixel_embeddings,
            points,
            _sample_maps(masks[:, None], points)[:, 0],
            _sample_maps(pixel_embeddings[None], matching_points)[0],
            _sample_maps(masks[None], matching_points)[0],
            functional.normalize(cell_coverage, p=1) @ pixel_embeddings.flatten(1).T,
        )

    @torch.no_grad()
    def compute_matching_inputs(self, query_embeddings: Tensor) -> tuple[Tensor, Tensor]:
        """Return the logits of (Q, D) `query_embeddings` at the matching points, and `matching_targets`."""
        return query_embeddings @ self.matching_embeddings, self.matching_targets

    def compute_losses(self, query_embeddings: Tensor, region_indices: Tensor) -> Tensor:
        """Return `compute_mask_losses` of (N, D) `query_embeddings` against the masks at `region_indices`."""
        logits = compute_mask_logits(query_embeddings, self.pixel_embeddings)
        point_logits = _sample_maps(logits[:, None], self.points[region_indices])[:, 0]
        return compute_mask_losses(point_logits, self.targets[region_indices])


def binarize_masks(logits: Tensor, boxes: Tensor, image_shape: Sequence[int]) -> Tensor:
    """Upsample (N, h, w) `logits` to (N, H, W) boolean masks, cleared outside the (N, 4) pixel `boxes`."""
    masks = torch.cat(
        [
            functional.interpolate(batch[:, None], tuple(image_shape), mode="bilinear")[:, 0] > 0
            for batch in logits.split(_UPSAMPLING_BATCH_SIZE)
        ]
    )
    rows, columns = (torch.arange(length, device=boxes.device) for length in image_shape)
    x0, y0, x1, y1 = boxes.T[..., None]
    masks &= ((y0 < rows + 1) & (rows < y1))[:, :, None]
    masks &= ((x0 < columns + 1) & (columns < x1))[:, None, :]
    return masks


def _generate_points(boxes: Tensor, image_shape: Sequence[int], point_count: int) -> Tensor:
    size = boxes.new_tensor([image_shape[1], image_shape[0]])
    margin = _MARGIN_FRACTION * (boxes[:, 2:] - boxes[:, :2]) + _MARGIN_PIXELS
    top_left, bottom_right = (
        (corner / size).clamp(0, 1)[:, None] for corner in (boxes[:, :2] - margin, boxes[:, 2:] + margin)
    )
    uniform_points = torch.rand(len(boxes), point_count, 2, device=boxes.device)
    is_local = torch.rand(point_count, 1, device=boxes.device) < _LOCAL_POINT_FRACTION
    return torch.where(is_local, top_left + (bottom_right - top_left) * uniform_points, uniform_points)


def _sample_maps(maps: Tensor, points: Tensor) -> Tensor:
    """Sample (N, C, h, w) `maps` at (N, P, 2) normalized `points` to (N, C, P), as `interpolate` would."""
    grid = 2 * points[:, None] - 1
    return functional.grid_sample(maps, grid, padding_mode="border", align_corners=False)[:, :, 0]
