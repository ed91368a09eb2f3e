"""MAP logistic regression with a Gaussian prior, which regularises fits to a few labels."""

import numpy as np

_MIN_PROBABILITY = 1e-4
_MAX_ITERATIONS = 30
_CONVERGENCE_TOLERANCE = 1e-4


def sigmoid(logits: np.ndarray) -> np.ndarray:
    """Convert logits to probabilities, without overflow."""
    return 0.5 + 0.5 * np.tanh(logits / 2)


def logit(probabilities: np.ndarray) -> np.ndarray:
    """Convert probabilities to logits, clipped so that 0 and 1 give finite values."""
    clipped = np.clip(probabilities, _MIN_PROBABILITY, 1 - _MIN_PROBABILITY)
    return np.log(clipped / (1 - clipped))


def fit_logistic_regression(
    features: np.ndarray, targets: np.ndarray, prior_mean: np.ndarray, prior_std: np.ndarray
) -> np.ndarray:
    """Return the (F,) MAP weights.

    `features` is (N, F), `targets` is (N,) with any values from 0 to 1, and the prior's arrays are (F,).
    """
    labels, class_std = np.zeros(len(targets), int), np.zeros(len(prior_mean))
    return fit_per_class_regression(features, labels, targets, 1, prior_mean, prior_std, class_std)[0]


def fit_per_class_regression(
    features: np.ndarray,
    labels: np.ndarray,
    targets: np.ndarray,
    class_count: int,
    prior_mean: np.ndarray,
    prior_std: np.ndarray,
    class_std: np.ndarray,
) -> np.ndarray:
    """Return (classes, F) weights: the sum of shared weights and an offset for each class.

    `labels` is (N,) class indices. `class_std` is the (F,) prior standard deviation of the offsets, and 0 for
    a feature that has none. The other arguments are as in `fit_logistic_regression`. The solver is Newton's
    method with step halving, and its memory is linear in N and in `class_count`.
    """
    order = np.argsort(labels, kind="stable")
    class_starts = np.searchsorted(labels[order], np.arange(1, class_count))
    class_features = np.split(features[order].astype(float), class_starts)
    targets = targets[order]
    # Row 0 holds the shared weights, and the other rows the offsets. All are in units of their prior's
    # standard deviation, so that an offset whose `class_std` is 0 needs no special case.
    parameters = np.zeros((1 + class_count, len(prior_mean)))

    def compute_weights(parameters: np.ndarray) -> np.ndarray:
        return prior_mean + parameters[0] * prior_std + parameters[1:] * class_std

    def compute_logits(parameters: np.ndarray) -> np.ndarray:
        return np.concatenate(list(map(np.matmul, class_features, compute_weights(parameters))))

    def compute_loss(parameters: np.ndarray) -> float:
        logits = compute_logits(parameters)
        return (np.logaddexp(0, logits) - targets * logits).sum() + np.square(parameters).sum() / 2

    for _ in range(_MAX_ITERATIONS):
        probabilities = sigmoid(compute_logits(parameters))
        errors = np.split(probabilities - targets, class_starts)
        variances = np.split(probabilities * (1 - probabilities), class_starts)
        class_gradients = np.array(list(map(np.matmul, errors, class_features)))
        class_hessians = np.array(
            [(rows.T * variance) @ rows for rows, variance in zip(class_features, variances, strict=True)]
        )
        gradient = parameters + np.vstack(
            [class_gradients.sum(axis=0) * prior_std, class_gradients * class_std]
        )
        step = _solve_newton_step(class_hessians, gradient, prior_std, class_std)
        if (gradient * step).sum() < _CONVERGENCE_TOLERANCE:
            break
        previous_loss = compute_loss(parameters)
        while compute_loss(parameters - step) > previous_loss:
            step /= 2
        parameters = parameters - step
    return compute_weights(parameters)


def _solve_newton_step(
    class_hessians: np.ndarray, gradient: np.ndarray, prior_std: np.ndarray, class_std: np.ndarray
) -> np.ndarray:
    """Return the (1 + classes, F) step for `gradient`, given the (classes, F, F) Hessians of the likelihood.

    The classes interact only through the shared weights, so a Schur complement eliminates their offsets.
    """
    identity = np.eye(len(prior_std))
    shared_block = identity + np.outer(prior_std, prior_std) * class_hessians.sum(axis=0)
    cross_blocks = np.outer(prior_std, class_std) * class_hessians
    inverse_blocks = np.linalg.inv(identity + np.outer(class_std, class_std) * class_hessians)
    projections = cross_blocks @ inverse_blocks
    shared_step = np.linalg.solve(
        shared_block - (projections @ cross_blocks.mT).sum(axis=0),
        gradient[0] - np.einsum("cij,cj->i", projections, gradient[1:]),
    )
    class_steps = np.einsum("cij,cj->ci", inverse_blocks, gradient[1:] - shared_step @ cross_blocks)
    return np.vstack([shared_step, class_steps])
