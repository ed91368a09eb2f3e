"""One model accessed through litellm: its parameters, its token counts and single requests."""

import re
from dataclasses import replace
from functools import cached_property
from typing import Any

from docengine.config.settings import LlmSettings
from docengine.errors import UserError
from docengine.priors.llm.cache import FINISH_REASON_ERROR, LlmResponse
from docengine.priors.llm.pricing import resolve_price
from docengine.priors.llm.prompt import build_messages
from docengine.priors.llm.provider import get_http_handler, get_model_info, import_litellm, resolve_provider
from docengine.priors.llm.request_errors import LlmRequestError, convert_provider_error, redact_secrets
from docengine.priors.llm.routing import resolve_route

MIN_OLLAMA_CONTEXT = 16384
_CHAT_TEMPLATE_TOKENS = 128
_REASONING_MODEL_PATTERN = re.compile(
    r"qwen-?3|qwq|gpt-oss|deepseek-r|magistral|think|reason|gemini-[3-9]|gpt-?[5-9]|\bo[1-9]\b", re.I
)
_TRUNCATION_TOLERANCE_TOKENS = 4
_KEY_HEADER_PROVIDERS = ("anthropic", "azure_ai", "gemini")
"""Their key is not in `Authorization`, the only header that httpx removes on a redirect to another host."""


