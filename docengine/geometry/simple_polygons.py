"""Simple polygons: one valid ring of integer vertices inside the page, as PAGE-XML and ALTO require."""

from collections.abc import Sequence

import numpy as np
import shapely

from docengine.geometry.polygons import polygon_to_geometry
from docengine.geometry.regions import Regions
from docengine.geometry.transform import Polygon

_BRIDGE_HALF_WIDTHS = (1, 2, 4, 8)
"""In pixels. A bridge is widened if rounding detaches it from a sharp vertex."""


def round_box(box: Sequence[float], width: int, height: int) -> shapely.Polygon:
    """Return the integer rectangle of `box` inside the page, with sides of at least one pixel."""
    x0, y0, x1, y1 = (round(coordinate) for coordinate in box)
    x0, y0 = min(max(x0, 0), width - 1), min(max(y0, 0), height - 1)
    x1, y1 = min(max(x1, x0 + 1), width), min(max(y1, y0 + 1), height)
    return shapely.polygons([(x0, y0), (x1, y0), (x1, y1), (x0, y1)])


def build_simple_polygon(
    box: Sequence[float], polygon: Polygon | None, width: int, height: int
) -> shapely.Polygon:
    """Return the simple polygon that is nearest to `polygon`, or to `box` if it is None."""
    if not polygon:
        return round_box(box, width, height)
    if len(polygon) == 1:
        rounded = shapely.polygons(np.reshape(polygon[0], (-1, 2)).round().clip(0, (width, height)))
        if rounded.is_valid:
            return rounded
    geometry = polygon_to_geometry(polygon)
    return round_box(box, width, height) if geometry.is_empty else merge_parts(geometry, width, height)


def merge_parts(geometry: shapely.Geometry, width: int, height: int) -> shapely.Polygon:
    """Return a simple polygon around the non-empty `geometry`: bridge its parts, and fill its holes."""
    page = shapely.box(0, 0, width, height)
    parts = _list_polygons(shapely.intersection(geometry, page, grid_size=1))
    if not parts:
        return round_box(geometry.bounds, width, height)
    merged = parts.pop()
    while parts:
        nearest = parts.pop(int(shapely.distance(merged, parts).argmin()))
        link = shapely.shortest_line(merged, nearest)
        for half_width in _BRIDGE_HALF_WIDTHS:
            bridge = link.buffer(half_width, cap_style="square").intersection(page)
            union = shapely.union_all([merged, nearest, bridge], grid_size=1)
            if len(polygons := _list_polygons(union)) == 1:
                break
        merged = polygons[0] if len(polygons) == 1 else union.convex_hull
    return shapely.Polygon(merged.exterior)


def find_largest_part(geometry: shapely.Geometry) -> shapely.Polygon | None:
    """Return the largest polygon in `geometry`, or None if it has no area."""
    return max(_list_polygons(geometry), key=shapely.area, default=None)


def convert_to_simple_polygons(regions: Regions, width: int, height: int) -> Regions:
    """Replace each polygon of `regions` by its simple polygon."""
    if regions.polygons is None:
        return regions
    return regions.with_polygons(
        [
            polygon and [get_vertices(build_simple_polygon(box, polygon, width, height)).ravel().tolist()]
            for box, polygon in zip(regions.boxes.tolist(), regions.polygons, strict=True)
        ]
    )


def get_vertices(polygon: shapely.Polygon) -> np.ndarray:
    """Return the (N, 2) integer vertices of the exterior. A triangle repeats its first, so that N >= 4."""
    points = shapely.get_coordinates(polygon.exterior).round().astype(int)
    return points[:-1] if len(points) > 4 else points


def _list_polygons(geometry: shapely.Geometry) -> list[shapely.Polygon]:
    parts = [geometry] if isinstance(geometry, shapely.Polygon) else shapely.get_parts(geometry)
    return [part for part in parts if isinstance(part, shapely.Polygon) and not part.is_empty]
