from dataclasses import replace

import numpy as np
import pytest

from docengine.detectors.tiling import detect_in_tiles
from docengine.detectors.views import PageInput
from docengine.detectors.words import NO_WORDS
from docengine.geometry.boxes import clip_boxes, compute_box_areas
from docengine.geometry.polygons import box_to_polygon, compute_polygon_area
from docengine.geometry.regions import Regions
from docengine.training.augmentation import TrainingSample, crop_random_tile
from tests.support.large_pages import write_columns

PAGE_INPUT = PageInput(256, 0.7, "grey+ink")


@pytest.fixture
def page(tmp_path):
    return write_columns(tmp_path / "a.pdf", (600, 800), 20)


def test_ordinary_page_is_one_tile(page):
    view = PAGE_INPUT.render_view(page)
    assert [tile.box for tile in view.list_tiles()] == [(0, 0, *view.pixels.shape[1::-1])]


@pytest.mark.parametrize("rotation", [0, 90])
@pytest.mark.parametrize("has_polygons", [False, True])
def test_regions_cut_by_tiles_are_found_whole_and_once(page, rotation, has_polygons):
    page = replace(page, magnification=3.0, rotation_degrees=rotation)
    cells = [[x, y, x + 130, y + 70] for x in range(200, 1000, 150) for y in range(300, 1500, 90)]
    boxes = [[20, 20, 1180, 250], [20, 280, 180, 1580], [190, 290, 1100, 1550], *cells]
    expected = Regions.from_arrays(boxes, [0, 0, 1] + [0] * len(cells))

    def detect_visible_parts(tile):
        assert tile.pixels.shape == (256, 192, 2)
        visible_boxes = clip_boxes(tile.from_page.map_boxes(expected.boxes), 192, 256)
        parts = replace(expected, boxes=visible_boxes, embeddings=np.ones((len(expected), 4)))
        parts = parts[compute_box_areas(visible_boxes) > 0]
        parts = parts.with_polygons(list(map(box_to_polygon, parts.boxes))) if has_polygons else parts
        return parts.apply_transform(tile.from_page.inverse)

    actual = detect_in_tiles(PAGE_INPUT.render_view(page), page, detect_visible_parts)
    assert sorted(actual.boxes.round().tolist()) == sorted(boxes)
    assert actual.embeddings.shape == (len(boxes), 4)
    if has_polygons:
        areas = list(map(compute_polygon_area, actual.polygons))
        assert areas == pytest.approx(compute_box_areas(actual.boxes), rel=0.02)


def test_page_without_detections_has_no_regions(page):
    page = replace(page, magnification=2.0)
    assert not len(detect_in_tiles(PAGE_INPUT.render_view(page), page, lambda tile: Regions.empty()))


def test_training_tile_keeps_the_visible_part_of_a_long_region(page):
    view = PAGE_INPUT.render_view(replace(page, magnification=4.0))
    regions = Regions.from_arrays([[0, 0, page.width, page.height]], [0]).apply_transform(view.from_page)
    sample = crop_random_tile(TrainingSample(view.pixels, regions, NO_WORDS), view, np.random.default_rng(0))
    assert sample.pixels.shape == (256, 192, 2)
    assert sample.regions.boxes.round().tolist() == [[0, 0, 192, 256]]
