import numpy as np

from docengine.evaluation.reading_order import count_correct_pairs
from tests.support.layouts import make_document


def test_pairs_are_counted_among_the_regions_that_have_an_order():
    document = make_document([("text", (100, y, 900, y + 80)) for y in range(100, 700, 100)])
    assert count_correct_pairs(document, np.array([0, 5, -1, 9, 20, 21])) == (4, 4)
    assert count_correct_pairs(document, np.array([0, 1, 4, 5, 2, 3])) == (3, 5)
    assert count_correct_pairs(document, np.full(6, -1)) == (0, 0)
