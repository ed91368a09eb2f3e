"""The Parquet files under tables/. Each file (a part) holds one step's rows for one shard or all pages."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from docengine.errors import UserError
from docengine.files import remove_temporary_files, write_atomically
from docengine.storage.schemas import TABLES, TableDefinition
from docengine.structures.page import Page

SCHEMA_PART = "schema"
"""The part without rows that every table has, so that a reader finds the columns of an empty table."""


class CorruptTableError(UserError, pa.ArrowInvalid):
    """A Parquet file that cannot be parsed."""

    @classmethod
    def from_path(cls, path: Path) -> "CorruptTableError":
        """Build the error for the file at `path`."""
        return cls(f"{path} is corrupt. `docengine run` repairs it.")


def get_part_name(step: str, shard: int | None) -> str:
    """Return the file stem of the rows of `step` for `shard`, or for all pages if `shard` is None."""
    return step if shard is None else f"{step}-{shard:06d}"


@dataclass(frozen=True)
class TableStore:
    """A directory with one subdirectory of Parquet files for each table."""

    directory: Path
    check_read: Callable[[TableDefinition, str | None], None] | None = None
    """Called with the table and the step (None for all steps) before a read. It raises to deny the read."""

    def create_tables(self) -> None:
        """Write each table's schema part, if it is missing or is that of an older version."""
        for table in TABLES.values():
            if _read_column_names(self.get_path(table, SCHEMA_PART)) != table.schema.names:
                with self.open_writer(table, SCHEMA_PART):
                    pass

    def get_path(self, table: TableDefinition, part: str) -> Path:
        """Return the path of one part of `table`."""
        return self.directory / table.name / f"{part}.parquet"

    def list_files(self, table: TableDefinition) -> list[Path]:
        """Return the sorted paths of all parts of `table`."""
        return sorted((self.directory / table.name).glob("*.parquet"))

    @contextmanager
    def open_writer(self, table: TableDefinition, part: str) -> Iterator[pq.ParquetWriter]:
        """Open a writer whose file atomically replaces the part when the block succeeds."""
        with (
            write_atomically(self.get_path(table, part)) as temporary_path,
            open_parquet_writer(temporary_path, table) as writer,
        ):
            yield writer

    def delete_temporary_files(self) -> None:
        """Delete the uncommitted files of every table."""
        remove_temporary_files(self.directory, subdirectory_pattern="*")

    def append_log_rows(self, table: TableDefinition, rows: list[dict[str, Any]]) -> None:
        """Append `rows` to a log table, as a timestamped part that no step owns or replaces."""
        if rows:
            with self.open_writer(table, f"{datetime.now(UTC):%Y%m%dT%H%M%S.%f}") as writer:
                writer.write_table(pa.Table.from_pylist(rows, table.schema))

    def read_page_rows(
        self, table: TableDefinition, step: str, pages: Sequence[Page], columns: list[str] | None = None
    ) -> pa.Table:
        """Return the rows that `step` wrote to `table` for `pages`."""
        if self.check_read:
            self.check_read(table, step)
        page_ids_by_shard: dict[int | None, list[str]] = {}
        for page in sorted(pages, key=lambda page: page.shard):
            page_ids_by_shard.setdefault(page.shard, []).append(page.page_id)
        page_ids_by_shard[None] = [page.page_id for page in pages]
        batches = []
        for shard, page_ids in page_ids_by_shard.items():
            if (path := self.get_path(table, get_part_name(step, shard))).exists():
                id_array = pa.array(page_ids, pa.string())
                batches += [
                    rows.filter(pc.is_in(rows["page_id"], id_array)) for rows in read_batches(path, columns)
                ]
        return pa.Table.from_batches(batches) if batches else table.schema.empty_table()

    def read_all_rows(self, table: TableDefinition, columns: list[str] | None = None) -> list[dict[str, Any]]:
        """Return every row of `table`. Use it only for a small table or a few `columns`."""
        if self.check_read:
            self.check_read(table, None)
        batches = (batch for path in self.list_files(table) for batch in read_batches(path, columns))
        return [row for batch in batches for row in batch.to_pylist()]


def _read_column_names(path: Path) -> list[str] | None:
    """Return the columns of a Parquet file, or None if it is missing or corrupt."""
    try:
        return pq.read_schema(path).names
    except (pa.ArrowInvalid, OSError):
        return None


def open_parquet_writer(path: Path, table: TableDefinition) -> pq.ParquetWriter:
    """Open a zstd-compressed Parquet writer with the schema of `table`."""
    return pq.ParquetWriter(path, table.schema, compression="zstd")


def read_batches(path: Path, columns: list[str] | None = None) -> Iterator[pa.RecordBatch]:
    """Yield the record batches of a Parquet file. Raises `CorruptTableError` if it cannot be parsed."""
    try:
        with pq.ParquetFile(path) as file:
            yield from file.iter_batches(columns=columns, use_threads=False)
    except pa.ArrowInvalid as error:
        raise CorruptTableError.from_path(path) from error
