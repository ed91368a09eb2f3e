"""Temporarily inaccessible sources: distinguishing them from deleted ones, and detecting their recovery."""

import os
from collections.abc import Iterable, Mapping
from pathlib import Path

from docengine.documents.isolated_scan import PasswordScanFailure, TransientScanFailure, is_accessible_again
from docengine.errors import UserError
from docengine.files import write_json
from docengine.structures.page import Page
from docengine.structures.source_file import SourceFile
from docengine.workspace.index import INDEX_DIRECTORY
from docengine.workspace.workspace import Workspace

_DIRECTORY_IDS_FILE = "folders.json"
_INACCESSIBLE_FILES_FILE = "waiting.json"


def check_source_directories(
    workspace: Workspace, files: Iterable[SourceFile], previous_pages: Iterable[Page], output_directory: Path
) -> None:
    """Raise `UserError` if a directory that contained pages looks unmounted, not emptied by deletion.

    Writes the directories' ids to `output_directory`, the new index directory, for the next ingest.
    """
    roots = {str(workspace.resolve_path(root)) for root in workspace.settings.inputs.pages}
    directories = _collect_ancestors(file.path for file in files if file.has_page_suffix)
    directory_ids = {directory: _get_directory_id(directory) for directory in directories}
    previous_ids = workspace.read_json(f"{INDEX_DIRECTORY}/{_DIRECTORY_IDS_FILE}")
    previous_ids = previous_ids or dict.fromkeys(_collect_ancestors(page.path for page in previous_pages))
    for directory in sorted(previous_ids.keys() - directory_ids.keys()):
        is_input = not roots.isdisjoint({directory, *_collect_ancestors([directory])})
        # Deleting files keeps their directory's inode. Unmounting exposes another inode, or breaks a link.
        if (
            is_input
            and os.path.lexists(directory)
            and _get_directory_id(directory) != previous_ids[directory]
        ):
            raise UserError(
                f"{directory} contained pages, and is now empty or unreadable. If it is a network share or "
                "a drive, mount it: completed work is kept. If its pages were permanently removed, delete "
                "or rename the directory, or remove it from inputs.pages."
            )
    write_json(output_directory / _DIRECTORY_IDS_FILE, directory_ids)


def save_inaccessible_files(
    failures: Mapping[SourceFile, TransientScanFailure], output_directory: Path
) -> None:
    """Record the files that ingest could not open, in the new index directory `output_directory`."""
    entries = [(file, isinstance(failure, PasswordScanFailure)) for file, failure in failures.items()]
    write_json(output_directory / _INACCESSIBLE_FILES_FILE, {"files": entries})


def has_recovered_file(workspace: Workspace) -> bool:
    """Return whether a file that the last ingest could not open can be opened now."""
    entries = workspace.read_json(f"{INDEX_DIRECTORY}/{_INACCESSIBLE_FILES_FILE}").get("files", [])
    return any(is_accessible_again(SourceFile(*fields), needs_password) for fields, needs_password in entries)


def _collect_ancestors(paths: Iterable[str]) -> set[str]:
    ancestors: set[str] = set()
    for path in paths:
        while (path := path.rpartition("/")[0]) and path not in ancestors:
            ancestors.add(path)
    return ancestors


def _get_directory_id(directory: str) -> str:
    """Return "DEVICE:INODE", or an empty string if `directory` is unreadable."""
    try:
        os.scandir(directory).close()
        stat = Path(directory).stat()
    except OSError:
        return ""
    return f"{stat.st_dev}:{stat.st_ino}"
