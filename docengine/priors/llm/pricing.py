"""The price of a model: from the settings, from litellm's catalogue, or zero on this machine."""

import re
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from docengine.config.settings import LlmSettings


@dataclass(frozen=True)
class TokenPrice:
    """A model's price per million tokens, and its fee per request."""

    input_usd_per_million: float
    output_usd_per_million: float
    request_usd: float = 0.0

    def compute_cost_usd(self, input_tokens: int, output_tokens: int, request_count: int = 1) -> float:
        """Return the cost of `request_count` requests with these total token counts."""
        token_cost = input_tokens * self.input_usd_per_million + output_tokens * self.output_usd_per_million
        return token_cost / 1e6 + request_count * self.request_usd


def resolve_price(
    settings: LlmSettings, model_info: Mapping[str, Any], *, is_loopback: bool
) -> TokenPrice | None:
    """Return the price of `settings.model`, whose catalogue entry is `model_info`, or None if unknown."""
    model = settings.model or ""
    # A local Ollama server forwards the models with a `cloud` tag to a paid service.
    default_rate = 0.0 if is_loopback and not re.search(r":(.*-)?cloud$", model) else None

    def resolve_rate(configured_rate: float | None, *catalogue_keys: str) -> float | None:
        if configured_rate is not None:
            return configured_rate
        # The catalogue has 0 for routers, self-hosted models and models that are billed by time.
        listed_rate = max(model_info.get(key) or 0 for key in catalogue_keys)
        return listed_rate * 1e6 if listed_rate > 0 else default_rate

    input_rate = resolve_rate(settings.input_usd_per_million, "input_cost_per_token")
    output_rate = resolve_rate(
        settings.output_usd_per_million, "output_cost_per_token", "output_cost_per_reasoning_token"
    )
    if input_rate is None or output_rate is None:
        return None
    request_usd = model_info.get("input_cost_per_request") or 0.0
    if re.search(r"search|sonar", model):  # these search the web in every request
        request_usd += max((model_info.get("search_context_cost_per_query") or {}).values(), default=0.0)
    return TokenPrice(input_rate, output_rate, request_usd)
