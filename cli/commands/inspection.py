"""The commands that read a workspace without changing its state."""

from enum import StrEnum
from pathlib import Path
from typing import Annotated

import typer

from cli.commands.options import WorkspaceArgument


class QueryFormat(StrEnum):
    """The values of `sql --format`."""

    table = "table"
    csv = "csv"
    json = "json"


def show_status(root: WorkspaceArgument) -> None:
    """Show each stage's state, row counts, rejects and duration, and the LLM cost."""
    from cli import views
    from docengine.workspace.workspace import Workspace

    views.print_stage_statuses(Workspace.open(root))


def query_tables(
    root: WorkspaceArgument,
    query: Annotated[str, typer.Argument(metavar="QUERY", help="DuckDB SQL. Each table is a view.")],
    output_format: Annotated[
        QueryFormat, typer.Option("--format", help="json is one array of objects.")
    ] = QueryFormat.table,
) -> None:
    """Query the tables."""
    from cli.query_output import print_query_result
    from docengine.workspace.sql import query_batches

    with query_batches(root, query) as batches:
        print_query_result(batches, output_format)


def show_explanation(
    root: WorkspaceArgument,
    region_id: Annotated[
        str, typer.Argument(metavar="REGION_ID", help="From fused_regions or pseudo_labels.")
    ],
) -> None:
    """Show the inputs and the score calculation of one fused region."""
    from cli import views
    from stages.operations.explain import explain_region

    views.print_explanation(explain_region(root, region_id))


def write_report(
    root: WorkspaceArgument,
    output_path: Annotated[
        Path | None,
        typer.Option("-o", "--output", metavar="PATH", help="A file or directory. Default: WS/report.html."),
    ] = None,
    page_count: Annotated[
        int,
        typer.Option(
            "-n", "--pages", metavar="N", min=0, max=1000, help="Pages in the viewer, at about 0.13 MB each."
        ),
    ] = 60,
    include_encrypted: Annotated[
        bool, typer.Option("--include-encrypted", help="Also embed pages of password-protected PDFs.")
    ] = False,
) -> None:
    """Write one HTML file with the metrics, the suspected label errors and a page viewer."""
    from cli.console import format_duration, print_warning, sanitize_text, stderr, stdout
    from cli.progress import ConsoleReporter
    from docengine.report.html import resolve_report_path, write_report_html
    from stages.operations.report import build_report

    report_path = resolve_report_path(root, output_path)
    with ConsoleReporter().track_progress("report", "rendering pages") as progress:
        report = build_report(root, page_count, progress, include_encrypted)
    write_report_html(report_path, report, format_duration)
    for warning in report.warnings:
        print_warning(f"WARNING: {warning}", bold=True)
    if stale_stages := ", ".join(stage.name for stage in report.stages if not stage.is_ready):
        print_warning(f"The report marks these stages as not up to date: {stale_stages}.")
    megabytes = report_path.stat().st_size / 1e6
    stderr.print(
        f"Wrote {megabytes:.1f} MB, with {len(report.viewer_pages):,} of {report.page_count:,} pages. Open:"
    )
    stdout.print(sanitize_text(str(report_path)), soft_wrap=True)
