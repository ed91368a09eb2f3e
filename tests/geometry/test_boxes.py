from dataclasses import replace

import numpy as np
import pytest
from pycocotools import mask

from docengine.geometry import boxes
from docengine.geometry.regions import Regions
from docengine.geometry.transform import Transform
from tests.support.pages import make_random_boxes

parametrize_seeds = pytest.mark.parametrize("seed", range(10))


@parametrize_seeds
def test_iou_agrees_with_pycocotools(seed):
    rng = np.random.default_rng(seed)
    a, b = make_random_boxes(rng, 20), make_random_boxes(rng, 20)
    expected = mask.iou(boxes.convert_xyxy_to_xywh(a), boxes.convert_xyxy_to_xywh(b), [0] * 20)
    assert boxes.compute_iou(a, b) == pytest.approx(expected)
    assert boxes.compute_paired_iou(a, b) == pytest.approx(expected.diagonal())
    assert boxes.compute_intersection_over_area(a, b) == pytest.approx(
        mask.iou(boxes.convert_xyxy_to_xywh(a), boxes.convert_xyxy_to_xywh(b), [1] * 20)
    )


@parametrize_seeds
def test_find_contained_boxes_matches_dense_computation(seed):
    rng = np.random.default_rng(seed)
    inner, outer = make_random_boxes(rng, 300, max_side=40), make_random_boxes(rng, 15)
    expected = set(zip(*np.nonzero(boxes.compute_intersection_over_area(inner, outer).T > 0.5), strict=True))
    assert expected
    assert set(zip(*boxes.find_contained_boxes(inner, outer), strict=True)) == expected


@parametrize_seeds
def test_enclosing_boxes_match_per_group_computation(seed):
    rng = np.random.default_rng(seed)
    members, groups = make_random_boxes(rng, 40), np.arange(40) % 4
    enclosing_boxes = boxes.compute_enclosing_boxes(members, groups, 5)
    assert enclosing_boxes[:4] == pytest.approx(
        np.array([boxes.compute_enclosing_box(members[groups == group]) for group in range(4)])
    )
    assert np.isinf(enclosing_boxes[4]).all()


def test_empty_and_degenerate_boxes_give_no_nan():
    degenerate, empty = boxes.to_box_array([5, 5, 5, 9]), boxes.to_box_array([])
    assert boxes.compute_iou(degenerate, degenerate).tolist() == [[0]]
    assert boxes.compute_iou(empty, degenerate).shape == (0, 1)
    assert [
        len(indices)
        for indices in (
            *boxes.find_contained_boxes(empty, degenerate),
            *boxes.find_contained_boxes(degenerate, empty),
        )
    ] == [0] * 4


@parametrize_seeds
def test_transform_round_trip_preserves_boxes_and_polygons(seed):
    rng = np.random.default_rng(seed)
    ring = rng.uniform(0, 400, 8).tolist()
    regions = Regions.from_arrays(make_random_boxes(rng, 2), [0, 1], polygons=[[ring], None])
    x, y = rng.uniform(0.2, 5, 2)
    rotation = Transform(np.array([[0, -x, 900], [y, 0, 0], [0, 0, 1]]))
    restored = regions.apply_transform(rotation).apply_transform(rotation.inverse)
    assert restored.boxes == pytest.approx(regions.boxes)
    assert restored.polygons[0][0] == pytest.approx(ring)
    assert restored.polygons[1] is None


def test_concatenate_fills_missing_texts_and_weights():
    plain = Regions.from_arrays([0, 0, 1, 1], [0])
    annotated = replace(plain, texts=np.array(["word"], dtype=object), weights=np.array([0.5]))
    combined = annotated.concatenate(plain)
    assert (combined.texts.tolist(), combined.weights.tolist()) == (["word", None], [0.5, 1])
    assert combined[:1].weights.tolist() == [0.5]
    assert plain.concatenate(plain).weights is None
