import re
import shutil

import pytest
from PIL import Image

from docengine.workspace.workspace import Workspace
from stages import ocr
from stages.runtime.planner import Planner
from stages.runtime.tasks import commit_output, execute_task
from tests.support.cli import query_rows, query_value, run_cli, run_cli_expecting_error
from tests.support.pages import write_coco, write_pdf

pytestmark = pytest.mark.slow
BOX = [30, 40, 60, 12]


@pytest.fixture
def pages_directory(tmp_path):
    directory = tmp_path / "pages"
    write_pdf(directory / "a.pdf", "First page of a", "Second page of a")
    write_pdf(directory / "sub" / "B ü.PDF", "First page of b", "Second page of b")
    (directory / "book").mkdir()
    for number, name in enumerate(["book/1.png", "book/2.png", "single.jpg"]):
        Image.new("L", (150, 200), 255 - number).save(directory / name)
    return directory


@pytest.fixture
def workspace_root(tmp_path):
    return tmp_path / "ws"


def test_page_names_documents_splits_and_rescaled_labels(pages_directory, workspace_root, tmp_path):
    labels_path = write_coco(tmp_path / "labels.json", {"a.pdf#page=2": [BOX], "book/1.png": []})
    test_path = write_coco(tmp_path / "test.json", {"sub/B ü.PDF#page=1": [BOX]})
    run_cli("init", "ws", "--pages", "pages", "--labels", labels_path, "--test", test_path, cwd=tmp_path)
    run_cli("run-stage", "ingest", workspace_root)
    assert query_rows(workspace_root, "select name, document, split, width from pages order by name") == [
        ("a.pdf#page=1", "a.pdf", "unlabelled", 600),
        ("a.pdf#page=2", "a.pdf", "labelled", 600),
        ("book/1.png", "book", "labelled", 150),
        ("book/2.png", "book", "unlabelled", 150),
        ("single.jpg", "single.jpg", "unlabelled", 150),
        ("sub/B ü.PDF#page=1", "sub/B ü.PDF", "test", 600),
        ("sub/B ü.PDF#page=2", "sub/B ü.PDF", "test", 600),
    ]
    assert query_rows(
        workspace_root, "select label, x0, y0, x1, y1 from labels where split = 'labelled'"
    ) == [("text", 60, 80, 180, 104)]


def test_unreadable_files_are_rejected_and_run_continues(pages_directory, workspace_root):
    (pages_directory / "empty.pdf").touch()
    (pages_directory / "text.png").write_text("not an image")
    Image.effect_noise((300, 300), 60).save(pages_directory / "cut.jpg")
    (pages_directory / "cut.jpg").write_bytes((pages_directory / "cut.jpg").read_bytes()[:9000])
    (pages_directory / "letter.docx").touch()
    (pages_directory / "Thumbs.db").touch()
    shutil.copy(pages_directory / "a.pdf", pages_directory / "copy.pdf")
    run_cli("init", workspace_root, "--pages", pages_directory)
    assert re.search(r"\b5 [a-z].*rejects", run_cli("run", workspace_root, "--until", "ocr").stderr)
    reasons = dict(query_rows(workspace_root, "select name, reason from rejects"))
    assert sorted(reasons) == ["copy.pdf", "cut.jpg", "empty.pdf", "letter.docx", "text.png"]
    assert "a.pdf" in reasons["copy.pdf"]
    assert query_value(workspace_root, "select count(*) from ocr_lines") == 4


def test_stages_report_missing_prerequisites(pages_directory, workspace_root):
    run_cli("init", workspace_root, "--pages", pages_directory)
    assert re.search(r"\bocr\b.*\bingest\b", run_cli_expecting_error("run-stage", "ocr", workspace_root))
    assert re.search(r"llm-prior .*--labels", run_cli_expecting_error("run", workspace_root))
    assert query_value(workspace_root, "select count(*) from ocr_lines") == 4
    for stage in ("train-teacher", "fuse"):
        assert re.search(f"{stage} .*--labels", run_cli_expecting_error("run-stage", stage, workspace_root))


@pytest.mark.parametrize(
    ("name", "suggestion"),
    [("other/1.png", "book/1.png"), ("a.pdf#page=9", "a.pdf#page="), ("a.pdf", "a.pdf#page=")],
)
def test_labels_for_missing_page_suggest_closest_name(
    pages_directory, workspace_root, tmp_path, name, suggestion
):
    message = run_cli_expecting_error(
        "init",
        workspace_root,
        "--pages",
        pages_directory,
        "--labels",
        write_coco(tmp_path / "l.json", {name: [BOX]}),
    )
    assert re.search(rf"{re.escape(name)} \w+ {re.escape(suggestion)}", message)
    assert not workspace_root.exists()


@pytest.mark.parametrize(("name", "is_same_file"), [("a.pdf#page=2", True), ("copy.pdf#page=2", False)])
def test_document_in_both_labels_and_test_set_is_an_error(
    pages_directory, workspace_root, tmp_path, name, is_same_file
):
    shutil.copy(pages_directory / "a.pdf", pages_directory / "copy.pdf")
    labels_path = write_coco(tmp_path / "labels.json", {"a.pdf#page=1": [BOX]})
    test_path = write_coco(tmp_path / "test.json", {name: [BOX]})
    message = run_cli_expecting_error(
        "init", workspace_root, "--pages", pages_directory, "--labels", labels_path, "--test", test_path
    )
    assert "test set" in message and "a.pdf" in message
    assert ("inputs.document_pattern" in message) == is_same_file


