"""The result of prediction on one page, from which both the Python API and the writers are served."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

from docengine.documents.loader import load_grey
from docengine.formats.interfaces import ExportPage
from docengine.geometry.regions import Regions
from docengine.layout.builder import build_document
from docengine.prediction.page_predictor import PageAnalysis, PagePrediction
from docengine.prediction.results import PageLayout, Region
from docengine.structures.document import PageDocument
from docengine.structures.page import Page
from docengine.structures.roles import Role


class ResultContent(NamedTuple):
    """The parts of a result that its consumer needs. Omitting the others saves their serialisation."""

    with_document: bool = True
    with_lines: bool = False
    with_rejected: bool = True


DEFAULT_CONTENT = ResultContent()
"""What `PageResult.to_layout` needs."""


@dataclass(frozen=True)
class PageResult:
    """A page with its detected orientation, and its content in the table frame. It is JSON-serialisable."""

    page: Page
    candidates: tuple[Region, ...]
    """By descending score, without text and order."""
    document: PageDocument | None
    """Its blocks index the accepted candidates. None unless `ResultContent.with_document` is set."""
    warnings: tuple[str, ...] = ()
    """The causes for which its text may be wrong or incomplete. They do not name the page."""

    def to_layout(self) -> PageLayout:
        """Convert to the public type. `document` must be set."""
        assert self.document is not None
        blocks = iter(sorted(self.document.regions, key=lambda block: block.index or 0))
        candidates = []
        for region in self.candidates:
            if region.accepted:
                block = next(blocks)
                region = replace(region, text=block.text, order=block.order, role=block.role)
            candidates.append(region)
        return PageLayout(self.page.name, self.page.width, self.page.height, tuple(candidates), self.document)

    def to_export_page(self, classes: Sequence[str]) -> ExportPage:
        """Convert to the input of the writers."""
        accepted = [region for region in self.candidates if region.accepted]
        rejected = [region for region in self.candidates if not region.accepted]
        return ExportPage(
            self.page,
            _stack_regions(accepted, classes),
            document=self.document,
            rejected_candidates=_stack_regions(rejected, classes),
        )


@dataclass(frozen=True)
class ResultBuilder:
    """The options that turn a `PagePrediction` into a `PageResult`. It is sent to the worker processes."""

    classes: tuple[str, ...]
    configured_roles: Mapping[str, Role]
    min_score: float = 0.0
    """A region with a lower score is removed from the layout, and its text becomes unassigned."""
    content: ResultContent = DEFAULT_CONTENT

    def build_result(self, page: Page, analysis: PageAnalysis, prediction: PagePrediction) -> PageResult:
        """Combine `prediction` with the text of the page's `analysis`. Raises `PageError`."""
        regions = prediction.candidates
        is_accepted = prediction.is_accepted & (regions.scores >= self.min_score)
        if not self.content.with_rejected:
            regions, is_accepted = regions[is_accepted], is_accepted[is_accepted]
        columns = (regions.labels, regions.scores, regions.boxes, is_accepted)
        candidates = tuple(
            Region(self.classes[label], score, tuple(box), accepted, polygon and tuple(map(tuple, polygon)))
            for label, score, box, accepted, polygon in zip(
                *(column.tolist() for column in columns), regions.list_polygons(), strict=True
            )
        )
        if not self.content.with_document:
            return PageResult(page, candidates, None, analysis.text_warnings)
        document = build_document(
            page, analysis.page_lines, regions[is_accepted], self.classes, self.configured_roles, load_grey
        )
        if not self.content.with_lines:
            document = replace(document, blocks=tuple(replace(block, lines=()) for block in document.blocks))
        return PageResult(page, candidates, document, analysis.text_warnings)


def _stack_regions(regions: Sequence[Region], classes: Sequence[str]) -> Regions:
    return Regions.from_arrays(
        [region.box for region in regions],
        [classes.index(region.label) for region in regions],
        [region.score for region in regions],
        [list(map(list, region.polygon)) if region.polygon else None for region in regions],
    )
