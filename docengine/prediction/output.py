"""Predict on files and write the results in any registered format, resuming an interrupted run."""

from collections import Counter
from collections.abc import Callable, Generator, Sequence
from contextlib import closing
from dataclasses import dataclass, field
from pathlib import Path

from docengine.errors import UserError
from docengine.formats.interfaces import ExportPage
from docengine.formats.writer import OutputRequest, WriteSummary, write_output
from docengine.prediction.journal import open_journal
from docengine.prediction.manifest import find_predictor_directory
from docengine.prediction.model import Model
from docengine.prediction.page_result import ResultContent
from docengine.prediction.results import Skipped
from docengine.progress import ProgressCallback
from docengine.structures.source_file import SourceFile

_JOURNAL_FILE = "results.sqlite"


@dataclass
class PredictionReport:
    """What `write_predictions` wrote, reused and skipped."""

    summary: WriteSummary = field(default_factory=WriteSummary)
    resumed_page_count: int = 0
    skipped: list[dict[str, str]] = field(default_factory=list)
    warned_pages: dict[str, tuple[str, int]] = field(default_factory=dict)
    """For each warning about page text, the name of its first page and its page count."""


def validate_output(request: OutputRequest, model_path: Path) -> None:
    """Raise `UserError` if the output could overwrite the user's files or change the model."""
    destination, model_directory = request.build_destination(), find_predictor_directory(model_path).resolve()
    if destination.target.is_relative_to(model_directory) and not destination.is_file:
        raise UserError(f"-o {destination.target} is inside the model {model_path}. Pass another path to -o.")
    destination.require_replaceable()


def write_predictions(
    model: Model,
    files: Sequence[SourceFile],
    request: OutputRequest,
    with_rejected: bool,
    on_skip: Callable[[Skipped], None],
    progress: ProgressCallback,
) -> PredictionReport:
    """Write the layout of every page of `files`. Raises `UserError` if no page is readable.

    Each page's result is committed to a journal beside the output, which is deleted on success.
    `with_rejected` adds the candidates outside the layout, which only COCO holds.
    """
    report, destination = PredictionReport(), request.build_destination()
    writer = request.file_format.load_writer()
    content = ResultContent(writer.needs_text, writer.needs_lines, with_rejected)
    # An earlier output inside an input directory is not input.
    output_prefixes = tuple(f"{path}/" for path in (destination.target, *destination.sidecar_paths))
    files = [file for file in files if not f"{file.path}/".startswith(output_prefixes)]

    def record_skip(entry: Skipped) -> None:
        report.skipped.append(vars(entry))
        on_skip(entry)

    def iter_export_pages() -> Generator[ExportPage, None, None]:
        is_empty, fingerprint = True, model.compute_fingerprint(content)
        with open_journal(destination.work_directory / _JOURNAL_FILE, fingerprint) as journal:
            for result in model.predict_files(files, record_skip, progress, content, journal):
                is_empty, report.resumed_page_count = False, journal.resumed_page_count
                for message in result.warnings:
                    first_name, page_count = report.warned_pages.get(message, (result.page.name, 0))
                    report.warned_pages[message] = first_name, page_count + 1
                yield result.to_export_page(model.classes)
        if is_empty and report.skipped:
            name, reason = report.skipped[0].values()
            raise UserError(f"No page could be read. First error: {name}: {reason}")

    with closing(iter_export_pages()) as pages:
        report.summary = write_output(
            request,
            dict.fromkeys(model.classes, ""),
            pages,
            name_collisions=_find_name_collisions(files),
            skipped=report.skipped,
        )
    return report


def _find_name_collisions(files: Sequence[SourceFile]) -> set[str]:
    """Return the names that differ from another only in their suffix or in letter case."""
    counts = Counter(file.name.rpartition(".")[0].lower() for file in files if file.has_page_suffix)
    return {file.name for file in files if counts[file.name.rpartition(".")[0].lower()] > 1}
