"""Identify the pages of PDFs that need a password, so that the report can leave them out."""

from collections.abc import Sequence
from contextlib import suppress

from docengine.documents.file_access import FileSnapshot, compute_content_digest, get_pdf_passwords
from docengine.errors import PageError
from docengine.execution.parallel import map_pages
from docengine.files import write_json
from docengine.structures.page import Page
from docengine.structures.source_file import SourceFile
from docengine.workspace.workspace import Workspace

_RECORD_FILE, _DIGESTS_KEY = "encrypted.json", "digests"


def record_encrypted_files(workspace: Workspace, files: Sequence[SourceFile]) -> None:
    """Save the content digests of the encrypted `files`, since their text outlasts them in the tables."""
    if not get_pdf_passwords():
        return  # no encrypted file can have been read
    pdf_files = (file for file in files if file.name.lower().endswith(".pdf"))
    results = map_pages(_compute_digest_if_encrypted, pdf_files)
    if digests := {result for _, result in results if isinstance(result, str)}:
        write_json(workspace.root / _RECORD_FILE, {_DIGESTS_KEY: sorted(digests | _read_digests(workspace))})


def find_encrypted_pages(workspace: Workspace, pages: Sequence[Page]) -> set[str]:
    """Return the ids of the `pages` whose file needs a password now, or did when it was ingested."""
    pages_by_path = {page.path: page for page in pages if page.is_pdf}
    results = map_pages(_compute_digest_if_encrypted, pages_by_path.values())
    paths, digests = (
        {page.path for page, result in results if isinstance(result, str)},
        _read_digests(workspace),
    )
    return {
        page.page_id for page in pages if page.path in paths or page.page_id.rpartition("-")[0] in digests
    }


def _read_digests(workspace: Workspace) -> set[str]:
    return set(workspace.read_json(_RECORD_FILE).get(_DIGESTS_KEY, ()))


def _compute_digest_if_encrypted(source: Page | SourceFile) -> str | None:
    import pypdfium2 as pdfium

    with suppress(OSError, PageError):
        try:
            pdfium.PdfDocument(source.path).close()
        except pdfium.PdfiumError as error:
            if error.err_code == pdfium.raw.FPDF_ERR_PASSWORD:
                return compute_content_digest(FileSnapshot.from_path(source.path))
    return None
