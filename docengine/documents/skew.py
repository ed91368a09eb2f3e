"""Estimate the skew and direction of text lines from image statistics, without OCR."""

import math
from dataclasses import dataclass
from typing import NamedTuple

import cv2
import numpy as np

from docengine.geometry.boxes import compute_box_centers, compute_box_sizes

_MAX_SKEW_DEGREES = 15
_STRIP_WIDTH = 28
"""The width of the vertical strips whose row profiles are correlated, in pixels of the working frame."""
_MAX_STRIP_OFFSET = 7
"""Each strip is correlated with this many to its right. A more distant strip may be in another column."""
_NOISE_LEVEL = 12
"""Smaller intensity differences are background noise."""
_MIN_SPREAD_SKEW_DIFFERENCE = 2.0
"""In degrees. Tesseract reads facing pages with a smaller difference as well as two columns."""
_GUTTER_RANGE = (0.38, 0.62)
"""As fractions of the width."""
_CANDIDATE_SLOPES = np.tan(
    np.radians(np.linspace(-_MAX_SKEW_DEGREES, _MAX_SKEW_DEGREES, 20 * _MAX_SKEW_DEGREES + 1))
)
_MAX_LAG = math.ceil(_STRIP_WIDTH * _MAX_STRIP_OFFSET * _CANDIDATE_SLOPES[-1])


@dataclass(frozen=True)
class SkewEstimate:
    """Statistics of the text lines that are horizontal to within `_MAX_SKEW_DEGREES`."""

    skew_degrees: float
    """Clockwise."""
    strength: float
    """A score that increases with the amount of text in such lines."""
    coherence: float
    """The fraction of the image's detail that belongs to such lines, from 0 to 1."""
    gradients: np.ndarray
    """(strips, H - 1) the change in stroke density from row to row, after deskewing."""

    @property
    def has_lines(self) -> bool:
        """Whether there are text lines. A photograph, a map or a few words have none."""
        return self.strength > 500 and self.coherence > 0.18

    def compute_edge_asymmetry(self) -> float:
        """Return a score from -1 to 1, positive if lines have sharper bottom edges, as at a baseline."""
        gradients = cv2.blur(self.gradients, (1, 5))
        cubes = gradients * gradients * gradients
        return float(-cubes.sum() / max(np.abs(cubes).sum(), 1))

    def compute_margin_fraction(self, margin: float) -> float:
        """Return the larger fraction of the text in the top or bottom `margin` (a fraction of the height)."""
        row_energy = np.square(cv2.blur(self.gradients, (1, 3))).sum(axis=0)
        row_count = round(margin * len(row_energy))
        return float(max(row_energy[:row_count].sum(), row_energy[-row_count:].sum()) / row_energy.sum())

    def find_densest_window(self, width: float, height: float) -> tuple[int, int]:
        """Return the (x, y) center of the `width` by `height` window with the most text, in image pixels."""
        magnitudes = np.abs(cv2.blur(self.gradients, (1, 3)))
        kernel_size = round(height), round(width / _STRIP_WIDTH)
        density = cv2.blur(magnitudes, kernel_size, borderType=cv2.BORDER_CONSTANT)
        strip_index, row = np.unravel_index(density.argmax(), density.shape)
        return int((strip_index + 0.5) * _STRIP_WIDTH), int(row)


