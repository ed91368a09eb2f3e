"""A SQLite cache of each source file's pages, so that an unchanged file is scanned only once."""

import json
import sqlite3
from collections.abc import Iterable, Iterator, Sequence
from contextlib import AbstractContextManager
from itertools import batched
from pathlib import Path

from docengine.documents.isolated_scan import ScanResult, check_file_metadata, scan_source
from docengine.execution.parallel import parallel_map
from docengine.progress import ProgressCallback
from docengine.storage.sqlite import get_page_values, open_database, passes_integrity_check
from docengine.structures.page import Page
from docengine.structures.source_file import SourceFile

SCAN_VERSION = 1
"""Increment it when `scan_file` returns different pages for the same file. That invalidates the cache."""
_MAX_FILES_PER_TASK = 100
_TARGET_TASK_COUNT = 16


def scan_files(
    files: Sequence[SourceFile], cache_path: Path, progress: ProgressCallback
) -> Iterator[tuple[SourceFile, ScanResult]]:
    """Yield each of `files`, in order, with its pages or the reason that it has none.

    Only files with a new path, size or timestamp are opened. Failures are not cached.
    """
    failures = {file: failure for file in files if (failure := check_file_metadata(file))}
    with open_scan_cache(cache_path) as database:
        new_files = [file for file in files if file not in failures and _load_scan(database, file) is None]
        batch_size = min(len(new_files) // _TARGET_TASK_COUNT + 1, _MAX_FILES_PER_TASK)
        batches = list(batched(new_files, batch_size))
        for completed_count, scans in enumerate(parallel_map(_scan_batch, batches), start=1):
            failures |= {file: scan for file, scan in scans if isinstance(scan, str)}
            save_scans(database, [(file, scan) for file, scan in scans if not isinstance(scan, str)])
            progress(completed_count / len(batches))
        for file in files:
            if file in failures:
                yield file, failures[file]
            else:
                yield file, [Page(*values) for values in json.loads(_load_scan(database, file) or "")]


def open_scan_cache(cache_path: Path) -> AbstractContextManager[sqlite3.Connection]:
    """Open the cache. A file that is corrupt or has another `SCAN_VERSION` is replaced by an empty cache."""
    cache_path.parent.mkdir(exist_ok=True)
    if not _is_cache_valid(cache_path):
        cache_path.unlink()
    return open_database(
        cache_path,
        f"""pragma synchronous = off; pragma user_version = {SCAN_VERSION};
        create table if not exists scans (path primary key, state, pages)""",
    )


def save_scans(database: sqlite3.Connection, scans: Iterable[tuple[SourceFile, list[Page]]]) -> None:
    """Store each file's pages in the cache, in one transaction."""
    rows = (
        (file.path, _format_file_state(file), json.dumps(list(map(get_page_values, pages))))
        for file, pages in scans
    )
    with database:
        database.executemany("insert or replace into scans values (?, ?, ?)", rows)


def _scan_batch(files: Sequence[SourceFile]) -> list[tuple[SourceFile, ScanResult]]:
    return [(file, scan_source(file)) for file in files]


def _is_cache_valid(cache_path: Path) -> bool:
    try:
        with open_database(cache_path) as database:
            (version,) = database.execute("pragma user_version").fetchone()
            return version == SCAN_VERSION and passes_integrity_check(database)
    except sqlite3.DatabaseError:
        return False


def _load_scan(database: sqlite3.Connection, file: SourceFile) -> str | None:
    """Return the cached pages of `file` as JSON, or None on a cache miss."""
    query = "select pages from scans where path = ? and state = ?"
    return next((pages for (pages,) in database.execute(query, [file.path, _format_file_state(file)])), None)


def _format_file_state(file: SourceFile) -> str:
    return f"{file.size} {file.change_stamp} {file.name}"
