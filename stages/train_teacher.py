"""train-teacher: train a detector on all labelled pages, and one on each cross-validation fold."""

import shutil
from pathlib import Path

from docengine.config.settings import Settings
from docengine.detectors.words import NO_WORDS
from docengine.evaluation.folds import FINAL_MODEL, Folds
from docengine.progress import scale_progress
from docengine.training.examples import TrainingExample
from docengine.training.schedule import TrainingSchedule, compute_default_minutes
from docengine.workspace.index import WorkspaceIndex
from stages.runtime.context import StepContext
from stages.runtime.definitions import Stage, Step, get_missing_supervision
from stages.runtime.detection import (
    get_detector_inputs,
    read_detector_words,
    report_training,
    require_accessible_pages,
    select_step_device,
)
from stages.runtime.fine_tuning import bind_detector_settings, is_checkpoint_better, save_unchanged_checkpoint

TEACHER_DIRECTORY = "models/teacher"
TEACHER_FOLD_COUNT = 2
_FOLD_BUDGET_FRACTION = 0.28


def train_teacher(context: StepContext) -> None:
    """Train the fold models and the final model, each in a subdirectory and with a fraction of the budget.

    If the fold models are worse than their checkpoint, the unchanged checkpoint is the only model.
    """
    select_step_device(context)
    from docengine.training.model_selection import copy_model

    settings, pages = context.settings.teacher, context.read_labelled_pages()
    labels, words = context.read_regions("labels", pages), read_detector_words(context, settings, pages)
    examples = {page: TrainingExample(page, labels[page], words=words.get(page, NO_WORDS)) for page in pages}
    should_train = settings.is_trained and bool(pages)
    require_accessible_pages(pages if should_train else [])
    folds = Folds.from_pages(pages, TEACHER_FOLD_COUNT) if should_train else Folds({})
    minutes = compute_default_minutes("teacher", len(pages)) if settings.minutes is None else settings.minutes
    steps = settings.steps if should_train else None
    train_detector, directory = bind_detector_settings(context, settings), context.output_directory

    def train_model(name: str, start: float, fraction: float, warm_start: Path | None) -> TrainingSchedule:
        return train_detector(
            examples=[examples[page] for page in folds.select_training_pages(name, pages)],
            output_directory=directory / name,
            minutes=fraction * minutes if should_train else 0,
            steps=None if steps is None else max(1, round(fraction * steps)),
            warm_start_directory=warm_start,
            progress=scale_progress(context.progress, start, start + fraction),
        )

    schedules = [
        train_model(name, index * _FOLD_BUDGET_FRACTION, _FOLD_BUDGET_FRACTION, None)
        for index, name in enumerate(folds.names)
    ]
    held_out_examples = {
        directory / name: [examples[page] for page in pages if folds.get_model_name(page) == name]
        for name in folds.names
    }
    with save_unchanged_checkpoint(
        context, settings, list(examples.values()) if folds.names else []
    ) as checkpoint:
        keeps_checkpoint = checkpoint is not None and is_checkpoint_better(
            context, checkpoint, held_out_examples
        )
        if checkpoint and keeps_checkpoint:
            copy_model(checkpoint, directory / FINAL_MODEL)
    if keeps_checkpoint:
        for fold_directory in held_out_examples:
            shutil.rmtree(fold_directory)
        folds = Folds({})
    else:
        # Starting from a fold model recovers part of the budget that cross-validation used.
        used_fraction = len(folds.names) * _FOLD_BUDGET_FRACTION
        warm_start = directory / folds.names[0] if folds.names else None
        schedules.append(train_model(FINAL_MODEL, used_fraction, 1 - used_fraction, warm_start))
    folds.save(directory)
    report_training(context, schedules, f"{len(pages)} labelled")


def has_teacher(settings: Settings, index: WorkspaceIndex) -> bool:
    """Return whether the teacher has pretrained weights, or both labels and a training budget."""
    return (settings.teacher.is_trained and index.has_labels) or settings.teacher.has_weights


def explain_missing_teacher(settings: Settings, index: WorkspaceIndex) -> str:
    """Return the reason why `has_teacher` is false."""
    return "its training budget is 0" if index.has_labels else "there are no labels to train it on"


STAGE = Stage(
    "train-teacher",
    (
        Step(
            "teacher",
            "training the teacher",
            train_teacher,
            "labelled",
            index_inputs=("classes", "labels"),
            settings=("teacher",),
            external_inputs=get_detector_inputs("teacher"),
            # Only a detector with text input reads these, and then `external_inputs` tracks the language.
            untracked_dependencies=("ocr",),
            untracked_settings=("ocr.lang", "device"),
            output_directory=TEACHER_DIRECTORY,
            is_expensive=True,
            is_enabled=has_teacher,
        ),
    ),
    get_missing_prerequisite=get_missing_supervision,
    get_skip_reason=explain_missing_teacher,
)
