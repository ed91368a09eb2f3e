"""Progress reporting: bars on a terminal, and periodic lines when standard error is redirected."""

import time
from collections.abc import Iterator
from contextlib import contextmanager

import rich.progress

from cli.console import format_duration, sanitize_text, stderr
from docengine.progress import ProgressCallback
from docengine.storage.ledger import Message

_LOG_INTERVAL_SECONDS = 30


class ConsoleReporter:
    """The implementation of the stage runner's `Reporter` protocol that prints to standard error."""

    @contextmanager
    def track_progress(self, stage: str, description: str) -> Iterator[ProgressCallback]:
        """Yield a callback that displays the completed fraction of the work."""
        title = f"{stage}: {description}"
        if not stderr.is_terminal:
            stderr.print(title)
            yield _create_progress_logger(title)
            return
        columns = (
            rich.progress.TextColumn("{task.description}"),
            rich.progress.BarColumn(),
            rich.progress.TaskProgressColumn(),
            rich.progress.TimeRemainingColumn(),
            rich.progress.TextColumn("left"),
        )
        display = rich.progress.Progress(*columns, console=stderr, transient=True, speed_estimate_period=120)
        with display:
            task_id = display.add_task(title, total=1)
            yield lambda fraction: display.update(task_id, completed=fraction)

    def log_message(self, stage: str, message: Message) -> None:
        """Print a stage's message, highlighted if it is a warning."""
        stderr.print(format_message(stage, message), style="bold yellow" if message.is_warning else None)

    def report_completion(self, stage: str, seconds: float, reject_count: int) -> None:
        """Print a stage's duration, and its number of rejects if there are any."""
        rejects = f"; {reject_count} skipped, listed in the table rejects" if reject_count else ""
        style = "yellow" if reject_count else "green"
        stderr.print(f"{stage}: done in {format_duration(seconds)}{rejects}", style=style)


def format_message(stage: str, message: Message) -> str:
    """Return a stage's message as a sanitized line."""
    return sanitize_text(f"{stage}: {'WARNING: ' if message.is_warning else ''}{message.text}")


def _create_progress_logger(title: str) -> ProgressCallback:
    start_time = last_log_time = time.monotonic()

    def log_progress(fraction: float) -> None:
        nonlocal last_log_time
        if 0 < fraction < 1 and time.monotonic() - last_log_time >= _LOG_INTERVAL_SECONDS:
            last_log_time = time.monotonic()
            remaining_seconds = (last_log_time - start_time) * (1 - fraction) / fraction
            stderr.print(f"{title}: {fraction:.0%}, about {format_duration(remaining_seconds)} left")

    return log_progress
