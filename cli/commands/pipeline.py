"""The commands that run stages."""

from pathlib import Path
from typing import Annotated

import typer

from cli.commands.options import AssignmentsOption, WorkspaceArgument


def run_demo(
    directory: Annotated[Path, typer.Argument(metavar="DIR", help="A new directory for the demo workspace.")],
    assignments: AssignmentsOption = None,
) -> None:
    """Generate sample documents, run every stage on them, and print the metrics and next steps."""
    from cli import views
    from stages.operations.demo import create_demo

    create_demo(directory)
    run_stages(directory, assignments=assignments)
    views.print_demo_commands(directory)


def run_stages(
    root: WorkspaceArgument,
    last_stage: Annotated[
        str | None, typer.Option("--until", metavar="STAGE", help="Stop after this stage.")
    ] = None,
    assignments: AssignmentsOption = None,
) -> None:
    """Run every stage whose output is missing or stale."""
    from cli import views
    from cli.progress import ConsoleReporter
    from docengine.workspace.editing import change_settings
    from docengine.workspace.workspace import acquire_write_lock
    from stages.pipeline import run_pipeline

    with acquire_write_lock(root):
        workspace = change_settings(root, assignments or [])
        has_run_tasks = run_pipeline(workspace, ConsoleReporter(), last_stage)
    views.print_run_summary(workspace, has_run_tasks, with_metrics=last_stage in (None, "evaluate"))


def run_single_stage(
    stage: Annotated[
        str,
        typer.Argument(
            metavar="STAGE",
            help="ingest, ocr, llm-prior, train-teacher, teacher-infer, fuse, train-student or evaluate.",
        ),
    ],
    root: WorkspaceArgument,
    force: Annotated[bool, typer.Option("--force", help="Run it even if it is up to date.")] = False,
    assignments: AssignmentsOption = None,
) -> None:
    """Run a single stage."""
    from cli import views
    from cli.progress import ConsoleReporter
    from docengine.workspace.editing import change_settings
    from docengine.workspace.workspace import acquire_write_lock
    from stages.pipeline import run_named_stage

    with acquire_write_lock(root):
        workspace = change_settings(root, assignments or [])
        has_run_tasks = run_named_stage(workspace, stage, ConsoleReporter(), force)
    views.print_run_summary(workspace, has_run_tasks, with_metrics=stage == "evaluate")


def compare_ablations(
    root: WorkspaceArgument,
    minutes: Annotated[
        float | None, typer.Option(min=0.01, help="Training time per row. Default: the student's.")
    ] = None,
    steps: Annotated[
        int | None, typer.Option(min=1, help="Training steps per row, instead of --minutes.")
    ] = None,
    trials: Annotated[
        list[str] | None,
        typer.Option(
            "--try",
            metavar="KEY=VALUE",
            help="Add a row: your student with this setting changed. Join several with ';'. Repeatable.",
        ),
    ] = None,
) -> None:
    """Measure the contribution of each part of the method on your data, by training one student per row."""
    from cli import views
    from cli.progress import ConsoleReporter
    from docengine.workspace.workspace import Workspace, acquire_write_lock
    from stages.operations.ablate import run_ablation

    with acquire_write_lock(root):
        workspace = Workspace.open(root)
        variant_names = run_ablation(workspace, ConsoleReporter(), trials or [], minutes, steps)
    views.print_ablation_table(workspace, variant_names)
