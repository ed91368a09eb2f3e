"""The argument of a step's function: its pages, the earlier results, and its outputs."""

import re
from collections import Counter, defaultdict
from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import ExitStack
from functools import cached_property
from pathlib import Path

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from docengine.config.section import UndeclaredAccessError
from docengine.errors import InaccessiblePageError, PageError
from docengine.files import make_temporary_path
from docengine.progress import ProgressCallback
from docengine.storage.integrity import is_file_intact
from docengine.storage.ledger import Message
from docengine.storage.rows import Row
from docengine.storage.schemas import REJECTS, TABLES, TableDefinition
from docengine.storage.table_store import get_part_name, open_parquet_writer
from docengine.structures.page import Page
from docengine.workspace.reader import WorkspaceReader
from docengine.workspace.workspace import Workspace

_ROWS_PER_GROUP = 20_000


class StepContext(WorkspaceReader):
    """A workspace reader that also collects the rows, files and messages of one task."""

    def __init__(
        self,
        workspace: Workspace,
        *,
        stage_name: str,
        step_name: str,
        shard: int | None,
        output_tables: Collection[TableDefinition],
        output_directory: Path,
        progress: ProgressCallback,
        log: Callable[[Message], None],
    ) -> None:
        super().__init__(workspace)
        self.output_directory = output_directory
        """The staging directory. It survives an interruption, and becomes the step's directory on success."""
        self.progress = progress
        self.messages: list[Message] = []
        self.row_counts: Counter[str] = Counter()
        """Rows written, by table name."""
        self.table_files: dict[str, Path] = {}
        """The temporary Parquet file of each table that has rows, by table name."""
        self.needs_retry = False
        """Set it if a transient error left the output incomplete."""
        self.shard_digests: dict[int, str] | None = None
        """See `TaskRecord.shard_digests`."""
        self._stage_name, self._step_name, self._shard, self._log = stage_name, step_name, shard, log
        self._output_table_names = {table.name for table in output_tables}
        self._exit_stack = ExitStack()
        self._writers: dict[str, pq.ParquetWriter] = {}
        self._buffered_rows: dict[str, list[Row]] = defaultdict(list)

    @cached_property
    def pages(self) -> list[Page]:
        """The pages of this task's shard. Only for a step whose scope is "shard"."""
        assert self._shard is not None
        return self.read_shard_pages(self._shard)

    def process_pages[Result](self, process: Callable[[Page], Result]) -> Iterator[tuple[Page, Result]]:
        """Yield each page of the shard with `process(page)`. A `PageError` sends the page to `rejects`."""
        for processed_count, page in enumerate(self.pages, start=1):
            try:
                result = process(page)
            except PageError as error:
                if (page.name, str(error)) not in self._existing_rejects:
                    self.record_reject(page.name, str(error), page.page_id)
                self.needs_retry |= isinstance(error, InaccessiblePageError)
            else:
                yield page, result
            self.progress(processed_count / len(self.pages))

    def write_rows(self, table: TableDefinition, rows: Sequence[Row], *, end_row_group: bool = False) -> None:
        """Append `rows` to this task's part of `table`. `end_row_group` flushes them as a row group."""
        if table.name not in self._output_table_names:
            raise UndeclaredAccessError(
                f"Step {self._step_name!r} writes the table {table.name}. Add it to the step's `tables`."
            )
        self._buffered_rows[table.name] += rows
        if end_row_group or len(self._buffered_rows[table.name]) >= _ROWS_PER_GROUP:
            self._flush_rows(table)

    def record_reject(self, name: str, reason: str, page_id: str | None = None) -> None:
        """Write a row to `rejects`. Pass `page_id` if the whole page is skipped."""
        row = {"stage": self._stage_name, "name": name, "reason": reason, "page_id": page_id}
        self.write_rows(REJECTS, [row])

    def log_message(self, text: str, *, is_warning: bool = False) -> None:
        """Show a message now, and store it in the ledger for `status`."""
        self.messages.append(Message(text=text, is_warning=is_warning))
        self._log(self.messages[-1])

    def run_step(self, step_function: Callable[["StepContext"], None]) -> None:
        """Call `step_function` with this context, then flush and close the table files."""
        with self._exit_stack:
            step_function(self)
            for name in list(self._buffered_rows):
                self._flush_rows(TABLES[name])

    @cached_property
    def _existing_rejects(self) -> set[tuple[str, str]]:
        """The (name, reason) of this shard's pages that the stage's unsharded steps have rejected."""
        paths = self.workspace.tables.list_files(REJECTS)
        unsharded_paths = [path for path in paths if not re.search(r"-\d+$", path.stem)]
        page_names = [page.name for page in self.pages]
        row_filter = (pc.field("stage") == self._stage_name) & pc.field("name").isin(page_names)
        return {
            (row["name"], row["reason"])
            for path in filter(is_file_intact, unsharded_paths)
            for row in pq.read_table(path, filters=row_filter).to_pylist()
        }

    def _flush_rows(self, table: TableDefinition) -> None:
        if rows := self._buffered_rows.pop(table.name, None):
            if table.name not in self._writers:
                final_path = self.workspace.tables.get_path(
                    table, get_part_name(self._step_name, self._shard)
                )
                path = self.table_files[table.name] = make_temporary_path(final_path)
                self._writers[table.name] = self._exit_stack.enter_context(open_parquet_writer(path, table))
            self._writers[table.name].write_table(pa.Table.from_pylist(rows, table.schema))
            self.row_counts[table.name] += len(rows)
