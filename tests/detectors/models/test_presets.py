"""Tests that every preset supports soft labels, ignored regions and self-contained model directories."""

import copy
import shutil
from dataclasses import replace

import numpy as np
import pytest
import torch
from mmengine.structures import InstanceData
from safetensors.torch import load_file

from docengine.detectors.capabilities import supports_ignore_regions
from docengine.detectors.config import DetectorConfig
from docengine.detectors.inference import Detector, build_batch
from docengine.detectors.initialization import build_initial_model
from docengine.errors import UserError
from docengine.geometry.regions import Regions
from docengine.training.train import train_detector
from tests.support import small_models

LONG_SIDE = 96
QUERY_MODELS = ["swiftformer-detr", "layoutlmv3", "detr", "rt_detr_v2", "d_fine"]
BOXES = [[8, 8, 56, 30], [8, 40, 56, 88]]


def write_small_config(name, directory):
    if name == "swiftformer-detr":
        return small_models.write_swiftformer_config(directory, LONG_SIDE)
    if name == "layoutlmv3":
        return small_models.write_layoutlmv3_config(directory, LONG_SIDE, ["lorem", "ipsum"] * 2)
    if name == "rtmdet":
        backbone = {"model_name": "test_resnet.r160_in1k"}
        model = {"backbone": backbone, "neck": {"in_channels": [48, 192, 96]}}
        return small_models.write_config(directory, "rtmdet", model=model)
    return f"hf:{small_models.save_hugging_face_detector(directory, LONG_SIDE, name, ['Text', 'stamp'])}"


@pytest.fixture(scope="module")
def prepare_preset(tmp_path_factory, classes):
    """A function that returns a preset's reduced config, its directory and a copy of its initial model."""
    cache = {}

    def prepare(name):
        if name not in cache:
            torch.manual_seed(0)
            directory = tmp_path_factory.mktemp(name)
            detector_config = DetectorConfig.from_config(
                config := write_small_config(name, directory), classes
            )
            cache[name] = (
                config,
                directory,
                detector_config.build_model()
                if name == "rtmdet"
                else build_initial_model(detector_config, None)[0],
            )
        return *cache[name][:2], copy.deepcopy(cache[name][2])

    return prepare


def build_words(texts, boxes):
    return replace(Regions.from_arrays(boxes, [0] * len(texts)), texts=np.array(texts, dtype=object))


def build_instances(boxes, weight=1.0):
    return InstanceData(
        bboxes=torch.tensor(boxes).float().reshape(-1, 4),
        labels=torch.arange(len(boxes)) % 2,
        weights=torch.full([len(boxes)], weight),
    )


def compute_losses(model, pages, weight=1.0, ignored=()):
    """Return the losses and samples for `pages`, each a list of boxes. Every second page is transposed."""
    pixels = np.random.default_rng(0).integers(0, 255, (LONG_SIDE, 64, 3), np.uint8)
    batch = build_batch([pixels.swapaxes(0, index % 2) for index in range(len(pages))])
    for sample, boxes in zip(batch["data_samples"], pages, strict=True):
        sample.gt_instances, sample.ignored_instances = (
            build_instances(boxes, weight),
            build_instances(ignored),
        )
    torch.manual_seed(0)
    batch = model.train().data_preprocessor(batch, training=True)
    return model.parse_losses(model.loss(batch["inputs"], batch["data_samples"]))[1], batch["data_samples"]


@pytest.mark.parametrize("name", [*QUERY_MODELS, "rtmdet"])
def test_ignored_regions_have_no_loss_and_soft_labels_change_only_class_loss(prepare_preset, name):
    model = prepare_preset(name)[2]
    assert supports_ignore_regions(model)
    whole_page = [[-LONG_SIDE, -LONG_SIDE, 2 * LONG_SIDE, 2 * LONG_SIDE]]
    blank, ignored = (compute_losses(model, [[]], ignored=boxes)[0] for boxes in ([], whole_page))
    assert blank["loss_cls"] > 0 and ignored["loss"] == 0
    ignored["loss"].backward()
    assert all(not parameter.grad.any() for parameter in model.parameters() if parameter.grad is not None)

    hard, soft = (compute_losses(model, [BOXES], weight, whole_page)[0] for weight in (1.0, 0.6))
    assert hard["loss_cls"] > 0 and soft["loss_cls"] != hard["loss_cls"]
    assert soft["loss_bbox"] == hard["loss_bbox"] > 0


