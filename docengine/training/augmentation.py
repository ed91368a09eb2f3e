"""Random augmentation of training pages. Boxes, polygons and words are transformed with the pixels."""

from collections.abc import Callable
from dataclasses import dataclass, replace

import cv2
import numpy as np

from docengine.detectors.views import PageView
from docengine.geometry.boxes import clip_boxes, compute_box_areas, compute_box_centers
from docengine.geometry.polygons import clip_polygons_to_boxes
from docengine.geometry.regions import Regions
from docengine.geometry.transform import Transform

_CUTMIX_PROBABILITY = 0.7
_MAX_CUTMIX_SHIFT = 0.1
"""The maximum vertical shift of the lower page, as a fraction of the image height."""
_LOG_SCALE_RANGE = (-0.2, 0.12)
_MIN_VISIBLE_FRACTION = 0.4
"""A region with a smaller fraction of its area inside the image gets a loss weight of 0."""


@dataclass(frozen=True)
class TrainingSample:
    """An image with its annotations, which are in the pixel coordinates of the image."""

    pixels: np.ndarray
    """(H, W, C) uint8."""
    regions: Regions
    """`weights` holds the loss weights, which are 0 for ignored regions."""
    words: Regions

    def replace_image(
        self, pixels: np.ndarray, map_annotations: Callable[[Regions], Regions]
    ) -> "TrainingSample":
        """Return a sample with `pixels`, and with `map_annotations` applied to the regions and the words."""
        return TrainingSample(pixels, map_annotations(self.regions), map_annotations(self.words))

    def append_annotations(self, other: "TrainingSample") -> "TrainingSample":
        """Return this sample plus the regions and words of `other`, which must share its image."""
        return TrainingSample(
            self.pixels, self.regions.concatenate(other.regions), self.words.concatenate(other.words)
        )


def crop_random_tile(sample: TrainingSample, view: PageView, rng: np.random.Generator) -> TrainingSample:
    """Crop `sample`, whose image is `view`, to one tile. A cut region keeps its visible part."""
    if len(tiles := view.list_tiles()) == 1:
        return sample
    x0, y0, x1, y1 = tiles[rng.integers(len(tiles))].box

    def crop_annotations(regions: Regions) -> Regions:
        shifted = regions.apply_transform(Transform.from_translation(-x0, -y0))
        boxes = clip_boxes(shifted.boxes, x1 - x0, y1 - y0)
        return clip_polygons_to_boxes(replace(shifted, boxes=boxes)[compute_box_areas(boxes) > 0])

    return sample.replace_image(sample.pixels[y0:y1, x0:x1], crop_annotations)


def apply_weak_augmentation(sample: TrainingSample, rng: np.random.Generator) -> TrainingSample:
    """Scale `sample` about its center by a random factor in [0.9, 1)."""
    return _zoom_sample(sample, np.full(2, rng.uniform(0.9, 1)), np.zeros(2))


def sample_strong_augmentation(
    get_sample: Callable[[], TrainingSample], rng: np.random.Generator
) -> TrainingSample:
    """Jitter a page from `get_sample`, and with `_CUTMIX_PROBABILITY` mix it with a second jittered page."""
    sample = apply_random_jitter(get_sample(), rng)
    if rng.random() < _CUTMIX_PROBABILITY:
        return apply_vertical_cutmix(sample, apply_random_jitter(get_sample(), rng), rng)
    return sample


def apply_random_jitter(sample: TrainingSample, rng: np.random.Generator) -> TrainingSample:
    """Apply a random anisotropic scale, translation and photometric jitter. The image keeps its size."""
    scale = np.exp(rng.uniform(*_LOG_SCALE_RANGE) + rng.uniform(-0.12, 0.12, 2))
    sample = _zoom_sample(sample, scale, rng.uniform(-0.06, 0.06, 2))
    return replace(sample, pixels=_apply_photometric_jitter(sample.pixels, rng))


