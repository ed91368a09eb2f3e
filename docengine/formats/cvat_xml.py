"""Read CVAT's native XML, in its `CVAT for images 1.1` layout."""

from pathlib import Path

import numpy as np
from lxml import etree

from docengine.errors import UserError
from docengine.formats.interfaces import DocumentReader
from docengine.formats.label_file import LabelFile, Shape, UnusableShape
from docengine.formats.xml_files import get_local_name, parse_numeric_attributes, parse_points

_REGION_LABEL_TYPES = ("any", "rectangle", "bbox", "polygon", "ellipse", "mask")
_SHAPE_ATTRIBUTES = {
    "box": ("xtl", "ytl", "xbr", "ybr"),
    "ellipse": ("cx", "cy", "rx", "ry"),
    "mask": ("left", "top", "width", "height"),
}


def _is_cvat(root: etree._Element) -> bool:
    return get_local_name(root).lower() == "annotations" and any(
        root.find(name) is not None for name in ("version", "meta", "image")
    )


def _add_pages(label_file: LabelFile, root: etree._Element, path: Path) -> None:
    if root.find("track") is not None:
        raise UserError(
            f"{path} has tracks, which name no images. Export the task as 'CVAT for images 1.1' instead."
        )
    label_file.add_classes(
        [
            name
            for label in root.iterfind("meta/*/labels/label")
            if (name := label.findtext("name", "").strip())
            and (label.findtext("type", "").strip() or "any") in _REGION_LABEL_TYPES
        ]
    )
    for image in root.iterfind("image"):
        if not (name := image.get("name", "").strip()):
            raise UserError(f"{path}, line {image.sourceline}: the image has no name attribute.")
        width, height = parse_numeric_attributes(image, ("width", "height"), path) or (0, 0)
        shapes = [_parse_shape(element, path) for element in image.iterchildren("*") if element.tag != "tag"]
        label_file.add_page(name, (width, height) if width > 0 and height > 0 else None, shapes, "unknown")


def _parse_shape(element: etree._Element, path: Path) -> Shape | UnusableShape:
    shape_type, class_name = get_local_name(element), element.get("label", "").strip()
    location = f"{path}, line {element.sourceline}: the {shape_type}"
    if shape_type not in ("polygon", *_SHAPE_ATTRIBUTES):
        return UnusableShape(shape_type)
    if not class_name:
        raise UserError(f"{location} has no label attribute.")
    if shape_type == "polygon":
        points = parse_points(element.get("points", "").replace(";", " "), element, path)
        return Shape.from_points(class_name, points)
    values = parse_numeric_attributes(element, _SHAPE_ATTRIBUTES[shape_type], path)
    if values is None:
        raise UserError(f"{location} needs the attributes {', '.join(_SHAPE_ATTRIBUTES[shape_type])}.")
    (degrees,) = parse_numeric_attributes(element, ("rotation",), path) or (0,)
    if shape_type == "box":
        return Shape.from_box(class_name, values, degrees)
    if shape_type == "ellipse":
        return Shape.from_ellipse(class_name, np.array(values[:2]), np.array(values[2:]), degrees)
    from docengine.formats.masks import convert_mask_to_shape, decode_row_runs

    try:
        counts = [int(count) for count in element.get("rle", "").split(",")]
        mask = decode_row_runs(counts, int(values[2]), int(values[3]))
    except ValueError as error:
        raise UserError(f"{location} has an invalid rle attribute: {error}.") from error
    return convert_mask_to_shape(class_name, mask, values[0], values[1])


READER = DocumentReader("xml", _is_cvat, _add_pages)
