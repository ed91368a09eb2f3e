"""Polygon operations. As in COCO, a polygon is the union of its rings and has no holes."""

from operator import sub

import contourpy
import cv2
import numpy as np
import shapely

from docengine.geometry.boxes import compute_box_areas, compute_box_sizes
from docengine.geometry.regions import Regions
from docengine.geometry.transform import BOX_CORNER_INDICES, Polygon

_GRID_SIZE = 0.1
"""Vertices are rounded to multiples of this, which keeps files small."""
_MIN_RING_AREA_FRACTION = 0.02
"""A ring with a smaller fraction of the polygon's area is dropped as noise."""
_SIMPLIFY_TOLERANCE = 0.02
"""Simplification moves a boundary by at most this fraction of the box's shorter side."""
_SUBPIXEL_BITS = 4
_SUPERSAMPLING_FACTOR = 4


def box_to_polygon(box: np.ndarray) -> Polygon:
    """Return the rectangle of a (4,) box."""
    return [box[BOX_CORNER_INDICES].tolist()]


def get_polygons_or_boxes(regions: Regions) -> list[Polygon]:
    """Return each region's polygon, or the rectangle of its box if it has none."""
    pairs = zip(regions.list_polygons(), regions.boxes, strict=True)
    return [polygon or box_to_polygon(box) for polygon, box in pairs]


def compute_polygon_area(polygon: Polygon) -> float:
    """Return the total area of the rings, which must not overlap."""
    return sum(cv2.contourArea(np.array(ring, np.float32).reshape(-1, 2)) for ring in polygon)


def polygon_to_geometry(polygon: Polygon) -> shapely.Geometry:
    """Convert `polygon` to a valid Shapely geometry, even if a ring intersects itself."""
    rings = [shapely.polygons(np.reshape(ring, (-1, 2))) for ring in polygon]
    if len(rings) == 1 and rings[0].is_valid:
        return rings[0]
    return shapely.union_all(shapely.make_valid(rings, method="structure", keep_collapsed=False))


def geometry_to_polygon(geometry: shapely.Geometry) -> Polygon | None:
    """Convert `geometry` to valid, disjoint rings, largest first. Return None if no ring remains."""
    geometry = shapely.set_precision(geometry, _GRID_SIZE)
    parts, min_area = _open_holes(geometry), _MIN_RING_AREA_FRACTION * geometry.area
    sorted_parts = sorted(zip(shapely.area(parts).tolist(), parts, strict=True), key=lambda pair: -pair[0])
    return [
        shapely.get_coordinates(part)[:-1].round(1).ravel().tolist()
        for area, part in sorted_parts
        if area > min_area
    ] or None


def _open_holes(geometry: shapely.Geometry) -> list[shapely.Polygon]:
    """Connect each hole to the exterior by a thin cut to the left, because COCO polygons have no holes."""
    parts = []
    for part in [geometry] if isinstance(geometry, shapely.Polygon) else shapely.get_parts(geometry):
        if not isinstance(part, shapely.Polygon) or part.is_empty:
            continue
        if not shapely.get_num_interior_rings(part):
            parts.append(part)
            continue
        x, y = shapely.Polygon(part.interiors[0]).point_on_surface().coords[0]
        cut = shapely.box(part.bounds[0] - 1, y - _GRID_SIZE, x + _GRID_SIZE, y + _GRID_SIZE)
        parts += _open_holes(shapely.difference(part, cut, grid_size=_GRID_SIZE))
    return parts


def mask_to_polygon(logits: np.ndarray, box: np.ndarray) -> Polygon:
    """Trace the positive area of (H, W) `logits` that span the (4,) `box`, with holes filled.

    The result is in the frame of `box`, and is its rectangle if no logit is positive.
    """
    if logits.min() > 0 or logits.max() <= 0:
        return box_to_polygon(box)
    height, width = logits.shape
    # The border cells extend to the box's edges, so that an all-positive mask gives the box itself.
    x, y = (
        np.concatenate([[start], start + (np.arange(count) + 0.5) * (stop - start) / count, [stop]])
        for start, stop, count in ((box[0], box[2], width), (box[1], box[3], height))
    )
    padded = cv2.copyMakeBorder(logits, 1, 1, 1, 1, cv2.BORDER_REPLICATE)
    contours = contourpy.contour_generator(x, y, padded, fill_type="OuterOffset")
    rings = [points[: offsets[1]] for points, offsets in zip(*contours.filled(0, np.inf), strict=True)]
    size = compute_box_sizes(box).tolist()
    tolerance = min(max(_SIMPLIFY_TOLERANCE * min(size), 2 * _GRID_SIZE), max(size) / max(logits.shape))
    parts = shapely.simplify([shapely.polygons(ring) for ring in rings], tolerance, preserve_topology=False)
    is_single_valid_ring = len(parts) == 1 and parts[0].is_valid
    geometry = parts[0] if is_single_valid_ring else shapely.union_all(shapely.make_valid(parts))
    return geometry_to_polygon(geometry) or box_to_polygon(box)


def rasterize_polygon(polygon: Polygon, box: np.ndarray, shape: tuple[int, int]) -> np.ndarray:
    """Return the fraction of each cell that `polygon` covers, in a grid of `shape` (H, W) over `box`."""
    canvas = np.zeros((_SUPERSAMPLING_FACTOR * shape[0], _SUPERSAMPLING_FACTOR * shape[1]), np.uint8)
    scale = canvas.shape[::-1] / compute_box_sizes(box)
    for ring in polygon:  # in a single call, overlapping rings would cancel by the even-odd rule
        points = ((np.reshape(ring, (-1, 2)) - box[:2]) * scale - 0.5).clip(-1e6, 1e6)
        vertices = (points * 2**_SUBPIXEL_BITS).round().astype(np.int32)
        cv2.fillPoly(canvas, [vertices], 255, shift=_SUBPIXEL_BITS)
    return cv2.resize(canvas, shape[::-1], interpolation=cv2.INTER_AREA) / np.float32(255)


def clip_polygon(polygon: Polygon, box: np.ndarray) -> Polygon:
    """Return the rounded, valid intersection with the (4,) `box`, or the box's rectangle if it is empty."""
    intersection = polygon_to_geometry(polygon).intersection(shapely.box(*box))
    return geometry_to_polygon(intersection) or box_to_polygon(box)


def clip_polygons_to_boxes(regions: Regions) -> Regions:
    """Clip each region's polygon to its box. Call this after changing the boxes or the frame."""
    if regions.polygons is None:
        return regions
    rounded_boxes = regions.boxes.round(1)
    box_rings = rounded_boxes[:, BOX_CORNER_INDICES].tolist()
    has_area = (compute_box_areas(rounded_boxes) > 0).tolist()
    # Fast path: most candidates have a low score, and their polygon is only their box.
    return regions.with_polygons(
        [
            [box_rings[index]]
            if has_area[index] and _is_close_to_ring(polygon, box_rings[index])
            else clip_polygon(polygon, regions.boxes[index])
            for index, polygon in enumerate(get_polygons_or_boxes(regions))
        ]
    )


def _is_close_to_ring(polygon: Polygon, ring: list[float]) -> bool:
    return [*map(len, polygon)] == [len(ring)] and max(map(abs, map(sub, polygon[0], ring))) < _GRID_SIZE
