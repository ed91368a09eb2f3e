"""Layout decoding, alone and behind the local prior and fusion."""

import tracemalloc

import numpy as np
import pytest

from docengine.evaluation.folds import FINAL_MODEL
from docengine.evaluation.matching import match_detections
from docengine.fusion.class_relations import ClassRelations
from docengine.fusion.layout_decoder import LayoutDecoder
from docengine.fusion.method_selection import select_fusion
from docengine.fusion.structures import FusionInput
from docengine.geometry.boxes import compute_box_areas, compute_enclosing_box, to_box_array
from docengine.geometry.regions import Regions
from docengine.ml.logistic import fit_per_class_regression
from docengine.priors.local.graph import build_graph
from docengine.priors.local.model import LocalPrior, TrainingPage
from docengine.structures.content import ConnectedComponents, PageContent
from docengine.structures.page import Page
from docengine.structures.text import TextLine, Word

PARAGRAPH, TOP_HALF, INITIAL = [0, 0, 400, 200], [0, 0, 400, 90], [0, 0, 40, 40]
FILLER_WORDS = ["harbour", "board", "tide", "vessel", "cargo", "pilot"]


def build_content(rows):
    """Typeset (x, y, text) `rows` as the lines of a text layer, with one component per character."""
    lines, components = [], []
    for x, y, text in rows:
        words = []
        for word_text in text.split():
            components += [[x + 8 * index, y, x + 8 * index + 7, y + 12] for index in range(len(word_text))]
            words.append(Word(word_text, (x, y, components[-1][2], y + 12), 1))
            x += 8 * len(word_text) + 6
        lines.append(TextLine(text, (*words[0].box[:2], *words[-1].box[2:]), 1, tuple(words), 0, "pdf"))
    boxes = to_box_array(components)
    return PageContent(900, 1280, lines, ConnectedComponents(boxes, compute_box_areas(boxes) / 2))


def build_table_page(rng):
    """A heading that is also a title, and a table of 200 cells without rules."""
    top = rng.integers(120, 200)
    cells = [
        (60 + 150 * (index % 5), top + 25 * (index // 5), rng.choice(FILLER_WORDS)) for index in range(200)
    ]
    content = build_content([(60, 40, " ".join(rng.choice(FILLER_WORDS, 4))), *cells])
    boxes = to_box_array([line.box for line in content.lines])
    regions = [boxes[0], *boxes, compute_enclosing_box(boxes[1:])]
    return content, Regions.from_arrays(regions, [0, 1, *[2] * 200, 3])


def build_receipt_page(rng):
    """Shuffled lines of a name and an amount. Only the amounts after two of the names are labelled."""
    names = rng.permutation(["total", "taxes", "bread", "cream", "apple", "olive"]).tolist()
    content = build_content(
        [(60, 100 + 30 * row, f"{name} {rng.integers(10, 99)}.50") for row, name in enumerate(names)]
    )
    boxes = [content.lines[names.index(name)].words[1].box for name in ("total", "taxes")]
    return content, Regions.from_arrays(boxes, [0, 1])


def assert_equal_regions(actual, expected):
    assert len(actual) == len(expected) == match_detections(expected, actual)[:, 0].sum()


@pytest.mark.parametrize(("build_page", "page_count"), [(build_table_page, 3), (build_receipt_page, 12)])
def test_prior_and_fusion_reproduce_the_labels_of_a_new_page(build_page, page_count, tmp_path):
    rng = np.random.default_rng(0)
    pages = [build_page(rng) for _ in range(page_count + 5)]
    class_count = int(pages[0][1].labels.max()) + 1
    training_pages = [TrainingPage(build_graph(content), labels) for content, labels in pages[:page_count]]
    LocalPrior.train(training_pages, class_count).save(tmp_path)
    prior = LocalPrior.load(tmp_path)
    (inputs, expected), *examples = [
        (FusionInput(content, {"local": prior.predict(build_graph(content))}), labels)
        for content, labels in pages[page_count:]
    ]
    labelled = {
        Page(str(index), str(index), "", 900, 1280, str(index % 2), 0, False): example
        for index, example in enumerate(examples)
    }
    model = select_fusion(labelled, ["local"], "ranked", 0.8, class_count).model
    result = model.predict(inputs, FINAL_MODEL)
    candidates, is_in_layout = model.decode_layout(inputs.content, result.regions)
    assert_equal_regions(candidates[is_in_layout], expected)
    assert_equal_regions(candidates[result.is_accepted], expected)
    assert "total" not in next(tmp_path.iterdir()).read_text()


def test_text_is_explained_once_unless_the_labels_nest():
    candidates = Regions.from_arrays([PARAGRAPH, TOP_HALF, INITIAL], [0, 0, 1], [0.8, 0.6, 0.7])
    content, default_decoder = build_content([]), LayoutDecoder.create_default(2)
    for initial_box, expected in ((INITIAL, [True, False, True]), ([500, 0, 540, 40], [True, False, False])):
        relations = ClassRelations.fit([Regions.from_arrays([PARAGRAPH, initial_box], [0, 1])], 2)
        decoder = default_decoder.model_copy(update={"relations": relations})
        assert decoder.decode(content, candidates).tolist() == expected


def test_one_stray_overlap_in_many_labels_is_not_a_relation():
    separate = Regions.from_arrays([PARAGRAPH, [500, 0, 540, 40]], [0, 1])
    nested = Regions.from_arrays([PARAGRAPH, INITIAL], [0, 1])
    assert not ClassRelations.fit([nested, *[separate] * 20], 2).may_nest.any()


def test_parts_replace_a_more_probable_whole():
    candidates = Regions.from_arrays([PARAGRAPH, TOP_HALF, [0, 120, 400, 200]], [0] * 3, [0.7, 0.65, 0.65])
    assert LayoutDecoder.create_default(1).decode(build_content([]), candidates).tolist() == [
        False,
        True,
        True,
    ]


def test_improbable_text_region_is_kept_only_if_the_labels_cover_all_text():
    content, fields = build_receipt_page(np.random.default_rng(0))
    lines = Regions.from_arrays([line.box for line in content.lines], [0] * len(content.lines))
    candidates = Regions.from_arrays(lines.boxes[:1], [0], [0.28])
    for labels, coverage, is_kept in ((fields, 2 / 12, False), (lines, 1, True)):
        decoder = LayoutDecoder.fit([(content, labels)], 2)
        assert decoder.text_coverage == pytest.approx(coverage)
        assert decoder.decode(content, candidates).tolist() == [is_kept]


def test_page_without_candidates_has_an_empty_layout():
    assert LayoutDecoder.create_default(2).decode(build_content([]), Regions.empty()).shape == (0,)


def test_regression_on_100_classes_takes_memory_linear_in_its_rows():
    rng = np.random.default_rng(0)
    features, labels = rng.standard_normal((20_000, 8)), rng.integers(0, 100, 20_000)
    signs = np.where(np.arange(100) % 2, 1, -1)
    targets = features[:, 0] * signs[labels] > 0
    tracemalloc.start()
    weights = fit_per_class_regression(features, labels, targets, 100, np.zeros(8), np.ones(8), np.ones(8))
    _, peak_bytes = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert (weights[:, 0] * signs > 2).all()
    assert peak_bytes < 5 * features.nbytes
