"""The server that receives the requests, and the API key that it may receive.

litellm sends a provider's credentials to any base URL, from an argument or from the environment. So the URL
is resolved here, and a host that is not the provider's gets an explicit key, which overrides litellm's own.
"""

import ipaddress
import os
import re
from dataclasses import dataclass, field
from urllib.parse import urlsplit

from docengine.errors import UserError
from docengine.priors.llm.provider import import_litellm

_PLACEHOLDER_KEY = "none"
_AZURE_HOSTS = r".+\.(openai|cognitiveservices|ai)\.azure\.(com|us|cn)|.+\.api\.cognitive\.microsoft\.com"
_AWS_HOSTS = (
    r"(vpce-[\w-]+\.)?(bedrock-(runtime|mantle)(-fips)?|runtime\.sagemaker)\.[a-z]{2}(-[a-z]+)+-\d"
    r"\.((vpce\.)?amazonaws\.com|api\.aws)"
)
_PROVIDER_HOSTS = {
    "anthropic": r"api\.anthropic\.com",
    "azure": _AZURE_HOSTS,
    "bedrock": _AWS_HOSTS,
    "cloudflare": r"(api|gateway\.ai)\.cloudflare\.com",
    "cohere": r"api\.cohere\.(com|ai)",
    "dashscope": r"dashscope(-\w+)?\.aliyuncs\.com",
    "databricks": r".+\.(databricks\.com|azuredatabricks\.net)",
    "gemini": r"generativelanguage\.googleapis\.com",
    "heroku": r".+\.inference\.heroku\.com",
    "huggingface": r".+\.huggingface\.(co|cloud)",
    "ollama": r"ollama\.com",
    "openai": r"(\w+\.)?api\.openai\.com",
    "openrouter": r"(\w+\.)?openrouter\.ai",
    "sagemaker": _AWS_HOSTS,
    "snowflake": r".+\.snowflakecomputing\.com",
    "vertex": r"([\w-]+-)?aiplatform(\.\w+\.rep)?\.googleapis\.com",
    "watsonx": r".+\.ml\.cloud\.ibm\.com",
}
"""The hosts of each provider family, in addition to the default host that litellm reports."""
_FAMILY_ALIASES = {
    "aiohttp_openai": "openai",
    "anthropic_google_cloud": "vertex",
    "custom_openai": "openai",
    "text-completion-inception": "inception",
    "text-completion-openai": "openai",
}
_EXTRA_URL_VARIABLES = {
    "anthropic_google_cloud": ("ANTHROPIC_GOOGLE_CLOUD_BASE_URL",),
    "azure_text": ("AZURE_API_BASE",),
    "bedrock": ("AWS_BEDROCK_RUNTIME_ENDPOINT",),
    "bedrock_mantle": (),
    "databricks": ("DATABRICKS_API_BASE", "DATABRICKS_HOST"),
    "huggingface": ("HF_API_BASE",),
    "openai": ("OPENAI_BASE_URL",),
    "vertex": ("VERTEXAI_API_BASE", "VERTEX_API_BASE"),
    "watsonx": ("WATSONX_API_BASE", "WATSONX_URL", "WX_URL", "WML_URL"),
}
"""By provider or family, the variables that litellm reads before PROVIDER_API_BASE and PROVIDER_BASE_URL."""
_SELF_HOSTED_PROVIDERS = ("hosted_vllm", "litellm_proxy", "lm_studio", "openai_like")
"""These have no default host: without a base URL, litellm sends their requests and keys to OpenAI."""
_LOCAL_URLS = {"ollama": "http://localhost:11434", "xinference": "http://127.0.0.1:9997/v1"}
_KEY_ONLY_PROVIDERS = (
    *_SELF_HOSTED_PROVIDERS,
    *("anthropic", "azure", "azure_ai", "cohere", "cohere_chat", "custom_openai", "gemini", "huggingface"),
    *("lemonade", "minimax", "mistral", "ollama", "ollama_chat", "openai", "openrouter", "ovhcloud"),
)
"""These, and the OpenAI-compatible providers, use the given base URL and send only the given key."""
_LOGIN_PROVIDERS = ("chatgpt", "github_copilot")
"""OpenAI-compatible providers that send a stored login token, whatever key is given."""


@dataclass(frozen=True)
class Route:
    """The destination and the credentials of the requests to one model."""

    api_base: str | None
    """None for the provider's default URL."""
    api_key: str | None = field(repr=False)
    """None if litellm may use the provider's credentials."""
    key_variable: str
    """The environment variable that supplies the key, for messages."""

    @property
    def is_loopback(self) -> bool:
        """Whether the server is on this machine."""
        return self.api_base is not None and _is_loopback(self.api_base)


def get_key_variable(url: str) -> str:
    """Return the name of the environment variable that holds the API key of the server at `url`.

    The name omits only HTTPS's port 443, so a key for HTTPS is not sent to the same host over plain HTTP.
    """
    scheme, host, port = _parse_origin(url)
    suffix = "" if (scheme, port) == ("https", 443) else f"_{port}"
    return "LLM_API_KEY_" + re.sub(r"[^A-Z0-9_]", "_", host.upper().replace("-", "__")) + suffix


