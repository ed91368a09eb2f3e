"""Uniform access to the files of a label input: a single file, a directory or a zip archive."""

import os
import zipfile
import zlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import IO

from docengine.documents.discovery import normalize_file_name
from docengine.errors import UserError
from docengine.formats.text_files import decode_text

MAX_LABEL_BYTES = 2_000_000_000
_LABEL_SUFFIXES = (".json", ".xml", ".txt", ".yaml", ".yml", ".names")
_WHITESPACE_AND_BOM_BYTES = b" \t\r\n\xef\xbb\xbf\xff\xfe"


@dataclass
class LabelBundle:
    """The files (members) of a label input, by relative POSIX path."""

    base: Path
    """The directory or zip archive that member names are relative to."""
    members: dict[str, Callable[[], IO[bytes]]] = field(default_factory=dict)
    """The function that opens each member."""
    label_byte_count: int = 0
    assumed_encoding_members: set[str] = field(default_factory=set)
    """The members that `read_text` had to read as Windows-1252."""

    def add_member(
        self, name: str, byte_count: int, open_member: Callable[[], IO[bytes]], is_label: bool = False
    ) -> None:
        """Add a member. It counts towards `MAX_LABEL_BYTES` if it has a label suffix or `is_label` is set."""
        self.members[normalize_file_name(name)] = open_member
        if is_label or name.lower().endswith(_LABEL_SUFFIXES):
            self.label_byte_count += byte_count
        if self.label_byte_count > MAX_LABEL_BYTES:
            raise UserError(
                f"The label files exceed the limit of {MAX_LABEL_BYTES:,} bytes at "
                f"{self.get_member_path(name)}. Import fewer files at a time."
            )

    def add_file(self, path: Path, is_label: bool = False) -> None:
        """Add a file on disk, which may be outside `base`."""
        name = os.path.relpath(path, self.base)
        self.add_member(name, path.stat().st_size, lambda: path.open("rb"), is_label)

    def find_members(self, *suffixes: str) -> list[str]:
        """Return the sorted names of the members that end in one of the lower-case `suffixes`."""
        return sorted(name for name in self.members if name.lower().endswith(suffixes))

    def get_member_path(self, member: str) -> Path:
        """Return a member's path. It does not exist on disk if `base` is a zip archive."""
        return self.base / member

    def read_bytes(self, member: str) -> bytes:
        """Return a member's content."""
        try:
            with self.members[member]() as stream:
                return stream.read()
        except (zipfile.BadZipFile, zlib.error, RuntimeError, EOFError) as error:
            raise _build_extraction_error(self.get_member_path(member), error) from error

    def read_text(self, member: str) -> str:
        """Return a member's content, decoded by `decode_text`."""
        text, is_assumed_encoding = decode_text(self.read_bytes(member), self.get_member_path(member))
        if is_assumed_encoding:
            self.assumed_encoding_members.add(member)
        return text


def extract_text_prefix(content: bytes) -> bytes:
    """Return the start of a text in any Unicode encoding, without its BOM, NULs and leading whitespace."""
    return content[:4096].replace(b"\0", b"").lstrip(_WHITESPACE_AND_BOM_BYTES)


def build_directory_bundle(directory: Path, is_excluded: Callable[[Path], bool]) -> LabelBundle:
    """Return the files under `directory`, except hidden files, workspaces and those that `is_excluded`."""
    bundle = LabelBundle(directory)
    for parent, subdirectories, file_names in os.walk(directory):
        # A workspace, marked by format.json, holds copies of earlier labels.
        subdirectories[:] = [
            name
            for name in subdirectories
            if _is_visible(name) and not Path(parent, name, "format.json").exists()
        ]
        for path in (Path(parent, name) for name in file_names if _is_visible(name)):
            if path.is_file() and not is_excluded(path):
                bundle.add_file(path)
    return bundle


@contextmanager
def open_zip_bundle(path: Path) -> Iterator[LabelBundle]:
    """Open a zip archive as a bundle, without its hidden files."""
    try:
        archive = zipfile.ZipFile(path, metadata_encoding="utf-8")
    except (zipfile.BadZipFile, UnicodeDecodeError) as error:
        raise _build_extraction_error(path, error) from error
    with archive:
        bundle = LabelBundle(path)
        for entry in archive.infolist():
            if not entry.is_dir() and all(map(_is_visible, normalize_file_name(entry.filename).split("/"))):
                bundle.add_member(entry.filename.lstrip("/"), entry.file_size, partial(archive.open, entry))
        yield bundle


def _is_visible(name: str) -> bool:
    return not name.startswith(".") and name != "__MACOSX"


def _build_extraction_error(path: Path, cause: Exception) -> UserError:
    return UserError(f"Cannot extract {path}: {cause}. Unzip the archive and pass the directory.")
