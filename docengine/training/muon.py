"""The Muon optimizer (Jordan et al., 2024), which trains a small network in far fewer steps than AdamW.

`torch.optim.Muon` rejects convolution weights. It and timm's version compute in bf16 even on CPUs that only
emulate bf16.
"""

from collections.abc import Iterable

import torch
from mmengine.registry import OPTIMIZERS
from torch import Tensor

from docengine.detectors.compat import get_compute_dtype

_MIN_OUTPUT_CHANNELS = 32
"""Weights with fewer rows belong to output layers, which train better with AdamW."""


def orthogonalize_matrices(matrices: Tensor) -> Tensor:
    """Move every singular value of the (B, M, N) `matrices` close to 1 by Newton-Schulz iteration."""
    if matrices.size(1) > matrices.size(2):
        return orthogonalize_matrices(matrices.mT).mT
    x = (matrices / (matrices.norm(dim=(1, 2), keepdim=True) + 1e-7)).to(get_compute_dtype(matrices.device))
    for _ in range(5):
        gram = x @ x.mT
        x = torch.baddbmm(x, torch.baddbmm(gram, gram, gram, beta=-4.775, alpha=2.0315), x, beta=3.4445)
    return x.float()


@OPTIMIZERS.register_module()
class ConvMuon(torch.optim.AdamW):
    """Muon for hidden weights, scaled to AdamW's update magnitude, and AdamW for all other parameters."""

    def __init__(self, params: Iterable[Tensor], lr: float, weight_decay: float, momentum: float) -> None:
        super().__init__(params, lr, betas=(momentum, 0.99), weight_decay=weight_decay, fused=True)

    @torch.no_grad()
    def step(self) -> None:
        """Update every parameter that has a gradient. The gradients of hidden weights are set to None."""
        for group in self.param_groups:
            for weight in group["params"]:
                if weight.grad is not None and weight.ndim > 1 and len(weight) >= _MIN_OUTPUT_CHANNELS:
                    self._apply_muon_update(weight, group)
                    weight.grad = None  # makes AdamW skip this weight
        super().step()

    def _apply_muon_update(self, weight: Tensor, group: dict) -> None:
        state, momentum = self.state[weight], group["betas"][0]
        if not state:
            # `AdamW.load_state_dict` requires a `step` entry in the state of every parameter.
            state.update(step=torch.zeros(()), velocity=torch.zeros_like(weight))
        velocity = state["velocity"].lerp_(weight.grad, 1 - momentum)
        # The weights are in channels-last memory format, so flattening in that order makes no copy.
        nesterov_direction = weight.grad.lerp(velocity, momentum).movedim(1, -1)
        update = orthogonalize_matrices(nesterov_direction.reshape(1, len(weight), -1))
        weight.mul_(1 - group["lr"] * group["weight_decay"])
        update_scale = 0.2 * max(update.shape) ** 0.5
        update = update.reshape(nesterov_direction.shape).movedim(-1, 1)
        weight.add_(update, alpha=-group["lr"] * update_scale)
