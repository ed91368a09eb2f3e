import lightgbm
import numpy as np
import pytest

from docengine.ml.trees import MAX_LEAVES, TreeEnsemble


@pytest.mark.parametrize(("class_count", "min_leaf_size"), [(2, 3), (4, 3), (4, 100), (2, 1000)])
def test_raw_scores_match_lightgbm(class_count, min_leaf_size):
    """Cover trees with few or no splits too, which a large `min_leaf_size` produces."""
    rng = np.random.default_rng(class_count)
    rows = (rng.normal(size=(300, 9)) * (rng.random((300, 9)) > 0.3)).astype(np.float32)
    targets = (rows[:, :class_count] + rng.normal(size=(300, class_count))).argmax(axis=1)
    objective = (
        {"objective": "multiclass", "num_class": class_count} if class_count > 2 else {"objective": "binary"}
    )
    options = {"num_leaves": MAX_LEAVES, "min_data_in_leaf": min_leaf_size, "num_threads": 1, "verbosity": -1}
    booster = lightgbm.train(options | objective, lightgbm.Dataset(rows, targets), 20)
    trees = TreeEnsemble.parse(booster.model_to_string())
    threshold_rows = trees.thresholds[abs(trees.thresholds) > 1e-30, None].repeat(9, axis=1)
    rows = np.concatenate([rows, threshold_rows, np.nextafter(threshold_rows, np.float32(np.inf))])
    expected = booster.predict(rows, raw_score=True, num_threads=1).reshape(len(rows), -1)
    assert np.allclose(trees.predict_raw_scores(rows), expected, rtol=0, atol=1e-9)
