"""An infinite stream of augmented batches in MMDetection's format."""

import functools
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np
import torch
from cachetools import LRUCache, cached
from mmengine.dist import get_rank
from mmengine.structures import InstanceData
from torch.utils.data import IterableDataset

from docengine.detectors.config import DetectorConfig
from docengine.detectors.inference import build_batch
from docengine.detectors.words import extract_box_texts, get_texts
from docengine.errors import PageError, UserError
from docengine.geometry.polygons import get_polygons_or_boxes
from docengine.geometry.regions import Regions
from docengine.training.augmentation import (
    TrainingSample,
    apply_weak_augmentation,
    crop_random_tile,
    erase_ignored_regions,
    sample_strong_augmentation,
)
from docengine.training.examples import TrainingExample, compute_sampling_probabilities
from docengine.training.semi_supervised.options import SemiSupervisedOptions

SUPERVISED_BRANCH, PSEUDO_BRANCH, MIXED_BRANCH = "supervised", "pseudo", "mixed"
"""The branches of a training step. Each has its own batch and loss term."""

_VIEW_CACHE_BYTES = 1 << 30
_MAX_CONSECUTIVE_READ_FAILURES = 100


class _WeightedDataset(NamedTuple):
    examples: Sequence[TrainingExample]
    probabilities: np.ndarray
    """(N,) the sampling probability of each example."""


class BatchStream(IterableDataset):
    """Training batches seeded by `seed`, the step and the rank, so that a resumed run is reproducible."""

    def __init__(
        self, config: DetectorConfig, options: SemiSupervisedOptions, seed: int, supports_ignore_regions: bool
    ) -> None:
        self.metainfo = {"classes": config.classes}
        self.class_count = len(config.classes)
        self.step, self.progress = 0, 0.0
        """The current step and the completed fraction of the run. `TrainingScheduleHook` updates both."""
        self.unreadable_pages: dict[str, str] = {}
        """The error message of each skipped page, by page name."""
        self.uses_strong_views = options.strong_views
        self._config, self._options, self._seed = config, options, seed
        self._supports_ignore_regions = supports_ignore_regions
        self._datasets: dict[str, _WeightedDataset] = {}
        view_cache: LRUCache = LRUCache(_VIEW_CACHE_BYTES, getsizeof=lambda view: view.pixels.nbytes)
        self._render_view = cached(view_cache)(config.page_input.render_view)

    def set_examples(self, examples: Sequence[TrainingExample]) -> None:
        """Replace the examples. They form one branch with `options.mix_pages`, otherwise up to two."""
        if self._options.mix_pages:
            # In expectation, scaling a page's sampling probability is equivalent to weighting its loss.
            is_ground_truth = [example.is_ground_truth for example in examples]
            weights = np.where(is_ground_truth, 1, self._options.pseudo_weight)
            probabilities = compute_sampling_probabilities(examples, self.class_count) * weights
            self._datasets = {MIXED_BRANCH: _WeightedDataset(examples, probabilities / probabilities.sum())}
            return
        subsets = {
            SUPERVISED_BRANCH: [example for example in examples if example.is_ground_truth],
            PSEUDO_BRANCH: [example for example in examples if not example.is_ground_truth],
        }
        self._datasets = {
            branch: _WeightedDataset(subset, compute_sampling_probabilities(subset, self.class_count))
            for branch, subset in subsets.items()
            if subset
        }

    def __iter__(self) -> Iterator[dict]:
        while True:
            yield self.get_batch(self.step)

    def get_batch(self, step: int) -> dict:
        """Return `{"branches": {branch: batch}}`, the input of `SemiSupervisedLearner` at `step`."""
        rng = np.random.default_rng([self._seed, step, get_rank()])
        batch_size = max(1, self._config.batch_size // len(self._datasets))
        branches = {
            branch: self._sample_batch(dataset, batch_size, rng) for branch, dataset in self._datasets.items()
        }
        return {"branches": branches}

    def _sample_batch(self, dataset: _WeightedDataset, batch_size: int, rng: np.random.Generator) -> dict:
        samples = [self._sample_augmented_page(dataset, rng) for _ in range(batch_size)]
        words = [sample.words for sample in samples] if self._config.page_input.words else []
        batch = build_batch([sample.pixels for sample in samples], words)
        for data_sample, sample in zip(batch["data_samples"], samples, strict=True):
            regions, image_shape = sample.regions, data_sample.img_shape
            weights = regions.get_loss_weights()
            data_sample.gt_instances = self._build_instances(regions[weights > 0], image_shape)
            data_sample.ignored_instances = self._build_instances(regions[weights == 0], image_shape)
            data_sample.set_metainfo({"training_progress": self.progress})
        return batch

    def _sample_augmented_page(self, dataset: _WeightedDataset, rng: np.random.Generator) -> TrainingSample:
        get_sample = functools.partial(self._sample_page, dataset, rng)
        if self.uses_strong_views:
            sample = sample_strong_augmentation(get_sample, rng)
        else:
            sample = apply_weak_augmentation(get_sample(), rng)
        return sample if self._supports_ignore_regions else erase_ignored_regions(sample)

    def _sample_page(self, dataset: _WeightedDataset, rng: np.random.Generator) -> TrainingSample:
        for _ in range(_MAX_CONSECUTIVE_READ_FAILURES):
            example = dataset.examples[rng.choice(len(dataset.examples), p=dataset.probabilities)]
            try:
                view = self._render_view(example.page)
            except PageError as error:
                self.unreadable_pages[example.page.name] = str(error)
                continue
            regions = example.regions.apply_transform(view.from_page)
            words = example.words.apply_transform(view.from_page)
            texts = np.array(extract_box_texts(regions.boxes, words), dtype=object)
            regions = replace(regions, weights=example.loss_weights, texts=texts)
            return crop_random_tile(TrainingSample(view.pixels, regions, words), view, rng)
        page_name, reason = self.unreadable_pages.popitem()
        raise UserError(
            f"Reading a training page failed {_MAX_CONSECUTIVE_READ_FAILURES} times in a row "
            f"({page_name}: {reason}). Restore the page files."
        )

    def _build_instances(self, regions: Regions, image_shape: tuple[int, int]) -> InstanceData:
        instances = InstanceData(
            bboxes=torch.from_numpy(regions.boxes).float(),
            labels=torch.from_numpy(regions.labels),
            weights=torch.from_numpy(regions.get_loss_weights()).float(),
        )
        if self._options.consistency_weight:
            instances.texts = get_texts(regions)
        if self._config.with_masks:
            instances.masks = _build_bitmap_masks(regions, image_shape)
        elif self._config.outlines:
            instances.polygons = get_polygons_or_boxes(regions)
        return instances


def _build_bitmap_masks(regions: Regions, image_shape: tuple[int, int]) -> object:
    from mmdet.structures.mask import PolygonMasks  # importable only after `register_mmdet`

    polygons = [[np.array(ring) for ring in polygon] for polygon in get_polygons_or_boxes(regions)]
    return PolygonMasks(polygons, *image_shape).to_bitmap()
