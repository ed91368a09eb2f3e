"""Workspace creation, and changes to its inputs and settings. Nothing is saved until validation passes."""

import os
import shutil
import tempfile
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from docengine.config.presets import (
    HUGGING_FACE_PREFIX,
    is_hub_name,
    parse_hugging_face_source,
    resolve_config_path,
)
from docengine.config.settings_file import (
    SETTINGS_FILE,
    apply_setting_changes,
    parse_assignment,
    parse_settings,
    read_settings_text,
    render_settings_template,
)
from docengine.errors import UserError
from docengine.files import write_atomically
from docengine.workspace.catalog import check_labelled_files
from docengine.workspace.inputs import load_inputs, require_source_files
from docengine.workspace.label_import import LABELS_DIRECTORY, ImportOptions, import_labels
from docengine.workspace.label_pins import save_label_pins
from docengine.workspace.workspace import Workspace

_PATH_KEYS = {
    "inputs.pages",
    "inputs.labels",
    "inputs.test",
    "llm.answers",
    "teacher.checkpoint",
    "teacher.config",
    "student.checkpoint",
    "student.config",
    "student.text_encoder",
}
_MANAGED_DIRECTORIES = ("tables", "models", "index")
"""Runs overwrite their content."""


def create_workspace(
    root: Path,
    pages: Sequence[Path],
    labels: Path | None = None,
    test: Path | None = None,
    assignments: Sequence[str] = (),
    options: ImportOptions | None = None,
) -> Workspace:
    """Create a workspace at `root` from page paths, label files and KEY=VALUE `assignments`."""
    if (root / SETTINGS_FILE).exists():
        raise UserError(f"{root} is already a workspace. Use `docengine add` to add pages or labels to it.")
    if root.is_file():
        raise UserError(f"{root} is a file. Choose a new directory for the workspace.")
    for name in _MANAGED_DIRECTORIES:
        if (root / name).exists():
            raise UserError(
                f"{root} contains '{name}', which a run would overwrite. "
                "Choose a new directory for the workspace."
            )
    settings_text = apply_setting_changes(render_settings_template(), resolve_assignments(root, assignments))
    return _save_with_inputs(root, settings_text, pages, labels, test, options)


def add_inputs(
    root: Path,
    pages: Sequence[Path],
    labels: Path | None,
    test: Path | None,
    replace: bool,
    assignments: Sequence[str],
    options: ImportOptions | None = None,
) -> Workspace:
    """Add page paths and label files to a workspace. `replace` discards the previous training labels."""
    changes = resolve_assignments(root, assignments) | ({"inputs.labels": None} if replace else {})
    settings_text = apply_setting_changes(read_settings_text(root), changes)
    return _save_with_inputs(root, settings_text, pages, labels, test, options)


def change_settings(root: Path, assignments: Sequence[str]) -> Workspace:
    """Save the KEY=VALUE `assignments` to the settings file, and open the workspace."""
    if not assignments:
        return Workspace.open(root)
    settings_text = apply_setting_changes(read_settings_text(root), resolve_assignments(root, assignments))
    return Workspace.save(root, settings_text)


def resolve_assignments(root: Path, assignments: Sequence[str]) -> dict[str, Any]:
    """Parse and validate KEY=VALUE `assignments` into values by dotted key.

    Paths are interpreted from the current directory, and converted to the form that the workspace stores.
    """
    changes = dict(parse_assignment(assignment) for assignment in assignments)
    parse_settings(apply_setting_changes("", changes))
    for key, value in changes.items():
        if key not in _PATH_KEYS or value is None:
            continue
        if key == "student.text_encoder":
            changes[key] = _resolve_model_source(root, key, value)
        elif key.endswith(".config") and (source := parse_hugging_face_source(value)) is not None:
            changes[key] = HUGGING_FACE_PREFIX + _resolve_model_source(root, key, source, HUGGING_FACE_PREFIX)
        elif key.endswith(".config") and not value.endswith(".py"):
            resolve_config_path(value)
        elif isinstance(value, list):
            changes[key] = [_to_stored_path(root, Path(item)) for item in value]
        else:
            changes[key] = _to_stored_path(root, Path(value))
    return changes


