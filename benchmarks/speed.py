"""Measure the speed of OCR and of predict through the CLI, against Tesseract and RT-DETR baselines.

Requires the models of reference.py, and the package openvino, which is not in the default environment.
SPEED_PAGES (2000) and SPEED_SCANS (100) set the large input sizes; the second applies where Tesseract runs.
"""

import json
import os
import shutil
import subprocess
import sys
import time
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import external_baselines
import numpy as np
import pypdfium2 as pdfium
from common import Corpus, parse_corpora, print_table, query_rows, run_docengine, time_docengine
from PIL import Image

from docengine.synthesis.degradation import degrade_page

SMALL_PAGE_COUNT = 20
LARGE_PAGE_COUNT, LARGE_SCAN_COUNT = (
    int(os.environ.get("SPEED_PAGES", 2000)),
    int(os.environ.get("SPEED_SCANS", 100)),
)
HEADER = ("", "input", "pages", "seconds", "pages/s", "baseline, pages/s", "speedup")


@dataclass(frozen=True)
class Baseline:
    """A baseline's pages per second on the small input, with and without start-up time.

    Large inputs are compared with `steady_rate`.
    """

    overall_rate: float
    steady_rate: float
    words: dict[str, list[str]]

    @classmethod
    def measure(cls, *arguments: object) -> "Baseline":
        """Run external_baselines.py with `arguments`."""
        started = time.perf_counter()
        command = [sys.executable, external_baselines.__file__, *map(str, arguments)]
        result = json.loads(subprocess.run(command, check=True, stdout=subprocess.PIPE).stdout)
        return cls(result["pages"] / (time.perf_counter() - started), result["rate"], result["words"])


@dataclass(frozen=True)
class BenchmarkInput:
    """One kind of input, as directories of pages."""

    name: str
    corpus: Corpus
    small_directory: Path
    image_directory: Path
    """The small input as image files, for Tesseract."""
    source: Path
    """The pages that a large input repeats."""

    @cached_property
    def is_scan(self) -> bool:
        """Whether the pages are images, which need OCR."""
        return self.small_directory == self.image_directory

    def iter_sizes(self, reads_text: bool) -> Iterator[tuple[Path, int]]:
        """Yield the directory and page count of the small input, then of a newly written large one."""
        yield self.small_directory, SMALL_PAGE_COUNT
        page_count = LARGE_SCAN_COUNT if self.is_scan and reads_text else LARGE_PAGE_COUNT
        directory = self.small_directory.with_name(f"{self.small_directory.name}-{page_count}")
        yield directory, repeat_pages(self.source, directory, page_count)


