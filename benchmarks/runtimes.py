"""Measure the student's latency and AP per runtime and precision, on training pages outside labels-30.json.

Requires the workspaces of reference.py, and the package openvino, which is not in the default environment.
Run it with OMP_NUM_THREADS=1.
"""

import shutil
import time
from collections.abc import Callable
from functools import cache
from pathlib import Path

import external_baselines  # noqa: F401 - disables the telemetry of both runtimes
import numpy as np
import torch
from common import Corpus, parse_corpora, print_table, run_docengine

from docengine.detectors.checkpoint import read_detector_config
from docengine.detectors.inference import build_batch, load_trained_model
from docengine.detectors.models.dense.decode import decode_maps
from docengine.detectors.models.dense.maps import DenseMaps
from docengine.detectors.models.dense.onnx_detector import FP32_FILE, INT8_FILE, OnnxDetector
from docengine.detectors.postprocessing import select_top_indices, transform_to_page
from docengine.evaluation.matching import DetectionMatches
from docengine.formats.coco import read_coco
from docengine.geometry.regions import Regions
from docengine.prediction.manifest import LOCAL_PRIOR_SUBDIRECTORY, STUDENT_SUBDIRECTORY, PredictorManifest
from docengine.prediction.page_predictor import PageAnalysis, fuse_page_predictions, load_priors
from docengine.workspace.reader import WorkspaceReader
from docengine.workspace.workspace import Workspace

Runtime = Callable[[np.ndarray], DenseMaps]


def load_torch_runtime(student: Path) -> Runtime:
    """Return a function that runs the model in `student` with PyTorch."""
    model = load_trained_model(student, read_detector_config(student)).eval()

    @torch.no_grad()
    def compute_maps(pixels: np.ndarray) -> DenseMaps:
        batches = model(model.data_preprocessor(build_batch([pixels]))["inputs"], mode="tensor")
        return DenseMaps(*(batch[0].numpy() for batch in batches))

    return compute_maps


def load_openvino_runtime(path: Path, precision: str) -> Runtime:
    """Return a function that runs the ONNX model at `path` with OpenVINO.

    The model is compiled per input shape: with dynamic shapes it is slower, and its int8 results are wrong.
    """
    import openvino

    @cache
    def compile_model(shape: tuple[int, ...]) -> Callable:
        core, options = openvino.Core(), {"INFERENCE_NUM_THREADS": 1, "INFERENCE_PRECISION_HINT": precision}
        (model := core.read_model(path)).reshape(list(shape))
        return core.compile_model(model, "CPU", options | {"ENABLE_CPU_PINNING": False})

    return lambda pixels: DenseMaps(*compile_model(pixels.shape)(pixels).to_tuple())


def compare_runtimes(corpus: Corpus) -> None:
    """Print the latency and AP of each runtime on `corpus`."""
    directory, reader = (
        corpus.get_run_path("runtimes"),
        WorkspaceReader(Workspace.open(corpus.get_run_path(30))),
    )
    run_docengine("export", corpus.get_run_path(30), "--format=onnx", "-o", directory)
    student, manifest, priors = (
        directory / STUDENT_SUBDIRECTORY,
        PredictorManifest.load(directory),
        load_priors(directory / LOCAL_PRIOR_SUBDIRECTORY),
    )
    labels = read_coco(corpus.directory / "labels-all.json")
    labels_by_name, classes = (
        {entry.name: entry for entry in labels.pages},
        labels.map_class_indices(manifest.classes),
    )
    contents = reader.read_contents(
        [page for page in reader.iter_split_pages("unlabelled") if page.name in labels_by_name]
    )
    ground_truth = [labels_by_name[page.name].map_to_page(page) for page in contents]
    ground_truth = [Regions.from_arrays(regions.boxes, classes[regions.labels]) for regions in ground_truth]
    page_input = read_detector_config(student).page_input
    views = {page: page_input.render_view(page) for page in contents}
    modes = [
        (
            manifest.vision_only,
            {page: PageAnalysis.from_components(content) for page, content in contents.items()},
        ),
        (
            manifest.fused,
            {page: PageAnalysis.from_content(content, priors) for page, content in contents.items()},
        ),
    ]
    runtimes = {
        "PyTorch, bf16": load_torch_runtime(student),
        "ONNX Runtime, fp32": OnnxDetector.load(student / FP32_FILE).compute_maps,
        "ONNX Runtime, int8": OnnxDetector.load(student / INT8_FILE).compute_maps,
        "OpenVINO, fp32": load_openvino_runtime(student / FP32_FILE, "f32"),
        "OpenVINO, bf16": load_openvino_runtime(student / FP32_FILE, "bf16"),
        "OpenVINO, int8": load_openvino_runtime(student / INT8_FILE, "f32"),
    }
    rows = []
    for name, compute_maps in runtimes.items():
        times, detected = [], {}
        for page, view in views.items():
            started = time.process_time()
            maps = compute_maps(view.pixels)
            times.append(time.process_time() - started)
            regions = decode_maps(maps._replace(mask=None))
            detected[page] = transform_to_page(regions[select_top_indices(regions, view, page)], view, page)
        row = [name, f"{1000 * np.median(times):.1f}"]
        for fusion, analyses in modes:
            box_fusion = fusion.model_copy(update={"masks": None})
            predictions = [
                fuse_page_predictions(box_fusion, page, analyses[page], detected[page]).candidates
                for page in views
            ]
            matches = DetectionMatches.from_regions(ground_truth, predictions, len(manifest.classes))
            row.append(f"{matches.compute_average_precision():.1f}")
        rows.append(row)
    print_table(f"{corpus.name}, {len(views)} pages", ("", "ms per page", "AP, vision-only", "AP"), rows)
    shutil.rmtree(directory)


if __name__ == "__main__":
    for corpus in parse_corpora(__doc__):
        compare_runtimes(corpus)
