"""Helpers for the training steps: applying a detector's settings, and comparing it with its checkpoint."""

import shutil
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import partial
from pathlib import Path

from docengine.config.settings import DetectorSettings
from docengine.detectors.class_map import NoMatchingClassError
from docengine.training.examples import TrainingExample
from docengine.training.schedule import TrainingSchedule
from stages.runtime.context import StepContext
from stages.runtime.detection import resolve_checkpoint, resolve_detector_config

_CHECKPOINT_SUBDIRECTORY = "unchanged"


def bind_detector_settings(
    context: StepContext, settings: DetectorSettings
) -> Callable[..., TrainingSchedule]:
    """Return `train_detector` with the config, classes, checkpoint and options of `settings`."""
    from docengine.training.train import train_detector

    labels = context.read_regions("labels", context.read_labelled_pages())
    return partial(
        train_detector,
        resolve_detector_config(context.workspace, settings),
        classes=context.classes,
        initial_weights=resolve_checkpoint(context.workspace, settings),
        class_map=settings.class_map,
        options=settings.options,
        max_region_count=max(map(len, labels.values()), default=0),
    )


@contextmanager
def save_unchanged_checkpoint(
    context: StepContext, settings: DetectorSettings, examples: Sequence[TrainingExample]
) -> Iterator[Path | None]:
    """Yield a temporary model directory with the pretrained weights of `settings`, as with `minutes = 0`.

    Yield None if there is nothing to compare: no `examples`, no such weights, or no class in common.
    """
    directory = context.output_directory / _CHECKPOINT_SUBDIRECTORY
    is_comparable = bool(examples) and settings.has_weights
    if is_comparable:
        try:
            bind_detector_settings(context, settings)(
                examples=examples, output_directory=directory, minutes=0
            )
        except NoMatchingClassError:
            is_comparable = False
    yield directory if is_comparable else None
    shutil.rmtree(directory, ignore_errors=True)


def is_checkpoint_better(
    context: StepContext,
    checkpoint_directory: Path,
    held_out_examples: Mapping[Path, Sequence[TrainingExample]],
) -> bool:
    """Log and return whether the checkpoint beats the fine-tuned models on their `held_out_examples`."""
    from docengine.training.model_selection import compare_with_checkpoint

    comparison = compare_with_checkpoint(checkpoint_directory, held_out_examples, context.output_directory)
    context.log_message(comparison.describe(), is_warning=comparison.keeps_checkpoint)
    return comparison.keeps_checkpoint
