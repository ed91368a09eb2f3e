"""Text that is outside the text layer goes to OCR, and graphics do not."""

import json

import cv2
import numpy as np
import pytest

from docengine.errors import UserError
from docengine.ocr import tesseract
from docengine.ocr.orientation import detect_orientation
from docengine.ocr.reader import read_page
from tests.support.cli import query_rows, run_cli_in_process
from tests.support.raw_pdf import RawPdf, draw_paragraph, draw_text, read_line_texts, render_scan

SCANNED = [
    "The harbour board met on Monday to review the plan",
    "and engineers said that the channel had narrowed by",
    "four metres since the last survey of the northern quay",
]
FOOTER = [f"Copy {row} was supplied by the regional archive for private study only" for row in range(6)]
FOOTER_TEXT = draw_paragraph(FOOTER, y=100, size=11)


def draw_outlines(grey):
    """Return the content that fills the contours of an image from `render_scan`."""
    enlarged = cv2.resize(grey, None, fx=2, fy=2, interpolation=cv2.INTER_CUBIC)
    contours, _ = cv2.findContours((enlarged < 128).view(np.uint8), cv2.RETR_LIST, cv2.CHAIN_APPROX_SIMPLE)
    operators = [
        f"{x / 6:.2f} {300 - y / 6:.2f} {'l' if index else 'm'}"
        for contour in contours
        for index, (x, y) in enumerate(contour[:, 0].tolist())
    ]
    return " ".join(operators) + " f* "


