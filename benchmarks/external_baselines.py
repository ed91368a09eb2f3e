"""Speed baselines that do not use docengine. Each runs one process per core, from input file to result.

    python benchmarks/external_baselines.py tesseract DIRECTORY LANG
    python benchmarks/external_baselines.py rtdetr DIRECTORY MODEL.onnx FORM

Both print JSON with the page count and the pages per second after the workers have started. The openvino
forms need the package openvino, which is not in the default environment.
"""

import json
import os
import sys
import time
from concurrent.futures import ProcessPoolExecutor
from functools import cache, partial
from pathlib import Path

import numpy as np
import pypdfium2 as pdfium
from PIL import Image

SIDE = 640
FORMS = ("onnxruntime-f32", "onnxruntime-int8", "openvino-f32", "openvino-bf16", "openvino-int8")
os.environ |= {"OMP_THREAD_LIMIT": "1", "ORT_DISABLE_TELEMETRY": "1"}
sys.modules["openvino.tools.ovc"] = None  # importing it would send usage statistics


def list_pages(directory: Path) -> list[tuple[Path, int]]:
    """Return the file and page index of every page under `directory`."""
    files = sorted(path for path in directory.rglob("*") if path.is_file())
    counts = [len(pdfium.PdfDocument(path)) if path.suffix == ".pdf" else 1 for path in files]
    return [(path, index) for path, count in zip(files, counts, strict=True) for index in range(count)]


def recognize_words(lang: str, page: tuple[Path, int]) -> list[str]:
    """Return the words of `page`. Tesseract reads the image file itself, so pytesseract converts nothing."""
    import pytesseract

    tsv_rows = (line.split("\t") for line in pytesseract.image_to_data(str(page[0]), lang).splitlines())
    return [cells[11] for cells in tsv_rows if cells[0] == "5" and cells[11].strip()]


def load_network_input(page: tuple[Path, int]) -> np.ndarray:
    """Return `page` as a (1, 3, SIDE, SIDE) float32 array with values from 0 to 1."""
    path, index = page
    if path.suffix == ".pdf":
        pdf_page = pdfium.PdfDocument(path)[index]
        image = pdf_page.render(scale=SIDE / max(pdf_page.get_size())).to_pil()
    else:
        image = Image.open(path)
        image.draft(None, (SIDE, SIDE))
    pixels = np.asarray(image.resize((SIDE, SIDE), Image.Resampling.BILINEAR).convert("RGB"), np.float32)
    return np.ascontiguousarray(pixels.transpose(2, 0, 1)[None]) / 255


def export_rtdetr(model: Path, directory: Path) -> None:
    """Export RT-DETRv2-R50 in fp32 and int8. Its weights are random, which does not affect its speed."""
    import torch
    from onnxruntime import quantization
    from transformers import RTDetrV2Config, RTDetrV2ForObjectDetection

    class ExportWrapper(torch.nn.Module):
        def __init__(self) -> None:
            super().__init__()
            self.detector = RTDetrV2ForObjectDetection(RTDetrV2Config(num_labels=17))

        def forward(self, pixels: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
            outputs = self.detector(pixels)
            return outputs.logits, outputs.pred_boxes

    class CalibrationPages(quantization.CalibrationDataReader):
        inputs = ({"pixels": load_network_input(page)} for page in list_pages(directory)[:2])

        def get_next(self) -> dict[str, np.ndarray] | None:
            return next(self.inputs, None)

    example = (torch.rand(1, 3, SIDE, SIDE),)
    torch.onnx.export(ExportWrapper().eval(), example, model, input_names=["pixels"], dynamo=False)
    quantization.quantize_static(
        model,
        model.with_suffix(".int8.onnx"),
        CalibrationPages(),
        op_types_to_quantize=["Conv", "Relu"],  # OpenVINO cannot compile the attention layers in int8
        activation_type=quantization.QuantType.QUInt8,
    )


@cache
def _load_runtime(model: Path, form: str):
    runtime, precision = form.split("-")
    path = model.with_suffix(".int8.onnx") if precision == "int8" else model
    if runtime == "onnxruntime":
        import onnxruntime

        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = 1
        session = onnxruntime.InferenceSession(path, options)
        return lambda pixels: session.run(None, {"pixels": pixels})
    import openvino

    options = {"INFERENCE_NUM_THREADS": 1, "ENABLE_CPU_PINNING": False}
    options |= {"INFERENCE_PRECISION_HINT": "f32" if precision == "f32" else "bf16"}
    compiled = openvino.Core().compile_model(path, "CPU", options)
    return lambda pixels: compiled(pixels).to_tuple()


def detect_boxes(model: Path, form: str, page: tuple[Path, int]) -> list[list[float]]:
    """Return the boxes that RT-DETR detects on `page`."""
    logits, boxes = _load_runtime(model, form)(load_network_input(page))
    return boxes[0][logits[0].max(axis=1) > 0].tolist()


def _time_page(process_page, page: tuple[Path, int]) -> tuple[object, float]:
    started = time.perf_counter()
    return process_page(page), time.perf_counter() - started


def main(baseline: str, directory: str, *options: str) -> None:
    """Run `baseline` on the pages under `directory` and print the result as JSON."""
    pages, worker_count = list_pages(Path(directory)), len(os.sched_getaffinity(0))
    if baseline == "tesseract":
        process_page, initializer = partial(recognize_words, *options), None
    else:
        model, form = Path(options[0]), options[1]
        process_page, initializer = (
            partial(detect_boxes, model, form),
            partial(detect_boxes, model, form, pages[0]),
        )
    with ProcessPoolExecutor(worker_count, initializer=initializer) as pool:
        results, seconds = zip(*pool.map(partial(_time_page, process_page), pages), strict=True)
    by_page = {
        str(path.relative_to(directory)): result for (path, _), result in zip(pages, results, strict=True)
    }
    rate = worker_count * len(pages) / sum(seconds)
    print(
        json.dumps({"pages": len(pages), "rate": rate, "words": by_page if baseline == "tesseract" else {}})
    )


if __name__ == "__main__":
    main(*sys.argv[1:])
