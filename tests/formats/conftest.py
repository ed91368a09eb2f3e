"""Fixtures for importing labels of two sheets, which exist as images and as the pages of one PDF."""

import shutil

import pytest

from tests.support.labels import extract_boxes, init_and_read_labels, write_page_images
from tests.support.pages import write_pdf


@pytest.fixture
def import_boxes(tmp_path):
    """Return a function that imports labels for 600 x 800 pages, and returns (class, box) by page name."""
    write_page_images(tmp_path / "sheets", "sheet-1.png", "sheet-2.png", size=(600, 800))
    write_pdf(tmp_path / "sheets" / "book.pdf", "first", "second")

    def import_into_new_workspace(labels_path, *options):
        shutil.rmtree(tmp_path / "ws", ignore_errors=True)
        return extract_boxes(
            init_and_read_labels(tmp_path / "ws", tmp_path / "sheets", labels_path, *options)
        )

    return import_into_new_workspace
