"""The fixtures of the detector tests, which the training tests also use."""

from tests.detectors.conftest import classes, example, small_dense, small_rtmdet, write_config  # noqa: F401
