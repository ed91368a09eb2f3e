"""The counts and warnings that `export` and `predict` print about their output."""

import shlex
from pathlib import Path
from typing import TYPE_CHECKING

from cli.console import MAX_LISTED_SKIPS, print_warning, stderr
from docengine.formats.writer import OutputRequest, WriteSummary

if TYPE_CHECKING:
    from stages.operations.export import ExportResult


def print_export_summary(result: "ExportResult", root: Path, request: OutputRequest) -> None:
    """Print the counts of an export from the workspace at `root`, and its warnings."""
    summary = result.write_summary
    stderr.print(
        f"Wrote {request.target}: {summary.region_count} regions on {summary.page_count} pages. "
        f"{result.ground_truth_page_count} pages have ground-truth labels, "
        f"and {result.test_page_count or 'none'} are test pages.",
        style="green",
    )
    if summary.ignore_region_count:
        stderr.print(f'It also has {summary.ignore_region_count} ignore regions, with "iscrowd": 1.')
    elif result.uncertain_region_count and request.file_format.is_label_format:
        print_warning(
            f"--format {request.file_format.name} has no ignore regions, so a trainer will learn the "
            "uncertain areas of pseudo_labels as background. Use --format coco, or omit --source."
        )
    if result.empty_page_count:
        stderr.print(f"Skipped {result.empty_page_count} pages without regions: they may not be blank.")
    print_image_warnings(summary)
    if stale := result.stale_stage:
        print_warning(
            f"WARNING: {stale.stage} is {stale.summary}, so regions may be missing or outdated. "
            f"To update them: docengine run {shlex.quote(str(root))}"
        )


def print_image_warnings(summary: WriteSummary) -> None:
    """Name the pages that could not be rendered, and count those that have no image file."""
    for subject, pages in (
        ("", summary.unreadable_pages),
        ("the figures of ", summary.pages_without_figures),
    ):
        for name, reason in pages[:MAX_LISTED_SKIPS]:
            print_warning(f"Skipped {subject}{name}: {reason}")
        if len(pages) > MAX_LISTED_SKIPS:
            print_warning(f"In total, skipped {subject}{len(pages)} pages that cannot be rendered.")
    if summary.missing_image_count:
        print_warning(
            f"{summary.missing_image_count} pages have no image file for a tool to display. Add --images."
        )
