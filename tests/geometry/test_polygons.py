import numpy as np
import pytest
import shapely

from docengine.evaluation.coco_ap import compute_average_precisions
from docengine.geometry.polygons import (
    box_to_polygon,
    clip_polygon,
    compute_polygon_area,
    geometry_to_polygon,
    mask_to_polygon,
    polygon_to_geometry,
    rasterize_polygon,
)
from docengine.geometry.regions import Regions
from tests.support.pages import make_random_boxes
from tests.support.polygons import assert_valid_polygon

BOX = np.array([10.0, 20, 110, 60])


@pytest.mark.parametrize("seed", range(30))
def test_random_mask_gives_valid_polygon_inside_box(seed):
    rng = np.random.default_rng(seed)
    box = make_random_boxes(rng, 1)[0]
    assert_valid_polygon(mask_to_polygon(rng.normal(0.3, 1, rng.integers(1, 20, 2)), box), box)


@pytest.mark.parametrize("seed", range(30))
def test_random_polygon_is_clipped_to_valid_polygon_inside_box(seed):
    rng = np.random.default_rng(seed)
    polygon = [rng.uniform(0, 120, 2 * rng.integers(3, 15)).tolist() for _ in range(3)]
    assert_valid_polygon(clip_polygon(polygon, BOX), BOX)


@pytest.mark.parametrize("seed", range(10))
def test_rasterization_round_trip_preserves_shape_with_few_vertices(seed):
    x, y = np.random.default_rng(seed).uniform((30, 30), (90, 50))
    l_shape = [[10, 20, 110, 20, 110, y, x, y, x, 60, 10, 60]]
    restored = mask_to_polygon(rasterize_polygon(l_shape, BOX, (40, 100)) - 0.5, BOX)
    assert len(restored[0]) <= 2 * 8
    assert polygon_to_geometry(restored).symmetric_difference(
        polygon_to_geometry(l_shape)
    ).area < 0.03 * compute_polygon_area(l_shape)


@pytest.mark.parametrize("logit", [1.0, -1.0])
def test_full_or_empty_mask_gives_box(logit):
    polygon = mask_to_polygon(np.full((3, 7), logit), BOX)
    assert len(polygon[0]) == 8 and polygon_to_geometry(polygon).equals(shapely.box(*BOX))


def test_holes_are_excluded_from_polygon():
    holes = shapely.box(20, 30, 40, 50) | shapely.box(60, 30, 80, 50)
    polygon = geometry_to_polygon(shapely.box(*BOX) - holes)
    assert_valid_polygon(polygon, BOX)
    assert compute_polygon_area(polygon) == pytest.approx(4000 - 800, abs=10)


def test_mask_ap_distinguishes_polygons_with_equal_boxes():
    ground_truth = [
        Regions.from_arrays(BOX, [0], polygons=[[[10, 20, 110, 20, 110, 44, 60, 44, 60, 60, 10, 60]]])
    ]

    def compute_mask_ap(predictions):
        return compute_average_precisions(ground_truth, [predictions], ["text"], use_masks=True)[
            "mask_AP", None
        ]

    assert compute_mask_ap(ground_truth[0]) == pytest.approx(100)
    # The polygon covers 0.8 of its box, which passes 7 of the 10 thresholds.
    assert compute_mask_ap(Regions.from_arrays(BOX, [0])) == compute_mask_ap(
        Regions.from_arrays(BOX, [0], polygons=[box_to_polygon(BOX)])
    )
    assert compute_mask_ap(Regions.from_arrays(BOX, [0])) == pytest.approx(70)
