"""Print the results of the commands that operate on a workspace."""

import shlex
import textwrap
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from cli.console import (
    format_duration,
    print_table,
    sanitize_text,
    stderr,
    stdout,
)
from cli.metric_tables import print_metric_tables
from cli.progress import ConsoleReporter, format_message
from docengine.storage.schemas import METRICS, REJECTS
from docengine.structures.region_source import SCORED_SOURCE_NAMES
from docengine.workspace.workspace import Workspace

if TYPE_CHECKING:
    from stages.operations.explain import ExplainedRegion

_ABLATION_METRICS = ("AP", "AP50", "AP75", "AP_small", "mask_AP")
_DEMO_QUERIES = (
    "select label, count(*), avg(score) from pseudo_labels group by 1",
    "select reason, accepted, count(*) from fused_regions group by all order by 3 desc",
    "select region_id, label, score from pseudo_labels order by score limit 5",
)


def print_next_command(summary: str, root: Path, has_copied_labels: bool) -> None:
    """Print the `summary` of `init` or `add`, and the command that runs the workspace at `root`."""
    if has_copied_labels:
        stderr.print("The workspace keeps its own copy of label files. To update one, use `docengine add`.")
    stderr.print(f"{summary}. Next: docengine run {shlex.quote(str(root))}")


def print_run_summary(workspace: Workspace, has_run_tasks: bool, with_metrics: bool) -> None:
    """Print the end of a run. `with_metrics` adds the metrics and the warnings that still apply."""
    from stages.pipeline import read_current_warnings

    if not has_run_tasks:
        stderr.print("Nothing to do: everything is up to date.")
    if with_metrics:
        _print_metrics(workspace)
        for stage, message in read_current_warnings(workspace):
            ConsoleReporter().log_message(stage, message)


def _print_metrics(workspace: Workspace) -> None:
    metric_rows = workspace.tables.read_all_rows(METRICS)
    if splits := {
        row["split"] for row in metric_rows if row["source"] in SCORED_SOURCE_NAMES and row["metric"] == "AP"
    }:
        sample_name = (
            "the test pages" if "test" in splits else "held-out labelled pages, as there is no test set"
        )
        print_metric_tables(metric_rows, SCORED_SOURCE_NAMES, sample_name)


def print_stage_statuses(workspace: Workspace) -> None:
    """Print one row per stage, then the LLM cost and the stages' messages."""
    from docengine.priors.llm.cache import get_total_cost_usd
    from stages.pipeline import iter_stage_statuses
    from stages.runtime.status import read_stage_durations

    statuses, durations = list(iter_stage_statuses(workspace)), read_stage_durations(workspace)
    rows = [
        (
            status.stage,
            status.summary,
            ", ".join(
                f"{count} {table}" for table, count in status.row_counts.items() if table != REJECTS.name
            ),
            str(status.row_counts[REJECTS.name]),
            format_duration(durations[status.stage]) if status.stage in durations else "",
        )
        for status in statuses
    ]
    print_table(("stage", "state", "rows", "rejects", "last run"), rows, (False, False, False, True, True))
    cost_usd = get_total_cost_usd(workspace.llm_cache_directory)
    stdout.print(f"\nLLM spend: ${cost_usd:.4f} of ${workspace.settings.llm.max_usd:g}")
    for status in statuses:
        for message in status.messages:
            stdout.print(
                format_message(status.stage, message), style="bold yellow" if message.is_warning else None
            )


def print_demo_commands(directory: Path) -> None:
    """Print commands to try on the demo workspace in `directory`."""
    root, pdf_path = shlex.quote(str(directory)), min(directory.rglob("*.pdf"))
    stdout.print(
        "\nThese pages are synthetic and easy, so their scores do not predict those of real documents. Try:\n"
    )
    commands = [
        f"report {root}",
        f"status {root}",
        *(f'sql {root} "{query}"' for query in _DEMO_QUERIES),
        f"explain {root} REGION_ID",
        f"predict {root} {shlex.quote(str(pdf_path))} -o {shlex.quote(str(directory / 'predicted.json'))}",
    ]
    for command in commands:
        stdout.print(f"  docengine {command}", soft_wrap=True)
    stdout.print("\nThen, on your own pages:\n")
    stdout.print("  docengine init ws --pages DIR --labels labels.json\n  docengine run ws")


def print_explanation(explained_region: "ExplainedRegion") -> None:
    """Print a fused region's fields, its parent regions, its score terms and the calculation."""
    region, page, explanation = explained_region.region, explained_region.page, explained_region.explanation
    fields = {
        "region": f"{region['region_id']}: {region['label']}",
        "page": f"{page.name} ({page.split})",
        "box": explanation.box,
        "text": textwrap.shorten(" ".join(explained_region.text), 200, placeholder=" …") or "(none)",
        "method": explanation.method,
        "verdict": explanation.decision,
    }
    for name, value in fields.items():
        stdout.print(sanitize_text(f"{name:<8}{value}"))
    stdout.print()
    headers = ("parent", "label", "score", "weight", "box", "id")
    print_table(headers, explanation.parents, (False, False, True, True, False, False))
    stdout.print()
    print_table(("term", "value", "weight", "product"), explanation.terms, (False, True, True, True))
    stdout.print()
    for name, calculation in explanation.steps:
        stdout.print(sanitize_text(f"{name:<13}{calculation}"))
    for inner_region in explanation.accepted_inside:
        stdout.print(sanitize_text(f"accepted inside it: {', '.join(inner_region)}"))


def print_ablation_table(workspace: Workspace, variant_names: Sequence[str]) -> None:
    """Print each variant's metrics, and its AP relative to the first variant."""
    from stages.operations.ablate import ABLATION_SOURCE_PREFIX

    metric_rows = {
        (row["source"].removeprefix(ABLATION_SOURCE_PREFIX), row["metric"]): row
        for row in workspace.tables.read_all_rows(METRICS)
        if row["source"].startswith(ABLATION_SOURCE_PREFIX) and row["label"] is None
    }
    baseline = metric_rows[variant_names[0], "AP"]
    metrics = [
        metric for metric in _ABLATION_METRICS if all((name, metric) in metric_rows for name in variant_names)
    ]
    rows = [
        [
            name,
            *(f"{metric_rows[name, metric]['value']:.1f}" for metric in metrics),
            f"{metric_rows[name, 'AP']['value'] - baseline['value']:+.1f}",
        ]
        for name in variant_names
    ]
    is_test = baseline["split"] == "test"
    split_description = "the test pages" if is_test else "held-out labelled pages"
    stdout.print(f"\nThe student's vision-only scores on {split_description} ({baseline['pages']} pages)\n")
    print_table(["", *metrics, "AP gained"], rows, [False] + [True] * (len(metrics) + 1))
    stdout.print("\nEach row is a single run: a difference of one or two AP points is noise.")
    if not is_test:
        stdout.print(
            "The pseudo-labels were derived from these pages, so the rows that use them are biased upwards. "
            "For an unbiased table: docengine add WS --test FILE"
        )
