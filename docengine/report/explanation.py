"""The derivation of a fused region's score, formatted once for `explain` and for the report."""

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from docengine.ml.logistic import logit, sigmoid
from docengine.storage.rows import Row, find_rows_centred_inside, get_row_box
from docengine.structures.region_source import FUSION_SOURCE_NAMES
from docengine.workspace.reader import PageRows

type Cells = tuple[str, ...]
type CalibrationCoefficients = Mapping[str, tuple[float, float]]
"""For each class, the Platt scaling's intercept and slope on the logit of the raw score."""

_MAX_ACCEPTED_INSIDE = 5


@dataclass(frozen=True)
class Explanation:
    """The formatted evidence and calculation behind one fused region."""

    box: str
    method: str
    decision: str
    parents: list[Cells]
    """Rows of (source, label, score, weight, box, id)."""
    terms: list[Cells]
    """Rows of (name, value, weight, product). The last row is the sum."""
    steps: list[Cells]
    """Rows of (name, calculation), from that sum to the decision."""
    accepted_inside: list[Cells]
    """Rows of (id, label, probability), for the other accepted regions centred in the box."""


def explain_fused_regions(
    regions: Sequence[Row], page_rows: PageRows, calibration: CalibrationCoefficients
) -> Iterator[Explanation]:
    """Yield the explanation of each of `regions`, which are rows of `fused_regions` on one page."""
    source_rows = {
        row["region_id"]: row for source in FUSION_SOURCE_NAMES for row in page_rows.regions[source]
    }
    accepted = [row for row in page_rows.regions["fused"] if row["accepted"]]
    for region, indices in zip(regions, find_rows_centred_inside(accepted, regions), strict=True):
        total = sum(term["value"] * term["weight"] for term in region["terms"])
        inside = [accepted[index] for index in indices if accepted[index]["region_id"] != region["region_id"]]
        scaling = _format_calibration(region, total, calibration)
        yield Explanation(
            box=f"{_format_box(region)}, from {region['box_from']}",
            method=region["method"],
            decision=f"{'accepted' if region['accepted'] else 'not accepted'}: {region['reason']}",
            parents=[
                _format_parent(region, name, source_rows)
                for name in FUSION_SOURCE_NAMES
                if region[f"{name}_id"]
            ],
            terms=[*(_format_term(**term) for term in region["terms"]), ("sum", "", "", f"{total:+.3f}")],
            steps=[
                ("raw score", f"sigmoid({total:.3f}) = {region['raw_score']:.3f}"),
                ("probability", f"{scaling}{region['probability']:.3f}"),
                ("threshold", f"{region['threshold']:.3f} for {region['label']}"),
                ("weight", f"{region['weight']:g} in training"),
            ],
            accepted_inside=[
                (row["region_id"], row["label"], f"{row['probability']:.3f}")
                for row in inside[:_MAX_ACCEPTED_INSIDE]
            ],
        )


def _format_parent(region: Row, source: str, source_rows: Mapping[str, Row]) -> Cells:
    parent_id, score, weight = (region[f"{source}_{column}"] for column in ("id", "score", "weight"))
    row = source_rows.get(parent_id)
    # If the source was rerun after `fuse`, the id may now belong to another region.
    if row is None or row["score"] != score:
        return source, "", f"{score:.3f}", f"{weight:.2f}", "", ""
    return source, row["label"], f"{score:.3f}", f"{weight:.2f}", _format_box(row), parent_id


def _format_term(name: str, value: float, weight: float) -> Cells:
    return name, f"{value:.3f}", f"{weight:+.3f}", f"{value * weight:+.3f}"


def _format_calibration(region: Row, total: float, calibration: CalibrationCoefficients) -> str:
    """Return the Platt scaling formula, or "" if `calibration` does not reproduce the stored probability."""
    intercept, slope = calibration.get(region["label"], (math.nan, math.nan))
    probability = sigmoid(intercept + slope * logit(np.array(region["raw_score"])))
    is_current = math.isclose(probability, region["probability"], abs_tol=1e-4)
    return f"sigmoid({intercept:.3f} + {slope:.3f} × {total:.3f}) = " if is_current else ""


def _format_box(row: Row) -> str:
    return " ".join(f"{value:.1f}" for value in get_row_box(row))
