"""What ageing, printing, photocopying and scanning do to a page. Images are (H, W, 3) uint8 RGB."""

from typing import Literal

import cv2
import numpy as np

from docengine.geometry.transform import Transform
from docengine.synthesis.images import create_noise

type Medium = Literal["digital", "scan", "photocopy", "aged"]


def degrade_page(
    pixels: np.ndarray, medium: Medium, rng: np.random.Generator
) -> tuple[np.ndarray, Transform]:
    """Return the page as it looks in `medium`, at the same size, and the map from `pixels` to it."""
    if medium == "digital":
        return pixels, Transform.from_scale(1, 1)
    pixels = _wear_ink(pixels, rng, strength=0.4 if medium == "scan" else 1)
    if medium != "photocopy":
        pixels = _apply_paper(pixels, rng, is_aged=medium == "aged")
    has_surround = rng.random() < (0.75 if medium == "aged" else 0.15)
    pixels, transform = _place_on_scanner(pixels, rng, has_surround)
    _add_specks(pixels, rng, int(rng.choice((0, 20, 300 if medium == "photocopy" else 60))))
    draw = rng.random()
    if medium == "photocopy" or draw < 0.25:
        grey = cv2.cvtColor(pixels, cv2.COLOR_RGB2GRAY)
        if medium == "photocopy" or draw < 0.08:
            grey = _binarize(grey, rng)
        pixels = cv2.cvtColor(grey, cv2.COLOR_GRAY2RGB)
    if rng.random() < 0.3:
        _, encoded = cv2.imencode(".jpg", pixels, [cv2.IMWRITE_JPEG_QUALITY, int(rng.integers(15, 70))])
        pixels = cv2.imdecode(encoded, cv2.IMREAD_COLOR)
    return pixels, transform


