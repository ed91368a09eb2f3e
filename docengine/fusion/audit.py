"""Conversion of fusion results to rows of `fused_regions`, with parents, features and a reason."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from docengine.fusion.model import FusionResult
from docengine.fusion.structures import FusionInput
from docengine.geometry.polygons import clip_polygons_to_boxes
from docengine.storage.rows import Row, regions_to_rows
from docengine.structures.page import Page
from docengine.structures.region_source import FUSED_SOURCE, FUSION_SOURCE_NAMES


def build_fused_rows(
    page: Page, fusion_input: FusionInput, result: FusionResult, method: str, classes: Sequence[str]
) -> list[Row]:
    """Return one row per candidate, mapped from the working frame to the table frame."""
    candidates = result.candidates
    # The paper's fixed fusion is defined by its formula, so its score is not calibrated.
    scores = candidates.scores if method == "fixed" else result.probabilities
    regions = replace(result.regions, scores=scores).apply_transform(page.get_frame().to_page)
    features = zip(candidates.feature_values.tolist(), candidates.feature_weights.tolist(), strict=True)
    columns = {
        "accepted": result.is_accepted.tolist(),
        "raw_score": candidates.scores.tolist(),
        "probability": result.probabilities.tolist(),
        "threshold": result.thresholds.tolist(),
        "weight": result.weights.tolist(),
        "box_from": candidates.box_origins.tolist(),
        "terms": [
            [
                (name, value, weight)
                for name, value, weight in zip(candidates.feature_names, values, weights, strict=True)
                if value and weight
            ]
            for values, weights in features
        ],
    }
    total_weights = np.maximum(candidates.parent_weights.sum(axis=1, keepdims=True), 1e-9)
    parent_weights = candidates.parent_weights / total_weights
    for source, parents, weights in zip(
        FUSION_SOURCE_NAMES, candidates.parent_indices.T, parent_weights.T, strict=True
    ):
        predictions = fusion_input.get_regions(source)
        for suffix, values in (("id", predictions.ids), ("score", predictions.scores)):
            columns[f"{source}_{suffix}"] = [
                None if index < 0 or values is None else values[index] for index in parents
            ]
        columns[f"{source}_weight"] = [
            None if index < 0 else weight for index, weight in zip(parents, weights, strict=True)
        ]

    rows = regions_to_rows(page, clip_polygons_to_boxes(regions), classes, FUSED_SOURCE.name)
    for index, row in enumerate(rows):
        row |= {name: values[index] for name, values in columns.items()}
        row |= {"method": method, "reason": _describe_decision(row, bool(candidates.is_soft[index]))}
    return rows


def _describe_decision(row: Row, is_soft: bool) -> str:
    """Return the value of the column `reason`. Users' queries depend on its wording."""
    if row["probability"] < row["threshold"]:
        return "below its class's threshold"
    if not row["accepted"]:
        return "a better candidate for the same region was accepted"
    sources = [source for source in FUSION_SOURCE_NAMES if row[f"{source}_score"] is not None]
    origin = f"from {' + '.join(sources)}" if len(sources) > 1 else f"from {sources[0]} alone"
    return f"above its class's threshold, {origin}{', as a soft label' if is_soft else ''}"
