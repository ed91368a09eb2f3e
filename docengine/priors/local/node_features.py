"""Intrinsic features of a node, from its connected components, its characters and its font."""

import re
from collections import Counter

import numpy as np

from docengine.geometry.boxes import compute_box_areas, compute_box_sizes
from docengine.ocr.line_splitting import LIST_MARKER
from docengine.priors.local.nodes import PageNodes, compute_weighted_quantile
from docengine.structures.text import Word

FeatureColumns = dict[str, np.ndarray]
"""One array per feature name, with one value per row. Insertion order determines the feature index."""

_NUMBERED_NAME = re.compile(r"[^\W\d]{3,}\.? ([A-Z]{1,3}[-.]?)?\d")
"""Matches caption prefixes such as "Table 3" and "Abb. A1"."""
_PLACEHOLDER_WORD = Word("a", (0, 0, 1, 1), 1)


def compute_node_features(nodes: PageNodes) -> FeatureColumns:
    """Return the (N,) intrinsic features of `nodes`.

    Sizes and stroke weights are relative to the body text, so that they generalise to other documents.
    """
    component_features, text_features = _compute_component_features(nodes), _compute_text_features(nodes)
    node_features = (
        component_features | text_features | _compute_font_features(nodes, text_features["characters"])
    )
    body_weights = compute_body_text_weights(nodes, node_features)
    for name in ("size", "stroke", "fill", "confidence", "pitch", "x_height"):
        node_features[name] = node_features[name] / max(
            compute_weighted_quantile(node_features[name], body_weights, 0.5), 1e-3
        )
    return node_features


def compute_body_text_weights(nodes: PageNodes, node_features: FeatureColumns) -> np.ndarray:
    """Return (N,) weights that are highest for full lines of body text."""
    return (
        node_features["characters"] * node_features["letters"] * node_features["confidence"] + 0.01
    ) * np.sqrt(compute_box_sizes(nodes.boxes)[:, 0])


def build_feature_matrix(columns: FeatureColumns) -> np.ndarray:
    """Stack `columns` into an (N, F) float32 matrix, in insertion order."""
    return np.column_stack(list(columns.values())).astype(np.float32)


def _compute_component_features(nodes: PageNodes) -> FeatureColumns:
    node_count, components, character_height = len(nodes.boxes), nodes.components, nodes.character_height
    width, height = compute_box_sizes(nodes.boxes).T
    component_width, component_height = compute_box_sizes(components.boxes).T
    pixels = np.bincount(nodes.assignments, components.pixel_counts, node_count)

    def compute_node_means(values: np.ndarray) -> np.ndarray:
        return np.bincount(nodes.assignments, values * components.pixel_counts, node_count) / np.maximum(
            pixels, 1
        )

    component_count = np.bincount(nodes.assignments, minlength=node_count)
    mean_height = compute_node_means(component_height)
    is_leftmost = components.boxes[:, 0] <= nodes.boxes[nodes.assignments, 0] + 1
    first_height = np.zeros(node_count)
    np.maximum.at(first_height, nodes.assignments[is_leftmost], component_height[is_leftmost])
    return {
        "width": width / character_height,
        "height": height / character_height,
        "aspect": width / np.maximum(height, 1),
        "density": pixels / np.maximum(width * height, 1),
        "component_count": component_count,
        "pitch": width / np.maximum(component_count, 1),
        "size": mean_height,
        "x_height": _compute_lower_quartiles(
            component_height, components.pixel_counts, nodes.assignments, node_count
        ),
        "height_deviation": compute_node_means(np.abs(component_height - mean_height[nodes.assignments]))
        / np.maximum(mean_height, 1),
        "component_aspect": compute_node_means(component_width / component_height),
        "component_pixel_fraction": compute_node_means(components.pixel_counts) / np.maximum(pixels, 1),
        "fill": compute_node_means(components.pixel_counts / compute_box_areas(components.boxes)),
        "stroke": compute_node_means(components.pixel_counts / (component_width + component_height)),
        "first_component_height": first_height / np.maximum(mean_height, 1),
    }


def _compute_lower_quartiles(
    values: np.ndarray, weights: np.ndarray, groups: np.ndarray, group_count: int
) -> np.ndarray:
    """Return the (group_count,) weighted lower quartiles of `values`. An empty group gets 0."""
    order = np.lexsort((values, groups))
    totals = np.bincount(groups, weights, group_count)
    indices = np.searchsorted(weights[order].cumsum(), totals.cumsum() - 0.75 * totals)
    return np.where(totals > 0, np.append(values[order], 0)[indices], 0)


def _compute_text_features(nodes: PageNodes) -> FeatureColumns:
    rows = [_compute_word_statistics(words) for words in nodes.words]
    node_features = {
        name: np.array([row.get(name, 0) for row in rows], float)
        for name in _compute_word_statistics([_PLACEHOLDER_WORD])
    }
    node_features["has_text"] = (node_features["characters"] > 0).astype(float)
    node_features["character_density"] = (
        node_features["characters"]
        * nodes.character_height
        / np.maximum(compute_box_sizes(nodes.boxes)[:, 0], 1)
    )
    return node_features


def _compute_word_statistics(words: list[Word]) -> dict[str, float]:
    if not words:
        return {}
    text = " ".join(word.text for word in words)
    length = len(text) - len(words) + 1
    letter_count = sum(map(str.isalpha, text))
    first, second = words[0], words[min(1, len(words) - 1)]
    height = max(second.box[3] - second.box[1], 1)
    return {
        "characters": length,
        "words": len(words),
        "confidence": sum(word.confidence for word in words) / len(words),
        "letters": letter_count / length,
        "digits": sum(map(str.isdigit, text)) / length,
        "capitals": sum(map(str.isupper, text)) / max(letter_count, 1),
        "capitalised": sum(word.text[0].isupper() for word in words) / len(words),
        "starts_upper": text[0].isupper(),
        "starts_lower": text[0].islower(),
        "starts_digit": text[0].isdigit(),
        "starts_symbol": not text[0].isalnum(),
        "starts_marker": bool(LIST_MARKER.fullmatch(first.text)),
        "starts_numbered_name": bool(_NUMBERED_NAME.match(text)),
        "starts_key": first.text.endswith(":"),
        "first_length": len(first.text),
        "first_width": (first.box[2] - first.box[0]) / height * 1.3,
        "first_gap": max(second.box[0] - first.box[2], 0) / height,
        "first_raised": (second.box[3] - first.box[3]) / height,
        "ends_stop": text[-1] in ".!?:。",
        "ends_open": text[-1] in "-,;/=⸗",
        "ends_digit": text[-1].isdigit(),
    }


def _compute_font_features(nodes: PageNodes, characters: np.ndarray) -> FeatureColumns:
    fonts = [line.font if line else None for line in nodes.lines]
    character_counts: Counter[str | None] = Counter()
    for font, length in zip(fonts, characters, strict=True):
        character_counts[font] += length
    node_features = {
        name: np.array([getattr(line, name, None) or 0 for line in nodes.lines], float)
        for name in ("bold", "italic", "font_size")
    }
    node_features["font_fraction"] = np.array(
        [character_counts[font] if font else 0 for font in fonts]
    ) / max(characters.sum(), 1)
    if node_features["font_size"].any():
        # The font size is exact, whereas component heights depend on the characters.
        node_features["size"] = node_features["x_height"] = node_features["font_size"]
    return node_features
