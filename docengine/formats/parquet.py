"""Write Parquet: one row per region, and one without a label per block of unassigned text.

It uses DuckDB, because PyArrow would add 120 MB more to a predict-only install.
"""

import json
from collections.abc import Iterable, Iterator
from itertools import batched
from tempfile import TemporaryDirectory

import duckdb

from docengine.formats.interfaces import FormatWriter, NamedPage, WriteContext

_ROWS_PER_BATCH, _ROWS_PER_GROUP = 2048, 20_480
_COLUMN_TYPES = {
    "name": "varchar",
    **dict.fromkeys(("width", "height", "block", "order"), "integer"),
    **dict.fromkeys(("label", "role"), "varchar"),
    **dict.fromkeys(("score", "x0", "y0", "x1", "y1"), "double"),
    "polygon": "double[][]",
    "text": "varchar",
}
_CONFIG: dict[str, str | bool | int | float | list[str]] = {
    "threads": 1,
    "memory_limit": "256MB",
    "autoinstall_known_extensions": False,
}


def _iter_rows(pages: Iterable[NamedPage]) -> Iterator[dict[str, object]]:
    for _, export_page in pages:
        page = export_page.page
        for index, block in enumerate(export_page.blocks):
            role = "unassigned" if block.index is None else block.role
            fields = block.order, block.label, role, block.score, *block.box, block.polygon, block.text
            yield dict(zip(_COLUMN_TYPES, (page.name, page.width, page.height, index, *fields), strict=True))


def _write_pages(context: WriteContext, pages: Iterable[NamedPage]) -> None:
    """Collect the rows in a table that spills to disk, since DuckDB cannot append to a Parquet file."""
    columns = ", ".join(f'"{name}" {column_type}' for name, column_type in _COLUMN_TYPES.items())
    insert = (
        f"insert into rows select unnest(from_json(?, '{json.dumps([_COLUMN_TYPES])}'), recursive := true)"
    )
    with (
        TemporaryDirectory(dir=context.directory) as directory,
        duckdb.connect(config=_CONFIG | {"temp_directory": directory}) as connection,
    ):
        connection.execute(f"set enable_progress_bar = false; create table rows ({columns})")
        for rows in batched(_iter_rows(pages), _ROWS_PER_BATCH):
            connection.execute(insert, [json.dumps(rows)])
        connection.table("rows").write_parquet(
            str(context.main_file), compression="zstd", row_group_size=_ROWS_PER_GROUP
        )


WRITER = FormatWriter(_write_pages, main_file="regions.parquet", needs_text=True, accepts_page_names=True)
