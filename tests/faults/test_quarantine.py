"""A complete run and its downstream commands, offline and with pages that hang or crash native code."""

import json
import os
import shutil
import sys
from collections import Counter
from pathlib import Path

import pytest

from tests.support.cli import query_rows
from tests.support.forked_cli import run_cli_forked
from tests.support.namespace import create_namespace
from tests.support.pages import write_coco
from tests.support.small_corpus import write_three_line_pdf

pytest.importorskip("tesserocr")
pytestmark = pytest.mark.slow
LISTING_CRASH_FILE, HANGING_PAGE = "listing.pdf", "bad.pdf#page=2"
VIEW_CRASH_PAGE, TESSERACT_CRASH_PAGE = "bad.pdf#page=3", "scan.png"


def test_faulty_pages_fail_alone_in_every_step_and_no_connection_is_attempted(input_arguments, tmp_path):
    (faulty_directory := tmp_path / "faulty").mkdir()
    write_three_line_pdf(faulty_directory / "listing.pdf", 301)
    write_three_line_pdf(faulty_directory / "bad.pdf", 300, 302, 303, 300)
    boxes_by_name = {name: [[29, 40, 118, 14]] for name in (HANGING_PAGE, VIEW_CRASH_PAGE)}
    labels_path = write_coco(tmp_path / "faulty.json", boxes_by_name)
    workspace, log_path = tmp_path / "ws", tmp_path / "faults.log"
    model_directory, output_path = tmp_path / "model", tmp_path / "out.json"
    fault_environment = {
        "PYTHONPATH": os.pathsep.join([str(Path(__file__).with_name("fault_injection")), *sys.path]),
        "FAULT_LOG": str(log_path),
        "DOCENGINE_PAGE_SECONDS": "3",
    }
    with create_namespace() as namespace:

        def run_with_faults(*arguments):
            run_cli_forked(*arguments, env=fault_environment, namespace=namespace)

        run_cli_forked("init", workspace, *input_arguments, namespace=namespace)
        run_cli_forked(
            "add", workspace, "--pages", faulty_directory, "--labels", labels_path, namespace=namespace
        )
        run_with_faults("run", workspace)
        fault_counts = Counter(log_path.read_text().split())
        run_with_faults("report", workspace)
        run_with_faults("select", workspace, "-n3")
        run_with_faults("export", workspace, "--format=yolo", "--images", "-o", tmp_path / "yolo")
        assert Counter(log_path.read_text().split()) == fault_counts
        run_cli_forked("export", workspace, "--format=onnx", "-o", model_directory, namespace=namespace)
        run_with_faults("predict", model_directory, faulty_directory, "-o", output_path, "--vision-only")
        assert namespace.count_connection_attempts() == 0
        connect_code = "import socket; socket.socket().connect_ex(('127.0.0.1', 9))"
        namespace.run_command(sys.executable, "-c", connect_code)
        assert namespace.count_connection_attempts() > 0

    assert fault_counts["hang"] == 1
    assert max(fault_counts.values()) <= 3  # once in its shard, and twice in isolation
    rejects = query_rows(workspace, "select name, stage, reason from rejects")
    assert len({reject[:2] for reject in rejects}) == len(rejects)
    reasons = {name: {reason for other, _, reason in rejects if other == name} for name, _, _ in rejects}
    assert {name: len(page_reasons) for name, page_reasons in reasons.items()} == dict.fromkeys(
        (LISTING_CRASH_FILE, HANGING_PAGE, VIEW_CRASH_PAGE, TESSERACT_CRASH_PAGE), 1
    )
    (timeout_reason,), (crash_reason,) = reasons[HANGING_PAGE], reasons[TESSERACT_CRASH_PAGE]
    assert " 3 s" in timeout_reason and " documents.pdf." in timeout_reason
    assert "Segmentation fault" in crash_reason and " ocr.tesseract." in crash_reason
    unread_pages_query = "select name from pages anti join ocr_lines using (page_id)"
    assert set(query_rows(workspace, unread_pages_query)) == {(HANGING_PAGE,), (TESSERACT_CRASH_PAGE,)}
    predictions = json.loads(output_path.read_text())
    assert [image["file_name"] for image in predictions["images"]] == [f"bad.pdf#page={n}" for n in (1, 3, 4)]
    assert {entry["name"] for entry in predictions["skipped"]} == {LISTING_CRASH_FILE, HANGING_PAGE}

    shutil.rmtree(workspace / "deadly")
    run_cli_forked("run", workspace, "--until=ocr")
    assert not query_rows(workspace, "from rejects where stage in ('ingest', 'ocr')")
    assert not query_rows(workspace, unread_pages_query)
