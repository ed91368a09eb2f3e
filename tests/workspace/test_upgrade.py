"""Compatibility with earlier releases. Each archive holds a workspace, its export, and its predictions."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest

from docengine.workspace.workspace import Workspace
from tests.support.cli import parse_completed_stages, query_rows, run_cli_in_process
from tests.support.llm_server import LlmServer, build_line_labelling_script
from tests.support.predictions import run_predict_command

pytestmark = pytest.mark.slow

ARCHIVES = sorted(Path(__file__).with_name("released").iterdir())
PRESERVED_TABLES = ("labels", "ocr_lines")


@pytest.fixture(params=ARCHIVES, ids=lambda path: path.name)
def release_directory(request, tmp_path):
    shutil.unpack_archive(request.param, tmp_path / "released", filter="data")
    return tmp_path / "released"


@pytest.fixture(autouse=True)
def llm_server(monkeypatch):
    """The server of the released workspace's `llm.model`. Its address is not part of the cache key."""
    with LlmServer(build_line_labelling_script("paragraph")) as server:
        monkeypatch.setenv("OPENAI_BASE_URL", server.url)
        monkeypatch.setenv("OPENAI_API_KEY", "sk-test-0123456789abcdefghij")
        yield server


@pytest.fixture
def workspace_0_2_0(tmp_path):
    shutil.unpack_archive(ARCHIVES[0].with_name("0.2.0.tar.xz"), tmp_path, filter="data")
    return tmp_path / "ws"


def get_accepted_regions(coco):
    """Return a sorted (region_count, 6) array of top, category id and COCO box."""
    annotations = [entry for entry in coco["annotations"] if entry["accepted"]]
    assert annotations
    return np.array(sorted((entry["bbox"][1], entry["category_id"], *entry["bbox"]) for entry in annotations))


def test_released_workspace_is_readable_and_keeps_its_teacher(release_directory, llm_server):
    workspace = release_directory / "ws"

    def read_outputs():
        weights = {path: path.read_bytes() for path in workspace.glob("models/teacher/**/*.safetensors")}
        return weights, [
            query_rows(workspace, f"select * from {table} order by all") for table in PRESERVED_TABLES
        ]

    def read_training_records():
        return Workspace.open(workspace).ledger.get_records("teacher")

    initial_outputs, training_records = read_outputs(), read_training_records()
    assert all(initial_outputs[1]) and initial_outputs[0]
    page_count = len(list((workspace / "pages").iterdir()))
    assert str(page_count) in run_cli_in_process("sql", workspace, "select count(*) from pages").stdout
    assert "pseudo_labels" in run_cli_in_process("status", workspace).stdout
    run_cli_in_process("run", workspace)
    assert read_training_records() == training_records
    assert read_outputs() == initial_outputs
    assert query_rows(workspace, "select slants from ink") and not llm_server.requests
    assert not parse_completed_stages(run_cli_in_process("run", workspace))


def test_0_2_0_llm_cache_answers_every_request(workspace_0_2_0, llm_server):
    query = "select * from prior_regions where source = 'llm' order by all"
    expected = query_rows(workspace_0_2_0, query)
    assert expected
    result = run_cli_in_process("run", workspace_0_2_0, "--until", "llm-prior", "--set", "llm.max_usd=4")
    assert "llm-prior" in parse_completed_stages(result)
    assert not llm_server.requests
    assert query_rows(workspace_0_2_0, query) == expected


@pytest.mark.parametrize(("mode", "options"), [("predict", []), ("vision-only", ["--vision-only"])])
def test_released_model_and_its_onnx_export_predict_the_same_regions(
    release_directory, tmp_path, mode, options
):
    expected = get_accepted_regions(json.loads((release_directory / f"{mode}.json").read_text()))
    run_cli_in_process("export", release_directory / "model", "--format", "onnx", "-o", tmp_path / "onnx")
    for model in (release_directory / "model", release_directory / "ws", tmp_path / "onnx"):
        predictions = run_predict_command(model, release_directory / "ws/pages/06.pdf", tmp_path, *options)
        assert get_accepted_regions(predictions) == pytest.approx(expected, abs=0.9)


def test_new_setting_makes_nothing_stale_until_it_is_changed(completed_workspace):
    ledger = Workspace.open(completed_workspace).ledger
    (record,) = ledger.get_records("fusion-model").values()
    del record.inputs["fuse.precision"]
    ledger.save_records(record)
    assert "fuse" not in parse_completed_stages(run_cli_in_process("run", completed_workspace))
    run_cli_in_process("run", completed_workspace, "--until", "ingest", "--set", "fuse.precision=0.5")
    assert "fuse.precision" in run_cli_in_process("status", completed_workspace).stdout
