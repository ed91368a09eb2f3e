"""The supervised baseline: RTMDet, trained for 20 minutes on only the 30 labelled pages."""

import os

from common import Corpus, parse_corpora, print_table, run_docengine

from docengine.detectors.inference import Detector
from docengine.evaluation.coco_ap import compute_average_precisions
from docengine.training.examples import TrainingExample
from docengine.training.train import train_detector
from docengine.workspace.reader import WorkspaceReader
from docengine.workspace.workspace import Workspace

MINUTES = 20
STEPS = os.environ.get("BASELINE_STEPS")
"""A fixed step count for a loaded machine: the number that `MINUTES` allows on an idle one."""


def run_baseline(corpus: Corpus) -> tuple:
    """Train and evaluate the baseline on `corpus`, and return its table row."""
    root = corpus.get_run_path("baseline")
    if not root.exists():
        corpus.init_workspace(root, "--labels", corpus.directory / "labels-30.json")
    run_docengine("run", root, "--until", "ingest")
    reader, directory = WorkspaceReader(Workspace.open(root)), corpus.get_run_path("baseline-model")
    examples = [
        TrainingExample(*item) for item in reader.read_regions("labels", reader.read_labelled_pages()).items()
    ]
    steps = STEPS and int(STEPS)
    schedule = train_detector("rtmdet", examples, reader.classes, directory, minutes=MINUTES, steps=steps)
    ground_truth = reader.read_regions(
        "labels", [page for page in reader.iter_pages() if page.split == "test"]
    )
    predictions = list(map(Detector.load(directory).detect_regions, ground_truth))
    scores = compute_average_precisions(list(ground_truth.values()), predictions, reader.index.scored_classes)
    return corpus.name, schedule.steps_done, f"{scores['AP', None]:.1f}", f"{scores['AP50', None]:.1f}"


if __name__ == "__main__":
    print_table("Supervised RTMDet", ("", "steps", "AP", "AP50"), map(run_baseline, parse_corpora(__doc__)))
