"""Tests of mapping detections to the page and merging them across views."""

from dataclasses import replace

import numpy as np

from docengine.detectors.models.dense.decode import decode_maps
from docengine.detectors.models.dense.maps import DenseMaps
from docengine.detectors.postprocessing import merge_tta_predictions, transform_to_page
from docengine.detectors.views import PageView
from docengine.geometry.regions import Regions
from docengine.structures.page import Page


def test_tta_averages_boxes_and_scores_missing_detections_as_zero():
    first = Regions.from_arrays([[0, 0, 100, 100], [0, 0, 100, 100]], [0, 1], [0.8, 0.6])
    second = Regions.from_arrays([[0, 0, 110, 100]], [0], [0.8])
    regions = merge_tta_predictions([first, second])
    assert np.allclose(regions.boxes, [[0, 0, 105, 100], [0, 0, 100, 100]])
    assert regions.labels.tolist() == [0, 1]
    assert np.allclose(regions.scores, [0.8, 0.3]) and np.allclose(regions.variances, [0, 0.09])


def test_box_of_irregular_polygon_round_trips_through_skewed_page():
    page = Page("", "", "", 1000, 1280, "", 0, False, rotation_degrees=180, skew_degrees=4)
    view = PageView(np.zeros(0), page.get_frame(640).from_page)
    polygon_with_short_last_line = [50, 100, 450, 100, 450, 185, 100, 185, 100, 200, 50, 200]
    detections = Regions.from_arrays([[50, 100, 450, 200]], [0], polygons=[[polygon_with_short_last_line]])
    assert np.allclose(
        transform_to_page(detections, view, page).apply_transform(view.from_page).boxes, detections.boxes
    )


def test_tta_of_empty_predictions_is_empty():
    assert merge_tta_predictions([Regions.empty()] * 3).variances.shape == (0,)


def test_dense_decoding_and_tta_keep_300_regions():
    core = np.full((200, 150), -9, np.float32)
    core.reshape(20, 10, 15, 10)[:, 3:7, :, 2:8] = 9
    maps = DenseMaps(
        core=core, edges=np.ones((200, 150, 4), np.float32), classes=np.zeros((200, 150, 1)), mask=None
    )
    regions = decode_maps(maps)
    assert len(regions) == 300
    assert len(merge_tta_predictions([replace(regions, scores=np.full(300, 0.5))] * 2)) == 300
