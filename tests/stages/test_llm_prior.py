import json
import os
import re
import shutil

import numpy as np
import pytest

from docengine import UserError
from docengine.priors.llm.cache import get_total_cost_usd
from tests.support.cli import (
    query_rows,
    query_value,
    read_average_precision,
    read_stage_statuses,
    run_cli_expecting_error,
    run_cli_in_process,
    write_edited_coco,
)
from tests.support.llm_server import LlmServer, ScriptedResponse, build_line_labelling_script

pytestmark = pytest.mark.slow

API_KEY = "sk-test-0123456789abcdefghij"
ANSWERED_PAGE_COUNT_SQL = "select count(distinct page_id) from prior_regions where source = 'llm'"


def build_model_options(server, *extra_settings):
    settings = ["llm.model=openai/gpt-4o-mini", f"llm.api_base={server.url}", *extra_settings]
    return [part for setting in settings for part in ("--set", setting)]


@pytest.fixture(autouse=True)
def set_api_key(monkeypatch):
    monkeypatch.setitem(os.environ, "OPENAI_API_KEY", API_KEY)


def keep_one_page(coco):
    del coco["images"][1:]
    coco["annotations"] = [
        annotation for annotation in coco["annotations"] if annotation["image_id"] == coco["images"][0]["id"]
    ]


def shuffle_image_ids(coco):
    ids = [image["id"] for image in coco["images"]]
    new_ids = dict(zip(ids, np.roll(ids, 7).tolist(), strict=True))
    for annotation in coco["annotations"]:
        annotation["image_id"] = new_ids[annotation["image_id"]]


@pytest.fixture(scope="module")
def _one_label_template(_completed_workspace_template, samples, tmp_path_factory):
    directory = tmp_path_factory.mktemp("one-label")
    root = shutil.copytree(_completed_workspace_template, directory / "ws")
    run_cli_in_process(
        "add",
        root,
        "--replace",
        "--labels",
        write_edited_coco(samples.labels, directory / "1.json", keep_one_page),
    )
    run_cli_in_process("run", root)
    return root


@pytest.fixture
def one_label_workspace(_one_label_template, tmp_path):
    """Return a workspace with one labelled page, which reruns quickly because it has no folds."""
    return shutil.copytree(_one_label_template, tmp_path / "ws")


def test_calls_are_estimated_logged_limited_and_billed_once(one_label_workspace):
    with LlmServer(build_line_labelling_script("paragraph")) as server:
        result = run_cli_in_process(
            "run-stage", "llm-prior", one_label_workspace, *build_model_options(server, "llm.max_pages=5")
        )
        assert "$0.00" in result.stderr
        assert query_value(one_label_workspace, ANSWERED_PAGE_COUNT_SQL) == 5
        assert "paragraph: " in server.requests[0].prompt  # a description follows the name
        first_request_count = len(server.requests)
        run_cli_in_process("run-stage", "llm-prior", one_label_workspace, "--set", "llm.max_pages=7")
    prompts = [request.prompt for request in server.requests]
    assert first_request_count < len(prompts) == len(set(prompts))
    assert query_rows(one_label_workspace, "select count(*), min(outcome) from llm_calls") == [
        (len(prompts), "ok")
    ]
    run_cli_in_process("run-stage", "llm-prior", one_label_workspace, "--set", "llm.model=")
    total_cost = query_value(one_label_workspace, "select sum(cost_usd) from llm_calls")
    assert total_cost > 0
    assert f"${total_cost:.4f} of $5" in read_stage_statuses(one_label_workspace)["LLM"]
    assert not [
        path
        for path in one_label_workspace.rglob("*")
        if path.is_file() and API_KEY.encode() in path.read_bytes()
    ]


def test_querying_stops_at_max_usd(one_label_workspace):
    with LlmServer(build_line_labelling_script("paragraph")) as server:
        result = run_cli_in_process(
            "run-stage", "llm-prior", one_label_workspace, *build_model_options(server, "llm.max_usd=0.003")
        )
    assert result.stderr.count("llm.max_usd") == 2  # the estimate, then the stop
    assert 0 < query_value(one_label_workspace, "select sum(cost_usd) from llm_calls") <= 0.003
    assert (
        0
        < query_value(one_label_workspace, ANSWERED_PAGE_COUNT_SQL)
        < query_value(one_label_workspace, "select count(*) from pages")
    )


def test_next_run_repeats_only_the_bad_responses(one_label_workspace):
    label_lines, bad_responses = build_line_labelling_script("paragraph"), ["", "I cannot help."]
    with LlmServer(lambda prompt: bad_responses.pop() if bad_responses else label_lines(prompt)) as server:
        options = build_model_options(server, "llm.max_pages=4", "llm.parameters={extra_body = {top_k = 3}}")
        run_cli_in_process("run-stage", "llm-prior", one_label_workspace, *options)
        request_count = len(server.requests)
        assert query_value(one_label_workspace, ANSWERED_PAGE_COUNT_SQL) < 4
        run_cli_in_process("run-stage", "llm-prior", one_label_workspace)
        assert query_value(one_label_workspace, ANSWERED_PAGE_COUNT_SQL) == 4
        assert len(server.requests) == request_count + 2
        assert server.requests[0].body["top_k"] == 3
        total_cost = query_value(one_label_workspace, "select sum(cost_usd) from llm_calls")
        assert get_total_cost_usd(one_label_workspace / "cache" / "llm") == pytest.approx(total_cost)

        # Deleting the cache does not reset the spending.
        shutil.rmtree(one_label_workspace / "cache")
        run_cli_in_process("run-stage", "llm-prior", one_label_workspace, f"--set=llm.max_usd={total_cost}")
    assert len(server.requests) == request_count + 2


