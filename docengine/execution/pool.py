"""A pool of one worker process per core, with the retry policy for workers that exit."""

import atexit
import os
from collections.abc import Iterator
from concurrent.futures import CancelledError
from contextlib import contextmanager
from functools import cache
from threading import Event, Lock, Semaphore
from typing import Any

from docengine.errors import QuarantinedPageError, UserError, WorkerKilledPageError
from docengine.execution.worker import Worker, WorkerExitError
from docengine.execution.worker_main import WorkerRequest

_MAX_ATTEMPTS = 3


@cache
def get_cpu_count() -> int:
    """Return the number of cores that CPU affinity, the cgroup quota and LOKY_MAX_CPU_COUNT allow."""
    import loky  # `os.process_cpu_count` ignores a container's quota

    return loky.cpu_count()


class WorkerPool:
    """A thread-safe pool of worker processes, started on demand."""

    def __init__(self) -> None:
        self._idle_workers: list[Worker] = []
        self._free_slots = Semaphore(get_cpu_count())
        self._slot_lock, self._idle_workers_lock = Lock(), Lock()
        atexit.register(self._stop_idle_workers)

    def start_workers(self, *preload_modules: str) -> None:
        """Start workers until there is an idle one per core."""
        start_count = get_cpu_count() - len(self._idle_workers)
        self._idle_workers += [Worker(*preload_modules) for _ in range(start_count)]

    def run_page(self, request: WorkerRequest, cancel_event: Event) -> Any:
        """Run a request that reads one page, and return its result.

        Raises `QuarantinedPageError` after one timeout or two crashes. An external kill may have another
        cause than the page, so repeated kills raise the transient `WorkerKilledPageError`.
        """
        exit_errors: list[WorkerExitError] = []
        while True:
            try:
                return self._run_request(request, exit_errors, cancel_event)
            except WorkerExitError as exit_error:
                exit_errors.append(exit_error)
                crash_count = sum(bool(error.marker) and not error.was_killed for error in exit_errors)
                if exit_error.has_timed_out or crash_count > 1:
                    raise _build_quarantine_error(exit_error) from None
                if len(exit_errors) >= _MAX_ATTEMPTS and not exit_error.marker:
                    raise _build_retry_limit_error(exit_error) from None
                if len(exit_errors) >= _MAX_ATTEMPTS:
                    raise WorkerKilledPageError(f"worker process {exit_error}") from None

    def run_task(self, request: WorkerRequest, cancel_event: Event) -> Any:
        """Run a request that may read many pages, and return its result.

        If the worker exits, the task restarts with its pages delegated to a further process, so that
        faulty pages cause at most one restart.
        """
        exit_errors: list[WorkerExitError] = []
        while True:
            try:
                return self._run_request(request, exit_errors, cancel_event)
            except WorkerExitError as exit_error:
                exit_errors.append(exit_error)
                if len(exit_errors) >= _MAX_ATTEMPTS:
                    raise _build_retry_limit_error(exit_error) from None
                request = request._replace(is_supervised=False)
                if exit_error.marker and exit_error.has_timed_out:
                    page_errors = {exit_error.marker.key: _build_quarantine_error(exit_error)}
                    request = request._replace(page_errors=page_errors)

    def _run_request(
        self, request: WorkerRequest, exit_errors: list[WorkerExitError], cancel_event: Event
    ) -> Any:
        with self._reserve_slots(exclusive=any(error.was_killed for error in exit_errors)):
            if cancel_event.is_set():
                raise CancelledError
            worker = self._acquire_worker()
            try:
                response = worker.run_request(request, cancel_event)
            except BaseException:
                worker.stop()
                raise
            self._idle_workers.append(worker)
        if response.error:
            raise response.error
        return response.result

    @contextmanager
    def _reserve_slots(self, exclusive: bool) -> Iterator[None]:
        """Reserve one slot, or all if `exclusive`, so that the request can use all of the memory."""
        reserved_count = 0
        try:
            with self._slot_lock:
                while reserved_count < (get_cpu_count() if exclusive else 1):
                    reserved_count += self._free_slots.acquire()
            if exclusive:
                self._stop_idle_workers()
            yield
        finally:
            if reserved_count:
                self._free_slots.release(reserved_count)

    def _acquire_worker(self) -> Worker:
        with self._idle_workers_lock:
            while self._idle_workers:
                if (worker := self._idle_workers.pop()).is_usable:
                    return worker
                worker.stop()
        return Worker()

    def _stop_idle_workers(self) -> None:
        with self._idle_workers_lock:
            while self._idle_workers:
                self._idle_workers.pop().stop()


def get_worker_pool() -> WorkerPool:
    """Return this process's pool. A forked process gets a new one."""
    return _get_pool_for_pid(os.getpid())


@cache
def _get_pool_for_pid(pid: int) -> WorkerPool:
    return WorkerPool()


def _build_quarantine_error(exit_error: WorkerExitError) -> QuarantinedPageError:
    return QuarantinedPageError(f"worker process {exit_error}")


def _build_retry_limit_error(exit_error: WorkerExitError) -> UserError:
    return UserError(
        f"A task failed in {_MAX_ATTEMPTS} attempts: the last worker process {exit_error}. "
        "Completed work is saved. If memory is low, free some or set LOKY_MAX_CPU_COUNT to use fewer "
        "workers, then run again."
    )
