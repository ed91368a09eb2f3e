"""Text that a viewer does not show is not read."""

import json

import numpy as np
import pytest
from reportlab.pdfbase.pdfmetrics import stringWidth

from tests.support.cli import query_rows, run_cli_in_process
from tests.support.raw_pdf import RawPdf, draw_paragraph, draw_text, read_line_texts, render_scan

VISIBLE, SECRET = "The harbour board met on Monday", "Account 123-45-6789 of Jill Quigley"
VISIBLE_TEXT, SECRET_TEXT = draw_text(VISIBLE, 30, 250), draw_text(SECRET, 30, 200)
RECTANGLE = "25 195 250 17 re"


def annotate(pdf, entries):
    pdf.annotations.append(pdf.add_object(f"/Type/Annot/Rect[25 195 275 212]{entries}"))
    return SECRET_TEXT


def draw_form(pdf, content, **options):
    return f"{pdf.name_resource('XObject', pdf.add_form(content, **options))} Do "


def cover_with_shading(pdf):
    function = "/Function<</FunctionType 2/Domain[0 1]/C0[1 0 0]/C1[0 0 1]/N 1>>"
    name = pdf.add_resource("Shading", f"/ShadingType 2/ColorSpace/DeviceRGB/Coords[0 0 400 0]{function}")
    return f"{SECRET_TEXT} q {RECTANGLE} W n {name} sh Q"


def cover_with_pattern(pdf):
    entries = "/PatternType 1/PaintType 1/TilingType 1/BBox[0 0 8 8]/XStep 8/YStep 8/Resources<<>>"
    name = pdf.add_resource("Pattern", entries, "0.5 g 0 0 8 8 re f 0 g 0 0 4 4 re f")
    return f"{SECRET_TEXT} /Pattern cs {name} scn {RECTANGLE} f"


def cover_with_masked_image(pdf):
    mask = pdf.add_object("/Subtype/Image/Width 1/Height 1/ColorSpace/DeviceGray/BitsPerComponent 8", b"\xff")
    return SECRET_TEXT + pdf.draw_image(np.zeros((2, 2), np.uint8), 25, 195, 250, 17, f"/SMask {mask}")


HIDING_METHODS = {
    "black rectangle": lambda pdf: f"{SECRET_TEXT} {RECTANGLE} f",
    "white rectangle": lambda pdf: f"{SECRET_TEXT} 1 g {RECTANGLE} f",
    "black background": lambda pdf: f"{RECTANGLE} f {SECRET_TEXT}",
    "rectangle below the ascenders": lambda pdf: f"{SECRET_TEXT} 25 199 250 8 re f",
    "thick stroke": lambda pdf: f"{SECRET_TEXT} 14 w 25 203 m 275 203 l S",
    "noise image": lambda pdf: (
        SECRET_TEXT
        + pdf.draw_image(np.random.default_rng(0).integers(0, 256, (30, 400), np.uint8), 25, 195, 250, 17)
    ),
    "masked image": cover_with_masked_image,
    "shading": cover_with_shading,
    "pattern": cover_with_pattern,
    "transparency group": lambda pdf: (
        SECRET_TEXT + draw_form(pdf, f"{RECTANGLE} f", entries="/Group<</S/Transparency/I true>>")
    ),
    "square annotation": lambda pdf: annotate(pdf, "/Subtype/Square/IC[0 0 0]/C[0 0 0]"),
    "black highlight": lambda pdf: annotate(
        pdf, "/Subtype/Highlight/C[0 0 0]/QuadPoints[25 212 275 212 25 195 275 195]"
    ),
    "stamp annotation": lambda pdf: annotate(
        pdf, f"/Subtype/Stamp/AP<</N {pdf.add_form('0 0 400 300 re f')}>>"
    ),
    "white text": lambda pdf: draw_text(SECRET, 30, 200, state="1 g"),
    "nearly white text": lambda pdf: draw_text(SECRET, 30, 200, state="0.96 g"),
    "invisible mode": lambda pdf: draw_text(SECRET, 30, 200, state="3 Tr"),
    "clipping mode": lambda pdf: draw_text(SECRET, 30, 200, state="7 Tr"),
    "zero opacity": lambda pdf: f"{pdf.add_resource('ExtGState', '/ca 0')} gs {SECRET_TEXT}",
    "outside the page": lambda pdf: draw_text(SECRET, 30, 320),
    "clipping path": lambda pdf: f"0 0 10 10 re W n {SECRET_TEXT}",
    "form box": lambda pdf: draw_form(pdf, SECRET_TEXT, box="0 0 400 100"),
    "hidden layer": lambda pdf: (
        f"/OC {pdf.name_resource('Properties', pdf.add_hidden_layer())} BDC {SECRET_TEXT} EMC"
    ),
    "form in a hidden layer": lambda pdf: draw_form(
        pdf, SECRET_TEXT, entries=f"/OC {pdf.add_hidden_layer()}"
    ),
    "clipped over visible text": lambda pdf: f"0 0 10 10 re W n {draw_text(SECRET, 31, 251)}",
}


