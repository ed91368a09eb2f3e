"""Analysis of the rules among a page's connected components: their slant, and the text that touches them."""

import cv2
import numpy as np

_MIN_RULE_LENGTH = 30
_MIN_RULE_ELONGATION = 10
_MAX_RULE_THICKNESS = 6
_MIN_RULE_PIXEL_FRACTION = 0.3
_MIN_PROTRUSION = 20
"""A rule extends this far beyond the text on it. The stroke that joins an Arabic or Hindi word does not."""
_MIN_CHARACTER_HEIGHT, _MAX_CHARACTER_HEIGHT = 5, 50


def measure_slants(labels: np.ndarray, stats: np.ndarray) -> np.ndarray:
    """Return `ConnectedComponents.slants` for OpenCV's (H, W) `labels` and (N, 5) foreground `stats`."""
    slants = np.zeros(len(stats), np.int8)
    lengths, breadths = stats[:, 2:4].max(axis=1), stats[:, 2:4].min(axis=1)
    thicknesses = stats[:, 4] / lengths
    is_thin = (lengths > _MIN_RULE_ELONGATION * thicknesses) & (breadths >= thicknesses + 1)
    for index in np.flatnonzero(is_thin & (lengths >= _MIN_RULE_LENGTH)).tolist():
        moments = cv2.moments(_crop_component(labels, stats, index), binaryImage=True)
        covariance = np.array([[moments["mu20"], moments["mu11"]], [moments["mu11"], moments["mu02"]]])
        # Across a straight stroke, the standard deviation is 0.29 times its thickness.
        if np.linalg.eigvalsh(covariance / stats[index, 4])[0] < (0.4 * thicknesses[index] + 0.5) ** 2:
            slants[index] = np.sign(moments["mu11"])
    return slants


def detach_characters(labels: np.ndarray, stats: np.ndarray) -> np.ndarray:
    """Return (N + M, 5) `stats`, in which the M characters that touch a rule or a frame follow the N others.

    `labels` is OpenCV's (H, W) label image, and `stats` is its (N, 5) statistics of the foreground.
    """
    remainders, characters = stats.copy(), []
    is_candidate = (stats[:, 2] >= _MIN_RULE_LENGTH + _MIN_PROTRUSION) & (stats[:, 3] > _MIN_CHARACTER_HEIGHT)
    for index in np.flatnonzero(is_candidate).tolist():
        if (parts := _split_component(_crop_component(labels, stats, index))) is not None:
            parts[:, :2] += stats[index, :2]
            remainders[index] = parts[0]
            characters.append(parts[1:])
    return np.concatenate([remainders, *characters])


def _crop_component(labels: np.ndarray, stats: np.ndarray, index: int) -> np.ndarray:
    x, y, width, height, _ = stats[index].tolist()
    return (labels[y : y + height, x : x + width] == index + 1).view(np.uint8)


def _open_mask(mask: np.ndarray, height: int, width: int) -> np.ndarray:
    """Return the pixels of `mask` that a rectangle of `height` by `width` (both odd) inside it can cover."""
    kernel = np.ones((height, width), np.uint8)
    return cv2.dilate(cv2.erode(mask, kernel, borderType=cv2.BORDER_CONSTANT, borderValue=0), kernel)


def _split_component(mask: np.ndarray) -> np.ndarray | None:
    """Return the (1 + M, 5) statistics of the rules in `mask` and its M characters, or None if M is 0."""
    rules = _open_mask(mask, 1, _MIN_RULE_LENGTH + 1)
    if not rules.any():
        return None
    rules |= _open_mask(mask, _MAX_CHARACTER_HEIGHT + 1, 1)
    pixel_count, rule_pixel_count = np.count_nonzero(mask), np.count_nonzero(rules)
    if not _MIN_RULE_PIXEL_FRACTION * pixel_count <= rule_pixel_count < pixel_count:
        return None
    # The dilation removes the ragged edges of a scanned rule.
    residue = mask & ~cv2.dilate(rules, np.ones((3, 3), np.uint8))
    # Most grids and frames leave too few consecutive rows for a character, and need no labelling.
    if not _open_mask(residue.max(axis=1, keepdims=True), _MIN_CHARACTER_HEIGHT, 1).any():
        return None
    solid = _open_mask(rules, _MAX_RULE_THICKNESS + 1, _MAX_RULE_THICKNESS + 1)
    if np.count_nonzero(solid) > rule_pixel_count / 2:
        return None
    _, labels, stats, _ = cv2.connectedComponentsWithStats(residue)
    is_character = (stats[:, 3] >= _MIN_CHARACTER_HEIGHT) & (stats[:, 3] <= _MAX_CHARACTER_HEIGHT)
    is_character &= stats[:, 2] > 1
    is_character[0] = False
    characters = stats[is_character]
    if not len(characters):
        return None
    text_width = (characters[:, 0] + characters[:, 2]).max() - characters[:, 0].min()
    if mask.shape[1] - text_width < _MIN_PROTRUSION and mask.shape[0] < _MAX_CHARACTER_HEIGHT:
        return None
    remainder = mask & ~is_character[labels]
    return np.vstack([[*cv2.boundingRect(remainder), np.count_nonzero(remainder)], characters])
