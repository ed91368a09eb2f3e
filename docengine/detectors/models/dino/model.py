"""MMDetection's DINO, extended with soft labels, ignored regions and support for any backbone."""

from functools import partial

from mmdet.models.dense_heads import DINOHead
from mmdet.models.detectors import DINO
from mmdet.models.layers import MLP
from mmdet.registry import MODELS
from mmdet.structures import DetDataSample
from torch import Tensor

from docengine.detectors.capabilities import DetectorCapabilities
from docengine.detectors.models.class_losses import compute_focal_loss
from docengine.detectors.models.dino.set_loss import (
    MatchedQueries,
    QueryOutputs,
    QueryTargets,
    SetLoss,
    attach_query_features,
    build_denoising_matches,
)

_BOX_ENCODING_SIZE = 512


@MODELS.register_module()
class SoftDINOHead(DetectorCapabilities, DINOHead):
    """DINO's head, trained with `SetLoss`."""

    supports_ignore_regions = True

    def build_set_loss(self) -> SetLoss:
        """Build a `SetLoss` from the assigner and the loss weights in the head's config."""
        return SetLoss(
            self.assigner,
            partial(compute_focal_loss, alpha=self.loss_cls.alpha, gamma=self.loss_cls.gamma),
            *(loss.loss_weight for loss in (self.loss_cls, self.loss_bbox, self.loss_iou)),
        )

    def loss(
        self,
        hidden_states: Tensor,
        references: list[Tensor],
        enc_outputs_class: Tensor,
        enc_outputs_coord: Tensor,
        batch_data_samples: list[DetDataSample],
        dn_meta: dict[str, int],
    ) -> dict[str, Tensor]:
        """Return the set loss summed over the decoder layers, the encoder proposals and denoising queries."""
        set_loss, samples = self.build_set_loss(), batch_data_samples
        targets = [QueryTargets.from_sample(sample, sample.img_shape, self.num_classes) for sample in samples]
        layers = [QueryOutputs(*outputs) for outputs in zip(*self(hidden_states, references), strict=True)]
        # The denoising queries precede the matching queries.
        denoising_count = dn_meta["num_denoising_queries"]
        matched = [set_loss.match_queries(layer[denoising_count:], targets) for layer in layers]
        attach_query_features(samples, hidden_states[-1][:, denoising_count:], matched[-1], targets)
        matched.append(set_loss.match_queries(QueryOutputs(enc_outputs_class, enc_outputs_coord), targets))
        denoising_matches = build_denoising_matches(targets, dn_meta["num_denoising_groups"])
        matched += [MatchedQueries(layer[:denoising_count], denoising_matches) for layer in layers]
        return set_loss(matched, targets)


@MODELS.register_module()
class LayoutDINO(DINO):
    """DINO with any embedding size."""

    def _init_layers(self) -> None:
        super()._init_layers()
        # MMDetection's `ref_point_head` has the correct input size only if `embed_dims` is 256.
        self.decoder.ref_point_head = MLP(_BOX_ENCODING_SIZE, self.embed_dims, self.embed_dims, 2)


@MODELS.register_module()
class WordReadingDINO(LayoutDINO):
    """DINO with a backbone that also takes the samples, to read their `words` and `word_boxes`."""

    def extract_feat(self, images: Tensor, samples: list[DetDataSample] | None = None) -> tuple[Tensor, ...]:
        """Return the neck's feature maps for (B, 3, H, W) `images` and the words of `samples`."""
        return self.neck(self.backbone(images, samples))

    def loss(self, images: Tensor, samples: list[DetDataSample]) -> dict[str, Tensor]:
        """Return the head's losses."""
        return self.bbox_head.loss(**self._compute_head_inputs(images, samples), batch_data_samples=samples)

    def predict(self, images: Tensor, samples: list[DetDataSample]) -> list[DetDataSample]:
        """Set each sample's `pred_instances`, in the pixels of its original image."""
        head_inputs = self._compute_head_inputs(images, samples)
        predictions = self.bbox_head.predict(**head_inputs, batch_data_samples=samples)
        return self.add_pred_to_datasample(samples, predictions)

    def _compute_head_inputs(self, images: Tensor, samples: list[DetDataSample]) -> dict:
        return self.forward_transformer(self.extract_feat(images, samples), samples)
