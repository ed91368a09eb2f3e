"""train-student: train a detector on ground truth and pseudo-labels, and run it on every page."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from docengine.config.detector_file import config_reads_words
from docengine.config.settings import Settings, StudentSettings
from docengine.detectors.words import NO_WORDS
from docengine.errors import UserError
from docengine.evaluation.folds import FINAL_MODEL, Folds
from docengine.storage.rows import regions_to_rows
from docengine.storage.schemas import STUDENT_REGIONS, STUDENT_ROUNDS
from docengine.storage.table_store import read_batches
from docengine.structures.page import Page
from docengine.training.examples import TrainingExample
from docengine.training.schedule import compute_default_minutes
from docengine.training.semi_supervised.candidates import ROUNDS_DIRECTORY
from docengine.training.semi_supervised.options import SemiSupervisedOptions
from docengine.workspace.index import WorkspaceIndex
from stages import fuse, train_teacher
from stages.runtime.context import StepContext
from stages.runtime.definitions import Stage, Step, get_missing_supervision
from stages.runtime.detection import (
    get_detector_inputs,
    load_detector,
    read_detector_words,
    report_training,
    require_accessible_pages,
    resolve_detector_config,
    select_step_device,
)
from stages.runtime.fine_tuning import bind_detector_settings, is_checkpoint_better, save_unchanged_checkpoint
from stages.train_student.pool import build_pool, resolve_options
from stages.train_student.predictor import PREDICTOR_STEP, STUDENT_DIRECTORY

_VALIDATION_FOLD_COUNT = 5


def train_student(context: StepContext) -> None:
    """Train the student, and write its pseudo-label rounds to `student_rounds`.

    A pretrained student is fine-tuned without some labelled pages, and is kept only if it improves on them.
    """
    select_step_device(context)
    from docengine.training.model_selection import copy_model

    settings, directory = context.settings.student, context.output_directory
    validation_examples = _read_validation_examples(context, settings)
    with save_unchanged_checkpoint(context, settings, validation_examples) as checkpoint:
        held_out_pages = [example.page for example in validation_examples] if checkpoint else []
        train_student_detector(context, settings, held_out_pages=held_out_pages)
        if checkpoint and is_checkpoint_better(context, checkpoint, {directory: validation_examples}):
            copy_model(checkpoint, directory)
    for path in sorted((context.output_directory / ROUNDS_DIRECTORY).glob("*.parquet")):
        for batch in read_batches(path):
            context.write_rows(STUDENT_ROUNDS, batch.to_pylist())


def train_student_detector(
    context: StepContext,
    settings: StudentSettings,
    teacher_name: str = FINAL_MODEL,
    held_out_pages: Sequence[Page] = (),
) -> None:
    """Train a student in `context.output_directory`, excluding the documents of `held_out_pages`.

    `teacher_name` is the teacher model for the initial weights, and must not have trained on those pages.
    """
    select_step_device(context)
    options = resolve_options(context, SemiSupervisedOptions.from_settings(settings))
    if (encoder_directory := context.workspace.resolve_path(options.text_encoder)).is_dir():
        options = replace(options, text_encoder=str(encoder_directory))
    config = resolve_detector_config(context.workspace, settings)
    needs_words = bool(options.consistency_weight) or config_reads_words(config, settings.options)
    pages = [page for page in context.read_labelled_pages() if page not in held_out_pages]
    require_accessible_pages(pages if settings.is_trained else [])
    words = context.read_words(pages if needs_words else [])
    examples = [
        TrainingExample(page, regions, words=words.get(page, NO_WORDS))
        for page, regions in context.read_regions("labels", pages).items()
    ]
    pool = build_pool(context, options, needs_words, held_out_pages)
    pseudo_labelled_count = pool.count_pseudo_labelled_pages()
    if settings.is_trained and not examples and not pseudo_labelled_count:
        raise UserError(
            "Cannot train the student: there are no labelled pages and no accepted pseudo-labels. "
            f"Lower fuse.precision (currently {context.settings.fuse.precision})."
        )
    if settings.is_trained and pool.first_round and not pseudo_labelled_count:
        context.log_message(
            "No pseudo-label reaches its confidence threshold, so the student trains only on ground truth.",
            is_warning=True,
        )
    schedule = bind_detector_settings(context, settings)(
        examples=examples,
        output_directory=context.output_directory,
        minutes=_compute_student_minutes(context.index) if settings.minutes is None else settings.minutes,
        steps=settings.steps,
        warm_start_directory=_find_teacher_weights(context, settings, teacher_name),
        pool=pool,
        semi_supervised=options,
        progress=context.progress,
    )
    page_summary = f"{len(examples)} labelled and {pseudo_labelled_count} pseudo-labelled"
    report_training(context, [schedule], page_summary)


def run_student_inference(context: StepContext) -> None:
    """Write `student_regions` for a shard."""
    select_step_device(context)
    detector = load_detector(context.workspace.get_output_path(STUDENT_DIRECTORY))
    words = context.read_words(context.pages if detector.reads_words else [])
    results = context.process_pages(lambda page: detector.detect_regions(page, words=words.get(page)))
    for page, regions in results:
        context.write_rows(STUDENT_REGIONS, regions_to_rows(page, regions, context.classes, "student"))


def _read_validation_examples(context: StepContext, settings: StudentSettings) -> list[TrainingExample]:
    """Return the labelled pages of one fold, if the student is fine-tuned from pretrained weights."""
    if not (settings.is_trained and settings.has_weights):
        return []
    # A fine-tuned teacher has already beaten those weights, and has trained on every labelled page.
    if (teacher := _find_teacher_weights(context, settings, FINAL_MODEL)) and Folds.load(
        teacher.parent
    ).names:
        return []
    labelled_pages = context.read_labelled_pages()
    folds = Folds.from_pages(labelled_pages, _VALIDATION_FOLD_COUNT)
    pages = [page for page in labelled_pages if folds.get_model_name(page) in folds.names[-1:]]
    words = read_detector_words(context, settings, pages)
    return [
        TrainingExample(page, regions, words=words.get(page, NO_WORDS))
        for page, regions in context.read_regions("labels", pages).items()
    ]


def _compute_student_minutes(index: WorkspaceIndex) -> float:
    sizes = index.split_sizes
    return compute_default_minutes("student", sizes.get("labelled", 0) + sizes.get("unlabelled", 0))


def _find_teacher_weights(context: StepContext, settings: StudentSettings, teacher_name: str) -> Path | None:
    """Return the directory of a teacher model with the student's config, unless `checkpoint` is set."""
    has_teacher = train_teacher.has_teacher(context.settings, context.index)
    if settings.checkpoint or not has_teacher or settings.config != context.settings.teacher.config:
        return None
    directory = context.workspace.get_output_path(train_teacher.TEACHER_DIRECTORY)
    # A teacher that is used without training has no fold models.
    return directory / (teacher_name if (directory / teacher_name).exists() else FINAL_MODEL)


def _has_student(settings: Settings, index: WorkspaceIndex) -> bool:
    return settings.student.is_enabled


TRAINING_STEP = Step(
    "student",
    "training the student",
    train_student,
    "all",
    depends_on=("teacher", *fuse.INPUT_STEPS, "fusion-model", "fuse"),
    index_inputs=("classes", "labels", "splits"),
    settings=("student",),
    external_inputs=get_detector_inputs("student"),
    # All but `device` are tracked through `teacher`, `fusion-model` and `ocr`.
    untracked_settings=("teacher", "fuse.precision", "ocr.lang", "device"),
    tables=(STUDENT_ROUNDS,),
    output_directory=STUDENT_DIRECTORY,
    is_expensive=True,
    is_enabled=_has_student,
)
STAGE = Stage(
    "train-student",
    (
        TRAINING_STEP,
        Step(
            "student-infer",
            "running the student",
            run_student_inference,
            "shard",
            version=2,
            depends_on=("student", "ocr"),
            index_inputs=("classes",),
            untracked_settings=("device",),
            tables=(STUDENT_REGIONS,),
            runs_detector=True,
            is_enabled=_has_student,
        ),
        PREDICTOR_STEP,
    ),
    get_missing_prerequisite=get_missing_supervision,
)
