"""The invariants of every polygon that docengine writes."""

import numpy as np
import shapely


def assert_valid_polygon(polygon, box):
    """Assert that the rings are valid, disjoint and inside `box`, up to rounding."""
    rings = [shapely.Polygon(np.reshape(ring, (-1, 2))) for ring in polygon]
    assert rings and shapely.MultiPolygon(rings).is_valid
    assert shapely.box(*box).buffer(0.11).contains(shapely.MultiPolygon(rings))
