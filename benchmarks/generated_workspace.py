"""Generate a completed workspace of any size by repeating a small one's pages and rows under new ids."""

import io
import re
import shutil
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from measurement import Measurement, measure_command
from PIL import Image
from reportlab.lib.utils import ImageReader
from reportlab.pdfgen.canvas import Canvas

from docengine.documents.discovery import list_source_files
from docengine.documents.loader import load_grey
from docengine.documents.pdf import PDF_DPI
from docengine.files import compute_digest
from docengine.storage.ledger import TaskRecord
from docengine.storage.rows import group_indices_by_page
from docengine.storage.schemas import FUSED_REGIONS, PAGE_ANGLES, PAGE_DOUBTS, PSEUDO_LABELS, TableDefinition
from docengine.storage.table_store import get_part_name
from docengine.structures.page import Page, get_document_name
from docengine.workspace import scan_cache
from docengine.workspace.reader import WorkspaceReader
from docengine.workspace.workspace import Workspace
from stages import ingest
from stages.pipeline import STAGES
from stages.runtime.definitions import Step
from stages.runtime.planner import Planner

_TEMPLATE_PAGE_COUNT, _PAGES_PER_DOCUMENT, _IMAGE_SIDE = 16, 100, 700
_STEPS = [step for stage in STAGES for step in stage.steps][1:]
FULLY_READ_TABLES = (PAGE_ANGLES, PAGE_DOUBTS, FUSED_REGIONS, PSEUDO_LABELS)
"""The tables that the timed queries and the start of training read in full."""


def generate_workspace(
    root: Path, template_root: Path, page_count: int, as_scans: bool, tables: Sequence[TableDefinition]
) -> Measurement:
    """Generate a workspace at `root` from the one at `template_root`, and return the measurement of ingest.

    `tables` get rows for every page, and the other tables for one page per shard.
    """
    shutil.copytree(template_root, root)
    template = WorkspaceReader(Workspace.open(template_root))
    template_pages = template.sample_pages(_TEMPLATE_PAGE_COUNT)
    (_write_scans if as_scans else _write_pdfs)(
        root.resolve(), template_pages, page_count // _PAGES_PER_DOCUMENT
    )
    roots = [
        *(str(template.workspace.resolve_path(path)) for path in template.settings.inputs.pages),
        str(root / "generated"),
    ]
    changes = [f"--set=inputs.pages={roots!r}", "--set=inputs.sample="]
    orientation_step = ingest.STAGE.steps[1]
    measurement = measure_command("run-stage", "ingest", root, *changes, stop_at=orientation_step.description)

    reader = WorkspaceReader(Workspace.open(root))
    rows = {
        step.name: [_TemplateRows(template.workspace, table, step, template_pages) for table in step.tables]
        for step in _STEPS
        if step.scope == "shard"
    }
    task_records = {}
    for shard in reader.index.shards.keys() - template.index.shards.keys():
        shard_pages = reader.read_shard_pages(shard)
        for step_name, step_rows in rows.items():
            task_records[step_name, shard] = record = _create_empty_record(step_name, shard)
            for template_rows in step_rows:
                template_rows.write(
                    reader.workspace,
                    shard_pages if template_rows.table in tables else shard_pages[:1],
                    record,
                )
    for step in _STEPS:
        updated_records = [
            (
                task_records.get((step.name, task.shard))
                or task.record
                or _create_empty_record(step.name, task.shard)
            ).model_copy(update={"inputs": task.inputs})
            for task in Planner(reader.workspace).plan_tasks(step)
        ]
        reader.workspace.ledger.save_records(*updated_records)
    return measurement


