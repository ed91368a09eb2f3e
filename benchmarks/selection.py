"""Compare `select` with random sampling: a first batch of 15 labelled pages, then a second.

No detector is trained; the score is the local prior's AP on the test pages.
"""

import json
import os
import shutil
from functools import cache
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
from common import Corpus, parse_corpora, print_table, run_docengine

from cli.progress import ConsoleReporter
from docengine.evaluation.matching import DetectionMatches
from docengine.formats.coco import read_coco
from docengine.priors.local.graph import build_graph
from docengine.priors.local.model import LocalPrior, TrainingPage
from docengine.structures.page import Page
from docengine.workspace.reader import WorkspaceReader
from docengine.workspace.workspace import Workspace
from stages.operations.select import SelectionRequest, select_pages

BATCH_SIZE = 15
SEED_COUNT = int(os.environ.get("SELECTION_SEEDS", 5))


def prepare_workspace(corpus: Corpus) -> Path:
    """Create a workspace with every page's text and components, and with only the test labels."""
    root = corpus.get_run_path("selection")
    if not root.exists():
        corpus.init_workspace(root)
    run_docengine("add", root, "--labels", corpus.directory / "labels-15.json", "--replace")
    run_docengine("run", root, "--until=llm-prior", "--set=teacher.minutes=0", "--set=student.minutes=0")
    run_docengine("run", root, "--until=ingest", "--set=inputs.labels=")
    return root


class SelectionScorer:
    """An evaluator of page selections, which trains a local prior on their labels."""

    def __init__(self, corpus: Corpus, reader: WorkspaceReader) -> None:
        files = [read_coco(corpus.directory / name) for name in ("labels-all.json", "test.json")]
        assert list(files[0].classes) == list(files[1].classes), "both files must list the same classes"
        self.class_count = len(files[0].classes)
        self.labels = {entry.name: entry for file in files for entry in file.pages}
        self.contents = reader.read_contents(
            [page for page in reader.iter_pages() if page.name in self.labels]
        )
        self.pages = {page.name: page for page in sorted(self.contents, key=lambda page: page.name)}
        self.get_training_page = cache(self._build_training_page)

    def _build_training_page(self, name: str) -> TrainingPage:
        page = self.pages[name]
        return TrainingPage(
            build_graph(self.contents[page]),
            self.labels[name].map_to_page(page).apply_transform(page.get_frame().from_page),
        )

    def score_pages(self, names: list[str]) -> tuple[float, int]:
        """Return the test AP after training on the pages `names`, and their number of labelled regions."""
        training_pages = [self.get_training_page(name) for name in sorted(names)]
        test_pages = [
            self.get_training_page(name) for name, page in self.pages.items() if page.split == "test"
        ]
        prior = LocalPrior.train(training_pages, self.class_count)
        predictions = [prior.predict(training_page.graph) for training_page in test_pages]
        matches = DetectionMatches.from_regions(
            [training_page.regions for training_page in test_pages], predictions, self.class_count
        )
        return matches.compute_average_precision(), sum(
            len(training_page.regions) for training_page in training_pages
        )


def select_batch(root: Path, seed: int) -> list[str]:
    """Return the names of the pages that `select` chooses in the workspace at `root`."""
    selection = select_pages(
        WorkspaceReader(Workspace.open(root)), SelectionRequest(BATCH_SIZE, seed), [], ConsoleReporter()
    )
    return [page.name for page in selection.reasons]


def select_next_batch(corpus: Corpus, base: Path, labelled: list[str], seed: int) -> list[str]:
    """Return the pages that `select` chooses after the pages `labelled` have been labelled."""
    with TemporaryDirectory(dir=corpus.runs_directory) as temporary_directory:
        root = shutil.copytree(base, Path(temporary_directory, "ws"))
        coco = json.loads((corpus.directory / "labels-all.json").read_bytes())
        coco["images"] = [image for image in coco["images"] if image["file_name"] in labelled]
        image_ids = {image["id"] for image in coco["images"]}
        coco["annotations"] = [entry for entry in coco["annotations"] if entry["image_id"] in image_ids]
        (root / "batch.json").write_text(json.dumps(coco))
        run_docengine("add", root, "--labels", root / "batch.json")
        run_docengine("run", root, "--until=fuse")
        return select_batch(root, seed)


def interleave_documents(pages: list[Page]) -> list[str]:
    """Return the page names in round-robin order over the documents."""
    document_ranks = [
        [other.document for other in pages[:index]].count(page.document) for index, page in enumerate(pages)
    ]
    return [pages[index].name for index in np.argsort(document_ranks, kind="stable")]


def run_trial(corpus: Corpus, base: Path, scorer: SelectionScorer, seed: int) -> dict[str, tuple[float, int]]:
    """Return the AP and the region count of each selection strategy for `seed`."""
    pool = [page for page in scorer.pages.values() if page.split == "unlabelled"]
    shuffled = [pool[index] for index in np.random.default_rng(seed).permutation(len(pool))]
    random_names, interleaved_names, first_batch = (
        [page.name for page in shuffled],
        interleave_documents(shuffled),
        select_batch(base, seed),
    )
    choices = {
        f"{BATCH_SIZE} at random": random_names[:BATCH_SIZE],
        f"{BATCH_SIZE} at random, one per document": interleaved_names[:BATCH_SIZE],
        f"{BATCH_SIZE} by select": first_batch,
        f"{2 * BATCH_SIZE} at random": random_names[: 2 * BATCH_SIZE],
        f"{2 * BATCH_SIZE} at random, one per document": interleaved_names[: 2 * BATCH_SIZE],
        f"{BATCH_SIZE} by select, {BATCH_SIZE} at random": first_batch
        + [name for name in random_names if name not in first_batch][:BATCH_SIZE],
        f"{BATCH_SIZE} by select, {BATCH_SIZE} by select": first_batch
        + select_next_batch(corpus, base, first_batch, seed),
    }
    return {name: scorer.score_pages(names) for name, names in choices.items()}


def compare_strategies(corpus: Corpus) -> None:
    """Print the results of all strategies on `corpus`."""
    base = prepare_workspace(corpus)
    scorer = SelectionScorer(corpus, WorkspaceReader(Workspace.open(base)))
    trials = [run_trial(corpus, base, scorer, seed) for seed in range(SEED_COUNT)]
    rows = []
    for name in trials[0]:
        scores, region_counts = np.array([results[name] for results in trials]).T
        scores_by_seed = " ".join(f"{score_pages:.1f}" for score_pages in scores)
        rows.append(
            (
                name,
                f"{scores.mean():.1f} ± {scores.std(ddof=1):.1f}",
                scores_by_seed,
                f"{region_counts.mean():.0f}",
            )
        )
    print_table(f"{corpus.name}: {SEED_COUNT} seeds", ("labelled pages", "AP", "by seed", "regions"), rows)


if __name__ == "__main__":
    for corpus in parse_corpora(__doc__):
        compare_strategies(corpus)
