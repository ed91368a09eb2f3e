import shutil
from contextlib import contextmanager
from pathlib import Path

import duckdb
import pytest
from playwright.sync_api import expect, sync_playwright

from tests.support.cli import NO_DETECTORS, run_cli_in_process
from tests.support.pages import write_coco, write_pdf
from tests.support.report import GeneratedReport

OFFLINE_FLAGS = [
    "--disable-background-networking",
    "--disable-component-update",
    "--host-resolver-rules=MAP * ~NOTFOUND",
]


@pytest.fixture(scope="module")
def browser():
    if not (chromium := shutil.which("chromium")):
        pytest.skip("`chromium` is not on the PATH")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=chromium, args=["--disable-gpu", *OFFLINE_FLAGS])


@contextmanager
def open_report(browser, report, **options):
    """Yield a browser page that shows the report. Fail on any console message, error, dialog or request."""
    page, events, url = browser.new_page(**options), [], Path(report.path).as_uri()
    for event in ("console", "pageerror", "dialog"):
        page.on(event, lambda payload: events.append(payload))
    page.on("request", lambda request: request.url == url or events.append(request))
    page.goto(url)
    yield page
    page.close()
    assert events == []


def write_fake_detector_outputs(root):
    """Derive the detectors' tables from the local prior's and write a loss curve: training takes minutes."""
    tables = root / "tables"
    for source in ("teacher", "student"):
        query = f"""from '{tables}/{source}_regions/schema.parquet' union all by name
            select '{source}' || region_id as region_id, page_id, label, score, x0, y0, x1, y1,
                [[x0, y0, x1, y0, x0, y1]] as polygon
            from '{tables}/prior_regions/*.parquet'"""
        duckdb.sql(query).write_parquet(str(tables / f"{source}_regions" / "fake.parquet"))
    (root / "models" / "student").mkdir(exist_ok=True)
    (root / "models" / "student" / "losses.csv").write_text("step,loss\n10,4.0\n20,2.0\n")


@pytest.mark.slow
def test_viewer_layers_filters_clicks_and_shortcuts(browser, completed_workspace):
    write_fake_detector_outputs(completed_workspace)
    report = GeneratedReport(completed_workspace, "--pages", 5)
    page_entry = next(entry for entry in report.pages if entry["split"] != "unlabelled")

    def get_rendered_ids():
        return set(page.locator("#viewport path").evaluate_all("paths => paths.map(path => path.dataset.id)"))

    def get_expected_ids(layers, min_score=0.3, label=None):
        regions = (
            entry
            for entry in page_entry["regions"]
            if entry["layer"] in layers and entry["score"] >= min_score
        )
        return {entry["id"] for entry in regions if label in (None, entry["label"])}

    with open_report(browser, report) as page:
        title = page.locator("#details h3")
        page.locator("#viewport").click(position={"x": 2, "y": 2})
        for key, index in (("ArrowLeft", 0), ("ArrowRight", 1), ("ArrowLeft", 0)):
            page.keyboard.press(key)
            expect(title).to_have_text(report.pages[index]["name"])
        page.get_by_title(page_entry["name"], exact=True).click()
        assert get_rendered_ids() == get_expected_ids({"fused", "labels"}) != set()

        expect(page.locator("#layer-llm")).to_be_disabled()
        page.keyboard.press("6")
        page.check("#layer-student")
        assert get_rendered_ids() == get_expected_ids({"fused", "student"})
        assert len(page.locator("#viewport path.student").first.get_attribute("d").split()) == 6
        page.uncheck("#layer-student")

        region = next(entry for entry in page_entry["regions"] if entry.get("accepted") and entry["lines"])
        page.fill("#score", "0.05")
        assert get_rendered_ids() == get_expected_ids({"fused"}, 0.05) != get_expected_ids({"fused"})
        page.fill("#score", "0.5")
        page.select_option("#class", region["label"])
        assert get_rendered_ids() == get_expected_ids({"fused"}, 0.5, region["label"])

        page.locator(f"#viewport [data-id='{region['id']}']").click(force=True)
        details = page.locator("#details")
        for text in (
            region["explanation"]["decision"],
            region["explanation"]["steps"][1][1],
            page_entry["lines"][region["lines"][0]][0],
        ):
            expect(details).to_contain_text(text)
        details.get_by_role("button").first.click()
        expect(title).to_contain_text("Local prior")
        expect(details).to_contain_text("Parent of")
        page.keyboard.press("Escape")
        expect(title).to_have_text(page_entry["name"])
        page.keyboard.press("n")
        expect(title).to_contain_text("Fused")

        page.fill("#search", "no page has this text")
        expect(page.locator("#viewport")).to_contain_text("No page")
        page.locator("#confusion").get_by_role("button", name="Local prior").click()
        expect(page.locator("#confusion .panel").first).to_be_hidden()
        expect(page.locator("#confusion .panel").last).to_be_visible()
        assert page.locator("#training polyline").get_attribute("points").split() == [
            "270.0,0.0",
            "540.0,100.0",
        ]


@pytest.mark.slow
def test_html_in_text_file_names_and_classes_is_escaped(browser, tmp_path):
    text = "</script><img src=x onerror=alert(1)><!--"
    label = "<svg onload=alert(2)></script>\"'&amp;"
    name = "<b>x</script><img src=x onerror=alert(3)>'\".pdf"
    pages, root = tmp_path / "pages", tmp_path / "<i onclick=alert(4)>"
    write_pdf(pages / name, *(f"{text} {number}" for number in range(3)))
    (pages / "<script>alert(5)<.pdf").write_text("no PDF")
    boxes = {f"{name}#page={number}": [[29, 39, 254, 15]] for number in (1, 2, 3)}
    boxes[f"{name}#page=1"].append([30, 200, 100, 50])
    labels = write_coco(tmp_path / "labels.json", boxes, label=label)
    run_cli_in_process("init", root, "--pages", pages, "--labels", labels, *NO_DETECTORS)
    run_cli_in_process("run", root)
    shutil.rmtree(pages)  # the viewer then renders the text instead of the image

    # Bypass the Content-Security-Policy, to test the escaping alone.
    with open_report(browser, GeneratedReport(root), bypass_csp=True) as page:
        expect(page.locator("h1")).to_have_text(root.name)
        expect(page.locator("#scores")).to_contain_text("3 held-out pages")
        for section, literal in (
            ("scores", label),
            ("confusion", label),
            ("rejects", "<script>alert(5)<.pdf"),
        ):
            expect(page.locator(f"#{section}")).to_contain_text(literal)
        page.locator(".issue", has_text="Empty box").click()
        expect(page.locator("#list [aria-current=true]")).to_contain_text(f"{name}#page=1")
        expect(page.locator("#details .alert")).to_contain_text(label)
        expect(page.locator("#viewport")).to_contain_text(text)
        page.select_option("#class", label)
        page.locator("#viewport path.fused").first.click(force=True)
        expect(page.locator("#details blockquote")).to_contain_text(text)
        assert page.locator("img, [onerror], [onload], [onclick]").count() == 0
        assert page.locator("script").count() == 2

    page = browser.new_page()
    page.goto((root / "report.html").as_uri())
    with pytest.raises(Exception, match="Content Security Policy"):
        page.add_script_tag(content="document.title = 'ran'")
