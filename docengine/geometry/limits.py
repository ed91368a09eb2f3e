"""The limit on the number of regions of a page, which every model and metric shares."""

import numpy as np

MAX_REGIONS_PER_PAGE = 1000
_LOW_SCORE_RANK_LIMIT = 100
_LOW_SCORE = 0.02
"""Candidates under this score only extend the tail of a precision-recall curve, so few are worth storing."""


def select_top_candidates(scores: np.ndarray, candidates_per_region: int = 1) -> np.ndarray:
    """Return the indices of the candidates to keep, by descending value of the (N,) `scores`.

    These are the top `MAX_REGIONS_PER_PAGE`, except for those that have both a low score and a low rank.
    `candidates_per_region` multiplies both limits, for candidates that still include duplicates.
    """
    count = np.clip(
        np.count_nonzero(scores >= _LOW_SCORE),
        _LOW_SCORE_RANK_LIMIT * candidates_per_region,
        MAX_REGIONS_PER_PAGE * candidates_per_region,
    )
    return np.argsort(-scores, kind="stable")[:count]
