"""select: choose the next pages to label, each with its reason."""

import shlex
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace

from docengine.active_learning.acquisition import AcquisitionScores
from docengine.active_learning.descriptors import LayoutDescriptor
from docengine.active_learning.pool import (
    CANDIDATE_COLUMNS,
    compute_acquisition_scores,
    iter_layout_descriptors,
    sample_pool,
)
from docengine.active_learning.reasons import describe_selection
from docengine.active_learning.selection import build_shortlist, select_candidates
from docengine.errors import UserError
from docengine.progress import ProgressCallback
from docengine.storage.ledger import Message
from docengine.storage.schemas import FUSED_REGIONS
from docengine.structures.page import Page, get_file_name
from docengine.workspace.inputs import list_workspace_files
from docengine.workspace.reader import WorkspaceReader, group_by_shard
from docengine.workspace.workspace import Workspace
from stages import fuse, ingest
from stages.pipeline import PIPELINE, iter_stage_statuses, run_stage
from stages.runtime.runner import Reporter
from stages.runtime.status import StageStatus

_MIN_SHORTLIST_SIZE, _SHORTLIST_FACTOR = 1000, 3

# The reasons for skipping pages. Each is printed after a count.
_ALREADY_OFFERED = "offered in an earlier batch (pass --again to offer them again)"
_NAME_COLLISION = "with a name that matches files in several directories (pass their parent to --pages)"
_BLANK = "blank or nearly blank"
_UNREADABLE = "that cannot be opened or rendered"
_DUPLICATE = "near-duplicate (pass --allow-similar for forms that share a template)"


@dataclass(frozen=True)
class SelectionRequest:
    """The options of `select` that determine which pages it chooses."""

    count: int
    seed: int = 0
    by_layout: bool = False
    """Whether to select by layout even if fused regions exist."""
    allow_similar: bool = False


@dataclass(frozen=True)
class PageSelection:
    """The result of `select_pages`."""

    reasons: dict[Page, str]
    """The reason for each page, in order of selection."""
    is_fused: bool
    """Whether `fused_regions` is up to date."""


class _AccumulatingReporter:
    """A reporter that sums the completion reports of a stage that runs in several parts."""

    def __init__(self, reporter: Reporter) -> None:
        self.track_progress, self.log_message = reporter.track_progress, reporter.log_message
        self.seconds, self.reject_count = 0.0, 0

    def report_completion(self, stage: str, seconds: float, reject_count: int) -> None:
        self.seconds += seconds
        self.reject_count += reject_count


def update_page_list(workspace: Workspace, reporter: Reporter) -> None:
    """Update the `pages` table. In a large pool, orientation is detected later, for the shortlist only."""
    totals = _AccumulatingReporter(reporter)
    has_run = run_stage(workspace, replace(ingest.STAGE, steps=ingest.STAGE.steps[:1]), totals)
    if sum(WorkspaceReader(workspace).index.split_sizes.values()) <= _MIN_SHORTLIST_SIZE:
        has_run |= run_stage(workspace, ingest.STAGE, totals)
    if has_run:
        reporter.report_completion(ingest.STAGE.name, totals.seconds, totals.reject_count)


def select_pages(
    reader: WorkspaceReader, request: SelectionRequest, offered: Sequence[Page], reporter: Reporter
) -> PageSelection:
    """Select unlabelled pages. `offered` pages are being labelled, and count as known.

    Raises `UserError` if no page can be selected, or if the fused regions are needed and stale.
    """
    statuses = list(iter_stage_statuses(reader.workspace, PIPELINE.get_required_stages(fuse.STAGE)))
    use_acquisition = not request.by_layout and _check_fused_regions(reader, statuses, reporter)
    labelled = reader.read_labelled_pages()
    pool, collision_count = _read_pool(reader, request.seed, offered)
    skipped = Counter({_ALREADY_OFFERED: len(offered), _NAME_COLLISION: collision_count})

    acquisition = _read_acquisition_scores(reader, pool, labelled) if use_acquisition else None
    shortlist_size = max(_MIN_SHORTLIST_SIZE, _SHORTLIST_FACTOR * request.count)
    shortlist = build_shortlist(pool, acquisition, shortlist_size, request.seed)
    is_sample = len(shortlist) + skipped.total() < reader.index.split_sizes.get("unlabelled", 0)
    with reporter.track_progress("select", "analysing layouts") as progress:
        pages = [*(pool[index] for index in shortlist), *labelled, *offered]
        descriptors, skip_reasons = _load_descriptors(reader, pages, statuses[0].is_ready, progress)
    skipped.update(skip_reasons[pool[index]] for index in shortlist if pool[index] in skip_reasons)
    shortlist = [index for index in shortlist if pool[index] in descriptors]
    candidates = {pool[index]: descriptors[pool[index]] for index in shortlist}
    known = {page: descriptors[page] for page in (*labelled, *offered) if page in descriptors}

    reasons: dict[Page, str] = {}
    if candidates:
        acquisition = acquisition[shortlist] if acquisition else None
        selected = select_candidates(
            candidates, known, request.count, request.seed, acquisition, request.allow_similar
        )
        reasons = describe_selection(selected, candidates, acquisition)
        skipped[_DUPLICATE] = selected.duplicate_count
    _report_skipped_pages(len(reasons), request.count, +skipped, is_sample, reporter)
    return PageSelection(reasons, statuses[-1].is_ready)