@pytest.mark.parametrize("method", HIDING_METHODS)
def test_hidden_text_is_dropped(tmp_path, method):
    pdf = RawPdf()
    page = pdf.write(tmp_path / "a.pdf", VISIBLE_TEXT + HIDING_METHODS[method](pdf))
    assert read_line_texts(page) == [VISIBLE]


@pytest.mark.parametrize(("cover_color", "text_color"), [(0, 1), (1, 0)])
def test_replacement_text_on_a_cover_does_not_reveal_the_original(tmp_path, cover_color, text_color):
    replacement = "REDACTED under section 40 of the Act"
    cover = f"{cover_color} g {RECTANGLE} f {text_color} g {draw_text(replacement, 30, 200)}"
    assert read_line_texts(RawPdf().write(tmp_path / "a.pdf", SECRET_TEXT + cover)) == [replacement]


def test_text_under_block_glyphs_is_dropped(tmp_path):
    pdf = RawPdf()
    font = pdf.add_resource("Font", "/Type/Font/Subtype/Type1/BaseFont/ZapfDingbats")
    page = pdf.write(tmp_path / "a.pdf", SECRET_TEXT + draw_text("n" * 20, 25, 195, 26, font, "-6 Tc"))
    assert not any(map(str.isalnum, "".join(read_line_texts(page))))


@pytest.mark.parametrize("size", [5, 7, 9.5, 12, 30])
@pytest.mark.parametrize("secret", ["Ill-1", "Wj4"])
def test_only_the_covered_part_of_a_line_is_dropped(tmp_path, size, secret):
    left, width = (stringWidth(text, "Helvetica", size) for text in ("Paid id:", secret))
    cover = f"{30 + left} {200 - 0.25 * size} {width} {1.1 * size} re f"
    page = RawPdf().write(tmp_path / "a.pdf", draw_text(f"Paid id:{secret} in full", 30, 200, size) + cover)
    assert " ".join(read_line_texts(page)) == "Paid id: in full"


VISIBLE_STYLES = {
    "white on black": f"{RECTANGLE} f 1 g {SECRET_TEXT}",
    "light grey": f"0.85 g {SECRET_TEXT}",
    "red on a green of the same luminance": f"0 0.5 0 rg {RECTANGLE} f 1 0 0 rg {SECRET_TEXT}",
    "struck through": f"{SECRET_TEXT} 25 203 m 275 203 l S",
    "outlined": draw_text(SECRET, 30, 200, state="0.3 w 1 Tr"),
    "tiny": draw_text(SECRET, 30, 200, size=1.2),
    "descenders clipped": f"0 200 400 100 re W n {SECRET_TEXT}",
    "overprinted": SECRET_TEXT * 3,
    "with a shadow": f"0.6 g {draw_text(SECRET, 31, 199)} 0 g {SECRET_TEXT}",
    "redrawn on its cover": f"{SECRET_TEXT} 1 g {RECTANGLE} f 0 g {SECRET_TEXT}",
    "with an invisible copy": draw_text(SECRET, 30, 200, state="3 Tr") + SECRET_TEXT,
}


