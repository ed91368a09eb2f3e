"""Fingerprints that distinguish unchanged pre-annotations from corrected ones."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from docengine.files import compute_digest
from docengine.formats.label_file import has_area
from docengine.geometry.polygons import get_polygons_or_boxes
from docengine.geometry.regions import Regions
from docengine.geometry.rings import join_rings, split_rings


def round_to_pixels(regions: Regions) -> Regions:
    """Round coordinates to integers, which every format preserves, and drop regions left without area."""
    regions = replace(regions, boxes=regions.boxes.round())
    if regions.polygons is not None:
        regions = regions.with_polygons(
            [rings and split_rings(join_rings(rings).round()) for rings in regions.polygons]
        )
    return regions[has_area(regions)]


def compute_region_fingerprint(regions: Regions, classes: Sequence[str]) -> str:
    """Hash the set of (class name, x, y) vertices, so that the order of regions and rings has no effect."""
    vertices = {
        (classes[label], round(x), round(y))
        for label, polygon in zip(regions.labels, get_polygons_or_boxes(regions), strict=True)
        for ring in polygon
        for x, y in np.reshape(ring, (-1, 2)).tolist()
    }
    return compute_digest(sorted(vertices))[:8]
