"""Selection of the torch device on which this process trains and runs detectors."""

import functools
import logging
import os
import warnings
from collections.abc import Callable
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    import torch

_LOGGER = logging.getLogger("docengine")
_selected_setting = "auto"
_reported_fallbacks: set[str] = set()


def select_device(setting: str, warn: Callable[[str], None] = _LOGGER.warning) -> None:
    """Make `get_device` follow `setting`, a value of `device`. `warn` gets each fallback message once."""
    global _selected_setting
    _selected_setting = setting
    if (message := _resolve_device(setting)[1]) and message not in _reported_fallbacks:
        _reported_fallbacks.add(message)
        warn(message)


def get_device() -> "torch.device":
    """Return the selected device, by default that of `auto`. Under torchrun, `cuda` is this process's GPU."""
    import torch

    select_device(_selected_setting)
    return torch.device(_resolve_device(_selected_setting)[0])


def resolve_device_type(setting: str) -> str:
    """Return the device type that `setting` gives on this machine, without selecting it."""
    return _resolve_device(setting)[0]


@functools.cache
def _resolve_device(setting: str) -> tuple[str, str]:
    """Return the device type, and a message if it is a fallback."""
    if setting == "mps":  # torch reads this on import, and then runs the ops that MPS lacks on the CPU
        os.environ.setdefault("PYTORCH_ENABLE_MPS_FALLBACK", "1")
    import torch

    device_type = "cuda" if setting == "auto" else setting
    if device_type == "cpu":
        return "cpu", ""
    with warnings.catch_warnings(action="ignore"):
        is_available = torch.cuda.is_available() if device_type == "cuda" else torch.mps.is_available()
        if not is_available and setting == "auto":
            return "cpu", ""
        reason = _find_kernel_error(device_type) if is_available else "it finds no such device"
    if not reason:
        return device_type, ""
    return "cpu", (
        f"Using the CPU: device is '{setting}', but torch {torch.__version__} cannot use {device_type} "
        f"({reason}). Install a build of torch that supports this GPU, or set device=cpu."
    )


def _find_kernel_error(device_type: str) -> str:
    """Run a convolution and its gradient, and return the first line of the error, if any.

    `is_available` is also true for a GPU whose architecture this build of torch has no kernels for.
    """
    import torch

    try:
        with torch.enable_grad():
            weight = torch.ones(8, 8, 3, 3, device=device_type, requires_grad=True)
            loss = torch.conv2d(torch.ones(1, 8, 8, 8, device=device_type), weight).relu().sum()
            torch.autograd.grad(loss, weight)[0].sum().item()
    except Exception as error:  # torch raises `RuntimeError`, `AssertionError` and `DeferredCudaCallError`
        return str(error).strip().partition("\n")[0] or type(error).__name__
    return ""
