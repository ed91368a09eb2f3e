"""Tests that checkpoints and config keys mean what they mean in MMDetection."""

import functools
import http.server
import threading
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from mmengine.hooks import Hook
from mmengine.registry import HOOKS

from docengine.detectors.checkpoint import read_detector_config, read_weights
from docengine.detectors.config import DetectorConfig
from docengine.detectors.inference import Detector
from docengine.detectors.initialization import CheckpointClasses, build_initial_model
from docengine.errors import UserError
from docengine.training.hooks import checkpoints
from docengine.training.train import train_detector
from tests.training.test_train import TrainingInterrupted, have_equal_weights, interrupt_at

CHECKPOINT_CLASSES = ["Figure", "Stamp", "TEXT", "List"]
CLASS_MAP = {"figure": "picture", "list": "text"}
SMALL_RETINANET = """
_base_ = 'mmdet::retinanet/retinanet_r18_fpn_1x_coco.py'
model = dict(
    backbone=dict(base_channels=4, stem_channels=4, init_cfg=None),
    neck=dict(in_channels=[4, 8, 16, 32], out_channels=8),
    bbox_head=dict(in_channels=8, feat_channels=8, stacked_convs=1),
    test_cfg=dict(score_thr=0.0),
)
page_input = dict(long_side=64)
"""
SMALL_YOLOX = """
_base_ = 'mmdet::yolox/yolox_s_8xb8-300e_coco.py'
model = dict(
    data_preprocessor=dict(batch_augments=None),
    backbone=dict(widen_factor=0.125),
    neck=dict(in_channels=[32, 64, 128], out_channels=16),
    bbox_head=dict(in_channels=16, feat_channels=16),
)
page_input = dict(long_side=64)
custom_hooks = [*_base_.custom_hooks, dict(type='RecordingHook', priority=99)]
"""


@pytest.fixture(scope="module")
def retinanet(write_config):
    """A config with 9 anchors per cell, and its random weights for `CHECKPOINT_CLASSES`."""
    config = write_config(SMALL_RETINANET)
    torch.manual_seed(0)
    model = DetectorConfig.from_config(config, CHECKPOINT_CLASSES).build_model()
    return SimpleNamespace(config=config, state=model.state_dict())


@pytest.fixture
def step_records(monkeypatch):
    """One record per training step, for a config whose `custom_hooks` include `RecordingHook`."""
    records = []

    class RecordingHook(Hook):
        def after_train_iter(self, runner, batch_idx, data_batch, outputs):
            records.append(
                SimpleNamespace(
                    rate=runner.optim_wrapper.optimizer.param_groups[0]["lr"],
                    epoch=runner.epoch,
                    uses_l1=getattr(getattr(runner.model, "bbox_head", None), "use_l1", None),
                    weight=next(runner.model.parameters()).detach().clone(),
                )
            )

    monkeypatch.setitem(HOOKS.module_dict, "RecordingHook", RecordingHook)
    return records


def save_checkpoint(directory, state, meta):
    torch.save({"state_dict": state, "meta": meta}, directory / "epoch.pth")
    return directory / "epoch.pth"


@pytest.mark.parametrize(
    ("meta", "class_map"),
    [
        ({"CLASSES": tuple(CHECKPOINT_CLASSES)}, CLASS_MAP),
        ({"dataset_meta": {"CLASSES": CHECKPOINT_CLASSES}}, CLASS_MAP),
        ({}, {"0": "picture", "2": "text", "3": "text"}),
    ],
)
def test_class_rows_are_copied_by_name_for_every_anchor(retinanet, classes, tmp_path, meta, class_map):
    path = save_checkpoint(tmp_path, retinanet.state, meta)
    config = DetectorConfig.from_config(retinanet.config, classes)
    user_names = CheckpointClasses.from_checkpoint(config, path, class_map).user_names
    assert user_names == ["picture", "", "text", "text"]
    model, missing_names = build_initial_model(config, path, user_names)
    source = retinanet.state["bbox_head.retina_cls.bias"].view(9, 4)
    expected = torch.stack([source[:, 2:].mean(dim=1), source[:, 0]], dim=1)
    assert not missing_names and torch.equal(model.bbox_head.retina_cls.bias.view(9, 2), expected)


def test_untrained_checkpoint_keeps_its_predictions_under_mapped_names(retinanet, example, classes, tmp_path):
    path = save_checkpoint(tmp_path, retinanet.state, {"CLASSES": CHECKPOINT_CLASSES})

    def detect_regions(name, classes, class_map):
        options = {"initial_weights": path, "class_map": class_map}
        train_detector(retinanet.config, [], classes, tmp_path / name, minutes=0, **options)
        return Detector.load(tmp_path / name).detect_regions(example.page)

    original = detect_regions("original", CHECKPOINT_CLASSES, {})
    mapped = detect_regions("mapped", [*classes, "table"], CLASS_MAP)
    expected = original[original.labels != 1]
    assert 0 < len(expected) < len(original) and np.array_equal(mapped.scores, expected.scores)
    assert np.array_equal(mapped.labels, np.array([1, -1, 0, 0])[expected.labels])


