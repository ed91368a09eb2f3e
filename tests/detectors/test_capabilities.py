"""Tests of the extension point for detectors: component discovery and declared capabilities."""

import json

import pytest
import torch
from mmdet.registry import MODELS
from torch import nn

from docengine.detectors.capabilities import DetectorCapabilities, supports_ignore_regions
from docengine.detectors.checkpoint import read_detector_config, save_model
from docengine.detectors.config import DetectorConfig
from docengine.detectors.initialization import build_initial_model
from docengine.errors import UserError


class StubDetector(DetectorCapabilities, nn.Module):
    manages_precision = supports_ignore_regions = accepts_class_map = True

    def __init__(self, num_classes, class_map):
        super().__init__()
        self.head = nn.Linear(2, num_classes)
        self.class_map = class_map
        self.is_adapting = None

    @classmethod
    def resolve_config(cls, component_config, context):
        component_config["class_map"] = dict(context.class_map)

    def init_weights(self):
        nn.init.ones_(self.head.weight)

    def adapt_initial_weights(self, tensors):
        return {name: 2 * tensor for name, tensor in tensors.items()}

    def set_domain_adaptation(self, is_adapting):
        self.is_adapting = is_adapting

    def validate_before_saving(self):
        if not self.head.weight.any():
            raise UserError("head.weight is zero.")


def test_custom_detector_needs_only_config_and_declared_capabilities(write_config, tmp_path, monkeypatch):
    monkeypatch.setitem(MODELS.module_dict, "StubDetector", StubDetector)
    config_path = write_config("model = dict(type='StubDetector', num_classes=1)")
    config = DetectorConfig.from_config(config_path, ["text", "table"], {"body": "text"})
    model, _ = build_initial_model(config, None)
    assert model.class_map == {"body": "text"} and supports_ignore_regions(model)

    save_model(tmp_path, config, model)
    reloaded, missing_names = build_initial_model(read_detector_config(tmp_path), tmp_path)
    assert torch.equal(reloaded.head.weight, torch.full((2, 2), 2.0))
    assert missing_names == [] and reloaded.is_adapting is False

    nn.init.zeros_(model.head.weight)
    with pytest.raises(UserError, match=r"head\.weight"):
        save_model(tmp_path, config, model)


def test_stock_mmdetection_model_has_default_capabilities(small_rtmdet, classes):
    assert not supports_ignore_regions(DetectorConfig.from_config(small_rtmdet(), classes).build_model())


def test_custom_imports_accepts_module_paths_of_version_0_2(small_dense, write_config, classes, tmp_path):
    imports = ["docengine.detectors.dense.model", "docengine.detectors.muon"]
    config_path = write_config(f"_base_ = {small_dense!r}\ncustom_imports = dict(imports={imports!r})")
    config = DetectorConfig.from_config(config_path, classes)
    save_model(tmp_path, config, config.build_model())
    assert json.loads((tmp_path / "model.json").read_text())["config"]["imports"] == imports
    assert supports_ignore_regions(read_detector_config(tmp_path).build_model())
