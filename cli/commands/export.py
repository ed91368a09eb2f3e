"""The command that exports labels and models."""

from enum import StrEnum
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from cli.commands.options import ImagesOption, MinScoreOption, OutputOption, WorkspaceArgument
from docengine.errors import UserError
from docengine.formats.registry import choose_output_format, list_writable_formats

if TYPE_CHECKING:
    from docengine.formats.writer import OutputRequest
    from stages.operations.export import ExportFilter

_MODEL_FORMATS = ("model", "onnx")
_FORMAT_NAMES = (*(file_format.name for file_format in list_writable_formats()), *_MODEL_FORMATS)
ExportFormat = StrEnum("ExportFormat", {name: name for name in _FORMAT_NAMES})  # type: ignore[misc]


class SplitName(StrEnum):
    """The values of `--split`."""

    labelled = "labelled"
    unlabelled = "unlabelled"
    test = "test"


def export_workspace(
    root: WorkspaceArgument,
    output_path: OutputOption,
    format_name: Annotated[
        ExportFormat | None,
        typer.Option(
            "--format", help="Default: by the suffix of -o. model and onnx write a directory for predict."
        ),
    ] = None,
    source: Annotated[
        str | None,
        typer.Option(
            "--source", metavar="TABLE", help="layout, or a region table. Default: labels, else the layout."
        ),
    ] = None,
    with_images: ImagesOption = False,
    splits: Annotated[
        list[SplitName] | None,
        typer.Option(
            "--split",
            metavar=f"<{'|'.join(SplitName)}>",
            help="Only this split. Repeatable. In label formats, test pages need --split or --source.",
        ),
    ] = None,
    min_score: MinScoreOption = 0.0,
) -> None:
    """Export the pages' layouts as documents or as labels for another tool, or export the model."""
    if format_name in _MODEL_FORMATS:
        from cli.prediction import run_model_export

        if source or with_images or splits or min_score:
            raise UserError(
                f"--source, --images, --split and --min-score do not apply to --format {format_name}. "
                "Remove them."
            )
        run_model_export(root, output_path, require_onnx=format_name == "onnx")
    else:
        from docengine.formats.writer import OutputRequest
        from stages.operations.export import ExportFilter

        request = OutputRequest(
            choose_output_format(format_name, output_path), output_path, "export", with_images
        )
        _export_pages(root, request, ExportFilter(source, splits or (), min_score))


def _export_pages(root: Path, request: "OutputRequest", export_filter: "ExportFilter") -> None:
    from cli.console import sanitize_text, stderr
    from cli.output_summary import print_export_summary
    from cli.progress import ConsoleReporter
    from docengine.formats.writer import build_correction_steps
    from docengine.workspace.workspace import Workspace, acquire_read_lock
    from stages.operations.export import export_regions

    file_format = request.file_format
    with (
        acquire_read_lock(root),  # a concurrent run could replace the tables during the export
        ConsoleReporter().track_progress("export", f"writing {file_format.name}") as progress,
    ):
        result = export_regions(Workspace.open(root), request, export_filter, progress)
    print_export_summary(result, root, request)
    writer = file_format.load_writer()
    if writer.needs_tool_setup:
        steps = build_correction_steps(file_format, request.target, root, request.with_images)
        stderr.print(sanitize_text("\n".join(["To correct the labels:", *steps])))
    if writer.export_note:
        stderr.print(writer.export_note)
