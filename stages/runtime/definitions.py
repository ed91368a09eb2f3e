"""`Step` and `Stage`: the declarations of what a stage reads and writes."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from docengine.config.settings import Settings
from docengine.storage.schemas import TableDefinition
from docengine.workspace.index import WorkspaceIndex
from docengine.workspace.workspace import Workspace
from stages.runtime.context import StepContext

IndexInput = Literal["classes", "descriptions", "labels", "test labels", "label orders", "splits"]
"""A part of the output of ingest. The values are part of stored ledger keys."""
StepScope = Literal["shard", "labelled", "all"]


@dataclass(frozen=True)
class Step:
    """A function with declared inputs and outputs. It is executed again when a tracked input changes.

    `Pipeline` validates the declarations, and an undeclared read raises `UndeclaredAccessError`.
    """

    name: str
    """Stored in the ledger and in Parquet file names."""
    description: str
    """The label of its progress bar."""
    run: Callable[[StepContext], None]
    scope: StepScope
    """Whether it runs once for each shard, once on the labelled pages, or once on all pages."""
    version: int = 1
    """Increment it when the same inputs give a different result."""
    depends_on: tuple[str, ...] = ()
    """The earlier steps whose output it reads. `ingest` and `upright` are implicit."""
    index_inputs: tuple[IndexInput, ...] = ()
    """The parts of the output of `ingest` that it reads, in addition to the pages in its scope."""
    settings: tuple[str, ...] = ()
    """The settings that it reads, as dotted keys or section names."""
    external_inputs: Callable[[Workspace], Mapping[str, object]] = lambda workspace: {}
    """Returns further tracked inputs by ledger key, such as the state of files that no step writes."""
    untracked_dependencies: tuple[str, ...] = ()
    """Earlier steps that it may read without waiting for them. Another input must track their effect."""
    untracked_settings: tuple[str, ...] = ()
    """Settings that it may read, but that do not affect its output or that another input tracks."""
    tables: tuple[TableDefinition, ...] = ()
    """The tables that it writes, in addition to `rejects`."""
    output_directory: str | None = None
    """The directory of its model or other files, relative to the workspace."""
    is_expensive: bool = False
    """Whether its output directory is archived, not deleted, when the step is disabled."""
    is_parallel: bool = False
    """Whether its shards run in worker processes, one for each core."""
    runs_detector: bool = False
    """Whether it runs a detector on each shard, on a GPU if there is one."""
    is_enabled: Callable[[Settings, WorkspaceIndex], bool] = lambda settings, index: True


@dataclass(frozen=True)
class Stage:
    """A named sequence of steps, which the user runs and inspects as a unit."""

    name: str
    steps: tuple[Step, ...]
    get_missing_prerequisite: Callable[[Settings, WorkspaceIndex], str | None] = lambda settings, index: None
    """Returns what the user must supply before it can run, as text that follows the stage's name."""
    get_skip_reason: Callable[[Settings, WorkspaceIndex], str] = lambda settings, index: ""
    """Returns the reason that all its steps are disabled."""


@dataclass(frozen=True)
class MigratedInput:
    """A value in `Step.external_inputs` that earlier releases recorded in another form."""

    value: object
    get_former_value: Callable[[], object]
    """Returns the former form of `value`, or None. A record that has it is not stale."""


def get_file_state(path: Path | None) -> object:
    """Return the size and modification time of a file, or of each file under a directory."""
    if path is None:
        return None
    files = sorted(path.rglob("*")) if path.is_dir() else [path]
    return [(file.stat().st_size, file.stat().st_mtime_ns) for file in files if file.is_file()]


def get_missing_supervision(settings: Settings, index: WorkspaceIndex) -> str | None:
    """Check what every stage after ocr needs: labels, or class names and a pretrained source."""
    if index.has_labels or (index.classes and (settings.llm.is_enabled or settings.teacher.has_weights)):
        return None
    return (
        "needs labels (docengine add WS --labels FILE), or else class names "
        "(--set classes=heading,paragraph) and either an LLM (--set llm.model=NAME) or a pretrained teacher "
        "(--set teacher.config=hf:NAME)."
    )
