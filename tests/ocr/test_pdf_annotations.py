import pytest
from reportlab.pdfgen.canvas import Canvas

from docengine.documents.loader import load_grey
from docengine.errors import PageError
from docengine.ocr.reader import read_page_text
from tests.support.pages import scan_first_page
from tests.support.raw_pdf import HELVETICA, RawPdf, draw_paragraph, draw_text, read_line_texts, render_scan


def add_note(pdf, text, y, entries=""):
    appearance = pdf.add_form(draw_text(text, 2, 5), box="0 0 120 20")
    rectangle = f"/Rect[100 {y} 220 {y + 20}]"
    pdf.annotations.append(pdf.add_object(f"/Subtype/FreeText{rectangle}/AP<</N {appearance}>>{entries}"))


def test_form_values_follow_their_labels(tmp_path):
    canvas = Canvas(str(tmp_path / "a.pdf"), pagesize=(400, 300))
    for y, label, value in ((250, "Vessel", "Grey Heron"), (200, "Cargo", "Sawn timber")):
        canvas.drawString(30, y + 5, label)
        canvas.acroForm.textfield(value, name=label, x=120, y=y, width=150, height=20)
    canvas.save()
    lines = read_page_text(scan_first_page(tmp_path / "a.pdf"), "absent")
    assert [line.text for line in lines] == ["Vessel", "Grey Heron", "Cargo", "Sawn timber"]
    assert lines[1].box == pytest.approx((248, 68, 372, 90), abs=8)


def test_form_value_without_an_appearance_stream_is_read(tmp_path):
    pdf = RawPdf()
    field = pdf.add_object(
        "/Subtype/Widget/FT/Tx/T(a)/V(Grey Heron)/DA(/F 12 Tf 0 g)/Rect[100 200 220 220]/F 4"
    )
    pdf.annotations.append(field)
    pdf.catalog_entries = (
        f"/AcroForm<</Fields[{field}]/NeedAppearances true/DR<</Font<</F <<{HELVETICA}>>>>>>>>"
    )
    assert read_line_texts(pdf.write(tmp_path / "a.pdf", ""), "absent") == ["Grey Heron"]


@pytest.mark.parametrize("page_entries", ["", "/Rotate 90/CropBox[20 30 380 290]"])
def test_only_visible_annotations_are_read(tmp_path, page_entries):
    pdf = RawPdf()
    pdf.page_entries = page_entries
    add_note(pdf, "Approved", 220)
    add_note(pdf, "hidden flag", 190, "/F 2")
    add_note(pdf, "print only", 160, "/F 36")
    layer = pdf.add_form(draw_text("hidden layer", 2, 5), entries=f"/OC {pdf.add_hidden_layer()}")
    appearance = pdf.add_object(
        f"/Subtype/Form/BBox[0 0 120 20]/Resources<</XObject<</X {layer}>>>>", "/X Do"
    )
    pdf.annotations.append(pdf.add_object(f"/Subtype/Stamp/Rect[100 130 220 150]/AP<</N {appearance}>>"))
    add_note(pdf, "covered", 100)
    pdf.annotations.append(pdf.add_object("/Subtype/Square/IC[0 0 0]/Rect[95 95 225 125]"))
    pdf.annotations.append(pdf.add_object("/Subtype/Text/Contents(closed note)/Rect[300 100 320 120]"))
    page = pdf.write(tmp_path / "a.pdf", draw_text("Arrival declaration", 30, 260))
    assert read_line_texts(page, "absent") == ["Arrival declaration", "Approved"]


def test_annotation_on_a_scan_is_read_once(tmp_path):
    pdf, lines = RawPdf(), ["The harbour board met on Monday to review the plan"] * 3
    add_note(pdf, "Approved today", 100)
    page = pdf.write(tmp_path / "a.pdf", pdf.draw_image(render_scan(tmp_path, draw_paragraph(lines))))
    assert read_line_texts(page) == [*lines, "Approved today"]


@pytest.mark.parametrize(
    ("catalog_entries", "text", "is_rejected"),
    [("/NeedsRendering true", "Bitte warten", True), ("", "Please wait...", True), ("", "Tax return", False)],
)
def test_only_dynamic_xfa_forms_are_rejected(tmp_path, catalog_entries, text, is_rejected):
    pdf = RawPdf()
    pdf.catalog_entries = f"/AcroForm<</Fields[]/XFA {pdf.add_object('', '<xdp/>')}>>{catalog_entries}"
    if is_rejected:
        with pytest.raises(PageError, match="XFA"):
            pdf.write(tmp_path / "a.pdf", draw_text(text, 30, 250))
    else:
        assert read_line_texts(pdf.write(tmp_path / "a.pdf", draw_text(text, 30, 250))) == [text]


@pytest.mark.parametrize(
    ("content", "is_shown"),
    [
        ("{on}", True),
        ("{off}", False),
        ("{print_only}", False),
        ("<</Type/OCMD/OCGs {off}>>", False),
        ("<</Type/OCMD/OCGs[{on} {off}]>>", True),
        ("<</Type/OCMD/OCGs[{on} {off}]/P/AllOn>>", False),
        ("<</Type/OCMD/VE[/And {on} [/Not {off}]]>>", True),
        ("<</Type/OCMD/VE[/Not {on}]>>", False),
    ],
)
def test_annotation_is_read_and_rendered_only_if_its_layer_is_on(tmp_path, content, is_shown):
    pdf = RawPdf()
    on, off = (pdf.add_object("/Type/OCG/Name(draft)") for _ in range(2))
    print_only = pdf.add_object("/Type/OCG/Name(print)/Usage<</View<</ViewState/OFF>>>>")
    pdf.catalog_entries = f"/OCProperties<</OCGs[{on} {off} {print_only}]/D<</OFF[{off}]>>>>"
    add_note(pdf, "Jill Quigley", 100, f"/OC {content.format(on=on, off=off, print_only=print_only)}")
    page = pdf.write(tmp_path / "a.pdf", draw_text("Arrival declaration", 30, 260))
    assert read_line_texts(page) == ["Arrival declaration"] + ["Jill Quigley"] * is_shown
    assert (load_grey(page, page.get_frame(400))[100:].min() < 128) == is_shown


@pytest.mark.parametrize("replacement", ["", "REDACTED text"])
def test_hidden_layer_inside_a_visible_annotation_is_dropped(tmp_path, replacement):
    pdf = RawPdf()
    layer = pdf.add_form(draw_text("Jill Quigley", 2, 5), entries=f"/OC {pdf.add_hidden_layer()}")
    appearance = pdf.add_object(
        f"/Subtype/Form/BBox[0 0 120 20]/Resources<</XObject<</X {layer}>>/Font<</F <<{HELVETICA}>>>>>>",
        f"0.9 g 0 0 120 20 re f 0 g /X Do {draw_text(replacement, 2, 5)}",
    )
    pdf.annotations.append(pdf.add_object(f"/Subtype/Stamp/Rect[100 130 220 150]/AP<</N {appearance}>>"))
    page = pdf.write(tmp_path / "a.pdf", draw_text("Arrival declaration", 30, 260))
    assert " ".join(read_line_texts(page)) == f"Arrival declaration {replacement}".strip()
