"""Parse and fingerprint a detector config file with MMEngine's parser, which does not import torch."""

import ast
import contextlib
import importlib.util
import io
import json
import re
import warnings
from collections.abc import Iterator, Mapping
from contextvars import ContextVar
from pathlib import Path
from typing import Any

from docengine.config.presets import PRESET_DIRECTORY, parse_hugging_face_source, resolve_config_path
from docengine.errors import UserError
from docengine.files import compute_digest, compute_file_digest

DEFAULT_LONG_SIDE = 640

_MODEL_KEYS = ("model", "optim_wrapper", "page_input", "pages_per_step", "custom_imports")
_RELEASED_FILE_DIGESTS = {
    "a001d8130eac8a85": "7888306f83b08834",  # dense
    "33b841e34b25b055": "d6130c3ba46507b1",  # layoutlmv3
    "3f7220c46a1efaa9": "5b2272c71a066748",  # swiftformer-detr
}
"""Maps a preset's `compute_config_digest` to its file digest in 0.2.0, if its values are still the same."""
_ALLOWS_CUSTOM_CONFIGS = ContextVar("allows_custom_configs", default=True)


class ConfigExecutionError(Exception):
    """A custom config would have been executed within `forbid_custom_configs`."""


@contextlib.contextmanager
def forbid_custom_configs() -> Iterator[None]:
    """Within the block, parsing any config but a preset raises `ConfigExecutionError`, since it runs code."""
    token = _ALLOWS_CUSTOM_CONFIGS.set(False)
    try:
        yield
    finally:
        _ALLOWS_CUSTOM_CONFIGS.reset(token)


def parse_config_file(path: Path) -> dict:
    """Execute the config at `path` and merge its bases. `custom_imports` are not imported."""
    if not _ALLOWS_CUSTOM_CONFIGS.get() and path.resolve().parent != PRESET_DIRECTORY:
        raise ConfigExecutionError(path)
    from mmengine.config import Config

    try:
        with contextlib.redirect_stdout(io.StringIO()), warnings.catch_warnings(action="ignore"):
            config = Config.fromfile(path, import_custom_modules=False).to_dict()
        if "model" in config:
            _resolve_auto_scale_lr(config, path)
            json.dumps(_select_used_values(config))  # they are fingerprinted, and saved in `model.json`
    except Exception as error:  # a config is executed, so it can raise any exception type
        raise UserError(f"The detector config {path} cannot be read: {error}. Correct it.") from error
    if "model" not in config:
        raise UserError(f"The detector config {path} has no `model` key. Specify an MMDetection config.")
    return config


def compute_config_digest(path: Path) -> str:
    """Return the digest of the values that docengine uses from the config at `path` and its bases."""
    return compute_digest(_select_used_values(parse_config_file(path)))


def compute_released_config_digest(path: Path) -> str | None:
    """Return the fingerprint that 0.1.0 and 0.2.0 stored for the config: the digests of its files.

    Return None if the config has keys that those releases ignored, since their models do not match it.
    """
    config = parse_config_file(path)
    if config.get("load_from") or select_training_values(config):
        return None
    return "".join(
        _RELEASED_FILE_DIGESTS.get(compute_config_digest(file), "")
        if file.parent == PRESET_DIRECTORY
        else compute_file_digest(file)
        for file in _list_config_files(path)
    )


def config_reads_words(config: str, options: Mapping[str, object] | None = None) -> bool:
    """Return whether `page_input.words` is true in the preset or file `config`, after applying `options`."""
    if parse_hugging_face_source(config) is not None:
        return False
    page_input = parse_config_file(resolve_config_path(config)).get("page_input")
    reads_words = isinstance(page_input, dict) and page_input.get("words")
    return bool((options or {}).get("page_input.words", reads_words))


def find_load_from(config: str) -> Path | str | None:
    """Return the `load_from` of the preset or file `config`: an absolute path, a URL, or None.

    MMDetection resolves a relative path from the project's root, so the nearest ancestor of the config that
    contains it is used, and otherwise the current directory.
    """
    if parse_hugging_face_source(config) is not None:
        return None
    config_path = resolve_config_path(config).resolve()
    if not (load_from := str(parse_config_file(config_path).get("load_from") or "")):
        return None
    if "://" in load_from:
        return load_from
    candidates = [parent / Path(load_from).expanduser() for parent in (*config_path.parents, Path.cwd())]
    return next(filter(Path.exists, candidates), candidates[0])


