"""The steps of llm-prior that train and apply the local prior.

The model's modules are imported inside the steps, so that planning a run does not load them.
"""

import shutil
from pathlib import Path
from typing import TYPE_CHECKING

from docengine.errors import UserError
from docengine.evaluation.folds import FINAL_MODEL, Folds
from docengine.storage.rows import regions_to_rows
from docengine.storage.schemas import PAGE_DOUBTS, PRIOR_REGIONS
from stages.llm_prior.mask_estimator import map_regions_to_page
from stages.runtime.context import StepContext

if TYPE_CHECKING:
    from docengine.priors.local.cross_fitting import TrainingPages

SUPERVISED_PRIOR_DIRECTORY = "models/local-prior"
DISTILLED_PRIOR_DIRECTORY = "models/local-prior-taught"


def train_on_labels(context: StepContext) -> None:
    """Train the supervised local prior, cross-fitted, on the labelled pages."""
    from docengine.priors.local.cross_fitting import train_cross_fitted

    labelled = _read_labelled_training_pages(context)
    train_cross_fitted(labelled, {}, len(context.classes), context.output_directory, context.progress)


def score_page_uncertainty(context: StepContext) -> None:
    """Write the supervised prior's uncertainty on each unlabelled page to the table `page_doubts`."""
    from docengine.priors.local.cross_fitting import load_cached_prior
    from docengine.priors.local.graph import build_graph

    prior = load_cached_prior(context.workspace.get_output_path(SUPERVISED_PRIOR_DIRECTORY) / FINAL_MODEL)
    pages = [page for page in context.pages if page.split == "unlabelled"]
    for page, content in context.read_contents(pages).items():
        uncertainty = prior.compute_uncertainty(build_graph(content))
        context.write_rows(PAGE_DOUBTS, [{"page_id": page.page_id, "doubt": uncertainty}])


def train_on_llm_answers(context: StepContext) -> None:
    """Train the distilled local prior on the labels and the LLM's answers.

    The output directory stays empty if there are no usable answers, or if they lower the held-out AP.
    """
    from docengine.priors.local.cross_fitting import (
        are_llm_answers_usable,
        build_training_pages,
        compute_held_out_ap,
        train_cross_fitted,
    )

    pages, class_count = context.read_distillation_pages(), len(context.classes)
    if not pages and not context.index.has_labels:
        raise UserError(
            "No source is left: the workspace has no labels, and the LLM returned no usable regions. "
            "See the table llm_calls for its responses."
        )
    if not pages:
        return
    labelled = _read_labelled_training_pages(context)
    answered = build_training_pages(
        context.read_contents(pages), context.read_working_regions("llm", pages), from_llm=True
    )
    if len(labelled) == 1:
        ground_truth = list(context.read_regions("labels", list(labelled)).values())
        answers = list(context.read_regions("llm", list(labelled)).values())
        if not are_llm_answers_usable(ground_truth, answers, class_count):
            return
    train_cross_fitted(labelled, answered, class_count, context.output_directory, context.progress)
    distilled_ap = compute_held_out_ap(context.output_directory, labelled, class_count)
    if distilled_ap is None:
        return
    supervised_directory = context.workspace.get_output_path(SUPERVISED_PRIOR_DIRECTORY)
    supervised_ap = compute_held_out_ap(supervised_directory, labelled, class_count) or 0
    context.log_message(
        f"The local prior {'uses' if distilled_ap >= supervised_ap else 'does not use'} the LLM's answers on "
        f"{len(answered)} pages: held-out AP is {distilled_ap:.1f} with them and {supervised_ap:.1f} without."
    )
    if distilled_ap < supervised_ap:
        shutil.rmtree(context.output_directory)
        context.output_directory.mkdir()


def apply_local_prior(context: StepContext) -> None:
    """Write the local prior's out-of-fold predictions to the table `prior_regions`."""
    from docengine.priors.local.cross_fitting import load_cached_prior
    from docengine.priors.local.graph import build_graph

    model_directory = get_active_prior_directory(context)
    folds = Folds.load(model_directory)
    for page, content in context.read_contents(context.pages).items():
        prior = load_cached_prior(model_directory / folds.get_model_name(page))
        regions = map_regions_to_page(context, page, content, prior.predict(build_graph(content)))
        rows = regions_to_rows(page, regions, context.classes, "local")
        context.write_rows(PRIOR_REGIONS, [row | {"source": "local"} for row in rows])


def get_active_prior_directory(context: StepContext) -> Path:
    """Return the directory of the distilled prior if it has a model, else that of the supervised prior."""
    distilled_directory = context.workspace.get_output_path(DISTILLED_PRIOR_DIRECTORY)
    if (distilled_directory / FINAL_MODEL).exists():
        return distilled_directory
    return context.workspace.get_output_path(SUPERVISED_PRIOR_DIRECTORY)


def _read_labelled_training_pages(context: StepContext) -> "TrainingPages":
    from docengine.priors.local.cross_fitting import build_training_pages

    pages = context.read_labelled_pages()
    return build_training_pages(context.read_contents(pages), context.read_working_regions("labels", pages))
