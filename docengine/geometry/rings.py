"""Conversion between multi-ring polygons and the single ring that most label formats allow."""

import numpy as np

from docengine.geometry.transform import Polygon, Transform


def join_rings(polygon: Polygon) -> np.ndarray:
    """Return one (N, 2) ring, in which zero-width edges connect the rings at their nearest vertices."""
    joined, *other_rings = (np.reshape(ring, (-1, 2)).astype(np.float64) for ring in polygon)
    has_positive_winding = _compute_signed_area(joined) > 0
    for ring in other_rings:
        ring = ring if (_compute_signed_area(ring) > 0) == has_positive_winding else ring[::-1]
        distances = np.linalg.norm(joined[:, None] - ring, axis=2)
        joined_index, ring_index = np.unravel_index(distances.argmin(), distances.shape)
        joined = np.concatenate(
            [joined[: joined_index + 1], ring[ring_index:], ring[: ring_index + 1], joined[joined_index:]]
        )
    return joined


def split_rings(points: np.ndarray) -> Polygon:
    """Invert `join_rings` on (N, 2) `points`. A ring with a hole (opposite winding) is not split."""
    path: dict[tuple[float, float], None] = {}
    rings = []
    for x, y in [*points.tolist(), points[0].tolist()]:
        cycle = [(x, y)]
        while (x, y) in path and next(reversed(path)) != (x, y):
            cycle.append(path.popitem()[0])
        path[x, y] = None
        if len(cycle) > 2 and _compute_signed_area(ring := np.array([cycle[0], *cycle[:0:-1]])):
            rings.append(ring)
    if len(rings) < 2 or len({_compute_signed_area(ring) > 0 for ring in rings}) > 1:
        return [points.ravel().tolist()]
    return [ring.ravel().tolist() for ring in reversed(rings)]


def rotate_points(points: np.ndarray, degrees: float, pivot: np.ndarray) -> np.ndarray:
    """Rotate (N, 2) `points` clockwise about `pivot`.

    The result is rounded, so that a rectangle stays exactly axis-aligned at multiples of 90 degrees.
    """
    return Transform.from_rotation(degrees, tuple(pivot), tuple(pivot)).map_points(points).round(6)


def _compute_signed_area(points: np.ndarray) -> float:
    x, y = (points - points[0]).T
    return float(x @ np.roll(y, -1) - y @ np.roll(x, -1)) / 2
