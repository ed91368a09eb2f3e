"""Run an exported dense model with ONNX Runtime. This module does not import torch."""

import json
import os
from pathlib import Path
from types import ModuleType

import numpy as np

from docengine.detectors.models.dense.decode import decode_maps
from docengine.detectors.models.dense.maps import DenseMaps
from docengine.detectors.postprocessing import select_top_indices, transform_to_page
from docengine.detectors.tiling import detect_in_tiles
from docengine.detectors.views import PageInput, PageView
from docengine.errors import UserError
from docengine.geometry.regions import Regions
from docengine.structures.page import Page

FP32_FILE = "model.onnx"
INT8_FILE = "model-int8.onnx"
ONNX_INPUT_NAME = "pixels"
_LOG_SEVERITY_FATAL = 4


def find_onnx_file(model_directory: Path) -> Path | None:
    """Return the int8 model in `model_directory` if it exists, else the fp32 model, else None."""
    paths = (model_directory / INT8_FILE, model_directory / FP32_FILE)
    return next((path for path in paths if path.is_file()), None)


def import_onnx_runtime() -> ModuleType:
    """Import `onnxruntime` with its telemetry and logging disabled.

    Import it only through this function: it sends telemetry unless the variable is set before the import.
    """
    os.environ["ORT_DISABLE_TELEMETRY"] = "1"
    import onnxruntime

    onnxruntime.set_default_logger_severity(_LOG_SEVERITY_FATAL)
    return onnxruntime


class OnnxDetector:
    """A picklable ONNX Runtime session. It is single-threaded, since one process per core is faster."""

    def __init__(self, serialized_model: bytes) -> None:
        """Create the session from bytes rather than a path, so the model cannot reference external files."""
        self._serialized_model = serialized_model
        runtime = import_onnx_runtime()
        options = runtime.SessionOptions()
        options.intra_op_num_threads = 1
        options.log_severity_level = _LOG_SEVERITY_FATAL
        options.enable_mem_pattern = False  # it would cache an allocation plan for every input size
        self._session = runtime.InferenceSession(
            serialized_model, options, providers=["CPUExecutionProvider"], enable_fallback=False
        )
        metadata = self._session.get_modelmeta().custom_metadata_map
        self.classes: list[str] = json.loads(metadata["classes"])
        self.page_input = PageInput(**json.loads(metadata["page_input"]))
        # A file without this key has one layer.
        self._class_layers = np.broadcast_to(json.loads(metadata.get("class_layers", "0")), len(self.classes))

    def __reduce__(self) -> tuple[type, tuple[bytes]]:
        return type(self), (self._serialized_model,)

    @classmethod
    def load(cls, path: Path) -> "OnnxDetector":
        """Load the ONNX file at `path`. Raise `UserError` if it is corrupt."""
        try:
            return cls(path.read_bytes())
        except Exception as error:  # ONNX Runtime's exceptions have no narrower common base class
            raise UserError(
                f"The ONNX file {path} is corrupt. Run its workspace again, or export the model again."
            ) from error

    def compute_maps(self, pixels: np.ndarray) -> DenseMaps:
        """Run the model on a view's (H, W, 2) uint8 `pixels`."""
        return DenseMaps(*self._session.run(None, {ONNX_INPUT_NAME: pixels}))

    def detect_regions(self, page: Page) -> Regions:
        """Return the regions of `page` in the table frame, by descending score. May raise `PageError`."""
        return self.detect_in_view(self.page_input.render_view(page), page)

    def detect_in_view(self, view: PageView, page: Page) -> Regions:
        """Return the regions in an already rendered `view` of `page`, as `detect_regions` does."""
        return detect_in_tiles(view, page, lambda tile: self._detect_in_tile(tile, page))

    def _detect_in_tile(self, view: PageView, page: Page) -> Regions:
        regions = decode_maps(self.compute_maps(view.pixels), self._class_layers)
        return transform_to_page(regions[select_top_indices(regions, view, page)], view, page)
