"""Documents and the test split: copies of test pages, and the flat directories of data sets."""

import pypdfium2 as pdfium
import pytest
from reportlab.pdfgen.canvas import Canvas

from docengine.errors import UserError
from tests.support.cli import query_rows, run_cli_in_process
from tests.support.labels import write_page_images
from tests.support.pages import write_coco

BOX = [30, 40, 60, 12]


def write_form(path, number, is_ticked=False, font="Helvetica"):
    """Write a filled page, a page of instructions that all forms share, and an empty page."""
    path.parent.mkdir(exist_ok=True)
    canvas = Canvas(str(path), (300, 400))
    canvas.setFont(font, 9)
    canvas.drawString(30, 350, "Application")
    canvas.acroForm.textfield(name="number", value=number, x=30, y=300, width=90, height=16, fontSize=9)
    if is_ticked:
        canvas.line(30, 280, 35, 285)
    canvas.showPage()
    canvas.drawString(30, 350, "Instructions for applicants")
    canvas.showPage()
    canvas.showPage()
    canvas.save()
    return path


def ingest_pages(tmp_path, test_name, labelled_name=None):
    """Run `init` and ingest. Return the messages, and the names in the test split."""
    root, options = tmp_path / "ws", ["--test", write_coco(tmp_path / "test.json", {test_name: [BOX]})]
    if labelled_name:
        options += ["--labels", write_coco(tmp_path / "labels.json", {labelled_name: [BOX]})]
    run_cli_in_process("init", root, "--pages", tmp_path / "pages", *options)
    stderr = run_cli_in_process("run", root, "--until", "ingest").stderr
    return stderr, {name for (name,) in query_rows(root, "select name from pages where split = 'test'")}


def test_copies_of_test_pages_join_the_test_split_and_other_filled_forms_do_not(tmp_path):
    directory = tmp_path / "pages"
    with pdfium.PdfDocument(write_form(directory / "test.pdf", "10037")) as document:
        document.init_forms()
        document.save(directory / "resaved.pdf", version=17)
        document[0].render(2, rotation=90).to_pil().save(directory / "image.jpg", quality=70)
    write_form(directory / "other-font.pdf", "10037", font="Helvetica-Oblique")
    write_form(directory / "digit.pdf", "10087")
    write_form(directory / "tick.pdf", "10037", is_ticked=True)
    expected = {
        f"{stem}.pdf#page={number}" for stem in ("test", "resaved", "other-font") for number in (1, 2, 3)
    }
    expected |= {"image.jpg", "digit.pdf#page=2", "tick.pdf#page=2"}
    assert ingest_pages(tmp_path, "test.pdf#page=1", "digit.pdf#page=1")[1] == expected

    def add_labels(name):
        run_cli_in_process("add", tmp_path / "ws", "--labels", write_coco(tmp_path / "l.json", {name: [BOX]}))

    with pytest.raises(UserError, match=r"resaved\.pdf#page=1.*test\.pdf#page=1"):
        add_labels("resaved.pdf#page=1")
    add_labels("resaved.pdf#page=2")
    assert "WARNING" in run_cli_in_process("run", tmp_path / "ws", "--until", "ingest").stderr
    query = "select name from pages where split = 'labelled'"
    assert query_rows(tmp_path / "ws", query) == [("digit.pdf#page=1",)]


def test_images_in_a_dataset_directory_are_separate_documents(tmp_path):
    write_page_images(
        tmp_path / "pages",
        "train/1.png",
        "images/2.png",
        "set [1]/val/3.png",
        "set [1]/val/4.png",
        "images/07/5.png",
    )
    assert ingest_pages(tmp_path, "set [1]/val/3.png", "train/1.png")[1] == {
        "set [1]/val/3.png",
        "set [1]/val/4.png",
    }
    assert query_rows(tmp_path / "ws", "select document from pages where document != name") == [
        ("images/07",)
    ]


def test_corpus_that_is_one_document_is_reported(tmp_path):
    write_page_images(tmp_path / "pages", "scans/1.png", "scans/2.png")
    assert "inputs.document_pattern" in ingest_pages(tmp_path, "scans/1.png")[0]
