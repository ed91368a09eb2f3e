"""Run the command in its own process, forked from a server that has already done the slow imports."""

import ctypes
import multiprocessing
import os
import runpy
import signal
import sys
import time
import uuid
from contextlib import suppress
from pathlib import Path

import psutil

_CONTEXT = multiprocessing.get_context("forkserver")
_CONTEXT.set_forkserver_preload(["tests.support.preload"])
_TAG_VARIABLE = "RUN_UNDER_TEST"
"""Identifies a command's descendants, which inherit its environment."""


class ForkedCommand:
    """A running command, with its standard output and standard error merged in `output`."""

    def __init__(self, *arguments, env=None, namespace=None, cores=1):
        """Start the command, optionally inside `namespace`. Each extra core adds a worker's import time."""
        self._tag = uuid.uuid4().hex
        self._reader, writer = _CONTEXT.Pipe(duplex=False)
        environment = os.environ | (env or {}) | {_TAG_VARIABLE: self._tag, "LOKY_MAX_CPU_COUNT": str(cores)}
        arguments = list(map(str, arguments))
        self.process = _CONTEXT.Process(
            target=_run_child, args=(arguments, environment, writer, namespace and namespace.pid)
        )
        with writer:
            self.process.start()
        self._stream = open(self._reader.fileno(), closefd=False)  # noqa: SIM115
        self.output = ""

    def read_until(self, prefix):
        """Read up to a line that starts with `prefix`, and return whether there was one."""
        for line in self._stream:
            self.output += line
            if line.startswith(prefix):
                return True
        return False

    def wait(self):
        """Wait for the command, assert that it printed no traceback, and return its exit code."""
        self.output += self._stream.read()
        self.process.join()
        assert "Traceback" not in self.output, self.output
        return self.process.exitcode

    def list_descendants(self):
        """Return the command's live descendant processes, including orphaned ones."""
        descendants = []
        for process in psutil.process_iter():
            with suppress(psutil.Error):
                if process.pid != self.process.pid and process.environ().get(_TAG_VARIABLE) == self._tag:
                    descendants.append(process)
        return descendants


def run_cli_forked(*arguments, **options):
    """Run the command, assert that it succeeds, and return its merged output."""
    command = ForkedCommand(*arguments, **options)
    assert command.wait() == 0, command.output
    return command.output


def run_cli_forked_expecting_error(*arguments, **options):
    """Run the command, assert that it exits with code 1, and return its merged output."""
    command = ForkedCommand(*arguments, **options)
    assert command.wait() == 1, command.output
    return command.output


def wait_until(condition, timeout=120):
    """Poll `condition` until it is true, and fail after `timeout` seconds."""
    deadline = time.monotonic() + timeout
    while not condition():
        assert time.monotonic() < deadline, f"condition is still false after {timeout} s"
        time.sleep(0.02)


def _run_child(arguments, environment, output, namespace_pid):
    for kind in ("user", "mnt", "net") if namespace_pid else ():
        assert ctypes.CDLL(None).setns(os.open(f"/proc/{namespace_pid}/ns/{kind}", os.O_RDONLY), 0) == 0
    os.setsid()
    signal.signal(signal.SIGINT, signal.default_int_handler)  # a shell's background jobs inherit SIG_IGN
    os.environ.clear()
    os.environ.update(environment)
    os.dup2(output.fileno(), 1)
    os.dup2(output.fileno(), 2)
    output.close()
    sys.stdout = os.fdopen(1, "w", buffering=1, closefd=False)
    sys.path[:0] = filter(None, environment.get("PYTHONPATH", "").split(os.pathsep))
    for directory in map(Path, sys.path[:1]):  # emulate interpreter start-up
        if (directory / "sitecustomize.py").exists():
            runpy.run_path(directory / "sitecustomize.py")
    sys.argv = ["docengine", *arguments]

    from cli.main import main
    from tests.support import preload  # noqa: F401

    main()
