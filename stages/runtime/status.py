"""The state of each stage, derived from the plan of its steps."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from enum import StrEnum

from docengine.errors import UserError
from docengine.storage.ledger import Message
from docengine.storage.schemas import STAGE_RUNS
from docengine.workspace.workspace import Workspace
from stages.runtime.definitions import Stage
from stages.runtime.graph import Pipeline
from stages.runtime.planner import Planner, Staleness

_INGEST_STAGE = "ingest"


class StageState(StrEnum):
    """The state of a stage. The value is the text that `status` prints."""

    DONE = "done"
    SKIPPED = "left out"
    NOT_RUN = "not run"
    STALE = "stale"
    BLOCKED = "blocked"


@dataclass(frozen=True)
class StageStatus:
    """A stage's state, and a summary of its ledger records."""

    stage: str
    state: StageState
    reason: str
    """An explanation of `state` for the user, or an empty string."""
    row_counts: Counter[str]
    """Rows written, by table name."""
    messages: list[Message]

    @property
    def is_ready(self) -> bool:
        """Whether later stages can run on its output."""
        return self.state in (StageState.DONE, StageState.SKIPPED)

    @property
    def summary(self) -> str:
        """The state, followed by its reason in parentheses."""
        return f"{self.state} ({self.reason})" if self.reason else self.state.value


def compute_stage_statuses(
    pipeline: Pipeline, workspace: Workspace, stages: Sequence[Stage]
) -> Iterator[StageStatus]:
    """Yield the status of each of `stages`, in which each stage's dependencies must precede it."""
    planner = Planner(workspace)
    pending_stages: set[str] = set()
    for stage in stages:
        records = [record for step in stage.steps for record in planner.get_records(step.name).values()]
        pending_dependencies = [
            required.name
            for required in pipeline.get_required_stages(stage)
            if required.name in pending_stages
        ]
        status = StageStatus(
            stage.name,
            *_compute_state(planner, stage, bool(records), pending_dependencies),
            row_counts=sum((Counter(record.row_counts) for record in records), Counter()),
            messages=[message for record in records for message in record.messages],
        )
        if not status.is_ready:
            pending_stages.add(stage.name)
        yield status


def read_stage_durations(workspace: Workspace) -> dict[str, float]:
    """Return the duration in seconds of each stage's last execution, by stage name."""
    return {row["stage"]: row["seconds"] for row in workspace.tables.read_all_rows(STAGE_RUNS)}


def _compute_state(
    planner: Planner, stage: Stage, has_run: bool, pending_dependencies: list[str]
) -> tuple[StageState, str]:
    settings, index = planner.workspace.settings, planner.index
    if _INGEST_STAGE in pending_dependencies:  # the index is out of date, so nothing can be planned
        return (StageState.STALE, f"waits for {_INGEST_STAGE}") if has_run else (StageState.NOT_RUN, "")
    if prerequisite := stage.get_missing_prerequisite(settings, index):
        return StageState.BLOCKED, prerequisite
    try:
        tasks_by_step = {step.name: planner.plan_tasks(step) for step in stage.steps}
    except UserError as error:
        return StageState.BLOCKED, str(error)
    tasks = [task for step_tasks in tasks_by_step.values() for task in step_tasks]
    if not has_run:
        return (
            (StageState.NOT_RUN, "")
            if tasks
            else (StageState.SKIPPED, stage.get_skip_reason(settings, index))
        )
    for step_name, step_tasks in tasks_by_step.items():
        if planner.get_records(step_name).keys() - {task.shard for task in step_tasks}:
            return StageState.STALE, "some of its output is obsolete"
    for task in tasks:
        if task.staleness in (Staleness.INPUTS_CHANGED, Staleness.OUTPUT_CORRUPT):
            return StageState.STALE, task.describe_staleness()
    if missing_count := sum(task.staleness is Staleness.NOT_RUN for task in tasks):
        return StageState.STALE, f"{missing_count} of {len(tasks)} tasks have not run"
    if pending_dependencies:
        return StageState.STALE, f"waits for {pending_dependencies[0]}"
    return StageState.DONE, ""
