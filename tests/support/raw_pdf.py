"""One-page PDFs from raw content streams, for the features that ReportLab cannot write."""

import zlib

import numpy as np

from docengine.documents.loader import load_grey
from docengine.ocr.orientation import detect_orientation
from docengine.ocr.reader import read_page_text
from tests.support.pages import scan_first_page

HELVETICA = "/Type/Font/Subtype/Type1/BaseFont/Helvetica/Encoding/WinAnsiEncoding"


class RawPdf:
    """A 400 x 300 point page with the font /F. Append to the attributes, then call `write`."""

    def __init__(self):
        self._objects = []
        self.resources = {"Font": f"/F <<{HELVETICA}>>"}
        self.annotations, self.catalog_entries, self.page_entries = [], "", ""

    def add_object(self, entries, stream=None):
        """Add a dictionary or a stream, and return its reference."""
        body = f"<<{entries}>>".encode()
        if stream is not None:
            data = zlib.compress(stream.encode("cp1252") if isinstance(stream, str) else stream)
            body = (
                f"<<{entries}/Filter/FlateDecode/Length {len(data)}>>stream\n".encode()
                + data
                + b"\nendstream"
            )
        self._objects.append(body)
        return f"{len(self._objects)} 0 R"

    def add_resource(self, category, entries, stream=None):
        """Add an object to the page's resources, and return its name."""
        return self.name_resource(category, self.add_object(entries, stream))

    def name_resource(self, category, reference):
        """Add the object at `reference` to the page's resources, and return its name."""
        name = f"/R{reference.split()[0]}"
        self.resources[category] = f"{self.resources.get(category, '')} {name} {reference}"
        return name

    def add_form(self, content, box="0 0 400 300", entries=""):
        """Add a form XObject with the font /F, and return its reference."""
        resources = f"/Resources<</Font<</F <<{HELVETICA}>>>>>>"
        return self.add_object(f"/Type/XObject/Subtype/Form/BBox[{box}]{resources}{entries}", content)

    def add_hidden_layer(self):
        """Add an optional content group that is off, and return its reference."""
        layer = self.add_object("/Type/OCG/Name(draft)")
        self.catalog_entries += f"/OCProperties<</OCGs[{layer}]/D<</OFF[{layer}]>>>>"
        return layer

    def add_mapped_font(self, texts_by_character):
        """Add Helvetica with a ToUnicode map, and return its name."""
        pairs = [
            f"<{ord(key):02x}> <{text.encode('utf-16-be').hex()}>" for key, text in texts_by_character.items()
        ]
        character_map = self.add_object(
            "", f"begincmap {len(pairs)} beginbfchar {' '.join(pairs)} endbfchar endcmap"
        )
        return self.add_resource("Font", f"{HELVETICA}/ToUnicode {character_map}")

    def add_japanese_font(self, writing_mode):
        """Add a UCS-2 font that is not embedded, and return its name. `writing_mode` is H or V."""
        descriptor = "/FontDescriptor<</FontName/HeiseiMin-W3/Flags 6/Ascent 859/Descent -141>>"
        system = "/CIDSystemInfo<</Registry(Adobe)/Ordering(Japan1)/Supplement 2>>"
        descendant = f"<</Type/Font/Subtype/CIDFontType0/BaseFont/HeiseiMin-W3{system}{descriptor}>>"
        entries = f"/BaseFont/HeiseiMin-W3/Encoding/UniJIS-UCS2-{writing_mode}/DescendantFonts[{descendant}]"
        return self.add_resource("Font", f"/Type/Font/Subtype/Type0{entries}")

    def draw_image(self, grey, x=0, y=0, width=400, height=300, entries=""):
        """Return the content that draws an (H, W) uint8 image."""
        size = f"/Width {grey.shape[1]}/Height {grey.shape[0]}"
        entries = f"/Subtype/Image{size}/ColorSpace/DeviceGray/BitsPerComponent 8{entries}"
        name = self.add_resource("XObject", entries, np.ascontiguousarray(grey).tobytes())
        return f"q {width} 0 0 {height} {x} {y} cm {name} Do Q "

    def write(self, path, content):
        """Write the file, and return its `Page`."""
        resources = "".join(f"/{category}<<{entries}>>" for category, entries in self.resources.items())
        contents, tree = self.add_object("", content), f"{len(self._objects) + 2} 0 R"
        annotations = f"/Annots[{' '.join(self.annotations)}]"
        page = self.add_object(
            f"/Type/Page/Parent {tree}/Contents {contents}{annotations}{self.page_entries}"
        )
        # The page inherits its size and resources.
        self.add_object(f"/Type/Pages/Kids[{page}]/Count 1/MediaBox[0 0 400 300]/Resources<<{resources}>>")
        catalog = self.add_object(f"/Type/Catalog/Pages {tree}{self.catalog_entries}")
        data, table = b"%PDF-1.7\n", f"xref\n0 {len(self._objects) + 1}\n0000000000 65535 f \n"
        for number, body in enumerate(self._objects, start=1):
            table += f"{len(data):010d} 00000 n \n"
            data += f"{number} 0 obj\n".encode() + body + b"\nendobj\n"
        trailer = f"trailer<</Root {catalog}/Size {len(self._objects) + 1}>>\nstartxref\n{len(data)}\n%%EOF"
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(data + (table + trailer).encode())
        return scan_first_page(path)


def draw_text(text, x, y, size=12, font="/F", state="", degrees=0):
    """Return the content of one text object. `state` has operators, and bytes `text` is written as hex."""
    cos, sin = np.cos(np.radians(degrees)), np.sin(np.radians(degrees))
    string = f"<{text.hex()}>" if isinstance(text, bytes) else f"({text})"
    matrix = f"{cos:.5f} {sin:.5f} {-sin:.5f} {cos:.5f} {x:.3f} {y:.3f}"
    return f"q BT {state} {font} {size} Tf {matrix} Tm {string} Tj ET Q "


def draw_paragraph(lines, x=30, y=250, **options):
    """Return the content of `lines`, 16 points apart."""
    return "".join(draw_text(line, x, y - 16 * row, **options) for row, line in enumerate(lines))


def render_scan(directory, content):
    """Return an image of a page with `content`, at 216 dpi."""
    page = RawPdf().write(directory / "scan-source.pdf", content)
    return load_grey(page, page.get_frame(1200))


def read_line_texts(page, lang="eng"):
    """Detect the orientation of `page`, and return the text of its lines."""
    return [line.text for line in read_page_text(detect_orientation(page, lang), lang)]
