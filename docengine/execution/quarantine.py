"""Record pages that crashed or timed out a worker process, so that later steps skip them."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from docengine.errors import PageError, QuarantinedPageError, WorkerKilledPageError
from docengine.files import write_text


class PageQuarantine:
    """The quarantined pages, each with its error.

    `directory` holds one file `KEY.STEP_NAME` per page, which contains the error message. New entries are
    written to it only if `step_name` is given; otherwise they are kept in memory.
    """

    def __init__(self, directory: Path | None = None, step_name: str | None = None) -> None:
        self.directory, self.step_name = directory, step_name
        self._record_paths = {path.stem: path for path in directory.glob("[!.]*")} if directory else {}
        self._errors: dict[str, PageError] = {}

    @property
    def encountered_records(self) -> list[Path]:
        """The record files of the pages that were looked up or added through this instance."""
        return [self._record_paths[key] for key in self._errors if key in self._record_paths]

    def list_step_records(self) -> list[Path]:
        """List the record files that any process wrote for `step_name`."""
        return sorted(self.directory.glob(f"*.{self.step_name}")) if self.directory else []

    def get_error(self, key: str) -> PageError | None:
        """Return the error of the page with `key`, or None if it is not quarantined."""
        if key in self._record_paths and key not in self._errors:
            self._errors[key] = QuarantinedPageError(self._record_paths[key].read_text(encoding="utf-8"))
        return self._errors.get(key)

    def add_page(self, key: str, error: PageError) -> None:
        """Quarantine the page with `key`. A `WorkerKilledPageError` is transient, so it is not persisted."""
        self._errors[key] = error
        if self.directory and self.step_name and not isinstance(error, WorkerKilledPageError):
            self._record_paths[key] = self.directory / f"{key}.{self.step_name}"
            write_text(self._record_paths[key], str(error))

    @contextmanager
    def activate(self) -> Iterator["PageQuarantine"]:
        """Make `get_active_quarantine` return this instance within the block."""
        _active_quarantines.append(self)
        try:
            yield self
        finally:
            _active_quarantines.remove(self)


_active_quarantines: list[PageQuarantine] = []


def get_active_quarantine() -> PageQuarantine:
    """Return the most recently activated quarantine, or a new in-memory one if none is active."""
    return _active_quarantines[-1] if _active_quarantines else PageQuarantine()
