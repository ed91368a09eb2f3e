"""Find labelled pages whose labels omit regions, from connected components alone.

Whatever has no label on a labelled page is learned as background. That is intended where the labels are a
few fields or only the tables, so low coverage alone does not make a page incomplete.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import cv2
import numpy as np

from docengine.geometry.boxes import compute_box_areas, compute_box_centers, compute_box_sizes
from docengine.structures.content import ConnectedComponents

_MIN_CHARACTER_COUNT = 40
"""Fewer unlabelled characters may be noise, a page number or a stamp."""
_HIGH_COVERAGE, _LOW_COVERAGE = 0.85, 0.5
_COMPLETE_PAGE_QUANTILE = 0.75
_MIN_PROSE_SIZE = np.array([20, 4])
"""The width and height, in character heights, of two or three lines of running text."""
_MIN_PROSE_DENSITY = 0.2
_MIN_PROSE_FRACTION, _MIN_PROSE_PAGE_FRACTION = 0.3, 1 / 3
"""Of a page's characters, and of the pages with mostly unlabelled text."""
_SIZE_TOLERANCES = np.array([0.08, 0.12])
"""The relative differences in block width and in character height between blocks of one style."""
_CELL_SIZE = 2
"""In pixels of the working frame."""


@dataclass(frozen=True)
class LabelCoverage:
    """The part of one page's text that its labels enclose."""

    character_count: int
    labelled_count: int
    labelled_prose: np.ndarray
    """(N, 3) the width, character height and character count of each labelled block of running text."""
    unlabelled_prose: np.ndarray
    """(M, 3) the same for the blocks outside all labels."""

    @property
    def fraction(self) -> float:
        """The fraction of the characters that are labelled."""
        return self.labelled_count / max(self.character_count, 1)

    @property
    def has_unlabelled_text(self) -> bool:
        """Whether most of the text is unlabelled, and that is more than noise."""
        unlabelled_count = self.character_count - self.labelled_count
        return self.fraction < _LOW_COVERAGE and unlabelled_count >= _MIN_CHARACTER_COUNT


def measure_label_coverage(label_boxes: np.ndarray, components: ConnectedComponents) -> LabelCoverage:
    """Compare one page's (N, 4) xyxy `label_boxes` with its components, both in the working frame."""
    characters = components.get_character_boxes()
    x, y = compute_box_centers(characters).T
    is_labelled, labelled_prose = np.zeros(len(characters), bool), [np.zeros((0, 3))]
    for x0, y0, x1, y1 in label_boxes:
        is_inside = (x >= x0) & (x <= x1) & (y >= y0) & (y <= y1)
        is_labelled |= is_inside
        # A table or a figure may contain running text, but does not consist of it.
        blocks = _find_prose_blocks(characters[is_inside])
        labelled_prose.append(blocks[blocks[:, 2] > 0.9 * is_inside.sum()])
    unlabelled_prose = _find_prose_blocks(characters[~is_labelled])
    return LabelCoverage(len(characters), int(is_labelled.sum()), np.vstack(labelled_prose), unlabelled_prose)


def find_incomplete_pages(coverages: Sequence[LabelCoverage], has_unused_classes: bool = False) -> list[int]:
    """Return the indices of the pages whose text is mostly unlabelled, although it is meant to be labelled.

    The evidence for that is one of: other pages are labelled throughout; the unlabelled text is set like
    labelled running text; `has_unused_classes`, and no page is labelled throughout.
    """
    indices = [index for index, coverage in enumerate(coverages) if coverage.has_unlabelled_text]
    if not indices:
        return []
    fractions = [
        coverage.fraction for coverage in coverages if coverage.character_count >= _MIN_CHARACTER_COUNT
    ]
    if np.quantile(fractions, _COMPLETE_PAGE_QUANTILE) >= _HIGH_COVERAGE:
        return indices
    styles = np.vstack([coverage.labelled_prose for coverage in coverages])[:, :2]
    prose_page_count = sum(_has_prose_in_style(coverages[index], styles) for index in indices)
    return (
        indices if prose_page_count >= _MIN_PROSE_PAGE_FRACTION * len(indices) or has_unused_classes else []
    )


def _has_prose_in_style(coverage: LabelCoverage, styles: np.ndarray) -> bool:
    """Return whether much of the page is unlabelled running text in one of the (N, 2) labelled `styles`."""
    blocks = coverage.unlabelled_prose
    is_similar = (abs(blocks[:, None, :2] / styles - 1) <= _SIZE_TOLERANCES).all(axis=2).any(axis=1)
    return bool(blocks[is_similar, 2].sum() >= _MIN_PROSE_FRACTION * coverage.character_count)


def _find_prose_blocks(characters: np.ndarray) -> np.ndarray:
    """Group (N, 4) character boxes into blocks. Return the (M, 3) rows of `LabelCoverage.labelled_prose`."""
    if len(characters) < _MIN_CHARACTER_COUNT:
        return np.zeros((0, 3))
    heights = compute_box_sizes(characters)[:, 1]
    # Padding joins the words of a line and the lines of a paragraph, but not two columns.
    padded = characters + np.median(heights) * np.array([-0.7, -0.9, 0.7, 0.9])
    cells = ((padded - np.tile(padded[:, :2].min(axis=0), 2)) / _CELL_SIZE).astype(int)
    mask = np.zeros(cells[:, :1:-1].max(axis=0) + 1, np.uint8)
    for x0, y0, x1, y1 in cells.tolist():
        mask[y0:y1, x0:x1] = 1
    block_indices = cv2.connectedComponents(mask)[1][cells[:, 1], cells[:, 0]]
    rows = []
    for block_index in np.flatnonzero(np.bincount(block_indices) >= _MIN_CHARACTER_COUNT):
        is_member = block_indices == block_index
        boxes, character_height = characters[is_member], heights[is_member].mean()
        size = boxes[:, 2:].max(axis=0) - boxes[:, :2].min(axis=0)
        is_dense = compute_box_areas(boxes).sum() >= _MIN_PROSE_DENSITY * size.prod()
        if is_dense and (size >= _MIN_PROSE_SIZE * character_height).all():
            rows.append((size[0], character_height, len(boxes)))
    return np.reshape(rows, (-1, 3))
