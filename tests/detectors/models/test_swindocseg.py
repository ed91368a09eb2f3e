"""End-to-end tests of a reduced SwinDocSegmenter."""

import copy
from dataclasses import replace

import numpy as np
import pytest
import torch
from mmengine.structures import InstanceData

from docengine.detectors.checkpoint import read_weights, save_model
from docengine.detectors.config import DetectorConfig
from docengine.detectors.inference import Detector, build_batch
from docengine.detectors.initialization import build_initial_model
from docengine.errors import UserError
from docengine.prediction.config_validation import require_trusted_config
from docengine.training.hooks import checkpoints
from docengine.training.schedule import TrainingSchedule
from docengine.training.semi_supervised.options import PAPER_OPTIONS
from docengine.training.train import train_detector
from tests.support.small_models import write_config
from tests.support.text_models import write_tiny_clip

SWIN_OPTIONS = {"embed_dims": 8, "depths": [2, 1, 1, 1], "num_heads": [1, 1, 2, 2], "window_size": 4}
BOXES = [[8, 8, 56, 30], [8, 40, 56, 60]]
WHOLE_PAGE = [[-99, -99, 199, 199]]
SET_LOSSES = {"loss_cls", "loss_bbox", "loss_iou"}
MASK_LOSSES = {"loss_mask", "loss_dice"}


def write_small_config(directory, source=None, **swin):
    attention = {"embed_dims": 32, "num_heads": 2}
    layer = {"self_attn_cfg": attention, "ffn_cfg": {"embed_dims": 32, "feedforward_channels": 32}}
    model = {
        "num_queries": 12,
        "backbone": {"source": source} | SWIN_OPTIONS | swin,
        "neck": {"in_channels": [16, 32, 64], "out_channels": 32, "norm_cfg": {"num_groups": 4}},
        "encoder": {"num_layers": 1, "layer_cfg": layer},
        "decoder": {"num_layers": 2, "layer_cfg": layer | {"cross_attn_cfg": attention}},
        "positional_encoding": {"num_feats": 16},
        "bbox_head": {"embed_dims": 32, "mask_dims": 16, "mask_points": 256},
        "dn_cfg": {"group_cfg": {"num_dn_queries": 6}},
    }
    return write_config(directory, "swindocseg-tiny", model=model, page_input={"long_side": 96})


@pytest.fixture(scope="module")
def config_path(tmp_path_factory):
    return write_small_config(tmp_path_factory.mktemp("config"))


@pytest.fixture(scope="module")
def detector_config(config_path, classes):
    return replace(DetectorConfig.from_config(config_path, classes), outlines=True)


@pytest.fixture(scope="module")
def initial_model(detector_config):
    torch.manual_seed(0)
    return build_initial_model(detector_config, None)[0]


@pytest.fixture
def model(initial_model):
    return copy.deepcopy(initial_model)


def build_instances(boxes, shape, weight=1.0):
    """Return instances whose masks are the lower left halves of their boxes."""
    from mmdet.structures.mask import PolygonMasks

    triangles = [[np.array(box, float)[[0, 1, 2, 3, 0, 3]]] for box in boxes]
    return InstanceData(
        bboxes=torch.tensor(boxes).float().reshape(-1, 4),
        labels=torch.arange(len(boxes)) % 2,
        weights=torch.full([len(boxes)], weight),
        masks=PolygonMasks(triangles, *shape).to_bitmap(),
    )


def build_two_page_batch():
    """Return a portrait and a landscape page, so that both are padded."""
    pixels = np.random.default_rng(0).integers(0, 255, (96, 64, 3), np.uint8)
    return build_batch([pixels, pixels.swapaxes(0, 1)])


def run_training_pass(model, pages=(BOXES, BOXES[:1]), weight=1.0, ignored=(), training_progress=0.0):
    batch = build_two_page_batch()
    for sample, boxes in zip(batch["data_samples"], pages, strict=True):
        sample.gt_instances = build_instances(boxes, sample.img_shape, weight)
        sample.ignored_instances = build_instances(ignored, sample.img_shape)
        sample.set_metainfo({"training_progress": training_progress})
    torch.manual_seed(0)
    batch = model.train().data_preprocessor(batch, training=True)
    return model.loss(batch["inputs"], batch["data_samples"]), batch["data_samples"]


def compute_losses(model, **options):
    with torch.no_grad():
        return {name: loss.item() for name, loss in run_training_pass(model, **options)[0].items()}


def set_loss_options(model, **overrides):
    model.bbox_head.loss_options = replace(model.bbox_head.loss_options, **overrides)
    return model


def find_differing_losses(first, second):
    return {
        name for name in first | second if first.get(name, 0) != pytest.approx(second.get(name, 0), rel=1e-5)
    }


