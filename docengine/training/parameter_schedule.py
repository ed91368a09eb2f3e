"""The optimizer's hyperparameters as a function of progress: docengine's schedule or a `param_scheduler`."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import torch
from mmengine.registry import PARAM_SCHEDULERS
from torch.optim import Optimizer

from docengine.errors import UserError
from docengine.training.schedule import compute_learning_rate_factor
from docengine.training.semi_supervised.options import EPOCH_COUNT

_MAX_WARMUP_FRACTION = 0.5
_SHORTENED_WARMUP_FRACTION = 0.1


@dataclass(frozen=True)
class ConfigTimeline:
    """The epochs and iterations of a config's schedule, which is stretched over the run's budget."""

    epoch_count: int
    iteration_count: int

    @classmethod
    def from_config(cls, training: Mapping[str, Any], step_count: int) -> "ConfigTimeline":
        """Build the timeline of `DetectorConfig.training` for a run of `step_count` steps.

        Without `max_iters`, an iteration is a step, unless a warm-up would then take most of the run.
        """
        schedulers = _list_schedulers(training)
        last_epochs = [scheduler.get("end", 0) for scheduler in schedulers if scheduler.get("by_epoch", True)]
        epoch_count = training.get("max_epochs") or max(last_epochs, default=0) or EPOCH_COUNT
        if "max_iters" in training:
            return cls(epoch_count, training["max_iters"])
        ends = [scheduler.get("end", 0) for scheduler in schedulers if not scheduler.get("by_epoch", True)]
        if len(ends) == len(schedulers) and "max_epochs" not in training:
            return cls(epoch_count, step_count)
        warmup_length = min(filter(None, ends), default=0)
        if warmup_length > _MAX_WARMUP_FRACTION * step_count:
            step_count = round(warmup_length / _SHORTENED_WARMUP_FRACTION)
        return cls(epoch_count, epoch_count * math.ceil(step_count / epoch_count))

    def get_iteration(self, progress: float) -> int:
        """Return the 0-based iteration at `progress` in [0, 1]."""
        return int(progress * self.iteration_count + 1e-6)

    def get_epoch(self, progress: float) -> int:
        """Return the 0-based epoch at `progress` in [0, 1]."""
        return int(progress * self.epoch_count + 1e-6)


class ParameterSchedule:
    """Sets the hyperparameters of `optimizer`. It has no state to checkpoint, since it replays from step 0.

    `auto_scale_lr` multiplies the scheduled rate, so an absolute `eta_min` is scaled too.
    """

    def __init__(self, optimizer: Optimizer, training: Mapping[str, Any], total_batch_size: int) -> None:
        self._optimizer, self._training = optimizer, training
        self._rate_factor = total_batch_size / training.get("base_batch_size", total_batch_size)
        self._initial_values = [_get_hyperparameters(group) for group in optimizer.param_groups]
        self._schedulers: list[Any] = []
        self._iteration = self._epoch = 0

    def start(self, step_count: int) -> None:
        """Build the config's schedulers for a run of `step_count` steps."""
        if not (configs := _list_schedulers(self._training)):
            return
        self._timeline = timeline = ConfigTimeline.from_config(self._training, step_count)
        # `paramwise_cfg` gives each tensor a group, so the schedulers step only the distinct groups.
        groups = {repr(values): values | {"params": [torch.zeros(1)]} for values in self._initial_values}
        self._scheduled_groups = [groups[repr(values)] for values in self._initial_values]
        proxy_optimizer = Optimizer(list(groups.values()), self._optimizer.defaults)
        epoch_length = max(1, timeline.iteration_count // timeline.epoch_count)
        for config in configs:
            end = timeline.epoch_count if config.get("by_epoch", True) else timeline.iteration_count
            arguments = {"optimizer": proxy_optimizer, "epoch_length": epoch_length}
            try:
                scheduler = PARAM_SCHEDULERS.build({"end": end} | config, default_args=arguments)
                if getattr(scheduler, "need_val_args", False):
                    raise ValueError("it requires validation metrics, which training does not compute")
            except (AssertionError, KeyError, TypeError, ValueError) as error:
                raise UserError(
                    f"Cannot build param_scheduler = {config}: {error}. Correct it in the detector config."
                ) from error
            self._schedulers.append(scheduler)

    def apply(self, progress: float) -> None:
        """Set the hyperparameters for `progress` in [0, 1], which must not decrease between calls."""
        if self._schedulers:
            self._step_schedulers(progress)
            values, factor = list(map(_get_hyperparameters, self._scheduled_groups)), 1.0
        else:
            values, factor = self._initial_values, compute_learning_rate_factor(progress)
        for group, group_values in zip(self._optimizer.param_groups, values, strict=True):
            group.update(group_values, lr=group_values["lr"] * factor * self._rate_factor)

    def _step_schedulers(self, progress: float) -> None:
        """Step in MMEngine's order. Each scheduler modifies the value that the previous one left."""
        while self._iteration < self._timeline.get_iteration(progress):
            self._iteration += 1
            self._step_once(by_epoch=False)
            while self._epoch < self._timeline.get_epoch(self._iteration / self._timeline.iteration_count):
                self._epoch += 1
                self._step_once(by_epoch=True)

    def _step_once(self, by_epoch: bool) -> None:
        for scheduler in self._schedulers:
            if scheduler.by_epoch == by_epoch:
                scheduler.step()


def _list_schedulers(training: Mapping[str, Any]) -> list[dict]:
    schedulers = training.get("param_scheduler", [])
    return [schedulers] if isinstance(schedulers, dict) else list(schedulers)


def _get_hyperparameters(group: dict) -> dict:
    return {key: value for key, value in group.items() if key not in ("params", "param_names")}
