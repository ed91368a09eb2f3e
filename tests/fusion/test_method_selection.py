"""Seeded end-to-end tests of fusion, on synthetic pages whose sources have known error distributions."""

from dataclasses import replace

import numpy as np
import pytest

from docengine.errors import UserError
from docengine.evaluation.folds import FINAL_MODEL
from docengine.evaluation.matching import DetectionMatches
from docengine.evaluation.metrics import compute_precision_recall
from docengine.fusion.method_selection import select_fusion
from docengine.fusion.model import FusionModel
from docengine.fusion.structures import FusionInput
from docengine.geometry.boxes import compute_box_areas, compute_iou
from docengine.geometry.regions import Regions
from docengine.structures.content import ConnectedComponents, PageContent
from docengine.structures.page import Page
from tests.support.pages import jitter_regions, make_random_regions

CLASS_COUNT = 3
parametrize_seeds = pytest.mark.parametrize("seed", range(3))


def make_example(rng, margin=0, uninformative=()):
    corners = np.array([[50 + 300 * column, 50 + 130 * row] for column in range(2) for row in range(4)])
    component_boxes = np.concatenate(
        [corners, corners + rng.integers((60, 25), (250, 100), (8, 2))], axis=1
    ).astype(float)
    exact_regions = Regions.from_arrays(component_boxes, rng.integers(CLASS_COUNT, size=8))
    sources = {}
    for name, pixels in (("teacher", 3), ("local", 1)):
        detections = jitter_regions(
            rng, exact_regions[rng.uniform(size=8) < (0 if name in uninformative else 0.75)], pixels
        )
        false_positives = replace(
            jitter_regions(rng, exact_regions[:2], 3), labels=rng.integers(CLASS_COUNT, size=2)
        )
        sources[name] = detections.concatenate(
            make_random_regions(rng, 4) if name in uninformative else false_positives
        )
    count = len(sources["teacher"])
    sources["teacher"] = replace(
        sources["teacher"],
        variances=rng.uniform(0, 0.05, count),
        embeddings=rng.normal(size=(count, 64)),
    )
    ground_truth = replace(exact_regions, boxes=component_boxes + margin * np.array([-1, -1, 1, 1]))
    return FusionInput(
        PageContent(700, 700, [], ConnectedComponents(component_boxes, compute_box_areas(component_boxes))),
        sources,
    ), ground_truth


def fit_and_make_test_pages(
    rng, method="auto", precision=0.9, sources=("teacher", "local"), page_count=25, **example_options
):
    labelled = {
        Page(str(index), "", str(index), 1, 1, "", 0, False): make_example(rng, **example_options)
        for index in range(page_count)
    }
    selection = select_fusion(labelled, sources, method, precision, CLASS_COUNT)
    return selection, [make_example(rng, **example_options) for _ in range(60)]


def match_predictions(pages, predict):
    return DetectionMatches.from_regions(
        [ground_truth for _, ground_truth in pages], [predict(page) for page, _ in pages], CLASS_COUNT
    )


def compute_fused_ap(selection, pages):
    return match_predictions(
        pages, lambda page: selection.model.predict(page, FINAL_MODEL).candidates.regions
    ).compute_average_precision()


@parametrize_seeds
@pytest.mark.parametrize("margin", [0, 9])
def test_default_method_outperforms_each_source(seed, margin):
    selection, pages = fit_and_make_test_pages(np.random.default_rng(seed), margin=margin)
    best_source_ap = max(
        match_predictions(pages, lambda page, name=name: page.sources[name]).compute_average_precision()
        for name in ("teacher", "local")
    )
    assert compute_fused_ap(selection, pages) > max(best_source_ap + 5, 80)


