"""Write pages and their regions in any registered format, for `export`, `predict` and `select`."""

import shlex
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path
from typing import NamedTuple

import numpy as np

from docengine.documents.loader import load_grey
from docengine.errors import PageError, UserError
from docengine.execution.parallel import map_pages
from docengine.formats.coco import PREDICTION_FILE_PREFIX
from docengine.formats.destination import Destination
from docengine.formats.image_names import build_image_name
from docengine.formats.interfaces import (
    Command,
    ExportPage,
    FormatWriter,
    NamedPage,
    OutputPaths,
    WriteContext,
)
from docengine.formats.label_file import has_area
from docengine.formats.page_images import load_displayed_image, save_image
from docengine.formats.pre_annotations import compute_region_fingerprint, round_to_pixels
from docengine.formats.registry import FileFormat
from docengine.geometry.boxes import clip_boxes
from docengine.geometry.regions import Regions
from docengine.geometry.simple_polygons import convert_to_simple_polygons
from docengine.layout.builder import build_document
from docengine.structures.document import PageDocument
from docengine.structures.page import Frame, Page, get_file_name
from docengine.structures.roles import Role
from docengine.structures.source_file import PAGE_SUFFIXES


@dataclass(frozen=True)
class OutputRequest:
    """What a command writes, and where."""

    file_format: FileFormat
    target: Path
    """A directory, or a single file if it has the format's suffix."""
    command: Command = "export"
    """For `select`, regions are rounded to pixels, and each image name includes their fingerprint."""
    with_images: bool = False

    def build_destination(self) -> Destination:
        """Return the output's paths. Raises `UserError` if the suffix of `target` contradicts the format."""
        file_format, target = self.file_format, self.target.resolve()
        destination = Destination(target)
        if not destination.is_file and (target.is_dir() or target.suffix.lower() not in PAGE_SUFFIXES):
            return destination
        if self.with_images or not file_format.file_suffix:
            raise UserError(
                f"--format {file_format.name}{' with --images' if self.with_images else ''} writes a "
                f"directory, but -o {target} names a single file. Remove the suffix {target.suffix}."
            )
        if target.suffix.lower() != file_format.file_suffix:
            raise UserError(
                f"-o {target} has the wrong suffix for --format {file_format.name}. "
                f"Use {file_format.file_suffix} for a single file, or no suffix for a directory."
            )
        sidecar_paths = [target.with_suffix(suffix) for suffix in file_format.load_writer().sidecar_suffixes]
        is_coco_prediction = self.command == "predict" and file_format.name == "coco"
        return Destination(target, sidecar_paths, PREDICTION_FILE_PREFIX if is_coco_prediction else b"")


@dataclass
class WriteSummary:
    """The counts of what `write_output` wrote, and the pages that it could not render."""

    page_count: int = 0
    region_count: int = 0
    rejected_count: int = 0
    ignore_region_count: int = 0
    missing_image_count: int = 0
    """Pages whose entry names an image file that does not exist, such as the pages of a PDF."""
    unreadable_pages: list[tuple[str, str]] = field(default_factory=list)
    """The name and error message of each page that was skipped because it could not be rendered."""
    pages_without_figures: list[tuple[str, str]] = field(default_factory=list)
    """Likewise for each page that was written without the format's optional images."""


class _PreparedPage(NamedTuple):
    document: PageDocument | None = None
    """None unless it was built from the page's lines."""
    image_error: str | None = None


def write_output(
    request: OutputRequest,
    classes: Mapping[str, str],
    pages: Iterable[ExportPage],
    *,
    configured_roles: Mapping[str, Role] | None = None,
    name_collisions: Collection[str] = (),
    skipped: Sequence[Mapping[str, str]] = (),
) -> WriteSummary:
    """Write `pages` atomically, holding only a few of them in memory.

    `classes` holds descriptions by name, in label order. `name_collisions` are the page names that differ
    from another only in their suffix. For `skipped`, see `WriteContext`.
    """
    writer, destination = request.file_format.load_writer(), request.build_destination()
    for_correction = request.command == "select"

    def choose_image_name(export_page: ExportPage) -> str:
        page = export_page.page
        if for_correction:
            return build_image_name(page, compute_region_fingerprint(export_page.regions, list(classes)))
        is_image_file = get_file_name(page.name) == page.name
        # A format with one file per page names that file after the image's stem.
        has_collision = not writer.main_file and page.name in name_collisions
        is_name_usable = writer.accepts_page_names or (is_image_file and not has_collision)
        return page.name if is_name_usable and not request.with_images else build_image_name(page)

    summary = WriteSummary()
    with destination.stage_output() as staging_path:
        is_file = destination.is_file
        context = WriteContext(
            directory=staging_path.parent if is_file else staging_path,
            main_file=staging_path if is_file else staging_path / (writer.main_file or ""),
            classes=classes,
            image_subdirectory=writer.image_subdirectory if request.with_images else None,
            command=request.command,
            is_single_file=is_file,
            skipped=skipped,
        )
        normalized_pages = (_normalize_regions(export_page, writer, for_correction) for export_page in pages)
        named_pages = ((choose_image_name(export_page), export_page) for export_page in normalized_pages)
        prepared_pages = _prepare_pages(named_pages, writer, context, configured_roles or {}, summary)
        writer.write_pages(context, _count_pages(prepared_pages, request, summary))
        if not summary.page_count:
            first_error = "".join(f" {name}: {reason}" for name, reason in summary.unreadable_pages[:1])
            raise UserError(f"There is no page to write to {destination.target}.{first_error}")
    return summary


