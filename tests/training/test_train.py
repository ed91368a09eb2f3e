import json
import re
import shutil
import subprocess
import sys
from dataclasses import replace

import numpy as np
import pytest
import torch
from PIL import Image

from docengine.config.presets import resolve_config_path
from docengine.detectors.checkpoint import read_detector_config, read_weights
from docengine.detectors.inference import Detector
from docengine.errors import UserError
from docengine.evaluation.coco_ap import compute_average_precisions
from docengine.geometry.boxes import compute_iou
from docengine.geometry.regions import Regions
from docengine.training.hooks import checkpoints
from docengine.training.schedule import TrainingSchedule
from docengine.training.train import train_detector
from tests.support.pages import scan_first_page

RTMDET_CONFIG = "rtmdet_tiny_8xb32-300e_coco.py"


class TrainingInterrupted(Exception):
    pass


def interrupt_at(threshold):
    def report_progress(progress):
        if progress >= threshold:
            raise TrainingInterrupted

    return report_progress


def have_equal_weights(first_directory, second_directory):
    first, second = read_weights(first_directory)[0], read_weights(second_directory)[0]
    return all(torch.equal(first[name], second[name]) for name in first)


def assert_valid_detections(regions, page):
    assert 0 < len(regions) <= 100
    assert (regions.boxes >= 0).all() and (regions.boxes <= [page.width, page.height] * 2).all()
    assert (np.diff(regions.scores) <= 0).all() and 0 <= regions.scores[-1] <= regions.scores[0] <= 1


@pytest.fixture(scope="module")
def model_directory(small_dense, example, classes, tmp_path_factory):
    directory = tmp_path_factory.mktemp("model")
    train_detector(small_dense, [example], classes, directory, minutes=0, steps=250)
    return directory


@pytest.mark.parametrize("view_count", [1, 3])
@pytest.mark.slow
def test_dense_model_overfits_the_boxes_of_one_page(model_directory, example, classes, view_count):
    detections = Detector.load(model_directory).detect_regions(example.page, view_count)
    assert_valid_detections(detections, example.page)
    assert compute_average_precisions([example.regions], [detections], classes)["AP75", None] > 95


@pytest.mark.parametrize("view_count", [1, 3])
@pytest.mark.slow
def test_dense_model_overfits_the_polygons_of_one_page(model_directory, example, classes, view_count):
    detections = Detector.load(model_directory).detect_regions(example.page, view_count)
    # The picture's label is a triangle, so its box has an IoU of only 0.5 with it.
    assert (
        compute_average_precisions([example.regions], [detections], classes, use_masks=True)[
            "mask_AP75", "picture"
        ]
        > 95
    )


@pytest.mark.slow
def test_labels_without_polygons_produce_a_model_without_masks(
    model_directory, small_dense, example, classes, tmp_path
):
    without_polygons = replace(example, regions=replace(example.regions, polygons=None))
    train_detector(
        small_dense,
        [without_polygons],
        classes,
        tmp_path / "boxes",
        minutes=0,
        initial_weights=model_directory,
    )
    detections = Detector.load(tmp_path / "boxes").detect_regions(example.page)
    assert detections.polygons is None and not any(
        "mask" in name for name in read_weights(tmp_path / "boxes")[0]
    )
    assert np.allclose(
        detections.boxes[:3], Detector.load(model_directory).detect_regions(example.page).boxes[:3], atol=0.5
    )


@pytest.mark.parametrize(("options", "expected_long_side"), [({}, 192), ({"page_input.long_side": 256}, 256)])
@pytest.mark.slow
def test_zero_budget_inherits_the_input_size_unless_overridden(
    model_directory, small_dense, write_config, classes, tmp_path, options, expected_long_side
):
    config = write_config(f"_base_ = {small_dense!r}\npage_input = dict(long_side=384)")
    train_detector(config, [], classes, tmp_path, minutes=0, initial_weights=model_directory, options=options)
    assert read_detector_config(tmp_path).page_input.long_side == expected_long_side


