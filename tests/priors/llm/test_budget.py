"""Prices, and the enforcement of `llm.max_usd`."""

import signal
import subprocess
import sys
import threading
from pathlib import Path

import pytest

from docengine.errors import UserError
from docengine.priors.llm.cache import get_total_cost_usd
from tests.priors.llm.pages import (
    CLASSES,
    PAGES,
    PRICE_OPTIONS,
    VALID_RESPONSE,
    build_prose_page,
    build_sequence_script,
    get_outcomes,
)
from tests.support.llm_server import ScriptedResponse


def compute_max_bill_usd(requests):
    """Return the bill at `PRICE_OPTIONS` for one token per byte, and responses that reach the limit."""
    return sum(len(request.prompt.encode()) / 1000 + request.max_tokens / 500 for request in requests)


@pytest.mark.parametrize("uses_max_tokens", [False, True])
def test_budget_holds_over_concurrent_requests_and_reruns(server, create_client, tmp_path, uses_max_tokens):
    def script(prompt):
        usage = (len(prompt.encode()), server.requests[0].max_tokens) if uses_max_tokens else (200, 10)
        return ScriptedResponse(VALID_RESPONSE, usage=usage)

    def query_pages(pages, **settings):
        return get_outcomes(create_client(**PRICE_OPTIONS, **settings).query_pages(pages, CLASSES))

    server.script = script
    first_outcomes = query_pages(PAGES)
    billed_count = len(server.requests)
    assert first_outcomes == ["ok"] * billed_count + ["over-budget"] * (len(PAGES) - billed_count)
    assert 5 - 1.2 < get_total_cost_usd(tmp_path) <= 5  # a request reserves under $1.20
    assert query_pages(PAGES[::-1]) == first_outcomes[::-1]
    assert len(server.requests) == billed_count
    assert set(query_pages(PAGES, max_usd=100)) == {"ok"}
    assert len(server.requests) == len(PAGES)


@pytest.mark.parametrize(
    ("model", "api_base", "environment"),
    [
        ("azure/my-deployment", "https://resource.invalid", {}),
        ("openai/deepseek-chat", "https://llm.invalid/v1", {}),
        ("local", "http://localhost.invalid/v1", {}),
        ("local", "http://192.0.2.1:8000/v1", {}),
        ("ollama/llama3", "http://gpu.invalid:11434", {}),
        ("ollama/qwen3:8b", None, {"OLLAMA_API_BASE": "https://llm.invalid"}),
        ("ollama/gpt-oss:120b-cloud", None, {}),
        ("openai/unlisted", None, {}),
        ("openrouter/openrouter/auto", None, {}),
    ],
)
def test_model_off_this_machine_needs_a_price(create_client, monkeypatch, model, api_base, environment):
    for name, value in environment.items():
        monkeypatch.setenv(name, value)
    client = create_client(model=model, api_base=api_base, max_usd=0)
    assert client.estimate_cost(PAGES[:1], CLASSES).cost_usd is None
    with pytest.raises(UserError, match=r"llm\.input_usd_per_million.*llm\.output_usd_per_million"):
        client.query_pages(PAGES[:1], CLASSES)
    client = create_client(model=model, api_base=api_base, max_usd=0, **PRICE_OPTIONS)
    assert get_outcomes(client.query_pages(PAGES[:1], CLASSES)) == ["over-budget"]


@pytest.mark.parametrize(
    ("settings", "expected_usd"), [(PRICE_OPTIONS, 1.2), ({"model": "gpt-4o-mini"}, 0.00021)]
)
def test_cost_follows_the_configured_or_listed_price(server, create_client, settings, expected_usd):
    server.script = lambda prompt: ScriptedResponse(VALID_RESPONSE, usage=(1000, 100))
    [answer] = create_client(**settings).query_pages(PAGES[:1], CLASSES)
    assert answer.calls[0].cost_usd == pytest.approx(expected_usd)


def test_paid_model_without_an_output_limit_is_refused(server, create_client):
    with pytest.raises(UserError, match=r"llm\.max_usd"):
        create_client(model="v0/model", **PRICE_OPTIONS).query_pages(PAGES, CLASSES)
    assert not server.requests


