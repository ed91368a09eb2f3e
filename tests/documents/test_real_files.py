import pytest
from reportlab.pdfgen.canvas import Canvas

from tests.support.cli import query_rows, run_cli_in_process
from tests.support.pages import write_pdf

LETTER_SIZE, LINN_PHRASE = (1224, 1584), "The LinnSequencer"
# Each page's size in the table frame, its rotation in degrees, and a phrase of its text.
EXPECTED_PAGES = {
    "rotate90-upright.pdf#page=1": (LETTER_SIZE[::-1], 0, "DISTRICT DIRECTOR"),
    "rotate90-table.pdf#page=1": ((1224, 2016), 90, "NICS Firearm Background Checks"),
    "no-tounicode-truetype.pdf#page=1": (LETTER_SIZE, 0, "Phone"),
    "scan-book-page.pdf#page=1": ((768, 942), 0, "went tip-toeing along a path"),
    "scan-no-text-layer.pdf#page=1": (LETTER_SIZE, 0, LINN_PHRASE),
    "scan-invisible-ocr.pdf#page=1": ((1437, 600), 0, "Oppose"),
    "scan-skewed.pdf#page=1": (LETTER_SIZE, 0, LINN_PHRASE),
    "scan-four-orientations.pdf#page=1": (LETTER_SIZE, 0, LINN_PHRASE),
    "scan-four-orientations.pdf#page=2": (LETTER_SIZE[::-1], 90, LINN_PHRASE),
    "scan-four-orientations.pdf#page=3": (LETTER_SIZE, 180, LINN_PHRASE),
    "scan-four-orientations.pdf#page=4": (LETTER_SIZE[::-1], 270, LINN_PHRASE),
    "userunit-poster.pdf#page=1": ((2048, 4096), 0, LINN_PHRASE),
    "text-as-curves.pdf#page=1": ((1191, 1684), 0, "Sample Vector PDF for Testing"),
    "blank.pdf#page=1": ((1440, 1440), 0, ""),
    "password-user.pdf#page=1": ((1191, 1684), 0, "Lorem ipsum dolor sit amet"),
    "rtl-arabic.pdf#page=1": (LETTER_SIZE, 0, "البرمجة بلغة"),
    "multipage-g4.tiff#page=1": ((3307, 4677), 0, "Page"),  # Tesseract recognizes its "1" as "l"
    "multipage-g4.tiff#page=2": ((3307, 4677), 0, "Page2"),
    "multipage-g4.tiff#page=3": ((3307, 4677), 0, "Page3"),
    "grey16.tif": ((64, 64), 0, ""),
    "cmyk.jpg": ((640, 682), 0, "BAIONA"),
    "palette.png": ((640, 682), 0, "BAIONA"),
    "alpha-white-text.png": ((300, 100), 0, "Hello"),
    "exif-orientation6.jpg": ((1200, 1800), 0, "bottom"),
    "jpeg2000.jp2": ((640, 480), 0, ""),
}


@pytest.mark.slow
def test_real_files_with_edge_cases_are_read(external_data, tmp_path, monkeypatch):
    monkeypatch.setenv("DOCENGINE_PDF_PASSWORD", "openpassword")
    workspace = tmp_path / "ws"
    run_cli_in_process("init", workspace, "--pages", external_data / "inputs")
    run_cli_in_process("run", workspace, "--until", "ocr")
    query = """
        select name, width, height, coalesce(turn, 0), coalesce(skew, 0),
            coalesce(string_agg(text, ' ' order by line), '')
        from pages left join page_angles using (page_id) left join ocr_lines using (page_id) group by all"""
    actual_pages, texts = {}, {}
    for name, width, height, rotation, skew, text in query_rows(workspace, query):
        phrase, texts[name] = EXPECTED_PAGES[name][2], text
        actual_pages[name] = (width, height), rotation, phrase if phrase in text else text
        assert skew == pytest.approx(1.9 if "skewed" in name else 0, abs=0.15), name
    assert actual_pages == EXPECTED_PAGES
    assert texts["blank.pdf#page=1"] == ""
    assert query_rows(workspace, "select name from rejects") == [("README.md",)]


@pytest.mark.slow
def test_encrypted_pdfs_are_ingested_once_passwords_are_set(tmp_path, monkeypatch):
    workspace, passwords = tmp_path / "ws", {"a.pdf": "first secret", "b.pdf": "second, secret"}
    write_pdf(tmp_path / "pages" / "open.pdf", "open.pdf")
    for name, password in passwords.items():
        canvas = Canvas(str(tmp_path / "pages" / name), encrypt=password)
        canvas.drawString(50, 700, name)
        canvas.save()
    run_cli_in_process("init", workspace, "--pages", tmp_path / "pages")

    def run_ocr():
        result = run_cli_in_process("run", workspace, "--until", "ocr")
        assert "secret" not in result.output
        return [text for (text,) in query_rows(workspace, "select text from ocr_lines order by text")]

    assert run_ocr() == ["open.pdf"]
    for (reason,) in query_rows(workspace, "select reason from rejects"):
        assert "DOCENGINE_PDF_PASSWORD" in reason
    monkeypatch.setenv("DOCENGINE_PDF_PASSWORD", passwords["a.pdf"])
    assert run_ocr() == ["a.pdf", "open.pdf"]
    assert query_rows(workspace, "select name from rejects where reason like '%PASSWORD_2%'") == [("b.pdf",)]
    monkeypatch.setenv("DOCENGINE_PDF_PASSWORD_2", passwords["b.pdf"])
    assert run_ocr() == ["a.pdf", "b.pdf", "open.pdf"]
    assert not any(b"secret" in path.read_bytes() for path in workspace.rglob("*") if path.is_file())
