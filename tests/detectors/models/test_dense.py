"""Tests of the dense model's target encoding and decoding."""

import subprocess
import sys
from dataclasses import replace

import numpy as np
import pytest

from docengine.detectors.models.dense.decode import decode_maps
from docengine.detectors.models.dense.maps import DenseMaps, encode_edges, expand_cores, shrink_to_cores
from docengine.detectors.models.dense.targets import build_dense_targets
from docengine.geometry.boxes import compute_iou, to_box_array
from docengine.geometry.regions import Regions

GRID_SHAPE = (160, 64)
NO_BOXES = to_box_array([])


def build_ideal_maps(regions):
    """Return the maps that a model with zero error would predict for `regions`."""
    core = build_dense_targets(regions, NO_BOXES, GRID_SHAPE).core
    class_logits = np.zeros((GRID_SHAPE[0] // 4, GRID_SHAPE[1] // 2, 3))
    maps = DenseMaps(20 * core - 10, np.zeros((*GRID_SHAPE, 4)), class_logits)
    for index in range(len(regions)):
        region_core = build_dense_targets(regions[index : index + 1], NO_BOXES, GRID_SHAPE).core
        rows, columns = np.nonzero(core * region_core)
        maps.edges[rows, columns] = encode_edges(rows, columns, regions.boxes[index])
        maps.classes[rows // 4, columns // 2] = 10 * np.eye(3)[regions.labels[index]]
    return maps


def test_adjacent_nested_and_thin_regions_round_trip_through_targets():
    boxes = [[20, 20, 230, 120], [20, 120, 230, 200], [20, 20, 50, 50], [20, 220, 230, 225]]
    regions = Regions.from_arrays(boxes, [0, 0, 1, 2])
    detections = decode_maps(build_ideal_maps(regions))
    ious = compute_iou(regions.boxes, detections.boxes)
    assert len(detections) == 4 and ious.max(axis=1).min() > 0.85
    assert detections.labels[ious.argmax(axis=1)].tolist() == [0, 0, 1, 2]


def test_blank_page_decodes_to_no_regions():
    assert len(decode_maps(build_ideal_maps(Regions.empty()))) == 0


def test_expand_cores_inverts_shrink_to_cores():
    boxes = np.concatenate([np.zeros((50, 2)), np.random.default_rng(0).uniform(4, 60, (50, 2))], axis=1)
    assert np.allclose(expand_cores(shrink_to_cores(boxes)), boxes)


def test_region_weight_scales_loss_weights():
    regions = Regions.from_arrays([40, 40, 200, 100], [0])
    full, half = (
        build_dense_targets(replace(regions, weights=np.array([weight])), NO_BOXES, GRID_SHAPE)
        for weight in (1.0, 0.5)
    )
    assert (full.cell_weights.sum(), half.cell_weights.sum()) == pytest.approx((1, 0.5))
    assert np.allclose(half.core_weights[full.core > 0], full.core_weights[full.core > 0] / 2)


def test_ignored_box_has_zero_weight_except_on_labelled_regions():
    regions = Regions.from_arrays([40, 40, 80, 60], [0])
    targets = build_dense_targets(regions, to_box_array([20, 20, 200, 200]), GRID_SHAPE)
    assert (targets.core_weights[40:100, 5:50] == 0).all() and (targets.core_weights[110:] == 1).all()
    assert targets.core_weights[targets.core > 0].min() > 0


def test_decoding_and_planning_modules_do_not_import_torch():
    modules = [
        "detectors.models.dense.decode",
        "detectors.views",
        "detectors.postprocessing",
        "config.presets",
        "training.examples",
        "training.schedule",
    ]
    imports = "".join(f"import docengine.{name}\n" for name in modules)
    script = f"{imports}import sys; print('torch' in sys.modules)"
    assert subprocess.check_output([sys.executable, "-c", script], text=True).strip() == "False"
