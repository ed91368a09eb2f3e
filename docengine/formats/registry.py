"""The registry of file formats.

To add a format, write a module that defines `READER`, `WRITER` or both (see `interfaces`), and add an entry
to `FORMATS`. The CLI imports this module at start-up, so it imports a format's module only on first use.
"""

from dataclasses import dataclass
from importlib import import_module
from pathlib import Path
from typing import TYPE_CHECKING

from docengine.errors import UserError

if TYPE_CHECKING:
    from docengine.formats.interfaces import BundleReader, DocumentReader, FormatWriter


@dataclass(frozen=True)
class FileFormat:
    """What is known about a format without importing its module."""

    name: str
    """The value of `--format`."""
    title: str
    """The name in messages."""
    module: str
    is_readable: bool = True
    """Whether the module defines `READER`."""
    is_writable: bool = True
    """Whether the module defines `WRITER`."""
    supports_correction: bool = True
    """Whether `select` offers it, if it is writable. `WRITER` must then define `describe_correction`."""
    file_suffix: str | None = None
    """The suffix of an output path that requests a single file. None if the output is always a directory."""
    writer_module: str | None = None
    """The module that defines `WRITER`, if it is not `module`."""
    is_label_format: bool = True
    """Whether its output is training data, from which `export` omits test pages by default."""

    def load_reader(self) -> "DocumentReader | BundleReader":
        """Import the format's module and return its reader."""
        return import_module(self.module).READER

    def load_writer(self) -> "FormatWriter":
        """Import the format's module and return its writer."""
        return import_module(self.writer_module or self.module).WRITER


def _define_document_format(name: str, title: str, file_suffix: str | None = None) -> FileFormat:
    return FileFormat(
        name,
        title,
        f"docengine.formats.{name}",
        is_readable=False,
        supports_correction=False,
        file_suffix=file_suffix,
        is_label_format=False,
    )


FORMATS = (
    FileFormat("coco", "COCO", "docengine.formats.coco", file_suffix=".json"),
    FileFormat("yolo", "YOLO", "docengine.formats.yolo"),
    FileFormat(
        "page-xml",
        "PAGE-XML",
        "docengine.formats.page_xml",
        file_suffix=".xml",
        writer_module="docengine.formats.page_xml_writer",
    ),
    FileFormat(
        "label-studio",
        "Label Studio",
        "docengine.formats.label_studio_reader",
        file_suffix=".json",
        writer_module="docengine.formats.label_studio",
    ),
    FileFormat("cvat", "CVAT", "docengine.formats.cvat", is_readable=False, file_suffix=".json"),
    FileFormat("cvat-xml", "CVAT XML", "docengine.formats.cvat_xml", is_writable=False),
    FileFormat("voc", "Pascal VOC", "docengine.formats.pascal_voc", is_writable=False),
    FileFormat("labelme", "labelme", "docengine.formats.labelme", is_writable=False),
    FileFormat(
        "alto",
        "ALTO",
        "docengine.formats.alto",
        supports_correction=False,
        file_suffix=".xml",
        writer_module="docengine.formats.alto_writer",
    ),
    _define_document_format("markdown", "Markdown", ".md"),
    _define_document_format("jsonl", "JSON Lines", ".jsonl"),
    _define_document_format("parquet", "Parquet", ".parquet"),
    _define_document_format("crops", "Crops"),
    _define_document_format("overlay", "Overlay"),
)
"""If two readers recognize the same file, the earlier one reads it."""
_DEFAULT_FORMAT_BY_SUFFIX = {".json": "coco"}
"""For a suffix that several formats share."""


def get_format(name: str) -> FileFormat:
    """Return the format whose `--format` value is `name`. Raises `KeyError` if there is none."""
    return {file_format.name: file_format for file_format in FORMATS}[name]


def choose_output_format(name: str | None, target: Path) -> FileFormat:
    """Return the format `name` if it is set, else the one that the suffix of `target` names."""
    suffix, formats = target.suffix.lower(), list_writable_formats()
    if name := name or _DEFAULT_FORMAT_BY_SUFFIX.get(suffix):
        return get_format(name)
    matches = [file_format for file_format in formats if file_format.file_suffix == suffix]
    if len(matches) == 1:
        return matches[0]
    names = ", ".join(file_format.name for file_format in matches or formats)
    problem = (
        f"the suffix {suffix}, which several formats share" if matches else "no suffix that names a format"
    )
    raise UserError(f"-o {target} has {problem}. Pass --format with one of: {names}.")


def list_readable_formats() -> list[FileFormat]:
    """Return the formats that labels can be imported from."""
    return [file_format for file_format in FORMATS if file_format.is_readable]


def list_writable_formats() -> list[FileFormat]:
    """Return the formats that `export` and `predict` can write."""
    return [file_format for file_format in FORMATS if file_format.is_writable]


def list_correction_formats() -> list[FileFormat]:
    """Return the formats in which `select` can write pre-annotations."""
    return [file_format for file_format in list_writable_formats() if file_format.supports_correction]


def list_file_suffixes() -> list[str]:
    """Return the suffixes that mark an output path as a single file."""
    return [file_format.file_suffix for file_format in list_writable_formats() if file_format.file_suffix]


def join_readable_titles() -> str:
    """Return the readable formats' titles as a phrase for messages: `A, B or C`."""
    *titles, last_title = (file_format.title for file_format in list_readable_formats())
    return f"{', '.join(titles)} or {last_title}"
