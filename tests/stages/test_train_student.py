"""End-to-end CLI tests of the paper's recipe, ablate and predict, using a dense model with small inputs."""

import json
import os
import shutil
import subprocess
import sys
import time

import pytest
import torch

import docengine
from tests.support.cli import (
    CLI_EXECUTABLE,
    parse_completed_stages,
    query_rows,
    query_value,
    read_average_precision,
    run_cli_in_process,
)
from tests.support.fusion import keep_weak_sources
from tests.support.llm_server import LlmServer
from tests.support.namespace import create_namespace
from tests.support.predictions import compute_pycocotools_ap, copy_test_pages, run_predict_command
from tests.support.small_models import write_layoutlmv3_config
from tests.support.text_models import write_tiny_clip

pytestmark = pytest.mark.slow

SMALL_INPUT_OPTIONS = '{"page_input.long_side" = 320}'
ROUNDS_QUERY = "select * from student_rounds order by region_id"


def format_settings(*assignments):
    return [f"--set={assignment}" for assignment in assignments]


@pytest.fixture(scope="module")
def trained_workspace(_completed_workspace_template, tmp_path_factory):
    """A workspace with a teacher, and a student of the paper's recipe."""
    root = shutil.copytree(_completed_workspace_template, tmp_path_factory.mktemp("trained") / "ws")
    teacher = format_settings(f"teacher.options={SMALL_INPUT_OPTIONS}", "teacher.steps=180")
    student = format_settings(
        f"student.options={SMALL_INPUT_OPTIONS}", "student.steps=24", "student.recipe=paper"
    )
    with keep_weak_sources():
        run_cli_in_process(
            "run",
            root,
            *teacher,
            *student,
            *format_settings(f"student.text_encoder={write_tiny_clip(root / 'clip')}"),
        )
    return root


@pytest.fixture
def workspace(trained_workspace, tmp_path):
    return shutil.copytree(trained_workspace, tmp_path / "ws")


@pytest.fixture(scope="module")
def exported_model(trained_workspace, tmp_path_factory):
    directory = tmp_path_factory.mktemp("exported") / "model"
    run_cli_in_process("export", trained_workspace, "--format", "model", "-o", directory)
    return directory


@pytest.fixture
def scan_path(samples):
    """A single-page file, which is processed without worker processes."""
    return min(samples.pages.rglob("*.jpg"))


def test_all_rounds_are_stored_and_round_zero_holds_the_pseudo_labels(trained_workspace):
    rounds = query_rows(trained_workspace, "select distinct round, epoch from student_rounds order by 1")
    assert rounds == [(0, 1), (1, 3), (2, 5), (3, 7), (4, 9), (5, 11)]
    candidates_query = (
        "select page_id, label, x0, y1 from student_rounds where kind in ('fused', 'prior') and round"
    )
    pseudo_labels = query_rows(
        trained_workspace, "select page_id, label, x0, y1 from pseudo_labels order by all"
    )
    assert query_rows(trained_workspace, f"{candidates_query} = 0 order by all") == pseudo_labels
    assert query_rows(trained_workspace, f"{candidates_query} = 5")
    initial_scores_query = "select score from student_rounds where round = 0"
    assert (
        query_value(
            trained_workspace,
            f"select count(*) from student_rounds where score not in ({initial_scores_query})",
        )
        > 0
    )
    non_pool_query = (
        "select count(*) from student_rounds join pages using (page_id) where split != 'unlabelled'"
    )
    assert query_value(trained_workspace, non_pool_query) == 0


def test_killed_run_resumes_with_its_ema_teacher_and_curriculum(workspace, trained_workspace):
    environment = os.environ | {"OMP_NUM_THREADS": str(torch.get_num_threads())}
    command = [CLI_EXECUTABLE, "run-stage", "train-student", workspace, "--force"]
    with subprocess.Popen(command, stderr=subprocess.DEVNULL, env=environment) as process:
        while not list(workspace.glob("unfinished/student/*/rounds/03.parquet")):
            assert process.poll() is None
            time.sleep(0.02)
        process.kill()
    run_cli_in_process("run-stage", "train-student", workspace)
    log = (workspace / "models/student/training.log").read_text()
    assert log.count("from step") == 2 and log.count("from step 0 ") == 1
    assert query_rows(workspace, ROUNDS_QUERY) == query_rows(trained_workspace, ROUNDS_QUERY)
    resumed, uninterrupted = (
        root / "models/student/weights.safetensors" for root in (workspace, trained_workspace)
    )
    assert resumed.read_bytes() == uninterrupted.read_bytes()


def test_two_ranks_train_under_torchrun(workspace):
    torchrun = ["-m", "torch.distributed.run", "--nproc-per-node=2", "--master-addr=127.0.0.1", "--no-python"]
    command = [CLI_EXECUTABLE, "run-stage", "train-student", workspace, *format_settings("student.steps=6")]
    with create_namespace() as namespace:  # restricts torchrun's store to the loopback interface
        namespace.run_command("ip", "link", "set", "lo", "up")
        result = subprocess.run(
            [*namespace.command_prefix, sys.executable, *torchrun, *command],
            env=os.environ | {"GLOO_SOCKET_IFNAME": "lo", "CUDA_VISIBLE_DEVICES": ""},
            capture_output=True,
            text=True,
            timeout=600,
        )
    assert result.returncode == 0 and parse_completed_stages(result) == ["train-student"], result.stderr
    schedule = json.loads((workspace / "models/student/schedule.json").read_text())
    assert (schedule["processes"], schedule["steps_done"]) == (2, 6)
    # In a run this short, a single process would relabel only one page.
    assert query_value(workspace, "select count(distinct page_id) from student_rounds where round = 1") == 2