def apply_vertical_cutmix(
    upper: TrainingSample, lower: TrainingSample, rng: np.random.Generator
) -> TrainingSample:
    """Stack the top of `upper` on the bottom of `lower`, cutting both between regions.

    Regions get new neighbours but keep their approximate y coordinate, which distinguishes a header from a
    footer. Returns `upper` if no two cut rows are within `_MAX_CUTMIX_SHIFT` of each other.
    """
    height, width = upper.pixels.shape[:2]
    resize = Transform.from_scale(width / lower.pixels.shape[1], height / lower.pixels.shape[0])
    lower = lower.replace_image(
        cv2.resize(lower.pixels, (width, height)), lambda regions: regions.apply_transform(resize)
    )
    gap = rng.uniform(0, 0.01) * height
    end_rows = _filter_cut_rows(upper.regions, upper.regions.boxes[:, 3] + gap)
    start_rows = _filter_cut_rows(lower.regions, lower.regions.boxes[:, 1])
    index_pairs = np.argwhere(np.abs(end_rows[:, None] - start_rows) < _MAX_CUTMIX_SHIFT * height)
    if not len(index_pairs):
        return upper
    end_index, start_index = rng.choice(index_pairs)
    end_row, start_row = end_rows[end_index], start_rows[start_index]
    shift = Transform(np.array([[1.0, 0, 0], [0, 1, end_row - start_row], [0, 0, 1]]))
    lower_rows = (np.arange(end_row, height) + start_row - end_row).clip(max=height - 1)
    pixels = np.concatenate([upper.pixels[:end_row], lower.pixels[lower_rows]])

    def crop_upper(regions: Regions) -> Regions:
        return regions[compute_box_centers(regions.boxes)[:, 1] < end_row]

    def crop_lower(regions: Regions) -> Regions:
        below_cut = regions[compute_box_centers(regions.boxes)[:, 1] > start_row]
        return _clip_to_image(below_cut.apply_transform(shift), width, height)

    return upper.replace_image(pixels, crop_upper).append_annotations(lower.replace_image(pixels, crop_lower))


def erase_ignored_regions(sample: TrainingSample) -> TrainingSample:
    """Fill the regions of loss weight 0 with the background color, and remove them from the annotations.

    A model without support for ignore regions would otherwise learn their content as background.
    """
    pixels, is_supervised = sample.pixels.copy(), sample.regions.get_loss_weights() > 0
    boxes = sample.regions.boxes.round().astype(int)
    for x0, y0, x1, y1 in boxes[~is_supervised]:
        pixels[y0:y1, x0:x1] = np.median(sample.pixels[::16, ::16], axis=(0, 1))
    for x0, y0, x1, y1 in boxes[is_supervised]:
        pixels[y0:y1, x0:x1] = sample.pixels[y0:y1, x0:x1]
    return replace(sample, pixels=pixels, regions=sample.regions[is_supervised])


def _zoom_sample(sample: TrainingSample, scale: np.ndarray, shift: np.ndarray) -> TrainingSample:
    view = PageView(sample.pixels, Transform.from_scale(1, 1)).zoom(tuple(scale), tuple(shift))
    height, width = view.pixels.shape[:2]
    return sample.replace_image(
        view.pixels, lambda regions: _clip_to_image(regions.apply_transform(view.from_page), width, height)
    )


def _filter_cut_rows(regions: Regions, rows: np.ndarray) -> np.ndarray:
    """Return the y coordinates in `rows` that intersect no region, rounded to integers."""
    intersects = (regions.boxes[:, 1] + 3 < rows[:, None]) & (rows[:, None] < regions.boxes[:, 3] - 3)
    return rows[~intersects.any(axis=1)].round().astype(int)


def _clip_to_image(regions: Regions, width: int, height: int) -> Regions:
    boxes = clip_boxes(regions.boxes, width, height)
    visible_areas = compute_box_areas(boxes)
    is_visible = visible_areas >= _MIN_VISIBLE_FRACTION * compute_box_areas(regions.boxes)
    return replace(regions, boxes=boxes, weights=regions.get_loss_weights() * is_visible)[visible_areas > 0]


def _apply_photometric_jitter(pixels: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Randomize the blur, black level, white level and gamma."""
    if rng.random() < 0.25:
        pixels = cv2.GaussianBlur(pixels, (3, 3), rng.uniform(0.4, 0.9))
    black, white = rng.uniform(0, 50), 255 - max(0, rng.uniform(-30, 30))
    lookup_table = black + (white - black) * np.linspace(0, 1, 256) ** np.exp(rng.uniform(-0.6, 0.6))
    return cv2.LUT(pixels, lookup_table.round().astype(np.uint8))
