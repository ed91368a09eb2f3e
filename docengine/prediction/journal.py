"""The results of an unfinished `predict`, from which the same command resumes."""

import sqlite3
import zlib
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from pydantic import TypeAdapter

from docengine.files import compute_digest
from docengine.prediction.page_result import PageResult
from docengine.storage.sqlite import open_database, passes_integrity_check
from docengine.structures.page import Page

# A commit survives a killed process without fsync. After a power failure, a corrupt file is discarded.
_SETUP_SCRIPT = "pragma synchronous = off; create table if not exists results (key primary key, result)"
_RESULT_ADAPTER = TypeAdapter(PageResult)
_COMPRESSION_LEVEL = 1


class PredictionJournal:
    """Page results on disk. One is reused only for the same file content, model and options."""

    def __init__(self, database: sqlite3.Connection, fingerprint: str) -> None:
        self._database, self._fingerprint = database, fingerprint
        self.resumed_page_count = 0

    def has_result(self, page: Page) -> bool:
        """Return whether a result was saved for `page`."""
        query = "select 1 from results where key = ?"
        return self._database.execute(query, [self._compute_key(page)]).fetchone() is not None

    def read_result(self, page: Page) -> PageResult:
        """Return the saved result of `page`."""
        query = "select result from results where key = ?"
        (content,) = self._database.execute(query, [self._compute_key(page)]).fetchone()
        self.resumed_page_count += 1
        return _RESULT_ADAPTER.validate_json(zlib.decompress(content))

    def save_result(self, page: Page, result: PageResult) -> None:
        """Commit the result of `page`."""
        content = zlib.compress(_RESULT_ADAPTER.dump_json(result), _COMPRESSION_LEVEL)
        with self._database:
            self._database.execute("replace into results values (?, ?)", (self._compute_key(page), content))

    def _compute_key(self, page: Page) -> str:
        # `page_id` holds the digest of the file's content.
        return compute_digest([self._fingerprint, page.page_id, page.name, page.path])


@contextmanager
def open_journal(path: Path, fingerprint: str) -> Iterator[PredictionJournal]:
    """Open or create the journal at `path`, for the model and the options that `fingerprint` identifies.

    A journal without results is deleted on exit.
    """
    if path.exists() and not _is_intact(path):
        path.unlink()
    with open_database(path, _SETUP_SCRIPT) as database:
        try:
            yield PredictionJournal(database, fingerprint)
        finally:
            if not database.execute("select 1 from results limit 1").fetchone():
                path.unlink(missing_ok=True)


def _is_intact(path: Path) -> bool:
    with suppress(sqlite3.DatabaseError), open_database(path) as database:
        return passes_integrity_check(database)
    return False
