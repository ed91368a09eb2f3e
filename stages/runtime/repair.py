"""Repairs before a run: removal of temporary files, and recovery of corrupt files that no step rewrites."""

from collections.abc import Iterator

from docengine.files import copy_file, remove_temporary_files
from docengine.storage.integrity import count_ledger_records, is_file_intact, refresh_checksum_times
from docengine.storage.schemas import LLM_CALLS, STAGE_RUNS, TABLES
from docengine.storage.table_store import SCHEMA_PART
from docengine.workspace.workspace import Workspace
from stages.runtime.tasks import invalidate_records


def repair_workspace(workspace: Workspace) -> Iterator[str]:
    """Repair the ledger, the schema parts and the log tables. Yields a message for each corrupt file."""
    yield from _repair_ledger(workspace)
    refreshed_records = (
        refresh_checksum_times(workspace.root, record) for record in workspace.ledger.list_records()
    )
    workspace.ledger.save_records(*filter(None, refreshed_records))
    store = workspace.tables
    store.delete_temporary_files()
    # Only the ledger's: a command without the lock, such as `report`, may be writing other files here.
    remove_temporary_files(workspace.root, name_pattern="ledger*")
    for path in (store.get_path(table, SCHEMA_PART) for table in TABLES.values()):
        if path.exists() and not is_file_intact(path):
            path.unlink()
            yield f"{path} was corrupt, and has been rewritten."
    store.create_tables()
    for table in (STAGE_RUNS, LLM_CALLS):
        for path in store.list_files(table):
            if not is_file_intact(path):
                if table is LLM_CALLS:  # the step then logs the responses again, from its cache
                    invalidate_records(workspace, workspace.ledger.get_records("llm").values())
                renamed_path = path.rename(f"{path}.damaged")
                yield f"{path} was corrupt, and has been renamed to {renamed_path.name}."


def _repair_ledger(workspace: Workspace) -> Iterator[str]:
    path = workspace.ledger.path
    # SQLite treats a file truncated to 0 bytes as a new database, so 0 records also triggers a restore.
    if record_count := count_ledger_records(path):
        if not workspace.ledger_backup_path.exists():
            workspace.back_up_ledger()
    elif count_ledger_records(workspace.ledger_backup_path):
        copy_file(workspace.ledger_backup_path, path)
        yield f"{path} was corrupt, and has been restored from its backup."
    elif record_count is None:
        path.unlink()
        yield f"{path} was corrupt and has no backup, so all work except LLM requests is repeated."
