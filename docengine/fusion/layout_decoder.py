"""Selection of a page's layout, its best complete set of regions, from the fused candidates.

The expected F1 of a set rises with the sum, over its regions, of the probability of matching a label less a
constant. The decoder maximises that sum over the sets without conflicts. Regions are in the working frame.
"""

from collections.abc import Sequence

import numpy as np

from docengine.fusion.class_relations import ClassRelations
from docengine.geometry.boxes import compute_intersection_over_area, compute_iou, find_contained_boxes
from docengine.geometry.greedy import select_independent_set
from docengine.geometry.regions import Regions
from docengine.ml.logistic import logit, sigmoid
from docengine.ml.parameters import SavedParameters
from docengine.structures.content import PageContent
from docengine.structures.text import get_line_boxes

_MIN_PROBABILITY = 0.01
_MATCH_IOU = 0.5
# Fitting these three on a few dozen labelled pages gave a lower F1 on other pages than these values do.
_REGION_COST = 0.35
"""In theory, half of the F1."""
_SUPPORT_WEIGHT = 0.5
_NORMALIZATION_WEIGHT = 0.4


class LayoutDecoder(SavedParameters):
    """What decoding learns from the labels."""

    relations: ClassRelations
    text_coverage: float = 0
    """The fraction of words that lie in a label: about 1 for books, and less for a few fields."""

    @classmethod
    def create_default(cls, class_count: int) -> "LayoutDecoder":
        """Create a decoder for a model that has too few labels, or was saved without a decoder."""
        return cls(relations=ClassRelations.create_default(class_count))

    @classmethod
    def fit(cls, pages: Sequence[tuple[PageContent, Regions]], class_count: int) -> "LayoutDecoder":
        """Measure the class relations and the text coverage on each page's content and ground truth."""
        word_count = covered_count = 0
        for content, ground_truth in pages:
            word_boxes, _ = content.get_word_boxes()
            word_count += len(word_boxes)
            covered_count += len(np.unique(find_contained_boxes(word_boxes, ground_truth.boxes)[1]))
        relations = ClassRelations.fit([ground_truth for _, ground_truth in pages], class_count)
        return cls(relations=relations, text_coverage=covered_count / max(word_count, 1))

    def decode(self, content: PageContent, candidates: Regions) -> np.ndarray:
        """Return the (N,) mask of the layout among N `candidates`, whose scores are probabilities."""
        indices = np.flatnonzero(candidates.scores >= _MIN_PROBABILITY)
        conflicts = self.relations.find_conflicts(candidates[indices])
        probabilities = self._estimate_match_probabilities(content, candidates[indices], conflicts)
        is_in_layout = np.zeros(len(candidates), bool)
        is_in_layout[indices] = select_independent_set(conflicts, probabilities - _REGION_COST)
        return is_in_layout

    def _estimate_match_probabilities(
        self, content: PageContent, candidates: Regions, conflicts: np.ndarray
    ) -> np.ndarray:
        """Return the (N,) probabilities given the other `candidates`, whose `conflicts` are (N, N)."""
        boxes, probabilities = candidates.boxes, candidates.scores
        # The probability that the row matches a label, given that the column does.
        agreement = ((compute_iou(boxes, boxes) - _MATCH_IOU) / 0.2 + 0.5).clip(0, 1)
        agreement *= candidates.labels[:, None] == candidates.labels
        support = agreement @ probabilities
        support_gain = logit(support.clip(max=0.99)) - logit(probabilities.clip(max=0.99))
        # If the labels cover all text, one of the candidates for a text is right, however low their scores.
        competition = (
            compute_intersection_over_area(boxes, boxes) * conflicts * (1 - agreement)
        ) @ probabilities
        text_fractions = compute_intersection_over_area(boxes, get_line_boxes(content.lines)).sum(axis=1)
        normalization = -np.log((support + competition + 0.02).clip(max=1)) * (2 * text_fractions).clip(max=1)
        return sigmoid(
            logit(probabilities)
            + _SUPPORT_WEIGHT * support_gain
            + _NORMALIZATION_WEIGHT * self.text_coverage * normalization
        )
