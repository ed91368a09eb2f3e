import json
import threading
import time
from email.utils import formatdate

import pytest

from docengine.errors import UserError
from docengine.priors.llm.attempts import MAX_ATTEMPTS
from docengine.priors.llm.cache import get_total_cost_usd
from docengine.priors.llm.client import CostEstimate
from docengine.priors.llm.dispatch import MAX_CONSECUTIVE_FAILURES
from docengine.priors.llm.routing import get_key_variable
from tests.priors.llm.pages import (
    CLASSES,
    PAGES,
    PRICE_OPTIONS,
    VALID_RESPONSE,
    build_page,
    build_prose_page,
    build_sequence_script,
    get_outcomes,
)
from tests.support.llm_server import (
    LlmServer,
    ScriptedResponse,
    build_line_labelling_script,
    parse_numbered_lines,
)


def test_a_local_server_needs_no_key_and_is_free(create_client, capfd):
    progress_values = []
    answer, blank = create_client(max_usd=0).query_pages(
        [build_prose_page(), build_page([])], CLASSES, progress_values.append
    )
    assert answer.regions.boxes.tolist() == [[100, 6, 800, 23]]
    [call] = answer.calls
    assert (call.reply, call.outcome, call.cost_usd, call.cached) == (VALID_RESPONSE, "ok", 0, False)
    assert call.input_tokens == len(call.prompt) // 3
    assert (len(blank.regions), blank.calls) == (0, [])
    assert progress_values == sorted(progress_values) and progress_values[-1] == 1
    assert capfd.readouterr() == ("", "")


def test_requests_are_concurrent_and_answers_keep_their_order(server, create_client):
    barrier = threading.Barrier(4, timeout=10)

    def script(prompt):
        if len(server.requests) > 1:
            barrier.wait()
        return build_line_labelling_script("text")(prompt)

    server.script = script
    answers = create_client(concurrency=4).query_pages(
        [build_prose_page(count) for count in range(1, 10)], CLASSES
    )
    assert [len(answer.regions) for answer in answers] == list(range(1, 10))


def test_response_is_billed_once(server, create_client, tmp_path):
    answers = create_client(**PRICE_OPTIONS).query_pages(
        [build_prose_page(), build_prose_page()], CLASSES
    ) + create_client(**PRICE_OPTIONS).query_pages([build_prose_page()], CLASSES)
    assert get_outcomes(answers) == ["ok"] * 3
    assert [answer.calls[0].cached for answer in answers] == [False, True, True]
    assert len(server.requests) == 1
    assert 0 < get_total_cost_usd(tmp_path) == pytest.approx(answers[0].calls[0].cost_usd)


def test_cache_key_includes_model_and_classes(server, create_client):
    create_client().query_pages([build_prose_page()], CLASSES)
    create_client(model="other").query_pages([build_prose_page()], CLASSES)
    create_client().query_pages([build_prose_page()], CLASSES | {"text": "running text"})
    assert len(server.requests) == 3


def test_transient_errors_are_retried(server, create_client):
    rate_limit_response = ScriptedResponse("You exceeded your current quota. Please retry in 2s.", 429)
    server.script = build_sequence_script(
        rate_limit_response,
        ScriptedResponse("", 500),
        ScriptedResponse("", 503),
        ScriptedResponse(body="<html>"),
        VALID_RESPONSE,
    )
    assert get_outcomes(create_client().query_pages([build_prose_page()], CLASSES)) == ["ok"]


def test_timeout_is_retried(server, create_client):
    retried = threading.Event()

    def script(prompt):
        if len(server.requests) == 1:
            retried.wait(10)
            return "too late"
        retried.set()
        return VALID_RESPONSE

    server.script = script
    assert get_outcomes(create_client(timeout=0.5).query_pages([build_prose_page()], CLASSES)) == ["ok"]


