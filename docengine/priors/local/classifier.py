"""A classifier for hundreds to thousands of examples: the average of boosted trees and a small MLP.

The trees learn thresholds. The MLP is more accurate on classes with only one or two examples.
"""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from docengine.ml.mlp import MlpClassifier, MlpTrainingOptions, softmax
from docengine.ml.trees import MAX_LEAVES, TreeEnsemble

_MLP_OPTIONS = MlpTrainingOptions(
    hidden_sizes=(128,), step_count=800, batch_size=128, learning_rate=0.01, weight_decay=0.3, dropout=0.3
)
_LIGHTGBM_PARAMETERS = {
    # Random thresholds and feature subsampling: otherwise the trees overfit on about 30 pages.
    "extra_trees": True,
    "feature_fraction": 0.18,
    "num_leaves": MAX_LEAVES,
    "min_data_in_leaf": 3,
    "min_sum_hessian_in_leaf": 0.1,
    "lambda_l2": 2.0,
    "max_delta_step": 2.0,
    "learning_rate": 0.12,
    "max_bin": 31,
    "min_data_in_bin": 1,
    "feature_pre_filter": False,
    "num_threads": 1,
    "deterministic": True,
    "force_col_wise": True,
    "verbosity": -1,
}


@dataclass(frozen=True)
class WeightedExamples:
    """Training examples: (N, F) features, (N,) class indices and (N,) weights."""

    features: np.ndarray
    targets: np.ndarray
    weights: np.ndarray

    @classmethod
    def concatenate_and_sample(cls, parts: list["WeightedExamples"], max_rows: int) -> "WeightedExamples":
        """Concatenate `parts` and subsample them to about `max_rows` rows at most.

        Rows are sampled in proportion to their weight, and reweighted by the inverse sampling probability.
        """
        parts = [part for part in parts if part.weights.any()]
        if not parts:
            return cls(np.zeros((0, 0)), np.zeros(0, np.int64), np.zeros(0))
        weights = np.concatenate([part.weights for part in parts])
        keep_probabilities = (weights > 0).astype(float)
        if keep_probabilities.sum() > max_rows:
            keep_probabilities = weights
            for _ in range(5):
                keep_probabilities = np.minimum(keep_probabilities * max_rows / keep_probabilities.sum(), 1)
        keep_mask = np.random.default_rng(0).random(len(weights)) < keep_probabilities
        return cls(
            np.concatenate([part.features for part in parts])[keep_mask],
            np.concatenate([part.targets for part in parts])[keep_mask],
            weights[keep_mask] / keep_probabilities[keep_mask],
        )

    def balance_classes(self) -> "WeightedExamples":
        """Return a copy with partly equalised class weights, since AP weights all classes equally."""
        if not len(self.targets):
            return self
        class_weights = np.bincount(self.targets, self.weights)
        return replace(
            self, weights=self.weights * (class_weights.mean() / class_weights[self.targets]) ** 0.4
        )


@dataclass(frozen=True)
class EnsembleClassifier:
    """Boosted trees and an MLP, trained on the same examples, whose probabilities are averaged."""

    class_count: int
    trained_classes: list[int]
    """The classes that had training examples. All other classes get probability 0."""
    models: tuple[TreeEnsemble, MlpClassifier] | None
    """None if fewer than two classes had training examples."""
    trees_text: str = ""
    """The trees in LightGBM's text format."""

    @classmethod
    def fit(cls, examples: WeightedExamples, class_count: int, round_count: int) -> "EnsembleClassifier":
        """Train both models on `examples`, the trees for `round_count` boosting rounds."""
        import lightgbm

        trained_classes, targets = np.unique(examples.targets, return_inverse=True)
        if len(trained_classes) < 2:
            return cls(class_count, trained_classes.tolist(), None)
        objective = (
            {"objective": "multiclass", "num_class": len(trained_classes)}
            if len(trained_classes) > 2
            else {"objective": "binary"}
        )
        dataset = lightgbm.Dataset(examples.features, targets, weight=examples.weights)
        trees_text = lightgbm.train(_LIGHTGBM_PARAMETERS | objective, dataset, round_count).model_to_string()
        mlp = MlpClassifier.fit(
            examples.features, np.eye(len(trained_classes))[targets], examples.weights, _MLP_OPTIONS
        )
        return cls(class_count, trained_classes.tolist(), (TreeEnsemble.parse(trees_text), mlp), trees_text)

    def predict_probabilities(self, features: np.ndarray) -> np.ndarray:
        """Return the (N, class_count) class probabilities for (N, F) `features`."""
        result = np.zeros((len(features), self.class_count))
        if self.models is None or not len(features):
            result[:, self.trained_classes] = 1
            return result
        trees, mlp = self.models
        features = features[:, : len(mlp.feature_mean)]  # an older model lacks the features appended since
        logits = trees.predict_raw_scores(features)
        tree_probabilities = softmax(logits if logits.shape[1] > 1 else np.hstack([0 * logits, logits]))
        result[:, self.trained_classes] = (tree_probabilities + mlp.predict_probabilities(features)) / 2
        return result

    def to_json(self) -> dict[str, Any]:
        """Return the parameters as a JSON-serialisable dictionary. Its keys are part of the file format."""
        data: dict[str, Any] = {"class_count": self.class_count, "seen": self.trained_classes}
        if self.models:
            data |= {"trees": self.trees_text, "network": self.models[1].model_dump()}
        return data

    @classmethod
    def from_json(cls, data: dict[str, Any]) -> "EnsembleClassifier":
        """Create a classifier from the output of `to_json`."""
        models = None
        if "trees" in data:
            models = TreeEnsemble.parse(data["trees"]), MlpClassifier.model_validate(data["network"])
        return cls(data["class_count"], data["seen"], models, data.get("trees", ""))
