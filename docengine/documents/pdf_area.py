"""A part of a PDF page that the loader renders as a page of its own, so that it can go through OCR."""

import math
from dataclasses import dataclass, replace

import numpy as np

from docengine.documents.file_access import FileSnapshot
from docengine.documents.pdf import PixelWindow, open_pdf_page
from docengine.geometry.transform import Transform
from docengine.structures.page import Page


@dataclass(frozen=True, kw_only=True)
class PdfArea(Page):
    """A window of a PDF page, without some of its text. `width` and `height` are those of the window."""

    window: PixelWindow
    """In the table frame of the whole page, whose width and height are `page_size`."""
    page_size: tuple[int, int]
    omitted_object_indices: tuple[int, ...]

    @classmethod
    def from_box(cls, page: Page, box: np.ndarray, omitted_object_indices: tuple[int, ...]) -> "PdfArea":
        """Create the area of the (4,) `box` in the table frame of `page`. It has the page's orientation."""
        x0, y0 = (max(math.floor(side), 0) for side in box[:2])
        x1, y1 = min(math.ceil(box[2]), page.width), min(math.ceil(box[3]), page.height)
        return cls(
            **vars(replace(page, width=x1 - x0, height=y1 - y0)),
            window=(x0, y0, x1, y1),
            page_size=(page.width, page.height),
            omitted_object_indices=omitted_object_indices,
        )

    @property
    def to_whole_page(self) -> Transform:
        """The transform from the area's table frame to that of the whole page."""
        return Transform.from_rotation(0, (0, 0), self.window[:2])

    def render_image(self, snapshot: FileSnapshot, width: int, height: int, *, grey: bool) -> np.ndarray:
        """Render the area at `width` by `height` pixels, as uint8 RGB or grey."""
        scale_x, scale_y = width / self.width, height / self.height
        size = round(self.page_size[0] * scale_x), round(self.page_size[1] * scale_y)
        x0, y0 = round(self.window[0] * scale_x), round(self.window[1] * scale_y)
        with (
            open_pdf_page(snapshot, self.page_index) as pdf_page,
            pdf_page.hide_text_objects(np.array(self.omitted_object_indices, int)),
        ):
            return pdf_page.render_image(size, (x0, y0, x0 + width, y0 + height), grey=grey)
