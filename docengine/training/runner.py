"""Assembly of MMEngine's `Runner` with the learner and the hooks that a training run requires."""

import copy
import logging
import shutil
import sys
import tempfile
import uuid
import warnings
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch
from mmengine.dist import get_world_size, is_main_process
from mmengine.hooks import Hook
from mmengine.logging import MMLogger
from mmengine.model import MMDistributedDataParallel
from mmengine.optim import OptimWrapper, build_optim_wrapper
from mmengine.registry import OPTIM_WRAPPERS
from mmengine.runner import Runner
from torch import Tensor, nn
from torch.utils.data import DataLoader

from docengine.detectors import compat
from docengine.detectors.capabilities import supports_ignore_regions
from docengine.detectors.config import DetectorConfig
from docengine.detectors.device import get_device
from docengine.detectors.inference import Detector
from docengine.errors import UserError
from docengine.progress import ProgressCallback
from docengine.training import muon  # noqa: F401 - registers the optimizer `ConvMuon`
from docengine.training.dataset import BatchStream
from docengine.training.examples import TrainingExample
from docengine.training.hooks.checkpoints import ResumeHook, Stateful
from docengine.training.hooks.custom import CustomHooksAdapter
from docengine.training.hooks.scheduling import TrainingScheduleHook
from docengine.training.parameter_schedule import ParameterSchedule
from docengine.training.schedule import TrainingSchedule
from docengine.training.semi_supervised.candidates import ROUNDS_DIRECTORY, UnlabelledPool
from docengine.training.semi_supervised.curriculum import CurriculumHook
from docengine.training.semi_supervised.learner import SemiSupervisedLearner
from docengine.training.semi_supervised.options import SemiSupervisedOptions
from docengine.training.semi_supervised.relabelling import EmaTeacherHook, RelabelHook

_DISABLED_DEFAULT_HOOKS = ("timer", "sampler_seed", "logger", "param_scheduler", "checkpoint")


@dataclass(frozen=True)
class TrainingRun:
    """The inputs of a training run. It is pickled and sent to every rank."""

    config: DetectorConfig
    options: SemiSupervisedOptions
    examples: Sequence[TrainingExample]
    pool: UnlabelledPool
    schedule: TrainingSchedule
    deadline: float | None
    """A `time.monotonic` value if `schedule.steps` has yet to be planned, otherwise None."""
    output_directory: Path
    seed: int


def run_training_loop(run: TrainingRun, model: nn.Module, progress: ProgressCallback) -> None:
    """Train `model` in place, resuming from the checkpoint in `run.output_directory` if there is one."""
    config, options = run.config, run.options
    batches = BatchStream(config, options, run.seed, supports_ignore_regions(model))
    curriculum_hook = CurriculumHook(options, run.examples, run.pool.words, batches)
    curriculum_hook.set_pseudo_labels(run.pool.first_round)
    learner = SemiSupervisedLearner(model, options).to(get_device())
    optim_wrapper = _build_optimizer(learner, config, batches)
    total_batch_size = config.batch_size * get_world_size()
    parameter_schedule = ParameterSchedule(optim_wrapper.optimizer, config.training, total_batch_size)
    schedule_hook = TrainingScheduleHook(
        run.schedule, parameter_schedule, run.deadline, batches, run.output_directory
    )

    hooks: list[Hook] = [schedule_hook]
    # The keys are stored in checkpoints.
    components: dict[str, Stateful] = {
        "model": learner,
        "optimizer": optim_wrapper.optimizer,
        "pacing": schedule_hook,
    }
    if "custom_hooks" in config.training:
        hooks.append(adapter := CustomHooksAdapter(config.training, model, batches, run.schedule))
        components["custom_hooks"] = adapter
    relabel_hook = None
    if options.relabel_every and run.pool.first_round:
        ema_hook = EmaTeacherHook(model, config.build_model().to(get_device()), options.ema_momentum)
        relabel_hook = RelabelHook(
            options.relabel_every,
            run.pool,
            Detector(config, ema_hook.teacher),
            curriculum_hook.set_pseudo_labels,
            batches,
            run.schedule,
            run.output_directory / ROUNDS_DIRECTORY,
        )
        hooks += [ema_hook, relabel_hook]
        components |= {"ema": ema_hook, "rounds": relabel_hook}
    components["curriculum"] = curriculum_hook
    resume_hook = ResumeHook(
        components, run.output_directory, lambda: relabel_hook and relabel_hook.round_index
    )
    hooks += [curriculum_hook, resume_hook, _ProgressHook(progress, batches)]

    thread_count = torch.get_num_threads()
    with tempfile.TemporaryDirectory() as temporary_directory:
        log_directory = run.output_directory if is_main_process() else Path(temporary_directory)
        runner = _build_runner(learner, optim_wrapper, batches, hooks, log_directory, run.seed)
        if run.deadline is None:
            resume_hook.restore_checkpoint(runner)
        try:
            runner.train()
        finally:
            torch.set_num_threads(thread_count)


