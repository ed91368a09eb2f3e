"""The ocr stage: each page's words, lines and blocks, from its PDF text layer or from Tesseract."""

from collections import defaultdict

from docengine.execution.parallel import run_isolated
from docengine.storage.rows import lines_to_rows
from docengine.storage.schemas import OCR_LINES
from docengine.workspace.inputs import format_name_list
from stages.runtime.context import StepContext
from stages.runtime.definitions import Stage, Step


def read_shard_text(context: StepContext) -> None:
    """Write the text lines of each page of the shard to `ocr_lines`."""
    from docengine.ocr.reader import read_page

    lang = context.settings.ocr.lang
    page_names_by_warning = defaultdict(list)
    for page, text in context.process_pages(lambda page: run_isolated(read_page, page, lang)):
        context.write_rows(OCR_LINES, lines_to_rows(page, text.lines))
        context.needs_retry |= not text.is_complete
        for warning in text.warnings:
            page_names_by_warning[warning].append(page.name)
    for warning, page_names in page_names_by_warning.items():
        context.log_message(f"{format_name_list(page_names)}: {warning}", is_warning=True)


STAGE = Stage(
    "ocr",
    (
        Step(
            "ocr",
            "reading text",
            read_shard_text,
            "shard",
            version=2,
            settings=("ocr",),
            tables=(OCR_LINES,),
            is_parallel=True,
        ),
    ),
)
