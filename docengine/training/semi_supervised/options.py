"""The options and hyperparameters of semi-supervised training."""

from dataclasses import dataclass, fields, replace

from docengine.config.settings import LabelSource, StudentSettings

EPOCH_COUNT = 12
"""The paper specifies its phases in epochs but gives no total. One epoch is 1/12 of the schedule here."""


@dataclass(frozen=True)
class SemiSupervisedOptions:
    """The resolved values of the `StudentSettings` fields of the same names, which document them."""

    labels: LabelSource = "fused"
    pseudo_weight: float = 1.0
    mix_pages: bool = True
    strong_views: bool = True
    soft_labels: bool = True
    ignore_uncertain: bool = True
    curriculum: bool = False
    relabel_every: int = 0
    ema_momentum: float = 0.999
    consistency_weight: float = 0.0
    text_encoder: str = "sentence-transformers/all-MiniLM-L6-v2"

    @classmethod
    def from_settings(cls, settings: StudentSettings) -> "SemiSupervisedOptions":
        """Return the options of `settings.recipe`, overridden by every setting that is not None."""
        overrides = {field.name: getattr(settings, field.name) for field in fields(cls)}
        defaults = PAPER_OPTIONS if settings.recipe == "paper" else DEFAULT_OPTIONS
        return replace(defaults, **{name: value for name, value in overrides.items() if value is not None})

    def disable_fused_teacher_options(self) -> "SemiSupervisedOptions":
        """Return the options that remain valid if the pseudo-labels are not fused with a teacher.

        The curriculum requires such labels. Relabelling also works with the teacher's labels alone.
        """
        relabel_every = self.relabel_every if self.labels == "teacher" else 0
        return replace(self, curriculum=False, relabel_every=relabel_every)


DEFAULT_OPTIONS = SemiSupervisedOptions()
PAPER_OPTIONS = SemiSupervisedOptions(
    mix_pages=False,
    curriculum=True,
    relabel_every=2,
    consistency_weight=0.2,
    text_encoder="openai/clip-vit-base-patch32",
)


def compute_epoch(progress: float) -> int:
    """Return the epoch, from 1 to `EPOCH_COUNT`, at `progress` in [0, 1]."""
    return min(EPOCH_COUNT, 1 + int(progress * EPOCH_COUNT + 1e-9))