class _TemplateRows:
    """The rows that one step wrote to one table for the template pages."""

    def __init__(
        self, workspace: Workspace, table: TableDefinition, step: Step, template_pages: Sequence[Page]
    ) -> None:
        self.table, self._rows = (
            table,
            workspace.tables.read_page_rows(table, step.name, template_pages).combine_chunks(),
        )
        self._row_indices = group_indices_by_page(self._rows, template_pages)
        # An id consists of a kind, a page id and a number.
        self._ids = {
            name: [pc.replace_substring_regex(self._rows[name], pattern, "") for pattern in ("-.*", ".*-")]
            for name in self._rows.column_names
            if name.endswith("_id") and name != "page_id"
        }

    def write(self, workspace: Workspace, pages: Sequence[Page], record: TaskRecord) -> None:
        """Write copies of the rows for `pages`, and add the file to `record`."""
        indices_by_page = [
            self._row_indices[_parse_page_index(page.name) % len(self._row_indices)] for page in pages
        ]
        row_indices = np.concatenate(indices_by_page)
        if not len(row_indices):
            return
        page_indices = np.repeat(np.arange(len(pages)), list(map(len, indices_by_page)))
        page_ids = pa.array([page.page_id for page in pages]).take(page_indices)
        columns = {name: self._rows[name].take(row_indices) for name in self._rows.column_names} | {
            "page_id": page_ids
        }
        for name, (kind, number) in self._ids.items():
            columns[name] = pc.binary_join_element_wise(
                kind.take(row_indices), page_ids, number.take(row_indices), "-"
            )
        if "score" in columns:  # repeated values would compress well and make queries unrealistically fast
            noise = np.random.default_rng(record.shard).uniform(1 - 1e-9, 1, len(row_indices))
            columns["score"] = pc.multiply(columns["score"], noise)
        part = get_part_name(record.step, record.shard)
        with workspace.tables.open_writer(self.table, part) as writer:
            writer.write_table(pa.table(columns, self.table.schema))
        path = workspace.tables.get_path(self.table, part)
        record.file_sizes[path.relative_to(workspace.root).as_posix()] = path.stat().st_size
        record.row_counts[self.table.name] = len(row_indices)


def _create_empty_record(step: str, shard: int | None) -> TaskRecord:
    stored_fields = {"inputs": {}, "files": {}, "rows": {}, "notes": [], "seconds": 0, "try_again": False}
    digest = compute_digest([step, shard])
    return TaskRecord.model_validate({"step": step, "shard": shard, "digest": digest} | stored_fields)


def _parse_page_index(name: str) -> int:
    """Return the index of the page `name` in its document."""
    return int(re.findall(r"\d+", name)[-1]) - 1


def _write_pdfs(root: Path, template_pages: Sequence[Page], document_count: int) -> None:
    """Write valid PDFs. Their images are small and binarised to save disk space."""
    unrotated_pages = [page.without_orientation() for page in template_pages]
    grey_images = [load_grey(page, page.get_frame(_IMAGE_SIDE)) for page in unrotated_pages]
    images = [
        ImageReader(Image.fromarray(np.uint8(255) * (grey > 0.85 * grey.mean()))) for grey in grey_images
    ]
    content = io.BytesIO()
    canvas = Canvas(content, invariant=True)
    for number in range(_PAGES_PER_DOCUMENT):
        page = template_pages[number % len(template_pages)]
        size = page.width * 72 / PDF_DPI, page.height * 72 / PDF_DPI
        canvas.setPageSize(size)
        canvas.drawImage(images[number % len(template_pages)], 0, 0, *size)
        canvas.showPage()
    canvas.save()
    (root / "generated").mkdir()
    for document in range(document_count):
        (root / "generated" / f"{document:06}.pdf").write_bytes(content.getvalue() + b"%%%d\n" % document)


def _write_scans(root: Path, template_pages: Sequence[Page], document_count: int) -> None:
    """Write empty image files and their scan cache entries, so that they can be listed but not rendered."""
    for document in range(document_count):
        (directory := root / "generated" / f"{document:06}").mkdir(parents=True)
        for number in range(_PAGES_PER_DOCUMENT):
            (directory / f"scan-{number + 1:03}.png").touch()

    def build_page(name: str, path: str) -> Page:
        template_page = template_pages[_parse_page_index(name) % len(template_pages)].without_orientation()
        location_fields = {
            "name": name,
            "document": get_document_name(name),
            "path": path,
            "page_index": 0,
            "is_pdf": False,
        }
        return replace(template_page, page_id=f"{compute_digest(name)}-1", **location_fields)

    with scan_cache.open_scan_cache(Workspace.open(root).scan_cache_path) as cache:
        files = list_source_files([root / "generated"], root)
        scan_cache.save_scans(cache, ((file, [build_page(file.name, file.path)]) for file in files))
