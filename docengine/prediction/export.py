"""Copying the student into a predictor directory, and exporting that directory."""

import json
import shutil
import stat
import tempfile
from pathlib import Path

from docengine.errors import UserError
from docengine.files import require_replaceable_directory, write_json
from docengine.prediction.manifest import (
    LOCAL_PRIOR_SUBDIRECTORY,
    MANIFEST_FILE,
    PREDICTOR_DIRECTORY,
    STUDENT_SUBDIRECTORY,
    PredictorManifest,
    find_predictor_directory,
    is_workspace,
    read_configured_roles,
)
from docengine.prediction.migrations import PageProvider, apply_migrations
from docengine.prediction.student import require_dense_student

_TRAINING_ARTIFACT_PATTERNS = ("*.log", "*.csv", "rounds", "schedule.json", ".*")
"""Prediction does not need these files, and they contain the names of the user's files."""
_INITIAL_WEIGHTS_KEYS = ("checkpoint", "pretrained", "source", "_name_or_path")
"""The config keys that can hold the path of the initial weights."""
_EXPORT_ENTRIES = {MANIFEST_FILE, LOCAL_PRIOR_SUBDIRECTORY, STUDENT_SUBDIRECTORY}


def copy_student(student_directory: Path, output_directory: Path) -> None:
    """Copy a trained student without its training artifacts and without the user's absolute paths."""
    from docengine.detectors.checkpoint import MODEL_METADATA_FILE

    ignore = shutil.ignore_patterns(*_TRAINING_ARTIFACT_PATTERNS)
    shutil.copytree(student_directory, output_directory, ignore=ignore, dirs_exist_ok=True)
    metadata_path = output_directory / MODEL_METADATA_FILE
    write_json(metadata_path, json.loads(metadata_path.read_bytes(), object_hook=_strip_absolute_paths))


def export_model(
    model_path: Path, output_directory: Path, get_pages: PageProvider = list, require_onnx: bool = False
) -> None:
    """Write a migrated copy of the model of a workspace or export to `output_directory`, atomically.

    `output_directory` may be missing, empty or an earlier export. With `require_onnx`, a student that cannot
    run as ONNX raises `UserError`. Without it, the student is exported for PyTorch.
    """
    source_directory, output_directory = find_predictor_directory(model_path), output_directory.resolve()
    roles = read_configured_roles(model_path, PredictorManifest.load(source_directory))
    _validate_output_directory(output_directory, source_directory)
    parent = output_directory.parent
    parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(prefix=f".{output_directory.name}.", dir=parent) as temporary_directory:
        staging_directory = Path(temporary_directory, "new")
        _create_writable_copy(source_directory, staging_directory)
        try:
            if require_onnx:
                require_dense_student(staging_directory / STUDENT_SUBDIRECTORY)
            apply_migrations(staging_directory, get_pages)
        except UserError as error:
            if require_onnx:
                raise UserError(f"Cannot export {model_path} as ONNX. {error} Use --format model.") from error
        if roles:
            manifest = PredictorManifest.load(staging_directory)
            manifest.model_copy(update={"roles": roles}).save(staging_directory)
        if output_directory.exists():
            output_directory.rename(Path(temporary_directory, "old"))
        staging_directory.rename(output_directory)


def _strip_absolute_paths(config: dict[str, object]) -> dict[str, object]:
    paths = {key: Path(value) for key in _INITIAL_WEIGHTS_KEYS if isinstance(value := config.get(key), str)}
    return config | {key: path.name for key, path in paths.items() if path.is_absolute()}


def _create_writable_copy(source_directory: Path, output_directory: Path) -> None:
    """Copy a tree. `copytree` alone preserves read-only modes, which block migrating and moving the copy."""
    shutil.copytree(source_directory, output_directory)
    for path in (output_directory, *output_directory.rglob("*")):
        if not (mode := path.stat().st_mode) & stat.S_IWUSR:
            path.chmod(mode | stat.S_IWUSR)


def _validate_output_directory(output_directory: Path, source_directory: Path) -> None:
    is_in_workspace = is_workspace(source_directory.resolve().parent.parent) and source_directory.match(
        PREDICTOR_DIRECTORY
    )
    # A run replaces the contents of a workspace's `models`.
    protected_directory = (source_directory.parent if is_in_workspace else source_directory).resolve()
    if output_directory.is_relative_to(protected_directory):
        raise UserError(
            f"The output directory {output_directory} is inside {protected_directory}, which holds the "
            "source model. Pass a directory outside it to -o."
        )
    require_replaceable_directory(output_directory)
    if output_directory.exists() and not _is_empty_or_export(output_directory):
        raise UserError(
            f"{output_directory} exists and is neither an empty directory nor an exported model. "
            "Pass a new directory to -o."
        )


def _is_empty_or_export(directory: Path) -> bool:
    if not directory.is_dir():
        return False
    names = {path.name for path in directory.iterdir()}
    return not names or (MANIFEST_FILE in names and names <= _EXPORT_ENTRIES)
