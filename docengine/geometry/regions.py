"""The container for a page's regions: labels, priors, detections and fused regions alike."""

from collections.abc import Sequence
from dataclasses import dataclass, fields, replace

import numpy as np

from docengine.geometry.boxes import compute_box_sizes, to_box_array
from docengine.geometry.transform import BOX_CORNER_INDICES, Polygon, Transform


@dataclass(frozen=True)
class Regions:
    """Parallel arrays with one entry per region, all in one coordinate frame."""

    boxes: np.ndarray
    """(N, 4) float x0, y0, x1, y1."""
    labels: np.ndarray
    """(N,) int indices into the list of classes."""
    scores: np.ndarray
    """(N,) confidences from 0 to 1."""
    polygons: np.ndarray | None = None
    """(N,) objects, each a `Polygon` or None."""
    ids: np.ndarray | None = None
    """(N,) the `region_id` of regions that were read from a table."""
    variances: np.ndarray | None = None
    """(N,) variance of a detector's score over augmented views of the page."""
    embeddings: np.ndarray | None = None
    """(N, D) a detector's feature vectors."""
    texts: np.ndarray | None = None
    """(N,) objects: the text of each region or word."""
    weights: np.ndarray | None = None
    """(N,) float loss weights for training."""
    orders: np.ndarray | None = None
    """(N,) int positions in the reading order of a label file, with gaps, or -1 for a region without one."""

    @classmethod
    def from_arrays(
        cls,
        boxes: object,
        labels: object,
        scores: object = None,
        polygons: Sequence[Polygon | None] | None = None,
    ) -> "Regions":
        """Build regions from lists or arrays. `scores` defaults to 1."""
        box_array = to_box_array(boxes)
        return cls(
            box_array,
            np.asarray(labels, dtype=np.int64),
            np.ones(len(box_array)) if scores is None else np.asarray(scores, dtype=np.float64),
            _to_object_array(polygons) if polygons is not None and any(polygons) else None,
        )

    @classmethod
    def empty(cls) -> "Regions":
        """Return a container with no regions."""
        return cls.from_arrays([], [])

    def __len__(self) -> int:
        return len(self.boxes)

    def __getitem__(self, index: np.ndarray | slice) -> "Regions":
        """Select regions by a boolean mask, an array of indices or a slice."""
        arrays = {field.name: getattr(self, field.name) for field in fields(self)}
        return replace(self, **{name: array[index] for name, array in arrays.items() if array is not None})

    def concatenate(self, other: "Regions") -> "Regions":
        """Return these regions followed by `other`, without `variances` and `embeddings`.

        An optional field that only one operand has is filled with None, or with 1 for `weights` and -1
        for `orders`.
        """

        def concatenate_optional(name: str, fill_value: float | None = None) -> np.ndarray | None:
            operands = [(getattr(regions, name), len(regions)) for regions in (self, other)]
            if all(values is None for values, _ in operands):
                return None
            return np.concatenate(
                [np.full(count, fill_value) if values is None else values for values, count in operands]
            )

        return Regions(
            boxes=np.concatenate([self.boxes, other.boxes]),
            labels=np.concatenate([self.labels, other.labels]),
            scores=np.concatenate([self.scores, other.scores]),
            polygons=concatenate_optional("polygons"),
            ids=concatenate_optional("ids"),
            texts=concatenate_optional("texts"),
            weights=concatenate_optional("weights", 1.0),
            orders=concatenate_optional("orders", -1),
        )

    def get_loss_weights(self) -> np.ndarray:
        """Return the (N,) `weights`, or ones if there are none."""
        return np.ones(len(self)) if self.weights is None else self.weights

    def list_polygons(self) -> list[Polygon | None]:
        """Return one polygon or None per region, even if `polygons` is None."""
        return [None] * len(self) if self.polygons is None else self.polygons.tolist()

    def with_polygons(self, polygons: Sequence[Polygon | None]) -> "Regions":
        """Return a copy with `polygons`, one per region."""
        return replace(self, polygons=_to_object_array(polygons))

    def apply_transform(self, transform: Transform) -> "Regions":
        """Map the boxes and polygons to the target frame of `transform`."""
        boxes = transform.map_boxes(self.boxes)
        if self.polygons is None:
            return replace(self, boxes=boxes)
        polygons = [transform.map_polygon(polygon) if polygon else None for polygon in self.polygons]
        for index, polygon in enumerate(self.polygons if transform.is_oblique else ()):
            if polygon:
                boxes[index], polygons[index] = _map_oblique_region(self.boxes[index], polygon, transform)
        return replace(self, boxes=boxes, polygons=_to_object_array(polygons))


def _map_oblique_region(
    box: np.ndarray, polygon: Polygon, transform: Transform
) -> tuple[np.ndarray, Polygon]:
    """Derive the mapped box from the mapped polygon, preserving the margin between the two."""
    points = np.concatenate(polygon).reshape(-1, 2)
    bounds = _compute_point_bounds(points)
    if transform.is_deskewing and len(np.unique(points[:, 0])) == len(np.unique(points[:, 1])) == 2:
        # An axis-aligned rectangle is only a box written as a polygon, so it is deskewed as a box.
        mapped_box, mapped_bounds = transform.map_boxes(np.stack([box, bounds]))
        return mapped_box, [mapped_bounds[BOX_CORNER_INDICES].tolist()]
    # Equal padding keeps both boxes from being too thin to deskew.
    padded_boxes = np.stack([box, bounds]) + compute_box_sizes(box).max() * np.array([-1, -1, 1, 1])
    margins = np.subtract(*replace(transform, clip_size=None).map_boxes(padded_boxes))
    mapped_box = _compute_point_bounds(transform.map_points(points)) + margins
    return transform.clip_to_frame(mapped_box), transform.map_polygon(polygon)


def _compute_point_bounds(points: np.ndarray) -> np.ndarray:
    return np.concatenate([points.min(axis=0), points.max(axis=0)])


def _to_object_array(polygons: Sequence[Polygon | None]) -> np.ndarray:
    return np.fromiter(polygons, dtype=object, count=len(polygons))
