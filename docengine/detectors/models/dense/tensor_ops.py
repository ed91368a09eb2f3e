"""Reshaping and resampling operations of the dense model.

Most have two implementations, because the fastest form in PyTorch is slow in ONNX Runtime. None uses
`unflatten`, whose sizes the ONNX exporter would fix to those of the example input.
"""

import torch
from torch import Tensor
from torch.nn import functional
from torch.onnx import is_in_onnx_export


def extract_patches(images: Tensor) -> Tensor:
    """Apply `pixel_unshuffle` by 4: (B, C, H, W) to (B, 16 * C, H / 4, W / 4), in channels-last layout."""
    batch_size, channels, height, width = images.shape
    rows, columns = height // 4, width // 4
    patches = images.reshape(batch_size, channels, rows, 4, columns, 4)
    if is_in_onnx_export():  # transpose one axis at a time
        patches = patches.transpose(3, 4).reshape(batch_size, channels, -1, 16).transpose(1, 2)
    else:
        patches = patches.permute(0, 2, 4, 1, 3, 5)
    return patches.reshape(batch_size, rows, columns, 16 * channels).permute(0, 3, 1, 2)


def upsample_2x(x: Tensor) -> Tensor:
    """Upsample (B, C, H, W) to (B, C, 2 * H, 2 * W) by nearest-neighbor interpolation."""
    if not is_in_onnx_export():
        return functional.interpolate(x, scale_factor=2.0)
    x = x.permute(0, 2, 3, 1)
    for axis in (2, 1):
        x = x.index_select(axis, torch.arange(2 * x.size(axis)) // 2)
    return x.permute(0, 3, 1, 2)


def compute_column_means(x: Tensor) -> Tensor:
    """Average (B, C, H, W) over its rows, to (B, C, 1, W)."""
    if not is_in_onnx_export():
        return x.mean(2, keepdim=True)
    batch_size, channels, height, width = x.shape
    means = (x.new_ones(1, height) / height) @ x.permute(0, 2, 3, 1).reshape(batch_size, height, -1)
    return means.reshape(batch_size, 1, width, channels).permute(0, 3, 1, 2)


def split_cell_pairs(pairs: Tensor) -> Tensor:
    """Reshape (B, H, W, 2 * C) to (B, 2 * H, W, C): each position becomes two vertically adjacent cells."""
    batch_size, rows, columns, _ = pairs.shape
    cells = pairs.reshape(batch_size, rows, columns, 2, -1).transpose(2, 3)
    return cells.reshape(batch_size, 2 * rows, columns, -1)
