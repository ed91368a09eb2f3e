"""Sample the pages that the report reads, so that its cost is bounded in a large workspace."""

from collections.abc import Sequence
from typing import Literal, NamedTuple

from docengine.evaluation.metrics import MIN_CALIBRATION_SCORE
from docengine.structures.page import Page
from docengine.structures.region_source import REGION_SOURCES
from docengine.workspace.reader import REGION_TABLES, WorkspaceReader

type SamplingReason = Literal["label-issue", "uncertain", "random"]

_MAX_LABELLED_PAGES = 2000
_LABEL_ISSUE_FRACTION, _RANDOM_FRACTION = 1 / 3, 1 / 4
_DOCUMENT_QUOTA = 5
"""A document's further pages rank after all others, so that one atypical book cannot fill the viewer."""
_CREATE_UNCERTAINTIES = f"""create or replace temporary table uncertainties as
    select page_id, document, uncertainty from pages left join (
        select page_id, sum(if(accepted, 1 - probability, probability)) as uncertainty
        from fused_regions where probability >= {MIN_CALIBRATION_SCORE} group by page_id
    ) using (page_id)"""
_UNCERTAIN_PAGES_QUERY = f"""select page_id from uncertainties where uncertainty is not null
    order by row_number() over (partition by document order by uncertainty desc, page_id) > {_DOCUMENT_QUOTA},
        uncertainty desc, page_id
    limit $count"""
_RANDOM_PAGES_QUERY = "select page_id from uncertainties order by hash(page_id) limit $count"


class SampledPage(NamedTuple):
    """The reason that a page is in the viewer, and its uncertainty."""

    reason: SamplingReason
    uncertainty: float | None
    """The expected number of false positives and false negatives among the page's fused candidates."""


def sample_viewer_pages(
    reader: WorkspaceReader, count: int, issue_page_ids: Sequence[str]
) -> dict[str, SampledPage]:
    """Return up to `count` pages by id, in descending order of uncertainty.

    `issue_page_ids` are the pages with label issues, in descending order of confidence.
    """
    reader.query_rows(_CREATE_UNCERTAINTIES)
    uncertain_ids, random_ids = (
        [row["page_id"] for row in reader.query_rows(query, count=count)]
        for query in (_UNCERTAIN_PAGES_QUERY, _RANDOM_PAGES_QUERY)
    )
    reasons: dict[str, SamplingReason] = {}
    quotas: list[tuple[SamplingReason, Sequence[str], int]] = [
        ("label-issue", issue_page_ids, int(count * _LABEL_ISSUE_FRACTION)),
        ("uncertain", uncertain_ids, count - int(count * _RANDOM_FRACTION)),
        ("random", random_ids, count),
    ]
    for reason, page_ids, cumulative_limit in quotas:
        for page_id in page_ids:
            if len(reasons) < cumulative_limit:
                reasons.setdefault(page_id, reason)
    query = """select page_id, uncertainty from uncertainties join pages using (page_id)
        where page_id in $page_ids::text[] order by uncertainty desc nulls last, path, page_index"""
    rows = reader.query_rows(query, page_ids=list(reasons))
    return {row["page_id"]: SampledPage(reasons[row["page_id"]], row["uncertainty"]) for row in rows}


def sample_labelled_pages(reader: WorkspaceReader, split: str) -> tuple[list[Page], int]:
    """Return up to `_MAX_LABELLED_PAGES` pages of `split` that have labels, and their total count."""
    condition = "split = $split and has_labels"
    (row,) = reader.query_rows(f"select count(*) as count from pages where {condition}", split=split)
    clauses = f"{condition} order by hash(page_id) limit {_MAX_LABELLED_PAGES}"
    return reader.query_pages(clauses, split=split), row["count"]


def sample_held_out_pages(reader: WorkspaceReader) -> tuple[list[Page], int]:
    """Return a sample of the training pages that have out-of-sample predictions, and the total count."""
    pages, total_count = sample_labelled_pages(reader, "labelled")
    # A single page cannot be held out.
    return pages if total_count > 1 else [], total_count


def filter_processed_pages(reader: WorkspaceReader, source: str, pages: Sequence[Page]) -> list[Page]:
    """Return the pages that `source` has processed.

    Pages that a run or the LLM's budget did not reach would otherwise count as false negatives.
    """
    if REGION_SOURCES[source].is_partial:
        queried_ids = set(reader.query_log.queried_page_ids) if reader.has_source(source) else set()
        return [page for page in pages if page.page_id in queried_ids]
    completed_shards = reader.workspace.ledger.get_records(REGION_TABLES[source][1])
    return [page for page in pages if page.shard in completed_shards]
