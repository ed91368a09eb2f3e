import os
import sys
from functools import cache

import numpy as np
import pytest
from PIL import Image, ImageDraw

from docengine.errors import InaccessiblePageError, PageError, UserError
from docengine.ocr import tesseract
from docengine.ocr.tesseract import parse_tsv

NOISE_IMAGE = np.random.default_rng(0).integers(0, 256, (300, 300), dtype=np.uint8)


@pytest.fixture(autouse=True)
def clear_installation_cache():
    yield
    tesseract.find_installation.cache_clear()


def force_pytesseract(monkeypatch):
    without_tesserocr = tesseract.find_installation()._replace(tessdata=None)
    monkeypatch.setattr(tesseract, "find_installation", cache(lambda: without_tesserocr))


@pytest.fixture(params=["tesserocr", "pytesseract"])
def each_backend(request, monkeypatch):
    if request.param == "pytesseract":
        force_pytesseract(monkeypatch)


def render_text_image():
    image = Image.new("L", (900, 400), 255)
    lines = [
        "None of the 007 cases, N/A or not,",
        "was held over until the next day.",
        "",
        "Total   1,250",
    ] * 2
    ImageDraw.Draw(image).text((40, 30), "\n".join(lines), font_size=30)
    return np.asarray(image)


def test_tesserocr_and_pytesseract_return_same_lines(monkeypatch):
    pytest.importorskip("tesserocr")
    assert tesseract.find_installation().tessdata
    first, second = (tesseract.recognize_text(render_text_image(), "eng") for _ in range(2))
    force_pytesseract(monkeypatch)
    pytesseract_lines = tesseract.recognize_text(render_text_image(), "eng")
    assert first == second
    assert first[1].text == "was held over until the next day."
    assert [(line.text, line.box, line.block) for line in first] == [
        (line.text, line.box, line.block) for line in pytesseract_lines
    ]


def test_tsv_parsing_preserves_word_text():
    texts = ["None", "N/A", "007", '"quoted', "1e5"]
    records = [f"5\t1\t1\t1\t1\t{n}\t{50 * n}\t10\t45\t20\t90.5\t{text}" for n, text in enumerate(texts)]
    records += ["4\t1\t2\t1\t1\t0\t0\t0\t9\t9\t-1\t", "5\t1\t2\t1\t1\t1\t0\t0\t9\t9\t95\t "]
    records += ["5\t1\t3\t1\t1\t1\t0\t60\t45\t20\t50\tnext"]
    first, second = parse_tsv("\r\n".join(records) + "\n")
    assert [word.text for word in first.words] == texts
    assert (first.box, first.confidence) == ((0, 10, 245, 30), pytest.approx(0.905))
    assert (first.block, second.block) == (0, 1)


@pytest.mark.parametrize(
    ("platform", "command"),
    [("linux", "apt install tesseract-ocr-zzz-old"), ("darwin", "brew install tesseract-lang")],
)
def test_missing_language_error_names_its_package(monkeypatch, platform, command):
    monkeypatch.setattr(sys, "platform", platform)
    with pytest.raises(UserError, match=command):
        tesseract.recognize_text(NOISE_IMAGE, "eng+zzz_old")


def test_missing_tesseract_error_gives_install_command(monkeypatch, tmp_path):
    monkeypatch.setenv("PATH", str(tmp_path))
    tesseract.find_installation.cache_clear()
    with pytest.raises(UserError, match="install tesseract"):
        tesseract.recognize_text(NOISE_IMAGE, "eng")


def test_timeout_raises_page_error(monkeypatch, each_backend):
    monkeypatch.setattr(tesseract, "TIMEOUT_SECONDS", 0.001)
    with pytest.raises(PageError, match=r"0\.001 s"):
        tesseract.recognize_text(render_text_image(), "eng")


def test_image_that_tesseract_rejects_raises_page_error(each_backend):
    with pytest.raises(PageError, match="Tesseract"):
        tesseract.recognize_text(np.zeros((8, 40_000), np.uint8), "eng")


def test_thread_limit_does_not_leak_into_environment(monkeypatch):
    force_pytesseract(monkeypatch)
    monkeypatch.delenv("OMP_THREAD_LIMIT", raising=False)
    tesseract.recognize_text(NOISE_IMAGE[:50, :50], "eng")
    assert "OMP_THREAD_LIMIT" not in os.environ


@pytest.mark.parametrize(
    ("script", "error_type", "expected_text"),
    [
        ('echo "limit=$OMP_THREAD_LIMIT" >&2; exit 1', PageError, "limit=1"),
        ("printf 'invalid \\377' >&2; exit 1", PageError, "invalid \ufffd"),
        ("exit 7", PageError, "7"),
        ("kill -KILL $$", InaccessiblePageError, "memory"),
    ],
)
def test_subprocess_runs_single_threaded_and_its_failures_raise_page_errors(
    monkeypatch, tmp_path, script, error_type, expected_text
):
    force_pytesseract(monkeypatch)
    (tmp_path / "tesseract").write_text(f"#!/bin/sh\n{script}\n")
    (tmp_path / "tesseract").chmod(0o755)
    monkeypatch.setenv("PATH", str(tmp_path))
    monkeypatch.setenv("OMP_THREAD_LIMIT", "8")
    with pytest.raises(PageError, match=expected_text) as error_info:
        tesseract.recognize_text(NOISE_IMAGE, "eng")
    assert error_info.type is error_type
    assert os.environ["OMP_THREAD_LIMIT"] == "8"
