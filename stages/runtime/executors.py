"""Dispatch of a step's tasks to this process, to worker processes, or to a Ray cluster."""

from collections.abc import Callable, Generator, Sequence
from contextlib import closing
from functools import partial

from docengine.detectors.device import resolve_device_type
from docengine.execution.parallel import parallel_map
from docengine.execution.pool import get_cpu_count
from docengine.progress import ProgressCallback, scale_progress
from docengine.storage.ledger import Message
from docengine.workspace.permissions import ReadPermissions
from docengine.workspace.workspace import Workspace
from stages.runtime.definitions import Step
from stages.runtime.planner import Task
from stages.runtime.tasks import TaskOutput, execute_task

_MAX_WORKER_WARNINGS = 20
_MIN_PAGES_FOR_DETECTOR_WORKERS = 400
"""With fewer pages, workers spend more time importing MMDetection than they save."""
_BYTES_PER_DETECTOR_WORKER = 1.5e9


def execute_tasks(
    workspace: Workspace,
    stage_name: str,
    step: Step,
    permissions: ReadPermissions,
    tasks: Sequence[Task],
    progress: ProgressCallback,
    log: Callable[[Message], None],
) -> Generator[TaskOutput, None, None]:
    """Execute `tasks` with reads limited to `permissions`, and yield each output when it is complete."""
    execute = partial(execute_task, workspace.restrict_reads(permissions), stage_name, step)
    cluster, device = None, workspace.settings.device
    if (address := workspace.settings.executor) != "local":
        from docengine.execution.ray_executor import connect_ray_executor

        # Connect for every step, so that an invalid address is reported before a long training.
        page_paths = [workspace.resolve_path(path) for path in workspace.settings.inputs.pages]
        cluster = connect_ray_executor(
            address, workspace.root, page_paths, lambda text: log(Message(text=text))
        )
    if cluster and step.scope == "shard":
        outputs = cluster.map_tasks(execute, tasks, prefers_gpu=step.runs_detector and device != "cpu")
    elif len(tasks) > 1 and (
        step.is_parallel or (step.runs_detector and _should_detect_in_workers(tasks, device))
    ):
        outputs = parallel_map(execute, tasks)
    else:
        for index, task in enumerate(tasks):
            yield execute(task, scale_progress(progress, index / len(tasks), (index + 1) / len(tasks)), log)
        return
    warning_count = 0
    with closing(outputs):
        for completed_count, output in enumerate(outputs, start=1):
            # A worker cannot print, so its warnings are shown when its task is complete.
            for message in output.record.messages:
                warning_count += message.is_warning
                if message.is_warning and warning_count <= _MAX_WORKER_WARNINGS:
                    log(message)
            yield output
            progress(completed_count / len(tasks))
    if warning_count > _MAX_WORKER_WARNINGS:
        text = f"{warning_count - _MAX_WORKER_WARNINGS} more warnings are in the column stage_runs.notes."
        log(Message(text=text, is_warning=True))


def _should_detect_in_workers(tasks: Sequence[Task], device: str) -> bool:
    """Return whether CPU inference is faster in worker processes, and they fit in memory.

    One process alternates between rendering and inference, and a small network uses few threads.
    """
    cpu_count = get_cpu_count()
    if cpu_count == 1 or sum(task.page_count for task in tasks) < _MIN_PAGES_FOR_DETECTOR_WORKERS:
        return False
    import psutil

    required_bytes = _BYTES_PER_DETECTOR_WORKER * cpu_count
    return resolve_device_type(device) == "cpu" and psutil.virtual_memory().available > required_bytes
