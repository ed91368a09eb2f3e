"""The main loop of a worker process, and the messages that it exchanges with its parent."""

import faulthandler
import importlib
import os
import pickle
import resource
import signal
import traceback
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from functools import lru_cache
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Any, NamedTuple

from docengine.errors import PageError
from docengine.execution.quarantine import PageQuarantine

FUNCTION_CACHE_SIZE = 4
_IDLE_TIMEOUT_SECONDS = 60
"""An idle worker then exits, which frees the models that it has loaded."""


class WorkerRequest(NamedTuple):
    """A function call for a worker to execute."""

    pickled_function: bytes
    pickled_argument: bytes
    quarantine_arguments: tuple[Path | None, str | None] = (None, None)
    """The arguments of the `PageQuarantine` that is active during the call."""
    is_supervised: bool = True
    """If true, the worker reads pages itself and its parent enforces their timeouts.
    If false, it delegates each page to a worker of its own."""
    page_errors: Mapping[str, PageError] = {}
    """By page key, the errors of pages that timed out in an earlier attempt."""


class PageMarker(NamedTuple):
    """A notification to the parent of which page is being read, and with what timeout."""

    key: str
    timeout_seconds: float


class WorkerResponse(NamedTuple):
    """The return value of a request, or the exception that it raised."""

    result: Any = None
    error: Exception | None = None


current_request = WorkerRequest(b"", b"", is_supervised=False)
"""The request that this process is serving. Outside a worker it keeps this initial value."""
_parent_connection: Connection
_current_marker: PageMarker | None = None


@contextmanager
def mark_page(marker: PageMarker) -> Iterator[None]:
    """Attribute a crash or timeout within the block to the page of `marker`. Nested markers are ignored."""
    global _current_marker
    if _current_marker:
        yield
        return
    _parent_connection.send(_current_marker := marker)
    try:
        yield
    finally:
        _parent_connection.send(_current_marker := None)


def serve_requests(connection_fd: str, traceback_fd: str, *preload_modules: str) -> None:
    """Serve the parent's requests until it disconnects or the idle timeout expires."""
    global _parent_connection, current_request
    # Outside Linux, SIGIO is the only signal that the kernel can send when the parent exits.
    signal.signal(signal.SIGIO, lambda *_: os.killpg(0, signal.SIGKILL))
    # A core file would contain the secrets in the environment.
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    faulthandler.enable(int(traceback_fd), all_threads=False)
    for module in preload_modules:
        with suppress(Exception):  # the task that imports the module will report the error
            importlib.import_module(module)
    _parent_connection, cached_functions = Connection(int(connection_fd)), [b""] * FUNCTION_CACHE_SIZE
    with suppress(EOFError, ConnectionError):
        while _parent_connection.poll(_IDLE_TIMEOUT_SECONDS):
            request, cache_index, working_directory, environment_changes = _parent_connection.recv()
            cached_functions[cache_index] = request.pickled_function or cached_functions[cache_index]
            current_request = request._replace(pickled_function=cached_functions[cache_index])
            _parent_connection.send_bytes(
                _execute_request(current_request, working_directory, environment_changes)
            )


def _execute_request(
    request: WorkerRequest, working_directory: str | None, environment_changes: Mapping[str, str | None]
) -> bytes:
    """Execute `request` and return its pickled `WorkerResponse`."""
    try:
        for name, value in environment_changes.items():
            if value is None:
                os.environ.pop(name, None)
            else:
                os.environ[name] = value
        if working_directory:
            os.chdir(working_directory)
        with PageQuarantine(*request.quarantine_arguments).activate():
            function = _load_function(request.pickled_function)
            return pickle.dumps(WorkerResponse(function(pickle.loads(request.pickled_argument))))
    except Exception as error:
        traceback_text = traceback.format_exc()
        try:
            error.add_note(f"In a worker process:\n{traceback_text}")
            pickle.loads(response := pickle.dumps(WorkerResponse(error=error)))
        except Exception:  # the error does not survive pickling
            return pickle.dumps(WorkerResponse(error=RuntimeError(traceback_text)))
        return response


@lru_cache(FUNCTION_CACHE_SIZE)
def _load_function(pickled_function: bytes) -> Callable[[Any], Any]:
    return pickle.loads(pickled_function)
