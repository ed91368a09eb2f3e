"""Scanning of one source file in a worker process, with failures returned as values."""

import os
from pathlib import Path

from docengine.documents.file_access import PdfPasswordError, get_pdf_passwords
from docengine.errors import InaccessiblePageError, PageError
from docengine.execution.parallel import run_isolated
from docengine.structures.page import Page
from docengine.structures.source_file import SourceFile

ScanResult = list[Page] | str
"""A file's pages, or the reason that it has none."""


class TransientScanFailure(str):
    """The reason for a failure that may not recur in the next run, even if the file is unchanged."""


class PasswordScanFailure(TransientScanFailure):
    """The failure for an encrypted PDF that no configured password opens."""


def scan_source(file: SourceFile) -> ScanResult:
    """Return the pages of `file`, or the reason that it has none."""
    if failure := check_file_metadata(file):
        return failure
    try:
        return run_isolated(_scan_pages, file)
    except PdfPasswordError as error:
        return PasswordScanFailure(error)
    except InaccessiblePageError as error:
        return TransientScanFailure(error)
    except PageError as error:
        return str(error)


def is_accessible_again(file: SourceFile, needs_password: bool) -> bool:
    """Return whether the transient failure of `file` is resolved.

    Every run calls this, so the file is opened only if that can succeed.
    """
    if not os.access(file.path, os.R_OK) or (needs_password and not get_pdf_passwords()):
        return False
    return not isinstance(scan_source(file), TransientScanFailure)


def check_file_metadata(file: SourceFile) -> str | None:
    """Return the reason that `file` has no pages, if that is known without opening it."""
    try:
        file.path.encode()
    except UnicodeEncodeError:
        return "the file's name is not valid UTF-8: rename it"
    if file.is_inaccessible:
        return TransientScanFailure("inaccessible: a broken link, or a directory that cannot be read")
    return None if file.has_page_suffix else "not a PDF or an image, going by its extension"


def _scan_pages(file: SourceFile) -> list[Page]:
    from docengine.documents.loader import scan_file

    return scan_file(Path(file.path), file.name)
