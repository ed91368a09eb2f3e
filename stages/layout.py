"""The steps that store each page's layout with its text and reading order, and that score that order."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import partial

import numpy as np

from docengine.errors import InaccessiblePageError, PageError
from docengine.evaluation.metrics import Metric
from docengine.evaluation.reading_order import READING_ORDER_METRIC, count_correct_pairs
from docengine.execution.parallel import run_isolated
from docengine.geometry.regions import Regions
from docengine.storage.rows import regions_to_rows
from docengine.storage.schemas import METRICS, REGIONS
from docengine.structures.document import PageDocument
from docengine.structures.page import Frame, Page
from docengine.structures.region_source import FUSED_SOURCE, LABELS_SOURCE
from docengine.workspace.reader import WorkspaceReader, group_by_shard
from docengine.workspace.workspace import Workspace
from stages import fuse
from stages.runtime.context import StepContext
from stages.runtime.definitions import Step

_DOCUMENT_VERSION = 1
"""Increment it when `build_document` gives a different result for the same inputs."""

ErrorHandler = Callable[[PageError], None]


def read_page_layouts(reader: WorkspaceReader, pages: Sequence[Page]) -> dict[Page, Regions]:
    """Return each page's labels if it has some, and otherwise its fused layout, in the table frame.

    Rejected pages without labels are omitted. `labels` index `reader.index.scored_classes`.
    """
    layouts = reader.read_ordered_labels([page for page in pages if page.has_labels])
    if unlabelled_pages := [page for page in pages if not page.has_labels]:
        layouts |= fuse.read_layouts(reader, unlabelled_pages)
    return {page: layouts[page] for page in pages if page in layouts}


def build_documents(
    reader: WorkspaceReader, layouts: Mapping[Page, Regions], on_error: ErrorHandler = lambda error: None
) -> dict[Page, PageDocument]:
    """Combine `layouts` (table frame, at most a shard) with the stored text lines.

    The rules of an unreadable page are not used, and `on_error` is called with its error.
    """
    from docengine.documents.loader import load_grey
    from docengine.layout.builder import build_document

    def load_image(page: Page, frame: Frame) -> np.ndarray | None:
        try:
            return run_isolated(load_grey, page, frame)
        except PageError as error:
            on_error(error)
            return None

    lines, classes = reader.read_lines(list(layouts)), reader.index.scored_classes
    roles = reader.settings.configured_roles
    return {
        page: build_document(page, lines.get(page.page_id, []), regions, classes, roles, load_image)
        for page, regions in layouts.items()
    }


def write_shard_regions(context: StepContext) -> None:
    """Write the layout of each page of the shard to `regions`, in reading order."""
    layouts = read_page_layouts(context, context.pages)
    for page, document in build_documents(context, layouts, partial(_retry_if_transient, context)).items():
        regions, source = layouts[page], LABELS_SOURCE if page.has_labels else FUSED_SOURCE
        rows = regions_to_rows(page, regions, context.index.scored_classes, source.name)
        context.write_rows(
            REGIONS,
            [
                rows[block.index]
                | {
                    "region_id": regions.ids[block.index],
                    "source": source.name,
                    "role": block.role,
                    "reading_order": block.order,
                    "text": block.text,
                    "cells": block.table and block.table.to_grid(),
                }
                for block in document.regions
                if block.index is not None and regions.ids is not None
            ],
        )


def evaluate_reading_order(context: StepContext) -> None:
    """Score the order that is computed for the ground-truth regions against the order in the labels.

    Nothing is trained on that order, so the labelled pages are scored if no test page has one.
    """
    test_pages = [page for page in context.iter_split_pages("test") if page.has_labels]
    for split, pages in (("test", test_pages), ("held-out", context.read_labelled_pages())):
        counts = []
        for shard_pages in group_by_shard(pages):
            labels = context.read_ordered_labels(shard_pages)
            orders = {page: regions.orders for page, regions in labels.items() if regions.orders is not None}
            layouts = {page: replace(labels[page], orders=None) for page in orders}
            documents = build_documents(context, layouts, partial(_retry_if_transient, context))
            counts += [count_correct_pairs(documents[page], orders[page]) for page in orders]
        if pair_count := sum(total for _, total in counts):
            accuracy = sum(correct for correct, _ in counts) / pair_count
            metric = Metric(LABELS_SOURCE.name, READING_ORDER_METRIC, accuracy, len(counts), split=split)
            context.write_rows(METRICS, [metric._asdict()])
            context.log_message(
                f"Reading order of the ground-truth regions: {accuracy:.1%} of {pair_count:,} consecutive "
                f"pairs are as in the labels, on {len(counts):,} {split} pages."
            )
            return


def _retry_if_transient(context: StepContext, error: PageError) -> None:
    context.needs_retry |= isinstance(error, InaccessiblePageError)


def _get_role_inputs(workspace: Workspace) -> dict[str, object]:
    return {"the class roles": workspace.settings.configured_roles}


LAYOUT_STEP = Step(
    "layout",
    "ordering regions and their text",
    write_shard_regions,
    "shard",
    version=_DOCUMENT_VERSION,
    depends_on=fuse.LAYOUT_STEPS,
    index_inputs=("classes", "labels", "test labels", "label orders"),
    external_inputs=_get_role_inputs,
    untracked_settings=("classes",),  # `external_inputs` tracks the roles, and the index the names
    tables=(REGIONS,),
    is_parallel=True,
)
READING_ORDER_STEP = Step(
    "reading-order",
    "scoring the reading order",
    evaluate_reading_order,
    "all",
    version=_DOCUMENT_VERSION,
    depends_on=("ocr",),
    index_inputs=("labels", "test labels", "label orders"),
    external_inputs=_get_role_inputs,
    untracked_settings=("classes",),
    tables=(METRICS,),
    is_enabled=lambda settings, index: bool(index.order_digest),
)
