"""Line charts, as data for the template that renders them as SVG."""

import csv
import math
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from docengine.evaluation.folds import FINAL_MODEL


class Series(NamedTuple):
    """One line of a chart."""

    name: str
    css_class: str
    points: Sequence[tuple[float, float]]
    tooltips: Sequence[str] = ()
    """One per point. Without them, the points have no markers."""


@dataclass(frozen=True)
class Axis:
    """A linear axis that starts at 0."""

    title: str
    ticks: list[float]

    @classmethod
    def from_maximum(cls, title: str, maximum: float) -> "Axis":
        """Return an axis that covers `maximum` in at most five round steps."""
        maximum = maximum if maximum > 0 else 1
        unit = 10.0 ** math.floor(math.log10(maximum / 5))
        step = next(unit * factor for factor in (1, 2, 5, 10) if maximum <= 5 * unit * factor)
        return cls(title, [step * index for index in range(math.ceil(maximum / step) + 1)])

    def normalize_value(self, value: float) -> float:
        """Return `value` as a fraction of the axis's length."""
        return value / self.ticks[-1]


@dataclass(frozen=True)
class Chart:
    """A line chart about one region source."""

    source: str
    series: list[Series]
    x: Axis
    y: Axis


def build_loss_chart(source: str, model_directory: Path) -> Chart | None:
    """Return a chart of every `losses.csv` under `model_directory`, or None if none has rows."""
    series = []
    for path in sorted(model_directory.rglob("losses.csv")):
        is_final = path.parent in (model_directory, model_directory / FINAL_MODEL)
        if points := _read_losses(path):
            name, css_class = (
                ("final model", source) if is_final else ("held-out folds", f"{source} secondary")
            )
            series.append(Series(name, css_class, points))
    if not series:
        return None
    steps, losses = zip(*(point for line in series for point in line.points), strict=True)
    return Chart(
        source, series, Axis.from_maximum("step", max(steps)), Axis.from_maximum("loss", max(losses))
    )


def _read_losses(path: Path) -> list[tuple[float, float]]:
    try:
        rows = csv.DictReader(path.read_text(encoding="utf-8").splitlines())
        return [(float(row["step"]), float(row["loss"])) for row in rows]
    except (FileNotFoundError, KeyError, TypeError, ValueError):
        # A run is replacing the file, or it is corrupt and its stage is reported as stale.
        return []
