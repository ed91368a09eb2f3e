"""Measure how docengine scales with the page count, starting from a small completed workspace."""

import argparse
import json
import os
import tempfile
from itertools import count
from pathlib import Path

from common import print_table, run_docengine
from generated_workspace import FULLY_READ_TABLES, generate_workspace
from measurement import Measurement, measure_command

from docengine.documents.loader import scan_file
from docengine.evaluation.folds import FINAL_MODEL
from docengine.storage.schemas import TABLES
from docengine.structures.page import get_file_name
from docengine.workspace.reader import WorkspaceReader
from docengine.workspace.workspace import Workspace
from stages import train_teacher
from stages.train_student import stage as train_student

_PAGE_STAGES = ("ingest", "ocr", "llm-prior", "teacher-infer", "fuse")
_COLUMNS = ("seconds", "CPU seconds", "peak MB")
_QUERIES = (
    "select label, count(*), avg(score) from pseudo_labels group by 1",
    "select reason, accepted, count(*) from fused_regions group by all",
    "select document, avg(score) from pseudo_labels join pages using (page_id) group by 1 order by 2 limit 9",
)
_INHERITED_SETTINGS = (
    "classes",
    "inputs.class_map",
    "inputs.empty_pages",
    "ocr.lang",
    "teacher.config",
    "teacher.options",
)
_MILLION = 1_000_000


def measure_large_workspace(template_root: Path, directory: Path, page_count: int, as_scans: bool) -> None:
    """Time commands on a generated workspace of `page_count` pages.

    Scans differ from PDFs only in the number of files, so the tables are filled and queried only for PDFs.
    """
    root = directory / "ws"
    results = {
        "ingest: listing the pages": generate_workspace(
            root, template_root, page_count, as_scans, () if as_scans else FULLY_READ_TABLES
        )
    }
    results |= {"status": measure_command("status", root), "an idle run": measure_command("run", root)}
    if "Nothing to do" not in results["an idle run"].output:
        raise RuntimeError(f"The run was not idle:\n{results['an idle run'].output}")
    if not as_scans:
        results |= {f"`{sql}`": measure_command("sql", root, sql) for sql in _QUERIES}
        results["train-student, for 5 steps"] = measure_command(
            "run-stage",
            "train-student",
            root,
            "--set=student.steps=5",
            stop_at=train_student.STAGE.steps[1].description,
        )
    print(results["status"].output)
    title = f"{page_count:,} generated pages, {'each a file' if as_scans else 'in PDFs of 100'}"
    print_table(title, ["", *_COLUMNS], [[name, *result.format_cells()] for name, result in results.items()])


def measure_page_stages(
    template_root: Path, directory: Path, sizes: list[int], settings: list[str], usd_per_core_hour: float
) -> None:
    """Measure the per-page stages at each of `sizes`, and extrapolate to a million pages."""
    runs = dict(
        _run_page_stages(template_root, directory / str(size), size, settings) for size in sorted(sizes)
    )
    if len(runs) < 2:
        raise SystemExit(
            f"Both --sizes gave {min(runs)} pages, because files are copied whole. Use larger sizes."
        )
    rows = [
        [stage, f"{page_count:,}", *run[stage][0].format_cells(), f"{run[stage][1] / 1e6:.1f}"]
        for stage in _PAGE_STAGES
        for page_count, run in runs.items()
    ]
    print_table("The page stages", ["stage", "pages", *_COLUMNS, "MB on disk"], rows)

    # Extrapolate from the difference between the sizes, which excludes start-up and training.
    min_pages, max_pages, core_count = min(runs), max(runs), os.cpu_count() or 1
    factor, projected = _MILLION / (max_pages - min_pages), {}
    for stage in _PAGE_STAGES:
        (small, small_bytes), (large, large_bytes) = runs[min_pages][stage], runs[max_pages][stage]
        hours = (large.seconds - small.seconds) * factor / 3600
        projected[stage] = [
            hours,
            (large_bytes - small_bytes) * factor / 1e9,
            hours * core_count * usd_per_core_hour,
        ]
    projected["all"] = [sum(column) for column in zip(*projected.values(), strict=True)]
    print_table(
        "Projected to a million pages",
        ["stage", f"hours on {core_count} cores", "GB", f"dollars, at ${usd_per_core_hour:g} per core-hour"],
        [[stage, *(f"{value:.1f}" for value in values)] for stage, values in projected.items()],
    )


