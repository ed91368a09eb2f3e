"""`ConvMuon`, against float64 reference implementations that use the SVD instead of matrix iteration."""

import numpy as np
import pytest
import torch

from docengine.training import muon
from docengine.training.muon import ConvMuon, orthogonalize_matrices

LEARNING_RATE, WEIGHT_DECAY, MOMENTUM = 0.05, 0.1, 0.9


@pytest.fixture
def fp32_iteration(monkeypatch):
    """Disable bf16, whose rounding error would require a tolerance that hides wrong coefficients."""
    monkeypatch.setattr(muon, "get_compute_dtype", lambda device: torch.float32)


def compute_muon_weights(weights, gradients):
    velocity = np.zeros_like(weights)
    for gradient in gradients:
        velocity = MOMENTUM * velocity + (1 - MOMENTUM) * gradient
        direction = (MOMENTUM * velocity + (1 - MOMENTUM) * gradient).reshape(len(weights), -1)
        left, values, right = np.linalg.svd(direction / np.linalg.norm(direction), full_matrices=False)
        for _ in range(5):  # a Newton-Schulz step applies this polynomial to each singular value
            values = 3.4445 * values - 4.775 * values**3 + 2.0315 * values**5
        update = 0.2 * np.sqrt(max(direction.shape)) * (left * values) @ right
        weights = (1 - LEARNING_RATE * WEIGHT_DECAY) * weights - LEARNING_RATE * update.reshape(weights.shape)
    return weights


def compute_adamw_weights(weights, gradients):
    first_moment = second_moment = np.zeros_like(weights)
    for step, gradient in enumerate(gradients, start=1):
        first_moment = MOMENTUM * first_moment + (1 - MOMENTUM) * gradient
        second_moment = 0.99 * second_moment + 0.01 * gradient**2
        update = first_moment / (1 - MOMENTUM**step) / (np.sqrt(second_moment / (1 - 0.99**step)) + 1e-8)
        weights = (1 - LEARNING_RATE * WEIGHT_DECAY) * weights - LEARNING_RATE * update
    return weights


@pytest.mark.parametrize("shape", [(1, 8, 40), (1, 40, 8)])
def test_orthogonalization_keeps_singular_vectors_and_moves_singular_values_near_one(shape):
    matrix = 100 * torch.randn(shape, generator=torch.Generator().manual_seed(0))
    left, _, right = torch.linalg.svd(matrix, full_matrices=False)
    assert torch.allclose(left.mT @ orthogonalize_matrices(matrix) @ right.mT, torch.eye(8), atol=0.35)


@pytest.mark.usefixtures("fp32_iteration")
@pytest.mark.parametrize(
    ("shape", "memory_format", "compute_expected"),
    [
        pytest.param((32, 8, 3, 3), torch.channels_last, compute_muon_weights, id="channels-last"),
        pytest.param((32, 8, 3, 3), torch.contiguous_format, compute_muon_weights, id="convolution"),
        pytest.param((48, 16), torch.contiguous_format, compute_muon_weights, id="tall-matrix"),
        pytest.param((31, 8, 3, 3), torch.contiguous_format, compute_adamw_weights, id="output-layer"),
        pytest.param((64,), torch.contiguous_format, compute_adamw_weights, id="bias"),
    ],
)
def test_three_steps_match_the_reference_update(shape, memory_format, compute_expected):
    initial_weights, *gradients = np.random.default_rng(0).normal(size=(4, *shape))

    def to_tensor(array):
        return torch.tensor(array, dtype=torch.float32).contiguous(memory_format=memory_format)

    parameter = torch.nn.Parameter(to_tensor(initial_weights))
    optimizer = ConvMuon([parameter], LEARNING_RATE, WEIGHT_DECAY, MOMENTUM)
    for gradient in gradients:
        parameter.grad = to_tensor(gradient)
        optimizer.step()
    expected = compute_expected(initial_weights, gradients)
    np.testing.assert_allclose(parameter.detach().numpy(), expected, rtol=0, atol=1e-5)


def test_step_skips_a_parameter_without_a_gradient():
    parameter = torch.nn.Parameter(torch.ones(32, 32))
    ConvMuon([parameter], LEARNING_RATE, WEIGHT_DECAY, MOMENTUM).step()
    assert torch.equal(parameter, torch.ones(32, 32))
