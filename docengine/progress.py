"""Progress reporting for long-running functions."""

from collections.abc import Callable

ProgressCallback = Callable[[float], None]
"""Receives the completed fraction of the work, from 0 to 1."""


def ignore_progress(fraction: float) -> None:
    """Discard a progress update. This is the default `ProgressCallback`."""


def scale_progress(progress: ProgressCallback, start: float, end: float) -> ProgressCallback:
    """Return a callback for a subtask, which maps its fraction to the range `start` to `end`."""
    return lambda fraction: progress(start + fraction * (end - start))
