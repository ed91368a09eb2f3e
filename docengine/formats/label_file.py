"""The format-independent content of a label file."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Literal, NamedTuple, Self

import numpy as np

from docengine.documents.discovery import normalize_file_name
from docengine.errors import PageError
from docengine.geometry.boxes import clip_boxes, compute_box_areas
from docengine.geometry.regions import Regions
from docengine.geometry.rings import rotate_points, split_rings
from docengine.geometry.transform import BOX_CORNER_INDICES, Polygon, Transform
from docengine.structures.page import Page

NORMALIZED_SIZE = (1.0, 1.0)
"""The size of a frame whose coordinates are fractions of the page. It matches any aspect ratio."""
_ASPECT_RATIO_TOLERANCE = 0.02
_ELLIPSE_VERTEX_COUNT = 32

type ReviewStatus = Literal["done", "unknown", "ambiguous"]
"""Whether the file marks a page as completely labelled.

`ambiguous` is for a page without regions, from a tool that exports unlabelled pages too.
"""


@dataclass(frozen=True)
class LabelledPage:
    """One page's labels, in the frame of the image that they were drawn on."""

    name: str
    size: tuple[float, float] | None
    """The width and height of that frame, if the file states them."""
    regions: Regions
    review: ReviewStatus = "unknown"
    label_path: Path | None = None
    """The file that the labels came from, if its location may help to identify the page."""
    is_sidecar: bool = False
    """Whether `label_path` describes one image file, so that `name` may be relative to it."""
    is_named_after_image: bool = False
    """Whether `label_path` has the image's stem by convention. It outlasts `name` if both are renamed."""
    pending_rotations: np.ndarray | None = None
    """(N,) the `Shape.pending_rotation` of each region, or None if all are 0. `map_to_page` applies them."""

    @property
    def may_be_unlabelled(self) -> bool:
        """Whether the page has no regions and is not marked as blank."""
        return not len(self.regions) and self.review != "done"

    def map_to_page(self, page: Page) -> Regions:
        """Scale the regions to the frame of `page` and clip their boxes to it.

        Raises `PageError` if the frames cannot be matched. Its message continues the page's name.
        """
        if self.size is None and page.is_pdf:
            raise PageError("has no width and height, so its coordinates cannot be mapped to the PDF page")
        width, height = self.size or (page.width, page.height)
        scale_x, scale_y = page.width / width, page.height / height
        if self.size != NORMALIZED_SIZE and abs(scale_x / scale_y - 1) > _ASPECT_RATIO_TOLERANCE:
            raise PageError(
                f"was labelled at {width:g} x {height:g}, but the page is {page.width} x {page.height}, "
                "a different aspect ratio: it was rotated, cropped or replaced, or needs --stretched"
            )
        regions = self.regions.apply_transform(Transform.from_scale(scale_x, scale_y))
        if self.pending_rotations is not None:
            regions = _rotate_about_first_corner(regions, self.pending_rotations)
        return replace(regions, boxes=clip_boxes(regions.boxes, page.width, page.height))

    def normalize_coordinates(self) -> Self:
        """Return the page with coordinates as fractions of its size, or unchanged if it has no size."""
        if self.size is None:
            return self
        regions = self.regions.apply_transform(Transform.from_scale(1 / self.size[0], 1 / self.size[1]))
        return replace(self, size=NORMALIZED_SIZE, regions=regions)


class Shape(NamedTuple):
    """One region as a reader parsed it, in the frame of the labelled image."""

    class_name: str
    box: Sequence[float]
    """(x0, y0, x1, y1)."""
    polygon: Polygon | None = None
    score: float = 1.0
    order: int | None = None
    """The region's position in the reading order."""
    pending_rotation: float = 0.0
    """Clockwise degrees about (x0, y0), for a box in a frame whose aspect ratio is not yet known."""

    @classmethod
    def from_points(cls, class_name: str, points: np.ndarray) -> "Shape":
        """Build a shape from (N, 2) vertices. An axis-aligned rectangle gets no polygon."""
        (x0, y0), (x1, y1) = points.min(axis=0).tolist(), points.max(axis=0).tolist()
        vertices = set(map(tuple, points.tolist()))
        is_box = len(vertices) < 3 or vertices == {(x0, y0), (x1, y0), (x1, y1), (x0, y1)}
        return cls(class_name, (x0, y0, x1, y1), None if is_box else split_rings(points))

    @classmethod
    def from_box(cls, class_name: str, corners: Sequence[float], degrees: float = 0) -> "Shape":
        """Build a shape from two opposite corners, as (x, y, x, y), rotated clockwise about its center."""
        points = np.array(corners, dtype=float)[BOX_CORNER_INDICES].reshape(-1, 2)
        return cls.from_points(
            class_name, rotate_points(points, degrees, points.mean(axis=0)) if degrees else points
        )

    @classmethod
    def from_ellipse(
        cls, class_name: str, center: np.ndarray, radii: np.ndarray, degrees: float = 0
    ) -> "Shape":
        """Approximate an ellipse by a polygon. `center` and `radii` are (x, y), and `degrees` clockwise."""
        angles = np.linspace(0, 2 * np.pi, _ELLIPSE_VERTEX_COUNT, endpoint=False)
        points = center + np.stack([np.cos(angles), np.sin(angles)], axis=1) * radii
        return cls.from_points(class_name, rotate_points(points, degrees, center) if degrees else points)


