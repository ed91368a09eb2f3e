"""Locate and load a Hugging Face model's files. Remote code is never downloaded or executed."""

import contextlib
import json
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from docengine.detectors import compat
from docengine.errors import UserError

_DOWNLOAD_PATTERNS = ["*.json", "model*.safetensors", "merges.txt", "vocab.txt", "*.model"]
_LEGACY_WEIGHT_PATTERNS = ["pytorch_model*.bin"]
"""Downloaded only for a model without safetensors, and loaded without executing pickled code."""
_WEIGHT_FILES = (
    "model.safetensors or model.safetensors.index.json or pytorch_model.bin or pytorch_model.bin.index.json"
)
_OPTIONAL_TENSOR_PATTERN = re.compile(r"num_batches_tracked|^pooler\.")
"""Tensors that valid checkpoints may omit, and that docengine does not use."""


def get_source(component_config: dict, config_name: str) -> str:
    """Return the `source` of a component in the config `config_name`. Raise `UserError` if it has none."""
    if not (source := component_config.get("source")):
        raise UserError(
            f"The {component_config['type']} in {config_name} has no `source`. "
            "Set it to a model name or directory."
        )
    return source


def fetch_model_directory(source: str, *required_files: str) -> Path:
    """Return `source` if it is a directory, else its cached snapshot, which is downloaded if incomplete.

    `required_files` are needed in addition to the config and the weights. " or " separates alternatives.
    """
    from huggingface_hub import snapshot_download

    def find_missing_files(directory: Path) -> list[str]:
        return [
            alternatives
            for alternatives in ("config.json", _WEIGHT_FILES, *required_files)
            if not any((directory / name).is_file() for name in alternatives.split(" or "))
        ]

    directory = Path(source)
    if not directory.is_dir():
        with contextlib.suppress(OSError, ValueError):
            directory = Path(
                snapshot_download(source, allow_patterns=_DOWNLOAD_PATTERNS, local_files_only=True)
            )
        if find_missing_files(directory):
            try:
                with compat.suppress_output():
                    directory = Path(snapshot_download(source, allow_patterns=_DOWNLOAD_PATTERNS))
                    if _WEIGHT_FILES in find_missing_files(directory):
                        snapshot_download(
                            source, allow_patterns=_LEGACY_WEIGHT_PATTERNS, revision=directory.name
                        )
            except Exception as error:  # the hub, its HTTP client and the file system raise unrelated types
                raise UserError(
                    f"The model '{source}' is not a directory, and could not be fetched from the "
                    f"Hugging Face hub: {_summarize_error(error)} "
                    "Check the name and the network, or specify a directory."
                ) from error
    if missing_files := find_missing_files(directory):
        raise UserError(
            f"The model '{source}' has no {', and no '.join(missing_files)}. "
            "Specify a directory to which `save_pretrained` wrote the model and its processor."
        )
    return directory


def read_model_config(
    source: str, directory: Path, model_types: tuple[str, ...], **overrides: object
) -> dict:
    """Return the model's config as JSON data. Raise `UserError` if its type is not in `model_types`.

    Default values are included, so that the result is unaffected by later versions of transformers.
    """
    from transformers import AutoConfig

    with translate_loading_errors(source):
        model_type = json.loads((directory / "config.json").read_bytes()).get("model_type")
        if model_type not in model_types:
            raise UserError(
                f"The model '{source}' has the unsupported model_type '{model_type}'. "
                f"Specify a model of type {', '.join(model_types)}."
            )
        config = AutoConfig.from_pretrained(directory, trust_remote_code=False)
        return json.loads(config.to_json_string(use_diff=False)) | overrides


def load_pretrained_tensors(source: str, model_class: Any) -> dict:
    """Return the state dict of `source`. The installed transformers may rename the keys in the file."""
    return load_pretrained_model(source, model_class).state_dict()


def load_pretrained_model(source: str, model_class: Any) -> Any:
    """Load `source` as an fp32 `model_class`. Raise `UserError` if its checkpoint is incomplete."""
    directory = fetch_model_directory(source)
    with translate_loading_errors(source):
        model, loading_info = model_class.from_pretrained(
            directory, dtype="float32", weights_only=True, trust_remote_code=False, output_loading_info=True
        )
    # transformers would initialize missing tensors randomly.
    missing_keys = sorted(
        key for key in loading_info["missing_keys"] if not _OPTIONAL_TENSOR_PATTERN.search(key)
    )
    if missing_keys:
        raise UserError(
            f"The weights of '{source}' are missing {len(missing_keys)} tensors, such as {missing_keys[0]}. "
            "Specify a complete model."
        )
    return model


@contextlib.contextmanager
def translate_loading_errors(source: str) -> Iterator[None]:
    """Suppress the output of transformers, and convert any exception to a `UserError` that names `source`."""
    from transformers.utils import logging

    verbosity = logging.get_verbosity()
    logging.set_verbosity_error()
    try:
        with compat.suppress_output():
            yield
    except UserError:
        raise
    except Exception as error:  # a corrupt file can raise any exception type
        raise UserError(
            f"The model '{source}' cannot be read: {_summarize_error(error)} Download or save it again."
        ) from error
    finally:
        logging.set_verbosity(verbosity)


def _summarize_error(error: Exception) -> str:
    return str(error).strip().partition("\n")[0].rstrip(".") + "."