@pytest.mark.parametrize("kind", ["page", "inset", "grey inset", "outlines"])
def test_text_outside_the_text_layer_is_recognized(tmp_path, kind):
    pdf, scan = RawPdf(), render_scan(tmp_path, draw_paragraph(SCANNED))
    if kind == "outlines":
        content = draw_outlines(scan)
    elif kind == "page":
        content = pdf.draw_image(scan)
    else:
        content = pdf.draw_image(scan[90:300] // 4 * (3 if kind == "grey inset" else 4), 20, 200, 360, 63)
    page = pdf.write(tmp_path / "a.pdf", content + FOOTER_TEXT)
    lines = read_page(detect_orientation(page), "eng").lines
    assert [(line.text, line.engine) for line in lines] == [
        *((text, "tesseract") for text in SCANNED),
        *((text, "pdf") for text in FOOTER),
    ]
    assert lines[0].box[:2] == pytest.approx((94, 94) if "inset" in kind else (60, 82), abs=4)


@pytest.mark.parametrize("background", ["", "0.2 g 20 235 360 45 re f 1 g "])
def test_outlined_heading_is_recognized(tmp_path, background):
    heading = draw_outlines(render_scan(tmp_path, draw_text("Annual report", 30, 250, 20)))
    page = RawPdf().write(tmp_path / "a.pdf", FOOTER_TEXT + background + heading)
    assert read_line_texts(page) == ["Annual report", *FOOTER]


def test_image_of_a_ruled_table_is_recognized(tmp_path):
    cells = [
        ["Northern", "Timber", "Monday"],
        ["Southern", "Gravel", "Friday"],
        ["Eastern", "Cement", "Sunday"],
    ]
    table = "".join(
        f"{30 + 110 * column} {250 - 24 * row} 110 24 re S "
        + draw_text(text, 40 + 110 * column, 258 - 24 * row)
        for row, texts in enumerate(cells)
        for column, text in enumerate(texts)
    )
    pdf = RawPdf()
    content = pdf.draw_image(render_scan(tmp_path, table)[:330], 0, 190, 400, 110)
    words = " ".join(read_line_texts(pdf.write(tmp_path / "a.pdf", content + FOOTER_TEXT))).split()
    assert {text for texts in cells for text in texts} <= set(words)


def test_watermark_does_not_disturb_ocr_of_a_scan(tmp_path):
    pdf = RawPdf()
    content = pdf.draw_image(render_scan(tmp_path, draw_paragraph(SCANNED)))
    content += "".join(
        draw_text("Review copy", x, 205, 20, state="0.4 g", degrees=35) for x in (30, 140, 250)
    )
    assert sorted(read_line_texts(pdf.write(tmp_path / "a.pdf", content))) == ["Review copy"] * 3 + sorted(
        SCANNED
    )


@pytest.mark.parametrize("side", [300, 190])
def test_upside_down_scan_with_an_upright_page_number_is_recognized(tmp_path, side):
    pdf, scan = RawPdf(), render_scan(tmp_path, draw_paragraph(SCANNED * 2))
    content = pdf.draw_image(scan[::-1, ::-1], 0, 300 - side, side * 4 / 3, side) + draw_text("7", 380, 10)
    assert [
        text for text in read_line_texts(pdf.write(tmp_path / "a.pdf", content)) if text != "7"
    ] == SCANNED * 2


def draw_chart(pdf, tmp_path):
    bars = "".join(f"0.{index} g {70 + 40 * index} 150 25 {20 + 13 * index} re B " for index in range(7))
    labels = "".join(draw_text(str(2020 + index), 70 + 40 * index, 138, 9) for index in range(7))
    chart = f"60 280 m 60 150 l 360 150 l S {bars} 0 g {labels}"
    chart += draw_text("Tonnes of cargo", 50, 170, 9, degrees=90)
    return pdf.draw_image(render_scan(tmp_path, chart))


def draw_photograph(pdf, tmp_path):
    rng = np.random.default_rng(0)
    octaves = [cv2.resize(rng.uniform(0, 85, (side, 2 * side)), (800, 400)) for side in (4, 20, 100)]
    return pdf.draw_image(sum(octaves).astype(np.uint8), 0, 120, 400, 180)


def draw_rules(pdf, tmp_path):
    grid = "".join(
        f"{30 + 14 * column} {150 + 14 * row} 10 10 re S " for column in range(20) for row in range(4)
    )
    return f"{grid} [2 2] 0 d 30 250 m 370 250 l S"


@pytest.mark.parametrize("draw_graphics", [draw_chart, draw_photograph, draw_rules])
def test_graphics_need_no_ocr(tmp_path, draw_graphics):
    pdf = RawPdf()
    text = read_page(
        pdf.write(tmp_path / "a.pdf", f"q {draw_graphics(pdf, tmp_path)} Q {FOOTER_TEXT}"), "absent"
    )
    assert ([line.text for line in text.lines], text.warnings, text.is_complete) == (FOOTER, (), True)


def test_without_tesseract_only_pages_that_are_mostly_scanned_text_fail(tmp_path, monkeypatch):
    monkeypatch.setattr(tesseract, "find_installation", lambda: tesseract.TesseractInstallation([], None))
    pdf, scan = RawPdf(), render_scan(tmp_path, draw_paragraph(SCANNED))
    text = read_page(
        pdf.write(tmp_path / "a.pdf", pdf.draw_image(scan[:158], 0, 247, 400, 53) + FOOTER_TEXT), "eng"
    )
    assert [line.text for line in text.lines] == FOOTER
    assert not text.is_complete and "Tesseract" in text.warnings[0]
    pdf = RawPdf()
    assert read_page(pdf.write(tmp_path / "b.pdf", draw_photograph(pdf, tmp_path)), "eng").lines == []
    for page_number in ("", draw_text("7", 380, 10)):
        pdf = RawPdf()
        with pytest.raises(UserError, match="Tesseract"):
            read_page(
                pdf.write(tmp_path / f"{len(page_number)}.pdf", pdf.draw_image(scan) + page_number), "eng"
            )


@pytest.mark.slow
def test_known_difficult_pdfs_are_read(external_data, tmp_path):
    source, workspace = external_data / "failing/pages-and-labels", tmp_path / "ws"
    expected = json.loads((source / "expected.json").read_text())
    del expected["scan-spread.pdf"]
    (tmp_path / "pages").mkdir()
    for name in expected:
        (tmp_path / "pages" / name).write_bytes((source / name).read_bytes())
    run_cli_in_process("init", workspace, "--pages", tmp_path / "pages")
    assert "HYSMyeongJo-Medium" in run_cli_in_process("run", workspace, "--until", "ocr").output
    query = "select document, list(text order by line) from ocr_lines join pages using (page_id) group by all"
    lines = dict(query_rows(workspace, query))
    for name, phrases in expected.items():
        text = " ".join(lines[name])
        assert all(phrase in text for phrase in phrases["contains"]), name
        assert not any(phrase in text for phrase in phrases["excludes"]), name
    assert "21" in lines["line-numbers.pdf"]
