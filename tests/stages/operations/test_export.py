import json
import os
import re
import subprocess

import numpy as np
import pytest
import yaml
from lxml import etree
from PIL import ExifTags, Image
from pycocotools.coco import COCO

from docengine.errors import UserError
from docengine.formats.image_names import build_image_name
from docengine.workspace.reader import WorkspaceReader
from docengine.workspace.workspace import Workspace, acquire_read_lock, acquire_write_lock
from tests.support.cli import CLI_EXECUTABLE, query_rows, query_value, run_cli_in_process
from tests.support.labels import init_and_read_labels
from tests.support.pages import write_coco, write_pdf


def run_export(workspace, format_name, target, *options):
    return run_cli_in_process("export", workspace, "--format", format_name, "-o", target, *options)


def test_default_export_has_labels_and_layouts_but_no_test_pages(completed_workspace, tmp_path):
    run_export(completed_workspace, "coco", tmp_path / "out.json")
    coco = COCO(tmp_path / "out.json")
    query = "select name, label, round(x0, 3) from {} join pages using (page_id) where pages.split != 'test'"
    assert sorted(
        (
            coco.imgs[annotation["image_id"]]["file_name"],
            coco.cats[annotation["category_id"]]["name"],
            annotation["bbox"][0],
        )
        for annotation in coco.anns.values()
    ) == [
        (name, label, pytest.approx(x0, abs=1e-3))
        for name, label, x0 in sorted(query_rows(completed_workspace, query.format("regions")))
    ]
    assert sum("score" in annotation for annotation in coco.anns.values()) == query_value(
        completed_workspace, "select count(*) from regions where source = 'fused'"
    )


def test_pseudo_labels_have_uncertain_areas_as_ignore_regions(completed_workspace, samples, tmp_path):
    min_score = query_value(completed_workspace, "select median(score) from pseudo_labels")
    options = "--source", "pseudo_labels", "--min-score", min_score
    run_cli_in_process("export", completed_workspace, "-o", tmp_path / "out.json", *options)
    coco = COCO(tmp_path / "out.json")
    strict_count = query_value(
        completed_workspace, f"select count(*) from pseudo_labels where score >= {min_score}::double"
    )
    assert len(coco.getAnnIds(iscrowd=False)) == strict_count
    assert len(coco.getAnnIds(iscrowd=True)) > strict_count / 2
    imported = init_and_read_labels(tmp_path / "ws", samples.pages, tmp_path / "out.json")
    assert sum(map(len, imported.values())) == strict_count
    assert "ignore regions" in run_export(completed_workspace, "yolo", tmp_path / "yolo", *options).stderr


def test_jsonl_has_every_page_with_the_text_of_the_regions_table(completed_workspace, tmp_path):
    run_cli_in_process("export", completed_workspace, "-o", tmp_path / "out.jsonl")
    pages = [json.loads(line) for line in (tmp_path / "out.jsonl").read_text().splitlines()]
    assert len(pages) == query_value(completed_workspace, "select count(*) from pages")
    actual = [(page["name"], region["order"], region["text"]) for page in pages for region in page["regions"]]
    query = "select name, reading_order, text from regions join pages using (page_id)"
    assert sorted(actual) == sorted(query_rows(completed_workspace, query))


def test_yolo_validates_on_held_out_documents(completed_workspace, tmp_path):
    splits = [f"--split={split}" for split in ("labelled", "unlabelled", "test")]
    run_export(completed_workspace, "yolo", tmp_path / "out", *splits)
    dataset = yaml.safe_load((tmp_path / "out" / "data.yaml").read_text())
    pages = list(WorkspaceReader(Workspace.open(completed_workspace)).iter_pages())
    pages_by_entry = {
        f"./images/{name}": page for page in pages for name in (page.name, build_image_name(page))
    }
    train, validation, test = (
        [pages_by_entry[entry] for entry in (tmp_path / "out" / dataset[key]).read_text().splitlines()]
        for key in ("train", "val", "test")
    )
    assert len({*train, *validation, *test}) == len(train) + len(validation) + len(test) == len(pages)
    assert len(train) > len(validation) and any(page.has_labels for page in validation)
    assert not {page.document for page in train} & {page.document for page in validation}
    assert {page.split for page in test} == {"test"} and "test" not in {page.split for page in validation}


def test_read_only_workspace_is_exported(completed_workspace, tmp_path):
    # Without a mapped user, the namespace has no capabilities, so that permissions apply to root too.
    prefix = ["unshare", "--user"] if os.geteuid() == 0 else []
    if prefix and subprocess.run([*prefix, "true"]).returncode:
        pytest.skip("root ignores permissions, and user namespaces are unavailable")
    subprocess.run(["chmod", "-R", "a-w", completed_workspace], check=True)
    try:
        assert subprocess.run([*prefix, "touch", completed_workspace / "x"], capture_output=True).returncode
        for name in ("coco", "model"):
            arguments = "export", completed_workspace, "--format", name, "-o", tmp_path / name
            result = subprocess.run([*prefix, CLI_EXECUTABLE, *arguments], capture_output=True, text=True)
            assert result.returncode == 0 and "WARNING" not in result.stderr, result.stderr
            assert any((tmp_path / name).glob("*.json"))
    finally:
        subprocess.run(["chmod", "-R", "u+w", completed_workspace], check=True)