@pytest.mark.parametrize("name", QUERY_MODELS)
def test_every_region_gets_query_features_with_too_few_queries(prepare_preset, name):
    model = prepare_preset(name)[2]
    many_boxes = [[x, y, x + 5, y + 5] for x in range(0, 55, 5) for y in range(0, 50, 5)]
    losses, samples = compute_losses(model, [BOXES, [], many_boxes])
    features = [sample.gt_instances.features for sample in samples]
    assert [tuple(page.shape) for page in features] == [
        (count, small_models.HIDDEN_SIZE) for count in (2, 0, 110)
    ]
    assert losses["loss"].isfinite() and not torch.equal(*features[0])
    features[0][:, 0].sum().backward()
    # The model is a deep copy. If it called the original's backbone, its own would have no gradient.
    assert any(parameter.grad is not None for key, parameter in model.named_parameters() if "backbone" in key)


@pytest.mark.parametrize("name", QUERY_MODELS)
def test_only_backbone_and_neck_run_in_bf16(prepare_preset, name, monkeypatch):
    monkeypatch.setattr(torch.cpu, "_is_avx512_bf16_supported", lambda: True)
    model, output_dtypes = prepare_preset(name)[2], {}
    for key, module in model.named_modules():
        if isinstance(module, torch.nn.Linear | torch.nn.Conv2d):
            module.register_forward_hook(
                lambda _, __, output, key=key: output_dtypes.update({key: output.dtype})
            )
    with torch.no_grad():
        assert compute_losses(model, [BOXES])[0]["loss"].dtype == torch.float32
    bf16_modules = {key for key, dtype in output_dtypes.items() if dtype == torch.bfloat16}
    assert bf16_modules and bf16_modules == {
        key for key in output_dtypes if "backbone" in key or key.startswith("neck")
    }


@pytest.mark.parametrize("name", ["swiftformer-detr", "layoutlmv3", "rt_detr_v2"])
@pytest.mark.slow
def test_trained_model_directory_is_self_contained(name, example, classes, tmp_path):
    config, page_words = (
        write_small_config(name, tmp_path / "source"),
        build_words(["lorem"], [[40, 40, 90, 52]]),
    )
    train_detector(
        config, [replace(example, words=page_words)], classes, tmp_path / "model", minutes=0, steps=2
    )
    shutil.rmtree(tmp_path / "source")
    detections = Detector.load(tmp_path / "model").detect_regions(example.page, 2, page_words)
    assert (
        len(detections)
        and detections.embeddings.shape == (len(detections), 64)
        and np.isfinite(detections.embeddings).all()
    )


@pytest.mark.parametrize(
    ("name", "tensor"), [("swiftformer-detr", "stem.0.weight"), ("layoutlmv3", "patch_embed.proj.weight")]
)
def test_backbone_loads_pretrained_weights_or_raises(prepare_preset, classes, name, tensor):
    config, directory, model = prepare_preset(name)
    weights = directory / "model.safetensors"
    assert torch.equal(
        model.backbone.body.state_dict()[tensor.replace("m.0", "m_0")], load_file(weights)[tensor]
    )
    renamed_path = weights.rename(directory / "moved")
    with pytest.raises(UserError, match=r"model\.safetensors"):
        build_initial_model(DetectorConfig.from_config(config, classes), None)
    renamed_path.rename(weights)


def test_swiftformer_preset_matches_paper(classes):
    model = DetectorConfig.from_config("swiftformer-detr", classes).build_model()
    head = model.bbox_head
    assert (len(model.encoder.layers), len(model.decoder.layers), model.num_queries) == (3, 3, 100)
    assert [loss.loss_weight for loss in (head.loss_cls, head.loss_bbox, head.loss_iou)] == [1, 5, 2]
    with torch.no_grad():
        assert len(model.extract_feat(torch.zeros(1, 3, 128, 96))) == 4


