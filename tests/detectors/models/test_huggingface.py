"""Tests of Hugging Face detectors: class mapping, offline loading and invalid models."""

import json
import shutil
import socket
import subprocess
import sys

import numpy as np
import pytest
import torch
from mmengine.structures import InstanceData
from safetensors.torch import load_file, save_file
from transformers import AutoImageProcessor, AutoModelForObjectDetection

from docengine.detectors import compat
from docengine.detectors.class_map import match_classes
from docengine.detectors.config import DetectorConfig
from docengine.detectors.inference import build_batch
from docengine.detectors.initialization import build_initial_model
from docengine.errors import UserError
from docengine.training.train import train_detector
from tests.support import small_models
from tests.support.cli import read_stage_statuses, run_cli, run_cli_expecting_error

PRETRAINED_CLASSES = ["Text", "list_item", "Form", "photo"]
USER_CLASSES = ["table", "text", "picture"]
CLASS_MAP = {"LIST_ITEM": "text", "photo": "Picture"}
PIXELS = np.random.default_rng(0).integers(0, 255, (160, 128, 3), np.uint8)


@pytest.fixture(scope="module")
def save_detector(tmp_path_factory):
    """A function that saves a detector of a model type, with distinct weights in every head."""
    directories = {}

    def save(model_type="rt_detr_v2"):
        if model_type not in directories:
            torch.manual_seed(0)
            directory = small_models.save_hugging_face_detector(
                tmp_path_factory.mktemp(model_type), 96, model_type, PRETRAINED_CLASSES
            )
            tensors = load_file(directory / "model.safetensors")
            for tensor in tensors.values():
                if tensor.ndim > 1:
                    tensor.normal_(std=tensor[0].numel() ** -0.5)
            save_file(tensors, directory / "model.safetensors", {"format": "pt"})
            directories[model_type] = directory
        return directories[model_type]

    return save


def load_initial_model(directory, classes=USER_CLASSES, class_map=CLASS_MAP, checkpoint_path=None):
    return build_initial_model(
        DetectorConfig.from_config(f"hf:{directory}", classes, class_map), checkpoint_path
    )[0]


@torch.no_grad()
def predict_instances(model):
    return model.eval().test_step(build_batch([PIXELS]))[0].pred_instances


@pytest.mark.parametrize("model_type", ["detr", "rt_detr", "rt_detr_v2", "d_fine"])
def test_untrained_model_matches_transformers_after_class_mapping(save_detector, model_type, monkeypatch):
    monkeypatch.setattr(compat, "get_compute_dtype", lambda device: torch.float32)
    directory = save_detector(model_type)
    inputs = AutoImageProcessor.from_pretrained(directory)(PIXELS[..., ::-1].copy(), return_tensors="pt")
    with torch.no_grad():
        reference = AutoModelForObjectDetection.from_pretrained(directory)(**inputs)
    if model_type == "detr":
        scores = reference.logits[0].softmax(dim=1)
        text_scores = scores[:, 0] + scores[:, 1]
    else:
        scores = reference.logits[0].sigmoid()
        text_scores = scores[:, :2].amax(dim=1)
    predictions = predict_instances(load_initial_model(directory))
    assert set(predictions.labels.tolist()) == {1, 2}
    for label, expected in [(1, text_scores), (2, scores[:, 3])]:
        actual = predictions[predictions.labels == label]
        assert torch.allclose(actual.scores, expected.sort(descending=True).values, atol=1e-4)
        center = (actual.bboxes[0, :2] + actual.bboxes[0, 2:]) / 2
        assert torch.allclose(
            center, reference.pred_boxes[0, expected.argmax(), :2] * torch.tensor([128, 160]), atol=0.1
        )


@pytest.mark.parametrize("model_type", ["detr", "rt_detr_v2"])
@pytest.mark.slow
def test_training_learns_unmapped_classes(save_detector, model_type):
    model = load_initial_model(save_detector(model_type))
    batch = build_batch([PIXELS])
    boxes = torch.tensor([[10.0, 10, 100, 60]])
    table = InstanceData(bboxes=boxes, labels=torch.tensor([0]), weights=torch.ones(1))
    batch["data_samples"][0].gt_instances, batch["data_samples"][0].ignored_instances = table, table[:0]
    optimizer = torch.optim.Adam(model.parameters(), 2e-3)
    for _ in range(15):
        optimizer.zero_grad()
        model.parse_losses(model.train()._run_forward(model.data_preprocessor(batch), "loss"))[0].backward()
        optimizer.step()
    assert predict_instances(model).labels[0] == 0


