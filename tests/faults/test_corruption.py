"""Recovery from truncated files and from a full disk."""

import os
import re
import shutil
import signal

import pytest

from stages.pipeline import STAGES
from tests.support.cli import query_rows
from tests.support.forked_cli import ForkedCommand, run_cli_forked, run_cli_forked_expecting_error, wait_until
from tests.support.namespace import create_namespace
from tests.support.small_corpus import LLM_CALLS_QUERY, dump_tables

pytestmark = pytest.mark.slow
FREE_KILOBYTES = os.environ.get("DOCENGINE_TEST_FREE_KB", "0 60 1700")
"""The free space at the start of each run. Set more values for a longer soak test."""
STAGE_COMPLETED = ": done in "
STEP_DESCRIPTIONS = {step.name: step.description for stage in STAGES for step in stage.steps}


def truncate_first_match(directory, pattern, fraction=0.5):
    path = min(directory.glob(pattern))
    os.truncate(path, int(fraction * path.stat().st_size))
    return path


def test_moved_workspace_is_up_to_date(workspace):
    modified_times = {path: path.stat().st_mtime_ns for path in workspace.rglob("*.parquet")}
    assert STAGE_COMPLETED not in run_cli_forked("run", workspace)
    assert {path: path.stat().st_mtime_ns for path in workspace.rglob("*.parquet")} == modified_times


def test_truncated_tables_and_models_are_reported_and_rebuilt_without_dependent_steps(
    workspace, reference_workspace, llm_server
):
    llm_server.requests.clear()
    shard_path = truncate_first_match(workspace, "tables/ocr_lines/ocr-*")
    message = run_cli_forked_expecting_error("sql", workspace, "from ocr_lines")
    assert str(shard_path) in message and "docengine run" in message
    assert shard_path.name in run_cli_forked("status", workspace)
    schema_path = truncate_first_match(workspace, "tables/page_angles/schema.parquet", 0)
    assert str(schema_path) in run_cli_forked_expecting_error("sql", workspace, "from page_angles")
    assert "19" in run_cli_forked("sql", workspace, "select count(*) from pages")
    log_paths = [truncate_first_match(workspace, f"tables/{name}/2*") for name in ("stage_runs", "llm_calls")]
    assert str(log_paths[0]) in run_cli_forked_expecting_error("status", workspace)
    other_paths = [
        truncate_first_match(workspace, pattern)
        for pattern in ("tables/pages/ingest.parquet", "models/teacher/final/*.safetensors")
    ]

    output = run_cli_forked("run", workspace)
    assert all(path.name in output for path in (shard_path, schema_path, *log_paths, *other_paths))
    assert f"ocr: {STEP_DESCRIPTIONS['ocr']}" in output
    assert f"fuse: {STEP_DESCRIPTIONS['fuse']}" not in output
    assert STEP_DESCRIPTIONS["local-model"] not in output
    assert dump_tables(workspace) == dump_tables(reference_workspace)
    assert query_rows(workspace, LLM_CALLS_QUERY) == query_rows(reference_workspace, LLM_CALLS_QUERY)
    assert not llm_server.requests


@pytest.mark.parametrize("fraction", [0, 0.6])
def test_truncated_file_of_task_records_is_restored_without_repeating_work(workspace, fraction):
    ledger_path = truncate_first_match(workspace, "ledger.sqlite", fraction)
    if fraction:
        message = run_cli_forked_expecting_error("status", workspace)
        assert "ledger" in message and "docengine run" in message
    output = run_cli_forked("run", workspace)
    assert str(ledger_path) in output and "backup" in output
    assert STAGE_COMPLETED not in output


def test_truncated_checkpoint_and_fold_of_interrupted_training_are_retrained(workspace, reference_workspace):
    command = ForkedCommand("run-stage", "train-teacher", workspace, "--force")
    staging_directory = workspace / "unfinished"
    file_names = "weights.safetensors", "checkpoint.pt"

    def suspend_if_files_exist():
        os.kill(command.process.pid, signal.SIGSTOP)
        if all(any(staging_directory.rglob(name)) for name in file_names):
            return True
        os.kill(command.process.pid, signal.SIGCONT)

    wait_until(suspend_if_files_exist)
    command.process.kill()
    command.wait()
    corrupt_paths = [truncate_first_match(staging_directory, f"**/{name}") for name in file_names]
    output = run_cli_forked("run-stage", "train-teacher", workspace)
    assert all(str(path) in output for path in corrupt_paths)
    weights_path = "models/teacher/final/weights.safetensors"
    assert (workspace / weights_path).read_bytes() == (reference_workspace / weights_path).read_bytes()


def test_enospc_is_reported_in_any_step_and_next_run_resumes(
    llm_input_arguments, reference_workspace, tmp_path
):
    (mount_point := tmp_path / "volume").mkdir()
    with create_namespace() as namespace:
        namespace.run_command("mount", "-t", "tmpfs", "-o", "size=40m", "tmpfs", mount_point)
        host_path = namespace.get_host_path(mount_point)
        run_cli_forked("init", mount_point / "ws", *llm_input_arguments, namespace=namespace)
        # The LLM server is unreachable from the namespace, so its responses must be cached.
        shutil.copytree(reference_workspace / "cache" / "llm", host_path / "ws" / "cache" / "llm")
        filler_path = host_path / "filler"
        for free_kilobytes in map(int, FREE_KILOBYTES.split()):
            filler_path.write_bytes(bytes(shutil.disk_usage(host_path).free - 1024 * free_kilobytes))
            command = ForkedCommand("run", mount_point / "ws", namespace=namespace)
            # A few megabytes may be enough for the run.
            has_completed = command.wait() == 0 and free_kilobytes > 2000
            last_line = command.output.splitlines()[-1]
            assert has_completed or re.match(r"Error: .*disk.*full", last_line, re.IGNORECASE), command.output
            filler_path.unlink()
        run_cli_forked("run", mount_point / "ws", namespace=namespace)
        workspace = shutil.copytree(host_path / "ws", tmp_path / "ws")
        assert dump_tables(workspace) == dump_tables(reference_workspace)
