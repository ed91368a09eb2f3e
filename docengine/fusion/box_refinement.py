"""Refinement of a source's boxes to the content that they cover, plus the margins learned from the labels.

All coordinates are in the page's working frame. R is `len(REFINEMENT_NAMES)`.
"""

from collections.abc import Sequence
from typing import Annotated

import numpy as np
from pydantic import Field

from docengine.geometry.boxes import (
    clip_boxes,
    compute_box_areas,
    compute_box_centers,
    compute_enclosing_boxes,
    compute_iou,
    compute_paired_iou,
    find_contained_boxes,
    to_box_array,
)
from docengine.geometry.regions import Regions
from docengine.ml.parameters import JsonArray, SavedParameters
from docengine.structures.content import PageContent
from docengine.structures.text import get_line_boxes

REFINEMENT_NAMES = ("as it is", "snapped to the ink", "snapped to the ink of words", "snapped to whole lines")
"""Stored in the column `box_from`."""
NO_REFINEMENT, DEFAULT_REFINEMENT = 0, 1
_LIKELIHOOD_TEMPERATURE = 0.1
_MIN_AREA_FRACTION = 0.45
"""A refinement that keeps less of a box's area has fitted a fragment, not the region."""
_MATCH_IOU = 0.4
_PSEUDO_COUNT = 3
"""The weight of the prior, in examples. A class follows the other classes until it has more than this."""
_EM_ITERATION_COUNT = 10


def refine_boxes(content: PageContent, boxes: np.ndarray) -> np.ndarray:
    """Return the (R, N, 4) refinements of (N, 4) `boxes`.

    A box that contains none of the elements that a refinement needs keeps the previous refinement.
    """
    # Deduplicate, because a source often predicts one box in several classes.
    _, unique_indices, inverse_indices = np.unique(
        to_box_array(boxes).copy().view("V32").ravel(), return_index=True, return_inverse=True
    )
    boxes, components = boxes[unique_indices], content.get_component_boxes()
    words, word_line_indices = content.get_word_boxes()
    word_indices, component_indices = find_contained_boxes(components, words + np.array([-2, -2, 2, 2]))
    is_text = np.bincount(component_indices, minlength=len(components)) > 0
    lines = _enclose_members(
        components, component_indices, word_line_indices[word_indices], get_line_boxes(content.lines)
    )

    box_indices, component_indices = find_contained_boxes(components, boxes)
    component_fit = _enclose_members(components, component_indices, box_indices, boxes)
    is_in_word = is_text[component_indices]
    word_fit = _enclose_members(
        components, component_indices[is_in_word], box_indices[is_in_word], component_fit
    )
    box_indices, line_indices = find_contained_boxes(lines, boxes)
    line_fit = _enclose_members(lines, line_indices, box_indices, word_fit)
    return np.stack([boxes, component_fit, word_fit, line_fit])[:, inverse_indices]


def compute_match_quality(iou: np.ndarray) -> np.ndarray:
    """Approximate the fraction of COCO's ten IoU thresholds that each value of `iou` reaches."""
    return np.clip((iou - 0.475) / 0.5, 0, 1)


