"""The step of llm-prior that obtains the LLM's answers, from `llm.model` or from `llm.answers`."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import asdict
from itertools import batched, islice
from typing import TYPE_CHECKING

from docengine.errors import PageError
from docengine.files import compute_digest, write_text
from docengine.geometry.regions import Regions
from docengine.priors.query_order import QueryLog, select_training_page_ids
from docengine.progress import scale_progress
from docengine.storage.rows import regions_to_rows
from docengine.storage.schemas import LLM_CALLS, PRIOR_REGIONS
from docengine.structures.page import Page
from docengine.workspace.inputs import format_name_list
from docengine.workspace.reader import QUERY_LOG_FILE
from stages.llm_prior.mask_estimator import add_polygons_to_responses
from stages.runtime.context import StepContext

if TYPE_CHECKING:
    from docengine.priors.llm.client import LlmAnswer

_PAGE_BATCH_SIZE = 500


def query_llm(context: StepContext) -> None:
    """Write the LLM's regions to the table `prior_regions`, and the queried page ids to the query log."""
    settings = context.settings.llm
    billed_page_ids = (
        context.query_log.queried_page_ids
        if settings.model and context.query_log.model == settings.model
        else []
    )
    ordered_pages = context.iter_pages_in_query_order(billed_page_ids)

    queried_pages, answered_pages, digests_by_shard = [], [], defaultdict(list)
    answers = (
        _query_model(context, ordered_pages)
        if settings.model
        else _read_recorded_answers(context, ordered_pages)
    )
    for page, regions in add_polygons_to_responses(context, answers):
        queried_pages.append(page)
        if regions:
            answered_pages.append(page)
            rows = [row | {"source": "llm"} for row in regions_to_rows(page, regions, context.classes, "llm")]
            context.write_rows(PRIOR_REGIONS, rows)
            digests_by_shard[page.shard].append(compute_digest(rows))
    context.shard_digests = {
        shard: compute_digest(sorted(digests)) for shard, digests in digests_by_shard.items()
    }
    training_page_ids = select_training_page_ids(answered_pages, context.query_log.training_page_ids)
    query_log = QueryLog(
        model=settings.model,
        queried_page_ids=[page.page_id for page in queried_pages],
        training_page_ids=training_page_ids,
    )
    write_text(context.output_directory / QUERY_LOG_FILE, query_log.model_dump_json())
    if answered_pages:
        context.log_message(
            f"The LLM returned regions for {len(answered_pages)} of {len(queried_pages)} queried pages."
        )
    else:
        context.log_message(
            "The LLM returned no usable regions, so it gets no weight in fusion. See the table llm_calls.",
            is_warning=True,
        )


def _read_recorded_answers(
    context: StepContext, ordered_pages: Iterator[Page]
) -> Iterator[tuple[Page, Regions | None]]:
    """Yield the regions, in the table frame, that `llm.answers` has for `ordered_pages`."""
    from docengine.priors.recorded_answers import RecordedAnswers

    path = context.workspace.resolve_path(context.settings.llm.answers or "")
    answers = RecordedAnswers(path, context.classes, context.settings.inputs.class_map)
    for name in answers.unknown_classes:
        context.record_reject(name, "llm.answers has regions of this class, which is not in `classes`")
    pages = [page for page in ordered_pages if page.name in answers.pages]
    name_counts = Counter(page.name for page in pages)
    unknown_names = answers.pages.keys() - name_counts.keys()
    if unknown_names and not context.settings.inputs.sample:
        context.log_message(
            f"llm.answers names pages that are not in the workspace: {format_name_list(unknown_names)}.",
            is_warning=True,
        )
    for page in pages[: context.settings.llm.max_pages]:
        try:
            if name_counts[page.name] > 1:
                raise PageError("its name matches pages in more than one directory of inputs.pages")
            yield page, answers.get_regions(page)
        except PageError as error:
            context.record_reject(page.name, f"invalid entry in llm.answers: {error}")


