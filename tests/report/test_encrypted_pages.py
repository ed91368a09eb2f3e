from pathlib import Path

from reportlab.pdfgen.canvas import Canvas

from docengine.documents.file_access import PASSWORD_VARIABLE
from tests.support.cli import run_cli_in_process
from tests.support.pages import write_pdf
from tests.support.report import GeneratedReport


def test_password_protected_pages_are_embedded_only_on_request(tmp_path, monkeypatch):
    root, locked_path = (
        tmp_path / "ws",
        write_pdf(tmp_path / "pages" / "open.pdf", "Agenda").with_stem("locked"),
    )
    canvas = Canvas(str(locked_path), encrypt="test password")
    canvas.drawString(30, 350, "Confidential salaries")
    canvas.save()
    monkeypatch.setenv(PASSWORD_VARIABLE, "test password")
    run_cli_in_process("init", root, "--pages", tmp_path / "pages")
    run_cli_in_process("run", root, "--until", "ocr")

    def contains_locked_page(*options):
        report = GeneratedReport(root, *options)
        has_text = "Confidential" in Path(report.path).read_text()
        assert (len(report.pages), "--include-encrypted" in report.stderr) == (1 + has_text, not has_text)
        return has_text

    assert contains_locked_page("--include-encrypted")
    assert not contains_locked_page()
    # The text is still in the tables when the file is gone.
    locked_path.rename(tmp_path / "moved.pdf")
    assert not contains_locked_page()
    # Earlier releases did not record encrypted files.
    (tmp_path / "moved.pdf").rename(locked_path)
    (root / "encrypted.json").unlink()
    assert not contains_locked_page()
