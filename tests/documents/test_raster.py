import subprocess
import sys

import pytest
from PIL import Image

from docengine.documents.loader import load_grey
from docengine.errors import PageError
from tests.support.pages import scan_first_page, write_pdf


def test_image_whose_metadata_contains_a_pdf_header_is_an_image(tmp_path):
    Image.new("L", (60, 80), 200).save(tmp_path / "a.jpg", comment="converted from %PDF-1.7")
    page = scan_first_page(tmp_path / "a.jpg")
    assert not page.is_pdf
    assert (load_grey(page, page.get_frame(80)) == 200).all()


def test_pdf_with_bytes_before_its_header_is_a_pdf(tmp_path):
    path = write_pdf(tmp_path / "a.pdf", "text")
    path.write_bytes(b"HTTP/1.1 200 OK\r\n\r\n" + path.read_bytes())
    assert scan_first_page(path).is_pdf


def test_import_keeps_the_pixel_limit_of_the_host():
    script = (
        "from PIL import Image; Image.MAX_IMAGE_PIXELS = 12345\n"
        "import docengine.prediction.model, docengine.documents.raster; print(Image.MAX_IMAGE_PIXELS)"
    )
    assert subprocess.check_output([sys.executable, "-c", script], text=True).strip() == "12345"


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize(("side", "is_accepted"), [(9_500, True), (12_300, False), (13_400, False)])
def test_pixel_limit_does_not_depend_on_the_limits_of_pillow(tmp_path, side, is_accepted):
    path = tmp_path / "a.png"
    Image.new("1", (side, side)).save(path, compress_level=1)
    if is_accepted:
        assert scan_first_page(path).width == side
    else:
        with pytest.raises(PageError, match="150,000,000"):
            scan_first_page(path)
