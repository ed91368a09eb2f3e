"""Write a batch of selected pages for a labelling tool, and record which pages it offers."""

from dataclasses import dataclass
from itertools import count
from pathlib import Path

from docengine.errors import UserError
from docengine.files import write_json
from docengine.formats.destination import Destination
from docengine.formats.interfaces import ExportPage
from docengine.formats.registry import FileFormat, list_file_suffixes
from docengine.formats.writer import OutputRequest, write_output
from docengine.geometry.regions import Regions
from docengine.storage.ledger import Message
from docengine.structures.page import Page
from docengine.workspace.reader import WorkspaceReader, group_by_shard
from docengine.workspace.workspace import Workspace
from stages.fuse import read_layouts
from stages.operations.export import validate_export_path
from stages.operations.select import PageSelection, SelectionRequest, select_pages, update_page_list
from stages.runtime.runner import Reporter

DEFAULT_BATCH_CLASSES = (
    "heading",
    "paragraph",
    "list-item",
    "table",
    "figure",
    "caption",
    "footnote",
    "page-header",
    "page-footer",
)
"""The classes of a batch from a workspace that has none."""
_OFFERS_FILE = "offered.json"
"""Maps the id of each offered page to its `name` and its batch directory, under the key `folder`."""


@dataclass(frozen=True)
class LabellingBatch:
    """A written batch: its directory, the reason for each page, and the number of pre-annotations."""

    directory: Path
    reasons: dict[Page, str]
    region_count: int


def write_batch(
    workspace: Workspace,
    request: SelectionRequest,
    file_format: FileFormat,
    directory: Path | None,
    discard_earlier: bool,
    reporter: Reporter,
) -> LabellingBatch:
    """Select pages and write them to `directory`, by default the next `to-label/batch-N`.

    With `discard_earlier` (`--again`), the pages of earlier batches can be selected again.
    """
    offers = dict(workspace.read_json(_OFFERS_FILE))
    directory = directory or _find_unused_directory(workspace, {offer["folder"] for offer in offers.values()})
    _validate_directory(workspace, directory, discard_earlier)
    update_page_list(workspace, reporter)
    reader, offers = WorkspaceReader(workspace), {} if discard_earlier else offers
    offered = [page for page in reader.read_pages_by_id(offers) if page.split == "unlabelled"]
    selection = select_pages(reader, request, offered, reporter)

    with reporter.track_progress("select", "writing the pages"):
        pages, classes = _build_export_pages(reader, selection), _get_batch_classes(reader, reporter)
        result = write_output(
            OutputRequest(file_format, directory, "select", with_images=True),
            classes,
            pages,
            configured_roles=workspace.settings.configured_roles,
        )
    for name, error in result.unreadable_pages:
        reporter.log_message("select", Message(text=f"Skipped {name}: {error}", is_warning=True))
    unreadable = dict(result.unreadable_pages)
    reasons = {page: reason for page, reason in selection.reasons.items() if page.name not in unreadable}
    offers |= {page.page_id: {"name": page.name, "folder": str(directory.resolve())} for page in reasons}
    write_json(workspace.root / _OFFERS_FILE, offers)
    return LabellingBatch(directory, reasons, result.region_count)


def _find_unused_directory(workspace: Workspace, used_paths: set[str]) -> Path:
    paths = (workspace.root / "to-label" / f"batch-{number}" for number in count(1))
    return next(path for path in paths if not path.exists() and str(path) not in used_paths)


def _validate_directory(workspace: Workspace, directory: Path, allow_replace: bool) -> None:
    if directory.suffix.lower() in list_file_suffixes():
        raise UserError(
            f"Invalid -o {directory}: a batch is a directory. Remove the suffix {directory.suffix}."
        )
    validate_export_path(workspace, directory)
    Destination(directory.resolve()).require_replaceable()
    # An unmodified batch may still be in use: labelling tools serve its images from this directory.
    if directory.is_dir() and any(directory.iterdir()) and not allow_replace:
        raise UserError(
            f"{directory} contains an earlier output. Pass another -o path, or --again to replace it."
        )


def _get_batch_classes(reader: WorkspaceReader, reporter: Reporter) -> dict[str, str]:
    """Return the description of each class, by name."""
    if reader.classes or reader.index.scored_classes:
        return reader.index.classes or dict.fromkeys(reader.index.scored_classes, "")
    text = (
        f"The workspace has no classes, so the batch uses the defaults: {', '.join(DEFAULT_BATCH_CLASSES)}. "
        "Change them in the labelling tool, or select with --again --set classes=NAME,NAME"
    )
    reporter.log_message("select", Message(text=text))
    return dict.fromkeys(DEFAULT_BATCH_CLASSES, "")


def _build_export_pages(reader: WorkspaceReader, selection: PageSelection) -> list[ExportPage]:
    pages = list(selection.reasons)
    layouts: dict[Page, Regions] = {}
    for shard_pages in group_by_shard(pages) if selection.is_fused else ():
        layouts |= read_layouts(reader, shard_pages)
    return [ExportPage(page, layouts.get(page, Regions.empty())) for page in pages]
