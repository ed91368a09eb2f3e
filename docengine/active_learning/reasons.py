"""The reason that `select` prints for each selected page."""

from collections.abc import Mapping, Sequence

import numpy as np

from docengine.active_learning.acquisition import AcquisitionScores
from docengine.active_learning.descriptors import LayoutDescriptor
from docengine.active_learning.selection import SelectedCandidates
from docengine.structures.page import Page

_MIN_REPORTED_VALUE = 0.5
_MAX_REPORTED_NAMES = 2
_RARE_CLASS_RATIO = 0.25
"""A class is rare if its labelled page count is at most this fraction of the most frequent class's."""


def describe_selection(
    selected: SelectedCandidates,
    candidates: Mapping[Page, LayoutDescriptor],
    acquisition: AcquisitionScores | None,
) -> dict[Page, str]:
    """Return each selected page's reason: its acquisition scores if they are notable, else its layout."""
    pages = list(candidates)
    features = [descriptor.count_named_features() for descriptor in candidates.values()]
    log_counts = np.log1p([list(counts.values()) for counts in features])
    deviations = log_counts - log_counts.mean(axis=0)
    reasons = {}
    for index, size in zip(selected.indices, selected.cluster_sizes, strict=True):
        cluster = f"typical of {size} of {len(pages)} pages" if size > 1 else "a unique layout"
        names = _get_top_names(list(features[0]), deviations[index], deviations[index] > _MIN_REPORTED_VALUE)
        layout_reason = f"{cluster}, with {' and '.join(names)}" if names else cluster
        reasons[pages[index]] = (acquisition and _describe_acquisition(acquisition, index)) or layout_reason
    return reasons


def _describe_acquisition(acquisition: AcquisitionScores, index: int) -> str:
    """Return the classes that dominate the page's score, or "" if none reaches `_MIN_REPORTED_VALUE`."""
    classes, class_weights = list(acquisition.labelled_page_counts), acquisition.compute_class_weights()
    counts = np.array(list(acquisition.labelled_page_counts.values()))
    components = {
        "the sources disagree on": acquisition.disagreement[index],
        "uncertain about": acquisition.uncertainty[index],
        "likely to have the rare": acquisition.presence[index] * (counts <= _RARE_CLASS_RATIO * counts.max()),
    }
    return "; ".join(
        f"{prefix} {', '.join(names)}"
        for prefix, values in components.items()
        if (names := _get_top_names(classes, np.sqrt(values) * class_weights, values >= _MIN_REPORTED_VALUE))
    )


def _get_top_names(names: Sequence[str], values: np.ndarray, is_eligible: np.ndarray) -> list[str]:
    order = np.argsort(-values, kind="stable")
    return [names[index] for index in order if is_eligible[index]][:_MAX_REPORTED_NAMES]
