"""/ActualText and Unicode mappings do not add text that the glyphs do not show."""

import pytest

from tests.support.raw_pdf import RawPdf, draw_text, read_line_texts

SECRET = "Paid to Jill Quigley in full"


def mark_span(text, content):
    return f"/Span<</ActualText<feff{text.encode('utf-16-be').hex()}>>>BDC {content} EMC "


@pytest.mark.parametrize("location", ["inline", "resources", "form", "annotation"])
def test_glyphs_are_read_instead_of_their_actual_text(tmp_path, location):
    pdf, shown = RawPdf(), "Paid to XXXX in full"
    content = mark_span(SECRET, draw_text(shown, 30, 200))
    if location == "resources":
        name = pdf.add_resource("Properties", f"/ActualText({SECRET})")
        content = f"/Span {name} BDC {draw_text(shown, 30, 200)} EMC"
    elif location == "form":
        content = f"{pdf.name_resource('XObject', pdf.add_form(content))} Do"
    elif location == "annotation":
        entries = f"/Subtype/Stamp/Rect[0 0 400 300]/AP<</N {pdf.add_form(content)}>>"
        pdf.annotations.append(pdf.add_object(entries))
        content = ""
    assert read_line_texts(pdf.write(tmp_path / "a.pdf", content), "absent") == [shown]


def test_actual_text_of_single_glyphs_is_ignored(tmp_path):
    content = "".join(
        mark_span(letter, draw_text("X", 30 + 8 * index, 200)) for index, letter in enumerate("Jill")
    )
    assert read_line_texts(RawPdf().write(tmp_path / "a.pdf", content), "absent") == ["XXXX"]


def test_partly_covered_span_is_read_without_the_covered_part(tmp_path):
    spans = draw_text("Paid to", 30, 200) + draw_text("Jill Quigley in full", 71, 200)
    page = RawPdf().write(tmp_path / "a.pdf", mark_span(SECRET, spans) + "70 195 62 17 re f")
    assert " ".join(read_line_texts(page)) == "Paid to in full"


def test_actual_text_completes_an_unmapped_ligature(tmp_path):
    pdf = RawPdf()
    font = pdf.add_mapped_font({"H": "\ue001"})
    content = f"BT {font} 12 Tf 30 200 Td (The of) Tj {mark_span('fi', '(H) Tj')} (ce) Tj ET"
    assert read_line_texts(pdf.write(tmp_path / "a.pdf", content), "absent") == ["The office"]


def test_actual_text_restores_the_logical_order_of_a_syllable(tmp_path):
    pdf = RawPdf()
    font = pdf.add_mapped_font({"f": "\u093f", "k": "\u0915"})
    content = mark_span("\u0915\u093f", draw_text("fk", 30, 200, font=font))
    assert read_line_texts(pdf.write(tmp_path / "a.pdf", content), "absent") == ["\u0915\u093f"]


def test_glyph_that_is_mapped_to_a_sentence_is_unreadable(tmp_path):
    pdf = RawPdf()
    content = draw_text("Paid to X in full", 30, 200, font=pdf.add_mapped_font({"X": SECRET}))
    assert read_line_texts(pdf.write(tmp_path / "a.pdf", content), "absent") == ["Paid to \ufffd in full"]


def test_actual_text_corrects_the_case_of_a_mapping(tmp_path):
    pdf = RawPdf()
    font = pdf.add_mapped_font({"N": "n"})
    span = mark_span("\aN", "(N) Tj")  # InDesign writes an indent as a control character
    content = f"BT {font} 12 Tf 30 200 Td {span} (orway) Tj ET"
    assert read_line_texts(pdf.write(tmp_path / "a.pdf", content), "absent") == ["Norway"]