def test_ablate_writes_metrics_and_keeps_only_variants_of_the_current_budget(workspace):
    def read_variant_names():
        query = "select source from metrics where source like 'ablation%' and metric = 'AP' and label is null"
        return {source.removeprefix("ablation: ") for (source,) in query_rows(workspace, query)}

    names = {"supervised", "+ teacher", "+ prior", "+ fusion", "+ consistency"}
    trial = "student.recipe=;student.strong_views=false"
    first = run_cli_in_process("ablate", workspace, "--steps", 2)
    assert read_variant_names() == names and all(name in first.stdout for name in names)
    assert first.stderr.count("Trained for 2 steps") == 5 and "and 0 pseudo-labelled" in first.stderr
    # If this weak teacher has no confident region, "+ teacher" has the same weights as "supervised".
    assert len({path.read_bytes() for path in workspace.glob("models/ablation/*/weights.safetensors")}) >= 4
    assert (
        run_cli_in_process("ablate", workspace, "--steps", 2, "--try", trial).stderr.count("Trained for") == 1
    )
    repeated = run_cli_in_process("ablate", workspace, "--steps", 2)
    assert (
        "Trained for" not in repeated.stderr
        and trial in repeated.stdout
        and read_variant_names() == {*names, trial}
    )
    run_cli_in_process("ablate", workspace, "--steps", 1)
    assert read_variant_names() == names
    for invalid_trial, expected_pattern in (
        ("fuse.method=fixed", r"fuse\.method"),
        ("curriculum", "KEY=VALUE"),
    ):
        with pytest.raises(docengine.UserError, match=expected_pattern):
            run_cli_in_process("ablate", workspace, "--try", invalid_trial)


@pytest.mark.parametrize(("mode", "options"), [("predict", []), ("vision-only", ["--vision-only"])])
def test_exported_model_reproduces_the_ap_of_evaluate(
    exported_model, trained_workspace, samples, tmp_path, mode, options
):
    coco = run_predict_command(
        exported_model, copy_test_pages(samples.test, samples.pages, tmp_path), tmp_path, *options
    )
    assert compute_pycocotools_ap(coco, samples.test) == pytest.approx(
        read_average_precision(trained_workspace, mode), abs=0.01
    )
    assert read_average_precision(trained_workspace, mode) > 5


def test_workspace_predicts_like_its_export_without_llm_requests(
    workspace, exported_model, scan_path, tmp_path
):
    with LlmServer(lambda prompt: "[]") as server:
        llm = format_settings("llm.model=openai/mock", f"llm.api_base={server.url}")
        run_cli_in_process("run", workspace, "--until", "ingest", *llm)
        coco = run_predict_command(workspace, scan_path, tmp_path)
    assert not server.requests
    (page,) = docengine.load_model(exported_model).predict(scan_path)
    assert page.regions
    assert [(entry["score"], *entry["bbox"][:2]) for entry in coco["annotations"]] == [
        (region.score, *region.box[:2]) for region in page.candidates
    ]


def test_export_contains_no_pickle_and_no_absolute_path(exported_model, trained_workspace):
    files = [path for path in exported_model.rglob("*") if path.is_file()]
    assert {path.suffix for path in files} == {".json", ".onnx", ".safetensors"}
    assert not any(str(trained_workspace.parent).encode() in path.read_bytes() for path in files)


def test_vision_only_reads_no_text(exported_model, scan_path, monkeypatch):
    monkeypatch.setattr("docengine.ocr.reader.read_page", lambda *_: 1 / 0)
    assert docengine.load_model(exported_model, vision_only=True).predict_page(scan_path).candidates
    with pytest.raises(ZeroDivisionError):
        docengine.load_model(exported_model).predict_page(scan_path)


def test_untrusted_config_requires_trust_config(exported_model, tmp_path):
    metadata_path = shutil.copytree(exported_model, tmp_path / "model") / "student" / "model.json"
    for onnx_path in metadata_path.parent.glob("*.onnx"):
        onnx_path.unlink()  # an ONNX student builds no config
    metadata = json.loads(metadata_path.read_text())
    metadata["config"]["imports"] = ["colorsys"]
    metadata_path.write_text(json.dumps(metadata))
    with pytest.raises(docengine.UserError, match=r"colorsys.*--trust-config"):
        docengine.load_model(tmp_path / "model", vision_only=True)
    assert docengine.load_model(tmp_path / "model", vision_only=True, trust_config=True).classes


def test_detector_with_text_input_works_as_teacher_and_student(
    completed_workspace, scan_path, tmp_path, monkeypatch
):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    config = write_layoutlmv3_config(tmp_path / "source", 96, ["lorem", "ipsum"] * 2)
    teacher = format_settings(f"teacher.config={config}", "teacher.steps=1")
    assert (
        "Trained for 3 steps"
        in run_cli_in_process("run", completed_workspace, "--until", "train-teacher", *teacher).stderr
    )
    # Disable the teacher, because running it on every page would only cost time.
    run_cli_in_process(
        "run",
        completed_workspace,
        *format_settings("teacher.steps=0", f"student.config={config}", "student.steps=2"),
    )
    assert (
        query_value(
            completed_workspace, "select count(*) from pages anti join student_regions using (page_id)"
        )
        == 0
    )
    with pytest.raises(docengine.UserError, match=r"--vision-only.*student\.config"):
        docengine.load_model(completed_workspace, vision_only=True)
