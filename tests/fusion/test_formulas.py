"""Checks of the paper's formulas against worked examples."""

import math

import numpy as np
import pytest

from docengine.fusion import formulas
from docengine.fusion.calibration import compute_threshold
from docengine.fusion.paper import InstanceGate, fit_inverse_temperature
from docengine.fusion.text_quality import compute_text_quality
from docengine.geometry.boxes import to_box_array
from docengine.geometry.regions import Regions
from docengine.ml.logistic import fit_logistic_regression, logit, sigmoid
from docengine.structures.content import PageContent
from docengine.structures.text import TextLine, Word


def test_inverse_variance_weighting():
    # Q = 0.8 * 0.5 gives a variance of 2.5, so precisions are 2 and 0.4.
    weight = formulas.compute_inverse_variance_weight(
        np.array([0.5]), formulas.compute_prior_variance(np.array([0.8]), np.array([0.5]))
    )
    assert weight == pytest.approx([5 / 6])
    fused = formulas.fuse_boxes(to_box_array([0, 0, 60, 60]), to_box_array([6, 12, 120, 60]), weight)
    assert fused[0] == pytest.approx([1, 2, 70, 60])


def test_complementarity_dimension_matches_paper():
    assert formulas.compute_complementarity_dimension(10, 26_000) == pytest.approx(
        3 * math.log(1613.45), abs=1e-3
    )
    assert round(formulas.compute_complementarity_dimension(10, 26_000)) == 22
    assert formulas.compute_generalization_term(22, 2200) == pytest.approx(0.1)


def test_matching_is_one_to_one_and_requires_overlap_and_compatible_classes():
    teacher = Regions.from_arrays(
        [[0, 0, 10, 10], [0, 0, 10, 9], [20, 0, 30, 10], [40, 0, 50, 10]], [0, 0, 0, 0]
    )
    prior = Regions.from_arrays([[0, 0, 10, 10], [20, 0, 30, 10], [40, 0, 44, 10]], [0, 1, 0])
    assert np.array(formulas.match_regions(teacher, prior, np.eye(2, dtype=bool))).tolist() == [[0], [0]]
    assert np.array(formulas.match_regions(teacher, prior, np.ones((2, 2), bool))).tolist() == [
        [0, 2],
        [0, 1],
    ]


def test_text_quality():
    words = (Word("a", (0, 0, 10, 10), 0.2), Word("bcd", (20, 0, 50, 10), 1.0))
    content = PageContent(100, 100, [TextLine("a bcd", (0, 0, 50, 10), 0.6, words, 0, "pdf")], None)
    quality = compute_text_quality(content, to_box_array([[0, 0, 50, 20], [60, 60, 90, 90]]))
    assert quality.text == pytest.approx([0.8, 0.05])
    assert quality.spatial == pytest.approx([0.5, 0.05])


def test_temperature_scaling_recovers_true_temperature():
    rng = np.random.default_rng(0)
    logits = rng.normal(0, 4, 20_000)
    assert 1 / fit_inverse_temperature(
        logits, rng.uniform(size=20_000) < sigmoid(logits / 2)
    ) == pytest.approx(2, rel=0.05)


def test_logistic_regression_moves_from_prior_mean_to_data():
    prior_mean, prior_std = np.array([-2.0]), np.ones(1)
    assert fit_logistic_regression(np.zeros((0, 1)), np.zeros(0), prior_mean, prior_std) == pytest.approx(
        prior_mean
    )
    assert fit_logistic_regression(
        np.ones((9000, 1)), np.full(9000, 0.75), prior_mean, prior_std
    ) == pytest.approx(logit(0.75), abs=0.01)


@pytest.mark.parametrize(
    ("probabilities", "threshold"),
    [
        ([0.98, 0.97, 0.96, 0.75, 0.6, 0.5], 0.75),  # the first four average 0.915, the first five 0.852
        ([0.99] * 20 + [0.5, 0.3], 0.45),
        ([0.95, 0.6, 0.6], 0.9),
        ([], 0.9),
    ],
)
def test_threshold_for_90_percent_precision(probabilities, threshold):
    assert compute_threshold(0.9, np.array(probabilities)) == threshold


def test_gate_has_about_64k_parameters_and_learns_teacher_weights():
    rng = np.random.default_rng(0)
    inputs = rng.normal(size=(1200, 64 + 64 + 5))
    optimal_weights = np.where(inputs[:, -1] > 0, 0.9, 0.1)
    gate = InstanceGate.fit(inputs[:1000], optimal_weights[:1000])
    assert 60_000 < sum(values.size for values in [*gate.network.weights, *gate.network.biases]) < 68_000
    assert (
        (gate.predict_teacher_weights(inputs[1000:]) > 0.5) == (optimal_weights[1000:] > 0.5)
    ).mean() > 0.8
    assert InstanceGate.model_validate_json(gate.model_dump_json()).predict_teacher_weights(
        inputs
    ) == pytest.approx(gate.predict_teacher_weights(inputs), abs=1e-5)
