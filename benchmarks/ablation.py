"""Run the ablation on the reference run's teacher. It informs the defaults, so it uses no test labels."""

import json
import shutil
from pathlib import Path

from common import Corpus, copy_once, parse_corpora, run_docengine

from docengine.config.presets import resolve_config_path
from docengine.structures.page import get_document_name

STEP_COUNT = 1000
TRIALS = (
    "student.curriculum=true",
    "student.relabel_every=2",
    "student.recipe=paper;student.text_encoder=sentence-transformers/all-MiniLM-L6-v2",
    "student.soft_labels=false;student.ignore_uncertain=false",
    "student.strong_views=false",
)


def write_held_out_labels(corpus: Corpus) -> Path:
    """Write the labels of the documents that have no page in labels-30.json, and return the file's path."""
    coco, training_coco = (
        json.loads((corpus.directory / f"labels-{n}.json").read_bytes()) for n in ("all", 30)
    )
    training_documents = {get_document_name(image["file_name"]) for image in training_coco["images"]}
    coco["images"] = [
        image for image in coco["images"] if get_document_name(image["file_name"]) not in training_documents
    ]
    image_ids = {image["id"] for image in coco["images"]}
    coco["annotations"] = [entry for entry in coco["annotations"] if entry["image_id"] in image_ids]
    path = corpus.get_run_path("unseen.json")
    path.write_text(json.dumps(coco))
    return path


def run_ablation(corpus: Corpus) -> None:
    """Run `docengine ablate` on `corpus` and print its results."""
    root = copy_once(corpus.get_run_path(30), corpus.get_run_path("ablation"))
    run_docengine("add", root, "--test", write_held_out_labels(corpus))
    # A student is initialised from the teacher only if their configs have the same name.
    from_scratch = shutil.copy(resolve_config_path("dense"), root / "from-scratch.py")
    trials = (f"--try={trial}" for trial in (*TRIALS, f"student.config={from_scratch.resolve()}"))
    print(run_docengine("ablate", root, f"--steps={STEP_COUNT}", *trials), flush=True)


if __name__ == "__main__":
    for corpus in parse_corpora(__doc__):
        run_ablation(corpus)
