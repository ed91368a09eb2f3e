"""The result types of the public prediction API."""

from dataclasses import dataclass, field

from docengine.structures.document import PageDocument
from docengine.structures.roles import Role


@dataclass(frozen=True)
class Region:
    """A predicted region. It holds only built-in Python values."""

    label: str
    """The class name."""
    score: float
    """The estimated probability that the region is a true positive at IoU 0.5."""
    box: tuple[float, float, float, float]
    """(x0, y0, x1, y1) in the page's `width` × `height` frame."""
    accepted: bool
    """Whether the region is part of the page's layout."""
    polygon: tuple[tuple[float, ...], ...] | None = None
    """COCO rings (x, y, x, y, ...) in the frame of `box`. None if the training labels had no polygons."""
    text: str = ""
    """Its lines, joined and with hyphenation undone. Empty unless it is accepted."""
    order: int | None = None
    """Its index in `PageLayout.regions`. None unless it is accepted."""
    role: Role | None = None
    """None unless it is accepted."""


@dataclass(frozen=True)
class PageLayout:
    """The predictions on one page."""

    name: str
    """The path relative to the input directory, with `#page=N` for a PDF or a multi-page TIFF."""
    width: int
    height: int
    candidates: tuple[Region, ...]
    """By descending score. Includes the low-scoring and overlapping regions that average precision needs."""
    _document: PageDocument = field(repr=False, compare=False)

    @property
    def regions(self) -> tuple[Region, ...]:
        """The accepted candidates, which form the page's layout, in reading order."""
        accepted = (region for region in self.candidates if region.accepted)
        return tuple(sorted(accepted, key=lambda region: region.order or 0))

    @property
    def unassigned(self) -> tuple[str, ...]:
        """The blocks of text that belong to no region, in reading order."""
        return tuple(block.text for block in self._document.unassigned)

    def to_markdown(self) -> str:
        """Return the page as Markdown, without running headers and footers, and without figures' images."""
        from docengine.formats.markdown_text import extract_elements, iter_markdown

        return "".join(iter_markdown([extract_elements(self._document.blocks)]))


@dataclass(frozen=True)
class Skipped:
    """A file or page that could not be processed."""

    name: str
    reason: str
