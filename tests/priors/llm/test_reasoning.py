"""Reasoning models, and the parameters that each model accepts."""

import json

import pytest

from docengine.config.settings_file import apply_setting_changes, parse_assignment, parse_settings
from docengine.errors import UserError
from tests.priors.llm.pages import (
    CLASSES,
    PAGES,
    PRICE_OPTIONS,
    VALID_RESPONSE,
    build_prose_page,
    get_outcomes,
)
from tests.support.llm_server import ScriptedResponse, build_line_labelling_script


def build_reasoning_script(server, reasoning_tokens, truncated_text=""):
    def script(prompt):
        limit = server.requests[-1].max_tokens
        if limit < reasoning_tokens + 10:
            return ScriptedResponse(truncated_text, finish_reason="length", usage=(200, limit))
        return ScriptedResponse(VALID_RESPONSE, usage=(200, reasoning_tokens + 10))

    return script


@pytest.mark.parametrize(
    ("model", "reasoning_tokens", "truncated_text", "expected_retry_count"),
    [
        ("ollama/qwen3:8b", 3000, "", 0),
        ("openai/gpt-oss-20b", 3000, "", 0),
        ("ollama/custom", 3000, "<think>The first", 1),
        ("ollama_chat/custom", 9000, "", 2),
        ("hosted_vllm/custom", 3000, 'Perhaps [["picture",50,"1"]], but', 1),
        ("local", 135, '[["picture",50,"1"],["te', 1),
    ],
)
def test_reasoning_model_gets_the_tokens_that_it_needs(
    server, create_client, model, reasoning_tokens, truncated_text, expected_retry_count
):
    server.script = build_reasoning_script(server, reasoning_tokens, truncated_text)
    answers = create_client(model=model, concurrency=1).query_pages(PAGES[:3], CLASSES)
    assert [answer.regions.labels.tolist() for answer in answers] == [[0]] * 3
    assert len(server.requests) == 3 + expected_retry_count
    assert "temperature" not in json.dumps(server.requests[-1].body)


def test_allowance_shrinks_to_fit_the_context(server, create_client):
    too_long = ScriptedResponse("This model's maximum context length is 4096 tokens", 400)
    server.script = lambda prompt: too_long if server.requests[-1].max_tokens > 3000 else VALID_RESPONSE
    assert get_outcomes(create_client(model="qwen3").query_pages([build_prose_page(20)], CLASSES)) == ["ok"]


def test_max_tokens_and_parameters_are_sent_and_repeat_no_answer(server, create_client):
    server.script = build_reasoning_script(server, 20000)
    assert get_outcomes(create_client().query_pages(PAGES[:1], CLASSES)) == ["failed"]
    parameters = {"temperature": 0.6, "chat_template_kwargs": {"enable_thinking": True}}
    client = create_client(max_tokens=30000, parameters=parameters)
    assert get_outcomes(client.query_pages(PAGES[:1], CLASSES)) == ["ok"]
    assert server.requests[-1].body.items() >= (parameters | {"max_tokens": 30000}).items()
    assert create_client().estimate_cost(PAGES[:1], CLASSES).request_count == 0


def test_reasoning_effort_reaches_an_unlisted_model(server, create_client):
    create_client(parameters={"reasoning_effort": "low"}).query_pages(PAGES[:1], CLASSES)
    assert server.requests[0].body["reasoning_effort"] == "low"


def test_estimate_includes_reasoning_tokens(create_client):
    assert create_client(model="qwen3", **PRICE_OPTIONS).estimate_cost(PAGES[:1], CLASSES).cost_usd > 8


@pytest.mark.parametrize(
    "parameters",
    [
        "{n = 5}",
        "{extra_body = {max_tokens = 9}}",
        '{api_key = "hidden"}',
        '{extra_headers = {a = "hidden"}}',
    ],
)
def test_parameter_that_is_a_secret_or_changes_the_cost_is_rejected(parameters):
    text = apply_setting_changes("", dict([parse_assignment(f"llm.parameters={parameters}")]))
    with pytest.raises(UserError, match=r"llm\.parameters") as error_info:
        parse_settings(text)
    assert "hidden" not in str(error_info.value)


def test_litellm_option_is_rejected_as_a_parameter(create_client):
    with pytest.raises(UserError, match="custom_llm_provider"):
        create_client(parameters={"custom_llm_provider": "groq"}).query_pages(PAGES, CLASSES)


@pytest.mark.parametrize("model", ["gemini/gemini-3-flash-preview", "gemini/gemini-3-unlisted"])
def test_gemini_3_keeps_its_default_temperature(server, create_client, model):
    create_client(model=model).query_pages(PAGES[:1], CLASSES)
    assert server.requests[0].body["generationConfig"].get("temperature", 1) == 1
    assert server.requests[0].max_tokens > 4000


@pytest.mark.parametrize(
    ("model", "rejected_names", "expected_rejection_count"),
    [
        ("azure/my-deployment", ["max_tokens", "temperature"], 0),
        ("openai/gateway-alias", ["max_tokens", "temperature"], 2),
        ("azure/old-api-version", ["max_completion_tokens"], 1),
    ],
)
def test_model_gets_parameters_that_it_accepts(
    server, create_client, model, rejected_names, expected_rejection_count
):
    messages = {
        "max_tokens": "Unsupported parameter: 'max_tokens'. Use 'max_completion_tokens' instead.",
        "temperature": "Unsupported value: 'temperature' does not support 0 with this model.",
        "max_completion_tokens": "Unrecognized request argument supplied: max_completion_tokens",
    }

    def script(prompt):
        names = [name for name in rejected_names if name in server.requests[-1].body]
        return ScriptedResponse(messages[names[0]], 400) if names else VALID_RESPONSE

    server.script = script
    answers = create_client(model=model, concurrency=1).query_pages(PAGES[:2], CLASSES)
    assert get_outcomes(answers) == ["ok", "ok"]
    assert len(server.requests) == 2 + expected_rejection_count


@pytest.mark.parametrize("model", ["ollama/custom", "ollama_chat/qwen3:8b"])
def test_ollama_context_is_constant_and_holds_the_prompt_and_the_response(server, create_client, model):
    create_client(model=model).query_pages([build_prose_page(3), build_prose_page(120)], CLASSES)
    [context_size] = {request.body["options"]["num_ctx"] for request in server.requests}
    assert context_size >= len(server.requests[-1].prompt.encode()) + server.requests[-1].max_tokens


@pytest.mark.parametrize(
    ("settings", "context_size"),
    [({"model": "openai/custom"}, 2048), ({"model": "ollama/x", "parameters": {"num_ctx": 1500}}, 1500)],
)
def test_prompt_that_the_server_truncates_is_split(server, create_client, settings, context_size):
    def script(prompt):
        if len(prompt) > 4000:
            return ScriptedResponse(VALID_RESPONSE, usage=(context_size, 10))
        return build_line_labelling_script("text")(prompt)

    server.script = script
    [answer] = create_client(**settings).query_pages([build_prose_page(100)], CLASSES)
    assert len(answer.regions) == 100
