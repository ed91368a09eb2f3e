"""A page as a document: its regions and its unassigned text, in reading order, in the table frame."""

from dataclasses import dataclass

from docengine.geometry.transform import Polygon
from docengine.structures.page import Page
from docengine.structures.roles import Role
from docengine.structures.text import Box, TextLine


@dataclass(frozen=True)
class TableCell:
    """A non-empty cell. `row` and `column` are zero-based, and columns are counted in reading direction."""

    row: int
    column: int
    text: str
    box: Box
    """The enclosing box of its words."""
    row_span: int = 1
    column_span: int = 1


@dataclass(frozen=True)
class Table:
    """The cells of a table. They contain every word in it, including those of the regions nested in it."""

    row_count: int
    column_count: int
    cells: tuple[TableCell, ...]
    """In row-major order."""

    def to_grid(self) -> list[list[str]]:
        """Return `row_count` lists of `column_count` texts. A spanning cell's text is in its first slot."""
        grid = [[""] * self.column_count for _ in range(self.row_count)]
        for cell in self.cells:
            grid[cell.row][cell.column] = cell.text
        return grid


@dataclass(frozen=True)
class Block:
    """A region with its text, or adjacent lines that belong to no region."""

    role: Role
    box: Box
    lines: tuple[TextLine, ...]
    """In reading order. Each word of the page is in exactly one line of one block."""
    text: str
    """`lines` joined, with hyphenation undone. Newlines separate paragraphs, list items and table rows."""
    index: int | None = None
    """The index in the `Regions` that the document was built from. None for unassigned text."""
    order: int | None = None
    """The index in `PageDocument.regions`. None for unassigned text."""
    label: str | None = None
    """The class name. None for unassigned text."""
    score: float | None = None
    polygon: Polygon | None = None
    table: Table | None = None
    """None unless `role` is `table` and its cells were recovered."""
    is_in_table: bool = False
    """Whether its words are also in another block's `table`, so that a writer of tables skips it."""
    is_continuation: bool = False
    """Whether it continues the last preceding paragraph or initial, as after a column break."""


@dataclass(frozen=True)
class PageDocument:
    """The content of one page."""

    page: Page
    blocks: tuple[Block, ...]
    """In reading order: furniture above the body, the body, marginalia, footnotes, other furniture."""

    @property
    def regions(self) -> tuple[Block, ...]:
        """The blocks that are regions, in reading order."""
        return tuple(block for block in self.blocks if block.index is not None)

    @property
    def unassigned(self) -> tuple[Block, ...]:
        """The blocks of text that belongs to no region, in reading order."""
        return tuple(block for block in self.blocks if block.index is None)
