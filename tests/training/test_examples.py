from dataclasses import replace

import pytest

from docengine.training.examples import MIN_GROUND_TRUTH_FRACTION, compute_sampling_probabilities


@pytest.mark.parametrize(
    ("pool_size", "expected_fraction"), [(0, 1), (10, 0.5), (5000, MIN_GROUND_TRUTH_FRACTION)]
)
def test_ground_truth_pages_keep_a_minimum_sampling_fraction(example, pool_size, expected_fraction):
    probabilities = compute_sampling_probabilities(
        [example] * 10 + [replace(example, is_ground_truth=False)] * pool_size, 2
    )
    assert (probabilities[:10].sum(), probabilities.sum()) == pytest.approx((expected_fraction, 1))


def test_page_with_a_rare_class_is_oversampled(example):
    text_only = replace(example, regions=example.regions[example.regions.labels == 0])
    probabilities = compute_sampling_probabilities([example] + [text_only] * 29, 2)
    assert probabilities[0] == pytest.approx(3 * probabilities[1])  # the square root of 0.3 / (1 / 30)
