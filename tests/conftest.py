"""Fixtures shared by the whole test suite."""

import os
import pickle
import shutil
from pathlib import Path

import pytest
from filelock import FileLock

from docengine.errors import UserError
from docengine.synthesis.font_catalog import FontCatalog
from docengine.synthesis.sample_corpus import write_samples
from tests.support.cli import NO_DETECTORS, run_cli

# The hub's HTTP client passes this timeout to epoll, which overflows above 2**31 milliseconds.
if float(os.environ.get("HF_HUB_ETAG_TIMEOUT", 0)) > 2_000_000:
    os.environ["HF_HUB_ETAG_TIMEOUT"] = "2000000"


@pytest.fixture(scope="session")
def external_data():
    """The directory of the test data that is not in the repository. Skips the test if it is absent."""
    directory = Path(os.environ.get("DOCENGINE_TEST_DATA", Path(__file__).parents[2] / "shared"))
    if not (directory / "corpora").is_dir():
        pytest.skip(f"{directory}/corpora does not exist: set DOCENGINE_TEST_DATA to the test data directory")
    return directory


@pytest.fixture(scope="session")
def system_fonts():
    """The generator's fonts. Skips the test if they are not installed."""
    try:
        return FontCatalog.from_directory()
    except UserError as error:
        pytest.skip(str(error))


def build_once(tmp_path_factory, name, build):
    """Return `build(directory)` for a new directory, computed once for all pytest-xdist workers."""
    base = tmp_path_factory.getbasetemp()
    directory = (base.parent if "PYTEST_XDIST_WORKER" in os.environ else base) / name
    cache_path = directory.with_suffix(".pickle")
    with FileLock(directory.with_suffix(".lock")):
        if not cache_path.exists():
            cache_path.write_bytes(pickle.dumps(build(directory)))
    return pickle.loads(cache_path.read_bytes())


@pytest.fixture(scope="session")
def samples(tmp_path_factory):
    """A smaller version of the demo's synthetic corpus."""
    return build_once(
        tmp_path_factory, "samples", lambda directory: write_samples(directory, document_count=10)
    )


@pytest.fixture(scope="session")
def _completed_workspace_template(samples, tmp_path_factory):
    def run_pipeline(directory):
        inputs = ("--pages", samples.pages, "--labels", samples.labels, "--test", samples.test)
        run_cli("init", directory / "ws", *inputs, *NO_DETECTORS)
        run_cli("run", directory / "ws")
        return directory / "ws"

    return build_once(tmp_path_factory, "completed", run_pipeline)


@pytest.fixture
def completed_workspace(_completed_workspace_template, tmp_path):
    """A relocated copy of a workspace in which every stage has run, without detectors."""
    return shutil.copytree(_completed_workspace_template, tmp_path / "moved ws")
