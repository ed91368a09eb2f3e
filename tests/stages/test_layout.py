import json

import pytest

from docengine.prediction.manifest import PredictorManifest, read_configured_roles
from docengine.workspace.workspace import Workspace
from stages.pipeline import STAGES
from tests.support.cli import query_rows, query_value, run_cli_in_process, write_edited_coco


def read_step_records(workspace):
    ledger = Workspace.open(workspace).ledger
    return {step.name: ledger.get_records(step.name) for stage in STAGES for step in stage.steps}


def test_regions_has_every_layout_with_text_and_order(completed_workspace):
    pages = query_rows(
        completed_workspace,
        """select has_labels, list(distinct source), list(reading_order order by reading_order),
            max(length(text))
        from pages left join regions using (page_id) group by page_id, has_labels""",
    )
    assert {has_labels for has_labels, *_ in pages} == {True, False}
    for has_labels, sources, orders, max_text_length in pages:
        assert sources == ["labels" if has_labels else "fused"]
        assert orders == list(range(len(orders)))
        assert max_text_length > 20
    columns = "region_id, label, x0, y1"
    assert query_rows(
        completed_workspace, f"select {columns} from regions where source = 'labels' order by all"
    ) == query_rows(completed_workspace, f"select {columns} from labels order by all")


@pytest.mark.slow
def test_changed_role_repeats_only_the_layout_and_is_exported(completed_workspace, tmp_path):
    run_cli_in_process("run", completed_workspace)
    records = read_step_records(completed_workspace)
    class_name = query_value(completed_workspace, "select max(label) from labels")
    classes = [{"name": class_name, "role": "marginalia"}]
    run_cli_in_process("run", completed_workspace, "--set", f"classes={json.dumps(classes)}")
    new_records = read_step_records(completed_workspace)
    assert {step for step in records if records[step] != new_records[step]} == {"ingest", "layout"}
    query = "select distinct label from regions where role = 'marginalia'"
    assert query_rows(completed_workspace, query) == [(class_name,)]
    run_cli_in_process("export", completed_workspace, "--format", "model", "-o", model := tmp_path / "model")
    assert read_configured_roles(model, PredictorManifest.load(model)) == {class_name: "marginalia"}


@pytest.mark.slow
def test_evaluate_scores_the_order_in_the_labels(completed_workspace, samples, tmp_path):
    def set_orders(coco):
        for index, annotation in enumerate(coco["annotations"]):
            annotation["order"] = len(coco["annotations"]) - index

    query = "select value from metrics where metric = 'reading_order' and split = 'test'"
    reversed_labels = write_edited_coco(samples.test, tmp_path / "reversed.json", set_orders)
    run_cli_in_process("add", completed_workspace, "--test", reversed_labels)
    run_cli_in_process("run", completed_workspace)
    assert query_value(completed_workspace, query) < 0.2
    orders = query_rows(
        completed_workspace,
        """select list(label_orders.reading_order order by regions.reading_order)
        from regions join label_orders using (region_id) group by regions.page_id""",
    )
    assert orders and all(order == sorted(order) for (order,) in orders)