def repeat_pages(source: Path, directory: Path, min_page_count: int) -> int:
    """Copy `source` until `directory` has `min_page_count` pages or more, and return the page count.

    An appended line gives each copy a distinct digest.
    """
    pages = external_baselines.list_pages(source)
    copy_count = -(-min_page_count // len(pages))
    for copy_index in range(copy_count):
        for path in {path for path, _ in pages}:
            target = directory / str(copy_index) / path.relative_to(source)
            target.parent.mkdir(parents=True, exist_ok=True)
            target.write_bytes(path.read_bytes() + f"\n%{copy_index}\n".encode())
    return copy_count * len(pages)


def write_inputs(corpus: Corpus, directory: Path) -> list[BenchmarkInput]:
    """Write inputs from evenly spaced pages of `corpus`. PDF pages also get simulated 300-dpi scans."""
    source = corpus.directory / "pages"
    pages = external_baselines.list_pages(source)
    chosen = [pages[index] for index in np.linspace(0, len(pages) - 1, SMALL_PAGE_COUNT).astype(int)]
    original, rendered, scanned = (directory / name for name in ("own", "rendered", "scanned"))
    for part in (original, rendered, scanned):
        part.mkdir(parents=True)
    if chosen[0][0].suffix != ".pdf":
        for number, (path, _) in enumerate(chosen):
            shutil.copy(path, original / f"{number:02d}{path.suffix}")
        return [BenchmarkInput(f"{corpus.name}: scans", corpus, original, original, original)]
    for number, (path, index) in enumerate(chosen):
        single_page_pdf = pdfium.PdfDocument.new()
        single_page_pdf.import_pages(pdfium.PdfDocument(path), [index])
        single_page_pdf.save(original / f"{number:02d}.pdf")
        grey = np.asarray(single_page_pdf[0].render(scale=300 / 72).to_pil().convert("L"))
        Image.fromarray(grey).save(rendered / f"{number:02d}.png", dpi=(300, 300))
        degraded, _ = degrade_page(np.dstack([grey] * 3), "scan", np.random.default_rng(number))
        Image.fromarray(degraded).convert("L").save(scanned / f"{number:02d}.jpg", dpi=(300, 300), quality=80)
    return [
        BenchmarkInput(f"{corpus.name}: PDFs", corpus, original, rendered, source),
        BenchmarkInput(f"{corpus.name}: 300-dpi scans", corpus, scanned, scanned, scanned),
    ]


def format_row(
    task: str, benchmark_input: BenchmarkInput, page_count: int, elapsed_seconds: float, baseline: Baseline
) -> tuple[object, ...]:
    """Return the table row that compares one measurement with `baseline`."""
    rate, baseline_rate = (
        page_count / elapsed_seconds,
        baseline.overall_rate if page_count == SMALL_PAGE_COUNT else baseline.steady_rate,
    )
    return (
        task,
        benchmark_input.name,
        page_count,
        f"{elapsed_seconds:.1f}",
        f"{rate:.1f}",
        f"{baseline_rate:.2f}",
        f"{rate / baseline_rate:.1f}",
    )


def count_words(root: Path) -> dict[str, Counter[str]]:
    """Return the word counts of each page in the workspace at `root`."""
    lines = query_rows(root, "select name, text from ocr_lines join pages using (page_id)")
    words: dict[str, Counter[str]] = {}
    for line in lines:
        words.setdefault(line["name"].partition(".")[0], Counter()).update(line["text"].split())
    return words


def time_ocr(inputs: list[BenchmarkInput]) -> tuple[list[tuple[object, ...]], list[tuple[object, ...]]]:
    """Return table rows of OCR times and word counts. A simulated scan's ground truth is its text layer."""
    times, counts, ground_truth = [], [], None
    for benchmark_input in inputs:
        baseline = Baseline.measure("tesseract", benchmark_input.image_directory, benchmark_input.corpus.lang)
        for directory, page_count in benchmark_input.iter_sizes(reads_text=True):
            root = directory.with_name(f"{directory.name}-ws")
            run_docengine("init", root, "--pages", directory, f"--set=ocr.lang={benchmark_input.corpus.lang}")
            times.append(
                format_row(
                    "ingest + ocr",
                    benchmark_input,
                    page_count,
                    time_docengine("run", root, "--until=ocr"),
                    baseline,
                )
            )
        docengine_words = count_words(
            benchmark_input.small_directory.with_name(f"{benchmark_input.small_directory.name}-ws")
        )
        if not benchmark_input.is_scan:
            ground_truth = docengine_words
            continue
        baseline_words = {name.partition(".")[0]: Counter(words) for name, words in baseline.words.items()}
        word_totals = [
            sum(
                (words & ground_truth[name] if ground_truth else words).total()
                for name, words in words_by_page.items()
            )
            for words_by_page in (docengine_words, baseline_words)
        ]
        counts.append(
            (
                benchmark_input.name,
                "read correctly" if ground_truth else "read",
                *word_totals,
                f"{word_totals[0] / word_totals[1]:.1%}",
            )
        )
    return times, counts


def time_predict(
    inputs: list[BenchmarkInput], model: Path, rtdetr: tuple[Path, str]
) -> Iterator[tuple[object, ...]]:
    """Yield table rows of the times of `predict`, with and without --vision-only."""
    for benchmark_input in inputs:
        baseline = Baseline.measure("rtdetr", benchmark_input.small_directory, *rtdetr)
        for options in (["--vision-only"], []):
            for directory, page_count in benchmark_input.iter_sizes(reads_text=not options):
                # With OCR, a large input of scans would only measure Tesseract again.
                if options or not benchmark_input.is_scan or page_count == SMALL_PAGE_COUNT:
                    elapsed_seconds = time_docengine(
                        "predict", model, directory, "-o", model.with_suffix(".json"), *options
                    )
                    yield format_row(
                        " ".join(["predict", *options]),
                        benchmark_input,
                        page_count,
                        elapsed_seconds,
                        baseline,
                    )


def find_fastest_rtdetr(runs_directory: Path, pages: Path) -> tuple[Path, str]:
    """Return the RT-DETR model file, and its fastest combination of runtime and precision."""
    model = runs_directory / "rtdetr.onnx"
    if not model.with_suffix(".int8.onnx").exists():
        external_baselines.export_rtdetr(model, pages)
    rates = {
        form: Baseline.measure("rtdetr", pages, model, form).steady_rate for form in external_baselines.FORMS
    }
    print_table("RT-DETRv2-R50", ("form", "pages/s"), [(form, f"{rate:.1f}") for form, rate in rates.items()])
    return model, max(rates, key=rates.__getitem__)


if __name__ == "__main__":
    rtdetr = None
    for corpus in parse_corpora(__doc__):
        directory = corpus.get_run_path("speed")
        shutil.rmtree(directory, ignore_errors=True)
        inputs = write_inputs(corpus, directory)
        rtdetr = rtdetr or find_fastest_rtdetr(corpus.runs_directory, inputs[0].small_directory)
        run_docengine("export", corpus.get_run_path(30), "--format=onnx", "-o", directory / "model")
        times, words = time_ocr(inputs)
        print_table(corpus.name, HEADER, [*times, *time_predict(inputs, directory / "model", rtdetr)])
        print_table("Words", ("input", "words", "docengine", "baseline", "ratio"), words)
        page = min(inputs[0].small_directory.iterdir())
        single_page_seconds = time_docengine(
            "predict", directory / "model", page, "-o", directory / "one.json", "--vision-only"
        )
        print(f"\npredict --vision-only on one page, start-up included: {single_page_seconds:.2f} s")
        shutil.rmtree(directory)
