"""Source files that are unsupported, duplicated, moved, changed, encrypted or inaccessible."""

import re
import shlex
import shutil
import sqlite3
import unicodedata
from contextlib import closing

import pytest
from PIL import Image
from reportlab.pdfgen.canvas import Canvas

from docengine.documents.file_access import PASSWORD_VARIABLE
from docengine.errors import UserError
from docengine.files import compute_digest, make_temporary_path
from docengine.workspace.workspace import Workspace
from stages import ingest
from stages.runtime.planner import Planner
from tests.support.cli import parse_completed_stages, query_rows, query_value, run_cli_in_process
from tests.support.pages import write_coco, write_pdf

BOX = [30, 40, 60, 12]
PASSWORD = "test password"


@pytest.fixture
def pages(tmp_path):
    write_pdf(tmp_path / "pages" / "b.pdf", "First page of b", "Second page of b")
    write_pdf(tmp_path / "pages" / "share" / "year" / "c.pdf", "The page of c")
    return tmp_path / "pages"


@pytest.fixture
def workspace(tmp_path):
    return tmp_path / "my workspace"


def run_until_ocr(workspace, *options):
    """Return the names of the stages that executed a task."""
    return parse_completed_stages(run_cli_in_process("run", workspace, "--until", "ocr", *options))


def initialize_and_run(workspace, pages, *options):
    run_cli_in_process("init", workspace, "--pages", pages, *options)
    run_until_ocr(workspace)


def run_expecting_error(workspace):
    with pytest.raises(UserError) as error:
        run_until_ocr(workspace)
    return str(error.value)


def read_ingest_messages(workspace):
    """Return the messages of the last ingest, after its first, which gives the page counts."""
    return Workspace.open(workspace).ledger.get_records("ingest")[None].messages[1:]


def write_encrypted_pdf(path, **options):
    canvas = Canvas(str(path), encrypt=PASSWORD, **options)
    canvas.drawString(30, 350, "Confidential")
    canvas.save()


def test_non_page_files_are_skipped_and_names_are_normalized(pages, workspace):
    write_pdf(pages / unicodedata.normalize("NFD", "Café menu.PDF"), "Soup")
    labels = write_coco(pages / "labels.json", {"Café menu.PDF#page=1": [BOX]})
    for name in (".DS_Store", "._b.pdf", "THUMBS.DB", "b.xml", "b.txt", "notes.txt"):
        (pages / name).write_text("x")
    (pages / "@eaDir").mkdir()
    Image.new("L", (30, 40)).save(pages / "@eaDir" / "thumbnail.jpg")
    initialize_and_run(workspace, pages, "--labels", labels)
    (label_file_message,) = read_ingest_messages(workspace)
    assert re.findall(r"\d+", label_file_message.text) == ["3"]
    assert query_rows(workspace, "select name from rejects") == [("notes.txt",)]
    assert query_rows(workspace, "select name from pages where has_labels") == [("Café menu.PDF#page=1",)]
    assert query_value(workspace, "select count(*) from pages") == 4


def test_duplicate_file_replaces_the_original_only_if_it_is_labelled(pages, workspace, tmp_path):
    initialize_and_run(workspace, pages)
    shutil.copy(pages / "b.pdf", pages / "a.pdf")
    assert run_until_ocr(workspace) == ["ingest"]
    ((name, reason),) = query_rows(workspace, "select name, reason from rejects")
    assert name == "a.pdf" and "b.pdf" in reason

    run_cli_in_process("add", workspace, "--labels", write_coco(tmp_path / "l.json", {"a.pdf#page=1": [BOX]}))
    assert run_until_ocr(workspace) == ["ingest"]
    ((name, reason),) = query_rows(workspace, "select name, reason from rejects")
    assert name == "b.pdf" and "a.pdf" in reason

    later_labels = write_coco(tmp_path / "m.json", {"b.pdf#page=1": [BOX, BOX]})
    run_cli_in_process("add", workspace, "--labels", later_labels)
    run_until_ocr(workspace)
    assert "b.pdf#page=1" in query_value(workspace, "select reason from rejects where name = 'a.pdf#page=1'")
    assert query_value(workspace, "select count(*) from labels") == 2


