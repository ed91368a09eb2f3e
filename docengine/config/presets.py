"""Locate a detector config: a preset, a file or a Hugging Face model."""

import re
from pathlib import Path

from docengine.errors import UserError

HUGGING_FACE_PREFIX = "hf:"

PRESET_DIRECTORY = Path(__file__).resolve().parents[1] / "detectors" / "configs"


def parse_hugging_face_source(config: str) -> str | None:
    """Return the model name or directory in `hf:NAME_OR_FOLDER`, or None for any other `config`."""
    return config.removeprefix(HUGGING_FACE_PREFIX) if config.startswith(HUGGING_FACE_PREFIX) else None


def is_hub_name(source: str) -> bool:
    """Return whether `source` has the form of a Hugging Face repository id: `NAME` or `OWNER/NAME`."""
    return re.fullmatch(r"\w[\w.-]*(/\w[\w.-]*)?", source) is not None


def resolve_config_path(name_or_path: str) -> Path:
    """Return the config file for a preset name or a path. Raise `UserError` if it is neither."""
    presets = {path.stem: path for path in sorted(PRESET_DIRECTORY.glob("*.py"))}
    path = presets.get(name_or_path, Path(name_or_path))
    if not path.is_file():
        raise UserError(
            f"'{name_or_path}' is neither a detector preset nor a file. "
            f"Specify one of {', '.join(presets)}, the path of an MMDetection config, "
            f"or {HUGGING_FACE_PREFIX}NAME_OR_FOLDER for a Hugging Face detector."
        )
    return path
