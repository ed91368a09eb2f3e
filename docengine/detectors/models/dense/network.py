"""The dense model's backbones: narrow U-Nets with global context along every row and column.

The attribute names of the modules are state-dict keys of saved models.
"""

import math

import torch
from torch import Tensor, nn
from torch.nn import functional

from docengine.detectors.models.dense.tensor_ops import compute_column_means, extract_patches, upsample_2x

_POSITION_CHANNELS = 8
_POSITION_FREQUENCIES = (1, 2, 4, 8, 16, 32)
_ATTENTION_HEAD_WIDTH = 32
_ATTENTION_BLOCK_COUNT = 3


def _build_conv_block(in_channels: int, out_channels: int, stride: int = 1, dilation: int = 1) -> nn.Module:
    conv = nn.Conv2d(in_channels, out_channels, 3, stride, padding=dilation, dilation=dilation, bias=False)
    return nn.Sequential(conv, nn.BatchNorm2d(out_channels), nn.ReLU(inplace=True))


class _ResidualBlock(nn.Module):
    def __init__(self, channels: int, dilation: int = 1) -> None:
        super().__init__()
        self.conv = _build_conv_block(channels, channels, dilation=dilation)

    def forward(self, x: Tensor) -> Tensor:
        return x + self.conv(x)


class _AxialContextBlock(nn.Module):
    """A residual block over row and column means, since an indent is relevant along its whole text line."""

    def __init__(self, channels: int) -> None:
        super().__init__()
        self.rows = nn.Conv2d(channels, channels, (3, 1), padding=(1, 0))
        self.columns = nn.Conv2d(channels, channels, (1, 3), padding=(0, 1))

    def forward(self, x: Tensor) -> Tensor:
        return x + self.rows(x.mean(3, keepdim=True)) + self.columns(compute_column_means(x))


class _UpsamplingBlock(nn.Module):
    """A decoder block that adds a coarse feature map to the skip connection at twice its resolution."""

    def __init__(self, coarse_channels: int, fine_channels: int, out_channels: int | None = None) -> None:
        super().__init__()
        self.narrow = nn.Conv2d(coarse_channels, fine_channels, 1)
        self.conv = _build_conv_block(fine_channels, out_channels or fine_channels)

    def forward(self, coarse: Tensor, fine: Tensor) -> Tensor:
        return self.conv(fine + upsample_2x(self.narrow(coarse)))


