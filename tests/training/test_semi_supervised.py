import math
import os
import re
import shutil
from dataclasses import replace

import numpy as np
import pytest
import torch
from safetensors.torch import load_file

from docengine.config.settings import StudentSettings
from docengine.detectors.config import DetectorConfig
from docengine.detectors.models.class_losses import build_soft_targets
from docengine.detectors.words import extract_box_texts
from docengine.errors import UserError
from docengine.geometry.regions import Regions
from docengine.structures.page import Page
from docengine.training.dataset import BatchStream
from docengine.training.semi_supervised.candidates import PseudoLabelCandidates, load_round, save_round
from docengine.training.semi_supervised.consistency import FrozenTextEncoder, compute_consistency_loss
from docengine.training.semi_supervised.curriculum import CurriculumHook, compute_curriculum_weights
from docengine.training.semi_supervised.learner import SemiSupervisedLearner
from docengine.training.semi_supervised.options import DEFAULT_OPTIONS, PAPER_OPTIONS, SemiSupervisedOptions
from docengine.training.semi_supervised.relabelling import EmaTeacherHook, compute_ema_momentum
from docengine.training.train import train_detector
from tests.support.text_models import write_tiny_clip

PAGE = Page("", "", "", 1000, 1280, "", 0, False)


def create_box_column(count):
    return [[0, 20 * row, 50, 20 * row + 10] for row in range(count)]


@pytest.fixture(scope="module")
def clip_source(tmp_path_factory):
    return write_tiny_clip(tmp_path_factory.mktemp("clip"))


@pytest.fixture
def example_with_words(example):
    words = Regions.from_arrays([[45, 45, 90, 60], [95, 45, 140, 60], [45, 290, 90, 300]], [0] * 3)
    return replace(example, words=replace(words, texts=np.array(["lorem", "ipsum", "dolor"], dtype=object)))


def test_paper_recipe_has_the_published_hyperparameters_and_accepts_overrides():
    paper = SemiSupervisedOptions.from_settings(StudentSettings(recipe="paper"))
    hyperparameters = (paper.pseudo_weight, paper.consistency_weight, paper.ema_momentum, paper.relabel_every)
    assert hyperparameters == (1.0, 0.2, 0.999, 2) and paper.curriculum and "clip" in paper.text_encoder
    assert SemiSupervisedOptions.from_settings(StudentSettings(recipe="paper", curriculum=False)) == replace(
        paper, curriculum=False
    )


def test_soft_label_distributes_the_remaining_weight_over_all_classes():
    targets = build_soft_targets(torch.tensor([1, 3]), torch.tensor([0.8, 1.0]), 4)
    assert torch.allclose(targets, torch.tensor([[0.05, 0.85, 0.05, 0.05], [0, 0, 0, 1]]))


def test_consistency_loss_counts_regions_without_text_as_zero():
    visual, textual = torch.tensor([[2.0, 0], [1, 1]]), torch.tensor([[0.0, 3], [5, 0]])
    assert compute_consistency_loss(visual, textual, 4).item() == pytest.approx((1 + 1 - math.sqrt(0.5)) / 4)


def test_region_text_joins_the_contained_words(example_with_words):
    assert extract_box_texts(example_with_words.regions.boxes, example_with_words.words) == [
        "lorem ipsum",
        "",
        "dolor",
    ]


@pytest.mark.parametrize(
    ("epoch", "expected_weights"),
    [
        (1, [0, 0, 0, 0, 1]),
        (2, [0, 0, 0, 0, 1]),
        (3, [1, 0, 0, 0, 0]),
        (5, [1, 0, 0, 0, 0]),
        (6, [1, 0, 0.8, 0, 0]),
    ],
)
def test_curriculum_weights_by_epoch(epoch, expected_weights):
    fused = Regions.from_arrays(create_box_column(4), [0, 0, 1, 1], [0.9, 0.9, 0.9, 0.3])
    candidates = PseudoLabelCandidates.from_fusion(
        fused, np.array([1, 1, 1, 0.0]), np.array([False, True, True, True])
    )
    detections = Regions.from_arrays(create_box_column(2), [0, 0], [0.7, 0.69])
    candidates = candidates.append_confident(PseudoLabelCandidates.from_source("teacher", PAGE, detections))
    is_rare_class = np.array([False, True])
    assert list(compute_curriculum_weights(candidates, epoch, is_rare_class)) == pytest.approx(
        expected_weights
    )


