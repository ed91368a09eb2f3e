"""Parsing and editing of docengine.toml. Edits preserve the user's comments."""

import contextlib
import difflib
import json
import tomllib
import typing
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import tomlkit
from pydantic import TypeAdapter, ValidationError

from docengine.config.settings import Settings, get_setting_fields
from docengine.errors import UserError

SETTINGS_FILE = "docengine.toml"


def render_settings_template() -> str:
    """Return the text of a new settings file: each setting's description and default, as comments."""
    lines = [
        "# docengine's settings. Edit them here, or with --set KEY=VALUE.",
        "# Relative paths start at this directory.",
    ]
    current_section = ""
    for key, field in get_setting_fields().items():
        section, _, name = key.rpartition(".")
        if section != current_section:
            current_section = section
            lines += ["", f"[{section}]"]
        default = "(unset)" if field.default is None else json.dumps(field.default)
        lines += ["", f"# {field.description}", f"# {name} = {default}"]
    return "\n".join(lines) + "\n"


def parse_settings(text: str) -> Settings:
    """Parse and validate TOML `text`. Raises one `UserError` that lists every invalid setting."""
    try:
        settings = Settings.model_validate(tomllib.loads(text))
    except tomllib.TOMLDecodeError as error:
        raise UserError(f"{SETTINGS_FILE} is not valid TOML: {error}") from error
    except ValidationError as error:
        messages = [
            _format_validation_error(".".join(map(str, item["loc"])), item["type"], item["msg"])
            for item in error.errors()
        ]
        raise UserError("\n  ".join(["Invalid settings:", *messages])) from error
    if settings.llm.model and settings.llm.answers:
        raise UserError("Both llm.model and llm.answers are set. Unset one, as in --set llm.answers=")
    return settings


def apply_setting_changes(text: str, changes: Mapping[str, Any]) -> str:
    """Return TOML `text` with `changes`, by dotted key, applied. A value of None restores the default."""
    try:
        document = tomlkit.parse(text)
    except tomlkit.exceptions.TOMLKitError as error:
        raise UserError(f"{SETTINGS_FILE} is not valid TOML: {error}") from error
    for key, value in changes.items():
        section, _, name = key.rpartition(".")
        table = document.setdefault(section, tomlkit.table()) if section else document
        if not isinstance(table, dict):
            raise UserError(f"In {SETTINGS_FILE}, {section} must be a section, headed [{section}].")
        if value is None:
            table.pop(name, None)
        else:
            table[name] = _to_inline_toml(value)
    return tomlkit.dumps(document)


def parse_assignment(assignment: str) -> tuple[str, Any]:
    """Parse a command-line KEY=VALUE into the key and a typed value. An empty value gives None."""
    key, separator, text = (part.strip() for part in assignment.partition("="))
    if not separator:
        raise UserError(f"--set expects KEY=VALUE, as in --set ocr.lang=deu, got {assignment!r}")
    field = get_setting_fields().get(key)
    if field is None:
        raise UserError(_format_unknown_key_error(key))
    if not text:
        return key, None
    if text[0] in "[{\"'":
        for parse in (lambda: tomllib.loads(f"value = {text}")["value"], lambda: json.loads(text)):
            with contextlib.suppress(ValueError):
                return key, parse()
    annotation: Any = field.annotation
    if typing.get_origin(annotation) is list:
        names_text = text[1:-1] if text[0] == "[" and text[-1] == "]" else text
        names = [name.strip() for name in names_text.split(",")]
        # A path may contain brackets, as in scans[2019], but only in pairs.
        if set(text) & set('{"') or any(name.count("[") != name.count("]") for name in names):
            raise UserError(f"{key}: expected TOML, JSON or a comma-separated list of names, got {text}")
        return key, names
    try:
        return key, TypeAdapter(annotation).validate_python(text)
    except ValidationError as error:
        raise UserError(f"{key}: {error.errors()[0]['msg']}, got {text!r}") from error


def read_settings_text(root: Path) -> str:
    """Return the text of the settings file of the workspace at `root`."""
    try:
        return (root / SETTINGS_FILE).read_text(encoding="utf-8-sig")
    except UnicodeDecodeError as error:
        raise UserError(f"{root / SETTINGS_FILE} is not UTF-8 text. Save it as UTF-8.") from error


def _to_inline_toml(value: Any) -> Any:
    """Convert dicts and lists to inline TOML, since [[sections]] would move the surrounding comments."""
    if isinstance(value, dict):
        table = tomlkit.inline_table()
        table.update(value)
        return table
    if isinstance(value, list):
        array = tomlkit.array()
        array.extend(_to_inline_toml(item) for item in value)
        return array.multiline(len(value) > 1)
    return value


def _format_validation_error(key: str, error_type: str, message: str) -> str:
    if error_type == "extra_forbidden":
        return _format_unknown_key_error(key)
    return f"{key}: {message.removeprefix('Value error, ')}"


def _format_unknown_key_error(key: str) -> str:
    if key.lower().endswith(("key", "token", "password")):
        return (
            f"{key} is not a setting: put secrets in the environment (such as OPENAI_API_KEY), not in a file."
        )
    known_keys = list(get_setting_fields())
    similar_keys = difflib.get_close_matches(key, known_keys, n=1)
    similar_keys = similar_keys or [name for name in known_keys if name.endswith(f".{key}")]
    hint = f"Did you mean {similar_keys[0]}?" if similar_keys else f"{SETTINGS_FILE} lists all settings."
    return f"{key} is not a setting. {hint}"
