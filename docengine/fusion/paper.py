"""The paper's three methods, which fuse one detector (its "teacher") with one prior on each page."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass
from typing import Annotated, Literal, get_args

import numpy as np
from pydantic import Field

from docengine.evaluation.matching import match_detections
from docengine.fusion import formulas
from docengine.fusion.structures import FusionCandidates, FusionExamples, FusionInput
from docengine.geometry.boxes import compute_iou, compute_paired_iou
from docengine.geometry.regions import Regions
from docengine.ml.logistic import fit_logistic_regression, logit
from docengine.ml.mlp import MlpClassifier, MlpTrainingOptions
from docengine.ml.parameters import JsonArray, SavedParameters
from docengine.structures.region_source import FUSION_PROFILES, FUSION_SOURCE_NAMES, REGION_SOURCES

PaperMethod = Literal["fixed", "inverse-variance", "gated"]
PAPER_METHODS: tuple[PaperMethod, ...] = get_args(PaperMethod)
_WEIGHT_GRID = np.linspace(0, 1, 11)
_VARIANCE_FLOOR = 0.01
"""A variance estimated from three views can be 0 by chance."""
_MIN_CONFUSION_COUNT = 3
_MIN_CONFUSION_FRACTION = 0.25
_MIN_INVERSE_TEMPERATURE = 0.05

_GATE_TRAINING_OPTIONS = MlpTrainingOptions(
    hidden_sizes=(192, 192), step_count=60, batch_size=64, learning_rate=1e-3, weight_decay=0.05, dropout=0.1
)
_SCALAR_INPUT_COUNT = 5
"""The gate's last inputs: IoU, both scores and both Q values. The others are the two embeddings."""
_EMBEDDING_DIVISOR = 4
"""With a few hundred training pairs, 128 unscaled embedding values would dominate the five scalars."""


class InstanceGate(SavedParameters):
    """The paper's instance gate: an MLP of about 64K parameters that predicts the teacher's weight."""

    network: MlpClassifier

    @classmethod
    def fit(cls, inputs: np.ndarray, optimal_weights: np.ndarray) -> "InstanceGate":
        """Train on (N, F) `inputs` to predict the (N,) teacher weights that maximise IoU with the labels."""
        embedding_size = inputs.shape[1] - _SCALAR_INPUT_COUNT
        divisors = np.repeat([_EMBEDDING_DIVISOR, 1], [embedding_size, _SCALAR_INPUT_COUNT])
        targets = np.column_stack([optimal_weights, 1 - optimal_weights])
        network = MlpClassifier.fit(inputs, targets, np.ones(len(inputs)), _GATE_TRAINING_OPTIONS, divisors)
        return cls(network=network)

    def predict_teacher_weights(self, inputs: np.ndarray) -> np.ndarray:
        """Return the (N,) teacher weights for (N, F) `inputs`."""
        return self.network.predict_probabilities(inputs)[:, 0]

    @property
    def lipschitz_bound(self) -> float:
        """The product of the layers' spectral norms and the maximum slope of a two-class softmax."""
        return float(np.prod([np.linalg.norm(weights, 2) for weights in self.network.weights]) * 2**0.5 / 4)


@dataclass(frozen=True)
class MatchedPairs:
    """The teacher's and the prior's regions on one page, and the indices of their P matched pairs."""

    fusion_input: FusionInput
    teacher_source: str
    prior_source: str
    teacher: Regions
    prior: Regions
    teacher_indices: np.ndarray
    prior_indices: np.ndarray

    def __len__(self) -> int:
        return len(self.prior_indices)

    def compute_variance_ratios(self) -> np.ndarray:
        """Return the (P,) ratios of the teacher's variance to the prior's."""
        quality = self.fusion_input.get_text_quality(self.prior_source)
        prior_variances = formulas.compute_prior_variance(quality.text, quality.spatial)[self.prior_indices]
        assert self.teacher.variances is not None
        return (self.teacher.variances[self.teacher_indices] + _VARIANCE_FLOOR) / prior_variances

    def build_gate_inputs(self) -> np.ndarray:
        """Return the (P, F) inputs of `InstanceGate`."""
        teacher, prior = self.teacher[self.teacher_indices], self.prior[self.prior_indices]
        quality = self.fusion_input.get_text_quality(self.prior_source)
        assert teacher.embeddings is not None
        return np.column_stack(
            [
                teacher.embeddings,
                quality.embeddings[self.prior_indices],
                compute_paired_iou(teacher.boxes, prior.boxes),
                teacher.scores,
                prior.scores,
                quality.text[self.prior_indices],
                quality.spatial[self.prior_indices],
            ]
        )

    def compute_fused_iou(self, ground_truth: Regions, teacher_weights: np.ndarray) -> np.ndarray:
        """Return the (P,) maximum IoU of each fused box with a ground-truth box."""
        boxes = formulas.fuse_boxes(
            self.teacher.boxes[self.teacher_indices], self.prior.boxes[self.prior_indices], teacher_weights
        )
        return compute_iou(boxes, ground_truth.boxes).max(axis=1, initial=0)

    def find_optimal_weights(self, ground_truth: Regions) -> tuple[np.ndarray, np.ndarray]:
        """Return the (P,) teacher weights that maximise IoU, and the (P,) mask of pairs that have a label."""
        iou = np.array(
            [self.compute_fused_iou(ground_truth, np.full(len(self), weight)) for weight in _WEIGHT_GRID]
        )
        return _WEIGHT_GRID[iou.argmax(axis=0)], iou.max(axis=0) >= formulas.MATCH_IOU


