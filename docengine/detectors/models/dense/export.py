"""Export the dense model to ONNX in fp32 and int8, and validate each form on pages before writing it."""

import io
import json
import logging
import tempfile
import warnings
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import asdict
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import onnx
import torch
from torch import Tensor, nn

from docengine.detectors.config import DetectorConfig
from docengine.detectors.inference import build_batch, load_trained_model
from docengine.detectors.models.dense.maps import DenseMaps
from docengine.detectors.models.dense.onnx_detector import (
    FP32_FILE,
    INT8_FILE,
    ONNX_INPUT_NAME,
    OnnxDetector,
    import_onnx_runtime,
)
from docengine.detectors.views import PageView
from docengine.errors import UserError
from docengine.evaluation.matching import DetectionMatches
from docengine.files import write_atomically
from docengine.structures.page import Page

_OPSET_VERSION = 17
_RELATIVE_TOLERANCE = 1e-3
"""The maximum difference between ONNX and PyTorch, relative to a map's largest absolute value."""
_MIN_INT8_AVERAGE_PRECISION = 99.0
"""The int8 model's minimum AP, with the fp32 model's detections as the ground truth."""


class _SinglePageModel(nn.Module):
    """The exported graph: from one view's (H, W, 2) uint8 pixels to the fields of `DenseMaps`."""

    def __init__(self, model: nn.Module) -> None:
        super().__init__()
        self.model = model

    def forward(self, pixels: Tensor) -> tuple[Tensor, ...]:
        preprocessor = self.model.data_preprocessor
        images = (pixels.permute(2, 0, 1)[None].float() - preprocessor.mean) / preprocessor.std
        return tuple(batch.flatten(0, 1) for batch in self.model(images, mode="tensor"))


def write_onnx(
    model_directory: Path, config: DetectorConfig, views: Mapping[Page, PageView], with_int8: bool
) -> None:
    """Write the ONNX files of the dense model in `model_directory` into that directory.

    The int8 model is calibrated on every second view, and is written only if its detections match the fp32
    model's on all `views`. Raise `UserError` if the fp32 model's maps differ from PyTorch's.
    """
    model = load_trained_model(model_directory, config).cpu().eval()
    model.force_fp32 = True
    images = [view.pixels for view in views.values()]
    image_of_other_size = np.tile(images[0][:64], (1, 2, 1))
    try:
        graph = _trace_model(model, config, images[0])
        files = {FP32_FILE: graph.SerializeToString()}
        fp32_detector = OnnxDetector(files[FP32_FILE])
        _validate_maps(model, fp32_detector, [*images, image_of_other_size])
        if with_int8:
            int8_model = _quantize_graph(graph, images[::2], model_directory)
            average_precision = _measure_agreement(fp32_detector, OnnxDetector(int8_model), views)
            if average_precision >= _MIN_INT8_AVERAGE_PRECISION:
                files[INT8_FILE] = int8_model
    except (UserError, OSError):
        raise
    except Exception as error:  # with a custom config, the exporter can raise any exception type
        raise UserError(f"The student cannot be exported to ONNX: {error}.") from error
    for name, content in files.items():
        with write_atomically(model_directory / name) as temporary_path:
            temporary_path.write_bytes(content)


def _trace_model(model: nn.Module, config: DetectorConfig, example_image: np.ndarray) -> onnx.ModelProto:
    buffer = io.BytesIO()
    with _suppress_exporter_output():
        torch.onnx.export(
            _SinglePageModel(model).eval(),
            (torch.from_numpy(example_image),),
            buffer,
            dynamo=False,  # the dynamo exporter requires onnxscript, and writes source paths into the file
            opset_version=_OPSET_VERSION,
            input_names=[ONNX_INPUT_NAME],
            output_names=list(DenseMaps._fields if model.mask_head else DenseMaps._fields[:-1]),
            dynamic_axes={ONNX_INPUT_NAME: {0: "height", 1: "width"}},
        )
    graph = onnx.load_from_string(buffer.getvalue())
    metadata = {
        "classes": config.classes,
        "page_input": asdict(config.page_input),
        "class_layers": model.class_layers.tolist(),
    }
    onnx.helper.set_model_props(graph, {key: json.dumps(value) for key, value in metadata.items()})
    return graph


@torch.no_grad()
def _validate_maps(model: nn.Module, detector: OnnxDetector, images: Sequence[np.ndarray]) -> None:
    """Raise `UserError` unless `detector` computes the same maps as `model` on each of `images`."""
    for image in images:
        batches = model(model.data_preprocessor(build_batch([image]))["inputs"], mode="tensor")
        for name, batch, actual in zip(
            DenseMaps._fields, batches, detector.compute_maps(image), strict=False
        ):
            expected = batch[0].numpy()
            tolerance = _RELATIVE_TOLERANCE * abs(expected).max()
            if (
                actual is None
                or actual.shape != expected.shape
                or not abs(expected - actual).max() <= tolerance
            ):
                raise UserError(
                    f"The student's '{name}' map differs between ONNX and PyTorch "
                    f"(relative tolerance {_RELATIVE_TOLERANCE})."
                )


def _quantize_graph(
    graph: onnx.ModelProto, calibration_images: Sequence[np.ndarray], working_directory: Path
) -> bytes:
    import_onnx_runtime()
    from onnxruntime.quantization import QuantType, quantize_static

    inputs = ({ONNX_INPUT_NAME: image} for image in calibration_images)
    with (
        tempfile.TemporaryDirectory(prefix=".", dir=working_directory) as temporary_directory,
        _suppress_exporter_output(),
    ):
        fp32_path, int8_path = Path(temporary_directory, FP32_FILE), Path(temporary_directory, INT8_FILE)
        onnx.save(graph, fp32_path)
        quantize_static(
            fp32_path,
            int8_path,
            SimpleNamespace(get_next=lambda: next(inputs, None)),
            per_channel=True,
            activation_type=QuantType.QUInt8,
            # Use 7-bit weights: with 8 bits, the accumulators overflow on CPUs with AVX2 but no VNNI.
            reduce_range=True,
            op_types_to_quantize=["Conv", "Relu", "Add", "Gather", "Transpose", "Reshape"],
            # The heads remain in fp32.
            nodes_to_exclude=[node.name for node in graph.graph.node if "/backbone/" not in node.name],
        )
        return int8_path.read_bytes()


def _measure_agreement(
    reference: OnnxDetector, candidate: OnnxDetector, views: Mapping[Page, PageView]
) -> float:
    """Return the AP of `candidate`, with the high-scoring detections of `reference` as the ground truth."""
    expected, actual = (
        [detector.detect_in_view(view, page) for page, view in views.items()]
        for detector in (reference, candidate)
    )
    min_score = max(regions.scores.max(initial=0) for regions in expected) / 2
    ground_truth = [regions[regions.scores >= min_score] for regions in expected]
    matches = DetectionMatches.from_regions(ground_truth, actual, len(reference.classes))
    return matches.compute_average_precision()


@contextmanager
def _suppress_exporter_output() -> Iterator[None]:
    """Ignore the exporter's warnings and the quantizer's log records.

    The quantizer logs to the root logger, which would install a stderr handler if it had no handler.
    """
    handler = logging.NullHandler()
    logging.root.addHandler(handler)
    try:
        with warnings.catch_warnings(action="ignore"):
            yield
    finally:
        logging.root.removeHandler(handler)
