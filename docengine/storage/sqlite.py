"""SQLite connections, and SQLite tables of `Page` rows for sorts and joins that should not use memory."""

import sqlite3
from collections.abc import Iterator
from contextlib import AbstractContextManager, closing, contextmanager
from dataclasses import fields
from operator import attrgetter
from pathlib import Path

from docengine.structures.page import Page

_LOCK_TIMEOUT_SECONDS = 60
_PAGE_FIELD_NAMES = [field.name for field in fields(Page)]
_BOOLEAN_FIELD_INDICES = [index for index, field in enumerate(fields(Page)) if field.type is bool]

PAGE_COLUMNS = ", ".join(_PAGE_FIELD_NAMES)
"""The SQL column list of a table of pages."""
PAGE_PLACEHOLDERS = ", ".join("?" * len(_PAGE_FIELD_NAMES))
"""One SQL parameter placeholder for each of those columns."""
get_page_values = attrgetter(*_PAGE_FIELD_NAMES)
"""Return a page's field values, in column order."""


@contextmanager
def open_database(path: Path | None, setup_script: str = "") -> Iterator[sqlite3.Connection]:
    """Open the database at `path`, or a temporary one for None, and execute `setup_script`.

    The open transaction is committed if the block succeeds and rolled back if it raises.
    The connection is closed in both cases.
    """
    with closing(sqlite3.connect(path or "", timeout=_LOCK_TIMEOUT_SECONDS)) as database, database:
        database.executescript(setup_script)
        yield database


def open_temporary_database() -> AbstractContextManager[sqlite3.Connection]:
    """Open an in-memory database that spills to an unlinked file in TMPDIR, so a kill leaves no file."""
    return open_database(None, "pragma journal_mode = off; pragma cache_size = -64000")


def passes_integrity_check(database: sqlite3.Connection) -> bool:
    """Return whether SQLite's `quick_check` finds no error."""
    return database.execute("pragma quick_check(1)").fetchone() == ("ok",)


def select_pages(database: sqlite3.Connection, from_clause: str, *parameters: object) -> Iterator[Page]:
    """Yield the pages that a query selects. `from_clause` is the SQL text after the keyword `from`."""
    for row in database.execute(f"select {PAGE_COLUMNS} from {from_clause}", parameters):
        values = list(row)
        for index in _BOOLEAN_FIELD_INDICES:
            values[index] = bool(values[index])
        yield Page(*values)
