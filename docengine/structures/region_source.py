"""The registry of region sources.

Fusion, the `fused_regions` schema, evaluation, the table reader, the report and the CLI all iterate over it.
"""

from dataclasses import dataclass
from typing import Literal


@dataclass(frozen=True)
class FusionProfile:
    """The assumptions that fusion makes about an input source before it sees any label."""

    role: Literal["detector", "prior"]
    """Its side of a pair in the paper's methods. A detector's table has `variance` and `embedding`."""
    default_weight: float
    """Its weight relative to the other sources, used when their APs cannot be measured."""
    refinement_prior: tuple[float, float, float, float]
    """Prior probability of each box refinement: none, to components, to word components, to lines."""
    has_own_masks: bool = False
    """Whether its polygons add information to the page's components and text lines."""
    fallback_source: str | None = None
    """For a partial source: the source that replaces it on other pages, and supplies proxy labels."""


@dataclass(frozen=True)
class RegionSource:
    """A producer of regions: the labels, a model, or a combination of models."""

    name: str
    """Stored in region ids, in `metrics.source`, and in the column names of `fused_regions`."""
    title: str
    """Display name in the report."""
    table: str | None = None
    """The table of its regions, or None if only its metrics are stored.

    Sources share a table by writing their `name` to its `source` column.
    """
    step: str | None = None
    """The step that writes its rows of `table`."""
    description: str = ""
    """The sentence that the report shows for one of its regions."""
    color: str = "#5b6675"
    """CSS colour in the report, from Okabe and Ito's colour-blind-safe palette."""
    text_color: str = "#000"
    """CSS colour of text on a background of `color`."""
    is_partial: bool = False
    """Whether it runs only on the pages in the query log, so that an empty page is not a prediction."""
    fusion: FusionProfile | None = None
    """None unless it is an input of fusion."""


TEACHER_SOURCE = RegionSource(
    name="teacher",
    title="Teacher",
    table="teacher_regions",
    step="teacher-infer",
    description="Detected in the image by the teacher.",
    color="#e69f00",
    fusion=FusionProfile(
        role="detector", default_weight=0.8, refinement_prior=(0.1, 0.5, 0.3, 0.1), has_own_masks=True
    ),
)
LOCAL_SOURCE = RegionSource(
    name="local",
    title="Local prior",
    table="prior_regions",
    step="local-prior",
    description="Inferred from the text and the ink by the local prior.",
    color="#009e73",
    # Its boxes and polygons are already built from the components and text lines.
    fusion=FusionProfile(role="prior", default_weight=1.0, refinement_prior=(0.7, 0.1, 0.15, 0.05)),
)
LLM_SOURCE = RegionSource(
    name="llm",
    title="LLM prior",
    table="prior_regions",
    step="llm",
    description="Inferred from the text lines by the LLM.",
    color="#56b4e9",
    is_partial=True,
    fusion=FusionProfile(
        role="prior",
        default_weight=1.5,
        refinement_prior=(0.1, 0.4, 0.4, 0.1),
        has_own_masks=True,
        fallback_source=LOCAL_SOURCE.name,
    ),
)
FUSED_SOURCE = RegionSource(
    name="fused", title="Fused", table="fused_regions", step="fuse", color="#0072b2", text_color="#fff"
)
STUDENT_SOURCE = RegionSource(
    name="student",
    title="Student",
    table="student_regions",
    step="student-infer",
    description="Detected in the image by the student.",
    color="#cc79a7",
)
LABELS_SOURCE = RegionSource(
    name="labels",
    title="Truth",
    table="labels",
    step="ingest",
    description="A ground-truth label.",
    color="#d55e00",
    text_color="#fff",
)
VISION_ONLY_SOURCE = RegionSource(name="vision-only", title="Vision only")
PREDICT_SOURCE = RegionSource(name="predict", title="Predict")

REGION_SOURCES = {
    source.name: source
    for source in (
        TEACHER_SOURCE,
        LOCAL_SOURCE,
        LLM_SOURCE,
        FUSED_SOURCE,
        STUDENT_SOURCE,
        LABELS_SOURCE,
        VISION_ONLY_SOURCE,
        PREDICT_SOURCE,
    )
}
"""All sources by name, in display order. Saved fusion models depend on the order of the fusion inputs."""
FUSION_PROFILES = {name: source.fusion for name, source in REGION_SOURCES.items() if source.fusion}
FUSION_SOURCE_NAMES = tuple(FUSION_PROFILES)
FUSION_SOURCE_STEPS = tuple(
    source.step for source in REGION_SOURCES.values() if source.fusion and source.step
)
SCORED_SOURCE_NAMES = tuple(name for name in REGION_SOURCES if name != LABELS_SOURCE.name)
"""The sources that `evaluate` scores against the labels."""
