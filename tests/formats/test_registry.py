from importlib import import_module
from pathlib import Path

import pytest

from docengine.errors import UserError
from docengine.formats import registry
from docengine.formats.interfaces import BundleReader, DocumentReader, ExportPage, FormatWriter
from docengine.formats.writer import OutputRequest, write_output
from docengine.geometry.regions import Regions
from docengine.structures.page import Page


@pytest.mark.parametrize("file_format", registry.FORMATS, ids=lambda file_format: file_format.name)
def test_entry_matches_its_module(file_format):
    module = import_module(file_format.module)
    writer_module = import_module(file_format.writer_module or file_format.module)
    reader, writer = getattr(module, "READER", None), getattr(writer_module, "WRITER", None)
    assert registry.get_format(file_format.name) is file_format
    assert isinstance(reader, DocumentReader | BundleReader) == file_format.is_readable
    assert isinstance(writer, FormatWriter) == file_format.is_writable
    if writer:
        assert writer.describe_correction or not file_format.supports_correction


def test_write_only_format_needs_only_a_module_and_an_entry(tmp_path, monkeypatch):
    (tmp_path / "page_list_format.py").write_text(
        "from docengine.formats.interfaces import FormatWriter\n"
        "def write_pages(context, pages):\n"
        "    context.main_file.write_text(' '.join(name for name, _ in pages))\n"
        "WRITER = FormatWriter(write_pages, main_file='pages.lst', accepts_page_names=True)\n"
    )
    monkeypatch.syspath_prepend(tmp_path)
    page_list = registry.FileFormat(
        "list", "List", "page_list_format", is_readable=False, supports_correction=False, file_suffix=".lst"
    )
    monkeypatch.setattr(registry, "FORMATS", (*registry.FORMATS, page_list))
    assert page_list in registry.list_writable_formats()
    assert page_list not in [*registry.list_readable_formats(), *registry.list_correction_formats()]

    pages = [ExportPage(Page("id", "a.pdf#page=1", "a.pdf", 600, 800, "", 0, True), Regions.empty())]
    for target, output_file in (("out.lst", "out.lst"), ("out", "out/pages.lst")):
        write_output(OutputRequest(page_list, tmp_path / target), {}, pages)
        assert (tmp_path / output_file).read_text() == "a.pdf#page=1"
    with pytest.raises(UserError, match=r"out\.json"):
        write_output(OutputRequest(page_list, tmp_path / "out.json"), {}, pages)


def test_format_is_named_by_the_option_or_else_by_the_suffix():
    expected = {"a.json": "coco", "a.JSONL": "jsonl", "a.parquet": "parquet", "a.b.md": "markdown"}
    assert {name: registry.choose_output_format(None, Path(name)).name for name in expected} == expected
    assert registry.choose_output_format("cvat", Path("a.json")).name == "cvat"
    for name, pattern in (
        ("a.xml", "--format.*page-xml, alto"),
        ("a.csv", "--format.*jsonl"),
        ("a", "--format"),
    ):
        with pytest.raises(UserError, match=pattern):
            registry.choose_output_format(None, Path(name))
