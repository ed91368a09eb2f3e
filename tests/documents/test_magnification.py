import numpy as np
import pytest
from PIL import Image

from docengine.documents.binarization import MAX_COMPONENTS
from docengine.documents.loader import load_components
from docengine.documents.magnification import detect_magnification
from docengine.geometry.boxes import compute_box_sizes
from docengine.ocr.orientation import detect_orientation
from docengine.workspace.reader import WorkspaceReader
from docengine.workspace.workspace import Workspace
from tests.support.cli import query_rows, run_cli_in_process
from tests.support.large_pages import write_columns, write_receipt
from tests.support.pages import scan_first_page


def get_character_height(page):
    return np.median(compute_box_sizes(load_components(page).get_character_boxes())[:, 1])


@pytest.mark.parametrize("name", ["a.pdf", "a.pgm"])
def test_long_receipt_has_the_character_height_of_a_short_one(tmp_path, name):
    short_page = detect_orientation(write_receipt(tmp_path / f"short-{name}", 600)[0])
    long_page = detect_orientation(write_receipt(tmp_path / name, 8000)[0])
    assert short_page.magnification == 1
    assert get_character_height(long_page) == pytest.approx(get_character_height(short_page), rel=0.25)


@pytest.mark.parametrize("name", ["a.pdf", "a.pgm"])
def test_broadsheet_keeps_all_its_characters(tmp_path, name):
    page = detect_orientation(write_columns(tmp_path / name, (1650, 2300), 9))
    assert get_character_height(page) >= 6
    assert len(load_components(page).boxes) > MAX_COMPONENTS


@pytest.mark.parametrize(("size", "font_size"), [((595, 842), 8), ((1190, 1684), 18), ((2380, 3368), 48)])
def test_page_with_ordinary_characters_is_not_magnified(tmp_path, size, font_size):
    assert detect_magnification(write_columns(tmp_path / "a.pdf", size, font_size)) == 1


@pytest.mark.parametrize("kind", ["blank", "noise", "halftone"])
def test_sheet_without_text_is_not_magnified(tmp_path, kind):
    y, x = np.ogrid[:2600, :1800]
    is_white = {
        "blank": x + y >= 0,
        "noise": np.random.default_rng(0).random((2600, 1800)) > 0.2,
        "halftone": np.sin(0.7 * x) * np.sin(0.7 * y) < 0.3 + 0.5 * np.sin(x / 300),
    }[kind]
    Image.fromarray(is_white).save(tmp_path / "a.pbm")
    assert detect_magnification(scan_first_page(tmp_path / "a.pbm")) == 1


def test_workspace_stores_the_magnification_of_long_pages_only(tmp_path):
    (tmp_path / "pages").mkdir()
    pages = [write_receipt(tmp_path / "pages" / f"{height}.pdf", height)[0] for height in (4000, 600)]
    run_cli_in_process("init", tmp_path / "ws", "--pages", tmp_path / "pages")
    run_cli_in_process("run", tmp_path / "ws", "--until", "ingest")
    assert len(query_rows(tmp_path / "ws", "from page_scales")) == 1
    stored_pages = WorkspaceReader(Workspace.open(tmp_path / "ws")).iter_pages()
    assert {page.name: page.magnification for page in stored_pages} == {
        page.name: detect_orientation(page).magnification for page in pages
    }
