"""Check that each preset learns, by training it on a few labelled pages and scoring it on the same pages.

    python benchmarks/presets.py DIRECTORY[:LANG] [--full] [--presets NAME...]

By default the presets are reduced to a size for a CPU, with random backbones except for RTMDet's.
"""

import argparse
import tempfile
import time
from pathlib import Path

import torch
from common import print_table
from transformers import AutoModelForObjectDetection

from docengine.detectors.config import DetectorConfig
from docengine.detectors.inference import Detector
from docengine.detectors.initialization import build_initial_model
from docengine.detectors.words import build_word_regions, get_texts
from docengine.documents.loader import scan_file
from docengine.errors import UserError
from docengine.evaluation.coco_ap import compute_average_precisions
from docengine.formats.coco import read_coco
from docengine.formats.label_file import LabelledPage
from docengine.ocr.reader import read_page_text
from docengine.training.examples import TrainingExample
from docengine.training.semi_supervised.options import SemiSupervisedOptions
from docengine.training.train import train_detector
from tests.support import small_models

STEPS = {"dense": 400, "rtmdet": 200, "swiftformer-detr": 600, "layoutlmv3": 1400, "hf": 900}
FULL_STEPS = 1000
FULL_HF = "hf:docling-project/docling-layout-heron"
SIDE = 256
MIN_REGIONS = 4
HAS_GPU = torch.cuda.is_available()
# On a CPU, use process time, which excludes time spent waiting for other processes.
read_clock = time.perf_counter if HAS_GPU else time.process_time


def compute_min_region_height(page: LabelledPage) -> float:
    """Return the smallest region height as a fraction of the page height; 0 under `MIN_REGIONS` regions."""
    heights = page.regions.boxes[:, 3] - page.regions.boxes[:, 1]
    return heights.min() / page.size[1] if page.size and len(heights) >= MIN_REGIONS else 0


def load_examples(corpus: str, page_count: int) -> tuple[list[TrainingExample], list[str]]:
    """Return examples and class names. Prefer pages without thin regions, which downscaling removes."""
    directory, _, lang = corpus.partition(":")
    labels, examples = read_coco(Path(directory, "labels-15.json")), []
    for labelled in sorted(labels.pages, key=compute_min_region_height, reverse=True)[:page_count]:
        file_name = labelled.name.partition("#")[0]
        (page,) = (
            page
            for page in scan_file(Path(directory, "pages", file_name), file_name)
            if page.name == labelled.name
        )
        examples.append(
            TrainingExample(
                page,
                labelled.map_to_page(page),
                words=build_word_regions(read_page_text(page, lang or "eng")),
            )
        )
    return examples, list(labels.classes)


def write_reduced_config(
    preset: str, directory: Path, examples: list[TrainingExample], classes: list[str]
) -> str:
    """Write a reduced version of `preset` to `directory`, and return its config."""
    if preset == "swiftformer-detr":
        return small_models.write_swiftformer_config(directory, SIDE)
    if preset == "layoutlmv3":
        return small_models.write_layoutlmv3_config(
            directory, SIDE, (word for page in examples for word in get_texts(page.words))
        )
    overrides = {"page_input": {"long_side": SIDE}, "pages_per_step": 1}
    if preset == "hf":
        source = small_models.save_hugging_face_detector(directory, SIDE, "rt_detr_v2", classes)
        reinitialize_small_weights(source)
        model = {"type": "HuggingFaceDetector", "source": str(source)}
        # With one page per step and the default learning rate, it diverges once its norms are frozen.
        optim_wrapper = small_models.FROM_SCRATCH_OPTIM_WRAPPER | {"optimizer": {"type": "AdamW", "lr": 5e-4}}
        overrides |= {"model": model, "optim_wrapper": optim_wrapper, "pages_per_step": 2}
        return small_models.write_config(directory, None, **overrides)
    return small_models.write_config(directory, preset, **overrides) if preset in STEPS else preset


