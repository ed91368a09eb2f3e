"""Initialize a model from a checkpoint, whose classes are matched to the user's by name."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from torch import Tensor, nn

from docengine.detectors import compat
from docengine.detectors.capabilities import find_capabilities
from docengine.detectors.checkpoint import read_weights
from docengine.detectors.class_map import NoMatchingClassError, match_classes
from docengine.detectors.config import DetectorConfig
from docengine.errors import UserError


@dataclass(frozen=True)
class CheckpointClasses:
    """The outputs of a checkpoint's class head."""

    names: list[str]
    """As recorded in the checkpoint. If it has none, the indices: "0", "1" and so on."""
    user_names: list[str]
    """The user's class for each of `names`, or "" if there is none."""
    is_matched_by_index: bool
    """Whether the user's class order is assumed, since there are neither names nor a `class_map`."""

    @classmethod
    def from_checkpoint(
        cls, config: DetectorConfig, checkpoint_path: Path, class_map: Mapping[str, str]
    ) -> "CheckpointClasses":
        """Match the checkpoint's classes to `config.classes`, through `class_map` and ignoring case."""
        tensors, recorded_names = read_weights(checkpoint_path)
        names = recorded_names or [str(index) for index in range(_count_classes(config, tensors))]
        if recorded_names is None and not class_map and len(names) == len(config.classes):
            return cls(names, config.classes, is_matched_by_index=True)
        indices = match_classes(names, config.classes, class_map)
        user_names = ["" if index is None else config.classes[index] for index in indices]
        return cls(names, user_names, is_matched_by_index=False)

    def configure_unchanged_head(self, config: DetectorConfig, checkpoint_path: Path) -> DetectorConfig:
        """Return the config that predicts exactly as the checkpoint does, under the user's class names.

        Dropping or adding rows of the head would change the other classes' scores, and add random detections.
        """
        if not any(self.user_names):
            raise NoMatchingClassError.from_classes(checkpoint_path, self.names)
        return config if self.user_names == config.classes else replace(config, head_classes=self.user_names)


def build_initial_model(
    config: DetectorConfig, checkpoint_path: Path | None, checkpoint_classes: Sequence[str] | None = None
) -> tuple[nn.Module, list[str]]:
    """Build the model to train, and load the compatible tensors of `checkpoint_path` into it.

    `checkpoint_classes` defaults to `CheckpointClasses.user_names` without a `class_map`.
    Return the model and the names of the tensors that the checkpoint did not provide. A resumed training run
    also calls this, which restores the state set by `set_domain_adaptation`.
    """
    model = config.build_model()
    if checkpoint_path is None:
        _initialize_weights(model)
        return model, []
    if checkpoint_classes is None:
        checkpoint_classes = CheckpointClasses.from_checkpoint(config, checkpoint_path, {}).user_names
    tensors, state = read_weights(checkpoint_path)[0], model.state_dict()
    for module in find_capabilities(model):
        tensors = module.adapt_initial_weights(tensors)
    classes = config.head_classes or config.classes
    rows_per_class = {} if list(checkpoint_classes) == classes else _count_rows_per_class(config, state)
    compatible = {
        name: tensors[name]
        for name in state.keys() & tensors.keys() - rows_per_class.keys()
        if tensors[name].shape == state[name].shape
    }
    if not any(tensor.ndim > 1 for tensor in compatible.values()):
        raise UserError(
            f"None of the weights in {checkpoint_path} match this detector's tensors. "
            "Set config to the one that they were trained with, or remove the checkpoint setting."
        )
    if len(compatible) < len(state):
        backbone_names = {name for name in state if name.startswith("backbone.") and state[name].ndim > 1}
        _initialize_weights(
            model, include_backbone=not backbone_names or not backbone_names <= compatible.keys()
        )
    for name in rows_per_class.keys() & tensors.keys():
        merged = _copy_class_rows(
            state[name], classes, tensors[name], checkpoint_classes, rows_per_class[name]
        )
        if merged is not None:
            compatible[name] = merged
    with compat.suppress_output():
        model.load_state_dict(state | compatible)
    is_adapting = len(compatible) < len(state) or set(checkpoint_classes) != set(classes)
    for module in find_capabilities(model):
        module.set_domain_adaptation(is_adapting)
    return model, sorted(state.keys() - compatible.keys())


def _initialize_weights(model: nn.Module, include_backbone: bool = True) -> None:
    if not include_backbone:
        model.backbone.init_weights = lambda: None  # it would download weights that are then overwritten
    try:
        with compat.suppress_output():
            model.init_weights()
    except UserError:
        raise
    except Exception as error:  # each download backend has its own exception types
        raise UserError(
            f"The config's pretrained weights could not be fetched: {error}. Connect to the network once, "
            "specify a checkpoint, or use the preset 'dense', which has no pretrained weights."
        ) from error


def _count_rows_per_class(config: DetectorConfig, state: dict[str, Tensor]) -> dict[str, int]:
    """Return the number of rows that one more class adds, for each tensor whose shape it changes."""
    extended_state = replace(config, classes=[*config.classes, ""]).build_model().state_dict()
    return {
        name: len(extended_state[name]) - len(tensor)
        for name, tensor in state.items()
        if extended_state[name].shape != tensor.shape
    }


def _count_classes(config: DetectorConfig, tensors: dict[str, Tensor]) -> int:
    """Infer a checkpoint's class count from the size of its head. Without a head, return the user's count."""
    state = config.build_model().state_dict()
    for name, row_count in _count_rows_per_class(config, state).items():
        if row_count and name in tensors:
            return max(1, len(config.classes) + (len(tensors[name]) - len(state[name])) // row_count)
    return len(config.classes)


def _copy_class_rows(
    target: Tensor,
    target_classes: list[str],
    source: Tensor,
    source_classes: Sequence[str],
    anchor_count: int,
) -> Tensor | None:
    """Return a copy of `target` with the rows of `source` for the background and for the shared classes.

    The rows must be `anchor_count` groups, each with one row per class and at most one background row.
    Return None otherwise, or if no class is shared. Merged classes get the mean of their rows.
    """
    if not anchor_count or len(target) % anchor_count or set(target_classes).isdisjoint(source_classes):
        return None
    background_row_count = len(target) // anchor_count - len(target_classes)
    expected_shape = (anchor_count * (len(source_classes) + background_row_count), *target.shape[1:])
    if background_row_count > 1 or source.shape != expected_shape:
        return None
    merged, source = (tensor.unflatten(0, (anchor_count, -1)) for tensor in (target.clone(), source))
    merged[:, len(target_classes) :] = source[:, len(source_classes) :]
    for target_index, name in enumerate(target_classes):
        if source_indices := [index for index, other in enumerate(source_classes) if other == name]:
            merged[:, target_index] = source[:, source_indices].float().mean(dim=1)
    return merged.flatten(0, 1)
