"""Splitting of nodes between words, where the labels separate them: a field's name and value share a line."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import pairwise

import numpy as np

from docengine.geometry.boxes import compute_box_centers, compute_box_sizes, to_box_array
from docengine.ml.logistic import fit_logistic_regression, sigmoid
from docengine.ml.parameters import JsonArray, SavedParameters
from docengine.priors.local.nodes import PageNodes
from docengine.structures.text import Word

_MIN_SPLIT_PROBABILITY = 0.2
"""It is low because the edge classifier can undo a wrong split."""
_MIN_SPLITS_PER_REGION = 0.01
_PRIOR_STD = 3.0


@dataclass(frozen=True)
class WordGaps:
    """The G gaps between horizontally adjacent words of one node, in the working frame."""

    node_indices: np.ndarray
    left_boxes: np.ndarray
    """(G, 4) the box of the word on each gap's left."""
    right_boxes: np.ndarray
    features: np.ndarray
    """(G, F). Saved models refer to them by index."""

    @classmethod
    def from_nodes(cls, nodes: PageNodes) -> "WordGaps":
        """Find the gaps of `nodes`, ordered by node and then from left to right."""
        pairs = [
            (index, *pair)
            for index, words in enumerate(nodes.words)
            for pair in pairwise(sorted(words, key=lambda word: word.box[0]))
        ]
        node_indices = np.array([index for index, _, _ in pairs], int)
        left_boxes = to_box_array([left.box for _, left, _ in pairs])
        right_boxes = to_box_array([right.box for _, _, right in pairs])
        widths = (right_boxes[:, 0] - left_boxes[:, 2]).clip(min=0) / nodes.character_height + 0.2
        gap_counts = np.bincount(node_indices)[node_indices]
        heights = [compute_box_sizes(boxes)[:, 1].clip(min=1) for boxes in (left_boxes, right_boxes)]
        left = _describe_words([word for _, word, _ in pairs])
        right = _describe_words([word for _, _, word in pairs])
        columns = [
            np.ones(len(pairs)),
            np.log(widths),
            np.log(widths * gap_counts / np.bincount(node_indices, widths)[node_indices]),
            np.log(gap_counts),
            np.diff(node_indices, prepend=-1) != 0,
            np.diff(node_indices, append=-1) != 0,
            np.abs(np.log(heights[0] / heights[1])),
        ]
        features = np.column_stack([*columns, left, right, left != right])
        return cls(node_indices, left_boxes, right_boxes, features)


class LineSplitter(SavedParameters):
    """A logistic regression on word gaps."""

    weights: JsonArray

    @classmethod
    def fit(cls, pages: Sequence[tuple[WordGaps, np.ndarray]], region_count: int) -> "LineSplitter | None":
        """Fit on each page's gaps and its (G,) mask of the gaps at a region's boundary.

        Return None if splitting would benefit too few of the pages' `region_count` regions.
        """
        min_split_count = max(_MIN_SPLITS_PER_REGION * region_count, 2)
        if sum(is_boundary.sum() for _, is_boundary in pages) < min_split_count:
            return None
        features = np.concatenate([gaps.features for gaps, _ in pages])
        targets = np.concatenate([is_boundary for _, is_boundary in pages])
        zeros = np.zeros(features.shape[1])
        splitter = cls(weights=fit_logistic_regression(features, targets, zeros, zeros + _PRIOR_STD))
        return splitter if (splitter._predict_splits(features) & targets).sum() >= min_split_count else None

    def split_nodes(self, nodes: PageNodes) -> PageNodes:
        """Return `nodes`, in which the right part of each split node is appended as a new node."""
        gaps = WordGaps.from_nodes(nodes)
        boxes, words, lines = list(nodes.boxes), list(nodes.words), list(nodes.lines)
        assignments, component_boxes = nodes.assignments.copy(), nodes.components.boxes
        component_x = compute_box_centers(component_boxes)[:, 0]
        for gap in np.flatnonzero(self._predict_splits(gaps.features))[::-1].tolist():
            node = gaps.node_indices[gap]
            left_end, right_start = gaps.left_boxes[gap, 2], gaps.right_boxes[gap, 0]
            x0, y0, x1, y1 = boxes[node]
            if not x0 + 1 < left_end <= right_start < x1 - 1:
                continue
            assignments[(assignments == node) & (component_x > (left_end + right_start) / 2)] = len(boxes)
            boxes[node] = np.array([x0, y0, left_end, y1])
            boxes.append(np.array([right_start, y0, x1, y1]))
            words.append([word for word in words[node] if word.box[0] >= right_start])
            words[node] = [word for word in words[node] if word.box[0] < right_start]
            lines.append(lines[node])
        return replace(nodes, boxes=to_box_array(boxes), words=words, lines=lines, assignments=assignments)

    def _predict_splits(self, features: np.ndarray) -> np.ndarray:
        return sigmoid(features @ self.weights) > _MIN_SPLIT_PROBABILITY


def _describe_words(words: Sequence[Word]) -> np.ndarray:
    """Return (N, 7) flags for the shape of each word."""
    flags = [
        (
            text.endswith((":", "\N{FULLWIDTH COLON}")),
            text.endswith(","),
            not text[-1:].isalnum(),
            any(map(str.isdigit, text)),
            text[:1].isupper(),
            text[:1].islower(),
            text.isupper(),
        )
        for text in (word.text for word in words)
    ]
    return np.array(flags, bool).reshape(-1, 7)
