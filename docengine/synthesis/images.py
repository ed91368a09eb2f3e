"""Procedural images that imitate photographs, engravings, paintings and ornaments.

Each function takes a width and a height in points, and returns (H, W, 3) uint8 RGB.
"""

import cv2
import numpy as np

_MAX_SIDE = 480


def create_noise(rng: np.random.Generator, shape: tuple[int, int], cell_count: float) -> np.ndarray:
    """Return smooth (H, W) float32 noise of about unit variance, with `cell_count` cells on the long side."""
    cells = np.maximum(2, np.array(shape) * cell_count / max(shape)).astype(int)
    return cv2.resize(rng.standard_normal(cells, np.float32), shape[::-1], interpolation=cv2.INTER_CUBIC)


def create_photograph(rng: np.random.Generator, width: float, height: float) -> np.ndarray:
    """Imitate a photograph by the dead-leaves model: occluding shapes with power-law sizes."""
    shape = _get_shape(width, height, 1.0)
    palette = rng.uniform(0, 255, (6, 1)) + rng.normal(0, rng.choice((0, 15, 30, 60)), (6, 3))
    pixels = np.empty((*shape, 3), np.uint8)
    pixels[:] = np.linspace(palette[0], palette[1], shape[0]).clip(20, 225)[:, None]
    count = int(rng.integers(15, 220))
    radii = np.sort(max(shape) * 0.012 / rng.uniform(0.03, 1, count))[::-1]
    centers = rng.normal(0.5, rng.uniform(0.15, 0.4), (count, 2)) * shape[::-1]
    colors = (palette[rng.integers(6, size=count)] + rng.normal(0, 25, (count, 1))).clip(0, 235)
    for radius, center, color in zip(radii, centers, colors.tolist(), strict=True):
        points = (center + rng.normal(0, radius, (8, 2)) * rng.uniform(0.3, 1.3, 2)).astype(np.int32)
        cv2.fillConvexPoly(pixels, cv2.convexHull(points), color)
    pixels = cv2.GaussianBlur(pixels, (0, 0), rng.uniform(0.4, 2))
    texture = create_noise(rng, shape, 6) * 18 + create_noise(rng, shape, rng.uniform(30, 200)) * rng.uniform(
        2, 16
    )
    return (pixels + texture[..., None]).clip(0, 245).astype(np.uint8)


def create_engraving(rng: np.random.Generator, width: float, height: float) -> np.ndarray:
    """Imitate a woodcut or an engraving: contours and curved hatching in black on white."""
    shape = _get_shape(width, height, 1.6)
    tone = cv2.resize(cv2.cvtColor(create_photograph(rng, width, height), cv2.COLOR_RGB2GRAY), shape[::-1])
    rows, columns = np.indices(shape, np.float32)
    angles = (tone // 48).astype(np.float32) * np.float32(rng.uniform(0.3, 1.5))
    phase = rows * np.cos(angles) + columns * np.sin(angles) + 8 * create_noise(rng, shape, 6)
    hatching = np.sin(phase * np.float32(rng.uniform(0.9, 2))) * 80 + rng.uniform(60, 150)
    is_ink = (tone < hatching) | (cv2.Canny(tone, 30, 70) > 0)
    grey = np.where(is_ink, 15, 255).astype(np.uint8)
    if rng.random() < 0.6:
        cv2.rectangle(grey, (0, 0), (shape[1] - 1, shape[0] - 1), 0, int(rng.integers(2, 7)))
    else:
        radius = np.hypot(2 * rows / shape[0] - 1, 2 * columns / shape[1] - 1)
        grey[radius + rng.choice((0, 0.08)) * create_noise(rng, shape, 12) > 1] = 255
    return cv2.cvtColor(grey, cv2.COLOR_GRAY2RGB)


def create_ornament(
    rng: np.random.Generator, width: float, height: float, color: tuple[int, int, int] = (10, 10, 10)
) -> np.ndarray:
    """Imitate a printer's ornament or pen flourishes: a mirrored, repeated tile of scrollwork."""
    shape = _get_shape(width, height, 2.0)
    tile_shape = (shape[0], max(4, min(shape[1] // 2, int(shape[0] * rng.uniform(0.4, 3)))))
    field = create_noise(rng, tile_shape, max(tile_shape) / rng.uniform(6, 16))
    tile = np.abs(np.sin(field * rng.uniform(1.5, 3))) < rng.uniform(0.35, 0.85)
    pair = np.hstack([tile, tile[:, ::-1]]).astype(np.uint8)
    mask = cv2.resize(np.tile(pair, max(1, round(shape[1] / pair.shape[1]))), shape[::-1]) > 0
    if rng.random() < 0.4:
        mask[:2] = mask[-2:] = mask[:, :2] = mask[:, -2:] = True
    return np.where(mask[..., None], color, 255).astype(np.uint8)


def create_miniature(rng: np.random.Generator, width: float, height: float) -> np.ndarray:
    """Imitate a painted miniature: outlined areas of a few pigments, inside a frame."""
    shape = _get_shape(width, height, 1.3)
    pigments = np.array(
        [(40, 60, 140), (175, 50, 40), (200, 160, 70), (70, 110, 70), (215, 170, 160), (235, 225, 200)]
    )
    pigments = (rng.permutation(pigments) + rng.normal(0, 18, (6, 3))).clip(0, 255).astype(np.uint8)
    field = create_noise(rng, shape, rng.uniform(3, 9)) + 0.3 * create_noise(rng, shape, 25)
    indices = (field * 1.5 + 3).clip(0, 5).astype(np.uint8)
    pixels = pigments[indices]
    pixels[cv2.Canny(indices * 50, 20, 40) > 0] = (50, 35, 25)
    pattern = create_ornament(rng, width, height)[..., 0]
    pixels[(cv2.resize(pattern, shape[::-1]) < 128) & (indices == 2)] = pigments[5]
    cv2.rectangle(
        pixels, (0, 0), (shape[1] - 1, shape[0] - 1), pigments[0].tolist(), max(2, min(shape) // 10)
    )
    return pixels


def _get_shape(width: float, height: float, pixels_per_point: float) -> tuple[int, int]:
    scale = min(pixels_per_point, _MAX_SIDE / max(width, height))
    return max(8, round(height * scale)), max(8, round(width * scale))
