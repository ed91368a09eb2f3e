"""Responses that are not cached, or that are requested again."""

import sqlite3
from contextlib import closing

import pytest

from docengine.errors import UserError
from docengine.files import compute_digest
from docengine.priors.llm.cache import get_total_cost_usd
from docengine.priors.llm.cache_policy import MAX_INVALID_RESPONSES
from docengine.priors.llm.prompt import LlmRequest
from tests.priors.llm.pages import (
    CLASSES,
    PAGES,
    PRICE_OPTIONS,
    VALID_RESPONSE,
    build_prose_page,
    get_outcomes,
)
from tests.support.llm_server import ScriptedResponse

TRUNCATED_RESPONSE = '[["text",90,"1"],["te'


def write_released_cache(directory, api_base, page, text, finish_reason):
    """Write a cache in the format of 0.2.0, with one response that cost $0.25."""
    messages = [{"role": "user", "content": LlmRequest.from_content(page, CLASSES).prompt}]
    with closing(sqlite3.connect(directory / "replies.sqlite")) as database, database:
        database.execute(
            "create table replies (key text primary key, text text, finish text, input_tokens integer,"
            " output_tokens integer, cost_usd real)"
        )
        values = [compute_digest(["local", api_base, messages]), text, finish_reason]
        database.execute("insert into replies values (?, ?, ?, 200, 9, 0.25)", values)


@pytest.mark.parametrize(
    "response",
    [
        ScriptedResponse(" \n", usage=(200, 1)),
        ScriptedResponse("<think>Hm.</think>"),
        ScriptedResponse("", finish_reason="length", usage=(200, 100)),
        ScriptedResponse(TRUNCATED_RESPONSE, finish_reason="error"),
        ScriptedResponse(TRUNCATED_RESPONSE, finish_reason="content_filter"),
    ],
)
def test_response_without_an_answer_is_charged_not_cached_and_stops_the_run(
    server, create_client, tmp_path, response
):
    server.script = lambda prompt: response
    with pytest.raises(UserError, match="consecutive"):
        create_client(max_usd=1000, **PRICE_OPTIONS).query_pages(PAGES, CLASSES)
    assert len(server.requests) <= 12
    assert get_total_cost_usd(tmp_path) > 0.1 * len(server.requests)
    server.script = lambda prompt: VALID_RESPONSE
    assert get_outcomes(create_client().query_pages(PAGES[:5], CLASSES)) == ["ok"] * 5


def test_scattered_empty_responses_do_not_stop_a_rerun(server, create_client):
    pages = [PAGES[0], *PAGES[20:], *PAGES[2:10]]
    create_client().query_pages(pages, CLASSES)
    server.script = lambda prompt: VALID_RESPONSE if "Once" in prompt else ""
    interleaved = [page for pair in zip(PAGES[10:20], pages, strict=False) for page in pair]
    answers = create_client(concurrency=32).query_pages([build_prose_page(), *interleaved], CLASSES)
    assert get_outcomes(answers) == ["ok"] + ["failed", "ok"] * 10


@pytest.mark.parametrize(("text", "outcome"), [("No \ud800.", "bad-json"), ('[["poem",9,"1"]]', "invalid")])
def test_invalid_response_is_requested_again_a_limited_number_of_times(server, create_client, text, outcome):
    server.script = lambda prompt: text
    calls = [create_client().query_pages(PAGES[:1], CLASSES)[0].calls[0] for _ in range(5)]
    assert {call.outcome for call in calls} == {outcome}
    assert sum(call.needs_retry for call in calls) + 1 == len(server.requests) == MAX_INVALID_RESPONSES
    server.script = lambda prompt: VALID_RESPONSE
    assert get_outcomes(create_client(parameters={"seed": 1}).query_pages(PAGES[:1], CLASSES)) == ["ok"]


def test_truncated_answer_is_kept_until_the_limit_changes(server, create_client):
    server.script = lambda prompt: ScriptedResponse(TRUNCATED_RESPONSE, finish_reason="length")
    for _ in range(2):
        assert get_outcomes(create_client().query_pages(PAGES[:1], CLASSES)) == ["cut-off"]
    server.script = lambda prompt: VALID_RESPONSE
    [answer] = create_client(max_tokens=900, max_usd=0, **PRICE_OPTIONS).query_pages(PAGES[:1], CLASSES)
    assert len(answer.regions) == len(server.requests) == 1
    assert get_outcomes(create_client(max_tokens=900).query_pages(PAGES[:1], CLASSES)) == ["ok"]


@pytest.mark.parametrize(
    ("text", "finish_reason", "expected_request_count"),
    [
        (VALID_RESPONSE, "stop", 0),
        ("[]", "stop", 0),
        ("", "stop", 1),
        ("", "length", 1),
        ("", "too-long", 1),
        ("<think>The first", "length", 1),
        ("I cannot help.", "stop", 1),
        (VALID_RESPONSE, "error", 1),
        (TRUNCATED_RESPONSE, "stop", 1),
    ],
)
def test_released_cache_keeps_its_answers_and_its_total_but_not_its_bad_responses(
    server, create_client, tmp_path, text, finish_reason, expected_request_count
):
    page = build_prose_page(20)
    write_released_cache(tmp_path, server.url, page, text, finish_reason)
    assert get_total_cost_usd(tmp_path) == 0.25
    for _ in range(2):
        assert get_outcomes(create_client().query_pages([page], CLASSES)) == ["ok"]
    assert len(server.requests) == expected_request_count
    assert get_total_cost_usd(tmp_path) == 0.25