class _AttentionBlock(nn.Module):
    """A depthwise convolution, self-attention over all positions of (B, C, H, W), and an MLP."""

    def __init__(self, channels: int) -> None:
        super().__init__()
        self.depthwise = nn.Conv2d(channels, channels, 3, padding=1, groups=channels)
        self.attention_norm = nn.LayerNorm(channels)
        self.query_key_value = nn.Linear(channels, 3 * channels)
        self.attention_output = nn.Linear(channels, channels)
        self.mlp = nn.Sequential(
            nn.LayerNorm(channels),
            nn.Linear(channels, 3 * channels),
            nn.ReLU(),
            nn.Linear(3 * channels, channels),
        )
        self._head_count = max(1, channels // _ATTENTION_HEAD_WIDTH)

    def forward(self, x: Tensor) -> Tensor:
        batch_size, channels, height, width = x.shape
        tokens = (x + self.depthwise(x)).permute(0, 2, 3, 1).reshape(batch_size, -1, channels)
        projections = self.query_key_value(self.attention_norm(tokens))
        heads = projections.reshape(batch_size, height * width, 3 * self._head_count, -1).transpose(1, 2)
        attended = functional.scaled_dot_product_attention(*heads.split(self._head_count, dim=1))
        tokens = tokens + self.attention_output(attended.transpose(1, 2).reshape(batch_size, -1, channels))
        tokens = tokens + self.mlp(tokens)
        return tokens.reshape(batch_size, height, width, channels).permute(0, 3, 1, 2)


class AttentionNetwork(nn.Module):
    """A U-Net for color pages, with self-attention at stride 32. It needs pre-training.

    `widths` are the channel counts at strides 4, 8, 16 and 32.
    """

    def __init__(self, widths: tuple[int, int, int, int]) -> None:
        super().__init__()
        width4, width8, width16, width32 = widths
        self.coarse_channels, self.fine_channels = width8 * 3 // 2, width4 * 3 // 2
        self.down4 = _build_conv_block(3 * 16, width4)
        self.down8 = nn.Sequential(_build_conv_block(width4, width8, stride=2), _ResidualBlock(width8))
        self.down16 = nn.Sequential(
            _build_conv_block(width8, width16, stride=2),
            _ResidualBlock(width16),
            _AxialContextBlock(width16),
            _ResidualBlock(width16),
        )
        self.down32 = _build_conv_block(width16, width32, stride=2)
        self.position_projection = nn.Linear(4 * len(_POSITION_FREQUENCIES), width32)
        self.attention = nn.Sequential(
            *(_AttentionBlock(width32) for _ in range(_ATTENTION_BLOCK_COUNT)), nn.BatchNorm2d(width32)
        )
        self.up16 = _UpsamplingBlock(width32, width16)
        self.context8 = _AxialContextBlock(width8)
        self.up8 = _UpsamplingBlock(width16, width8, self.coarse_channels)
        self.up4 = _UpsamplingBlock(self.coarse_channels, width4)
        self.refine4 = _build_conv_block(width4, self.fine_channels)

    def forward(self, images: Tensor) -> tuple[Tensor, Tensor]:
        """Return the features at strides 8 and 4 of (B, 3, H, W) BGR channels."""
        x4 = self.down4(extract_patches(images))
        x8 = self.down8(x4)
        x16 = self.down16(x8)
        x32 = self.down32(x16)
        x32 = self.attention(x32 + self.position_projection(_encode_coordinates(x32)).permute(0, 3, 1, 2))
        x8 = self.up8(self.up16(x32, x16), self.context8(x8))
        return x8, self.refine4(self.up4(x8, x4))


def _encode_coordinates(features: Tensor) -> Tensor:
    """Return (1, H, W, 4 * frequencies) Fourier features of the relative coordinates in (B, C, H, W)."""
    ones = torch.ones_like(features[:1, 0], dtype=torch.float32)
    coordinates = [(ones.cumsum(axis) - 0.5) / ones.sum(axis, keepdim=True) for axis in (1, 2)]
    angles = torch.stack(
        [axis * (math.pi * frequency) for axis in coordinates for frequency in _POSITION_FREQUENCIES], dim=3
    )
    return torch.cat([angles.sin(), angles.cos()], dim=3)


class DenseNetwork(nn.Module):
    """A U-Net for greyscale pages, small enough to train from scratch on a CPU.

    `widths` are the channel counts at strides 4, 8, 16 and 32.
    """

    def __init__(self, widths: tuple[int, int, int, int]) -> None:
        super().__init__()
        width4, width8, width16, width32 = widths
        self.coarse_channels, self.fine_channels = width8, width4
        self.down4 = _build_conv_block(2 * 16, width4)
        self.down8 = nn.Sequential(_build_conv_block(width4, width8, stride=2), _ResidualBlock(width8))
        self.down16 = nn.Sequential(
            _build_conv_block(width8, width16, stride=2), _AxialContextBlock(width16), _ResidualBlock(width16)
        )
        self.down32 = nn.Sequential(
            _build_conv_block(width16, width32, stride=2),
            _ResidualBlock(width32, 2),
            _AxialContextBlock(width32),
            _ResidualBlock(width32, 4),
        )
        self.place = nn.Conv2d(_POSITION_CHANNELS, width8, 1)  # projects the position encoding
        self.up16 = _UpsamplingBlock(width32, width16)
        self.up8 = _UpsamplingBlock(width16, width8)
        self.context8 = _AxialContextBlock(width8)
        self.up4 = _UpsamplingBlock(width8, width4)
        self.refine4 = _ResidualBlock(width4, 2)  # accuracy on small regions depends on this stride

    def forward(self, images: Tensor) -> tuple[Tensor, Tensor]:
        """Return the features at strides 8 and 4 of (B, 2, H, W) greyscale and foreground channels."""
        x4 = self.down4(extract_patches(images))
        x8 = self.down8(x4) + self.place(_compute_position_encoding(images))
        x16 = self.down16(x8)
        x8 = self.up8(self.up16(self.down32(x16), x16), self.context8(x8))
        return x8, self.refine4(self.up4(x8, x4))


def _compute_position_encoding(images: Tensor) -> Tensor:
    """Return (B, 8, H / 8, W / 8) cumulative foreground on each of the four sides of each cell.

    Each side is summed both within the cell's row or column and over the whole page. Unlike coordinates, this
    identifies the last element on a page regardless of the page's margins.
    """
    foreground = functional.avg_pool2d(images[:, 1:].float(), 8)
    foreground = (foreground - foreground.amin(dim=(2, 3), keepdim=True)).clamp(max=0.5)
    channels = []
    for axis, other_axis in ((2, 3), (3, 2)):
        for density in (foreground, foreground.mean(other_axis, keepdim=True)):
            cumulative = density.cumsum(axis)
            for side_sum in (cumulative - density, density.sum(axis, keepdim=True) - cumulative):
                channels.append(side_sum.clamp(min=0).log1p().expand_as(foreground) - 1)
    return torch.cat(channels, dim=1).contiguous(memory_format=torch.channels_last)
