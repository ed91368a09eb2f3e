"""The COCO annotation record, shared by label export, prediction and evaluation."""

from collections.abc import Sequence

from docengine.geometry.polygons import compute_polygon_area
from docengine.geometry.transform import Polygon


def build_coco_annotation(
    category_id: int,
    box_xywh: Sequence[float],
    box_area: float,
    *,
    polygon: Polygon | None = None,
    score: float | None = None,
    area_decimals: int | None = 4,
) -> dict[str, object]:
    """Build the COCO annotation of one region, without `id` and `image_id`.

    Its `area` is that of `polygon` if there is one, else `box_area`, rounded to `area_decimals` unless that
    is None. It has no `score` key if `score` is None. Coordinates are in image pixels and are not rounded.
    """
    area = compute_polygon_area(polygon) if polygon else box_area
    return {
        "category_id": category_id,
        "bbox": list(box_xywh),
        "area": area if area_decimals is None else round(area, area_decimals),
        "iscrowd": 0,
        "segmentation": polygon or [],
        **({} if score is None else {"score": score}),
    }
