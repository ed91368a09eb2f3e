"""A transformers object detector as an MMDetection model that predicts the user's classes.

Its class heads keep their pretrained rows, and gain one row per user class. A class's logit is pooled from
its added row and the pretrained rows mapped to it, so several pretrained classes can be merged without loss.
"""

import copy
import json
from collections.abc import Mapping

import torch
import transformers
from mmdet.models.detectors import BaseDetector
from mmdet.registry import MODELS
from mmdet.structures import DetDataSample
from mmdet.structures.bbox import bbox_cxcywh_to_xyxy
from mmengine.config import ConfigDict
from mmengine.structures import InstanceData
from torch import Tensor
from torch.nn import functional
from transformers import AutoConfig, AutoImageProcessor, AutoModelForObjectDetection

from docengine.detectors import compat
from docengine.detectors.capabilities import DetectorCapabilities, ResolutionContext
from docengine.detectors.class_map import NoMatchingClassError, match_classes
from docengine.detectors.config import DEFAULT_BATCH_SIZE
from docengine.detectors.models.dino.set_loss import (
    MatchedQueries,
    QueryOutputs,
    QueryTargets,
    attach_query_features,
    build_denoising_matches,
)
from docengine.detectors.models.huggingface import hub
from docengine.detectors.models.huggingface.families import FAMILIES
from docengine.geometry.limits import MAX_REGIONS_PER_PAGE

_MASKED_LOGIT = -1e4
"""The logit of a class that has no active row."""
_PAGE_ASPECT_RATIO = 2**0.5
_FEATURE_STRIDE = 8
_FINE_TUNING_OPTIM_WRAPPER = {
    "optimizer": {"type": "AdamW", "lr": 1e-4, "weight_decay": 1e-4},
    "paramwise_cfg": {"custom_keys": {"backbone": {"lr_mult": 0.1}}},
    "clip_grad": {"max_norm": 0.1},
}


