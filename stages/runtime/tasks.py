"""Execution of one task in any process, and the commit or removal of its output."""

import os
import re
import shutil
import time
from collections.abc import Callable, Collection
from dataclasses import dataclass
from pathlib import Path

from docengine.files import compute_digest, compute_file_digest, remove_temporary_files
from docengine.progress import ProgressCallback, ignore_progress
from docengine.storage.integrity import delete_corrupt_checkpoints
from docengine.storage.ledger import FileChecksum, Message, TaskRecord
from docengine.storage.schemas import REJECTS
from docengine.storage.table_store import get_part_name
from docengine.workspace.workspace import QUARANTINE_DIRECTORY, Workspace
from stages.runtime.context import StepContext
from stages.runtime.definitions import Step
from stages.runtime.planner import Task

_STAGING_DIRECTORY = "unfinished"


@dataclass(frozen=True)
class TaskOutput:
    """A task's uncommitted output. Only the lock holder commits it, so an orphaned worker cannot."""

    record: TaskRecord
    table_files: dict[str, Path]
    """Temporary Parquet files, by table name."""
    staging_directory: Path


def execute_task(
    workspace: Workspace,
    stage_name: str,
    step: Step,
    task: Task,
    progress: ProgressCallback = ignore_progress,
    log: Callable[[Message], None] = lambda message: None,
) -> TaskOutput:
    """Run `step` for `task`, writing only to temporary files and a staging directory."""
    start_time = time.monotonic()
    staging_directory = workspace.root / _STAGING_DIRECTORY / step.name / compute_digest(task.inputs)
    if step.output_directory:
        _prepare_staging_directory(workspace, step, staging_directory, log)
    tables = (*step.tables, REJECTS)
    context = StepContext(
        workspace,
        stage_name=stage_name,
        step_name=step.name,
        shard=task.shard,
        output_tables=tables,
        output_directory=staging_directory,
        progress=progress,
        log=log,
    )
    with workspace.activate_quarantine(step.name) as quarantine:
        context.run_step(step.run)

    # Both map a final path to the current path. Only `result_files` contribute to the output digest.
    result_files: dict[Path, Path] = {}
    log_files: dict[Path, Path] = {}
    if not step.is_expensive:
        # Deleting a page's quarantine file then makes every task that skipped the page stale.
        paths = quarantine.encountered_records if task.shard is not None else quarantine.list_step_records()
        log_files = {path: path for path in paths}
    for table in tables:
        if table.name in context.table_files:
            final_path = workspace.tables.get_path(table, get_part_name(step.name, task.shard))
            (log_files if table.is_log else result_files)[final_path] = context.table_files[table.name]
    if step.output_directory:
        for path in sorted(filter(Path.is_file, staging_directory.rglob("*"))):
            result_files[workspace.root / step.output_directory / path.relative_to(staging_directory)] = path
    checksums = {
        final_path.relative_to(workspace.root).as_posix(): FileChecksum(
            compute_file_digest(path), path.stat().st_mtime_ns
        )
        for final_path, path in result_files.items()
    }
    record = TaskRecord(
        step=step.name,
        shard=task.shard,
        inputs=task.inputs,
        digest=compute_digest([checksum.digest for checksum in checksums.values()]),
        file_checksums=checksums,
        file_sizes={
            final_path.relative_to(workspace.root).as_posix(): path.stat().st_size
            for final_path, path in (result_files | log_files).items()
        },
        row_counts=context.row_counts,
        seconds=time.monotonic() - start_time,
        messages=context.messages,
        needs_retry=context.needs_retry,
        shard_digests=context.shard_digests,
    )
    return TaskOutput(record, context.table_files, staging_directory)


def commit_output(workspace: Workspace, step: Step, output: TaskOutput) -> None:
    """Replace the task's previous files with `output`, and save its ledger record."""
    for table in (*step.tables, REJECTS):
        path = workspace.tables.get_path(table, get_part_name(step.name, output.record.shard))
        if table.name in output.table_files:
            output.table_files[table.name].replace(path)
        else:
            path.unlink(missing_ok=True)
    if step.output_directory:
        _prepare_rename_target(workspace.root / step.output_directory)
    workspace.ledger.save_records(output.record)
    if step.output_directory:
        # Last, so that after an interruption at any point the next run finds a completed training.
        output.staging_directory.rename(workspace.root / step.output_directory)


def delete_staging_directories(workspace: Workspace, step: Step, keep: Path | None = None) -> None:
    """Delete the step's staging directories, except `keep`."""
    for directory in (workspace.root / _STAGING_DIRECTORY / step.name).glob("*"):
        if directory != keep:
            shutil.rmtree(directory)


def delete_step_rows(workspace: Workspace, step: Step, keep: Collection[int | None]) -> None:
    """Delete the step's Parquet files, except those of the shards in `keep`."""
    retained_names = {f"{get_part_name(step.name, shard)}.parquet" for shard in keep}
    name_pattern = re.compile(rf"{re.escape(step.name)}(-\d+)?\.parquet")
    for table in (*step.tables, REJECTS):
        directory = workspace.tables.directory / table.name
        for name in os.listdir(directory):  # noqa: PTH208 - faster than Path.iterdir for thousands of files
            if name_pattern.fullmatch(name) and name not in retained_names:
                (directory / name).unlink()


def invalidate_records(workspace: Workspace, records: Collection[TaskRecord]) -> None:
    """Delete `records` from the ledger and its backup.

    Pages that these shard tasks quarantined are released, since they may succeed with other settings.
    """
    workspace.ledger.delete_records(records)
    workspace.back_up_ledger()
    for record in records:
        for relative_path in record.file_sizes if record.shard is not None else ():
            if relative_path.startswith(f"{QUARANTINE_DIRECTORY}/") and relative_path.endswith(
                f".{record.step}"
            ):
                (workspace.root / relative_path).unlink(missing_ok=True)


def archive_directory(workspace: Workspace, step: Step) -> Path | None:
    """Remove a disabled step's output directory. An expensive step's is renamed, and its path returned."""
    delete_staging_directories(workspace, step)
    if step.output_directory is None or not (directory := workspace.root / step.output_directory).exists():
        return None
    if not step.is_expensive:
        shutil.rmtree(directory)
        return None
    archive_path = directory.with_name(f"{directory.name}-set-aside")
    _prepare_rename_target(archive_path)
    return directory.rename(archive_path)


def _prepare_staging_directory(
    workspace: Workspace, step: Step, directory: Path, log: Callable[[Message], None]
) -> None:
    """Create `directory`, or keep the intact files that an interrupted task with the same inputs left."""
    delete_staging_directories(workspace, step, keep=directory)
    directory.mkdir(parents=True, exist_ok=True)
    remove_temporary_files(directory, subdirectory_pattern="**")
    for path in delete_corrupt_checkpoints(directory):
        log(Message(text=f"{path} is corrupt, so its work is repeated.", is_warning=True))


def _prepare_rename_target(directory: Path) -> None:
    shutil.rmtree(directory, ignore_errors=True)
    directory.parent.mkdir(exist_ok=True)
