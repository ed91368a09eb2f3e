"""The two output streams. Results go to standard output, and everything else to standard error."""

import re
from collections.abc import Iterable, Sequence

from rich import box
from rich.console import Console
from rich.table import Table

MAX_LISTED_SKIPS = 20
"""The maximum number of skipped pages that a command lists individually."""
_CONTROL_CHARACTERS = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f]")


def _create_console(stderr: bool) -> Console:
    # File names and page text must not be parsed as markup, and piped output must not be wrapped.
    console = Console(stderr=stderr, markup=False, highlight=False, emoji=False)
    if not console.is_terminal:
        console.width = 100_000
    return console


stdout, stderr = _create_console(stderr=False), _create_console(stderr=True)


def sanitize_text(text: str) -> str:
    """Replace control characters, so that a page's text cannot send escape sequences to the terminal."""
    return _CONTROL_CHARACTERS.sub("\N{REPLACEMENT CHARACTER}", text)


def print_warning(text: str, *, bold: bool = False) -> None:
    """Print sanitized `text` to standard error, in yellow."""
    stderr.print(sanitize_text(text), style="bold yellow" if bold else "yellow")


def print_table(headers: Sequence[str], rows: Iterable[Sequence[str]], is_numeric: Sequence[bool]) -> None:
    """Print a sanitized table to standard output. A column is right-aligned if it `is_numeric`."""
    table = Table(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False, collapse_padding=True)
    for header, is_right_aligned in zip(headers, is_numeric, strict=True):
        table.add_column(
            sanitize_text(header), justify="right" if is_right_aligned else "left", overflow="fold"
        )
    for row in rows:
        table.add_row(*map(sanitize_text, row))
    stdout.print(table)


def format_duration(seconds: float) -> str:
    """Return a duration such as `4.2 s`, `3 min 5 s` or `2 h 10 min`."""
    if seconds < 60:
        return f"{seconds:.1f} s" if seconds < 10 else f"{seconds:.0f} s"
    minutes, remainder = divmod(round(seconds), 60)
    return f"{minutes} min {remainder} s" if minutes < 60 else f"{minutes // 60} h {minutes % 60} min"
