"""Which responses are cached, and which cached responses are requested again."""

from pathlib import Path

from docengine.config.settings import LlmSettings
from docengine.files import compute_digest
from docengine.priors.llm.cache import (
    FINISH_REASON_ERROR,
    FINISH_REASON_TOO_LONG,
    CacheEntry,
    LlmResponse,
    load_entry,
)
from docengine.priors.llm.prompt import LlmRequest, build_messages
from docengine.priors.llm.response_parsing import ParsedResponse, parse_response, strip_reasoning

MAX_INVALID_RESPONSES = 3
"""After this many responses without a valid region, a request is repeated only under other settings."""


def parse_llm_response(response: LlmResponse, request: LlmRequest) -> ParsedResponse:
    """Parse the text of `response`, given its `finish_reason`."""
    return parse_response(response.text, request, is_truncated=response.finish_reason == "length")


def describe_missing_answer(response: LlmResponse, request: LlmRequest) -> str | None:
    """Return why `response` contains no answer, valid or not, or None if it does. It is then not cached."""
    if response.finish_reason in (FINISH_REASON_ERROR, "content_filter"):
        return f"the server ended the response with finish_reason {response.finish_reason!r}"
    if response.finish_reason == "length" and parse_llm_response(response, request).regions is None:
        return (
            f"the response was truncated after {response.output_tokens} tokens, before any region: raise "
            "`llm.max_tokens` or the server's context size, or reduce reasoning in `llm.parameters`"
        )
    if not strip_reasoning(response.text).strip():
        return "the response is empty: check `llm.max_tokens` and `llm.parameters`"
    return None


class ResponseCache:
    """The cached responses of one model. Generation settings are not in the key: no answer is paid twice."""

    def __init__(self, directory: Path, settings: LlmSettings) -> None:
        self.directory = directory
        self._settings = settings
        self._settings_digest = compute_digest([settings.max_tokens, settings.parameters])

    def load_response(self, request: LlmRequest) -> LlmResponse | None:
        """Return the cached response to `request`, or None if the request must be sent."""
        entry = load_entry(self.directory, self._compute_key(request))
        if entry is None:
            return None
        response = entry.response
        if response.finish_reason == FINISH_REASON_TOO_LONG:
            # The cause may have been a setting, so split again only if that has given a response.
            return response if any(map(self.load_response, request.halves)) else None
        if describe_missing_answer(response, request):  # cached by an earlier release
            return None
        parsed = parse_llm_response(response, request)
        has_same_settings = entry.settings_digest == self._settings_digest
        if parsed.regions is None:
            return response if has_same_settings and entry.response_count >= MAX_INVALID_RESPONSES else None
        return response if parsed.outcome != "cut-off" or has_same_settings else None

    def load_partial_response(self, request: LlmRequest) -> LlmResponse | None:
        """Return a cached response that has regions, even if it is truncated, or None."""
        entry = load_entry(self.directory, self._compute_key(request))
        if entry is None or describe_missing_answer(entry.response, request):
            return None
        return None if parse_llm_response(entry.response, request).regions is None else entry.response

    def build_entry(self, request: LlmRequest, response: LlmResponse) -> tuple[str, CacheEntry]:
        """Return the key and the entry under which to save a new `response`."""
        key = self._compute_key(request)
        previous = load_entry(self.directory, key)
        count = (
            previous.response_count if previous and previous.settings_digest == self._settings_digest else 0
        )
        return key, CacheEntry(response, self._settings_digest, count + 1)

    def _compute_key(self, request: LlmRequest) -> str:
        return compute_digest([self._settings.model, self._settings.api_base, build_messages(request.prompt)])
