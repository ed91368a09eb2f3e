"""The metrics that the `evaluate` stage reports. Every sequence holds one entry per page."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from docengine.evaluation.coco_ap import compute_average_precisions
from docengine.evaluation.matching import DetectionMatches, match_detections
from docengine.evaluation.metrics import (
    LAYOUT_METRICS,
    REGION_COUNT_METRIC,
    Metric,
    compute_calibration_error,
    compute_precision_recall,
)
from docengine.geometry.regions import Regions
from docengine.structures.region_source import FUSED_SOURCE, LABELS_SOURCE


def compute_ap_metrics(
    source: str, ground_truth: Sequence[Regions], predictions: Sequence[Regions], classes: Sequence[str]
) -> list[Metric]:
    """Return the box APs, and also the mask APs if both `ground_truth` and `predictions` have polygons."""
    average_precisions = compute_average_precisions(ground_truth, predictions, classes)
    if all(any(page.polygons is not None for page in pages) for pages in (ground_truth, predictions)):
        average_precisions |= compute_average_precisions(ground_truth, predictions, classes, use_masks=True)
    return [
        Metric(source, metric, value, len(ground_truth), class_name)
        for (metric, class_name), value in average_precisions.items()
    ]


def compute_match_metrics(
    source: str, ground_truth: Sequence[Regions], predictions: Sequence[Regions], classes: Sequence[str]
) -> list[Metric]:
    """Return the precision, recall and F1 of `predictions` at IoU 0.5, over all regions and per class."""
    matches = DetectionMatches.from_regions(ground_truth, predictions, len(classes))
    return [
        Metric(source, metric, value, len(ground_truth), class_name)
        for label, class_name in [(None, None), *enumerate(classes)]
        for metric, value in compute_precision_recall(matches, label).items()
    ]


def compute_layout_metrics(
    source: str, ground_truth: Sequence[Regions], layouts: Sequence[Regions], classes: Sequence[str]
) -> list[Metric]:
    """Return the result of `compute_match_metrics`, under the names in `LAYOUT_METRICS`."""
    metrics = compute_match_metrics(source, ground_truth, layouts, classes)
    return [metric._replace(metric=LAYOUT_METRICS[metric.metric]) for metric in metrics]


def count_ground_truth(ground_truth: Sequence[Regions], classes: Sequence[str]) -> list[Metric]:
    """Return the number of ground-truth regions, in all classes and per class."""
    counts = np.bincount(np.concatenate([regions.labels for regions in ground_truth]), minlength=len(classes))
    return [
        Metric(LABELS_SOURCE.name, REGION_COUNT_METRIC, float(count), len(ground_truth), class_name)
        for class_name, count in [(None, counts.sum()), *zip(classes, counts, strict=True)]
    ]


def compute_calibration_metrics(
    ground_truth: Sequence[Regions],
    fused_regions: Sequence[Regions],
    raw_scores: Sequence[np.ndarray],
    probabilities: Sequence[np.ndarray],
) -> list[Metric]:
    """Return the calibration error of the fused regions before (`raw_scores`) and after calibration."""
    is_true_positive = np.concatenate(
        [
            match_detections(labels, replace(regions, scores=scores))[:, 0]
            for labels, regions, scores in zip(ground_truth, fused_regions, raw_scores, strict=True)
        ]
    )
    return [
        Metric(
            FUSED_SOURCE.name,
            metric,
            compute_calibration_error(np.concatenate(scores), is_true_positive),
            len(ground_truth),
        )
        for metric, scores in (
            ("calibration_error_before", raw_scores),
            ("calibration_error_after", probabilities),
        )
    ]
