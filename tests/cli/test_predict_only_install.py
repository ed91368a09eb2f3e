"""`predict` in an environment that has only the dependency group `predict`."""

import os
import subprocess
import sys
import tomllib
from importlib.metadata import distribution
from pathlib import Path

import pytest
from packaging.requirements import Requirement

from docengine.formats.registry import list_writable_formats
from tests.support.pages import write_pdf
from tests.support.small_corpus import write_scan

PROJECT_ROOT = Path(__file__).parents[2]
PROJECT = tomllib.loads((PROJECT_ROOT / "pyproject.toml").read_text())
SCRIPT = """
import sys
from cli.main import app, main

model, workspace, pages, output, *format_names = sys.argv[1:]
for name in format_names:
    arguments = ["predict", model, f"{pages}/a.pdf", "--format", name, "-o", f"{output}/{name}"]
    app(arguments, standalone_mode=False)
app(["predict", workspace, pages, "-o", f"{output}/out.jsonl"], standalone_mode=False)
import docengine.detectors.models.dense.onnx_detector as onnx_detector
onnx_detector.import_onnx_runtime()
sys.argv[1:] = ["sql", workspace, "from pages"]
main()
"""


@pytest.fixture(scope="module")
def distributions():
    """The installed distributions that the group requires, directly or not."""
    pending, result = list(PROJECT["dependency-groups"]["predict"]), {}
    while pending:
        requirement = Requirement(pending.pop())
        if not requirement.marker or requirement.marker.evaluate({"extra": ""}):
            package = distribution(requirement.name)
            pending += [] if package.name in result else package.requires or []
            result[package.name] = package
    return result


def test_group_is_a_small_subset_of_the_default_install(distributions):
    assert set(PROJECT["dependency-groups"]["predict"]) < set(PROJECT["project"]["dependencies"])
    assert "torch" not in distributions
    assert sum(file.size or 0 for package in distributions.values() for file in package.files) < 700e6


@pytest.mark.slow
def test_predict_writes_every_format(distributions, exported_model, _completed_workspace_template, tmp_path):
    (site_packages := tmp_path / "site-packages").mkdir()
    for package in (*distributions.values(), distribution("docengine")):
        for name in {file.parts[0] for file in package.files} - {"..", "__pycache__"}:
            if not (site_packages / name).exists():
                (site_packages / name).symlink_to(package.locate_file(name))
    write_pdf(tmp_path / "pages" / "a.pdf", "Some words on a page")
    write_scan(tmp_path / "pages" / "scan.png")
    format_names = [file_format.name for file_format in list_writable_formats()]
    arguments = [exported_model, _completed_workspace_template, tmp_path / "pages", tmp_path / "out"]
    # A virtual environment, unlike `python -S`, also restricts the worker processes.
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", tmp_path / "venv"], check=True)
    result = subprocess.run(
        [tmp_path / "venv" / "bin" / "python", "-c", SCRIPT, *arguments, *format_names],
        env=os.environ | {"PYTHONPATH": f"{PROJECT_ROOT}{os.pathsep}{site_packages}"},
        capture_output=True,
        text=True,
    )
    assert "Traceback" not in result.stderr and "pyarrow" in result.stderr.splitlines()[-1], result.stderr
    assert all(any((tmp_path / "out" / name).glob("[!.]*")) for name in format_names)
    assert "scan named" in (tmp_path / "out" / "out.jsonl").read_text()
