from docengine.structures.coco import build_coco_annotation


def test_box_annotation_has_the_box_area_and_no_score():
    assert build_coco_annotation(2, (1, 2, 3, 4), 12.00004) == {
        "category_id": 2,
        "bbox": [1, 2, 3, 4],
        "area": 12.0,
        "iscrowd": 0,
        "segmentation": [],
    }
    assert build_coco_annotation(2, (1, 2, 3, 4), 12.00004, area_decimals=None)["area"] == 12.00004


def test_polygon_annotation_has_the_polygon_area_and_keeps_a_zero_score():
    triangle = [[0, 0, 4, 0, 4, 3]]
    annotation = build_coco_annotation(1, (0, 0, 4, 3), 12, polygon=triangle, score=0.0)
    assert (annotation["area"], annotation["segmentation"], annotation["score"]) == (6, triangle, 0)
