"""The paper's diagnostics: the effect of temperature scaling, and the gate's generalisation gap and bound."""

from collections.abc import Mapping, Sequence

import numpy as np

from docengine.evaluation.folds import FINAL_MODEL, Folds
from docengine.evaluation.metrics import Metric, compute_calibration_error
from docengine.fusion import formulas
from docengine.fusion.model import FittedFusion
from docengine.fusion.paper import PaperFusion, collect_outcomes, fit_inverse_temperature
from docengine.fusion.structures import FusionExample, FusionExamples, LabelledInputs
from docengine.ml.logistic import sigmoid


def compute_temperature_metrics(examples: FusionExamples, sources: Sequence[str]) -> list[Metric]:
    """Return each source's temperature, and its calibration error before and after temperature scaling."""
    metrics = []
    for source in sources:
        if page_count := sum(bool(inputs.filter_available_sources([source])) for inputs, _ in examples):
            logits, is_true_positive = collect_outcomes(examples, source)
            inverse_temperature = fit_inverse_temperature(logits, is_true_positive)
            scaled_scores = sigmoid(inverse_temperature * logits)
            values = {
                "temperature": 1 / inverse_temperature,
                "calibration_error_before": compute_calibration_error(sigmoid(logits), is_true_positive),
                "calibration_error_after": compute_calibration_error(scaled_scores, is_true_positive),
            }
            metrics += [Metric(source, name, value, page_count) for name, value in values.items()]
    return metrics


def compute_gate_metrics(
    fusions: Mapping[str, FittedFusion], folds: Folds, labelled: LabelledInputs
) -> list[Metric]:
    """Return the gate's generalisation bound, and its observed gap: held-out loss minus training loss."""
    final_fusion = fusions[FINAL_MODEL]
    if not isinstance(final_fusion, PaperFusion) or final_fusion.gate is None:
        return []
    training_losses = [
        loss for example in labelled.values() for loss in _compute_box_losses(final_fusion, example)
    ]
    held_out_losses = [
        loss
        for page, example in labelled.items()
        for loss in _compute_box_losses(fusions[folds.get_model_name(page)], example)
    ]
    example_count = len(training_losses)
    dimension = formulas.compute_complementarity_dimension(final_fusion.gate.lipschitz_bound, example_count)
    values = {
        "examples": example_count,
        "complementarity_dimension": dimension,
        "sqrt_k_over_n": formulas.compute_generalization_term(dimension, example_count),
    }
    if held_out_losses:
        values["observed_gap"] = float(np.mean(held_out_losses) - np.mean(training_losses))
    return [Metric("gate", name, value, len(labelled)) for name, value in values.items()]


def _compute_box_losses(fusion: FittedFusion, example: FusionExample) -> list[float]:
    """Return 1 - IoU for each fused pair that matches a ground-truth box."""
    assert isinstance(fusion, PaperFusion)
    losses: list[float] = []
    for pairs, ground_truth in fusion.collect_labelled_pairs([example]):
        _, has_label = pairs.find_optimal_weights(ground_truth)
        iou = pairs.compute_fused_iou(ground_truth, fusion.compute_teacher_weights(pairs))
        losses.extend(1 - iou[has_label])
    return losses
