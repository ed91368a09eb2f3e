import numpy as np
import pypdfium2 as pdfium
import pytest
from PIL import Image
from reportlab.lib.utils import ImageReader
from reportlab.pdfgen.canvas import Canvas

from docengine.documents.binarization import find_components
from docengine.documents.loader import load_grey
from docengine.errors import UserError
from docengine.geometry.boxes import compute_enclosing_box
from docengine.ocr.orientation import detect_orientation
from docengine.ocr.reader import read_page_text
from tests.support.pages import scan_first_page

SENTENCE = "The quick brown fox jumps over"


def write_page(path, draw_content):
    canvas = Canvas(str(path), pagesize=(400, 300))
    draw_content(canvas)
    canvas.showPage()
    canvas.save()
    return scan_first_page(path)


def draw_sentence(canvas):
    canvas.drawString(80, 200, SENTENCE)


def render_image(page, side):
    return Image.fromarray(load_grey(page, page.get_frame(side)))


def find_foreground_box(page):
    return compute_enclosing_box(
        find_components(np.asarray(render_image(page, max(page.width, page.height)))).boxes
    )


@pytest.mark.parametrize("rotation", [0, 90, 180, 270])
def test_boxes_match_foreground_of_rotated_and_cropped_page(tmp_path, rotation):
    with pdfium.PdfDocument(write_page(tmp_path / "plain.pdf", draw_sentence).path) as document:
        document[0].set_rotation(rotation)
        document[0].set_cropbox(50, 100, 380, 260)
        document.save(tmp_path / "rotated.pdf")
    page = scan_first_page(tmp_path / "rotated.pdf")
    (line,) = read_page_text(page, "eng")
    assert (line.text, line.engine, len(line.words)) == (SENTENCE, "pdf", 6)
    assert line.box == pytest.approx(find_foreground_box(page), abs=2)

    upright_page = detect_orientation(page)
    assert (upright_page.rotation_degrees, upright_page.skew_degrees) == (rotation, 0)
    assert read_page_text(upright_page, "eng")[0].box == pytest.approx(line.box)
    frame = upright_page.get_frame(660)
    assert (frame.width, frame.height) == (660, 320)
    assert frame.from_page.map_boxes(np.array([line.box]))[0] == pytest.approx(
        find_foreground_box(upright_page), abs=2
    )


def test_font_attributes_account_for_scaling(tmp_path):
    def draw_content(canvas):
        canvas.scale(10, 10)
        canvas.setFont("Times-BoldItalic", 1.5)
        canvas.drawString(5, 20, "Heading")
        canvas.drawString(5, 50, "Off the page")

    (line,) = read_page_text(write_page(tmp_path / "a.pdf", draw_content), "eng")
    assert (line.font, line.bold, line.italic) == ("Times-BoldItalic", 1, 1)
    assert line.font_size == pytest.approx(15 / 300)


def test_columns_are_read_in_order_regardless_of_drawing_order(tmp_path):
    def draw_content(canvas):
        canvas.setFont("Helvetica", 9)
        canvas.drawString(190, 20, "7")
        for row in range(4):
            canvas.drawString(210, 240 - 11 * row, f"right{row} {SENTENCE}")
            canvas.drawString(20, 240 - 11 * row, f"left{row} {SENTENCE}")
        canvas.drawString(120, 270, f"title {SENTENCE}")

    lines = read_page_text(write_page(tmp_path / "a.pdf", draw_content), "eng")
    columns = [f"{side}{row}" for side in ("left", "right") for row in range(4)]
    assert [line.words[0].text for line in lines] == ["title", *columns, "7"]
    assert [line.block for line in lines] == [0, 1, 1, 1, 1, 2, 2, 2, 2, 3]


@pytest.mark.parametrize("side", [400, 3600])
def test_images_of_any_resolution_are_read_in_table_frame(tmp_path, side):
    render_image(write_page(tmp_path / "a.pdf", draw_sentence), side).save(tmp_path / "a.png")
    page = scan_first_page(tmp_path / "a.png")
    (line,) = read_page_text(page, "eng")
    assert (line.text, line.engine) == (SENTENCE, "tesseract")
    assert line.box == pytest.approx(find_foreground_box(page), abs=side / 200)


