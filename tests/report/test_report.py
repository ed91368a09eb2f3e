import json
import re
import shutil

import duckdb
import pytest

from docengine.errors import UserError
from tests.support.cli import NO_DETECTORS, query_rows, query_value, run_cli_in_process, write_edited_coco
from tests.support.pages import write_coco, write_pdf
from tests.support.report import GeneratedReport


def read_metric(root, source, name):
    query = f"select value from metrics where source = '{source}' and metric = '{name}' and label is null"
    return query_value(root, f"{query} and split = 'test'")


def test_metrics_match_the_tables_and_pages_are_sorted_by_uncertainty(completed_workspace):
    report = GeneratedReport(completed_workspace, "--pages", 4)
    assert report.path == str(completed_workspace / "report.html")
    assert "test pages" in report.get_text("scores")
    header, overall, *_ = report.get_table("scores")
    f1 = read_metric(completed_workspace, "fused", "layout_F1")
    assert overall[header.index("Fused F1")] == f"{100 * f1:.1f}"
    assert int(overall[header.index("Regions")]) == read_metric(completed_workspace, "labels", "regions")
    header, overall, *_ = report.get_table("ap-scores")
    assert overall[header.index("Fused")] == f"{read_metric(completed_workspace, 'fused', 'AP'):.1f}"
    for name, suffix in (("raw", "before"), ("calibrated", "after")):
        error = read_metric(completed_workspace, "fused", f"calibration_error_{suffix}")
        assert f"{name}: error {error:.3f}" in report.get_text("calibration")

    counts = [[int(cell or 0) for cell in row[1:]] for row in report.get_table("confusion")[1:]]
    true_positives = sum(row[index] for index, row in enumerate(counts))
    assert true_positives / sum(map(sum, counts[:-1])) == pytest.approx(
        read_metric(completed_workspace, "accepted", "recall")
    )
    assert true_positives / sum(sum(row[:-1]) for row in counts) == pytest.approx(
        read_metric(completed_workspace, "accepted", "precision")
    )

    page_count = query_value(completed_workspace, "select count(*) from pages")
    assert f"4 of the {page_count} pages" in report.get_text("pages")
    query = """select page_id from fused_regions where probability >= 0.05 group by page_id
        order by sum(if(accepted, 1 - probability, probability)) desc"""
    listed_ids = [page["id"] for page in report.pages]
    ranked_ids = [page_id for (page_id,) in query_rows(completed_workspace, query)]
    assert listed_ids[0] == ranked_ids[0]
    assert listed_ids == [page_id for page_id in ranked_ids if page_id in listed_ids]
    assert "random" in {page["reason"] for page in report.pages}

    region = next(region for region in report.pages[0]["regions"] if region["layer"] == "fused")
    stdout = " ".join(run_cli_in_process("explain", completed_workspace, region["id"]).stdout.split())
    assert all(
        " ".join(cells) in stdout for part in ("parents", "steps") for cells in region["explanation"][part]
    )
    assert "sigmoid" in dict(region["explanation"]["steps"])["probability"]


def test_corrupted_labels_are_detected_and_stale_stages_are_listed(completed_workspace, samples, tmp_path):
    baseline_issues = GeneratedReport(completed_workspace, "--pages", 0).label_issues
    expected_issues = {}

    def corrupt_labels(coco):
        ids = {category["name"]: category["id"] for category in coco["categories"]}
        names = {image["id"]: image["file_name"] for image in coco["images"]}
        paragraphs = [entry for entry in coco["annotations"] if entry["category_id"] == ids["paragraph"]]
        largest = {entry["image_id"]: entry for entry in sorted(paragraphs, key=lambda entry: entry["area"])}
        renamed, moved, dropped = [entry for page, entry in largest.items() if ".pdf" in names[page]][:3]
        renamed["category_id"] = ids["table"]
        moved["bbox"][1] += 0.55 * moved["bbox"][3]
        coco["annotations"].remove(dropped)
        coco["annotations"] += [moved | {"id": 9001, "bbox": [2, 300, 20, 90]}]
        kinds = {"wrong class": renamed, "misaligned box": moved, "missing": dropped, "empty box": moved}
        expected_issues.update({kind: names[entry["image_id"]] for kind, entry in kinds.items()})

    run_cli_in_process(
        "add",
        completed_workspace,
        "--labels",
        write_edited_coco(samples.labels, tmp_path / "corrupted.json", corrupt_labels),
    )
    run_cli_in_process("run", completed_workspace, "--until", "ingest")
    report = GeneratedReport(completed_workspace, "--pages", 0)
    assert {(issue["kind"], issue["name"]) for issue in report.label_issues} >= set(expected_issues.items())
    assert len(report.label_issues) <= len(baseline_issues) + len(expected_issues)
    assert "labels" in report.get_text("outdated")
    assert "fuse" in report.stderr


