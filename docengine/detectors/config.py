"""Load an MMDetection config, reduce it to the values that docengine uses, and build its model."""

import copy
import json
import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from mmengine.config import ConfigDict
from mmengine.model import revert_sync_batchnorm
from mmengine.registry import MODELS
from torch import nn

from docengine.config.detector_file import (
    DEFAULT_LONG_SIDE,
    find_test_long_side,
    iterate_dicts,
    parse_config_file,
    requires_bitmap_masks,
    select_training_values,
)
from docengine.config.presets import parse_hugging_face_source, resolve_config_path
from docengine.detectors import compat
from docengine.detectors.capabilities import DetectorCapabilities, ResolutionContext, find_capabilities
from docengine.detectors.registry import import_component_class, import_custom_modules
from docengine.detectors.views import PageInput
from docengine.errors import UserError
from docengine.geometry.limits import MAX_REGIONS_PER_PAGE

DEFAULT_BATCH_SIZE = 2
_REGION_COUNT_MARGIN = 1.5
_LEARNING_RATE_OPTION = "optim_wrapper.optimizer.lr"
_DEFAULT_OPTIM_WRAPPER = {"optimizer": {"type": "AdamW", "lr": 1e-4}}


@dataclass(frozen=True)
class DetectorConfig:
    """The JSON-serializable definition of a detector. The field names are keys in `model.json`."""

    classes: list[str]
    model: dict
    optim_wrapper: dict
    page_input: PageInput
    batch_size: int
    with_masks: bool
    """Whether the model's loss requires a bitmap mask for each region."""
    imports: list[str]
    """The module names in the config's `custom_imports`."""
    outlines: bool = False
    """Whether the training labels have polygons. Otherwise predicted masks are discarded."""
    head_classes: list[str] | None = None
    """For a checkpoint that is used unchanged: the name in `classes` of each output, or "" if none."""
    training: dict = field(default_factory=dict, compare=False)
    """The result of `select_training_values`. It is not saved."""

    @classmethod
    def from_config(
        cls,
        name_or_path: str,
        classes: Sequence[str],
        class_map: Mapping[str, str] | None = None,
        options: Mapping[str, object] | None = None,
    ) -> "DetectorConfig":
        """Load a preset, a config file or an `hf:` source, and override the dotted keys in `options`.

        Any Hugging Face model that the config names is downloaded, and embedded except for its weights.
        """
        config = _read_config(name_or_path)
        _resolve_components(ResolutionContext(name_or_path, config, classes, class_map or {}))
        for key, value in (options or {}).items():
            _set_option(config, key, value)
        if options and _LEARNING_RATE_OPTION in options and "auto_scale_lr.enable" not in options:
            config.pop("auto_scale_lr", None)  # the option is the rate for docengine's batch size
        return cls._from_dict(config, classes)

    @classmethod
    def from_unresolved_config(cls, name_or_path: str, classes: Sequence[str]) -> "DetectorConfig":
        """Load a config without any download. If it names a Hugging Face model, it cannot be built."""
        return cls._from_dict(_read_config(name_or_path), classes)

    @classmethod
    def _from_dict(cls, config: dict, classes: Sequence[str]) -> "DetectorConfig":
        imports = config.get("custom_imports", {}).get("imports", [])
        return cls(
            classes=list(classes),
            model=config["model"],
            optim_wrapper=config.get("optim_wrapper") or _DEFAULT_OPTIM_WRAPPER,
            page_input=PageInput(**config.get("page_input") or {"long_side": find_test_long_side(config)}),
            batch_size=config.get("pages_per_step", DEFAULT_BATCH_SIZE),
            with_masks=requires_bitmap_masks(config),
            imports=[imports] if isinstance(imports, str) else list(imports),
            training=select_training_values(config),
        )

    @property
    def accepts_class_map(self) -> bool:
        """Whether a component of the model has pretrained classes, to which it applies `class_map`."""
        return any(component_class.accepts_class_map for component_class, _ in _find_components(self.model))

    def with_region_capacity(self, region_count: int) -> "DetectorConfig":
        """Return a config whose `num_queries` and `max_per_img` exceed `region_count` by a margin."""
        capacity = min(math.ceil(_REGION_COUNT_MARGIN * region_count), MAX_REGIONS_PER_PAGE)
        model = copy.deepcopy(self.model)
        for section, key in ((model, "num_queries"), (model.get("test_cfg") or {}, "max_per_img")):
            if 0 < section.get(key, 0) < capacity:
                section[key] = capacity
        return replace(self, model=model)

    def build_model(self) -> nn.Module:
        """Build the model for `classes`, without calling `init_weights` or downloading anything."""
        compat.register_mmdet()
        model_config = copy.deepcopy(self.model)  # DINO mutates its config
        class_count = len(self.head_classes or self.classes)
        overrides = {"num_classes": class_count, "num_things_classes": class_count, "outlines": self.outlines}
        for component in iterate_dicts(model_config):
            component.update({key: value for key, value in overrides.items() if key in component})
        try:
            with compat.suppress_output():
                for component in iterate_dicts(model_config):
                    import_component_class(component.get("type"))
                import_custom_modules(self.imports)
                model = revert_sync_batchnorm(MODELS.build(ConfigDict(model_config)))
        except Exception as error:  # a component's constructor can raise any exception type
            raise UserError(f"The config's model cannot be built: {error}. Correct the config.") from error
        if not any(module.manages_precision for module in find_capabilities(model)):
            compat.run_backbone_in_bf16(model)
        return model


def _read_config(name_or_path: str) -> dict:
    if (source := parse_hugging_face_source(name_or_path)) is not None:
        return {"model": {"type": "HuggingFaceDetector", "source": source}}
    path = resolve_config_path(name_or_path)
    compat.register_mmdet()
    config = parse_config_file(path)
    try:
        with compat.suppress_output():
            if custom_imports := config.get("custom_imports"):
                import_custom_modules(**custom_imports)
        PageInput(**config.get("page_input") or {"long_side": DEFAULT_LONG_SIDE})  # validates its keys
    except Exception as error:  # an imported module can raise any exception type
        raise UserError(f"The detector config {path} cannot be read: {error}. Correct it.") from error
    return config


def _resolve_components(context: ResolutionContext) -> None:
    for component_class, component in _find_components(context.config["model"]):
        component_class.resolve_config(component, context)


def _find_components(model_config: dict) -> list[tuple[type[DetectorCapabilities], dict]]:
    """Return the class and the config of each component whose class declares capabilities."""
    compat.register_mmdet()
    return [
        (component_class, component)
        for component in iterate_dicts(model_config)
        if isinstance(component_class := import_component_class(component.get("type")), type)
        and issubclass(component_class, DetectorCapabilities)
    ]


def _set_option(config: dict, key: str, value: object) -> None:
    """Overwrite an existing int, float or bool value. Any other `key` is rejected, which catches typos."""
    *parent_keys, leaf_key = key.split(".")
    parent: Any = config
    for parent_key in parent_keys:
        parent = parent.get(parent_key) if isinstance(parent, dict) else None
    current_value = parent.get(leaf_key) if isinstance(parent, dict) else None
    if not isinstance(current_value, int | float):
        raise UserError(
            f"Invalid key '{key}' in options: the config has no int, float or bool value at that key. "
            "Correct the key."
        )
    if type(value) is not type(current_value) and (type(value), type(current_value)) != (int, float):
        raise UserError(
            f"Invalid value for '{key}' in options: {json.dumps(value)}. "
            f"Specify a value of type {type(current_value).__name__}, such as {json.dumps(current_value)}."
        )
    parent[leaf_key] = value
