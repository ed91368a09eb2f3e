"""Write an upright image of each region, in a directory for each class, and an index of the images."""

import re
from collections.abc import Iterable, Iterator

from docengine.formats.interfaces import ExportPage, FormatWriter, NamedPage, WriteContext
from docengine.formats.jsonl import build_region_record, write_json_line
from docengine.formats.page_images import build_crop_name, load_block_image, save_image
from docengine.structures.document import Block

_MAX_DIRECTORY_NAME_LENGTH = 60


def _iter_crop_paths(context: WriteContext, export_page: ExportPage) -> Iterator[tuple[Block, str]]:
    """Yield each region with its image's relative path. Classes never share a directory."""
    directories: dict[str, str] = {}
    for index, class_name in enumerate(context.classes):
        name = re.sub(r"[^\w-]+", "_", class_name)[:_MAX_DIRECTORY_NAME_LENGTH]
        is_taken = name.casefold() in map(str.casefold, (*directories.values(), "images"))
        directories[class_name] = f"{name}.{index}" if is_taken else name
    for block in export_page.blocks:
        if block.label is not None:
            yield block, f"{directories[block.label]}/{build_crop_name(export_page.page, block)}"


def _write_crops(context: WriteContext, named_page: NamedPage) -> None:
    _, export_page = named_page
    for block, path in _iter_crop_paths(context, export_page):
        save_image(load_block_image(export_page.page, block), context.directory / path)


def _write_index(context: WriteContext, pages: Iterable[NamedPage]) -> None:
    with context.main_file.open("w", encoding="utf-8", newline="") as file:
        for _, export_page in pages:
            for block, path in _iter_crop_paths(context, export_page):
                write_json_line(
                    file, {"file": path, "name": export_page.page.name, **build_region_record(block)}
                )


WRITER = FormatWriter(
    _write_index, main_file="crops.jsonl", needs_text=True, write_images=_write_crops, accepts_page_names=True
)
