"""The attempts of one request: the output limit of each, and whether another follows."""

import random
from dataclasses import dataclass, replace
from typing import Any

from docengine.config.settings import LlmSettings
from docengine.priors.llm.cache import LlmResponse
from docengine.priors.llm.cache_policy import parse_llm_response
from docengine.priors.llm.endpoint import LlmEndpoint
from docengine.priors.llm.prompt import LlmRequest
from docengine.priors.llm.request_errors import LlmRequestError
from docengine.priors.llm.response_parsing import strip_reasoning

MAX_ATTEMPTS = 6
REASONING_TOKEN_LEVELS = (4000, 16000)
"""The successive allowances for reasoning tokens, which count towards the output limit."""
_MIN_REASONING_TOKENS = 500
_BASE_TIMEOUT_SECONDS = 120
_SECONDS_PER_REASONING_TOKEN = 0.1


@dataclass(frozen=True)
class Attempt:
    """One transmission of a request."""

    request: LlmRequest
    reasoning_tokens: int
    number: int = 1
    delay_seconds: float = 0.0
    is_context_limited: bool = False
    """Whether the server has rejected a larger `reasoning_tokens` for this request."""


class AttemptPlanner:
    """The retry policy of one model. It learns how many reasoning tokens the model needs."""

    def __init__(self, settings: LlmSettings, endpoint: LlmEndpoint, backoff: float) -> None:
        self._settings, self._endpoint, self._backoff = settings, endpoint, backoff
        self.reasoning_tokens = REASONING_TOKEN_LEVELS[0] if endpoint.is_reasoning_model else 0
        """The allowance of a first attempt: the largest that has given an answer."""
        self.has_server_responded = False

    def compute_max_tokens(self, attempt: Attempt) -> int:
        """Return an output limit that allows one region per entry, and stops a model that repeats itself."""
        answer_tokens = 100 + 14 * len(attempt.request.entries)
        return self._settings.max_tokens or self._endpoint.clamp_max_tokens(
            answer_tokens + attempt.reasoning_tokens
        )

    def compute_timeout(self, attempt: Attempt) -> float:
        """Return the timeout of `attempt`, in seconds."""
        token_count = self._settings.max_tokens or attempt.reasoning_tokens
        return self._settings.timeout or _BASE_TIMEOUT_SECONDS + _SECONDS_PER_REASONING_TOKEN * token_count

    def plan_retry(
        self, attempt: Attempt, parameters: dict[str, Any], result: LlmResponse | LlmRequestError
    ) -> Attempt | None:
        """Return the attempt that follows `attempt`, which sent `parameters`; None if `result` is final."""
        retry = replace(attempt, number=attempt.number + 1, delay_seconds=0.0)
        if isinstance(result, LlmResponse):
            next_attempt = self._plan_after_response(retry, result)
        else:
            next_attempt = self._plan_after_error(retry, parameters, result)
        return next_attempt if attempt.number < MAX_ATTEMPTS else None

    def _plan_after_response(self, retry: Attempt, response: LlmResponse) -> Attempt | None:
        parsed = parse_llm_response(response, retry.request)
        if response.finish_reason != "length" or parsed.outcome != "cut-off":
            if parsed.regions is not None:
                self.reasoning_tokens = max(self.reasoning_tokens, retry.reasoning_tokens)
            return None
        # An answer that fills the limit by itself is a repetition loop, which more tokens would only extend.
        answer_tokens = self._endpoint.count_response_tokens(strip_reasoning(response.text))
        is_loop = parsed.regions is not None and 2 * answer_tokens > response.output_tokens
        levels = [level for level in REASONING_TOKEN_LEVELS if level > retry.reasoning_tokens]
        if is_loop or not levels or retry.is_context_limited:
            return None
        larger = replace(retry, reasoning_tokens=levels[0])
        return larger if self.compute_max_tokens(larger) > self.compute_max_tokens(retry) else None

    def _plan_after_error(
        self, retry: Attempt, parameters: dict[str, Any], error: LlmRequestError
    ) -> Attempt | None:
        # An unreachable server that has responded before may be restarting.
        if error.kind == "transient" or (error.kind == "unreachable" and self.has_server_responded):
            delay = self._backoff * (2 ** (retry.number - 2) + random.random())
            return replace(retry, delay_seconds=max(delay, error.retry_after))
        if error.kind == "rejected" and self._endpoint.adapt_parameters(error, parameters):
            return retry
        # Servers such as vLLM reject a request whose prompt and output limit together exceed the context.
        if error.kind == "too-long" and not error.may_be_billed and self._settings.max_tokens is None:
            smaller = replace(retry, reasoning_tokens=retry.reasoning_tokens // 2, is_context_limited=True)
            return smaller if smaller.reasoning_tokens >= _MIN_REASONING_TOKENS else None
        return None
