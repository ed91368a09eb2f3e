"""Run a trained detector on pages with PyTorch."""

import warnings
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path

import cv2
import numpy as np
import torch
from mmdet.structures import DetDataSample
from torch import Tensor, nn

from docengine.detectors import compat
from docengine.detectors.checkpoint import read_detector_config, read_weights
from docengine.detectors.config import DetectorConfig
from docengine.detectors.device import get_device
from docengine.detectors.postprocessing import merge_tta_predictions, select_top_indices, transform_to_page
from docengine.detectors.tiling import detect_in_tiles
from docengine.detectors.views import PageView
from docengine.detectors.words import NO_WORDS, get_texts
from docengine.errors import UserError
from docengine.geometry.boxes import clip_boxes
from docengine.geometry.polygons import clip_polygons_to_boxes, mask_to_polygon
from docengine.geometry.regions import Regions
from docengine.geometry.transform import Polygon
from docengine.structures.page import Page

EMBEDDING_SIZE = 64


def build_batch(images: Sequence[np.ndarray], words: Sequence[Regions] = ()) -> dict:
    """Build the input of `train_step` and `test_step` from (H, W, C) `images` and `words` in their pixels."""
    shapes = [image.shape[:2] for image in images]
    return {
        "inputs": [torch.from_numpy(image).permute(2, 0, 1).contiguous() for image in images],
        "data_samples": [
            DetDataSample(
                metainfo={"img_shape": shape, "ori_shape": shape, "scale_factor": (1.0, 1.0)}
                | {"words": get_texts(page_words), "word_boxes": page_words.boxes}
            )
            for shape, page_words in zip(shapes, words or [NO_WORDS] * len(shapes), strict=True)
        ],
    }


def load_trained_model(model_directory: Path, config: DetectorConfig) -> nn.Module:
    """Build the model of `config`, and load the weights in `model_directory` into it."""
    model = config.build_model()
    try:
        with compat.suppress_output():
            model.load_state_dict(read_weights(model_directory)[0])
    except RuntimeError as error:
        raise UserError(
            f"The weights in {model_directory} do not match its config. Retrain the model."
        ) from error
    return model


class Detector:
    """A model in evaluation mode, with the preprocessing and postprocessing of its config."""

    def __init__(self, config: DetectorConfig, model: nn.Module) -> None:
        self.classes = config.classes
        self.reads_words = config.page_input.words
        self._page_input = config.page_input
        self._predicts_polygons = config.outlines
        head_classes = config.head_classes or config.classes
        self._head_labels = torch.tensor([self.classes.index(name) if name else -1 for name in head_classes])
        self._model = model.to(get_device()).eval()

    @classmethod
    def load(cls, model_directory: Path) -> "Detector":
        """Load the detector that `save_model` wrote to `model_directory`."""
        config = read_detector_config(model_directory)
        return cls(config, load_trained_model(model_directory, config))

    @torch.no_grad()
    def detect_regions(self, page: Page, view_count: int = 1, words: Regions | None = None) -> Regions:
        """Return the regions of `page` in the table frame, by descending score. May raise `PageError`.

        A `view_count` above 1 enables test-time augmentation, which adds variances and embeddings.
        `words`, in the table frame, are used if `reads_words` is true.
        """
        detect_tile = partial(self._detect_in_tile, page=page, view_count=view_count, words=words or NO_WORDS)
        return detect_in_tiles(self._page_input.render_view(page), page, detect_tile)

    def _detect_in_tile(self, base_view: PageView, page: Page, view_count: int, words: Regions) -> Regions:
        if page.magnification > 1:
            words = words[base_view.contains_boxes(words.boxes)]
        with warnings.catch_warnings(action="ignore"):
            regions, sample = self._detect_in_view(base_view, page, words)
            if view_count == 1:
                return clip_polygons_to_boxes(regions)
            # Scales stay below 1, since zooming in would crop regions at the page's edges.
            scales = np.linspace(0.97, 0.87, view_count - 1)
            views = [base_view.zoom(scale) for scale in zip(scales, scales[::-1], strict=True)]
            predictions = [regions, *(self._detect_in_view(view, page, words)[0] for view in views)]
            # Merge in the upright frame: on a skewed page, the boxes of adjacent lines have a high IoU.
            regions = merge_tta_predictions(
                [prediction.apply_transform(base_view.from_page) for prediction in predictions]
            )
            features = sample.get("features") or self._extract_features(base_view, words)
            regions = replace(regions, embeddings=_pool_embeddings(regions.boxes, *features))
            return clip_polygons_to_boxes(transform_to_page(regions, base_view, page))

    def _detect_in_view(self, view: PageView, page: Page, words: Regions) -> tuple[Regions, DetDataSample]:
        (sample,) = self._model.test_step(_build_view_batch(view, words))
        instances = sample.pred_instances.cpu()
        instances.labels = self._head_labels[instances.labels.long()]
        if (instances.labels < 0).any():
            instances = instances[instances.labels >= 0]
        regions = Regions.from_arrays(
            instances.bboxes.double().numpy(), instances.labels, instances.scores.clamp(0, 1)
        )
        top_indices = select_top_indices(regions, view, page)
        regions = regions[top_indices]
        if "polygons" in instances:
            regions = regions.with_polygons([instances.polygons[index] for index in top_indices])
        elif "masks" in instances and self._predicts_polygons:
            polygons = [_bitmap_to_polygon(instances.masks[index].numpy()) for index in top_indices]
            regions = regions.with_polygons(polygons)
        return transform_to_page(regions, view, page), sample

    def _extract_features(self, view: PageView, words: Regions) -> tuple[Tensor, int]:
        """Return the model's first (C, h, w) feature map, and the padded input height that it covers."""
        batch = self._model.data_preprocessor(_build_view_batch(view, words))
        images = batch["inputs"]
        extra_arguments = [batch["data_samples"]] if self.reads_words else []
        return self._model.extract_feat(images, *extra_arguments)[0][0], images.size(2)


def _build_view_batch(view: PageView, words: Regions) -> dict:
    return build_batch([view.pixels], [words.apply_transform(view.from_page)])


def _pool_embeddings(boxes: np.ndarray, features: Tensor, input_height: int) -> np.ndarray:
    """Return (N, `EMBEDDING_SIZE`) means of (C, h, w) `features` over (N, 4) `boxes` in input pixels."""
    features = features.float().cpu()
    cells = clip_boxes(boxes * features.size(1) / input_height, features.size(2) - 1, features.size(1) - 1)
    pooled = torch.zeros(len(boxes), len(features))
    for row, (x0, y0, x1, y1) in zip(pooled, cells, strict=True):
        row[:] = features[:, int(y0) : int(y1) + 1, int(x0) : int(x1) + 1].mean(dim=(1, 2))
    return nn.functional.adaptive_avg_pool1d(pooled[:, None], EMBEDDING_SIZE)[:, 0].numpy()


def _bitmap_to_polygon(bitmap: np.ndarray) -> Polygon | None:
    x, y, width, height = cv2.boundingRect(bitmap.astype(np.uint8))
    box = np.array([x, y, x + width, y + height], float)
    return mask_to_polygon(bitmap[y : y + height, x : x + width] - 0.5, box) if width else None
