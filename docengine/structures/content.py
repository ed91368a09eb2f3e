"""The text and connected components of a page, which are the input of priors and fusion."""

from dataclasses import dataclass

import numpy as np

from docengine.geometry.boxes import compute_box_sizes, to_box_array
from docengine.structures.text import TextLine

_MIN_COMPONENT_PIXELS = 4
"""Smaller components are noise."""


@dataclass(frozen=True)
class ConnectedComponents:
    """The connected components of a page's foreground: characters, rules and parts of figures."""

    boxes: np.ndarray
    """(N, 4) integer-valued xyxy boxes, in the working frame."""
    pixel_counts: np.ndarray
    """(N,) the number of foreground pixels in each component."""
    slants: np.ndarray | None = None
    """(N,) 1 for a straight stroke from its box's top left to its bottom right, -1 for one along the other
    diagonal, and 0 for any other component."""

    def __getitem__(self, index: np.ndarray) -> "ConnectedComponents":
        """Select components by a boolean mask or an array of indices."""
        slants = None if self.slants is None else self.slants[index]
        return ConnectedComponents(self.boxes[index], self.pixel_counts[index], slants)

    def get_slants(self) -> np.ndarray:
        """Return the (N,) `slants`, or zeros if they are unknown."""
        return np.zeros(len(self.boxes), np.int8) if self.slants is None else self.slants

    def get_character_boxes(self) -> np.ndarray:
        """Return the (M, 4) boxes of the components shaped like one character or a few touching ones."""
        width, height = compute_box_sizes(self.boxes).T
        is_plausible = (height >= 4) & (height < 80) & (width < 8 * height) & (height < 4 * width)
        return self.boxes[is_plausible & (self.pixel_counts >= 8)]


@dataclass(frozen=True)
class PageContent:
    """A page's size, text lines and connected components, all in the working frame."""

    width: int
    height: int
    lines: list[TextLine]
    components: ConnectedComponents

    def get_component_boxes(self) -> np.ndarray:
        """Return the (N, 4) boxes of the components, excluding noise."""
        return self.components.boxes[self.components.pixel_counts >= _MIN_COMPONENT_PIXELS]

    def get_word_boxes(self) -> tuple[np.ndarray, np.ndarray]:
        """Return the (N, 4) boxes of all words, and the (N,) index of each word's line."""
        boxes = to_box_array([word.box for line in self.lines for word in line.words])
        return boxes, np.repeat(np.arange(len(self.lines)), [len(line.words) for line in self.lines])
