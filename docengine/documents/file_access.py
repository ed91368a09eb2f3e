"""Access to a page's file: verification that it is unchanged, and the passwords of encrypted PDFs.

Passwords are read from the environment, and are never written anywhere.
"""

import os
from functools import lru_cache
from pathlib import Path
from typing import NamedTuple

from docengine.errors import InaccessiblePageError
from docengine.files import compute_file_digest
from docengine.structures.page import Page

PASSWORD_VARIABLE = "DOCENGINE_PDF_PASSWORD"


class FileSnapshot(NamedTuple):
    """The current state of a file. Caches use it as their key, so any change invalidates them."""

    path: str
    size: int
    change_stamp: tuple[int, ...]

    @classmethod
    def from_path(cls, path: str | Path) -> "FileSnapshot":
        """Read the state of `path`. Raises `InaccessiblePageError`."""
        try:
            stat = Path(path).stat()
        except OSError as error:
            raise build_access_error(path) from error
        # The process ID keeps a forked process from sharing its parent's open files.
        return cls(str(path), stat.st_size, (stat.st_ino, stat.st_mtime_ns, stat.st_ctime_ns, os.getpid()))


class PdfPasswordError(InaccessiblePageError):
    """An encrypted PDF that none of the configured passwords opens."""


@lru_cache(maxsize=4096)
def compute_content_digest(snapshot: FileSnapshot) -> str:
    """Hash the file's content. The digest is the prefix of its pages' IDs."""
    try:
        return compute_file_digest(Path(snapshot.path))
    except OSError as error:
        raise build_access_error(snapshot.path) from error


def get_verified_snapshot(page: Page) -> FileSnapshot:
    """Return the snapshot of the page's file. Raises `InaccessiblePageError` if it is missing or changed."""
    snapshot = FileSnapshot.from_path(page.path)
    if not page.page_id.startswith(compute_content_digest(snapshot)):
        raise InaccessiblePageError(
            f"{page.path} has changed since it was ingested: restore it, or ingest it with `docengine run`"
        )
    return snapshot


def build_access_error(path: str | Path) -> InaccessiblePageError:
    """Build the error for a file that cannot be opened."""
    return InaccessiblePageError(f"cannot open {path}: the file is missing, or read permission is denied")


def get_password_variables() -> dict[str, str]:
    """Return the environment variables whose names start with `PASSWORD_VARIABLE`."""
    return {name: os.environ[name] for name in os.environ if name.startswith(PASSWORD_VARIABLE)}


def get_pdf_passwords() -> list[str]:
    """Return the non-empty PDF passwords in the environment."""
    return [password for password in get_password_variables().values() if password]


def build_password_error() -> PdfPasswordError:
    """Build the error for an encrypted PDF. Its remedy depends on whether a password is set."""
    if get_pdf_passwords():
        return PdfPasswordError(
            f"the PDF needs a password, and {PASSWORD_VARIABLE} does not open it: "
            f"correct it, or add another as {PASSWORD_VARIABLE}_2, _3 and so on"
        )
    return PdfPasswordError(f"the PDF needs a password: set the environment variable {PASSWORD_VARIABLE}")
