"""Tests of reading checkpoints and initializing a model from them."""

import re

import numpy as np
import pytest
import torch
from mmengine.logging import HistoryBuffer

from docengine.detectors.checkpoint import read_weights
from docengine.detectors.config import DetectorConfig
from docengine.detectors.initialization import build_initial_model
from docengine.errors import UserError
from docengine.training.schedule import TrainingSchedule


def test_mmdetection_checkpoint_loads_by_class_name_without_download(small_rtmdet, tmp_path):
    source, _ = build_initial_model(
        DetectorConfig.from_config(small_rtmdet(), ["cat", "picture", "dog"]), None
    )
    checkpoint = {
        "state_dict": source.state_dict(),
        "meta": {"dataset_meta": {"classes": ("cat", "picture", "dog")}, "seed": np.int64(1)},
        "message_hub": {"log_scalars": {"loss": HistoryBuffer([1.0], [1])}},
    }
    torch.save(checkpoint, tmp_path / "epoch.pth")
    config = small_rtmdet(extra_source="model['backbone']['init_cfg'] = dict(checkpoint='absent.pth')")
    model, missing_names = build_initial_model(
        DetectorConfig.from_config(config, ["picture", "text"]), tmp_path / "epoch.pth"
    )
    assert missing_names == []
    assert torch.equal(model.bbox_head.rtm_cls[0].weight[0], source.bbox_head.rtm_cls[0].weight[1])
    assert torch.equal(model.backbone.stem[0].conv.weight, source.backbone.stem[0].conv.weight)


class FileCreatingPickle:
    def __init__(self, path):
        self.path = path

    def __reduce__(self):
        return open, (str(self.path), "w")


def test_pickled_code_is_not_executed(tmp_path):
    torch.save(
        {"state_dict": {"a": torch.ones(2)}, "note": FileCreatingPickle(tmp_path / "ran")}, tmp_path / "a.pth"
    )
    tensors, _ = read_weights(tmp_path / "a.pth")
    assert tensors["a"].tolist() == [1, 1] and not (tmp_path / "ran").exists()


@pytest.mark.parametrize("name", ["a.pth", "a.safetensors"])
def test_corrupt_checkpoint_raises_with_its_path(tmp_path, name):
    (tmp_path / name).write_text("<html>Not found</html>")
    with pytest.raises(UserError, match=name) as error_info:
        read_weights(tmp_path / name)
    assert not isinstance(error_info.value.__cause__, FileNotFoundError)


def describe_saved_schedule(directory, tensor_names, missing_names):
    schedule = TrainingSchedule(1, None, 1)
    schedule.record_initial_weights(tensor_names, missing_names)
    schedule.save(directory)
    return TrainingSchedule.load(directory).describe_initial_weights()


def test_initial_weights_are_reported_by_component(tmp_path):
    assert describe_saved_schedule(tmp_path, [], []) == ""
    complete_report = describe_saved_schedule(tmp_path, ["neck.a.weight"], [])
    assert complete_report and "neck" not in complete_report
    partial_report = describe_saved_schedule(
        tmp_path,
        ["neck.a.weight", "neck.b.weight", "bbox_head.boxes.0.bias", "bbox_head.classes.bias"],
        ["bbox_head.classes.bias", "neck.b.weight"],
    )
    assert re.search(r": boxes, neck \(1 of 2 tensors\)\..*: classes\..*schedule\.json", partial_report)
