"""The last step of train-student, which assembles the models that `predict` needs in one directory."""

import shutil
from collections.abc import Iterable, Sequence
from functools import partial
from itertools import batched

import numpy as np

from docengine.errors import UserError
from docengine.evaluation.folds import FINAL_MODEL
from docengine.geometry.regions import Regions
from docengine.prediction.config_validation import mark_config_trusted
from docengine.prediction.export import copy_student
from docengine.prediction.fitting import (
    FusionTrainingPage,
    fit_predictor_fusion,
    retrain_local_prior,
    select_prior_training_pages,
)
from docengine.prediction.manifest import (
    LOCAL_PRIOR_SUBDIRECTORY,
    PREDICTOR_DIRECTORY,
    PREDICTOR_FORMAT_VERSION,
    STUDENT_FUSION_SOURCE,
    STUDENT_SUBDIRECTORY,
    PredictorManifest,
)
from docengine.prediction.page_predictor import (
    INITIAL_PRIOR,
    RETRAINED_PRIOR,
    MultiModePredictor,
    PageAnalysis,
    PagePrediction,
)
from docengine.prediction.student import add_onnx_files, is_dense_model
from docengine.priors.local.version import LOCAL_PRIOR_FORMAT_VERSION
from docengine.structures.page import Page
from docengine.workspace.reader import WorkspaceReader
from stages import fuse
from stages.llm_prior.local_prior import get_active_prior_directory
from stages.runtime.context import StepContext
from stages.runtime.definitions import Step

STUDENT_DIRECTORY = "models/student"
_PAGE_BATCH_SIZE = 200


def build_predictor(context: StepContext) -> None:
    """Write the local priors, the student and the manifest to `context.output_directory`."""
    pages = context.read_labelled_pages()
    training_pages = _read_training_pages(context, pages)
    _write_local_priors(context, training_pages.values())
    context.progress(0.7)
    fit_fusion = partial(
        fit_predictor_fusion, precision=context.settings.fuse.precision, class_count=len(context.classes)
    )
    has_student, vision_only = context.has_source("student"), None
    if has_student:
        from docengine.detectors.checkpoint import read_detector_config

        _write_student(context, pages)
        if not read_detector_config(context.output_directory / STUDENT_SUBDIRECTORY).page_input.words:
            pages_without_text = {page: item.drop_text() for page, item in training_pages.items()}
            vision_only = fit_fusion(pages_without_text, [STUDENT_FUSION_SOURCE])
    fused = fit_fusion(training_pages, [STUDENT_FUSION_SOURCE, "local"] if has_student else ["local"])
    manifest = PredictorManifest(
        classes=context.classes, ocr=context.settings.ocr, fused=fused, vision_only=vision_only
    )
    manifest.save(context.output_directory)
    if has_student and not manifest.fuses_student:
        context.log_message(
            "The student's AP is too low for fusion, so predict uses only the local prior. "
            "Increase student.minutes.",
            is_warning=True,
        )


def predict_from_tables(
    reader: WorkspaceReader, pages: Sequence[Page]
) -> dict[str, dict[Page, PagePrediction]]:
    """Return the output of `predict` by mode, in the table frame, from the stored text and components."""
    predictor = MultiModePredictor(reader.workspace.get_output_path(PREDICTOR_DIRECTORY))
    empty_prediction = PagePrediction(Regions.empty(), np.zeros(0, bool))
    predictions = {mode: dict.fromkeys(pages, empty_prediction) for mode in predictor.modes}
    for batch in batched(pages, _PAGE_BATCH_SIZE):
        detections = reader.read_regions("student", batch)
        for page, content in reader.read_contents(batch).items():
            for mode, prediction in predictor.predict_modes(page, content, detections[page]).items():
                predictions[mode][page] = prediction
    return predictions


def _read_training_pages(context: StepContext, pages: Sequence[Page]) -> dict[Page, FusionTrainingPage]:
    labels, local, student, teacher = (
        context.read_working_regions(source, pages) for source in ("labels", "local", "student", "teacher")
    )
    return {
        page: FusionTrainingPage(
            PageAnalysis(content, local[page]), labels[page], student[page], teacher[page]
        )
        for page, content in context.read_contents(pages).items()
    }


def _write_local_priors(context: StepContext, labelled_pages: Iterable[FusionTrainingPage]) -> None:
    directory = context.output_directory / LOCAL_PRIOR_SUBDIRECTORY
    llm_page_ids = set(context.query_log.training_page_ids)
    pages = select_prior_training_pages(context.iter_split_pages("unlabelled"), llm_page_ids)
    contents = context.read_contents(pages)
    pseudo_labelled_pages = (
        (contents[page], layout.apply_transform(page.get_frame().from_page))
        for page, layout in fuse.read_layouts(context, pages).items()
    )
    prior = retrain_local_prior(labelled_pages, pseudo_labelled_pages, len(context.classes))
    prior.save(directory / RETRAINED_PRIOR)
    if context.has_source("local"):
        active_prior_directory = get_active_prior_directory(context) / FINAL_MODEL
        shutil.copytree(active_prior_directory, directory / INITIAL_PRIOR, dirs_exist_ok=True)
    else:  # a pretrained teacher is the only supervision
        prior.save(directory / INITIAL_PRIOR)


def _write_student(context: StepContext, labelled_pages: Sequence[Page]) -> None:
    directory = context.output_directory / STUDENT_SUBDIRECTORY
    copy_student(context.workspace.get_output_path(STUDENT_DIRECTORY), directory)
    mark_config_trusted(directory)
    if is_dense_model(directory):
        try:
            add_onnx_files(directory, labelled_pages)
        except UserError as error:
            context.log_message(f"{error} predict will use PyTorch, which is slower.", is_warning=True)


PREDICTOR_STEP = Step(
    "predictor",
    "preparing the model for predict",
    build_predictor,
    "all",
    version=LOCAL_PRIOR_FORMAT_VERSION + PREDICTOR_FORMAT_VERSION,
    depends_on=(
        *fuse.INPUT_STEPS,
        "local-model",
        "taught-model",
        "fusion-model",
        "fuse",
        "student",
        "student-infer",
    ),
    index_inputs=("classes", "labels", "splits"),
    settings=("ocr", "fuse.precision"),
    output_directory=PREDICTOR_DIRECTORY,
)
