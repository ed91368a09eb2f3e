"""The `fuse` stage's warnings and fingerprint, and the metrics of its layout."""

from dataclasses import replace

from docengine.workspace.reader import QUERY_LOG_DIRECTORY, QUERY_LOG_FILE, WorkspaceReader
from docengine.workspace.workspace import Workspace
from stages import fuse
from stages.runtime.planner import Planner
from tests.support.cli import query_rows, query_value, run_cli_in_process


def test_evaluate_scores_the_layout_of_fusion_and_of_predict(completed_workspace):
    query = "select source, value from metrics where metric = 'layout_F1' and label is null"
    scores = dict(query_rows(completed_workspace, query))
    assert scores.keys() == {"fused", "predict"} and min(scores.values()) > 0.7
    counts = query_rows(completed_workspace, "select label, value from metrics where metric = 'regions'")
    expected = query_rows(
        completed_workspace, "select label, count(*) from labels where split = 'test' group by rollup (label)"
    )
    assert {label: count for label, count in counts if count} == dict(expected)


def test_class_without_an_accepted_region_is_named(completed_workspace):
    result = run_cli_in_process(
        "run",
        completed_workspace,
        "--until",
        "fuse",
        "--set",
        "fuse.precision=0.999",
        "--set",
        "fuse.method=fixed",
    )
    query = """select list(distinct label) from labels
        where label not in (select label from fused_regions where accepted)"""
    missing_classes = query_value(completed_workspace, query)
    (record,) = Workspace.open(completed_workspace).ledger.get_records("class-check").values()
    (message,) = record.messages
    assert missing_classes and all(name in message.text for name in missing_classes)
    assert message.is_warning and message.text in result.stderr


def test_fusion_model_tracks_the_unlabelled_pages_that_measure_the_llm(completed_workspace):
    workspace = Workspace.open(completed_workspace)
    page = next(WorkspaceReader(workspace).iter_split_pages("unlabelled"))
    (completed_workspace / QUERY_LOG_DIRECTORY).mkdir(exist_ok=True)
    query_log = WorkspaceReader(workspace).query_log.model_copy(update={"training_page_ids": [page.page_id]})
    (completed_workspace / QUERY_LOG_DIRECTORY / QUERY_LOG_FILE).write_text(query_log.model_dump_json())
    # Without `depends_on`, the shards of the labelled pages cannot account for the change.
    step = replace(fuse.STAGE.steps[0], depends_on=())
    (initial_task,) = Planner(workspace).plan_tasks(step)
    record = workspace.ledger.get_records("local-prior")[page.shard]
    workspace.ledger.save_records(record.model_copy(update={"digest": "changed"}))
    (task,) = Planner(workspace).plan_tasks(step)
    assert task.inputs != initial_task.inputs
