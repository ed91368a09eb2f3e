"""Batches of generated pages with their dense targets, each determined by its index. Needs no torch."""

from dataclasses import replace
from functools import cache
from pathlib import Path
from random import Random

import cv2
import numpy as np

from docengine.detectors.models.dense.maps import CELL_SIZE
from docengine.detectors.models.dense.targets import DenseTargets, build_dense_targets, collate_targets
from docengine.geometry.boxes import compute_box_sizes, to_box_array
from docengine.geometry.regions import Regions
from docengine.geometry.transform import Transform
from docengine.synthesis.font_catalog import FontCatalog
from docengine.synthesis.generator import GENERATED_CLASSES, GeneratedPage, generate_page

BASE_CLASSES = (*GENERATED_CLASSES, "text-block", "text-line")
"""`text-block`, a run of paragraphs, and `text-line` prepare the model for other labelling conventions."""
_NON_ZERO_LAYERS = {
    "drop-capital": 1,
    "stamp": 1,
    "table-cell": 1,
    "separator": 1,
    "text-block": 2,
    "text-line": 3,
}
BASE_CLASS_LAYERS = tuple(_NON_ZERO_LAYERS.get(name, 0) for name in BASE_CLASSES)
SQUEEZE = 0.75
"""The factor by which a page's width is reduced."""
PAGES_PER_BATCH = 8

_INPUT_SHAPES = {(1024, 576): 46, (768, 448): 22, (1280, 704): 14, (736, 768): 11, (1024, 416): 7}
"""The weight of each (height, width), so that the model works at several resolutions."""
_CORE_LOSS_WEIGHTS = (1.0, 0.35, 0.3, 0.2)
_CELL_LOSS_WEIGHTS = (1.0, 0.3, 0.2, 0.1)
_MAX_CELLS_PER_LAYER = (3000, 1000, 600, 600)
_TYPICAL_REGION_COUNT = 12
_BLOCK_LABELS = [BASE_CLASSES.index(name) for name in ("text", "list-item")]


def generate_batch(index: int, font_directory: Path) -> dict[str, np.ndarray]:
    """Return `PAGES_PER_BATCH` pages of one shape: (B, H, W, 3) uint8 BGR `images`, and `collate_targets`."""
    rng = Random(f"batch {index}")
    height, width = rng.choices(list(_INPUT_SHAPES), list(_INPUT_SHAPES.values()))[0]
    images, targets = [], []
    for seed in range(index * PAGES_PER_BATCH, (index + 1) * PAGES_PER_BATCH):
        scale = rng.uniform(1150, 1500) / max(height, width / SQUEEZE)
        size = round(width / SQUEEZE * scale * rng.uniform(0.88, 1.12)), round(height * scale)
        genre_name = "receipt" if height > 2.2 * width and rng.random() < 0.3 else None
        page = generate_page(seed, _load_fonts(font_directory), size, genre_name)
        image = cv2.resize(page.pixels, (width, height), interpolation=cv2.INTER_AREA)
        images.append(cv2.cvtColor(image, cv2.COLOR_RGB2BGR))
        regions = _add_derived_regions(page).apply_transform(
            Transform.from_scale(width / size[0], height / size[1])
        )
        grid_shape = (height // CELL_SIZE[1], width // CELL_SIZE[0])
        layers = np.array(BASE_CLASS_LAYERS)[regions.labels]
        targets += [
            _build_layer_targets(regions[layers == layer], layer, grid_shape, np.random.default_rng(seed))
            for layer in range(len(_CORE_LOSS_WEIGHTS))
        ]
    return collate_targets(targets) | {"images": np.stack(images)}


@cache
def _load_fonts(font_directory: Path) -> FontCatalog:
    return FontCatalog.from_directory(font_directory)


def _add_derived_regions(page: GeneratedPage) -> Regions:
    regions = page.regions
    for name, boxes in (("text-block", _merge_paragraphs(page)), ("text-line", page.line_boxes)):
        boxes = boxes[(compute_box_sizes(boxes) > 0).all(axis=1)]
        regions = regions.concatenate(Regions.from_arrays(boxes, [BASE_CLASSES.index(name)] * len(boxes)))
    return regions


def _merge_paragraphs(page: GeneratedPage) -> np.ndarray:
    """Return the (N, 4) boxes of the runs of consecutive paragraphs in one column."""
    regions = page.regions[np.array(BASE_CLASS_LAYERS)[page.regions.labels] == 0]
    if not len(page.line_boxes):
        return to_box_array([])
    max_gap = 2 * np.median(compute_box_sizes(page.line_boxes).min(axis=1))
    blocks: list[np.ndarray] = []
    is_block_open = False
    for box, label in zip(regions.boxes, regions.labels, strict=True):
        if label not in _BLOCK_LABELS:
            # In a manuscript a rubric is part of its column.
            is_block_open &= page.genre == "manuscript" and BASE_CLASSES[label] == "section-header"
            continue
        gaps = (
            np.maximum(box[:2], blocks[-1][:2]) - np.minimum(box[2:], blocks[-1][2:])
            if is_block_open
            else None
        )
        if gaps is not None and gaps[0] < 0 and gaps[1] < max_gap * (2 if page.genre == "manuscript" else 1):
            blocks[-1] = np.concatenate(
                [np.minimum(box[:2], blocks[-1][:2]), np.maximum(box[2:], blocks[-1][2:])]
            )
        else:
            blocks.append(box)
        is_block_open = True
    return to_box_array(blocks)


def _build_layer_targets(
    regions: Regions, layer: int, grid_shape: tuple[int, int], rng: np.random.Generator
) -> DenseTargets:
    """Build compact targets, weighted so that a page with hundreds of regions does not dominate its batch."""
    targets = build_dense_targets(regions, to_box_array([]), grid_shape)
    cell_count = len(targets.cell_indices)
    sample = rng.permutation(cell_count)[: _MAX_CELLS_PER_LAYER[layer]]
    density_factor = min(1.0, _TYPICAL_REGION_COUNT / max(1, len(regions))) ** 0.6
    cell_factor = _CELL_LOSS_WEIGHTS[layer] * density_factor * cell_count / max(1, len(sample))
    return replace(
        targets,
        core=targets.core.astype(np.uint8),
        core_weights=(targets.core_weights * (_CORE_LOSS_WEIGHTS[layer] * density_factor**0.5)).astype(
            np.float16
        ),
        cell_indices=targets.cell_indices[sample],
        edges=targets.edges[sample],
        labels=targets.labels[sample],
        label_weights=targets.label_weights[sample],
        cell_weights=targets.cell_weights[sample] * np.float32(cell_factor),
    )
