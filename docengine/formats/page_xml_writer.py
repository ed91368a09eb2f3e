"""Write PAGE-XML in the schema of 2019, with reading order, lines, baselines and words."""

from collections.abc import Iterable, Sequence
from datetime import UTC, datetime

import numpy as np
from lxml import etree
from lxml.builder import ElementMaker

from docengine.formats.interfaces import ExportPage, FormatWriter, NamedPage, OutputPaths, WriteContext
from docengine.formats.page_xml import UNASSIGNED_TAG, format_structure_tag, get_region_kind
from docengine.formats.text_geometry import LineShape, build_block_shapes, format_points
from docengine.formats.xml_files import sanitize_xml_text, write_xml
from docengine.structures.document import Block

_NAMESPACE = "http://schema.primaresearch.org/PAGE/gts/pagecontent/2019-07-15"
_E = ElementMaker(namespace=_NAMESPACE, nsmap={None: _NAMESPACE})


def _write_pages(context: WriteContext, pages: Iterable[NamedPage]) -> None:
    timestamp = f"{datetime.now(UTC):%Y-%m-%dT%H:%M:%SZ}"
    for image_name, export_page in pages:
        metadata = _E.Metadata(_E.Creator("docengine"), _E.Created(timestamp), _E.LastChange(timestamp))
        root = _E.PcGts(metadata, _build_page(image_name, export_page))
        write_xml(context.get_page_path(image_name, ".xml"), root)


def _build_page(image_name: str, export_page: ExportPage) -> etree._Element:
    page = export_page.page
    element = _E.Page(
        imageFilename=sanitize_xml_text(image_name), imageWidth=str(page.width), imageHeight=str(page.height)
    )
    if page.rotation_degrees or page.skew_degrees:
        element.set("orientation", f"{180 - (180 + page.rotation_degrees + page.skew_degrees) % 360:.2f}")
    if export_page.is_blank:
        element.set("type", "blank")
    regions = [_build_region(block, rank, export_page) for rank, block in enumerate(export_page.blocks)]
    if regions:
        references = (
            _E.RegionRefIndexed(index=str(rank), regionRef=region.get("id"))
            for rank, region in enumerate(regions)
        )
        element.append(_E.ReadingOrder(_E.OrderedGroup(*references, id="order")))
    element.extend(regions)
    return element


def _build_region(block: Block, rank: int, export_page: ExportPage) -> etree._Element:
    points, lines = build_block_shapes(block, export_page.page)
    coords, region_id = _build_coords(points), f"r{rank}"
    if block.score is not None and not export_page.is_ground_truth:
        coords.set("conf", f"{block.score:.4f}")
    tag, text_type = ("TextRegion", None) if block.label is None else get_region_kind(block.label)
    class_tag = UNASSIGNED_TAG if block.label is None else format_structure_tag(block.label)
    custom = sanitize_xml_text(f"readingOrder {{index:{rank};}} {class_tag}")
    region = _E(tag, coords, id=region_id, custom=custom)
    if text_type:
        region.set("type", text_type)
    if lines:
        children = _build_text_elements(lines, region_id)
        if tag != "TextRegion":  # the schema allows lines only in a TextRegion
            children = [_E.TextRegion(_build_coords(points), *children, id=f"{region_id}t")]
        region.extend(children)
    return region


def _build_text_elements(lines: Sequence[LineShape], region_id: str) -> list[etree._Element]:
    elements = []
    for line_index, line in enumerate(lines):
        line_id = f"{region_id}l{line_index}"
        words = [
            _E.Word(
                _build_coords(word.points),
                _build_text_equiv(word.text, word.confidence),
                id=f"{line_id}w{word_index}",
            )
            for word_index, word in enumerate(line.words)
        ]
        baseline = _E.Baseline(points=format_points(line.baseline))
        text_equiv = _build_text_equiv(line.text, line.confidence)
        elements.append(_E.TextLine(_build_coords(line.points), baseline, *words, text_equiv, id=line_id))
    return [*elements, _build_text_equiv("\n".join(line.text for line in lines))]


def _build_text_equiv(text: str, confidence: float | None = None) -> etree._Element:
    attributes = {} if confidence is None else {"conf": f"{min(max(confidence, 0), 1):.2f}"}
    return _E.TextEquiv(_E.Unicode(sanitize_xml_text(text)), **attributes)


def _build_coords(points: np.ndarray) -> etree._Element:
    return _E.Coords(points=format_points(points))


def _describe_correction(paths: OutputPaths) -> list[str]:
    return [f"Open {paths.target} in a tool that edits PAGE-XML, and save the corrections in place."]


WRITER = FormatWriter(
    _write_pages,
    image_subdirectory=".",
    needs_text=True,
    needs_lines=True,
    needs_simple_polygons=True,
    describe_correction=_describe_correction,
    is_edited_in_place=True,
)
