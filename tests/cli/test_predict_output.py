"""The formats, the Python inputs and the resumption of `predict`."""

import io
import json
import shutil
import sqlite3
import subprocess
import time
from contextlib import closing, suppress

import numpy as np
import pyarrow.parquet as pq
import pytest
from lxml import etree
from PIL import ExifTags, Image

import docengine
from tests.support.cli import CLI_EXECUTABLE, run_cli_in_process
from tests.support.large_pages import write_greek_page, write_receipt
from tests.support.pages import write_pdf
from tests.support.predictions import run_predict_command


@pytest.fixture(scope="module")
def pdf(samples):
    return min(samples.pages.glob("*.pdf"))


def read_json_lines(path):
    return [json.loads(line) for line in path.read_text().splitlines()]


def test_all_interfaces_give_the_same_layout(exported_model, pdf, tmp_path):
    layouts = list(docengine.load_model(exported_model).predict(pdf))
    for name in ("out.jsonl", "out.parquet", "out.md"):
        run_cli_in_process("predict", exported_model, pdf, "-o", tmp_path / name)
    expected = [
        (page.name, region.order, region.label, region.text) for page in layouts for region in page.regions
    ]
    assert [region.order for region in layouts[0].regions] == list(range(len(layouts[0].regions)))
    assert expected == [
        (page["name"], region["order"], region["label"], region["text"])
        for page in read_json_lines(tmp_path / "out.jsonl")
        for region in page["regions"]
    ]
    rows = pq.read_table(tmp_path / "out.parquet").to_pylist()
    assert expected == [
        (row["name"], row["order"], row["label"], row["text"]) for row in rows if row["label"]
    ]
    annotations = run_predict_command(exported_model, pdf, tmp_path)["annotations"]
    assert sum(annotation["accepted"] for annotation in annotations) == len(expected)
    heading = next(region.text for region in layouts[0].regions if region.role in ("title", "heading"))
    assert f"# {heading}\n" in layouts[0].to_markdown()
    assert f"# {heading}\n" in (tmp_path / "out.md").read_text()


def test_min_score_tightens_the_layout_without_losing_text(exported_model, pdf, tmp_path):
    loose = run_predict_command(exported_model, pdf, tmp_path)["annotations"]
    min_score = float(np.median([entry["score"] for entry in loose if entry["accepted"]]))
    tight = run_predict_command(exported_model, pdf, tmp_path, "--min-score", min_score)["annotations"]
    assert sorted(entry["bbox"] for entry in tight if entry["accepted"]) == sorted(
        entry["bbox"] for entry in loose if entry["accepted"] and entry["score"] >= min_score
    )
    assert len(tight) == len(loose)
    characters = []
    for score in (0, 1):
        page = docengine.load_model(exported_model, min_score=score).predict_page(pdf)
        text = "".join([*page.unassigned, *(region.text for region in page.regions)])
        characters.append(sorted(filter(str.isalnum, text)))
    assert page.unassigned and characters[0] == characters[1]


def test_xml_suffix_needs_a_format_and_a_single_page(exported_model, pdf, tmp_path):
    output_path = tmp_path / "output" / "new.xml"
    for options in ([], ["--format", "alto"], ["--format", "coco"]):
        with pytest.raises(docengine.UserError, match=r"new\.xml"):
            run_cli_in_process("predict", exported_model, pdf, "-o", output_path, *options)
    assert not list(output_path.parent.iterdir())
    single_page = write_pdf(tmp_path / "one.pdf", "One page")
    run_cli_in_process("predict", exported_model, single_page, "-o", output_path, "--format", "page-xml")
    assert etree.parse(output_path).findtext(".//{*}TextLine/{*}TextEquiv/{*}Unicode") == "One page"


def test_exported_labels_and_a_workspace_are_not_overwritten(
    _completed_workspace_template, samples, pdf, tmp_path
):
    workspace = _completed_workspace_template
    run_cli_in_process("export", workspace, "--source", "labels", "-o", tmp_path / "labels.json")
    (tmp_path / "notes.md").write_text("The user's notes")
    for name, path in (
        ("coco", tmp_path / "labels.json"),
        ("markdown", tmp_path / "notes.md"),
        ("overlay", samples.pages / "out"),
    ):
        with pytest.raises(docengine.UserError, match=path.name):
            run_cli_in_process("predict", workspace, pdf, "--format", name, "-o", path)


