"""The page catalog: it joins scanned files with labels, and assigns each page a split and a shard."""

import json
import sqlite3
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import replace
from itertools import groupby
from pathlib import Path

import numpy as np

from docengine.documents.isolated_scan import ScanResult, TransientScanFailure, scan_source
from docengine.errors import PageError, UserError
from docengine.files import compute_digest
from docengine.formats.label_file import LabelledPage, has_area
from docengine.geometry.regions import Regions
from docengine.storage.sqlite import (
    PAGE_COLUMNS,
    PAGE_PLACEHOLDERS,
    get_page_values,
    open_temporary_database,
    select_pages,
)
from docengine.structures.page import Page, get_file_name
from docengine.structures.source_file import SourceFile
from docengine.workspace.copy_detection import find_test_copies
from docengine.workspace.inputs import (
    WorkspaceInputs,
    build_missing_pages_error,
    format_name_list,
    is_dataset_directory,
)
from docengine.workspace.label_audit import LabelAudit

_MIN_SHARD_SIZE, _MAX_SHARD_SIZE, _TARGET_SHARD_COUNT = 8, 512, 64
_IN_JSON_ARRAY = "in (select value from json_each(?))"


@contextmanager
def open_catalog(
    inputs: WorkspaceInputs,
    scans: Iterable[tuple[SourceFile, ScanResult]],
    previous_pages: Iterable[Page],
    sample_size: int | None,
    comparison_cache: sqlite3.Connection,
) -> Iterator["PageCatalog"]:
    """Build a catalog in a temporary database.

    `previous_pages` are from the last ingest. `sample_size` limits the number of unlabelled pages.
    `comparison_cache` stores the results of `find_test_copies`.
    """
    with open_temporary_database() as database:
        catalog = PageCatalog(database, inputs, scans, previous_pages, sample_size)
        catalog.move_copies_to_test_split(comparison_cache)
        catalog.assign_shards()
        yield catalog


def check_labelled_files(inputs: WorkspaceInputs) -> tuple[dict[str, str], list[str]]:
    """Run ingest's validation on the labelled pages only. Returns their ids by name, and the warnings."""
    labelled_file_names = _get_labelled_file_names(inputs)
    scans = ((file, scan_source(file)) for file in inputs.files if file.name in labelled_file_names)
    with open_temporary_database() as database:
        catalog = PageCatalog(database, inputs, scans, (), None)
        catalog.move_copies_to_test_split(database, "has_labels")
        return catalog.pins, catalog.list_warnings()


