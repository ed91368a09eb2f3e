"""The dense model's output maps and their encoding. This module does not import torch.

Each cell of a grid over the input predicts whether it lies in a region's core, the distances to that region's
four edges, and its class. A core is the region's box shrunk by a margin, so adjacent regions are separable.
"""

from typing import NamedTuple

import numpy as np

from docengine.geometry.boxes import compute_box_sizes

CELL_SIZE = np.array([4, 2])
"""Cell width and height in input pixels. Regions are closer together vertically than horizontally."""

CLASS_CELL_SIZE = 8
"""Cell side of the coarser class map, in input pixels."""

_OUTWARD_SIGNS = np.array([-1, -1, 1, 1])
_EDGE_DISTANCE_SCALE = 4.0
_CORE_MARGIN_RANGE = (1.5, 5.0)


class DenseMaps(NamedTuple):
    """The outputs for one input of H x W pixels. The field names are the ONNX output names."""

    core: np.ndarray
    """(layers, H / 2, W / 4) logits. With one layer, that axis may be absent."""
    edges: np.ndarray
    """(H / 2, W / 4, layers * 4) distances, as encoded by `encode_edges`."""
    classes: np.ndarray
    """(H / 8, W / 8, classes) logits."""
    mask: np.ndarray | None = None
    """(H / 2, W / 4) logits, if the model was trained on polygons."""


def expand_boxes(boxes: np.ndarray, margins: np.ndarray | float) -> np.ndarray:
    """Move each edge of (N, 4) xyxy `boxes` outward by a scalar or (N, 1) margin; inward if negative."""
    return boxes + margins * _OUTWARD_SIGNS


def shrink_to_cores(boxes: np.ndarray) -> np.ndarray:
    """Shrink (N, 4) `boxes` in input pixels by a quarter of the shorter side, within `_CORE_MARGIN_RANGE`."""
    margins = (compute_box_sizes(boxes).min(axis=1, keepdims=True) / 4).clip(*_CORE_MARGIN_RANGE)
    return expand_boxes(boxes, -margins)


def expand_cores(cores: np.ndarray) -> np.ndarray:
    """Invert `shrink_to_cores` for (N, 4) `cores` in input pixels."""
    margins = (compute_box_sizes(cores).min(axis=1, keepdims=True) / 2).clip(*_CORE_MARGIN_RANGE)
    return expand_boxes(cores, margins)


def encode_edges(rows: np.ndarray, columns: np.ndarray, boxes: np.ndarray) -> np.ndarray:
    """Return (N, 4) distances from N cell centers to the edges of their `boxes`, which are in input pixels.

    The arcsinh encoding is linear for small distances and logarithmic for large ones.
    """
    centers = np.tile((np.stack([columns, rows], axis=1) + 0.5) * CELL_SIZE, 2)
    return np.arcsinh((boxes - centers) * _OUTWARD_SIGNS / _EDGE_DISTANCE_SCALE)


def decode_edges(rows: np.ndarray, columns: np.ndarray, edges: np.ndarray) -> np.ndarray:
    """Return the (4, N) boxes, in input pixels, that N cells predict with their (4, N) encoded `edges`.

    The (4, N) layout is several times faster than (N, 4).
    """
    boxes = np.sinh(edges.clip(-8, 8))
    boxes *= (_EDGE_DISTANCE_SCALE * _OUTWARD_SIGNS[:, None]).astype(edges.dtype)
    for axis, indices in enumerate((columns, rows)):
        boxes[axis::2] += (indices.astype(edges.dtype) + 0.5) * int(CELL_SIZE[axis])
    return boxes