def test_large_preset_matches_paper(classes):
    detector_config = DetectorConfig.from_config("swindocseg-large", classes)
    with torch.device("meta"), pytest.MonkeyPatch.context() as patch:
        patch.setattr(torch.Tensor, "item", lambda self: 0.0)  # Swin reads its drop rates from a tensor
        model = detector_config.build_model()
    assert sum(parameter.numel() for parameter in model.parameters()) == pytest.approx(223e6, rel=0.02)
    assert (detector_config.page_input.long_side, model.num_queries) == (1024, 300)
    head, optimizer = model.bbox_head, detector_config.optim_wrapper["optimizer"]
    weights = [loss.loss_weight for loss in (head.loss_cls, head.loss_bbox, head.loss_iou)]
    assert [*weights, head.loss_options.mask_weight, head.loss_options.dice_weight] == [4, 5, 2, 5, 5]
    assert (optimizer["lr"], optimizer["weight_decay"]) == (1e-4, 0.05)


def test_every_parameter_has_gradient_unchanged_by_recompute(detector_config, model):
    for parameter in model.parameters():  # zero-initialized layers would block the gradient
        parameter.data += 0.01 * torch.randn_like(parameter)
    checkpointed = replace(detector_config, model=detector_config.model | {"recompute": True}).build_model()
    for candidate in (model, checkpointed):
        candidate.load_state_dict(model.state_dict())
        sum(run_training_pass(candidate)[0].values()).backward()
    for (name, parameter), other in zip(model.named_parameters(), checkpointed.parameters(), strict=True):
        assert torch.allclose(parameter.grad, other.grad, atol=1e-5) and parameter.grad.any(), name


@pytest.mark.parametrize(
    ("override", "changed"),
    [
        ({"low_level_contrast": False}, {"loss_low"}),
        ({"high_level_contrast": False}, {"loss_high"}),
        ({"temperature": 0.6}, {"loss_low", "loss_high"}),
        ({"mask_denoising": False}, MASK_LOSSES),
        ({"decaying_mask_weight": False}, set()),
    ],
)
def test_loss_option_changes_only_its_losses(model, override, changed):
    assert (
        find_differing_losses(compute_losses(model), compute_losses(set_loss_options(model, **override)))
        == changed
    )


def test_denoising_adds_loss_and_does_not_affect_matching_queries(model):
    losses, baseline = (
        compute_losses(model),
        compute_losses(set_loss_options(model, contrastive_denoising=False)),
    )
    assert all(losses[name] > baseline[name] for name in SET_LOSSES | MASK_LOSSES)
    model = set_loss_options(model, contrastive_denoising=True, mask_matching=False)
    samples, baseline_samples = (
        run_training_pass(model)[1],
        run_training_pass(set_loss_options(model, contrastive_denoising=False))[1],
    )
    assert torch.allclose(
        samples[0].gt_instances.features, baseline_samples[0].gt_instances.features, atol=1e-4
    )


def test_box_noise_is_below_tenth_for_positive_and_fifth_for_negative_queries(model):
    from mmdet.structures.bbox import bbox_cxcywh_to_xyxy

    box = torch.tensor([[0.25, 0.25, 0.75, 0.75]])
    noised = bbox_cxcywh_to_xyxy(model.dn_query_generator.generate_dn_bbox_query(box, 200).sigmoid())
    offset_fractions = (noised - box).abs() / 0.5
    extremes = [
        extreme.item()
        for half in (offset_fractions[::2], offset_fractions[1::2])
        for extreme in half.aminmax()
    ]
    assert extremes == pytest.approx([0, 0.1, 0.1, 0.2], abs=0.005)


def test_mask_cost_decides_match_between_similar_boxes(model):
    from docengine.detectors.models.dino.set_loss import QueryOutputs, QueryTargets

    boxes = torch.tensor([[[0.5, 0.5, 0.2, 0.2], [0.51, 0.5, 0.2, 0.2]]])
    targets = [QueryTargets(boxes[0, :1], torch.tensor([0]), torch.eye(2)[:1], torch.zeros(0, 4))]
    layer, head = QueryOutputs(torch.zeros(1, 2, 2), boxes), model.bbox_head
    masks = {0: (torch.tensor([[-2.0, 2], [2, -2]]), torch.tensor([[1.0, 0]]))}
    # The second query's box costs 5 × 0.01 + 2 × 2/21 = 0.24 more. Its mask's cross-entropy is 2 less.
    matched_queries = [
        head._build_hybrid_set_loss(weight, 0).match_queries(layer, targets, masks).matches[0][0]
        for weight in (0.11, 0.13)
    ]
    assert [query.item() for query in matched_queries] == [0, 1]
    model.bbox_head.mask_branch.layers[-1].weight.data *= 100  # untrained masks are nearly identical
    crowded = {"pages": [[[x, 8, x + 10, 60] for x in range(0, 50, 8)]] * 2}
    assert find_differing_losses(
        compute_losses(model, **crowded),
        compute_losses(set_loss_options(model, mask_matching=False), **crowded),
    )