@pytest.mark.parametrize("style", VISIBLE_STYLES)
def test_visible_text_is_read_once_from_the_text_layer(tmp_path, style):
    page = RawPdf().write(tmp_path / "a.pdf", VISIBLE_TEXT + VISIBLE_STYLES[style])
    assert read_line_texts(page, "absent") == [VISIBLE, SECRET]


def test_thin_glyphs_are_kept_at_every_subpixel_offset(tmp_path):
    texts = [f"{row}1.1 Ill|i', l-1_1" for row in range(24)]
    content = "".join(
        draw_text(text, 30 + 0.037 * row, 285 - 11.03 * row, 3 + row / 4) for row, text in enumerate(texts)
    )
    assert read_line_texts(RawPdf().write(tmp_path / "a.pdf", content), "absent") == texts


def test_heading_overprinted_word_by_word_is_read_once(tmp_path):
    heading, content = "Minutes of the full meeting of all staff", ""
    words = heading.split()
    for offset in (0, 0.3):
        for index, word in enumerate(words):
            left = stringWidth(" ".join([*words[:index], ""]), "Helvetica", 12)
            content += draw_text(word, 30 + offset + left, 200)
    assert read_line_texts(RawPdf().write(tmp_path / "a.pdf", content), "absent") == [heading]


def test_text_under_a_watermark_is_kept(tmp_path):
    pdf, lines = RawPdf(), [f"{VISIBLE} {row} May" for row in range(14)]
    state = pdf.add_resource("ExtGState", "/ca 0.3")
    watermark = draw_text("DRAFT", 70, 40, 80, state=f"{state} gs", degrees=40)
    texts = read_line_texts(pdf.write(tmp_path / "a.pdf", draw_paragraph(lines) + watermark), "absent")
    assert sorted(texts) == sorted([*lines, "DRAFT"])


@pytest.mark.parametrize("cover", ["path", "annotation", "pixels"])
def test_redaction_of_a_scan_with_an_ocr_layer(tmp_path, cover):
    pdf, rectangle = RawPdf(), f"{RECTANGLE} f "
    content = pdf.draw_image(
        render_scan(tmp_path, VISIBLE_TEXT + SECRET_TEXT + rectangle * (cover == "pixels"))
    )
    content += draw_text(VISIBLE, 30, 250, state="3 Tr") + draw_text(SECRET, 30, 200, state="3 Tr")
    if cover == "annotation":
        annotate(pdf, "/Subtype/Square/IC[0 0 0]")
    page = pdf.write(
        tmp_path / "a.pdf", content + rectangle * (cover == "path") + draw_text("Page 3", 30, 20)
    )
    assert read_line_texts(page) == [VISIBLE, "Page 3"]


@pytest.mark.slow
def test_predict_and_the_ocr_stage_read_the_same_visible_text(completed_workspace, tmp_path):
    pages, workspace = tmp_path / "redacted", tmp_path / "new"
    pdf = RawPdf()
    pdf.write(pages / "a.pdf", VISIBLE_TEXT + HIDING_METHODS["square annotation"](pdf))
    run_cli_in_process("init", workspace, "--pages", pages)
    run_cli_in_process("run", workspace, "--until", "ocr")
    assert query_rows(workspace, "select text from ocr_lines") == [(VISIBLE,)]
    run_cli_in_process("predict", completed_workspace, pages, "-o", tmp_path / "out.jsonl")
    output = json.dumps(json.loads((tmp_path / "out.jsonl").read_text()))
    assert VISIBLE in output and "Quigley" not in output
