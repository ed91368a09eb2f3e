"""The ledger of completed tasks, from which a run resumes. Its SQL names and JSON keys are stored names."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from pydantic import BaseModel, ConfigDict, Field

from docengine.storage.sqlite import open_database

_SCHEMA = "create table if not exists receipts (step, shard, receipt, primary key (step, shard))"


class Message(BaseModel):
    """A log message of a step, shown during the run and by `status`."""

    text: str
    is_warning: bool = False


class FileChecksum(NamedTuple):
    """The digest of an output file, and its modification time when that digest was last verified."""

    digest: str
    modified_ns: int


class TaskRecord(BaseModel):
    """The result of one step on one shard, or on all pages. It is saved after the output is complete."""

    model_config = ConfigDict(validate_by_name=True, serialize_by_alias=True)

    step: str
    shard: int | None
    inputs: dict[str, str]
    """The digest of each input, by a key that `status` displays."""
    digest: str
    """The digest of the output."""
    file_sizes: dict[str, int] = Field(validation_alias="files", serialization_alias="files")
    """Size in bytes of each output file, by path relative to the workspace."""
    file_checksums: dict[str, FileChecksum] = {}
    """By relative path. Log files, and the records of earlier releases, have none."""
    row_counts: dict[str, int] = Field(validation_alias="rows", serialization_alias="rows")
    seconds: float
    messages: list[Message] = Field(validation_alias="notes", serialization_alias="notes")
    needs_retry: bool = Field(validation_alias="try_again", serialization_alias="try_again")
    """Whether a transient error left the output usable but incomplete, so that the next run retries."""
    shard_digests: dict[int, str] | None = None
    """For a step on all pages: the digest of its output for each shard, on which only that shard depends."""


@dataclass(frozen=True)
class Ledger:
    """The SQLite database of `TaskRecord`s, with one record for each step and shard."""

    path: Path
    check_read: Callable[[str], None] | None = None
    """Called with a step's name before its records are read. It raises to deny the read."""

    def get_records(self, step: str) -> dict[int | None, TaskRecord]:
        """Return the records of `step`, by shard. The key is None for a step that runs once."""
        if self.check_read:
            self.check_read(step)
        with open_database(self.path, _SCHEMA) as database:
            rows = database.execute("select receipt from receipts where step = ?", [step]).fetchall()
        records = [TaskRecord.model_validate_json(text) for (text,) in rows]
        return {record.shard: record for record in records}

    def list_records(self) -> list[TaskRecord]:
        """Return the records of all steps."""
        with open_database(self.path, _SCHEMA) as database:
            rows = database.execute("select receipt from receipts").fetchall()
        return [TaskRecord.model_validate_json(text) for (text,) in rows]

    def save_records(self, *records: TaskRecord) -> None:
        """Insert or replace `records` in one transaction."""
        rows = [(record.step, str(record.shard), record.model_dump_json()) for record in records]
        with open_database(self.path, _SCHEMA) as database:
            database.executemany("insert or replace into receipts values (?, ?, ?)", rows)

    def delete_records(self, records: Iterable[TaskRecord]) -> None:
        """Delete `records` in one transaction."""
        keys = [(record.step, str(record.shard)) for record in records]
        with open_database(self.path, _SCHEMA) as database:
            database.executemany("delete from receipts where step = ? and shard = ?", keys)
