"""Detect the format of a label input from its content, and read it."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple

from docengine.errors import UserError
from docengine.formats.bundle import LabelBundle, build_directory_bundle, extract_text_prefix, open_zip_bundle
from docengine.formats.interfaces import BundleReader, DocumentReader, Syntax
from docengine.formats.json_files import parse_json
from docengine.formats.label_file import LabelFile
from docengine.formats.registry import FileFormat, get_format, join_readable_titles, list_readable_formats
from docengine.formats.xml_files import parse_xml

COCO_TITLE = get_format("coco").title
_DOCUMENT_SUFFIXES = (".json", ".xml")


class ParsedLabels(NamedTuple):
    """The labels of one input, and the files that they were read from."""

    format_title: str
    label_file: LabelFile
    bundle: LabelBundle
    members: list[str]
    """The members of `bundle` that were read."""


@contextmanager
def read_labels(path: Path, is_excluded: Callable[[Path], bool]) -> Iterator[ParsedLabels]:
    """Read the labels in the file, directory or zip archive at the absolute `path`.

    `is_excluded` filters the files of a directory. The bundle's members are readable until the context exits.
    Raises `UserError` unless the input holds valid labels in exactly one format.
    """
    if path.is_dir():
        bundle = build_directory_bundle(path, is_excluded)
        yield _read_bundle(path, bundle, bundle.find_members(*_DOCUMENT_SUFFIXES))
    elif any(reader.is_dataset_file(path) for reader in _load_readers(BundleReader).values()):
        yield _read_bundle(path, build_directory_bundle(path.parent, is_excluded), [])
    elif _is_zip_archive(path):
        with open_zip_bundle(path) as bundle:
            yield _read_bundle(path, bundle, bundle.find_members(*_DOCUMENT_SUFFIXES))
    else:
        bundle = LabelBundle(path.parent)
        bundle.add_file(path, is_label=True)
        yield _read_bundle(path, bundle, list(bundle.members))


def _load_readers[Reader](reader_type: type[Reader]) -> dict[FileFormat, Reader]:
    return {
        file_format: reader
        for file_format in list_readable_formats()
        if isinstance(reader := file_format.load_reader(), reader_type)
    }


def _is_zip_archive(path: Path) -> bool:
    with path.open("rb") as file:
        return file.read(2) == b"PK"


def _read_bundle(path: Path, bundle: LabelBundle, document_members: list[str]) -> ParsedLabels:
    results = _read_documents(path, bundle, document_members)
    for file_format, reader in _load_readers(BundleReader).items():
        if labels_and_members := reader.read_bundle(path, bundle, bool(results)):
            label_file, members = labels_and_members
            results.append(ParsedLabels(file_format.title, label_file, bundle, members))
    if not results:
        raise UserError(
            f"{path} contains no labels in a supported format. "
            f"Pass a file, directory or zip archive of {join_readable_titles()} labels."
        )
    if len(results) > 1:
        examples = " and ".join(f"{result.format_title} ({result.members[0]})" for result in results)
        raise UserError(
            f"{path} contains labels in several formats: {examples}. Pass the file or directory of one."
        )
    return results[0]


def _read_documents(path: Path, bundle: LabelBundle, members: list[str]) -> list[ParsedLabels]:
    """Return one result per format. A malformed file is an error; an unknown one (METS, say) is skipped."""
    readers = _load_readers(DocumentReader)
    results: dict[FileFormat, ParsedLabels] = {}
    for member in members:
        member_path = bundle.get_member_path(member)
        syntax, document = _parse_document(bundle, member)
        for file_format, reader in readers.items():
            if reader.syntax == syntax and reader.matches_document(document):
                result = results.setdefault(
                    file_format, ParsedLabels(file_format.title, LabelFile(path), bundle, [])
                )
                reader.add_pages(result.label_file, document, member_path)
                result.members.append(member)
                break
    superseded = {name for file_format in results for name in readers[file_format].supersedes}
    return [result for file_format, result in results.items() if file_format.name not in superseded]


def _parse_document(bundle: LabelBundle, member: str) -> tuple[Syntax | None, object]:
    """Parse as XML or JSON, according to the first character or else the suffix."""
    path = bundle.get_member_path(member)
    first_character, suffix = extract_text_prefix(bundle.read_bytes(member))[:1], path.suffix.lower()
    starts_like_json = first_character in (b"{", b"[")
    if first_character == b"<" or (suffix == ".xml" and not starts_like_json):
        return "xml", parse_xml(bundle.read_text(member), path)
    if starts_like_json or suffix == ".json":
        return "json", parse_json(bundle.read_text(member), path)
    return None, None
