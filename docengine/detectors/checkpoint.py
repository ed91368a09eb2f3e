"""Save and load model directories, and read checkpoints.

A model directory holds JSON and safetensors, so loading it unpickles nothing.
"""

import json
from dataclasses import asdict
from http.client import HTTPException
from pathlib import Path
from urllib.parse import urlsplit

import torch
from safetensors import safe_open
from safetensors.torch import save
from torch import Tensor, nn

from docengine.detectors import compat
from docengine.detectors.capabilities import find_capabilities
from docengine.detectors.config import DetectorConfig
from docengine.detectors.views import PageInput
from docengine.errors import UserError
from docengine.files import compute_digest, write_atomically, write_json

MODEL_FORMAT_VERSION = 1
MODEL_METADATA_FILE = "model.json"
WEIGHTS_FILE = "weights.safetensors"


def save_model(model_directory: Path, config: DetectorConfig, model: nn.Module) -> None:
    """Write the weights and then the metadata file, whose presence marks `model_directory` as complete."""
    for module in find_capabilities(model):
        module.validate_before_saving()
    # Clone the tensors, because safetensors rejects tensors that share memory.
    tensors = {name: tensor.cpu().contiguous().clone() for name, tensor in model.state_dict().items()}
    with write_atomically(model_directory / WEIGHTS_FILE) as temporary_path:
        # `save_file` would create a file that only its owner can read.
        temporary_path.write_bytes(
            save(tensors, metadata={"classes": json.dumps(config.head_classes or config.classes)})
        )
    fields = asdict(config)
    classes = fields.pop("classes")
    del fields["training"]
    if config.head_classes is None:
        del fields["head_classes"]
    metadata = {"format_version": MODEL_FORMAT_VERSION, "classes": classes, "config": fields}
    write_json(model_directory / MODEL_METADATA_FILE, metadata)


def read_detector_config(model_directory: Path) -> DetectorConfig:
    """Read the config that `save_model` wrote. Raise `UserError` if it is missing or invalid."""
    try:
        metadata = json.loads((model_directory / MODEL_METADATA_FILE).read_text(encoding="utf-8"))
        if metadata["format_version"] != MODEL_FORMAT_VERSION:
            raise UserError(
                f"The model in {model_directory} has format version {metadata['format_version']}, but this "
                f"docengine supports version {MODEL_FORMAT_VERSION}. Upgrade docengine, or retrain the model."
            )
        fields = metadata["config"]
        return DetectorConfig(
            metadata["classes"], **fields | {"page_input": PageInput(**fields["page_input"])}
        )
    except (OSError, ValueError, KeyError, TypeError) as error:
        raise UserError(
            f"{model_directory} contains no complete model: {MODEL_METADATA_FILE} is missing or corrupt. "
            "Retrain the model."
        ) from error


def read_weights(path: Path) -> tuple[dict[str, Tensor], list[str] | None]:
    """Return the tensors of a model directory, .safetensors or .pth file, and its classes if recorded."""
    path = path / WEIGHTS_FILE if path.is_dir() else path
    try:
        if path.suffix != ".safetensors":
            return _read_pth(path)
        with safe_open(path, "pt") as file:
            return file.get_tensors(), json.loads((file.metadata() or {}).get("classes", "null"))
    except Exception as error:  # a corrupt pickle can raise any exception type
        reason = "cannot be read as weights" if path.exists() else "does not exist"
        raise UserError(
            f"{path} {reason}. Specify a model directory, a .safetensors file or an MMDetection .pth file."
        ) from error


class _PickleStub:
    """A replacement for each non-tensor class in a pickled checkpoint, so that none of its code runs."""

    def __init__(self, *args: object) -> None:
        pass

    def __setstate__(self, state: object) -> None:
        pass


def _read_pth(path: Path) -> tuple[dict[str, Tensor], list[str] | None]:
    try:
        unsafe_names = torch.serialization.get_unsafe_globals_in_checkpoint(path)
    except ValueError:  # the format that predates torch 1.6 cannot be inspected
        unsafe_names = []
    stubs = [(type("PickleStub", (_PickleStub,), {}), name) for name in unsafe_names]
    with torch.serialization.safe_globals(stubs), compat.suppress_output():
        checkpoint = torch.load(path, map_location="cpu", weights_only=True)
    state = checkpoint.get("state_dict", checkpoint)
    tensors = {name.removeprefix("module."): value for name, value in state.items() if torch.is_tensor(value)}
    return tensors, _get_recorded_classes(checkpoint.get("meta") or {})


def _get_recorded_classes(meta: dict) -> list[str] | None:
    """Return the classes in `meta["dataset_meta"]` (MMDetection 3) or `meta` (2), under a key of any case."""
    for section in (meta.get("dataset_meta"), meta):
        for key, classes in section.items() if isinstance(section, dict) else ():
            if str(key).lower() == "classes" and classes and isinstance(classes, str | list | tuple):
                return [classes] if isinstance(classes, str) else list(map(str, classes))
    return None


def fetch_checkpoint(path_or_url: Path | str) -> Path:
    """Return the path of a checkpoint. An HTTP URL is downloaded once, to torch's cache directory."""
    if isinstance(path_or_url, Path):
        return path_or_url
    parts = urlsplit(path_or_url)
    path = Path(torch.hub.get_dir(), "checkpoints", f"{compute_digest(path_or_url)}-{Path(parts.path).name}")
    if not path.exists():
        try:
            if parts.scheme not in ("http", "https"):
                raise ValueError(f"the scheme {parts.scheme} is not supported")
            with write_atomically(path) as temporary_path:
                torch.hub.download_url_to_file(path_or_url, str(temporary_path), progress=False)
        except (OSError, ValueError, HTTPException) as error:
            raise UserError(
                f"Cannot download the config's load_from = {path_or_url!r}: {error}. "
                "Download the file, and set checkpoint to its path."
            ) from error
    return path
