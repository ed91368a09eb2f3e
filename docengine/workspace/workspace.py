"""The `Workspace` class, the workspace format version, and the write lock."""

import errno
import fcntl
import json
import os
import shutil
from collections.abc import Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from docengine.config.settings import Settings
from docengine.config.settings_file import SETTINGS_FILE, parse_settings, read_settings_text
from docengine.errors import UserError
from docengine.execution.quarantine import PageQuarantine
from docengine.files import copy_file, write_json, write_text
from docengine.storage.ledger import Ledger
from docengine.storage.table_store import TableStore
from docengine.workspace.permissions import ReadPermissions

FORMAT_VERSION = 1
QUARANTINE_DIRECTORY = "deadly"
_FORMAT_FILE = "format.json"
_LOCK_FILE = ".lock"
_MIN_FREE_BYTES = 32_000_000


@dataclass(frozen=True)
class Workspace:
    """A workspace directory and its parsed settings."""

    root: Path
    settings: Settings
    permissions: ReadPermissions | None = None
    """Set while a step runs. None allows every read."""

    @classmethod
    def open(cls, root: Path) -> "Workspace":
        """Open the existing workspace at `root`."""
        check_workspace_format(root)
        return cls(root.resolve(), parse_settings(read_settings_text(root)).with_directory(root.resolve()))

    @classmethod
    def save(cls, root: Path, settings_text: str) -> "Workspace":
        """Create the workspace at `root`, or replace its settings file."""
        workspace = cls(root.resolve(), parse_settings(settings_text).with_directory(root.resolve()))
        workspace.tables.create_tables()
        write_json(root / _FORMAT_FILE, {"format": FORMAT_VERSION})
        write_text(root / SETTINGS_FILE, settings_text)
        return workspace

    def restrict_reads(self, permissions: ReadPermissions) -> "Workspace":
        """Return a view in which a read that `permissions` does not allow raises `UndeclaredAccessError`."""
        return Workspace(self.root, self.settings.restrict_to(permissions.settings), permissions)

    @property
    def tables(self) -> TableStore:
        """The Parquet tables."""
        return TableStore(self.root / "tables", self.permissions.check_table if self.permissions else None)

    @property
    def ledger(self) -> Ledger:
        """The records of completed tasks."""
        check_read = self.permissions.check_records if self.permissions else None
        return Ledger(self.root / "ledger.sqlite", check_read)

    @property
    def ledger_backup_path(self) -> Path:
        """The copy from which a corrupt ledger is restored."""
        return self.root / "ledger-backup.sqlite"

    @property
    def llm_cache_directory(self) -> Path:
        """The directory of the LLM response cache."""
        return self.root / "cache" / "llm"

    @property
    def scan_cache_path(self) -> Path:
        """The database that caches each source file's pages."""
        return self.root / "cache" / "scans.sqlite"

    def back_up_ledger(self) -> None:
        """Copy the ledger to its backup.

        Call it whenever records are deleted: the backup may lack records, but must hold none for
        files that have been replaced.
        """
        copy_file(self.ledger.path, self.ledger_backup_path)

    def activate_quarantine(self, step: str | None = None) -> AbstractContextManager[PageQuarantine]:
        """Skip, within the block, the pages that have crashed or timed out a worker process.

        If `step` is given, new failures are recorded under its name.
        """
        return PageQuarantine(self.root / QUARANTINE_DIRECTORY, step).activate()

    def resolve_path(self, setting_value: str) -> Path:
        """Return the absolute path for a path in the settings. A relative one starts at `root`."""
        return self.root / os.path.expanduser(setting_value)  # noqa: PTH111 - pathlib's raises for ~nobody

    def get_output_path(self, relative_path: str) -> Path:
        """Return the absolute path of a model or other output. A step must declare the step that wrote it."""
        if self.permissions:
            self.permissions.check_path(relative_path)
        return self.root / relative_path

    def read_json(self, relative_path: str) -> Mapping[str, Any]:
        """Read a JSON output. A missing or corrupt file gives an empty mapping; its step is then stale."""
        try:
            return json.loads(self.get_output_path(relative_path).read_bytes())
        except (FileNotFoundError, ValueError):
            return {}


def check_workspace_format(root: Path) -> None:
    """Raise `UserError` unless `root` is a workspace in a format that this version supports."""
    if not (root / SETTINGS_FILE).is_file() or not (root / _FORMAT_FILE).is_file():
        raise UserError(
            f"{root} is not a workspace. Create one with: docengine init {root} --pages DIRECTORY"
        )
    try:
        version = int(json.loads((root / _FORMAT_FILE).read_bytes())["format"])
    except (ValueError, KeyError, TypeError) as error:
        content = json.dumps({"format": FORMAT_VERSION})
        raise UserError(f"{root / _FORMAT_FILE} is corrupt. Replace its content with: {content}") from error
    if version > FORMAT_VERSION:
        raise UserError(f"{root} has format {version}, from a newer docengine. Upgrade docengine to open it.")


@contextmanager
def acquire_read_lock(root: Path) -> Iterator[None]:
    """Exclude writers but not other readers, for a consistent copy. The workspace may be read-only."""
    check_workspace_format(root)
    path = root / _LOCK_FILE
    if not (path.exists() or os.access(root, os.W_OK)):
        yield
        return
    # `FileLock` uses flock too, but it is exclusive, and needs write permission.
    descriptor = os.open(path, os.O_RDONLY if path.exists() else os.O_RDONLY | os.O_CREAT, 0o666)
    try:
        try:
            fcntl.flock(descriptor, fcntl.LOCK_SH | fcntl.LOCK_NB)
        except BlockingIOError as error:
            raise _build_locked_error(root) from error
        except OSError:  # the file system has no locks
            pass
        yield
    finally:
        os.close(descriptor)


@contextmanager
def acquire_write_lock(root: Path) -> Iterator[None]:
    """Hold the lock that every command which modifies the workspace needs."""
    from filelock import FileLock, Timeout

    check_workspace_format(root)
    lock = FileLock(root / _LOCK_FILE)
    try:
        lock.acquire(blocking=False)
    except Timeout as error:
        raise _build_locked_error(root) from error
    try:
        yield
    except Exception as error:
        # On a full disk some libraries, such as onnx, truncate a file silently and fail when they read it.
        if not isinstance(error, UserError) and shutil.disk_usage(root).free < _MIN_FREE_BYTES:
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC)) from error
        raise
    finally:
        lock.release()


def _build_locked_error(root: Path) -> UserError:
    return UserError(
        f"Another docengine command is writing to {root} or exporting it. Wait for it, or stop it."
    )
