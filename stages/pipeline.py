"""The eight stages in execution order, and the entry points that run and inspect them."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

from docengine.storage.ledger import Message
from docengine.workspace.workspace import Workspace
from stages import evaluate, fuse, ingest, layout, ocr, teacher_infer, train_teacher
from stages.llm_prior.stage import STAGE as LLM_PRIOR_STAGE
from stages.runtime.definitions import Stage
from stages.runtime.graph import Pipeline
from stages.runtime.runner import PipelineRunner, Reporter
from stages.runtime.status import StageStatus, compute_stage_statuses
from stages.train_student.stage import STAGE as TRAIN_STUDENT_STAGE

PIPELINE = Pipeline(
    [
        ingest.STAGE,
        ocr.STAGE,
        LLM_PRIOR_STAGE,
        train_teacher.STAGE,
        teacher_infer.STAGE,
        replace(fuse.STAGE, steps=(*fuse.STAGE.steps, layout.LAYOUT_STEP)),
        TRAIN_STUDENT_STAGE,
        replace(evaluate.STAGE, steps=(*evaluate.STAGE.steps, layout.READING_ORDER_STEP)),
    ]
)
STAGES = PIPELINE.stages


def run_pipeline(workspace: Workspace, reporter: Reporter, until: str | None = None) -> bool:
    """Execute all pending tasks, up to and including the stage `until`. Returns whether there were any."""
    stages = STAGES
    if until is not None:
        stages = stages[: stages.index(PIPELINE.get_stage(until)) + 1]
    return PipelineRunner(PIPELINE, workspace, reporter).run_stages(stages)


def run_named_stage(workspace: Workspace, name: str, reporter: Reporter, force: bool = False) -> bool:
    """Execute one stage, whose dependencies must be up to date. Returns whether any task was executed."""
    stage = PIPELINE.get_stage(name)
    return PipelineRunner(PIPELINE, workspace, reporter).run_checked_stage(stage, force)


def run_stage(workspace: Workspace, stage: Stage, reporter: Reporter) -> bool:
    """Execute an operation's `stage` without checking its dependencies. Returns whether any task ran.

    `stage` is either some of the steps of a pipeline stage with the same name, or an additional stage.
    """
    is_additional = all(stage.name != other.name for other in STAGES)
    pipeline = Pipeline([*STAGES, stage]) if is_additional else PIPELINE
    return PipelineRunner(pipeline, workspace, reporter).run_stages([stage])


def iter_stage_statuses(workspace: Workspace, stages: Sequence[Stage] = STAGES) -> Iterator[StageStatus]:
    """Yield the status of each of `stages`, in which each stage's dependencies must precede it."""
    return compute_stage_statuses(PIPELINE, workspace, stages)


def read_current_warnings(workspace: Workspace) -> list[tuple[str, Message]]:
    """Return the warnings in the ledger, with their stage names. Only unsharded steps log messages."""
    return [
        (stage.name, message)
        for stage in STAGES
        for step in stage.steps
        if step.scope != "shard"
        for record in workspace.ledger.get_records(step.name).values()
        for message in record.messages
        if message.is_warning
    ]
