"""Tests of the MMDetection compatibility layer and the timm backbone."""

import socket

import pytest
import timm
import torch
from safetensors.torch import save_file

from docengine.detectors import compat
from docengine.detectors.models.timm_backbone import TimmBackbone
from docengine.errors import UserError


@pytest.fixture(autouse=True)
def registered_mmdet():
    compat.register_mmdet()


def test_nms_runs_without_compiled_ops():
    from mmcv.ops import nms

    boxes = torch.tensor([[0, 0, 10, 10], [1, 0, 11, 10], [20, 20, 30, 30.0]])
    assert nms(boxes, torch.tensor([0.5, 0.9, 0.1]), 0.5)[1].tolist() == [1, 2]


def test_missing_compiled_op_raises_with_its_name():
    from mmcv.ops import roi_align

    with pytest.raises(UserError, match="roi_align_forward"):
        roi_align(torch.ones(1, 1, 4, 4), torch.tensor([[0, 0, 0, 2, 2.0]]), 2)


class FakeCudaTensor(torch.Tensor):
    is_cuda = True


def test_focal_loss_needs_no_compiled_op_for_cuda_tensors(monkeypatch):
    from mmdet.models.losses import FocalLoss

    logits, labels = torch.randn(4, 3), torch.tensor([0, 2, 3, 1])
    expected = FocalLoss()(logits, labels)
    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    assert FocalLoss()(logits.as_subclass(FakeCudaTensor), labels).item() == pytest.approx(expected.item())


def test_deformable_attention_needs_no_compiled_op_for_cuda_tensors():
    from mmcv.ops import MultiScaleDeformableAttention

    attention = MultiScaleDeformableAttention(16, num_heads=2, num_levels=1, batch_first=True).eval()
    query = torch.randn(1, 4, 16)
    arguments = {
        "reference_points": torch.rand(1, 4, 1, 2),
        "spatial_shapes": torch.tensor([[2, 2]]),
        "level_start_index": torch.tensor([0]),
    }
    assert torch.allclose(
        attention(query.as_subclass(FakeCudaTensor), **arguments), attention(query, **arguments)
    )


def test_deformable_attention_weights_samples_per_head_and_level():
    # Two pages and two heads have the same maps times 1, 2, 3 and 4: [[1, 2, 3], [4, 5, 6]] and [[10]].
    factors = torch.tensor([[1.0, 2], [3, 4]])
    values = (
        torch.tensor([1.0, 2, 3, 4, 5, 6, 10])[:, None, None]
        * factors[:, None, :, None]
        * torch.tensor([1, -1])
    )
    # Level 0: the top right cell, and between the first two. Level 1: its only cell, and out of bounds.
    sampling_locations = torch.tensor([[[5 / 6, 0.25], [1 / 3, 0.25]], [[0.5, 0.5], [2, 2]]]).expand(
        2, 3, 2, 2, 2, 2
    )
    weights = torch.tensor([[0.1, 0.2], [0.3, 0.4]]) * torch.arange(3)[:, None, None, None]
    actual = compat.compute_deformable_attention(
        values, torch.tensor([[2, 3], [1, 1]]), sampling_locations, weights.expand(2, 3, 2, 2, 2)
    )
    expected = (0.1 * 3 + 0.2 * 1.5 + 0.3 * 10) * torch.tensor([[1, -1, 2, -2], [3, -3, 4, -4]])
    assert torch.allclose(actual, expected[:, None] * torch.arange(3)[:, None], atol=1e-5)


@pytest.mark.parametrize(("has_native_bf16", "dtype"), [(True, torch.bfloat16), (False, torch.float32)])
def test_backbone_runs_in_bf16_only_with_native_support(monkeypatch, has_native_bf16, dtype):
    monkeypatch.setattr(torch.cpu, "_is_avx512_bf16_supported", lambda: has_native_bf16)
    outputs = []

    class Model:
        def extract_feat(self, images):
            outputs.append(torch.nn.Conv2d(3, 4, 1)(images))
            return outputs

    model = Model()
    compat.run_backbone_in_bf16(model)
    (features,) = model.extract_feat(torch.ones(1, 3, 4, 4))
    assert (outputs[0].dtype, features.dtype) == (dtype, torch.float32)


def test_cached_timm_weights_load_offline(tmp_path, monkeypatch):
    weights = timm.create_model("test_resnet.r160_in1k").state_dict()
    repository = tmp_path / "models--timm--test_resnet.r160_in1k"
    for directory in ("refs", "snapshots/abc"):
        (repository / directory).mkdir(parents=True)
    (repository / "refs/main").write_text("abc")
    save_file(weights, repository / "snapshots/abc/model.safetensors")
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_CACHE", str(tmp_path))
    monkeypatch.setattr(socket, "getaddrinfo", lambda *args, **kwargs: pytest.fail("looked up a host"))
    backbone = TimmBackbone("test_resnet.r160_in1k", (2, 3))
    backbone.init_weights()
    assert torch.equal(backbone.body.state_dict()["conv1.0.weight"], weights["conv1.0.weight"])
