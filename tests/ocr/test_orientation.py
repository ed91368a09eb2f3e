from random import Random

import numpy as np
import pytest
from PIL import Image
from reportlab.pdfgen.canvas import Canvas

from docengine.detectors.views import PageInput
from docengine.documents.loader import load_grey, scan_file
from docengine.geometry.boxes import compute_paired_iou
from docengine.ocr import tesseract
from docengine.ocr.orientation import detect_orientation
from docengine.ocr.reader import read_page_text
from docengine.structures.text import get_line_boxes, transform_lines

WORDS = "the board had asked that both halls be kept open until their last guests left for home".split()  # noqa: SIM905


def write_text_page(path, sideways=False, running_head=None):
    canvas, rng = Canvas(str(path), pagesize=(420, 520)), Random(0)
    if running_head:
        canvas.drawString(50, 490, running_head)
    canvas.translate(210, 260)
    canvas.rotate(90 * sideways)
    canvas.setFont("Times-Roman", 12)
    for row in range(10):
        canvas.drawString(-130, 80 - 17 * row, " ".join(rng.choices(WORDS, k=10)))
    canvas.save()
    return scan_file(path, path.name)[0]


def simulate_scan(page, path, rotation=0, skew=0.0):
    image = Image.fromarray(load_grey(page, page.get_frame())).rotate(-skew, Image.BICUBIC, fillcolor=255)
    image.rotate(-rotation, expand=True).point(lambda level: 30 + 0.75 * level).save(path)
    return scan_file(path, path.name)[0]


@pytest.fixture
def page(tmp_path):
    return write_text_page(tmp_path / "a.pdf")


@pytest.mark.parametrize("skew", [-10, -4, -1.2, -0.6, 0, 0.4, 1.2, 2.5, 10])
def test_skew_is_measured_and_ignored_below_one_degree(page, tmp_path, skew):
    oriented_page = detect_orientation(simulate_scan(page, tmp_path / "a.jpg", skew=skew))
    assert (oriented_page.rotation_degrees, oriented_page.skew_degrees) == (
        0,
        pytest.approx(skew, abs=0.11) if abs(skew) > 1 else 0,
    )


@pytest.mark.parametrize(("rotation", "skew"), [(90, 0), (180, -3), (270, 7)])
def test_rotated_scan_is_read_and_rendered_like_upright_page(page, tmp_path, rotation, skew):
    rotated_page = detect_orientation(simulate_scan(page, tmp_path / "a.jpg", rotation, skew))
    assert (rotated_page.rotation_degrees, rotated_page.skew_degrees) == (
        rotation,
        pytest.approx(skew, abs=0.11),
    )

    expected_lines = transform_lines(read_page_text(page, "eng"), page.get_frame().from_page)
    table_frame_lines = read_page_text(rotated_page, "eng")
    actual_lines = transform_lines(table_frame_lines, rotated_page.get_frame().from_page)
    assert sum(a.text == b.text for a, b in zip(actual_lines, expected_lines, strict=True)) >= 9
    assert compute_paired_iou(get_line_boxes(actual_lines), get_line_boxes(expected_lines)).min() > 0.8

    # In the table frame, the line boxes cover all foreground pixels.
    displayed_image = load_grey(
        rotated_page.without_orientation(), rotated_page.without_orientation().get_frame()
    ).copy()
    for x0, y0, x1, y1 in get_line_boxes(table_frame_lines).round().astype(int):
        displayed_image[y0 - 3 : y1 + 3, x0 - 3 : x1 + 3] = 255
    assert displayed_image.min() > 150

    views = [
        PageInput(320, 0.7, "grey+ink").render_view(source_page).zoom((0.9, 0.8))
        for source_page in (rotated_page, page)
    ]
    assert np.corrcoef(*(view.pixels[..., 0].ravel() for view in views))[0, 1] > 0.95
    mapped_boxes = views[0].from_page.map_boxes(get_line_boxes(table_frame_lines))
    assert mapped_boxes == pytest.approx(
        views[1].from_page.map_boxes(get_line_boxes(read_page_text(page, "eng"))), abs=1
    )


@pytest.mark.parametrize(("running_head", "rotation"), [(None, 270), ("Annual report of the board", 0)])
def test_running_head_keeps_page_with_rotated_table_upright(tmp_path, running_head, rotation):
    page = write_text_page(tmp_path / "a.pdf", sideways=True, running_head=running_head)
    assert (
        detect_orientation(page).rotation_degrees
        == detect_orientation(simulate_scan(page, tmp_path / "a.jpg")).rotation_degrees
        == rotation
    )


def test_edge_notice_and_watermark_cause_no_rotation(tmp_path):
    canvas = Canvas(str(tmp_path / "a.pdf"), pagesize=(420, 520))
    for angle, start in (90, (100, -20)), (55, (150, 0)):
        canvas.rotate(angle)
        canvas.drawString(*start, "Downloaded from the archive on the first of May")
        canvas.showPage()
    canvas.save()
    for page in scan_file(tmp_path / "a.pdf", "a.pdf"):
        assert (
            detect_orientation(page).rotation_degrees
            == detect_orientation(simulate_scan(page, tmp_path / "a.jpg")).rotation_degrees
            == 0
        )


def test_figures_and_blank_pages_are_unchanged(tmp_path):
    images = [
        Image.new("L", (600, 800), 240),
        Image.effect_noise((600, 800), 60),
        Image.effect_mandelbrot((800, 600), (-2, -1.5, 1, 1.5), 50),
        Image.fromarray((np.mgrid[:600, :800].T @ [1, 0.1] // 10 % 2 * 255).astype(np.uint8)),
        Image.new("L", (2000, 6), 0),
    ]
    for image in images:
        image.save(tmp_path / "a.png", compress_level=0)
        (page,) = scan_file(tmp_path / "a.png", "a.png")
        assert detect_orientation(page) == page


def test_without_tesseract_page_is_deskewed_but_not_rotated(page, tmp_path, monkeypatch):
    monkeypatch.setattr(tesseract, "find_installation", lambda: tesseract.TesseractInstallation([], None))
    oriented_page = detect_orientation(simulate_scan(page, tmp_path / "a.jpg", 180, 3))
    assert (oriented_page.rotation_degrees, oriented_page.skew_degrees) == (0, pytest.approx(3, abs=0.11))


@pytest.mark.slow
def test_no_sample_page_or_scanned_book_page_is_rotated(samples, external_data):
    files = [
        *samples.pages.rglob("*.*"),
        *sorted((external_data / "corpora/prints/pages").rglob("*.jpg"))[::10],
    ]
    assert {
        detect_orientation(page).rotation_degrees for file in files for page in scan_file(file, file.name)
    } == {0}