def test_layoutlmv3_features_depend_on_each_pages_words_and_boxes(prepare_preset):
    backbone = prepare_preset("layoutlmv3")[2].backbone.eval()
    pages = [
        build_words(["lorem"], [[4, 4, 30, 12]]),
        build_words(["ipsum"], [[4, 4, 30, 12]]),
        build_words(["lorem"], [[34, 70, 60, 78]]),
        build_words([], []),
        build_words(["<pad>", "", "Größe"] * 400, [[-9, 4, 300, 12]] * 1200),
    ]
    samples = build_batch([np.zeros((LONG_SIDE, 64, 3), np.uint8)] * 5, pages)["data_samples"]
    with torch.no_grad():
        maps = backbone(torch.ones(5, 3, LONG_SIDE, 64), samples)[1]
        single_page_maps = backbone(torch.ones(1, 3, LONG_SIDE, 64), samples[:1])[1]
    assert maps.shape[2:] == (6, 4) and maps.isfinite().all()
    assert all((maps[0] - other).abs().max() > 1e-4 for other in maps[1:])
    assert torch.allclose(maps[0], single_page_maps[0], atol=1e-5)


def test_layoutlmv3_matches_transformers_at_pretraining_size(prepare_preset):
    from transformers import LayoutLMv3Model

    _, directory, model = prepare_preset("layoutlmv3")
    original = LayoutLMv3Model.from_pretrained(directory)
    original.pos_embed.data.normal_()
    model.backbone.body.load_state_dict(original.state_dict())
    ids, boxes = model.backbone.tokenize_words(["lorem", "ipsum"], np.array([[0.1, 0.2, 0.3, 0.25]] * 2))
    assert len(ids) == 4 and boxes.tolist() == [[0] * 4, *[[100, 200, 300, 250]] * 2, [0] * 4]
    inputs = {"input_ids": ids[None], "bbox": boxes[None], "pixel_values": torch.randn(1, 3, 224, 224)}
    assert torch.allclose(model.backbone.body.eval()(**inputs)[0], original(**inputs)[0], atol=1e-5)


def test_excess_tokens_are_subsampled_over_whole_page(prepare_preset):
    from docengine.detectors.models.huggingface.layoutlmv3 import select_token_indices

    word_indices = np.array([0, 0, 0, 1, 2, 2, 3, 4, 4, 4])
    assert select_token_indices(word_indices, 10).tolist() == list(range(10))
    assert word_indices[select_token_indices(word_indices, 8)].tolist() == [0, 0, 1, 2, 2, 3, 4, 4]
    assert word_indices[select_token_indices(word_indices, 3)].tolist() == [0, 2, 4]
    rows = np.linspace(0, 1, 900)[:, None].repeat(4, axis=1)
    ids, boxes = prepare_preset("layoutlmv3")[2].backbone.tokenize_words(["unheard"] * 900, rows)
    assert len(ids) == 512 and (boxes[1, 1], boxes[-2, 1]) == (0, 1000)


def minimize_loss(loss, column_count):
    logits = torch.zeros(1, column_count, requires_grad=True)
    for _ in range(400):
        (gradient,) = torch.autograd.grad(loss(logits), logits)
        logits.data -= 0.01 * gradient.sign()
    return logits[0].detach()


@pytest.mark.parametrize("name", ["focal", "varifocal", "cross_entropy", "rtmdet"])
def test_soft_label_loss_is_minimal_at_target_scores(prepare_preset, name):
    from docengine.detectors.models import class_losses

    targets, iou = torch.tensor([[0.8, 0.2, 0]]), torch.ones(1)
    if name == "rtmdet":
        loss = prepare_preset(name)[2].bbox_head.loss_cls
        scores = minimize_loss(lambda x: loss(x, (torch.tensor([0]), iou), torch.tensor([0.6])), 2).sigmoid()
    elif name == "cross_entropy":
        scores = minimize_loss(
            lambda x: class_losses.compute_cross_entropy_loss(x, targets, iou, 0.1), 3
        ).softmax(0)
    else:
        loss = {"focal": class_losses.compute_focal_loss, "varifocal": class_losses.compute_varifocal_loss}[
            name
        ]
        scores = minimize_loss(lambda x: loss(x, targets, iou, 0.25, 2), 3).sigmoid()
    assert scores[:2].tolist() == pytest.approx([0.8, 0.2], abs=0.02)


def test_dino_loss_matches_mmdetection_for_hard_labels(prepare_preset, monkeypatch):
    model = prepare_preset("swiftformer-detr")[2]
    from mmdet.models.dense_heads import DINOHead

    pages = [BOXES, BOXES[:1]]
    actual = compute_losses(model, pages)[0]["loss"].item()
    monkeypatch.setattr(type(model.bbox_head), "loss", DINOHead.loss)
    assert actual == pytest.approx(compute_losses(model, pages)[0]["loss"].item(), rel=1e-4)
