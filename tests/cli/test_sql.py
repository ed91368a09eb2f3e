import csv
import io
import json
from pathlib import Path

import pyarrow as pa
import pytest

from cli.query_output import print_query_result
from docengine.workspace.sql import connect_tables
from tests.support.cli import query_rows, run_cli, run_cli_expecting_error


def test_output_formats_give_the_same_rows(completed_workspace):
    query = "select label, count(*) as n from pseudo_labels group by 1 order by 1"
    expected = query_rows(completed_workspace, query)
    json_rows = json.loads(run_cli("sql", completed_workspace, query, "--format", "json").stdout)
    csv_rows = list(
        csv.reader(io.StringIO(run_cli("sql", completed_workspace, query, "--format", "csv").stdout))
    )
    table_lines = run_cli("sql", completed_workspace, query).stdout.splitlines()
    assert len(expected) > 3
    assert [(row["label"], row["n"]) for row in json_rows] == expected
    assert csv_rows == [["label", "n"], *([label, str(n)] for label, n in expected)]
    assert [line.split() for line in table_lines[2:]] == csv_rows[1:]


def test_json_serializes_any_type_and_an_empty_result(completed_workspace):
    query = "select sum(2) a, 'nan'::double b, [{x: 1.5}] c, date '2020-01-02' d, 1 e, 2 e"
    assert json.loads(run_cli("sql", completed_workspace, query, "--format", "json").stdout) == [
        {"a": 2, "b": None, "c": [{"x": 1.5}], "d": "2020-01-02", "e": 1, "e_1": 2}
    ]
    empty = run_cli("sql", completed_workspace, "from llm_calls", "--format", "json")
    assert (json.loads(empty.stdout), empty.stderr) == ([], "")


def test_formulas_markup_and_control_characters_are_escaped(completed_workspace):
    query = "select '=SUM(A1)', '- an item', -1, 'a,\"b\"', '[red]x' || chr(27) || '[2J'"
    _, row = csv.reader(io.StringIO(run_cli("sql", completed_workspace, query, "--format", "csv").stdout))
    assert row[:4] == ["'=SUM(A1)", "'- an item", "-1", 'a,"b"']
    table = run_cli("sql", completed_workspace, query).stdout
    assert "[red]x\N{REPLACEMENT CHARACTER}[2J" in table


def test_csv_cells_and_headers_stay_text_in_a_spreadsheet(capsys):
    formulas = ["+1+1", "-A1&B1", '+HYPERLINK ("x")', "@A1", " =1", "\t1", "-1-1", "-1\n+A1", "\uff1d1"]
    texts = ["-1.5", "-", "a=1"]
    print_query_result(pa.table({"=A1": formulas + texts}).to_reader(), "csv")
    cells = [cell for (cell,) in csv.reader(io.StringIO(capsys.readouterr().out))]
    assert cells == [f"'{text}" for text in ("=A1", *formulas)] + texts


@pytest.mark.parametrize(
    ("query", "expected_text"),
    [
        ("from page", "pseudo_labels"),
        ("selec 1", "syntax error"),
        ("select nme from pages", "nme"),
        (" ", "empty"),
    ],
)
def test_invalid_query_is_reported(completed_workspace, query, expected_text):
    assert expected_text in run_cli_expecting_error("sql", completed_workspace, query)


def test_directory_without_a_workspace_is_reported(tmp_path):
    assert str(tmp_path) in run_cli_expecting_error("sql", tmp_path, "select 1")


def test_documented_queries_run(completed_workspace):
    documentation = (Path(__file__).parents[2] / "docs" / "reference.md").read_text()
    queries = documentation.split("```sql")[1].split("```")[0].split(";")[:-1]
    with connect_tables(completed_workspace) as connection:
        results = [connection.sql(query).fetchall() for query in queries]
    assert sum(map(bool, results)) >= len(queries) - 1 > 0
