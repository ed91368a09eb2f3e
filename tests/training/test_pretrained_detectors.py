"""CLI tests of detectors that start from pretrained weights."""

import json
from pathlib import Path

import pytest

from docengine.training.train import train_detector
from tests.support.cli import parse_completed_stages, query_value, run_cli_in_process
from tests.support.small_models import save_hugging_face_detector
from tests.training.test_train import have_equal_weights

pytestmark = pytest.mark.slow


def format_settings(*assignments):
    return [f"--set={assignment}" for assignment in assignments]


@pytest.fixture(scope="module")
def corpus(example, classes, tmp_path_factory):
    """A directory with three distinct copies of the example page in `pages`, and their `labels.json`."""
    directory = tmp_path_factory.mktemp("corpus")
    (directory / "pages").mkdir()
    coco = {"images": [], "annotations": []}
    coco["categories"] = [{"id": label, "name": name} for label, name in enumerate(classes)]
    image_bytes = Path(example.page.path).read_bytes()
    for index, name in enumerate(["a.png", "b.png", "c.png"]):
        (directory / "pages" / name).write_bytes(image_bytes + bytes(index))
        coco["images"].append({"id": index, "file_name": name, "width": 300, "height": 400})
        for (x0, y0, x1, y1), label in zip(example.regions.boxes, example.regions.labels, strict=True):
            annotation = {"image_id": index, "category_id": int(label), "bbox": [x0, y0, x1 - x0, y1 - y0]}
            coco["annotations"].append(annotation | {"id": len(coco["annotations"]) + 1})
    (directory / "labels.json").write_text(json.dumps(coco))
    return directory


@pytest.fixture(scope="module")
def checkpoint(small_dense, example, classes, tmp_path_factory):
    directory = tmp_path_factory.mktemp("checkpoint")
    train_detector(small_dense, [example], classes, directory, minutes=0, steps=80)
    return directory


def test_checkpoint_is_kept_only_if_fine_tuning_makes_it_worse(corpus, checkpoint, small_dense, tmp_path):
    workspace = tmp_path / "ws"
    assignments = f"config={small_dense}", f"checkpoint={checkpoint}", "steps=6"
    assignments += ('options={"optim_wrapper.optimizer.lr" = 1.0}',)
    settings = format_settings(*(f"{role}.{text}" for role in ("teacher", "student") for text in assignments))
    inputs = "--pages", corpus / "pages", "--labels", corpus / "labels.json"
    run_cli_in_process("init", workspace, *inputs, *settings)
    run_cli_in_process("run", workspace)
    for role, model_directory in {"teacher": "teacher/final", "student": "student"}.items():
        comparison = json.loads((workspace / "models" / role / "comparison.json").read_text())
        assert comparison["fine_tuned_ap"] < comparison["checkpoint_ap"]
        assert have_equal_weights(workspace / "models" / model_directory, checkpoint)
    assert not parse_completed_stages(run_cli_in_process("run", workspace, "--set=device=cpu"))
    result = run_cli_in_process("predict", workspace, corpus / "pages/a.png", "-o", tmp_path / "out.json")
    assert "stale" not in result.stderr

    # With swapped classes, the checkpoint is the worse model.
    swap = 'teacher.class_map={text = "picture", picture = "text"}'
    settings = format_settings(swap, "teacher.options={}", "teacher.steps=70")
    run_cli_in_process("run-stage", "train-teacher", workspace, *settings)
    comparison = json.loads((workspace / "models/teacher/comparison.json").read_text())
    assert comparison["fine_tuned_ap"] > comparison["checkpoint_ap"]
    assert (workspace / "models/teacher/fold-1").is_dir()
    assert not have_equal_weights(workspace / "models/teacher/final", checkpoint)


def test_load_from_teacher_supervises_a_workspace_without_labels(corpus, checkpoint, small_dense, tmp_path):
    workspace = tmp_path / "ws"
    settings = format_settings("classes=picture,text", "teacher.minutes=0", "student.minutes=0")
    run_cli_in_process("init", workspace, "--pages", corpus / "pages", *settings)
    (workspace / "own.py").write_text(f"_base_ = {small_dense!r}\nload_from = {str(checkpoint)!r}")
    run_cli_in_process("run", workspace, "--set", f"teacher.config={workspace / 'own.py'}")
    assert query_value(workspace, "select count(distinct label) from pseudo_labels") == 2

    marker_path = tmp_path / "executed"
    with (workspace / "own.py").open("a") as file:
        file.write(f"\nopen({str(marker_path)!r}, 'w').close()")
    run_cli_in_process("predict", workspace, corpus / "pages/a.png", "-o", tmp_path / "out.json")
    assert not marker_path.exists()
    assert "stale" not in run_cli_in_process("status", workspace).stdout and marker_path.exists()


def test_hugging_face_teacher_runs_without_labels(corpus, tmp_path):
    source = save_hugging_face_detector(tmp_path / "layout", 96, "rt_detr_v2", ["Text", "photo"])
    settings = format_settings(f"teacher.config=hf:{source}", "teacher.minutes=0", "student.minutes=0")
    workspace = tmp_path / "ws"
    run_cli_in_process("init", workspace, "--pages", corpus / "pages", "--set=classes=text,table", *settings)
    run_cli_in_process("run", workspace)
    assert query_value(workspace, "select count(distinct page_id) from fused_regions") == 3
    assert not parse_completed_stages(run_cli_in_process("run", workspace))
    run_cli_in_process("predict", workspace, corpus / "pages/a.png", "-o", tmp_path / "out.json")