@pytest.mark.parametrize("model", ["local", "anthropic/model"])
@pytest.mark.parametrize(
    "response",
    [None, ScriptedResponse(disconnects=True), ScriptedResponse(status=504), ScriptedResponse(body="<html>")],
    ids=["timeout", "disconnect", "gateway-timeout", "unreadable"],
)
def test_attempt_of_unknown_cost_is_charged_its_reservation(server, create_client, tmp_path, model, response):
    test_finished = threading.Event()
    server.script = lambda prompt: response or (test_finished.wait() and VALID_RESPONSE)
    try:
        for _ in range(2):
            client = create_client(model=model, timeout=30 if response else 0.2, max_usd=3, **PRICE_OPTIONS)
            assert set(get_outcomes(client.query_pages(PAGES, CLASSES))) == {"over-budget"}
    finally:
        test_finished.set()
    assert 0 < compute_max_bill_usd(server.requests) <= get_total_cost_usd(tmp_path) <= 3


@pytest.mark.parametrize(
    ("status", "expected_outcomes"), [(429, ["ok"]), (503, ["ok"]), (502, ["retried", "ok"])]
)
def test_calls_add_up_to_the_total_and_refusals_are_free(
    server, create_client, tmp_path, status, expected_outcomes
):
    server.script = build_sequence_script(ScriptedResponse(status=status), VALID_RESPONSE)
    [answer] = create_client(**PRICE_OPTIONS).query_pages(PAGES[:1], CLASSES)
    assert get_outcomes([answer]) == expected_outcomes
    assert get_total_cost_usd(tmp_path) == pytest.approx(sum(call.cost_usd for call in answer.calls))


def test_response_without_usage_is_charged_its_reservation(server, create_client, tmp_path):
    server.script = lambda prompt: ScriptedResponse(VALID_RESPONSE, usage=(0, 0))
    create_client(**PRICE_OPTIONS).query_pages(PAGES[:1], CLASSES)
    assert get_total_cost_usd(tmp_path) >= compute_max_bill_usd(server.requests)


def test_budget_holds_if_the_server_ignores_the_output_limit(server, create_client, tmp_path):
    server.script = lambda prompt: ScriptedResponse(VALID_RESPONSE, usage=(200, 1400))  # $3
    for _ in range(2):
        create_client(max_usd=20, **PRICE_OPTIONS).query_pages(PAGES, CLASSES)
    assert 10 < get_total_cost_usd(tmp_path) == 3 * len(server.requests) <= 20


QUERY_SCRIPT = """
import pathlib, signal, sys
from docengine.config.settings import LlmSettings
from docengine.priors.llm.cache import get_total_cost_usd
from docengine.priors.llm.client import LlmClient
from tests.priors.llm.pages import CLASSES, PRICE_OPTIONS, build_prose_page
signal.signal(signal.SIGINT, signal.default_int_handler)
cache_directory = pathlib.Path(sys.argv[2])
get_total_cost_usd(cache_directory)
assert "litellm" not in sys.modules
client = LlmClient(LlmSettings(model="local", api_base=sys.argv[1], **PRICE_OPTIONS), cache_directory)
client.query_pages([build_prose_page(3), build_prose_page(4)], CLASSES)
"""


@pytest.mark.slow
@pytest.mark.parametrize("signal_number", [signal.SIGINT, signal.SIGKILL])
def test_killed_run_keeps_its_responses_and_its_reservations(server, create_client, tmp_path, signal_number):
    request_blocked, test_finished = threading.Event(), threading.Event()

    def script(prompt):
        if len(server.requests) == 2:
            request_blocked.set()
            test_finished.wait()
        return VALID_RESPONSE

    server.script = script
    process = subprocess.Popen(
        [sys.executable, "-c", QUERY_SCRIPT, server.url, tmp_path], cwd=Path(__file__).parents[3]
    )
    try:
        assert request_blocked.wait(120)
        process.send_signal(signal_number)
        assert process.wait(30) == -signal_number
    finally:
        test_finished.set()
        process.kill()
    assert get_total_cost_usd(tmp_path) > compute_max_bill_usd(server.requests[1:])
    client = create_client(max_usd=2, **PRICE_OPTIONS)
    answers = client.query_pages([build_prose_page(3), build_prose_page(4)], CLASSES)
    assert get_outcomes(answers) == ["ok", "over-budget"]
