"""The hook that converts a time budget into steps and applies the schedule, and its thread count tuner."""

import copy
import statistics
import time
from pathlib import Path

import torch
from mmengine.dist import all_gather_object, is_main_process
from mmengine.hooks import Hook
from mmengine.runner import Runner

from docengine.files import write_text
from docengine.training.dataset import BatchStream
from docengine.training.distributed import broadcast_object
from docengine.training.parameter_schedule import ParameterSchedule
from docengine.training.schedule import TrainingSchedule

_BATCH_NORM_FREEZE_PROGRESS = 0.65
_LOSS_ROW_COUNT = 100
_BENCHMARK_STEP_COUNT = 12
_BENCHMARK_TIME_FRACTION = 0.1
_TRIAL_STEP_COUNT = 4
_MAX_TRIAL_SECONDS = 1.0
_TRIAL_INTERVAL_FACTOR = 15
"""The time between two thread count trials, as a multiple of the last trial's duration."""


class ThreadCountTuner:
    """A tuner that periodically times the full and the halved torch thread count, and keeps the faster.

    While another process occupies a core, the full thread count is far slower than half of it.
    """

    def __init__(self) -> None:
        self._active_count = torch.get_num_threads()
        self._alternative_count = max(1, self._active_count // 2)
        self._step_durations: list[float] = []
        self._baseline_seconds: float | None = None
        self._trial_interval_seconds = 0.0

    @property
    def is_trial_running(self) -> bool:
        """Whether the active thread count is being timed against the previous one."""
        return self._baseline_seconds is not None

    def record_step(self, seconds: float) -> None:
        """Record the duration of a training step, and start or finish a trial if one is due."""
        self._step_durations.append(seconds)
        if len(self._step_durations) < 2 or self._active_count == self._alternative_count:
            return
        total_seconds = sum(self._step_durations)
        median_seconds = statistics.median_low(self._step_durations[-_TRIAL_STEP_COUNT:])
        if self._baseline_seconds is None:
            if total_seconds >= self._trial_interval_seconds:
                self._swap_thread_counts()
                self._baseline_seconds, self._step_durations = median_seconds, []
        elif len(self._step_durations) >= _TRIAL_STEP_COUNT or total_seconds >= _MAX_TRIAL_SECONDS:
            if median_seconds > self._baseline_seconds:
                self._swap_thread_counts()
            self._trial_interval_seconds = _TRIAL_INTERVAL_FACTOR * total_seconds
            self._baseline_seconds, self._step_durations = None, []

    def _swap_thread_counts(self) -> None:
        self._active_count, self._alternative_count = self._alternative_count, self._active_count
        torch.set_num_threads(self._active_count)


class TrainingScheduleHook(Hook):
    """A hook that sets the learning rate, advances the batch stream and ends the training loop.

    With a `deadline` (a `time.monotonic` value), it first measures the step time to plan `schedule.steps`.
    """

    def __init__(
        self,
        schedule: TrainingSchedule,
        parameter_schedule: ParameterSchedule,
        deadline: float | None,
        batches: BatchStream,
        output_directory: Path,
    ) -> None:
        self._schedule, self._deadline, self._batches = schedule, deadline, batches
        self._parameter_schedule, self._output_directory = parameter_schedule, output_directory
        self._thread_tuner = ThreadCountTuner()
        self._losses: list[float] = []
        self._elapsed_seconds = 0.0

    def before_train(self, runner: Runner) -> None:
        """Plan the schedule if necessary, save it, and start the clock."""
        if self._deadline is not None:
            self._plan_schedule(runner, self._deadline)
        self._parameter_schedule.start(self._schedule.steps)
        if is_main_process():
            self._schedule.save(self._output_directory)
        runner.logger.info(f"Training from step {self._batches.step} of {self._schedule.steps}")
        self._start_time = time.monotonic() - self._elapsed_seconds
        runner.train_loop.stop_training = self._batches.progress == 1

    def before_train_iter(self, runner: Runner, batch_idx: int, data_batch: dict) -> None:
        """Set the learning rate, and freeze the batch normalization statistics late in the run."""
        self._step_start_time = time.monotonic()
        self._parameter_schedule.apply(self._batches.progress)
        if self._batches.progress > _BATCH_NORM_FREEZE_PROGRESS:
            # Inference uses the running statistics, which differ from those of a small batch.
            for module in runner.model.modules():
                if isinstance(module, torch.nn.BatchNorm2d):
                    module.eval()

    def after_train_iter(self, runner: Runner, batch_idx: int, data_batch: dict, outputs: dict) -> None:
        """Record the loss and the elapsed time, and stop the loop when the schedule is complete."""
        self._losses.append(outputs["loss"].item())
        if self._schedule.seconds:  # with a fixed step count, a constant thread count keeps runs reproducible
            self._thread_tuner.record_step(time.monotonic() - self._step_start_time)
        self._elapsed_seconds = broadcast_object(time.monotonic() - self._start_time)
        self._update_batch_stream()
        runner.train_loop.stop_training = self._batches.progress == 1

    def after_train(self, runner: Runner) -> None:
        """Record the step count and the unreadable pages of all ranks, and write `losses.csv`."""
        self._schedule.steps_done = len(self._losses)
        for unreadable_pages in all_gather_object(self._batches.unreadable_pages):
            self._schedule.unreadable_pages |= unreadable_pages
        if is_main_process():
            self._write_losses()

    def state_dict(self) -> dict:
        """Return the loss history, the elapsed time and torch's random state."""
        return {"losses": self._losses, "seconds": self._elapsed_seconds, "random": torch.get_rng_state()}

    def load_state_dict(self, state: dict) -> None:
        """Restore `state`, and move the batch stream to the step after it."""
        self._losses, self._elapsed_seconds = state["losses"], state["seconds"]
        torch.set_rng_state(state["random"])
        self._update_batch_stream()

    def _update_batch_stream(self) -> None:
        step = len(self._losses)
        self._batches.step = step
        self._batches.progress = self._schedule.compute_progress(step, self._elapsed_seconds) if step else 0.0

    def _plan_schedule(self, runner: Runner, deadline: float) -> None:
        """Time a few steps, revert their effects, and plan as many steps as fit before `deadline`."""
        initial_weights = copy.deepcopy(runner.model.state_dict())
        for group in runner.optim_wrapper.optimizer.param_groups:
            group["lr"] = 0.0
        runner.model.train()
        benchmark_deadline = time.monotonic() + _BENCHMARK_TIME_FRACTION * (deadline - time.monotonic())
        durations: list[float] = []
        while broadcast_object(
            len(durations) < 2
            or self._thread_tuner.is_trial_running
            or (len(durations) < _BENCHMARK_STEP_COUNT and time.monotonic() < benchmark_deadline)
        ):
            start_time = time.monotonic()
            # Each batch runs twice, because its first run also decodes pages and initializes kernels.
            batch = self._batches.get_batch(len(durations) // 2)
            runner.model.train_step(batch, runner.optim_wrapper)["loss"].item()
            durations.append(time.monotonic() - start_time)
            self._thread_tuner.record_step(durations[-1])
        runner.model.load_state_dict(initial_weights)
        runner.optim_wrapper.optimizer.state.clear()
        # Use the fastest step: the time budget corrects too many planned steps, but nothing corrects too few.
        step_seconds = min(durations)
        seconds = max(deadline - time.monotonic(), step_seconds)
        seconds, step_seconds = broadcast_object((seconds, step_seconds))
        self._schedule.seconds, self._schedule.steps = seconds, round(seconds / step_seconds)

    def _write_losses(self) -> None:
        window_size = max(1, len(self._losses) // _LOSS_ROW_COUNT)
        rows = [
            f"{step},{statistics.fmean(self._losses[step - window_size : step]):.4f}\n"
            for step in range(window_size, len(self._losses) + 1, window_size)
        ]
        write_text(self._output_directory / "losses.csv", "step,loss\n" + "".join(rows))