def estimate_skew(grey: np.ndarray) -> SkewEstimate:
    """Estimate the skew of an (H, W) uint8 image in the working frame.

    Vertical strokes are counted per row in narrow strips, and the skew is the slope at which the strips'
    profiles correlate best. Rules, borders and book edges have no effect: they have no vertical strokes,
    or the same number in every row.
    """
    strip_count = (grey.shape[1] - 1) // _STRIP_WIDTH
    if strip_count <= _MAX_STRIP_OFFSET or len(grey) <= _MAX_LAG:
        return SkewEstimate(0, 0, 0, np.zeros((1, 1), np.float32))
    width = strip_count * _STRIP_WIDTH
    strokes = cv2.subtract(cv2.absdiff(grey[:, 1 : width + 1], grey[:, :width]), _NOISE_LEVEL)
    profiles = cv2.reduce(strokes.reshape(-1, _STRIP_WIDTH), 1, cv2.REDUCE_SUM, dtype=cv2.CV_32F)
    gradients = np.diff(cv2.GaussianBlur(cv2.transpose(profiles.reshape(-1, strip_count)), (7, 1), 1.1))

    fft_size = cv2.getOptimalDFTSize(gradients.shape[1] + _MAX_LAG)
    spectra, offsets = np.fft.rfft(gradients, fft_size), range(1, _MAX_STRIP_OFFSET + 1)
    cross_spectra = [(spectra[:-offset].conj() * spectra[offset:]).sum(axis=0) for offset in offsets]
    correlations = np.fft.irfft(cross_spectra, fft_size)
    lags = np.arange(-_MAX_LAG, _MAX_LAG + 1)
    slope_scores = np.mean(
        [
            np.interp(_CANDIDATE_SLOPES * _STRIP_WIDTH * offset, lags, correlations[offset - 1, lags])
            for offset in offsets
        ],
        axis=0,
    )
    if (peak := slope_scores.max()) <= 0:
        return SkewEstimate(0, 0, 0, gradients)
    slope = np.average(_CANDIDATE_SLOPES, weights=np.maximum(slope_scores - 0.9 * peak, 0))
    shear = np.array([[1, -slope * _STRIP_WIDTH, slope * _STRIP_WIDTH * strip_count / 2], [0, 1, 0]])
    return SkewEstimate(
        skew_degrees=math.degrees(math.atan(slope)),
        strength=math.sqrt(peak),
        coherence=float(peak / np.square(gradients).sum()),
        gradients=cv2.warpAffine(gradients, shear, gradients.shape[::-1]),
    )


class FacingPages(NamedTuple):
    """The two pages of a spread whose skews differ."""

    gutter: int
    """The x coordinate between them, in image pixels."""
    skew_degrees: tuple[float, float]
    """Of the left and the right page, clockwise."""


def find_facing_pages(grey: np.ndarray) -> FacingPages | None:
    """Find facing pages with different skews in an upright (H, W) uint8 image in the working frame."""
    height, width = grey.shape
    if not 1 < width / height < 2.5:
        return None
    profile = np.convolve(compute_stroke_profile(grey.T), np.ones(_STRIP_WIDTH) / _STRIP_WIDTH, "same")
    start, end = (round(fraction * width) for fraction in _GUTTER_RANGE)
    text_level = np.quantile(profile, 0.75)
    if profile[start:end].min() >= 0.25 * text_level:
        return None
    # Of equally empty columns, the most central one is chosen.
    distances = np.abs(np.arange(start, end) / width - 0.5)
    gutter = start + int((profile[start:end] / text_level + 0.1 * distances).argmin())
    left, right = estimate_skew(grey[:, :gutter]), estimate_skew(grey[:, gutter:])
    if (
        left.has_lines
        and right.has_lines
        and abs(left.skew_degrees - right.skew_degrees) >= _MIN_SPREAD_SKEW_DIFFERENCE
    ):
        return FacingPages(gutter, (left.skew_degrees, right.skew_degrees))
    return None


def compute_stroke_profile(grey: np.ndarray) -> np.ndarray:
    """Return the (H,) total contrast of the strokes that cross each row of an (H, W) uint8 image."""
    differences = np.abs(np.diff(grey.astype(np.int16), axis=1))
    return np.maximum(differences - _NOISE_LEVEL, 0).sum(axis=1)


def compute_baseline_alignment(character_boxes: np.ndarray, skew_degrees: float) -> float:
    """Return a score from -1 to 1, positive if adjacent characters align better at the bottom than the top.

    `character_boxes` is (N, 4), in the working frame.
    """
    if not len(character_boxes):
        return 0.0
    heights = compute_box_sizes(character_boxes)[:, 1]
    boxes = character_boxes[heights >= 0.6 * np.median(heights)]
    x = compute_box_centers(boxes)[:, 0]
    pair_counts = []
    for y in boxes[:, 1], boxes[:, 3]:
        rows = np.round(y - x * math.tan(math.radians(skew_degrees))).astype(int)
        counts = np.bincount((x // (4 * _STRIP_WIDTH)).astype(int) * (np.ptp(rows) + 3) + rows - rows.min())
        pair_counts.append(counts @ counts - len(x) + counts[1:] @ counts[:-1])
    top_pairs, bottom_pairs = pair_counts
    # The constant keeps a few coincidental pairs from giving a high score.
    return float((bottom_pairs - top_pairs) / (bottom_pairs + top_pairs + 50))
