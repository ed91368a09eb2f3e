"""The entry point for training a detector within a time or step budget."""

import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path

import torch
from mmengine.dist import get_world_size
from mmengine.runner import set_random_seed
from torch import nn

from docengine.config.detector_file import find_load_from
from docengine.detectors import compat
from docengine.detectors.checkpoint import (
    MODEL_METADATA_FILE,
    fetch_checkpoint,
    read_detector_config,
    read_weights,
    save_model,
)
from docengine.detectors.config import DetectorConfig
from docengine.detectors.device import get_device, select_device
from docengine.detectors.inference import build_batch
from docengine.detectors.initialization import CheckpointClasses, build_initial_model
from docengine.errors import UserError
from docengine.execution.quarantine import PageQuarantine, get_active_quarantine
from docengine.progress import ProgressCallback, ignore_progress
from docengine.training.distributed import dispatch_to_other_ranks
from docengine.training.examples import TrainingExample
from docengine.training.hooks.checkpoints import CHECKPOINT_FILE
from docengine.training.runner import TrainingRun, run_training_loop
from docengine.training.schedule import TrainingSchedule
from docengine.training.semi_supervised.candidates import (
    EMPTY_POOL,
    ROUNDS_DIRECTORY,
    UnlabelledPool,
    save_round,
)
from docengine.training.semi_supervised.options import DEFAULT_OPTIONS, SemiSupervisedOptions


def train_detector(
    config: str,
    examples: Sequence[TrainingExample],
    classes: Sequence[str],
    output_directory: Path,
    *,
    minutes: float,
    steps: int | None = None,
    initial_weights: Path | None = None,
    warm_start_directory: Path | None = None,
    class_map: Mapping[str, str] | None = None,
    options: Mapping[str, object] | None = None,
    max_region_count: int = 0,
    pool: UnlabelledPool = EMPTY_POOL,
    semi_supervised: SemiSupervisedOptions = DEFAULT_OPTIONS,
    seed: int = 0,
    progress: ProgressCallback = ignore_progress,
) -> TrainingSchedule:
    """Train the preset or config file `config` for `steps` if given, otherwise for `minutes`.

    A budget of 0 saves the initial model. `options` overrides config values by dotted key.
    `initial_weights` defaults to the config's `load_from`, and `class_map` applies to it.
    `warm_start_directory`, a model that already has `classes`, takes precedence over both.
    `max_region_count` is the most regions on a labelled page, which a trained model must be able to predict.
    `output_directory` must be specific to the arguments: an interrupted run in it is resumed, and a finished
    run is returned unchanged.
    """
    deadline = time.monotonic() + 60 * minutes
    saved_schedule = TrainingSchedule.load(output_directory)
    if saved_schedule and (output_directory / MODEL_METADATA_FILE).exists():
        (output_directory / CHECKPOINT_FILE).unlink(missing_ok=True)
        return saved_schedule
    should_train = minutes > 0 if steps is None else steps > 0
    if should_train and not examples and not pool.count_pseudo_labelled_pages():
        raise UserError("Cannot train the detector: there are no labelled pages. Add labelled pages.")

    has_polygons = any(example.regions.polygons is not None for example in examples)
    if initial_weights is None and (load_from := find_load_from(config)):
        initial_weights = fetch_checkpoint(load_from)
    detector_config, checkpoint_map = _load_config(config, classes, class_map or {}, options, initial_weights)
    detector_config = replace(detector_config, outlines=has_polygons)
    if should_train and not {"model.num_queries", "model.test_cfg.max_per_img"} & set(options or {}):
        detector_config = detector_config.with_region_capacity(max_region_count)
    if warm_start_directory:
        initial_weights, checkpoint_map = warm_start_directory, {}
    checkpoint_classes = None
    if initial_weights:
        checkpoint_classes = CheckpointClasses.from_checkpoint(
            detector_config, initial_weights, checkpoint_map
        )
        if not should_train:
            detector_config = checkpoint_classes.configure_unchanged_head(detector_config, initial_weights)
    if not should_train and initial_weights and (initial_weights / MODEL_METADATA_FILE).is_file():
        trained_config = read_detector_config(initial_weights)
        detector_config = _inherit_input_size(detector_config, trained_config, options or {})
    schedule = saved_schedule or TrainingSchedule(
        steps or 0, None, detector_config.batch_size, get_world_size()
    )
    if checkpoint_classes and checkpoint_classes.is_matched_by_index and len(classes) > 1:
        schedule.assumed_classes = list(classes)
    needs_planning = saved_schedule is None and steps is None
    run = TrainingRun(
        detector_config,
        semi_supervised,
        examples,
        pool,
        schedule,
        deadline if needs_planning else None,
        output_directory,
        seed,
    )
    if should_train and pool.first_round:
        save_round(output_directory / ROUNDS_DIRECTORY, 0, 1, pool.first_round, classes)
    task = partial(_build_and_train_model, run, initial_weights, checkpoint_classes, should_train)
    dispatch_to_other_ranks(
        partial(_run_on_other_rank, task, get_active_quarantine().directory, get_device().type)
    )
    model = task(progress)
    schedule.save(output_directory)
    save_model(output_directory, detector_config, model)
    (output_directory / CHECKPOINT_FILE).unlink(missing_ok=True)
    progress(1.0)
    return schedule


