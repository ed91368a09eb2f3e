"""The division of an exported dataset into `train`, `val` and `test`, with memory independent of its size."""

import sqlite3
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass

from docengine.files import compute_digest
from docengine.storage.sqlite import open_temporary_database
from docengine.structures.page import Page

_VALIDATION_FRACTION = 0.1
_HOLD_OUT_STATEMENT = """
    with groups as (
        select {key} as key, max(is_labelled) as is_labelled from images where subset = 'train' group by 1
    ), ranked as (
        select key, is_labelled, count(*) over () as total, sum(is_labelled) over () as labelled_count,
            row_number() over (partition by is_labelled order by key) as rank,
            count(*) over (partition by is_labelled) as stratum_size
        from groups
    )
    update images set subset = 'val' where subset = 'train' and {key} in (
        select key from ranked where total > 1 and rank <= max(
            round(:fraction * stratum_size), is_labelled = (labelled_count > 1)
        )
    )"""
"""Holds out at least one group: a labelled one if another remains for training, else an unlabelled one."""


@dataclass(frozen=True)
class SubsetIndex:
    """The subset of each image."""

    _database: sqlite3.Connection

    def add_page(self, image_name: str, page: Page, is_labelled: bool) -> None:
        """Add a test page to `test`, and any other page to `train`."""
        keys = compute_digest(page.document), compute_digest(page.page_id)
        subset = "test" if page.split == "test" else "train"
        self._database.execute(
            "insert into images values (?, ?, ?, ?, ?)", (image_name, *keys, is_labelled, subset)
        )

    def hold_out_validation_pages(self) -> None:
        """Move a deterministic tenth of the labelled documents, and of the others, from `train` to `val`.

        If there is only one document, its pages are divided instead.
        """
        query = "select count(distinct document_key) from images where subset = 'train'"
        key = "document_key" if self._database.execute(query).fetchone()[0] > 1 else "page_key"
        self._database.execute(_HOLD_OUT_STATEMENT.format(key=key), {"fraction": _VALIDATION_FRACTION})

    def iter_image_names(self, subset: str) -> Iterator[str]:
        """Yield the names in `subset`, in the order in which they were added."""
        rows = self._database.execute("select name from images where subset = ? order by rowid", [subset])
        return (name for (name,) in rows)


@contextmanager
def open_subset_index() -> Iterator[SubsetIndex]:
    """Yield an empty index in a temporary database."""
    with open_temporary_database() as database:
        database.execute("create table images (name, document_key, page_key, is_labelled, subset)")
        yield SubsetIndex(database)
