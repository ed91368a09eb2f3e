"""Pseudo-label candidates on unlabelled pages, and their storage as one Parquet file per round."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from docengine.files import write_atomically
from docengine.geometry.boxes import compute_intersection_over_area, compute_iou
from docengine.geometry.greedy import find_duplicates
from docengine.geometry.regions import Regions
from docengine.storage.rows import group_indices_by_page, group_regions_by_page, regions_to_rows
from docengine.storage.schemas import STUDENT_ROUNDS
from docengine.structures.page import Page
from docengine.training.examples import TrainingExample

TEACHER, FUSED, PRIOR, UNCERTAIN = "teacher", "fused", "prior", "uncertain"
"""The values of `student_rounds.kind`."""
CONFIDENCE_THRESHOLDS = {TEACHER: 0.7, PRIOR: 0.5}
"""The minimum score of a pseudo-label from a single source. The teacher's threshold is from the paper."""
ROUNDS_DIRECTORY = "rounds"
_MIN_UNCERTAIN_SCORE = 0.1
_MAX_IGNORE_REGION_COVERAGE = 0.7
_DUPLICATE_IOU = 0.5


@dataclass(frozen=True)
class PseudoLabelCandidates:
    """The N regions of one page that can become pseudo-labels or ignore regions."""

    regions: Regions
    """In the table frame."""
    kinds: np.ndarray
    """(N,) `TEACHER`, `FUSED`, `PRIOR` or `UNCERTAIN`."""
    weights: np.ndarray
    """(N,) loss weights, as in `TrainingExample.weights`."""

    @classmethod
    def from_source(cls, kind: str, page: Page, predictions: Regions) -> "PseudoLabelCandidates":
        """Threshold the unfused `predictions` of one source. Duplicates and low scores become `UNCERTAIN`."""
        predictions = predictions[np.argsort(-predictions.scores, kind="stable")]
        boxes = _get_deskewed_boxes(page, predictions)
        is_duplicate = find_duplicates(compute_iou(boxes, boxes) > _DUPLICATE_IOU)
        is_confident = (predictions.scores >= CONFIDENCE_THRESHOLDS[kind]) & ~is_duplicate
        kinds = np.where(is_confident, kind, UNCERTAIN)
        return cls(predictions, kinds, 1.0 * is_confident)._drop_low_scores()

    @classmethod
    def from_fusion(
        cls, fused: Regions, weights: np.ndarray, is_prior_only: np.ndarray
    ) -> "PseudoLabelCandidates":
        """Build candidates from N fused regions. (N,) `is_prior_only` marks those that the teacher missed."""
        kinds = np.select([weights == 0, is_prior_only], [UNCERTAIN, PRIOR], FUSED)
        return cls(fused, kinds, weights)._drop_low_scores()

    def append_confident(self, other: "PseudoLabelCandidates") -> "PseudoLabelCandidates":
        """Return these candidates followed by those of `other` that have a positive weight."""
        is_confident = other.weights > 0
        return PseudoLabelCandidates(
            self.regions.concatenate(other.regions[is_confident]),
            np.concatenate([self.kinds, other.kinds[is_confident]]),
            np.concatenate([self.weights, other.weights[is_confident]]),
        )

    def to_example(self, page: Page, weights: np.ndarray, ignore_uncertain: bool) -> TrainingExample:
        """Build a training example with the (N,) loss `weights`.

        With `ignore_uncertain`, a candidate of weight 0 becomes an ignore region unless supervised regions
        cover it. All other candidates of weight 0 are dropped.
        """
        is_supervised, boxes = weights > 0, _get_deskewed_boxes(page, self.regions)
        coverage = compute_intersection_over_area(boxes, boxes[is_supervised]).sum(axis=1)
        is_covered = coverage > _MAX_IGNORE_REGION_COVERAGE
        keep_mask = is_supervised | (~is_covered & ignore_uncertain)
        return TrainingExample(page, self.regions[keep_mask], weights[keep_mask], is_ground_truth=False)

    def _drop_low_scores(self) -> "PseudoLabelCandidates":
        keep_mask = (self.weights > 0) | (self.regions.scores >= _MIN_UNCERTAIN_SCORE)
        return PseudoLabelCandidates(self.regions[keep_mask], self.kinds[keep_mask], self.weights[keep_mask])


type PseudoLabelRound = dict[Page, PseudoLabelCandidates]


@dataclass(frozen=True)
class UnlabelledPool:
    """The unlabelled pages of a training run. It is sent to every rank, so all fields must be picklable."""

    first_round: PseudoLabelRound = field(default_factory=dict)
    words: Mapping[Page, Regions] = field(default_factory=dict)
    """In the table frame."""
    relabel: Callable[[Sequence[Page], Mapping[Page, Regions]], PseudoLabelRound] | None = None
    """A function that returns new candidates for pages, given the EMA teacher's predictions on them."""

    def count_pseudo_labelled_pages(self) -> int:
        """Return the number of pages in `first_round` that have a candidate of positive weight."""
        return sum(bool(candidates.weights.any()) for candidates in self.first_round.values())


EMPTY_POOL = UnlabelledPool()


def get_round_path(directory: Path, round_index: int) -> Path:
    """Return the path of a round's Parquet file."""
    return directory / f"{round_index:02d}.parquet"


def save_round(
    directory: Path, round_index: int, epoch: int, pseudo_labels: PseudoLabelRound, classes: Sequence[str]
) -> None:
    """Write a round, which starts at `epoch`, with the schema of `student_rounds`."""
    schema = STUDENT_ROUNDS.schema
    batches = [
        pa.RecordBatch.from_pylist(
            [
                row | {"round": round_index, "epoch": epoch, "kind": kind, "weight": weight}
                for row, kind, weight in zip(
                    regions_to_rows(page, candidates.regions, classes, f"round{round_index}"),
                    candidates.kinds.tolist(),
                    candidates.weights.tolist(),
                    strict=True,
                )
            ],
            schema,
        )
        for page, candidates in pseudo_labels.items()
    ]
    with write_atomically(get_round_path(directory, round_index)) as temporary_path:
        pq.write_table(pa.Table.from_batches(batches, schema), temporary_path, compression="zstd")


def load_round(
    directory: Path, round_index: int, pages: Sequence[Page], classes: Sequence[str]
) -> PseudoLabelRound:
    """Read a round that `save_round` wrote. Pages without candidates are omitted."""
    rows = pq.read_table(get_round_path(directory, round_index))
    kinds, weights = rows["kind"].to_numpy(), rows["weight"].to_numpy()
    page_regions, page_indices = (
        group_regions_by_page(rows, pages, classes),
        group_indices_by_page(rows, pages),
    )
    return {
        page: PseudoLabelCandidates(regions, kinds[indices], weights[indices])
        for page, regions, indices in zip(pages, page_regions, page_indices, strict=True)
        if len(indices)
    }


def _get_deskewed_boxes(page: Page, regions: Regions) -> np.ndarray:
    """Return (N, 4) boxes for overlap tests. In the table frame, adjacent boxes of a skewed page overlap."""
    return regions.apply_transform(page.get_frame().from_page).boxes if page.skew_degrees else regions.boxes
