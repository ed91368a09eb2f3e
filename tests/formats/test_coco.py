import json

import numpy as np
import pytest

from docengine.errors import PageError, UserError
from docengine.formats.coco import read_coco
from docengine.geometry.boxes import convert_xyxy_to_xywh
from docengine.structures.page import Page
from tests.support.cli import write_edited_coco
from tests.support.pages import make_random_boxes, write_coco


def make_page(width, height):
    return Page("id", "a.png", "a.png", width, height, "", 0, False)


@pytest.fixture
def coco_path(tmp_path):
    return write_coco(tmp_path / "labels.json", {"Büro/a.png": [[30, 40, 60, 80]]}, label="Überschrift")


@pytest.mark.parametrize("seed", range(10))
def test_labels_at_any_resolution_map_to_the_same_boxes(seed, tmp_path):
    rng = np.random.default_rng(seed)
    boxes, scale = make_random_boxes(rng, 5), rng.uniform(0.3, 4)
    path = write_coco(
        tmp_path / "a.json",
        {"a.png": convert_xyxy_to_xywh(boxes * scale).tolist()},
        (600 * scale, 800 * scale),
    )
    assert read_coco(path).pages[0].map_to_page(make_page(600, 800)).boxes == pytest.approx(boxes)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_encodings_backslashes_and_nfd_names_are_normalized(coco_path, encoding):
    coco = json.loads(coco_path.read_text())
    coco["images"][0] |= {"file_name": "Bu\u0308ro\\a.png", "id": "0"}
    coco_path.write_text(json.dumps(coco, ensure_ascii=False, indent=1), encoding=encoding, newline="\r\n")
    label_file = read_coco(coco_path)
    assert (list(label_file.classes), label_file.pages[0].name) == (["Überschrift"], "Büro/a.png")
    assert label_file.pages[0].regions.boxes.tolist() == [[30, 40, 90, 120]]


def test_polygons_are_rescaled_with_their_boxes(coco_path):
    write_edited_coco(
        coco_path,
        coco_path,
        lambda coco: coco["annotations"][0].update(segmentation=[[30, 40, 90, 40, 90, 120]]),
    )
    assert read_coco(coco_path).pages[0].map_to_page(make_page(600, 800)).polygons[0] == [
        [60, 80, 180, 80, 180, 240]
    ]


def test_different_aspect_ratio_raises_page_error(coco_path):
    with pytest.raises(PageError, match=r"300 x 400.*400 x 300"):
        read_coco(coco_path).pages[0].map_to_page(make_page(400, 300))


@pytest.mark.parametrize(
    ("edit", "pattern"),
    [
        (lambda coco: coco["annotations"][0].update(category_id=3), "category_id 3"),
        (lambda coco: coco["annotations"][0].update(image_id=3), "image_id 3"),
        (lambda coco: coco["annotations"][0].update(bbox=[1, 2, 3]), "annotations.0.bbox"),
        (lambda coco: coco["annotations"][0].update(bbox=[1, 2, 3, float("nan")]), "finite"),
        (lambda coco: coco["images"].append(coco["images"][0]), r"labels\.json.*\bid"),
        (lambda coco: coco.pop("categories"), "categories"),
    ],
)
def test_invalid_record_error_names_the_key(coco_path, edit, pattern):
    with pytest.raises(UserError, match=pattern):
        read_coco(write_edited_coco(coco_path, coco_path, edit))


@pytest.mark.parametrize(
    ("text", "pattern"), [("[]", r"labels\.json.*COCO"), ('{"images": [', r"labels\.json.*JSON")]
)
def test_non_coco_content_is_rejected(coco_path, text, pattern):
    coco_path.write_text(text)
    with pytest.raises(UserError, match=pattern):
        read_coco(coco_path)
