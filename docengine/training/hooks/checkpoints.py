"""Periodic checkpoints, from which an interrupted training run resumes."""

import copy
import time
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Protocol

import torch
from mmengine.dist import is_main_process
from mmengine.hooks import Hook
from mmengine.registry import HOOKS
from mmengine.runner import Runner

from docengine.files import write_atomically

CHECKPOINT_FILE = "checkpoint.pt"
CHECKPOINT_INTERVAL_SECONDS = 30.0
_MAX_SAVE_SECONDS_PER_INTERVAL = 1.5
"""A slower save lengthens the interval in proportion, which limits saving to 5% of the training time."""


class Stateful(Protocol):
    """An object whose state is part of a checkpoint."""

    def state_dict(self) -> dict:
        """Return the state, as values that `torch.load` accepts with `weights_only=True`."""

    def load_state_dict(self, state: dict) -> object:
        """Restore a state that `state_dict` returned."""


@HOOKS.register_module()
class ResumeHook(Hook):
    """A hook that saves and restores the complete training state.

    MMEngine's own checkpoints require unrestricted unpickling, and omit the elapsed time and the hook states.
    """

    def __init__(
        self, components: Mapping[str, Stateful], directory: Path, get_milestone: Callable[[], object]
    ) -> None:
        """Checkpoint `components`, in order, periodically and whenever `get_milestone()` changes."""
        self._components, self._get_milestone = components, get_milestone
        self._path = directory / CHECKPOINT_FILE
        self._interval_seconds = CHECKPOINT_INTERVAL_SECONDS

    def restore_checkpoint(self, runner: Runner) -> None:
        """Load the checkpoint if it exists. Keep the initial state if it is corrupt."""
        if not self._path.exists():
            return
        initial_state = copy.deepcopy(self._collect_state())
        try:
            self._load_state(torch.load(self._path, map_location="cpu", weights_only=True))
        except Exception as error:  # a corrupt file can raise any exception type
            runner.logger.info(f"Starting at step 0 because {CHECKPOINT_FILE} is corrupt: {error}")
            self._load_state(initial_state)

    def before_train(self, runner: Runner) -> None:
        """Start the first checkpoint interval."""
        self._start_interval()

    def after_train_iter(self, runner: Runner, batch_idx: int, data_batch: dict, outputs: dict) -> None:
        """Save a checkpoint on rank 0 if the interval has elapsed or the milestone has changed."""
        now = time.monotonic()
        has_interval_elapsed = now - self._last_save_time >= self._interval_seconds
        if is_main_process() and (has_interval_elapsed or self._get_milestone() != self._last_milestone):
            # With a path instead of a file object, `torch.save` hides the cause of a write error.
            with write_atomically(self._path) as temporary_path, temporary_path.open("wb") as file:
                torch.save(self._collect_state(), file)
            interval_factor = max(1, (time.monotonic() - now) / _MAX_SAVE_SECONDS_PER_INTERVAL)
            self._interval_seconds = CHECKPOINT_INTERVAL_SECONDS * interval_factor
            self._start_interval()

    def _start_interval(self) -> None:
        self._last_save_time, self._last_milestone = time.monotonic(), self._get_milestone()

    def _collect_state(self) -> dict:
        return {name: component.state_dict() for name, component in self._components.items()}

    def _load_state(self, state: dict) -> None:
        for name, component in self._components.items():
            component.load_state_dict(state[name])