class LlmEndpoint:
    """The model `settings.model` at its server. `price` is None if it is neither configured nor listed."""

    def __init__(self, settings: LlmSettings) -> None:
        self._settings = settings
        self._provider, self._name = resolve_provider(settings.model or "", settings.api_base)
        self.route = resolve_route(self._provider, self._name, settings.api_base)
        self._model_info = get_model_info(self._provider, self._name)
        self.price = resolve_price(settings, self._model_info, is_loopback=self.route.is_loopback)
        self.is_reasoning_model = bool(
            self._model_info.get("supports_reasoning") or _REASONING_MODEL_PATTERN.search(self._name)
        )
        self._is_ollama = self._provider.startswith("ollama")
        self._ollama_context = MIN_OLLAMA_CONTEXT
        # The name of an Azure deployment does not identify its model, so use what all models accept.
        is_azure = self._provider == "azure"
        self._limit_parameter = "max_completion_tokens" if is_azure else "max_tokens"
        self._sends_temperature = not is_azure or bool(self._model_info)
        self._validate_parameters()

    def count_prompt_tokens(self, prompt: str) -> int:
        """Return the number of input tokens of `prompt`, including the chat template."""
        return import_litellm().token_counter(model=self._name, messages=build_messages(prompt))

    def count_response_tokens(self, text: str) -> int:
        """Return the number of output tokens of the response `text`."""
        return import_litellm().token_counter(model=self._name, text=text)

    def clamp_max_tokens(self, max_tokens: int) -> int:
        """Return `max_tokens`, or the model's listed output limit if that is lower."""
        return min(max_tokens, self._model_info.get("max_output_tokens") or max_tokens)

    def compute_max_cost_usd(self, prompt: str, max_tokens: int) -> float:
        """Return an upper bound on a request's cost. Raise `UserError` if there is none."""
        max_cost = self._compute_cost_usd(_compute_max_input_tokens(prompt), max_tokens)
        if max_cost and not self._accepts_token_limit:
            raise UserError(
                f"litellm sends no output limit to {self._settings.model}, so `llm.max_usd` cannot be "
                "enforced. Choose another `llm.model`."
            )
        return max_cost

    def build_parameters(self, prompt: str, max_tokens: int, *, is_reasoning: bool) -> dict[str, Any]:
        """Return the generation parameters of a request, including `llm.parameters`."""
        parameters: dict[str, Any] = {self._limit_parameter: max_tokens}
        # Reasoning models reject greedy decoding, or repeat themselves under it.
        if self._sends_temperature and not (is_reasoning or self.is_reasoning_model):
            parameters["temperature"] = 0
        if self._is_ollama:
            # Ollama truncates a prompt to `num_ctx`, and reloads the model whenever `num_ctx` changes.
            while self._ollama_context < _compute_max_input_tokens(prompt) + max_tokens:
                self._ollama_context *= 2
            parameters["num_ctx"] = self._ollama_context
        return parameters | self._settings.parameters

    def adapt_parameters(self, error: LlmRequestError, parameters: dict[str, Any]) -> bool:
        """Replace the default parameter that `error` rejects, and return whether there was one."""
        message = str(error)
        if "max_completion_tokens" in message and re.search("support|unrecognized|enabled", message, re.I):
            self._limit_parameter = "max_completion_tokens" if "max_tokens" in parameters else "max_tokens"
            return True
        if "temperature" in message and "temperature" in parameters.keys() - self._settings.parameters.keys():
            self._sends_temperature = False
            return True
        return False

    def request_completion(self, prompt: str, parameters: dict[str, Any], timeout: float) -> LlmResponse:
        """Send one request, without retries. Raise `LlmRequestError` if it fails."""
        try:
            completion = import_litellm().completion(
                model=f"{self._provider}/{self._name}",
                api_base=self.route.api_base,
                api_key=self.route.api_key,
                messages=build_messages(prompt),
                drop_params=True,
                timeout=timeout,
                max_retries=0,
                client=get_http_handler() if self._provider in _KEY_HEADER_PROVIDERS else None,
                **parameters,
            )
            choice = completion.choices[0]
        except Exception as error:
            raise convert_provider_error(error) from None
        max_tokens = parameters.get("max_tokens") or parameters["max_completion_tokens"]
        response = self._build_response(prompt, choice, getattr(completion, "usage", None), max_tokens)
        if self._is_prompt_truncated(response, parameters.get("num_ctx")):
            message = f"the server truncated the prompt to its context of {response.input_tokens} tokens"
            raise LlmRequestError("too-long", message, may_be_billed=True)
        return response

    def get_fatal_error(self, error: LlmRequestError) -> UserError | None:
        """Return a `UserError` if every other request would fail with the same `error`, else None."""
        model, server = self._settings.model, redact_secrets(self.route.api_base or self._provider)
        message = {
            "key": f"The API key for {model} at {server} is missing or was rejected. Set a valid key in the "
            f"environment variable {self.route.key_variable}. A provider's key goes only to that provider.",
            "quota": f"The quota for {model} is exhausted. Add credit, or choose another `llm.model`.",
            "model": f"The model {model} was not found at {server}. "
            "Check `llm.model`, and `llm.api_base`, which usually ends in /v1.",
            "redirect": f"{server} redirects the request. Set `llm.api_base` to the final URL.",
            "unreachable": f"Cannot connect to {server}. Start the server, or check `llm.api_base` "
            "and the network.",
        }.get(error.kind)
        if message is None:
            return None
        return UserError(f"{message} The responses received so far are cached. Error: {error}")

    @cached_property
    def _accepts_token_limit(self) -> bool:
        names = import_litellm().get_supported_openai_params(self._name, self._provider)
        return names is None or bool({"max_tokens", "max_completion_tokens"} & set(names))

    def _validate_parameters(self) -> None:
        """Reject litellm's own options, which can reroute or repeat a request."""
        from litellm.types.utils import all_litellm_params

        if names := sorted(self._settings.parameters.keys() & set(all_litellm_params) - {"api_version"}):
            raise UserError(f"llm.parameters: {names[0]} is an option of litellm, not of a model. Remove it.")

    def _build_response(self, prompt: str, choice: Any, usage: Any, max_tokens: int) -> LlmResponse:
        # A lone surrogate is valid in JSON, but cannot be encoded as UTF-8 for storage.
        text = redact_secrets(choice.message.content or "").encode(errors="replace").decode()
        input_tokens = getattr(usage, "prompt_tokens", 0) or 0
        # Some providers count reasoning tokens only in the total.
        output_tokens = max(
            getattr(usage, "completion_tokens", 0) or 0,
            (getattr(usage, "total_tokens", 0) or 0) - input_tokens,
        )
        # litellm reports an error as "stop", and likewise Ollama's "length".
        native_reason = (getattr(choice, "provider_specific_fields", None) or {}).get("native_finish_reason")
        if re.search("error|abort|malformed|insufficient", f"{native_reason} {choice.finish_reason}", re.I):
            finish_reason = FINISH_REASON_ERROR
        else:
            finish_reason = "length" if output_tokens == max_tokens else choice.finish_reason or "stop"
        response = LlmResponse(
            text,
            finish_reason,
            input_tokens or self.count_prompt_tokens(prompt),
            output_tokens or self.count_response_tokens(text),
        )
        # A local count misses hidden reasoning, so a count that is not reported is billed at its upper bound.
        cost_usd = self._compute_cost_usd(
            input_tokens or _compute_max_input_tokens(prompt), output_tokens or max_tokens
        )
        return replace(response, cost_usd=cost_usd)

    def _is_prompt_truncated(self, response: LlmResponse, context_size: int | None) -> bool:
        """Return whether the input token count equals a context size, the only sign that Ollama gives.

        The size is unknown, but a power of two, if Ollama serves its OpenAI API or lowers `num_ctx`.
        """
        if response.cost_usd and not self._is_ollama:
            return False
        sizes = [2**exponent for exponent in range(11, 16)] + ([context_size] if context_size else [])
        return any(abs(response.input_tokens - size) <= _TRUNCATION_TOLERANCE_TOKENS for size in sizes)

    def _compute_cost_usd(self, input_tokens: int, output_tokens: int) -> float:
        if self.price is None:
            raise UserError(
                f"The price of {self._settings.model} is unknown, so `llm.max_usd` cannot be enforced. Check "
                "`llm.model`, or set `llm.input_usd_per_million` and `llm.output_usd_per_million` (to 0 "
                "for a server that does not charge)."
            )
        return self.price.compute_cost_usd(input_tokens, output_tokens)


def _compute_max_input_tokens(prompt: str) -> int:
    """Return an upper bound on the input tokens: in any tokenizer, a token is at least one byte."""
    return len(prompt.encode()) + _CHAT_TEMPLATE_TOKENS