@pytest.mark.slow
def test_rotated_and_skewed_page_yields_the_upright_regions(model_directory, example, tmp_path):
    Image.open(example.page.path).rotate(-6, Image.BICUBIC, fillcolor=255).rotate(-90, expand=True).save(
        tmp_path / "rotated.png"
    )
    page, detector = (
        replace(scan_first_page(tmp_path / "rotated.png"), rotation_degrees=90, skew_degrees=6),
        Detector.load(model_directory),
    )
    detections = detector.detect_regions(page, view_count=3)
    assert_valid_detections(detections, page)
    assert np.isfinite(detections.embeddings).all()
    upright = detections[:3].apply_transform(page.get_frame(400).from_page)
    assert compute_iou(upright.boxes, example.regions.boxes).max(axis=0).min() > 0.8


def test_options_must_match_the_keys_and_types_of_the_config(small_dense, example, classes, tmp_path):
    def run_training(**options):
        return train_detector(small_dense, [example], classes, tmp_path, minutes=0, steps=1, options=options)

    with pytest.raises(UserError, match="pages_a_step"):
        run_training(pages_a_step=3)
    with pytest.raises(UserError, match=r"(?=.*pages_per_step)(?=.*2\.5)"):
        run_training(pages_per_step=2.5)
    assert run_training(pages_per_step=3).batch_size == 3


@pytest.mark.slow
def test_multiple_views_yield_variances_and_discriminative_embeddings(model_directory, example):
    detections = Detector.load(model_directory).detect_regions(example.page, view_count=3)
    assert detections.variances.shape == (len(detections),) and 0 < detections.variances.max() <= 0.25
    assert detections.embeddings.shape == (len(detections), 64) and detections.embeddings.dtype == np.float32
    top_detections = detections[:3]
    (text, other_text), (picture,) = (
        top_detections.embeddings[top_detections.labels == 0],
        top_detections.embeddings[top_detections.labels == 1],
    )
    assert np.linalg.norm(text - other_text) < np.linalg.norm(text - picture)


@pytest.mark.slow
def test_model_directory_has_no_pickle_and_is_relocatable(model_directory, example, classes, tmp_path):
    names = {"model.json", "weights.safetensors", "schedule.json", "losses.csv", "training.log"}
    assert {path.name for path in model_directory.iterdir()} == names
    moved = Detector.load(shutil.copytree(model_directory, tmp_path / "moved"))
    assert moved.classes == classes
    assert np.array_equal(
        moved.detect_regions(example.page).boxes,
        Detector.load(model_directory).detect_regions(example.page).boxes,
    )


@pytest.mark.slow
def test_finished_run_is_not_repeated(model_directory, small_dense, example, classes):
    schedule = train_detector(
        small_dense, [example], classes, model_directory, minutes=5, progress=interrupt_at(0)
    )
    assert schedule.steps_done == 250


def test_time_budget_is_saved_as_steps_before_training(small_dense, example, classes, tmp_path):
    with pytest.raises(TrainingInterrupted):
        train_detector(small_dense, [example], classes, tmp_path, minutes=0.02, progress=interrupt_at(0))
    planned = TrainingSchedule.load(tmp_path)
    assert planned.steps >= 1 and planned.seconds > 0
    finished = train_detector(small_dense, [example], classes, tmp_path, minutes=60)
    assert (finished.steps, finished.seconds) == (planned.steps, planned.seconds)
    assert 1 <= finished.steps_done <= planned.steps


