"""A real two-node Ray cluster. Ray sends telemetry, so it runs only in a namespace with no external route."""

import os
import secrets
import shutil
import subprocess
import sys
import tempfile
from contextlib import ExitStack, suppress
from importlib.util import find_spec
from pathlib import Path

import psutil
import pytest

from tests.support.cli import CLI_EXECUTABLE
from tests.support.forked_cli import run_cli_forked, run_cli_forked_expecting_error, wait_until
from tests.support.namespace import build_hide_prefix, create_namespace
from tests.support.small_corpus import dump_tables

pytestmark = [pytest.mark.slow, pytest.mark.skipif(not find_spec("ray"), reason="needs the extra `ray`")]
ADDRESS = "127.0.0.1:6379"
RAY_ENVIRONMENT = {
    "RAY_USAGE_STATS_ENABLED": "0",
    "RAY_AUTH_TOKEN": secrets.token_hex(32),
    "RAY_health_check_period_ms": "1000",
    "RAY_health_check_initial_delay_ms": "1000",
    "RAY_enable_worker_prestart": "0",
    "RAY_prestart_worker_first_driver": "0",
}
AUDIT_HOOK_CODE = """
# Log which node opens a page. The second node blocks on its first page, so it is killed inside a shard.
import os, sys, time

def log_pdf_access(event, args):
    if event == "open" and str(args[0]).endswith(".pdf"):
        node, gpu = os.environ["NODE"], os.environ.get("CUDA_VISIBLE_DEVICES")
        with open(os.environ["LOG"], "a") as log:
            print(node, f"detects on GPU {gpu}" if "mmdet" in sys.modules else "reads", file=log)
        time.sleep(600 if node == "second" else 0)

sys.addaudithook(log_pdf_access)
"""


class LocalCluster:
    """Ray nodes that run inside `namespace`."""

    def __init__(self, namespace, exit_stack):
        self._namespace = namespace
        # tmp_path is too long for Ray's socket paths.
        self._ray_directory = exit_stack.enter_context(
            tempfile.TemporaryDirectory(ignore_cleanup_errors=True)
        )
        namespace.run_command("ip", "link", "set", "lo", "up")

    def start_process(self, *command, **environment):
        return subprocess.Popen(
            [*self._namespace.command_prefix, *map(str, command)],
            env=os.environ | RAY_ENVIRONMENT | {"RAY_TMPDIR": self._ray_directory} | environment,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
        )

    def add_node(self, name, *options, prefix=(), **environment):
        ray_executable = Path(sys.executable).with_name("ray")
        resources = ["--num-cpus=1", "--object-store-memory=80000000"]
        command = [*prefix, ray_executable, "start", *resources, *options]
        process = self.start_process(*command, NODE=name, **environment)
        assert process.wait() == 0, process.stdout.read()

    def iter_node_processes(self, name):
        for process in psutil.process_iter():
            with suppress(psutil.Error):
                if {"NODE": name, "RAY_TMPDIR": self._ray_directory}.items() <= process.environ().items():
                    yield process

    def kill_node(self, name):
        for process in list(self.iter_node_processes(name)):
            with suppress(psutil.Error):
                process.kill()


@pytest.fixture
def cluster():
    with ExitStack() as exit_stack, create_namespace(with_pid_namespace=True) as namespace:
        yield LocalCluster(namespace, exit_stack)


@pytest.mark.timeout(900)
def test_two_nodes_match_local_run_when_one_is_killed(cluster, workspace, reference_workspace, tmp_path):
    (tmp_path / "sitecustomize.py").write_text(AUDIT_HOOK_CODE)
    (log_path := tmp_path / "opened.log").touch()
    audit_environment = {
        "PYTHONPATH": os.pathsep.join([str(tmp_path), os.environ.get("PYTHONPATH", "")]),
        "LOG": str(log_path),
    }
    cluster.add_node("head", "--head", "--include-dashboard=false", "--num-gpus=1", **audit_environment)
    cluster.add_node("second", f"--address={ADDRESS}", **audit_environment)
    with create_namespace() as namespace:
        output = run_cli_forked("run", workspace, f"--set=executor={ADDRESS}", namespace=namespace)
    assert ": done in " not in output

    # llm.max_pages is reached, and the LLM server is unreachable: one more request would fail the run.
    for table in ("ocr_lines", "prior_regions", "teacher_regions", "fused_regions"):
        shutil.rmtree(workspace / "tables" / table)
    process = cluster.start_process(CLI_EXECUTABLE, "run", workspace)
    wait_until(lambda: "second" in log_path.read_text() or process.poll() is not None)
    cluster.kill_node("second")
    output = process.communicate(timeout=300)[0]
    assert process.returncode == 0, output
    assert "2 CPUs" in output and "1 GPUs" in output
    assert dump_tables(workspace) == dump_tables(reference_workspace)
    assert set(log_path.read_text().splitlines()) == {"head reads", "second reads", "head detects on GPU 0"}

    cluster.add_node("third", f"--address={ADDRESS}", prefix=build_hide_prefix(workspace))
    process = cluster.start_process(CLI_EXECUTABLE, "run-stage", "ocr", workspace, "--force")
    output = process.communicate(timeout=300)[0]
    assert process.returncode == 1, output
    assert "Ray node" in output and f"workspace {workspace}." in output


def test_unreachable_address_and_missing_extra_are_reported(workspace, tmp_path):
    arguments = ("run-stage", "evaluate", workspace, "--force", f"--set=executor={ADDRESS}")
    with create_namespace() as namespace:
        message = run_cli_forked_expecting_error(*arguments, namespace=namespace)
        assert ADDRESS in message and "executor=local" in message
        (tmp_path / "ray.py").write_text("raise ModuleNotFoundError")
        message = run_cli_forked_expecting_error(
            *arguments, env={"PYTHONPATH": str(tmp_path)}, namespace=namespace
        )
        assert "pip install ray" in message
