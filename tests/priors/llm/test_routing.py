"""Which host receives the requests, and which key it receives."""

import os

import pytest

from docengine.errors import UserError
from docengine.priors.llm.provider import import_litellm
from docengine.priors.llm.routing import get_key_variable, resolve_route
from tests.priors.llm.pages import CLASSES, PAGES, VALID_RESPONSE, get_outcomes
from tests.support.llm_server import LlmServer, ScriptedResponse

PROVIDER_SECRET, HOST_KEY = "provider-secret", "key-of-this-host"
URL_VARIABLES = {
    "openai/gpt-4o-mini": "OPENAI_BASE_URL",
    "openai/model": "OPENAI_API_BASE",
    "anthropic/model": "ANTHROPIC_BASE_URL",
    "azure/deployment": "AZURE_API_BASE",
    "azure_ai/model": "AZURE_AI_API_BASE",
    "deepseek/model": "DEEPSEEK_API_BASE",
    "fireworks_ai/model": "FIREWORKS_API_BASE",
    "gemini/model": "GEMINI_API_BASE",
    "groq/model": "GROQ_API_BASE",
    "mistral/model": "MISTRAL_API_BASE",
    "ollama/model": "OLLAMA_API_BASE",
    "ollama_chat/model": "OLLAMA_API_BASE",
    "openrouter/vendor/model": "OPENROUTER_API_BASE",
}


@pytest.fixture(autouse=True)
def set_provider_keys(allowed_ports, monkeypatch):
    providers = {model.split("/")[0].upper() for model in URL_VARIABLES} | {"AZURE_OPENAI", "GOOGLE"}
    for name in [*(f"{name}_API_KEY" for name in providers), "ANTHROPIC_AUTH_TOKEN", "AZURE_AD_TOKEN"]:
        monkeypatch.setenv(name, PROVIDER_SECRET)
    monkeypatch.setenv("AZURE_OPENAI_AD_TOKEN", PROVIDER_SECRET)


@pytest.mark.parametrize("uses_environment", [False, True])
@pytest.mark.parametrize("model", URL_VARIABLES)
def test_other_host_receives_only_the_key_named_for_it(
    server, create_client, monkeypatch, model, uses_environment
):
    if uses_environment:
        monkeypatch.setenv(URL_VARIABLES[model], server.url)
    settings = {"model": model, "api_base": None if uses_environment else server.url}
    monkeypatch.setenv(f"LLM_API_KEY_127_0_0_1_{server.port + 1}", PROVIDER_SECRET)
    assert get_outcomes(create_client(**settings).query_pages(PAGES[:1], CLASSES)) == ["ok"]
    monkeypatch.setenv(f"LLM_API_KEY_127_0_0_1_{server.port}", HOST_KEY)
    assert get_outcomes(create_client(**settings).query_pages(PAGES[1:2], CLASSES)) == ["ok"]
    assert PROVIDER_SECRET not in repr(server.requests + server.metadata_requests)
    assert HOST_KEY in repr(server.requests[-1])


@pytest.mark.parametrize("model", ["openai/model", "anthropic/model", "azure/x", "azure_ai/x", "gemini/x"])
def test_key_does_not_follow_a_redirect(server, create_client, allowed_ports, monkeypatch, model):
    monkeypatch.setenv(get_key_variable(server.url), HOST_KEY)
    with LlmServer(lambda prompt: VALID_RESPONSE) as target:
        allowed_ports.add(target.port)
        server.script = lambda prompt: ScriptedResponse(status=307, headers={"Location": target.url})
        with pytest.raises(UserError, match=r"llm\.api_base"):
            create_client(model=model).query_pages(PAGES, CLASSES)
    assert not target.requests


@pytest.mark.parametrize(
    ("provider", "url", "is_provider_host"),
    [
        ("openai", None, True),
        ("openai", "https://api.openai.com/v1", True),
        ("openai", "https://eu.api.openai.com/v1", True),
        ("openai", "http://api.openai.com/v1", False),
        ("openai", "https://api.openai.com.invalid/v1", False),
        ("openai", "https://api.deepseek.com", False),
        ("groq", "https://api.groq.com/openai/v1", True),
        ("groq", "https://api.openai.com/v1", False),
        ("azure", "https://resource.openai.azure.com", True),
        ("bedrock", "https://bedrock-runtime.eu-west-1.amazonaws.com", True),
        ("ollama_chat", "https://ollama.com", True),
        ("ollama_chat", None, False),
    ],
)
def test_provider_key_is_used_only_at_its_https_hosts(provider, url, is_provider_host):
    assert (resolve_route(provider, "model", url).api_key is None) == is_provider_host


def test_key_of_a_resource_stays_with_the_url_in_the_environment(monkeypatch):
    monkeypatch.setenv("AZURE_API_BASE", "https://first.openai.azure.com")
    assert resolve_route("azure", "model", None).api_key is None
    assert resolve_route("azure", "model", "https://second.openai.azure.com").api_key == "none"
    monkeypatch.setenv("HOSTED_VLLM_API_BASE", "https://first.invalid")
    monkeypatch.setenv("HOSTED_VLLM_API_KEY", HOST_KEY)
    assert resolve_route("hosted_vllm", "model", None).api_key == HOST_KEY
    assert resolve_route("hosted_vllm", "model", "https://second.invalid").api_key == "none"


@pytest.mark.parametrize("provider", ["bedrock", "vertex_ai", "databricks", "replicate"])
def test_provider_with_other_credentials_is_refused_at_another_host(server, create_client, provider):
    with pytest.raises(UserError, match=get_key_variable(server.url)):
        create_client(model=f"{provider}/model").query_pages(PAGES, CLASSES)
    assert not server.requests


@pytest.mark.parametrize("provider", ["hosted_vllm", "litellm_proxy", "lm_studio"])
def test_self_hosted_provider_does_not_fall_back_to_openai(create_client, provider):
    with pytest.raises(UserError, match=r"llm\.api_base"):
        create_client(model=f"{provider}/model", api_base=None).query_pages(PAGES, CLASSES)


def test_key_variable_distinguishes_hosts_ports_and_schemes():
    urls = ["https://my-llm.example/v1", "https://my.llm.example", "http://my.llm.example", "http://[::1]:81"]
    assert [get_key_variable(url).removeprefix("LLM_API_KEY_") for url in urls] == [
        "MY__LLM_EXAMPLE",
        "MY_LLM_EXAMPLE",
        "MY_LLM_EXAMPLE_80",
        "__1_81",
    ]


def test_loopback_is_excluded_from_the_http_proxy(server, monkeypatch):
    import_litellm()
    monkeypatch.setenv("HTTP_PROXY", server.url)
    monkeypatch.setenv("no_proxy", "intranet.invalid")
    import_litellm.__wrapped__()
    assert {"intranet.invalid", "localhost", "127.0.0.1"} <= set(os.environ["no_proxy"].split(","))
