"""Cross-validation of the fusion methods on the labelled pages, and selection of one."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial

import numpy as np

from docengine.evaluation.folds import FINAL_MODEL, Folds, get_group_keys
from docengine.evaluation.matching import DetectionMatches, resample_documents
from docengine.evaluation.metrics import Metric
from docengine.fusion.calibration import Calibration
from docengine.fusion.diagnostics import compute_gate_metrics, compute_temperature_metrics
from docengine.fusion.layout_decoder import LayoutDecoder
from docengine.fusion.model import FittedFusion, FusionModel
from docengine.fusion.paper import PAPER_METHODS, PaperFusion, PaperMethod
from docengine.fusion.ranked import RankedFusion
from docengine.fusion.source_weights import compute_source_weights
from docengine.fusion.structures import FusionExamples, FusionInput, LabelledInputs
from docengine.structures.region_source import FUSION_PROFILES

_FOLD_COUNT = 5
_DEFAULT_METHOD = "ranked"
_MIN_SELECTION_PAGE_COUNT = 10
_BOOTSTRAP_SAMPLE_COUNT = 40
_MIN_WIN_FRACTION = 0.9
"""On a few dozen pages a small lead is noise, so a method must beat the default in this many samples."""

FitFunction = Callable[[FusionExamples], FittedFusion]


@dataclass(frozen=True)
class MethodSelection:
    """The fitted model of the selected method, with the messages and metrics that explain the selection."""

    model: FusionModel
    folds: Folds
    reason: str
    warnings: list[str] = field(default_factory=list)
    metrics: list[Metric] = field(default_factory=list)


@dataclass(frozen=True)
class CrossValidationResult:
    """One method's fitted copies, keyed by fold name or `FINAL_MODEL`, and its held-out matches."""

    fusions: dict[str, FittedFusion]
    held_out: DetectionMatches

    def build_model(self, name: str, labelled: LabelledInputs, precision: float) -> FusionModel:
        """Return the model with a calibration fitted on `held_out`, and a layout decoder on `labelled`."""
        class_count = self.held_out.ground_truth_counts.shape[1]
        calibration = Calibration.fit(self.held_out, class_count, precision)
        pages = [(inputs.content, ground_truth) for inputs, ground_truth in labelled.values()]
        decoder = LayoutDecoder.fit(pages, class_count)
        return FusionModel(name=name, fusions=self.fusions, calibration=calibration, decoder=decoder)


def select_fusion(
    labelled: LabelledInputs,
    sources: Sequence[str],
    method: str,
    precision: float,
    class_count: int,
    unlabelled_inputs: Sequence[FusionInput] = (),
) -> MethodSelection:
    """Fit and calibrate `method`, or the best method if it is `auto`.

    `unlabelled_inputs` are pages with an LLM response, which measure the LLM if too few labelled pages have
    one. Raises `UserError` if no source is usable.
    """
    examples = list(labelled.values())
    source_weights, warnings = compute_source_weights(examples, unlabelled_inputs, sources, class_count)
    folds = Folds.from_pages(list(labelled), _FOLD_COUNT)
    fit_functions = _build_fit_functions(source_weights, class_count)
    if not folds.names:
        name = _DEFAULT_METHOD if method == "auto" else method
        return _build_uncalibrated_selection(name, fit_functions[name]([]), warnings, class_count)
    if method != "auto":
        fit_functions = {method: fit_functions[method]}
    results = {
        name: cross_validate_fusion(fit, labelled, folds, class_count) for name, fit in fit_functions.items()
    }
    aps = {name: result.held_out.compute_average_precision() for name, result in results.items()}
    # A page that lacks a source does not measure how well a method uses that source.
    complete_page_count = sum(
        len(inputs.filter_available_sources(source_weights)) == len(source_weights) for inputs, _ in examples
    )
    selected, reason = _select_method(results, aps, get_group_keys(list(labelled)), complete_page_count)
    metrics = [Metric(f"method: {name}", "cross_validated_AP", ap, len(labelled)) for name, ap in aps.items()]
    metrics += compute_temperature_metrics(examples, list(source_weights))
    if "gated" in results:
        metrics += compute_gate_metrics(results["gated"].fusions, folds, labelled)
    model = results[selected].build_model(selected, labelled, precision)
    return MethodSelection(model, folds, reason, warnings, metrics)


