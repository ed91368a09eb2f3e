"""The ingest stage: source files and label files become `pages`, `labels`, and each page's frame."""

from docengine.documents.discovery import compute_listing_digest, exclude_label_files
from docengine.execution.parallel import run_isolated
from docengine.files import compute_file_digest, write_text
from docengine.geometry.regions import Regions
from docengine.ocr.languages import get_orientation_language
from docengine.storage.rows import regions_to_rows
from docengine.storage.schemas import LABEL_ORDERS, LABELS, PAGE_ANGLES, PAGE_SCALES, PAGES
from docengine.structures.page import Page
from docengine.workspace.availability import check_source_directories, save_inaccessible_files
from docengine.workspace.catalog import PageCatalog, open_catalog
from docengine.workspace.encrypted_files import record_encrypted_files
from docengine.workspace.index import INDEX_DIRECTORY, INDEX_FILE, WorkspaceIndex
from docengine.workspace.inputs import WorkspaceInputs, format_name_list, load_inputs
from docengine.workspace.label_audit import (
    describe_incomplete_labels,
    describe_sparse_labels,
    measure_page_coverages,
)
from docengine.workspace.label_pins import check_label_pins
from docengine.workspace.reader import UPRIGHT_STEP
from docengine.workspace.scan_cache import SCAN_VERSION, open_scan_cache, scan_files
from docengine.workspace.workspace import Workspace
from stages.runtime.context import StepContext
from stages.runtime.definitions import Stage, Step


def ingest_pages(context: StepContext) -> None:
    """List the pages of all source files, and write `pages`, `labels` and the workspace index."""
    workspace, inputs = context.workspace, load_inputs(context.workspace)
    files = exclude_label_files(inputs.files)
    check_source_directories(workspace, files, context.iter_previous_pages(), context.output_directory)
    scans = scan_files(files, workspace.scan_cache_path, context.progress)
    previous_pages, sample_size = context.iter_previous_pages(), context.settings.inputs.sample
    with (
        open_scan_cache(workspace.scan_cache_path) as cache,
        open_catalog(inputs, scans, previous_pages, sample_size, cache) as catalog,
    ):
        check_label_pins(workspace, catalog.pins, catalog.get_previous_pins())
        index = _write_tables(context, inputs, catalog)
        _log_summary(context, index, catalog, label_file_count=len(inputs.files) - len(files))
    record_encrypted_files(workspace, files)
    write_text(context.output_directory / INDEX_FILE, index.model_dump_json())
    save_inaccessible_files(catalog.inaccessible_files, context.output_directory)
    context.needs_retry = bool(catalog.inaccessible_files)


def detect_page_orientations(context: StepContext) -> None:
    """Write `page_angles` for the shard's rotated or skewed pages, and `page_scales` for magnified ones."""
    from docengine.ocr.orientation import detect_orientation, needs_image_orientation
    from docengine.ocr.tesseract import has_languages

    lang = get_orientation_language(context.settings.ocr.lang)
    for _, page in context.process_pages(lambda page: run_isolated(detect_orientation, page, lang)):
        if page.rotation_degrees or page.skew_degrees:
            row = {"page_id": page.page_id, "turn": page.rotation_degrees, "skew": page.skew_degrees}
            context.write_rows(PAGE_ANGLES, [row])
        if page.magnification > 1:
            context.write_rows(PAGE_SCALES, [{"page_id": page.page_id, "magnification": page.magnification}])
        if not has_languages(lang) and run_isolated(needs_image_orientation, page):
            context.needs_retry = True  # Tesseract may detect a rotation once it is installed


def check_label_coverage(context: StepContext) -> None:
    """Warn about the labelled pages whose labels omit most of their text."""
    labels = context.read_working_regions("labels", context.read_labelled_pages())
    coverages = measure_page_coverages(labels, context.progress)
    if warning := describe_incomplete_labels(coverages, labels.values(), len(context.classes)):
        context.log_message(warning, is_warning=True)
    elif message := describe_sparse_labels(coverages):
        context.log_message(message)


