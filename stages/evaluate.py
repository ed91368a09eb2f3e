"""The `evaluate` stage: scores every source on the test pages, or else on held-out labelled pages."""

from collections.abc import Sequence

from docengine.evaluation.metrics import Metric
from docengine.geometry.regions import Regions
from docengine.storage.schemas import METRICS
from docengine.structures.page import Page
from docengine.structures.region_source import (
    FUSED_SOURCE,
    REGION_SOURCES,
    SCORED_SOURCE_NAMES,
    STUDENT_SOURCE,
)
from stages import fuse
from stages.runtime.context import StepContext
from stages.runtime.definitions import Stage, Step, get_missing_supervision
from stages.train_student.predictor import predict_from_tables

_ADD_TEST_LABELS_COMMAND = "docengine add WS --test FILE"


def evaluate_sources(context: StepContext) -> None:
    """Write the metrics of every source and layout, and of fusion's acceptance and calibration."""
    split, pages = "test", [page for page in context.iter_split_pages("test") if page.has_labels]
    if not pages:
        split, pages = "held-out", context.read_labelled_pages()
        if len(pages) < 2:
            context.log_message(
                "Skipped evaluation: there is no test set, and there are fewer than 2 labelled pages. "
                f"Add test labels: {_ADD_TEST_LABELS_COMMAND}"
            )
            return
        context.log_message(
            "There is no test set, so each labelled page is scored by models that were trained without it. "
            "The fusion method and thresholds were selected on these pages, so the fused scores are slightly "
            "optimistic. The student and predict were trained on all of them, and are not scored. "
            f"Add test labels: {_ADD_TEST_LABELS_COMMAND}"
        )
    metrics = _compute_metrics(context, pages, is_test_split=split == "test")
    context.write_rows(METRICS, [metric._replace(split=split)._asdict() for metric in metrics])


def _compute_metrics(context: StepContext, pages: Sequence[Page], is_test_split: bool) -> list[Metric]:
    from docengine.evaluation import summary  # imports pycocotools

    classes, ground_truth = context.index.scored_classes, context.read_regions("labels", pages)
    labels, queried_page_ids = list(ground_truth.values()), set(context.query_log.queried_page_ids)
    metrics, layouts = summary.count_ground_truth(labels, classes), fuse.read_layouts(context, pages)
    metrics += summary.compute_layout_metrics(
        FUSED_SOURCE.name, labels, [layouts.get(page, Regions.empty()) for page in pages], classes
    )
    for source in (REGION_SOURCES[name] for name in SCORED_SOURCE_NAMES):
        # The student is trained on every labelled page, so none is held out from it.
        is_in_sample = source is STUDENT_SOURCE and not is_test_split
        if is_in_sample or source.table is None or not context.has_source(source.name):
            continue
        predictions = context.read_regions(source.name, pages)
        # Pages that a budget excluded do not count against a partial source.
        scored_pages = [page for page in pages if not source.is_partial or page.page_id in queried_page_ids]
        if scored_pages:
            metrics += summary.compute_ap_metrics(
                source.name,
                [ground_truth[page] for page in scored_pages],
                [predictions[page] for page in scored_pages],
                classes,
            )
    if is_test_split:
        for mode, by_page in predict_from_tables(context, pages).items():
            candidates = [prediction.candidates for prediction in by_page.values()]
            mode_layouts = [regions[is_in_layout] for regions, is_in_layout in by_page.values()]
            metrics += summary.compute_layout_metrics(mode, labels, mode_layouts, classes)
            metrics += summary.compute_ap_metrics(mode, labels, candidates, classes)

    fused, columns = context.read_fused_regions(pages, "accepted", "raw_score", "probability")
    accepted = [regions[mask] for regions, mask in zip(fused, columns["accepted"], strict=True)]
    metrics += summary.compute_match_metrics("accepted", labels, accepted, classes)
    metrics += summary.compute_calibration_metrics(
        labels, fused, columns["raw_score"], columns["probability"]
    )
    return metrics


STAGE = Stage(
    "evaluate",
    (
        Step(
            "evaluate",
            "scoring",
            evaluate_sources,
            "all",
            version=2,
            depends_on=(*fuse.INPUT_STEPS, "fusion-model", "fuse", "student-infer", "predictor"),
            index_inputs=("classes", "labels", "test labels"),
            tables=(METRICS,),
        ),
    ),
    get_missing_prerequisite=get_missing_supervision,
)
