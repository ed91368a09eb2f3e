import json

import numpy as np
import pytest
from pycocotools.coco import COCO
from pycocotools.cocoeval import COCOeval
from reportlab.pdfgen.canvas import Canvas

from tests.support.cli import query_rows, query_value, run_cli_in_process
from tests.support.polygons import assert_valid_polygon

pytestmark = pytest.mark.slow

WIDTH, HEIGHT = 300, 400
SMALL_MODEL_OPTIONS = '{"page_input.long_side" = 256, "pages_per_step" = 1}'


def write_page_pdf(path, rng):
    """Write a heading (a box) and paragraphs with short last lines (polygons). Return the labels."""
    canvas = Canvas(str(path), pagesize=(WIDTH, HEIGHT), invariant=True)
    canvas.setFont("Courier-Bold", 15)
    canvas.drawString(30, HEIGHT - 40, title := f"Chapter {rng.integers(100, 999)}")
    labels, top = [(1, [30, 30, 9 * len(title), 13], [])], 70
    canvas.setFont("Courier", 10)
    for _ in range(4):
        full_line_count, last_line_length = int(rng.integers(1, 4)), int(rng.integers(5, 20))
        for row, length in enumerate([40] * full_line_count + [last_line_length]):
            canvas.drawString(30, HEIGHT - top - 7 - 11 * row, "".join(rng.choice(list("hkbdpqg"), length)))
        step, end, bottom = (
            top + 11 * full_line_count - 2,
            30 + 6 * last_line_length,
            top + 11 * full_line_count + 9,
        )
        ring = [30, top, 270, top, 270, step, end, step, end, bottom, 30, bottom]
        labels.append((2, [30, top, 240, bottom - top], [ring]))
        top = bottom + 20
    canvas.save()
    return labels


def write_labels(path, pages):
    annotations = [
        {"image_id": number, "category_id": label, "bbox": box, "segmentation": polygon}
        for number, labels in enumerate(pages.values())
        for label, box, polygon in labels
    ]
    images = [
        {"id": number, "file_name": f"{name}#page=1", "width": WIDTH, "height": HEIGHT}
        for number, name in enumerate(pages)
    ]
    categories = [{"id": 1, "name": "heading"}, {"id": 2, "name": "paragraph"}]
    path.write_text(json.dumps({"images": images, "annotations": annotations, "categories": categories}))
    return path


@pytest.fixture(scope="module")
def workspace(tmp_path_factory):
    directory, rng = tmp_path_factory.mktemp("masks"), np.random.default_rng(0)
    (directory / "pages").mkdir()
    pages = [
        (f"{number:02d}.pdf", write_page_pdf(directory / f"pages/{number:02d}.pdf", rng))
        for number in range(14)
    ]
    boxes = {name: [(label, box, []) for label, box, _ in labels] for name, labels in pages}
    run_cli_in_process(
        *("init", directory / "ws", "--pages", directory / "pages"),
        *("--labels", write_labels(directory / "labels.json", dict(pages[:6]))),
        *("--test", write_labels(directory / "test.json", dict(pages[11:]))),
        f"--set=llm.answers={write_labels(directory / 'answers.json', boxes)}",
        *(
            f"--set={role}.{setting}"
            for role in ("teacher", "student")
            for setting in ("steps=60", f"options={SMALL_MODEL_OPTIONS}")
        ),
    )
    assert "mask_AP" in run_cli_in_process("run", directory / "ws").stdout
    return directory / "ws"


def query_mask_ap(workspace, source):
    query = (
        f"select value from metrics where source = '{source}' and metric = 'mask_AP' and label = 'paragraph'"
    )
    return query_value(workspace, query)


@pytest.mark.parametrize("table", ["prior_regions", "teacher_regions", "fused_regions", "student_regions"])
def test_every_region_has_a_valid_polygon(workspace, table):
    output = query_rows(
        workspace, f"select polygon, x0, y0, x1, y1 from {table} where least(x1 - x0, y1 - y0) > 1"
    )
    assert output
    for polygon, *box in output:
        assert_valid_polygon(polygon, box)


@pytest.mark.parametrize("source", ["llm", "local", "fused", "predict"])
def test_polygons_follow_text_lines(workspace, source):
    # The ground-truth boxes, as masks, score about 60.
    assert query_mask_ap(workspace, source) > 80


def test_predict_writes_compact_polygons_with_same_mask_ap_as_evaluate(workspace, tmp_path):
    test_paths = sorted((workspace.parent / "pages").iterdir())[11:]
    run_cli_in_process("predict", workspace, *test_paths, "-o", tmp_path / "out.json")
    output = json.loads((tmp_path / "out.json").read_text())
    assert (
        max(
            len(ring)
            for entry in output["annotations"]
            if entry["accepted"]
            for ring in entry["segmentation"]
        )
        < 80
    )

    labels = json.loads((workspace.parent / "test.json").read_text())["annotations"]
    scale = np.array([output["images"][0]["width"] / WIDTH, output["images"][0]["height"] / HEIGHT])
    ground_truth = COCO()
    ground_truth.dataset = output | {
        "annotations": [
            {"id": number, "image_id": label["image_id"] + 1, "category_id": 2, "area": 1, "iscrowd": 0}
            | {"segmentation": [(np.reshape(label["segmentation"], (-1, 2)) * scale).ravel().tolist()]}
            for number, label in enumerate(labels, start=1)
            if label["segmentation"]
        ]
    }
    ground_truth.createIndex()
    evaluation = COCOeval(ground_truth, COCO(tmp_path / "out.json"), "segm")
    evaluation.evaluate()
    evaluation.accumulate()
    evaluation.summarize()
    assert 100 * evaluation.stats[0] == pytest.approx(query_mask_ap(workspace, "predict"), abs=0.1)


def test_box_only_workspace_has_no_masks(completed_workspace):
    assert query_value(completed_workspace, "select count(polygon) from fused_regions") == 0
    assert query_value(completed_workspace, "select count(polygon) from prior_regions") == 0
    assert query_value(completed_workspace, "select count(*) from metrics where metric like 'mask%'") == 0
    assert not (completed_workspace / "models" / "outlines").exists()
