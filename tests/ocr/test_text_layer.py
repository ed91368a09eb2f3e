"""The characters, words and lines of a text layer."""

import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from reportlab.pdfbase.pdfmetrics import stringWidth

from docengine.ocr.orientation import detect_orientation
from docengine.ocr.reader import read_page_text
from tests.support.raw_pdf import RawPdf, draw_paragraph, draw_text, read_line_texts

PROSE = [
    "The harbour board met on Monday to review the plan",
    "and engineers said that the channel had narrowed by",
    "four metres since the last survey of the northern quay",
    "so the board asked for new depth readings each week",
]
COLUMNS = ["港の会議は月曜日、開かれた。", "北の水路は前より狭くなった", "工事は春までに終わる予定だ"]


def draw_words(text, x, y, degrees):
    """Draw each word as a text object of its own, without spaces."""
    words, content = text.split(), ""
    for index, word in enumerate(words):
        offset = stringWidth(" ".join([*words[:index], ""]), "Helvetica", 10)
        angle = np.radians(degrees)
        content += draw_text(
            word, x + offset * np.cos(angle), y + offset * np.sin(angle), 10, degrees=degrees
        )
    return content


@pytest.mark.parametrize("degrees", [30, 45, 90, 135, 180, 270, 300])
def test_text_is_read_along_its_direction(tmp_path, degrees):
    cos, sin = np.cos(np.radians(degrees)), np.sin(np.radians(degrees))
    content = "".join(
        draw_words(line, 200 - 115 * cos + 13 * row * sin, 150 - 115 * sin - 13 * row * cos, degrees)
        for row, line in enumerate(PROSE[:3])
    )
    page = RawPdf().write(tmp_path / "a.pdf", content)
    assert [line.text for line in read_page_text(page, "absent")] == PROSE[:3]
    assert read_line_texts(page, "absent") == PROSE[:3]


def test_diagonal_headers_are_separate_lines_from_left_to_right(tmp_path):
    headers = ["Depth in metres", "Width in metres", "Month of survey"]
    content = "".join(draw_words(text, 60 + 40 * column, 60, 45) for column, text in enumerate(headers))
    page = RawPdf().write(tmp_path / "a.pdf", draw_paragraph(PROSE) + content)
    assert read_line_texts(page, "absent") == PROSE + headers


@pytest.mark.parametrize("writing_mode", ["V", "H"])
def test_vertical_columns_are_read_from_right_to_left(tmp_path, writing_mode):
    pdf, content = RawPdf(), ""
    font = pdf.add_japanese_font(writing_mode)
    for column, text in enumerate(COLUMNS):
        for row, part in enumerate([text] if writing_mode == "V" else text):
            content += draw_text(part.encode("utf-16-be"), 300 - 26 * column, 270 - 16 * row, 16, font)
    page = pdf.write(tmp_path / "a.pdf", content)
    assert detect_orientation(page).rotation_degrees == 0
    assert read_line_texts(page, "absent") == COLUMNS


READ_WITHOUT_SYSTEM_FONTS = """
import ctypes, pathlib, sys
import pypdfium2.raw as pdfium_c
from docengine.documents.loader import scan_file
from docengine.ocr.reader import read_page

pdfium_c.FPDF_DestroyLibrary()
directories = (ctypes.c_char_p * 2)(sys.argv[1].encode())
paths = ctypes.cast(directories, ctypes.POINTER(ctypes.POINTER(ctypes.c_char)))
pdfium_c.FPDF_InitLibraryWithConfig(pdfium_c.FPDF_LIBRARY_CONFIG(version=2, m_pUserFontPaths=paths))
for path in sorted(pathlib.Path(sys.argv[1]).glob("*.pdf")):
    text = read_page(scan_file(path, path.name)[0], "absent")
    assert "HeiseiMin-W3" in text.warnings[0]
    assert all(line.box[2] - line.box[0] > 20 and line.box[3] - line.box[1] > 20 for line in text.lines)
    print(*(line.text for line in text.lines))
"""


def test_font_without_glyphs_gives_a_warning_and_only_uncovered_text(tmp_path):
    for mode, step, cover in (("H", (0, 26), "95 238 290 24"), ("V", (-26, 0), "63 20 22 260")):
        pdf = RawPdf()
        font = pdf.add_japanese_font(mode)
        content = "".join(
            draw_text(text.encode("utf-16-be"), 100 + step[0] * index, 270 - step[1] * index, 16, font)
            for index, text in enumerate(COLUMNS)
        )
        pdf.write(tmp_path / f"{mode}.pdf", f"{content} 1 g {cover} re f")
    command = [sys.executable, "-X", "utf8", "-c", READ_WITHOUT_SYSTEM_FONTS, tmp_path]
    output = subprocess.check_output(command, cwd=Path(__file__).parents[2], encoding="utf-8")
    assert output.splitlines() == [f"{COLUMNS[0]} {COLUMNS[2]}"] * 2


