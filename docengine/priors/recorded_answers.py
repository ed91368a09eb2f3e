"""Recorded LLM answers, read from a COCO file instead of queried from a model."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

from docengine.formats.coco import read_coco
from docengine.formats.label_file import has_area
from docengine.geometry.regions import Regions
from docengine.structures.page import Page


class RecordedAnswers:
    """The regions of the COCO file in `llm.answers`, by page name, mapped to the workspace's classes."""

    def __init__(
        self, path: Path, classes: Sequence[str], class_map: Mapping[str, str] | None = None
    ) -> None:
        label_file = read_coco(path).rename_classes(class_map or {})
        self.pages = {page.name: page for page in label_file.pages}
        self._label_mapping = label_file.map_class_indices(classes)
        used_labels = {label for page in label_file.pages for label in page.regions.labels.tolist()}
        self.unknown_classes = [
            name
            for label, name in enumerate(label_file.classes)
            if label in used_labels and name not in classes
        ]

    def get_regions(self, page: Page) -> Regions:
        """Return the regions of `page` in the table frame, without those of unknown classes or zero area.

        Raise `PageError` if the file's entry does not match the page.
        """
        regions = self.pages[page.name].map_to_page(page)
        regions = replace(regions, labels=self._label_mapping[regions.labels])
        return regions[np.logical_and(regions.labels >= 0, has_area(regions))]
