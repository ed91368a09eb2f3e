from dataclasses import replace
from random import Random

import numpy as np
import pytest

from docengine.documents.binarization import find_components
from docengine.documents.loader import load_grey, scan_file
from docengine.errors import UserError
from docengine.evaluation.coco_ap import compute_average_precisions
from docengine.geometry.boxes import compute_box_areas, compute_iou, to_box_array
from docengine.geometry.limits import MAX_REGIONS_PER_PAGE
from docengine.geometry.regions import Regions
from docengine.geometry.transform import Transform
from docengine.ocr.reader import read_page_text
from docengine.priors.local.graph import build_graph
from docengine.priors.local.model import LocalPrior, TrainingPage
from docengine.structures.content import ConnectedComponents, PageContent
from docengine.structures.text import TextLine, Word, transform_lines
from docengine.synthesis.sample_documents import SAMPLE_CLASSES, write_document

CLASS_NAMES = list(SAMPLE_CLASSES)
PICTURE_LABEL = next(index for index, name in enumerate(CLASS_NAMES) if name in ("picture", "figure"))
BLANK_GRAPH = build_graph(PageContent(900, 1280, [], ConnectedComponents(to_box_array([]), np.zeros(0))))


@pytest.fixture(scope="module")
def pages(tmp_path_factory):
    """Return the training pages of six typeset documents with three pages each."""
    directory, training_pages = tmp_path_factory.mktemp("documents"), []
    for index in range(6):
        samples = write_document(directory, str(index), "digital", (595, 842), 3, Random(index))
        for page, sample in zip(scan_file(directory / f"{index}.pdf", "a.pdf"), samples, strict=True):
            frame = page.get_frame()
            lines = transform_lines(read_page_text(page, "eng"), frame.from_page)
            graph = build_graph(
                PageContent(frame.width, frame.height, lines, find_components(load_grey(page, frame)))
            )
            to_frame = Transform.from_scale(frame.width / sample.width, frame.height / sample.height)
            training_pages.append(TrainingPage(graph, sample.regions.apply_transform(to_frame)))
    return training_pages


@pytest.fixture(scope="module")
def prior(pages):
    return LocalPrior.train(pages[:12], len(CLASS_NAMES))


def evaluate_prior(prior, training_pages):
    predictions = [prior.predict(training_page.graph) for training_page in training_pages]
    return compute_average_precisions(
        [training_page.regions for training_page in training_pages], predictions, CLASS_NAMES
    )


def assert_regions_equal(actual, expected):
    for name in ("boxes", "labels", "scores"):
        np.testing.assert_array_equal(getattr(actual, name), getattr(expected, name))


def test_prior_generalizes_to_unseen_documents(prior, pages):
    assert evaluate_prior(prior, pages[12:])["AP50", None] > 80


def test_training_tolerates_padded_label_boxes(pages):
    rng = np.random.default_rng(0)
    padded_pages = []
    for training_page in pages[:12]:
        margins = rng.uniform(0, 8, training_page.regions.boxes.shape) * [-1, -1, 1, 1]
        padded_pages.append(
            TrainingPage(
                training_page.graph,
                replace(training_page.regions, boxes=training_page.regions.boxes + margins),
            )
        )
    assert evaluate_prior(LocalPrior.train(padded_pages, len(CLASS_NAMES)), pages[12:])["AP50", None] > 80


def test_prior_trains_on_llm_answers_alone(pages):
    answers = [
        training_page.regions[training_page.regions.labels != PICTURE_LABEL] for training_page in pages[:12]
    ]
    training_pages = [
        TrainingPage.from_llm(training_page.graph, replace(answer, scores=answer.scores * 0.8))
        for training_page, answer in zip(pages, answers, strict=False)
    ]
    assert evaluate_prior(LocalPrior.train(training_pages, len(CLASS_NAMES)), pages[12:])["AP50", None] > 60


