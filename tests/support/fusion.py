"""Lets fusion use a detector that a test has trained for only a few steps."""

from contextlib import contextmanager
from unittest import mock


@contextmanager
def keep_weak_sources():
    """Neither drop a source for its low held-out AP, nor replace the default method by a single source."""
    with (
        mock.patch.multiple("docengine.fusion.source_weights", _MIN_AP=0, _MIN_FRACTION_OF_BEST_AP=0),
        mock.patch("docengine.fusion.method_selection._MIN_WIN_FRACTION", 1.01),
    ):
        yield