def test_unlabelled_copy_of_a_test_document_is_not_trained_on(pages, workspace, tmp_path):
    shutil.copy(pages / "b.pdf", pages / "a.pdf")
    initialize_and_run(workspace, pages, "--test", write_coco(tmp_path / "t.json", {"b.pdf#page=1": [BOX]}))
    names = query_rows(workspace, "select name from pages where split != 'test'")
    assert names == [("share/year/c.pdf#page=1",)]


def test_suggested_command_relocates_a_moved_directory_and_repeats_only_ingest(pages, workspace, tmp_path):
    other_pages = write_pdf(tmp_path / "more, too" / "d.pdf", "The page of d").parent
    labels = write_coco(tmp_path / "l.json", {"b.pdf#page=1": [BOX]})
    initialize_and_run(workspace, pages, "--pages", other_pages, "--labels", labels)
    moved_pages = pages.rename(tmp_path / "new path")
    command = re.sub(
        r"NEW_[A-Z]+", str(moved_pages), run_expecting_error(workspace).rpartition(": docengine ")[2]
    )
    assert parse_completed_stages(run_cli_in_process(*shlex.split(command), "--until", "ocr")) == ["ingest"]
    assert query_value(workspace, "select count(*) from pages where path like '%/new path/%'") == 3


@pytest.mark.parametrize(("option", "has_run"), [("--labels", True), ("--test", False)])
def test_labels_of_a_changed_file_must_be_added_again(pages, workspace, tmp_path, option, has_run):
    labels = write_coco(tmp_path / "l.json", {"b.pdf#page=1": [BOX]})
    run_cli_in_process("init", workspace, "--pages", pages, option, labels)
    if has_run:
        run_until_ocr(workspace)
        (workspace / "pins.json").unlink()  # as in a workspace that predates pins
    write_pdf(pages / "b.pdf", "Another first page", "Second page of b")
    for _ in range(2):
        message = run_expecting_error(workspace)
        assert "b.pdf" in message and "docengine add" in message
    run_cli_in_process("add", workspace, option, labels)
    run_until_ocr(workspace)
    text = query_value(workspace, "select text from ocr_lines join labels using (page_id)")
    assert text == "Another first page"


def test_unmounted_share_is_distinguished_from_deleted_pages(pages, workspace, tmp_path):
    initialize_and_run(workspace, pages)
    share = pages / "share"
    share.rename(tmp_path / "unmounted")
    share.mkdir()
    assert f"{share} " in run_expecting_error(workspace)
    share.rmdir()
    share.symlink_to(tmp_path / "missing")
    assert f"{share} " in run_expecting_error(workspace)
    share.unlink()
    (tmp_path / "unmounted").rename(share)
    assert run_until_ocr(workspace) == ["ingest"]

    (share / "year" / "c.pdf").unlink()
    run_until_ocr(workspace)
    (removed_pages_message,) = read_ingest_messages(workspace)
    assert re.findall(r"\d+", removed_pages_message.text) == ["1"]
    assert query_value(workspace, "select count(*) from ocr_lines") == 2


def test_broken_link_retains_a_known_file_and_defers_a_new_one(pages, workspace, tmp_path):
    (pages / "old.pdf").symlink_to(write_pdf(tmp_path / "drive" / "old.pdf", "Old"))
    initialize_and_run(workspace, pages)
    (pages / "new.pdf").symlink_to(write_pdf(tmp_path / "drive" / "new.pdf", "New"))
    (tmp_path / "drive").rename(tmp_path / "unmounted")
    assert run_until_ocr(workspace) == ["ingest"]
    (message,) = read_ingest_messages(workspace)
    assert message.is_warning and "old.pdf" in message.text
    assert query_rows(workspace, "select name from rejects") == [("new.pdf",)]
    assert run_until_ocr(workspace) == []
    (tmp_path / "unmounted").rename(tmp_path / "drive")
    run_until_ocr(workspace)
    page_counts = query_rows(workspace, "select pages from stage_runs where stage = 'ocr' order by started")
    assert page_counts == [(4,), (1,)]