def cross_validate_fusion(
    fit: FitFunction, labelled: LabelledInputs, folds: Folds, class_count: int
) -> CrossValidationResult:
    """Fit one copy per fold and a final one, and match each page's held-out prediction to its labels."""
    fusions = {
        name: fit([labelled[page] for page in folds.select_training_pages(name, list(labelled))])
        for name in [FINAL_MODEL, *folds.names]
    }
    predictions = [
        fusions[folds.get_model_name(page)].fuse_page(inputs).regions
        for page, (inputs, _) in labelled.items()
    ]
    ground_truth = [labels for _, labels in labelled.values()]
    return CrossValidationResult(
        fusions, DetectionMatches.from_regions(ground_truth, predictions, class_count)
    )


def _build_uncalibrated_selection(
    method: str, fusion: FittedFusion, warnings: list[str], class_count: int
) -> MethodSelection:
    calibration = Calibration.create_identity(class_count)
    model = FusionModel(name=method, fusions={FINAL_MODEL: fusion}, calibration=calibration)
    reason = f"Using the method '{method}' with its default weights."
    warning = "With fewer than 2 labelled pages, scores are not calibrated and fuse.precision has no effect."
    return MethodSelection(model, Folds({}), reason, [*warnings, warning])


def _build_fit_functions(source_weights: Mapping[str, float], class_count: int) -> dict[str, FitFunction]:
    def bind_paper_method(method: PaperMethod, sources: list[str]) -> FitFunction:
        return partial(PaperFusion.fit, method, active_sources=sources, class_count=class_count)

    fit_functions: dict[str, FitFunction] = {
        _DEFAULT_METHOD: partial(RankedFusion.fit, source_weights=source_weights, class_count=class_count)
    }
    for method in PAPER_METHODS:
        fit_functions[method] = bind_paper_method(method, list(source_weights))
    # With nothing to pair it with, a paper method passes a source through unchanged.
    # A partial source needs its fallback on the pages that it did not run on.
    for source in source_weights:
        names = (source, FUSION_PROFILES[source].fallback_source)
        sources = [name for name in source_weights if name in names]
        fit_functions[f"{source} alone"] = bind_paper_method("fixed", sources)
    return fit_functions


def _select_method(
    results: Mapping[str, CrossValidationResult],
    aps: Mapping[str, float],
    group_keys: Sequence[str],
    complete_page_count: int,
) -> tuple[str, str]:
    """Return the name of the selected method, and a message that gives the reason."""
    ranking = sorted(aps, key=lambda name: -aps[name])
    best = ranking[0]
    if len(results) == 1:
        return best, f"Using the method '{best}', as set in fuse.method. Cross-validated AP: {aps[best]:.1f}."
    summary = ", ".join(f"{name} {aps[name]:.1f}" for name in ranking)
    if best == _DEFAULT_METHOD:
        return best, f"Chose the method '{best}', which has the highest cross-validated AP: {summary}."
    if complete_page_count < _MIN_SELECTION_PAGE_COUNT:
        return _DEFAULT_METHOD, (
            f"Kept the default method '{_DEFAULT_METHOD}': {complete_page_count} labelled pages have every "
            f"source, and selection requires {_MIN_SELECTION_PAGE_COUNT}. Cross-validated AP: {summary}."
        )
    best_matches, default_matches = results[best].held_out, results[_DEFAULT_METHOD].held_out
    win_fraction = np.mean(
        [
            best_matches.compute_average_precision(counts) > default_matches.compute_average_precision(counts)
            for counts in resample_documents(group_keys, _BOOTSTRAP_SAMPLE_COUNT)
        ]
    )
    details = (
        f"({win_fraction:.0%} of bootstrap samples; {_MIN_WIN_FRACTION:.0%} required). "
        f"Cross-validated AP: {summary}."
    )
    if win_fraction >= _MIN_WIN_FRACTION:
        return best, f"Chose the method '{best}': its lead over '{_DEFAULT_METHOD}' is significant {details}"
    return _DEFAULT_METHOD, (
        f"Kept the default method '{_DEFAULT_METHOD}': the lead of '{best}' is not significant {details}"
    )
