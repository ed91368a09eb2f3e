"""The runner: it executes the pending tasks of each stage, and logs the execution in `stage_runs`."""

import json
import time
from collections.abc import Sequence
from contextlib import AbstractContextManager, closing
from datetime import UTC, datetime
from functools import partial
from importlib.metadata import version
from typing import Protocol

from docengine.errors import UserError
from docengine.files import compute_digest
from docengine.progress import ProgressCallback
from docengine.storage.ledger import Message, TaskRecord
from docengine.storage.schemas import REJECTS, STAGE_RUNS
from docengine.workspace.workspace import Workspace
from stages.runtime.definitions import Stage, Step
from stages.runtime.executors import execute_tasks
from stages.runtime.graph import Pipeline
from stages.runtime.planner import Planner, Staleness, Task
from stages.runtime.repair import repair_workspace
from stages.runtime.status import compute_stage_statuses
from stages.runtime.tasks import (
    archive_directory,
    commit_output,
    delete_staging_directories,
    delete_step_rows,
    invalidate_records,
)

_CompletedTasks = list[tuple[Task, TaskRecord]]
_LOGGED_PACKAGES = ("docengine", "lightgbm", "litellm", "mmdet", "numpy", "pypdfium2", "torch")


class Reporter(Protocol):
    """The receiver of a run's progress and messages."""

    def track_progress(self, stage: str, description: str, /) -> AbstractContextManager[ProgressCallback]:
        """Show the progress of one step for the duration of the block."""

    def log_message(self, stage: str, message: Message, /) -> None:
        """Show a message from `stage`."""

    def report_completion(self, stage: str, seconds: float, reject_count: int, /) -> None:
        """Report that `stage` has completed at least one task and has finished."""