class BoxRefiner(SavedParameters):
    """The per-class refinements and margins that bring one source's boxes closest to the labels."""

    probabilities: Annotated[JsonArray, Field(alias="chances")]
    """(R, classes) the probability that each refinement is the correct one."""
    margins: JsonArray
    """(R, classes, 4) offsets that are added to the refined box."""

    @classmethod
    def fit(
        cls,
        refinement_prior: Sequence[float],
        examples: Sequence[tuple[Regions, np.ndarray, Regions]],
        class_count: int,
    ) -> "BoxRefiner":
        """Fit on `examples`: each page's predictions, their `refine_boxes` result, and its ground truth."""
        matches = [
            _match_labels(predictions, refined_boxes, ground_truth)
            for predictions, refined_boxes, ground_truth in examples
            if len(predictions) and len(ground_truth)
        ]
        prior = np.array(refinement_prior)
        if not any(len(labels) for _, _, labels in matches):
            probabilities = np.repeat(prior[:, None], class_count, axis=1)
            return cls(probabilities=probabilities, margins=np.zeros((*probabilities.shape, 4)))
        page_refined_boxes, page_target_boxes, page_labels = zip(*matches, strict=True)
        refined_boxes = np.concatenate(page_refined_boxes, axis=1)
        target_boxes, labels = np.concatenate(page_target_boxes), np.concatenate(page_labels)
        margins = _fit_margins(target_boxes - refined_boxes, labels, class_count)
        qualities = compute_match_quality(
            compute_paired_iou(refined_boxes + margins[:, labels], target_boxes)
        )
        likelihoods = np.exp(qualities / _LIKELIHOOD_TEMPERATURE)
        shared_weights = _fit_mixture_weights(likelihoods, prior)
        class_weights = [
            _fit_mixture_weights(likelihoods[:, labels == label], shared_weights)
            for label in range(class_count)
        ]
        return cls(probabilities=np.stack(class_weights, axis=1), margins=margins)

    def apply_margins(
        self, refined_boxes: np.ndarray, labels: np.ndarray, content: PageContent
    ) -> np.ndarray:
        """Add the margins of the (N,) classes `labels` to (R, N, 4) `refined_boxes`, and clip to the page."""
        boxes = refined_boxes + self.margins[:, labels]
        # A negative margin must not invert a thin box.
        centers = compute_box_centers(boxes)
        corners = (np.minimum(boxes[..., :2], centers - 0.5), np.maximum(boxes[..., 2:], centers + 0.5))
        return clip_boxes(np.concatenate(corners, axis=-1), content.width, content.height)


def _enclose_members(
    boxes: np.ndarray, member_indices: np.ndarray, group_indices: np.ndarray, fallback_boxes: np.ndarray
) -> np.ndarray:
    """Return each group's enclosing box, or its fallback box if the group is empty or much smaller."""
    enclosing = compute_enclosing_boxes(
        boxes.take(member_indices, axis=0), group_indices, len(fallback_boxes)
    )
    enclosing = np.where(np.isfinite(enclosing), enclosing, fallback_boxes)
    is_large_enough = compute_box_areas(enclosing) >= _MIN_AREA_FRACTION * compute_box_areas(fallback_boxes)
    return np.where(is_large_enough[:, None], enclosing, fallback_boxes)


def _fit_margins(offsets: np.ndarray, labels: np.ndarray, class_count: int) -> np.ndarray:
    """Return the (R, classes, 4) medians of (R, N, 4) `offsets`."""
    shared_margins = np.median(offsets, axis=1, keepdims=True)
    margins = np.repeat(shared_margins, class_count, axis=1)
    for label in np.unique(labels):
        # The shared margins are added as pseudo-observations, so that one outlier cannot set a class's.
        samples = [offsets[:, labels == label], *[shared_margins] * _PSEUDO_COUNT]
        margins[:, label] = np.median(np.concatenate(samples, axis=1), axis=1)
    return margins


def _fit_mixture_weights(likelihoods: np.ndarray, prior: np.ndarray) -> np.ndarray:
    """Fit (R,) weights to (R, N) `likelihoods` by EM, in which an ambiguous example has no influence."""
    weights = prior
    for _ in range(_EM_ITERATION_COUNT):
        joint = likelihoods * weights[:, None]
        counts = (joint / joint.sum(axis=0)).sum(axis=1) + _PSEUDO_COUNT * prior
        weights = counts / counts.sum()
    return weights


def _match_labels(
    predictions: Regions, refined_boxes: np.ndarray, ground_truth: Regions
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Match each label to its highest-scoring overlapping prediction of the same class.

    Returns the matches' (R, M, 4) refined boxes, (M, 4) ground-truth boxes and (M,) classes.
    """
    iou = np.max([compute_iou(ground_truth.boxes, boxes) for boxes in refined_boxes[:2]], axis=0)
    is_same_class = ground_truth.labels[:, None] == predictions.labels
    match_scores = (iou >= _MATCH_IOU) * is_same_class * (predictions.scores + 1e-6)
    is_matched = match_scores.max(axis=1) > 0
    indices = match_scores.argmax(axis=1)[is_matched]
    return refined_boxes[:, indices], ground_truth.boxes[is_matched], ground_truth.labels[is_matched]
