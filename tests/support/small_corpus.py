"""A corpus of three shards of minimal pages, on which every stage runs in a few seconds."""

import cv2
import numpy as np
from reportlab.pdfgen.canvas import Canvas

from docengine.config.presets import resolve_config_path
from tests.support.cli import query_rows
from tests.support.pages import write_coco

FAKE_API_KEY = "sk-test-0123456789abcdefghij"
LLM_CALLS_QUERY = "select page_id, reply, cost_usd from llm_calls order by all"
_DETECTOR_CONFIG = """
_base_ = {base!r}
page_input = dict(long_side=128)
pages_per_step = 1
model = dict(widths=(32, 32, 32, 32))
"""
_LOG_TABLES = ("stage_runs", "llm_calls")


def write_three_line_pdf(path, *widths):
    """Write a PDF with one page of each width, and three lines of text on each page."""
    canvas = Canvas(str(path), invariant=True)
    for number, width in enumerate(widths):
        canvas.setPageSize((width, 400))
        for line, y in enumerate((350, 300, 120)):
            canvas.drawString(30, y, f"Line {line} of page {number} in {path.stem}")
        canvas.showPage()
    canvas.save()


def write_scan(path, height=100):
    """Write a greyscale image with one line of text."""
    pixels = np.full((height, 800), 255, np.uint8)
    cv2.putText(pixels, f"A scan named {path.stem}", (30, 60), cv2.FONT_HERSHEY_SIMPLEX, 1, 0, 2)
    cv2.imwrite(str(path), pixels)


def write_small_corpus(directory):
    """Write the pages, labels and detector config, and return the options for `init`."""
    (pages := directory / "pages").mkdir()
    for name in "abcdef":
        write_three_line_pdf(pages / f"{name}.pdf", 300, 300, 300)
    write_scan(pages / "scan.png")
    boxes = [[29, 400 - y - 10, 118, 14] for y in (350, 300, 120)]
    labels = write_coco(directory / "labels.json", {f"{n}.pdf#page={p}": boxes for n in "ab" for p in (1, 2)})
    test = write_coco(directory / "test.json", {"c.pdf#page=1": boxes})
    (config := directory / "small.py").write_text(
        _DETECTOR_CONFIG.format(base=str(resolve_config_path("dense")))
    )
    settings = [f"teacher.config={config}", f"student.config={config}", "teacher.steps=6", "student.steps=4"]
    return [
        "--pages",
        pages,
        "--labels",
        labels,
        "--test",
        test,
        *(f"--set={setting}" for setting in settings),
    ]


def dump_tables(workspace):
    """Return the sorted rows of every table except the logs, by table name."""
    names = [table.name for table in (workspace / "tables").iterdir() if table.name not in _LOG_TABLES]
    return {name: sorted(map(repr, query_rows(workspace, f"from {name}"))) for name in sorted(names)}
