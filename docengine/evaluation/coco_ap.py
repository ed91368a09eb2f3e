"""Average precision, computed by pycocotools."""

import contextlib
import io
from collections.abc import Sequence

import numpy as np
from pycocotools import mask as coco_masks
from pycocotools.coco import COCO
from pycocotools.cocoeval import COCOeval

from docengine.geometry.boxes import compute_box_areas, convert_xyxy_to_xywh
from docengine.geometry.limits import MAX_REGIONS_PER_PAGE
from docengine.geometry.polygons import get_polygons_or_boxes
from docengine.geometry.regions import Regions
from docengine.structures.coco import build_coco_annotation

MASK_PREFIX = "mask_"


def run_coco_evaluation(
    ground_truth: Sequence[Regions], predictions: Sequence[Regions], class_count: int, use_masks: bool = False
) -> COCOeval:
    """Compute matches and precision curves. Both sequences hold one `Regions` per page, in the same frame."""
    # Any image size that contains a page's regions gives the same masks.
    image_sizes = [
        np.concatenate([labels.boxes, predicted.boxes])[:, 2:].max(axis=0, initial=0).astype(int) + 2
        for labels, predicted in zip(ground_truth, predictions, strict=True)
    ]
    with contextlib.redirect_stdout(io.StringIO()):
        evaluation = COCOeval(
            _build_coco_dataset(ground_truth, image_sizes, class_count, use_masks),
            _build_coco_dataset(predictions, image_sizes, class_count, use_masks),
            "segm" if use_masks else "bbox",
        )
        evaluation.params.maxDets = [MAX_REGIONS_PER_PAGE]
        evaluation.evaluate()
        evaluation.accumulate()
    return evaluation


def compute_average_precisions(
    ground_truth: Sequence[Regions],
    predictions: Sequence[Regions],
    classes: Sequence[str],
    use_masks: bool = False,
) -> dict[tuple[str, str | None], float]:
    """Return APs from 0 to 100, keyed by metric name and class name (None for all classes).

    A class or size range without ground truth has no entry. With `use_masks`, the mask of a region without a
    polygon is its box.
    """
    evaluation = run_coco_evaluation(ground_truth, predictions, len(classes), use_masks)
    precision = evaluation.eval["precision"][..., 0]  # (IoU thresholds, recalls, classes, size ranges)
    precision_by_metric = {
        "AP": precision[..., 0],
        "AP50": precision[0, ..., 0],
        "AP75": precision[5, ..., 0],
        "AP_small": precision[..., 1],
        "AP_medium": precision[..., 2],
        "AP_large": precision[..., 3],
    }
    prefix = MASK_PREFIX if use_masks else ""
    average_precisions: dict[tuple[str, str | None], float] = {}
    for metric, curves in precision_by_metric.items():
        for class_name, values in [(None, curves), *zip(classes, np.moveaxis(curves, -1, 0), strict=True)]:
            if (values > -1).any():
                average_precisions[prefix + metric, class_name] = 100 * float(values[values > -1].mean())
    return average_precisions


def _build_coco_dataset(
    pages: Sequence[Regions], image_sizes: Sequence[np.ndarray], class_count: int, use_masks: bool
) -> COCO:
    annotations: list[dict[str, object]] = []
    for image_id, regions in enumerate(pages):
        boxes, areas = convert_xyxy_to_xywh(regions.boxes), compute_box_areas(regions.boxes)
        columns = (boxes, areas, regions.labels, regions.scores)
        start = len(annotations)
        for box, area, label, score in zip(*(column.tolist() for column in columns), strict=True):
            annotation = build_coco_annotation(label, box, area, score=score, area_decimals=None)
            # pycocotools reserves id 0 for "unmatched".
            annotations.append({"id": len(annotations) + 1, "image_id": image_id} | annotation)
        if use_masks:
            width, height = image_sizes[image_id]
            for annotation, polygon in zip(annotations[start:], get_polygons_or_boxes(regions), strict=True):
                mask = coco_masks.merge(coco_masks.frPyObjects(polygon, height, width))
                annotation |= {"segmentation": mask, "area": float(coco_masks.area(mask))}
    coco = COCO()
    coco.dataset = {
        "images": [
            {"id": image_id, "width": width, "height": height}
            for image_id, (width, height) in enumerate(image_sizes)
        ],
        "categories": [{"id": label} for label in range(class_count)],
        "annotations": annotations,
    }
    coco.createIndex()
    return coco
