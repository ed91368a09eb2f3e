"""End-to-end smoke test: run every stage on the demo's pages, with real Tesseract and MMDetection."""

import json
import re
import shlex
import shutil

import numpy as np
import pytest

from tests.support.cli import (
    parse_completed_stages,
    query_rows,
    query_value,
    read_average_precision,
    run_cli,
    run_cli_expecting_error,
    run_cli_in_process,
)
from tests.support.fusion import keep_weak_sources

# The `demo` fixture trains two detectors, which exceeds the default timeout on a loaded CPU.
pytestmark = [pytest.mark.slow, pytest.mark.timeout(900)]

STAGES = ["ingest", "ocr", "llm-prior", "train-teacher", "teacher-infer", "fuse", "train-student", "evaluate"]
METHODS = ("ranked", "fixed", "inverse-variance", "gated")
SMALL_INPUT_OPTIONS = '{"page_input.long_side" = 320}'


@pytest.fixture(scope="module")
def demo(tmp_path_factory):
    root = tmp_path_factory.mktemp("demo") / "demo"
    options = [f"--set={role}.options={SMALL_INPUT_OPTIONS}" for role in ("teacher", "student")]
    with keep_weak_sources():
        return root, run_cli_in_process(
            "demo", root, *options, "--set=teacher.steps=180", "--set=student.steps=40"
        )


@pytest.fixture
def demo_copy(demo, tmp_path):
    return shutil.copytree(demo[0], tmp_path / "copy")


def test_every_stage_runs_and_the_models_learn(demo):
    root, result = demo
    assert parse_completed_stages(result) == STAGES
    assert "AP on the test pages" in result.stdout
    assert min(read_average_precision(root, "teacher"), read_average_precision(root, "student")) > 5
    assert read_average_precision(root, "fused") > 60
    assert query_rows(root, "select distinct engine from ocr_lines order by 1") == [("pdf",), ("tesseract",)]
    for table in ("teacher_regions", "prior_regions", "fused_regions"):
        assert query_value(root, f"select count(*) from pages anti join {table} using (page_id)") == 0


def test_suggested_commands_succeed(demo):
    root, result = demo
    region_id = query_value(root, "select min(region_id) from pseudo_labels")
    commands = [
        line for line in result.stdout.splitlines() if line.startswith("  docengine") and str(root) in line
    ]
    outputs = [run_cli(*shlex.split(line.replace("REGION_ID", region_id))[1:]).stdout for line in commands]
    assert len(outputs) == 7 and all(outputs[:-1])
    assert json.loads((root / "predicted.json").read_text())["annotations"]


def test_fused_rows_are_consistent_with_their_parents_and_terms(demo):
    root, _ = demo
    inconsistent_rows_query = """select count(*) from fused_regions
        where coalesce(teacher_id, local_id) is null or reason = ''
        or abs(coalesce(teacher_weight, 0) + coalesce(local_weight, 0) - 1) > 1e-6
        or abs(1 / (1 + exp(-list_sum([term.value * term.weight for term in terms]))) - raw_score) > 1e-4
        or (accepted and probability < threshold) or accepted != (weight > 0) or x1 <= x0 or y1 <= y0"""
    assert query_value(root, inconsistent_rows_query) == 0
    for parent, table in (("teacher", "teacher_regions"), ("local", "prior_regions")):
        condition = f"p.region_id = f.{parent}_id and p.score = f.{parent}_score and p.page_id = f.page_id"
        query = f"select count({parent}_id) from fused_regions f anti join {table} p on {condition}"
        assert query_value(root, query) == 0
    accepted_query = """select region_id from fused_regions join pages using (page_id)
        where accepted and split = 'unlabelled'"""
    assert sorted(query_rows(root, accepted_query)) == sorted(
        query_rows(root, "select region_id from pseudo_labels")
    )


