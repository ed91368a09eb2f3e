"""Trains the base model from a replay buffer of generated pages, with resumable checkpoints.

A GPU consumes pages several times faster than its host generates them, so each page is used several times.
"""

import json
import time
from collections import deque
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from random import Random

import cv2
import numpy as np
import torch
from torch import Tensor, nn
from torch.utils.data import DataLoader, Dataset

from docengine.detectors.checkpoint import save_model
from docengine.detectors.config import DetectorConfig
from docengine.detectors.device import get_device
from docengine.detectors.views import PageInput
from docengine.errors import UserError
from docengine.execution.pool import get_cpu_count
from docengine.files import write_atomically
from docengine.progress import ProgressCallback, ignore_progress
from docengine.synthesis.font_catalog import FontCatalog
from docengine.training.muon import ConvMuon
from docengine.training.pretraining.batches import BASE_CLASS_LAYERS, BASE_CLASSES, SQUEEZE, generate_batch

type Batch = dict[str, Tensor]

CHECKPOINT_FILE = "checkpoint.pt"
LOG_FILE = "losses.jsonl"
_CHECKPOINT_SECONDS = 60
_LOG_INTERVAL_STEPS = 100
_WARMUP_STEPS = 200
_DECAY_FRACTION = 0.6
_OPTIMIZER_OPTIONS = {"lr": 4e-3, "weight_decay": 0.03, "momentum": 0.9}
_PIXEL_MEAN, _PIXEL_STD = 255, -128
"""White paper is normalized to 0, like the padding."""

BASE_CONFIG = DetectorConfig(
    list(BASE_CLASSES),
    {
        "type": "DenseLayoutDetector",
        "num_classes": len(BASE_CLASSES),
        "outlines": False,
        "widths": (32, 64, 128, 192),
        "with_attention": True,
        "class_layers": BASE_CLASS_LAYERS,
        "data_preprocessor": {
            "type": "DetDataPreprocessor",
            "mean": [_PIXEL_MEAN],
            "std": [_PIXEL_STD],
            "pad_size_divisor": 32,
        },
    },
    {"optimizer": {"type": "ConvMuon", **_OPTIMIZER_OPTIONS}},
    PageInput(1024, SQUEEZE),
    2,
    False,
    [],
)


@dataclass(frozen=True)
class PretrainingOptions:
    """The length of a run, and how it reuses pages. A batch has 8 pages."""

    step_count: int
    font_directory: Path
    batches_per_step: int
    """The most that one step uses. One is new, and the others are replayed."""
    buffer_batch_count: int
    """A batch takes about 22 MB of the device's memory."""


class _GeneratedBatches(Dataset):
    def __init__(self, font_directory: Path) -> None:
        self._font_directory = font_directory

    def __getitem__(self, index: int) -> dict[str, np.ndarray]:
        cv2.setNumThreads(0)
        return generate_batch(index, self._font_directory)


def pretrain_base_model(
    output_directory: Path, options: PretrainingOptions, progress: ProgressCallback = ignore_progress
) -> None:
    """Train the base model into `output_directory`, resuming from the checkpoint there if there is one.

    A finished run continues if `options.step_count` is larger than before.
    """
    FontCatalog.from_directory(options.font_directory)  # fail before the workers start
    device = get_device()
    torch.manual_seed(0)
    model = BASE_CONFIG.build_model().to(device).train()
    optimizer = ConvMuon(model.parameters(), **_OPTIMIZER_OPTIONS)
    checkpoint_path, first_step = output_directory / CHECKPOINT_FILE, 0
    if checkpoint_path.exists():
        checkpoint = torch.load(checkpoint_path, map_location=device, weights_only=True)
        model.load_state_dict(checkpoint["model"])
        optimizer.load_state_dict(checkpoint["optimizer"])
        first_step = checkpoint["step"]
    output_directory.mkdir(parents=True, exist_ok=True)
    saved_at, loss_sums = time.monotonic(), torch.zeros(3, device=device)
    with torch.backends.cudnn.flags(enabled=True, benchmark=True):
        for step, batch in enumerate(_sample_batches(first_step, options, device), first_step + 1):
            decay = (options.step_count - step + 1) / (_DECAY_FRACTION * options.step_count)
            factor = min(1, (step - first_step) / _WARMUP_STEPS, decay)
            loss_sums += _train_step(model, optimizer, batch, _OPTIMIZER_OPTIONS["lr"] * factor)
            if step % _LOG_INTERVAL_STEPS and step < options.step_count:
                continue
            _log_losses(output_directory / LOG_FILE, step, loss_sums / ((step - 1) % _LOG_INTERVAL_STEPS + 1))
            loss_sums.zero_()
            progress(step / options.step_count)
            if time.monotonic() - saved_at > _CHECKPOINT_SECONDS or step == options.step_count:
                state = {"model": model.state_dict(), "optimizer": optimizer.state_dict(), "step": step}
                with write_atomically(checkpoint_path) as temporary_path:
                    torch.save(state, temporary_path)
                saved_at = time.monotonic()
    save_model(output_directory, BASE_CONFIG, model)


