"""Which classes nest or coincide in the labels, and therefore which candidates exclude each other."""

from collections.abc import Sequence

import numpy as np

from docengine.geometry.boxes import compute_intersection_over_area, compute_iou
from docengine.geometry.regions import Regions
from docengine.ml.parameters import JsonArray, SavedParameters

_COINCIDENCE_IOU = 0.5
_NESTING_FRACTION = 0.3
"""A box nests in a larger one if more of its area is inside. Adjacent lines of text overlap by less."""
_MIN_RELATION_FRACTION = 0.1
"""A relation that fewer of a class's regions have is treated as annotation noise."""


class ClassRelations(SavedParameters):
    """Two (classes, classes) bool matrices."""

    may_nest: JsonArray
    """Whether a region of the row's class may lie in a larger one of the column's: a cell in a table."""
    may_coincide: JsonArray
    """Whether the two classes may share a box."""

    @classmethod
    def fit(cls, ground_truth: Sequence[Regions], class_count: int) -> "ClassRelations":
        """Allow the relations that are frequent in `ground_truth`, which has one entry per page."""
        region_counts, relation_counts = np.zeros(class_count), np.zeros((2, class_count, class_count))
        for regions in ground_truth:
            np.add.at(region_counts, regions.labels, 1)
            for counts, is_related in zip(relation_counts, _find_relations(regions.boxes), strict=True):
                rows, columns = np.nonzero(is_related)
                np.add.at(counts, (regions.labels[rows], regions.labels[columns]), 1)
        min_counts = _MIN_RELATION_FRACTION * np.minimum.outer(region_counts, region_counts)
        may_nest, may_coincide = relation_counts > np.maximum(min_counts, 0.5)
        # Two regions of one class on one box are always duplicates.
        return cls(may_nest=may_nest, may_coincide=may_coincide & ~np.eye(class_count, dtype=bool))

    @classmethod
    def create_default(cls, class_count: int) -> "ClassRelations":
        """Create the relations for use without labels: different classes may nest, and none coincide."""
        is_same_class = np.eye(class_count, dtype=bool)
        return cls(may_nest=~is_same_class, may_coincide=np.zeros_like(is_same_class))

    def find_conflicts(self, regions: Regions) -> np.ndarray:
        """Return the symmetric (N, N) mask of the pairs of `regions` that cannot both be in a layout."""
        is_nested, is_coincident = _find_relations(regions.boxes)
        class_pairs = np.ix_(regions.labels, regions.labels)
        may_nest, may_coincide = self.may_nest[class_pairs], self.may_coincide[class_pairs]
        conflicts = (is_nested & ~may_nest) | (is_coincident & ~may_coincide)
        return conflicts | conflicts.T


def _find_relations(boxes: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return two (N, N) masks: whether the row's box nests in the column's, and whether they coincide."""
    fractions = compute_intersection_over_area(boxes, boxes)
    is_coincident = compute_iou(boxes, boxes) > _COINCIDENCE_IOU
    is_nested = (fractions > _NESTING_FRACTION) & (fractions >= fractions.T) & ~is_coincident
    is_distinct = ~np.eye(len(boxes), dtype=bool)
    return is_nested & is_distinct, is_coincident & is_distinct