class PaperFusion(SavedParameters):
    """The fitted parameters of one of `PAPER_METHODS`."""

    method: PaperMethod
    active_sources: Annotated[list[str], Field(alias="trusted")]
    compatible: JsonArray
    """(classes, classes) bool: whether the teacher's class may be paired with the prior's."""
    inverse_temperatures: dict[str, float]
    variance_scale: float = 1.0
    """Converts the teacher's variance to the unit of the prior's, which differs in the paper."""
    gate: InstanceGate | None = None

    @classmethod
    def fit(
        cls, method: PaperMethod, examples: FusionExamples, active_sources: Sequence[str], class_count: int
    ) -> "PaperFusion":
        """Fit the class compatibility and, unless `method` is `fixed`, the temperatures and pair weights."""
        teacher_source = _select_source("detector", active_sources)
        fusion = cls(
            method=method,
            active_sources=list(active_sources),
            inverse_temperatures={},
            compatible=_find_compatible_classes(examples, teacher_source, class_count),
        )
        if method == "fixed":
            return fusion
        parameters: dict[str, object] = {
            "inverse_temperatures": {
                source: fit_inverse_temperature(*collect_outcomes(examples, source))
                for source in active_sources
            }
        }
        if labelled_pairs := fusion.collect_labelled_pairs(examples):
            optima = [pairs.find_optimal_weights(ground_truth) for pairs, ground_truth in labelled_pairs]
            optimal_weights, has_label = map(np.concatenate, zip(*optima, strict=True))
            ratios = np.concatenate([pairs.compute_variance_ratios() for pairs, _ in labelled_pairs])
            # The weight is sigmoid(-log(scale * ratio)), so -log(scale) is a logistic regression's intercept.
            intercept, _ = fit_logistic_regression(
                np.column_stack([np.ones(len(ratios)), np.log(ratios)])[has_label],
                optimal_weights[has_label],
                prior_mean=np.array([np.median(np.log(ratios)), -1]),
                prior_std=np.array([3, 1e-3]),
            )
            parameters["variance_scale"] = float(np.exp(-intercept))
            if method == "gated" and has_label.any():
                inputs = np.concatenate([pairs.build_gate_inputs() for pairs, _ in labelled_pairs])
                parameters["gate"] = InstanceGate.fit(inputs[has_label], optimal_weights[has_label])
        return fusion.model_copy(update=parameters)

    def match_pairs(self, fusion_input: FusionInput) -> MatchedPairs:
        """Match the detector's regions to the LLM's if it has any on the page, else to the local prior's."""
        available = fusion_input.filter_available_sources(self.active_sources)
        sources = _select_source("detector", available), _select_source("prior", available)
        teacher, prior = (
            fusion_input.get_regions(name) if name in available else Regions.empty() for name in sources
        )
        indices = formulas.match_regions(teacher, prior, self.compatible)
        return MatchedPairs(fusion_input, *sources, teacher, prior, *indices)

    def collect_labelled_pairs(self, examples: FusionExamples) -> list[tuple[MatchedPairs, Regions]]:
        """Return the pairs and the ground truth of each example that has at least one pair."""
        return [
            (pairs, ground_truth) for inputs, ground_truth in examples if (pairs := self.match_pairs(inputs))
        ]

    def compute_teacher_weights(self, pairs: MatchedPairs) -> np.ndarray:
        """Return the (P,) weight of the teacher's box in each pair."""
        if self.method == "fixed" or not pairs:
            return np.full(len(pairs), formulas.BOX_WEIGHT)
        if self.gate:
            return self.gate.predict_teacher_weights(pairs.build_gate_inputs())
        variance_ratios = self.variance_scale * pairs.compute_variance_ratios()
        return formulas.compute_inverse_variance_weight(variance_ratios, np.ones(1))

    def fuse_page(self, fusion_input: FusionInput) -> FusionCandidates:
        """Return one candidate per matched pair and per unmatched region, in descending order of score."""
        pairs = self.match_pairs(fusion_input)
        teacher_only = np.setdiff1d(np.arange(len(pairs.teacher)), pairs.teacher_indices)
        prior_only = np.setdiff1d(np.arange(len(pairs.prior)), pairs.prior_indices)
        teacher_indices = np.concatenate([pairs.teacher_indices, teacher_only, np.full(len(prior_only), -1)])
        prior_indices = np.concatenate([pairs.prior_indices, np.full(len(teacher_only), -1), prior_only])
        box_weights = np.concatenate(
            [self.compute_teacher_weights(pairs), np.ones(len(teacher_only)), np.zeros(len(prior_only))]
        )
        is_matched = (teacher_indices >= 0) & (prior_indices >= 0)
        logit_weights = np.where(is_matched & (self.method == "fixed"), formulas.LOGIT_WEIGHT, box_weights)
        teacher = _gather_regions(pairs.teacher, teacher_indices)
        prior = _gather_regions(pairs.prior, prior_indices)

        sources = (pairs.teacher_source, pairs.prior_source)
        columns = [FUSION_SOURCE_NAMES.index(source) for source in sources]
        shape = (len(box_weights), len(FUSION_SOURCE_NAMES))
        parent_indices, parent_weights = np.full(shape, -1), np.zeros(shape)
        parent_indices[:, columns] = np.column_stack([teacher_indices, prior_indices])
        parent_weights[:, columns] = np.column_stack([box_weights, 1 - box_weights])
        inverse_temperatures = [self.inverse_temperatures.get(source, 1.0) for source in sources]
        return FusionCandidates(
            boxes=formulas.fuse_boxes(teacher.boxes, prior.boxes, box_weights),
            # The prior's class has priority, because the text is what distinguishes compatible classes.
            labels=np.where(prior_indices >= 0, prior.labels, teacher.labels),
            parent_indices=parent_indices,
            parent_weights=parent_weights,
            box_origins=np.where(is_matched, "its parents' boxes, weighted", "its only parent's box"),
            feature_values=np.column_stack([logit(teacher.scores), logit(prior.scores)]),
            feature_weights=np.column_stack([logit_weights, 1 - logit_weights]) * inverse_temperatures,
            is_soft=teacher_indices < 0,
            feature_names=tuple(f"{source}: logit of its score" for source in sources),
        ).select_top()


