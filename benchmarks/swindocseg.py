"""Check that SwinDocSegmenter learns, runs at the paper's size, and works with the CLI commands.

    python benchmarks/swindocseg.py fit DIRECTORY        swindocseg-tiny on four pages, scored on those pages
    python benchmarks/swindocseg.py large DIRECTORY      swindocseg-large, on a random backbone, for one step
    python benchmarks/swindocseg.py commands DIRECTORY --workspace WS    a few student steps in a copy of WS

DIRECTORY has pages/ and labels-30.json, with polygons. WS must have completed fuse.
An interrupted fit resumes. `commands` starts from the fitted model, so that predict returns regions.
"""

import argparse
import json
import resource
import tempfile
import time
from dataclasses import replace
from pathlib import Path

import torch
from common import copy_once, print_table, query_rows, run_docengine
from mmengine.optim import build_optim_wrapper

from docengine.detectors.config import DetectorConfig
from docengine.detectors.device import get_device
from docengine.detectors.inference import Detector
from docengine.detectors.initialization import build_initial_model
from docengine.documents.loader import scan_file
from docengine.evaluation.coco_ap import compute_average_precisions
from docengine.formats.coco import read_coco
from docengine.training.dataset import MIXED_BRANCH, BatchStream
from docengine.training.examples import TrainingExample
from docengine.training.semi_supervised.options import SemiSupervisedOptions
from docengine.training.train import train_detector
from tests.support.small_models import write_config

CPU_OVERRIDES = {
    "page_input": {"long_side": 576, "squeeze": 0.7},
    "pages_per_step": 1,
    "model": {"backbone": {"frozen_stages": 4}, "bbox_head": {"mask_points": 1024}},
    "optim_wrapper": {"optimizer": {"lr": 8e-4}},
}
"""Config overrides for a CPU: a frozen backbone, and narrow pages that keep the height of thin rules."""
HAS_GPU = torch.cuda.is_available()
# On a CPU, use process time, which excludes time spent waiting for other processes.
read_clock = time.perf_counter if HAS_GPU else time.process_time


def load_examples(corpus: Path, page_count: int) -> tuple[list[TrainingExample], list[str]]:
    """Return the first `page_count` pages of labels-30.json as examples, and the class names."""
    labels, examples = read_coco(corpus / "labels-30.json"), []
    for labelled in labels.pages[:page_count]:
        file_name = labelled.name.partition("#")[0]
        (page,) = (
            page for page in scan_file(corpus / "pages" / file_name, file_name) if page.name == labelled.name
        )
        examples.append(TrainingExample(page, labelled.map_to_page(page)))
    return examples, list(labels.classes)


def get_fit_directory(arguments: argparse.Namespace) -> Path:
    """Return the directory of the model that `fit` trains."""
    return (arguments.runs / f"swindocseg-fit-{arguments.steps}").resolve()


def fit_tiny_model(arguments: argparse.Namespace) -> None:
    """Train swindocseg-tiny on four pages, and print its AP on those pages."""
    examples, classes = load_examples(arguments.corpus, 4)
    directory = get_fit_directory(arguments)
    config = write_config(directory, "swindocseg-tiny", **CPU_OVERRIDES)
    started, options = read_clock(), SemiSupervisedOptions(strong_views=False)
    train_detector(
        config, examples, classes, directory, minutes=0, steps=arguments.steps, semi_supervised=options
    )
    print(f"Trained into {directory}, for {read_clock() - started:.0f} s in this run.", flush=True)
    detector = Detector.load(directory)
    ground_truth, predictions = (
        [example.regions for example in examples],
        [detector.detect_regions(example.page) for example in examples],
    )
    results = compute_average_precisions(ground_truth, predictions, classes) | compute_average_precisions(
        ground_truth, predictions, classes, use_masks=True
    )
    metrics = ["mask_AP50", "mask_AP", "AP50", "AP"]
    rows = [
        [label or "all", *(f"{results[metric, label]:.1f}" for metric in metrics)]
        for label in (None, *classes)
        if ("AP", label) in results
    ]
    print_table(
        f"{sum(map(len, ground_truth))} regions after {arguments.steps} steps", ["class", *metrics], rows
    )


