"""Greedy suppression and matching. The caller supplies the overlap criterion and the priority order."""

import numpy as np


def nms(conflicts: np.ndarray, order: np.ndarray, initial_keep_mask: np.ndarray | None = None) -> np.ndarray:
    """Run greedy non-maximum suppression, and return the (N,) mask of kept regions.

    Args:
        conflicts: (N, N) bool; `conflicts[i, j]` is true if keeping region j suppresses region i.
        order: Indices of the eligible regions, highest priority first.
        initial_keep_mask: (N,) regions that are kept unconditionally, before any in `order`.
    """
    keep_mask = np.zeros(len(conflicts), bool)
    if initial_keep_mask is not None:
        keep_mask[:] = initial_keep_mask
    is_suppressed = conflicts[:, keep_mask].any(axis=1)
    for index in order.tolist():
        if not is_suppressed[index]:
            keep_mask[index] = True
            is_suppressed |= conflicts[:, index]
    return keep_mask


def select_independent_set(conflicts: np.ndarray, gains: np.ndarray) -> np.ndarray:
    """Return the (N,) mask of a set without `conflicts` whose sum of the (N,) `gains` is high.

    `conflicts` is (N, N) bool and symmetric. After `nms`, each suppressed region is tried in place of its
    suppressors, so that several parts replace a whole whose gain is lower than their sum.
    """
    order = np.argsort(-gains, kind="stable")
    order = order[gains[order] > 0]
    keep_mask = nms(conflicts, order)
    for index in order.tolist():
        if keep_mask[index]:
            continue
        trial_mask = keep_mask & ~conflicts[index]
        trial_mask[index] = True
        is_freed = conflicts[keep_mask & conflicts[index]].any(axis=0)
        trial_mask = nms(conflicts, order[is_freed[order]], trial_mask)
        if gains[trial_mask].sum() > gains[keep_mask].sum():
            keep_mask = trial_mask
    return keep_mask


def find_duplicates(conflicts: np.ndarray) -> np.ndarray:
    """Return the (N,) mask of regions that conflict with any region of a lower index.

    `conflicts` is (N, N) bool. Unlike in `nms`, a duplicate still suppresses the regions after it.
    """
    return np.tril(conflicts, -1).any(axis=1)


def greedy_match(rows: np.ndarray, columns: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Select one-to-one matches from the (K,) index pairs `rows` and `columns`, highest priority first.

    Returns the row and column indices of the matches, in the order of selection.
    """
    matches: dict[int, int] = {}
    matched_columns: set[int] = set()
    for row, column in zip(rows.tolist(), columns.tolist(), strict=True):
        if row not in matches and column not in matched_columns:
            matches[row] = column
            matched_columns.add(column)
    return np.array(list(matches), dtype=int), np.array(list(matches.values()), dtype=int)
