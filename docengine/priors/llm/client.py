"""The LLM client: converts page contents to regions, and records every call."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from docengine.config.settings import LlmSettings
from docengine.geometry.regions import Regions
from docengine.priors.llm.cache import FINISH_REASON_TOO_LONG
from docengine.priors.llm.cache_policy import parse_llm_response
from docengine.priors.llm.dispatch import MissingResponse, RequestBatch, RequestDispatcher
from docengine.priors.llm.prompt import LlmRequest
from docengine.priors.llm.response_parsing import ParseOutcome, merge_split_responses
from docengine.progress import ProgressCallback, ignore_progress
from docengine.structures.content import PageContent

CallOutcome = ParseOutcome | Literal["too-long", "retried", "failed", "over-budget"]

OUTPUT_TOKENS_PER_ENTRY = 2.5
"""The approximate mean that `benchmarks/llm_cost.py` measures."""


@dataclass(frozen=True)
class LlmCall:
    """One request and its outcome. The fields up to `detail` are columns of the table `llm_calls`."""

    model: str
    prompt: str
    reply: str
    input_tokens: int
    output_tokens: int
    cost_usd: float
    """The cost of the response when it was first received."""
    outcome: CallOutcome
    detail: str
    cached: bool
    """Whether the response came from the cache, in which case this call was not billed."""
    needs_retry: bool = False
    """Whether the next run repeats the request."""


@dataclass(frozen=True)
class LlmAnswer:
    """The result for one page, which may take several calls."""

    regions: Regions | None
    """In the working frame. None if there is no usable answer; empty if the LLM reported no regions."""
    calls: list[LlmCall]


@dataclass(frozen=True)
class CostEstimate:
    """The expected size and cost of the requests that are not cached."""

    request_count: int
    input_tokens: int
    output_tokens: int
    """Includes the whole first allowance of a reasoning model."""
    cost_usd: float | None
    """None if the price is unknown."""


class LlmClient:
    """A client that queries an LLM for page regions, with caching, retries and a cost limit."""

    def __init__(self, settings: LlmSettings, cache_directory: Path, *, backoff: float = 2) -> None:
        """Create a client. `settings.max_usd` limits the total spending that `cache_directory` records.

        `backoff` is the delay before the first retry, in seconds.
        """
        self._model = settings.model or ""
        self._dispatcher = RequestDispatcher(settings, cache_directory, backoff)

    def estimate_cost(self, contents: Sequence[PageContent], classes: Mapping[str, str]) -> CostEstimate:
        """Estimate what `query_pages` would send without a cost limit. No request is sent."""
        parts = _split_requests([LlmRequest.from_content(content, classes) for content in contents])
        uncached = {request.prompt: request for request in self._iter_uncached(parts)}
        if not uncached:
            return CostEstimate(0, 0, 0, 0.0)
        endpoint = self._dispatcher.endpoint
        input_tokens = sum(map(endpoint.count_prompt_tokens, uncached))
        output_tokens = round(OUTPUT_TOKENS_PER_ENTRY * sum(len(part.entries) for part in uncached.values()))
        output_tokens += len(uncached) * self._dispatcher.planner.reasoning_tokens
        price = endpoint.price
        cost_usd = price.compute_cost_usd(input_tokens, output_tokens, len(uncached)) if price else None
        return CostEstimate(len(uncached), input_tokens, output_tokens, cost_usd)

    def query_pages(
        self,
        contents: Sequence[PageContent],
        classes: Mapping[str, str],
        progress: ProgressCallback = ignore_progress,
    ) -> list[LlmAnswer]:
        """Return one answer per page. Earlier pages get the budget first; a blank page needs no request.

        `classes` maps each class name to its description.
        """
        requests = [LlmRequest.from_content(content, classes) for content in contents]
        batch = self._dispatcher.fetch_responses(_split_requests(requests), progress)
        return [self._build_answer(request, batch) for request in requests]

    def _iter_uncached(self, requests: Sequence[LlmRequest]) -> Iterator[LlmRequest]:
        for request in requests:
            response = self._dispatcher.cache.load_response(request)
            if response is None:
                yield request
            elif response.finish_reason == FINISH_REASON_TOO_LONG:
                yield from self._iter_uncached(request.halves)

    def _build_answer(self, request: LlmRequest, batch: RequestBatch) -> LlmAnswer:
        if not request.entries:
            return LlmAnswer(Regions.empty(), [])
        if request.is_too_long:
            return self._merge_half_answers(request, batch, [])
        prompt, result = request.prompt, batch.results[request.prompt]
        # A later page with the same prompt is not billed, and counts as cached.
        discarded_usd = batch.discarded_usd.pop(prompt, 0.0)
        is_cached = prompt not in batch.received_prompts
        batch.received_prompts.discard(prompt)
        if isinstance(result, MissingResponse):
            call_fields = (self._model, prompt, "", 0, 0, discarded_usd, result.outcome, result.detail)
            return LlmAnswer(None, [LlmCall(*call_fields, False, needs_retry=result.outcome == "failed")])
        detail = "attempts that timed out, failed or were truncated"
        calls = [LlmCall(self._model, prompt, "", 0, 0, discarded_usd, "retried", detail, False)]
        calls = calls if discarded_usd else []
        fields = (
            self._model,
            prompt,
            result.text,
            result.input_tokens,
            result.output_tokens,
            result.cost_usd,
        )
        if result.finish_reason == FINISH_REASON_TOO_LONG:
            calls.append(LlmCall(*fields, "too-long", "context window exceeded; split in two", is_cached))
            return self._merge_half_answers(request, batch, calls)
        parsed = parse_llm_response(result, request)
        needs_retry = parsed.regions is None and self._dispatcher.cache.load_response(request) is None
        calls.append(LlmCall(*fields, parsed.outcome, parsed.detail, is_cached, needs_retry))
        return LlmAnswer(parsed.regions, calls)

    def _merge_half_answers(
        self, request: LlmRequest, batch: RequestBatch, calls: list[LlmCall]
    ) -> LlmAnswer:
        first, second = (self._build_answer(half, batch) for half in request.halves)
        calls = calls + first.calls + second.calls
        # A partial answer would be interpreted as "no regions" in the other half.
        if first.regions is None or second.regions is None:
            return LlmAnswer(None, calls)
        return LlmAnswer(merge_split_responses(request, first.regions, second.regions), calls)


def _split_requests(requests: Sequence[LlmRequest]) -> list[LlmRequest]:
    return [part for request in requests if request.entries for part in request.split_to_fit()]
