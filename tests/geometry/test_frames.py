import numpy as np
import pytest

from docengine.geometry.boxes import compute_box_sizes
from docengine.geometry.polygons import box_to_polygon
from docengine.geometry.regions import Regions
from docengine.structures.page import Page
from tests.support.pages import make_random_boxes


def make_skewed_frame(rng):
    rotation, skew = 90 * int(rng.integers(4)), rng.uniform(-15, 15)
    return Page(
        "", "", "", 1500, 1700, "", 0, False, rotation_degrees=rotation, skew_degrees=skew
    ).get_frame()


@pytest.mark.parametrize("seed", range(8))
def test_skewed_round_trip_preserves_regions(seed):
    rng = np.random.default_rng(seed)
    frame, boxes = make_skewed_frame(rng), make_random_boxes(rng, 30) + 250
    polygons = [[rng.uniform(box[:2], box[2:], (5, 2)).ravel().tolist()] for box in boxes[:10]]
    polygons += [box_to_polygon(box) for box in boxes[10:20]] + [None] * 10
    regions = Regions.from_arrays(boxes, np.zeros(30), polygons=polygons)
    mapped = regions.apply_transform(frame.to_page)
    restored = mapped.apply_transform(frame.from_page)
    assert restored.boxes == pytest.approx(boxes)
    for before, after in zip(polygons[:20], restored.polygons, strict=False):
        assert after[0] == pytest.approx(before[0])
    for box, mapped_box in zip(boxes[20:], mapped.boxes[20:], strict=True):
        corners = frame.to_page.map_points(np.reshape(box_to_polygon(box), (4, 2)))
        assert mapped_box == pytest.approx([*corners.min(axis=0), *corners.max(axis=0)])


@pytest.mark.parametrize("seed", range(4))
def test_rectangular_polygon_is_deskewed_like_its_box(seed):
    frame, box = make_skewed_frame(np.random.default_rng(seed)), np.array([400.0, 500, 900, 800])
    deskewed = Regions.from_arrays([box, box], [0, 0], polygons=[None, box_to_polygon(box)]).apply_transform(
        frame.from_page
    )
    assert deskewed.boxes[0] == pytest.approx(deskewed.boxes[1])
    assert deskewed.apply_transform(frame.to_page).boxes == pytest.approx(np.stack([box, box]))


def test_mapped_boxes_have_positive_area_and_are_clipped():
    frame = Page("", "", "", 1000, 1280, "", 0, False, skew_degrees=8).get_frame()
    assert (compute_box_sizes(frame.from_page.map_boxes(np.array([[100.0, 100, 900, 104]]))) > 0).all()
    assert frame.to_page.map_boxes(np.array([[0.0, 0, 1000, 1280]])).tolist() == [[0, 0, 1000, 1280]]
