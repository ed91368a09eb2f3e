"""A page's words as `Regions` with `texts`, so that the same transforms apply to words and to labels."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from docengine.geometry.boxes import compute_intersection_over_area
from docengine.geometry.regions import Regions
from docengine.structures.text import TextLine


def build_word_regions(lines: Sequence[TextLine]) -> Regions:
    """Return one region per word of `lines`, in the same order and coordinate frame."""
    words = [word for line in lines for word in line.words]
    regions = Regions.from_arrays([word.box for word in words], np.zeros(len(words)))
    return replace(regions, texts=np.array([word.text for word in words], dtype=object))


NO_WORDS = build_word_regions([])


def extract_box_texts(boxes: np.ndarray, words: Regions) -> list[str]:
    """Join, for each of the (N, 4) `boxes`, the `words` that are more than half inside it, in their order."""
    assert words.texts is not None
    word_masks = compute_intersection_over_area(words.boxes, boxes).T > 0.5
    return [" ".join(words.texts[is_inside]) for is_inside in word_masks]


def get_texts(regions: Regions) -> list[str]:
    """Return `regions.texts` as a list, which is empty if there are none."""
    return [] if regions.texts is None else list(regions.texts)
