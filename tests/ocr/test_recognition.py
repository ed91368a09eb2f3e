from random import Random

import numpy as np
import pytest
from PIL import Image
from reportlab.pdfgen.canvas import Canvas

from docengine.errors import UserError
from docengine.ocr import image_parts, orientation, tesseract
from docengine.ocr.orientation import detect_orientation
from docengine.ocr.reader import read_page
from docengine.ocr.recognition import recognize_page
from docengine.structures.text import get_line_boxes
from tests.support.large_pages import WORDS, save_page, write_greek_page, write_receipt, write_spread
from tests.support.pages import scan_first_page


@pytest.mark.parametrize("max_band_length", [30_000, 2500])
def test_long_receipt_is_read_line_by_line(tmp_path, monkeypatch, max_band_length):
    monkeypatch.setattr(image_parts, "_MAX_BAND_LENGTH", max_band_length)
    monkeypatch.setattr(image_parts, "_CUT_SEARCH_LENGTH", 300)
    page, texts = write_receipt(tmp_path / "a.pgm", 3000)
    lines = recognize_page(detect_orientation(page), "eng")
    assert sum(line.text == text for line, text in zip(lines, texts, strict=True)) >= len(texts) - 1
    assert get_line_boxes(lines)[:, 3] == pytest.approx(80 * np.arange(1, len(texts) + 1), abs=7)


def test_straight_receipt_with_slanted_lines_is_not_cropped_by_deskewing(tmp_path):
    write_receipt(tmp_path / "a.pgm", 4000)
    image = Image.open(tmp_path / "a.pgm")
    shear = (1, 0, 0, 0.04, 1, 0)
    image.transform(image.size, Image.AFFINE, shear, Image.BILINEAR, fillcolor=255).save(tmp_path / "b.pgm")
    image.rotate(2, Image.BILINEAR, expand=True, fillcolor=255).save(tmp_path / "c.pgm")
    assert detect_orientation(scan_first_page(tmp_path / "b.pgm")).skew_degrees == 0
    assert detect_orientation(scan_first_page(tmp_path / "c.pgm")).skew_degrees == pytest.approx(-2, abs=0.2)


@pytest.mark.parametrize("skews", [(-2, 2), (0, 4), (5, -4)])
def test_facing_pages_are_read_with_their_own_skews(tmp_path, skews):
    page, texts = write_spread(tmp_path / "a.pgm", skews)
    lines = recognize_page(detect_orientation(page), "eng")
    assert sum(line.text == text for line, text in zip(lines, texts, strict=True)) >= len(texts) - 1
    is_uncovered = np.asarray(Image.open(page.path)) < 128
    for x0, y0, x1, y1 in get_line_boxes(lines).round().astype(int):
        is_uncovered[y0 - 2 : y1 + 2, x0 - 2 : x1 + 2] = False
    assert not is_uncovered.any()
    assert lines[7].block < lines[8].block


def test_page_of_columns_is_upright_for_a_vertical_model(tmp_path, monkeypatch):
    """A vertical model reads columns that are turned counterclockwise, so `eng` can serve as one."""
    monkeypatch.setattr(orientation, "has_languages", lambda lang: True)
    monkeypatch.setattr(
        orientation,
        "recognize_text",
        lambda grey, lang, **options: tesseract.recognize_text(grey, "eng", **options),
    )
    write_spread(tmp_path / "rows.pgm", (0, 0))
    for rotation in 0, 90:
        Image.open(tmp_path / "rows.pgm").rotate(-90 - rotation, expand=True).save(tmp_path / "a.pgm")
        assert (
            detect_orientation(scan_first_page(tmp_path / "a.pgm"), "jpn_vert").rotation_degrees == rotation
        )


@pytest.mark.parametrize("degrees", [90, 270])
def test_sideways_table_under_an_upright_running_head_is_read(tmp_path, degrees):
    canvas, rng = Canvas("", pagesize=(420, 595)), Random(0)
    canvas.drawString(40, 565, "Annual report of the harbour board")
    canvas.translate(210, 280)
    canvas.rotate(degrees)
    texts = [" ".join(rng.sample(WORDS, 8)) for _ in range(8)]
    for row, text in enumerate(texts):
        canvas.drawString(-150, 80 - 20 * row, text)
    page = detect_orientation(save_page(canvas, tmp_path / "a.pgm"))
    head, *rows = recognize_page(page, "eng")
    assert page.rotation_degrees == 0 and head.text.startswith("Annual report")
    assert sum(line.text in texts for line in rows) >= 7
    assert get_line_boxes(rows)[:, 3 if degrees == 90 else 1] == pytest.approx(
        930 if degrees == 90 else 330, abs=5
    )


def test_scan_in_another_script_gets_a_warning_that_names_it(tmp_path):
    (warning,) = read_page(write_greek_page(tmp_path / "a.pgm"), "eng").warnings
    assert "Greek" in warning and "ocr.lang" in warning
    assert not read_page(write_receipt(tmp_path / "b.pgm", 400)[0], "eng").warnings


def set_installed_languages(monkeypatch, *languages):
    installation = tesseract.TesseractInstallation(list(languages), None)
    monkeypatch.setattr(tesseract, "find_installation", lambda: installation)


@pytest.mark.parametrize(
    ("lang", "package"),
    [
        ("script/Latin", "script-latn"),
        ("Fraktur", "script-frak"),
        ("script/HanS_vert", "script-hans-vert"),
        ("chi_sim_vert", "chi-sim-vert"),
    ],
)
def test_missing_model_names_its_debian_package(monkeypatch, lang, package):
    set_installed_languages(monkeypatch, "eng")
    monkeypatch.setattr(tesseract.sys, "platform", "linux")
    with pytest.raises(UserError, match=f" tesseract-ocr-{package}$"):
        tesseract.require_languages(lang)


@pytest.mark.parametrize("installed_name", ["Latin", "script/Latin"])
def test_script_model_is_found_with_or_without_its_directory(monkeypatch, installed_name):
    set_installed_languages(monkeypatch, installed_name)
    assert tesseract.has_languages("script/Latin") and tesseract.has_languages("Latin")