def _sample_batches(first_step: int, options: PretrainingOptions, device: torch.device) -> Iterator[Batch]:
    """Yield the batch of each remaining step: a new one, and buffered ones of the same shape."""
    loader = DataLoader(
        _GeneratedBatches(options.font_directory),
        batch_size=None,
        sampler=range(first_step, options.step_count),
        num_workers=get_cpu_count() - 1,
        pin_memory=device.type == "cuda",
    )
    buffer: deque[Batch] = deque(maxlen=options.buffer_batch_count)
    for step, arrays in enumerate(loader, first_step):
        new_batch = {name: array.to(device, non_blocking=True) for name, array in arrays.items()}
        sampled = Random(step).sample(buffer, min(len(buffer), 50 * options.batches_per_step))
        replayed = [batch for batch in sampled if batch["images"].shape == new_batch["images"].shape]
        buffer.append(new_batch)
        yield _concatenate_batches([new_batch, *replayed[: options.batches_per_step - 1]])


def _concatenate_batches(batches: Sequence[Batch]) -> Batch:
    merged = {name: torch.cat([batch[name] for batch in batches]) for name in batches[0]}
    map_count = len(batches[0]["core"])
    merged["map_indices"] = torch.cat(
        [batch["map_indices"] + index * map_count for index, batch in enumerate(batches)]
    )
    return merged | {"core": merged["core"].float(), "core_weights": merged["core_weights"].float()}


def _train_step(model: nn.Module, optimizer: ConvMuon, batch: Batch, learning_rate: float) -> Tensor:
    """Update the weights, and return the (3,) losses without synchronizing with the host."""
    for group in optimizer.param_groups:
        group["lr"] = learning_rate
    losses = torch.stack(list(model.compute_losses(_augment_images(batch["images"]), batch).values()))
    losses.sum().backward()
    nn.utils.clip_grad_norm_(model.parameters(), 5.0)
    optimizer.step()
    optimizer.zero_grad()
    return losses.detach()


def _augment_images(images: Tensor) -> Tensor:
    """Vary the stroke weight and contrast of (B, H, W, 3) uint8 `images`, and normalize to (B, 3, H, W)."""
    gamma = (0.3 * torch.randn(len(images), 1, 1, 1, device=images.device)).exp()
    contrast = 1 - 0.4 * torch.rand_like(gamma) ** 4
    ink = (1 - (images / 255) ** gamma) * (contrast * -_PIXEL_MEAN / _PIXEL_STD)
    return ink.permute(0, 3, 1, 2)


def _log_losses(path: Path, step: int, losses: Tensor) -> None:
    if not losses.isfinite().all():
        raise UserError(
            f"Pre-training diverged before step {step}. Run it again to resume from {CHECKPOINT_FILE}."
        )
    core, edges, classes = (round(loss, 4) for loss in losses.tolist())
    with path.open("a", encoding="utf-8") as file:
        file.write(json.dumps({"step": step, "core": core, "edges": edges, "class": classes}) + "\n")
