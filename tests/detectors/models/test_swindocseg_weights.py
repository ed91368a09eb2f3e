"""Tests of the checkpoints from which SwinDocSegmenter can be initialized."""

import re
from dataclasses import replace

import pytest
import timm
import torch
import transformers
from safetensors.torch import save_file

from docengine.detectors import compat
from docengine.detectors.checkpoint import save_model
from docengine.detectors.config import DetectorConfig
from docengine.detectors.inference import build_batch
from docengine.detectors.initialization import build_initial_model
from docengine.detectors.models.huggingface.hub import fetch_model_directory
from docengine.errors import UserError
from docengine.training.schedule import TrainingSchedule
from tests.support.small_models import write_config

SWIN_OPTIONS = {"depths": [2, 2, 1, 1], "num_heads": [1, 1, 2, 2], "window_size": 4}


def load_backbone(source, **options):
    compat.register_mmdet()
    from docengine.detectors.models.swindocseg.backbone import PretrainedSwin

    swin = PretrainedSwin(str(source), **options)
    swin.init_weights()
    swin.eval()
    return swin


def perturb_parameters(model):
    """Add noise, since default norms and biases are identical and would hide a wrong permutation."""
    torch.manual_seed(0)
    for parameter in model.parameters():
        parameter.data += 0.2 * torch.randn_like(parameter)
    return model.eval()


@torch.no_grad()
def assert_features_match_transformers(swin, original, images):
    outputs = original(images, output_hidden_states=True, output_hidden_states_before_downsampling=True)
    *early, last = swin(images)
    assert torch.allclose(last.flatten(2).mT, outputs.last_hidden_state, atol=2e-3)
    for actual_map, expected_map in zip(early, outputs.reshaped_hidden_states[1:4], strict=True):
        normalized = torch.nn.functional.layer_norm(expected_map.movedim(1, 3), expected_map.shape[1:2])
        assert torch.allclose(actual_map.movedim(1, 3), normalized, atol=2e-3)


def test_transformers_swin_checkpoint_gives_same_features(tmp_path):
    original = perturb_parameters(
        transformers.SwinForImageClassification(transformers.SwinConfig(embed_dim=8, **SWIN_OPTIONS))
    )
    original.save_pretrained(tmp_path)
    assert_features_match_transformers(
        load_backbone(tmp_path, embed_dims=8, **SWIN_OPTIONS), original.swin, torch.randn(1, 3, 128, 160)
    )
    with pytest.raises(UserError, match="patch_embed"):
        load_backbone(tmp_path, embed_dims=16, **SWIN_OPTIONS)


def test_timm_swin_checkpoint_gives_same_features(tmp_path):
    original = perturb_parameters(
        timm.create_model("swin_large_patch4_window12_384", img_size=128, embed_dim=8, **SWIN_OPTIONS)
    )
    save_file(original.state_dict(), tmp_path / "model.safetensors")
    (tmp_path / "config.json").write_text("{}")
    images = torch.randn(1, 3, 128, 128)
    features = load_backbone(tmp_path, embed_dims=8, **SWIN_OPTIONS)(images)[-1]
    assert torch.allclose(features.movedim(1, 3), original.forward_features(images), atol=1e-4)


@pytest.mark.slow
def test_tiny_preset_backbone_matches_pretrained_model(classes):
    detector_config = DetectorConfig.from_config("swindocseg-tiny", classes)
    try:
        directory = fetch_model_directory(detector_config.model["backbone"]["source"])
    except UserError:
        pytest.skip("the pretrained Swin-T is neither cached nor reachable")
    swin = build_initial_model(detector_config, None)[0].eval().backbone
    # Where a map is one window, transformers stops shifting the windows, and MMDetection does not.
    images = torch.randn(1, 3, 256, 256, generator=torch.Generator().manual_seed(0))
    assert_features_match_transformers(swin, transformers.SwinModel.from_pretrained(directory).eval(), images)


@pytest.fixture(scope="module")
def reduced_model():
    """Overrides applied to both configs, so that any other difference between them fails the test."""
    layers = {"num_layers": 2, "layer_cfg": {"ffn_cfg": {"feedforward_channels": 64}}}
    swin = {"backbone": {"embed_dims": 8} | SWIN_OPTIONS, "neck": {"in_channels": [8, 16, 32, 64]}}
    return swin | {"encoder": layers, "decoder": layers}


@torch.no_grad()
@pytest.mark.slow
def test_mmdetection_dino_swin_checkpoint_loads_completely(reduced_model, tmp_path):
    base = "mmdet::dino/dino-5scale_swin-l_8xb2-12e_coco.py"
    coco = [f"thing {number}" for number in range(80)]
    dino = (
        DetectorConfig.from_config(write_config(tmp_path, None, _base_=base, model=reduced_model), coco)
        .build_model()
        .eval()
    )
    dino.level_embed.normal_()
    checkpoint = {"state_dict": dino.state_dict(), "meta": {"dataset_meta": {"classes": coco}}}
    torch.save(checkpoint, tmp_path / "dino.pth")
    # The backbone's source is invalid, and must not be loaded.
    model = reduced_model | {"backbone": reduced_model["backbone"] | {"source": str(tmp_path)}}
    detector_config = DetectorConfig.from_config(
        write_config(tmp_path / "own", "swindocseg-large", model=model), ["text"]
    )
    converted, missing_names = build_initial_model(detector_config, tmp_path / "dino.pth")
    assert converted.bbox_head.is_adapting

    schedule = TrainingSchedule(0, None, 1)
    schedule.record_initial_weights(converted.state_dict(), missing_names)
    assert re.search(
        r": backbone, reg_branches, decoder, encoder, level_embed, memory_trans_fc, memory_trans_norm, neck, "
        r"query_embedding\..*: cls_branches, high_level_contrast, low_level_contrast, mask_branch, "
        r"dn_query_generator, pixel_embedding, position_conv\.",
        schedule.describe_initial_weights(),
    )

    # With the same classes and query count, the predictions equal DINO's.
    converted = build_initial_model(replace(detector_config, classes=coco), tmp_path / "dino.pth")[0].eval()
    dino.num_queries, dino.query_embedding.weight.data = 300, dino.query_embedding.weight[:300]
    page = torch.randint(255, (96, 64, 3), dtype=torch.uint8).numpy()
    actual, expected = (
        detector.test_step(build_batch([page]))[0].pred_instances for detector in (converted, dino)
    )
    assert torch.allclose(actual.scores, expected.scores, atol=1e-4)
    assert torch.cdist(actual.bboxes, expected.bboxes, p=1).amin(dim=1).max() < 0.01


def test_only_weights_for_other_classes_enable_domain_adaptation(tmp_path):
    model = {
        "backbone": {"source": None, "embed_dims": 8} | SWIN_OPTIONS,
        "neck": {"in_channels": [16, 32, 64]},
    }
    detector_config = DetectorConfig.from_config(
        write_config(tmp_path, "swindocseg-tiny", model=model), ["text", "picture"]
    )
    source = build_initial_model(detector_config, None)[0]
    save_model(tmp_path, detector_config, source)
    same, other = (
        build_initial_model(replace(detector_config, classes=classes), tmp_path)[0].bbox_head
        for classes in (["picture", "text"], ["picture", "stamp"])
    )
    assert [head.is_adapting for head in (source.bbox_head, same, other)] == [False, False, True]
    assert torch.equal(
        other.high_level_contrast.prototypes[0], source.bbox_head.high_level_contrast.prototypes[1]
    )
