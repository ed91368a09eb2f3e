"""The layout of a predictor directory, and its manifest `predictor.json`. Does not import torch."""

import json
from pathlib import Path

from docengine.config.settings import OcrSettings
from docengine.config.settings_file import SETTINGS_FILE, parse_settings, read_settings_text
from docengine.errors import UserError
from docengine.evaluation.folds import FINAL_MODEL
from docengine.files import write_text
from docengine.fusion.model import FusionModel
from docengine.ml.parameters import SavedParameters
from docengine.structures.roles import Role

PREDICTOR_FORMAT_VERSION = 1
PREDICTOR_DIRECTORY = "models/predictor"
"""Relative to the workspace root."""
MANIFEST_FILE, STUDENT_SUBDIRECTORY, LOCAL_PRIOR_SUBDIRECTORY = "predictor.json", "student", "local-prior"
"""The entries of a predictor directory."""
STUDENT_FUSION_SOURCE = "teacher"
"""The fusion source under which the student's regions are passed: fusion's name for the visual detector."""


class PredictorManifest(SavedParameters):
    """The classes, the OCR settings and the fusion model of each prediction mode."""

    format_version: int = PREDICTOR_FORMAT_VERSION
    classes: list[str]
    ocr: OcrSettings
    fused: FusionModel
    vision_only: FusionModel | None
    """None if there is no student, or if the student requires text input."""
    roles: dict[str, Role] = {}  # noqa: RUF012 - pydantic copies it
    """The configured roles at the time of export, by class name. Use `read_configured_roles`."""

    @property
    def fuses_student(self) -> bool:
        """Whether the default mode uses the student."""
        return STUDENT_FUSION_SOURCE in self.fused.fusions[FINAL_MODEL].active_sources

    @classmethod
    def load(cls, directory: Path) -> "PredictorManifest":
        """Read the manifest in `directory`. Raises `UserError` if it is corrupt or of another version."""
        path = directory / MANIFEST_FILE
        try:
            data = json.loads(path.read_bytes())
            if data["format_version"] != PREDICTOR_FORMAT_VERSION:
                raise UserError(
                    f"{path} has format version {data['format_version']}, but this docengine supports "
                    f"version {PREDICTOR_FORMAT_VERSION}. Upgrade docengine, or export the model again."
                )
            return cls.model_validate(data)
        except (OSError, ValueError, KeyError, TypeError) as error:
            raise UserError(f"{path} is corrupt. Run its workspace, or export the model again.") from error

    def save(self, directory: Path) -> None:
        """Write the manifest in `directory`."""
        write_text(directory / MANIFEST_FILE, self.model_dump_json())


def find_predictor_directory(model_path: Path) -> Path:
    """Return the predictor directory of a workspace or an exported model, or raise `UserError`."""
    for directory in (model_path, model_path / PREDICTOR_DIRECTORY):
        if (directory / MANIFEST_FILE).is_file():
            return directory
    if is_workspace(model_path):
        raise UserError(f"The workspace {model_path} has no finished model. Run: docengine run {model_path}")
    problem = "is neither a workspace nor an exported model" if model_path.exists() else "does not exist"
    raise UserError(f"{model_path} {problem}. Pass a workspace, or a directory from `docengine export`.")


def read_configured_roles(model_path: Path, manifest: PredictorManifest) -> dict[str, Role]:
    """Return the roles by class name: a workspace's current ones, or those in an export's `manifest`."""
    if is_workspace(model_path):
        return parse_settings(read_settings_text(model_path)).configured_roles
    return manifest.roles


def is_workspace(directory: Path) -> bool:
    """Return whether `directory` contains a workspace's settings file."""
    return (directory / SETTINGS_FILE).is_file()
