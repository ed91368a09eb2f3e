"""Label Studio tasks with several images or a PDF: each region lands on its page, or the file is refused."""

import pytest

from docengine.errors import UserError
from tests.support.labels import write_json

FIRST, SECOND = (f"/data/local-files/?d=sheets/sheet-{number}.png" for number in (1, 2))
PDF = "/data/upload/1/0a1b2c3d-book.pdf"
HEADING, TABLE = [("heading", [60, 80, 420, 200])], [("table", [60, 280, 420, 400])]
VALUES = [
    {"x": 10, "y": y, "width": 60, "height": 15, "rectanglelabels": [name]}
    for name, y in (("heading", 10), ("table", 35))
]


def write_task(directory, data, *results):
    return write_json(directory / "tasks.json", [{"data": data, "annotations": [{"result": results}]}])


def write_two_regions(directory, data, targets):
    """Write the heading and the table with one id. A target is an `item_index` or a `to_name`."""
    results = (
        {"id": "r0", "original_width": 300, "original_height": 400, "value": value}
        | ({"to_name": "pdf", "item_index": target} if isinstance(target, int) else {"to_name": target})
        for value, target in zip(VALUES, targets, strict=True)
    )
    return write_task(directory, data, *results)


@pytest.mark.parametrize(
    ("data", "targets"),
    [
        ({"back": SECOND, "front": FIRST}, ["front", "back"]),
        ({"url_back": SECOND, "url_front": FIRST}, ["frontImage", "backImage"]),
        ({"image1": FIRST, "image2": SECOND}, ["img-1", "img-2"]),
        ({"pdf": PDF, "cover": SECOND, "pages": [FIRST, SECOND]}, [0, 1]),
        ({"document": [{"page": FIRST}, {"note": "no image"}, {"page": SECOND}]}, ["page_0", "page_2"]),
        ({"images": [FIRST, SECOND]}, ["image1", "image2"]),
    ],
)
def test_regions_land_on_the_image_of_their_tag(import_boxes, tmp_path, data, targets):
    labels_path = write_two_regions(tmp_path, data, targets)
    assert import_boxes(labels_path) == {"sheet-1.png": HEADING, "sheet-2.png": TABLE}


@pytest.mark.parametrize(
    ("data", "targets", "pattern"),
    [
        ({"a": FIRST, "b": SECOND}, ["left", "right"], r"data\.a, data\.b.*to_name"),
        ({"image": FIRST, "back": SECOND}, ["image", "image2"], "to_name.*image2"),
        ({"image0": FIRST, "image1": SECOND}, ["img1", "img1"], "to_name img1"),
        ({"pages": [FIRST, SECOND]}, ["left", "right"], "item_index"),
        ({"pages": [FIRST, SECOND]}, [0, 2], r"item 2 of data\.pages"),
    ],
)
def test_undetermined_image_is_an_error(import_boxes, tmp_path, data, targets, pattern):
    with pytest.raises(UserError, match=pattern):
        import_boxes(write_two_regions(tmp_path, data, targets))


def test_unopened_page_of_a_submitted_task_is_not_blank(import_boxes, tmp_path):
    labels_path = write_two_regions(tmp_path, {"pages": [FIRST, SECOND]}, [1, 1])
    assert import_boxes(labels_path) == {"sheet-2.png": HEADING + TABLE}


def test_json_min_is_read_only_if_it_identifies_the_images(import_boxes, tmp_path):
    def write_record(**fields):
        return write_json(tmp_path / "min.json", [{"id": 1, "annotation_id": 1, **fields}])

    for data in ({"pages": [FIRST, SECOND]}, {"image": FIRST, "back": SECOND}):
        with pytest.raises(UserError, match=r"JSON-MIN.*as JSON"):
            import_boxes(write_record(label=VALUES, **data))
    repeater = write_record(document=[{"page": FIRST}, {"page": SECOND}], box_0=VALUES[:1], box_1=VALUES[1:])
    assert import_boxes(repeater) == {"sheet-1.png": HEADING, "sheet-2.png": TABLE}


def test_pdf_regions_are_fractions_on_one_based_pages_and_rotate_in_pixels(import_boxes, tmp_path):
    def write_pdf_task(**changes):
        box = {"x": 0.1, "y": 0.1, "width": 0.6, "height": 0.15, "ocrlabels": ["heading"], "pageIndex": 1}
        results = ({"to_name": "pdf", "value": value} for value in (box, box | changes))
        return write_task(tmp_path, {"cover": FIRST, "source": PDF}, *results)

    assert import_boxes(write_pdf_task(x=0.5, rotation=90, pageIndex=2, ocrlabels=["a", "b"])) == {
        "book.pdf#page=1": HEADING,
        "book.pdf#page=2": [("a", [180, 80, 300, 440]), ("b", [180, 80, 300, 440])],
    }
    for changes, pattern in (
        ({"pageIndex": 0}, "pageIndex"),
        ({"pageIndex": 3}, "page=3"),
        ({"x": 10}, "0 to 1"),
    ):
        with pytest.raises(UserError, match=pattern):
            import_boxes(write_pdf_task(**changes))
