"""Test `predict` and `export` without a student. The train-student tests cover them with one."""

import json
import re
import shutil
import subprocess
import sys

import pytest
from PIL import Image

import docengine
from tests.support.cli import query_value, read_average_precision, run_cli_expecting_error, run_cli_in_process
from tests.support.pages import write_pdf
from tests.support.predictions import run_predict_command


def test_moved_export_predicts_the_same_as_its_workspace(
    exported_model, _completed_workspace_template, samples, tmp_path
):
    pdf = min(samples.pages.glob("*.pdf"))
    coco = run_predict_command(exported_model, pdf, tmp_path)
    assert coco == run_predict_command(_completed_workspace_template, pdf, tmp_path)
    assert (
        read_average_precision(_completed_workspace_template, "predict")
        > read_average_precision(_completed_workspace_template, "local") - 3
    )
    for key in ("images", "annotations", "categories"):
        assert [entry["id"] for entry in coco[key]] == list(range(1, len(coco[key]) + 1))
    assert {entry["accepted"] for entry in coco["annotations"]} == {True, False}


def test_export_contains_no_paths_or_page_text(exported_model, _completed_workspace_template, samples):
    files = [path for path in exported_model.rglob("*") if path.is_file()]
    assert {path.suffix for path in files} == {".json"}
    line = query_value(_completed_workspace_template, "select arg_max(text, length(text)) from ocr_lines")
    for private_text in (str(_completed_workspace_template.parent), str(samples.pages), ".pdf", line[:20]):
        assert not any(private_text in path.read_text() for path in files)


def test_unreadable_files_are_skipped_and_page_names_are_unique(exported_model, tmp_path):
    write_pdf(tmp_path / "a" / "same.pdf", "Some words on a page", "")
    shutil.copytree(tmp_path / "a", tmp_path / "b")
    (tmp_path / "b" / "broken.pdf").write_text("no PDF")
    (tmp_path / "b" / "sub").mkdir()
    Image.new("L", (200, 300), 255).save(tmp_path / "b" / "sub" / "blank.png")
    paths = [tmp_path / "a", tmp_path / "b", tmp_path / "a" / "same.pdf"]
    result = run_cli_in_process(
        "predict", exported_model, *paths, "-o", tmp_path / "out.json", "--accepted-only"
    )
    coco = json.loads((tmp_path / "out.json").read_text())
    names = [f"{parent}/same.pdf#page={page}" for parent in "ab" for page in (1, 2)]
    assert [image["file_name"] for image in coco["images"]] == [*names, "sub/blank.png"]
    assert all(entry["accepted"] and entry["image_id"] in (1, 3) for entry in coco["annotations"])
    assert [entry["name"] for entry in coco["skipped"]] == ["broken.pdf"]
    assert "broken.pdf: unreadable" in result.stderr

    previous_output = (tmp_path / "out.json").read_bytes()
    corrupt_pdf = tmp_path / "b" / "broken.pdf"
    assert "broken.pdf" in run_cli_expecting_error(
        "predict", exported_model, corrupt_pdf, "-o", tmp_path / "out.json"
    )
    assert (tmp_path / "out.json").read_bytes() == previous_output
    assert not list(tmp_path.glob(".*"))


def test_user_files_are_not_overwritten(exported_model, samples, tmp_path):
    from docengine.prediction.export import export_model

    pdf = write_pdf(tmp_path / "in.pdf", "text")
    assert str(pdf) in run_cli_expecting_error("predict", exported_model, pdf, "-o", pdf)
    assert str(pdf) in run_cli_expecting_error("predict", exported_model, pdf, "-o", pdf / "out.json")
    for output in (samples.labels, exported_model / "predictor.json", tmp_path):
        with pytest.raises(docengine.UserError, match=re.escape(str(output))):
            run_cli_in_process("predict", exported_model, pdf, "--format", "coco", "-o", output)

    target = shutil.copytree(exported_model, tmp_path / "model")
    export_model(exported_model, target)
    (target / "notes.txt").write_text("user data")
    for output in (target, pdf, exported_model):
        with pytest.raises(docengine.UserError, match=re.escape(str(output))):
            export_model(exported_model, output)
    assert (target / "notes.txt").exists()
    run_cli_in_process("export", target, "--format", "model", "-o", tmp_path / "model2")
    assert docengine.load_model(tmp_path / "model2").classes == docengine.load_model(target).classes


def test_predict_page_matches_predict(exported_model, samples, tmp_path):
    model, pdf = docengine.load_model(exported_model), min(samples.pages.glob("*.pdf"))
    pages = list(model.predict(pdf))
    assert model.predict_page(pdf, 1) == pages[1] and pages[1].regions
    (tmp_path / "broken.pdf").write_text("%PDF-1.7")
    invalid_arguments = [
        (pdf, -1, r" -1\b"),
        (tmp_path, 0, re.escape(str(tmp_path))),
        (tmp_path / "broken.pdf", 0, r"broken\.pdf"),
    ]
    for path, index, pattern in invalid_arguments:
        with pytest.raises(docengine.UserError, match=pattern):
            model.predict_page(path, index)


def test_stale_workspace_warns_and_missing_model_names_the_command(completed_workspace, tmp_path):
    command = (
        "predict",
        completed_workspace,
        write_pdf(tmp_path / "in.pdf", "text"),
        "-o",
        tmp_path / "out.json",
    )
    settings = completed_workspace / "docengine.toml"
    settings.write_text(settings.read_text().replace("[fuse]", "[fuse]\nprecision = 0.5"))
    assert re.search("WARNING: .*fuse.*docengine run", run_cli_in_process(*command).stderr)
    shutil.rmtree(completed_workspace / "models" / "predictor")
    assert "docengine run" in run_cli_expecting_error(*command)


def test_invalid_model_is_rejected(exported_model, tmp_path):
    with pytest.raises(docengine.UserError, match="student"):
        docengine.load_model(exported_model, vision_only=True)
    with pytest.raises(docengine.UserError, match=re.escape(str(tmp_path))):
        docengine.load_model(tmp_path)
    for content, pattern in (('{"format_version": 99}', r"version 99"), ('{"format_ver', r"predictor\.json")):
        (tmp_path / "predictor.json").write_text(content)
        with pytest.raises(docengine.UserError, match=pattern):
            docengine.load_model(tmp_path)


def test_python_api_imports_lazily_and_needs_no_torch_without_a_student(exported_model, samples):
    script = """
import sys, docengine
assert "numpy" not in sys.modules
model = docengine.load_model(sys.argv[1])
page = next(model.predict(sys.argv[2]))
assert isinstance(page, docengine.PageLayout) and 0 < len(page.regions) < len(page.candidates)
assert page.regions[0].label in model.classes
assert not {"torch", "litellm"} & sys.modules.keys()
print(page.name)
"""
    scan = min(samples.pages.rglob("*.jpg"))
    result = subprocess.run(
        [sys.executable, "-c", script, exported_model, scan], capture_output=True, text=True
    )
    assert result.stdout == f"{scan.name}\n", result.stderr