class _ProgressHook(Hook):
    def __init__(self, progress: ProgressCallback, batches: BatchStream) -> None:
        self._progress, self._batches = progress, batches

    def after_train_iter(self, runner: Runner, batch_idx: int, data_batch: dict, outputs: dict) -> None:
        self._progress(self._batches.progress)


@OPTIM_WRAPPERS.register_module()
class FiniteOptimWrapper(OptimWrapper):
    """An optimizer wrapper that rejects a non-finite loss. MMEngine's would train and save NaN weights."""

    def update_params(self, loss: Tensor, *args: Any, **kwargs: Any) -> None:
        """Take an optimizer step, or raise `UserError` if `loss` is NaN or infinite."""
        if not loss.isfinite():
            raise UserError(
                f"Training diverged: the loss became {loss.item()}. "
                "Lower the learning rate (optim_wrapper.optimizer.lr), or use another checkpoint."
            )
        super().update_params(loss, *args, **kwargs)


class QuietRunner(Runner):
    """A `Runner` that logs only to `training.log`, and does not reinitialize its model's weights."""

    def __init__(self, **options: Any) -> None:
        # Runners with the same name would share a logger, a message hub and a visualizer.
        super().__init__(experiment_name=uuid.uuid4().hex, default_scope="mmdet", **options)

    def build_logger(self, log_level: int | str = "INFO", **options: Any) -> MMLogger:
        """Build a logger that has only a file handler."""
        logger = super().build_logger(log_level, log_file=f"{self.work_dir}/training.log", **options)
        logger.handlers = [handler for handler in logger.handlers if isinstance(handler, logging.FileHandler)]
        for handler in logger.handlers:
            # On a full disk this would print a traceback per record. The next checkpoint reports the error.
            handler.handleError = lambda record: None
        return logger

    def wrap_model(self, model_wrapper_cfg: None, model: nn.Module) -> nn.Module:
        """Wrap `model` for data-parallel training. MMEngine's version calls CUDA even on a CPU."""
        if get_world_size() == 1:
            return model
        return MMDistributedDataParallel(module=model, broadcast_buffers=False, find_unused_parameters=True)

    def train(self) -> nn.Module:
        """Run the training loop without warnings, then close the log file."""
        try:
            with warnings.catch_warnings(action="ignore"):
                return super().train()
        finally:
            # This logger remains MMEngine's current one, and must not write to `work_dir` afterwards.
            while self.logger.handlers:
                self.logger.handlers.pop().close()

    def _init_model_weights(self) -> None:
        """Do nothing: the base class would overwrite the initial weights."""


def _build_optimizer(
    learner: SemiSupervisedLearner, config: DetectorConfig, batches: BatchStream
) -> OptimWrapper:
    """Build the optimizer on `learner.detector`, because `paramwise_cfg` names the detector's layers."""
    wrapper_config = {
        key: value for key, value in config.optim_wrapper.items() if key not in ("loss_scale", "dtype")
    }
    try:
        with compat.suppress_output():
            wrapper = build_optim_wrapper(learner.detector, wrapper_config | {"type": "FiniteOptimWrapper"})
    except (KeyError, TypeError, ValueError) as error:
        raise UserError(
            f"Cannot build optim_wrapper = {wrapper_config}: {error}. Correct it in the detector config."
        ) from error
    if learner.consistency:
        # One forward pass sets the input width of the lazy projection. Its effect on buffers is reverted.
        initial_weights = copy.deepcopy(learner.detector.state_dict())
        with torch.no_grad(), compat.suppress_output():
            learner.train()(**batches.get_batch(0))
        learner.detector.load_state_dict(initial_weights)
        wrapper.optimizer.add_param_group({"params": list(learner.consistency.parameters())})
    return wrapper


def _build_runner(
    learner: nn.Module,
    optim_wrapper: OptimWrapper,
    batches: BatchStream,
    hooks: list[Hook],
    log_directory: Path,
    seed: int,
) -> Runner:
    with compat.suppress_output():
        runner = QuietRunner(
            model=learner,
            work_dir=str(log_directory),
            # A separate generator keeps the loader from advancing the random state that checkpoints restore.
            train_dataloader=DataLoader(
                batches, batch_size=None, collate_fn=lambda batch: batch, generator=torch.Generator()
            ),
            train_cfg={"by_epoch": False, "max_iters": sys.maxsize},  # `TrainingScheduleHook` ends the loop
            optim_wrapper=optim_wrapper,
            default_hooks=dict.fromkeys(_DISABLED_DEFAULT_HOOKS),
            custom_hooks=hooks,
            randomness={"seed": seed},
        )
    # The runner creates a timestamped log directory and a config dump, and both are empty.
    shutil.rmtree(runner.log_dir, ignore_errors=True)
    (log_directory / f"{runner.timestamp}.py").unlink(missing_ok=True)
    return runner
