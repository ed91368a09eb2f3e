"""Migrations that upgrade a model written by an earlier release.

Such a model is loaded as it is, and its directory is never modified. `export_model` migrates its own copy.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path

from docengine.detectors.models.dense.onnx_detector import find_onnx_file
from docengine.prediction.manifest import STUDENT_SUBDIRECTORY
from docengine.prediction.student import add_onnx_files, is_dense_model
from docengine.structures.page import Page

type PageProvider = Callable[[], Sequence[Page]]
"""A function that returns the model's labelled pages. An exported model has none."""


@dataclass(frozen=True)
class ModelMigration:
    """An upgrade of a predictor directory."""

    name: str
    notice: str
    """The consequence of not applying the migration, as a sentence for the user."""
    is_pending: Callable[[Path], bool]
    """Whether a predictor directory needs the migration. It must not write files or import torch."""
    apply: Callable[[Path, PageProvider], None]
    """A function that upgrades a predictor directory in place, or raises `UserError` and changes nothing."""


def _lacks_onnx_student(directory: Path) -> bool:
    student_directory = directory / STUDENT_SUBDIRECTORY
    return not find_onnx_file(student_directory) and is_dense_model(student_directory)


def _add_onnx_student(directory: Path, get_pages: PageProvider) -> None:
    add_onnx_files(directory / STUDENT_SUBDIRECTORY, get_pages())


MODEL_MIGRATIONS = (
    # Release 0.1.0 stored a dense student only as PyTorch weights.
    ModelMigration(
        name="add_onnx_student",
        notice="The student has no ONNX file, so it runs in PyTorch, which is much slower.",
        is_pending=_lacks_onnx_student,
        apply=_add_onnx_student,
    ),
)
"""In order of application."""


def list_pending_migrations(directory: Path) -> list[ModelMigration]:
    """Return the migrations that the predictor in `directory` needs."""
    return [migration for migration in MODEL_MIGRATIONS if migration.is_pending(directory)]


def apply_migrations(directory: Path, get_pages: PageProvider) -> None:
    """Apply the pending migrations in place. `directory` must be a writable copy of the user's model.

    Raises `UserError` at the first migration that fails. The model in `directory` then remains loadable.
    """
    for migration in MODEL_MIGRATIONS:
        if migration.is_pending(directory):
            migration.apply(directory, get_pages)