def step_large_model(arguments: argparse.Namespace) -> None:
    """Run one training step of swindocseg-large, and print its time and memory."""
    examples, classes = load_examples(arguments.corpus, 1)
    with tempfile.TemporaryDirectory() as directory:
        overrides = {"model": {"backbone": {"source": None}}, "pages_per_step": 1}
        detector_config = DetectorConfig.from_config(
            write_config(Path(directory), "swindocseg-large", **overrides), classes
        )
    model = build_initial_model(replace(detector_config, outlines=True), None)[0].to(get_device()).train()
    batches = BatchStream(detector_config, SemiSupervisedOptions(), seed=0, supports_ignore_regions=True)
    batches.set_examples(examples)
    batch, optimizer = (
        batches.get_batch(0)["branches"][MIXED_BRANCH],
        build_optim_wrapper(model, detector_config.optim_wrapper),
    )
    initial_sums, started = [weights.detach().sum() for weights in model.parameters()], read_clock()
    loss = model.train_step(batch, optimizer)["loss"].item()
    seconds = read_clock() - started
    changed_count = sum(
        bool(old != new.sum()) for old, new in zip(initial_sums, model.parameters(), strict=True)
    )
    peak_bytes = (
        torch.cuda.max_memory_allocated()
        if HAS_GPU
        else 1024 * resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    )
    row = {
        "parameters": f"{sum(weights.numel() for weights in model.parameters()) / 1e6:.1f}M",
        "page": " × ".join(map(str, batch["inputs"][0].shape[1:])),
        "loss": f"{loss:.1f}",
        "tensors changed": f"{changed_count} of {len(initial_sums)}",
        "seconds": f"{seconds:.1f}",
        "peak GiB": f"{peak_bytes / 2**30:.1f}",
    }
    print_table(f"One step on {get_device()}", list(row), [list(row.values())])


def run_cli_commands(arguments: argparse.Namespace) -> None:
    """Run train-student, evaluate and predict with swindocseg-tiny, and print a summary."""
    root = copy_once(arguments.workspace, arguments.runs / "swindocseg-commands")
    options = '{"page_input.long_side" = 416, "model.bbox_head.temperature" = 0.2}'
    settings = [
        "config=swindocseg-tiny",
        "steps=4",
        f"checkpoint={get_fit_directory(arguments)}",
        f"options={options}",
    ]
    run_docengine("run-stage", "train-student", root, *(f"--set=student.{setting}" for setting in settings))
    run_docengine("run-stage", "evaluate", root)
    page = load_examples(arguments.corpus, 1)[0][0].page.name.partition("#")[0]
    run_docengine(
        "predict", root, arguments.corpus / "pages" / page, "--vision-only", "-o", root / "found.json"
    )
    predictions = json.loads((root / "found.json").read_bytes())["annotations"]
    model = json.loads((root / "models/student/model.json").read_bytes())["config"]["model"]
    metrics = query_rows(root, "select distinct metric from metrics where source like 'student%' order by 1")
    row = {
        "temperature": model["bbox_head"]["temperature"],
        "the student's metrics": ", ".join(item["metric"] for item in metrics),
        "regions predicted": len(predictions),
        "with polygons": sum(bool(item.get("segmentation")) for item in predictions),
    }
    print_table("train-student, evaluate and predict", list(row), [list(row.values())])


def main() -> None:
    """Run the benchmark."""
    subcommands = {"fit": fit_tiny_model, "large": step_large_model, "commands": run_cli_commands}
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("subcommand", choices=subcommands)
    parser.add_argument("corpus", type=Path, metavar="DIRECTORY")
    parser.add_argument("--steps", type=int, default=1000, help="training steps of the fit")
    parser.add_argument("--workspace", type=Path, metavar="WS")
    parser.add_argument("--runs", type=Path, default=Path(__file__).parent / "runs", help="output directory")
    arguments = parser.parse_args()
    if arguments.subcommand == "commands" and not arguments.workspace:
        parser.error("commands needs --workspace")
    subcommands[arguments.subcommand](arguments)


if __name__ == "__main__":
    main()
