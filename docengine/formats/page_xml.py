"""Read PAGE-XML in any schema version, and map classes to its region types."""

import re
from pathlib import Path
from typing import NamedTuple

from lxml import etree

from docengine.errors import UserError
from docengine.formats.interfaces import (
    DocumentReader,
)
from docengine.formats.label_file import LabelFile, Shape, UnusableShape
from docengine.formats.label_order import read_page_xml_orders
from docengine.formats.xml_files import (
    get_local_name,
    parse_numeric_attributes,
    parse_points,
)

UNASSIGNED_TAG = "unassigned {value:true;}"
"""In `custom`, it marks a TextRegion that only holds lines outside the layout."""
_TRANSKRIBUS_DONE_STATUSES = ("DONE", "FINAL", "GT")
_STRUCTURE_TYPE = re.compile(r"structure\s*\{(?:[^}]*;)?\s*type:([^;}]+)")
_TEXT_TYPES = (
    "paragraph heading caption header footer page-number drop-capital credit floating signature-mark "
    "catch-word marginalia footnote footnote-continued endnote TOC-entry list-label"
)
_NON_TEXT_TAGS = "Image LineDrawing Graphic Table Chart Map Separator Maths Chem Music Advert Noise Unknown"
_CLASS_SYNONYMS = {
    "text": "paragraph",
    "title": "heading",
    **dict.fromkeys(("figure", "picture", "photo", "illustration"), "image"),
    **dict.fromkeys(("formula", "equation"), "maths"),
}


class _RegionKind(NamedTuple):
    tag: str
    text_type: str | None
    """The `type` attribute of a TextRegion. None for other tags."""


def _normalize_class_name(name: str) -> str:
    return re.sub(r"[\W_]", "", name).lower()


_OTHER_TEXT = _RegionKind("TextRegion", "other")
_REGION_KINDS = {
    **{_normalize_class_name(name): _RegionKind("TextRegion", name) for name in _TEXT_TYPES.split()},
    **{_normalize_class_name(name): _RegionKind(f"{name}Region", None) for name in _NON_TEXT_TAGS.split()},
}


def get_region_kind(class_name: str) -> _RegionKind:
    """Return the element and the text type that represent a class."""
    key = _normalize_class_name(class_name)
    return _REGION_KINDS.get(_CLASS_SYNONYMS.get(key, key), _OTHER_TEXT)


def format_structure_tag(class_name: str) -> str:
    """Encode a class for `custom`, where Transkribus and eScriptorium store classes that PAGE lacks."""
    escaped_name = re.sub(r"[\s\x00-\x1f;:{}\\]", lambda match: f"\\u{ord(match[0]):04x}", class_name)
    return f"structure {{type:{escaped_name};}}"


def _parse_class_name(region: etree._Element) -> str:
    """Return the class in `custom`, unless the tag and `type` override it."""
    tag, region_type = get_local_name(region), region.get("type", "").strip()
    kind = _RegionKind(tag, (region_type or "other") if tag == "TextRegion" else None)
    if match := _STRUCTURE_TYPE.search(region.get("custom", "")):
        name = re.sub(r"\\u([0-9a-fA-F]{4})", lambda escape: chr(int(escape[1], 16)), match[1]).strip()
        creator = region.getroottree().findtext("{*}Metadata/{*}Creator", "")
        if name and not _overrides_custom(kind, get_region_kind(name), creator == "docengine"):
            return name
    if region_type and tag in ("TextRegion", "CustomRegion"):
        return region_type
    return re.sub(r"(?<=[a-z])(?=[A-Z])", "-", tag.removesuffix("Region")).lower()


def _overrides_custom(kind: _RegionKind, custom_kind: _RegionKind, is_own_export: bool) -> bool:
    """Return whether a region's tag and `type` (`kind`) are its class, although `custom` has another.

    Tools write `paragraph` or a non-text tag as a default. In docengine's own export both agree, so a
    difference there is an edit in a tool that ignores `custom`.
    """
    if kind in (custom_kind, _OTHER_TEXT):
        return False
    is_specific_text = kind.text_type not in (None, "paragraph")
    if custom_kind == _OTHER_TEXT:
        return is_own_export and is_specific_text
    return is_own_export or (is_specific_text and custom_kind.text_type is not None)


def _is_page_xml(root: etree._Element) -> bool:
    return get_local_name(root) == "PcGts"


def _add_pages(label_file: LabelFile, root: etree._Element, path: Path) -> None:
    page = root.find("{*}Page")
    if page is None:
        raise UserError(f"{path} is not valid PAGE-XML: it has no Page element.")
    regions = list(filter(_is_layout_region, page.iter("{*}*")))
    orders = read_page_xml_orders(page, regions)
    shapes = [_parse_shape(region, order, path) for region, order in zip(regions, orders, strict=True)]
    transkribus_metadata = root.find(".//{*}TranskribusMetadata")
    status = None if transkribus_metadata is None else transkribus_metadata.get("status")
    if status == "NEW" and not shapes:
        label_file.unfinished_page_count += 1
        return
    width, height = parse_numeric_attributes(page, ("imageWidth", "imageHeight"), path) or (0, 0)
    is_done = status in _TRANSKRIBUS_DONE_STATUSES or (page.get("type") == "blank" and not shapes)
    label_file.add_page(
        page.get("imageFilename", "").strip() or path.name,
        (width, height) if width > 0 and height > 0 else None,
        shapes,
        "done" if is_done else "unknown",
        path,
    )


def _is_layout_region(element: etree._Element) -> bool:
    """Exclude table cells and nested regions without a class, which only hold their parent's text."""
    if not get_local_name(element).endswith(("Region", "TableCell")):
        return False
    if element.get("id", "").startswith("eSc_dummyblock_"):  # eScriptorium's lines outside any region
        return False
    if UNASSIGNED_TAG in element.get("custom", "") and _parse_class_name(element) == "text":
        return False
    ancestors = [get_local_name(ancestor) for ancestor in element.iterancestors()]
    if "TableRegion" in ancestors:
        return bool(_STRUCTURE_TYPE.search(element.get("custom", "")))
    return ancestors[0] == "Page" or _parse_class_name(element) != "text"


def _parse_shape(region: etree._Element, order: int | None, path: Path) -> Shape | UnusableShape:
    coords = region.find("{*}Coords")
    if coords is not None:
        # Schemas before 2013 have one element per point.
        legacy_points = " ".join(
            f"{point.get('x')},{point.get('y')}" for point in coords.iterfind("{*}Point")
        )
        if text := coords.get("points", legacy_points).strip():
            shape = Shape.from_points(_parse_class_name(region), parse_points(text, coords, path))
            return shape._replace(order=order)
    return UnusableShape("region without Coords")


# Transkribus exports each page both as PAGE-XML and as ALTO.
READER = DocumentReader("xml", _is_page_xml, _add_pages, supersedes=("alto",))
