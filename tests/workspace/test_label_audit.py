"""Labels that would poison training are named, and are not used as negative examples."""

import random
import re

import pytest
from reportlab.pdfgen.canvas import Canvas

from docengine.errors import UserError
from tests.support.cli import NO_DETECTORS, query_rows, run_cli_in_process
from tests.support.pages import write_coco, write_pdf
from tests.support.report import GeneratedReport

BOX, OUTSIDE_BOX = [30, 40, 60, 12], [900, 40, 60, 12]
WORDS = [
    "harbour",
    "board",
    "tide",
    "vessel",
    "cargo",
    "pilot",
    "anchor",
    "north",
    "quay",
    "dredge",
    "survey",
    "beacon",
    "channel",
    "berth",
]
PARAGRAPH_BOXES = [[28, 42 + 48 * index, 250, 38] for index in range(7)]
FIELD_BOX = [28, 12, 120, 12]


def ingest_labels(tmp_path, boxes_by_page, *options):
    """Run `init` and ingest for labels of a.pdf. Return ingest's messages and the labelled page numbers."""
    boxes_by_name = {f"a.pdf#page={number}": boxes for number, boxes in boxes_by_page.items()}
    labels_path, root = write_coco(tmp_path / "l.json", boxes_by_name), tmp_path / "ws"
    run_cli_in_process("init", root, "--pages", tmp_path / "a.pdf", "--labels", labels_path, *options)
    stderr = " ".join(run_cli_in_process("run", root, "--until", "ingest").stderr.split())
    query = "select page_index + 1 from pages where has_labels order by 1"
    return stderr, [number for (number,) in query_rows(root, query)]


def list_named_pages(text):
    return [int(number) for number in re.findall(r"#page=(\d+)", text)]


def write_prose_pdf(path, page_count):
    """Write pages with a field above seven paragraphs."""
    canvas, rng = Canvas(str(path), (300, 400)), random.Random(0)
    for _ in range(page_count):
        canvas.setFont("Courier", 8)
        canvas.drawString(30, 380, f"Reference {rng.randrange(10**6)}")
        for _, top, _, _ in PARAGRAPH_BOXES:
            for line in range(4):
                canvas.drawString(30, 392 - top - 9 * line, " ".join(rng.sample(WORDS, 10))[:50])
        canvas.showPage()
    canvas.save()


def test_pages_with_only_outside_labels_or_unopened_text_are_unlabelled(tmp_path):
    write_pdf(tmp_path / "a.pdf", "labelled", "outside", "unopened", "", "partly outside")
    stderr, labelled = ingest_labels(
        tmp_path, {1: [BOX], 2: [OUTSIDE_BOX], 3: [], 4: [], 5: [BOX, OUTSIDE_BOX]}
    )
    assert labelled == [1, 4, 5]
    assert sorted(list_named_pages(stderr)) == [2, 3, 5]
    run_cli_in_process("run", tmp_path / "ws", "--until", "ingest", "--set", "inputs.empty_pages=blank")
    assert query_rows(tmp_path / "ws", "select page_index + 1 from pages where not has_labels") == [(2,)]


def test_file_without_a_usable_label_is_refused(tmp_path):
    write_pdf(tmp_path / "a.pdf", "outside")
    with pytest.raises(UserError, match=r"l\.json.*page=1"):
        ingest_labels(tmp_path, {1: [OUTSIDE_BOX]})
    assert not (tmp_path / "ws").exists()


def test_unused_class_is_named_and_an_unopened_page_keeps_its_earlier_labels(tmp_path):
    write_pdf(tmp_path / "a.pdf", "first", "second")
    stderr, _ = ingest_labels(tmp_path, {1: [BOX]}, "--set", "classes=text,stamp")
    assert re.search(r"WARNING.*\bstamp\b", stderr)
    later_path = write_coco(tmp_path / "l.json", {"a.pdf#page=1": [], "a.pdf#page=2": [BOX]})
    run_cli_in_process("add", tmp_path / "ws", "--labels", later_path)
    run_cli_in_process("run", tmp_path / "ws", "--until", "ingest")
    assert query_rows(tmp_path / "ws", "select count(*) from labels") == [(2,)]


@pytest.mark.parametrize(
    ("boxes", "expected_pages"),
    [
        ([PARAGRAPH_BOXES, [FIELD_BOX], PARAGRAPH_BOXES], [2]),
        ([[box] for box in PARAGRAPH_BOXES[:3]], [1, 2, 3]),
        ([PARAGRAPH_BOXES] * 3, []),
        ([[FIELD_BOX]] * 3, []),
    ],
    ids=["one-incomplete", "all-incomplete", "complete", "fields-only"],
)
def test_incompletely_labelled_pages_are_named_in_a_warning(tmp_path, boxes, expected_pages):
    write_prose_pdf(tmp_path / "a.pdf", 3)
    stderr, labelled = ingest_labels(tmp_path, dict(enumerate(boxes, start=1)))
    assert labelled == [1, 2, 3]
    assert list_named_pages(stderr.partition("WARNING")[2]) == expected_pages


@pytest.mark.slow
def test_report_names_incomplete_pages_among_the_labels_to_check(tmp_path):
    write_prose_pdf(tmp_path / "a.pdf", 3)
    ingest_labels(tmp_path, {1: PARAGRAPH_BOXES, 2: PARAGRAPH_BOXES[:1], 3: PARAGRAPH_BOXES}, *NO_DETECTORS)
    run_cli_in_process("run", tmp_path / "ws", "--until", "fuse")
    assert list_named_pages(GeneratedReport(tmp_path / "ws", "--pages", 0).get_text("labels")) == [2]
