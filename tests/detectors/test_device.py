"""Tests of the `device` setting, with a simulated GPU."""

import pytest
import torch

from docengine.detectors import device


@pytest.fixture(autouse=True)
def reset_selection(monkeypatch):
    monkeypatch.setattr(device, "_selected_setting", "auto")
    monkeypatch.setattr(device, "_reported_fallbacks", set())
    monkeypatch.setenv("PYTORCH_ENABLE_MPS_FALLBACK", "1")
    device._resolve_device.cache_clear()
    yield
    device._resolve_device.cache_clear()


def select_twice(setting):
    messages = []
    for _ in range(2):
        device.select_device(setting, messages.append)
    return device.get_device().type, messages


def test_gpu_without_kernels_falls_back_with_one_message(monkeypatch):
    def raise_cuda_error(*args, **kwargs):
        raise RuntimeError("CUDA error: no kernel image is available\nmore details")

    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    monkeypatch.setattr(torch, "ones", raise_cuda_error)
    device_type, (message,) = select_twice("auto")
    assert device_type == "cpu" and "no kernel image" in message and "device=cpu" in message


@pytest.mark.parametrize(("setting", "message_count"), [("auto", 0), ("cpu", 0), ("cuda", 1), ("mps", 1)])
def test_missing_gpu_is_reported_only_if_requested(monkeypatch, setting, message_count):
    for backend in (torch.cuda, torch.mps):
        monkeypatch.setattr(backend, "is_available", lambda: False)
    device_type, messages = select_twice(setting)
    assert (device_type, len(messages)) == ("cpu", message_count)


@pytest.mark.parametrize(("setting", "expected"), [("auto", "cuda"), ("cpu", "cpu"), ("mps", "mps")])
def test_working_gpu_is_used_unless_cpu_is_set(monkeypatch, setting, expected):
    find_kernel_error = device._find_kernel_error
    monkeypatch.setattr(device, "_find_kernel_error", lambda device_type: find_kernel_error("cpu"))
    for backend in (torch.cuda, torch.mps):
        monkeypatch.setattr(backend, "is_available", lambda: True)
    assert select_twice(setting) == (expected, [])
