"""Read the reading order of a page's regions from PAGE-XML and ALTO."""

import re
from collections.abc import Iterable, Iterator, Sequence

from lxml import etree

from docengine.formats.xml_files import get_local_name

_CUSTOM_INDEX = re.compile(r"readingOrder\s*\{(?:[^}]*;)?\s*index:\s*(\d{1,9})")


def read_page_xml_orders(page: etree._Element, regions: Sequence[etree._Element]) -> list[int | None]:
    """Return the position of each of `regions`, from `ReadingOrder` or else `custom`. None if it has none."""
    region_ids = [region.get("id") for region in regions]
    groups = page.iterfind("{*}ReadingOrder/{*}*")
    orders = _rank_ids(region_ids, (ref for group in groups for ref in _iter_page_xml_references(group)))
    if any(order is not None for order in orders):
        return orders
    matches = (_CUSTOM_INDEX.search(region.get("custom", "")) for region in regions)
    return [int(match[1]) if match else None for match in matches]


def read_alto_orders(root: etree._Element, blocks: Sequence[etree._Element]) -> list[int | None]:
    """Return the position of each of a page's `blocks`: from `ReadingOrder`, `IDNEXT` or their sequence."""
    block_ids = [block.get("ID") for block in blocks]
    # A reference may be to a line, or to a block inside a ComposedBlock.
    block_id_by_element_id = {
        element.get("ID"): block.get("ID") for block in blocks for element in block.iter("{*}*")
    }
    references = (
        block_id_by_element_id.get(element_id)
        for element in root.iterfind("{*}ReadingOrder//{*}*[@REF]")
        if get_local_name(element.getparent()) != "UnorderedGroup"
        for element_id in element.get("REF").split()
    )
    for ordered_ids in (references, _follow_next_ids(blocks)):
        orders = _rank_ids(block_ids, ordered_ids)
        if any(order is not None for order in orders):
            return orders
    return list(range(len(blocks)))


def _iter_page_xml_references(group: etree._Element) -> Iterator[str]:
    """Yield region ids depth first. The direct members of an unordered group have no position."""
    if reference := group.get("regionRef"):
        yield reference
    children = [child for child in group.iterchildren("{*}*") if get_local_name(child) != "RegionRef"]
    for child in sorted(children, key=_parse_index):
        yield from _iter_page_xml_references(child)


def _parse_index(element: etree._Element) -> int:
    index = element.get("index", "").strip()
    return int(index) if index.isdecimal() else 0


def _follow_next_ids(blocks: Sequence[etree._Element]) -> Iterator[str]:
    next_ids = {block.get("ID"): block.get("IDNEXT") for block in blocks if block.get("IDNEXT")}
    successor_ids = set(next_ids.values())
    for block_id in [block_id for block_id in next_ids if block_id not in successor_ids]:
        while block_id:
            yield block_id
            block_id = next_ids.pop(block_id, None)


def _rank_ids(region_ids: Sequence[str | None], ordered_ids: Iterable[str | None]) -> list[int | None]:
    known_ids = set(region_ids) - {None}
    unique_ids = dict.fromkeys(region_id for region_id in ordered_ids if region_id in known_ids)
    ranks = {region_id: rank for rank, region_id in enumerate(unique_ids)}
    return [ranks.get(region_id) for region_id in region_ids]
