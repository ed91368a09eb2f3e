"""Print rows of the `metrics` table: the layout's precision, recall and F1, then AP."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from cli.console import print_table, stdout
from docengine.evaluation.metrics import LAYOUT_METRICS, REGION_COUNT_METRIC
from docengine.evaluation.reading_order import READING_ORDER_METRIC
from docengine.structures.region_source import LABELS_SOURCE

_AP_METRICS = ("AP", "AP50", "AP75", "AP_small", "AP_medium", "AP_large", "mask_AP", "mask_AP50", "mask_AP75")

type _Values = Mapping[tuple[str, str, str | None], float]
"""Keyed by (source, metric, class). The class None stands for all classes."""


def print_metric_tables(rows: Sequence[Mapping[str, Any]], sources: Iterable[str], sample_name: str) -> None:
    """Print the tables of those `sources` that have an AP in `rows`. `sample_name` describes the pages."""
    values = {(row["source"], row["metric"], row["label"]): row["value"] for row in rows}
    sources = [source for source in sources if (source, "AP", None) in values]
    if layout_sources := [source for source in sources if (source, LAYOUT_METRICS["F1"], None) in values]:
        stdout.print(f"\nLayout at IoU 0.5 on {sample_name}\n")
        _print_layout_table(values, layout_sources)
    labels = dict.fromkeys(label for _, metric, label in values if metric == "AP" and label)
    page_counts = {row["source"]: row["pages"] for row in rows if row["metric"] == "AP"}
    table = [
        [name, *(_format_value(values, source, metric, label) for source in sources)]
        for name, metric, label in [
            *((metric, metric, None) for metric in _AP_METRICS),
            *((f"AP {label}", "AP", label) for label in labels),
        ]
    ]
    table = [row for row in table if any(row[1:])]
    table.append(["pages", *(str(page_counts[source]) for source in sources)])
    stdout.print(f"\nAP on {sample_name}\n")
    print_table(["", *sources], table, [False] + [True] * len(sources))
    if ("accepted", "precision", None) in values:
        precision, recall = values["accepted", "precision", None], values["accepted", "recall", None]
        stdout.print(f"\nPseudo-labels at IoU 0.5: precision {precision:.2f}, recall {recall:.2f}")
    if (accuracy := values.get((LABELS_SOURCE.name, READING_ORDER_METRIC, None))) is not None:
        stdout.print(f"Reading order of the true regions: {accuracy:.0%} of consecutive pairs as labelled")


def _print_layout_table(values: _Values, sources: Sequence[str]) -> None:
    f1_metric = LAYOUT_METRICS["F1"]
    labels = dict.fromkeys(label for _, metric, label in values if metric == f1_metric and label)
    table = [
        [
            name,
            f"{values[LABELS_SOURCE.name, REGION_COUNT_METRIC, label]:.0f}",
            *(_format_value(values, source, metric, label) for source in sources),
        ]
        for name, metric, label in [
            *((name, metric, None) for name, metric in LAYOUT_METRICS.items()),
            *((f"F1 {label}", f1_metric, label) for label in labels),
        ]
    ]
    print_table(["", "regions", *sources], table, [False] + [True] * (1 + len(sources)))


def _format_value(values: _Values, source: str, metric: str, label: str | None) -> str:
    """Return the value on a scale of 0 to 100, or an empty string if there is none."""
    if (value := values.get((source, metric, label))) is None:
        return ""
    return f"{100 * value if metric in LAYOUT_METRICS.values() else value:.1f}"
