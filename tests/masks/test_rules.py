"""Rules in a page image: their polygons, and the characters that touch them."""

import cv2
import numpy as np
import pytest
import shapely

from docengine.documents.binarization import find_components
from docengine.geometry.boxes import compute_enclosing_box
from docengine.geometry.polygons import polygon_to_geometry
from docengine.geometry.regions import Regions
from docengine.masks.estimator import MaskEstimator
from docengine.structures.content import PageContent


@pytest.mark.parametrize("end", [(800, 430), (800, 370), (130, 900), (500, 50)])
@pytest.mark.parametrize("dashes", [[(0, 1)], [(0, 0.3), (0.35, 0.6), (0.65, 1)]])
def test_polygon_follows_a_thin_slanted_rule(end, dashes):
    image, rule = np.full((1000, 900), 255, np.uint8), shapely.LineString([(100, 400), end])
    for fractions in dashes:
        points = shapely.get_coordinates(rule.interpolate(fractions, normalized=True))
        cv2.line(image, *points.round().astype(int).tolist(), 0, 2)
    content = PageContent(900, 1000, [], find_components(image))
    regions = Regions.from_arrays([compute_enclosing_box(content.components.boxes)], [0])
    (polygon,) = MaskEstimator.fit([], [], 1).predict_polygons(content, regions).polygons
    geometry = polygon_to_geometry(polygon)
    assert rule.buffer(5).contains(geometry)
    assert geometry.intersection(rule).length > 0.95 * rule.length


def test_curve_is_not_a_slanted_rule():
    image = np.full((300, 600), 255, np.uint8)
    cv2.ellipse(image, (50, 250), (500, 200), 0, 270, 360, 0, 2)
    assert find_components(image).slants.tolist() == [0]


@pytest.mark.parametrize(("rule_ends", "expected_count"), [((20, 400), 4), ((100, 190), 1)])
def test_characters_are_detached_from_a_rule_but_not_from_the_stroke_that_joins_a_word(
    rule_ends, expected_count
):
    image = np.full((100, 500), 255, np.uint8)
    image[60:62, slice(*rule_ends)] = 0
    for x in (100, 140, 180):
        cv2.rectangle(image, (x, 44), (x + 9, 60), 0, 1)
    components = find_components(image)
    assert len(components.boxes) == expected_count
    assert components.pixel_counts.sum() == np.count_nonzero(image == 0)
