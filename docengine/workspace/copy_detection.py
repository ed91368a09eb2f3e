"""Find the pages that are copies of test pages in files with other bytes, such as a re-saved PDF."""

import json
import sqlite3
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from itertools import batched, chain
from typing import NamedTuple

import numpy as np

from docengine.documents.page_comparison import (
    compute_thumbnail,
    find_similar_thumbnails,
    have_same_content,
    is_uniform,
)
from docengine.errors import InaccessiblePageError, PageError
from docengine.execution.parallel import map_pages
from docengine.files import compute_digest
from docengine.storage.sqlite import select_pages
from docengine.structures.page import Page

_COMPARISON_VERSION = 1
"""Increment it when the comparison gives other results. That invalidates the cache."""
_MAX_CANDIDATES = 2
"""Filled copies of one form have similar thumbnails, but a page's own original is the nearest."""
_BATCH_SIZE = 1000
_ROTATION_COUNT = 4


class _Comparison(NamedTuple):
    """The result of comparing a page with the test pages."""

    page: Page
    original_id: str | None
    """The id of the test page that has the same content."""
    is_empty: bool
    """Empty pages are not compared, since they all have the same content."""


def find_test_copies(
    database: sqlite3.Connection, cache: sqlite3.Connection, condition: str
) -> dict[Page, Page | None]:
    """Return each copy in the table `pages` of `database`, with the test page that it shows.

    Only pages that satisfy the SQL `condition` are compared, and each on its own, since filled copies of a
    form may share a page of instructions. An empty page is a copy, of None, if the rest of its file is.
    """
    test_pages = {
        page.page_id: page for page in select_pages(database, f"pages where split = 'test' and {condition}")
    }
    pages = select_pages(database, f"pages where split != 'test' and {condition}") if test_pages else ()
    copies: dict[Page, Page | None] = {}
    empty_pages = []
    for page, original_id, is_empty in _compare_with_test_pages(pages, list(test_pages.values()), cache):
        if original_id:
            copies[page] = test_pages[original_id]
        elif is_empty:
            empty_pages.append(page)
    matched_counts = Counter(page.path for page in [*copies, *empty_pages])
    query = "select path, count(*) from pages where path in (select value from json_each(?)) group by path"
    page_counts = dict(database.execute(query, [json.dumps([page.path for page in copies])]))
    return copies | {
        page: None for page in empty_pages if matched_counts[page.path] == page_counts.get(page.path)
    }


def _compare_with_test_pages(
    pages: Iterable[Page], test_pages: Sequence[Page], cache: sqlite3.Connection
) -> Iterator[_Comparison]:
    """Yield the result for each readable page, in any order. `cache` holds the results of earlier calls."""
    test_digest = compute_digest([_COMPARISON_VERSION, sorted({page.page_id for page in test_pages})])
    cache.execute(
        "create table if not exists copies (page_id primary key, test_digest, original_id, is_empty)"
    )
    query = "select original_id, is_empty from copies where page_id = ? and test_digest = ?"
    references = None
    for batch in batched(pages, _BATCH_SIZE):
        new_pages = []
        for page in batch:
            if row := cache.execute(query, [page.page_id, test_digest]).fetchone():
                yield _Comparison(page, row[0], bool(row[1]))
            else:
                new_pages.append(page)
        if new_pages:
            references = references or _References(test_pages)
            results = references.compare_pages(new_pages)
            yield from results
            if references.is_complete:
                rows = [(page.page_id, test_digest, *values) for page, *values in results]
                with cache:
                    cache.executemany("insert or replace into copies values (?, ?, ?, ?)", rows)


class _References:
    """The thumbnails of the test pages, each in every rotation."""

    def __init__(self, test_pages: Sequence[Page]) -> None:
        results = list(map_pages(compute_thumbnail, test_pages))
        self.is_complete = not any(isinstance(result, InaccessiblePageError) for _, result in results)
        """False if a later run may be able to read more of the test pages."""
        thumbnails = {page: result for page, result in results if not isinstance(result, PageError)}
        self._keys = [(page, turns) for page in thumbnails for turns in range(_ROTATION_COUNT)]
        self._thumbnails = np.array([np.rot90(thumbnails[page], turns) for page, turns in self._keys])

    def compare_pages(self, pages: Sequence[Page]) -> list[_Comparison]:
        """Filter by thumbnail, then compare the candidates' pixels. Unreadable pages are omitted."""
        results, pending = [], []
        for page, thumbnail in map_pages(compute_thumbnail, pages if self._keys else ()):
            if isinstance(thumbnail, PageError):
                continue
            indices = [] if is_uniform(thumbnail) else find_similar_thumbnails(thumbnail, self._thumbnails)
            if candidates := [self._keys[index] for index in indices[:_MAX_CANDIDATES]]:
                pending.append((page, candidates))
            else:
                results.append(_Comparison(page, None, is_uniform(thumbnail)))
        verified = (result for _, result in map_pages(_verify_candidates, pending, lambda item: item[0]))
        return [result for result in chain(results, verified) if not isinstance(result, PageError)]


def _verify_candidates(item: tuple[Page, list[tuple[Page, int]]]) -> _Comparison:
    page, candidates = item
    original_ids = (other.page_id for other, turns in candidates if have_same_content(page, other, turns))
    return _Comparison(page, next(original_ids, None), is_empty=False)
