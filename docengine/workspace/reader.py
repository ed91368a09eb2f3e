"""The table reader: it returns the output of earlier steps as the library's types.

`read_` and `iter_` methods open only the shards that they need. `query_` methods use SQL over whole tables,
and are for commands that aggregate, or that must tolerate stale tables and a concurrent run.

The table frame is the page as a viewer shows it. The working frame is `Page.get_frame()`: upright and scaled.
"""

from collections import defaultdict
from collections.abc import Collection, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from functools import cached_property, lru_cache
from heapq import nsmallest
from itertools import groupby
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from docengine.config.section import UndeclaredAccessError
from docengine.detectors.words import build_word_regions
from docengine.files import compute_digest
from docengine.geometry.regions import Regions
from docengine.priors.query_order import QueryLog, sort_pages_for_querying
from docengine.storage.rows import (
    Row,
    group_components_by_page,
    group_indices_by_page,
    group_lines_by_page,
    group_regions_by_page,
)
from docengine.storage.schemas import (
    INK,
    LABEL_ORDERS,
    OCR_LINES,
    PAGE_ANGLES,
    PAGE_DOUBTS,
    PAGE_SCALES,
    PAGES,
    REGION_COLUMNS,
    REJECTS,
    TABLES,
)
from docengine.structures.content import ConnectedComponents, PageContent
from docengine.structures.page import Page, Split
from docengine.structures.region_source import FUSED_SOURCE, REGION_SOURCES
from docengine.structures.text import TextLine, transform_lines
from docengine.workspace.index import INDEX_DIRECTORY, INDEX_FILE, WorkspaceIndex
from docengine.workspace.workspace import Workspace

if TYPE_CHECKING:
    from duckdb import DuckDBPyConnection

INGEST_STEP = "ingest"
"""The step that writes `pages`, `labels` and the index."""
UPRIGHT_STEP = "upright"
"""The step that writes `page_angles` and `page_scales`, which are part of every `Page`."""
QUERY_LOG_DIRECTORY, QUERY_LOG_FILE = "models/llm", "asked.json"
REGION_TABLES = {
    name: (TABLES[source.table], source.step)
    for name, source in REGION_SOURCES.items()
    if source.table and source.step
}
"""The table and the step of each source whose regions are stored."""
# DuckDB pushes this form down into the scan, and so skips the remaining columns of other pages.
_PAGE_FILTER = "list_contains($pages, page_id)"


@dataclass(frozen=True)
class PageRows:
    """One page with its region rows, by source name, and its text line rows, in reading order."""

    page: Page
    regions: dict[str, list[Row]]
    lines: list[Row]


def group_by_shard(pages: Sequence[Page]) -> list[list[Page]]:
    """Split `pages` by shard, so that a caller can bound its memory by one shard."""
    sorted_pages = sorted(pages, key=lambda page: page.shard)
    return [list(shard_pages) for _, shard_pages in groupby(sorted_pages, key=lambda page: page.shard)]


