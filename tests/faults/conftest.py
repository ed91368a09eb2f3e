import shutil

import pytest

from tests.support.cli import query_value
from tests.support.forked_cli import run_cli_forked
from tests.support.llm_server import LlmServer, build_line_labelling_script
from tests.support.small_corpus import FAKE_API_KEY, write_small_corpus


@pytest.fixture(autouse=True)
def set_api_key(monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", FAKE_API_KEY)


@pytest.fixture(scope="session")
def input_arguments(tmp_path_factory):
    """The arguments of `init` for a small corpus."""
    return write_small_corpus(tmp_path_factory.mktemp("corpus"))


@pytest.fixture(scope="session")
def llm_server():
    """A scripted server that echoes the API key in each response."""
    label_lines = build_line_labelling_script("text")
    with LlmServer(lambda prompt: f"{label_lines(prompt)}\nBilled to {FAKE_API_KEY}") as server:
        yield server


@pytest.fixture(scope="session")
def llm_input_arguments(input_arguments, llm_server):
    """`input_arguments`, and an LLM that answers some pages. A cost limit would depend on the kills."""
    settings = ["model=openai/gpt-4o-mini", f"api_base={llm_server.url}", "concurrency=2", "max_pages=6"]
    return [*input_arguments, *(f"--set=llm.{setting}" for setting in settings)]


@pytest.fixture(scope="session")
def reference_workspace(llm_input_arguments, tmp_path_factory):
    """A workspace that has completed every step without faults."""
    root = tmp_path_factory.mktemp("reference") / "ws"
    run_cli_forked("init", root, *llm_input_arguments)
    run_cli_forked("run", root, env={"OPENAI_API_KEY": FAKE_API_KEY})
    queried_count = query_value(root, "select count(distinct page_id) from llm_calls")
    assert 0 < queried_count < query_value(root, "select count(*) from pages where split != 'test'")
    return root


@pytest.fixture
def workspace(reference_workspace, tmp_path):
    """A copy of `reference_workspace` at another path."""
    return shutil.copytree(reference_workspace, tmp_path / "moved ws")
