"""Classification of failed LLM requests, and redaction of secrets from their messages."""

import os
import re
import time
from collections.abc import Iterator
from contextlib import suppress
from email.utils import parsedate_to_datetime
from typing import Literal

RequestErrorKind = Literal[
    "key", "quota", "model", "unreachable", "too-long", "transient", "rejected", "redirect", "empty"
]

MAX_RETRY_AFTER = 300.0
_OVERLOAD_STATUSES = (503, 529)
_AMBIGUOUS_STATUSES = (408, 422, 499)
"""A timeout, litellm's status for a response that it cannot parse, and a cancelled request."""

# Match on the text: litellm's exception classes differ by provider, and local servers' messages vary.
_CONTEXT_EXCEEDED_PATTERN = re.compile(
    r"ContextWindowExceeded|context[ _](length|size|window)|prompt is too long"
    r"|max_(completion_)?tokens\W+is too large",
    re.I,
)
_NO_CREDIT_PATTERN = re.compile(
    r"insufficient[ _](quota|credits|balance)|credit balance|budget has been exceeded", re.I
)
_QUOTA_EXCEEDED_PATTERN = re.compile(r"exceeded your current quota", re.I)
_RATE_LIMIT_PATTERN = re.compile(r"per ?minute|retry ?(in|delay)", re.I)
_MODERATION_PATTERN = re.compile(r"ContentPolicyViolation|moderation|flagged", re.I)
_AUTHENTICATION_PATTERN = re.compile(r"AuthenticationError|api[ _-]?key|credentials", re.I)
_UNKNOWN_MODEL_PATTERN = re.compile(
    r"model_not_found|(invalid|unknown|not a valid) model|model\b.{0,80}(not found|not exist)", re.I
)

_SECRET_NAME_PATTERN = re.compile(r"KEY|TOKEN|SECRET|PASSWORD")
_SECRET_VALUE_PATTERN = re.compile(
    r"\bsk-[\w*.-]{3,}|(?<=Bearer )\S+|(?<=key=)[^\s&'\"]+|(?<=://)[^/\s@]+(?=@)"
)


class LlmRequestError(Exception):
    """A failed request, with a redacted message and the server's Retry-After delay in seconds."""

    def __init__(
        self, kind: RequestErrorKind, message: str, retry_after: float = 0.0, *, may_be_billed: bool = False
    ) -> None:
        super().__init__(" ".join(redact_secrets(message).split())[:300])
        self.kind = kind
        self.retry_after = retry_after
        self.may_be_billed = may_be_billed
        """Whether the model may have run, at a cost that the server did not report."""


def convert_provider_error(error: Exception) -> LlmRequestError:
    """Convert an exception from litellm to an `LlmRequestError`."""
    kind, message = _classify_error(error), re.sub(r"^(litellm\.\w+: )+", "", str(error))
    status = getattr(error, "status_code", None) or 500
    # A timeout, a lost connection or an unreadable response can follow a complete generation.
    is_refusal = status in _OVERLOAD_STATUSES or (400 <= status < 500 and status not in _AMBIGUOUS_STATUSES)
    may_be_billed = kind in ("transient", "rejected") and (
        not is_refusal or bool(_MODERATION_PATTERN.search(f"{type(error).__name__} {error}"))
    )
    return LlmRequestError(kind, message, _parse_retry_after(error), may_be_billed=may_be_billed)


def redact_secrets(text: str) -> str:
    """Replace the credentials in `text`. Providers echo API keys, whole or partly masked."""
    for name, value in os.environ.items():
        if len(value.strip()) >= 6 and _SECRET_NAME_PATTERN.search(name):
            text = text.replace(value.strip(), "[secret]")
    return _SECRET_VALUE_PATTERN.sub("[secret]", text)


def _classify_error(error: Exception) -> RequestErrorKind:
    # litellm invents a status code for client-side failures, so inspect the exception chain too.
    causes = {type(cause).__name__ for cause in _iter_causes(error)}
    status, text = getattr(error, "status_code", None) or 500, f"{type(error).__name__} {error}"
    if causes & {"ConnectError", "ConnectTimeout", "UnsupportedProtocol", "InvalidURL"}:
        return "unreachable"
    if (
        status == 402
        or _NO_CREDIT_PATTERN.search(text)
        or (_QUOTA_EXCEEDED_PATTERN.search(text) and not _RATE_LIMIT_PATTERN.search(text))
    ):
        return "quota"
    if any(getattr(getattr(cause, "response", None), "is_redirect", False) for cause in _iter_causes(error)):
        return "redirect"
    if status in (408, 429):
        return "transient"
    if status == 413 or _CONTEXT_EXCEEDED_PATTERN.search(text):
        return "too-long"
    if status < 500 and _MODERATION_PATTERN.search(text):
        return "rejected"
    if status in (401, 403) or (status <= 500 and _AUTHENTICATION_PATTERN.search(text)):
        return "key"
    if status == 404 or _UNKNOWN_MODEL_PATTERN.search(text):
        return "model"
    return "transient" if status >= 500 else "rejected"


def _parse_retry_after(error: Exception) -> float:
    """Return the Retry-After header, a number or a date, as seconds up to `MAX_RETRY_AFTER`; 0 if absent."""
    for cause in _iter_causes(error):
        value = getattr(getattr(cause, "response", None), "headers", {}).get("retry-after", "")
        with suppress(ValueError):
            is_number = value.replace(".", "").isdigit()
            seconds = float(value) if is_number else parsedate_to_datetime(value).timestamp() - time.time()
            return min(seconds, MAX_RETRY_AFTER)
    return 0.0


def _iter_causes(error: BaseException | None) -> Iterator[BaseException]:
    visited_ids = set()
    while error is not None and id(error) not in visited_ids:
        visited_ids.add(id(error))
        yield error
        error = error.__cause__ or error.__context__
