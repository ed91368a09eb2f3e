"""Quality measures of the text inside a prior's regions. The paper does not define Q_text and Q_spatial."""

import zlib
from dataclasses import dataclass

import numpy as np

from docengine.geometry.boxes import (
    compute_box_areas,
    compute_box_sizes,
    compute_enclosing_boxes,
    compute_paired_iou,
    find_contained_boxes,
    to_box_array,
)
from docengine.structures.content import PageContent

EMBEDDING_SIZE = 64
_MIN_QUALITY = 0.05
_EMBEDDED_WORD_COUNT = 8


@dataclass(frozen=True)
class TextQuality:
    """The quality measures and text embeddings of N boxes."""

    text: np.ndarray
    """(N,) Q_text: the mean confidence of the contained words, weighted by their length."""
    spatial: np.ndarray
    """(N,) Q_spatial: the IoU of the box with the enclosing box of those words."""
    embeddings: np.ndarray
    """(N, EMBEDDING_SIZE): hashed character trigrams of the first words, then position and size features."""


def compute_text_quality(content: PageContent, boxes: np.ndarray) -> TextQuality:
    """Measure the words inside each of the (N, 4) `boxes`, which are in the page's working frame."""
    words = [word for line in content.lines for word in line.words]
    word_boxes = to_box_array([word.box for word in words])
    lengths = np.array([len(word.text) for word in words], dtype=float)
    confidences = np.array([word.confidence for word in words], dtype=float)
    box_indices, word_indices = find_contained_boxes(word_boxes, boxes)

    def sum_per_box(word_values: np.ndarray) -> np.ndarray:
        return np.bincount(box_indices, word_values[word_indices], len(boxes))

    character_counts = sum_per_box(lengths)
    mean_confidences = sum_per_box(lengths * confidences) / np.maximum(character_counts, 1)
    text_boxes = compute_enclosing_boxes(word_boxes[word_indices], box_indices, len(boxes))
    text_boxes = np.nan_to_num(text_boxes, posinf=0, neginf=0)
    page_size = np.array([content.width, content.height])
    layout_features = np.column_stack(
        [
            boxes / np.tile(page_size, 2),
            np.log1p(compute_box_sizes(boxes)) / np.log(page_size + 1),
            np.log1p(character_counts) / 8,
            sum_per_box(compute_box_areas(word_boxes)) / np.maximum(compute_box_areas(boxes), 1),
        ]
    )
    trigrams = np.zeros((len(boxes), EMBEDDING_SIZE - layout_features.shape[1]))
    for box_index, counts in enumerate(trigrams):
        first_indices = np.sort(word_indices[box_indices == box_index])[:_EMBEDDED_WORD_COUNT]
        prefix = " ".join(words[index].text for index in first_indices)
        for start in range(len(prefix)):
            counts[zlib.crc32(prefix[start : start + 3].lower().encode()) % len(counts)] += 1
    trigrams /= np.maximum(np.linalg.norm(trigrams, axis=1, keepdims=True), 1)
    return TextQuality(
        mean_confidences.clip(_MIN_QUALITY, 1),
        compute_paired_iou(boxes, text_boxes).clip(_MIN_QUALITY, 1),
        np.concatenate([trigrams, layout_features], axis=1),
    )
