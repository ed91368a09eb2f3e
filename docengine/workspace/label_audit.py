"""Checks for labels that would teach a model the wrong thing, and the warnings that name them."""

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING

import numpy as np

from docengine.errors import PageError
from docengine.execution.parallel import map_pages, run_isolated
from docengine.formats.label_file import LabelledPage
from docengine.geometry.regions import Regions
from docengine.progress import ProgressCallback
from docengine.structures.page import Page
from docengine.workspace.inputs import WorkspaceInputs, format_name_list

if TYPE_CHECKING:  # importing it loads OpenCV
    from docengine.evaluation.label_coverage import LabelCoverage

_MAX_NAME_COUNT = 30
_MIN_CONTENT_CHARACTERS = 3
_MIN_CONTENT_FRACTION = 0.01
"""The fraction of foreground pixels from which a page without text has a picture or a drawing."""


@dataclass
class LabelAudit:
    """The names of the pages whose entries are not used as given, by cause."""

    outside_names: set[str] = field(default_factory=set)
    """No label has an area inside the page."""
    partly_outside_names: set[str] = field(default_factory=set)
    unopened_names: set[str] = field(default_factory=set)
    """The page has content, but its entry has no region and is not marked as blank."""
    test_copy_names: set[str] = field(default_factory=set)
    """The page has training labels, but shows a page of a test document."""
    trained_copy_names: set[str] = field(default_factory=set)
    """The page shows a test page, but keeps the split that an earlier release gave it."""

    def check_entry(self, entry: LabelledPage, page: Page, has_area: np.ndarray, had_labels: bool) -> bool:
        """Return whether `entry` labels `page`, and record any problem.

        `has_area` is the (N,) mask of its usable regions. `had_labels` is the result from the last ingest,
        which stands while the page is unreadable.
        """
        if not has_area.all():
            (self.partly_outside_names if has_area.any() else self.outside_names).add(page.name)
            return bool(has_area.any())
        try:
            if entry.may_be_unlabelled and run_isolated(_has_content, page):
                self.unopened_names.add(page.name)
                return False
        except PageError:
            return had_labels
        return True

    def list_warnings(self, inputs: WorkspaceInputs, training_labels: Sequence[Regions]) -> list[str]:
        """Return one warning for each kind of problem. `training_labels` index `inputs.scored_classes`."""
        labelled_classes = {inputs.scored_classes[label] for item in training_labels for label in item.labels}
        unused_classes = set(inputs.scored_classes) - labelled_classes if training_labels else set()
        spelling_counts = Counter(name.casefold() for name in inputs.scored_classes)
        templates: dict[str, Iterable[str]] = {
            "All labels of these pages lie outside the page or have no area, so the pages count as "
            "unlabelled: {}. Check the coordinates and the image size in the label file.": self.outside_names,
            "Labels that lie outside the page or have no area are skipped, on: {}. "
            "Correct them, or their regions are learned as background.": self.partly_outside_names,
            "These pages have content but no regions, so they count as unlabelled: {}. If they contain "
            "nothing to label, add --set inputs.empty_pages=blank.": self.unopened_names,
            "These labelled pages are copies of pages of a test document, so their labels are not used: {}. "
            "Label other pages instead.": self.test_copy_names,
            "These pages are images of test pages, but were ingested for training by an earlier release: {}. "
            "Remove their files, so that the models are retrained without them.": self.trained_copy_names,
            "These classes have no training label, so no model can learn them from the labels: {}. "
            "Label some examples, or drop the classes with inputs.class_map or `classes`.": unused_classes,
            "These classes differ only in letter case: {}. If they are one class, merge them with "
            "inputs.class_map.": [
                name for name in inputs.scored_classes if spelling_counts[name.casefold()] > 1
            ],
        }
        return [
            text.format(format_name_list(names, _MAX_NAME_COUNT))
            for text, names in templates.items()
            if names
        ]


def measure_page_coverages(
    labels: Mapping[Page, Regions], progress: ProgressCallback
) -> dict[Page, "LabelCoverage"]:
    """Measure each readable page that has regions. `labels` are in the working frame."""
    items = [(page, regions.boxes) for page, regions in labels.items() if len(regions)]
    coverages = {}
    for count, ((page, _), result) in enumerate(
        map_pages(_measure_page, items, lambda item: item[0]), start=1
    ):
        if not isinstance(result, PageError):
            coverages[page] = result
        progress(count / len(items))
    return coverages


def describe_incomplete_labels(
    coverages: Mapping[Page, "LabelCoverage"], labels: Iterable[Regions], class_count: int
) -> str | None:
    """Return a warning that names the incompletely labelled pages, or None if there are none."""
    from docengine.evaluation.label_coverage import find_incomplete_pages

    has_unused_classes = len({label for regions in labels for label in regions.labels}) < class_count
    items = list(coverages.items())
    indices = find_incomplete_pages([coverage for _, coverage in items], has_unused_classes)
    if not indices:
        return None
    return (
        f"{len(indices)} of the {len(items)} labelled pages look incompletely labelled. "
        + _describe_coverages(dict(items[index] for index in indices))
    )


def describe_sparse_labels(coverages: Mapping[Page, "LabelCoverage"]) -> str | None:
    """Return a message that names the pages with mostly unlabelled text, or None if there are none."""
    sparse = {page: coverage for page, coverage in coverages.items() if coverage.has_unlabelled_text}
    return _describe_coverages(sparse) if sparse else None


def _describe_coverages(coverages: Mapping[Page, "LabelCoverage"]) -> str:
    names = (f"{page.name} ({coverage.fraction:.0%})" for page, coverage in coverages.items())
    return (
        f"The labels enclose under half of the text of {format_name_list(names, _MAX_NAME_COUNT)}. The rest "
        "is learned as background. If it has regions of your classes, label them, or unlabel the pages."
    )


def _measure_page(item: tuple[Page, np.ndarray]) -> "LabelCoverage":
    from docengine.documents.loader import load_components
    from docengine.evaluation.label_coverage import measure_label_coverage

    page, boxes = item
    return measure_label_coverage(boxes, load_components(page))


def _has_content(page: Page) -> bool:
    from docengine.documents.binarization import find_components, has_dark_background
    from docengine.documents.loader import load_grey

    grey = load_grey(page, page.get_frame())
    components = find_components(255 - grey if has_dark_background(grey) else grey)
    return bool(
        len(components.get_character_boxes()) >= _MIN_CONTENT_CHARACTERS
        or components.pixel_counts.sum() >= _MIN_CONTENT_FRACTION * grey.size
    )
