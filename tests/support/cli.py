"""Run the real command line, and query a workspace's tables."""

import json
import subprocess
import sys
from pathlib import Path

import duckdb
from typer.testing import CliRunner

from cli.main import app

CLI_EXECUTABLE = str(Path(sys.executable).with_name("docengine"))
NO_DETECTORS = ("--set", "teacher.minutes=0", "--set", "student.minutes=0")


def run_cli(*arguments, **options):
    """Run the command in a subprocess, assert that it succeeds, and return the `CompletedProcess`."""
    result = subprocess.run([CLI_EXECUTABLE, *map(str, arguments)], capture_output=True, text=True, **options)
    assert result.returncode == 0, result.stderr
    return result


def run_cli_in_process(*arguments):
    """Run the command in this process, which avoids importing MMDetection again. `UserError` propagates."""
    result = CliRunner().invoke(app, list(map(str, arguments)), catch_exceptions=False)
    assert result.exit_code == 0, result.stderr
    return result


def run_cli_expecting_error(*arguments, **options):
    """Run the command, assert that it fails without a traceback, and return its standard error."""
    result = subprocess.run([CLI_EXECUTABLE, *map(str, arguments)], capture_output=True, text=True, **options)
    assert result.returncode != 0, result.stderr
    assert "Traceback" not in result.stderr, result.stderr
    return result.stderr


def query_rows(workspace, query):
    """Run `query` in plain DuckDB, which must be able to read the tables without docengine."""
    with duckdb.connect() as connection:
        for table in (workspace / "tables").iterdir():
            if table.name in query:
                connection.read_parquet(str(table / "*.parquet")).create_view(table.name)
        return connection.execute(query).fetchall()


def query_value(workspace, query):
    """Return the value of a query that has one row and one column."""
    ((value,),) = query_rows(workspace, query)
    return value


def read_average_precision(workspace, source):
    """Return the box AP of `source` over all classes, from the `metrics` table."""
    return query_value(
        workspace, f"select value from metrics where source = '{source}' and metric = 'AP' and label is null"
    )


def parse_completed_stages(result):
    """Return the names of the stages that a command reported as done."""
    return [line.split(":")[0] for line in result.stderr.splitlines() if ": done in " in line]


def read_stage_statuses(workspace):
    """Return each stage's line in the output of `status`, by stage name."""
    return {line.split()[0]: line for line in run_cli("status", workspace).stdout.splitlines() if line}


def write_edited_coco(source, target, edit):
    """Copy the COCO file `source` to `target`, modified in place by `edit`, and return `target`."""
    coco = json.loads(source.read_text())
    edit(coco)
    target.write_text(json.dumps(coco))
    return target
