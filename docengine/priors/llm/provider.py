"""Access to litellm: its import, and the provider and catalogue entry of a model name."""

import logging
import os
from collections.abc import Mapping
from functools import cache
from types import ModuleType
from typing import Any
from urllib.request import getproxies_environment

from docengine.errors import UserError


@cache
def import_litellm() -> ModuleType:
    """Import litellm with its downloads, telemetry and logging disabled."""
    # By default, litellm downloads these tables from GitHub and tokenizers from Hugging Face.
    os.environ["LITELLM_LOCAL_MODEL_COST_MAP"] = "True"
    os.environ["LITELLM_LOCAL_ANTHROPIC_BETA_HEADERS"] = "True"
    if (proxies := getproxies_environment()) and proxies.get("no") != "*":
        # Otherwise HTTP_PROXY would receive the prompts and the key of a server on this machine.
        os.environ["no_proxy"] = f"{proxies.get('no', '')},localhost,127.0.0.1,0.0.0.0,::1".lstrip(",")
    import litellm

    litellm.disable_hf_tokenizer_download = True
    litellm.telemetry = False
    litellm.suppress_debug_info = True
    logging.getLogger("LiteLLM").disabled = True
    litellm.client_session = get_http_handler().client  # used by the providers behind OpenAI's SDK
    return litellm


@cache
def get_http_handler() -> Any:
    """Return an HTTP client that follows no redirect, which would forward headers such as `x-api-key`."""
    from litellm.llms.custom_httpx.http_handler import HTTPHandler

    return HTTPHandler(follow_redirects=False)


def resolve_provider(model: str, api_base: str | None) -> tuple[str, str]:
    """Return the name of the provider of `model`, and the provider's name for the model."""
    litellm = import_litellm()
    try:
        name, provider, *_ = litellm.get_llm_provider(model)
    except litellm.BadRequestError:
        if api_base:
            return "openai", model
        raise UserError(
            f"No provider is known for the model {model}. Write `llm.model` as PROVIDER/MODEL, "
            "such as openai/gpt-4o-mini, or set `llm.api_base` to an OpenAI-compatible server."
        ) from None
    return provider, name


def get_model_info(provider: str, name: str) -> Mapping[str, Any]:
    """Return the model's entry in litellm's catalogue, which is empty for an unlisted model."""
    # Read the table directly, because litellm's lookup function queries some providers over the network.
    table = import_litellm().model_cost
    model_info = table.get(f"{provider}/{name}") or table.get(name) or {}
    return model_info if provider in model_info.get("litellm_provider", "") else {}
