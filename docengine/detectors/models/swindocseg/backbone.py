"""MMDetection's Swin Transformer, initialized from a Hugging Face checkpoint."""

import re
from typing import Any

import torch
from mmdet.models.backbones.swin import SwinTransformer, swin_converter
from mmdet.registry import MODELS
from safetensors.torch import load_file
from torch import Tensor

from docengine.detectors.models.huggingface.hub import fetch_model_directory, translate_loading_errors
from docengine.errors import UserError

_TRANSFORMERS_KEY_REPLACEMENTS = {
    r"^(swin\.)?(encoder\.)?": "",
    r"^embeddings\.patch_embeddings\.projection": "patch_embed.proj",
    r"^embeddings": "patch_embed",
    r"^layernorm\.": "norm.",
    r"layernorm_before": "norm1",
    r"layernorm_after": "norm2",
    r"attention\.self": "attn",
    r"attention\.output\.dense": "attn.proj",
    r"intermediate\.dense": "mlp.fc1",
    r"output\.dense": "mlp.fc2",
}


@MODELS.register_module()
class PretrainedSwin(SwinTransformer):
    """A Swin whose `source` is a hub name or a directory saved by transformers or timm, or None."""

    def __init__(self, source: str | None, **options: Any) -> None:
        super().__init__(**options)
        self._source = source

    def init_weights(self) -> None:
        """Load the weights of `source`, or initialize randomly if it is None."""
        if self._source is None:
            return super().init_weights()
        paths = sorted(fetch_model_directory(self._source).glob("model*.safetensors"))
        with translate_loading_errors(self._source):
            state = {name: tensor for path in paths for name, tensor in load_file(path).items()}
            state = swin_converter(_convert_to_original_format(state))
        # A classifier has a norm only after its last stage. The other stages' norms keep their defaults.
        last_norm = f"backbone.norm{len(self.stages) - 1}."
        state = {name.replace("backbone.norm.", last_norm): tensor for name, tensor in state.items()}
        for name, parameter in self.named_parameters():
            tensor = state.get(f"backbone.{name}")
            if tensor is not None and tensor.shape == parameter.shape:
                parameter.data.copy_(tensor)
            elif not name.startswith("norm"):
                raise UserError(
                    f"The model '{self._source}' has no tensor of shape {tuple(parameter.shape)} for the "
                    f"backbone's {name}. Specify a Swin with the config's embed_dims, depths and window_size."
                )


def _convert_to_original_format(state: dict[str, Tensor]) -> dict[str, Tensor]:
    """Convert `state` to the original Swin release's keys.

    MMDetection's `swin_converter` requires them, and it reorders the inputs of patch merging.
    """
    downsamples_before_stage = not any("layers.0.downsample" in name for name in state)  # true for timm
    tensors = {}
    for name, tensor in state.items():
        for pattern, replacement in _TRANSFORMERS_KEY_REPLACEMENTS.items():
            name = re.sub(pattern, replacement, name)
        if downsamples_before_stage:
            name = re.sub(r"\d+(?=\.downsample)", lambda stage: str(int(stage[0]) - 1), name)
        tensors[name] = tensor
    for name in [name for name in tensors if ".query." in name]:
        projections = [tensors.pop(name.replace("query", kind)) for kind in ("query", "key", "value")]
        tensors[name.replace("query", "qkv")] = torch.cat(projections)
    return tensors
