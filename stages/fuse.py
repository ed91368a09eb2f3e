"""The `fuse` stage: combines the sources' regions into scored candidates and pseudo-labels."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace

from docengine.evaluation.folds import Folds
from docengine.files import load_cached
from docengine.fusion.audit import build_fused_rows
from docengine.fusion.method_selection import select_fusion
from docengine.fusion.model import FusionModel
from docengine.fusion.structures import FusionInput
from docengine.geometry.limits import MAX_REGIONS_PER_PAGE
from docengine.geometry.polygons import clip_polygons_to_boxes
from docengine.geometry.regions import Regions
from docengine.storage.rows import Row
from docengine.storage.schemas import FUSED_REGIONS, METRICS, PSEUDO_LABELS
from docengine.structures.page import Page
from docengine.structures.region_source import FUSION_SOURCE_NAMES, FUSION_SOURCE_STEPS, TEACHER_SOURCE
from docengine.workspace.reader import WorkspaceReader
from docengine.workspace.workspace import Workspace
from stages.runtime.context import StepContext
from stages.runtime.definitions import Stage, Step, get_missing_supervision

MODEL_DIRECTORY = "models/fusion"
INPUT_STEPS = ("ocr", "ink", *FUSION_SOURCE_STEPS)
LAYOUT_STEPS = ("ocr", "ink", "fusion-model", "fuse")
"""The steps whose output `read_layouts` reads."""
_MAX_PROXY_PAGE_COUNT = 20


def load_fusion_inputs(reader: WorkspaceReader, pages: Sequence[Page]) -> dict[Page, FusionInput]:
    """Read the content and every source's regions for each page that was not rejected."""
    regions = {source: reader.read_working_regions(source, pages) for source in FUSION_SOURCE_NAMES}
    return {
        page: FusionInput(content, {source: regions[source][page] for source in FUSION_SOURCE_NAMES})
        for page, content in reader.read_contents(pages).items()
    }


def fit_fusion_model(context: StepContext) -> None:
    """Select and fit the fusion method on the labelled pages, and save it with its folds and metrics."""
    pages, settings = context.read_labelled_pages(), context.settings.fuse
    labels = context.read_working_regions("labels", pages)
    labelled = {page: (inputs, labels[page]) for page, inputs in load_fusion_inputs(context, pages).items()}
    sources = [source for source in FUSION_SOURCE_NAMES if context.has_source(source)]
    proxy_inputs = list(load_fusion_inputs(context, _read_proxy_pages(context)).values())
    selection = select_fusion(
        labelled, sources, settings.method, settings.precision, len(context.classes), proxy_inputs
    )
    selection.model.fit_masks(labelled, selection.folds).save(context.output_directory)
    selection.folds.save(context.output_directory)
    context.write_rows(METRICS, [metric._asdict() for metric in selection.metrics])
    context.log_message(selection.reason)
    for warning in selection.warnings:
        context.log_message(warning, is_warning=True)
    if crowded_names := [page.name for page in pages if len(labels[page]) > MAX_REGIONS_PER_PAGE]:
        context.log_message(
            f"{len(crowded_names)} labelled pages, such as {crowded_names[0]}, have more than the "
            f"{MAX_REGIONS_PER_PAGE} regions that a layout can have. Split those pages.",
            is_warning=True,
        )


def _read_proxy_pages(reader: WorkspaceReader) -> list[Page]:
    """Return the unlabelled pages on which the LLM is measured, if it answered too few labelled ones."""
    return reader.read_distillation_pages(max_count=_MAX_PROXY_PAGE_COUNT)


def _get_proxy_page_inputs(workspace: Workspace) -> dict[str, object]:
    """Return the digests of the proxy pages' inputs. `depends_on` tracks only the labelled pages' shards."""
    reader = WorkspaceReader(workspace)
    shards: list[int] = []
    with suppress(ValueError, OSError):  # the steps that write a corrupt file are stale, and precede this one
        shards = sorted({page.shard for page in _read_proxy_pages(reader)})
    if not shards:
        return {}
    records = [workspace.ledger.get_records(step) for step in INPUT_STEPS]
    digests = [by_shard[shard].digest for by_shard in records for shard in shards if shard in by_shard]
    return {"the unlabelled pages that measure the LLM": digests}