def test_adjacent_lines_of_a_skewed_page_are_neither_duplicates_nor_covered():
    page = replace(PAGE, skew_degrees=8)
    lines = Regions.from_arrays([[100, y, 900, y + 20] for y in (500, 525, 550)], [0] * 3, [0.9, 0.8, 0.3])
    candidates = PseudoLabelCandidates.from_source(
        "teacher", page, lines.apply_transform(page.get_frame().to_page)
    )
    assert candidates.to_example(page, candidates.weights, ignore_uncertain=True).weights.tolist() == [
        1,
        1,
        0,
    ]


@pytest.mark.parametrize(
    ("overrides", "expected_weights"),
    [({}, [0.8, 0]), ({"soft_labels": False}, [1, 0]), ({"ignore_uncertain": False}, [0.8])],
)
def test_soft_labels_and_ignore_regions_reach_the_batch(
    small_dense, example, classes, overrides, expected_weights
):
    options = SemiSupervisedOptions(strong_views=False, **overrides)
    batches = BatchStream(
        DetectorConfig.from_config(small_dense, classes), options, 0, supports_ignore_regions=True
    )
    fused = replace(example.regions, scores=np.array([0.9, 0.3, 0.01]))
    candidates = PseudoLabelCandidates.from_fusion(fused, np.array([0.8, 0, 0]), np.ones(3, bool))
    CurriculumHook(options, [], {}, batches).set_pseudo_labels({example.page: candidates})
    (sample,) = batches.get_batch(0)["branches"]["mixed"]["data_samples"]
    actual_weights = [*sample.gt_instances.weights.tolist(), *sample.ignored_instances.weights.tolist()]
    assert actual_weights == pytest.approx(expected_weights)


def test_uncertain_region_is_ignored_unless_a_supervised_region_covers_it():
    boxes = [[0, 0, 100, 50], [0, 0, 100, 25], [0, 60, 100, 90], [0, 100, 100, 130]]
    fused = Regions.from_arrays(boxes, [0] * 4, [0.9, 0.3, 0.3, 0.01])
    candidates = PseudoLabelCandidates.from_fusion(fused, np.array([1.0, 0, 0, 0]), np.zeros(4, bool))
    example = candidates.to_example(PAGE, candidates.weights, ignore_uncertain=True)
    assert example.regions.boxes.tolist() == [boxes[0], boxes[2]]
    assert example.weights.tolist() == [1, 0]


def test_saved_round_loads_unchanged(example, classes, tmp_path):
    candidates = PseudoLabelCandidates.from_fusion(
        example.regions, np.array([1, 0.8, 0]), np.array([False, True, False])
    )
    save_round(tmp_path, 2, 5, {example.page: candidates}, classes)
    (loaded,) = load_round(tmp_path, 2, [example.page], classes).values()
    assert list(loaded.kinds) == ["fused", "prior", "uncertain"] and list(loaded.weights) == [1, 0.8, 0]
    assert np.array_equal(loaded.regions.boxes, example.regions.boxes)
    assert list(loaded.regions.polygons) == list(example.regions.polygons)


def test_ema_teacher_averages_weights_and_batch_statistics():
    student = torch.nn.BatchNorm1d(1)
    hook = EmaTeacherHook(student, torch.nn.BatchNorm1d(1), momentum=0.6)
    student.weight.data.fill_(3)
    student.running_mean.fill_(10)
    for _ in range(2):  # the momentum is 0.5, then 0.6
        hook.after_train_iter(None, 0, {}, {})
    assert (hook.teacher.weight.item(), hook.teacher.running_mean.item()) == pytest.approx((2.4, 7))
    assert compute_ema_momentum(0.999, 5000) == 0.999


@pytest.mark.parametrize("config", ["dense", "rtmdet"])
@pytest.mark.slow
def test_loss_terms_are_weighted_and_backpropagate_to_the_backbone(
    small_dense, small_rtmdet, example_with_words, classes, clip_source, config
):
    detector_config = DetectorConfig.from_config(
        small_dense if config == "dense" else small_rtmdet(), classes
    )
    detector, options = (
        detector_config.build_model(),
        replace(PAPER_OPTIONS, text_encoder=clip_source, strong_views=False),
    )
    batches = BatchStream(detector_config, options, 0, supports_ignore_regions=True)
    batches.set_examples([example_with_words, replace(example_with_words, is_ground_truth=False)])

    def compute_losses(**weights):
        torch.manual_seed(0)
        return SemiSupervisedLearner(detector, replace(options, **weights))(**batches.get_batch(0))

    default_losses, reweighted_losses = (
        compute_losses(),
        compute_losses(pseudo_weight=0.5, consistency_weight=0.6),
    )
    ratios = {name: (reweighted_losses[name] / default_losses[name]).item() for name in default_losses}
    assert ratios == pytest.approx(
        {"supervised_loss": 1, "pseudo_loss": 0.5, "consistency_loss": 3}, rel=1e-3
    )
    default_losses["consistency_loss"].backward()
    assert next(detector.backbone.parameters()).grad.abs().sum() > 0


