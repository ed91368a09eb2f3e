"""Read Pascal VOC, with the polygons and rotated boxes that labelling tools add to it."""

import math
from collections.abc import Sequence
from pathlib import Path

import numpy as np
from lxml import etree

from docengine.errors import UserError
from docengine.formats.interfaces import DocumentReader
from docengine.formats.label_file import LabelFile, Shape, UnusableShape
from docengine.formats.xml_files import get_local_name, parse_number


def _is_pascal_voc(root: etree._Element) -> bool:
    child_names = {get_local_name(child).lower() for child in root.iterchildren("{*}*")}
    return get_local_name(root).lower() == "annotation" and bool(child_names & {"filename", "size", "object"})


def _add_pages(label_file: LabelFile, root: etree._Element, path: Path) -> None:
    for element in root.iter("{*}*"):
        element.tag = get_local_name(element).lower()
    width, height = (
        _parse_children(root.find("size"), ("width", "height"), path)
        or _parse_children(root.find("imagesize"), ("ncols", "nrows"), path)
        or (0, 0)
    )
    objects = [item for item in root.iterfind("object") if _get_text(item, "deleted") != "1"]
    label_file.has_typed_classes = True
    label_file.add_page(
        _get_text(root, "filename") or path.name,
        (width, height) if width > 0 and height > 0 else None,
        [_parse_shape(item, path) for item in objects],
        "done" if root.get("verified", "").lower() == "yes" else "unknown",
        path,
        is_named_after_image=True,
    )


def _parse_shape(item: etree._Element, path: Path) -> Shape | UnusableShape:
    if not (class_name := _get_text(item, "name")):
        raise UserError(f"{path}, line {item.sourceline}: the object has no name.")
    if (points := _parse_polygon(item.find("polygon"), path)) is not None:
        return Shape.from_points(class_name, points)
    if rotated_box := _parse_children(item.find("robndbox"), ("cx", "cy", "w", "h", "angle"), path):
        x, y, width, height, radians = rotated_box
        box = (x - width / 2, y - height / 2, x + width / 2, y + height / 2)
        return Shape.from_box(class_name, box, math.degrees(radians))
    if item.find("bndbox") is None:
        return UnusableShape("object without bndbox")
    if not (corners := _parse_children(item.find("bndbox"), ("xmin", "ymin", "xmax", "ymax"), path)):
        raise UserError(f"{path}, line {item.sourceline}: bndbox needs xmin, ymin, xmax and ymax.")
    # CVAT writes a rotated box as the unrotated box and an attribute.
    rotation = item.find("attributes/attribute[name='rotation']")
    (degrees,) = _parse_children(rotation, ("value",), path) or (0,)
    return Shape.from_box(class_name, corners, degrees)


def _parse_polygon(polygon: etree._Element | None, path: Path) -> np.ndarray | None:
    """Return the (N, 2) vertices in `pt` elements (LabelMe XML) or in `x1`, `y1` and so on (Roboflow)."""
    if polygon is None:
        return None
    points = [_parse_children(point, ("x", "y"), path) for point in polygon.iterfind("pt")] or [
        _parse_children(polygon, (f"x{number}", f"y{number}"), path) for number in range(1, len(polygon) + 1)
    ]
    return np.array(vertices) if (vertices := list(filter(None, points))) else None


def _get_text(parent: etree._Element, name: str) -> str:
    return parent.findtext(name, "").strip()


def _parse_children(parent: etree._Element | None, names: Sequence[str], path: Path) -> list[float] | None:
    """Return the numbers in the children `names`, or None if any of them is absent or empty."""
    if parent is None or not all(texts := [_get_text(parent, name) for name in names]):
        return None
    return [parse_number(text, parent, path) for text in texts]


READER = DocumentReader("xml", _is_pascal_voc, _add_pages)
