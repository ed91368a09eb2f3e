"""Detection of files that a failed copy, a power failure or another program has truncated or changed."""

import json
import os
import sqlite3
import zipfile
from functools import cache
from pathlib import Path

from docengine.files import compute_file_digest
from docengine.storage.ledger import FileChecksum, TaskRecord
from docengine.storage.sqlite import open_database, passes_integrity_check


def find_corrupt_output(workspace_root: Path, record: TaskRecord) -> str | None:
    """Return the relative path of an output file of `record` that is missing or changed, if there is one.

    A file is hashed only if its modification time has changed, so that `status` costs one `stat` per file.
    """
    for relative_path, size in record.file_sizes.items():
        path, checksum = f"{workspace_root}/{relative_path}", record.file_checksums.get(relative_path)
        try:
            stat = os.stat(path)  # noqa: PTH116 - several times faster than Path.stat
            is_modified = checksum and checksum.modified_ns != stat.st_mtime_ns
            if stat.st_size != size or (
                checksum and is_modified and _hash_file(path, stat.st_ctime_ns) != checksum.digest
            ):
                return relative_path
        except OSError:
            return relative_path
    return None


def refresh_checksum_times(workspace_root: Path, record: TaskRecord) -> TaskRecord | None:
    """Return `record` with the current times if its files are intact and have new ones, as after a copy."""
    if find_corrupt_output(workspace_root, record):
        return None
    checksums = {
        relative_path: FileChecksum(checksum.digest, (workspace_root / relative_path).stat().st_mtime_ns)
        for relative_path, checksum in record.file_checksums.items()
    }
    return (
        None
        if checksums == record.file_checksums
        else record.model_copy(update={"file_checksums": checksums})
    )


@cache
def _hash_file(path: str, changed_ns: int) -> str:
    return compute_file_digest(Path(path))


def is_file_intact(path: Path) -> bool:
    """Return whether `path` passes a fast check of its format. A file of an unknown format passes."""
    from safetensors import SafetensorError, safe_open

    try:
        match path.suffix:
            case ".parquet":
                with path.open("rb") as file:
                    file.seek(max(4, path.stat().st_size - 4))
                    return file.read() == b"PAR1"
            case ".pt":
                return zipfile.is_zipfile(path)
            case ".json":
                json.loads(path.read_bytes())
            case ".safetensors":
                safe_open(path, "numpy")
    except (ValueError, SafetensorError):
        return False
    return True


def delete_corrupt_checkpoints(directory: Path) -> list[Path]:
    """Delete and return the corrupt files of an interrupted step in `directory`.

    Their sibling files are deleted too, since they belong to the same model.
    """
    corrupt_paths = [path for path in directory.rglob("*") if path.is_file() and not is_file_intact(path)]
    for parent in {path.parent for path in corrupt_paths}:
        for path in filter(Path.is_file, list(parent.iterdir())):
            path.unlink()
    return corrupt_paths


def count_ledger_records(ledger_path: Path) -> int | None:
    """Return the number of records in the ledger at `ledger_path`, or None if the file is corrupt."""
    if not ledger_path.exists():
        return 0
    try:
        with open_database(ledger_path) as database:
            if not passes_integrity_check(database):
                return None
            has_table = database.execute("select 1 from sqlite_master where name = 'receipts'").fetchone()
            return database.execute("select count(*) from receipts").fetchone()[0] if has_table else 0
    except sqlite3.DatabaseError as error:
        if is_corrupt_database_error(error):
            return None
        raise


def is_corrupt_database_error(error: BaseException) -> bool:
    """Return whether `error` is SQLite's report of a corrupt database file."""
    return getattr(error, "sqlite_errorname", "").startswith(("SQLITE_CORRUPT", "SQLITE_NOTADB"))
