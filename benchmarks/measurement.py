"""Measure the time and memory of a docengine command, including its worker processes."""

import os
import signal
import subprocess
import sys
import tempfile
import time
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import psutil

_POLL_INTERVAL_SECONDS = 0.1


@dataclass(frozen=True)
class Measurement:
    """The resource usage and the output of one command."""

    seconds: float
    cpu_seconds: float
    peak_bytes: int
    """Resident memory summed over the processes, so shared libraries count once per process."""
    output: str

    def format_cells(self) -> list[str]:
        """Return seconds, CPU seconds and peak megabytes as table cells."""
        return [f"{self.seconds:.1f}", f"{self.cpu_seconds:.1f}", f"{self.peak_bytes / 1e6:,.0f}"]


def measure_command(*arguments: object, stop_at: str | None = None) -> Measurement:
    """Run the docengine CLI and measure it. Kill it as soon as its output contains `stop_at`."""
    return measure_process([Path(sys.executable).with_name("docengine"), *arguments], stop_at)


def measure_process(arguments: Sequence[object], stop_at: str | None = None) -> Measurement:
    """Like `measure_command`, for any program and its `arguments`."""
    command = list(map(str, arguments))
    with tempfile.NamedTemporaryFile() as log:
        started, cpu_seconds_by_pid, peak_bytes = time.perf_counter(), {}, 0
        process = subprocess.Popen(command, stdout=log, stderr=log, start_new_session=True)
        root, output = psutil.Process(process.pid), Path(log.name)
        try:
            while process.poll() is None and not (stop_at and stop_at in output.read_text()):
                resident_bytes = 0
                with suppress(psutil.Error):
                    for member in [root, *root.children(recursive=True)]:
                        resident_bytes += member.memory_info().rss
                        # Tesseract processes exit between polls, so count them through their parents.
                        times = member.cpu_times()
                        if member == root or member.ppid() == root.pid:
                            cpu_seconds_by_pid[member.pid] = sum(times[: 2 if member == root else 4])
                peak_bytes = max(peak_bytes, resident_bytes)
                with suppress(subprocess.TimeoutExpired):
                    process.wait(_POLL_INTERVAL_SECONDS)
            seconds = time.perf_counter() - started
        finally:
            if process.poll() is None:
                os.killpg(process.pid, signal.SIGKILL)
        if process.wait() not in (0, -signal.SIGKILL) or (stop_at or "") not in output.read_text():
            raise RuntimeError(f"{command} failed:\n{output.read_text()}")
        return Measurement(seconds, sum(cpu_seconds_by_pid.values()), peak_bytes, output.read_text())
