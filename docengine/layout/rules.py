"""Find the rules (straight lines) in an area of a page's image."""

from collections.abc import Callable
from dataclasses import dataclass

import cv2
import numpy as np

from docengine.geometry.boxes import clip_boxes, convert_xywh_to_xyxy, to_box_array
from docengine.layout.direction import Direction

_MIN_CONTRAST = 16
"""The grey levels by which the two sides of an edge differ."""


@dataclass(frozen=True)
class RuleFinder:
    """Finds rules on demand. All boxes are in the reading frame of `direction`.

    A rule is a long straight edge. A printed line has two, and a shaded area has one on each side.
    """

    load_image: Callable[[], np.ndarray | None]
    """Returns the (H, W) uint8 grey page in the working frame, or None if it is unavailable."""
    direction: Direction

    def find_rules(self, box: np.ndarray, axis: int, min_length: float) -> np.ndarray:
        """Return the (N, 4) boxes of the rules along x (`axis` 0) or y (`axis` 1) inside the (4,) `box`."""
        if (image := self.load_image()) is None:
            return to_box_array([])
        upright_box = clip_boxes(self.direction.unmap_boxes(box[None])[0], image.shape[1], image.shape[0])
        x0, y0, x1, y1 = upright_box.round().astype(int).tolist()
        if min((crop := image[y0:y1, x0:x1]).shape) < 3:
            return to_box_array([])
        if self.direction.value[0][axis] % 2 == 0:
            boxes = _find_horizontal_edges(crop, min_length)
        else:
            boxes = _find_horizontal_edges(cv2.transpose(crop), min_length)[:, [1, 0, 3, 2]]
        return self.direction.map_boxes(boxes + np.array([x0, y0, x0, y0]))


def compute_rule_coverage(rules: np.ndarray, bounds: np.ndarray) -> np.ndarray:
    """Return the (M,) fraction of each interval between the (M + 1,) x `bounds` that (N, 4) `rules` cover."""
    rules = rules[rules[:, 0].argsort()]
    ends = np.maximum.accumulate(rules[:, 2])
    starts = np.maximum(rules[:, 0], np.concatenate([rules[:1, 0], ends[:-1]]))
    covered_lengths = (bounds[:, None].clip(starts, ends) - starts).sum(axis=1)
    return (covered_lengths[1:] - covered_lengths[:-1]) / np.maximum(bounds[1:] - bounds[:-1], 1e-9)


def _find_horizontal_edges(image: np.ndarray, min_length: float) -> np.ndarray:
    """Return the (N, 4) boxes of the runs of at least `min_length` pixels with a gradient of one sign."""
    kernel = np.ones((1, int(min_length) | 1), np.uint8)
    boxes: list[tuple[int, ...]] = []
    for first, second in ((image[2:], image[:-2]), (image[:-2], image[2:])):
        edges = cv2.threshold(cv2.subtract(first, second), _MIN_CONTRAST, 1, cv2.THRESH_BINARY)[1]
        runs = cv2.morphologyEx(edges, cv2.MORPH_OPEN, kernel, borderType=cv2.BORDER_CONSTANT, borderValue=0)
        boxes += map(cv2.boundingRect, cv2.findContours(runs, cv2.RETR_LIST, cv2.CHAIN_APPROX_SIMPLE)[0])
    return convert_xywh_to_xyxy(to_box_array(boxes)) + np.array([0, 1, 0, 1])
