"""The SwinDocSegmenter network. It keeps DINO's tensor names and shapes, so DINO's checkpoints load."""

from functools import partial
from typing import Any

import torch
from mmdet.registry import MODELS
from mmdet.structures import DetDataSample
from torch import Tensor, nn
from torch.utils.checkpoint import checkpoint

from docengine.detectors.capabilities import DetectorCapabilities
from docengine.detectors.models.dino.model import LayoutDINO
from docengine.detectors.models.dino.set_loss import QueryOutputs
from docengine.detectors.models.swindocseg.masks import PixelEmbedding

_QUERY_EMBEDDING_KEY = "query_embedding.weight"
_STRIDE_8_OFFSET_FROM_END = 3
"""The stride-8 map is the third from last of the backbone's maps."""


@MODELS.register_module()
class SwinDocSegmenter(DetectorCapabilities, LayoutDINO):
    """DINO with pixel embeddings. `recompute` enables gradient checkpointing in the backbone and encoder."""

    def __init__(self, recompute: bool = False, **options: Any) -> None:
        super().__init__(**options)
        channels = self.embed_dims
        self.position_conv = nn.Conv2d(channels, channels, 3, padding=1, groups=channels)
        # This is added to DINO's sine encoding. Zero initialization leaves a pretrained encoder unchanged.
        for parameter in self.position_conv.parameters():
            nn.init.zeros_(parameter)
        self.pixel_embedding = PixelEmbedding(
            self.backbone.num_features[0], channels, self.bbox_head.mask_dims
        )
        if recompute:
            # MMDetection's checkpointing requires fairscale for the encoder, and fails for Swin under DDP.
            blocks = [block for stage in self.backbone.stages for block in stage.blocks]
            for block in (*blocks, *self.encoder.layers):
                block.forward = partial(checkpoint, block.forward, use_reentrant=False)

    def adapt_initial_weights(self, tensors: dict[str, Tensor]) -> dict[str, Tensor]:
        """Keep the first `num_queries` content queries: query n pairs with the n-th top proposal."""
        if _QUERY_EMBEDDING_KEY not in tensors:
            return tensors
        return tensors | {_QUERY_EMBEDDING_KEY: tensors[_QUERY_EMBEDDING_KEY][: self.num_queries]}

    def extract_feat(self, images: Tensor) -> tuple[Tensor, ...]:
        """Return the encoder's input levels, followed by the backbone's stride-4 map."""
        maps = self.backbone(images)
        return *self.neck(maps[-len(self.neck.convs) :]), maps[0]

    def forward_transformer(self, maps: tuple[Tensor, ...], samples: list[DetDataSample]) -> dict:
        """Run the encoder and decoder on the output of `extract_feat`, and return the head's arguments."""
        *levels, stride_4_map = maps
        encoder_inputs, decoder_inputs = self.pre_transformer(levels, samples)
        position_encoding = torch.cat([self.position_conv(level).flatten(2) for level in levels], dim=2)
        encoder_inputs["feat_pos"] = encoder_inputs["feat_pos"] + position_encoding.transpose(1, 2)
        encoder_outputs = self.forward_encoder(**encoder_inputs)
        query_inputs, head_inputs = self.pre_decoder(**encoder_outputs, samples=samples)
        if self.training or self.bbox_head.predicts_masks:
            index = len(self.neck.convs) - _STRIDE_8_OFFSET_FROM_END
            memory = encoder_outputs["memory"].split([level[0, 0].numel() for level in levels], dim=1)[index]
            stride_8_map = memory.transpose(1, 2).reshape_as(levels[index])
            head_inputs["pixel_embeddings"] = self.pixel_embedding(stride_4_map, stride_8_map)
        return head_inputs | self.forward_decoder(**decoder_inputs, **query_inputs)

    def pre_decoder(
        self, memory: Tensor, memory_mask: Tensor, spatial_shapes: Tensor, samples: list[DetDataSample]
    ) -> tuple[dict, dict]:
        """Return the decoder's and the head's inputs, by mixed query selection.

        The top-scoring encoder positions give the reference boxes, and the content queries are learned.
        Unlike DINO's method, this one returns the selected features, and denoising is optional.
        """
        features, anchors = self.gen_encoder_output_proposals(memory, memory_mask, spatial_shapes)
        logits = self.bbox_head.cls_branches[-1](features)
        # Padding positions have no anchor and share one score, so unmasked they could take every query.
        scores = logits.amax(dim=2).masked_fill(anchors[..., 0].isinf(), -torch.inf)
        top_indices = scores.topk(self.num_queries).indices[..., None]
        features, anchors, logits = (
            tensor.take_along_dim(top_indices, dim=1) for tensor in (features, anchors, logits)
        )
        boxes = (anchors + self.bbox_head.reg_branches[-1](features)).sigmoid()
        queries, reference_boxes = self.query_embedding.weight.expand(len(memory), -1, -1), boxes.detach()
        attention_mask, dn_meta = None, None
        if self.training and self.bbox_head.loss_options.contrastive_denoising:
            noised_labels, noised_boxes, attention_mask, dn_meta = self.dn_query_generator(samples)
            queries = torch.cat([noised_labels, queries], dim=1)
            reference_boxes = torch.cat([noised_boxes.sigmoid(), reference_boxes], dim=1)
        decoder_inputs = {
            "query": queries,
            "memory": memory,
            "reference_points": reference_boxes,
            "dn_mask": attention_mask,
        }
        head_inputs = {
            "proposals": QueryOutputs(logits, boxes),
            "proposal_features": features,
            "dn_meta": dn_meta,
        }
        return decoder_inputs, head_inputs if self.training else {}
