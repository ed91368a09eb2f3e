"""The data that the report's templates render."""

from dataclasses import dataclass

from docengine.report.agreement import Agreement
from docengine.report.charts import Chart
from docengine.report.label_issues import LabelCheck
from docengine.report.summaries import RejectGroup, ScoreTable
from docengine.storage.ledger import Message
from docengine.storage.rows import Row


@dataclass(frozen=True)
class StageSummary:
    """One row of the report's table of stages."""

    name: str
    state: str
    reason: str
    is_ready: bool
    messages: list[Message]
    times: Row | None
    """The stage's row from `read_stage_times`, or None if it has never run."""
    cost_usd: float


@dataclass(frozen=True)
class Report:
    """The contents of every section of the report."""

    name: str
    split_sizes: dict[str, int]
    label_counts: dict[str, Row]
    stages: list[StageSummary]
    budget_usd: float
    llm_usage: list[Row]
    reject_count: int
    reject_groups: list[RejectGroup]
    scores: ScoreTable | None
    agreement: Agreement
    loss_charts: list[Chart]
    label_check: LabelCheck
    viewer_pages: list[Row]
    omitted_encrypted_count: int
    """The number of sampled pages that are not in the viewer, because their PDF needs a password."""

    @property
    def page_count(self) -> int:
        """The number of pages in the workspace."""
        return sum(self.split_sizes.values())

    @property
    def total_seconds(self) -> float:
        """The wall-clock time of all recorded stage runs."""
        return sum(stage.times["total_seconds"] for stage in self.stages if stage.times)

    @property
    def total_cost_usd(self) -> float:
        """The cost of all stages."""
        return sum(stage.cost_usd for stage in self.stages)

    @property
    def outdated_stages(self) -> dict[tuple[str, str], list[str]]:
        """The names of the stages that are not up to date, keyed by (state, reason)."""
        groups: dict[tuple[str, str], list[str]] = {}
        for stage in self.stages:
            if not stage.is_ready:
                groups.setdefault((stage.state, stage.reason), []).append(stage.name)
        return groups

    @property
    def warnings(self) -> list[str]:
        """The distinct warnings: those of the stages, incomplete runs, and pages that the viewer lacks."""
        warnings = [
            f"{stage.name}: {message.text}"
            for stage in self.stages
            for message in stage.messages
            if message.is_warning
        ]
        warnings += [
            f"{stage.name}: its last run {'failed' if outcome == 'failed' else 'was interrupted'}."
            for stage in self.stages
            if not stage.is_ready and stage.times and (outcome := stage.times["last_outcome"]) != "done"
        ]
        if errors := [page["error"] for page in self.viewer_pages if "error" in page]:
            warnings.append(
                f"{len(errors):,} of the viewer's pages cannot be rendered, and show only their text. "
                f"First error: {errors[0]}"
            )
        if self.omitted_encrypted_count:
            warnings.append(
                f"{self.omitted_encrypted_count:,} pages of password-protected PDFs are left out of the "
                "viewer. To embed their images and text, unencrypted, add --include-encrypted."
            )
        return list(dict.fromkeys(warnings))
