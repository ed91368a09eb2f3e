"""Training examples for the node, edge and group classifiers, derived from a page's regions."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from docengine.geometry.boxes import (
    compute_box_areas,
    compute_intersection_over_area,
    compute_iou,
    compute_paired_iou,
)
from docengine.geometry.regions import Regions
from docengine.priors.local.classifier import WeightedExamples
from docengine.priors.local.graph import PageGraph
from docengine.priors.local.group_features import compute_group_features
from docengine.priors.local.grouping import compute_group_boxes
from docengine.priors.local.line_splitter import WordGaps

LLM_WEIGHT = 0.5
_LABEL_PADDING = np.array([-3, -3, 3, 3])
"""Padding of label boxes, since a box drawn around a thin rule may just miss it."""
_MIN_COVERAGE = 0.6
_MIN_LOST_FRACTION = 0.6
_MIN_HIDDEN_FRACTION = 0.25


@dataclass(frozen=True)
class TrainingPage:
    """A page graph with its target regions: labels, LLM answers or pseudo-labels."""

    graph: PageGraph
    regions: Regions
    """In the working frame. Their scores are sample weights."""
    weight: float = 1.0
    text_only: bool = False
    """Whether the source saw only text, so that a non-text node outside all regions is not background."""

    @classmethod
    def from_llm(cls, graph: PageGraph, regions: Regions) -> "TrainingPage":
        """Create a down-weighted, text-only training page from an LLM's `regions`."""
        return cls(graph, regions, LLM_WEIGHT, text_only=True)

    def select_classes(self, class_mask: np.ndarray) -> "TrainingPage":
        """Return the page with only the regions of the classes in the (classes,) `class_mask`."""
        return replace(self, regions=self.regions[class_mask[self.regions.labels]])

    def build_gap_examples(self) -> tuple[WordGaps, np.ndarray]:
        """Return the gaps between words, and the (G,) mask of those at the boundary of a region."""
        gaps = WordGaps.from_nodes(self.graph.nodes)
        left, right = (
            compute_intersection_over_area(boxes, self.regions.boxes + _LABEL_PADDING) > _MIN_COVERAGE
            for boxes in (gaps.left_boxes, gaps.right_boxes)
        )
        return gaps, (left != right).any(axis=1)

    def list_hidden_labels(self) -> np.ndarray:
        """Return the labels of the regions that lose most of their nodes to regions of other classes."""
        is_inside = self._coverage > _MIN_COVERAGE
        node_labels = np.append(self.regions.labels, -1)[self._assignments]
        is_lost = is_inside & (node_labels[:, None] != self.regions.labels)
        return self.regions.labels[is_lost.sum(axis=0) > _MIN_LOST_FRACTION * is_inside.sum(axis=0)]

    def build_node_examples(self, background_label: int) -> WeightedExamples:
        """Return one example per node, whose target is its region's label or `background_label`."""
        # A region's total weight is the square root of its node count, so that a page number is not
        # outweighed by the hundreds of cells of a table.
        assignments, node_weights = self._assignments + 1, self.graph.node_weights
        weights = (
            node_weights
            / np.bincount(assignments, node_weights)[assignments]
            * np.sqrt(np.bincount(assignments)[assignments])
        )
        targets = np.append(self.regions.labels, background_label)[self._assignments]
        return WeightedExamples(self.graph.node_features, targets, self._supervision_weights * weights)

    def build_edge_examples(self) -> WeightedExamples:
        """Return one example per edge, whose target is 1 if both nodes are in the same region.

        Edges within one region, or between the same two regions, are down-weighted by their number.
        """
        endpoint_regions = np.sort(self._assignments[self.graph.edges], axis=1)
        _, pair_indices, counts = np.unique(
            endpoint_regions @ [len(self.regions) + 1, 1], return_inverse=True, return_counts=True
        )
        weights = self._supervision_weights[self.graph.edges].min(axis=1) / counts[pair_indices] ** 0.75
        is_same_region = (endpoint_regions[:, 0] == endpoint_regions[:, 1]) & (endpoint_regions[:, 0] >= 0)
        return WeightedExamples(self.graph.edge_features, is_same_region.astype(np.int64), weights)

    def build_group_examples(self, proposed_groups: np.ndarray, background_label: int) -> WeightedExamples:
        """Return examples for the target groups and for the (G, N) mask `proposed_groups`.

        A proposed group that matches no target group gets `background_label`.
        """
        target_groups, regions = self._target_groups
        members = np.concatenate([target_groups, proposed_groups])
        targets, weights = np.full(len(members), background_label), np.full(len(members), 0.5)
        if len(target_groups):
            boxes = compute_group_boxes(self.graph, members)
            iou = compute_iou(boxes, boxes[: len(target_groups)])
            weights[iou.max(axis=1) > 0.55] = 0  # ambiguous matches are ignored
            is_match = iou.max(axis=1) > 0.75
            matches = iou.argmax(axis=1)[is_match]
            targets[is_match], weights[is_match] = regions.labels[matches], 2 / np.bincount(matches)[matches]
        supervision_weights = self.graph.compute_member_weights(members) @ self._supervision_weights
        return WeightedExamples(
            compute_group_features(self.graph, members), targets, weights * supervision_weights
        )

    def compute_text_box_gains(self, class_count: int) -> np.ndarray:
        """Return the (class_count,) IoU gain from enclosing only the text, without rules and frames."""
        members, regions = self._target_groups
        text_iou, full_iou = (
            compute_paired_iou(compute_group_boxes(self.graph, members, text_only), regions.boxes)
            for text_only in (True, False)
        )
        # A text-only source always draws text boxes, so it only breaks ties.
        return (
            np.bincount(regions.labels, text_iou - full_iou, class_count)
            * self.weight
            * (0.01 if self.text_only else 1)
        )

    @cached_property
    def _coverage(self) -> np.ndarray:
        """(N, regions) the fraction of each node that is inside each region."""
        return compute_intersection_over_area(self.graph.layout.boxes, self.regions.boxes + _LABEL_PADDING)

    @cached_property
    def _assignments(self) -> np.ndarray:
        """(N,) region index of each node, or -1. The smallest region wins: a drop cap over its paragraph."""
        if not len(self.regions):
            return np.full(len(self.graph), -1)
        max_coverage = self._coverage.max(axis=1, keepdims=True)
        # Of two classes on one box, the same one wins on every page.
        areas = compute_box_areas(self.regions.boxes) + 1e-6 * self.regions.labels
        smallest = np.where(self._coverage > max_coverage - 0.15, areas, np.inf).argmin(axis=1)
        return np.where(max_coverage[:, 0] > _MIN_COVERAGE, smallest, -1)

    @cached_property
    def _supervision_weights(self) -> np.ndarray:
        """(N,) confidence in each node's target."""
        unassigned_weight = 0.5 * self.graph.layout.is_legible if self.text_only else 1.0
        return self.weight * np.where(
            self._assignments >= 0, np.append(self.regions.scores, 0)[self._assignments], unassigned_weight
        )

    @cached_property
    def _target_groups(self) -> tuple[np.ndarray, Regions]:
        """The (R, N) membership mask of the regions that have nodes, and those regions."""
        region_indices = np.unique(self._assignments[self._assignments >= 0])
        return self._assignments == region_indices[:, None], self.regions[region_indices]


def find_outer_classes(pages: Sequence[TrainingPage], class_count: int) -> np.ndarray:
    """Return the (class_count,) mask of the classes that need a layer of their own, as a node has one class.

    Other classes often hide their regions: cells hide a table, and one class on a box hides a second.
    The mask never has all the classes of `pages`.
    """
    region_counts, hidden_counts = np.zeros(class_count), np.zeros(class_count)
    for page in pages:
        np.add.at(region_counts, page.regions.labels, 1)
        np.add.at(hidden_counts, page.list_hidden_labels(), 1)
    hidden_fractions = hidden_counts / region_counts.clip(min=1)
    is_outer = hidden_fractions >= _MIN_HIDDEN_FRACTION
    is_outer[np.where(region_counts > 0, hidden_fractions, np.inf).argmin()] = False
    return is_outer
