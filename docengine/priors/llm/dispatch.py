"""Fetch responses from the cache, or by concurrent attempts within the cost limit."""

import threading
from collections import Counter, deque
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from queue import SimpleQueue
from typing import Any, Literal

from docengine.config.settings import LlmSettings
from docengine.errors import UserError
from docengine.priors.llm.attempts import Attempt, AttemptPlanner
from docengine.priors.llm.cache import (
    FINISH_REASON_TOO_LONG,
    LlmResponse,
    reserve_cost,
    settle_cost,
    update_max_overrun,
)
from docengine.priors.llm.cache_policy import ResponseCache, describe_missing_answer
from docengine.priors.llm.endpoint import LlmEndpoint
from docengine.priors.llm.prompt import LlmRequest
from docengine.priors.llm.request_errors import LlmRequestError
from docengine.progress import ProgressCallback

MAX_CONSECUTIVE_FAILURES = 10
MAX_INITIAL_EMPTY_RESPONSES = 4
"""The number of requests without an answer that stops a run in which no request has had one."""


@dataclass(frozen=True)
class MissingResponse:
    """The reason why a request has no response."""

    outcome: Literal["failed", "over-budget"]
    detail: str


@dataclass(frozen=True)
class _Transmission:
    """An attempt in flight."""

    attempt: Attempt
    parameters: dict[str, Any]
    max_cost_usd: float
    reserved_usd: float
    cache_hit_count: int
    """The number of cache hits before it was sent."""


@dataclass
class RequestBatch:
    """The state of one `fetch_responses` call, keyed by prompt so that identical pages share a request."""

    pending: deque[LlmRequest | Attempt]
    """New requests, and retries."""
    results: dict[str, LlmResponse | MissingResponse] = field(default_factory=dict)
    received_prompts: set[str] = field(default_factory=set)
    """Prompts whose response was received in this batch, not read from the cache."""
    discarded_usd: dict[str, float] = field(default_factory=dict)
    """The charges for the attempts that did not give the request's response."""
    in_flight: dict[str, _Transmission] = field(default_factory=dict)
    is_budget_exhausted: bool = False
    completions: SimpleQueue[tuple[str, LlmResponse | Exception]] = field(default_factory=SimpleQueue)
    stop_event: threading.Event = field(default_factory=threading.Event)