def fuse_pages(
    reader: WorkspaceReader, pages: Sequence[Page], teacher_regions: Mapping[Page, Regions] | None = None
) -> Iterator[tuple[Page, list[Row]]]:
    """Yield each page's rows of `fused_regions`. `teacher_regions` (table frame) replace the stored ones."""
    directory = reader.workspace.get_output_path(MODEL_DIRECTORY)
    model, folds = load_cached(FusionModel.load, directory), Folds.load(directory)
    for page, inputs in load_fusion_inputs(reader, pages).items():
        if teacher_regions is not None:
            detections = teacher_regions[page].apply_transform(page.get_frame().from_page)
            inputs = inputs.with_regions(TEACHER_SOURCE.name, detections)
        result = model.predict(inputs, folds.get_model_name(page))
        yield page, build_fused_rows(page, inputs, result, model.name, reader.classes)


def read_layouts(reader: WorkspaceReader, pages: Sequence[Page]) -> dict[Page, Regions]:
    """Decode the layout of each page that was not rejected from its rows of `fused_regions`.

    The regions are in the table frame, with their `region_id`s, and probabilities as scores. A calling step
    must depend on `LAYOUT_STEPS` and on the index input `classes`.
    """
    model = load_cached(FusionModel.load, reader.workspace.get_output_path(MODEL_DIRECTORY))
    contents = reader.read_contents(pages)
    fused, columns = reader.read_fused_regions(list(contents), "probability")
    layouts = {}
    for (page, content), regions, scores in zip(contents.items(), fused, columns["probability"], strict=True):
        frame, candidates = page.get_frame(), replace(regions, scores=scores)
        decoded, is_in_layout = model.decode_layout(content, candidates.apply_transform(frame.from_page))
        polygons = decoded[is_in_layout].apply_transform(frame.to_page).polygons
        layouts[page] = clip_polygons_to_boxes(replace(candidates[is_in_layout], polygons=polygons))
    return layouts


def apply_fusion(context: StepContext) -> None:
    """Write one shard's fused regions, and the accepted ones on unlabelled pages as pseudo-labels."""
    for page, rows in fuse_pages(context, context.pages):
        context.write_rows(FUSED_REGIONS, rows)
        if page.split == "unlabelled":
            context.write_rows(PSEUDO_LABELS, [row for row in rows if row["accepted"]])


def warn_about_unaccepted_classes(context: StepContext) -> None:
    """Log a warning that names the classes without an accepted region on any page."""
    missing_classes = context.classes
    for shard in context.index.shards:
        pages, columns = context.read_shard_pages(shard), ["page_id", "label", "accepted"]
        rows = context.workspace.tables.read_page_rows(FUSED_REGIONS, "fuse", pages, columns)
        accepted_classes = set(rows["label"].filter(rows["accepted"]).unique().to_pylist())
        if not (missing_classes := [name for name in missing_classes if name not in accepted_classes]):
            return
    context.log_message(
        f"No region of these classes reaches fuse.precision={context.settings.fuse.precision:g}, so they "
        f"have no pseudo-labels: {', '.join(missing_classes)}. Label more pages that have them.",
        is_warning=True,
    )


STAGE = Stage(
    "fuse",
    (
        Step(
            "fusion-model",
            "measuring the sources",
            fit_fusion_model,
            "labelled",
            version=2,
            depends_on=INPUT_STEPS,
            index_inputs=("classes", "labels"),
            settings=("fuse",),
            external_inputs=_get_proxy_page_inputs,
            tables=(METRICS,),
            output_directory=MODEL_DIRECTORY,
        ),
        Step(
            "fuse",
            "fusing",
            apply_fusion,
            "shard",
            depends_on=(*INPUT_STEPS, "fusion-model"),
            index_inputs=("classes", "splits"),
            tables=(FUSED_REGIONS, PSEUDO_LABELS),
            is_parallel=True,
        ),
        Step(
            "class-check",
            "checking the classes",
            warn_about_unaccepted_classes,
            "all",
            depends_on=("fuse",),
            index_inputs=("classes",),
            settings=("fuse.precision",),
        ),
    ),
    get_missing_prerequisite=get_missing_supervision,
)