def _check_fused_regions(reader: WorkspaceReader, statuses: list[StageStatus], reporter: Reporter) -> bool:
    """Return whether the fused regions can drive the selection. `statuses` ends with that of fuse."""
    if not reader.index.has_labels or statuses[-1].is_ready:
        return reader.index.has_labels
    command = f"docengine run {shlex.quote(str(reader.workspace.root))} --until fuse"
    if statuses[-1].state == "stale":
        cause = next(status for status in statuses if not status.is_ready)
        raise UserError(
            f"fused_regions is out of date: {cause.stage} is {cause.summary}. Run: {command}\n"
            "Or pass --by-layout to select without fused regions and without pre-annotations."
        )
    text = f"Selecting by layout. To select by uncertainty, with pre-annotations, first run: {command}"
    reporter.log_message("select", Message(text=text))
    return False


def _read_pool(reader: WorkspaceReader, seed: int, offered: Sequence[Page]) -> tuple[list[Page], int]:
    """Return the sampled pool, and the number of pages dropped because no label could identify them."""
    shard_sizes = {shard: summary.size for shard, summary in reader.index.shards.items()}
    excluded = set(offered)
    pages = [page for page in sample_pool(shard_sizes, reader.read_shard_pages, seed) if page not in excluded]
    if len(reader.settings.inputs.pages) < 2:
        return pages, 0
    name_counts = Counter(file.name for file in list_workspace_files(reader.workspace))
    pool = [page for page in pages if name_counts[get_file_name(page.name)] <= 1]
    return pool, len(pages) - len(pool)


def _read_acquisition_scores(
    reader: WorkspaceReader, pool: Sequence[Page], labelled: Sequence[Page]
) -> AcquisitionScores:
    fused_tables = (
        reader.workspace.tables.read_page_rows(FUSED_REGIONS, "fuse", shard, CANDIDATE_COLUMNS)
        for shard in group_by_shard(pool)
    )
    ground_truth = reader.read_regions("labels", labelled).values()
    return compute_acquisition_scores(pool, fused_tables, ground_truth, reader.classes)


def _load_descriptors(
    reader: WorkspaceReader, pages: Sequence[Page], has_angles: bool, progress: ProgressCallback
) -> tuple[dict[Page, LayoutDescriptor], dict[Page, str]]:
    """Return the pages' descriptors, and the skip reason of each page that has none."""
    descriptors, skip_reasons = {}, {}
    with reader.workspace.activate_quarantine():
        results = iter_layout_descriptors(reader.iter_components(pages), has_angles, reader.settings.ocr.lang)
        for count, (page, result) in enumerate(results, start=1):
            if isinstance(result, LayoutDescriptor):
                descriptors[page] = result
            else:
                skip_reasons[page] = _BLANK if result is None else _UNREADABLE
            progress(count / len(pages))
    return descriptors, skip_reasons


def _report_skipped_pages(
    selected_count: int, requested_count: int, skipped: Counter[str], is_sample: bool, reporter: Reporter
) -> None:
    summary = f"Skipped pages: {'; '.join(f'{count} {reason}' for reason, count in skipped.items())}."
    remedy = (
        "Only a sample of the pages was considered: pass another --seed for a different sample."
        if is_sample
        else "To add pages: docengine add WS --pages DIR"
    )
    if not selected_count:
        cause = summary if skipped else "Every page is labelled or belongs to a test document."
        raise UserError(f"No page is available to label. {cause} {remedy}")
    if skipped:
        reporter.log_message("select", Message(text=summary))
    if selected_count < requested_count:
        text = f"Only {selected_count} of the {requested_count} requested pages are available. {remedy}"
        reporter.log_message("select", Message(text=text, is_warning=True))
