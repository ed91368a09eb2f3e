"""Cross-fitted training of the local prior, on labels and on the LLM's answers."""

from collections.abc import Mapping
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from docengine.evaluation.folds import FINAL_MODEL, Folds
from docengine.evaluation.matching import DetectionMatches
from docengine.execution.pool import get_cpu_count
from docengine.files import load_cached
from docengine.geometry.regions import Regions
from docengine.priors.local.graph import build_graph
from docengine.priors.local.model import LocalPrior, TrainingPage
from docengine.progress import ProgressCallback
from docengine.structures.content import PageContent
from docengine.structures.page import Page

_FOLD_COUNT = 5
_MIN_LLM_AP = 10

type TrainingPages = Mapping[Page, TrainingPage]


def build_training_pages(
    contents: Mapping[Page, PageContent], regions: Mapping[Page, Regions], from_llm: bool = False
) -> TrainingPages:
    """Pair each page's graph with its `regions` (working frame), which are LLM answers if `from_llm`."""
    create_page = TrainingPage.from_llm if from_llm else TrainingPage
    return {page: create_page(build_graph(content), regions[page]) for page, content in contents.items()}


def train_cross_fitted(
    labelled_pages: TrainingPages,
    answered_pages: TrainingPages,
    class_count: int,
    model_directory: Path,
    progress: ProgressCallback,
) -> None:
    """Train one model on all pages and one per fold without that fold's documents, and save them."""
    folds = Folds.from_pages(list(labelled_pages), _FOLD_COUNT, list(answered_pages))
    training_pages = {**labelled_pages, **answered_pages}

    def train_model(name: str) -> None:
        pages = folds.select_training_pages(name, list(training_pages))
        LocalPrior.train([training_pages[page] for page in pages], class_count).save(model_directory / name)

    names = [FINAL_MODEL, *folds.names]
    pool = ThreadPoolExecutor(get_cpu_count())
    try:
        for completed_count, _ in enumerate(pool.map(train_model, names), start=1):
            progress(completed_count / len(names))
    finally:
        pool.shutdown(cancel_futures=True)
    folds.save(model_directory)


def compute_held_out_ap(
    model_directory: Path, labelled_pages: TrainingPages, class_count: int
) -> float | None:
    """Return the out-of-fold AP of the models in `model_directory`, or None if there are no folds."""
    folds = Folds.load(model_directory)
    if not folds.names:
        return None
    predictions = [
        load_cached_prior(model_directory / folds.get_model_name(page)).predict(training_page.graph)
        for page, training_page in labelled_pages.items()
    ]
    return DetectionMatches.from_regions(
        [training_page.regions for training_page in labelled_pages.values()], predictions, class_count
    ).compute_average_precision()


def are_llm_answers_usable(ground_truth: list[Regions], answers: list[Regions], class_count: int) -> bool:
    """Return False if the LLM's `answers` have regions and score under `_MIN_LLM_AP` on `ground_truth`.

    This replaces `compute_held_out_ap` when too few pages are labelled to hold any out. Both lists have one
    item per page, in the same frame.
    """
    if not any(answers):
        return True
    matches = DetectionMatches.from_regions(ground_truth, answers, class_count)
    return not matches.compute_average_precision() < _MIN_LLM_AP


def load_cached_prior(model_directory: Path) -> LocalPrior:
    """Load the prior in `model_directory`, reusing this process's cached copy."""
    return load_cached(LocalPrior.load, model_directory)
