"""A small MLP classifier in NumPy. It trains in less time than torch takes to import."""

from dataclasses import dataclass
from itertools import pairwise
from typing import Annotated

import numpy as np
from pydantic import Field

from docengine.ml.parameters import JsonFloat32Array, SavedParameters


@dataclass(frozen=True)
class MlpTrainingOptions:
    """The hyperparameters of `MlpClassifier.fit`."""

    hidden_sizes: tuple[int, ...]
    step_count: int
    batch_size: int
    learning_rate: float
    weight_decay: float
    dropout: float


class MlpClassifier(SavedParameters):
    """A ReLU network with a softmax output, over compressed and standardised features."""

    feature_mean: Annotated[JsonFloat32Array, Field(alias="centre")]
    feature_scale: Annotated[JsonFloat32Array, Field(alias="scale")]
    weights: list[JsonFloat32Array]
    biases: list[JsonFloat32Array]

    @classmethod
    def fit(
        cls,
        features: np.ndarray,
        targets: np.ndarray,
        sample_weights: np.ndarray,
        options: MlpTrainingOptions,
        feature_divisors: np.ndarray | float = 1.0,
    ) -> "MlpClassifier":
        """Minimise the cross-entropy by AdamW without bias correction.

        Args:
            features: (N, F).
            targets: (N, classes) probabilities.
            sample_weights: (N,) relative probability that a row is sampled.
            options: The hyperparameters.
            feature_divisors: (F,) or a scalar, by which the standardised features are divided.
        """
        rng = np.random.default_rng(0)
        layer_shapes = pairwise([features.shape[1], *options.hidden_sizes, targets.shape[1]])
        parameters = [
            0.05 * rng.standard_normal(shape, np.float32)
            for layer_shape in layer_shapes
            for shape in (layer_shape, layer_shape[1])
        ]
        compressed = _compress_range(features)
        model = cls(
            feature_mean=compressed.mean(axis=0),
            feature_scale=(compressed.std(axis=0) + 0.05) * feature_divisors,
            weights=parameters[::2],
            biases=parameters[1::2],
        )
        inputs, targets = model._normalize_features(features), targets.astype(np.float32)
        first_moments, second_moments = ([np.zeros_like(values) for values in parameters] for _ in range(2))
        batches = rng.choice(
            len(targets), (options.step_count, options.batch_size), p=sample_weights / sample_weights.sum()
        )
        for step, rows in enumerate(batches):
            gradients = model._compute_gradients(inputs[rows], targets[rows], options.dropout, rng)
            learning_rate = options.learning_rate * (1 - step / options.step_count)
            for values, gradient, first_moment, second_moment in zip(
                parameters, gradients, first_moments, second_moments, strict=True
            ):
                first_moment += 0.1 * (gradient - first_moment)
                second_moment += 0.01 * (gradient**2 - second_moment)
                values -= learning_rate * (
                    first_moment / np.sqrt(second_moment + 1e-12) + options.weight_decay * values
                )
        return model

    def predict_probabilities(self, features: np.ndarray) -> np.ndarray:
        """Return the (N, classes) probabilities for (N, F) `features`."""
        activations = self._normalize_features(features)
        for weights, biases in zip(self.weights[:-1], self.biases[:-1], strict=True):
            activations = np.maximum(_multiply_matrices(activations, weights) + biases, 0)
        return softmax(_multiply_matrices(activations, self.weights[-1]) + self.biases[-1])

    def _normalize_features(self, features: np.ndarray) -> np.ndarray:
        return ((_compress_range(features) - self.feature_mean) / self.feature_scale).clip(-5, 5)

    def _compute_gradients(
        self, activations: np.ndarray, targets: np.ndarray, dropout: float, rng: np.random.Generator
    ) -> list[np.ndarray]:
        """Return the gradient of each layer's weights and then of its biases, first layer first."""
        layers = []
        for depth, (weights, biases) in enumerate(zip(self.weights, self.biases, strict=True)):
            # One multiplier applies both dropout and, after the input layer, ReLU.
            multiplier = (rng.random(activations.shape, np.float32) >= dropout) / np.float32(1 - dropout)
            if depth:
                multiplier *= activations > 0
            layer_input = activations * multiplier
            layers.append((layer_input, multiplier, weights))
            activations = _multiply_matrices(layer_input, weights) + biases
        error = (softmax(activations) - targets) / len(targets)
        gradients: list[np.ndarray] = []
        while layers:
            layer_input, multiplier, weights = layers.pop()
            gradients[:0] = _multiply_matrices(layer_input.T, error), error.sum(axis=0)
            if layers:
                error = _multiply_matrices(error, weights.T) * multiplier
        return gradients


def softmax(logits: np.ndarray) -> np.ndarray:
    """Normalise (N, classes) `logits` to probabilities. Importing SciPy's would slow the start of `fuse`."""
    exponentials = np.exp(logits - logits.max(axis=1, keepdims=True))
    return exponentials / exponentials.sum(axis=1, keepdims=True)


def _multiply_matrices(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    """Compute `a @ b` in blocks of 8 rows. BLAS multithreads larger products, which is slow on busy cores."""
    padded = np.zeros((len(a) + -len(a) % 8, a.shape[1]), a.dtype)
    padded[: len(a)] = a
    return (padded.reshape(-1, 8, a.shape[1]) @ np.ascontiguousarray(b)).reshape(-1, b.shape[1])[: len(a)]


def _compress_range(features: np.ndarray) -> np.ndarray:
    """Apply arcsinh, because distances and counts have long-tailed distributions."""
    return np.arcsinh(2 * features, dtype=np.float32)