def test_load_from_is_read_from_a_path_or_url(retinanet, write_config, tmp_path, monkeypatch):
    path = save_checkpoint(tmp_path, retinanet.state, {})
    monkeypatch.setenv("TORCH_HOME", str(tmp_path / "cache"))
    handler = functools.partial(http.server.SimpleHTTPRequestHandler, directory=tmp_path)
    with http.server.HTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.handle_request, daemon=True).start()
        for name, source in {"path": path, "url": f"http://127.0.0.1:{server.server_port}/epoch.pth"}.items():
            config = write_config(f"{SMALL_RETINANET}load_from = '{source}'")
            schedule = train_detector(config, [], CHECKPOINT_CLASSES, tmp_path / name, minutes=0)
            assert have_equal_weights(path, tmp_path / name)
            assert schedule.assumed_classes == CHECKPOINT_CLASSES


def test_param_scheduler_and_auto_scale_lr_set_the_rate(
    small_dense, write_config, example, classes, tmp_path, step_records
):
    config = write_config(f"""
_base_ = {small_dense!r}
optim_wrapper = dict(optimizer=dict(lr=0.004))
auto_scale_lr = dict(enable=True, base_batch_size=4)
train_cfg = dict(max_epochs=4)
param_scheduler = [
    dict(type='LinearLR', start_factor=0.5, by_epoch=False, end=2),
    dict(type='MultiStepLR', milestones=[3], gamma=0.1),
]
custom_hooks = [dict(type='RecordingHook')]
""")
    train_detector(config, [example], classes, tmp_path, minutes=0, steps=8)
    assert [record.rate for record in step_records] == pytest.approx([5e-4, *[1e-3] * 5, 1e-4, 1e-4])
    assert [record.epoch for record in step_records] == [0, 0, 1, 1, 2, 2, 3, 3]


def test_yolox_scales_its_rate_and_runs_its_hooks(write_config, example, classes, tmp_path, step_records):
    train_detector(write_config(SMALL_YOLOX), [example], classes, tmp_path, minutes=0, steps=20)
    assert max(record.rate for record in step_records) == pytest.approx(0.01 * 2 / 64, rel=0.01)
    assert step_records[-1].rate == pytest.approx(0.05 * 0.01 * 2 / 64, rel=0.05)
    assert [record.uses_l1 for record in step_records] == [False] * 19 + [True]


def test_ema_hook_weights_are_saved_and_resumed(
    small_dense, write_config, example, classes, tmp_path, step_records, monkeypatch
):
    config = write_config(f"""
_base_ = {small_dense!r}
param_scheduler = dict(type='CosineAnnealingLR', by_epoch=False)
custom_hooks = [dict(type='EMAHook', momentum=0.25), dict(type='RecordingHook')]
""")

    def run_training(name, **options):
        train_detector(config, [example], classes, tmp_path / name, minutes=0, steps=4, **options)

    run_training("uninterrupted")
    expected = functools.reduce(
        lambda mean, weight: mean.lerp(weight, 0.25), (r.weight for r in step_records)
    )
    name, _ = next(read_detector_config(tmp_path / "uninterrupted").build_model().named_parameters())
    assert torch.allclose(read_weights(tmp_path / "uninterrupted")[0][name], expected)
    assert not torch.allclose(step_records[-1].weight, expected)

    monkeypatch.setattr(checkpoints, "CHECKPOINT_INTERVAL_SECONDS", 0)
    with pytest.raises(TrainingInterrupted):
        run_training("resumed", progress=interrupt_at(0.5))
    run_training("resumed")
    assert len(step_records) == 8 and have_equal_weights(tmp_path / "uninterrupted", tmp_path / "resumed")


@pytest.mark.parametrize(
    ("line", "expected_pattern"),
    [
        ("custom_hooks = [dict(type='Imaginary')]", "Imaginary.*custom_hooks"),
        ("param_scheduler = dict(type='ReduceOnPlateauLR')", "param_scheduler.*validation"),
        ("load_from = 'open-mmlab://resnet'", "load_from.*open-mmlab"),
    ],
)
def test_unusable_key_is_an_error(
    small_dense, write_config, example, classes, tmp_path, line, expected_pattern
):
    config = write_config(f"_base_ = {small_dense!r}\n{line}")
    with pytest.raises(UserError, match=expected_pattern):
        train_detector(config, [example], classes, tmp_path, minutes=0, steps=1)


def test_query_count_grows_with_the_most_crowded_page(classes):
    config = DetectorConfig.from_unresolved_config("swiftformer-detr", classes)
    assert config.with_region_capacity(60) == config
    model = config.with_region_capacity(200).model
    assert (model["num_queries"], model["test_cfg"]["max_per_img"]) == (300, 300)
