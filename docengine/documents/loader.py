"""List the pages of a file, and load their pixels. Every stage reads pages through this module.

The most recent results are cached, so the returned images are read-only.
"""

from functools import lru_cache
from pathlib import Path

import cv2
import numpy as np

from docengine.documents.binarization import MAX_COMPONENTS, binarize_image, extract_components
from docengine.documents.file_access import (
    FileSnapshot,
    build_access_error,
    compute_content_digest,
    get_verified_snapshot,
)
from docengine.documents.pdf import read_pdf_page_sizes, render_pdf_page
from docengine.documents.pdf_area import PdfArea
from docengine.documents.raster import is_image_file, read_image_page_sizes, render_image_page
from docengine.errors import PageError
from docengine.geometry.transform import Transform
from docengine.structures.content import ConnectedComponents
from docengine.structures.page import Frame, Page, get_document_name

MAX_FILE_BYTES = 4_000_000_000
_MAX_PDF_HEADER_OFFSET = 1024
_MIN_PAGE_SIDE = 4
"""A PDF page whose crop box lies outside its media box has a side of 1."""
_INVERSE_ROTATIONS = {90: cv2.ROTATE_90_COUNTERCLOCKWISE, 180: cv2.ROTATE_180, 270: cv2.ROTATE_90_CLOCKWISE}


def scan_file(path: Path, name: str) -> list[Page]:
    """List the pages in a file, whose path relative to the input directory is `name`. Raises `PageError`."""
    snapshot = FileSnapshot.from_path(path)
    if snapshot.size > MAX_FILE_BYTES:
        raise PageError(
            f"file size of {snapshot.size:,} bytes exceeds the limit of {MAX_FILE_BYTES:,}: split the file"
        )
    if not snapshot.size:
        raise PageError("the file is empty")
    try:
        with path.open("rb") as file:
            header_offset = file.read(_MAX_PDF_HEADER_OFFSET + 5).find(b"%PDF-")
    except OSError as error:
        raise build_access_error(path) from error
    # Other bytes may precede a PDF's header, but an image's metadata may contain it too.
    is_pdf = header_offset == 0 or (header_offset > 0 and not is_image_file(snapshot))
    page_sizes = read_pdf_page_sizes(snapshot) if is_pdf else read_image_page_sizes(snapshot)
    if not page_sizes:
        raise PageError("the file has no pages")
    content_digest, pages = compute_content_digest(snapshot), []
    for page_number, (page_index, size) in enumerate(page_sizes.items(), start=1):
        page_name = f"{name}#page={page_number}" if is_pdf or len(page_sizes) > 1 else name
        page_id, document = f"{content_digest}-{page_index + 1}", get_document_name(page_name)
        pages.append(Page(page_id, page_name, document, *size, str(path), page_index, is_pdf))
    return pages


def load_rgb(page: Page, frame: Frame) -> np.ndarray:
    """Load the upright page as (frame.height, frame.width, 3) uint8 RGB. Raises `PageError`."""
    return _render_upright(get_verified_snapshot(page), page, frame.width, frame.height, False)


def load_grey(page: Page, frame: Frame) -> np.ndarray:
    """Load the upright page as (frame.height, frame.width) uint8. Raises `PageError`."""
    return _render_upright(get_verified_snapshot(page), page, frame.width, frame.height, True)


def load_foreground_mask(page: Page) -> np.ndarray:
    """Load the (H, W) uint8 mask of the page in the working frame: 1 on the foreground."""
    return _compute_foreground_mask(get_verified_snapshot(page), page)


def load_components(page: Page) -> ConnectedComponents:
    """Load the page's connected components, in the working frame."""
    return _compute_components(get_verified_snapshot(page), page)


@lru_cache(maxsize=1)
def _compute_components(snapshot: FileSnapshot, page: Page) -> ConnectedComponents:
    return extract_components(load_foreground_mask(page), round(MAX_COMPONENTS * page.magnification**2))


@lru_cache(maxsize=1)
def _compute_foreground_mask(snapshot: FileSnapshot, page: Page) -> np.ndarray:
    mask = binarize_image(load_grey(page, page.get_frame()))
    mask.flags.writeable = False
    return mask


@lru_cache(maxsize=2)
def _render_upright(snapshot: FileSnapshot, page: Page, width: int, height: int, grey: bool) -> np.ndarray:
    if min(page.width, page.height) < _MIN_PAGE_SIDE:
        raise PageError(
            f"page size of {page.width} x {page.height} pixels is below the minimum side of {_MIN_PAGE_SIDE}"
        )
    if page.rotation_degrees or page.skew_degrees:
        size = (height, width) if page.is_sideways else (width, height)
        pixels = _render_upright(snapshot, page.without_orientation(), *size, grey)
        if page.rotation_degrees:
            pixels = cv2.rotate(pixels, _INVERSE_ROTATIONS[page.rotation_degrees])
        if page.skew_degrees:
            pixels = deskew_image(pixels, page.skew_degrees)
    elif isinstance(page, PdfArea):
        pixels = page.render_image(snapshot, width, height, grey=grey)
    elif page.is_pdf:
        pixels = render_pdf_page(snapshot, page.page_index, width, height, grey=grey)
    else:
        pixels = render_image_page(snapshot, page.page_index, width, height, grey=grey)
    pixels.flags.writeable = False
    return pixels


def deskew_image(pixels: np.ndarray, skew_degrees: float) -> np.ndarray:
    """Rotate an (H, W) or (H, W, 3) uint8 image counterclockwise about its center, keeping its size."""
    height, width = pixels.shape[:2]
    # OpenCV's origin is the center of the first pixel.
    center = (width - 1) / 2, (height - 1) / 2
    matrix = Transform.from_rotation(-skew_degrees, center, center).matrix[:2]
    # The uncovered corners are filled with the border's median color, so that they add no edge.
    border = np.concatenate([pixels[0], pixels[-1], pixels[:, 0], pixels[:, -1]])
    fill_color = np.median(border, axis=0).tolist()
    return cv2.warpAffine(pixels, matrix, (width, height), flags=cv2.INTER_CUBIC, borderValue=fill_color)
