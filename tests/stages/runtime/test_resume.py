"""Incremental runs through the CLI: only the tasks whose inputs changed are executed again."""

import json
import os

import pytest

from docengine.workspace.workspace import Workspace
from tests.support.cli import (
    NO_DETECTORS,
    parse_completed_stages,
    query_rows,
    query_value,
    read_average_precision,
    read_stage_statuses,
    run_cli,
    run_cli_expecting_error,
    run_cli_in_process,
    write_edited_coco,
)
from tests.support.pages import write_coco, write_pdf

pytestmark = pytest.mark.slow


def query_last_page_counts(workspace):
    """Return the number of pages that each stage processed in its last execution."""
    return dict(query_rows(workspace, "select stage, arg_max(pages, started) from stage_runs group by 1"))


def test_status_and_run_stage_name_the_cause_of_staleness(completed_workspace):
    workspace = completed_workspace
    run_cli("run-stage", "ingest", workspace, "--set", "fuse.precision=0.6")
    statuses = read_stage_statuses(workspace)
    assert "stale" in statuses["fuse"] and "fuse.precision" in statuses["fuse"]
    assert "stale" in statuses["evaluate"] and "fuse" in statuses["evaluate"]
    message = run_cli_expecting_error("run-stage", "evaluate", workspace)
    assert "fuse.precision" in message and "--until evaluate" in message
    assert parse_completed_stages(run_cli("run", workspace)) == ["fuse", "train-student", "evaluate"]


def test_only_added_pages_are_processed(completed_workspace, tmp_path):
    workspace = completed_workspace
    ledger = Workspace.open(workspace).ledger
    model_records = ledger.get_records("local-model")
    pdf = write_pdf(tmp_path / "more" / "new.pdf", *(f"New page number {number}" for number in range(10)))
    run_cli("add", workspace, "--pages", pdf.parent)
    run_cli("run", workspace)
    page_counts = query_last_page_counts(workspace)
    assert [page_counts[stage] for stage in ("ocr", "llm-prior", "fuse")] == [10, 10, 10]
    assert model_records and ledger.get_records("local-model") == model_records
    assert query_value(workspace, "select count(*) from ocr_lines where text like 'New page number%'") == 10

    pdf.unlink()
    run_cli("run", workspace)
    for table in ("ocr_lines", "prior_regions", "fused_regions"):
        assert query_value(workspace, f"select count(*) from {table} anti join pages using (page_id)") == 0


def test_only_pages_with_new_llm_answers_are_fused_again(tmp_path):
    write_pdf(tmp_path / "pages" / "a.pdf", *(f"Page {number} of the old" for number in range(9)))
    names = [*(f"a.pdf#page={number}" for number in range(1, 10)), "b.pdf#page=1", "b.pdf#page=2"]
    answers = write_coco(tmp_path / "answers.json", {name: [[28, 38, 110, 16]] for name in names})
    workspace = tmp_path / "workspace"
    settings = ["--set=classes=text", f"--set=llm.answers={answers}", *NO_DETECTORS]
    run_cli_in_process("init", workspace, "--pages", tmp_path / "pages", *settings)
    run_cli_in_process("run", workspace, "--until", "fuse")
    write_pdf(tmp_path / "pages" / "b.pdf", "Page 1 of the new", "Page 2 of the new")
    run_cli_in_process("run", workspace, "--until", "fuse")
    page_counts = query_last_page_counts(workspace)
    assert (page_counts["llm-prior"], page_counts["fuse"]) == (2, 2)
    count_query = "select count(distinct page_id) from fused_regions"
    assert query_value(workspace, f"{count_query} where llm_id is not null") == 11

    write_edited_coco(answers, answers, lambda coco: coco["annotations"][-1].update(score=0.75))
    run_cli_in_process("run", workspace, "--until", "fuse")
    assert query_value(workspace, f"{count_query} where llm_score = 0.75") == 1


def test_changed_test_labels_affect_only_evaluation(completed_workspace, samples, tmp_path):
    coco = json.loads(samples.test.read_text())
    for annotation in coco["annotations"]:
        annotation["bbox"][2] /= 2
    (tmp_path / "distorted.json").write_text(json.dumps(coco))
    initial_ap = read_average_precision(completed_workspace, "fused")
    run_cli("add", completed_workspace, "--test", tmp_path / "distorted.json")
    ledger = Workspace.open(completed_workspace).ledger
    fusion_records = [ledger.get_records(step) for step in ("fusion-model", "fuse")]
    # `fuse` only copies the new labels to `regions`.
    assert parse_completed_stages(run_cli("run", completed_workspace)) == ["ingest", "fuse", "evaluate"]
    assert [ledger.get_records(step) for step in ("fusion-model", "fuse")] == fusion_records
    assert read_average_precision(completed_workspace, "fused") < initial_ap / 2


def test_scores_are_held_out_without_a_test_set(completed_workspace):
    result = run_cli("run", completed_workspace, "--set", "inputs.test=")
    assert "held-out" in result.stdout
    assert query_rows(completed_workspace, "select distinct split from metrics") == [("held-out",)]
    assert 20 < read_average_precision(completed_workspace, "local") < 99


def test_misspelled_setting_is_rejected_and_not_saved(completed_workspace):
    settings_path = completed_workspace / "docengine.toml"
    initial_text = settings_path.read_text()
    assert "fuse.method" in run_cli_expecting_error("run", completed_workspace, "--set", "fuse.methd=fixed")
    assert settings_path.read_text() == initial_text
    settings_path.write_text(initial_text.replace("[ocr]", "[ocr]\nlanguage = 'deu'"))
    message = run_cli_expecting_error("run", completed_workspace)
    assert "ocr.language" in message and "ocr.lang" in message.replace("ocr.language", "")


def test_newer_workspace_format_is_rejected(completed_workspace):
    (completed_workspace / "format.json").write_text('{"format": 99}')
    assert "format 99" in run_cli_expecting_error("status", completed_workspace)


def test_missing_language_error_gives_the_install_command(completed_workspace):
    message = run_cli_expecting_error("run", completed_workspace, "--set", "ocr.lang=xyz")
    assert "xyz" in message and "install" in message


def test_missing_tesseract_error_gives_the_install_command(completed_workspace):
    environment = os.environ | {"PATH": ""}
    message = run_cli_expecting_error("run-stage", "ocr", completed_workspace, "--force", env=environment)
    assert "Tesseract" in message and "install tesseract" in message