@pytest.mark.parametrize("as_date", [False, True])
def test_retry_after_is_honoured(server, create_client, as_date):
    retry_times = []

    def script(prompt):
        if retry_times:
            return VALID_RESPONSE if time.time() >= retry_times[0] else ScriptedResponse("too early", 400)
        retry_times.append(int(time.time()) + 2 if as_date else time.time() + 0.3)
        return ScriptedResponse(
            "", 429, headers={"Retry-After": formatdate(retry_times[0]) if as_date else "0.3"}
        )

    server.script = script
    assert get_outcomes(create_client().query_pages([build_prose_page()], CLASSES)) == ["ok"]


@pytest.mark.parametrize(("status", "attempts"), [(500, MAX_ATTEMPTS), (400, 1), (403, 1)])
def test_failed_request_is_not_cached_and_does_not_affect_other_pages(
    server, create_client, status, attempts
):
    server.script = lambda prompt: (
        ScriptedResponse("it broke moderation rules", status) if "Page0" in prompt else VALID_RESPONSE
    )
    answers = create_client().query_pages(PAGES[:2], CLASSES)
    assert get_outcomes(answers) == ["failed", "ok"]
    assert answers[0].regions is None and "it broke" in answers[0].calls[0].detail
    assert len(server.requests) == attempts + 1
    server.script = lambda prompt: VALID_RESPONSE
    assert get_outcomes(create_client().query_pages(PAGES[:2], CLASSES)) == ["ok", "ok"]


def test_consecutive_failures_stop_the_run(server, create_client):
    server.script = lambda prompt: ScriptedResponse("it broke", 400)
    with pytest.raises(UserError, match=rf"{MAX_CONSECUTIVE_FAILURES} .*it broke"):
        create_client().query_pages(PAGES, CLASSES)
    assert len(server.requests) < 20


def test_non_consecutive_failures_do_not_stop_a_rerun(server, create_client):
    failing_words = tuple(f"Page{number} " for number in range(0, 40, 3))
    server.script = lambda prompt: (
        ScriptedResponse("no", 400) if any(word in prompt for word in failing_words) else VALID_RESPONSE
    )
    for _ in range(2):
        assert get_outcomes(create_client().query_pages(PAGES, CLASSES)).count("failed") == len(failing_words)


@pytest.mark.parametrize(
    ("response", "expected_message"),
    [
        (ScriptedResponse("Incorrect API key provided", 401), "LLM_API_KEY_127_0_0_1_"),
        (ScriptedResponse("Forbidden", 403), "LLM_API_KEY_127_0_0_1_"),
        (ScriptedResponse("The model `local` does not exist", 404), "llm.model"),
        (ScriptedResponse("local is not a valid model ID", 400), "llm.model"),
        (
            ScriptedResponse("You exceeded your current quota, please check your plan", 429),
            "quota.*llm.model",
        ),
        (ScriptedResponse("Payment required", 402), "quota.*llm.model"),
    ],
)
def test_fatal_error_stops_after_one_request(server, create_client, capfd, response, expected_message):
    server.script = lambda prompt: response
    with pytest.raises(UserError, match=expected_message):
        create_client().query_pages(PAGES, CLASSES)
    assert len(server.requests) == 1
    assert capfd.readouterr() == ("", "")


def test_in_flight_responses_are_cached_when_the_run_stops(server, create_client):
    rejection_sent = threading.Event()

    def script(prompt):
        if "Page2" in prompt:
            rejection_sent.set()
            return ScriptedResponse("Payment required", 402)
        if "Page1" in prompt:
            rejection_sent.wait(10)
            time.sleep(0.2)
        return VALID_RESPONSE

    server.script = script
    with pytest.raises(UserError):
        create_client().query_pages(PAGES[:3], CLASSES)
    assert create_client().estimate_cost(PAGES[:2], CLASSES).request_count == 0


def test_unreachable_server_error_names_the_url(create_client, allowed_ports):
    with LlmServer(lambda prompt: VALID_RESPONSE) as closed:
        allowed_ports.add(closed.port)
    with pytest.raises(UserError, match=rf"{closed.url}.*llm\.api_base"):
        create_client(api_base=closed.url, backoff=1000).query_pages(PAGES, CLASSES)


