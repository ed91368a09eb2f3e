"""The parent's handle to a worker process. Unlike a library pool's workers, each can be killed separately."""

import fcntl
import os
import re
import signal
import subprocess
import sys
import time
from concurrent.futures import CancelledError
from contextlib import suppress
from dataclasses import dataclass
from itertools import cycle
from multiprocessing.connection import Pipe
from pathlib import Path
from threading import Event

from docengine.execution.worker_main import (
    FUNCTION_CACHE_SIZE,
    PageMarker,
    WorkerRequest,
    WorkerResponse,
    serve_requests,
)

# One single-threaded process per core is faster than libraries that each start one thread per core.
_SINGLE_THREAD_ENVIRONMENT = dict.fromkeys(
    ("OMP_NUM_THREADS", "OMP_THREAD_LIMIT", "OPENBLAS_NUM_THREADS", "OPENCV_FOR_THREADS_NUM"), "1"
)
_BOOTSTRAP_CODE = (
    f"import sys; from {serve_requests.__module__} import {serve_requests.__name__} as main; "
    "main(*sys.argv[1:])"
)
_POLL_INTERVAL_SECONDS = 0.1
_SAMPLES_PER_TIMEOUT = 20
_PACKAGE_DIRECTORY = Path(__file__).parents[1]
_PACKAGE_FRAME_PATTERN = re.compile(rf'"{re.escape(str(_PACKAGE_DIRECTORY))}/(.+)\.py", line \d+ in (\S+)')


class WatchdogTimer:
    """A timeout on the time that a process and its descendants spend computing or sleeping.

    Time spent waiting for a core or for disk I/O is excluded, as is a suspension of the whole program,
    so an overloaded machine does not cause timeouts.
    """

    def __init__(self, pid: int, timeout_seconds: float) -> None:
        self._pid, self._remaining_seconds = pid, timeout_seconds
        self._sample_interval = timeout_seconds / _SAMPLES_PER_TIMEOUT
        self._last_sample_time = time.monotonic()
        self._last_cpu_seconds: float | None = None

    def has_expired(self) -> bool:
        """Return whether the timeout has expired. Poll it often: a page of normal duration is not sampled."""
        if time.monotonic() - self._last_sample_time >= self._sample_interval:
            self._last_sample_time = time.monotonic()
            self._sample_processes()
        return self._remaining_seconds <= 0

    def _sample_processes(self) -> None:
        import psutil

        with suppress(psutil.Error):  # one of the processes has just exited
            processes = [worker := psutil.Process(self._pid), *worker.children(recursive=True)]
            cpu_seconds = sum(sum(process.cpu_times()[:4]) for process in processes)
            statuses = {process.status() for process in processes}
            if statuses.isdisjoint((psutil.STATUS_RUNNING, psutil.STATUS_DISK_SLEEP)):
                self._remaining_seconds -= self._sample_interval
            elif self._last_cpu_seconds is not None:
                self._remaining_seconds -= min(self._sample_interval, cpu_seconds - self._last_cpu_seconds)
            self._last_cpu_seconds = cpu_seconds


@dataclass
class WorkerExitError(Exception):
    """The exit of a worker process during a request. Its text completes "worker process ..."."""

    marker: PageMarker | None
    """The page that it was reading, if any."""
    return_code: int
    has_timed_out: bool
    function_name: str
    """The innermost docengine function on its stack, or "" if unknown."""

    @property
    def was_killed(self) -> bool:
        """Whether an external signal ended it, for example from the out-of-memory killer."""
        return not self.has_timed_out and -self.return_code in (signal.SIGKILL, signal.SIGTERM)

    def __str__(self) -> str:
        if self.marker and self.has_timed_out:
            outcome = f"timed out after {self.marker.timeout_seconds:.0f} s"
        elif self.was_killed:
            outcome = "was killed (possibly out of memory)"
        elif self.return_code < 0:
            outcome = f"crashed ({signal.strsignal(-self.return_code)})"
        else:
            outcome = f"crashed (exit status {self.return_code})"
        return f"{outcome} in {self.function_name}" if self.function_name else outcome