def select_training_values(config: dict) -> dict:
    """Return the non-empty `param_scheduler`, `custom_hooks` and `auto_scale_lr`, with their duration."""
    values = {key: config[key] for key in ("param_scheduler", "custom_hooks") if config.get(key)}
    if values:
        train_cfg = config.get("train_cfg") or {}
        values |= {key: train_cfg[key] for key in ("max_epochs", "max_iters") if train_cfg.get(key)}
    if (config.get("auto_scale_lr") or {}).get("enable"):
        values["base_batch_size"] = config["auto_scale_lr"]["base_batch_size"]
    return values


def find_test_long_side(config: dict) -> int:
    """Return the long side to which the config's test pipeline resizes images, or the default."""
    for transform in iterate_dicts([config.get("test_pipeline"), config.get("test_dataloader")]):
        if "Resize" in str(transform.get("type")) and isinstance(transform.get("scale"), tuple | list):
            return max(transform["scale"])
    return DEFAULT_LONG_SIDE


def requires_bitmap_masks(config: dict) -> bool:
    """Return whether the config sets `with_masks`, or its training pipeline loads masks."""
    sections = iterate_dicts(config.get("train_dataloader"))
    return config.get("with_masks", False) or any(section.get("with_mask") for section in sections)


def iterate_dicts(value: Any) -> Iterator[dict]:
    """Yield every dict nested in `value`, including itself, depth first."""
    if isinstance(value, dict):
        yield value
        value = list(value.values())
    if isinstance(value, list | tuple):
        for item in value:
            yield from iterate_dicts(item)


def _select_used_values(config: dict) -> dict:
    values = {key: config[key] for key in (*_MODEL_KEYS, "load_from") if config.get(key)}
    values.setdefault("page_input", {"long_side": find_test_long_side(config)})
    return values | select_training_values(config) | {"with_masks": requires_bitmap_masks(config)}


def _resolve_auto_scale_lr(config: dict, path: Path) -> None:
    """Enable `auto_scale_lr` if both it and the learning rate are inherited from MMDetection's own configs.

    Those disable it because they also fix the batch size, which docengine replaces with `pages_per_step`.
    """
    if "base_batch_size" not in (config.get("auto_scale_lr") or {}):
        return
    mmdet_spec = importlib.util.find_spec("mmdet")
    assert mmdet_spec and mmdet_spec.origin
    mmdet_directory = Path(mmdet_spec.origin).resolve().parent
    user_files = [file for file in _list_config_files(path) if not file.is_relative_to(mmdet_directory)]
    is_inherited = not any(map(_may_set_learning_rate, user_files))
    config["auto_scale_lr"]["enable"] = is_inherited or bool(config["auto_scale_lr"].get("enable"))


def _may_set_learning_rate(path: Path) -> bool:
    """Return whether the file names `lr` or `auto_scale_lr`. The merged config has no record of origins."""
    if path.suffix != ".py":
        return True
    for node in ast.walk(ast.parse(path.read_bytes())):
        match node:
            case ast.Name(name) | ast.Attribute(attr=name) | ast.keyword(name) | ast.Constant(str(name)):
                if name in ("lr", "auto_scale_lr"):
                    return True
            case ast.ImportFrom(level=level) if level:  # a base that `_list_config_files` does not follow
                return True
    return False


def _list_config_files(path: Path) -> list[Path]:
    """Return `path` and, transitively, the existing `.py` files that it names in strings, as in `_base_`."""
    paths = [path.resolve()]
    for current_path in paths:
        source = current_path.read_text(encoding="utf-8", errors="replace")
        names = re.findall(r"""["']([^"'\n]+\.py)["']""", source)
        paths += [
            base_path
            for name in names
            if (base_path := (current_path.parent / name).resolve()).is_file() and base_path not in paths
        ]
    return paths
