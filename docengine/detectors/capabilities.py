"""The interface through which a detector declares what it supports beyond MMDetection's own interface."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import ClassVar

from torch import Tensor, nn


@dataclass(frozen=True)
class ResolutionContext:
    """The inputs of `DetectorCapabilities.resolve_config`."""

    config_name: str
    """The preset name, path or `hf:` source of the config, for error messages."""
    config: dict
    """The whole config. A component may add defaults for its top-level keys."""
    classes: Sequence[str]
    class_map: Mapping[str, str]
    """The `class_map` setting: the user's class name for each pretrained class name."""


class DetectorCapabilities:
    """A mixin for a registered detector, or for one of its components, such as a head or a backbone.

    A subclass overrides the members that apply to it. The defaults describe a stock MMDetection model, so a
    model without this mixin is also valid.
    """

    manages_precision: ClassVar[bool] = False
    """Whether the model applies autocast itself. Otherwise its `extract_feat` is wrapped in bf16 autocast."""

    supports_ignore_regions: ClassVar[bool] = False
    """Whether the loss reads `gt_instances.weights` and `ignored_instances`.

    Otherwise training erases ignored regions from the image, since they would be learned as background.
    """

    accepts_class_map: ClassVar[bool] = False
    """Whether `resolve_config` applies the `class_map` setting. Otherwise it requires a checkpoint."""

    @classmethod
    def resolve_config(cls, component_config: dict, context: ResolutionContext) -> None:
        """Add to `component_config`, in place, all that is needed to build the component offline.

        This runs once, before training, and may download files. The result is saved in `model.json`.
        """

    def adapt_initial_weights(self, tensors: dict[str, Tensor]) -> dict[str, Tensor]:
        """Return a checkpoint's `tensors` (keyed as in the whole model), resized to fit where possible."""
        return tensors

    def set_domain_adaptation(self, is_adapting: bool) -> None:
        """Record whether the initial weights are for other classes, or cover only part of the model."""

    def validate_before_saving(self) -> None:
        """Raise `UserError` if the model could not predict any region with its current weights."""


def find_capabilities(model: nn.Module) -> list[DetectorCapabilities]:
    """Return the modules of `model`, including itself, that declare capabilities."""
    return [module for module in model.modules() if isinstance(module, DetectorCapabilities)]


def supports_ignore_regions(model: nn.Module) -> bool:
    """Return whether any module of `model` declares `supports_ignore_regions`."""
    return any(module.supports_ignore_regions for module in find_capabilities(model))