def test_export_and_run_exclude_each_other(completed_workspace, tmp_path):
    with acquire_write_lock(completed_workspace), pytest.raises(UserError, match="Another"):
        run_export(completed_workspace, "coco", tmp_path / "out")
    with acquire_read_lock(completed_workspace), pytest.raises(UserError, match="Another"):
        run_cli_in_process("run", completed_workspace)


@pytest.mark.parametrize(
    ("options", "query"),
    [
        (["--source", "labels"], "labels"),
        (["--split", "test"], "labels where split = 'test'"),
        (["--source", "prior_regions", "--min-score", "0.5"], "prior_regions where score >= 0.5"),
    ],
)
def test_source_split_and_min_score_filters(completed_workspace, tmp_path, options, query):
    run_export(completed_workspace, "cvat", tmp_path / "out", *options)
    coco = json.loads((tmp_path / "out" / "annotations" / "instances_default.json").read_text())
    assert len(coco["annotations"]) == query_value(completed_workspace, f"select count(*) from {query}") > 0


@pytest.fixture
def small_workspace(tmp_path):
    write_pdf(tmp_path / "pages" / "a.pdf", "First words <here>")
    rotated_image, exif = Image.new("L", (400, 300), 255), Image.Exif()
    rotated_image.paste(0, (0, 0, 50, 50))
    exif[ExifTags.Base.Orientation] = 6
    rotated_image.save(tmp_path / "pages" / "phone.jpg", exif=exif)
    boxes = {
        "a.pdf#page=1": [[0, 200, 300, 50], [55, 30, 200, 30], [20, 30, 35, 30]],
        "phone.jpg": [[250, 0, 50, 50]],
    }
    labels = write_coco(tmp_path / "labels.json", boxes)
    run_cli_in_process("init", tmp_path / "ws", "--pages", tmp_path / "pages", "--labels", labels)
    run_cli_in_process("run", tmp_path / "ws", "--until", "ocr")
    return tmp_path / "ws"


def test_page_xml_has_ordered_text_and_images_in_the_page_frame(small_workspace, tmp_path):
    assert (
        "WARNING: llm-prior" in run_export(small_workspace, "page-xml", tmp_path / "out", "--images").stderr
    )
    page = etree.parse(next((tmp_path / "out").glob("a-*.xml"))).find("{*}Page")
    order = [
        page.find(f"*[@id='{reference.get('regionRef')}']") for reference in page.iter("{*}RegionRefIndexed")
    ]
    assert [region.findtext("{*}TextEquiv/{*}Unicode") for region in order] == ["First", "words <here>", None]
    assert Image.open(tmp_path / "out" / page.get("imageFilename")).size == (600, 800)
    photo = Image.open(next((tmp_path / "out").glob("phone-*.jpg")))
    assert (photo.size, dict(photo.getexif())) == ((300, 400), {})
    assert np.asarray(photo)[:45, 255:].max() < 30

    (tmp_path / "pages" / "phone.jpg").unlink()
    assert "phone.jpg" in run_export(small_workspace, "page-xml", tmp_path / "out", "--images").stderr
    assert sorted(path.suffix for path in (tmp_path / "out").glob("[!.]*")) == [".png", ".xml"]


def test_only_an_unmodified_export_is_overwritten(small_workspace, tmp_path):
    for target, modified_file in (("out", "out/tasks.json"), ("out.json", "out.xml")):
        for _ in range(2):
            run_export(small_workspace, "label-studio", tmp_path / target)
        (tmp_path / modified_file).write_text("corrected")
        with pytest.raises(UserError, match=r"/out(\.xml)? .*-o"):
            run_export(small_workspace, "label-studio", tmp_path / target)
        assert (tmp_path / modified_file).read_text() == "corrected"
    for target, options, pattern in (
        ("labels.json", [], r"labels\.json.*-o"),
        (".", [], f"{re.escape(str(tmp_path))} .*-o"),
        ("pages/out", [], "pages/out.*inputs.pages"),
        ("ws/tables/out", [], "ws/tables/out.*ws/tables"),
        ("new.json", ["--images"], r"--images.*new\.json"),
        ("new", ["--source", "pages"], "--source pages.*fused_regions"),
        ("new", ["--source", "pseudo_labels"], "pseudo_labels.*docengine run"),
    ):
        with pytest.raises(UserError, match=pattern):
            run_export(small_workspace, "coco", tmp_path / target, *options)
    assert not [*tmp_path.glob("new*"), *tmp_path.glob(".docengine-*")]


def test_page_directory_and_working_directory_are_rejected_as_output(tmp_path, monkeypatch):
    for root, pages in (("ws", "ws/pages"), ("scans/ws", "scans")):
        write_pdf(tmp_path / pages / "a.pdf", "Words")
        run_cli_in_process("init", tmp_path / root, "--pages", tmp_path / pages)
    with pytest.raises(UserError, match=r"pages/out.*inputs.pages"):
        run_export(tmp_path / "ws", "coco", tmp_path / "ws" / "pages" / "out", "--images")
    (allowed_directory := tmp_path / "scans" / "ws" / "out").mkdir()
    with pytest.raises(UserError, match="docengine run"):
        run_export(tmp_path / "scans" / "ws", "coco", allowed_directory, "--images")
    monkeypatch.chdir(allowed_directory)
    with pytest.raises(UserError, match=re.escape(str(allowed_directory))):
        run_export("..", "coco", ".")
