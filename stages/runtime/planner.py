"""The planner: it splits a step into tasks, and compares each task's inputs with the ledger.

The keys of `Task.inputs` are stored in the ledger. Changing one makes completed work stale.
"""

from dataclasses import dataclass
from enum import Enum, auto

from docengine.config.settings import Settings
from docengine.files import compute_digest
from docengine.storage.integrity import find_corrupt_output
from docengine.storage.ledger import TaskRecord
from docengine.storage.schemas import PAGE_ANGLES, PAGE_SCALES
from docengine.workspace.availability import has_recovered_file
from docengine.workspace.reader import INGEST_STEP, UPRIGHT_STEP, WorkspaceReader
from docengine.workspace.workspace import Workspace
from stages.runtime.definitions import IndexInput, MigratedInput, Step

_DEFAULT_SETTING_DIGESTS = {key: compute_digest(value) for key, value in Settings().to_flat_dict().items()}
"""A setting that is newer than a record is assumed to have had its default, so upgrades retrain nothing."""
_VERSION_KEY = "docengine"
_PAGES_KEY = "the pages"
_ANGLES_KEY = "the pages' angles"


class Staleness(Enum):
    """The result of comparing a task with its ledger record."""

    UP_TO_DATE = auto()
    NEEDS_RETRY = auto()
    """The output is usable, but a transient error left it incomplete."""
    NOT_RUN = auto()
    INPUTS_CHANGED = auto()
    OUTPUT_CORRUPT = auto()
    """An output file is missing, or does not have its recorded size and content."""


@dataclass(frozen=True)
class Task:
    """One execution of a step: on one shard, or on its whole scope if `shard` is None."""

    shard: int | None
    page_count: int
    """The size of the shard, or 0 if `shard` is None."""
    inputs: dict[str, str]
    """The current digest of each input, by ledger key."""
    record: TaskRecord | None
    """The record of its last execution."""
    staleness: Staleness
    causes: tuple[str, ...] = ()
    """The changed ledger keys for `INPUTS_CHANGED`, or the file's relative path for `OUTPUT_CORRUPT`."""

    @property
    def is_pending(self) -> bool:
        """Whether the next run executes it."""
        return self.staleness is not Staleness.UP_TO_DATE

    def describe_staleness(self) -> str:
        """Return `staleness` and its causes as text for the user."""
        match self.staleness:
            case Staleness.INPUTS_CHANGED:
                return f"{', '.join(self.causes)} changed"
            case Staleness.OUTPUT_CORRUPT:
                return f"{self.causes[0]} is missing or corrupt"
            case _:
                return self.staleness.name.lower().replace("_", " ")


