"""Fitting the components of a predictor: its fusion models and its retrained local prior."""

from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass, replace
from heapq import nsmallest
from typing import TYPE_CHECKING

from docengine.evaluation.folds import FINAL_MODEL, Folds
from docengine.files import compute_digest
from docengine.fusion.calibration import Calibration
from docengine.fusion.method_selection import cross_validate_fusion
from docengine.fusion.model import FusionModel
from docengine.fusion.ranked import RankedFusion
from docengine.fusion.source_weights import DEFAULT_SOURCE_WEIGHTS, compute_min_source_ap, measure_source_aps
from docengine.fusion.structures import FusionExamples
from docengine.geometry.regions import Regions
from docengine.prediction.manifest import STUDENT_FUSION_SOURCE
from docengine.prediction.page_predictor import PageAnalysis
from docengine.structures.content import PageContent
from docengine.structures.page import Page

if TYPE_CHECKING:
    from docengine.priors.local.model import LocalPrior

_FOLD_COUNT = 5
_MAX_PRIOR_PAGE_COUNT = 400
"""The local prior subsamples its examples to a few thousand, so more pages would only cost time."""
_PSEUDO_LABEL_WEIGHT = 0.5


@dataclass(frozen=True)
class FusionTrainingPage:
    """A labelled page, with all regions in its working frame. Only `student` is an in-sample prediction."""

    analysis: PageAnalysis
    ground_truth: Regions
    student: Regions
    teacher: Regions

    def drop_text(self) -> "FusionTrainingPage":
        """Return the page as the vision-only mode sees it: without text lines and local prior regions."""
        return replace(self, analysis=PageAnalysis.from_components(self.analysis.content))


def fit_predictor_fusion(
    pages: Mapping[Page, FusionTrainingPage], sources: list[str], precision: float, class_count: int
) -> FusionModel:
    """Fit ranked fusion of `sources`, which are `STUDENT_FUSION_SOURCE`, "local" or both.

    The student's predictions on labelled pages are in-sample, so the teacher's held-out predictions are used
    as a proxy. The proxy underestimates the student, whose AP is therefore taken as the geometric mean of the
    two. Sources below the minimum AP are dropped. If all are, the last one in `sources` is kept.
    """
    student = STUDENT_FUSION_SOURCE
    inputs = {
        page: (item.analysis.to_fusion_input(item.student), item.ground_truth) for page, item in pages.items()
    }
    source_aps = measure_source_aps(list(inputs.values()), sources, class_count)
    if len(pages) < 2 or not source_aps:
        fusion = RankedFusion.fit([], {name: DEFAULT_SOURCE_WEIGHTS[name] for name in sources}, class_count)
        calibration = Calibration.create_identity(class_count)
        model = FusionModel(name=fusion.method, fusions={FINAL_MODEL: fusion}, calibration=calibration)
        return model.fit_masks(inputs, Folds({}))
    min_ap = compute_min_source_ap(source_aps.values())
    source_aps = {name: ap for name, ap in source_aps.items() if ap >= min_ap} or {sources[-1]: 1}
    lacks_proxy = False
    if student in source_aps:
        proxy_inputs = {
            page: (item.analysis.to_fusion_input(item.teacher), item.ground_truth)
            for page, item in pages.items()
        }
        proxy_ap = measure_source_aps(list(proxy_inputs.values()), [student], class_count)[student]
        lacks_proxy = proxy_ap < min_ap
        if min_ap <= proxy_ap < source_aps[student]:
            inputs = proxy_inputs
            source_aps[student] = (source_aps[student] * proxy_ap) ** 0.5
    if lacks_proxy and "local" in source_aps:
        source_aps[student] = min(source_aps[student], DEFAULT_SOURCE_WEIGHTS[student] * source_aps["local"])
    source_weights = {name: ap**2 for name, ap in source_aps.items()}

    def fit_fusion(examples: FusionExamples) -> RankedFusion:
        fusion = RankedFusion.fit(examples, source_weights, class_count)
        if not lacks_proxy:
            return fusion
        # Rankings fitted on in-sample predictions would overrate the student.
        default_rankings = RankedFusion.fit([], source_weights, class_count).rankings
        return fusion.model_copy(update={"rankings": default_rankings})

    result = cross_validate_fusion(
        fit_fusion, inputs, Folds.from_pages(list(pages), _FOLD_COUNT), class_count
    )
    final_fusion = result.fusions[FINAL_MODEL]
    model = replace(result, fusions={FINAL_MODEL: final_fusion}).build_model(
        final_fusion.method, inputs, precision
    )
    return model.fit_masks(inputs, Folds({}))


def select_prior_training_pages(pages: Iterable[Page], llm_page_ids: Collection[str]) -> list[Page]:
    """Select a deterministic sample of unlabelled `pages` for retraining the local prior.

    Pages in `llm_page_ids` come first: they have the best pseudo-labels, and carry the LLM's supervision.
    """
    return nsmallest(
        _MAX_PRIOR_PAGE_COUNT,
        pages,
        key=lambda page: (page.page_id not in llm_page_ids, compute_digest(page.page_id)),
    )


def retrain_local_prior(
    labelled_pages: Iterable[FusionTrainingPage],
    pseudo_labelled_pages: Iterable[tuple[PageContent, Regions]],
    class_count: int,
) -> "LocalPrior":
    """Train a local prior on ground truth and on down-weighted pseudo-labels.

    Each pseudo-labelled page is its content and its layout, in the working frame. The accepted regions alone
    would teach rare classes as background.
    """
    from docengine.priors.local.graph import build_graph
    from docengine.priors.local.model import LocalPrior, TrainingPage

    training_pages = [
        TrainingPage(build_graph(page.analysis.content), page.ground_truth) for page in labelled_pages
    ]
    training_pages += [
        TrainingPage(build_graph(content), layout, _PSEUDO_LABEL_WEIGHT)
        for content, layout in pseudo_labelled_pages
        if len(layout)
    ]
    return LocalPrior.train(training_pages, class_count)
