"""Runs that are killed or interrupted. Set DOCENGINE_TEST_SEEDS=12 for a longer soak test."""

import os
import random
import signal
import threading
import time

import pytest

from docengine.errors import UserError
from stages.pipeline import STAGES
from tests.support.cli import query_rows, query_value, run_cli_in_process
from tests.support.forked_cli import ForkedCommand, run_cli_forked, wait_until
from tests.support.llm_server import LlmServer, ScriptedResponse, build_line_labelling_script
from tests.support.small_corpus import FAKE_API_KEY, LLM_CALLS_QUERY, dump_tables

pytestmark = pytest.mark.slow
LLM_CONCURRENCY = 2


@pytest.mark.parametrize("seed", range(int(os.environ.get("DOCENGINE_TEST_SEEDS", 1))))
def test_run_killed_in_every_stage_matches_reference(
    seed, reference_workspace, llm_input_arguments, llm_server, tmp_path
):
    workspace, rng, kill_count = tmp_path / "ws", random.Random(seed), 0
    stage_seconds = dict(query_rows(reference_workspace, "select stage, seconds from stage_runs"))
    run_cli_forked("init", workspace, *llm_input_arguments)
    llm_server.requests.clear()
    for stage in STAGES:
        command = ForkedCommand("run", workspace, "--until", stage.name, cores=rng.choice((1, 2)))
        command.read_until(f"{stage.name}:")
        time.sleep(rng.uniform(0, stage_seconds[stage.name]))
        command.process.kill()  # only the main process
        kill_count += command.wait() == -signal.SIGKILL
        wait_until(lambda command=command: not command.list_descendants())
    assert kill_count
    run_cli_forked("run", workspace)
    assert dump_tables(workspace) == dump_tables(reference_workspace)
    assert query_rows(workspace, LLM_CALLS_QUERY) == query_rows(reference_workspace, LLM_CALLS_QUERY)
    assert len(llm_server.requests) <= len(query_rows(workspace, LLM_CALLS_QUERY)) + LLM_CONCURRENCY
    assert not list(workspace.rglob("*.tmp"))


def test_only_in_flight_requests_are_repeated_and_api_key_is_never_stored(workspace):
    blocked_requests, unblock_event = threading.Semaphore(0), threading.Event()

    def build_response(prompt):
        if "page 0 in e" in prompt:
            return ScriptedResponse(f"Bad request from {FAKE_API_KEY}", status=400)
        if len(server.requests) > 5 and not unblock_event.is_set():
            blocked_requests.release()
            unblock_event.wait()
        return f"{build_line_labelling_script('text')(prompt)} {FAKE_API_KEY}"

    with LlmServer(build_response) as server:
        command = ForkedCommand("run", workspace, f"--set=llm.api_base={server.url}", "--set=llm.max_pages=")
        assert all(blocked_requests.acquire(timeout=120) for _ in range(LLM_CONCURRENCY))

        # The running command holds the write lock, which blocks writers but not readers.
        with pytest.raises(UserError) as error_info:
            run_cli_in_process("run", workspace)
        assert str(workspace) in str(error_info.value)
        assert "llm-prior" in run_cli_in_process("status", workspace).stdout
        result = run_cli_in_process("sql", workspace, "select count(*) from pages", "--format=csv")
        assert result.stdout.split()[1] == "19"

        command.process.kill()
        command.wait()
        unblock_event.set()
        output = run_cli_forked("run", workspace, "--until=llm-prior")
    prompts = [request.prompt for request in server.requests if "page 0 in e" not in request.prompt]
    assert len(prompts) == len(set(prompts)) + LLM_CONCURRENCY
    assert "[secret]" in query_value(workspace, "select detail from llm_calls where outcome = 'failed'")
    log_rows = [query_rows(workspace, f"from {table}") for table in ("llm_calls", "stage_runs")]
    assert FAKE_API_KEY not in output + repr([dump_tables(workspace), log_rows])
    assert not [
        path for path in workspace.rglob("*") if path.is_file() and FAKE_API_KEY.encode() in path.read_bytes()
    ]


@pytest.mark.parametrize("signal_number", [signal.SIGINT, signal.SIGKILL])
def test_no_process_outlives_run_while_page_hangs(signal_number, workspace, tmp_path):
    (stub_path := tmp_path / "bin" / "tesseract").parent.mkdir()
    stub_path.write_text('#!/bin/sh\n[ "$1" = --list-langs ] && printf "List\\neng\\n" || exec sleep 600\n')
    stub_path.chmod(0o755)
    # pytesseract's temporary files remain when its process is killed.
    environment = {"PATH": f"{stub_path.parent}:{os.environ['PATH']}", "TMPDIR": str(tmp_path)}
    command = ForkedCommand("run-stage", "ocr", workspace, "--force", env=environment)
    wait_until(lambda: "sleep" in [process.name() for process in command.list_descendants()])
    os.killpg(command.process.pid, signal_number)
    assert command.wait() == (130 if signal_number == signal.SIGINT else -signal_number)
    wait_until(lambda: not command.list_descendants(), timeout=20)
    if signal_number == signal.SIGINT:
        assert query_value(workspace, "select arg_max(outcome, started) from stage_runs") == "interrupted"