@pytest.mark.parametrize(("truncate", "remaining_steps"), [(False, 3), (True, 6)])
def test_resumed_run_matches_an_uninterrupted_run(
    small_dense, example, classes, tmp_path, monkeypatch, truncate, remaining_steps
):
    def run_training(name, **options):
        train_detector(small_dense, [example], classes, tmp_path / name, minutes=0, steps=6, **options)

    run_training("uninterrupted")
    monkeypatch.setattr(checkpoints, "CHECKPOINT_INTERVAL_SECONDS", 0)
    with pytest.raises(TrainingInterrupted):
        run_training("resumed", progress=interrupt_at(0.5))
    if truncate:
        checkpoint = tmp_path / "resumed" / checkpoints.CHECKPOINT_FILE
        checkpoint.write_bytes(checkpoint.read_bytes()[:5000])
    progress_values = []
    run_training("resumed", progress=progress_values.append)
    assert len(set(progress_values)) == remaining_steps
    assert have_equal_weights(tmp_path / "uninterrupted", tmp_path / "resumed")


@pytest.mark.slow
def test_zero_budget_saves_the_initial_weights(model_directory, small_dense, example, classes, tmp_path):
    schedule = train_detector(
        small_dense, [example], classes, tmp_path, minutes=0, initial_weights=model_directory
    )
    assert (schedule.steps_done, schedule.unfilled_weights) == (0, [])
    assert have_equal_weights(model_directory, tmp_path)


@pytest.mark.parametrize("new_classes", [["picture", "text"], ["table", "picture", "text"]])
@pytest.mark.slow
def test_initial_weights_are_mapped_by_class_name(
    model_directory, small_dense, example, tmp_path, new_classes
):
    weights = model_directory / "weights.safetensors"
    train_detector(small_dense, [], new_classes, tmp_path, minutes=0, initial_weights=weights)
    before, after = (
        Detector.load(directory).detect_regions(example.page)[:3] for directory in (model_directory, tmp_path)
    )
    assert sorted(new_classes[label] for label in after.labels) == ["picture", "text", "text"]
    assert np.allclose(np.sort(before.boxes, axis=0), np.sort(after.boxes, axis=0))


@pytest.mark.slow
def test_class_head_is_not_loaded_for_disjoint_classes(model_directory, small_dense, example, tmp_path):
    arguments = small_dense, [example], ["stamp", "seal"], tmp_path
    with pytest.raises(UserError, match=r"class_map.*text, picture"):
        train_detector(*arguments, minutes=0, initial_weights=model_directory)
    schedule = train_detector(*arguments, minutes=0, steps=1, initial_weights=model_directory)
    assert schedule.unfilled_weights == ["class_head.bias", "class_head.weight"]


@pytest.mark.slow
def test_weights_of_another_architecture_are_rejected(model_directory, small_rtmdet, classes, tmp_path):
    with pytest.raises(UserError, match=re.escape(str(model_directory))):
        train_detector(small_rtmdet(), [], classes, tmp_path, minutes=0, initial_weights=model_directory)


@pytest.mark.parametrize("base", [RTMDET_CONFIG, "rtmdet-ins_tiny_8xb32-300e_coco.py"])
@pytest.mark.slow
def test_mmdetection_configs_train_and_predict(small_rtmdet, example, classes, tmp_path, base):
    pseudo_labelled = replace(example, weights=np.array([1, 0.5, 0]), is_ground_truth=False)
    train_detector(small_rtmdet(base), [example, pseudo_labelled], classes, tmp_path, minutes=0, steps=2)
    assert json.loads((tmp_path / "model.json").read_text())["config"]["page_input"]["long_side"] == 128
    detections = Detector.load(tmp_path).detect_regions(example.page, view_count=2)
    assert_valid_detections(detections, example.page)
    assert detections.labels.max() < len(classes) and detections.embeddings.shape == (len(detections), 64)


@pytest.mark.slow
def test_rtmdet_preset_trains_and_predicts(write_config, example, classes, tmp_path):
    config = write_config(
        f"_base_ = {str(resolve_config_path('rtmdet'))!r}\npage_input = dict(long_side=128)"
    )
    try:
        train_detector(config, [example], classes, tmp_path, minutes=0, steps=2)
    except UserError as error:
        if "pretrained" not in str(error):
            raise
        pytest.skip("the pretrained ResNet-18 is neither cached nor reachable")
    assert_valid_detections(Detector.load(tmp_path).detect_regions(example.page), example.page)