def test_encrypted_pdf_is_read_once_its_password_is_set(pages, workspace, tmp_path, monkeypatch):
    write_encrypted_pdf(pages / "encrypted.pdf")
    initialize_and_run(workspace, pages)
    assert "password" in query_value(workspace, "select reason from rejects")
    assert run_until_ocr(workspace) == []
    monkeypatch.setenv(PASSWORD_VARIABLE, "wrong")
    assert run_until_ocr(workspace) == []
    monkeypatch.setenv(PASSWORD_VARIABLE, PASSWORD)
    assert run_until_ocr(workspace) == ["ingest", "ocr"]
    monkeypatch.delenv(PASSWORD_VARIABLE)
    assert run_until_ocr(workspace) == []
    moved_pages = pages.rename(tmp_path / "moved")
    assert run_until_ocr(workspace, "--set", f"inputs.pages={moved_pages}") == ["ingest"]
    assert query_value(workspace, "select count(*) from ocr_lines where text = 'Confidential'") == 1


@pytest.mark.slow
def test_training_fails_if_a_labelled_page_cannot_be_decrypted(pages, workspace, tmp_path, monkeypatch):
    write_encrypted_pdf(pages / "encrypted.pdf", pagesize=(300, 400))
    monkeypatch.setenv(PASSWORD_VARIABLE, PASSWORD)
    labels = write_coco(tmp_path / "l.json", {"b.pdf#page=1": [BOX], "encrypted.pdf#page=1": [BOX]})
    initialize_and_run(workspace, pages, "--labels", labels)
    monkeypatch.delenv(PASSWORD_VARIABLE)
    with pytest.raises(UserError, match=r"encrypted\.pdf#page=1.*password"):
        run_cli_in_process("run-stage", "train-teacher", workspace, "--set", "teacher.steps=1")


def test_select_restores_a_truncated_ledger_before_writing_to_it(pages, workspace):
    initialize_and_run(workspace, pages)
    (workspace / "ledger.sqlite").write_bytes(b"")
    assert "ledger.sqlite" in run_cli_in_process("select", workspace, "-n1").stderr
    assert run_until_ocr(workspace) == []


def test_temporary_files_of_a_killed_run_are_removed(pages, workspace):
    run_cli_in_process("init", workspace, "--pages", pages)
    opened_workspace = Workspace.open(workspace)
    (task,) = Planner(opened_workspace).plan_tasks(ingest.STAGE.steps[0])
    staging_directory = workspace / "unfinished" / "ingest" / compute_digest(task.inputs)
    staging_directory.mkdir(parents=True)
    report_path = workspace / "report.html"
    for path in (staging_directory / "index.json", opened_workspace.ledger_backup_path, report_path):
        make_temporary_path(path).touch()
    run_until_ocr(workspace)
    assert [report_path.name in path.name for path in workspace.rglob("*.tmp")] == [True]


def test_corrupt_or_outdated_scan_cache_is_rebuilt(pages, workspace):
    initialize_and_run(workspace, pages)
    expected, cache_path = query_rows(workspace, "select * from pages"), workspace / "cache" / "scans.sqlite"
    with closing(sqlite3.connect(cache_path)) as database:
        database.executescript("update scans set pages = '[]'; pragma user_version = 0")
    run_cli_in_process("run-stage", "ingest", workspace, "--force")
    assert query_rows(workspace, "select * from pages") == expected
    cache_path.write_bytes(cache_path.read_bytes()[:5000])
    run_cli_in_process("run-stage", "ingest", workspace, "--force")
    assert query_rows(workspace, "select * from pages") == expected
