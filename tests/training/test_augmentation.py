from dataclasses import replace

import cv2
import numpy as np
import pytest

from docengine.detectors.views import PageInput
from docengine.geometry.regions import Regions
from docengine.training.augmentation import (
    TrainingSample,
    apply_weak_augmentation,
    erase_ignored_regions,
    sample_strong_augmentation,
)


def create_random_sample(rng):
    """Return a sample whose regions are a column of dark triangles."""
    width = 32 * int(rng.integers(6, 10))
    pixels = np.full((384, width, 2), 255, np.uint8)
    boxes, polygons = [], []
    for top in range(60, 300, 60):
        x0, y0, x1, y1 = np.add([50, top, 130, top + 35], rng.integers(0, 10, 4)).tolist()
        cv2.fillPoly(pixels, [np.array([[x0, y0], [x1, y0], [x1, y1]])], (0, 0))
        boxes.append([x0, y0, x1, y1])
        polygons.append([[x0, y0, x1, y0, x1, y1]])
    regions = Regions.from_arrays(boxes, [0] * 4, polygons=polygons)
    regions = replace(regions, weights=rng.uniform(0.1, 1, 4))
    regions = replace(regions, texts=rng.integers(1 << 40, size=4).astype(str).astype(object))
    return TrainingSample(pixels, regions, words=replace(regions, polygons=None))


@pytest.mark.parametrize("seed", range(20))
@pytest.mark.parametrize("is_strong", [False, True])
def test_annotations_are_transformed_with_the_pixels(seed, is_strong):
    rng = np.random.default_rng(seed)
    sample = (
        sample_strong_augmentation(lambda: create_random_sample(rng), rng)
        if is_strong
        else apply_weak_augmentation(create_random_sample(rng), rng)
    )
    pixels, regions = sample.pixels, sample.regions
    assert list(sample.words.texts) == list(regions.texts) and np.allclose(sample.words.boxes, regions.boxes)
    polygon_mask = np.zeros(pixels.shape[:2], np.uint8)
    for box, (ring,) in zip(regions.boxes, regions.polygons, strict=True):
        corners = np.reshape(ring, (-1, 2))
        assert np.allclose(box, [*corners.min(axis=0), *corners.max(axis=0)])
        cv2.fillPoly(polygon_mask, [corners.round().astype(np.int32)], 1)
    dark_mask = pixels[..., 0] < 128
    assert (dark_mask & polygon_mask).sum() > 0.88 * (dark_mask | polygon_mask).sum()


def test_erasing_an_ignored_region_preserves_an_overlapping_supervised_region():
    pixels = np.full((200, 200, 3), 240, np.uint8)
    pixels[20:80, 20:60] = 0
    regions = Regions.from_arrays([[20, 20, 60, 40], [20, 30, 60, 80]], [0, 0])
    regions = replace(regions, weights=np.array([1.0, 0.0]))
    sample = erase_ignored_regions(TrainingSample(pixels, regions, Regions.empty()))
    assert len(sample.regions) == 1
    assert (sample.pixels[20:40, 20:60] == 0).all() and (sample.pixels[40:] == 240).all()


@pytest.mark.parametrize(("channels", "channel_count"), [("bgr", 3), ("grey+ink", 2)])
def test_view_transform_maps_page_coordinates_to_pixels(example, channels, channel_count):
    view = PageInput(320, 0.7, channels).render_view(example.page).zoom((0.9, 1.1), (0.05, 0))
    assert view.pixels.shape == (320, 160, channel_count)
    x0, y0, x1, y1 = view.from_page.map_boxes(example.regions.boxes)[1].round().astype(int)
    assert view.pixels[y0 + 1 : y1 - 1, x0 + 1 : x1 - 1].max() < 100
    assert view.pixels[y0:y1, [x0 - 2, x1 + 1]].min() > 200