def test_added_labels_merge_and_replace_even_with_same_file_name(pages_directory, workspace_root, tmp_path):
    export_path = write_coco(tmp_path / "export.json", {"book/1.png": [BOX], "book/2.png": [BOX, BOX]})
    run_cli("init", workspace_root, "--pages", pages_directory, "--labels", export_path)
    write_coco(export_path, {"book/2.png": [BOX], "single.jpg": [BOX]}, label="title")
    run_cli("add", workspace_root, "--labels", export_path)
    run_cli("run", workspace_root, "--until", "ingest")
    assert query_rows(
        workspace_root, "select name, label from labels join pages using (page_id) order by 1"
    ) == [
        ("book/1.png", "text"),
        ("book/2.png", "title"),
        ("single.jpg", "title"),
    ]


def test_full_run_reuses_work_of_sampled_run(pages_directory, workspace_root):
    run_cli("init", workspace_root, "--pages", pages_directory, "--sample", 3)
    run_cli("run", workspace_root, "--until", "ocr")
    run_cli("run", workspace_root, "--until", "ocr", "--set", "inputs.sample=")
    assert query_rows(
        workspace_root, "select pages from stage_runs where stage = 'ocr' order by started"
    ) == [(3,), (4,)]


def test_document_pattern_groups_pages(pages_directory, workspace_root):
    run_cli(
        "init", workspace_root, "--pages", pages_directory, "--set", r"inputs.document_pattern=\.(png|jpg)$"
    )
    run_cli("run", workspace_root, "--until", "ingest")
    assert query_rows(workspace_root, "select distinct document from pages where not is_pdf order by 1") == [
        ("jpg",),
        ("png",),
    ]


def test_init_never_overwrites_files(pages_directory, workspace_root, tmp_path):
    run_cli("init", workspace_root, "--pages", pages_directory)
    assert "docengine add" in run_cli_expecting_error("init", workspace_root, "--pages", pages_directory)
    (tmp_path / "models").mkdir()
    assert "models" in run_cli_expecting_error("init", tmp_path, "--pages", pages_directory)
    assert str(tmp_path / "missing") in run_cli_expecting_error(
        "init", tmp_path / "other", "--pages", tmp_path / "missing"
    )


def test_corrected_labels_replace_workspace_copy(pages_directory, workspace_root, tmp_path):
    export_path = write_coco(tmp_path / "export.json", {"a.pdf#page=1": [BOX]}, label="head")
    run_cli("init", workspace_root, "--pages", pages_directory, "--labels", export_path)
    run_cli(
        "add",
        workspace_root,
        "--labels",
        write_coco(export_path, {"a.pdf#page=1": [BOX]}),
        "--set",
        "classes=text",
    )
    (pages_directory / "a.pdf").rename(pages_directory / "c.pdf")
    write_coco(export_path, {"c.pdf#page=1": [BOX]})
    assert "--replace" in run_cli_expecting_error("add", workspace_root, "--labels", export_path)
    run_cli("add", workspace_root, "--labels", export_path, "--replace")
    run_cli("run", workspace_root, "--until", "ingest")
    assert query_rows(workspace_root, "select name, label from labels join pages using (page_id)") == [
        ("c.pdf#page=1", "text")
    ]


@pytest.mark.parametrize(("empty_pages", "labelled_count"), [("unlabelled", 1), ("blank", 4)])
def test_export_with_mostly_empty_pages_requires_empty_pages_setting(
    pages_directory, workspace_root, tmp_path, empty_pages, labelled_count
):
    boxes_by_name = {"book/1.png": [BOX], "book/2.png": [], "single.jpg": [], "a.pdf#page=1": []}
    command = [
        "init",
        workspace_root,
        "--pages",
        pages_directory,
        "--labels",
        write_coco(tmp_path / "export.json", boxes_by_name),
    ]
    assert re.search(r"\b3 \D+ 4 .*inputs\.empty_pages", run_cli_expecting_error(*command))
    run_cli(*command, "--set", f"inputs.empty_pages={empty_pages}")
    run_cli("run", workspace_root, "--until", "ingest")
    assert (
        query_value(workspace_root, "select count(*) from pages where split = 'labelled'") == labelled_count
    )


def test_image_shared_by_two_documents_puts_only_one_in_test_split(pages_directory, workspace_root, tmp_path):
    (pages_directory / "other").mkdir()
    shutil.copy(pages_directory / "book" / "1.png", pages_directory / "other" / "1.png")
    Image.new("L", (150, 200), 240).save(pages_directory / "other" / "2.png")
    run_cli(
        "init",
        workspace_root,
        "--pages",
        pages_directory,
        "--test",
        write_coco(tmp_path / "t.json", {"book/1.png": [BOX]}),
    )
    run_cli("run", workspace_root, "--until", "ingest")
    assert query_rows(workspace_root, "select name from pages where split = 'test' order by 1") == [
        ("book/1.png",),
        ("book/2.png",),
    ]


def test_temporarily_inaccessible_file_is_read_by_next_run(pages_directory, workspace_root, tmp_path):
    run_cli("init", workspace_root, "--pages", pages_directory)
    run_cli("run", workspace_root, "--until", "ingest")
    workspace = Workspace.open(workspace_root)
    (pages_directory / "a.pdf").rename(tmp_path / "away.pdf")
    step = ocr.STAGE.steps[0]
    commit_output(
        workspace, step, execute_task(workspace, "ocr", step, Planner(workspace).plan_tasks(step)[0])
    )
    assert query_value(workspace_root, "select count(*) from rejects") == 2
    (tmp_path / "away.pdf").rename(pages_directory / "a.pdf")
    run_cli("run", workspace_root, "--until", "ocr")
    assert query_rows(workspace_root, "select (select count(*) from rejects), count(*) from ocr_lines") == [
        (0, 4)
    ]
