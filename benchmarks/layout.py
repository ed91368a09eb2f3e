"""Precision, recall and F1 of the layout on the test pages, from 30 labelled pages, without detectors."""

from common import Corpus, parse_corpora, print_table, query_rows, run_docengine

SETTINGS = ("teacher.minutes=0", "student.minutes=0", "inputs.sample=5")
"""Without a student the unlabelled pages matter little, and most of the time would go into reading them."""
ROWS = {
    "F1 of the layout in `regions`": ("fused", "layout_F1"),
    "its precision": ("fused", "layout_precision"),
    "its recall": ("fused", "layout_recall"),
    "F1 of `predict`": ("predict", "layout_F1"),
    "F1 of the pseudo-labels": ("accepted", "F1"),
    "AP of `fused_regions`": ("fused", "AP"),
    "test regions": ("labels", "regions"),
}


def measure_corpus(corpus: Corpus) -> list[str]:
    """Run the corpus's workspace, and return one formatted value for each of `ROWS`."""
    root = corpus.get_run_path("layout")
    if not root.exists():
        labels = corpus.directory / "labels-30.json"
        corpus.init_workspace(root, "--labels", labels, *(f"--set={setting}" for setting in SETTINGS))
    run_docengine("run", root)
    rows = query_rows(root, "from metrics where label is null and split = 'test'")
    values = {(row["source"], row["metric"]): row["value"] for row in rows}
    formats = {"AP": "{:.1f}", "regions": "{:,.0f}"}
    return [formats.get(key[1], "{:.1%}").format(values[key]).removesuffix("%") for key in ROWS.values()]


def main() -> None:
    """Print the table, with one column for each corpus on the command line."""
    corpora = parse_corpora(__doc__)
    columns = [measure_corpus(corpus) for corpus in corpora]
    header = ["", *(f"`{corpus.name}`" for corpus in corpora)]
    print_table("Layout at IoU 0.5", header, zip(ROWS, *columns, strict=True))


if __name__ == "__main__":
    main()