class WorkspaceReader:
    """Typed access to a workspace's index and tables. It caches the index, so use a new one after ingest."""

    def __init__(self, workspace: Workspace) -> None:
        self.workspace = workspace
        self.settings = workspace.settings
        self._connection: DuckDBPyConnection | None = None

    @cached_property
    def index(self) -> WorkspaceIndex:
        """The summary of pages and labels. It is empty before the first ingest."""
        return WorkspaceIndex.model_validate(self.workspace.read_json(f"{INDEX_DIRECTORY}/{INDEX_FILE}"))

    @cached_property
    def query_log(self) -> QueryLog:
        """The pages that the LLM was queried about. It is empty if no LLM has run."""
        return QueryLog.model_validate(self.workspace.read_json(f"{QUERY_LOG_DIRECTORY}/{QUERY_LOG_FILE}"))

    @property
    def classes(self) -> list[str]:
        """The class names, in label order."""
        return list(self.index.classes)

    def iter_pages(self) -> Iterator[Page]:
        """Yield all pages, in table order."""
        for rows in self._iter_page_row_groups():
            yield from self._build_pages(rows)

    def iter_previous_pages(self) -> Iterator[Page]:
        """Yield the last ingest's pages, without angles. Stops at corrupt data, which ingest rewrites."""
        with suppress(pa.ArrowException, OSError):
            for rows in self._iter_page_row_groups():
                yield from (Page(**row) for row in rows.to_pylist())

    def iter_split_pages(self, split: Split) -> Iterator[Page]:
        """Yield the pages of `split`, in table order."""
        return self._iter_matching_pages("split", {split})

    def iter_pages_in_query_order(self, queried_page_ids: Sequence[str]) -> Iterator[Page]:
        """Yield all pages in LLM query order. `queried_page_ids` are the pages with cached responses."""

        def iter_page_uncertainties() -> Iterator[tuple[Page, float]]:
            for pages in map(self._build_pages, self._iter_page_row_groups()):
                columns = self.workspace.tables.read_page_rows(PAGE_DOUBTS, "doubts", pages).to_pydict()
                uncertainties = dict(zip(columns["page_id"], columns["doubt"], strict=True))
                yield from ((page, uncertainties.get(page.page_id, 0)) for page in pages)

        return sort_pages_for_querying(iter_page_uncertainties(), queried_page_ids)

    def read_shard_pages(self, shard: int) -> list[Page]:
        """Return the pages of `shard`, in table order."""
        row_group = list(self.index.shards).index(shard)
        with self._open_pages_file() as file:
            return self._build_pages(file.read_row_group(row_group, use_threads=False))

    def read_pages_by_id(self, page_ids: Collection[str]) -> list[Page]:
        """Return the pages that have one of `page_ids`, in table order."""
        return list(self._iter_matching_pages("page_id", set(page_ids))) if page_ids else []

    def read_labelled_pages(self) -> list[Page]:
        """Return the pages with training labels, sorted by name."""
        shards = [shard for shard, summary in self.index.shards.items() if summary.has_labelled]
        pages = [
            page for shard in shards for page in self.read_shard_pages(shard) if page.split == "labelled"
        ]
        return sorted(pages, key=lambda page: (page.name, page.page_id))

    def read_distillation_pages(self, max_count: int | None = None) -> list[Page]:
        """Return up to `max_count` of the unlabelled pages whose LLM regions train the local prior."""
        return self.read_pages_by_id(self.query_log.training_page_ids[:max_count])

    def sample_pages(self, count: int, excluded_documents: Collection[str] = ()) -> list[Page]:
        """Return a deterministic sample of unlabelled pages. A smaller sample is a prefix of a larger one."""
        candidate_ids = (
            page_id
            for rows in self._iter_page_row_groups(["page_id", "split", "document"])
            for page_id, split, document in zip(*rows.to_pydict().values(), strict=True)
            if split == "unlabelled" and document not in excluded_documents
        )
        pages = self.read_pages_by_id(nsmallest(count, candidate_ids, key=compute_digest) if count else ())
        return sorted(pages, key=lambda page: compute_digest(page.page_id))

    def read_lines(self, pages: Sequence[Page]) -> dict[str, list[TextLine]]:
        """Return the text lines in the table frame, by page id. Pages without text are omitted."""
        return group_lines_by_page(self.workspace.tables.read_page_rows(OCR_LINES, "ocr", pages))

    def read_components(self, pages: Sequence[Page]) -> dict[str, ConnectedComponents]:
        """Return the connected components in the working frame, by page id, of the pages in `ink`."""
        return group_components_by_page(self.workspace.tables.read_page_rows(INK, "ink", pages))

    def iter_components(self, pages: Sequence[Page]) -> Iterator[tuple[Page, ConnectedComponents | None]]:
        """Yield `pages` in shard order with their components, or with None if a page is not in `ink`."""
        for shard_pages in group_by_shard(pages):
            components = self.read_components(shard_pages)
            yield from ((page, components.get(page.page_id)) for page in shard_pages)

    def read_contents(self, pages: Sequence[Page]) -> dict[Page, PageContent]:
        """Return each page's lines and components in its working frame. Rejected pages are omitted."""
        lines, components = self.read_lines(pages), self.read_components(pages)
        rejected_ids = self.workspace.tables.read_page_rows(REJECTS, "ocr", pages)["page_id"].to_pylist()
        contents = {}
        for page in pages:
            if page.page_id in components and page.page_id not in rejected_ids:
                frame = page.get_frame()
                page_lines = transform_lines(lines.get(page.page_id, []), frame.from_page)
                contents[page] = PageContent(frame.width, frame.height, page_lines, components[page.page_id])
        return contents

    def read_words(self, pages: Sequence[Page]) -> dict[Page, Regions]:
        """Return each page's words, as regions in the table frame."""
        lines = self.read_lines(pages)
        return {page: build_word_regions(lines.get(page.page_id, [])) for page in pages}

    def read_regions(self, source: str, pages: Sequence[Page]) -> dict[Page, Regions]:
        """Return each page's regions from `source`, in the table frame."""
        rows = self.workspace.tables.read_page_rows(*REGION_TABLES[source], pages)
        return dict(zip(pages, group_regions_by_page(rows, pages, self.index.scored_classes), strict=True))

    def read_ordered_labels(self, pages: Sequence[Page]) -> dict[Page, Regions]:
        """Return each page's labels in the table frame, with `orders` if its label file has an order."""
        labels = self.read_regions("labels", pages)
        columns = self.workspace.tables.read_page_rows(LABEL_ORDERS, INGEST_STEP, pages).to_pydict()
        orders = dict(zip(columns["region_id"], columns["reading_order"], strict=True))
        ordered_page_ids = set(columns["page_id"])
        for page, regions in labels.items():
            if page.page_id in ordered_page_ids and regions.ids is not None:
                labels[page] = replace(regions, orders=np.array([orders.get(key, -1) for key in regions.ids]))
        return labels

    def read_working_regions(self, source: str, pages: Sequence[Page]) -> dict[Page, Regions]:
        """Return each page's regions from `source`, in its working frame."""
        return {
            page: regions.apply_transform(page.get_frame().from_page)
            for page, regions in self.read_regions(source, pages).items()
        }

    def read_fused_regions(
        self, pages: Sequence[Page], *columns: str
    ) -> tuple[list[Regions], dict[str, list[np.ndarray]]]:
        """Return each page's fused regions in the table frame, and the values of additional `columns`.

        The second result maps each column to one (region_count,) array for each page.
        """
        column_names = [*(name for name, _, _ in REGION_COLUMNS), *columns]
        rows = self.workspace.tables.read_page_rows(*REGION_TABLES[FUSED_SOURCE.name], pages, column_names)
        page_indices = group_indices_by_page(rows, pages)
        values = {column: rows[column].to_numpy() for column in columns}
        page_values = {column: [values[column][indices] for indices in page_indices] for column in columns}
        return group_regions_by_page(rows, pages, self.classes), page_values

    def has_source(self, source: str) -> bool:
        """Return whether `source` has run. A partial source, such as the LLM, must also have written rows."""
        table, step = REGION_TABLES[source]
        is_partial = REGION_SOURCES[source].is_partial
        records = self.workspace.ledger.get_records(step).values()
        return any(not is_partial or table.name in record.row_counts for record in records)

    @contextmanager
    def connect_sql(self) -> Iterator[None]:
        """Enable the `query_` methods within the block. Query errors become `UserError`s."""
        from docengine.workspace.sql import connect_tables

        if permissions := self.workspace.permissions:
            raise UndeclaredAccessError(f"Step {permissions.step!r} uses SQL, which can read any table.")
        with connect_tables(self.workspace.root) as self._connection:
            yield

    def query_rows(self, query: str, **parameters: object) -> list[Row]:
        """Run `query` with named `parameters`, and return its rows. A statement returns no rows."""
        return self._run_query(query, parameters).to_pylist()

    def query_pages(self, condition: str, **parameters: object) -> list[Page]:
        """Return the pages that satisfy `condition`. They have no angles, so render in the table frame."""
        return [Page(**row) for row in self.query_rows(f"from pages where {condition}", **parameters)]

    def query_page_rows(self, page_ids: Sequence[str]) -> list[PageRows]:
        """Return each page's rows, in the table frame. Ids that are not in `pages` are skipped."""
        if not page_ids:
            return []

        def query_by_page(query: str, order: str = "") -> dict[str, list[Row]]:
            groups = defaultdict(list)
            for row in self.query_rows(f"{query} where {_PAGE_FILTER} {order}", pages=page_ids):
                groups[row["page_id"]].append(row)
            return groups

        regions = {source: query_by_page(f"from {_build_relation(source)}") for source in REGION_TABLES}
        lines = query_by_page("select page_id, text, x0, y0, x1, y1 from ocr_lines", "order by line")
        pages = {page.page_id: page for page in self.query_pages(_PAGE_FILTER, pages=page_ids)}
        return [
            PageRows(pages[page_id], {name: rows[page_id] for name, rows in regions.items()}, lines[page_id])
            for page_id in page_ids
            if page_id in pages
        ]

    def query_regions(
        self,
        source: str,
        pages: Sequence[Page],
        classes: Sequence[str],
        condition: str = "true",
        score_column: str = "score",
    ) -> list[Regions]:
        """Return each page's regions from `source` that satisfy `condition`, in the table frame.

        Polygons are omitted, as are rows of a stale table whose label is not in `classes`.
        """
        query = f"""select region_id, page_id, label, {score_column} as score, x0, y0, x1, y1, null as polygon
            from {_build_relation(source)}
            where page_id in (select unnest($pages::text[])) and label in $classes::text[] and {condition}"""
        rows = self._run_query(query, {"pages": [page.page_id for page in pages], "classes": classes})
        return group_regions_by_page(rows, pages, classes)

    def _run_query(self, query: str, parameters: dict[str, object]) -> pa.Table:
        assert self._connection is not None, "call connect_sql first"
        result = self._connection.sql(query, params=parameters)
        return pa.table({}) if result is None else result.to_arrow_table()

    def _open_pages_file(self) -> pq.ParquetFile:
        """Open the file of `pages`, which has one row group for each shard."""
        path = self.workspace.tables.get_path(PAGES, INGEST_STEP)
        stat = path.stat()
        return pq.ParquetFile(path, metadata=_read_footer(path, stat.st_ino, stat.st_mtime_ns))

    def _iter_page_row_groups(self, columns: list[str] | None = None) -> Iterator[pa.Table]:
        if self.workspace.tables.get_path(PAGES, INGEST_STEP).exists():
            with self._open_pages_file() as file:
                for row_group in range(file.num_row_groups):
                    yield file.read_row_group(row_group, columns, use_threads=False)

    def _iter_matching_pages(self, column: str, values: set[str]) -> Iterator[Page]:
        for rows in self._iter_page_row_groups():
            if indices := [index for index, value in enumerate(rows[column].to_pylist()) if value in values]:
                yield from self._build_pages(rows.take(indices))

    def _build_pages(self, rows: pa.Table) -> list[Page]:
        """Convert rows of `pages`, joined with `page_angles` and `page_scales`."""
        pages = [Page(**row) for row in rows.to_pylist()]
        angle_rows = self.workspace.tables.read_page_rows(PAGE_ANGLES, UPRIGHT_STEP, pages).to_pylist()
        fields = {
            row["page_id"]: {"rotation_degrees": row["turn"], "skew_degrees": row["skew"]}
            for row in angle_rows
        }
        for row in self.workspace.tables.read_page_rows(PAGE_SCALES, UPRIGHT_STEP, pages).to_pylist():
            fields.setdefault(row["page_id"], {})["magnification"] = row["magnification"]
        return [replace(page, **fields[page.page_id]) if page.page_id in fields else page for page in pages]


def _build_relation(source: str) -> str:
    """Return the SQL relation of the regions from `source`, without embeddings."""
    table, _ = REGION_TABLES[source]
    columns = "* exclude (embedding)" if "embedding" in table.schema.names else "*"
    condition = f"source = '{source}'" if "source" in table.schema.names else "true"
    return f"(select {columns} from {table.name} where {condition})"


@lru_cache(maxsize=1)
def _read_footer(path: Path, *cache_key: int) -> pq.FileMetaData:
    """Cache the Parquet footer. It lists every shard, so parsing it for each shard is quadratic."""
    return pq.read_metadata(path)
