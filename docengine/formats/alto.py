"""Read ALTO, versions 2 to 4."""

from collections.abc import Iterator, Mapping
from pathlib import Path

from lxml import etree

from docengine.errors import UserError
from docengine.formats.interfaces import DocumentReader
from docengine.formats.label_file import LabelFile, Shape
from docengine.formats.label_order import read_alto_orders
from docengine.formats.xml_files import get_local_name, parse_numeric_attributes, parse_points

UNASSIGNED_TAG_ID = "docengine_unassigned"
"""In TAGREFS, it marks a TextBlock that only holds lines outside the layout."""
_DEFAULT_CLASSES = {"TextBlock": "text", "Illustration": "illustration", "GraphicalElement": "separator"}
_CLASS_TAGS = ("{*}LayoutTag", "{*}StructureTag", "{*}OtherTag")


def _is_alto(root: etree._Element) -> bool:
    return get_local_name(root) == "alto"


def _add_pages(label_file: LabelFile, root: etree._Element, path: Path) -> None:
    file_name = (root.findtext(".//{*}sourceImageInformation/{*}fileName") or "").strip() or path.name
    unit = (root.findtext(".//{*}MeasurementUnit") or "mm10").strip()
    class_by_tag_id = {tag.get("ID"): tag.get("LABEL", "").strip() for tag in root.iter(*_CLASS_TAGS)}
    pages = root.findall("{*}Layout/{*}Page")
    if not pages:
        raise UserError(f"{path} is not valid ALTO: it has no Layout/Page element.")
    for index, page in enumerate(pages):
        # The page size has the same unit as the blocks, so no resolution is needed.
        width, height = parse_numeric_attributes(page, ("WIDTH", "HEIGHT"), path) or (0, 0)
        size = (width, height) if width > 0 and height > 0 else None
        if size is None and unit != "pixel":
            raise UserError(f"{path} has MeasurementUnit {unit}, so Page needs WIDTH and HEIGHT. Add them.")
        page_number = index + 1 if len(pages) > 1 else None
        if len(pages) == 1 and file_name.lower().endswith(".pdf"):
            page_number = int((parse_numeric_attributes(page, ("PHYSICAL_IMG_NR",), path) or [1])[0])
        page_name = file_name if page_number is None else f"{file_name}#page={page_number}"
        blocks = list(_iter_shapes(page, class_by_tag_id, path))
        orders = read_alto_orders(root, [element for element, _ in blocks])
        shapes = [shape._replace(order=order) for (_, shape), order in zip(blocks, orders, strict=True)]
        is_blank = page.get("PAGECLASS") == "blank" and not shapes
        label_file.add_page(page_name, size, shapes, "done" if is_blank else "unknown", path)


def _iter_shapes(
    parent: etree._Element, class_by_tag_id: Mapping[str, str], path: Path, is_in_region: bool = False
) -> Iterator[tuple[etree._Element, Shape]]:
    """Yield the regions under `parent`, each with its element.

    A ComposedBlock with a class is a region. The blocks inside it are regions only if they have a class too.
    """
    for element in parent.iterchildren("{*}*"):
        element_name = get_local_name(element)
        if element_name not in (*_DEFAULT_CLASSES, "ComposedBlock"):
            yield from _iter_shapes(element, class_by_tag_id, path, is_in_region)
            continue
        tag_classes = filter(None, map(class_by_tag_id.get, element.get("TAGREFS", "").split()))
        class_name = next(tag_classes, element.get("TYPE", "").strip())
        if class_name in ("", "container"):  # ABBYY's type for a group without a class
            is_unassigned = UNASSIGNED_TAG_ID in element.get("TAGREFS", "").split()
            class_name = "" if is_in_region or is_unassigned else _DEFAULT_CLASSES.get(element_name, "")
        if class_name and (shape := _parse_shape(element, class_name, path)):
            yield element, shape
        if element_name == "ComposedBlock":
            yield from _iter_shapes(element, class_by_tag_id, path, is_in_region or bool(class_name))


def _parse_shape(block: etree._Element, class_name: str, path: Path) -> Shape | None:
    """Return None for a block without coordinates, which eScriptorium uses for lines outside any region."""
    if (polygon := block.find("{*}Shape/{*}Polygon")) is not None:
        return Shape.from_points(class_name, parse_points(polygon.get("POINTS", ""), polygon, path))
    if box_xywh := parse_numeric_attributes(block, ("HPOS", "VPOS", "WIDTH", "HEIGHT"), path):
        x, y, width, height = box_xywh
        return Shape(class_name, (x, y, x + width, y + height))
    return None


READER = DocumentReader("xml", _is_alto, _add_pages)