class Planner:
    """Task planning on a snapshot of the index and the ledger. Create a new one after a step has run."""

    def __init__(self, workspace: Workspace) -> None:
        self.workspace = workspace
        self.index = WorkspaceReader(workspace).index
        self._records: dict[str, dict[int | None, TaskRecord]] = {}

    def get_records(self, step_name: str) -> dict[int | None, TaskRecord]:
        """Return the step's ledger records, by shard."""
        if step_name not in self._records:
            self._records[step_name] = self.workspace.ledger.get_records(step_name)
        return self._records[step_name]

    def get_setting_values(self, step: Step) -> dict[str, object]:
        """Return the values of the settings that `step` tracks, by dotted key."""
        values = self.workspace.settings.to_flat_dict()
        return {key: value for key, value in values.items() if {key, key.split(".")[0]} & set(step.settings)}

    def plan_tasks(self, step: Step) -> list[Task]:
        """Return all tasks of `step`, pending or not. A disabled step has none."""
        if not step.is_enabled(self.workspace.settings, self.index):
            return []
        values = {
            **self.get_setting_values(step),
            **step.external_inputs(self.workspace),
            _VERSION_KEY: step.version,
        }
        common_inputs = {key: self._compute_input_digest(step, key, value) for key, value in values.items()}
        shards = self.index.shards
        if step.scope == "shard":
            return [self._plan_task(step, shard, [shard], common_inputs) for shard in shards]
        input_shards = [
            shard for shard, summary in shards.items() if step.scope == "all" or summary.has_labelled
        ]
        return [self._plan_task(step, None, input_shards, common_inputs)]

    def _compute_input_digest(self, step: Step, key: str, value: object) -> str:
        """Return the digest of `value`, or that of its former form if the ledger has recorded that."""
        if not isinstance(value, MigratedInput):
            return compute_digest(value)
        digest = compute_digest(value.value)
        recorded_digests = {record.inputs.get(key) for record in self.get_records(step.name).values()}
        if recorded_digests - {digest} and (former_value := value.get_former_value()) is not None:
            return (
                former_digest
                if (former_digest := compute_digest(former_value)) in recorded_digests
                else digest
            )
        return digest

    def _plan_task(
        self, step: Step, shard: int | None, input_shards: list[int], common_inputs: dict[str, str]
    ) -> Task:
        inputs = common_inputs | {
            f"the {name}": self._compute_index_digest(name, input_shards) for name in step.index_inputs
        }
        # The digest of the labels already covers the labelled pages.
        if step.name != INGEST_STEP and step.scope != "labelled":
            inputs[_PAGES_KEY] = compute_digest([self.index.shards[key].pages_digest for key in input_shards])
        if step.name not in (INGEST_STEP, UPRIGHT_STEP) and (
            digests := self._get_angle_digests(input_shards)
        ):
            inputs[_ANGLES_KEY] = compute_digest(digests)
        record = self.get_records(step.name).get(shard)
        for dependency in step.depends_on:
            key = f"the output of {dependency}"
            recorded_digest = record.inputs.get(key) if record else None
            inputs[key] = self._compute_output_digest(dependency, shard, input_shards, recorded_digest)
        page_count = 0 if shard is None else self.index.shards[shard].size
        return Task(shard, page_count, inputs, record, *self._check_staleness(record, inputs))

    def _compute_output_digest(
        self, dependency: str, shard: int | None, input_shards: list[int], recorded_digest: str | None
    ) -> str:
        """Return the digest of the output of `dependency` that a task reads.

        If `dependency` has `shard_digests`, a shard depends only on its own part, unless its
        `recorded_digest` is that of the current complete output.
        """
        records = self.get_records(dependency)
        full_digest = compute_digest([records[key].digest for key in [None, *input_shards] if key in records])
        shard_digests = records[None].shard_digests if None in records else None
        if shard is None or shard_digests is None or full_digest == recorded_digest:
            return full_digest
        return compute_digest(shard_digests.get(shard))

    def _get_angle_digests(self, input_shards: list[int]) -> list[str]:
        """Return digests only for shards with a rotated or magnified page, so most tasks ignore `upright`."""
        records = self.get_records(UPRIGHT_STEP)
        return [
            records[shard].digest
            for shard in input_shards
            if shard in records and {PAGE_ANGLES.name, PAGE_SCALES.name} & records[shard].row_counts.keys()
        ]

    def _compute_index_digest(self, index_input: IndexInput, input_shards: list[int]) -> str:
        match index_input:
            case "classes":
                return compute_digest(list(self.index.classes))
            case "descriptions":
                return compute_digest(self.index.classes)
            case "labels":
                return self.index.labels_digest
            case "test labels":
                return compute_digest([self.index.test_digest, self.index.scored_classes])
            case "label orders":
                return self.index.order_digest
            case "splits":
                return compute_digest([self.index.shards[shard].splits_digest for shard in input_shards])

    def _check_staleness(
        self, record: TaskRecord | None, inputs: dict[str, str]
    ) -> tuple[Staleness, tuple[str, ...]]:
        if record is None:
            return Staleness.NOT_RUN, ()
        recorded_inputs = _DEFAULT_SETTING_DIGESTS | record.inputs
        # The default of None detects angles that were recorded and no longer exist.
        current_inputs = {_ANGLES_KEY: None} | inputs
        if changed_keys := [
            key for key, digest in current_inputs.items() if recorded_inputs.get(key) != digest
        ]:
            return Staleness.INPUTS_CHANGED, tuple(changed_keys)
        if relative_path := find_corrupt_output(self.workspace.root, record):
            return Staleness.OUTPUT_CORRUPT, (relative_path,)
        # Ingest is too slow to repeat in every run for a file that is still inaccessible.
        if record.needs_retry and (record.step != INGEST_STEP or has_recovered_file(self.workspace)):
            return Staleness.NEEDS_RETRY, ()
        return Staleness.UP_TO_DATE, ()
