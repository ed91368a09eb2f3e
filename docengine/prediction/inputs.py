"""Discovery and unique naming of the files to predict on."""

import os
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path

from docengine.documents.discovery import list_source_files, normalize_file_name
from docengine.errors import UserError
from docengine.structures.source_file import PAGE_SUFFIXES, SourceFile

_INPUT_HINT = "Pass PDFs, images, or directories that contain them."


def list_input_files(paths: Sequence[str | os.PathLike[str]], model_path: Path) -> list[SourceFile]:
    """List the files under `paths`, except those in `model_path`, with the names that `init` would assign.

    Colliding names are prefixed with the parent directories that distinguish them.
    """
    # Unlike `Path.resolve`, `abspath` preserves symbolic links.
    roots = [Path(os.path.abspath(os.path.expanduser(path))) for path in paths]  # noqa: PTH100, PTH111
    for root in roots:
        if not root.exists():
            raise UserError(f"The input path {root} does not exist. {_INPUT_HINT}")
        if root.resolve() == model_path.resolve():
            raise UserError(f"The input path {root} is the model directory. {_INPUT_HINT}")
    files = list_source_files(roots, model_path.resolve())
    if not any(file.has_page_suffix for file in files):
        locations = ", ".join(map(str, paths)) or "an empty list of paths"
        raise UserError(f"No pages in {locations}. The supported extensions are: {' '.join(PAGE_SUFFIXES)}")
    return _resolve_name_collisions(files)


def _resolve_name_collisions(files: list[SourceFile]) -> list[SourceFile]:
    files_by_name = defaultdict(list)
    for file in files:
        files_by_name[file.name].append(file)
    new_names = {}
    used_names = set(files_by_name)
    for colliding_files in (group for group in files_by_name.values() if len(group) > 1):
        common_parent = os.path.commonpath([file.path for file in colliding_files])
        for file in colliding_files:
            name = normalize_file_name(os.path.relpath(file.path, common_parent))
            while name in used_names:
                name = f"_/{name}"
            new_names[file] = name
            used_names.add(name)
    return [file._replace(name=new_names[file]) if file in new_names else file for file in files]
