import cv2
import numpy as np
import pytest

from docengine.active_learning.acquisition import AcquisitionScores
from docengine.active_learning.descriptors import compute_layout_descriptor
from docengine.active_learning.reasons import describe_selection
from docengine.active_learning.selection import build_shortlist, select_candidates
from docengine.documents.binarization import find_components
from docengine.structures.page import Page

WIDTH, HEIGHT = 900, 1280


def draw_page(kind, seed):
    rng, grey = np.random.default_rng(seed), np.full((HEIGHT, WIDTH), 255, np.uint8)
    columns = {"prose": [(100, 800)], "picture": [(100, 800)], "columns": [(100, 420), (480, 800)]}[kind]
    for left, right in columns:
        for y in range(700 if kind == "picture" else 120, 1160, 26):
            spaces = left + 9 * rng.integers(2, 10, 50).cumsum()
            for x in np.setdiff1d(range(left, right - 10, 9), spaces):
                grey[y : y + 12, x : x + 7] = 0
    if kind == "picture":
        grey[120:640, 200:700] = 60
    return grey


def compute_descriptor(grey):
    return compute_layout_descriptor(find_components(grey), WIDTH, HEIGHT)


def make_page(name, document=None):
    return Page(name, name, document or name, WIDTH, HEIGHT, name, 0, False)


@pytest.fixture(scope="module")
def prose_descriptors():
    return [compute_descriptor(draw_page("prose", seed)) for seed in range(6)]


def test_each_layout_is_selected_even_if_one_dominates(prose_descriptors):
    candidates = {
        make_page(f"prose {number}"): descriptor for number, descriptor in enumerate(prose_descriptors)
    }
    candidates |= {make_page(kind): compute_descriptor(draw_page(kind, 9)) for kind in ("columns", "picture")}
    reasons = describe_selection(select_candidates(candidates, {}, 3, seed=0), candidates, None)
    by_kind = {page.name.split()[0]: reason for page, reason in reasons.items()}
    assert by_kind["prose"].startswith("typical of 6 of 8 pages")
    assert "columns" in by_kind["columns"]
    assert "pictures" in by_kind["picture"]


def test_documents_without_labels_are_preferred(prose_descriptors):
    candidates = {
        make_page(str(number), document): prose_descriptors[number] for number, document in enumerate("aaabc")
    }
    selected = select_candidates(
        candidates,
        {make_page("labelled", "a"): prose_descriptors[5]},
        2,
        0,
        make_acquisition_scores([(n, 0, 0.5) for n in range(5)], 5),
    )
    assert sorted(selected.indices) == [3, 4]


def test_shortlist_combines_top_scoring_and_random_pages():
    pages = [make_page(str(number)) for number in range(100)]
    shortlist = build_shortlist(
        pages, make_acquisition_scores([(n, 0, 0.5 - n / 250) for n in range(100)], 100), 10, seed=0
    )
    assert shortlist[:5] == [0, 1, 2, 3, 4]
    assert len(set(shortlist)) == 10
    assert max(shortlist) > 20


def test_a_second_scan_of_a_page_is_excluded_as_a_duplicate(prose_descriptors):
    shifted = cv2.warpAffine(
        draw_page("prose", 0),
        cv2.getRotationMatrix2D((400, 600), 0.2, 0.97),
        (WIDTH, HEIGHT),
        borderValue=255,
    )
    candidates = {
        make_page("first"): prose_descriptors[0],
        make_page("second"): compute_descriptor(shifted),
        make_page("other"): prose_descriptors[1],
    }
    selected = select_candidates(candidates, {}, 3, 0)
    assert (len(selected.indices), selected.duplicate_count) == (2, 1)
    assert select_candidates(candidates, {make_page("labelled"): prose_descriptors[0]}, 3, 0).indices == [2]
    assert len(select_candidates(candidates, {}, 3, 0, allow_similar=True).indices) == 3


def test_a_page_with_only_borders_noise_and_a_page_number_is_blank():
    rng = np.random.default_rng(0)
    grey = rng.normal(215, 4, (HEIGHT, WIDTH)).astype(np.uint8)
    grey[:, :20] = grey[-15:] = grey[100:1100, 860:863] = grey[1200:1212, 440:448] = 30
    for x, y in rng.integers(50, 850, (40, 2)):
        grey[y : y + 3, x : x + 3] = 40
    assert compute_descriptor(grey) is None
    assert compute_descriptor(np.minimum(grey, draw_page("picture", 0))) is not None


def make_acquisition_scores(candidates, page_count, scores=None):
    pages, labels, probabilities = map(np.array, zip(*candidates, strict=True))
    scores = probabilities[:, None] if scores is None else np.array(scores)
    return AcquisitionScores.from_candidates(
        pages, labels, probabilities, scores, page_count, {"common": 20, "rare": 1}
    )


def test_uncertainty_and_class_rarity_raise_the_acquisition_score():
    certain, uncertain, rare = make_acquisition_scores(
        [(0, 0, 0.99), (1, 0, 0.5), (2, 1, 0.5)], 3
    ).compute_page_scores()
    assert certain < uncertain < rare


def test_disagreement_ignores_unprocessed_pages_and_undetected_classes():
    candidates = [(0, 0, 0.9), (1, 0, 0.9), (1, 0, 0.9), (2, 0, 0.9), (0, 1, 0.9)]
    # The second source scores lower throughout, did not process page 2, and never detects the rare class.
    scores = [(0.9, 0.4), (0.9, 0.4), (0.9, np.nan), (0.9, np.nan), (0.9, np.nan)]
    assert make_acquisition_scores(candidates, 3, scores).disagreement == pytest.approx(
        np.array([[0, 0], [0.9, 0], [0, 0]]), abs=1e-6
    )