class RequestDispatcher:
    """A scheduler of requests to one model, which enforces `llm.concurrency` and `llm.max_usd`."""

    def __init__(self, settings: LlmSettings, cache_directory: Path, backoff: float) -> None:
        self._settings, self._backoff = settings, backoff
        self.cache = ResponseCache(cache_directory, settings)
        self._cache_hit_count = 0
        self._has_answer = False
        self._max_in_flight = 1
        """1 at first, so that a wrong key, URL or output limit does not fail a burst of requests."""
        self._failure_counts: Counter[str] = Counter()
        """The consecutive failed requests, by kind of error."""

    @cached_property
    def endpoint(self) -> LlmEndpoint:
        """The endpoint, created lazily: importing litellm takes seconds, and cache hits do not need it."""
        return LlmEndpoint(self._settings)

    @cached_property
    def planner(self) -> AttemptPlanner:
        """The retry policy of `endpoint`."""
        return AttemptPlanner(self._settings, self.endpoint, self._backoff)

    @cached_property
    def _overrun_usd(self) -> float:
        """The largest cost above its bound: a server may ignore the output limit, or extend the prompt."""
        return update_max_overrun(self.cache.directory, self._settings.model or "")

    def fetch_responses(self, requests: Sequence[LlmRequest], progress: ProgressCallback) -> RequestBatch:
        """Fetch a result for each request, and for the halves of those that exceed the context window.

        Raise `UserError` on a fatal error, or after too many consecutive failed requests.
        """
        batch = RequestBatch(deque(requests))
        completed_fraction = 0.0
        try:
            while batch.pending or batch.in_flight:
                if not (batch.pending and self._dispatch_next(batch)):
                    self._wait_for_completion(batch)
                remaining_count = len(batch.pending) + len(batch.in_flight)
                completed_fraction = max(completed_fraction, 1 - remaining_count / len(requests))
                progress(completed_fraction)
        except UserError:
            # Attempts in flight are billed, so wait until their responses are cached.
            batch.stop_event.set()
            for _ in batch.in_flight:
                batch.completions.get()
            raise
        finally:
            batch.stop_event.set()
        return batch

    def _dispatch_next(self, batch: RequestBatch) -> bool:
        """Process the first pending item. Return False if an attempt in flight must complete first."""
        if len(batch.in_flight) >= self._max_in_flight:
            return False
        item = batch.pending.popleft()
        if isinstance(item, Attempt):
            attempt = item
        elif item.prompt in batch.results or item.prompt in batch.in_flight:
            return True
        elif response := self.cache.load_response(item):
            # Hits reset the failure counts too, or a rerun would see scattered failures as consecutive.
            self._cache_hit_count += 1
            self._record_response(batch, item, response)
            return True
        else:
            attempt = Attempt(item, self.planner.reasoning_tokens)
        if self._send_within_budget(batch, attempt):
            return True
        if batch.in_flight:
            batch.pending.appendleft(item)
            return False
        batch.is_budget_exhausted = True
        detail = f"another attempt could exceed llm.max_usd = {self._settings.max_usd:g}"
        self._record_missing_response(batch, attempt.request, MissingResponse("over-budget", detail))
        return True

    def _send_within_budget(self, batch: RequestBatch, attempt: Attempt) -> bool:
        """Reserve the maximum cost of `attempt` and start it. Return False if that exceeds the limit."""
        prompt, max_tokens = attempt.request.prompt, self.planner.compute_max_tokens(attempt)
        max_cost = self.endpoint.compute_max_cost_usd(prompt, max_tokens)
        reserved_usd = max_cost + 2 * self._overrun_usd
        if batch.is_budget_exhausted or not reserve_cost(
            self.cache.directory, reserved_usd, self._settings.max_usd
        ):
            return False
        is_reasoning = attempt.reasoning_tokens > 0
        parameters = self.endpoint.build_parameters(prompt, max_tokens, is_reasoning=is_reasoning)
        transmission = _Transmission(attempt, parameters, max_cost, reserved_usd, self._cache_hit_count)
        batch.in_flight[prompt] = transmission
        # A daemon thread, unlike a pool's thread, does not delay exit after Ctrl-C.
        threading.Thread(target=self._run_transmission, args=(batch, transmission), daemon=True).start()
        return True

    def _run_transmission(self, batch: RequestBatch, transmission: _Transmission) -> None:
        """Put the response or the exception of an attempt on `batch.completions`. Runs in its own thread."""
        prompt = transmission.attempt.request.prompt
        try:
            batch.completions.put((prompt, self._send_and_settle(transmission, batch.stop_event)))
        except Exception as error:
            batch.completions.put((prompt, error))

    def _send_and_settle(self, transmission: _Transmission, stop_event: threading.Event) -> LlmResponse:
        """Send an attempt, replace its reservation by its cost if that is known, and cache its answer."""
        attempt, reserved_usd = transmission.attempt, transmission.reserved_usd
        request = attempt.request
        try:
            if attempt.delay_seconds and stop_event.wait(attempt.delay_seconds):
                raise LlmRequestError("rejected", "cancelled before it was sent")
            timeout = self.planner.compute_timeout(attempt)
            response = self.endpoint.request_completion(request.prompt, transmission.parameters, timeout)
        except LlmRequestError as error:
            if not error.may_be_billed:
                settle_cost(self.cache.directory, reserved_usd, 0.0)
            raise
        is_answer = describe_missing_answer(response, request) is None
        entry = self.cache.build_entry(request, response) if is_answer else None
        settle_cost(self.cache.directory, reserved_usd, response.cost_usd, entry)
        return response

    def _wait_for_completion(self, batch: RequestBatch) -> None:
        """Wait for one attempt in flight to complete, and record its result or schedule a retry."""
        prompt, result = batch.completions.get()
        transmission = batch.in_flight.pop(prompt)
        request = transmission.attempt.request
        if isinstance(result, LlmResponse):
            cost_usd = result.cost_usd
            if (overrun_usd := cost_usd - transmission.max_cost_usd) > self._overrun_usd:
                model = self._settings.model or ""
                self._overrun_usd = update_max_overrun(self.cache.directory, model, overrun_usd)
        elif isinstance(result, LlmRequestError):
            cost_usd = transmission.reserved_usd if result.may_be_billed else 0.0
        else:
            raise result
        retry = self.planner.plan_retry(transmission.attempt, transmission.parameters, result)
        self.planner.has_server_responded |= getattr(result, "kind", None) != "unreachable"
        if isinstance(result, LlmResponse):
            if reason := describe_missing_answer(result, request):
                result = LlmRequestError("empty", reason)
            elif not retry:
                self._max_in_flight = self._settings.concurrency
                batch.received_prompts.add(prompt)
                self._record_response(batch, request, result)
                return
        batch.discarded_usd[prompt] = batch.discarded_usd.get(prompt, 0.0) + cost_usd
        if retry:
            batch.pending.appendleft(retry)
        elif isinstance(result, LlmRequestError):
            self._record_error(batch, transmission, result)

    def _record_response(self, batch: RequestBatch, request: LlmRequest, response: LlmResponse) -> None:
        batch.results[request.prompt] = response
        if response.finish_reason == FINISH_REASON_TOO_LONG:
            batch.pending.extendleft(reversed(request.halves))
        else:
            self._has_answer = True
            self._failure_counts.clear()

    def _record_missing_response(
        self, batch: RequestBatch, request: LlmRequest, missing: MissingResponse
    ) -> None:
        batch.results[request.prompt] = self.cache.load_partial_response(request) or missing

    def _record_error(self, batch: RequestBatch, transmission: _Transmission, error: LlmRequestError) -> None:
        request = transmission.attempt.request
        if error.kind == "too-long" and request.is_splittable:
            response = LlmResponse("", FINISH_REASON_TOO_LONG)
            settle_cost(self.cache.directory, 0.0, 0.0, self.cache.build_entry(request, response))
            batch.received_prompts.add(request.prompt)
            self._record_response(batch, request, response)
            return
        if fatal_error := self.endpoint.get_fatal_error(error):
            raise fatal_error
        self._record_missing_response(batch, request, MissingResponse("failed", str(error)))
        if error.kind != "empty":
            self._max_in_flight = self._settings.concurrency
        if transmission.cache_hit_count == self._cache_hit_count:
            self._failure_counts[error.kind] += 1
        failure_count = self._failure_counts.total()
        if failure_count >= MAX_CONSECUTIVE_FAILURES or (
            not self._has_answer and self._failure_counts["empty"] >= MAX_INITIAL_EMPTY_RESPONSES
        ):
            raise UserError(
                f"{failure_count} consecutive requests to {self._settings.model} failed. Check the server "
                "and the `llm` settings, then run again; the answers received so far are cached. "
                f"Last error: {error}"
            )
