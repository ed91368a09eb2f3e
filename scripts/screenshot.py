"""Capture a workspace's report for the README: python scripts/screenshot.py WS OUT.png"""

import argparse
import io
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

from PIL import Image
from playwright.sync_api import sync_playwright

VIEWPORT_SIZE = {"width": 1400, "height": 1000}
MAX_FILE_BYTES = 300_000
OFFLINE_FLAGS = [
    "--disable-background-networking",
    "--disable-component-update",
    "--host-resolver-rules=MAP * ~NOTFOUND",
]


def capture_report(report_path: Path, page_name: str, region_index: int) -> Image.Image:
    """Return a screenshot of the report with one page open and one fused region selected."""
    chromium = shutil.which("chromium") or sys.exit("Install Chromium, and put `chromium` on the PATH.")
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=chromium, args=OFFLINE_FLAGS)
        page = browser.new_page(viewport=VIEWPORT_SIZE)
        page.goto(report_path.as_uri())
        # Shrink the viewer, which would otherwise fill the viewport and hide the heading.
        page.locator("#viewer").evaluate(
            "viewer => viewer.style.height = `${innerHeight - viewer.getBoundingClientRect().top - 20}px`"
        )
        page.locator("#list li", has_text=page_name).first.click()
        # Regions are drawn in order of decreasing area.
        page.locator("#viewport path.fused:not(.unaccepted)").nth(region_index).click(force=True)
        page.mouse.move(0, 0)
        return Image.open(io.BytesIO(page.screenshot())).convert("RGB")


def main() -> None:
    """Build the report, capture it, and save it as a palette PNG."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("workspace")
    parser.add_argument("output", type=Path)
    parser.add_argument("--page", default=".pdf", help="part of the name of the page to show")
    parser.add_argument(
        "--region", type=int, default=0, help="index of the region to explain; 0 is the largest"
    )
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as temporary_directory:
        report_path = Path(temporary_directory) / "report.html"
        command = Path(sys.executable).with_name("docengine")
        subprocess.run([command, "report", arguments.workspace, "-o", report_path], check=True)
        image = capture_report(report_path, arguments.page, arguments.region)
    image.quantize(256, Image.Quantize.MEDIANCUT, kmeans=2, dither=Image.Dither.NONE).save(
        arguments.output, optimize=True
    )
    if (byte_count := arguments.output.stat().st_size) > MAX_FILE_BYTES:
        sys.exit(
            f"{arguments.output} has {byte_count:,} bytes; the limit is {MAX_FILE_BYTES:,}. "
            "Choose a simpler --page."
        )


if __name__ == "__main__":
    main()