def test_held_out_pages_are_used_without_test_labels(completed_workspace):
    run_cli_in_process("run", completed_workspace, "--until", "ingest", "--set", "inputs.test=")
    report = GeneratedReport(completed_workspace, "--pages", 0)
    labelled = query_value(completed_workspace, "select count(*) from pages where split = 'labelled'")
    assert f"{labelled} held-out pages" in report.get_text("confusion")


def test_a_source_is_not_scored_on_pages_that_it_has_not_processed(completed_workspace):
    from docengine.workspace.workspace import Workspace, acquire_write_lock
    from stages.fuse import STAGE
    from stages.runtime.tasks import delete_step_rows

    workspace = Workspace.open(completed_workspace)
    with acquire_write_lock(completed_workspace):
        delete_step_rows(workspace, STAGE.steps[-1], keep=set())
        workspace.ledger.delete_records(workspace.ledger.get_records("fuse").values())
        shutil.rmtree(completed_workspace / "models" / "fusion")
        report = GeneratedReport(completed_workspace, "--pages", 1)
    assert "fuse" in report.get_text("outdated")
    assert "Fused" not in report.get_text("calibration")
    assert "Local prior" in report.get_text("calibration")


def test_report_on_a_new_workspace_after_ocr_and_with_deleted_source_files(tmp_path):
    pages, root = tmp_path / "pages", tmp_path / "ws"
    write_pdf(pages / "a.pdf", "First page", "Second page")
    for number in range(3):
        shutil.copy(pages / "a.pdf", pages / f"copy {number}.pdf")
    labels = write_coco(tmp_path / "labels.json", {"a.pdf#page=1": [[30, 40, 60, 12]]})
    run_cli_in_process("init", root, "--pages", pages, "--labels", labels, *NO_DETECTORS)
    report = GeneratedReport(root)
    assert report.pages == []
    assert "ingested" in report.get_text("pages")
    assert "not run" in report.get_text("outdated")

    run_cli_in_process("run", root, "--until", "ocr")
    report = GeneratedReport(root)
    assert "All 2 pages" in report.get_text("pages")
    assert all(page["image"].startswith("data:image/webp") for page in report.pages)
    assert re.search(r"3 ingest [\w ]* a\.pdf", report.get_text("rejects"))

    shutil.rmtree(pages)
    report = GeneratedReport(root)
    assert "2 of the viewer's pages" in report.get_text("warnings")
    assert [page["lines"][0][0] for page in report.pages] == ["First page", "Second page"]


def test_llm_calls_are_summed_and_rejects_are_grouped(completed_workspace):
    with duckdb.connect() as connection:
        for table, columns in {
            "rejects": "'ocr' as stage, 'p' || i as name, i || ' x 9 pixels is past the limit' as reason",
            "llm_calls": "'m' as model, 'ok' as outcome, 10 input_tokens, 2 output_tokens, 0.01 cost_usd",
        }.items():
            directory = completed_workspace / "tables" / table
            query = (
                f"from '{directory}/schema.parquet' union all by name select {columns} from range(50) t(i)"
            )
            connection.sql(query).write_parquet(str(directory / "more.parquet"))
    report = GeneratedReport(completed_workspace, "--pages", 0)
    assert "50 ocr … x 9 pixels is past the limit" in report.get_text("rejects")
    assert "and 30 more" in report.get_text("rejects")
    assert report.get_table("requests")[1] == ["m", "ok", "50", "500", "100", "$0.50"]


def test_only_an_earlier_report_is_overwritten(completed_workspace, tmp_path):
    directory = tmp_path / "new directory"
    for _ in range(2):
        assert GeneratedReport(completed_workspace, "-n", 0, "-o", directory).path == str(
            directory / "report.html"
        )
    for name, pattern in (
        ("other.html", "other.html"),
        ("labels.json", r"labels\.json.*\.html"),
        ("notes", r"notes.*\.html"),
    ):
        (tmp_path / name).write_text(json.dumps("original"))
        with pytest.raises(UserError, match=pattern):
            run_cli_in_process("report", completed_workspace, "-o", tmp_path / name)
        assert (tmp_path / name).read_text() == '"original"'
    with pytest.raises(UserError, match="absent"):
        run_cli_in_process("report", tmp_path / "absent")