def _create_field(
    rng: np.random.Generator, shape: tuple[int, ...], mean: float, octaves: dict[float, float]
) -> np.ndarray:
    """Return (H, W) uint8 noise: `octaves` maps cell counts to amplitudes."""
    small = (shape[0] // 3, shape[1] // 3)
    field = sum(
        (amplitude * create_noise(rng, small, cells) for cells, amplitude in octaves.items()),
        np.float32(mean),
    )
    return cv2.resize(field.clip(0, 255).astype(np.uint8), (shape[1], shape[0]))


def _wear_ink(pixels: np.ndarray, rng: np.random.Generator, strength: float) -> np.ndarray:
    """Spread or starve the ink, and fade it unevenly."""
    pixels = cv2.GaussianBlur(pixels, (3, 3), rng.uniform(0.3, 0.6 + 0.5 * strength))
    gamma = np.exp(rng.uniform(-0.3, 1.1) * strength)
    ink = cv2.LUT(pixels, (255 - 255 * np.linspace(0, 1, 256) ** gamma).astype(np.uint8))
    fading = rng.uniform(0, 1) * strength
    density = _create_field(rng, pixels.shape, 255 - 60 * fading, {5: 25 * fading, 400: 40 * fading})
    return cv2.bitwise_not(cv2.multiply(ink, cv2.merge([density] * 3), scale=1 / 255))


def _apply_paper(pixels: np.ndarray, rng: np.random.Generator, is_aged: bool) -> np.ndarray:
    """Multiply by tinted, stained paper, through which the other side may show."""
    age = rng.uniform(0.2, 1) if is_aged else rng.uniform(0, 0.25)
    octaves: dict[float, float] = {
        3: 14 * age,
        14: 6 * age * rng.random(),
        60: 4 * age,
        450: 1 + 6 * age * rng.random(),
    }
    paper = _create_field(rng, pixels.shape, 250 - 15 * age, octaves)
    if rng.random() < 0.2 + 0.5 * age:
        reverse = cv2.blur(cv2.flip(cv2.bitwise_not(cv2.extractChannel(pixels, 1)), 1), (4, 4))
        reverse = np.roll(reverse, rng.integers(-25, 25, 2), (0, 1))
        paper = cv2.addWeighted(paper, 1, reverse, -rng.uniform(0.04, 0.1 + 0.25 * age), 0)
    if rng.random() < 0.5 * age:
        paper = cv2.subtract(paper, _create_field(rng, pixels.shape, -70, {rng.uniform(4, 30): 40}))
    if rng.random() < 0.2 + 0.5 * age:
        width = int(pixels.shape[1] * rng.uniform(0.02, 0.12))
        gutter = paper[:, :width] if rng.random() < 0.5 else paper[:, : -width - 1 : -1]
        gutter[:] = gutter * (1 - rng.uniform(0.2, 0.7) * np.linspace(1, 0, width) ** 2)
    tint = (1 - 0.25 * age * rng.random()) * (
        1 - age * rng.uniform(0.2, 1) * np.array([0, rng.uniform(0.06, 0.18), 0.36])
    )
    return cv2.multiply(
        pixels, cv2.merge([cv2.convertScaleAbs(paper, alpha=gain) for gain in tint]), scale=1 / 255
    )


def _place_on_scanner(
    pixels: np.ndarray, rng: np.random.Generator, has_surround: bool
) -> tuple[np.ndarray, Transform]:
    """Skew the page slightly. With a surround, shrink it onto a background beside its facing page."""
    height, width = pixels.shape[:2]
    scale = rng.uniform(0.8, 0.98) if has_surround else 1.0
    matrix = cv2.getRotationMatrix2D(
        (width / 2, height / 2), float(np.clip(rng.normal(0, 0.35), -1, 1)), scale
    )
    matrix[:, 2] += (1 - scale) / 2 * np.array([width, height]) * rng.uniform(-1, 1, 2)
    transform = Transform(np.vstack([matrix, [0, 0, 1]]))
    if not has_surround:
        return cv2.warpAffine(pixels, matrix, (width, height), borderMode=cv2.BORDER_REPLICATE), transform
    level = rng.choice((rng.uniform(0, 60), rng.uniform(0, 60), rng.uniform(90, 255)))
    scan = np.full_like(pixels, level)
    (x0, y0), (x1, y1) = transform.map_points(np.array([[0, 0], [width, height]])).astype(int).tolist()
    paper = np.median(pixels[::40, ::40], axis=(0, 1))
    if rng.random() < 0.5:  # the binding and the edges of the other leaves
        for offset in range(int(rng.integers(4, 24)), 0, -2):
            color = (paper * rng.uniform(0.45, 1)).tolist()
            cv2.rectangle(scan, (x0 - offset, y0 - offset // 3), (x1 + offset, y1 + offset // 3), color, 3)
    if rng.random() < 0.4:
        facing = slice(0, max(0, x0)) if rng.random() < 0.5 else slice(x1, width)
        scan[max(0, y0) : y1, facing] = paper * rng.uniform(0.75, 1)
    cv2.warpAffine(pixels, matrix, (width, height), scan, borderMode=cv2.BORDER_TRANSPARENT)
    return scan, transform


def _add_specks(pixels: np.ndarray, rng: np.random.Generator, count: int) -> None:
    height, width = pixels.shape[:2]
    for x, y, radius, level in (rng.random((count, 4)) * (width, height, 2.2, 130)).astype(int).tolist():
        cv2.circle(pixels, (x, y), radius, (level,) * 3, cv2.FILLED)
    if count and rng.random() < 0.25:  # a fold, or dirt on the scanner's glass
        x = int(rng.integers(width))
        cv2.line(
            pixels, (x, 0), (x + int(rng.integers(-6, 6)), int(height * rng.uniform(0.3, 1))), (110,) * 3
        )
    if count and rng.random() < 0.15:  # punched holes
        for fraction in (0.3, 0.7):
            cv2.circle(pixels, (width // 35, int(height * fraction)), width // 70, (20,) * 3, cv2.FILLED)


def _binarize(grey: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Threshold at a resolution as low as a fax's."""
    factor = rng.uniform(0.7, 1.2)
    resized = cv2.resize(grey, None, fx=factor, fy=factor)
    paper_level = float(np.quantile(grey[::16, ::16], 0.7))
    _, binary = cv2.threshold(resized, paper_level * rng.uniform(0.66, 0.84), 255, cv2.THRESH_BINARY)
    return cv2.resize(binary, grey.shape[::-1])
