"""The export operation: stream a workspace's regions, shard by shard, to a registered format."""

from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np

from docengine.errors import UserError
from docengine.formats.destination import Destination
from docengine.formats.interfaces import ExportPage
from docengine.formats.registry import FileFormat
from docengine.formats.writer import OutputRequest, WriteSummary, write_output
from docengine.fusion.model import FusionModel
from docengine.geometry.regions import Regions
from docengine.progress import ProgressCallback
from docengine.storage.rows import group_regions_by_page
from docengine.storage.schemas import PSEUDO_LABELS, REGION_COLUMNS
from docengine.structures.page import Page
from docengine.structures.region_source import FUSED_SOURCE
from docengine.training.semi_supervised.candidates import PseudoLabelCandidates
from docengine.workspace.reader import WorkspaceReader
from docengine.workspace.sql import connect_tables
from docengine.workspace.workspace import Workspace
from stages.fuse import MODEL_DIRECTORY, read_layouts
from stages.pipeline import PIPELINE, iter_stage_statuses
from stages.runtime.status import StageStatus

_LAYOUT_SOURCES = (None, "regions", "layout")
"""The sources whose predicted regions are the decoded layout. Only `layout` has it on labelled pages too."""
_STAGE_BY_SOURCE = {
    "regions": "fuse",
    "layout": "fuse",
    "labels": "ingest",
    "pseudo_labels": "fuse",
    "fused_regions": "fuse",
    "prior_regions": "llm-prior",
    "teacher_regions": "teacher-infer",
    "student_regions": "train-student",
}
_MANAGED_DIRECTORIES = ("tables", "models", "index", "cache", "unfinished")
"""The workspace's subdirectories whose content a run may replace."""
_NAME_COLLISIONS_QUERY = r"""
    select name from pages where not regexp_matches(name, '#page=\d+$') or name like '%#page=1'
    qualify count(*) over (partition by lower(regexp_replace(name, '\.[^./]*$', ''))) > 1"""


@dataclass(frozen=True)
class ExportFilter:
    """The selection of pages and regions to export."""

    source: str | None = None
    """`layout` or a region table. None selects the labels where there are some, and the layout elsewhere."""
    splits: Collection[str] = ()
    """Empty selects all splits, except that training data has test pages only if `source` is set."""
    min_score: float = 0.0

    @property
    def includes_labels(self) -> bool:
        """Whether a page with labels is exported with those."""
        return self.source in (None, "regions", "labels")

    def includes_split(self, split: str, file_format: FileFormat) -> bool:
        """Return whether the pages of `split` are selected."""
        if self.splits:
            return split in self.splits
        return split != "test" or bool(self.source) or not file_format.is_label_format

    def includes_page(self, page: Page, file_format: FileFormat) -> bool:
        """Return whether `page` is selected."""
        if self.source == "labels" and not page.has_labels:
            return False
        if self.source == "pseudo_labels" and page.split != "unlabelled":
            return False
        return self.includes_split(page.split, file_format)


@dataclass
class ExportResult:
    """The counts and warnings of an export."""

    write_summary: WriteSummary = field(default_factory=WriteSummary)
    ground_truth_page_count: int = 0
    test_page_count: int = 0
    empty_page_count: int = 0
    """Pages that were skipped because they have no regions and are not labelled as blank."""
    uncertain_region_count: int = 0
    """The candidates beside `pseudo_labels` that are neither labels nor background."""
    stale_stage: StageStatus | None = None
    """The first stage that the regions depend on and that is not up to date."""


def validate_export_path(workspace: Workspace, target: Path) -> None:
    """Raise `UserError` if a run would replace the files in `target`, or ingest them as pages."""
    target = target.resolve()
    for name in _MANAGED_DIRECTORIES:
        if target.is_relative_to(workspace.root / name):
            raise UserError(
                f"{target} is inside {workspace.root / name}, which a run replaces. Pass another path to -o."
            )
    destination = Destination(target)
    for page_root in () if destination.is_file else workspace.settings.inputs.pages:
        page_directory = workspace.resolve_path(page_root).resolve()
        # Page discovery skips a workspace that is inside a page directory.
        is_skipped = target.is_relative_to(workspace.root) and workspace.root.is_relative_to(page_directory)
        if target.is_relative_to(page_directory) and not is_skipped:
            raise UserError(
                f"{target} is inside {page_root} (inputs.pages), so its images would be ingested as pages. "
                "Pass another path to -o."
            )


