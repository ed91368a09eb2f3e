"""Selection of the sources that fusion uses, and their prior weights."""

from collections.abc import Iterable, Sequence
from dataclasses import replace

from docengine.errors import UserError
from docengine.evaluation.matching import DetectionMatches
from docengine.fusion.box_refinement import DEFAULT_REFINEMENT, NO_REFINEMENT
from docengine.fusion.structures import FusionExamples, FusionInput
from docengine.structures.region_source import FUSION_PROFILES

DEFAULT_SOURCE_WEIGHTS = {name: profile.default_weight for name, profile in FUSION_PROFILES.items()}
_MIN_AP = 0.5
_MIN_FRACTION_OF_BEST_AP = 0.15
_MIN_MEASURED_PAGE_COUNT = 5
_MIN_PROXY_LABEL_SCORE = 0.5


def compute_source_weights(
    examples: FusionExamples,
    unlabelled_inputs: Sequence[FusionInput],
    sources: Sequence[str],
    class_count: int,
) -> tuple[dict[str, float], list[str]]:
    """Return the prior weight of each usable source, and a warning for each of the others.

    A partial source that ran on too few `examples` is also measured on `unlabelled_inputs`.
    Raises `UserError` if no source is usable.
    """
    aps = measure_source_aps(examples, sources, class_count)
    aps |= _measure_proxy_aps(examples, unlabelled_inputs, class_count)
    min_ap = compute_min_source_ap(aps.values())
    active_sources = [source for source in sources if aps.get(source, min_ap) >= min_ap]
    if not active_sources:
        raise UserError(
            f"No source is left for fusion: none reaches {min_ap:.1f} AP on held-out labelled pages. "
            "Check that the labels belong to these pages, and label more pages."
        )
    warnings = [
        f"The source '{source}' scores only {aps[source]:.1f} AP on held-out pages "
        f"({min_ap:.1f} required), so it gets no weight."
        for source in sources
        if source not in active_sources
    ]
    if not all(source in aps for source in active_sources):
        return {source: DEFAULT_SOURCE_WEIGHTS[source] for source in active_sources}, warnings
    return {source: aps[source] ** 2 for source in active_sources}, warnings


def compute_min_source_ap(aps: Iterable[float]) -> float:
    """Return the AP below which a source gets no weight, given the `aps` of all sources."""
    return max(_MIN_AP, _MIN_FRACTION_OF_BEST_AP * max(aps, default=0))


def measure_source_aps(
    examples: FusionExamples, sources: Sequence[str], class_count: int
) -> dict[str, float]:
    """Return each source's AP, with or without box refinement, whichever is higher.

    Only pages that have labels and on which the source is available count. A source with none is omitted.
    """
    aps = {}
    for source in sources:
        pages = [
            (inputs, ground_truth)
            for inputs, ground_truth in examples
            if inputs.filter_available_sources([source]) and len(ground_truth)
        ]
        if pages:
            aps[source] = max(
                DetectionMatches.from_regions(
                    [ground_truth for _, ground_truth in pages],
                    [
                        replace(inputs.get_regions(source), boxes=inputs.refined_boxes[source][refinement])
                        for inputs, _ in pages
                    ],
                    class_count,
                ).compute_average_precision()
                for refinement in (NO_REFINEMENT, DEFAULT_REFINEMENT)
            )
    return aps


def _measure_proxy_aps(
    examples: FusionExamples, unlabelled_inputs: Sequence[FusionInput], class_count: int
) -> dict[str, float]:
    """Measure the partial sources that ran on too few `examples`, with their fallback's regions as labels.

    Such proxy labels are accurate enough to detect an unusable source.
    """
    aps: dict[str, float] = {}
    for source, profile in FUSION_PROFILES.items():
        if not (profile.fallback_source and unlabelled_inputs):
            continue
        page_count = sum(bool(inputs.filter_available_sources([source])) for inputs, _ in examples)
        if page_count < min(_MIN_MEASURED_PAGE_COUNT, len(examples)):
            proxy_examples = []
            for inputs in unlabelled_inputs:
                regions = inputs.get_regions(profile.fallback_source)
                proxy_examples.append((inputs, regions[regions.scores >= _MIN_PROXY_LABEL_SCORE]))
            aps |= measure_source_aps([*examples, *proxy_examples], [source], class_count)
    return aps
