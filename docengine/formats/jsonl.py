"""Write JSON Lines: one page per line, with its regions and its unassigned text in reading order."""

import json
from collections.abc import Iterable, Sequence
from typing import IO

from docengine.formats.coco_json import JsonObject
from docengine.formats.interfaces import FormatWriter, NamedPage, WriteContext
from docengine.structures.document import Block, Table

# JSON allows these in a string, but `str.splitlines` and some other readers end a line at them.
_LINE_BREAK_ESCAPES = {code: f"\\u{code:04x}" for code in (0x85, 0x2028, 0x2029)}


def write_json_line(file: IO[str], record: JsonObject) -> None:
    """Write `record` as one line of a UTF-8 file."""
    file.write(json.dumps(record, ensure_ascii=False).translate(_LINE_BREAK_ESCAPES) + "\n")


def build_region_record(block: Block) -> JsonObject:
    """Return the fields of a region, in the table frame."""
    record: JsonObject = {
        "label": block.label,
        "role": block.role,
        "score": block.score and round(block.score, 6),
        "box": _round_coordinates(block.box),
        "polygon": block.polygon and [_round_coordinates(ring) for ring in block.polygon],
        "text": block.text,
        "order": block.order,
    }
    return record | ({"table": _build_table_record(block.table)} if block.table else {})


def _build_table_record(table: Table) -> JsonObject:
    cells = [vars(cell) | {"box": _round_coordinates(cell.box)} for cell in table.cells]
    return {"row_count": table.row_count, "column_count": table.column_count, "cells": cells}


def _round_coordinates(coordinates: Sequence[float]) -> list[float]:
    return [round(coordinate, 2) for coordinate in coordinates]


def _write_pages(context: WriteContext, pages: Iterable[NamedPage]) -> None:
    with context.main_file.open("w", encoding="utf-8", newline="") as file:
        for image_name, export_page in pages:
            page = export_page.page
            regions: list[JsonObject] = []
            unassigned: list[JsonObject] = []
            for block in export_page.blocks:
                if block.index is None:
                    box = _round_coordinates(block.box)
                    unassigned.append({"box": box, "text": block.text, "before": len(regions)})
                else:
                    regions.append(build_region_record(block))
            record: JsonObject = {"name": page.name, "width": page.width, "height": page.height}
            if context.image_subdirectory:
                record["image"] = f"{context.image_subdirectory}/{image_name}"
            write_json_line(file, record | {"regions": regions, "unassigned": unassigned})


WRITER = FormatWriter(_write_pages, main_file="pages.jsonl", needs_text=True, accepts_page_names=True)
