"""The order in which pages are sent to the LLM, and the choice of answers that train the local prior."""

from collections.abc import Iterable, Iterator, Sequence

from pydantic import BaseModel, ConfigDict, Field

from docengine.storage.sqlite import (
    PAGE_COLUMNS,
    PAGE_PLACEHOLDERS,
    get_page_values,
    open_temporary_database,
    select_pages,
)
from docengine.structures.page import Page

_LEADING_UNLABELLED_PAGES, _UNLABELLED_PAGES_PER_LABELLED = 50, 2
"""Answers on labelled pages measure the LLM's accuracy, but only unlabelled pages add training data."""
_MAX_TRAINING_PAGES = 600


class QueryLog(BaseModel):
    """The pages that one run sent to the LLM, as page ids in query order. The aliases are the JSON keys."""

    model_config = ConfigDict(validate_by_name=True, serialize_by_alias=True)

    model: str | None = None
    queried_page_ids: list[str] = Field(default=[], validation_alias="asked", serialization_alias="asked")
    training_page_ids: list[str] = Field(
        default=[], validation_alias="teaching", serialization_alias="teaching"
    )
    """The unlabelled pages whose answers train the local prior."""


def sort_pages_for_querying(
    uncertainties: Iterable[tuple[Page, float]], queried_page_ids: Sequence[str]
) -> Iterator[Page]:
    """Yield the pages by descending priority, so that a budget can truncate the sequence at any index.

    `uncertainties` pairs each page with the local prior's uncertainty. The pages in `queried_page_ids` come
    first and keep their order, because their responses are cached. Test pages come last.
    """
    previous_indices = {page_id: index for index, page_id in enumerate(queried_page_ids)}
    with open_temporary_database() as database:
        database.execute(f"create table pages ({PAGE_COLUMNS}, uncertainty, previous_index)")
        rows = (
            (*get_page_values(page), uncertainty, previous_indices.get(page.page_id))
            for page, uncertainty in uncertainties
        )
        database.executemany(f"insert into pages values ({PAGE_PLACEHOLDERS}, ?, ?)", rows)
        # Round-robin over documents, by descending uncertainty: pages of one document are largely redundant.
        database.execute(
            """create table ranks as
            select page_rowid, row_number() over (
                partition by split order by document_rank, uncertainty desc, page_id) - 1 as rank
            from (select rowid as page_rowid, split, uncertainty, page_id, row_number() over (
                    partition by split, document order by uncertainty desc, page_id) as document_rank
                from pages)"""
        )
        yield from select_pages(
            database,
            """ranks join pages on pages.rowid = page_rowid
            order by previous_index nulls last, split = 'test',
                iif(split = 'labelled', ? - 0.5 + rank * ?, rank)""",
            _LEADING_UNLABELLED_PAGES,
            _UNLABELLED_PAGES_PER_LABELLED,
        )


def select_training_page_ids(answered_pages: Sequence[Page], previous_ids: Sequence[str]) -> list[str]:
    """Return the ids of the `answered_pages`, given in query order, that train the local prior.

    A changed selection reruns the local prior and fusion on all pages. Pages added to the workspace therefore
    leave `previous_ids` unchanged until they double the number of training pages.
    """
    candidates = [page for page in answered_pages if page.split == "unlabelled"]
    previous = set(previous_ids)
    # Added pages have higher shard numbers.
    last_shard = max((page.shard for page in candidates if page.page_id in previous), default=-1)
    ids_without_added = [page.page_id for page in candidates if page.shard <= last_shard]
    if set(ids_without_added[:_MAX_TRAINING_PAGES]) == previous and (
        len(previous) == _MAX_TRAINING_PAGES or len(candidates) < 2 * len(previous)
    ):
        return list(previous_ids)
    return [page.page_id for page in candidates[:_MAX_TRAINING_PAGES]]
