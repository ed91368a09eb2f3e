"""Run `predict` and the model export, and print their progress and warnings."""

import shlex
from collections.abc import Sequence
from dataclasses import dataclass
from importlib.util import find_spec
from itertools import count
from pathlib import Path
from typing import TYPE_CHECKING

from cli.console import MAX_LISTED_SKIPS, print_warning, sanitize_text, stderr
from cli.output_summary import print_image_warnings
from cli.progress import ConsoleReporter
from docengine.detectors.models.dense.onnx_detector import find_onnx_file
from docengine.errors import UserError
from docengine.formats.writer import OutputRequest
from docengine.prediction.manifest import STUDENT_SUBDIRECTORY, find_predictor_directory, is_workspace
from docengine.prediction.migrations import list_pending_migrations
from docengine.prediction.results import Skipped

if TYPE_CHECKING:
    from docengine.workspace.workspace import Workspace


@dataclass(frozen=True)
class PredictOptions:
    """The options of `predict` that do not describe its output path."""

    min_score: float
    vision_only: bool
    accepted_only: bool
    trust_config: bool


def run_prediction(
    model_path: Path, input_paths: Sequence[Path], request: OutputRequest, options: PredictOptions
) -> None:
    """Predict with the workspace or exported model at `model_path`, and write the output of `request`."""
    from docengine.prediction.inputs import list_input_files
    from docengine.prediction.model import load_model
    from docengine.prediction.output import validate_output, write_predictions

    if options.vision_only and request.file_format.name == "markdown":
        raise UserError("--vision-only reads no text, so it cannot write Markdown. Omit --vision-only.")
    if workspace := _open_workspace(model_path):
        from stages.operations.export import validate_export_path

        validate_export_path(workspace, request.target)
        _warn_if_stale(workspace, model_path)
    validate_output(request, model_path)
    files = list_input_files(input_paths, model_path)
    _report_pending_migrations(model_path)
    model = load_model(
        model_path,
        vision_only=options.vision_only,
        min_score=options.min_score,
        trust_config=options.trust_config,
    )
    # Only COCO holds the rejected candidates and the skipped inputs.
    is_coco, skip_numbers = request.file_format.name == "coco", count(1)

    def print_skip(entry: Skipped) -> None:
        if not is_coco or next(skip_numbers) <= MAX_LISTED_SKIPS:
            print_warning(f"Skipped {entry.name}: {entry.reason}")

    with ConsoleReporter().track_progress("predict", "detecting regions") as progress:
        with_rejected = is_coco and not options.accepted_only
        report = write_predictions(model, files, request, with_rejected, print_skip, progress)
    summary = report.summary
    if report.resumed_page_count:
        stderr.print(f"Resumed an interrupted run: {report.resumed_page_count} pages were already finished.")
    stderr.print(
        f"Wrote {request.target}: {summary.region_count} regions on {summary.page_count} pages.",
        style="green",
    )
    if summary.rejected_count:
        stderr.print(
            f'It also has {summary.rejected_count} candidates with "accepted": false. '
            "--accepted-only omits them."
        )
    print_image_warnings(summary)
    for message, (first_name, page_count) in report.warned_pages.items():
        other_pages = f" and {page_count - 1} more pages" if page_count > 1 else ""
        print_warning(f"{first_name}{other_pages}: {message}")
    if report.skipped:
        location = ' The output lists them under "skipped".' if is_coco else ""
        print_warning(f"Skipped {len(report.skipped)} files or pages.{location}")


def run_model_export(model_path: Path, output_directory: Path, require_onnx: bool = False) -> None:
    """Export the model of the workspace or exported model at `model_path` to `output_directory`."""
    from docengine.prediction.export import export_model
    from docengine.workspace.reader import WorkspaceReader
    from docengine.workspace.workspace import Workspace, acquire_read_lock

    if find_predictor_directory(model_path) == model_path:
        export_model(model_path, output_directory, require_onnx=require_onnx)
    else:
        with acquire_read_lock(model_path):  # a concurrent run could replace the model during the copy
            reader = WorkspaceReader(Workspace.open(model_path))
            _warn_if_stale(reader.workspace, model_path)
            export_model(model_path, output_directory, reader.read_labelled_pages, require_onnx)
    if onnx_path := find_onnx_file(output_directory / STUDENT_SUBDIRECTORY):
        relative_path = onnx_path.relative_to(output_directory)
        stderr.print(f"The model predicts with {relative_path}, which was verified against PyTorch.")
    stderr.print(
        f"Exported the model. Next: docengine predict {shlex.quote(str(output_directory))} PATH -o out.json"
    )


def _report_pending_migrations(model_path: Path) -> None:
    for migration in list_pending_migrations(find_predictor_directory(model_path)):
        command = f"docengine export {shlex.quote(str(model_path))} --format onnx -o DIR"
        stderr.print(sanitize_text(f"{migration.notice} For a migrated copy: {command}"))


def _open_workspace(model_path: Path) -> "Workspace | None":
    """Return None for an exported model, and in a predict-only install, which cannot read a workspace."""
    if (
        find_predictor_directory(model_path) == model_path
        or not is_workspace(model_path)
        or not find_spec("pyarrow")
    ):
        return None
    from docengine.workspace.workspace import Workspace

    return Workspace.open(model_path)


def _warn_if_stale(workspace: "Workspace", model_path: Path) -> None:
    """Warn about the first stale stage, without executing a custom config: its author may be untrusted."""
    from docengine.config.detector_file import ConfigExecutionError, forbid_custom_configs
    from stages.pipeline import iter_stage_statuses

    try:
        with forbid_custom_configs():
            stale = next((status for status in iter_stage_statuses(workspace) if not status.is_ready), None)
    except ConfigExecutionError:  # whether a detector is enabled depends on the config's `load_from`
        return
    if stale and stale.stage != "evaluate":
        print_warning(
            f"WARNING: This model is from the last completed run, and {stale.stage} is now {stale.summary}. "
            f"To update it: docengine run {shlex.quote(str(model_path))}",
            bold=True,
        )
