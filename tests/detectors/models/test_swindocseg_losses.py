"""Tests of SwinDocSegmenter's formulas against analytically computed values."""

import importlib
from math import e, exp, log, sqrt

import numpy as np
import pytest
import torch
from mmengine.structures import InstanceData

from docengine.detectors import compat

FEATURES = torch.tensor([[1.0, 0], [0, 1], [-1, 0]])


def import_model_module(name):
    """Import a module that depends on `mmdet.models`, which requires `register_mmdet` first."""
    compat.register_mmdet()
    return importlib.import_module(f"docengine.detectors.models.{name}")


@pytest.fixture
def contrast():
    return import_model_module("swindocseg.contrast")


@pytest.fixture
def masks():
    return import_model_module("swindocseg.masks")


def test_low_level_loss(contrast):
    # At τ = 0.5 the logits are (2, 0, −2) for the first region, and (0, 2, 0) for the second.
    first, second = log(e**2 + 1 + e**-2), log(2 + e**2)
    regions, classes = FEATURES[:2], torch.tensor([0, 1])
    loss = contrast.compute_low_level_loss(FEATURES, torch.tensor([0, 1, -1]), regions, classes, 0.5)
    assert loss.item() == pytest.approx((first - 2 + second - 2) / 2)
    loss = contrast.compute_low_level_loss(FEATURES, torch.tensor([0, 1, 0]), regions, classes, 0.5)
    assert loss.item() == pytest.approx((first - 2 + first + 2 + second - 2) / 3)


def test_high_level_loss_and_concentrations(contrast):
    # The first prototype's members lie at 0 and √2 from it, the second's one at √2. The third has none.
    prototypes, labels = torch.tensor([[1.0, 0], [0, 1], [0, -1]]), torch.tensor([0, 0, 1])
    raw_concentrations = np.array([sqrt(2) / (2 * log(12)), sqrt(2) / log(11)])
    first_concentration, second_concentration = 0.5 * raw_concentrations / raw_concentrations.mean()
    actual = contrast.compute_concentrations(FEATURES, prototypes, labels[:, None] == torch.arange(3), 0.5)
    assert actual[:2].tolist() == pytest.approx([first_concentration, second_concentration])
    first, second = (
        log(exp(1 / first_concentration) + 1 + exp(-1 / first_concentration)),
        log(2 + exp(1 / second_concentration)),
    )
    loss = contrast.compute_high_level_loss(FEATURES, labels, prototypes, 0.5)
    assert loss.item() == pytest.approx((first - 1 / first_concentration + first + second) / 3)


@pytest.mark.parametrize(("labels", "expected"), [([-1, -1, -1], 0), ([0, -1, -1], log(e + 1 + 1 / e) - 1)])
def test_high_level_loss_is_finite_for_degenerate_prototypes(contrast, labels, expected):
    features = FEATURES.clone().requires_grad_()
    loss = contrast.compute_high_level_loss(features, torch.tensor(labels), FEATURES[:2], 1.0)
    loss.backward()
    assert loss.item() == pytest.approx(expected) and features.grad.isfinite().all()


def test_mask_cross_entropy_and_dice_losses(masks):
    # The probabilities are (3/4, 1/2) and (1/4, 1/4).
    logits = torch.tensor([[log(3), 0], [-log(3), -log(3)]])
    cross_entropy, dice = masks.compute_mask_losses(logits, torch.tensor([[1.0, 0], [0, 0]])).tolist()
    assert cross_entropy == pytest.approx((log(4 / 3) + log(2)) / 2 + log(4 / 3))
    assert dice == pytest.approx(1 - (2 * 0.75 + 1) / (1.25 + 1 + 1) + 1 - 1 / (0.5 + 1))


def test_set_loss_with_negative_denoising_query():
    set_loss, focal = (
        import_model_module("dino.set_loss"),
        import_model_module("class_losses").compute_focal_loss,
    )
    box = torch.tensor([[0.5, 0.5, 0.2, 0.2]])
    targets = [set_loss.QueryTargets(box, torch.tensor([0]), torch.ones(1, 1), torch.zeros(0, 4))]
    # The positive query has probability 1/2 and is shifted by half its width. The negative has 3/4.
    boxes = torch.tensor([[[0.6, 0.5, 0.2, 0.2], [0.1, 0.1, 0.1, 0.1]]])
    layer = set_loss.QueryOutputs(torch.tensor([[[0], [log(3)]]]), boxes)
    loss = set_loss.SetLoss(None, lambda *arguments: focal(*arguments, alpha=0.25, gamma=2), 4, 5, 2)
    losses = loss([set_loss.MatchedQueries(layer, set_loss.build_denoising_matches(targets, 1))], targets)
    classes = 0.25 * 0.5**2 * log(2) + 0.75 * 0.75**2 * log(4)
    expected = {"loss_cls": 4 * classes, "loss_bbox": 5 * 0.1, "loss_iou": 2 * (1 - 1 / 3)}
    assert {name: value.item() for name, value in losses.items()} == pytest.approx(expected, rel=1e-5)


def test_mask_weight_factor_decays_to_one(masks):
    assert [masks.compute_mask_weight_factor(progress, 3) for progress in (0, 0.25, 1)] == [3, 2.5, 1]


def test_small_mask_is_sampled_at_its_location_on_padded_page(masks):
    from mmdet.structures.mask import BitmapMasks

    bitmap = np.zeros((1, 400, 200), np.uint8)
    bitmap[0, 300:312, 40:56] = 1
    regions = InstanceData(bboxes=torch.tensor([[40.0, 300, 56, 312]]), masks=BitmapMasks(bitmap, 400, 200))
    pixel_embeddings = torch.full((1, 120, 90), -20.0)
    pixel_embeddings[0, 75:78, 10:14] = 20
    torch.manual_seed(0)
    page = masks.PageMasks.from_instances(pixel_embeddings, regions, 1000)
    assert page.targets.mean() > 0.1 and page.region_features.item() == pytest.approx(20)
    correct_losses, inverted_losses = (
        page.compute_losses(torch.tensor([[sign]]), torch.tensor([0])) for sign in (1.0, -1.0)
    )
    assert (correct_losses < 0.05).all() and (inverted_losses > 0.9).all()


def test_predicted_mask_is_clipped_to_its_box(masks):
    logits = torch.tensor([[[1.0, 1, 1], [-1, -1, -1]]])
    expected = torch.zeros(1, 8, 12, dtype=torch.bool)
    expected[0, 1:4, 2:10] = True
    assert torch.equal(masks.binarize_masks(logits, torch.tensor([[2.5, 1, 9.2, 8]]), (8, 12)), expected)