def test_rejected_api_key_stops_after_one_request(completed_workspace):
    with LlmServer(lambda prompt: ScriptedResponse(f"Incorrect API key: {API_KEY}", status=401)) as server:
        message = run_cli_expecting_error("run", completed_workspace, *build_model_options(server))
    assert f"LLM_API_KEY_127_0_0_1_{server.port}" in message
    assert API_KEY not in message + repr(server.requests)
    assert len(server.requests) == 1


def test_invalid_responses_are_reported_and_do_not_change_ap(one_label_workspace):
    baseline_ap = read_average_precision(one_label_workspace, "fused")
    with LlmServer(lambda prompt: "Sure! Here are the regions of the page.") as server:
        result = run_cli_in_process("run", one_label_workspace, *build_model_options(server))
    assert re.search(r"WARNING: .*LLM.*llm_calls", result.stderr, re.DOTALL)
    assert query_rows(one_label_workspace, "select distinct outcome from llm_calls") == [("bad-json",)]
    assert query_value(one_label_workspace, "select count(*) from rejects") == query_value(
        one_label_workspace, "select count(*) from pages"
    )
    assert read_average_precision(one_label_workspace, "fused") == baseline_ap


def test_correct_answers_raise_ap_and_unsetting_them_restores_it(completed_workspace, samples):
    baseline_ap = read_average_precision(completed_workspace, "fused")
    run_cli_in_process("run", completed_workspace, "--set", f"llm.answers={samples.ground_truth}")
    assert read_average_precision(completed_workspace, "fused") > max(
        baseline_ap, read_average_precision(completed_workspace, "llm") - 0.5
    )
    with pytest.raises(UserError, match="COCO"):
        run_cli_in_process(
            "run", completed_workspace, "--set", f"llm.answers={completed_workspace / 'format.json'}"
        )
    run_cli_in_process("run", completed_workspace, "--set", "llm.answers=")
    assert (
        query_value(completed_workspace, ANSWERED_PAGE_COUNT_SQL),
        read_average_precision(completed_workspace, "fused"),
    ) == (0, baseline_ap)


@pytest.mark.parametrize("fixture_name", ["completed_workspace", "one_label_workspace"])
def test_shuffled_answers_lower_ap_by_at_most_one_point(fixture_name, request, samples, tmp_path):
    workspace = request.getfixturevalue(fixture_name)
    baseline_ap = read_average_precision(workspace, "fused")
    answers = write_edited_coco(samples.ground_truth, tmp_path / "shuffled.json", shuffle_image_ids)
    result = run_cli_in_process("run", workspace, "--set", f"llm.answers={answers}")
    assert re.search(r"WARNING: .*'llm'", result.stderr)
    assert read_average_precision(workspace, "fused") >= baseline_ap - 1
    assert query_value(workspace, "select count(llm_id) from fused_regions") == 0


def test_max_pages_selects_unlabelled_pages_from_recorded_answers(completed_workspace, samples):
    run_cli_in_process(
        "run",
        completed_workspace,
        "--until=fuse",
        f"--set=llm.answers={samples.ground_truth}",
        "--set=llm.max_pages=6",
    )
    splits = """select split, count(distinct page_id) from prior_regions join pages using (page_id)
        where source = 'llm' group by 1"""
    assert dict(query_rows(completed_workspace, splits)) == {"unlabelled": 6}
    assert query_value(completed_workspace, "select count(llm_id) from pseudo_labels") > 20


def test_student_trains_from_class_names_and_llm_answers_without_labels(completed_workspace, samples):
    workspace = completed_workspace
    names = ",".join(
        category["name"] for category in json.loads(samples.ground_truth.read_text())["categories"]
    )
    settings = [
        f"classes={names}",
        f"llm.answers={samples.ground_truth}",
        "inputs.labels=",
        "teacher.minutes=",
    ]
    settings += ["student.steps=5", 'student.options={"page_input.long_side" = 256}']
    assert (
        "not calibrated"
        in run_cli_in_process("run", workspace, *(f"--set={setting}" for setting in settings)).stderr
    )
    assert "no labels" in read_stage_statuses(workspace)["train-teacher"]
    assert query_value(workspace, "select count(*) from pseudo_labels") > 100
    assert read_average_precision(workspace, "fused") > 80
    assert (workspace / "models" / "student" / "weights.safetensors").exists()


def test_run_fails_without_a_usable_source(completed_workspace):
    with LlmServer(lambda prompt: "no") as server, pytest.raises(UserError, match=r"labels.*llm_calls"):
        run_cli_in_process(
            "run", completed_workspace, *build_model_options(server, "inputs.labels=", "classes=text")
        )
