"""report: collect the report's contents from a workspace in any state, without modifying it."""

from pathlib import Path

from docengine.priors.llm.cache import get_total_cost_usd
from docengine.progress import ProgressCallback
from docengine.report.agreement import measure_agreement
from docengine.report.charts import build_loss_chart
from docengine.report.contents import Report, StageSummary
from docengine.report.label_issues import check_labels
from docengine.report.sampling import sample_viewer_pages
from docengine.report.summaries import (
    count_labels,
    count_rejects,
    read_llm_usage,
    read_reject_groups,
    read_scores,
    read_stage_times,
)
from docengine.report.viewer import build_viewer_pages
from docengine.storage.rows import Row
from docengine.workspace.encrypted_files import find_encrypted_pages
from docengine.workspace.reader import WorkspaceReader
from docengine.workspace.sql import retry_on_table_change
from docengine.workspace.workspace import Workspace
from stages.llm_prior.stage import STAGE as LLM_PRIOR_STAGE
from stages.operations.explain import load_calibration_parameters
from stages.pipeline import iter_stage_statuses
from stages.train_student.stage import STUDENT_DIRECTORY
from stages.train_teacher import TEACHER_DIRECTORY

_MODEL_DIRECTORIES = {"teacher": TEACHER_DIRECTORY, "student": STUDENT_DIRECTORY}


def build_report(
    root: Path, page_count: int, progress: ProgressCallback, include_encrypted: bool = False
) -> Report:
    """Return the report of the workspace at `root`, with up to `page_count` pages in the viewer.

    Pages of PDFs that need a password are left out, unless `include_encrypted` is set.
    """
    return retry_on_table_change(lambda: _read_report(root, page_count, progress, include_encrypted))


def _read_report(root: Path, page_count: int, progress: ProgressCallback, include_encrypted: bool) -> Report:
    workspace = Workspace.open(root)
    reader = WorkspaceReader(workspace)
    with reader.connect_sql(), workspace.activate_quarantine():
        label_check = check_labels(reader)
        sample = sample_viewer_pages(reader, page_count, [issue["page"] for issue in label_check.issues])
        sampled_pages = reader.query_pages("page_id in $page_ids::text[]", page_ids=list(sample))
        omitted_ids = set() if include_encrypted else find_encrypted_pages(workspace, sampled_pages)
        sample = {page_id: entry for page_id, entry in sample.items() if page_id not in omitted_ids}
        charts = (build_loss_chart(name, workspace.root / path) for name, path in _MODEL_DIRECTORIES.items())
        return Report(
            name=workspace.root.name,
            split_sizes=reader.index.split_sizes,
            label_counts=count_labels(reader, reader.index.scored_classes),
            stages=_summarize_stages(workspace, read_stage_times(reader)),
            budget_usd=workspace.settings.llm.max_usd,
            llm_usage=read_llm_usage(reader),
            reject_count=count_rejects(reader),
            reject_groups=read_reject_groups(reader),
            scores=read_scores(reader),
            agreement=measure_agreement(reader),
            loss_charts=[chart for chart in charts if chart],
            label_check=label_check,
            viewer_pages=build_viewer_pages(reader, sample, load_calibration_parameters(reader), progress),
            omitted_encrypted_count=len(omitted_ids),
        )


def _summarize_stages(workspace: Workspace, times: dict[str, Row]) -> list[StageSummary]:
    costs = {LLM_PRIOR_STAGE.name: get_total_cost_usd(workspace.llm_cache_directory)}
    return [
        StageSummary(
            name=status.stage,
            state=status.state,
            reason=status.reason,
            is_ready=status.is_ready,
            messages=status.messages,
            times=times.get(status.stage),
            cost_usd=costs.get(status.stage, 0),
        )
        for status in iter_stage_statuses(workspace)
    ]
