"""List the files under the input paths."""

import hashlib
import json
import marshal
import os
import shlex
import unicodedata
from collections.abc import Iterable, Iterator, Sequence
from itertools import batched, chain, groupby, islice
from pathlib import Path, PurePosixPath
from typing import NamedTuple

from docengine.errors import UserError
from docengine.execution.parallel import parallel_map
from docengine.files import compute_digest
from docengine.structures.source_file import INACCESSIBLE_STATE, SourceFile

_LABEL_SUFFIXES = (".json", ".xml", ".yaml", ".yml")
_IGNORED_SYSTEM_NAMES = {
    "thumbs.db",
    "ehthumbs.db",
    "desktop.ini",
    "$recycle.bin",
    "system volume information",
    "__macosx",
    "icon\r",
    "lost+found",
    "@eadir",  # Synology thumbnails, which would be listed as pages
    "#recycle",
}
_FILES_PER_TASK = 10_000
_MIN_PARALLEL_TASKS = 10


class _FileBatch(NamedTuple):
    """Consecutive files of one directory. The fields' order and types are part of the listing digest."""

    directory: str
    name_prefix: str
    names: list[str]
    is_readable: bool = True

    def read_states(self) -> list[tuple[int, int]]:
        """Return the size and change stamp of each file."""
        if not self.is_readable:
            return [INACCESSIBLE_STATE] * len(self.names)
        # With a directory descriptor, the kernel does not resolve the full path for each file.
        directory_fd = os.open(self.directory, getattr(os, "O_PATH", os.O_RDONLY))
        try:
            return [_read_file_state(name, directory_fd) for name in self.names]
        finally:
            os.close(directory_fd)


def list_source_files(roots: Sequence[Path], workspace_root: Path) -> list[SourceFile]:
    """List each file under `roots` once, in a fixed order. Hidden files and `workspace_root` are skipped."""
    files: dict[str, SourceFile] = {}
    for batch in _iter_file_batches(roots, workspace_root):
        for name, state in zip(batch.names, batch.read_states(), strict=True):
            path = os.path.join(batch.directory, name)  # noqa: PTH118 - several times faster than Path
            files.setdefault(path, SourceFile(normalize_file_name(batch.name_prefix + name), path, *state))
    return list(files.values())


def compute_listing_digest(roots: Sequence[Path], workspace_root: Path) -> str:
    """Return a digest that changes whenever the result of `list_source_files` does.

    It costs one `stat` per file. Large listings are processed in parallel.
    """
    tasks = _group_into_tasks(_iter_file_batches(roots, workspace_root))
    first_tasks = list(islice(tasks, _MIN_PARALLEL_TASKS))
    map_tasks = parallel_map if len(first_tasks) == _MIN_PARALLEL_TASKS else map
    return compute_digest(sorted(map_tasks(_hash_batches, chain(first_tasks, tasks))))


def exclude_label_files(files: Sequence[SourceFile]) -> list[SourceFile]:
    """Remove the label files that annotation tools save beside the pages.

    A `.txt` file is a label file if it has the stem of a page, as in the YOLO format.
    """
    candidates = [file for file in files if not file.name.lower().endswith(_LABEL_SUFFIXES)]
    if not any(file.name.endswith(".txt") for file in candidates):
        return candidates
    page_stems = {PurePosixPath(file.name).stem for file in candidates if file.has_page_suffix}
    return [
        file
        for file in candidates
        if not file.name.endswith(".txt") or PurePosixPath(file.name).stem not in page_stems
    ]


def normalize_file_name(name: str) -> str:
    """Return `name` as valid NFC Unicode with forward slashes, identical on macOS, Windows and Linux."""
    valid_name = name.encode(errors="surrogateescape").decode(errors="replace")
    return unicodedata.normalize("NFC", valid_name).replace("\\", "/").removeprefix("./")


def _iter_file_batches(roots: Sequence[Path], workspace_root: Path) -> Iterator[_FileBatch]:
    for root in roots:
        if not os.path.exists(root):  # noqa: PTH110 - Path.exists raises for a disconnected network share
            raise _build_missing_root_error(root, roots, workspace_root)
        if root.resolve() == workspace_root:
            raise UserError(
                f"{root} cannot be both the workspace and a directory of pages. Use separate directories."
            )
        if root.is_dir():
            yield from _walk_directory(str(root), "", {str(workspace_root)})
        else:
            yield _FileBatch(str(root.parent), "", [root.name])


def _group_into_tasks(batches: Iterable[_FileBatch]) -> Iterator[list[_FileBatch]]:
    task, file_count = [], 0
    for batch in batches:
        task.append(batch)
        if (file_count := file_count + len(batch.names)) >= _FILES_PER_TASK:
            yield task
            task, file_count = [], 0
    yield task


def _hash_batches(batches: list[_FileBatch]) -> str:
    # marshal is much faster than JSON. Its formats after version 2 depend on which objects are shared.
    return hashlib.sha256(marshal.dumps([(*batch, batch.read_states()) for batch in batches], 2)).hexdigest()


def _build_missing_root_error(root: Path, roots: Sequence[Path], workspace_root: Path) -> UserError:
    paths = ["NEW_PLACE" if other == root else str(other) for other in roots]
    setting = f"inputs.pages={json.dumps(paths, ensure_ascii=False) if len(paths) > 1 else paths[0]}"
    return UserError(
        f"{root} does not exist. If it is on a network share or an external drive, mount it. If it was "
        "moved, keep the completed work by running: "
        f"docengine run {shlex.quote(str(workspace_root))} --set {shlex.quote(setting)}"
    )


def _walk_directory(directory: str, name_prefix: str, visited_paths: set[str]) -> Iterator[_FileBatch]:
    # Symbolic links are followed, and may form a cycle.
    if (real_path := os.path.realpath(directory)) in visited_paths:
        return
    visited_paths.add(real_path)
    names, subdirectory_names = _list_entries(directory)
    for are_directories, group in groupby(names, key=subdirectory_names.__contains__):
        if not are_directories:
            for file_names in batched(group, _FILES_PER_TASK):
                yield _FileBatch(directory, name_prefix, list(file_names))
            continue
        for name in group:
            subdirectory = os.path.join(directory, name)  # noqa: PTH118
            try:
                yield from _walk_directory(subdirectory, f"{name_prefix}{name}/", visited_paths)
            except OSError:
                yield _FileBatch(directory, name_prefix, [name], is_readable=False)


def _list_entries(directory: str) -> tuple[list[str], set[str]]:
    """Return the sorted entry names, and the subset that are directories."""
    names, subdirectory_names = [], set()
    for entry in os.scandir(directory):
        name = entry.name
        if name[0] != "." and name.lower() not in _IGNORED_SYSTEM_NAMES:
            names.append(name)
            if os.path.isdir(entry) if entry.is_symlink() else entry.is_dir():  # noqa: PTH112 - never raises
                subdirectory_names.add(name)
    return sorted(names), subdirectory_names


def _read_file_state(name: str, directory_fd: int) -> tuple[int, int]:
    try:
        stat = os.stat(name, dir_fd=directory_fd)
    except OSError:
        return INACCESSIBLE_STATE
    return stat.st_size, stat.st_mtime_ns + stat.st_ctime_ns
