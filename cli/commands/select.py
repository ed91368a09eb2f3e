"""The command that selects pages to label."""

import shlex
from enum import StrEnum
from pathlib import Path
from typing import Annotated

import typer

from cli.commands.options import AssignmentsOption, WorkspaceArgument
from docengine.formats.registry import get_format, list_correction_formats

_FORMAT_NAMES = [file_format.name for file_format in list_correction_formats()]
CorrectionFormat = StrEnum("CorrectionFormat", {name: name for name in _FORMAT_NAMES})  # type: ignore[misc]
_DEFAULT_FORMAT = CorrectionFormat("label-studio")


def select_batch(
    root: WorkspaceArgument,
    page_count: Annotated[
        int, typer.Option("-n", min=1, max=1000, metavar="N", help="The number of pages.")
    ] = 15,
    output_directory: Annotated[
        Path | None,
        typer.Option("-o", "--output", metavar="DIR", help="A new directory. Default: WS/to-label/batch-N."),
    ] = None,
    format_name: Annotated[
        CorrectionFormat, typer.Option("--format", help="The format of your labelling tool.")
    ] = _DEFAULT_FORMAT,
    seed: Annotated[int, typer.Option(min=0, help="The same seed selects the same pages.")] = 0,
    discard_batches: Annotated[
        bool, typer.Option("--again", help="Discard earlier batches, so that their pages can be selected.")
    ] = False,
    by_layout: Annotated[
        bool, typer.Option("--by-layout", help="Select by layout only, as when there are no labels.")
    ] = False,
    allow_similar: Annotated[
        bool, typer.Option("--allow-similar", help="Allow near-duplicates, such as forms with one template.")
    ] = False,
    assignments: AssignmentsOption = None,
) -> None:
    """Select the most informative pages to label next, and write them for a labelling tool."""
    from cli.console import print_table, sanitize_text, stderr
    from cli.progress import ConsoleReporter
    from docengine.formats.writer import build_correction_steps
    from docengine.workspace.editing import change_settings
    from docengine.workspace.workspace import acquire_write_lock
    from stages.operations.select import SelectionRequest
    from stages.operations.select_batch import write_batch

    file_format = get_format(format_name)
    with acquire_write_lock(root):
        workspace = change_settings(root, assignments or [])
        request = SelectionRequest(page_count, seed, by_layout, allow_similar)
        batch = write_batch(
            workspace, request, file_format, output_directory, discard_batches, ConsoleReporter()
        )
    rows = [(page.name, reason) for page, reason in batch.reasons.items()]
    print_table(("page", "why"), rows, (False, False))
    contents = f"{len(batch.reasons)} pages with {batch.region_count or 'no'} pre-annotations"
    lines = [
        f"\nWrote {contents} to {batch.directory}. Next:",
        *build_correction_steps(file_format, batch.directory, root),
        f"Then: docengine run {shlex.quote(str(root))}",
    ]
    stderr.print(sanitize_text("\n".join(lines)), soft_wrap=True)
