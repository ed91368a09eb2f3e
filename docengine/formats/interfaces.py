"""The readers and writers that a format's module defines, and the values that they receive."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path, PurePosixPath
from typing import Any, Literal, NamedTuple

from docengine.errors import UserError
from docengine.formats.bundle import LabelBundle
from docengine.formats.label_file import LabelFile
from docengine.geometry.regions import Regions
from docengine.structures.document import Block, PageDocument
from docengine.structures.page import Page
from docengine.structures.text import TextLine

PLACEHOLDER_CLASS = "region"
"""The class that a labelling tool's configuration lists if there are no classes."""

type Syntax = Literal["json", "xml"]
type Command = Literal["export", "predict", "select"]


@dataclass(frozen=True)
class DocumentReader:
    """The reader of a format whose files are self-contained JSON or XML documents.

    Each file is parsed once. The callbacks receive the decoded JSON value or the root XML element.
    """

    syntax: Syntax
    matches_document: Callable[[Any], bool]
    add_pages: Callable[[LabelFile, Any, Path], None]
    """Adds a document's classes and pages to the label file. The path is the document's."""
    supersedes: tuple[str, ...] = ()
    """Names of formats that are ignored if they occur in the same input as this one."""


@dataclass(frozen=True)
class BundleReader:
    """The reader of a format that spans several files. It runs after every `DocumentReader`."""

    is_dataset_file: Callable[[Path], bool]
    """Whether an input path, such as `data.yaml`, stands for its whole directory."""
    read_bundle: Callable[[Path, LabelBundle, bool], tuple[LabelFile, list[str]] | None]
    """Takes the input path, its bundle, and whether labels in another format were found there.

    Returns the labels and the members that hold them, or None if the bundle has none in this format.
    """


@dataclass(frozen=True)
class ExportPage:
    """A page and the content to write for it, in the page frame (that of the tables)."""

    page: Page
    regions: Regions
    lines: Sequence[TextLine] = ()
    """The input from which `document` is built, if a writer sets `needs_text` and `document` is None."""
    is_ground_truth: bool = False
    """Whether the regions are the user's labels, which have no scores."""
    document: PageDocument | None = None
    """`regions` and the page's text, in reading order. Set for a writer that sets `needs_text`."""
    rejected_candidates: Regions = field(default_factory=Regions.empty)
    """The predictions outside the layout, which average precision needs."""
    ignore_regions: Regions = field(default_factory=Regions.empty)
    """Areas that may hold a region, and that a trainer must not learn as background."""

    @property
    def blocks(self) -> tuple[Block, ...]:
        """The blocks of `document`."""
        assert self.document is not None, "the writer must set needs_text"
        return self.document.blocks

    @property
    def is_blank(self) -> bool:
        """Whether the page is known to have no regions."""
        return self.is_ground_truth and not len(self.regions)


type NamedPage = tuple[str, ExportPage]
"""The image name by which the output refers to a page, and the page."""


class SingleFileError(UserError):
    """The output path names one file, but the format needs one for each of several pages."""


@dataclass(frozen=True)
class WriteContext:
    """The staging paths and the options of one output."""

    directory: Path
    main_file: Path
    """Meaningful only if the writer sets `main_file`, or if `is_single_file`."""
    classes: Mapping[str, str]
    """Descriptions by class name, in label order."""
    image_subdirectory: str | None
    """Relative to `directory`. None if no images are written."""
    command: Command
    is_single_file: bool
    skipped: Sequence[Mapping[str, str]]
    """The `name` and `reason` of each unreadable input. It is complete once the pages are exhausted."""

    @property
    def for_correction(self) -> bool:
        """Whether the regions are pre-annotations from `select`."""
        return self.command == "select"

    def get_page_path(self, image_name: str, suffix: str) -> Path:
        """Return the path of a page's file, in a format with one file per page."""
        if not self.is_single_file:
            return self.directory / PurePosixPath(image_name).with_suffix(suffix)
        if self.main_file.exists():
            raise SingleFileError(
                f"-o {self.main_file.name} names a single file, but the format needs a file for each of "
                f"several pages. Remove the suffix {suffix} to write a directory."
            )
        return self.main_file


class OutputPaths(NamedTuple):
    """The absolute paths of a committed output."""

    target: Path
    """The directory, or the single file."""
    main_file: Path
    image_directory: Path | None
    """None if no images were written."""

    def describe_image_directory(self) -> str:
        """Return the location of the images, for use in instructions."""
        return str(self.image_directory or "your page directory")


@dataclass(frozen=True)
class FormatWriter:
    """The writer of a format, and the layout of its output."""

    write_pages: Callable[[WriteContext, Iterable[NamedPage]], None]
    """Must consume every page, and should hold only one in memory."""
    main_file: str | None = None
    """Relative to the output directory. None for a format with one file per page."""
    image_subdirectory: str = "images"
    sidecar_suffixes: tuple[str, ...] = ()
    """Suffixes of the paths that may be written beside a single-file output, with the same stem."""
    needs_text: bool = False
    """Whether `ExportPage.document` must be set."""
    needs_lines: bool = False
    """Whether the document's blocks must have their `lines`."""
    needs_simple_polygons: bool = False
    """Whether each polygon must be one valid ring of integer vertices."""
    supports_ignore_regions: bool = False
    write_images: Callable[[WriteContext, NamedPage], None] | None = None
    """Writes the images that are part of the format. It runs in a worker, ahead of `write_pages`."""
    are_images_optional: bool = False
    """Whether a page is written even if `write_images` fails."""
    accepts_page_names: bool = False
    """Whether the output may refer to a page that is not an image file, as in `a.pdf#page=2`."""
    describe_correction: Callable[[OutputPaths], list[str]] | None = None
    """Returns the steps that load an output into a labelling tool and save the corrections."""
    is_edited_in_place: bool = False
    """Whether corrections are saved in the output itself, as opposed to a new export from the tool."""
    needs_tool_setup: bool = False
    """Whether `export` prints the correction steps too. `select` always does."""
    export_note: str | None = None
    """A caveat that `export` prints last."""
