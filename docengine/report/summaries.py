"""Aggregate queries over the whole workspace: scores, label counts, times, LLM usage and rejects."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import takewhile

from docengine.evaluation.metrics import LAYOUT_METRICS
from docengine.storage.rows import Row
from docengine.structures.region_source import SCORED_SOURCE_NAMES
from docengine.workspace.reader import WorkspaceReader

_METRICS = ("AP", "AP50", "AP75", "mask_AP", "mask_AP50", "mask_AP75")
_MAX_REJECT_GROUPS, _MAX_REJECT_EXAMPLES = 50, 20


@dataclass(frozen=True)
class ScoreTable:
    """The `metrics` table, indexed for the template."""

    split: str
    page_counts: dict[str, int]
    """The number of scored pages of each source, in pipeline order."""
    metrics: list[str]
    classes: list[str]
    values: dict[tuple[str, str, str | None], float]
    """Keyed by (source, metric, class). The class None stands for all classes."""

    @property
    def layout_sources(self) -> list[str]:
        """The sources whose layout was scored, in pipeline order."""
        return [source for source in self.page_counts if (source, LAYOUT_METRICS["F1"], None) in self.values]


@dataclass(frozen=True)
class RejectGroup:
    """The rejects of one stage that have similar reasons."""

    stage: str
    reason: str
    """The common prefix and suffix of the reasons."""
    count: int
    examples: list[Row]
    """Rows with `name` and `reason`."""


def read_scores(reader: WorkspaceReader) -> ScoreTable | None:
    """Return the recorded metrics, or None if no source has an AP."""
    rows = reader.query_rows("from metrics")
    ap_rows = [row for row in rows if row["source"] in SCORED_SOURCE_NAMES and row["metric"] in _METRICS]
    if not ap_rows:
        return None
    page_counts = {row["source"]: row["pages"] for row in ap_rows}
    return ScoreTable(
        split=ap_rows[0]["split"],
        page_counts={source: page_counts[source] for source in SCORED_SOURCE_NAMES if source in page_counts},
        metrics=[metric for metric in _METRICS if any(row["metric"] == metric for row in ap_rows)],
        classes=list(dict.fromkeys(row["label"] for row in ap_rows if row["label"] is not None)),
        values={(row["source"], row["metric"], row["label"]): row["value"] for row in rows},
    )


def count_labels(reader: WorkspaceReader, classes: Sequence[str]) -> dict[str, Row]:
    """Return each class's counts of `training`, `test` and `pseudo` labels, in the order of `classes`."""
    query = """select label, count(*) filter (split = 'labelled') as training,
            count(*) filter (split = 'test') as test, count(*) filter (split is null) as pseudo
        from (select label, split from labels union all select label, null from pseudo_labels)
        group by label order by list_position($classes::text[], label), label"""
    return {row["label"]: row for row in reader.query_rows(query, classes=classes)}


def read_stage_times(reader: WorkspaceReader) -> dict[str, Row]:
    """Return each stage's `run_count`, `total_seconds`, `last_seconds` and `last_outcome`."""
    query = """select stage, count(*) as run_count, sum(seconds) as total_seconds,
            arg_max(seconds, started) as last_seconds, arg_max(outcome, started) as last_outcome
        from stage_runs group by stage"""
    return {row["stage"]: row for row in reader.query_rows(query)}


def read_llm_usage(reader: WorkspaceReader) -> list[Row]:
    """Return the request count, tokens and cost for each model and outcome."""
    query = """select model, outcome, count(*) as request_count, coalesce(sum(cost_usd), 0) as cost_usd,
            coalesce(sum(input_tokens), 0)::bigint as input_tokens,
            coalesce(sum(output_tokens), 0)::bigint as output_tokens
        from llm_calls group by all order by model, request_count desc"""
    return reader.query_rows(query)


def count_rejects(reader: WorkspaceReader) -> int:
    """Return the number of rows in `rejects`."""
    return reader.query_rows("select count(*) as count from rejects")[0]["count"]


def read_reject_groups(reader: WorkspaceReader) -> list[RejectGroup]:
    """Group the rejects by stage and the reason's first three words, ignoring numbers and paths.

    Returns the largest groups, in descending order of size.
    """
    query = rf"""select stage, count(*) as count, min(reason) as first, max(reason) as last,
            min_by({{name: name, reason: reason}}, name, {_MAX_REJECT_EXAMPLES}) as examples
        from rejects
        group by stage, string_split(regexp_replace(reason, '\S*[\d/\\]\S*', '#', 'g'), ' ')[:3]
        order by count desc, stage, first limit {_MAX_REJECT_GROUPS}"""
    groups = []
    for row in reader.query_rows(query):
        reasons = [row["first"], row["last"], *(example["reason"] for example in row["examples"])]
        groups.append(RejectGroup(row["stage"], _merge_reasons(reasons), row["count"], row["examples"]))
    return groups


def _merge_reasons(reasons: Sequence[str]) -> str:
    """Return the reasons' common leading and trailing words, with an ellipsis where they differ."""
    if len(set(reasons)) == 1:
        return reasons[0]
    word_lists = [reason.split(" ") for reason in reasons]
    prefix = _find_common_prefix(word_lists)
    suffix = _find_common_prefix([words[len(prefix) :][::-1] for words in word_lists])[::-1]
    return " ".join([*prefix, "…", *suffix])


def _find_common_prefix(word_lists: Sequence[Sequence[str]]) -> list[str]:
    columns = zip(*word_lists, strict=False)
    return [column[0] for column in takewhile(lambda column: len(set(column)) == 1, columns)]
