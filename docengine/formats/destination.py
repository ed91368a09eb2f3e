"""Atomic output that overwrites only an unmodified earlier output."""

import fcntl
import glob
import os
import shutil
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

from docengine.errors import UserError
from docengine.files import compute_digest, remove_temporary_files, require_replaceable_directory
from docengine.formats.interfaces import SingleFileError
from docengine.formats.registry import list_file_suffixes

_MARKER_NAME = ".docengine-export"
"""The marker file holds the signatures of an output's paths at the time that they were written."""


@dataclass(frozen=True)
class Destination:
    """The paths that an output consists of."""

    target: Path
    """The resolved path of a directory or a single file."""
    sidecar_paths: Sequence[Path] = ()
    """Additional paths beside a single-file `target`."""
    file_prefix: bytes = b""
    """If set, these first bytes identify an earlier single-file output, and no marker file is written."""

    @property
    def is_file(self) -> bool:
        """Whether `target` names a single file, as opposed to a directory."""
        return self.target.suffix.lower() in list_file_suffixes() and not self.target.is_dir()

    @property
    def work_directory(self) -> Path:
        """The private directory of `stage_output`. What a caller saves there is kept until it succeeds."""
        return self.target.with_name(f".{self.target.name}.docengine-partial")

    def require_replaceable(self) -> None:
        """Raise `UserError` unless each path is absent, empty or an unmodified output."""
        require_replaceable_directory(self.target)
        existing_paths = [path for path in self._paths if path.exists() and not self._is_disposable(path)]
        if not existing_paths:
            return
        if self.file_prefix or not self._marker_path.is_file():
            raise UserError(
                f"{existing_paths[0]} exists and is not an earlier output of this command. "
                "Pass another path to -o."
            )
        signatures = self._marker_path.read_bytes().split()
        for path in existing_paths:
            if _compute_signature(path) not in signatures:
                raise UserError(
                    f"{path} was modified after it was written, and may contain corrections. "
                    "Pass another path to -o, or delete it."
                )

    @contextmanager
    def stage_output(self) -> Iterator[Path]:
        """Yield a temporary path with the name of `target`, and move it and its sidecars on success."""
        self.require_replaceable()
        staging_directory, backup_directory = self.work_directory / "new", self.work_directory / "old"
        staging_path = staging_directory / self.target.name
        with self._lock_work_directory():
            try:
                for directory in (staging_directory, backup_directory):  # left by a killed process
                    shutil.rmtree(directory, ignore_errors=True)
                (staging_directory if self.is_file else staging_path).mkdir(parents=True)
                yield staging_path
                self.require_replaceable()
                self._commit_output(staging_directory, backup_directory)
            except BaseException as error:
                is_resumable = not isinstance(error, SingleFileError)
                shutil.rmtree(staging_directory if is_resumable else self.work_directory, ignore_errors=True)
                with suppress(OSError):
                    self.work_directory.rmdir()
                raise
            shutil.rmtree(self.work_directory)

    @contextmanager
    def _lock_work_directory(self) -> Iterator[None]:
        if not self.target.parent.is_dir():
            self.target.parent.mkdir(parents=True, exist_ok=True)
        self.work_directory.mkdir(mode=0o700, exist_ok=True)
        descriptor = os.open(self.work_directory, os.O_RDONLY | os.O_NOFOLLOW)
        try:
            try:
                fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
            except BlockingIOError as error:
                raise UserError(
                    f"Another docengine command is writing {self.target}. Wait for it, or pass another -o."
                ) from error
            except OSError:  # some network file systems cannot lock a directory
                pass
            yield
        finally:
            os.close(descriptor)

    def _commit_output(self, staging_directory: Path, backup_directory: Path) -> None:
        """Write the marker first, for both versions, so that a kill leaves no unrecognized output."""
        new_paths = [
            path for path in (staging_directory / path.name for path in self._paths) if path.exists()
        ]
        if not self.is_file:
            (new_paths[0] / _MARKER_NAME).write_bytes(_compute_signature(new_paths[0]))
        elif not self.file_prefix:
            old_paths = [path for path in self._paths if path.exists()]
            self._marker_path.write_bytes(b"\n".join(map(_compute_signature, [*new_paths, *old_paths])))
        backup_directory.mkdir()
        for path in self._paths:
            new_path = staging_directory / path.name
            if path.is_dir() or (path.exists() and not new_path.is_file()):
                path.rename(backup_directory / path.name)
            if new_path.exists():
                new_path.replace(path)
        # Release 0.2.0 left these when it was killed.
        remove_temporary_files(self.target.parent, name_pattern=glob.escape(self.target.name))

    def _is_disposable(self, path: Path) -> bool:
        if path.is_dir():
            return not any(path.iterdir())
        if not (self.is_file and path.is_file()):
            return False
        with path.open("rb") as file:
            return file.read(len(self.file_prefix) or 1) in (b"", self.file_prefix)

    @property
    def _paths(self) -> list[Path]:
        return [self.target, *self.sidecar_paths]

    @property
    def _marker_path(self) -> Path:
        if self.is_file:
            return self.target.with_name(f".{self.target.name}{_MARKER_NAME}")
        return self.target / _MARKER_NAME


def _compute_signature(path: Path) -> bytes:
    """Sum the digests of each file's name, size and mtime. A sum needs no sorted list of the files."""
    total = 0
    for file in path.rglob("*") if path.is_dir() else [path]:
        if file.name not in (_MARKER_NAME, ".DS_Store") and (file.is_file() or file.is_symlink()):
            stat = file.lstat()
            total += int(compute_digest([str(file.relative_to(path)), stat.st_size, stat.st_mtime_ns]), 16)
    return f"{total:x}".encode()