def _query_model(
    context: StepContext, ordered_pages: Iterator[Page]
) -> Iterator[tuple[Page, Regions | None]]:
    """Yield the regions, in the table frame, that `llm.model` returns, until `llm.max_usd` is reached."""
    from docengine.priors.llm.cache import restore_total_cost
    from docengine.priors.llm.client import LlmClient

    settings = context.settings.llm
    client = LlmClient(settings, context.workspace.llm_cache_directory)
    page_count = sum(context.index.split_sizes.values())
    query_count = page_count if settings.max_pages is None else min(page_count, settings.max_pages)
    outcome_counts: Counter[str] = Counter()
    retry_count, unanswered_usd = 0, 0.0
    columns = ["request_id", "output_tokens", "outcome", "cost_usd"]
    logged_calls = context.workspace.tables.read_all_rows(LLM_CALLS, columns)
    restore_total_cost(context.workspace.llm_cache_directory, sum(row["cost_usd"] for row in logged_calls))
    logged_responses = {
        (row["request_id"], row["output_tokens"]) for row in logged_calls if row["outcome"] != "failed"
    }
    for batch_index, batch in enumerate(batched(islice(ordered_pages, query_count), _PAGE_BATCH_SIZE)):
        start = batch_index * _PAGE_BATCH_SIZE
        contents = context.read_contents(batch)
        estimate = client.estimate_cost(list(contents.values()), context.index.classes)
        if estimate.request_count and estimate.cost_usd is not None and set(outcome_counts) <= {"cached"}:
            scale = (query_count - start) / len(batch)
            context.log_message(
                f"Querying {settings.model}: about {round(scale * estimate.request_count)} requests, "
                f"at an estimated cost of ${scale * estimate.cost_usd:.4f}. "
                f"The limit, llm.max_usd, is ${settings.max_usd:g}."
            )
        progress = scale_progress(context.progress, start / query_count, (start + len(batch)) / query_count)
        answers = client.query_pages(list(contents.values()), context.index.classes, progress)
        _log_calls(context, zip(contents, answers, strict=True), logged_responses)
        for page, answer in zip(contents, answers, strict=True):
            outcome_counts.update("cached" if call.cached else call.outcome for call in answer.calls)
            retry_count += sum(call.needs_retry for call in answer.calls)
            unanswered_usd += sum(call.cost_usd for call in answer.calls if not call.reply)
            error_outcomes = {call.outcome for call in answer.calls} - {"ok", "too-long", "retried"}
            if answer.regions is None and "over-budget" not in error_outcomes:
                context.record_reject(
                    page.name, f"no usable answer from the LLM: {', '.join(sorted(error_outcomes))}"
                )
            if any(call.outcome != "over-budget" for call in answer.calls):
                yield page, answer.regions and answer.regions.apply_transform(page.get_frame().to_page)
        if outcome_counts["over-budget"]:
            break
    if outcome_counts["over-budget"]:
        context.log_message(
            f"Stopped querying at the cost limit llm.max_usd, ${settings.max_usd:g}. "
            "The local prior covers the remaining pages."
        )
    if unanswered_usd:
        context.log_message(
            f"${unanswered_usd:.4f} of llm.max_usd was charged for attempts that gave no answer. "
            "If they timed out or were truncated, raise llm.timeout or llm.max_tokens."
        )
    if retry_count:
        context.needs_retry = True
        context.log_message(
            f"{retry_count} LLM requests failed or gave no valid region. The next run retries them.",
            is_warning=True,
        )


def _log_calls(
    context: StepContext, answers: Iterable[tuple[Page, "LlmAnswer"]], logged_responses: set[tuple[str, int]]
) -> None:
    """Append the calls to the table `llm_calls`, and their ids and output token counts to `logged_responses`.

    A cached response is logged only if it is missing, which happens when the run that received it was
    interrupted.
    """
    rows = []
    for page, answer in answers:
        for call in answer.calls:
            request_id = compute_digest([call.model, context.settings.llm.api_base, call.prompt])
            if call.outcome == "over-budget" and not call.cost_usd:
                continue
            if not (call.cached and (request_id, call.output_tokens) in logged_responses):
                rows.append(asdict(call) | {"request_id": request_id, "page_id": page.page_id})
                logged_responses.add((request_id, call.output_tokens))
    context.workspace.tables.append_log_rows(LLM_CALLS, rows)
