"""Print a query's result as a table, CSV or JSON. CSV and JSON are streamed, with no row limit."""

import csv
import json
import math
import re
import sys
from collections.abc import Iterator
from decimal import Decimal
from itertools import islice
from typing import Any

import pyarrow as pa

from cli.console import print_table, stderr

_MAX_TABLE_ROWS = 1000
_SPREADSHEET_FORMULA = re.compile(r"(?!-\d+(\.\d+)?\Z|[+-]\Z)(\s*[=@+\-\uff1d\uff20\uff0b\uff0d]|[\t\r])")
"""The start of text that a spreadsheet would evaluate. A negative number or a lone sign does not match."""


def print_query_result(batches: pa.RecordBatchReader, output_format: str) -> None:
    """Print `batches` to standard output. `output_format` is `table`, `csv` or `json`."""
    column_names, rows = batches.schema.names, _iter_rows(batches)
    if output_format == "json":
        _print_json(column_names, rows)
    elif output_format == "csv":
        writer = csv.writer(sys.stdout)
        writer.writerow(map(_format_csv_cell, column_names))
        writer.writerows([_format_csv_cell(value) for value in row] for row in rows)
    else:
        is_numeric = [
            pa.types.is_integer(dtype) or pa.types.is_floating(dtype) or pa.types.is_decimal(dtype)
            for dtype in batches.schema.types
        ]
        cells = ([_format_table_cell(value) for value in row] for row in islice(rows, _MAX_TABLE_ROWS))
        print_table(column_names, cells, is_numeric)
        if next(rows, None):
            stderr.print(
                f"Showing the first {_MAX_TABLE_ROWS} rows. For all rows, use --format csv or --format json."
            )


def _iter_rows(batches: pa.RecordBatchReader) -> Iterator[list[Any]]:
    for batch in batches:
        for row in zip(*(column.to_pylist() for column in batch.columns), strict=True):
            yield [_to_json_value(value) for value in row]


def _to_json_value(value: Any) -> Any:
    match value:
        case Decimal():
            return int(value) if value == int(value) else float(value)
        case float():
            return value if math.isfinite(value) else None
        case list() | tuple():
            return [_to_json_value(item) for item in value]
        case dict():
            return {key: _to_json_value(item) for key, item in value.items()}
        case None | str() | int():
            return value
    return str(value)


def _print_json(column_names: list[str], rows: Iterator[list[Any]]) -> None:
    # A join can return duplicate column names, of which an object would keep only the last.
    keys = [
        f"{name}_{duplicate_count}" if (duplicate_count := column_names[:index].count(name)) else name
        for index, name in enumerate(column_names)
    ]
    sys.stdout.write("[")
    for index, row in enumerate(rows):
        record = json.dumps(dict(zip(keys, row, strict=True)), ensure_ascii=False)
        sys.stdout.write((",\n " if index else "") + record)
    sys.stdout.write("]\n")


def _format_csv_cell(value: Any) -> Any:
    if isinstance(value, list | dict):
        return json.dumps(value, ensure_ascii=False)
    return f"'{value}" if isinstance(value, str) and _SPREADSHEET_FORMULA.match(value) else value


def _format_table_cell(value: Any) -> str:
    if isinstance(value, float):
        return f"{value:.6g}"
    if isinstance(value, bool | list | dict):
        return json.dumps(value, ensure_ascii=False)
    return "" if value is None else str(value)