class Worker:
    """A worker process, which imports `preload_modules` while it waits for its first request."""

    def __init__(self, *preload_modules: str) -> None:
        self._connection, child_connection = Pipe()
        self._traceback_reader, traceback_writer = Pipe(duplex=False)
        liveness_reader, self._liveness_writer = Pipe(duplex=False)
        self._environment, self._working_directory = dict(os.environ), _get_working_directory()
        self._cached_functions = [b""] * FUNCTION_CACHE_SIZE
        self._cache_indices = cycle(range(FUNCTION_CACHE_SIZE))
        with child_connection, traceback_writer, liveness_reader:
            descriptors = [child_connection.fileno(), traceback_writer.fileno()]
            python_path = os.pathsep.join(map(str, sys.path))
            self._process = subprocess.Popen(
                [sys.executable, "-P", "-c", _BOOTSTRAP_CODE, *map(str, descriptors), *preload_modules],
                env=os.environ | _SINGLE_THREAD_ENVIRONMENT | {"PYTHONPATH": python_path},
                stdin=subprocess.DEVNULL,
                stdout=subprocess.DEVNULL,
                pass_fds=[*descriptors, liveness_reader.fileno()],
                process_group=0,  # Ctrl-C reaches only the parent, and a kill includes the worker's children
            )
            _kill_group_on_close(liveness_reader.fileno(), self._process.pid)

    @property
    def is_usable(self) -> bool:
        """Whether it is running with the current CUDA_VISIBLE_DEVICES, which a process cannot change."""
        variable = "CUDA_VISIBLE_DEVICES"
        return self._process.poll() is None and self._environment.get(variable) == os.environ.get(variable)

    def run_request(self, request: WorkerRequest, cancel_event: Event) -> WorkerResponse:
        """Send `request` and wait for the response.

        Raises `WorkerExitError` or `CancelledError`, after which the caller must call `stop`.
        """
        marker, watchdog, has_timed_out = None, None, False
        with suppress(EOFError, OSError):
            self._send_request(request)
            while not has_timed_out:
                if cancel_event.is_set():
                    raise CancelledError
                if self._connection.poll(_POLL_INTERVAL_SECONDS):
                    if isinstance(message := self._connection.recv(), WorkerResponse):
                        return message
                    marker = message
                    watchdog = marker and WatchdogTimer(self._process.pid, marker.timeout_seconds)
                else:
                    has_timed_out = bool(watchdog and watchdog.has_expired())
        if has_timed_out:
            self._process.send_signal(signal.SIGABRT)  # faulthandler then writes the traceback
        with suppress(subprocess.TimeoutExpired):
            self._process.wait(2)
        self._kill_group()  # its children may still be running
        raise WorkerExitError(
            marker, self._process.returncode or 0, has_timed_out, self._read_innermost_function()
        )

    def stop(self) -> None:
        """Kill the process and its children, and wait for it to exit."""
        if self._process.returncode is None:
            self._kill_group()
        self._liveness_writer.close()
        self._process.wait()

    def _kill_group(self) -> None:
        with suppress(ProcessLookupError, PermissionError):
            os.killpg(self._process.pid, signal.SIGKILL)

    def _send_request(self, request: WorkerRequest) -> None:
        # A function may hold a model, so the worker caches the last few and each is sent only once.
        if request.pickled_function in self._cached_functions:
            cache_index = self._cached_functions.index(request.pickled_function)
            request = request._replace(pickled_function=b"")
        else:
            cache_index = next(self._cache_indices)
            self._cached_functions[cache_index] = request.pickled_function
        previous_directory, self._working_directory = self._working_directory, _get_working_directory()
        new_directory = None if self._working_directory == previous_directory else self._working_directory
        self._connection.send((request, cache_index, new_directory, self._collect_environment_changes()))

    def _collect_environment_changes(self) -> dict[str, str | None]:
        """Return the variables that changed since the last call, with None for deleted ones."""
        previous_environment, self._environment = self._environment, dict(os.environ)
        changed_names = {name for name, _ in previous_environment.items() ^ self._environment.items()}
        return {
            name: self._environment.get(name) for name in changed_names - _SINGLE_THREAD_ENVIRONMENT.keys()
        }

    def _read_innermost_function(self) -> str:
        reader = self._traceback_reader
        traceback_bytes = os.read(reader.fileno(), 1 << 16) if reader.poll() else b""
        match = _PACKAGE_FRAME_PATTERN.search(traceback_bytes.decode(errors="replace"))
        return f"{match[1].replace('/', '.')}.{match[2]}" if match else ""


def _get_working_directory() -> str | None:
    with suppress(FileNotFoundError):
        return str(Path.cwd())
    return None


def _kill_group_on_close(pipe_fd: int, process_group: int) -> None:
    """Have the kernel signal `process_group` when the pipe's write end closes, however the parent exits."""
    fcntl.fcntl(pipe_fd, fcntl.F_SETOWN, -process_group)
    if sys.platform == "linux":
        fcntl.fcntl(pipe_fd, fcntl.F_SETSIG, signal.SIGKILL)
    fcntl.fcntl(pipe_fd, fcntl.F_SETFL, os.O_ASYNC)
