import json
import shutil

import pytest
from PIL import Image

from docengine.active_learning import pool
from docengine.errors import UserError
from docengine.workspace.reader import UPRIGHT_STEP
from docengine.workspace.workspace import Workspace
from stages.operations import select
from tests.support.cli import query_rows, query_value, run_cli_in_process
from tests.support.pages import write_pdf


def parse_reasons(result):
    """Return the printed reason of each selected page, by page name."""
    return dict(line.split(maxsplit=1) for line in result.stdout.splitlines()[2:])


def read_tasks(directory):
    return json.loads((directory / "tasks.json").read_bytes())


def test_successive_batches_starting_without_labels(samples, tmp_path):
    root, pages = tmp_path / "ws", tmp_path / "pages"
    write_pdf(pages / "blank.pdf", "")
    shutil.copy(samples.pages / "report-01.pdf", pages)
    scan = min(samples.pages.rglob("*.jpg"))
    for quality in (90, 50):
        Image.open(scan).save(pages / f"scan-{quality}.jpg", quality=quality)
    run_cli_in_process("init", root, "--pages", pages)

    first = run_cli_in_process("select", root, "-n", 2)
    tasks = read_tasks(root / "to-label" / "batch-1")
    assert [task["data"]["page"] for task in tasks] == list(parse_reasons(first))
    assert len(list(root.glob("to-label/batch-1/images/*"))) == 2
    assert 'value="paragraph"' in (root / "to-label" / "batch-1" / "tasks.xml").read_text()
    assert f"docengine add {root} --labels" in first.stderr
    assert first.stderr.count("ingest: done") == 1
    assert query_value(root, "select count(*) from ocr_lines") == 0

    remainder = run_cli_in_process("select", root, "-n", 10, "--format", "yolo")
    assert (
        len(parse_reasons(first) | parse_reasons(remainder))
        == len(parse_reasons(first)) + len(parse_reasons(remainder))
        == 5
    )
    for expected in ("2 offered", "1 blank", "1 near-duplicate", "3 of the 10"):
        assert expected in remainder.stderr
    with pytest.raises(UserError, match=r"5 offered.*--again"):
        run_cli_in_process("select", root)
    assert parse_reasons(run_cli_in_process("select", root, "-n", 2, "--again")) == parse_reasons(first)

    box = {"x": 10, "y": 10, "width": 50, "height": 20, "rectanglelabels": ["paragraph"]}
    for task in tasks:
        task["annotations"] = [{"result": [{"type": "rectanglelabels", "value": box}]}]
    (tmp_path / "corrected.json").write_text(json.dumps(tasks))
    run_cli_in_process("add", root, "--labels", tmp_path / "corrected.json")
    second = run_cli_in_process("select", root, "-n", 10, "--again")
    assert {name for (name,) in query_rows(root, "select name from pages where has_labels")} == set(
        parse_reasons(first)
    )
    assert len(parse_reasons(second)) == 3
    assert not set(parse_reasons(second)) & set(parse_reasons(first))
    assert "--until fuse" in second.stderr


def test_fused_regions_determine_the_reasons_and_the_pre_annotations(completed_workspace, tmp_path):
    reasons = parse_reasons(
        run_cli_in_process("select", completed_workspace, "-n", 100, "-o", tmp_path / "batch")
    )
    assert set(reasons) == {
        name
        for (name,) in query_rows(completed_workspace, "select name from pages where split = 'unlabelled'")
    }
    assert "uncertain about" in next(iter(reasons.values()))
    accepted = dict(
        query_rows(
            completed_workspace,
            "select name, count(*) from pseudo_labels join pages using (page_id) group by 1",
        )
    )
    for task in read_tasks(tmp_path / "batch"):
        assert len(task["predictions"][0]["result"]) >= accepted[task["data"]["page"]]

    with pytest.raises(UserError, match=r"batch.*--again"):
        run_cli_in_process("select", completed_workspace, "-o", tmp_path / "batch")
    with pytest.raises(UserError, match=f"{len(reasons)} offered"):
        run_cli_in_process("select", completed_workspace)
    with pytest.raises(UserError, match=r"stale.*fuse\.precision.*--until fuse"):
        run_cli_in_process("select", completed_workspace, "--again", "--set", "fuse.precision=0.5")
    assert (
        "no pre-annotations"
        in run_cli_in_process("select", completed_workspace, "-n", 1, "--again", "--by-layout").stderr
    )


def test_a_large_pool_is_sampled_without_detecting_every_orientation(samples, tmp_path, monkeypatch):
    monkeypatch.setattr(select, "_MIN_SHORTLIST_SIZE", 4)
    monkeypatch.setattr(pool, "_MAX_SHARDS", 2)
    root = tmp_path / "ws"
    run_cli_in_process("init", root, "--pages", samples.pages, "--set", "classes=stamp")
    result = run_cli_in_process("select", root, "-n", 1)
    assert "of 4 pages" in result.stdout
    assert not Workspace.open(root).ledger.get_records(UPRIGHT_STEP)
    assert 'value="stamp"' in (root / "to-label" / "batch-1" / "tasks.xml").read_text()


def test_pages_with_colliding_names_are_not_offered(samples, tmp_path):
    for directory, source in (("a", "report-01.pdf"), ("b", "report-03.pdf")):
        (tmp_path / directory).mkdir()
        shutil.copy(samples.pages / source, tmp_path / directory / "report.pdf")
    run_cli_in_process("init", tmp_path / "ws", "--pages", tmp_path / "a", "--pages", tmp_path / "b")
    with pytest.raises(UserError, match=r"name.*--pages\)"):
        run_cli_in_process("select", tmp_path / "ws")