def test_bytes_images_and_arrays_predict_like_their_files(exported_model, pdf, tmp_path):
    model = docengine.load_model(exported_model)
    assert model.predict_page(pdf.read_bytes(), 1).candidates == model.predict_page(pdf, 1).candidates
    pixels = np.full((200, 300), 255, np.uint8)
    pixels[30:120, 40:200] = np.random.default_rng(0).integers(0, 120, (90, 160))
    Image.fromarray(pixels).save(path := tmp_path / "page.png")
    exif = Image.Exif()
    exif[ExifTags.Base.Orientation] = 6
    Image.fromarray(np.rot90(pixels)).save(rotated := io.BytesIO(), "PNG", exif=exif)
    sources = [io.BytesIO(path.read_bytes()), Image.open(rotated), np.dstack([pixels] * 3) / 255]
    expected, *pages = model.predict(path, *sources)
    assert expected.candidates
    assert [page.name for page in pages] == [f"input-{number}.png" for number in (2, 3, 4)]
    assert all(page.candidates == expected.candidates for page in pages)
    for source, pattern in ((np.zeros((3, 20, 20)), r"\(3, 20, 20\)"), ([pdf], "list"), (b"text", "input-1")):
        with pytest.raises(docengine.UserError, match=pattern):
            model.predict_page(source)


def count_journal_rows(path):
    with suppress(sqlite3.Error), closing(sqlite3.connect(f"file:{path}?mode=ro", uri=True)) as database:
        return database.execute("select count(*) from results").fetchone()[0]
    return 0


def test_killed_predict_resumes_and_repeats_only_changed_files(exported_model, tmp_path):
    pages, output_path = tmp_path / "pages", tmp_path / "output" / "out.jsonl"
    write_pdf(pages / "a.pdf", "The original text")
    write_pdf(pages / "b.pdf", *(f"Text of page {number}" for number in range(30)))
    arguments = ["predict", exported_model, pages, "-o", output_path]
    journal_path = output_path.with_name(".out.jsonl.docengine-partial") / "results.sqlite"
    with subprocess.Popen([CLI_EXECUTABLE, *arguments], stderr=subprocess.DEVNULL) as process:
        while count_journal_rows(journal_path) < 3:
            assert process.poll() is None
            time.sleep(0.01)
        process.kill()
    assert not output_path.exists()
    with closing(sqlite3.connect(journal_path)) as database:  # rolls back an interrupted commit
        (finished_count,) = database.execute("select count(*) from results").fetchone()
    shutil.copytree(journal_path.parent, tmp_path / "interrupted")

    write_pdf(pages / "a.pdf", "The replaced text")
    assert f" {finished_count - 1} pages" in run_cli_in_process(*arguments).stderr
    resumed_output = output_path.read_text()
    assert "replaced" in resumed_output and not journal_path.parent.exists()

    shutil.copytree(tmp_path / "interrupted", journal_path.parent)
    assert "Resumed" not in run_cli_in_process(*arguments, "--min-score", 1e-9).stderr
    assert output_path.read_text() == resumed_output


def test_long_receipt_keeps_every_word(exported_model, tmp_path):
    page, texts = write_receipt(tmp_path / "a.pdf", 8000)
    markdown = docengine.load_model(exported_model).predict_page(page.path).to_markdown()
    assert markdown.split().count("board") == " ".join(texts).split().count("board")


def test_scan_in_another_script_is_reported(exported_model, tmp_path):
    page = write_greek_page(tmp_path / "a.png")
    result = run_cli_in_process("predict", exported_model, page.path, "-o", tmp_path / "a.jsonl")
    assert "Greek" in result.stderr and "a.png" in result.stderr
    with pytest.warns(UserWarning, match="Greek"):
        docengine.load_model(exported_model).predict_page(page.path)