def build_correction_steps(
    file_format: FileFormat, target: Path, workspace_root: Path, has_images: bool = True
) -> list[str]:
    """Return numbered instructions to correct the output at `target` in its tool and import the result."""
    writer, target = file_format.load_writer(), target.resolve()
    if writer.describe_correction is None:
        return []
    paths = OutputPaths(
        target,
        main_file=target if target.is_file() else target / (writer.main_file or ""),
        image_directory=target / writer.image_subdirectory if has_images else None,
    )
    corrected_labels = shlex.quote(str(target)) if writer.is_edited_in_place else "FILE"
    import_command = f"docengine add {shlex.quote(str(workspace_root))} --labels {corrected_labels}"
    steps = [*writer.describe_correction(paths), import_command]
    return [f"{number}. {step}" for number, step in enumerate(steps, start=1)]


def _normalize_regions(export_page: ExportPage, writer: FormatWriter, for_correction: bool) -> ExportPage:
    """Clip the regions to the page, since labelling tools reject coordinates outside it."""
    page = export_page.page
    regions = _clip_regions(export_page.regions, page)
    if for_correction:
        regions = round_to_pixels(regions)
        if writer.needs_simple_polygons:  # the fingerprint must be that of the written vertices
            regions = convert_to_simple_polygons(regions, page.width, page.height)
    ignore_regions = export_page.ignore_regions if writer.supports_ignore_regions else Regions.empty()
    return replace(export_page, regions=regions, ignore_regions=_clip_regions(ignore_regions, page))


def _clip_regions(regions: Regions, page: Page) -> Regions:
    page_size = page.width, page.height
    regions = replace(regions, boxes=clip_boxes(regions.boxes, *page_size))
    if regions.polygons is not None:
        regions = regions.with_polygons(
            [
                rings and [np.reshape(ring, (-1, 2)).clip(0, page_size).ravel().tolist() for ring in rings]
                for rings in regions.polygons
            ]
        )
    return regions[has_area(regions)]


def _prepare_pages(
    named_pages: Iterator[NamedPage],
    writer: FormatWriter,
    context: WriteContext,
    configured_roles: Mapping[str, Role],
    summary: WriteSummary,
) -> Iterator[NamedPage]:
    """Yield the pages with their documents, except those that fail to render. Workers run a few ahead."""
    builds_documents = writer.needs_text and context.command != "predict"
    if not (builds_documents or context.image_subdirectory or writer.write_images):
        yield from named_pages
        return
    needs_pixels = context.image_subdirectory or (writer.write_images and not writer.are_images_optional)
    prepare_page = partial(_prepare_page, writer, context, configured_roles)
    for (image_name, export_page), result in map_pages(prepare_page, named_pages, lambda pair: pair[1].page):
        if isinstance(result, PageError) and not needs_pixels:
            # The page hung or crashed a worker, but its regions and text do not need its file.
            document = export_page.document or _build_document(export_page, context, configured_roles, None)
            result = _PreparedPage(document, str(result) if writer.write_images else None)
        if isinstance(result, PageError):
            if context.image_subdirectory:
                (context.directory / context.image_subdirectory / image_name).unlink(missing_ok=True)
            summary.unreadable_pages.append((export_page.page.name, str(result)))
            continue
        if result.image_error:
            summary.pages_without_figures.append((export_page.page.name, result.image_error))
        yield image_name, replace(export_page, document=export_page.document or result.document)


def _prepare_page(
    writer: FormatWriter, context: WriteContext, configured_roles: Mapping[str, Role], named_page: NamedPage
) -> _PreparedPage:
    """Do the work that opens the page's file: build its document, and write its images."""
    image_name, export_page = named_page
    page, document = export_page.page, None
    if writer.needs_text and export_page.document is None:
        document = _build_document(export_page, context, configured_roles, _load_grey_if_readable)
        export_page = replace(export_page, document=document)
    if context.image_subdirectory:
        save_image(load_displayed_image(page), context.directory / context.image_subdirectory / image_name)
    try:
        if writer.write_images:
            writer.write_images(context, (image_name, export_page))
    except PageError as error:
        if not writer.are_images_optional:
            raise
        return _PreparedPage(document, str(error))
    return _PreparedPage(document)


def _build_document(
    export_page: ExportPage,
    context: WriteContext,
    configured_roles: Mapping[str, Role],
    load_image: Callable[[Page, Frame], np.ndarray | None] | None,
) -> PageDocument:
    page, lines, regions = export_page.page, export_page.lines, export_page.regions
    return build_document(page, lines, regions, list(context.classes), configured_roles, load_image)


def _load_grey_if_readable(page: Page, frame: Frame) -> np.ndarray | None:
    """Without the page's file, tables are recovered from alignment alone."""
    try:
        return load_grey(page, frame)
    except PageError:
        return None


def _count_pages(
    named_pages: Iterable[NamedPage], request: OutputRequest, summary: WriteSummary
) -> Iterator[NamedPage]:
    may_lack_images = request.file_format.is_label_format and not request.with_images
    for image_name, export_page in named_pages:
        summary.page_count += 1
        summary.region_count += len(export_page.regions)
        summary.rejected_count += len(export_page.rejected_candidates)
        summary.ignore_region_count += len(export_page.ignore_regions)
        summary.missing_image_count += may_lack_images and image_name != export_page.page.name
        yield image_name, export_page