def test_unlabelled_drawing_is_not_background_on_a_text_only_page():
    drawing = to_box_array([(100, 100, 500, 500)])
    graph = build_graph(
        PageContent(900, 1280, [], ConnectedComponents(drawing, compute_box_areas(drawing) / 2))
    )
    labelled, unlabelled = (
        TrainingPage(graph, Regions.from_arrays(drawing, [0])),
        TrainingPage(graph, Regions.empty()),
    )
    assert (
        LocalPrior.train([labelled] + [replace(unlabelled, text_only=True)] * 9, 1).predict(graph).scores[0]
        > 0.9
    )
    assert (LocalPrior.train([labelled] + [unlabelled] * 9, 1).predict(graph).scores < 0.5).all()


@pytest.mark.parametrize(("label", "class_count"), [(0, 1), (2, 5)])
def test_prior_trains_on_one_page_with_one_class(pages, label, class_count):
    regions = replace(pages[0].regions, labels=np.full(len(pages[0].regions), label))
    predictions = LocalPrior.train([TrainingPage(pages[0].graph, regions)], class_count).predict(
        pages[0].graph
    )
    assert set(predictions.labels) == {label}
    assert (compute_iou(regions.boxes, predictions.boxes).max(axis=1) > 0.5).mean() > 0.8


def test_prior_trained_without_regions_predicts_none(pages, tmp_path):
    for training_pages in (
        [],
        [TrainingPage(BLANK_GRAPH, Regions.empty())],
        [TrainingPage(pages[0].graph, Regions.empty())],
    ):
        LocalPrior.train(training_pages, 3).save(tmp_path)
        assert len(LocalPrior.load(tmp_path).predict(pages[1].graph)) == 0


def test_blank_page_has_no_regions_and_zero_uncertainty(prior):
    assert (len(prior.predict(BLANK_GRAPH)), prior.compute_uncertainty(BLANK_GRAPH)) == (0, 0)


def test_unseen_pages_are_more_uncertain_than_training_pages(prior, pages):
    uncertainties = [prior.compute_uncertainty(training_page.graph) for training_page in pages]
    assert np.mean(uncertainties[12:]) > np.mean(uncertainties[:12])


def test_retrained_and_reloaded_prior_gives_identical_predictions(prior, pages, tmp_path):
    LocalPrior.train(pages[:12], len(CLASS_NAMES)).save(tmp_path)
    assert_regions_equal(LocalPrior.load(tmp_path).predict(pages[-1].graph), prior.predict(pages[-1].graph))


@pytest.mark.parametrize("text", [None, "{", '{"format": 0}'])
def test_missing_truncated_or_outdated_model_file_raises_user_error(tmp_path, text):
    if text:
        (tmp_path / "local-prior.json").write_text(text)
    with pytest.raises(UserError, match=r"local-prior\.json"):
        LocalPrior.load(tmp_path)


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("seed", range(40))
def test_random_components_and_text_give_valid_regions(prior, seed):
    rng = np.random.default_rng(seed)

    def sample_boxes(counts):
        corners = rng.integers(0, rng.choice([60, 600]), (rng.choice(counts), 2))
        return to_box_array(
            np.hstack([corners, corners + rng.integers(1, rng.choice([4, 20, 300]), corners.shape)])
        )

    component_boxes, engine = sample_boxes([0, 1, 2, 30, 500]), rng.choice(["pdf", "tesseract"])
    words = [
        Word(rng.choice(["a", "12", "•", "語"]), tuple(box), rng.integers(2))
        for box in sample_boxes([0, 1, 40])
    ]
    lines = [TextLine(word.text, word.box, word.confidence, (word,), 0, engine) for word in words]
    graph = build_graph(
        PageContent(
            900,
            1280,
            lines,
            ConnectedComponents(component_boxes, np.ceil(compute_box_areas(component_boxes) / 2)),
        )
    )
    predictions = prior.predict(graph)
    assert np.isfinite(graph.node_features).all() and np.isfinite(graph.edge_features).all()
    assert len(predictions) <= MAX_REGIONS_PER_PAGE
    assert (compute_box_areas(predictions.boxes) > 0).all() and (
        (predictions.scores > 0) & (predictions.scores <= 1)
    ).all()
