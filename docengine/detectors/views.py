"""Render a page as a detector's input image. This module does not import torch."""

import math
from dataclasses import dataclass
from itertools import pairwise
from typing import Literal, NamedTuple

import cv2
import numpy as np

from docengine.documents.loader import load_foreground_mask, load_grey, load_rgb
from docengine.execution.parallel import run_isolated
from docengine.geometry.boxes import compute_box_centers
from docengine.geometry.transform import Transform
from docengine.structures.page import Page

_SIZE_DIVISOR = 32
"""Backbones downsample their input by 2 five times."""
_MIN_TILE_OVERLAP = 0.25
"""As a fraction of a tile's side."""


class Tile(NamedTuple):
    """A window of a view, as xyxy boxes in its pixels."""

    box: tuple[int, int, int, int]
    core: tuple[float, float, float, float]
    """The tile up to the middle of its overlaps. The cores of all tiles partition the plane."""


@dataclass(frozen=True)
class PageView:
    """An input image of a page, with its coordinate transform."""

    pixels: np.ndarray
    """(H, W, C) uint8. The background is bright in every channel."""
    from_page: Transform
    """From the table frame to `pixels`."""
    tile_size: tuple[int, int] | None = None
    """The largest width and height that the detector takes at once, or None if it takes the whole view."""

    def list_tiles(self) -> list[Tile]:
        """Return overlapping tiles that cover the view, row by row."""
        size = self.pixels.shape[1::-1]
        columns, rows = map(_split_axis, size, self.tile_size or size)
        return [
            Tile((x0, y0, x1, y1), (core_x0, core_y0, core_x1, core_y1))
            for (y0, y1), (core_y0, core_y1) in rows
            for (x0, x1), (core_x0, core_x1) in columns
        ]

    def contains_boxes(self, boxes: np.ndarray) -> np.ndarray:
        """Return the (N,) mask of the (N, 4) `boxes`, in the table frame, whose center is in the view."""
        centers = self.from_page.map_points(compute_box_centers(boxes))
        return ((centers >= 0) & (centers < self.pixels.shape[1::-1])).all(axis=1)

    def crop(self, box: tuple[int, int, int, int]) -> "PageView":
        """Return the view of the xyxy `box`, in pixels."""
        x0, y0, x1, y1 = box
        from_page = self.from_page.compose_with(Transform.from_translation(-x0, -y0))
        return PageView(np.ascontiguousarray(self.pixels[y0:y1, x0:x1]), from_page)

    def zoom(self, scale: tuple[float, float], shift: tuple[float, float] = (0, 0)) -> "PageView":
        """Scale about the center, then shift by fractions of the (width, height). The size is unchanged."""
        size = np.array(self.pixels.shape[1::-1])
        matrix = np.diag([*scale, 1.0])
        matrix[:2, 2] = size * ((1 - np.array(scale)) / 2 + shift)
        # OpenCV's origin is the center of the first pixel, whereas the boxes' origin is its corner.
        opencv_matrix = matrix[:2].copy()
        opencv_matrix[:, 2] += (np.array(scale) - 1) / 2
        background = np.median(self.pixels[::16, ::16], axis=(0, 1)).tolist()
        pixels = cv2.warpAffine(self.pixels, opencv_matrix, size.tolist(), borderValue=background)
        return PageView(pixels, self.from_page.compose_with(Transform(matrix)))


@dataclass(frozen=True)
class PageInput:
    """The `page_input` section of a config. The field names are its keys."""

    long_side: int
    """The length of the page's longer side in pixels, before `squeeze`. For a magnified page, of a tile's."""
    squeeze: float = 1.0
    """The scale factor for the width. Text lines need less resolution horizontally than vertically."""
    channels: Literal["bgr", "grey+ink"] = "bgr"
    words: bool = False
    """Whether the model also takes the page's words as input."""

    def render_view(self, page: Page) -> PageView:
        """Render `page` upright, with sides that are multiples of 32 pixels. May raise `PageError`."""
        return run_isolated(self._render_view, page)

    def create_blank_image(self) -> np.ndarray:
        """Return a white square (H, W, C) uint8 image of the input size."""
        side = _round_to_divisor(self.long_side)
        return np.full((side, side, 3 if self.channels == "bgr" else 2), 255, np.uint8)

    def _render_view(self, page: Page) -> PageView:
        frame = page.get_frame(round(self.long_side * page.magnification))
        width, height = _round_to_divisor(frame.width * self.squeeze), _round_to_divisor(frame.height)
        if self.channels == "bgr":
            pixels = cv2.cvtColor(load_rgb(page, frame), cv2.COLOR_RGB2BGR)
            pixels = cv2.resize(pixels, (width, height), interpolation=cv2.INTER_AREA)
        else:
            channels = load_grey(page, page.get_frame()), 255 - 255 * load_foreground_mask(page)
            pixels = cv2.merge([_downsample_channel(channel, width, height) for channel in channels])
        scaling = Transform.from_scale(width / frame.width, height / frame.height)
        tile_size = _round_to_divisor(self.long_side * self.squeeze), _round_to_divisor(self.long_side)
        return PageView(
            pixels, frame.from_page.compose_with(scaling), tile_size if page.magnification > 1 else None
        )


def _split_axis(length: int, tile_length: int) -> list[tuple[tuple[int, int], tuple[float, float]]]:
    """Return the start and end of each tile along an axis, and those of its core."""
    tile_length = min(tile_length, length)
    count = math.ceil((length - tile_length) / (tile_length * (1 - _MIN_TILE_OVERLAP))) + 1
    starts = np.linspace(0, length - tile_length, count).round().astype(int).tolist()
    seams = [-math.inf, *((first + tile_length + second) / 2 for first, second in pairwise(starts)), math.inf]
    return [((start, start + tile_length), core) for start, core in zip(starts, pairwise(seams), strict=True)]


def _downsample_channel(channel: np.ndarray, width: int, height: int) -> np.ndarray:
    if max(channel.shape[0] / height, channel.shape[1] / width) <= 2.5:
        # INTER_AREA is twice as fast for an integer factor. At larger ratios, this bilinear step would alias.
        channel = cv2.resize(channel, (2 * width, 2 * height))
    return cv2.resize(channel, (width, height), interpolation=cv2.INTER_AREA)


def _round_to_divisor(length: float) -> int:
    return _SIZE_DIVISOR * max(2, math.floor(length / _SIZE_DIVISOR + 0.5))
