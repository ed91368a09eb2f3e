"""A file found under the input paths."""

from typing import NamedTuple

PAGE_SUFFIXES = (
    ".pdf",
    ".png",
    ".jpg",
    ".jpeg",
    ".tif",
    ".tiff",
    ".jp2",
    ".bmp",
    ".webp",
    ".pbm",
    ".pgm",
    ".ppm",
)
INACCESSIBLE_STATE = (0, 0)
"""The `size` and `change_stamp` of a file on which `stat` fails."""


class SourceFile(NamedTuple):
    """A file's name, path and state at the time of listing."""

    name: str
    """The path relative to the input directory."""
    path: str
    size: int
    change_stamp: int
    """A number that changes when the content or the permissions do."""

    @property
    def has_page_suffix(self) -> bool:
        """Whether the extension is that of a PDF or a supported image format."""
        return self.name.lower().endswith(PAGE_SUFFIXES)

    @property
    def is_inaccessible(self) -> bool:
        """Whether it is a broken link or an unreadable directory."""
        return (self.size, self.change_stamp) == INACCESSIBLE_STATE
