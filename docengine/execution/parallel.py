"""Run work in worker processes, so that a hang or a crash in native code fails only the page at fault."""

import os
import pickle
import sys
from collections.abc import Callable, Generator, Iterable, Iterator
from concurrent.futures import FIRST_COMPLETED, Future, wait
from contextlib import contextmanager
from contextvars import ContextVar
from functools import partial
from itertools import islice
from threading import Event, Thread
from typing import TYPE_CHECKING, Any

import cloudpickle

from docengine.errors import PageError, QuarantinedPageError, UserError
from docengine.execution import worker_main
from docengine.execution.pool import WorkerPool, get_cpu_count, get_worker_pool
from docengine.execution.quarantine import get_active_quarantine
from docengine.execution.worker_main import PageMarker, WorkerRequest, mark_page
from docengine.files import compute_digest
from docengine.structures.source_file import SourceFile

if TYPE_CHECKING:  # importing it loads NumPy, which would delay `start_workers`
    from docengine.structures.page import Page

_TIMEOUT_VARIABLE = "DOCENGINE_PAGE_SECONDS"
_DEFAULT_TIMEOUT_SECONDS = 120
_PIXELS_PER_EXTRA_TIMEOUT = 10_000_000
"""A broadsheet has the text of ten ordinary pages. A4 at 300 dpi has 8.7 million pixels."""
_BYTES_PER_EXTRA_TIMEOUT = 20_000_000
"""Listing a file's pages gets one page timeout, plus one more for each of these."""
_PENDING_TASKS_PER_CORE = 4
_is_isolation_disabled = ContextVar("is_isolation_disabled", default=False)


def start_workers(*preload_modules: str) -> None:
    """Start the workers without blocking. They import `preload_modules` while the caller continues."""
    get_worker_pool().start_workers(*preload_modules)


def parallel_map[Item, Result](
    function: Callable[[Item], Result], tasks: Iterable[Item]
) -> Generator[Result, None, None]:
    """Yield `function(task)` for each task, in order of completion.

    A task is retried if its worker exits, so `function` must be idempotent.
    """
    pool, pickled_function = get_worker_pool(), cloudpickle.dumps(function)
    quarantine = get_active_quarantine()

    def run_task(task: Item, cancel_event: Event) -> Result:
        quarantine_arguments = quarantine.directory, quarantine.step_name
        request = WorkerRequest(pickled_function, pickle.dumps(task), quarantine_arguments)
        return pool.run_task(request, cancel_event)

    return _map_in_threads(run_task, tasks, ordered=False)


def map_pages[Item, Result](
    function: Callable[[Item], Result],
    items: Iterable[Item],
    get_source: Callable[[Item], Any] = lambda item: item,
) -> Iterator[tuple[Item, Result | PageError]]:
    """Yield each item with `function(item)` or its `PageError`, in input order and with bounded prefetch.

    `get_source` returns the `Page` or `SourceFile` that an item reads.
    """
    pool, pickled_function = get_worker_pool(), cloudpickle.dumps(partial(_call_with_marker, function))

    def run_item(item: Item, cancel_event: Event) -> tuple[Item, Result | PageError]:
        try:
            marker = _create_marker(get_source(item))
            return item, _run_in_worker(pool, pickled_function, marker, item, cancel_event)
        except PageError as error:
            return item, error

    return _map_in_threads(run_item, items, ordered=True)


def run_isolated[Result](
    function: Callable[..., Result], source: "Page | SourceFile", *args: object
) -> Result:
    """Return `function(source, *args)`, computed in a worker. All arguments must be picklable.

    Raises `PageError` if the call crashes or times out, or if `source` is quarantined.
    """
    if _is_isolation_disabled.get():
        return function(source, *args)
    marker = _create_marker(source)
    if not worker_main.current_request.is_supervised:
        pickled_function = cloudpickle.dumps(partial(_call_with_marker, partial(_call_unpacked, function)))
        return _run_in_worker(get_worker_pool(), pickled_function, marker, (source, *args), Event())
    if error := get_active_quarantine().get_error(marker.key):
        raise error.with_traceback(None)
    with mark_page(marker):
        return function(source, *args)


@contextmanager
def disable_isolation() -> Iterator[None]:
    """Make `run_isolated` a direct call, for a host that opens the file itself and needs no subprocess."""
    token = _is_isolation_disabled.set(True)
    try:
        yield
    finally:
        _is_isolation_disabled.reset(token)


def _run_in_worker(
    pool: WorkerPool, pickled_function: bytes, marker: PageMarker, argument: object, cancel_event: Event
) -> Any:
    quarantine = get_active_quarantine()
    if error := quarantine.get_error(marker.key):
        raise error.with_traceback(None)
    try:
        if previous_error := worker_main.current_request.page_errors.get(marker.key):
            raise previous_error
        return pool.run_page(WorkerRequest(pickled_function, pickle.dumps((marker, argument))), cancel_event)
    except QuarantinedPageError as error:
        quarantine.add_page(marker.key, error)
        raise


def _call_with_marker[Item, Result](
    function: Callable[[Item], Result], marked_item: tuple[PageMarker, Item]
) -> Result:
    marker, item = marked_item
    with mark_page(marker):
        return function(item)


def _call_unpacked[Result](function: Callable[..., Result], args: tuple) -> Result:
    return function(*args)


def _create_marker(source: "Page | SourceFile") -> PageMarker:
    value = os.environ.get(_TIMEOUT_VARIABLE) or str(_DEFAULT_TIMEOUT_SECONDS)
    if not value.isdecimal() or not int(value):
        raise UserError(
            f"Invalid {_TIMEOUT_VARIABLE}={value!r}. Set it to a positive integer of seconds, such as 300."
        )
    if isinstance(source, SourceFile):
        return PageMarker(compute_digest(source), int(value) * (1 + source.size // _BYTES_PER_EXTRA_TIMEOUT))
    return PageMarker(
        source.page_id, int(value) * (1 + source.width * source.height // _PIXELS_PER_EXTRA_TIMEOUT)
    )


def _map_in_threads[Item, Result](
    function: Callable[[Item, Event], Result], tasks: Iterable[Item], ordered: bool
) -> Generator[Result, None, None]:
    """Run each pending task in a thread that waits on its worker. Closing cancels and joins them all."""
    cancel_event, remaining_tasks = Event(), iter(tasks)
    pending: list[Future] = []

    def resolve_future(future: Future, task: Item) -> None:
        try:
            future.set_result(function(task, cancel_event))
        except BaseException as error:
            future.set_exception(error)

    try:
        while True:
            for task in islice(remaining_tasks, _PENDING_TASKS_PER_CORE * get_cpu_count() - len(pending)):
                future: Future = Future()
                # Unlike an executor's thread, a daemon thread does not delay the exit after Ctrl-C.
                Thread(target=resolve_future, args=(future, task), daemon=True).start()
                pending.append(future)
            if not pending:
                return
            next_future = pending[0] if ordered else wait(pending, return_when=FIRST_COMPLETED).done.pop()
            result = next_future.result()
            pending.remove(next_future)
            yield result
    finally:
        cancel_event.set()
        if not sys.is_finalizing():  # daemon threads no longer run during interpreter shutdown
            wait(pending)