def collect_outcomes(examples: FusionExamples, source: str) -> tuple[np.ndarray, np.ndarray]:
    """Return the (N,) logits of the regions of `source`, and whether each is a true positive at IoU 0.5."""
    pages = [(inputs.get_regions(source), ground_truth) for inputs, ground_truth in examples]
    logits = [logit(regions.scores) for regions, _ in pages]
    outcomes = [match_detections(ground_truth, regions)[:, 0] for regions, ground_truth in pages]
    return np.concatenate([[], *logits]), np.concatenate([[], *outcomes])


def fit_inverse_temperature(logits: np.ndarray, is_true_positive: np.ndarray) -> float:
    """Return the positive factor that best calibrates the (N,) `logits`."""
    (slope,) = fit_logistic_regression(logits[:, None], is_true_positive, np.ones(1), np.ones(1))
    return max(float(slope), _MIN_INVERSE_TEMPERATURE)


def _select_source(role: str, available: Collection[str]) -> str:
    """Return an available source with `role`, preferring a partial one, or else the first with `role`."""
    sources = [name for name, profile in FUSION_PROFILES.items() if profile.role == role]
    available_sources = [name for name in sources if name in available]
    return max(available_sources, key=lambda name: REGION_SOURCES[name].is_partial, default=sources[0])


def _gather_regions(regions: Regions, indices: np.ndarray) -> Regions:
    """Return `regions[indices]`, where index -1 gives an empty box whose logit is 0."""
    boxes = np.concatenate([regions.boxes, np.zeros((1, 4))])
    return Regions(boxes, np.append(regions.labels, 0), np.append(regions.scores, 0.5))[indices]


def _find_compatible_classes(examples: FusionExamples, teacher_source: str, class_count: int) -> np.ndarray:
    """Mark each class compatible with itself, and with those that the teacher often confuses with it."""
    confusions = np.zeros((class_count, class_count))
    for inputs, ground_truth in examples:
        if predictions := inputs.get_regions(teacher_source):
            iou = compute_iou(ground_truth.boxes, predictions.boxes)
            match_scores = (iou >= formulas.MATCH_IOU) * predictions.scores
            is_detected = match_scores.max(axis=1) > 0
            predicted_labels = predictions.labels[match_scores.argmax(axis=1)[is_detected]]
            np.add.at(confusions, (predicted_labels, ground_truth.labels[is_detected]), 1)
    min_counts = np.maximum(_MIN_CONFUSION_COUNT, _MIN_CONFUSION_FRACTION * confusions.sum(axis=0))
    return (confusions >= min_counts) | np.eye(class_count, dtype=bool)