class UnusableShape(NamedTuple):
    """An annotation that encloses no area, such as a point or a line."""

    kind: str
    """Its type, for messages."""


@dataclass
class LabelFile:
    """The classes and labelled pages of one label input."""

    path: Path
    classes: dict[str, str] = field(default_factory=dict)
    """Descriptions by class name. A region's label is an index into the keys."""
    pages: list[LabelledPage] = field(default_factory=list)
    unfinished_page_count: int = 0
    """The number of pages that the file marks as not yet labelled. They are not in `pages`."""
    unusable_shapes: list[tuple[str, str]] = field(default_factory=list)
    """The page name and `UnusableShape.kind` of each annotation that was skipped."""
    has_typed_classes: bool = False
    """Whether the tool has no class list, so that a class name was typed for each region."""

    def add_classes(self, names: Sequence[str]) -> None:
        """Append the classes that are new, with empty descriptions."""
        self.classes |= {name: "" for name in names if name not in self.classes}

    def add_page(
        self,
        name: str,
        size: tuple[float, float] | None,
        shapes: Sequence[Shape | UnusableShape],
        review: ReviewStatus,
        label_path: Path | None = None,
        *,
        is_sidecar: bool = True,
        is_named_after_image: bool = False,
    ) -> None:
        """Append a `LabelledPage` with the usable `shapes` as its regions, and any classes that are new."""
        name, usable = normalize_file_name(name), [shape for shape in shapes if isinstance(shape, Shape)]
        self.unusable_shapes += [(name, shape.kind) for shape in shapes if isinstance(shape, UnusableShape)]
        if shapes and not usable:
            return  # the page is not blank
        class_names, boxes, polygons, scores, orders, rotations = (
            zip(*usable, strict=True) if usable else [()] * len(Shape._fields)
        )
        self.add_classes(class_names)
        class_indices = {class_name: index for index, class_name in enumerate(self.classes)}
        labels = [class_indices[class_name] for class_name in class_names]
        regions = Regions.from_arrays(boxes, labels, scores, polygons)
        if any(order is not None for order in orders):
            regions = replace(regions, orders=np.array([-1 if order is None else order for order in orders]))
        self.pages.append(
            LabelledPage(
                name,
                size,
                regions,
                review,
                label_path,
                is_sidecar and label_path is not None,
                is_named_after_image,
                np.array(rotations) if any(rotations) else None,
            )
        )

    def map_class_indices(self, classes: Sequence[str]) -> np.ndarray:
        """Return the (C,) index in `classes` of each of this file's classes, or -1 where it is absent."""
        return np.array([classes.index(name) if name in classes else -1 for name in self.classes], dtype=int)

    def rename_classes(self, class_map: Mapping[str, str]) -> Self:
        """Apply `class_map`, merging classes that get one name and dropping those mapped to ""."""
        new_names = [class_map.get(name, name) for name in self.classes]
        if new_names == list(self.classes):
            return self
        classes: dict[str, str] = {}
        for name, description in zip(new_names, self.classes.values(), strict=True):
            if name:
                classes[name] = classes.get(name) or description
        new_labels = np.array([list(classes).index(name) if name else -1 for name in new_names])
        pages = []
        for page in self.pages:
            regions = replace(page.regions, labels=new_labels[page.regions.labels])
            keep_mask = regions.labels >= 0
            regions = regions[keep_mask]
            if regions.polygons is not None and not any(regions.polygons):
                regions = replace(regions, polygons=None)
            rotations = None if page.pending_rotations is None else page.pending_rotations[keep_mask]
            # A page whose classes are all dropped has still been labelled.
            review = "done" if len(page.regions) and not len(regions) else page.review
            pages.append(replace(page, regions=regions, review=review, pending_rotations=rotations))
        return replace(self, classes=classes, pages=pages)


def has_area(regions: Regions) -> np.ndarray:
    """Return the (N,) mask of the regions whose box has a positive area."""
    return compute_box_areas(regions.boxes) > 0


def _rotate_about_first_corner(regions: Regions, degrees: np.ndarray) -> Regions:
    boxes, polygons = regions.boxes.copy(), regions.list_polygons()
    for index in np.flatnonzero(degrees):
        corners = boxes[index][BOX_CORNER_INDICES].reshape(-1, 2)
        shape = Shape.from_points("", rotate_points(corners, degrees[index], corners[0]))
        boxes[index], polygons[index] = shape.box, shape.polygon
    return replace(regions, boxes=boxes).with_polygons(polygons)
