"""Reading the student's pool of pseudo-labelled pages from the workspace."""

from collections.abc import Mapping, Sequence
from functools import partial

import pyarrow as pa

from docengine.errors import UserError
from docengine.fusion.calibration import Calibration
from docengine.fusion.model import FusionModel
from docengine.geometry.regions import Regions
from docengine.storage.schemas import FUSED_REGIONS
from docengine.structures.page import Page
from docengine.training.semi_supervised.candidates import PseudoLabelRound, UnlabelledPool
from docengine.training.semi_supervised.options import SemiSupervisedOptions
from docengine.training.semi_supervised.pseudo_labels import (
    FUSED_CANDIDATE_COLUMNS,
    build_fused_candidates,
    build_prior_candidates,
    build_teacher_candidates,
    fit_teacher_calibration,
)
from docengine.workspace.reader import WorkspaceReader, group_by_shard
from docengine.workspace.workspace import Workspace
from stages import fuse
from stages.runtime.context import StepContext

_MAX_PAGE_COUNT = 20_000
_MAX_PAGE_COUNT_WITH_WORDS = 5_000


def resolve_options(context: StepContext, options: SemiSupervisedOptions) -> SemiSupervisedOptions:
    """Return `options` without the components that need a teacher, if the pseudo-labels do not use one."""
    if options.labels == "teacher" and options.pseudo_weight and not context.has_source("teacher"):
        raise UserError("student.labels is 'teacher', but there is no teacher. Unset it, or train a teacher.")
    if options.labels == "fused" and _is_teacher_fused(context):
        return options
    if options.labels == "fused" and (options.curriculum or options.relabel_every):
        context.log_message(
            "Fusion does not use the teacher, so student.curriculum and student.relabel_every are disabled."
        )
    return options.disable_fused_teacher_options()


def build_pool(
    context: StepContext,
    options: SemiSupervisedOptions,
    needs_words: bool,
    held_out_pages: Sequence[Page] = (),
) -> UnlabelledPool:
    """Sample unlabelled pages outside the documents of `held_out_pages`, and read their pseudo-labels."""
    max_page_count = _MAX_PAGE_COUNT_WITH_WORDS if needs_words else _MAX_PAGE_COUNT
    held_out_documents = {page.document for page in held_out_pages}
    pages = context.sample_pages(max_page_count if options.pseudo_weight else 0, held_out_documents)
    uses_teacher_labels = options.labels == "teacher" or options.curriculum
    calibration = _calibrate_teacher(context, held_out_pages) if pages and uses_teacher_labels else None
    build_round = partial(_build_round, context.workspace, options, calibration)
    first_round = build_round(pages)
    words: dict[Page, Regions] = {}
    if needs_words:
        for shard_pages in group_by_shard(pages):
            words |= context.read_words(shard_pages)
    return UnlabelledPool(first_round, words, build_round)


def _calibrate_teacher(context: StepContext, held_out_pages: Sequence[Page]) -> Calibration:
    pages = [page for page in context.read_labelled_pages() if page not in held_out_pages]
    ground_truth = list(context.read_regions("labels", pages).values())
    predictions = list(context.read_regions("teacher", pages).values())
    precision = context.settings.fuse.precision
    return fit_teacher_calibration(ground_truth, predictions, len(context.classes), precision)


def _build_round(
    workspace: Workspace,
    options: SemiSupervisedOptions,
    calibration: Calibration | None,
    pages: Sequence[Page],
    ema_predictions: Mapping[Page, Regions] | None = None,
) -> PseudoLabelRound:
    """Return the candidates of `pages`: from the tables, or by fusing `ema_predictions` as `fuse` does.

    With a `calibration`, they include the teacher's confident regions.
    """
    reader = WorkspaceReader(workspace)
    candidates: PseudoLabelRound = {}
    for shard_pages in group_by_shard(pages):
        candidates |= _read_shard_candidates(reader, options, calibration, shard_pages, ema_predictions)
    return {page: candidates[page] for page in pages if len(candidates[page].regions)}


def _read_shard_candidates(
    reader: WorkspaceReader,
    options: SemiSupervisedOptions,
    calibration: Calibration | None,
    pages: list[Page],
    ema_predictions: Mapping[Page, Regions] | None,
) -> PseudoLabelRound:
    if options.labels == "prior":
        llm_regions, local_regions = reader.read_regions("llm", pages), reader.read_regions("local", pages)
        return build_prior_candidates(pages, llm_regions, local_regions)
    teacher_candidates: PseudoLabelRound = {}
    if calibration is not None:
        predictions = ema_predictions or reader.read_regions("teacher", pages)
        teacher_candidates = build_teacher_candidates(pages, predictions, calibration)
    if options.labels == "teacher":
        return teacher_candidates
    if ema_predictions is None:
        rows = reader.workspace.tables.read_page_rows(FUSED_REGIONS, "fuse", pages, FUSED_CANDIDATE_COLUMNS)
    else:
        fused_pages = fuse.fuse_pages(reader, pages, ema_predictions)
        fused_rows = [row for _, page_rows in fused_pages for row in page_rows]
        rows = pa.Table.from_pylist(fused_rows, FUSED_REGIONS.schema)
    return build_fused_candidates(pages, rows, reader.classes, teacher_candidates)


def _is_teacher_fused(reader: WorkspaceReader) -> bool:
    model = FusionModel.load(reader.workspace.get_output_path(fuse.MODEL_DIRECTORY))
    return any("teacher" in fusion.active_sources for fusion in model.fusions.values())