class PageCatalog:
    """The pages of one ingest. They are held in SQLite, so that memory does not grow with the corpus."""

    def __init__(
        self,
        database: sqlite3.Connection,
        inputs: WorkspaceInputs,
        scans: Iterable[tuple[SourceFile, ScanResult]],
        previous_pages: Iterable[Page],
        sample_size: int | None,
    ) -> None:
        self._database, self._inputs = database, inputs
        self.rejects: list[tuple[str, str]] = []
        """The name of each skipped file, page or label, and the reason."""
        self.inaccessible_files: dict[SourceFile, TransientScanFailure] = {}
        """The files that could not be opened because of a transient error."""
        self.retained_file_names: list[str] = []
        """The inaccessible files that retain their pages from the last ingest."""
        self.pins: dict[str, str] = {}
        """The id of each labelled page, by name."""
        self.test_copies: dict[str, str] = {}
        """The name of the test page that each copy in another file shows, by the copy's name."""
        self._audit = LabelAudit()

        database.execute(f"create table previous ({PAGE_COLUMNS}, file)")
        rows = ((*get_page_values(page), get_file_name(page.name)) for page in previous_pages)
        database.executemany(f"insert into previous values ({PAGE_PLACEHOLDERS}, ?)", rows)
        database.execute("create index previous_ids on previous (page_id)")
        self._insert_pages(scans)
        self.removed_page_count = self._count_rows(
            "previous where page_id not in (select page_id from pages)"
        )
        self.labels = self._assign_splits()
        """Training and test labels in the table frame, by page id."""
        self._drop_duplicates()
        if sample_size is not None:
            self._keep_sample(sample_size)

    def iter_shards(self) -> Iterator[list[Page]]:
        """Yield each shard's pages, in shard order. Raises `UserError` if there are no pages."""
        if not self._count_rows("pages"):
            raise UserError("No page could be read. For example, {}: {}".format(*self.rejects[0]))
        pages = select_pages(self._database, "pages order by shard, rowid")
        for _, shard_pages in groupby(pages, key=lambda page: page.shard):
            yield list(shard_pages)

    def get_previous_pins(self) -> dict[str, str]:
        """Return the id that each labelled page had in the last ingest, by name."""
        return dict(self._database.execute("select name, page_id from previous where has_labels"))

    def list_warnings(self) -> list[str]:
        """Describe the labels that are not used, and the classes that have no training label."""
        query = "select page_id from pages where split = 'labelled'"
        training_labels = [self.labels[page_id] for (page_id,) in self._database.execute(query)]
        return self._audit.list_warnings(self._inputs, training_labels)

    def get_only_document(self) -> str | None:
        """Return the directory that holds all pages as one document, if they are several image files."""
        query = "select min(document), max(document), count(distinct path) from pages"
        first_document, last_document, file_count = self._database.execute(query).fetchone()
        return first_document if first_document == last_document and file_count > 1 else None

    def move_copies_to_test_split(self, cache: sqlite3.Connection, condition: str = "true") -> None:
        """Compare the pages that satisfy the SQL `condition` with the test pages that do, by their pixels."""
        copies = find_test_copies(self._database, cache, condition)
        for page, original in copies.items():
            if original and page.has_labels and original.has_labels:
                raise _build_leak_error([page.name, original.name])
            # Moving a page that an earlier release trained on would retrain the models in an upgrade.
            if original and page.is_pdf != original.is_pdf and self._was_trained_on(page, original):
                self._audit.trained_copy_names.add(f"{page.name} ({original.name})")
                continue
            self._update_pages(
                f"split = 'test', has_labels = 0 where page_id {_IN_JSON_ARRAY}", [page.page_id]
            )
            if original:
                self.test_copies[page.name] = original.name
            if self.labels.pop(page.page_id, None) is not None:
                self._audit.test_copy_names.add(page.name)

    def assign_shards(self) -> None:
        """Keep each previous page in its shard and put new pages in new shards, so results stay valid."""
        # A page whose size a newer docengine computes differently counts as new: its frame has changed.
        self._database.execute(
            """update pages set shard = (select shard from previous where previous.page_id = pages.page_id
            and previous.width = pages.width and previous.height = pages.height)"""
        )
        new_page_count = self._count_rows("pages where shard is null")
        shard_size = min(max(new_page_count // _TARGET_SHARD_COUNT, _MIN_SHARD_SIZE), _MAX_SHARD_SIZE)
        (first_shard,) = self._database.execute("select coalesce(max(shard) + 1, 0) from previous").fetchone()
        # Labelled pages come first, so that the models trained on them depend on few shards and files.
        self._database.execute(
            """create table new_pages as select rowid as page_rowid from pages where shard is null
            order by split != 'labelled', rowid"""
        )
        assignments = self._database.execute(
            "select ? + (rowid - 1) / ?, page_rowid from new_pages", [first_shard, shard_size]
        )
        self._database.executemany("update pages set shard = ? where rowid = ?", assignments)

    def _insert_pages(self, scans: Iterable[tuple[SourceFile, ScanResult]]) -> None:
        self._database.execute(f"create table pages ({PAGE_COLUMNS}, in_labelled_file)")
        labelled_file_names = _get_labelled_file_names(self._inputs)
        for file, scan in scans:
            if isinstance(scan, TransientScanFailure):
                self.inaccessible_files[file] = scan
                scan = self._retain_previous_pages(file) or scan
            if isinstance(scan, str):
                self.rejects.append((file.name, str(scan)))
                continue
            if (
                self._inputs.document_pattern
                or file in self.inaccessible_files
                or is_dataset_directory(scan[0].document)
            ):
                scan = [replace(page, document=self._inputs.get_document(page.name)) for page in scan]
            rows = [(*get_page_values(page), file.name in labelled_file_names) for page in scan]
            self._database.executemany(f"insert into pages values ({PAGE_PLACEHOLDERS}, ?)", rows)
        self._database.execute("create index page_ids on pages (page_id)")

    def _retain_previous_pages(self, file: SourceFile) -> list[Page]:
        """Return the previous pages of an inaccessible, possibly moved `file`, to preserve their results."""
        self._database.execute("create index if not exists previous_files on previous (file)")
        pages = [
            replace(page, path=file.path, split="unlabelled", has_labels=False)
            for page in select_pages(self._database, "previous where file = ? order by page_index", file.name)
            if page.path == file.path or not Path(page.path).exists()
        ]
        if pages:
            self.retained_file_names.append(file.name)
        return pages

    def _assign_splits(self) -> dict[str, Regions]:
        """Set `split` and `has_labels`. Returns the training and test labels, by page id."""
        pages = {page.name: page for page in select_pages(self._database, "pages where in_labelled_file")}
        rejected_names = {name for name, _ in self.rejects}
        training_labels = self._map_labels(self._inputs.labels, "the labels", pages, rejected_names)
        test_labels = self._map_labels(self._inputs.test, "the test set", pages, rejected_names)
        # Match by page id, so that a copy of a test file under another name is not trained on either.
        self._update_pages(
            f"split = 'test' where page_id in (select page_id from pages where document {_IN_JSON_ARRAY})",
            [pages[name].document for name in self._inputs.test if name in pages],
        )
        leaked_pages = select_pages(
            self._database,
            f"pages where split = 'test' and page_id {_IN_JSON_ARRAY}",
            json.dumps(list(training_labels)),
        )
        if leaked_names := [page.name for page in leaked_pages]:
            raise _build_leak_error(leaked_names)
        self._update_pages(f"split = 'labelled' where page_id {_IN_JSON_ARRAY}", training_labels)
        self._update_pages(f"has_labels = 1 where page_id {_IN_JSON_ARRAY}", training_labels | test_labels)
        self._database.executemany(
            "update pages set split = 'test' where not is_pdf and instr(name, ? || '/') = 1",
            ([directory] for directory in self._inputs.list_held_out_directories()),
        )
        return training_labels | test_labels

    def _map_labels(
        self,
        entries: Mapping[str, LabelledPage],
        label_source: str,
        pages: Mapping[str, Page],
        rejected_names: set[str],
    ) -> dict[str, Regions]:
        """Return the regions of `entries` in the table frame, by page id. `label_source` is for messages."""
        missing_names = [
            name for name in entries if name not in pages and get_file_name(name) not in rejected_names
        ]
        if missing_names:
            raise build_missing_pages_error(label_source, missing_names, pages)
        labels: dict[str, Regions] = {}
        names_by_id: dict[str, str] = {}
        for name, entry in entries.items():
            if name not in pages:
                self.rejects.append((name, "its labels are skipped, since its file cannot be read"))
                continue
            try:
                regions = entry.map_to_page(pages[name])
            except PageError as error:
                raise UserError(f"In {label_source}, {name} {error}. Correct its entry.") from error
            keep_mask, page_id = has_area(regions), pages[name].page_id
            self.rejects += [(name, "a label has no area, or lies outside the page")] * int(
                (~keep_mask).sum()
            )
            had_labels = self._matches_previous(pages[name], "has_labels")
            if not self._audit.check_entry(entry, pages[name], keep_mask, had_labels):
                continue
            if page_id in labels and not _are_regions_equal(labels[page_id], regions[keep_mask]):
                reason = f"its labels are superseded by those of its copy, {name}"
                self.rejects.append((names_by_id[page_id], reason))
            labels[page_id], names_by_id[page_id], self.pins[name] = regions[keep_mask], name, page_id
        return labels

    def _drop_duplicates(self) -> None:
        """Keep one of each set of identical files: the labelled one, else the previous, else the first."""
        rows = self._database.execute(
            """select page_id, pages.rowid, pages.name from pages left join previous using (page_id)
            where page_id in (select page_id from pages group by page_id having count(*) > 1)
            order by page_id, not in_labelled_file, pages.name is not previous.name, pages.rowid"""
        )
        self._database.execute("create table duplicates (page_rowid)")
        originals: dict[str, str] = {}
        for _, ((_, _, original), *duplicates) in groupby(rows, key=lambda row: row[0]):
            originals |= {get_file_name(name): get_file_name(original) for _, _, name in duplicates}
            self._database.executemany("insert into duplicates values (?)", [[row[1]] for row in duplicates])
        self._database.execute("delete from pages where rowid in duplicates")
        self.rejects += [(name, f"a copy of {original}") for name, original in sorted(originals.items())]

    def _keep_sample(self, sample_size: int) -> None:
        """Keep `sample_size` unlabelled pages, previous ones first. Larger samples contain smaller ones."""
        self._database.create_function("digest", 1, compute_digest)
        self._database.execute(
            """delete from pages where split = 'unlabelled' and rowid not in (
                select rowid from pages where split = 'unlabelled'
                order by page_id not in (select page_id from previous), digest(page_id) limit ?)""",
            [sample_size],
        )

    def _was_trained_on(self, page: Page, test_page: Page) -> bool:
        return self._matches_previous(page, "split != 'test'") and self._matches_previous(
            test_page, "split = 'test'"
        )

    def _matches_previous(self, page: Page, condition: str) -> bool:
        """Return whether the page satisfied the SQL `condition` in the last ingest."""
        query = f"select 1 from previous where page_id = ? and {condition}"
        return bool(self._database.execute(query, [page.page_id]).fetchone())

    def _count_rows(self, from_clause: str) -> int:
        return self._database.execute(f"select count(*) from {from_clause}").fetchone()[0]

    def _update_pages(self, set_clause: str, values: Iterable[str]) -> None:
        """Execute an update whose only parameter is `values`, as a JSON array."""
        self._database.execute(f"update pages set {set_clause}", [json.dumps(list(values))])


def _get_labelled_file_names(inputs: WorkspaceInputs) -> set[str]:
    return {get_file_name(name) for name in (*inputs.labels, *inputs.test)}


def _build_leak_error(names: Iterable[str]) -> UserError:
    return UserError(
        "The same content is in both the labels and the test set, under different names: "
        f"{format_name_list(names)}. Keep it in only one of the two."
    )


def _are_regions_equal(first: Regions, second: Regions) -> bool:
    return np.array_equal(first.boxes, second.boxes) and np.array_equal(first.labels, second.labels)
