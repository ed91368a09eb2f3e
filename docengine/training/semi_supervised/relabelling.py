"""The exponential moving average (EMA) teacher, and the periodic regeneration of pseudo-labels with it."""

import contextlib
from collections.abc import Callable
from pathlib import Path

import numpy as np
import torch
from mmengine.dist import all_gather_object, get_rank, get_world_size, is_main_process
from mmengine.hooks import Hook
from mmengine.registry import HOOKS
from mmengine.runner import Runner
from torch import nn

from docengine.detectors.inference import Detector
from docengine.detectors.postprocessing import TEACHER_VIEW_COUNT
from docengine.errors import PageError
from docengine.training.dataset import BatchStream
from docengine.training.schedule import TrainingSchedule
from docengine.training.semi_supervised.candidates import (
    PseudoLabelRound,
    UnlabelledPool,
    get_round_path,
    load_round,
    save_round,
)
from docengine.training.semi_supervised.options import EPOCH_COUNT, compute_epoch

_SAMPLES_PER_RELABELLED_PAGE = 4
"""A round relabels one page per this many training samples, so that it costs far less than the training."""


def compute_ema_momentum(momentum: float, update_count: int) -> float:
    """Return `momentum`, or that of a cumulative mean while it is lower.

    Without this warm-up, the teacher of a short run would stay at its initial weights.
    """
    return min(momentum, 1 - 1 / (update_count + 2))


@HOOKS.register_module()
class EmaTeacherHook(Hook):
    """A hook that keeps the weights of `teacher` at the exponential moving average of the student's."""

    def __init__(self, student: nn.Module, teacher: nn.Module, momentum: float) -> None:
        """Initialize `teacher`, a second instance of the student's model on the same device."""
        self.teacher = teacher.eval().requires_grad_(False)
        self.teacher.load_state_dict(student.state_dict())
        self._student, self._momentum, self._update_count = student, momentum, 0

    @torch.no_grad()
    def after_train_iter(self, runner: Runner, batch_idx: int, data_batch: dict, outputs: dict) -> None:
        """Update the moving average."""
        student_weight = 1 - compute_ema_momentum(self._momentum, self._update_count)
        self._update_count += 1
        tensor_pairs = zip(_list_float_tensors(self.teacher), _list_float_tensors(self._student), strict=True)
        for teacher_tensor, student_tensor in tensor_pairs:
            teacher_tensor.lerp_(student_tensor, student_weight)

    def state_dict(self) -> dict:
        """Return the teacher's weights and the update count."""
        return {"teacher": self.teacher.state_dict(), "updates": self._update_count}

    def load_state_dict(self, state: dict) -> None:
        """Restore the teacher's weights and the update count."""
        self.teacher.load_state_dict(state["teacher"])
        self._update_count = state["updates"]


@HOOKS.register_module()
class RelabelHook(Hook):
    """A hook that regenerates the pseudo-labels every `interval_epochs`. Round 0 is `pool.first_round`.

    Each round is saved in `rounds_directory` and passed to `set_pseudo_labels`.
    """

    def __init__(
        self,
        interval_epochs: int,
        pool: UnlabelledPool,
        teacher: Detector,
        set_pseudo_labels: Callable[[PseudoLabelRound], None],
        batches: BatchStream,
        schedule: TrainingSchedule,
        rounds_directory: Path,
    ) -> None:
        self._interval_epochs, self._pool, self._teacher = interval_epochs, pool, teacher
        self._set_pseudo_labels = set_pseudo_labels
        self._batches, self._schedule, self._directory = batches, schedule, rounds_directory
        self.round_index = 0

    def after_train_iter(self, runner: Runner, batch_idx: int, data_batch: dict, outputs: dict) -> None:
        """Start a new round if the interval has elapsed and training is not complete."""
        round_index = (compute_epoch(self._batches.progress) - 1) // self._interval_epochs
        if round_index > self.round_index and self._batches.progress < 1:
            self.round_index = round_index
            pseudo_labels = self._relabel_pages()
            if is_main_process():
                epoch = 1 + round_index * self._interval_epochs
                save_round(self._directory, round_index, epoch, pseudo_labels, self._teacher.classes)
            runner.logger.info(f"Round {round_index}: relabelled {len(pseudo_labels)} pages")
            self._set_pseudo_labels(pseudo_labels)

    def state_dict(self) -> dict:
        """Return the index of the current round."""
        return {"round": self.round_index}

    def load_state_dict(self, state: dict) -> None:
        """Reload the round in `state`, and delete the files of later rounds."""
        self.round_index, pseudo_labels = state["round"], self._pool.first_round
        if self.round_index:
            pages = list(self._pool.first_round)
            pseudo_labels = load_round(self._directory, self.round_index, pages, self._teacher.classes)
        for later_index in range(self.round_index + 1, EPOCH_COUNT):
            get_round_path(self._directory, later_index).unlink(missing_ok=True)
        self._set_pseudo_labels(pseudo_labels)

    def _relabel_pages(self) -> PseudoLabelRound:
        """Relabel a random subset of the pool, split across the ranks, and gather the result on each."""
        assert self._pool.relabel is not None
        pages = list(self._pool.first_round)
        total_sample_count = self._schedule.steps * self._schedule.batch_size * get_world_size()
        round_sample_count = total_sample_count * self._interval_epochs / EPOCH_COUNT
        page_count = 1 + int(round_sample_count / _SAMPLES_PER_RELABELLED_PAGE)
        indices = np.random.default_rng(self.round_index).permutation(len(pages))[:page_count]
        predictions = {}
        for page in (pages[index] for index in indices[get_rank() :: get_world_size()]):
            with contextlib.suppress(PageError):  # `BatchStream` reports unreadable pages
                words = self._pool.words.get(page)
                predictions[page] = self._teacher.detect_regions(page, TEACHER_VIEW_COUNT, words)
        pseudo_labels: PseudoLabelRound = {}
        for rank_labels in all_gather_object(self._pool.relabel(list(predictions), predictions)):
            pseudo_labels |= rank_labels
        return {page: pseudo_labels[page] for page in pages if page in pseudo_labels}


def _list_float_tensors(model: nn.Module) -> list[torch.Tensor]:
    """List each shared tensor once. Buffers are included: averaged weights need averaged batch statistics."""
    return [tensor for tensor in (*model.parameters(), *model.buffers()) if tensor.is_floating_point()]
