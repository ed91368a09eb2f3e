"""LayoutLMv3 as a backbone, which encodes a page's words and image patches jointly into feature maps."""

from collections.abc import Sequence

import numpy as np
import torch
from mmdet.registry import MODELS
from mmdet.structures import DetDataSample
from mmengine.config import ConfigDict
from tokenizers import Tokenizer
from torch import Tensor, nn
from torch.nn.utils.rnn import pad_sequence
from transformers import AutoTokenizer, LayoutLMv3Config, LayoutLMv3Model

from docengine.detectors.capabilities import DetectorCapabilities, ResolutionContext
from docengine.detectors.models.huggingface import hub

_BOX_COORDINATE_RANGE = 1000


class _VariableSizeLayoutLMv3(LayoutLMv3Model):
    """LayoutLMv3 for any image size. The base class accepts only its pretraining size of 224 x 224."""

    def forward_image(self, pixel_values: Tensor) -> Tensor:
        self.grid_shape = [side // self.config.patch_size for side in pixel_values.shape[2:]]
        patches = self.patch_embed(pixel_values, self.pos_embed[:, 1:])
        class_tokens = (self.cls_token + self.pos_embed[:, :1]).expand(len(patches), -1, -1)
        return self.norm(torch.cat([class_tokens, patches], dim=1))

    def calculate_visual_bbox(self, device: torch.device, dtype: torch.dtype, batch_size: int) -> Tensor:
        return self.create_visual_bbox(self.grid_shape).to(device, dtype).expand(batch_size, -1, -1)


@MODELS.register_module()
class LayoutLMv3Backbone(DetectorCapabilities, nn.Module):
    """LayoutLMv3 with a ViTDet feature pyramid. `resolve_config` adds `config` and `tokenizer`."""

    def __init__(self, source: str, config: ConfigDict, tokenizer: str, out_channels: int) -> None:
        super().__init__()
        self._source = source
        self._tokenizer = Tokenizer.from_str(tokenizer)
        self._tokenizer.no_padding()
        self._tokenizer.no_truncation()
        self.body = _VariableSizeLayoutLMv3(LayoutLMv3Config.from_dict(config.to_dict()))
        self._padding_id: int = config.pad_token_id
        hidden_size = self.body.config.hidden_size
        self.pyramid = nn.ModuleList(
            [
                nn.ConvTranspose2d(hidden_size, out_channels, 2, stride=2),
                nn.Conv2d(hidden_size, out_channels, 1),
                nn.Conv2d(hidden_size, out_channels, 2, stride=2),
            ]
        )

    @classmethod
    def resolve_config(cls, component_config: dict, context: ResolutionContext) -> None:
        """Embed the model config and the serialized tokenizer of `source`."""
        source = hub.get_source(component_config, context.config_name)
        directory = hub.fetch_model_directory(
            source, "tokenizer.json or vocab.json", "tokenizer.json or merges.txt"
        )
        config = hub.read_model_config(source, directory, ("layoutlmv3",))
        with hub.translate_loading_errors(source):
            tokenizer = AutoTokenizer.from_pretrained(
                directory, add_prefix_space=True, trust_remote_code=False
            )
        component_config |= {"config": config, "tokenizer": tokenizer.backend_tokenizer.to_str()}

    def init_weights(self) -> None:
        """Load the pretrained weights of `source`."""
        self.body.load_state_dict(hub.load_pretrained_tensors(self._source, LayoutLMv3Model))

    def forward(self, images: Tensor, samples: list[DetDataSample] | None = None) -> tuple[Tensor, ...]:
        """Return maps at strides 8, 16 and 32 for (B, 3, H, W) `images` and the words of `samples`."""
        height, width = images.shape[2:]
        pages = [(sample.words, sample.word_boxes) for sample in samples or []]
        pages = pages or [([], np.zeros((0, 4)))] * len(images)
        token_ids, token_boxes = zip(
            *(self.tokenize_words(words, boxes / ([width, height] * 2)) for words, boxes in pages),
            strict=True,
        )
        hidden_states = self.body(
            input_ids=_pad_sequences(token_ids, images.device, self._padding_id),
            bbox=_pad_sequences(token_boxes, images.device),
            attention_mask=_pad_sequences([torch.ones_like(ids) for ids in token_ids], images.device),
            pixel_values=images,
        ).last_hidden_state
        rows, columns = self.body.grid_shape
        patches = hidden_states[:, -rows * columns :].transpose(1, 2).unflatten(2, (rows, columns))
        return tuple(level(patches) for level in self.pyramid)

    def tokenize_words(self, words: Sequence[str], boxes: np.ndarray) -> tuple[Tensor, Tensor]:
        """Return (T,) ids and (T, 4) boxes in [0, 1000], for `words` with (N, 4) `boxes` in [0, 1]."""
        config = self.body.config
        # Encode a literal "<pad>" as ordinary text. Copying the tokenizer resets this, so it is set per call.
        self._tokenizer.encode_special_tokens = True
        encoding = self._tokenizer.encode(list(words), is_pretokenized=True, add_special_tokens=False)
        word_indices = np.array(encoding.word_ids, dtype=int)
        # Position ids start after the padding id, and the BOS and EOS tokens take two more.
        selected = select_token_indices(word_indices, config.max_position_embeddings - self._padding_id - 3)
        token_ids = [config.bos_token_id, *np.array(encoding.ids)[selected].tolist(), config.eos_token_id]
        token_boxes = np.pad(
            boxes[word_indices[selected]].clip(0, 1) * _BOX_COORDINATE_RANGE, ((1, 1), (0, 0))
        )
        return torch.tensor(token_ids), torch.from_numpy(token_boxes).long()


def select_token_indices(word_indices: np.ndarray, max_token_count: int) -> np.ndarray:
    """Return the sorted indices of at most `max_token_count` tokens, given each token's word index.

    Truncation would drop the bottom of a full page. Instead, words lose their trailing tokens first, and then
    whole words are dropped at even intervals.
    """
    if len(word_indices) <= max_token_count:
        return np.arange(len(word_indices))
    offsets_in_word = np.arange(len(word_indices)) - np.searchsorted(word_indices, word_indices)
    max_offset = np.sort(offsets_in_word)[max_token_count - 1]
    included = np.flatnonzero(offsets_in_word < max_offset)
    candidates = np.flatnonzero(offsets_in_word == max_offset)
    sampled = np.linspace(0, len(candidates) - 1, max_token_count - len(included)).round().astype(int)
    return np.sort(np.concatenate([included, candidates[sampled]]))


def _pad_sequences(sequences: Sequence[Tensor], device: torch.device, padding_value: int = 0) -> Tensor:
    return pad_sequence(list(sequences), batch_first=True, padding_value=padding_value).to(device)