@pytest.mark.slow
def test_training_and_inference_print_nothing(small_dense, example, tmp_path):
    script = """
import sys
from pathlib import Path
from docengine.detectors.inference import Detector
from docengine.documents.loader import scan_file
from docengine.geometry.regions import Regions
from docengine.training.examples import TrainingExample
from docengine.training.train import train_detector
config, image, directory = sys.argv[1], Path(sys.argv[2]), Path(sys.argv[3])
(page,) = scan_file(image, image.name)
example = TrainingExample(page, Regions.from_arrays([10, 10, 90, 90], [0]))
train_detector(config, [example], ["a"], directory, minutes=0, steps=2)
Detector.load(directory).detect_regions(page, view_count=2)
"""
    command = [sys.executable, "-c", script, small_dense, example.page.path, tmp_path]
    result = subprocess.run(command, capture_output=True, text=True, check=False)
    assert (result.returncode, result.stdout, result.stderr) == (0, "", "")


def test_blank_and_unreadable_pages_do_not_stop_training(small_dense, example, classes, tmp_path):
    missing = replace(
        example, page=replace(example.page, name="missing.png", path=str(tmp_path / "missing.png"))
    )
    blank = replace(example, regions=Regions.empty())
    schedule = train_detector(small_dense, [missing, blank], classes, tmp_path / "a", minutes=0, steps=8)
    assert list(schedule.unreadable_pages) == ["missing.png"] and schedule.steps_done == 8
    with pytest.raises(UserError, match=r"missing\.png"):
        train_detector(small_dense, [missing], classes, tmp_path / "b", minutes=0, steps=1)


@pytest.mark.parametrize(
    ("extra_lines", "expected_pattern"),
    [
        ("model = dict(", r"detector\.py"),
        ("model['type'] = 'Imaginary'", "Imaginary"),
        ("page_input = dict(long_side=64, channels='grey+ink')", "page_input"),
        ("optim_wrapper = dict(optimizer=dict(lr=1e30))", r"optimizer\.lr"),
        ("optim_wrapper = dict(optimizer=dict(type='Imaginary'))", "optim_wrapper.*Imaginary"),
        ("model['test_cfg'].update(min_bbox_size=-1, nms=dict(type='soft_nms'))", "softnms"),
        ("model['backbone']['init_cfg'] = dict(checkpoint='absent.pth')", r"absent\.pth"),
    ],
)
def test_invalid_config_raises_user_error(
    small_rtmdet, example, classes, tmp_path, extra_lines, expected_pattern
):
    with pytest.raises(UserError, match=f"(?s){expected_pattern}"):
        train_detector(
            small_rtmdet(RTMDET_CONFIG, extra_lines), [example], classes, tmp_path, minutes=0, steps=4
        )
    assert not (tmp_path / "model.json").exists()


@pytest.mark.slow
def test_invalid_arguments_raise_user_error(model_directory, classes, tmp_path):
    with pytest.raises(UserError, match=r"dense, .*rtmdet"):
        resolve_config_path("dence")
    with pytest.raises(UserError, match="labelled pages"):
        train_detector("dense", [], classes, tmp_path, minutes=1)
    with pytest.raises(UserError, match=r"class_map.*dense"):
        train_detector("dense", [], classes, tmp_path, minutes=0, class_map={"body": "text"})
    with pytest.raises(UserError, match=r"absent\.pth"):
        train_detector("dense", [], classes, tmp_path, minutes=0, initial_weights=tmp_path / "absent.pth")
    with pytest.raises(UserError, match=r"model\.json"):
        Detector.load(tmp_path)
    (tmp_path / "model.json").write_text('{"format_version": 2}')
    with pytest.raises(UserError, match=r"version\D+2"):
        Detector.load(tmp_path)
