"""Shared helpers of the benchmarks: argument parsing, running the docengine CLI, and printing tables."""

import argparse
import json
import shutil
import subprocess
import sys
import time
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from itertools import chain
from pathlib import Path


@dataclass(frozen=True)
class Corpus:
    """A directory with pages/, test.json, llm-prior.json, and labels-N.json for N of 15, 30, 60 and all."""

    directory: Path
    lang: str
    runs_directory: Path

    @property
    def name(self) -> str:
        """The name of the corpus directory."""
        return self.directory.name

    @property
    def answers_option(self) -> str:
        """The CLI option that selects the corpus's recorded LLM answers."""
        return f"--set=llm.answers={self.directory / 'llm-prior.json'}"

    def get_run_path(self, variant: object) -> Path:
        """Return the path of this corpus's workspace or file named `variant`."""
        return self.runs_directory / f"{self.name}-{variant}"

    def init_workspace(self, root: Path, *extra_arguments: object) -> None:
        """Create a workspace at `root` with the corpus's pages and test labels."""
        pages, test = self.directory / "pages", self.directory / "test.json"
        run_docengine(
            "init", root, "--pages", pages, "--test", test, f"--set=ocr.lang={self.lang}", *extra_arguments
        )


def parse_corpora(description: str) -> list[Corpus]:
    """Parse the command line and return the corpora that it names."""
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument(
        "corpora", nargs="+", metavar="DIRECTORY[:LANG]", help="a corpus, and its OCR language"
    )
    parser.add_argument(
        "--runs", type=Path, default=Path(__file__).parent / "runs", help="directory for the workspaces"
    )
    arguments = parser.parse_args()
    parts = [corpus.partition(":") for corpus in arguments.corpora]
    return [Corpus(Path(directory).resolve(), lang or "eng", arguments.runs) for directory, _, lang in parts]


def run_docengine(*arguments: object) -> str:
    """Run the docengine CLI and return its standard output."""
    command = [Path(sys.executable).with_name("docengine"), *map(str, arguments)]
    return subprocess.run(command, check=True, stdout=subprocess.PIPE, text=True).stdout


def time_docengine(*arguments: object) -> float:
    """Run the docengine CLI and return the elapsed seconds."""
    started = time.perf_counter()
    run_docengine(*arguments)
    return time.perf_counter() - started


def query_rows(root: Path, sql: str) -> list[dict]:
    """Run `sql` on the workspace at `root` and return the rows."""
    return json.loads(run_docengine("sql", root, sql, "--format", "json"))


def copy_once(source: Path, target: Path) -> Path:
    """Copy `source` to `target` unless `target` exists, so that an interrupted benchmark resumes."""
    if not target.exists():
        shutil.copytree(source, target.with_suffix(".partial"), dirs_exist_ok=True).rename(target)
    return target


def print_table(title: str, header: Sequence[object], rows: Iterable[Sequence[object]]) -> None:
    """Print a Markdown table, flushing each row as it is computed."""
    print(f"\n{title}\n")
    for row in chain([header, ["---"] * len(header)], rows):
        print("| " + " | ".join(map(str, row)) + " |", flush=True)
