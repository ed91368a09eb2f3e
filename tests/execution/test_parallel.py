"""Process isolation, tested on stub files whose names select a fault."""

import ctypes
import os
import signal
import sys
import time
from contextlib import ExitStack, suppress
from itertools import count, islice
from pathlib import Path
from subprocess import DEVNULL, Popen

import psutil
import pytest

from docengine.errors import InaccessiblePageError, PageError, QuarantinedPageError, UserError
from docengine.execution.parallel import map_pages, parallel_map, run_isolated
from docengine.execution.pool import get_cpu_count
from docengine.execution.quarantine import PageQuarantine
from docengine.execution.worker import WatchdogTimer
from docengine.structures.source_file import SourceFile
from tests.support.forked_cli import wait_until


@pytest.fixture
def read_file(monkeypatch):
    """A function that appends one byte to a file per call, then fails as the file's name specifies."""
    monkeypatch.setenv("DOCENGINE_PAGE_SECONDS", "1")

    def read_file(file):
        with Path(file.path).open("a") as call_log:
            is_first_call = not call_log.tell()
            call_log.write("x")
        if file.name == "crash" or (file.name == "crash_once" and is_first_call):
            ctypes.string_at(0)
        if file.name == "kill" or (file.name == "kill_once" and is_first_call):
            os.kill(os.getpid(), signal.SIGKILL)
        if file.name == "hang":
            ctypes.PyDLL(None).sleep(600)  # holds the GIL
        if file.name == "subprocess_hang":
            child = Popen(["sleep", "600"])
            Path(f"{file.path}.pid").write_text(str(child.pid))
            child.wait()
        while file.name == "busy_loop":
            pass
        if file.name == "corrupt":
            raise PageError("corrupt")
        return file.name

    return read_file


def make_source_files(directory, *names):
    return [SourceFile(name, str(directory / name), 0, 0) for name in names]


def count_calls(directory):
    return {path.name: path.stat().st_size for path in directory.iterdir() if path.is_file()}


@pytest.mark.slow
def test_each_fault_fails_only_its_page_and_reports_its_cause(read_file, tmp_path):
    names = ["a", "crash", "crash_once", "hang", "busy_loop", "kill", "kill_once", "corrupt", "z"]
    results = {
        file.name: result for file, result in map_pages(read_file, make_source_files(tmp_path, *names))
    }
    assert list(results) == names
    successes = [result for result in results.values() if isinstance(result, str)]
    assert successes == ["a", "crash_once", "kill_once", "z"]
    assert {type(results[name]) for name in ("crash", "hang", "busy_loop")} == {QuarantinedPageError}
    assert "Segmentation fault" in str(results["crash"])
    assert " 1 s" in str(results["hang"]) and " 1 s" in str(results["busy_loop"])
    assert "memory" in str(results["kill"]) and isinstance(results["kill"], InaccessiblePageError)
    assert not isinstance(results["corrupt"], QuarantinedPageError)
    assert [count_calls(tmp_path)[name] for name in ("a", "hang", "busy_loop", "corrupt", "z")] == [1] * 5


def test_hanging_subprocess_is_killed_with_its_worker(read_file, tmp_path):
    with pytest.raises(QuarantinedPageError, match=" 1 s"):
        run_isolated(read_file, *make_source_files(tmp_path, "subprocess_hang"))
    with suppress(psutil.NoSuchProcess):
        child = psutil.Process(int((tmp_path / "subprocess_hang.pid").read_text()))
        wait_until(lambda: child.status() == psutil.STATUS_ZOMBIE, timeout=20)


@pytest.mark.slow
def test_shard_is_retried_once_and_its_faulty_pages_are_quarantined(read_file, tmp_path):
    def read_shard(shard):
        results = []
        for file in shard:
            try:
                results.append(run_isolated(read_file, file))
            except PageError:
                results.append(None)
        return results

    shard = make_source_files(tmp_path, "a", "hang", "b", "crash", "c")
    for _ in range(2):
        with PageQuarantine(tmp_path / "quarantine", "step").activate():
            assert list(parallel_map(read_shard, [shard])) == [["a", None, "b", None, "c"]]
            assert read_shard(shard[-1:]) == ["c"]
    with PageQuarantine(tmp_path / "quarantine").activate():
        assert read_shard(shard) == ["a", None, "b", None, "c"]
    assert count_calls(tmp_path) == {"a": 4, "hang": 1, "b": 3, "crash": 2, "c": 5}


@pytest.mark.skipif(sys.platform != "linux", reason="needs os.sched_setaffinity")
def test_waiting_for_core_does_not_count_toward_timeout():
    with ExitStack() as stack:
        processes = [stack.enter_context(Popen(["yes"], stdout=DEVNULL)) for _ in range(8)]
        for process in processes:
            stack.callback(process.kill)
            os.sched_setaffinity(process.pid, {min(os.sched_getaffinity(0))})
        watchdog, deadline = WatchdogTimer(processes[0].pid, timeout_seconds=0.4), time.monotonic() + 1
        while time.monotonic() < deadline:
            assert not watchdog.has_expired()
            time.sleep(0.01)


def test_map_pages_prefetch_is_bounded():
    numbers = count()
    infinite_files = (SourceFile(str(number), "", 0, 0) for number in numbers)
    results = islice(map_pages(lambda file: int(file.name), infinite_files), 50)
    assert [result for _, result in results] == list(range(50))
    assert next(numbers) <= 50 + 4 * get_cpu_count()


def test_errors_not_caused_by_page_are_raised(tmp_path):
    with pytest.raises(ZeroDivisionError):
        list(map_pages(lambda file: 1 / file.size, make_source_files(tmp_path, "a")))
    with pytest.raises(UserError, match=r"killed.*LOKY_MAX_CPU_COUNT"):
        list(parallel_map(lambda _: os.kill(os.getpid(), signal.SIGKILL), [0]))
