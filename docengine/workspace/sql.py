"""SQL views of a workspace's tables, through DuckDB."""

import errno
import glob
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

import duckdb
import pyarrow as pa

from docengine.errors import UserError
from docengine.storage.integrity import is_file_intact
from docengine.storage.schemas import TABLES
from docengine.storage.table_store import CorruptTableError
from docengine.workspace.workspace import check_workspace_format

_MAX_ATTEMPTS = 5
_ROWS_PER_BATCH = 10_000


class _FilesChangedError(UserError):
    """A run replaced a file after DuckDB listed it and before DuckDB read it."""


@contextmanager
def connect_tables(root: Path) -> Iterator[duckdb.DuckDBPyConnection]:
    """Open a connection with a view of each table. Query errors in the block become `UserError`s."""
    check_workspace_format(root)
    directory = root.resolve() / "tables"
    initial_times, view_errors = _get_modification_times(directory), {}
    try:
        with duckdb.connect(config={"autoinstall_known_extensions": False}) as connection:
            connection.execute("set enable_progress_bar = false")
            # A table added by a newer docengine does not exist until the workspace's next run.
            for name in filter(lambda name: (directory / name).is_dir(), TABLES):
                pattern = f"{glob.escape(str(directory / name))}/*.parquet"
                try:
                    connection.read_parquet(pattern, hive_partitioning=False).create_view(name)
                except duckdb.Error as error:  # the other tables are still readable
                    view_errors[name] = error
            yield connection
    except (duckdb.Error, pa.ArrowException, OSError) as error:
        has_changed = _get_modification_times(directory) != initial_times
        if isinstance(error, OSError) and error.errno and not (has_changed and error.errno == errno.ENOENT):
            raise
        # A query that fails after its first rows is reported through Arrow.
        cause = next((view_errors[name] for name in view_errors if f" {name} " in str(error).lower()), error)
        raise _translate_error(cause, directory, has_changed) from error


def retry_on_table_change[Result](read: Callable[[], Result]) -> Result:
    """Call `read`, which opens its own connection, again if a concurrent run replaces a file."""
    for _ in range(_MAX_ATTEMPTS - 1):
        with suppress(_FilesChangedError):
            return read()
    return read()


@contextmanager
def query_batches(root: Path, query: str) -> Iterator[pa.RecordBatchReader]:
    """Execute `query` on the workspace at `root`, and stream its result."""
    with ExitStack() as stack:
        yield retry_on_table_change(lambda: stack.enter_context(_execute_query(root, query)))


@contextmanager
def _execute_query(root: Path, query: str) -> Iterator[pa.RecordBatchReader]:
    with connect_tables(root) as connection:
        if not connection.extract_statements(query):
            raise UserError("The query is empty. Try: show tables")
        result = connection.sql(query)
        yield pa.table({}).to_reader() if result is None else result.to_arrow_reader(_ROWS_PER_BATCH)


def _translate_error(error: Exception, directory: Path, has_changed: bool) -> UserError:
    if isinstance(error, duckdb.CatalogException):
        return UserError(f"{error}\nThe tables are: {', '.join(TABLES)}")
    # DuckDB reports the file that it failed on only in the text of its error.
    for path in directory.glob("*/*.parquet"):
        if str(path) in str(error) and path.exists() and not is_file_intact(path):
            return CorruptTableError.from_path(path)
    if has_changed and not isinstance(error, duckdb.ParserException | duckdb.BinderException):
        return _FilesChangedError(f"{error}\nA run is changing the tables: try again.")
    return UserError(str(error))


def _get_modification_times(directory: Path) -> list[int]:
    return [path.stat().st_mtime_ns for path in sorted(directory.glob("*"))]