def test_missing_key_error_names_the_variable(create_client):
    with pytest.raises(UserError, match=r"openai/gpt-4o-mini.*OPENAI_API_KEY"):
        create_client(model="openai/gpt-4o-mini", api_base=None).query_pages(PAGES, CLASSES)


def test_model_without_provider_is_rejected(create_client):
    with pytest.raises(UserError, match="PROVIDER/MODEL"):
        create_client(model="no-such-model", api_base=None).estimate_cost(PAGES, CLASSES)


def test_echoed_api_key_is_redacted(server, create_client, tmp_path, monkeypatch):
    key = "made-up-0123456789"
    monkeypatch.setenv(get_key_variable(server.url), key)
    server.script = build_sequence_script(
        f"I saw {key}", ScriptedResponse(f"bad {key}", 400), ScriptedResponse(f"{key} sk-ab****6789", 401)
    )
    answers = create_client(concurrency=1).query_pages(PAGES[:2], CLASSES)
    with pytest.raises(UserError) as error_info:
        create_client().query_pages(PAGES[2:], CLASSES)
    assert server.requests[0].headers["Authorization"] == f"Bearer {key}"
    stored = b"".join(path.read_bytes() for path in tmp_path.iterdir())
    assert "I saw" in repr(stored)
    assert not any(secret in f"{answers} {error_info.value} {stored}" for secret in (key, "sk-ab"))


def build_context_limited_script(limit):
    def script(prompt):
        lines = parse_numbered_lines(prompt)
        if len(lines) > limit:
            return ScriptedResponse("the request exceeds the available context size", 400)
        return json.dumps([["text", 90, f"{lines[0].number}-{lines[-1].number}"]])

    return script


def test_long_page_is_split_until_it_fits_and_its_regions_are_merged(server, create_client):
    server.script = build_context_limited_script(50)
    [answer] = create_client().query_pages([build_prose_page(200)], CLASSES)
    assert answer.regions.boxes.tolist() == [[100, 6, 800, 1205]]
    assert set(get_outcomes([answer])) == {"ok", "too-long"}
    assert create_client().estimate_cost([build_prose_page(200)], CLASSES).request_count == 0
    assert get_outcomes(create_client().query_pages([build_prose_page(200)], CLASSES)) == get_outcomes(
        [answer]
    )
    assert len(server.requests) == len(answer.calls)


def test_splitting_terminates_when_no_part_fits(server, create_client):
    server.script = build_context_limited_script(0)
    [answer] = create_client().query_pages([build_prose_page(20)], CLASSES)
    assert answer.regions is None and "failed" in get_outcomes([answer])


def test_invalid_half_invalidates_the_answer(server, create_client):
    server.script = build_sequence_script(VALID_RESPONSE, "No.")
    assert create_client().query_pages([build_prose_page(130)], CLASSES)[0].regions is None


def test_tokens_are_counted_locally_if_the_server_reports_no_usage(server, create_client):
    server.script = lambda prompt: ScriptedResponse(VALID_RESPONSE, usage=(0, 0))
    expected = create_client().estimate_cost([build_prose_page()], CLASSES).input_tokens
    [call] = create_client().query_pages([build_prose_page()], CLASSES)[0].calls
    assert call.input_tokens == expected and call.output_tokens > 0


def test_estimate_counts_only_uncached_requests(server, create_client):
    client = create_client(**PRICE_OPTIONS)
    before = client.estimate_cost(PAGES[:3] * 2, CLASSES)
    assert before.request_count == 3 and server.requests == []
    assert before.cost_usd == pytest.approx(before.input_tokens / 1000 + before.output_tokens / 500)
    client.query_pages(PAGES[:2], CLASSES)
    assert client.estimate_cost(PAGES[:3], CLASSES).input_tokens == before.input_tokens / 3
    assert client.estimate_cost(PAGES[:2], CLASSES) == CostEstimate(0, 0, 0, 0.0)


def test_corrupt_cache_error_names_the_file(tmp_path):
    assert get_total_cost_usd(tmp_path) == 0
    (tmp_path / "replies.sqlite").write_text("not a database")
    with pytest.raises(UserError, match=r"replies\.sqlite"):
        get_total_cost_usd(tmp_path)
