import numpy as np

from docengine.geometry.greedy import find_duplicates, greedy_match, nms

# Region 1 conflicts with regions 0 and 2, which do not conflict with each other.
CONFLICTS = np.array([[1, 1, 0], [1, 1, 1], [0, 1, 1]], dtype=bool)


def test_nms_follows_order_and_ignores_suppressed_regions():
    assert nms(CONFLICTS, np.array([0, 1, 2])).tolist() == [True, False, True]
    assert nms(CONFLICTS, np.array([1, 0, 2])).tolist() == [False, True, False]


def test_nms_keeps_only_eligible_regions():
    assert nms(CONFLICTS, np.array([2])).tolist() == [False, False, True]


def test_nms_keeps_initial_regions_even_if_they_conflict():
    initial_keep_mask = np.array([True, True, False])
    assert nms(CONFLICTS, np.array([2, 1, 0]), initial_keep_mask).tolist() == [True, True, False]


def test_duplicate_suppresses_later_regions():
    assert find_duplicates(CONFLICTS).tolist() == [False, True, True]


def test_greedy_match_is_one_to_one_in_priority_order():
    rows, columns = greedy_match(np.array([1, 1, 0, 0]), np.array([0, 1, 0, 2]))
    assert (rows.tolist(), columns.tolist()) == ([1, 0], [0, 2])


def test_empty_inputs_give_empty_results():
    no_indices = np.zeros(0, int)
    assert nms(np.zeros((0, 0), bool), no_indices).shape == (0,)
    assert [indices.shape for indices in greedy_match(no_indices, no_indices)] == [(0,), (0,)]
