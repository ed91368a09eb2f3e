"""Read labelme's JSON, which has one file per image."""

import base64
import io
from collections import defaultdict
from pathlib import Path
from typing import Annotated, Any

import numpy as np
import shapely
from PIL import Image
from pydantic import Field

from docengine.errors import UserError
from docengine.formats.interfaces import DocumentReader
from docengine.formats.json_files import JsonModel, validate_json
from docengine.formats.label_file import LabelFile, Shape, UnusableShape
from docengine.geometry.polygons import geometry_to_polygon, polygon_to_geometry

_POLYGON_TYPES = ("polygon", "oriented_rectangle", "rotation", "quadrilateral")
"""The last two are X-AnyLabeling's."""
_SHAPE_TYPES = (*_POLYGON_TYPES, "rectangle", "circle", "mask", "point", "points", "line", "linestrip")


class _Shape(JsonModel):
    label: Annotated[str, Field(min_length=1)]
    points: Annotated[list[tuple[float, float]], Field(min_length=1)]
    shape_type: str | None = None
    group_id: Any = None
    mask: str | None = None
    """A base64-encoded PNG, whose top left corner is the first point."""


class _Document(JsonModel):
    shapes: list[_Shape]
    image_path: str | None = Field(default=None, alias="imagePath")
    width: Annotated[float, Field(ge=0)] | None = Field(default=None, alias="imageWidth")
    height: Annotated[float, Field(ge=0)] | None = Field(default=None, alias="imageHeight")


def _is_labelme(document: object) -> bool:
    return (
        isinstance(document, dict)
        and "shapes" in document
        and bool(document.keys() & {"imagePath", "imageData", "imageWidth"})
    )


def _add_pages(label_file: LabelFile, document: object, path: Path) -> None:
    content = validate_json(_Document, document, f"{path} is not a valid labelme file")
    groups: dict[object, list[Any]] = defaultdict(list)
    for index, record in enumerate(content.shapes):
        shape = _parse_shape(record, f"{path}: shapes.{index}")
        # As in labelme's own COCO export, polygons with the same label and group are parts of one region.
        is_part = record.group_id is not None and isinstance(shape, Shape) and shape.polygon
        groups[(record.label, str(record.group_id)) if is_part else index].append(shape)
    label_file.has_typed_classes = True
    label_file.add_page(
        content.image_path or f"{path.stem}.png",
        (content.width, content.height) if content.width and content.height else None,
        [parts[0] if len(parts) == 1 else _merge_parts(parts) for parts in groups.values()],
        "unknown",
        path,
        is_named_after_image=True,
    )


def _parse_shape(record: _Shape, location: str) -> Shape | UnusableShape:
    shape_type, points = (record.shape_type or "polygon").lower(), np.array(record.points)
    if shape_type in _POLYGON_TYPES and len(points) >= 3:
        return Shape.from_points(record.label, points)
    if shape_type == "circle" and len(points) == 2:
        return Shape.from_ellipse(record.label, points[0], np.full(2, np.linalg.norm(points[1] - points[0])))
    if shape_type == "mask" and record.mask:
        from docengine.formats.masks import convert_mask_to_shape

        try:
            with Image.open(io.BytesIO(base64.b64decode(record.mask)), formats=["PNG"]) as image:
                mask = np.asarray(image.convert("L")) > 0
        except (OSError, ValueError, Image.DecompressionBombError) as error:
            raise UserError(f"{location} has a mask that is not a base64-encoded PNG.") from error
        return convert_mask_to_shape(record.label, mask, *np.floor(points.min(axis=0)))
    if shape_type in ("rectangle", "mask") and len(points) >= 2:
        return Shape(record.label, [*points.min(axis=0), *points.max(axis=0)])
    if shape_type not in _SHAPE_TYPES:
        raise UserError(
            f"{location} has shape_type {shape_type!r}. Expected one of {', '.join(_SHAPE_TYPES)}."
        )
    return UnusableShape(shape_type)


def _merge_parts(parts: list[Shape]) -> Shape:
    boxes = np.array([part.box for part in parts])
    union = shapely.union_all([polygon_to_geometry(part.polygon or []) for part in parts])
    box = [*boxes[:, :2].min(axis=0), *boxes[:, 2:].max(axis=0)]
    return Shape(parts[0].class_name, box, geometry_to_polygon(union))


READER = DocumentReader("json", _is_labelme, _add_pages)
