"""The reference run: 30 labelled pages and default settings, with recorded LLM answers and without."""

from common import Corpus, copy_once, parse_corpora, print_table, query_rows, time_docengine

METRICS_SQL = "select source, metric, value from metrics where split = 'test' and label is null"
REPORTED_METRICS = ("AP", "mask_AP", "precision", "recall")
STAGE_TIMES_SQL = (
    "select stage, arg_max(seconds, started) as seconds from stage_runs group by 1 order by min(started)"
)


def run_reference(corpus: Corpus) -> None:
    """Run the pipeline on `corpus`, and print its timings and test metrics."""
    root = corpus.get_run_path(30)
    if not root.exists():
        corpus.init_workspace(root, "--labels", corpus.directory / "labels-30.json", corpus.answers_option)
    total_seconds = time_docengine("run", root)
    times = [(row["stage"], f"{row['seconds']:.0f}") for row in query_rows(root, STAGE_TIMES_SQL)]
    times += [("whole command", f"{total_seconds:.0f}"), ("second run", f"{time_docengine('run', root):.2f}")]
    times += [("--help", f"{time_docengine('--help'):.2f}")]
    print_table(f"{corpus.name}: seconds", ("", corpus.name), times)

    without_llm = copy_once(root, corpus.get_run_path("30-reference-no-llm"))
    time_docengine("run", without_llm, "--set=llm.answers=")
    columns = [
        {(row["source"], row["metric"]): row["value"] for row in query_rows(workspace, METRICS_SQL)}
        for workspace in (without_llm, root)
    ]
    reported_keys = [key for key in columns[1] if key[1] in REPORTED_METRICS or "calibration" in key[1]]
    rows = [
        (" ".join(key), *(f"{column[key]:.3g}" if key in column else "" for column in columns))
        for key in reported_keys
    ]
    fixed = copy_once(root, corpus.get_run_path("30-reference-fixed"))
    time_docengine("run", fixed, "--set=fuse.method=fixed", "--set=student.minutes=0")
    (fixed_weights_row,) = query_rows(fixed, f"{METRICS_SQL} and source = 'fused' and metric = 'AP'")
    rows.append(("fused AP, with the paper's fixed weights", "", f"{fixed_weights_row['value']:.3g}"))
    print_table(f"{corpus.name}: the test pages", ("", "no LLM", "with LLM"), rows)


if __name__ == "__main__":
    for corpus in parse_corpora(__doc__):
        run_reference(corpus)
