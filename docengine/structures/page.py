"""A page and its coordinate frames.

The table frame is the page as a viewer shows it, `Page.width` by `Page.height` pixels; all tables use it.
A `Frame` is the upright, deskewed page at some resolution. The working frame has a long side of
`WORKING_SIDE`, times `Page.magnification` if the characters would be too small at that size.
"""

import re
from dataclasses import dataclass, replace
from typing import Literal

from docengine.geometry.transform import Transform

Split = Literal["labelled", "unlabelled", "test"]

WORKING_SIDE = 1280
"""The long side of the frame that priors and fusion use, so that lengths are comparable across pages."""


@dataclass(frozen=True)
class Frame:
    """The coordinate frame of the upright page at some resolution."""

    width: int
    height: int
    to_page: Transform
    """The transform from this frame to the table frame."""

    @property
    def from_page(self) -> Transform:
        """The transform from the table frame to this frame."""
        return self.to_page.inverse


@dataclass(frozen=True)
class Page:
    """One row of `pages`, with its rows of `page_angles` and `page_scales` if it has any."""

    page_id: str
    name: str
    document: str
    width: int
    height: int
    path: str
    page_index: int
    """The zero-based index in its file."""
    is_pdf: bool
    split: Split = "unlabelled"
    has_labels: bool = False
    shard: int = 0
    rotation_degrees: int = 0
    """The clockwise rotation of the content: 0, 90, 180 or 270. Stored as `page_angles.turn`."""
    skew_degrees: float = 0.0
    """The clockwise angle in addition to `rotation_degrees`. Stored as `page_angles.skew`."""
    magnification: float = 1.0
    """The scale of the working frame and of detectors' views, relative to an ordinary page. It exceeds 1 for
    a long receipt or a broadsheet. Stored as `page_scales.magnification`."""

    @property
    def is_sideways(self) -> bool:
        """Whether the upright page has its width and height swapped."""
        return self.rotation_degrees in (90, 270)

    def without_orientation(self) -> "Page":
        """Return a copy with no rotation or skew, whose frames and pixels match what a viewer shows."""
        return replace(self, rotation_degrees=0, skew_degrees=0.0)

    def get_frame(self, long_side: int | None = None) -> Frame:
        """Return the frame of the upright page, scaled to `long_side` pixels, or else the working frame.

        Deskewing keeps the canvas size, so lengths and margins are preserved.
        """
        full_width, full_height = (self.height, self.width) if self.is_sideways else (self.width, self.height)
        scale = (long_side or WORKING_SIDE * self.magnification) / max(full_width, full_height)
        width, height = max(1, round(full_width * scale)), max(1, round(full_height * scale))
        to_page = Transform.from_scale(full_width / width, full_height / height)
        if self.rotation_degrees or self.skew_degrees:
            centers = (full_width / 2, full_height / 2), (self.width / 2, self.height / 2)
            rotation = Transform.from_rotation(self.rotation_degrees + self.skew_degrees, *centers)
            to_page = replace(to_page.compose_with(rotation), clip_size=(self.width, self.height))
        return Frame(width, height, to_page)


def get_file_name(page_name: str) -> str:
    """Return `page_name` without its `#page=N` suffix."""
    return re.sub(r"#page=\d+$", "", page_name)


def get_document_name(page_name: str) -> str:
    """Return the page's document: its file for a PDF or multi-page image, otherwise its directory."""
    if (file_name := get_file_name(page_name)) != page_name:
        return file_name
    return page_name.rpartition("/")[0] or page_name
