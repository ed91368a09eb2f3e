"""Write ALTO 4.4, with reading order, lines, baselines and words."""

from collections.abc import Iterable, Mapping

import numpy as np
from lxml import etree
from lxml.builder import ElementMaker

from docengine.formats.alto import UNASSIGNED_TAG_ID
from docengine.formats.interfaces import ExportPage, FormatWriter, NamedPage, WriteContext
from docengine.formats.text_geometry import LineShape, build_block_shapes, format_points
from docengine.formats.xml_files import sanitize_xml_text, write_xml
from docengine.structures.document import Block
from docengine.structures.page import Page

_NAMESPACE = "http://www.loc.gov/standards/alto/ns-v4#"
_E = ElementMaker(namespace=_NAMESPACE, nsmap={None: _NAMESPACE})
_GRAPHIC_ELEMENTS = {"figure": "Illustration", "separator": "GraphicalElement"}
"""By role. They cannot hold text."""


def _write_pages(context: WriteContext, pages: Iterable[NamedPage]) -> None:
    tag_ids = {name: f"class{index}" for index, name in enumerate(context.classes)}
    for image_name, export_page in pages:
        write_xml(context.get_page_path(image_name, ".xml"), _build_root(image_name, export_page, tag_ids))


def _build_root(image_name: str, export_page: ExportPage, tag_ids: Mapping[str, str]) -> etree._Element:
    page = export_page.page
    description = _E.Description(
        _E.MeasurementUnit("pixel"), _E.sourceImageInformation(_E.fileName(sanitize_xml_text(image_name)))
    )
    tags = _E.Tags(
        *(_E.LayoutTag(ID=tag_id, LABEL=sanitize_xml_text(name)) for name, tag_id in tag_ids.items()),
        _E.RoleTag(ID=UNASSIGNED_TAG_ID, LABEL="unassigned"),
    )
    root = _E.alto(description, tags, SCHEMAVERSION="4.4")
    blocks = [_build_block(block, f"r{rank}", page, tag_ids) for rank, block in enumerate(export_page.blocks)]
    if blocks:
        references = (_E.ElementRef(ID=f"o{rank}", REF=block.get("ID")) for rank, block in enumerate(blocks))
        root.append(_E.ReadingOrder(_E.OrderedGroup(*references, ID="order")))
    size = {"WIDTH": str(page.width), "HEIGHT": str(page.height)}
    print_space = _E.PrintSpace(*blocks, HPOS="0", VPOS="0", **size)
    page_element = _E.Page(print_space, ID="page", PHYSICAL_IMG_NR=str(page.page_index + 1), **size)
    if export_page.is_blank:
        page_element.set("PAGECLASS", "blank")
    root.append(_E.Layout(page_element))
    return root


def _build_block(block: Block, block_id: str, page: Page, tag_ids: Mapping[str, str]) -> etree._Element:
    points, lines = build_block_shapes(block, page)
    line_elements = [_build_line(line, f"{block_id}l{index}") for index, line in enumerate(lines)]
    attributes = {"ID": block_id, "TAGREFS": tag_ids.get(block.label or "", UNASSIGNED_TAG_ID)}
    graphic_tag = _GRAPHIC_ELEMENTS.get(block.role)
    if not graphic_tag or not lines:
        return _build_shaped_element(graphic_tag or "TextBlock", points, line_elements, attributes)
    children = [
        _build_shaped_element(graphic_tag, points, [], {"ID": f"{block_id}g"}),
        _build_shaped_element("TextBlock", points, line_elements, {"ID": f"{block_id}t"}),
    ]
    return _build_shaped_element("ComposedBlock", points, children, attributes)


def _build_line(line: LineShape, line_id: str) -> etree._Element:
    children = []
    for index, word in enumerate(line.words):
        string = _E.String(
            ID=f"{line_id}w{index}",
            CONTENT=sanitize_xml_text(word.text),
            WC=f"{min(max(word.confidence, 0), 1):.2f}",
            **_format_bounds(word.points),
        )
        children += [_E.SP(), string] if index else [string]
    attributes = {"ID": line_id, "BASELINE": format_points(line.baseline)}
    return _build_shaped_element("TextLine", line.points, children, attributes)


def _build_shaped_element(
    tag: str, points: np.ndarray, children: Iterable[etree._Element], attributes: Mapping[str, str]
) -> etree._Element:
    shape = _E.Shape(_E.Polygon(POINTS=format_points(points)))
    return _E(tag, shape, *children, **attributes, **_format_bounds(points))


def _format_bounds(points: np.ndarray) -> dict[str, str]:
    (x0, y0), (x1, y1) = points.min(axis=0).tolist(), points.max(axis=0).tolist()
    return {"HPOS": str(x0), "VPOS": str(y0), "WIDTH": str(x1 - x0), "HEIGHT": str(y1 - y0)}


WRITER = FormatWriter(
    _write_pages, image_subdirectory=".", needs_text=True, needs_lines=True, needs_simple_polygons=True
)
