"""Run MMDetection on a current torch without compiled ops or console output, and select the dtype."""

import contextlib
import functools
import importlib.machinery
import importlib.util
import io
import pkgutil
import sys
import types
import warnings
from collections.abc import Callable, Iterator
from typing import Any

import torch
import torchvision
from mmengine.logging import MMLogger
from mmengine.registry import init_default_scope
from torch import Tensor, nn
from torch.utils._pytree import tree_map_only

from docengine.errors import UserError

# mmcv and mmengine call `pkgutil.find_loader`, which Python 3.14 removed. They only test the result for None.
vars(pkgutil).setdefault("find_loader", importlib.util.find_spec)


class _CompiledOpsStub(types.ModuleType):
    """A stub for the compiled `mmcv._ext`, which `mmdet.models` imports. Most detectors call only its NMS."""

    @staticmethod
    def nms(boxes: Tensor, scores: Tensor, iou_threshold: float, offset: int) -> Tensor:
        boxes = boxes.float() + boxes.new_tensor([0, 0, offset, offset])
        return torchvision.ops.nms(boxes, scores.float(), iou_threshold)

    def __getattr__(self, name: str) -> Callable[..., None]:
        if name.startswith("__"):
            raise AttributeError(name)

        def raise_missing_op(*args: object, **kwargs: object) -> None:
            raise UserError(
                f"This detector config requires mmcv's compiled op '{name}', which is not installed. "
                "Use a config without that op, or replace mmcv-lite with a full build of mmcv 2.1."
            )

        return raise_missing_op


def compute_deformable_attention(
    values: Tensor, level_shapes: Tensor, sampling_locations: Tensor, attention_weights: Tensor
) -> Tensor:
    """Compute multi-scale deformable attention, returning (B, Q, heads * D).

    This equals mmcv's PyTorch implementation, which is slower and uses more memory because it stacks
    the samples of all levels. `values` is (B, cells, heads, D), `level_shapes` (levels, 2),
    `sampling_locations` (B, Q, heads, levels, points, 2) normalized to [0, 1], and `attention_weights`
    (B, Q, heads, levels, points).
    """
    levels = values.permute(0, 2, 3, 1).flatten(0, 1).split(level_shapes.prod(dim=1).tolist(), dim=2)
    grids = (2 * sampling_locations - 1).permute(3, 0, 2, 4, 1, 5).flatten(1, 2).contiguous()
    level_weights = attention_weights.permute(3, 0, 2, 4, 1).flatten(1, 2).contiguous()
    output = values.new_zeros(())
    for level, shape, grid, weights in zip(levels, level_shapes.tolist(), grids, level_weights, strict=True):
        samples = nn.functional.grid_sample(level.unflatten(2, shape).contiguous(), grid, align_corners=False)
        output = output + (samples * weights[:, None]).sum(dim=2)
    return output.reshape(len(values), -1, sampling_locations.size(1)).transpose(1, 2).contiguous()


def _install_pytorch_ops() -> None:
    stub = _CompiledOpsStub("mmcv._ext")
    stub.__spec__ = importlib.machinery.ModuleSpec(stub.__name__, None)
    sys.modules[stub.__name__] = stub

    from mmcv.ops import multi_scale_deform_attn
    from mmdet.models.losses import focal_loss

    def compute_focal_loss_from_labels(logits: Tensor, labels: Tensor, *args: Any, **kwargs: Any) -> Tensor:
        one_hot = nn.functional.one_hot(labels, logits.size(1) + 1)[:, :-1]
        return focal_loss.py_sigmoid_focal_loss(logits, one_hot, *args, **kwargs)

    # Both modules call compiled ops only for CUDA tensors, so unpatched they would fail only on a GPU.
    multi_scale_deform_attn.IS_CUDA_AVAILABLE = False
    multi_scale_deform_attn.multi_scale_deformable_attn_pytorch = compute_deformable_attention
    focal_loss.sigmoid_focal_loss = compute_focal_loss_from_labels


@contextlib.contextmanager
def suppress_output() -> Iterator[None]:
    """Discard stdout, stderr and warnings, which MMDetection writes while it builds and loads models."""
    with (
        contextlib.redirect_stdout(io.StringIO()),
        contextlib.redirect_stderr(io.StringIO()),
        warnings.catch_warnings(action="ignore"),
    ):
        # A logger keeps the stream that it was created with, so creating it here silences it permanently.
        MMLogger.get_current_instance()
        yield


def register_mmdet() -> None:
    """Register MMDetection's components, so that configs can name them. This is idempotent."""
    with suppress_output():
        if importlib.util.find_spec("mmcv._ext") is None:
            _install_pytorch_ops()
        importlib.import_module("mmdet.models")
        init_default_scope("mmdet")


def get_compute_dtype(device: torch.device) -> torch.dtype:
    """Return bf16 if `device` supports it natively, else fp32. Emulated bf16 is many times slower."""
    if device.type == "cuda":
        has_native_bf16 = torch.cuda.is_bf16_supported(including_emulation=False)
    else:
        has_native_bf16 = device.type == "cpu" and torch.cpu._is_avx512_bf16_supported()
    return torch.bfloat16 if has_native_bf16 else torch.float32


def enable_autocast(device: torch.device) -> contextlib.AbstractContextManager:
    """Return a bf16 autocast context, which is disabled if `device` has no native bf16."""
    return torch.autocast(device.type, torch.bfloat16, enabled=get_compute_dtype(device) == torch.bfloat16)


def run_backbone_in_bf16(model: nn.Module) -> None:
    """Wrap `model.extract_feat` in bf16 autocast, leaving the heads and losses in fp32.

    `AmpOptimWrapper` does not support CPUs. Box coordinates need fp32: bf16 is exact only up to 256.
    """
    model.extract_feat = wrap_in_bf16(model.extract_feat)


def wrap_in_bf16(method: Callable) -> Callable:
    """Wrap `method`, whose first argument is (B, C, H, W) images, in bf16 autocast with fp32 outputs."""
    # `deepcopy` rebinds a partial to the copied model, whereas a closure would still call the original.
    return functools.partial(_call_in_bf16, method)


def _call_in_bf16(method: Callable, images: Tensor, *args: Any) -> Any:
    with enable_autocast(images.device):
        outputs = method(images.contiguous(memory_format=torch.channels_last), *args)
    return tree_map_only(
        Tensor, lambda output: output.float() if output.is_floating_point() else output, outputs
    )
