"""The ONNX student in a workspace, and in exports of models that have no ONNX files."""

import json
import os
import shutil
import subprocess
from unittest import mock

import numpy as np
import onnx
import pytest

import docengine
from docengine.geometry.boxes import compute_iou, to_box_array
from tests.support.cli import CLI_EXECUTABLE, run_cli_in_process
from tests.support.namespace import create_namespace

pytestmark = pytest.mark.slow

ALL_ONNX_FILES = {"model.onnx", "model-int8.onnx"}


@pytest.fixture(scope="module", autouse=True)
def relaxed_int8_agreement():
    """Quantization moves the boxes of a briefly trained student, by an amount that depends on the CPU."""
    with mock.patch("docengine.detectors.models.dense.export._MIN_INT8_AVERAGE_PRECISION", 90):
        yield


@pytest.fixture(scope="module")
def trained_workspace(_completed_workspace_template, tmp_path_factory):
    root = shutil.copytree(_completed_workspace_template, tmp_path_factory.mktemp("onnx") / "ws")
    student = ("--set=student.steps=120", '--set=student.options={"page_input.long_side" = 320}')
    run_cli_in_process("run", root, "--until", "train-student", *student)
    return root


@pytest.fixture
def workspace_without_onnx(trained_workspace, tmp_path):
    root = shutil.copytree(trained_workspace, tmp_path / "ws")
    for file in root.rglob("*.onnx"):
        file.unlink()
    return root


@pytest.fixture
def pdf_path(samples):
    return min(samples.pages.glob("*.pdf"))


def list_onnx_names(model):
    return {file.name for file in model.rglob("*.onnx")}


def edit_config(model, edit):
    metadata_path = model / "student" / "model.json"
    metadata = json.loads(metadata_path.read_text())
    edit(metadata["config"])
    metadata_path.write_text(json.dumps(metadata))


def test_int8_weights_cannot_overflow_without_vnni(trained_workspace):
    assert list_onnx_names(trained_workspace) == ALL_ONNX_FILES
    graph = onnx.load(trained_workspace / "models/predictor/student/model-int8.onnx").graph
    weights = [
        onnx.numpy_helper.to_array(tensor) for tensor in graph.initializer if tensor.data_type == tensor.INT8
    ]
    # AVX2 adds two products of a byte and a weight in 16 signed bits.
    assert 2**14 < 2 * 255 * max(abs(values.astype(int)).max() for values in weights) < 2**15


@pytest.mark.parametrize("options", [[], ["--vision-only"]])
def test_predict_imports_no_torch_and_writes_only_the_output_file(
    trained_workspace, pdf_path, tmp_path, options
):
    for name in ("torch", "mmdet", "mmengine", "lightgbm", "onnx"):
        (tmp_path / f"{name}.py").write_text("raise SystemExit(__name__)")
    (home := tmp_path / "home").mkdir()
    path = os.pathsep.join([str(tmp_path), os.environ.get("PYTHONPATH", "")])
    # With telemetry enabled, ONNX Runtime would write an identifier to the home directory.
    environment = {"PATH": os.environ["PATH"], "PYTHONPATH": path, "HOME": home, "TMPDIR": home}
    command = [
        CLI_EXECUTABLE,
        "predict",
        trained_workspace / "models/predictor",
        pdf_path,
        "-o",
        "out.json",
        *options,
    ]
    with create_namespace() as namespace:
        command_prefix = [*namespace.command_prefix, "env", f"--chdir={home}"]
        result = subprocess.run([*command_prefix, *command], env=environment, capture_output=True, text=True)
    assert (result.returncode, result.stdout) == (0, ""), result.stderr
    assert [file.name for file in home.iterdir()] == ["out.json"]
    assert json.loads((home / "out.json").read_text())["annotations"]


def test_model_without_onnx_predicts_and_its_exports_agree(workspace_without_onnx, pdf_path, tmp_path):
    original_model = workspace_without_onnx / "models/predictor"
    assert (
        "--format onnx"
        in run_cli_in_process("predict", original_model, pdf_path, "-o", tmp_path / "out.json").stderr
    )
    expected = docengine.load_model(original_model, vision_only=True).predict_page(pdf_path).candidates
    # An exported model has no pages to calibrate on.
    for source, export_format, expected_names in (
        (workspace_without_onnx, "model", ALL_ONNX_FILES),
        (original_model, "onnx", {"model.onnx"}),
    ):
        run_cli_in_process("export", source, "--format", export_format, "-o", tmp_path / export_format)
        assert list_onnx_names(tmp_path / export_format) == expected_names and not list(
            (tmp_path / export_format).rglob(".*")
        )
        actual = (
            docengine.load_model(tmp_path / export_format, vision_only=True).predict_page(pdf_path).candidates
        )
        overlaps = compute_iou(
            *(to_box_array([region.box for region in regions]) for regions in (expected[:5], actual))
        )
        assert np.median(overlaps.max(axis=1)) > 0.95
        assert actual[0].score == pytest.approx(expected[0].score, abs=0.1)
    assert not list_onnx_names(workspace_without_onnx)


@pytest.mark.parametrize(
    ("edit", "expected_pattern"),
    [
        (lambda config: config["model"].update(type="RTMDet"), "'dense'"),
        (lambda config: config.update(imports=["colorsys"]), "config"),
        (lambda config: config["model"]["data_preprocessor"].update(pad_size_divisor=128), "PyTorch"),
        (lambda config: config["model"]["data_preprocessor"].update(mean=None, std=None), "ONNX"),
    ],
)
def test_student_without_a_valid_onnx_conversion_exports_only_as_model(
    workspace_without_onnx, tmp_path, edit, expected_pattern
):
    edit_config(model := workspace_without_onnx / "models/predictor", edit)
    with pytest.raises(docengine.UserError, match=f"ONNX.*{expected_pattern}.*--format model"):
        run_cli_in_process("export", model, "--format", "onnx", "-o", tmp_path / "new")
    assert not (tmp_path / "new").exists()
    run_cli_in_process("export", model, "--format", "model", "-o", tmp_path / "new")
    assert (tmp_path / "new/student/weights.safetensors").exists() and not list_onnx_names(tmp_path / "new")


def test_corrupt_onnx_file_is_named_in_the_error(trained_workspace, tmp_path):
    file = (
        shutil.copytree(trained_workspace / "models/predictor", tmp_path / "model")
        / "student/model-int8.onnx"
    )
    file.write_bytes(file.read_bytes()[:5000])
    with pytest.raises(docengine.UserError, match=r"model-int8\.onnx"):
        docengine.load_model(tmp_path / "model", vision_only=True)