@pytest.mark.parametrize(("foreground", "background"), [(255, 20), (10, 90)])
def test_inverted_and_underexposed_scans_are_read(tmp_path, foreground, background):
    image = render_image(write_page(tmp_path / "a.pdf", draw_sentence), 1200)
    image.point(lambda value: round(foreground + (background - foreground) * value / 255)).save(
        tmp_path / "a.png"
    )
    assert [line.text for line in read_page_text(scan_first_page(tmp_path / "a.png"), "eng")] == [SENTENCE]


def test_stamped_scan_is_recognized_with_ocr(tmp_path):
    scan = ImageReader(render_image(write_page(tmp_path / "a.pdf", draw_sentence), 1200))

    def draw_content(canvas):
        canvas.drawImage(scan, 0, 0, 400, 300)
        canvas.drawString(20, 20, "Received")

    assert SENTENCE in [
        line.text for line in read_page_text(write_page(tmp_path / "b.pdf", draw_content), "eng")
    ]


def test_only_pages_that_need_ocr_require_its_language(tmp_path):
    page = write_page(tmp_path / "text.pdf", draw_sentence)
    assert read_page_text(page, "absent")
    assert read_page_text(write_page(tmp_path / "blank.pdf", lambda canvas: None), "absent") == []
    render_image(page, 400).save(tmp_path / "scan.png")
    with pytest.raises(UserError, match="absent"):
        read_page_text(scan_first_page(tmp_path / "scan.png"), "absent")


@pytest.mark.parametrize("hidden_by", ["render mode", "zero alpha", "covering image"])
def test_hidden_text_layer_is_ignored(tmp_path, hidden_by):
    scan = ImageReader(render_image(write_page(tmp_path / "a.pdf", draw_sentence), 800))

    def draw_content(canvas):
        if hidden_by != "covering image":
            canvas.drawImage(scan, 0, 0, 400, 300)
        canvas.saveState()
        canvas.setFillAlpha(0 if hidden_by == "zero alpha" else 1)
        for row in range(15):
            canvas.drawString(
                20, 20 + 15 * row, "Tlie qnick brovvn f0x jurnps", 3 * (hidden_by == "render mode")
            )
        canvas.restoreState()
        if hidden_by == "covering image":
            canvas.drawImage(scan, 0, 0, 400, 300)

    assert [line.text for line in read_page_text(write_page(tmp_path / "b.pdf", draw_content), "eng")] == [
        SENTENCE
    ]


def test_full_page_watermark_does_not_hide_text_layer(tmp_path):
    def draw_content(canvas):
        for row in range(15):
            canvas.drawString(20, 20 + 15 * row, SENTENCE)
        canvas.drawImage(ImageReader(Image.new("RGBA", (40, 30), (255, 0, 0, 40))), 0, 0, 400, 300, "auto")

    assert [line.engine for line in read_page_text(write_page(tmp_path / "a.pdf", draw_content), "eng")] == [
        "pdf"
    ] * 15


def test_title_small_text_and_ruled_table_cells_are_read_at_their_positions(tmp_path):
    cells = [[f"{word}{row}" for word in ("north", "south", "west")] for row in range(2, 10)]

    def draw_content(canvas):
        canvas.setFont("Helvetica", 40)
        canvas.drawString(30, 255, "TITLE")
        canvas.setFont("Helvetica", 11)
        canvas.grid([30, 130, 230, 330], list(range(100, 245, 18)))
        for row, texts in enumerate(cells):
            for column, text in enumerate(texts):
                canvas.drawString(34 + 100 * column, 105 + 18 * row, text)
        canvas.setFont("Times-Roman", 6)
        canvas.drawString(30, 60, f"{SENTENCE} the lazy dog and runs back home")

    page = write_page(tmp_path / "a.pdf", draw_content)
    render_image(page, 2400).save(tmp_path / "a.jpg")
    actual_boxes = {
        word.text: word.box
        for line in read_page_text(scan_first_page(tmp_path / "a.jpg"), "eng")
        for word in line.words
    }
    expected_boxes = {word.text: word.box for line in read_page_text(page, "eng") for word in line.words}
    assert len(expected_boxes.keys() & actual_boxes.keys()) > 0.85 * len(expected_boxes)
    for text in ("TITLE", "west4", "home"):
        assert actual_boxes[text] == pytest.approx(3 * np.array(expected_boxes[text]), abs=9)
