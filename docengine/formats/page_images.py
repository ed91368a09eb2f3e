"""Images of pages and of their regions."""

from pathlib import Path, PurePosixPath

import numpy as np
from PIL import Image

from docengine.documents.loader import load_rgb
from docengine.formats.image_names import build_image_name
from docengine.geometry.boxes import to_box_array
from docengine.structures.document import Block
from docengine.structures.page import Page


def load_displayed_image(page: Page) -> Image.Image:
    """Render the page as a viewer shows it, in the table frame. Raises `PageError`."""
    page = page.without_orientation()
    return Image.fromarray(load_rgb(page, page.get_frame(max(page.width, page.height))))


def load_block_image(page: Page, block: Block) -> Image.Image:
    """Crop the block's box from the upright page, at the table frame's resolution. Raises `PageError`."""
    frame = page.get_frame(max(page.width, page.height))
    (box,) = frame.from_page.map_boxes(to_box_array([block.box])).round(3)
    size = np.array([frame.width, frame.height])
    start = np.floor(box[:2]).clip(0, size - 1).astype(int)
    stop = np.ceil(box[2:]).clip(start + 1, size).astype(int)
    return Image.fromarray(load_rgb(page, frame)[start[1] : stop[1], start[0] : stop[0]])


def build_crop_name(page: Page, block: Block) -> str:
    """Return a file name of ASCII letters, digits and punctuation that needs no escaping in a link."""
    image_name = PurePosixPath(build_image_name(page))
    return f"{image_name.stem}-r{block.order:03d}{image_name.suffix}"


def save_image(image: Image.Image, path: Path) -> None:
    """Save as PNG or JPEG, by the suffix, and without EXIF data, which tools interpret inconsistently."""
    path.parent.mkdir(parents=True, exist_ok=True)
    image.save(path, quality=92, compress_level=2)