def _run_page_stages(
    template_root: Path, directory: Path, size: int, settings: list[str]
) -> tuple[int, dict[str, tuple[Measurement, int]]]:
    """Return the page count, and each stage's measurement with the bytes that it wrote."""
    template, root = WorkspaceReader(Workspace.open(template_root)), directory / "ws"
    page_count = _copy_pages(template, directory / "pages", size)
    teacher = template.workspace.root / train_teacher.TEACHER_DIRECTORY / FINAL_MODEL
    inherited_values = {
        key: value
        for key, value in template.settings.to_flat_dict().items()
        if key in _INHERITED_SETTINGS and value
    }
    inherited = [f"{key}={json.dumps(value, ensure_ascii=False)}" for key, value in inherited_values.items()]
    settings = [*inherited, f"teacher.checkpoint={teacher}", "teacher.minutes=0", *settings]
    run_docengine("init", root, "--pages", directory / "pages", *(f"--set={setting}" for setting in settings))
    for labels in template.settings.inputs.labels:
        run_docengine("add", root, "--labels", template.workspace.resolve_path(labels))
    results = {}
    for stage in _PAGE_STAGES:
        if stage == "teacher-infer":
            measure_command("run-stage", "train-teacher", root)
        initial_bytes = _get_directory_size(root)
        results[stage] = measure_command("run-stage", stage, root), _get_directory_size(root) - initial_bytes
    return page_count, results


def _copy_pages(template: WorkspaceReader, directory: Path, size: int) -> int:
    """Copy the labelled files, then repeat all non-test files up to `size` pages. Return the page count.

    An appended line gives each copy a distinct digest.
    """
    pages = [page for page in template.iter_pages() if page.split != "test"]
    # A workspace with inputs.sample has only some of a file's pages.
    file_locations = dict.fromkeys((get_file_name(page.name), page.path) for page in pages)
    files = {(name, path): len(scan_file(Path(path), name)) for name, path in file_locations}
    labelled_paths, total = {page.path for page in pages if page.has_labels}, 0
    for copy_index in count():
        for (name, path), page_count in files.items():
            if copy_index and total >= size:
                return total
            if copy_index or path in labelled_paths:
                target = directory / f"copy-{copy_index}" / name if copy_index else directory / name
                target.parent.mkdir(parents=True, exist_ok=True)
                target.write_bytes(Path(path).read_bytes() + b"\n%%%d\n" % copy_index)
                total += page_count


def _get_directory_size(root: Path) -> int:
    return sum(path.stat().st_size for path in root.rglob("*") if path.is_file())


def main() -> None:
    """Run the benchmark."""
    parser, common_parser = (
        argparse.ArgumentParser(description=__doc__),
        argparse.ArgumentParser(add_help=False),
    )
    common_parser.add_argument(
        "--like", type=Path, required=True, metavar="WS", help="a completed workspace or demo"
    )
    subparsers = parser.add_subparsers(dest="subcommand", required=True)

    million_parser = subparsers.add_parser(
        "million", parents=[common_parser], help="status, run, sql and training on generated tables"
    )
    million_parser.add_argument("--pages", type=int, default=_MILLION)
    million_parser.add_argument("--scans", action="store_true", help="one file per page instead of long PDFs")

    stages_parser = subparsers.add_parser(
        "stages", parents=[common_parser], help="the page stages at two sizes, and a projection"
    )
    stages_parser.add_argument("--sizes", type=int, nargs=2, default=[500, 5000])
    stages_parser.add_argument("--set", action="append", default=[], metavar="KEY=VALUE", dest="settings")
    stages_parser.add_argument("--usd-a-core-hour", type=float, default=0.05)

    generate_parser = subparsers.add_parser(
        "generate", parents=[common_parser], help="only generate a workspace, and keep it"
    )
    generate_parser.add_argument("root", type=Path)
    generate_parser.add_argument("--pages", type=int, default=_MILLION)
    generate_parser.add_argument("--every-table", action="store_true", help="fill every table for every page")

    arguments = parser.parse_args()
    if arguments.subcommand == "generate":
        generate_workspace(
            arguments.root,
            arguments.like,
            arguments.pages,
            False,
            list(TABLES.values()) if arguments.every_table else FULLY_READ_TABLES,
        )
        return
    with tempfile.TemporaryDirectory() as directory:
        if arguments.subcommand == "million":
            measure_large_workspace(arguments.like, Path(directory), arguments.pages, arguments.scans)
        else:
            measure_page_stages(
                arguments.like,
                Path(directory),
                arguments.sizes,
                arguments.settings,
                arguments.usd_a_core_hour,
            )


if __name__ == "__main__":
    main()
