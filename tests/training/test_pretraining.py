import json

import numpy as np
import pytest

from docengine.detectors.checkpoint import read_detector_config, read_weights
from docengine.detectors.models.dense.decode import decode_maps
from docengine.detectors.models.dense.maps import DenseMaps, encode_edges
from docengine.detectors.models.dense.targets import build_dense_targets
from docengine.geometry.boxes import compute_iou
from docengine.geometry.regions import Regions
from docengine.training.pretraining import batches
from tests.support.cli import run_cli_in_process


@pytest.mark.slow
def test_pretraining_saves_a_model_and_resumes(system_fonts, tmp_path, monkeypatch):
    monkeypatch.setattr(batches, "PAGES_PER_BATCH", 1)
    monkeypatch.setattr(batches, "_INPUT_SHAPES", {(192, 128): 1})
    monkeypatch.setattr("docengine.training.pretraining.trainer.get_cpu_count", lambda: 1)
    run_cli_in_process("pretrain", tmp_path, "--steps=2")
    first_weights, classes = read_weights(tmp_path)
    run_cli_in_process("pretrain", tmp_path, "--steps=5")
    weights, _ = read_weights(tmp_path)
    assert classes == read_detector_config(tmp_path).classes == list(batches.BASE_CLASSES)
    assert weights["backbone.down4.1.num_batches_tracked"] == 5
    assert not weights["class_head.weight"].equal(first_weights["class_head.weight"])
    assert [json.loads(line)["step"] for line in (tmp_path / "losses.jsonl").read_text().splitlines()] == [
        2,
        5,
    ]


def test_layers_decode_regions_that_nest_or_coincide():
    regions = Regions.from_arrays([[20, 20, 300, 200], [20, 20, 300, 200], [40, 40, 90, 60]], [0, 1, 2])
    grid_shape = (128, 80)
    cores, edges = [], np.zeros((*grid_shape, 3, 4), np.float32)
    for layer in range(3):
        core = build_dense_targets(regions[[layer]], np.zeros((0, 4)), grid_shape).core
        rows, columns = np.nonzero(core)
        edges[rows, columns, layer] = encode_edges(rows, columns, regions.boxes[layer])
        cores.append(20 * core - 10)
    maps = DenseMaps(np.stack(cores), edges.reshape(*grid_shape, 12), np.zeros((32, 40, 3), np.float32))
    decoded = decode_maps(maps, np.arange(3))
    decoded = decoded[decoded.scores > 0.5]
    assert decoded.labels.tolist() == [0, 1, 2]
    assert compute_iou(decoded.boxes, regions.boxes).diagonal().min() > 0.95
    assert set(decode_maps(maps, np.array([0, -1, 2])).labels) == {0, 2}
