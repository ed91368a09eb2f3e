"""The cross-modal consistency loss between a region's visual feature and the embedding of its text."""

import functools

import torch
from mmdet.structures import DetDataSample
from mmengine.registry import MODELS
from torch import Tensor, nn
from torch.nn import functional
from torchvision.ops import roi_align

from docengine.detectors.device import get_device
from docengine.detectors.models.huggingface import hub
from docengine.errors import UserError

_MAX_TOKEN_COUNT = 77
"""CLIP's context length. The first words of a region are sufficient to indicate its class."""
_EMBEDDING_CACHE_SIZE = 100_000
_VOCABULARY_FILES = "tokenizer.json or vocab.txt or vocab.json or spiece.model or sentencepiece.bpe.model"
"""Without one of these files, transformers builds a tokenizer that maps every word to the unknown token."""


class FrozenTextEncoder:
    """CLIP's text encoder, or any Hugging Face text model with mean pooling over its tokens.

    It is not an `nn.Module`, so that it is neither trained nor saved with the student.
    """

    def __init__(self, source: str) -> None:
        try:
            self._load_model(source)
        except UserError as error:
            raise UserError(
                f"Cannot load the text encoder '{source}'. {error}\n"
                "Alternatively, change student.text_encoder, or set student.consistency_weight=0."
            ) from error
        self.embed_text = functools.lru_cache(_EMBEDDING_CACHE_SIZE)(self._compute_embedding)
        """Return the cached (embedding_size,) embedding of a text."""

    def _load_model(self, source: str) -> None:
        from transformers import AutoModel, AutoTokenizer

        model_directory = hub.fetch_model_directory(source, _VOCABULARY_FILES)
        self._model = hub.load_pretrained_model(source, AutoModel)
        self._is_clip = self._model.config.model_type == "clip"
        if self._is_clip:
            del self._model.vision_model
        self._model.to(get_device()).eval()
        with hub.translate_loading_errors(source):
            self._tokenizer = AutoTokenizer.from_pretrained(model_directory, trust_remote_code=False)
        try:
            self.embedding_size = len(self._compute_embedding("text"))
        except (TypeError, ValueError, AttributeError) as error:
            raise UserError(
                f"'{source}' does not accept text-only input. Use CLIP or an encoder such as BERT."
            ) from error

    @torch.no_grad()
    def _compute_embedding(self, text: str) -> Tensor:
        tokens = self._tokenizer(
            text, truncation=True, max_length=_MAX_TOKEN_COUNT, split_special_tokens=True, return_tensors="pt"
        ).to(self._model.device)
        if self._is_clip:
            return self._model.text_projection(self._model.text_model(**tokens).pooler_output)[0]
        return self._model(**tokens).last_hidden_state[0].mean(dim=0)


def compute_consistency_loss(visual: Tensor, textual: Tensor, region_count: int) -> Tensor:
    """Return the paper's loss: the sum of 1 − cosine similarity, divided by `region_count`.

    `visual` and `textual` are (M, D) embeddings of the regions with text. `region_count` counts all regions.
    """
    return (1 - functional.cosine_similarity(visual, textual)).sum() / max(region_count, 1)


@MODELS.register_module()
class CrossModalConsistency(nn.Module):
    """The consistency loss, with a learned projection from visual features to the text embedding space."""

    def __init__(self, text_encoder: str) -> None:
        super().__init__()
        self._encoder = FrozenTextEncoder(text_encoder)
        self.projection = nn.LazyLinear(self._encoder.embedding_size)

    def forward(self, samples: list[DetDataSample], feature_map: Tensor | None, image_height: int) -> Tensor:
        """Return the scalar loss of a batch.

        A region's visual feature is its matched query if the detector set `gt_instances.features`. Otherwise
        it is pooled from the (B, C, h, w) `feature_map`, which spans `image_height` pixels.
        """
        targets = [sample.gt_instances for sample in samples]
        if all("features" in target for target in targets):
            features = torch.cat([target.features for target in targets]).float()
        else:
            assert feature_map is not None
            spatial_scale = feature_map.size(2) / image_height
            boxes = [target.bboxes for target in targets]
            features = roi_align(feature_map.float(), boxes, 1, spatial_scale, aligned=True).flatten(1)
        texts = [text for target in targets for text in target.texts]
        indices = [index for index, text in enumerate(texts) if text]
        visual = self.projection(features[indices])
        embeddings = [self._encoder.embed_text(texts[index]) for index in indices]
        return compute_consistency_loss(visual, torch.stack(embeddings) if indices else visual, len(texts))
