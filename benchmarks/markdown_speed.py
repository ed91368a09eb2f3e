"""Compare PDF to Markdown by `docengine predict` with pymupdf4llm and PyMuPDF Layout.

Usage: python benchmarks/markdown_speed.py MODEL PDF_DIRECTORY PEER_PYTHON [--no-peer-ocr]

PEER_PYTHON is the interpreter of a separate environment with `pymupdf4llm` and `pymupdf-layout` (AGPL). Both
tools get every core, and their times include start-up. Both run OCR where they see the need, by default.
"""

import argparse
import sys
import tempfile
from pathlib import Path

import pypdfium2
from common import print_table
from measurement import measure_command, measure_process

from docengine.execution.pool import get_cpu_count

_PEER_SCRIPT = """
import multiprocessing, sys
from pathlib import Path
import pymupdf.layout, pymupdf4llm

directory, process_count, use_ocr, *paths = sys.argv[1:]

def convert_file(index):
    markdown = pymupdf4llm.to_markdown(paths[index], use_ocr=use_ocr == "True", header=False, footer=False)
    Path(directory, f"{index}.md").write_text(markdown)

with multiprocessing.get_context("fork").Pool(int(process_count)) as pool:
    pool.map(convert_file, range(len(paths)), chunksize=1)
"""


def main() -> None:
    """Run both tools on the same files, and print their times."""
    parser = argparse.ArgumentParser(description=__doc__)
    for name in ("model", "pdf_directory", "peer_python"):
        parser.add_argument(name, type=Path)
    parser.add_argument("--no-peer-ocr", action="store_true")
    arguments = parser.parse_args()
    paths = sorted(arguments.pdf_directory.rglob("*.pdf"))
    page_count = sum(len(pypdfium2.PdfDocument(path)) for path in paths)
    with tempfile.TemporaryDirectory() as directory:
        own = measure_command(
            "predict", arguments.model, *paths, "--format=markdown", "-o", f"{directory}/own"
        )
        peer = measure_process(
            [
                arguments.peer_python,
                "-c",
                _PEER_SCRIPT,
                directory,
                get_cpu_count(),
                not arguments.no_peer_ocr,
                *paths,
            ]
        )
    print(own.output, peer.output[-1000:], file=sys.stderr)
    rows = [
        [
            name,
            *result.format_cells(),
            f"{peer.seconds / result.seconds:.1f}",
            f"{peer.cpu_seconds / result.cpu_seconds:.1f}",
        ]
        for name, result in (("docengine", own), ("pymupdf4llm", peer))
    ]
    header = ["tool", "seconds", "CPU seconds", "peak MB", "speed-up", "speed-up in CPU time"]
    print_table(f"PDF to Markdown: {page_count} pages in {len(paths)} files", header, rows)


if __name__ == "__main__":
    main()
