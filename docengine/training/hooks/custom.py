"""The adapter that runs a config's `custom_hooks` as MMDetection's epoch-based runner would."""

from collections.abc import Mapping, Sequence
from types import SimpleNamespace
from typing import Any

from mmengine.hooks import Hook
from mmengine.registry import HOOKS
from mmengine.runner import Runner, get_priority
from torch import nn

from docengine.detectors import compat
from docengine.errors import UserError
from docengine.training.dataset import BatchStream
from docengine.training.parameter_schedule import ConfigTimeline
from docengine.training.schedule import TrainingSchedule


class _DatasetView:
    """The dataset as hooks see it. They switch its pipeline to end mosaic and mixup: our strong views."""

    def __init__(self, batches: BatchStream) -> None:
        self.metainfo, self._batches = batches.metainfo, batches

    def update_skip_type_keys(self, skip_type_keys: Sequence[str]) -> None:
        self._batches.uses_strong_views = False

    pipeline = property(fset=update_skip_type_keys)


class _RunnerView:
    """The runner as hooks see it: its model is the detector, and its epochs are those of the config."""

    def __init__(self, runner: Runner, **overrides: object) -> None:
        self._runner = runner
        self.epoch = self.iter = 0
        vars(self).update(overrides)

    def __getattr__(self, name: str) -> Any:
        return getattr(self._runner, name)


class CustomHooksAdapter(Hook):
    """A hook that calls the training and checkpoint methods of `custom_hooks`, in order of priority.

    The final weights are those that the hooks would write to a checkpoint, such as `EMAHook`'s average.
    """

    def __init__(
        self,
        training: Mapping[str, Any],
        detector: nn.Module,
        batches: BatchStream,
        schedule: TrainingSchedule,
    ) -> None:
        self._training, self._detector, self._batches, self._schedule = training, detector, batches, schedule
        self._hooks = sorted(map(_build_hook, training["custom_hooks"]), key=lambda hook: hook.priority)
        self._is_started = False
        self._restored_checkpoint: dict = {}

    def before_train(self, runner: Runner) -> None:
        """Start the hooks, restore their state if the run is resumed, and begin the current epoch."""
        self._timeline = ConfigTimeline.from_config(self._training, self._schedule.steps)
        self._view = _RunnerView(
            runner,
            model=self._detector,
            train_dataloader=SimpleNamespace(dataset=_DatasetView(self._batches)),
            epoch=self._timeline.get_epoch(self._batches.progress),
            iter=self._batches.step,
            max_epochs=self._timeline.epoch_count,
            max_iters=self._schedule.steps,
            _resume=bool(self._restored_checkpoint),
        )
        self._call_hooks("before_run")
        if self._restored_checkpoint:
            self._call_hooks("after_load_checkpoint", checkpoint=self._restored_checkpoint)
        self._is_started, self._restored_checkpoint = True, {}
        self._call_hooks("before_train")
        self._call_hooks("before_train_epoch")

    def before_train_iter(self, runner: Runner, batch_idx: int, data_batch: dict) -> None:
        """Call the hooks with the batch of the first branch."""
        batch = next(iter(data_batch["branches"].values()))
        self._call_hooks("before_train_iter", batch_idx=self._view.iter, data_batch=batch)

    def after_train_iter(self, runner: Runner, batch_idx: int, data_batch: dict, outputs: dict) -> None:
        """Call the hooks, then end every epoch that the step completed. A short run completes several."""
        batch = next(iter(data_batch["branches"].values()))
        self._call_hooks("after_train_iter", batch_idx=self._view.iter, data_batch=batch, outputs=outputs)
        self._view.iter += 1
        while self._view.epoch < self._timeline.get_epoch(self._batches.progress):
            self._call_hooks("after_train_epoch")
            self._view.epoch += 1
            if self._view.epoch < self._timeline.epoch_count:
                self._call_hooks("before_train_epoch")

    def after_train(self, runner: Runner) -> None:
        """Load the weights of the hooks' final checkpoint into the detector."""
        final_weights = {name: tensor.clone() for name, tensor in self.state_dict()["state_dict"].items()}
        self._detector.load_state_dict(final_weights)
        self._call_hooks("after_train")
        self._call_hooks("after_run")

    def state_dict(self) -> dict:
        """Return an MMEngine checkpoint of the detector, to which the hooks have added their state."""
        if not self._is_started:
            return {}
        meta = {"epoch": self._view.epoch, "iter": self._view.iter}
        checkpoint = {"meta": meta, "state_dict": dict(self._detector.state_dict())}
        self._call_hooks("before_save_checkpoint", checkpoint=checkpoint)
        return checkpoint

    def load_state_dict(self, state: dict) -> None:
        """Keep `state` until the hooks have been started."""
        self._restored_checkpoint = state

    def _call_hooks(self, method_name: str, **arguments: object) -> None:
        for hook in self._hooks:
            try:
                getattr(hook, method_name)(self._view, **arguments)
            except Exception as error:  # a hook can raise any exception type
                raise UserError(
                    f"{type(hook).__name__}.{method_name} in custom_hooks failed: {error!r}. "
                    "Correct the hook, or remove it from the detector config."
                ) from error


def _build_hook(config: dict) -> Any:
    try:
        with compat.suppress_output():
            hook = HOOKS.build({key: value for key, value in config.items() if key != "priority"})
        hook.priority = get_priority(config.get("priority", hook.priority))
    except Exception as error:  # a constructor can raise any exception type
        raise UserError(
            f"Cannot build {config.get('type')} in custom_hooks: {error}. Correct it in the detector config."
        ) from error
    return hook