@pytest.mark.slow
def test_clip_encoder_matches_the_transformers_embedding(clip_source):
    from transformers import AutoTokenizer, CLIPModel

    tokens = AutoTokenizer.from_pretrained(clip_source)("lorem ipsum", return_tensors="pt")
    expected = CLIPModel.from_pretrained(clip_source).get_text_features(**tokens).pooler_output[0]
    encoder = FrozenTextEncoder(clip_source)
    assert torch.allclose(encoder.embed_text("lorem ipsum"), expected, atol=1e-6)
    assert encoder.embed_text("lorem " * 500).shape == (encoder.embedding_size,)


@pytest.mark.slow
def test_encoder_without_safetensors_is_downloaded_as_a_pytorch_file(clip_source, tmp_path, monkeypatch):
    hub_directory, cache_directory = shutil.copytree(clip_source, tmp_path / "hub"), tmp_path / "cache"
    torch.save(load_file(hub_directory / "model.safetensors"), hub_directory / "pytorch_model.bin")
    (hub_directory / "model.safetensors").unlink()
    cache_directory.mkdir()

    def download_snapshot(name, allow_patterns, local_files_only=False, revision=None):
        for pattern in [] if local_files_only else allow_patterns:
            for file in hub_directory.glob(pattern):
                shutil.copy(file, cache_directory)
        return str(cache_directory)

    monkeypatch.setattr("huggingface_hub.snapshot_download", download_snapshot)
    fetched, original = (
        FrozenTextEncoder(source).embed_text("lorem") for source in ("owner/clip", clip_source)
    )
    assert torch.allclose(fetched, original, atol=1e-5)


class DirectoryCreatingPickle:
    def __init__(self, path):
        self.path = path

    def __reduce__(self):
        return os.mkdir, (str(self.path),)


@pytest.mark.slow
def test_pickled_code_in_the_weights_is_not_executed(clip_source, tmp_path):
    directory = shutil.copytree(clip_source, tmp_path / "clip")
    (directory / "model.safetensors").unlink()
    torch.save(
        {"logit_scale": DirectoryCreatingPickle(tmp_path / "side-effect")}, directory / "pytorch_model.bin"
    )
    with pytest.raises(UserError, match=re.escape(str(directory))):
        FrozenTextEncoder(str(directory))
    assert not (tmp_path / "side-effect").exists()


@pytest.mark.slow
def test_bert_encoder_requires_a_vocabulary_but_no_pooler(tmp_path):
    from transformers import BertConfig, BertModel

    dimensions = {"hidden_size": 8, "intermediate_size": 8, "num_hidden_layers": 1, "num_attention_heads": 1}
    BertModel(BertConfig(vocab_size=7, **dimensions), add_pooling_layer=False).save_pretrained(tmp_path)
    with pytest.raises(UserError, match=r"vocab\.txt"):
        FrozenTextEncoder(str(tmp_path))
    (tmp_path / "vocab.txt").write_text("[PAD]\n[UNK]\n[CLS]\n[SEP]\n[MASK]\nlorem\nipsum\n")
    encoder = FrozenTextEncoder(str(tmp_path))
    assert not torch.equal(encoder.embed_text("lorem"), encoder.embed_text("ipsum"))


@pytest.mark.slow
def test_minilm_embeddings_reflect_text_similarity():
    try:
        encoder = FrozenTextEncoder(DEFAULT_OPTIONS.text_encoder)
    except UserError:
        pytest.skip("MiniLM is neither cached nor reachable")
    reference, similar, dissimilar = map(
        encoder.embed_text, ["Figure 3: Exports", "Figure 7: Imports", "Page 12"]
    )
    assert (
        torch.cosine_similarity(reference, similar, 0)
        > torch.cosine_similarity(reference, dissimilar, 0) + 0.2
    )


def test_missing_text_encoder_raises_user_error(small_dense, example, classes, tmp_path):
    options = SemiSupervisedOptions(consistency_weight=0.2, text_encoder=str(tmp_path / "absent"))
    with pytest.raises(UserError, match=r"(?s)absent.*student\.text_encoder"):
        train_detector(small_dense, [example], classes, tmp_path, minutes=0, steps=1, semi_supervised=options)
