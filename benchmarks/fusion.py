"""Test AP of every source and fusion method at 15, 30 and 60 labels, and fusion's safeguards."""

import json
from pathlib import Path

import numpy as np
from common import Corpus, copy_once, parse_corpora, print_table, query_rows, run_docengine

from docengine.evaluation.matching import DetectionMatches, resample_documents
from docengine.structures.region_source import FUSION_SOURCE_NAMES
from docengine.workspace.reader import WorkspaceReader
from docengine.workspace.workspace import Workspace

LABEL_COUNTS = (15, 30, 60)
METHODS = ("fixed", "inverse-variance", "gated", "ranked", "auto")
NO_LLM, NO_TEACHER = "--set=llm.answers=", "--set=teacher.minutes=0"


class BootstrapScore:
    """A source's AP on the test pages, with 500 bootstrap samples of the test documents."""

    def __init__(self, root: Path, source: str = "fused") -> None:
        reader = WorkspaceReader(Workspace.open(root))
        pages = [page for page in reader.iter_pages() if page.split == "test" and page.has_labels]
        pages.sort(key=lambda page: page.name)
        ground_truth, predictions = (
            list(reader.read_regions(name, pages).values()) for name in ("labels", source)
        )
        self._matches = DetectionMatches.from_regions(
            ground_truth, predictions, len(reader.index.scored_classes)
        )
        self._resamples = resample_documents([page.document for page in pages], 500)
        self.ap = self._matches.compute_average_precision()

    def compute_bootstrap_aps(self) -> np.ndarray:
        """Return the (500,) AP values of the bootstrap samples."""
        return np.array([self._matches.compute_average_precision(counts) for counts in self._resamples])

    def __str__(self) -> str:
        return format_with_interval(self.ap, self.compute_bootstrap_aps())

    def format_difference(self, other: "BootstrapScore") -> str:
        """Format the AP difference to `other`, with its paired bootstrap interval."""
        return format_with_interval(
            self.ap - other.ap, self.compute_bootstrap_aps() - other.compute_bootstrap_aps()
        )


def format_with_interval(value: float, bootstrap_values: np.ndarray) -> str:
    """Format `value` with the 95% interval of `bootstrap_values`."""
    return "{:.1f} ({:.1f} to {:.1f})".format(value, *np.percentile(bootstrap_values, [2.5, 97.5]))


def run_until_fuse(root: Path, *settings: str) -> Path:
    """Run the workspace at `root` through the fuse stage, and return `root`."""
    run_docengine("run", root, "--until", "fuse", *settings)
    return root


def create_labelled_workspace(corpus: Corpus, variant: object, labels: Path) -> Path:
    """Create a workspace with `labels` from a shared copy, so that OCR runs once for all label counts."""
    root, ocr_root = corpus.get_run_path(variant), corpus.get_run_path("text")
    if not root.exists():
        if not ocr_root.exists():
            corpus.init_workspace(ocr_root)
        run_docengine("run", ocr_root, "--until", "ocr")
        run_docengine("add", copy_once(ocr_root, root), "--labels", labels)
    return root


def score_methods(root: Path, *settings: str) -> dict[str, object]:
    """Return the score of each source and each fusion method, and the method that `auto` selects."""
    scores = {
        method: BootstrapScore(run_until_fuse(root, *settings, f"--set=fuse.method={method}"))
        for method in METHODS
    }
    reader = WorkspaceReader(Workspace.open(root))
    sources = {
        source: BootstrapScore(root, source) for source in FUSION_SOURCE_NAMES if reader.has_source(source)
    }
    best = max(sources.values(), key=lambda score: score.ap)
    chosen = query_rows(root, "select any_value(method) as chosen from fused_regions")[0]["chosen"]
    return (
        sources
        | scores
        | {"auto chose": chosen, "auto minus the best source": scores["auto"].format_difference(best)}
    )


def compare_label_counts(corpus: Corpus) -> None:
    """Print the scores for each label count, with and without LLM answers."""
    columns: dict[str, list[dict[str, object]]] = {"no LLM": [], "with LLM": []}
    for label_count in LABEL_COUNTS:
        base = run_until_fuse(
            create_labelled_workspace(corpus, label_count, corpus.directory / f"labels-{label_count}.json"),
            corpus.answers_option,
        )
        columns["with LLM"].append(score_methods(copy_once(base, corpus.get_run_path(f"{label_count}-llm"))))
        columns["no LLM"].append(
            score_methods(copy_once(base, corpus.get_run_path(f"{label_count}-no-llm")), NO_LLM)
        )
    for title, scores in columns.items():
        rows = [(name, *(column[name] for column in scores)) for name in scores[0]]
        print_table(
            f"{corpus.name}, {title}", ("", *(f"{label_count} labels" for label_count in LABEL_COUNTS)), rows
        )


