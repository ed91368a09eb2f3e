"""The dependency graph of a sequence of stages, and the validation of their declarations."""

from collections.abc import Iterable, Iterator
from typing import get_args

from docengine.config.settings import get_setting_fields
from docengine.errors import UserError
from docengine.storage.schemas import TABLES
from docengine.workspace.permissions import ReadPermissions
from docengine.workspace.reader import INGEST_STEP, UPRIGHT_STEP
from stages.runtime.definitions import IndexInput, Stage, Step, StepScope


class PipelineDefinitionError(ValueError):
    """A bug in the declaration of a stage or step."""


class Pipeline:
    """Stages in execution order. An invalid declaration raises `PipelineDefinitionError`."""

    def __init__(self, stages: Iterable[Stage]) -> None:
        self.stages = tuple(stages)
        self._steps: dict[str, Step] = {}
        self._directory_owners: dict[str, str] = {}
        names = [stage.name for stage in self.stages]
        errors = [f"Duplicate stage name {name!r}." for name in sorted(set(names)) if names.count(name) > 1]
        for step in (step for stage in self.stages for step in stage.steps):
            errors += [f"Step {step.name!r}: {error}." for error in self._validate_step(step)]
            self._steps[step.name] = step
            if step.output_directory:
                self._directory_owners[step.output_directory] = step.name
        if errors:
            raise PipelineDefinitionError("\n".join(errors))

    def get_stage(self, name: str) -> Stage:
        """Return the stage called `name`. Raises `UserError` if there is none."""
        for stage in self.stages:
            if stage.name == name:
                return stage
        names = ", ".join(stage.name for stage in self.stages)
        raise UserError(f"There is no stage {name!r}. The stages are: {names}")

    def get_required_stages(self, stage: Stage) -> list[Stage]:
        """Return the transitive dependencies of `stage` in execution order, followed by `stage`."""
        required_stages, required_steps = [], {INGEST_STEP, stage.steps[0].name}
        for candidate in reversed(self.stages):
            if any(step.name in required_steps for step in candidate.steps):
                required_stages.append(candidate)
                required_steps.update(name for step in candidate.steps for name in step.depends_on)
        return required_stages[::-1]

    def get_permissions(self, step: Step) -> ReadPermissions:
        """Return what `step` may read: its declared inputs, the pages, and its own previous output."""
        return ReadPermissions(
            step=step.name,
            settings=frozenset((*step.settings, *step.untracked_settings)),
            readable_steps=frozenset(
                (INGEST_STEP, UPRIGHT_STEP, step.name, *step.depends_on, *step.untracked_dependencies)
            ),
            can_read_labels="labels" in step.index_inputs or "test labels" in step.index_inputs,
            directory_owners=self._directory_owners,
        )

    def _validate_step(self, step: Step) -> Iterator[str]:
        """Yield the errors in the declaration of `step`, given the steps that precede it."""
        if step.name in self._steps:
            yield "an earlier step has the same name"
        if step.scope not in get_args(StepScope):
            yield f"scope {step.scope!r} is not one of {get_args(StepScope)}"
        for name in (*step.depends_on, *step.untracked_dependencies):
            if name not in self._steps:
                yield f"the dependency {name!r} is not an earlier step"
        setting_keys = {part for key in get_setting_fields() for part in (key, key.partition(".")[0])}
        for key in (*step.settings, *step.untracked_settings):
            if key not in setting_keys:
                yield f"{key!r} is not a setting or a section"
        for index_input in step.index_inputs:
            if index_input not in get_args(IndexInput):
                yield f"the index input {index_input!r} is not one of {get_args(IndexInput)}"
        for table in step.tables:
            if table.name not in TABLES:
                yield f"the table {table.name!r} is not in TABLES"
        if step.output_directory and step.scope == "shard":
            yield f"the output directory {step.output_directory!r} needs a scope other than 'shard'"
        if owner := self._directory_owners.get(step.output_directory or ""):
            yield f"the output directory {step.output_directory!r} belongs to step {owner!r}"