def test_explain_prints_the_parents_and_the_probability(demo):
    root, _ = demo
    query = """select region_id, teacher_id, local_id, probability from fused_regions
        where teacher_id is not null and local_id is not null"""
    region_id, *parents, probability = query_rows(root, f"{query} order by 1 limit 1")[0]
    text = run_cli_in_process("explain", root, region_id).stdout
    assert all(parent in text for parent in parents)
    assert f"= {probability:.3f}" in text
    assert "x' or 1=1 --" in run_cli_expecting_error("explain", root, "x' or 1=1 --")


def test_auto_fusion_records_its_choice_and_diagnostics(demo):
    root, _ = demo
    metrics = set(query_rows(root, "select source, metric from metrics where isfinite(value)"))
    assert {(f"method: {name}", "cross_validated_AP") for name in METHODS} <= metrics
    assert {
        ("gate", "complementarity_dimension"),
        ("gate", "sqrt_k_over_n"),
        ("gate", "observed_gap"),
    } <= metrics
    assert {("fused", "calibration_error_before"), ("fused", "calibration_error_after")} <= metrics
    assert re.search(
        f"'({'|'.join(METHODS)})'", query_value(root, "select notes[1] from stage_runs where stage = 'fuse'")
    )


def test_fixed_fusion_matches_the_published_formula_without_rerunning_ocr_or_teacher(demo_copy):
    with keep_weak_sources():
        result = run_cli_in_process("run", demo_copy, "--until", "fuse", "--set", "fuse.method=fixed")
    assert parse_completed_stages(result) == ["ingest", "fuse"]  # the pages moved with the workspace
    fused, teacher, prior, score, teacher_score, prior_score = np.array(
        query_rows(
            demo_copy,
            """select f.x1, t.x1, p.x1, f.score, t.score, p.score from fused_regions f
            join teacher_regions t on t.region_id = teacher_id join prior_regions p on p.region_id = local_id
            where greatest(t.score, p.score) < 0.999""",
        )
    ).T
    assert len(fused) > 50
    assert fused == pytest.approx(0.6 * teacher + 0.4 * prior)
    teacher_odds, prior_odds = teacher_score / (1 - teacher_score), prior_score / (1 - prior_score)
    assert score / (1 - score) == pytest.approx(teacher_odds**0.7 * prior_odds**0.3)
    assert query_rows(demo_copy, "select distinct weight from pseudo_labels where teacher_id is null") == [
        (0.8,)
    ]


def test_zero_training_steps_archives_the_trained_model(demo_copy):
    checkpoint = str(demo_copy / "models" / "student")
    assert checkpoint in run_cli_expecting_error(
        "run", demo_copy, "--set", f"student.checkpoint={checkpoint}"
    )
    run_cli_in_process("run", demo_copy, "--set", "student.checkpoint=", "--set", "student.steps=0")
    assert (demo_copy / "models" / "student-set-aside" / "weights.safetensors").exists()
    assert query_value(demo_copy, "select count(*) from student_regions") == 0


def test_trained_model_serves_as_teacher_checkpoint_in_another_workspace(demo, completed_workspace):
    checkpoint = f"teacher.checkpoint={demo[0] / 'models' / 'student'}"
    result = run_cli_in_process("run", completed_workspace, "--set", checkpoint)
    assert re.search("train-teacher: .*checkpoint", result.stderr)
    assert read_average_precision(completed_workspace, "teacher") > 5


def test_untrained_rtmdet_teacher_is_reported_and_costs_at_most_one_ap_point(completed_workspace):
    baseline_ap = read_average_precision(completed_workspace, "fused")
    settings = ["teacher.config=rtmdet", "teacher.steps=3", 'teacher.options={"page_input.long_side" = 128}']
    result = run_cli_in_process("run", completed_workspace, *(f"--set={setting}" for setting in settings))
    assert re.search("fuse: WARNING: .*'teacher'", result.stderr)
    assert read_average_precision(completed_workspace, "fused") >= baseline_ap - 1
