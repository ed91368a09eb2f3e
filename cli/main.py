"""The entry point: register the commands, and convert expected errors to messages."""

import os
import sys
from collections.abc import Callable
from typing import Annotated

import typer

from cli.commands.export import export_workspace
from cli.commands.inputs import add_workspace_inputs, init_workspace
from cli.commands.inspection import query_tables, show_explanation, show_status, write_report
from cli.commands.pipeline import compare_ablations, run_demo, run_single_stage, run_stages
from cli.commands.predict import predict_regions
from cli.commands.pretrain import pretrain_model
from cli.commands.score import score_predictions
from cli.commands.select import select_batch
from cli.errors import format_expected_error

COMMANDS: dict[str, Callable[..., None]] = {
    "demo": run_demo,
    "init": init_workspace,
    "add": add_workspace_inputs,
    "run": run_stages,
    "run-stage": run_single_stage,
    "status": show_status,
    "sql": query_tables,
    "explain": show_explanation,
    "predict": predict_regions,
    "score": score_predictions,
    "select": select_batch,
    "report": write_report,
    "export": export_workspace,
    "ablate": compare_ablations,
    "pretrain": pretrain_model,
}
"""Each command's function by name, in the order of `--help`."""

app = typer.Typer(
    help="Layout labels for every page, and a small layout model, from a few dozen labelled pages.",
    no_args_is_help=True,
    add_completion=False,
    rich_markup_mode=None,
    pretty_exceptions_enable=False,
)
for command_name, command_function in COMMANDS.items():
    app.command(command_name)(command_function)


def _print_version(is_requested: bool) -> None:
    if is_requested:
        from importlib.metadata import version

        typer.echo(f"docengine {version('docengine')}")
        raise typer.Exit


@app.callback()
def declare_global_options(
    version: Annotated[
        bool,
        typer.Option("--version", callback=_print_version, is_eager=True, help="Show the version and exit."),
    ] = False,
) -> None:
    """Declare the options that precede the command's name."""


def main() -> None:
    """Run the command in `sys.argv`. An expected error exits with status 1 and no traceback."""
    sys.stdout.reconfigure(encoding="utf-8")  # type: ignore[union-attr]
    try:
        if "TORCHELASTIC_RUN_ID" in os.environ:
            from docengine.training.distributed import run_distributed_command

            run_distributed_command(app)
        else:
            app()
    except Exception as error:
        if (message := format_expected_error(error)) is None:
            raise
        typer.echo(f"Error: {message}", err=True)
        sys.exit(1)
