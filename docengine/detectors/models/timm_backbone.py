"""A backbone from timm, which MMDetection does not provide."""

from pathlib import Path
from typing import Any

import timm
from mmdet.registry import MODELS
from torch import Tensor, nn

from docengine.errors import UserError

_WEIGHTS_FILE = "model.safetensors"


@MODELS.register_module()
class TimmBackbone(nn.Module):
    """The feature extractor of the timm model `model_name`.

    `source` is a directory of pretrained weights to use instead of the hub. `options` are passed to timm.
    """

    def __init__(
        self, model_name: str, out_indices: tuple[int, ...], source: str | None = None, **options: Any
    ) -> None:
        super().__init__()
        self._source = source
        self._options = {
            "model_name": model_name,
            "out_indices": out_indices,
            "features_only": True,
            **options,
        }
        self.body = timm.create_model(**self._options)

    def init_weights(self) -> None:
        """Load the pretrained weights from `source`, else from the hub's cache, else from the hub."""
        from huggingface_hub import try_to_load_from_cache

        repository = self.body.pretrained_cfg.get("hf_hub_id")
        cached_path = repository and try_to_load_from_cache(repository, _WEIGHTS_FILE)
        path = str(Path(self._source, _WEIGHTS_FILE)) if self._source else cached_path
        if self._source and not Path(str(path)).is_file():
            raise UserError(
                f"{path} does not exist. Set the backbone's `source` to a directory with its timm weights."
            )
        # Given a file, timm does not query the hub for a newer revision.
        overlay = {"file": path} if isinstance(path, str) else None
        pretrained = timm.create_model(**self._options, pretrained=True, pretrained_cfg_overlay=overlay)
        self.body.load_state_dict(pretrained.state_dict())

    def forward(self, images: Tensor) -> tuple[Tensor, ...]:
        """Return the feature maps of (B, 3, H, W) `images` at `out_indices`."""
        return tuple(self.body(images))