@pytest.mark.parametrize("degrees", [0, 90])
def test_separate_accents_are_composed(tmp_path, degrees):
    # As in TeX: the accent, then a kern back to under it. The cedilla follows its letter.
    array = "[(R) -111 (´) 444 (esum) -111 (´) 444 (e M) -111 (¨) 444 (uller fac) 417 (¸) -84 (ade x^2 `a`)]"
    content = draw_text("@", 100, 50, degrees=degrees).replace("(@) Tj", f"{array} TJ")
    assert read_line_texts(RawPdf().write(tmp_path / "a.pdf", content), "absent") == [
        "Résumé Müller façade x^2 `a`"
    ]


def test_operators_that_are_mapped_to_letters_are_corrected(tmp_path):
    pdf = RawPdf()
    font = pdf.add_mapped_font({"=": "¼", "+": "þ", "(": "ð", ")": "Þ"})
    content = draw_text("n = (a + b)", 30, 250, font=font) + draw_text("Það þarf ¼", 30, 200)
    assert read_line_texts(pdf.write(tmp_path / "a.pdf", content), "absent") == ["n = (a + b)", "Það þarf ¼"]


@pytest.mark.parametrize("lam_alef", ["لا", "\ufefb"])
def test_arabic_ligatures_are_in_logical_order(tmp_path, lam_alef):
    pdf = RawPdf()
    font = pdf.add_mapped_font({"a": "ا", "b": "ل", "c": "ط", "d": lam_alef, "e": "ب", "h": "في"})
    page = pdf.write(tmp_path / "a.pdf", draw_text("edcba h", 100, 200, font=font))
    assert read_line_texts(page, "absent") == ["في الطلاب"]


@pytest.mark.parametrize(("numbers", "size", "x"), [("21 22 23 24", 7, 42), ("8 9 10 11", 8, 348)])
def test_margin_line_numbers_are_their_own_lines(tmp_path, numbers, size, x):
    content = ""
    for row, (number, line) in enumerate(zip(numbers.split(), PROSE, strict=True)):
        left = 58 if x < 100 else 340 - stringWidth(line, "Helvetica", 12)
        parts = draw_text(number, x, 250 - 16 * row, size), draw_text(line, left, 250 - 16 * row)
        content += "".join(parts if x < 100 else parts[::-1])
    assert sorted(read_line_texts(RawPdf().write(tmp_path / "a.pdf", content))) == sorted(
        PROSE + numbers.split()
    )


def test_numbers_of_a_list_stay_with_their_entries(tmp_path):
    content = "".join(
        draw_text(str(row + 1), 44, 250 - 32 * row, 10) + draw_paragraph(PROSE[:2], 58, 250 - 32 * row)
        for row in range(4)
    )
    assert read_line_texts(RawPdf().write(tmp_path / "a.pdf", content))[::2] == [
        f"{number} {PROSE[0]}" for number in range(1, 5)
    ]


HEADING = "Decisions of the northern harbour board"
WRONG_MAPPINGS = {
    "private use": {character: chr(0xE000 + ord(character)) for character in HEADING},
    "null": dict.fromkeys(HEADING.replace(" ", ""), "\0"),
    "shifted letters": {chr(97 + index): chr(97 + (index + 3) % 26) for index in range(26)},
    "glyph ids": {character: chr(ord(character) - 29) for character in HEADING.replace(" ", "")},
    "symbols": {character: "!#$%&*+<=>?@[]{}"[ord(character) % 16] for character in HEADING.replace(" ", "")},
}


@pytest.mark.parametrize("mapping", WRONG_MAPPINGS)
def test_font_without_a_usable_mapping_is_recognized(tmp_path, mapping):
    pdf = RawPdf()
    heading = draw_text(HEADING, 30, 275, 16, pdf.add_mapped_font(WRONG_MAPPINGS[mapping]))
    lines = read_page_text(pdf.write(tmp_path / "a.pdf", heading + draw_paragraph(PROSE)), "eng")
    assert [(line.text, line.engine) for line in lines] == [(HEADING, "tesseract")] + [
        (text, "pdf") for text in PROSE
    ]
    assert lines[0].words[0].box == pytest.approx((62, 27, 198, 50), abs=4)


def test_single_word_that_maps_to_symbols_is_recognized(tmp_path):
    pdf = RawPdf()
    font = pdf.add_mapped_font(dict(zip("Phone", '"7+%-', strict=True)))
    assert read_line_texts(pdf.write(tmp_path / "a.pdf", draw_text("Phone", 30, 250, font=font))) == ["Phone"]


@pytest.mark.parametrize("degrees", [0, 90])
def test_only_words_with_an_unmapped_glyph_are_recognized(tmp_path, degrees):
    pdf, text = RawPdf(), "The office confirmed 1l0O on the way"
    content = draw_text(text, 100, 40, font=pdf.add_mapped_font({"f": "\0"}), degrees=degrees)
    (line,) = read_page_text(pdf.write(tmp_path / "a.pdf", content), "eng")
    assert (line.text, line.engine) == (text, "pdf")