def _load_config(
    config: str,
    classes: Sequence[str],
    class_map: Mapping[str, str],
    options: Mapping[str, object] | None,
    checkpoint_path: Path | None,
) -> tuple[DetectorConfig, Mapping[str, str]]:
    """Return the config, and the entries of `class_map` that apply to the checkpoint.

    A Hugging Face model has classes of its own, and takes the entries that the checkpoint has no class for.
    """
    recorded_names = read_weights(checkpoint_path)[1] if checkpoint_path and class_map else None
    checkpoint_names = {name.casefold() for name in recorded_names or ()}
    model_map = {key: value for key, value in class_map.items() if key.casefold() not in checkpoint_names}
    detector_config = DetectorConfig.from_config(config, classes, model_map, options)
    if detector_config.accepts_class_map:
        return detector_config, {key: value for key, value in class_map.items() if key not in model_map}
    if class_map and checkpoint_path is None:
        raise UserError(
            f"class_map renames a pretrained model's classes, but config '{config}' has no checkpoint. "
            "Remove class_map, set checkpoint, or set config to hf:NAME."
        )
    return detector_config, class_map


def _inherit_input_size(
    config: DetectorConfig, trained_config: DetectorConfig, options: Mapping[str, object]
) -> DetectorConfig:
    """Copy the input size from `trained_config`, except for the fields that `options` sets.

    Without fine-tuning, a model has low recall at an input size other than the one it was trained at.
    """
    field_names = (name for name in ("long_side", "squeeze") if f"page_input.{name}" not in options)
    input_size = {name: getattr(trained_config.page_input, name) for name in field_names}
    return replace(config, page_input=replace(config.page_input, **input_size))


def _run_on_other_rank(task: Callable[[], object], quarantine_directory: Path | None, device: str) -> None:
    select_device(device)
    with PageQuarantine(quarantine_directory).activate():
        task()


def _build_and_train_model(
    run: TrainingRun,
    initial_weights: Path | None,
    checkpoint_classes: CheckpointClasses | None,
    should_train: bool,
    progress: ProgressCallback = ignore_progress,
) -> nn.Module:
    set_random_seed(run.seed)
    model, missing_names = build_initial_model(
        run.config, initial_weights, checkpoint_classes.user_names if checkpoint_classes else None
    )
    run.schedule.record_initial_weights(model.state_dict() if initial_weights else (), missing_names)
    _validate_inference(model, run.config)
    if should_train:
        run_training_loop(run, model, progress)
    return model


def _validate_inference(model: nn.Module, config: DetectorConfig) -> None:
    """Predict on a blank image, so that a missing inference-only op fails before training, not after it."""
    try:
        with torch.no_grad(), compat.suppress_output():
            model.eval().test_step(build_batch([config.page_input.create_blank_image()]))
    except (RuntimeError, AssertionError, AttributeError, KeyError, TypeError) as error:
        raise UserError(
            f"Inference on a blank page failed: {error}. Correct `model` or `page_input` in the config."
        ) from error
