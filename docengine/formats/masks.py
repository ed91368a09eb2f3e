"""Convert the pixel masks of COCO, CVAT and labelme to polygons."""

import warnings
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pycocotools.mask
import shapely

from docengine.documents.raster import MAX_PIXELS
from docengine.formats.label_file import Shape, UnusableShape
from docengine.geometry.polygons import geometry_to_polygon
from docengine.geometry.transform import Polygon, Transform

_SIMPLIFY_TOLERANCE = 0.75
"""In pixels. It turns the aliased boundary of a slanted edge into a straight line."""
_COUNTS_ERROR = "the sum of `counts` does not match `size`"


def convert_rle_to_polygon(rle: Mapping[str, Any], image_size: tuple[float, float] | None) -> Polygon | None:
    """Return the mask's polygon, scaled to `image_size` (width, height), or None if the mask is empty.

    `rle["counts"]` is a list or a compressed string. Raises `ValueError` if `rle` is invalid.
    """
    mask = _decode_rle(rle)
    if not mask.any():
        return None
    polygon = geometry_to_polygon(_trace_mask(mask))
    width, height = image_size or mask.shape[::-1]
    mask_to_image = Transform.from_scale(width / mask.shape[1], height / mask.shape[0])
    return polygon and mask_to_image.map_polygon(polygon)


def convert_mask_to_shape(
    class_name: str, mask: np.ndarray, left: float, top: float
) -> Shape | UnusableShape:
    """Return the shape of an (H, W) boolean `mask` whose top left corner is at (`left`, `top`)."""
    if not mask.any():
        return UnusableShape("empty mask")
    geometry = shapely.transform(_trace_mask(mask), lambda points: points + np.array([left, top]))
    return Shape(class_name, geometry.bounds, geometry_to_polygon(geometry))


def decode_row_runs(counts: Sequence[int], width: int, height: int) -> np.ndarray:
    """Decode CVAT's row-major run lengths, which start with background. Raises `ValueError`."""
    if min(width, height, *counts) < 0 or not sum(counts) == width * height <= MAX_PIXELS:
        raise ValueError(f"the run lengths must sum to {width} x {height}, at most {MAX_PIXELS:,} pixels")
    return np.repeat(np.arange(len(counts)) % 2 == 1, counts).reshape(height, width)


def _trace_mask(mask: np.ndarray) -> shapely.Geometry:
    rows, columns = np.flatnonzero(mask.any(axis=1)), np.flatnonzero(mask.any(axis=0))
    crop = np.pad(mask[rows[0] : rows[-1] + 1, columns[0] : columns[-1] + 1], ((0, 0), (1, 1)))
    y, x = np.nonzero(np.diff(crop, axis=1))
    run_boxes = shapely.box(x[::2] + columns[0], y[::2] + rows[0], x[1::2] + columns[0], y[::2] + rows[0] + 1)
    return shapely.union_all(run_boxes).simplify(0).simplify(_SIMPLIFY_TOLERANCE)


def _decode_rle(rle: Mapping[str, Any]) -> np.ndarray:
    match rle:
        case {"size": [int(height), int(width)], "counts": list() | str() as counts}:
            if min(height, width) < 1 or height * width > MAX_PIXELS:
                raise ValueError(f"`size` is {height} x {width}, and must be 1 to {MAX_PIXELS:,} pixels")
        case _:
            raise ValueError("it needs `size`, as [height, width], and `counts`")
    if isinstance(counts, list):
        are_counts_valid = all(isinstance(count, int) and count >= 0 for count in counts)
        if not are_counts_valid or sum(counts) != height * width:
            raise ValueError(_COUNTS_ERROR)
        encoded = pycocotools.mask.frPyObjects({"size": [height, width], "counts": counts}, height, width)
    else:
        encoded = {"size": [height, width], "counts": counts.encode("ascii")}
    with warnings.catch_warnings(action="ignore", category=DeprecationWarning):
        mask = pycocotools.mask.decode(encoded)
    # pycocotools leaves the remainder of the mask uninitialized if the runs end early.
    if mask.max() > 1 or mask.sum() != pycocotools.mask.area(encoded):
        raise ValueError(_COUNTS_ERROR)
    return mask