def resolve_route(provider: str, name: str, api_base: str | None) -> Route:
    """Return the route to the model `name` of `provider`. `api_base` is the value of `llm.api_base`.

    Raise `UserError` if there is no server, or if it would receive credentials that are not its own.
    """
    default_url, environment_url = _find_base_urls(provider, name)
    url = api_base or environment_url or _LOCAL_URLS.get(_get_family(provider))
    provider_variable = f"{provider.upper().removesuffix('_CHAT').replace('-', '_')}_API_KEY"
    if url is None and provider in _SELF_HOSTED_PROVIDERS:
        raise UserError(f"The provider {provider} of `llm.model` has no default server. Set `llm.api_base`.")
    if url is None and not (default_url and _is_loopback(default_url)):
        return Route(None, None, provider_variable)
    url = url or str(default_url)
    host_variable = get_key_variable(url)
    host_key = os.environ.get(host_variable, "").strip()
    matches_environment = environment_url is None or _parse_origin(environment_url) == _parse_origin(url)
    # An Azure key belongs to one resource, which the environment may name.
    if _is_provider_host(provider, url, default_url) and (matches_environment or "azure" not in provider):
        return Route(url, host_key, host_variable) if host_key else Route(url, None, provider_variable)
    if not _sends_only_given_key(provider):
        raise UserError(
            f"The provider {provider} would send its own credentials to {_parse_origin(url)[1]}, which is "
            "not one of its hosts. Remove the base URL from `llm.api_base` and the environment, or write "
            f"`llm.model` as openai/MODEL and put the key of that server in {host_variable}."
        )
    if not host_key and provider in _SELF_HOSTED_PROVIDERS and environment_url and matches_environment:
        return Route(url, os.environ.get(provider_variable) or _PLACEHOLDER_KEY, provider_variable)
    return Route(url, host_key or _PLACEHOLDER_KEY, host_variable)


def _get_family(provider: str) -> str:
    """Return the name that the variants of a provider share: `ollama` for `ollama_chat`."""
    prefix = provider.split("_")[0]
    if provider in _SELF_HOSTED_PROVIDERS:
        return provider
    return _FAMILY_ALIASES.get(provider, prefix if prefix in _PROVIDER_HOSTS else provider)


def _find_base_urls(provider: str, name: str) -> tuple[str | None, str | None]:
    """Return the provider's default base URL, if litellm reports one, and the one in the environment."""
    family = _get_family(provider)
    prefixes = [provider] if family == "azure" else [provider, family]
    variables = [
        *_EXTRA_URL_VARIABLES.get(provider, _EXTRA_URL_VARIABLES.get(family, ())),
        *(f"{prefix.upper()}_{suffix}" for prefix in prefixes for suffix in ("API_BASE", "BASE_URL")),
    ]
    reported_url = import_litellm().get_llm_provider(f"{provider}/{name}")[3]
    # litellm does not say whether it read that URL from a variable, so ask again without the variables.
    url_variables = [key for key in os.environ if re.search(r"_(BASE|URL|ENDPOINT|HOST)$", key)]
    removed_values = {key: os.environ.pop(key) for key in url_variables}
    try:
        default_url = import_litellm().get_llm_provider(f"{provider}/{name}")[3]
    finally:
        os.environ.update(removed_values)
    if reported_url != default_url:
        return default_url, reported_url
    return default_url, next(filter(None, map(os.environ.get, variables)), None)


def _is_provider_host(provider: str, url: str, default_url: str | None) -> bool:
    scheme, host, port = origin = _parse_origin(url)
    pattern = _PROVIDER_HOSTS.get(_get_family(provider))
    return (scheme, port) == ("https", 443) and bool(
        (pattern and re.fullmatch(pattern, host)) or (default_url and _parse_origin(default_url) == origin)
    )


def _sends_only_given_key(provider: str) -> bool:
    litellm = import_litellm()
    from litellm.llms.openai_like.json_loader import JSONProviderRegistry

    is_compatible = provider in litellm.openai_compatible_providers or JSONProviderRegistry.exists(provider)
    has_cloud_identity = _get_family(provider) in ("bedrock", "sagemaker", "vertex")
    return provider in _KEY_ONLY_PROVIDERS or (
        is_compatible and provider not in _LOGIN_PROVIDERS and not has_cloud_identity
    )


def _parse_origin(url: str) -> tuple[str, str, int]:
    """Return the scheme, the host and the port of `url`."""
    try:
        parts = urlsplit(url)
        if parts.scheme in ("http", "https") and parts.hostname and "\\" not in parts.netloc:
            return parts.scheme, parts.hostname, parts.port or (443 if parts.scheme == "https" else 80)
    except ValueError:
        pass
    raise UserError(
        "The base URL of `llm.model`, from `llm.api_base` or from the provider's environment variable, is "
        "invalid. Use an HTTP or HTTPS URL, such as http://localhost:8000/v1."
    )


def _is_loopback(url: str) -> bool:
    host = _parse_origin(url)[1]
    try:
        address = ipaddress.ip_address(host)
    except ValueError:
        return host == "localhost"
    return address.is_loopback or address.is_unspecified  # servers print 0.0.0.0 as their address
