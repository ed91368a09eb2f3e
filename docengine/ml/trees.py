"""Fast NumPy inference for small LightGBM trees, without importing LightGBM.

Tree traversal costs a branch misprediction per split. This module instead evaluates all splits of a tree for
all rows, and uses the outcomes as the bits of an index into a table of leaf values. That is several times
faster than LightGBM.
"""

import re
from dataclasses import dataclass

import numpy as np

MAX_LEAVES = 7
_MAX_SPLITS = MAX_LEAVES - 1
_OUTCOME_COUNT = 2**_MAX_SPLITS
_BATCH_SIZE = 128
"""Rows per batch, chosen so that the intermediate arrays fit in the CPU cache."""


@dataclass(frozen=True)
class TreeEnsemble:
    """Boosted trees of at most `MAX_LEAVES` leaves, stored as lookup tables."""

    feature_indices: np.ndarray
    """(C,) feature index of each distinct split condition."""
    thresholds: np.ndarray
    """(C,) threshold of each distinct split condition."""
    condition_indices: np.ndarray
    """(_MAX_SPLITS, T) condition index of each split of each tree."""
    leaf_values: np.ndarray
    """(T, _OUTCOME_COUNT) leaf value for each bit pattern of split outcomes."""
    output_count: int
    """Number of outputs. Tree t contributes to output `t % output_count`."""

    @classmethod
    def parse(cls, text: str) -> "TreeEnsemble":
        """Parse the output of LightGBM's `model_to_string`. Features must be numeric and never missing."""
        feature_indices, thresholds, left, right, leaf_values = (
            _parse_field(text, key)
            for key in ("split_feature", "threshold", "left_child", "right_child", "leaf_value")
        )
        # A child is a split index, or the bitwise complement of a leaf index. A tree without splits has only
        # leaf 0.
        children = np.nan_to_num([left, right], nan=~0).astype(int)
        tree, outcome = np.arange(len(leaf_values))[:, None], np.arange(_OUTCOME_COUNT)
        node = np.zeros((len(leaf_values), _OUTCOME_COUNT), int)
        for _ in range(_MAX_SPLITS):
            split = node.clip(min=0)
            node = np.where(node >= 0, children[outcome >> split & 1, tree, split], node)
        conditions = np.nan_to_num(feature_indices + 1j * thresholds)[:, :_MAX_SPLITS]
        unique_conditions, condition_indices = np.unique(conditions.T, return_inverse=True)
        output_count = int(_parse_field(text, "num_tree_per_iteration")[0, 0])
        return cls(
            unique_conditions.real.astype(int),
            _floor_to_float32(unique_conditions.imag),
            condition_indices,
            leaf_values[tree, ~node],
            output_count,
        )

    def predict_raw_scores(self, rows: np.ndarray) -> np.ndarray:
        """Return the (N, output_count) raw scores for (N, F) float32 `rows`. N must be at least 1."""
        batches = np.array_split(rows, -(-len(rows) // _BATCH_SIZE))
        return np.concatenate([self._predict_batch(batch) for batch in batches])

    def _predict_batch(self, rows: np.ndarray) -> np.ndarray:
        goes_right = (rows.T.copy().take(self.feature_indices, axis=0) > self.thresholds[:, None]).view(
            np.uint8
        )
        outcomes = np.zeros((len(self.leaf_values), len(rows)), np.uint8)
        for condition_indices in self.condition_indices[::-1]:
            outcomes += outcomes
            outcomes += goes_right.take(condition_indices, axis=0)
        value_indices = outcomes + np.arange(0, self.leaf_values.size, _OUTCOME_COUNT)[:, None]
        return (
            self.leaf_values.take(value_indices, mode="wrap")
            .reshape(-1, self.output_count, len(rows))
            .sum(axis=0)
            .T
        )


def _parse_field(text: str, key: str) -> np.ndarray:
    """Return the (L, MAX_LEAVES) values of the L lines that start with `key`, padded with NaN."""
    lines = [line.split() for line in re.findall(f"\n{key}=(.*)", text)]
    return np.array([line + ["nan"] * (MAX_LEAVES - len(line)) for line in lines], float)


def _floor_to_float32(values: np.ndarray) -> np.ndarray:
    """Round `values` down to float32, which preserves every comparison with a float32."""
    nearest = values.astype(np.float32)
    return np.where(nearest > values, np.nextafter(nearest, np.float32(-np.inf)), nearest)