def _write_tables(context: StepContext, inputs: WorkspaceInputs, catalog: PageCatalog) -> WorkspaceIndex:
    for name, reason in catalog.rejects:
        context.record_reject(name, reason)
    index = WorkspaceIndex(classes=inputs.classes, scored_classes=inputs.scored_classes)
    labels: dict[Page, Regions] = {}
    for shard_pages in catalog.iter_shards():
        context.write_rows(PAGES, [vars(page) for page in shard_pages], end_row_group=True)
        index.add_shard(shard_pages)
        labels |= {page: catalog.labels[page.page_id] for page in shard_pages if page.has_labels}
    for page, regions in labels.items():
        rows = regions_to_rows(page, regions, inputs.scored_classes, "label")
        context.write_rows(LABELS, [row | {"split": page.split} for row in rows])
        if regions.orders is not None:
            pairs = zip(rows, regions.orders.tolist(), strict=True)
            context.write_rows(
                LABEL_ORDERS, [row | {"reading_order": order} for row, order in pairs if order >= 0]
            )
    index.set_labels(labels)
    return index


def _log_summary(
    context: StepContext, index: WorkspaceIndex, catalog: PageCatalog, label_file_count: int
) -> None:
    split_counts = ", ".join(f"{count} {split}" for split, count in sorted(index.split_sizes.items()))
    context.log_message(f"Pages: {split_counts}.")
    if label_file_count:
        context.log_message(f"Label files skipped in inputs.pages: {label_file_count}.")
    for text in catalog.list_warnings():
        context.log_message(text, is_warning=True)
    if catalog.test_copies:
        pairs = (f"{name} ({original})" for name, original in catalog.test_copies.items())
        context.log_message(f"Copies of test pages, moved to the test split: {format_name_list(pairs)}.")
    if (document := catalog.get_only_document()) and not context.settings.inputs.document_pattern:
        context.log_message(
            f"All pages count as one document, {document}, because they are images in one subdirectory. If "
            "they are separate documents, pass that directory to --pages, or set inputs.document_pattern."
        )
    if catalog.removed_page_count:
        context.log_message(
            f"Pages removed because their files were deleted or changed: {catalog.removed_page_count}."
        )
    if catalog.retained_file_names:
        file_names = format_name_list(catalog.retained_file_names)
        context.log_message(
            f"These files are currently inaccessible; their pages are retained: {file_names}.",
            is_warning=True,
        )
    if sample_size := context.settings.inputs.sample:
        context.log_message(
            f"Pilot run with inputs.sample={sample_size}. For all pages, run with --set inputs.sample="
        )


def _compute_input_digests(workspace: Workspace) -> dict[str, object]:
    settings = workspace.settings.inputs
    page_paths = [workspace.resolve_path(path) for path in settings.pages]
    label_paths = [workspace.resolve_path(path) for path in [*settings.labels, settings.test] if path]
    # These keys are stored in the ledger: changing one invalidates the step in existing workspaces.
    return {
        "the files": compute_listing_digest(page_paths, workspace.root),
        "the label files": [compute_file_digest(path) for path in label_paths if path.is_file()],
    }


STAGE = Stage(
    "ingest",
    (
        Step(
            "ingest",
            "listing pages",
            ingest_pages,
            "all",
            version=4 + SCAN_VERSION,
            settings=("inputs", "classes"),
            external_inputs=_compute_input_digests,
            tables=(PAGES, LABELS, LABEL_ORDERS),
            output_directory=INDEX_DIRECTORY,
        ),
        Step(
            UPRIGHT_STEP,
            "detecting page orientation",
            detect_page_orientations,
            "shard",
            version=2,
            external_inputs=lambda workspace: {
                "ocr.lang": get_orientation_language(workspace.settings.ocr.lang)
            },
            untracked_settings=("ocr.lang",),  # `external_inputs` tracks the part of it that matters
            tables=(PAGE_ANGLES, PAGE_SCALES),
            is_parallel=True,
        ),
        Step(
            "label-coverage",
            "checking labels",
            check_label_coverage,
            "labelled",
            index_inputs=("classes", "labels"),
            is_enabled=lambda settings, index: index.has_labels,
        ),
    ),
)
