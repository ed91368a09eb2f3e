"""The comparison of a fine-tuned model with its initial checkpoint, on held-out labelled pages."""

import contextlib
import json
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass
from pathlib import Path

from docengine.detectors.checkpoint import MODEL_METADATA_FILE, WEIGHTS_FILE
from docengine.detectors.inference import Detector
from docengine.errors import PageError
from docengine.evaluation.coco_ap import compute_average_precisions
from docengine.files import copy_file, write_json
from docengine.geometry.regions import Regions
from docengine.training.examples import TrainingExample

_COMPARISON_FILE = "comparison.json"


@dataclass(frozen=True)
class CheckpointComparison:
    """The box AP, from 0 to 100, before and after fine-tuning. The field names are JSON keys."""

    checkpoint_ap: float
    fine_tuned_ap: float
    page_count: int

    @property
    def keeps_checkpoint(self) -> bool:
        """Whether fine-tuning lowered the AP."""
        return self.fine_tuned_ap < self.checkpoint_ap

    def describe(self) -> str:
        """Return the result as a message for the user."""
        decision = "Kept the checkpoint unchanged" if self.keeps_checkpoint else "Kept the fine-tuned model"
        return (
            f"{decision}: AP on {self.page_count} held-out pages is {self.checkpoint_ap:.1f} before "
            f"fine-tuning and {self.fine_tuned_ap:.1f} after."
        )


def compare_with_checkpoint(
    checkpoint_directory: Path,
    held_out_examples: Mapping[Path, Sequence[TrainingExample]],
    output_directory: Path,
) -> CheckpointComparison:
    """Score each fine-tuned model directory on its `held_out_examples`, and the checkpoint on all of them.

    The result is saved in `output_directory`, and a resumed run reads it: the models may have been replaced.
    """
    path = output_directory / _COMPARISON_FILE
    with contextlib.suppress(FileNotFoundError, ValueError, TypeError):
        return CheckpointComparison(**json.loads(path.read_bytes()))
    checkpoint = Detector.load(checkpoint_directory)
    ground_truth, before, after = [], [], []
    for model_directory, examples in held_out_examples.items():
        fine_tuned = Detector.load(model_directory)
        ground_truth += [example.regions for example in examples]
        before += [_detect_regions(checkpoint, example) for example in examples]
        after += [_detect_regions(fine_tuned, example) for example in examples]
    checkpoint_ap, fine_tuned_ap = (
        compute_average_precisions(ground_truth, predictions, checkpoint.classes).get(("AP", None), 0.0)
        for predictions in (before, after)
    )
    comparison = CheckpointComparison(checkpoint_ap, fine_tuned_ap, len(ground_truth))
    write_json(path, asdict(comparison))
    return comparison


def copy_model(source_directory: Path, target_directory: Path) -> None:
    """Replace the weights and the config in `target_directory`. Its training logs are kept."""
    for name in (WEIGHTS_FILE, MODEL_METADATA_FILE):
        copy_file(source_directory / name, target_directory / name)


def _detect_regions(detector: Detector, example: TrainingExample) -> Regions:
    try:
        return detector.detect_regions(example.page, words=example.words)
    except PageError:  # inference records the page as a reject
        return Regions.empty()
