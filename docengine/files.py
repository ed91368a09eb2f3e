"""Atomic writes, content digests and cached loading."""

import hashlib
import json
import shutil
import uuid
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import lru_cache
from pathlib import Path

from docengine.errors import UserError

DIGEST_LENGTH = 16


def make_temporary_path(path: Path) -> Path:
    """Return a unique hidden path in the same directory as `path`."""
    return path.with_name(f".{path.name}.{uuid.uuid4().hex}.tmp")


def remove_temporary_files(directory: Path, subdirectory_pattern: str = ".", name_pattern: str = "*") -> None:
    """Delete the temporary files that a killed process left in `directory`. Both patterns are globs."""
    for path in directory.glob(f"{subdirectory_pattern}/.{name_pattern}.*.tmp"):
        path.unlink(missing_ok=True)


@contextmanager
def write_atomically(path: Path) -> Iterator[Path]:
    """Yield a temporary path that is renamed to `path` on success, so that no reader sees a partial file."""
    path.parent.mkdir(parents=True, exist_ok=True)
    temporary_path = make_temporary_path(path)
    try:
        yield temporary_path
        temporary_path.replace(path)
    finally:
        temporary_path.unlink(missing_ok=True)


def require_replaceable_directory(output_directory: Path) -> None:
    """Raise `UserError` unless a staging directory can be renamed to `output_directory`."""
    if output_directory.is_mount() or output_directory == Path.cwd():
        raise UserError(
            f"Cannot replace the output directory {output_directory}: it is the current directory or a "
            "mount point. Set -o to a new directory inside it."
        )


def write_text(path: Path, text: str) -> None:
    """Write `text` to `path` atomically, in UTF-8."""
    with write_atomically(path) as temporary_path:
        temporary_path.write_text(text, encoding="utf-8")


def copy_file(source: Path, target: Path) -> None:
    """Copy `source` to `target` atomically."""
    with write_atomically(target) as temporary_path:
        shutil.copyfile(source, temporary_path)


def write_json(path: Path, value: object) -> None:
    """Write `value` to `path` atomically, as indented JSON."""
    write_text(path, json.dumps(value, indent=1))


def compute_digest(value: object) -> str:
    """Return the truncated SHA-256 of a JSON-serialisable `value`, independent of key order."""
    return hashlib.sha256(json.dumps(value, sort_keys=True).encode()).hexdigest()[:DIGEST_LENGTH]


def compute_file_digest(path: Path) -> str:
    """Return the truncated SHA-256 of the file's content."""
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()[:DIGEST_LENGTH]


def load_cached[T](load: Callable[[Path], T], directory: Path) -> T:
    """Return `load(directory)`, cached until an entry of `directory` is modified.

    This keeps a model in memory from shard to shard.
    """
    return _load_version(load, directory, max(path.stat().st_mtime_ns for path in directory.iterdir()))


@lru_cache(maxsize=8)
def _load_version[T](load: Callable[[Path], T], directory: Path, mtime_ns: int) -> T:
    """Call `load`. `mtime_ns` serves only as part of the cache key."""
    return load(directory)