def test_mask_weight_decays_only_during_domain_adaptation(model):
    baseline = compute_losses(set_loss_options(model, mask_matching=False))
    model.bbox_head.is_adapting = True
    for training_progress, factor in [(0, 3), (0.5, 2), (1, 1)]:
        expected = baseline | {name: factor * baseline[name] for name in MASK_LOSSES}
        assert not find_differing_losses(compute_losses(model, training_progress=training_progress), expected)
    assert not find_differing_losses(
        compute_losses(set_loss_options(model, decaying_mask_weight=False)), baseline
    )


def test_ignored_regions_have_no_loss_and_soft_labels_change_only_class_loss(model):
    assert compute_losses(model, pages=[[], []])["loss_cls"] > 0
    total_loss = sum(run_training_pass(model, [[], []], ignored=WHOLE_PAGE)[0].values())
    total_loss.backward()
    assert total_loss == 0 and not any(
        parameter.grad.any() for parameter in model.parameters() if parameter.grad is not None
    )
    assert find_differing_losses(compute_losses(model), compute_losses(model, weight=0.6)) == {"loss_cls"}
    # All other queries are ignored, so the matched query has no negatives.
    single_region = compute_losses(model, pages=[BOXES[:1], []], ignored=WHOLE_PAGE)
    assert single_region["loss_low"] == single_region["loss_high"] == 0


def test_every_region_gets_query_features_with_too_few_queries(model):
    losses, samples = run_training_pass(
        model, [[], [[x, y, x + 9, y + 0.2] for x in range(0, 50, 10) for y in (5, 20, 40)]]
    )
    assert [tuple(sample.gt_instances.features.shape) for sample in samples] == [(0, 32), (15, 32)]
    assert sum(losses.values()).isfinite()


@torch.no_grad()
def test_masks_are_predicted_only_if_labels_have_polygons(detector_config, model):
    predictions = [sample.pred_instances for sample in model.eval().test_step(build_two_page_batch())]
    assert [tuple(page.masks.shape) for page in predictions] == [(24, 96, 64), (24, 64, 96)]
    assert predictions[0].masks.dtype == torch.bool
    box_only_model = replace(detector_config, outlines=False).build_model().eval()
    box_only_model.load_state_dict(model.state_dict())
    box_only_model.pixel_embedding = None
    baseline = box_only_model.test_step(build_two_page_batch())[0].pred_instances
    assert "masks" not in baseline and torch.equal(baseline.bboxes, predictions[0].bboxes)


def test_options_reach_head_and_invalid_value_is_rejected(config_path, classes):
    options = {"model.bbox_head.temperature": 0.2, "model.bbox_head.mask_matching": False}
    loss_options = (
        DetectorConfig.from_config(config_path, classes, options=options).build_model().bbox_head.loss_options
    )
    assert (loss_options.temperature, loss_options.mask_matching) == (0.2, False)
    with pytest.raises(UserError, match=r"temperature.* 0"):
        DetectorConfig.from_config(
            config_path, classes, options={"model.bbox_head.temperature": 0}
        ).build_model()


@pytest.mark.slow
def test_resumed_domain_adaptation_matches_uninterrupted_run(
    detector_config, model, config_path, example, tmp_path, monkeypatch
):
    def train(name, **options):
        semi_supervised = replace(PAPER_OPTIONS, text_encoder=str(clip))
        arguments = {
            "minutes": 0,
            "steps": 3,
            "initial_weights": tmp_path,
            "semi_supervised": semi_supervised,
        }
        train_detector(config_path, [example], ["stamp", "text"], tmp_path / name, **arguments, **options)
        return read_weights(tmp_path / name)[0]

    def interrupt(training_progress):
        if training_progress > 0.3:
            raise KeyboardInterrupt

    save_model(tmp_path, detector_config, model)
    clip = write_tiny_clip(tmp_path / "clip")
    monkeypatch.setattr(checkpoints, "CHECKPOINT_INTERVAL_SECONDS", 0)
    uninterrupted = train("uninterrupted")
    with pytest.raises(KeyboardInterrupt):
        train("interrupted", progress=interrupt)
    assert (tmp_path / "interrupted" / checkpoints.CHECKPOINT_FILE).exists()
    undecayed = train("undecayed", options={"model.bbox_head.decaying_mask_weight": False})
    is_identical = [
        all(map(torch.equal, uninterrupted.values(), other.values()))
        for other in (train("interrupted"), undecayed)
    ]
    assert is_identical == [True, False]

    schedule = TrainingSchedule.load(tmp_path / "interrupted")
    assert schedule.taken_weights == sorted(uninterrupted) and schedule.unfilled_weights == []
    require_trusted_config(tmp_path / "interrupted")
    predictions = Detector.load(tmp_path / "interrupted").detect_regions(example.page, view_count=2)
    assert len(predictions) and np.isfinite(predictions.embeddings).all()
