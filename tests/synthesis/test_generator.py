import math
from random import Random

import cv2
import numpy as np
import pytest

from docengine.errors import UserError
from docengine.geometry.transform import Transform
from docengine.synthesis.canvas import Canvas, TextStyle
from docengine.synthesis.degradation import degrade_page
from docengine.synthesis.font_catalog import FontCatalog
from docengine.synthesis.generator import GENERATED_CLASSES, GENRES, generate_page, measure_regions
from docengine.synthesis.rendering import render_canvas
from docengine.synthesis.typesetter import Column, ParagraphFormat, Typesetter

PAGE_SIZE = (400, 560)


@pytest.mark.parametrize("genre", GENRES)
def test_pages_are_deterministic_and_regions_lie_on_the_page(system_fonts, genre):
    for seed in range(4):
        page = generate_page(seed, system_fonts, PAGE_SIZE, genre)
        assert page.pixels.shape == (560, 400, 3)
        assert len(page.regions) > 0
        assert (page.regions.boxes >= 0).all() and (page.regions.boxes <= PAGE_SIZE * 2).all()
    repeated = generate_page(seed, system_fonts, PAGE_SIZE, genre)
    assert np.array_equal(repeated.pixels, page.pixels)
    assert repeated.regions.texts.tolist() == page.regions.texts.tolist()


def test_every_class_and_genre_is_generated(system_fonts):
    pages = [generate_page(seed, system_fonts, (145, 205) if seed % 8 else (205, 145)) for seed in range(100)]
    assert {page.genre for page in pages} == set(GENRES)
    assert {GENERATED_CLASSES[label] for page in pages for label in page.regions.labels} == set(
        GENERATED_CLASSES
    )


@pytest.mark.parametrize(
    ("language", "writing_mode", "expected_direction"),
    [
        ("english", "left-to-right", (1, 0)),
        ("arabic", "right-to-left", (-1, 0)),
        ("hebrew", "right-to-left", (-1, 0)),
        ("cjk", "vertical", (0, 1)),
    ],
)
def test_regions_are_exact_and_ordered_in_each_writing_mode(
    system_fonts, language, writing_mode, expected_direction
):
    typesetter = Typesetter(Canvas((400, 400), writing_mode), Random(0), system_fonts, language)
    style = TextStyle(typesetter.sample_family("serif").regular, 12, 1.6)
    for column in Column(30, 30, 340, 370).split((1, 1), 40):
        typesetter.set_paragraph("text", style, column, 6, ParagraphFormat("justify"))
    regions = measure_regions(typesetter.canvas, Transform.from_scale(2, 2), (800, 800))
    first_center, second_center = (regions.boxes[:, :2] + regions.boxes[:, 2:]) / 2
    assert (second_center - first_center) @ expected_direction > 300
    assert [text.count("\n") for text in regions.texts] == [5, 5]
    foreground = (render_canvas(typesetter.canvas, 2)[..., 0] < 240).astype(np.uint8)
    for x0, y0, x1, y1 in regions.boxes.round().astype(int):
        window = foreground[y0 - 10 : y1 + 10, x0 - 10 : x1 + 10]
        assert cv2.boundingRect(window) == pytest.approx((10, 10, x1 - x0, y1 - y0), abs=2)
        window[:] = 0
    assert not foreground.any()


@pytest.mark.parametrize("medium", ["scan", "photocopy", "aged"])
def test_degradation_returns_the_transform_that_it_applies(medium):
    pixels = np.full((700, 500, 3), 255, np.uint8)
    pixels[490:510, 340:360] = 0
    for seed in range(5):
        degraded, transform = degrade_page(pixels, medium, np.random.default_rng(seed))
        x, y = transform.map_points(np.array([350, 500])).round().astype(int)
        window = cv2.blur(degraded[y - 25 : y + 25, x - 25 : x + 25, 0], (5, 5))
        rows, columns = np.nonzero(window < (int(window.min()) + int(window.max())) / 2)
        assert math.dist((rows.mean(), columns.mean()), (24.5, 24.5)) < 3


def test_missing_fonts_are_reported_with_their_packages(tmp_path):
    with pytest.raises(UserError, match="fonts-liberation2"):
        FontCatalog.from_directory(tmp_path)
