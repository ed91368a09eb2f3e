"""The curriculum, which selects the kinds of pseudo-label that are supervised in each epoch."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np
from mmengine.hooks import Hook
from mmengine.registry import HOOKS
from mmengine.runner import Runner

from docengine.detectors.words import NO_WORDS
from docengine.fusion.formulas import LABEL_SMOOTHING
from docengine.geometry.regions import Regions
from docengine.structures.page import Page
from docengine.training.dataset import BatchStream
from docengine.training.examples import TrainingExample, find_rare_classes
from docengine.training.semi_supervised.candidates import (
    FUSED,
    PRIOR,
    TEACHER,
    PseudoLabelCandidates,
    PseudoLabelRound,
)
from docengine.training.semi_supervised.options import EPOCH_COUNT, SemiSupervisedOptions, compute_epoch

_FUSED_START_EPOCH, _PRIOR_START_EPOCH = 3, 6


def compute_curriculum_weights(
    candidates: PseudoLabelCandidates, epoch: int, is_rare_class: np.ndarray
) -> np.ndarray:
    """Return the (N,) loss weights of `candidates` in `epoch`.

    Epochs 1 and 2 use the confident teacher labels, and later epochs the fused labels. From epoch 6,
    prior-only regions of the classes in the (class_count,) mask `is_rare_class` are added as soft labels.
    """
    is_supervised = candidates.kinds == (TEACHER if epoch < _FUSED_START_EPOCH else FUSED)
    is_rare_prior = (candidates.kinds == PRIOR) & is_rare_class[candidates.regions.labels]
    is_soft = is_rare_prior & (epoch >= _PRIOR_START_EPOCH)
    return np.select([is_supervised, is_soft], [candidates.weights, 1 - LABEL_SMOOTHING], 0.0)


@HOOKS.register_module()
class CurriculumHook(Hook):
    """A hook that updates the examples of `batches` when the epoch or the pseudo-labels change."""

    def __init__(
        self,
        options: SemiSupervisedOptions,
        labelled_examples: Sequence[TrainingExample],
        words: Mapping[Page, Regions],
        batches: BatchStream,
    ) -> None:
        self._options, self._words, self._batches = options, words, batches
        self._labelled_examples = labelled_examples
        self._pseudo_labels: PseudoLabelRound = {}
        self._is_rare_class: np.ndarray | None = None
        self._epoch = 1

    def set_pseudo_labels(self, pseudo_labels: PseudoLabelRound) -> None:
        """Train on `pseudo_labels` from the next step. The first call also determines the rare classes."""
        self._pseudo_labels = pseudo_labels
        if self._is_rare_class is None:
            accepted_examples = [
                TrainingExample(page, candidates.regions, candidates.weights * (candidates.kinds != TEACHER))
                for page, candidates in pseudo_labels.items()
            ]
            examples = [*self._labelled_examples, *accepted_examples]
            self._is_rare_class = find_rare_classes(examples, self._batches.class_count)
        self._update_examples()

    def after_train_iter(self, runner: Runner, batch_idx: int, data_batch: dict, outputs: dict) -> None:
        """Update the examples if the curriculum is enabled and a new epoch has started."""
        if self._options.curriculum and compute_epoch(self._batches.progress) != self._epoch:
            self._update_examples()

    def state_dict(self) -> dict:
        """Return an empty state, because the phase is a function of the training progress."""
        return {}

    def load_state_dict(self, state: dict) -> None:
        """Update the examples for the restored training progress."""
        self._update_examples()

    def _update_examples(self) -> None:
        self._epoch = compute_epoch(self._batches.progress)
        # Without labelled examples, a phase can be empty. The first later phase with examples replaces it.
        for epoch in range(self._epoch, EPOCH_COUNT + 1):
            pseudo_examples = (
                self._build_example(page, candidates, epoch)
                for page, candidates in self._pseudo_labels.items()
            )
            supervised_examples = [example for example in pseudo_examples if example.loss_weights.any()]
            if examples := [*self._labelled_examples, *supervised_examples]:
                self._batches.set_examples(examples)
                return

    def _build_example(self, page: Page, candidates: PseudoLabelCandidates, epoch: int) -> TrainingExample:
        weights = candidates.weights
        if self._options.curriculum and self._is_rare_class is not None:
            weights = compute_curriculum_weights(candidates, epoch, self._is_rare_class)
        weights = weights if self._options.soft_labels else np.ceil(weights)
        example = candidates.to_example(page, weights, self._options.ignore_uncertain)
        return replace(example, words=self._words.get(page, NO_WORDS))
