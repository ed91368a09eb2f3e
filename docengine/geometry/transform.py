"""Affine transforms between coordinate frames."""

import math
from dataclasses import dataclass

import numpy as np

from docengine.geometry.boxes import clip_boxes, compute_box_centers, compute_box_sizes

Polygon = list[list[float]]
"""Rings of x, y, x, y, ... as in COCO."""
BOX_CORNER_INDICES = [0, 1, 2, 1, 2, 3, 0, 3]
"""Indexing a box with this gives the ring of its four corners."""

_MIN_DESKEWED_SIZE_FRACTION = 0.01
"""The minimum fraction of its width and height that a box keeps when it is deskewed."""


@dataclass(frozen=True)
class Transform:
    """An affine map from a source frame to a target frame."""

    matrix: np.ndarray
    """(3, 3), in homogeneous coordinates."""
    is_deskewing: bool = False
    """For an oblique transform: whether content is skewed in the source frame, rather than in the target."""
    clip_size: tuple[float, float] | None = None
    """The width and height that mapped boxes are clipped to."""

    @classmethod
    def from_scale(cls, x: float, y: float) -> "Transform":
        """Create a scaling about the origin by the factors `x` and `y`."""
        return cls(np.diag([x, y, 1.0]))

    @classmethod
    def from_translation(cls, x: float, y: float) -> "Transform":
        """Create a translation by `x` and `y`."""
        return cls(np.array([[1.0, 0, x], [0, 1, y], [0, 0, 1]]))

    @classmethod
    def from_rotation(
        cls, degrees: float, source_center: tuple[float, float], target_center: tuple[float, float]
    ) -> "Transform":
        """Create a clockwise rotation that maps `source_center` to `target_center`.

        Multiples of 90 degrees are exact.
        """
        cos, sin = (round(function(math.radians(degrees)), 12) for function in (math.cos, math.sin))
        matrix = np.array([[cos, -sin, 0], [sin, cos, 0], [0, 0, 1]])
        matrix[:2, 2] = target_center - matrix[:2, :2] @ source_center
        return cls(matrix)

    @property
    def is_oblique(self) -> bool:
        """Whether it rotates by an angle that is not a multiple of 90 degrees."""
        return bool(self.matrix[0, 0] and self.matrix[0, 1])

    @property
    def inverse(self) -> "Transform":
        """The transform from the target frame to the source frame, without `clip_size`."""
        return Transform(np.linalg.inv(self.matrix), self.is_oblique and not self.is_deskewing)

    def compose_with(self, other: "Transform") -> "Transform":
        """Return the transform that applies this one and then `other`."""
        return Transform(other.matrix @ self.matrix, self.is_deskewing or other.is_deskewing, other.clip_size)

    def map_points(self, points: np.ndarray) -> np.ndarray:
        """Map (..., 2) points to the target frame."""
        return points @ self.matrix[:2, :2].T + self.matrix[:2, 2]

    def map_boxes(self, boxes: np.ndarray) -> np.ndarray:
        """Map (N, 4) boxes to the axis-aligned boxes that enclose their mapped corners.

        A deskewing transform inverts that operation, so a round trip to a skewed page does not enlarge a box.
        """
        if self.is_deskewing:
            linear, sizes = self.matrix[:2, :2], compute_box_sizes(boxes)
            expansion = np.abs(np.linalg.inv(linear))
            min_sizes = _MIN_DESKEWED_SIZE_FRACTION * sizes @ np.abs(linear).T
            half_sizes = np.maximum(sizes @ np.linalg.inv(expansion).T, min_sizes) / 2
            centers = self.map_points(compute_box_centers(boxes))
            return np.concatenate([centers - half_sizes, centers + half_sizes], axis=1)
        corners = self.map_points(boxes[:, BOX_CORNER_INDICES].reshape(-1, 4, 2))
        return self.clip_to_frame(np.concatenate([corners.min(axis=1), corners.max(axis=1)], axis=1))

    def clip_to_frame(self, boxes: np.ndarray) -> np.ndarray:
        """Clip (..., 4) boxes in the target frame to `clip_size`, if it is set."""
        return clip_boxes(boxes, *self.clip_size) if self.clip_size else boxes

    def map_polygon(self, polygon: Polygon) -> Polygon:
        """Map every ring of `polygon` to the target frame."""
        return [self.map_points(np.reshape(ring, (-1, 2))).ravel().tolist() for ring in polygon]
