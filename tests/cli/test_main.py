import subprocess
import sys
import tomllib
from importlib.util import find_spec
from pathlib import Path

import pytest

from cli.commands import predict
from tests.support.cli import run_cli


def test_version_option_prints_the_project_version():
    project = tomllib.loads((Path(__file__).parents[2] / "pyproject.toml").read_text())["project"]
    result = run_cli("--version")
    assert (result.stdout, result.stderr) == (f"docengine {project['version']}\n", "")


@pytest.mark.parametrize(
    ("module", "heavy_modules"),
    [
        ("cli.main", "numpy pydantic pyarrow lxml"),
        ("stages.pipeline", "torch mmdet litellm lightgbm scipy"),
    ],
)
def test_start_up_imports_no_heavy_modules(module, heavy_modules):
    script = f"import sys, {module}; print([name for name in {heavy_modules.split()} if name in sys.modules])"
    assert subprocess.run([sys.executable, "-c", script], capture_output=True, text=True).stdout == "[]\n"


def test_worker_preload_modules_exist():
    """A worker ignores an import error in a preload, so a wrong name would only slow down `predict`."""
    assert [name for name in predict._VISION_MODULES + predict._TEXT_MODULES if not find_spec(name)] == []