class PipelineRunner:
    """Execution of a pipeline on one workspace. The caller holds the workspace's write lock.

    The constructor repairs the workspace. Each `run_` method returns whether any task was executed.
    """

    def __init__(self, pipeline: Pipeline, workspace: Workspace, reporter: Reporter) -> None:
        self._pipeline, self._workspace, self._reporter = pipeline, workspace, reporter
        for text in repair_workspace(workspace):
            reporter.log_message("workspace", Message(text=text, is_warning=True))
        self._planner = Planner(workspace)

    def run_stages(self, stages: Sequence[Stage]) -> bool:
        """Execute the pending tasks of `stages`, in order, without checking their dependencies."""
        results = [self._run_stage(stage) for stage in stages]
        return any(results)

    def run_checked_stage(self, stage: Stage, force: bool = False) -> bool:
        """Execute `stage` only, after checking that its dependencies are up to date.

        `force` discards the stage's records and checkpoints first.
        """
        dependencies = self._pipeline.get_required_stages(stage)[:-1]
        for status in compute_stage_statuses(self._pipeline, self._workspace, dependencies):
            if not status.is_ready:
                if status.stage != "ingest":  # the prerequisite check reads the index, which ingest writes
                    self._check_prerequisite(stage)
                raise UserError(
                    f"{stage.name} needs the output of {status.stage}, which is {status.summary}. "
                    f"Run: docengine run {self._workspace.root} --until {stage.name}"
                )
        if force:
            for step in stage.steps:
                invalidate_records(self._workspace, self._workspace.ledger.get_records(step.name).values())
                delete_staging_directories(self._workspace, step)
            self._planner = Planner(self._workspace)
        return self._run_stage(stage)

    def _check_prerequisite(self, stage: Stage) -> None:
        if prerequisite := stage.get_missing_prerequisite(self._workspace.settings, self._planner.index):
            raise UserError(f"{stage.name} {prerequisite}")

    def _run_stage(self, stage: Stage) -> bool:
        self._check_prerequisite(stage)
        started_at, start_time = datetime.now(UTC), time.monotonic()
        completed: _CompletedTasks = []
        outcome = "failed"
        try:
            for step in stage.steps:
                self._run_step(stage, step, completed)
            outcome = "done"
        except KeyboardInterrupt:
            outcome = "interrupted"
            raise
        finally:
            if completed or outcome != "done":
                seconds = time.monotonic() - start_time
                _log_stage_run(self._workspace, stage, outcome, started_at, seconds, completed)
        if completed:
            self._reporter.report_completion(
                stage.name, time.monotonic() - start_time, _count_rejects(completed)
            )
        return bool(completed)

    def _run_step(self, stage: Stage, step: Step, completed: _CompletedTasks) -> None:
        """Remove the step's outdated output, execute its pending tasks, and append them to `completed`."""
        workspace, tasks = self._workspace, self._planner.plan_tasks(step)
        pending_tasks = [task for task in tasks if task.is_pending]
        current_shards = {task.shard for task in tasks if not task.is_pending}
        records = self._planner.get_records(step.name)
        outdated_records = [record for shard, record in records.items() if shard not in current_shards]
        if tasks and not pending_tasks and not outdated_records:
            return
        # A table never mixes outdated and new shards. An unsharded step replaces its output on commit.
        delete_step_rows(workspace, step, keep=current_shards | ({None} if tasks else set()))
        if not tasks and (archive_path := archive_directory(workspace, step)):
            text = f"This model is now disabled. Its files have been moved to {archive_path}"
            self._reporter.log_message(stage.name, Message(text=text))
        if pending_tasks or outdated_records:
            invalidate_records(workspace, outdated_records)
            if pending_tasks:
                self._execute_and_commit(stage, step, pending_tasks, completed)
            self._planner = Planner(workspace)

    def _execute_and_commit(
        self, stage: Stage, step: Step, tasks: list[Task], completed: _CompletedTasks
    ) -> None:
        workspace, log = self._workspace, partial(self._reporter.log_message, stage.name)
        if corrupt_tasks := [task for task in tasks if task.staleness is Staleness.OUTPUT_CORRUPT]:
            suffix = f", and so are {len(corrupt_tasks) - 1} more" if len(corrupt_tasks) > 1 else ""
            text = f"{corrupt_tasks[0].describe_staleness()}{suffix}. That work is repeated."
            log(Message(text=text, is_warning=True))
        tasks_by_shard = {task.shard: task for task in tasks}
        permissions = self._pipeline.get_permissions(step)
        try:
            with (
                self._reporter.track_progress(stage.name, step.description) as progress,
                closing(
                    execute_tasks(workspace, stage.name, step, permissions, tasks, progress, log)
                ) as outputs,
            ):
                for output in outputs:
                    commit_output(workspace, step, output)
                    completed.append((tasks_by_shard[output.record.shard], output.record))
        finally:
            workspace.tables.delete_temporary_files()
        workspace.back_up_ledger()


def _count_rejects(completed: _CompletedTasks) -> int:
    return sum(record.row_counts.get(REJECTS.name, 0) for _, record in completed)


def _log_stage_run(
    workspace: Workspace,
    stage: Stage,
    outcome: str,
    started_at: datetime,
    seconds: float,
    completed: _CompletedTasks,
) -> None:
    planner = Planner(workspace)
    all_records = [record for step in stage.steps for record in planner.get_records(step.name).values()]
    settings = {key: value for step in stage.steps for key, value in planner.get_setting_values(step).items()}
    versions: dict[str, int | str] = {step.name: step.version for step in stage.steps}
    versions |= {name: version(name) for name in _LOGGED_PACKAGES}
    reject_count = _count_rejects(completed)
    row = {
        "stage": stage.name,
        "outcome": outcome,
        "fingerprint": compute_digest(sorted(compute_digest(record.inputs) for record in all_records)),
        "settings": json.dumps(settings),
        "versions": json.dumps(versions),
        "started": started_at,
        "seconds": seconds,
        "units": len(completed),
        "pages": sum({task.shard: task.page_count for task, _ in completed}.values()),
        "rows": sum(sum(record.row_counts.values()) for _, record in completed) - reject_count,
        "rejects": reject_count,
        "notes": [message.text for _, record in completed for message in record.messages],
    }
    workspace.tables.append_log_rows(STAGE_RUNS, [row])
