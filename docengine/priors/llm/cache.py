"""The persistent cache of LLM responses, and the total spending. SQLite updates both in one transaction.

An attempt is charged its maximum cost before it is sent, and corrected when its cost is known, so the total
includes the attempts of a killed run.
"""

import sqlite3
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import astuple, dataclass
from pathlib import Path

from docengine.errors import UserError
from docengine.storage.sqlite import open_database

_CACHE_FILE = "replies.sqlite"
# Releases up to 0.2.0 have only the table `replies`. The total is an integer, so refunds are exact.
_SCHEMA = """
create table if not exists replies (
    key text primary key, text text, finish text, input_tokens integer, output_tokens integer, cost_usd real
);
create table if not exists reply_settings (key text primary key, digest text, response_count integer);
create table if not exists spending (id integer primary key check (id = 0), nano_usd integer);
create table if not exists overruns (model text primary key, cost_usd real);
"""
_NANO_USD_PER_USD = 10**9

FINISH_REASON_TOO_LONG = "too-long"
"""The `finish_reason` of a prompt that exceeded the model's context window."""
FINISH_REASON_ERROR = "error"
"""The `finish_reason` of a generation that the server aborted."""


@dataclass(frozen=True)
class LlmResponse:
    """One response. The fields are in the order of the cache's columns."""

    text: str
    finish_reason: str
    """The server's `finish_reason`, `FINISH_REASON_TOO_LONG` or `FINISH_REASON_ERROR`."""
    input_tokens: int = 0
    output_tokens: int = 0
    cost_usd: float = 0.0


@dataclass(frozen=True)
class CacheEntry:
    """The last response to a request."""

    response: LlmResponse
    settings_digest: str | None
    """The digest of the generation settings that gave it. None if an earlier release cached it."""
    response_count: int
    """The number of consecutive responses that were cached under these settings."""


def load_entry(cache_directory: Path, key: str) -> CacheEntry | None:
    """Return the entry cached under `key`, or None."""
    with _open_cache(cache_directory) as database:
        query = "select * from replies left join reply_settings using (key) where key = ?"
        row = database.execute(query, [key]).fetchone()
    return CacheEntry(LlmResponse(*row[1:6]), row[6], row[7] or 0) if row else None


def reserve_cost(cache_directory: Path, cost_usd: float, max_usd: float) -> bool:
    """Add `cost_usd` to the total if the sum is at most `max_usd`, and return whether it was added."""
    if cost_usd == 0:
        return True
    with _open_cache(cache_directory) as database:
        _initialize_total(database)
        statement = "update spending set nano_usd = nano_usd + :cost where nano_usd + :cost <= :limit"
        # A float parameter cannot overflow SQLite's integers.
        values = {"cost": float(_to_nano_usd(cost_usd)), "limit": max_usd * _NANO_USD_PER_USD}
        return database.execute(statement, values).rowcount == 1


def settle_cost(
    cache_directory: Path, reserved_usd: float, cost_usd: float, entry: tuple[str, CacheEntry] | None = None
) -> None:
    """Replace `reserved_usd` by `cost_usd` in the total, and save `entry`, a key and its value, if given."""
    with _open_cache(cache_directory) as database:
        _initialize_total(database)
        difference = _to_nano_usd(cost_usd) - _to_nano_usd(reserved_usd)
        database.execute("update spending set nano_usd = nano_usd + ?", [float(difference)])
        if entry:
            key, value = entry
            database.execute(
                "replace into replies values (?, ?, ?, ?, ?, ?)", [key, *astuple(value.response)]
            )
            database.execute(
                "replace into reply_settings values (?, ?, ?)",
                [key, value.settings_digest, value.response_count],
            )


def update_max_overrun(cache_directory: Path, model: str, overrun_usd: float = 0.0) -> float:
    """Record that a response of `model` cost `overrun_usd` more than its bound, and return the maximum."""
    statement = """insert into overruns values (?, ?)
        on conflict (model) do update set cost_usd = max(cost_usd, excluded.cost_usd) returning cost_usd"""
    with _open_cache(cache_directory) as database:
        return database.execute(statement, [model, overrun_usd]).fetchall()[0][0]


def restore_total_cost(cache_directory: Path, logged_usd: float) -> None:
    """Start the total at `logged_usd` or more if it has no value, so deleting the cache does not reset it."""
    with _open_cache(cache_directory) as database:
        _initialize_total(database, logged_usd)


def get_total_cost_usd(cache_directory: Path) -> float:
    """Return the spending over all runs and models, including attempts whose response never arrived."""
    if not (cache_directory / _CACHE_FILE).exists():
        return 0.0
    with _open_cache(cache_directory, schema="") as database:  # the workspace may be read-only
        tables = {name for (name,) in database.execute("select name from sqlite_master")}
        if "spending" in tables and (row := database.execute("select nano_usd from spending").fetchone()):
            return row[0] / _NANO_USD_PER_USD
        return _sum_response_costs(database) if "replies" in tables else 0.0


def _initialize_total(database: sqlite3.Connection, min_usd: float = 0.0) -> None:
    if not database.execute("select 1 from spending").fetchone():
        total_usd = max(min_usd, _sum_response_costs(database))
        database.execute("insert or ignore into spending values (0, ?)", [_to_nano_usd(total_usd)])


def _sum_response_costs(database: sqlite3.Connection) -> float:
    return database.execute("select total(cost_usd) from replies").fetchone()[0]


def _to_nano_usd(cost_usd: float) -> int:
    return round(cost_usd * _NANO_USD_PER_USD)


@contextmanager
def _open_cache(cache_directory: Path, schema: str = _SCHEMA) -> Iterator[sqlite3.Connection]:
    """Open a new connection for one transaction, so that the cache can be used from any thread."""
    path = cache_directory / _CACHE_FILE
    try:
        cache_directory.mkdir(parents=True, exist_ok=True)
        with open_database(path, schema) as database:
            yield database
    except (OSError, sqlite3.DatabaseError) as error:
        raise UserError(
            f"Cannot use the LLM cache {path}: {error}. Check the free disk space and the permissions. "
            "If the file is corrupt, move it elsewhere; its responses will then be billed again."
        ) from error