@parametrize_seeds
@pytest.mark.parametrize(("precision", "recall"), [(0.8, 0.6), (0.95, 0.15)])
def test_accepted_regions_reach_target_precision_without_duplicates(seed, precision, recall):
    selection, pages = fit_and_make_test_pages(np.random.default_rng(seed), "ranked", precision)

    def predict_accepted(page):
        result = selection.model.predict(page, FINAL_MODEL)
        regions = result.candidates.regions[result.is_accepted]
        assert (np.triu(compute_iou(regions.boxes, regions.boxes), 1) <= 0.5).all()
        return regions

    measured = compute_precision_recall(match_predictions(pages, predict_accepted), None)
    assert measured["precision"] >= precision - 0.05
    assert measured["recall"] > recall


@parametrize_seeds
def test_uninformative_source_gets_no_weight(seed):
    with_teacher, pages = fit_and_make_test_pages(np.random.default_rng(seed), uninformative=["teacher"])
    without_teacher, _ = fit_and_make_test_pages(
        np.random.default_rng(seed), sources=["local"], uninformative=["teacher"]
    )
    assert "'teacher'" in with_teacher.warnings[0]
    assert compute_fused_ap(with_teacher, pages) == pytest.approx(compute_fused_ap(without_teacher, pages))


@pytest.mark.parametrize("is_uninformative", [False, True])
def test_llm_without_labelled_pages_is_measured_on_proxy_labels(is_uninformative):
    rng = np.random.default_rng(0)
    labelled = {
        Page(str(index), "", str(index), 1, 1, "", 0, False): make_example(rng) for index in range(10)
    }
    unlabelled_inputs = []
    for page, ground_truth in (make_example(rng) for _ in range(8)):
        response = make_random_regions(rng, 8) if is_uninformative else jitter_regions(rng, ground_truth, 1)
        unlabelled_inputs.append(FusionInput(page.content, page.sources | {"llm": response}))
    selection = select_fusion(labelled, ["local", "llm"], "ranked", 0.9, CLASS_COUNT, unlabelled_inputs)
    assert ("llm" not in selection.model.fusions[FINAL_MODEL].active_sources) == is_uninformative


def test_only_uninformative_sources_raise_user_error():
    with pytest.raises(UserError, match=r"0\.5 AP"):
        fit_and_make_test_pages(np.random.default_rng(0), uninformative=["teacher", "local"])


@pytest.mark.parametrize("method", ["ranked", "fixed", "inverse-variance", "gated"])
@pytest.mark.parametrize("page_count", [0, 2, 12])
def test_each_method_round_trips_and_handles_blank_page(method, page_count, tmp_path):
    selection, pages = fit_and_make_test_pages(np.random.default_rng(0), method, page_count=page_count)
    selection.model.save(tmp_path)
    before, after = (
        model.predict(pages[0][0], FINAL_MODEL) for model in (selection.model, FusionModel.load(tmp_path))
    )
    assert len(before.probabilities)
    assert after.probabilities == pytest.approx(before.probabilities, abs=1e-5)
    assert after.candidates.boxes == pytest.approx(before.candidates.boxes, abs=1e-3)
    blank = FusionInput(
        PageContent(9, 9, [], ConnectedComponents(np.zeros((0, 4)), np.zeros(0))), {"local": Regions.empty()}
    )
    assert len(selection.model.predict(blank, FINAL_MODEL).is_accepted) == 0


@pytest.mark.parametrize("method", ["inverse-variance", "gated"])
def test_learned_weights_favor_more_accurate_source(method):
    learned, pages = fit_and_make_test_pages(np.random.default_rng(0), method)
    fixed, _ = fit_and_make_test_pages(np.random.default_rng(0), "fixed")
    fusion = learned.model.fusions[FINAL_MODEL]
    assert (
        np.concatenate([fusion.compute_teacher_weights(fusion.match_pairs(page)) for page, _ in pages]).mean()
        < 0.4
    )
    assert compute_fused_ap(learned, pages) > compute_fused_ap(fixed, pages)


def test_llm_only_fusion_accepts_nothing_without_response():
    page, _ = make_example(np.random.default_rng(0))
    model = select_fusion({}, ["llm"], "auto", 0.9, CLASS_COUNT).model
    assert len(model.predict(page, FINAL_MODEL).is_accepted) == 0
