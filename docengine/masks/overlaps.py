"""Removal of overlaps between polygons, for the class pairs whose labelled polygons do not overlap."""

from collections.abc import Sequence

import numpy as np
import shapely

from docengine.geometry.boxes import compute_intersection_over_area, compute_intersections
from docengine.geometry.polygons import geometry_to_polygon, get_polygons_or_boxes, polygon_to_geometry
from docengine.geometry.regions import Regions

_MIN_OVERLAP_FRACTION = 0.3
"""Relative to the area of the smaller region. A smaller overlap is annotation noise."""
_MIN_REMAINING_FRACTION = 0.5


def find_overlapping_classes(ground_truth: Sequence[Regions], class_count: int) -> np.ndarray:
    """Return (classes, classes) flags: whether the polygons overlap in most pairs whose boxes overlap."""
    net_counts = np.zeros((class_count, class_count))
    for regions in ground_truth:
        fractions = compute_intersection_over_area(regions.boxes, regions.boxes)
        polygons = get_polygons_or_boxes(regions)
        for pair in np.argwhere(np.triu(np.maximum(fractions, fractions.T) > _MIN_OVERLAP_FRACTION, 1)):
            first, second = (polygon_to_geometry(polygons[index]) for index in pair)
            min_overlap = _MIN_OVERLAP_FRACTION * min(first.area, second.area)
            net_counts[tuple(regions.labels[pair])] += (
                1 if first.intersection(second).area > min_overlap else -1
            )
    return net_counts + net_counts.T > 0


def resolve_overlaps(
    regions: Regions, is_accepted: np.ndarray, may_overlap: np.ndarray
) -> tuple[Regions, np.ndarray]:
    """Subtract smaller accepted regions from larger ones, and suppress any that loses over half its area.

    `is_accepted` is (N,), and `may_overlap` is the result of `find_overlapping_classes`.
    Returns the regions, and the (N,) index of the region that suppressed each one, or -1.
    """
    polygons, suppressed_by = get_polygons_or_boxes(regions), np.full(len(regions), -1)
    boxes_intersect = compute_intersections(regions.boxes, regions.boxes) > 0
    conflicts = boxes_intersect & ~may_overlap[np.ix_(regions.labels, regions.labels)]
    geometries = {
        index: polygon_to_geometry(polygons[index]) for index in np.flatnonzero(is_accepted).tolist()
    }
    kept_indices: list[int] = []
    for index in sorted(geometries, key=lambda index: geometries[index].area):
        if conflicting := [other for other in kept_indices if conflicts[index, other]]:
            geometry = geometries[index]
            remainder = geometry.difference(shapely.union_all([geometries[other] for other in conflicting]))
            polygon = geometry_to_polygon(remainder)
            if polygon is None or remainder.area < _MIN_REMAINING_FRACTION * geometry.area:
                overlap_areas = [geometry.intersection(geometries[other]).area for other in conflicting]
                suppressed_by[index] = conflicting[np.argmax(overlap_areas)]
                continue
            polygons[index], geometries[index] = polygon, remainder
        kept_indices.append(index)
    return regions.with_polygons(polygons), suppressed_by
