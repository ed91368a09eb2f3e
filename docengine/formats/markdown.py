"""Write a Markdown file for each document, with its figures as linked images."""

import json
import os
import re
from collections.abc import Iterable
from itertools import count, groupby
from pathlib import Path, PurePosixPath
from urllib.parse import quote

from docengine.formats.interfaces import ExportPage, FormatWriter, NamedPage, WriteContext
from docengine.formats.markdown_text import Element, extract_elements, iter_markdown
from docengine.formats.page_images import build_crop_name, load_block_image, save_image
from docengine.storage.sqlite import open_temporary_database
from docengine.structures.document import Block
from docengine.structures.page import Page
from docengine.structures.source_file import PAGE_SUFFIXES

_FIGURE_DIRECTORY, _FIGURE_SIDECAR_SUFFIX = "figures", ".figures"


def _get_figure_path(context: WriteContext, page: Page, block: Block) -> Path:
    if context.is_single_file:
        return context.main_file.with_suffix(_FIGURE_SIDECAR_SUFFIX) / build_crop_name(page, block)
    return context.directory / _FIGURE_DIRECTORY / build_crop_name(page, block)


def _write_figures(context: WriteContext, named_page: NamedPage) -> None:
    page = named_page[1].page
    for block in named_page[1].blocks:
        if block.role == "figure":
            save_image(load_block_image(page, block), _get_figure_path(context, page, block))


def _extract_page_elements(context: WriteContext, export_page: ExportPage) -> list[Element]:
    page = export_page.page
    directory = context.directory if context.is_single_file else (context.directory / page.document).parent

    def get_image_link(block: Block) -> str | None:
        path = _get_figure_path(context, page, block)
        return quote(os.fsencode(os.path.relpath(path, directory))) if path.exists() else None

    return extract_elements(export_page.blocks, get_image_link)


def _write_documents(context: WriteContext, pages: Iterable[NamedPage]) -> None:
    """Sort the pages on disk, since those of a document may arrive apart and in any order."""
    with open_temporary_database() as database:
        database.execute("create table pages (document, sort_key, elements)")
        for _, export_page in pages:
            page, elements = export_page.page, json.dumps(_extract_page_elements(context, export_page))
            sort_key = re.sub(r"\d+", lambda number: number[0].zfill(20), page.name)
            database.execute("insert into pages values (?, ?, ?)", (page.document, sort_key, elements))
        has_several_documents = database.execute(
            "select min(document) < max(document) from pages"
        ).fetchone()[0]
        rows = database.execute(
            "select document, elements from pages order by min(rowid) over (partition by document), sort_key"
        )
        for index, (document, document_rows) in enumerate(groupby(rows, key=lambda row: row[0])):
            path = context.main_file if context.is_single_file else _choose_path(context.directory, document)
            path.parent.mkdir(parents=True, exist_ok=True)
            with path.open("a", encoding="utf-8", newline="") as file:
                if context.is_single_file and has_several_documents:
                    file.write("\n" * bool(index) + f"<!-- {re.sub(r'[>\r\n]', '_', document)} -->\n\n")
                page_elements = ([Element(*values) for values in json.loads(row[1])] for row in document_rows)
                file.writelines(iter_markdown(page_elements))


def _choose_path(directory: Path, document: str) -> Path:
    """Return `a.md` for `a.pdf`, or `a.pdf.md` if another document has taken that."""
    suffix = PurePosixPath(document).suffix
    stem = document.removesuffix(suffix) if suffix.lower() in PAGE_SUFFIXES else document
    names = (stem if index == 0 else document if index == 1 else f"{document}.{index}" for index in count())
    return next(path for name in names if not (path := directory / f"{name}.md").exists())


WRITER = FormatWriter(
    _write_documents,
    sidecar_suffixes=(_FIGURE_SIDECAR_SUFFIX,),
    needs_text=True,
    write_images=_write_figures,
    are_images_optional=True,
    accepts_page_names=True,
)
