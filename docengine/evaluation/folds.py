"""Cross-fitting: the assignment of each page to a model that was trained without it."""

import json
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from docengine.files import write_json
from docengine.structures.page import Page

FINAL_MODEL = "final"
"""The name of the model that is trained on all pages."""

_FILE_NAME = "folds.json"
_JSON_KEY = "of_page"


def get_group_keys(pages: Sequence[Page], reference_pages: Sequence[Page] | None = None) -> list[str]:
    """Return the key of the group that each page is held out with.

    The key is the page's document, or its id if `reference_pages` (default `pages`) are all one document.
    """
    is_grouped_by_document = len({page.document for page in reference_pages or pages}) > 1
    return [page.document if is_grouped_by_document else page.page_id for page in pages]


@dataclass(frozen=True)
class Folds:
    """A grouped k-fold split. Each fold names the model that is trained without its pages."""

    fold_by_page_id: dict[str, str]

    @classmethod
    def from_pages(
        cls, labelled_pages: Sequence[Page], fold_count: int, extra_pages: Sequence[Page] = ()
    ) -> "Folds":
        """Assign whole groups to at most `fold_count` folds of similar size, or none for under two groups.

        Each of `extra_pages` joins its group's fold. Groups without a labelled page are balanced likewise.
        """
        fold_count = min(fold_count, len(set(get_group_keys(labelled_pages))))
        if fold_count < 2:
            return cls({})
        fold_by_group: dict[str, int] = {}
        fold_by_page_id: dict[str, str] = {}
        for pages in (labelled_pages, extra_pages):
            keys, fold_sizes = get_group_keys(pages, labelled_pages), [0] * fold_count
            for key, group_size in Counter(sorted(keys)).most_common():
                fold_sizes[fold_by_group.setdefault(key, fold_sizes.index(min(fold_sizes)))] += group_size
            fold_by_page_id |= {
                page.page_id: f"fold-{fold_by_group[key]}" for page, key in zip(pages, keys, strict=True)
            }
        return cls(fold_by_page_id)

    @classmethod
    def load(cls, directory: Path) -> "Folds":
        """Read the folds that `save` wrote to `directory`."""
        return cls(json.loads((directory / _FILE_NAME).read_bytes())[_JSON_KEY])

    def save(self, directory: Path) -> None:
        """Write the folds to `directory`, as JSON."""
        write_json(directory / _FILE_NAME, {_JSON_KEY: self.fold_by_page_id})

    @property
    def names(self) -> list[str]:
        """The sorted fold names, without `FINAL_MODEL`."""
        return sorted(set(self.fold_by_page_id.values()))

    def get_model_name(self, page: Page) -> str:
        """Return the name of the page's fold, or `FINAL_MODEL` if it is in none."""
        return self.fold_by_page_id.get(page.page_id, FINAL_MODEL)

    def select_training_pages(self, model_name: str, pages: Sequence[Page]) -> list[Page]:
        """Return the `pages` that are not held out from the model `model_name`."""
        return [page for page in pages if self.fold_by_page_id.get(page.page_id) != model_name]
