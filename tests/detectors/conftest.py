"""Fixtures for the detector tests: one labelled page, and reduced configs."""

import cv2
import numpy as np
import pytest

from docengine.config.presets import resolve_config_path
from docengine.documents.loader import scan_file
from docengine.geometry.regions import Regions
from docengine.training.examples import TrainingExample

SMALL_DENSE_CONFIG = """
_base_ = {base!r}
page_input = dict(long_side=192)
pages_per_step = 1
model = dict(widths=(32, 32, 32, 32))
"""

SMALL_RTMDET_CONFIG = """
_base_ = 'mmdet::rtmdet/{base}'
model = dict(
    backbone=dict(widen_factor=0.125, init_cfg=None),
    neck=dict(in_channels=[32, 64, 128], out_channels=16),
    bbox_head=dict(in_channels=16, feat_channels=16),
    test_cfg=dict(nms_pre=50, score_thr=0.0, max_per_img=20),
)
test_pipeline = [dict(type='Resize', scale=(128, 128), keep_ratio=True)]
"""


@pytest.fixture(scope="session")
def classes():
    return ["text", "picture"]


@pytest.fixture(scope="session")
def example(tmp_path_factory):
    """A page with two paragraphs and a picture."""
    pixels = np.full((400, 300), 255, np.uint8)
    for y in [*range(50, 130, 16), *range(290, 360, 16)]:
        cv2.putText(pixels, "lorem ipsum dolor sit amet est", (40, y), cv2.FONT_HERSHEY_SIMPLEX, 0.45, 0)
    pixels[160:250, 90:210] = 60
    path = tmp_path_factory.mktemp("pages") / "page.png"
    cv2.imwrite(str(path), pixels)
    boxes = [[40, 40, 250, 118], [90, 160, 210, 250], [40, 280, 250, 358]]
    regions = Regions.from_arrays(boxes, [0, 1, 0], polygons=[None, [[90, 160, 210, 160, 210, 250]], None])
    return TrainingExample(next(iter(scan_file(path, path.name))), regions)


@pytest.fixture(scope="session")
def write_config(tmp_path_factory):
    """A function that writes a config's source to a new file, and returns its path."""

    def write_file(text):
        path = tmp_path_factory.mktemp("config") / "detector.py"
        path.write_text(text)
        return str(path)

    return write_file


@pytest.fixture(scope="session")
def small_dense(write_config):
    """The path of a reduced dense config."""
    return write_config(SMALL_DENSE_CONFIG.format(base=str(resolve_config_path("dense"))))


@pytest.fixture(scope="session")
def small_rtmdet(write_config):
    """A function that writes a reduced copy of an MMDetection RTMDet config, and returns its path."""

    def write_file(base="rtmdet_tiny_8xb32-300e_coco.py", extra_source=""):
        return write_config(SMALL_RTMDET_CONFIG.format(base=base) + extra_source)

    return write_file
