"""The training budget, the learning rate schedule, and the record of a run in `schedule.json`."""

import json
import math
from collections import Counter
from collections.abc import Iterable
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Literal, NamedTuple

from docengine.detectors.device import get_device
from docengine.files import write_json

_SCHEDULE_FILE = "schedule.json"
_WARMUP_FRACTION = 0.03
_DECAY_FRACTION = 0.7
_CONTAINER_MODULES = ("bbox_head", "body", "model")
"""Heads and model wrappers. They contain several components, so their children are reported instead."""


class _DefaultBudget(NamedTuple):
    reference_minutes: float
    reference_page_count: int
    max_minutes: float


# With these budgets, a run on 30 labelled pages and 300 scans takes under 20 minutes.
_DEFAULT_BUDGETS = {"teacher": _DefaultBudget(4.0, 30, 30.0), "student": _DefaultBudget(6.0, 200, 120.0)}
_GPU_BUDGET_FACTOR = 3
"""GPUs are used for the larger models, which converge more slowly."""


@dataclass
class TrainingSchedule:
    """The planned and actual length of a training run. The field names are the keys of `schedule.json`."""

    steps: int
    """The planned number of steps."""
    seconds: float | None
    """The time budget for `steps`. None if the user specified the number of steps."""
    batch_size: int
    """Per process."""
    processes: int = 1
    steps_done: int = 0
    """Less than `steps` if the time budget ran out first."""
    taken_weights: list[str] = field(default_factory=list)
    """The tensors loaded from the initial weights, including those with only the rows of shared classes."""
    unfilled_weights: list[str] = field(default_factory=list)
    """The tensors for which the initial weights had no compatible entry."""
    assumed_classes: list[str] = field(default_factory=list)
    """The class order that was assumed for initial weights that record no class names."""
    unreadable_pages: dict[str, str] = field(default_factory=dict)
    """The error message of each skipped page, by page name."""

    def compute_progress(self, completed_steps: int, elapsed_seconds: float) -> float:
        """Return the larger of the completed fractions of `steps` and `seconds`, at most 1.

        A run that slows down therefore still decays its learning rate within the time budget.
        """
        if completed_steps >= self.steps:
            return 1.0
        time_fraction = elapsed_seconds / self.seconds if self.seconds else 0
        return min(1.0, max(completed_steps / self.steps, time_fraction))

    def record_initial_weights(self, tensor_names: Iterable[str], missing_names: list[str]) -> None:
        """Record which tensors were loaded. `tensor_names` is empty if there were no initial weights."""
        self.taken_weights = sorted(set(tensor_names) - set(missing_names))
        self.unfilled_weights = missing_names

    def describe_initial_weights(self) -> str:
        """Return a message that lists the components loaded from the initial weights, or "" without any."""
        loaded_counts = Counter(map(_get_component_name, self.taken_weights))
        missing_counts = Counter(map(_get_component_name, self.unfilled_weights))
        if not missing_counts:
            return "Loaded all tensors from the initial weights." if loaded_counts else ""
        loaded = [
            f"{name} ({count} of {count + missing_counts[name]} tensors)" if name in missing_counts else name
            for name, count in loaded_counts.items()
        ]
        message = f"Loaded from the initial weights: {', '.join(loaded)}. " if loaded else ""
        if not_loaded := [name for name in missing_counts if name not in loaded_counts]:
            message += f"Newly initialized: {', '.join(not_loaded)}. "
        return f"{message}The model's {_SCHEDULE_FILE} lists each tensor."

    def save(self, directory: Path) -> None:
        """Write `schedule.json` in `directory`."""
        write_json(directory / _SCHEDULE_FILE, asdict(self))

    @classmethod
    def load(cls, directory: Path) -> "TrainingSchedule | None":
        """Read `schedule.json` in `directory`. Return None if it is missing or corrupt."""
        try:
            return cls(**json.loads((directory / _SCHEDULE_FILE).read_text(encoding="utf-8")))
        except (FileNotFoundError, ValueError, TypeError):
            return None


def compute_default_minutes(role: Literal["teacher", "student"], page_count: int) -> float:
    """Return the default of `{role}.minutes`, which grows with the square root of `page_count`."""
    budget = _DEFAULT_BUDGETS[role]
    minutes = budget.reference_minutes * math.sqrt(page_count / budget.reference_page_count)
    minutes = min(max(minutes, 1.0), budget.max_minutes)
    return minutes * (1 if get_device().type == "cpu" else _GPU_BUDGET_FACTOR)


def compute_learning_rate_factor(progress: float) -> float:
    """Return the factor at `progress` in [0, 1]: linear warm-up, a plateau at 1, then linear decay to 0."""
    return min(0.1 + progress / _WARMUP_FRACTION, 1.0, (1 - progress) / _DECAY_FRACTION)


def _get_component_name(tensor_name: str) -> str:
    """Return the outermost module in the state-dict key `tensor_name` that is not a container."""
    module_path = tensor_name.split(".")[:-1] or [tensor_name]
    while len(module_path) > 1 and module_path[0] in _CONTAINER_MODULES:
        del module_path[0]
    return module_path[0]