def _save_with_inputs(
    root: Path,
    settings_text: str,
    pages: Sequence[Path],
    labels: Path | None,
    test: Path | None,
    options: ImportOptions | None,
) -> Workspace:
    """Import the label files, validate the resulting workspace, and only then write it."""
    input_settings, options = parse_settings(settings_text).inputs, options or ImportOptions()
    page_paths = [*input_settings.pages, *(_to_stored_path(root, path) for path in pages)]
    settings_text = apply_setting_changes(settings_text, {"inputs.pages": list(dict.fromkeys(page_paths))})

    def add_label_settings(coco_paths: Mapping[Path, str]) -> str:
        changes: dict[str, Any] = {"inputs.test": coco_paths[test]} if test else {}
        if labels:
            previous_paths = [path for path in input_settings.labels if path != coco_paths[labels]]
            changes["inputs.labels"] = [*previous_paths, coco_paths[labels]]
        return apply_setting_changes(settings_text, changes)

    draft = Workspace(root.resolve(), parse_settings(settings_text))
    label_paths = {path: draft.resolve_path(_to_stored_path(root, path)) for path in (labels, test) if path}
    with tempfile.TemporaryDirectory() as temporary_directory:
        files = require_source_files(draft)
        imports = {
            path: import_labels(resolved_path, draft, files, options, Path(temporary_directory))
            for path, resolved_path in label_paths.items()
        }
        draft_text = add_label_settings({path: str(result.coco_path) for path, result in imports.items()})
        pins, warnings = check_labelled_files(
            load_inputs(Workspace(draft.root, parse_settings(draft_text)), files)
        )
        for path, result in imports.items():
            if warnings and pins.keys().isdisjoint(result.page_names):
                raise UserError(" ".join([f"{path} contains no usable label.", *warnings]))
        for path in (path for result in imports.values() for path in result.files_to_store):
            with write_atomically(root / LABELS_DIRECTORY / path.name) as temporary_path:
                shutil.copyfile(path, temporary_path)
    stored_paths = {
        path: f"{LABELS_DIRECTORY}/{result.files_to_store[0].name}" for path, result in imports.items()
    }
    workspace = Workspace.save(root, add_label_settings(stored_paths))
    imported_names = [name for result in imports.values() for name in result.page_names]
    save_label_pins(root, {name: pins[name] for name in imported_names if name in pins})
    for text in (text for result in imports.values() for text in result.messages):
        options.log(text)
    for text in warnings if imports else ():
        options.log(f"WARNING: {text}")
    return workspace


def _resolve_model_source(root: Path, key: str, source: str, prefix: str = "") -> str:
    """Return the stored form of a model directory or a Hugging Face model name."""
    if source and os.path.isdir(os.path.expanduser(source)):  # noqa: PTH111, PTH112 - pathlib's raises for ~x
        return _to_stored_path(root, Path(source))
    if not is_hub_name(source):
        raise UserError(
            f"{key}: '{source}' is neither a directory nor the name of a Hugging Face model. "
            f"Use {prefix}DIRECTORY or {prefix}OWNER/NAME."
        )
    return source


def _to_stored_path(root: Path, path: Path) -> str:
    """Make `path` absolute, or relative to `root` if it is inside, so that the workspace can be moved."""
    absolute_path = Path(os.path.abspath(os.path.expanduser(path)))  # noqa: PTH100, PTH111 - keeps symlinks
    if not absolute_path.exists():
        raise UserError(f"{path} does not exist.")
    is_inside = absolute_path.resolve().is_relative_to(root.resolve())
    return str(absolute_path.resolve().relative_to(root.resolve()) if is_inside else absolute_path)
