"""The `score` command, on small files whose metrics can be computed on paper."""

import json

import pytest

from docengine.errors import UserError
from tests.support.cli import run_cli_in_process

TEXT_BOX, TITLE_BOX, EMPTY_BOX = [100, 200, 400, 100], [100, 50, 400, 50], [600, 600, 100, 100]


def write_coco(path, boxes_by_page, classes=("text", "title"), scale=1):
    """Write a COCO file. Each box is (class index, xywh, extra keys), and is multiplied by `scale`."""
    coco = {
        "images": [
            {"id": index, "file_name": name, "width": 1000 * scale, "height": 1000 * scale}
            for index, name in enumerate(boxes_by_page)
        ],
        "categories": [{"id": index, "name": name} for index, name in enumerate(classes)],
        "annotations": [
            {"image_id": index, "category_id": label, "bbox": [value * scale for value in box], **extra}
            for index, boxes in enumerate(boxes_by_page.values())
            for label, box, extra in boxes
        ],
    }
    path.write_text(json.dumps(coco))
    return path


@pytest.fixture
def ground_truth(tmp_path):
    pages = {"a.png": [(0, TEXT_BOX, {}), (1, TITLE_BOX, {})], "b.png": [(0, TEXT_BOX, {})]}
    return write_coco(tmp_path / "truth.json", pages)


def read_scores(*arguments):
    rows = json.loads(run_cli_in_process("score", *arguments, "--json").stdout)
    return {(row["metric"], row["label"]): row["value"] for row in rows}


def test_f1_counts_accepted_regions_and_missing_pages_while_ap_counts_all_candidates(ground_truth, tmp_path):
    boxes = [
        (1, TEXT_BOX, {"score": 0.9}),
        (1, EMPTY_BOX, {"score": 0.4}),
        (0, TITLE_BOX, {"score": 0.1, "accepted": False}),
    ]
    path = write_coco(tmp_path / "p.json", {"images/a.jpg": boxes}, classes=("Title", "text"), scale=2)
    scores = read_scores(ground_truth, path, "--map", "Title=title")
    assert scores["layout_precision", None] == 1 / 2 and scores["layout_recall", None] == pytest.approx(1 / 3)
    assert scores["layout_F1", None] == pytest.approx(0.4) and scores["layout_F1", "title"] == 0
    assert scores["AP", "title"] == pytest.approx(100) and scores["regions", "text"] == 2
    assert read_scores(ground_truth, path, "--min-score", "0.5")["layout_precision", None] == 1
    result = run_cli_in_process("score", ground_truth, path)
    assert result.stdout.index("F1") < result.stdout.index("AP")
    assert "b.png" in result.stderr and "Title" in result.stderr


def test_coco_results_list_uses_the_ids_of_the_ground_truth(ground_truth, tmp_path):
    (tmp_path / "p.json").write_text(
        json.dumps([{"image_id": 1, "category_id": 0, "bbox": TEXT_BOX, "score": 0.5}])
    )
    assert read_scores(ground_truth, tmp_path / "p.json")["layout_F1", None] == 0.5


def test_yolo_directory_is_scored_in_either_role(ground_truth, tmp_path):
    (tmp_path / "yolo/labels").mkdir(parents=True)
    (tmp_path / "yolo/classes.txt").write_text("title\ntext\n")
    (tmp_path / "yolo/labels/a.txt").write_text("1 0.3 0.25 0.4 0.1\n0 0.3 0.075 0.4 0.05\n")
    assert read_scores(ground_truth, tmp_path / "yolo")["layout_F1", None] == 0.8
    assert read_scores(tmp_path / "yolo", ground_truth)["layout_F1", None] == 1


def test_ap_counts_all_200_regions_of_a_page(tmp_path):
    boxes = [(0, [50 * (index % 20), 50 * (index // 20), 40, 40], {}) for index in range(200)]
    path = write_coco(tmp_path / "grid.json", {"a.pdf#page=2": boxes})
    assert read_scores(path, path)["AP", None] == pytest.approx(100)


@pytest.mark.parametrize("names", [["other.png"], ["a.png", "a.jpg"], ["a.png#page=2"]])
def test_unmatched_or_ambiguous_page_names_are_refused(ground_truth, tmp_path, names):
    path = write_coco(tmp_path / "p.json", {name: [(0, TEXT_BOX, {})] for name in names})
    with pytest.raises(UserError, match=names[-1]):
        run_cli_in_process("score", ground_truth, path)