def export_regions(
    workspace: Workspace, request: OutputRequest, export_filter: ExportFilter, progress: ProgressCallback
) -> ExportResult:
    """Write the regions that `export_filter` selects, in the page frame."""
    source = export_filter.source
    if source and source not in _STAGE_BY_SOURCE:
        raise UserError(
            f"--source {source} is not a region table. Use one of: {', '.join(_STAGE_BY_SOURCE)}."
        )
    destination = request.build_destination()
    validate_export_path(workspace, request.target)
    destination.require_replaceable()
    reader = WorkspaceReader(workspace)
    if not reader.index.shards:
        raise UserError("The pages have not been ingested yet. Run: docengine run WS")
    required_stages = PIPELINE.get_required_stages(PIPELINE.get_stage(_STAGE_BY_SOURCE[source or "regions"]))
    if source == "labels" and request.file_format.load_writer().needs_text:
        required_stages = PIPELINE.get_required_stages(PIPELINE.get_stage("ocr"))
    statuses = iter_stage_statuses(workspace, required_stages)
    result = ExportResult(stale_stage=next((status for status in statuses if not status.is_ready), None))
    with connect_tables(workspace.root) as connection:
        name_collisions = {name for (name,) in connection.sql(_NAME_COLLISIONS_QUERY).fetchall()}
        for name in ["labels", "fused_regions"] if source in _LAYOUT_SOURCES else [str(source)]:
            labels = {label for (label,) in connection.table(name).select("label").distinct().fetchall()}
            if not labels <= set(reader.index.scored_classes if name == "labels" else reader.classes):
                raise UserError(f"The classes have changed since {name} was written. Run: docengine run WS")
    if source in _LAYOUT_SOURCES and result.stale_stage and reader.has_source(FUSED_SOURCE.name):
        fusion = FusionModel.load(workspace.get_output_path(MODEL_DIRECTORY))
        if len(fusion.calibration.thresholds) != len(reader.classes):
            raise UserError("The classes have changed since fuse ran. Run: docengine run WS")
    # Classes that occur only in the test labels follow the others in `scored_classes`.
    has_test_labels = export_filter.includes_labels and export_filter.includes_split(
        "test", request.file_format
    )
    class_names = reader.index.scored_classes if has_test_labels else reader.classes
    with workspace.activate_quarantine():
        result.write_summary = write_output(
            request,
            {name: reader.index.classes.get(name, "") for name in class_names},
            _iter_export_pages(reader, export_filter, request.file_format, result, progress),
            configured_roles=workspace.settings.configured_roles,
            name_collisions=name_collisions,
        )
    return result


def _iter_export_pages(
    reader: WorkspaceReader,
    export_filter: ExportFilter,
    file_format: FileFormat,
    result: ExportResult,
    progress: ProgressCallback,
) -> Iterator[ExportPage]:
    """Yield the selected pages, and update the counts in `result`."""
    is_empty, needs_text = True, file_format.load_writer().needs_text
    for shard_number, shard in enumerate(reader.index.shards, start=1):
        pages = [
            page for page in reader.read_shard_pages(shard) if export_filter.includes_page(page, file_format)
        ]
        labelled_pages = [page for page in pages if page.has_labels and export_filter.includes_labels]
        ground_truth = reader.read_ordered_labels(labelled_pages)
        predicted_pages = [page for page in pages if page not in ground_truth]
        regions_by_page = _read_predictions(reader, export_filter.source, predicted_pages) | ground_truth
        uncertain_regions = _read_uncertain_regions(reader, pages, export_filter)
        lines_by_page_id = reader.read_lines(pages) if needs_text else {}
        for page in pages:
            regions, lines = (
                regions_by_page.get(page, Regions.empty()),
                lines_by_page_id.get(page.page_id, ()),
            )
            regions, is_ground_truth = (
                regions[regions.scores >= export_filter.min_score],
                page in ground_truth,
            )
            # In training data, a page without regions would be learned as blank.
            is_document_page = page in regions_by_page and not file_format.is_label_format
            if not (len(regions) or is_ground_truth or lines or is_document_page):
                result.empty_page_count += 1
                continue
            is_empty = False
            ignore_regions = uncertain_regions.get(page, Regions.empty())
            result.ground_truth_page_count += is_ground_truth
            result.test_page_count += page.split == "test"
            result.uncertain_region_count += len(ignore_regions)
            yield ExportPage(page, regions, lines, is_ground_truth, ignore_regions=ignore_regions)
        progress(shard_number / len(reader.index.shards))
    if is_empty:
        stale = result.stale_stage
        remedy = f" {stale.stage} is {stale.summary}. Run: docengine run WS" if stale else ""
        raise UserError(f"No regions in {export_filter.source or 'the layout'} match the options.{remedy}")


def _read_predictions(
    reader: WorkspaceReader, source: str | None, pages: Sequence[Page]
) -> dict[Page, Regions]:
    if not pages:
        return {}
    if source is None or source in _LAYOUT_SOURCES:
        return read_layouts(reader, pages) if reader.has_source(FUSED_SOURCE.name) else {}
    if source == "prior_regions":
        llm_regions, local_regions = reader.read_regions("llm", pages), reader.read_regions("local", pages)
        return {page: llm_regions[page] or local_regions[page] for page in pages}
    if source != "pseudo_labels":
        return reader.read_regions(source.removesuffix("_regions"), pages)
    rows = reader.workspace.tables.read_page_rows(
        PSEUDO_LABELS, "fuse", pages, [name for name, _, _ in REGION_COLUMNS]
    )
    return dict(zip(pages, group_regions_by_page(rows, pages, reader.classes), strict=True))


def _read_uncertain_regions(
    reader: WorkspaceReader, pages: Sequence[Page], export_filter: ExportFilter
) -> dict[Page, Regions]:
    """For `pseudo_labels`, return the areas that the student's training would ignore."""
    if export_filter.source != "pseudo_labels" or not pages:
        return {}
    fused, columns = reader.read_fused_regions(pages, "accepted")
    uncertain_regions = {}
    for page, regions, is_accepted in zip(pages, fused, columns["accepted"], strict=True):
        weights = 1.0 * (is_accepted & (regions.scores >= export_filter.min_score))
        candidates = PseudoLabelCandidates.from_fusion(regions, weights, np.zeros(len(regions), bool))
        example = candidates.to_example(page, candidates.weights, ignore_uncertain=True)
        uncertain_regions[page] = example.regions[example.weights == 0]
    return uncertain_regions
