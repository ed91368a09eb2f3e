"""Validation of a student's config before the model is built, since another user may have written it.

An MMDetection config can run arbitrary code, even as JSON: `custom_imports` imports any module, the registry
calls any dotted `type` with the config's arguments, and some registered classes `eval` a string or unpickle a
named file. A denylist cannot be complete. A config is therefore trusted only if all its keys and strings
occur at the same key paths in one preset, or if the current user trained it.
"""

import contextlib
import hashlib
import json
import os
from collections.abc import Iterator
from pathlib import Path

from docengine.config.settings import DetectorSettings
from docengine.errors import UserError
from docengine.files import write_text

_MAX_QUOTE_LENGTH = 200


def require_trusted_config(student_directory: Path) -> None:
    """Raise `UserError`, quoting an entry that no preset has, unless the student's config is trusted."""
    custom_entries = _find_custom_entries(student_directory)
    if custom_entries and not _get_trust_marker_path(student_directory).exists():
        example = max(sorted(custom_entries), key=lambda entry: " = " in entry)[:_MAX_QUOTE_LENGTH]
        raise UserError(
            f"The student in {student_directory} was not trained by this user, and its config has entries "
            f"that no preset has, such as {example}. Building a config can run arbitrary code. If you trust "
            "the model's author, add --trust-config (in Python, trust_config=True)."
        )


def is_config_trusted(student_directory: Path) -> bool:
    """Return whether the student's config matches a preset or was trained by the current user."""
    return not _find_custom_entries(student_directory) or _get_trust_marker_path(student_directory).exists()


def mark_config_trusted(student_directory: Path) -> None:
    """Record in the user's cache directory that the current user trained this student."""
    if _find_custom_entries(student_directory):
        # Without a writable home directory, the only consequence is that --trust-config is required.
        with contextlib.suppress(OSError, RuntimeError):
            write_text(_get_trust_marker_path(student_directory), "")


def _get_trust_marker_path(student_directory: Path) -> Path:
    """Return a content-addressed path outside the model, so that the model's author cannot supply it."""
    digest = hashlib.sha256()
    for path in sorted(student_directory.rglob("*")):
        if path.is_file() and path.suffix not in (".safetensors", ".onnx"):
            digest.update(hashlib.sha256(path.name.encode() + b"\0" + path.read_bytes()).digest())
    cache_directory = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache")
    return cache_directory / "docengine" / "own-configs" / digest.hexdigest()


def _find_custom_entries(student_directory: Path) -> set[str]:
    """Return the entries of the student's config that the most similar preset does not have."""
    from docengine.config.presets import resolve_config_path
    from docengine.detectors.checkpoint import read_detector_config
    from docengine.detectors.config import DetectorConfig

    def collect_entries(config: DetectorConfig) -> set[str]:
        return {*_iter_entries(config.model, "model"), *_iter_entries(config.imports, "custom_imports")}

    entries, differences = collect_entries(read_detector_config(student_directory)), []
    for preset_path in sorted(resolve_config_path(DetectorSettings().config).parent.glob("*.py")):
        preset_entries = collect_entries(DetectorConfig.from_unresolved_config(str(preset_path), []))
        differences.append(entries - preset_entries)
        if not differences[-1]:
            break
    return min(differences, key=len)


def _iter_entries(value: object, key_path: str) -> Iterator[str]:
    """Yield the path of every key in `value`, and `path = "string"` for every string in it."""
    if isinstance(value, dict):
        for key, child in value.items():
            yield (child_path := f"{key_path}[{json.dumps(key)}]")
            yield from _iter_entries(child, child_path)
    elif isinstance(value, list | tuple):
        for item in value:
            yield from _iter_entries(item, key_path)
    elif isinstance(value, str):
        yield f"{key_path} = {json.dumps(value)}"