def reinitialize_small_weights(directory: Path) -> None:
    """Reinitialise the layers that transformers sets near 0, norms too: torch's defaults train faster."""
    model = AutoModelForObjectDetection.from_pretrained(directory)
    for module in model.modules():
        is_layer = isinstance(module, torch.nn.BatchNorm2d | torch.nn.Conv2d | torch.nn.Linear)
        if is_layer and 0 < module.weight.std() < 2 * model.config.initializer_range:
            module.reset_parameters()
    model.save_pretrained(directory)


def format_scores(detector: Detector, examples: list[TrainingExample]) -> str:
    """Return the detector's AP50 and AP on `examples` as a table cell."""
    predictions = [detector.detect_regions(example.page, words=example.words) for example in examples]
    metrics = compute_average_precisions(
        [example.regions for example in examples], predictions, detector.classes
    )
    return f"{metrics['AP50', None]:.1f} / {metrics['AP', None]:.1f}"


def train_and_score(
    config: str, examples: list[TrainingExample], classes: list[str], steps: int, directory: Path
) -> list[object]:
    """Train `config` on `examples`, and return the cells of its table row."""
    detector_config = DetectorConfig.from_config(config, classes)
    model = build_initial_model(detector_config, None)[0]
    parameter_count = sum(weights.numel() for weights in model.parameters())
    initial_scores = format_scores(Detector(detector_config, model), examples)
    del model
    if HAS_GPU:
        torch.cuda.reset_peak_memory_stats()
    started = read_clock()
    train_detector(
        config,
        examples,
        classes,
        directory,
        minutes=0,
        steps=steps,
        semi_supervised=SemiSupervisedOptions(strong_views=False),
    )
    seconds = read_clock() - started
    detector = Detector.load(directory)
    final_scores = format_scores(detector, examples)
    started = read_clock()
    for example in 3 * examples:
        detector.detect_regions(example.page, words=example.words)
    rates = [steps * detector_config.batch_size / seconds, 3 * len(examples) / (read_clock() - started)]
    memory = f"{torch.cuda.max_memory_allocated() / 2**30:.1f}" if HAS_GPU else "-"
    return [
        f"{parameter_count / 1e6:.1f}M",
        initial_scores,
        final_scores,
        steps,
        round(seconds),
        *(f"{rate:.1f}" for rate in rates),
        memory,
    ]


def main() -> None:
    """Run the benchmark."""
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("corpus", metavar="DIRECTORY[:LANG]", help="with pages/ and labels-15.json")
    parser.add_argument("--presets", nargs="+", default=list(STEPS), help="presets, or unmodified configs")
    parser.add_argument("--full", action="store_true", help="use full-size pretrained models (GPU)")
    parser.add_argument("--pages", type=int, default=3)
    parser.add_argument("--steps", type=int)
    arguments = parser.parse_args()
    examples, classes = load_examples(arguments.corpus, arguments.pages)

    def run_preset(preset: str) -> list[object]:
        steps = arguments.steps or (FULL_STEPS if arguments.full else STEPS.get(preset, FULL_STEPS))
        torch.manual_seed(0)
        with tempfile.TemporaryDirectory() as temporary_directory:
            if arguments.full:
                config = FULL_HF if preset == "hf" else preset
            else:
                config = write_reduced_config(preset, Path(temporary_directory, "source"), examples, classes)
            try:
                return [
                    preset,
                    *train_and_score(config, examples, classes, steps, Path(temporary_directory, "model")),
                ]
            except UserError as error:
                return [preset, f"not run: {error}"]

    device = torch.cuda.get_device_name() if HAS_GPU else "a CPU, in processor time"
    header = ["preset", "parameters", "AP50 / AP before", "after", "steps", "seconds"]
    header += ["pages/s training", "pages/s predicting", "peak GPU GiB"]
    region_count = sum(len(example.regions) for example in examples)
    print_table(
        f"Fitting {region_count} regions of {len(examples)} pages on {device}",
        header,
        map(run_preset, arguments.presets),
    )


if __name__ == "__main__":
    main()
