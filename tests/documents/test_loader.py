import numpy as np
import pytest
from PIL import Image, TiffImagePlugin

from docengine.documents.binarization import MAX_COMPONENTS, extract_components, find_components
from docengine.documents.loader import MAX_FILE_BYTES, load_components, load_grey, load_rgb, scan_file
from docengine.errors import InaccessiblePageError, PageError
from docengine.ocr.reader import read_page_text
from tests.support.pages import scan_first_page, write_pdf


def make_marked_image(size=(200, 100)):
    """Return a white image with a black rectangle in the top left corner."""
    image = Image.new("L", size, 255)
    image.paste(0, (0, 0, size[0] // 5, size[1] // 5))
    return image


def find_component_boxes(page):
    return find_components(load_grey(page, page.get_frame(max(page.width, page.height)))).boxes.tolist()


@pytest.mark.parametrize(
    ("mode", "suffix"),
    [("1", ".tif"), ("P", ".png"), ("LA", ".png"), ("CMYK", ".tif"), ("LAB", ".tif"), ("RGB", ".bmp")],
)
def test_every_color_mode_gives_same_page(tmp_path, mode, suffix):
    make_marked_image().convert("RGB").convert(mode).save(tmp_path / f"a{suffix}")
    page = scan_first_page(tmp_path / f"a{suffix}")
    assert find_component_boxes(page) == [[0, 0, 40, 20]]
    assert load_rgb(page, page.get_frame(200))[[5, 50], 5].tolist() == [
        pytest.approx([0] * 3, abs=2),
        pytest.approx([255] * 3, abs=2),
    ]


def test_file_type_is_detected_from_content(tmp_path):
    make_marked_image().save(tmp_path / "image.pdf", "PNG")
    assert find_component_boxes(scan_first_page(tmp_path / "image.pdf")) == [[0, 0, 40, 20]]
    assert scan_first_page(write_pdf(tmp_path / "text.JPG", "Text")).name == "text.JPG#page=1"
    for content, reason in (b"", "empty"), (b"<html>Not found</html>", "neither a PDF nor an image"):
        (tmp_path / "a.pdf").write_bytes(content)
        with pytest.raises(PageError, match=reason):
            scan_first_page(tmp_path / "a.pdf")


def test_tiff_thumbnails_are_not_pages(tmp_path):
    with TiffImagePlugin.AppendingTiffWriter(tmp_path / "a.tif", True) as file:
        for width, subfile_type in (200, 2), (20, 1), (300, 2), (30, 1):
            make_marked_image((width, width // 2)).save(file, "TIFF", tiffinfo={254: subfile_type})
            file.newFrame()
    pages = scan_file(tmp_path / "a.tif", "a.tif")
    assert [(page.name, find_component_boxes(page)) for page in pages] == [
        ("a.tif#page=1", [[0, 0, 40, 20]]),
        ("a.tif#page=2", [[0, 0, 60, 30]]),
    ]


def test_fax_is_resized_to_square_pixels(tmp_path):
    make_marked_image().convert("1").save(tmp_path / "a.tif", dpi=(200, 100), compression="group3")
    page = scan_first_page(tmp_path / "a.tif")
    assert (page.width, page.height) == (200, 200)
    assert find_component_boxes(page) == [pytest.approx([0, 0, 40, 40], abs=1)]


@pytest.mark.parametrize("suffix", [".jpg", ".png", ".tif", ".jp2", ".bmp", ".webp"])
def test_truncated_image_is_rejected_and_trailing_bytes_are_accepted(tmp_path, suffix):
    path = tmp_path / f"a{suffix}"
    Image.effect_noise((100, 100), 50).save(path)
    content = path.read_bytes()
    path.write_bytes(content + bytes(16))
    assert scan_first_page(path).width == 100
    path.write_bytes(content[: len(content) // 2])
    with pytest.raises(PageError, match="unreadable"):
        scan_first_page(path)


def test_oversized_files_are_rejected_before_hashing(tmp_path, monkeypatch):
    monkeypatch.setattr("docengine.documents.file_access.compute_file_digest", None)
    with (tmp_path / "long.pdf").open("wb") as file:
        file.truncate(MAX_FILE_BYTES + 1)
    (tmp_path / "wide.pgm").write_bytes(b"P5 20000 20000 255\n")
    for name, limit in ("long.pdf", "4,000,000,000"), ("wide.pgm", "150,000,000"):
        with pytest.raises(PageError, match=limit):
            scan_first_page(tmp_path / name)


@pytest.mark.parametrize("read_page", [load_components, lambda page: read_page_text(page, "eng")])
def test_changed_file_is_never_read_as_previous_page(tmp_path, read_page):
    page = scan_first_page(write_pdf(tmp_path / "a.pdf", "First"))
    read_page(page)
    write_pdf(tmp_path / "a.pdf", "Other")
    with pytest.raises(InaccessiblePageError, match=r"a\.pdf.*docengine run"):
        read_page(page)
    assert read_page_text(scan_first_page(tmp_path / "a.pdf"), "eng")[0].text == "Other"
    write_pdf(tmp_path / "a.pdf", "First")
    assert read_page_text(page, "eng")[0].text == "First"


def test_component_count_can_exceed_16_bit_labels():
    mask = np.zeros((600, 600), np.uint8)
    mask[::2, ::2] = 1
    mask[590:, 590:] = 1
    components = extract_components(mask)
    assert (len(components.boxes), components.pixel_counts.max(), np.median(components.pixel_counts)) == (
        MAX_COMPONENTS,
        100,
        1,
    )


@pytest.mark.parametrize("suffix", [".jpg", ".png", ".tif"])
def test_exif_orientation_is_applied(tmp_path, suffix):
    pixels = np.full((100, 200), 255, np.uint8)
    pixels[:20, :40] = 0
    exif = Image.Exif()
    exif[0x0112] = 6
    Image.fromarray(pixels).save(tmp_path / f"a{suffix}", exif=exif)
    page = scan_first_page(tmp_path / f"a{suffix}")
    assert (page.width, page.height) == (100, 200)
    assert find_components(load_grey(page, page.get_frame(200))).boxes.tolist() == [[80, 0, 100, 40]]


def test_binarization_handles_uneven_lighting_and_blank_pages():
    rng = np.random.default_rng(0)
    grey = np.linspace(130, 230, 600) + rng.normal(0, 2, (800, 600))
    assert len(find_components(grey.astype(np.uint8)).boxes) == 0
    grey[100:112, 50:58] *= 0.3
    grey[300:312, 550:558] *= 0.3
    assert find_components(grey.astype(np.uint8)).boxes.tolist() == [
        [50, 100, 58, 112],
        [550, 300, 558, 312],
    ]
