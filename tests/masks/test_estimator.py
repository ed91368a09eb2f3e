import numpy as np
import pytest
import shapely

from docengine.geometry.boxes import to_box_array
from docengine.geometry.polygons import box_to_polygon, polygon_to_geometry
from docengine.geometry.regions import Regions
from docengine.masks.estimator import CellSamples, MaskEstimator
from docengine.masks.overlaps import find_overlapping_classes, resolve_overlaps
from docengine.structures.content import ConnectedComponents, PageContent
from tests.support.pages import make_random_regions
from tests.support.polygons import assert_valid_polygon

TIGHT, LOOSE, BOX_ONLY = range(3)


def make_page(rng):
    """Return a page of three paragraphs with short last lines, each class with its own polygon style."""
    components, boxes, polygons = [], [], []
    for label, top in enumerate((20, 160, 300)):
        end = 20 + 10 * int(rng.integers(3, 15))
        for y in range(top, top + 60, 20):
            components += [[x, y, x + 8, y + 14] for x in range(20, end if y == top + 40 else 320, 10)]
        boxes.append(np.array([20, top, 318, top + 54]))
        tight_ring = [20, top, 318, top, 318, top + 34, end - 2, top + 34, end - 2, top + 54, 20, top + 54]
        polygons.append({TIGHT: [tight_ring], LOOSE: box_to_polygon(boxes[-1]), BOX_ONLY: None}[label])
    content = PageContent(
        400, 400, [], ConnectedComponents(to_box_array(components), np.full(len(components), 50.0))
    )
    return content, Regions.from_arrays(boxes, range(3), polygons=polygons)


def compute_mask_iou(a, b):
    return (
        polygon_to_geometry(a).intersection(polygon_to_geometry(b)).area
        / polygon_to_geometry(a).union(polygon_to_geometry(b)).area
    )


def test_polygons_match_label_style_per_class():
    rng = np.random.default_rng(0)
    estimator = MaskEstimator.fit([CellSamples.from_labels(*make_page(rng), {}) for _ in range(5)], [], 3)
    content, ground_truth = make_page(rng)
    tight, loose, box_only = estimator.predict_polygons(
        content, Regions.from_arrays(ground_truth.boxes, ground_truth.labels)
    ).polygons
    assert (
        compute_mask_iou(tight, ground_truth.polygons[TIGHT])
        > 0.95
        > compute_mask_iou(tight, box_to_polygon(ground_truth.boxes[0])) + 0.1
    )
    assert compute_mask_iou(loose, ground_truth.polygons[LOOSE]) > 0.99
    assert polygon_to_geometry(box_only).equals(shapely.box(*ground_truth.boxes[BOX_ONLY]))


def test_accurate_source_outweighs_random_source():
    rng = np.random.default_rng(0)
    blank = PageContent(400, 400, [], ConnectedComponents(to_box_array([]), np.zeros(0)))

    def make_trapezoid():
        left, right = rng.uniform(30, 190, 2)
        return Regions.from_arrays(
            [20, 20, 200, 200], [0], polygons=[[[20, 20, 200, 20, 200, right, 20, left]]]
        )

    labels = [make_trapezoid() for _ in range(20)]
    samples = [
        CellSamples.from_labels(blank, ground_truth, {"accurate": ground_truth, "random": make_trapezoid()})
        for ground_truth in labels
    ]
    estimator, ground_truth = MaskEstimator.fit(samples, ["accurate", "random"], 1), make_trapezoid()
    predictions = estimator.predict_polygons(
        blank,
        Regions.from_arrays(ground_truth.boxes, [0]),
        {"accurate": ground_truth, "random": make_trapezoid()},
    )
    assert compute_mask_iou(predictions.polygons[0], ground_truth.polygons[0]) > 0.95


def test_overlap_is_allowed_only_between_classes_whose_labels_overlap():
    boxes = [[0, 0, 100, 100], [0, 0, 30, 30], [60, 60, 90, 90]]
    drop_cap_paragraph = [[30, 0, 100, 0, 100, 100, 0, 100, 0, 30, 30, 30]]
    labels = Regions.from_arrays(boxes, [0, 1, 2], polygons=[drop_cap_paragraph, None, None])
    may_overlap = find_overlapping_classes([labels], 3)
    assert np.argwhere(may_overlap).tolist() == [[0, 2], [2, 0]]

    predictions, suppressed_by = resolve_overlaps(
        Regions.from_arrays(boxes, [0, 1, 2]), np.ones(3, bool), may_overlap
    )
    assert (
        polygon_to_geometry(predictions.polygons[0]).equals(polygon_to_geometry(drop_cap_paragraph))
        and (suppressed_by == -1).all()
    )


@pytest.mark.parametrize("seed", range(20))
def test_accepted_regions_never_overlap(seed):
    rng = np.random.default_rng(seed)
    regions, is_accepted = make_random_regions(rng, 25), rng.random(25) < 0.8
    predictions, suppressed_by = resolve_overlaps(regions, is_accepted, np.zeros((3, 3), bool))
    keep_mask = is_accepted & (suppressed_by < 0)
    for polygon, box in zip(predictions[keep_mask].polygons, predictions[keep_mask].boxes, strict=True):
        assert_valid_polygon(polygon, box)
    geometries = [polygon_to_geometry(polygon) for polygon in predictions[keep_mask].polygons]
    assert shapely.union_all(geometries).area == pytest.approx(
        sum(geometry.area for geometry in geometries), rel=0.002
    )
    assert keep_mask[suppressed_by[suppressed_by >= 0]].all() and (suppressed_by[~is_accepted] == -1).all()


@pytest.mark.parametrize(
    "ring",
    [
        [20, 20, 318, 74, 318, 20, 20, 74],
        [20, 20, 318, 20, 318, 74, 20, 74, 20, 20],
        [20, 20, 100, 20, 318, 20],
        [-1e12, -50, 1e12, -50, 200, 900],
    ],
    ids=["self-intersecting", "closed", "without area", "far outside its box"],
)
def test_estimator_is_robust_to_one_degenerate_label(ring):
    rng = np.random.default_rng(0)
    content, ground_truth = make_page(rng)
    with_degenerate = ground_truth.concatenate(
        Regions.from_arrays(ground_truth.boxes[0], [TIGHT], polygons=[[ring]])
    )
    samples = [
        CellSamples.from_labels(content, with_degenerate, {}),
        CellSamples.from_labels(content, Regions.empty(), {}),
    ]
    estimator = MaskEstimator.fit(
        [*samples, *(CellSamples.from_labels(*make_page(rng), {}) for _ in range(8))], [], 3
    )
    assert (
        compute_mask_iou(
            estimator.predict_polygons(content, ground_truth).polygons[TIGHT], ground_truth.polygons[TIGHT]
        )
        > 0.9
    )
    assert not find_overlapping_classes([with_degenerate], 3)[LOOSE].any()