@MODELS.register_module()
class HuggingFaceDetector(DetectorCapabilities, BaseDetector):
    """A detector of one of `FAMILIES`. `resolve_config` derives all other arguments from `source`.

    `their_classes` holds the pretrained class names in `names`, and the user class index of each in `places`.
    These keys are stored in `model.json`.
    """

    manages_precision = True
    supports_ignore_regions = True
    accepts_class_map = True

    def __init__(
        self,
        source: str,
        config: ConfigDict,
        processor: ConfigDict,
        num_classes: int,
        their_classes: ConfigDict,
    ) -> None:
        super().__init__({"type": "DetDataPreprocessor", "bgr_to_rgb": True})
        self._source = source
        self._class_count = num_classes
        self._pretrained_classes, user_class_indices = their_classes.names, their_classes.places
        self._family = FAMILIES[config.model_type]
        self._processor = getattr(transformers, processor.image_processor_type).from_dict(processor.to_dict())
        options = {
            key: value for key, value in config.to_dict().items() if key not in ("id2label", "label2id")
        }
        # Tied heads would all take the weights of the head that is loaded last.
        options |= {"num_labels": num_classes + len(user_class_indices), "tie_word_embeddings": False}
        self.body = AutoModelForObjectDetection.from_config(
            AutoConfig.for_model(**options), dtype=torch.float32, trust_remote_code=False
        )
        backbone = self.body.model.backbone
        backbone.forward = compat.wrap_in_bf16(backbone.forward)
        # For a non-timm ResNet in DETR, transformers freezes every stage instead of only the first.
        if not any(parameter.requires_grad for parameter in backbone.parameters()):
            backbone.requires_grad_(True)
        # This is a buffer, so that a model initialized from these weights pools the same rows.
        is_mapped = [[index == label for index in user_class_indices] for label in range(num_classes)]
        self.register_buffer("mapped_rows", torch.tensor(is_mapped).float())
        # The added rows are masked until they are trained, so an untrained model keeps its predictions.
        self.register_buffer("taught_rows", torch.zeros(num_classes))

    @classmethod
    def resolve_config(cls, component_config: dict, context: ResolutionContext) -> None:
        """Embed the model config, processor and class map of `source`, and add fine-tuning defaults."""
        source = hub.get_source(component_config, context.config_name)
        directory = hub.fetch_model_directory(source, "preprocessor_config.json")
        # `auxiliary_loss` supervises every decoder layer, as in the papers. It does not change predictions.
        model_config = hub.read_model_config(source, directory, tuple(FAMILIES), auxiliary_loss=True)
        with hub.translate_loading_errors(source):
            processor = AutoImageProcessor.from_pretrained(
                directory, trust_remote_code=False, **component_config.get("processor", {})
            )
        names = [name for _, name in sorted(model_config["id2label"].items(), key=lambda item: int(item[0]))]
        component_config |= {
            "config": model_config,
            "processor": json.loads(processor.to_json_string()),
            "num_classes": len(context.classes),
            "their_classes": {
                "names": names,
                "places": match_classes(names, context.classes, context.class_map),
            },
        }
        context.config.setdefault(
            "page_input", {"long_side": _compute_long_side(component_config["processor"])}
        )
        context.config.setdefault(
            "optim_wrapper", copy.deepcopy(_FINE_TUNING_OPTIM_WRAPPER)
        )  # options mutate it
        context.config.setdefault("pages_per_step", DEFAULT_BATCH_SIZE)

    def validate_before_saving(self) -> None:
        """Raise `UserError` if the model is untrained and none of its classes maps to a user class."""
        if not self.mapped_rows.any() and not self.taught_rows.any():
            raise NoMatchingClassError.from_classes(self._source, self._pretrained_classes)

    def init_weights(self) -> None:
        """Load the pretrained weights, and initialize each added class row to the mean pretrained row."""
        state = self.body.state_dict()
        tensors = hub.load_pretrained_tensors(self._source, AutoModelForObjectDetection)
        for name, tensor in tensors.items():
            if tensor.shape != state[name].shape:
                # A mean never exceeds the maximum, so the encoder's top proposals are unchanged.
                mean = tensor[: self.mapped_rows.size(1)].mean(dim=0, keepdim=True)
                tensors[name] = torch.cat([*[mean] * self._class_count, tensor])
        self.body.load_state_dict(tensors)

    def extract_feat(self, images: Tensor) -> tuple[Tensor]:
        """Return the backbone's penultimate feature map, unpadded and resized to (B, C, H / 8, W / 8)."""
        features, is_valid = self.body.model.backbone(*self._preprocess_images(list(images)).values())[-2:][0]
        features = features[:, :, is_valid[0, :, 0]][..., is_valid[0, 0]]
        size = [side // _FEATURE_STRIDE for side in images.shape[2:]]
        return (functional.interpolate(features, size, mode="bilinear"),)

    def loss(self, images: Tensor, samples: list[DetDataSample]) -> dict[str, Tensor]:
        """Return the set loss and the family's auxiliary losses, and unmask the added class rows."""
        self.taught_rows.fill_(1)
        inputs, shapes = self._prepare_inputs(images, samples)
        targets = [
            QueryTargets.from_sample(sample, shape, self._class_count)
            for sample, shape in zip(samples, shapes, strict=True)
        ]
        labels = [{"class_labels": target.labels, "boxes": target.boxes} for target in targets]
        family, config = self._family, self.body.config
        decoded = family.run_decoder(self.body, inputs, labels)
        set_loss = family.build_set_loss(config)
        layers = [self._pool_class_logits(layer) for layer in decoded.layers]
        denoising, matching = slice(decoded.denoising_query_count), slice(decoded.denoising_query_count, None)

        matched = [set_loss.match_queries(layer[matching], targets) for layer in layers]
        attach_query_features(
            samples, decoded.raw_outputs.last_hidden_state[:, matching], matched[-1], targets
        )
        auxiliary_losses = family.compute_auxiliary_losses(config, decoded, matching, matched, targets)
        if decoded.proposals:
            matched.append(set_loss.match_queries(self._pool_class_logits(decoded.proposals), targets))
        if decoded.denoising_query_count:
            denoising_matches = build_denoising_matches(targets, decoded.denoising_group_count)
            denoised = [MatchedQueries(layer[denoising], denoising_matches) for layer in layers]
            auxiliary_losses += family.compute_auxiliary_losses(config, decoded, denoising, denoised, targets)
            matched += denoised
        return set_loss(matched, targets) | (
            {"loss_edges": sum(auxiliary_losses)} if auxiliary_losses else {}
        )

    def predict(self, images: Tensor, samples: list[DetDataSample]) -> list[DetDataSample]:
        """Set each sample's `pred_instances`, in the pixels of its original image."""
        outputs, shapes = self._predict_last_layer(images, samples)
        scores = outputs.logits.softmax(dim=2) if self._family.has_softmax else outputs.logits.sigmoid()
        for sample, page_scores, boxes, (height, width) in zip(
            samples, scores[..., :-1], outputs.boxes, shapes, strict=True
        ):
            top_scores, top_indices = page_scores.flatten().topk(
                min(MAX_REGIONS_PER_PAGE, page_scores.numel())
            )
            top_scores, top_indices = top_scores[top_scores > 0], top_indices[top_scores > 0]
            size = boxes.new_tensor([width, height]) / boxes.new_tensor(sample.scale_factor)
            sample.pred_instances = InstanceData(
                bboxes=bbox_cxcywh_to_xyxy(boxes[top_indices // self._class_count]) * size.repeat(2),
                labels=top_indices % self._class_count,
                scores=top_scores,
            )
        return samples

    def _forward(self, images: Tensor, samples: list[DetDataSample]) -> tuple[Tensor, Tensor]:
        outputs, _ = self._predict_last_layer(images, samples)
        return outputs.logits, outputs.boxes

    def _predict_last_layer(
        self, images: Tensor, samples: list[DetDataSample]
    ) -> tuple[QueryOutputs, list[list[float]]]:
        inputs, shapes = self._prepare_inputs(images, samples)
        return self._pool_class_logits(self._family.run_decoder(self.body, inputs, None).layers[-1]), shapes

    def _prepare_inputs(self, images: Tensor, samples: list[DetDataSample]) -> tuple[dict, list[list[float]]]:
        """Return the model's inputs, and for each page the (height, width) that normalizes its boxes."""
        shapes = [list(sample.img_shape) for sample in samples]
        inputs = self._preprocess_images(
            [image[:, :height, :width] for image, (height, width) in zip(images, shapes, strict=True)]
        )
        if not self._family.excludes_padding:
            mask = inputs["pixel_mask"].float()
            valid_fractions = torch.stack([mask[:, :, 0].mean(dim=1), mask[:, 0].mean(dim=1)], dim=1)
            shapes = (mask.new_tensor(shapes) / valid_fractions).tolist()
        return inputs, shapes

    def _preprocess_images(self, images: list[Tensor]) -> dict:
        """Resize, normalize and pad (3, H, W) `images` with the model's processor, on their device."""
        batch = self._processor(
            [image.byte() for image in images],
            do_pad=True,
            return_tensors="pt",
            input_data_format="channels_first",
        )
        pixels = batch["pixel_values"]
        return {"pixel_values": pixels, "pixel_mask": batch["pixel_mask"].to(pixels.device)}

    def _pool_class_logits(self, outputs: QueryOutputs) -> QueryOutputs:
        """Pool the logits to (B, Q, classes + 1). The last column pools unmapped and background rows."""
        is_member = torch.cat([self.taught_rows.diag(), self.mapped_rows], dim=1).bool()
        is_member = functional.pad(is_member, (0, outputs.logits.size(2) - is_member.size(1)))
        is_unmapped = ~is_member.any(dim=0)
        is_unmapped[: self._class_count] = False
        logits = torch.where(
            torch.cat([is_member, is_unmapped[None]]), outputs.logits[:, :, None], _MASKED_LOGIT
        )
        pooled = logits.logsumexp(dim=3) if self._family.has_softmax else logits.amax(dim=3)
        return QueryOutputs(pooled, outputs.boxes)


def _compute_long_side(processor_config: Mapping) -> int:
    """Return the long side at which to render a page, so that the processor does not upsample it."""
    size = processor_config.get("size") or {}
    lengths = [length for name, length in size.items() if length and name != "longest_edge"]
    return round(min(_PAGE_ASPECT_RATIO * max(lengths, default=640), size.get("longest_edge") or torch.inf))