def measure_robustness(corpus: Corpus) -> None:
    """Print the AP with partial or shuffled answers, an untrained teacher, and padded labels."""
    with_llm, without_llm = corpus.get_run_path("30-llm"), corpus.get_run_path("30-no-llm")

    def run_variant(name: str, *settings: str) -> Path:
        return run_until_fuse(copy_once(without_llm, corpus.get_run_path(name)), *settings)

    unlabelled_count = query_rows(with_llm, "select count(*) as pages from pages where split = 'unlabelled'")[
        0
    ]["pages"]
    quarter = run_variant("quarter", corpus.answers_option, f"--set=llm.max_pages={unlabelled_count // 4}")
    no_llm_ap, quarter_ap, full_ap = (
        BootstrapScore(root, "local").ap for root in (without_llm, quarter, with_llm)
    )
    shuffled = run_variant("shuffled", f"--set=llm.answers={write_shuffled_answers(corpus)}")
    untrained, no_teacher = (
        run_variant("untrained", "--set=teacher.steps=1"),
        run_variant("no-teacher", NO_TEACHER),
    )
    padded = copy_once(no_teacher, corpus.get_run_path("loose"))
    run_docengine(
        "add",
        padded,
        "--labels",
        write_padded_labels(corpus, "labels-30"),
        "--test",
        write_padded_labels(corpus, "test"),
    )
    run_until_fuse(padded, corpus.answers_option)
    rows = [
        (
            "local prior: no LLM, a quarter of the pool, all of it",
            f"{no_llm_ap:.1f}, {quarter_ap:.1f}, {full_ap:.1f}",
        ),
        ("fraction of the gain from a quarter", f"{(quarter_ap - no_llm_ap) / (full_ap - no_llm_ap):.0%}"),
        (
            "fused: no LLM, shuffled answers",
            f"{BootstrapScore(without_llm).ap:.1f}, {BootstrapScore(shuffled).ap:.1f}",
        ),
        (
            "fused: no teacher, untrained teacher",
            f"{BootstrapScore(no_teacher).ap:.1f}, {BootstrapScore(untrained).ap:.1f}",
        ),
        (
            "padded labels: local, llm, fused",
            ", ".join(f"{BootstrapScore(padded, source).ap:.1f}" for source in ("local", "llm", "fused")),
        ),
    ]
    print_table(f"{corpus.name}, 30 labels", ("", corpus.name), rows)


def write_shuffled_answers(corpus: Corpus) -> Path:
    """Write answers in which each page has another page's regions, scaled to its size. Return the path."""
    coco = json.loads((corpus.directory / "llm-prior.json").read_bytes())
    images = {image["id"]: image for image in coco["images"]}
    replacements = dict(zip(images, np.random.default_rng(0).permutation(list(images.values())), strict=True))
    for annotation in coco["annotations"]:
        old, new = images[annotation["image_id"]], replacements[annotation["image_id"]]
        scale = [new["width"] / old["width"], new["height"] / old["height"]] * 2
        annotation |= {"image_id": new["id"], "bbox": np.multiply(annotation["bbox"], scale).tolist()}
    return write_coco_once(corpus, "shuffled", coco)


def write_padded_labels(corpus: Corpus, name: str) -> Path:
    """Write labels with each box side moved outwards by 2 to 8 pixels, to simulate imprecise labelling."""
    coco, rng = json.loads((corpus.directory / f"{name}.json").read_bytes()), np.random.default_rng(0)
    for annotation in coco["annotations"]:
        left, top, right, bottom = rng.uniform(2, 8, 4)
        annotation["bbox"] = np.add(annotation["bbox"], [-left, -top, left + right, top + bottom]).tolist()
        annotation.pop("segmentation", None)
    return write_coco_once(corpus, f"loose-{name}", coco)


def write_coco_once(corpus: Corpus, name: str, coco: dict) -> Path:
    """Write `coco` unless its file exists, and return the path."""
    path = corpus.get_run_path(f"{name}.json")
    if not path.exists():
        path.write_text(json.dumps(coco))
    return path


if __name__ == "__main__":
    for corpus in parse_corpora(__doc__):
        compare_label_counts(corpus)
        measure_robustness(corpus)
