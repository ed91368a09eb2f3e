import numpy as np
import pytest

from docengine.evaluation.coco_ap import compute_average_precisions
from docengine.evaluation.folds import FINAL_MODEL, Folds
from docengine.evaluation.matching import DetectionMatches, resample_documents
from docengine.evaluation.metrics import compute_calibration_error, compute_precision_recall
from docengine.geometry.regions import Regions
from docengine.structures.page import Page
from tests.support.pages import jitter_regions, make_random_regions


def make_noisy_pages(seed):
    rng = np.random.default_rng(seed)
    ground_truth = [make_random_regions(rng, rng.integers(8)) for _ in range(6)]
    return ground_truth, [
        jitter_regions(rng, labels, 4)
        .concatenate(jitter_regions(rng, labels, 12))
        .concatenate(make_random_regions(rng, 3))
        for labels in ground_truth
    ]


@pytest.mark.parametrize("seed", range(10))
def test_numpy_ap_equals_pycocotools_ap(seed):
    ground_truth, predictions = make_noisy_pages(seed)
    expected = compute_average_precisions(ground_truth, predictions, "abcd")["AP", None]
    assert 5 < expected < 95
    assert DetectionMatches.from_regions(
        ground_truth, predictions, 4
    ).compute_average_precision() == pytest.approx(expected)


def test_page_counts_are_equivalent_to_repeated_pages():
    ground_truth, predictions = make_noisy_pages(0)
    sampled_indices = [0, 0, 2, 3, 3, 3]
    expected = DetectionMatches.from_regions(
        [ground_truth[index] for index in sampled_indices],
        [predictions[index] for index in sampled_indices],
        3,
    ).compute_average_precision()
    assert DetectionMatches.from_regions(ground_truth, predictions, 3).compute_average_precision(
        np.bincount(sampled_indices, minlength=6)
    ) == pytest.approx(expected)


def test_ap_is_100_for_exact_predictions_and_0_for_none():
    ground_truth = [Regions.from_arrays([[0, 0, 10, 10], [50, 50, 200, 200]], [0, 1])]
    scores = compute_average_precisions(ground_truth, ground_truth, "abc")
    assert scores["AP", None] == scores["AP_small", "a"] == scores["AP_large", "b"] == pytest.approx(100)
    assert ("AP", "c") not in scores
    assert compute_average_precisions(ground_truth, [Regions.empty()], "abc")["AP", None] == 0


def test_duplicate_is_false_positive():
    ground_truth = Regions.from_arrays(
        [[0, 0, 10, 10], [20, 0, 30, 10], [40, 0, 50, 10], [60, 0, 70, 10]], [0] * 4
    )
    predictions = Regions.from_arrays([[0, 0, 10, 10], [0, 0, 10, 9]], [0, 0])
    assert compute_precision_recall(
        DetectionMatches.from_regions([ground_truth], [predictions], 1), None
    ) == {
        "precision": 0.5,
        "recall": 0.25,
        "F1": pytest.approx(1 / 3),
    }


def test_calibration_error_matches_worked_example():
    # The bin at 0.95 has precision 0.5 (error 0.45), and the bin at 0.25 has precision 0 (error 0.25).
    scores, is_true_positive = np.array([0.95, 0.95, 0.25, 0.25, 0.001]), np.array([1, 0, 0, 0, 0])
    assert compute_calibration_error(scores, is_true_positive) == pytest.approx(0.35)


def test_resampling_is_grouped_by_document():
    counts = resample_documents(["a", "b", "a", "c"], 50)
    assert (counts[:, 0] == counts[:, 2]).all()
    assert (counts[:, [0, 1, 3]].sum(axis=1) == 3).all()


def make_pages(documents):
    return [
        Page(f"{name}{index}", f"{name}{index}", name, 1, 1, "", 0, False)
        for index, name in enumerate(documents)
    ]


def test_folds_exclude_held_out_documents_from_training():
    pages = make_pages("aaabbcdefg" + "aghh")
    folds = Folds.from_pages(pages[:10], 3, extra_pages=pages[10:])
    assert len(folds.names) == 3
    for page in pages:
        assert page.document not in {
            other.document for other in folds.select_training_pages(folds.get_model_name(page), pages)
        }
    assert folds.select_training_pages(FINAL_MODEL, pages) == pages


def test_single_document_is_split_by_page_and_single_page_has_no_folds():
    assert len(Folds.from_pages(make_pages("aaaa"), 5).names) == 4
    assert Folds.from_pages(make_pages("a"), 5).names == []