def test_initial_weights_carry_their_class_map(save_detector, tmp_path):
    teacher = load_initial_model(save_detector())
    save_file(
        {name: tensor.clone() for name, tensor in teacher.state_dict().items()}, tmp_path / "a.safetensors"
    )
    student = load_initial_model(save_detector(), class_map={}, checkpoint_path=tmp_path / "a.safetensors")
    assert torch.equal(predict_instances(student).scores, predict_instances(teacher).scores)


def test_classes_match_by_name_or_class_map():
    assert match_classes(PRETRAINED_CLASSES, USER_CLASSES, CLASS_MAP) == [1, 1, None, 2]
    assert match_classes(PRETRAINED_CLASSES, USER_CLASSES, {"text": "table"}) == [0, None, None, None]
    with pytest.raises(UserError, match=r"'lists'.*Text, list_item, Form, photo"):
        match_classes(PRETRAINED_CLASSES, USER_CLASSES, {"lists": "text"})
    with pytest.raises(UserError, match=r"'body'.*table, text, picture"):
        match_classes(PRETRAINED_CLASSES, USER_CLASSES, {"Form": "body"})


def test_cached_model_loads_offline(save_detector, tmp_path, monkeypatch):
    repository = tmp_path / "models--owner--layout"
    shutil.copytree(save_detector(), repository / "snapshots" / ("a" * 40))
    (repository / "refs").mkdir()
    (repository / "refs/main").write_text("a" * 40)
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_CACHE", str(tmp_path))
    monkeypatch.setattr(socket, "getaddrinfo", lambda *args, **kwargs: pytest.fail("looked up a host"))
    assert len(predict_instances(load_initial_model("owner/layout")))
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_OFFLINE", True)
    with pytest.raises(UserError, match=r"'owner/other'.*hub"):
        load_initial_model("owner/other")
    with pytest.raises(UserError, match=r"layoutlmv3-base.*hub"):
        DetectorConfig.from_config("layoutlmv3", USER_CLASSES)
    assert DetectorConfig.from_unresolved_config("layoutlmv3", USER_CLASSES).page_input.words


def remove_score_head(directory):
    tensors = load_file(directory / "model.safetensors")
    save_file(
        {name: tensor for name, tensor in tensors.items() if "enc_score_head" not in name},
        directory / "model.safetensors",
    )


@pytest.mark.parametrize(
    ("corrupt", "message"),
    [
        (lambda directory: (directory / "preprocessor_config.json").unlink(), "preprocessor_config.json"),
        (lambda directory: (directory / "model.safetensors").write_text("<html>"), "model'.*header"),
        (
            lambda directory: (directory / "config.json").write_text('{"model_type": "bert"}'),
            "'bert'.*d_fine",
        ),
        (remove_score_head, "2 tensors.*enc_score_head"),
    ],
)
def test_invalid_model_raises_with_the_cause(save_detector, tmp_path, corrupt, message):
    corrupt(directory := shutil.copytree(save_detector(), tmp_path / "model"))
    with pytest.raises(UserError, match=message):
        load_initial_model(directory)


def test_untrained_model_without_mapped_class_is_rejected(save_detector, tmp_path):
    with pytest.raises(UserError, match=r"class_map.*Text, list_item, Form, photo"):
        train_detector(f"hf:{save_detector()}", [], ["seal"], tmp_path, minutes=0)
    assert not (tmp_path / "model.json").exists()


@pytest.mark.slow
def test_untrained_model_serves_as_workspace_teacher(save_detector, samples, tmp_path):
    labels = json.loads(samples.labels.read_text())
    user_class, workspace = labels["categories"][0]["name"], tmp_path / "ws"
    directory = shutil.copytree(save_detector(), tmp_path / "layout")
    settings = ["--set=teacher.minutes=0", f'--set=teacher.class_map={{photo = "{user_class}"}}']
    init_arguments = [
        "init",
        workspace,
        "--pages",
        samples.pages,
        "--labels",
        samples.labels,
        "--sample=1",
        *settings,
    ]
    assert "absent" in run_cli_expecting_error(*init_arguments, "--set=teacher.config=hf:./absent")
    run_cli(*init_arguments, "--set=teacher.config=hf:layout", cwd=tmp_path)
    run_cli("run-stage", "ingest", workspace)
    run_cli("run-stage", "train-teacher", workspace)
    assert json.loads((workspace / "models/teacher/final/model.json").read_text())["classes"][0] == user_class

    heavy_modules = "{'torch', 'transformers', 'huggingface_hub'} & {*sys.modules}"
    script = f"import sys\nfrom cli.main import main\ntry: main()\nfinally: print({heavy_modules})"
    command = [sys.executable, "-c", script, "run-stage", "train-teacher", workspace]
    assert subprocess.run(command, capture_output=True, text=True, check=True).stdout.endswith("set()\n")
    (directory / "preprocessor_config.json").touch()
    assert "teacher.config" in read_stage_statuses(workspace)["train-teacher"]
