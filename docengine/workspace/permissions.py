"""What one pipeline step may read. An undeclared input would never make the step stale, so it is an error."""

from collections.abc import Mapping
from dataclasses import dataclass

from docengine.config.section import UndeclaredAccessError
from docengine.storage.schemas import LABELS, TableDefinition


@dataclass(frozen=True)
class ReadPermissions:
    """The settings, tables and models that a step has declared. See `Workspace.restrict_reads`."""

    step: str
    settings: frozenset[str]
    """Dotted keys and section names."""
    readable_steps: frozenset[str]
    """The steps whose rows, ledger records and output directory may be read."""
    can_read_labels: bool
    directory_owners: Mapping[str, str]
    """The name of the step that writes each output directory, by path relative to the workspace."""

    def check_records(self, step: str) -> None:
        """Raise `UndeclaredAccessError` unless the ledger records of `step` may be read."""
        self._require_step(step, "the ledger records")

    def check_table(self, table: TableDefinition, step: str | None) -> None:
        """Raise `UndeclaredAccessError` unless the rows of `step` (None for all steps) may be read."""
        if table.name == LABELS.name and not self.can_read_labels:
            raise UndeclaredAccessError(
                f"Step {self.step!r} reads the table {table.name}. Add 'labels' to its `index_inputs`."
            )
        if step is not None:
            self._require_step(step, f"the {table.name} rows")
        elif not table.is_log:
            raise UndeclaredAccessError(
                f"Step {self.step!r} reads the {table.name} rows of all steps. "
                "Read those of a step in its `depends_on`, with `read_page_rows`."
            )

    def check_path(self, relative_path: str) -> None:
        """Raise `UndeclaredAccessError` if `relative_path` is in the directory of an undeclared step."""
        for directory, owner in self.directory_owners.items():
            if f"{relative_path}/".startswith(f"{directory}/"):
                self._require_step(owner, f"the output {relative_path}")

    def _require_step(self, step: str, resource: str) -> None:
        if step not in self.readable_steps:
            raise UndeclaredAccessError(
                f"Step {self.step!r} reads {resource} of step {step!r}, which it does not declare. "
                f"Add {step!r} to its `depends_on` or `untracked_dependencies`."
            )
