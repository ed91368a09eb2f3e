from collections import Counter
from dataclasses import replace

import numpy as np
import pytest

from docengine.layout.builder import build_document
from docengine.layout.joining import LineJoiner
from tests.support.layouts import PAGE, make_document, make_line, make_lines, make_regions
from tests.support.pages import make_random_regions

CLASSES = ["text", "table", "cell", "figure", "drop capital", "separator", "page footer", "list", "heading"]


def get_texts(document):
    return {block.index: block.text for block in document.blocks}


@pytest.mark.parametrize("seed", range(40))
def test_every_word_and_region_appears_exactly_once(seed):
    rng = np.random.default_rng(seed)
    regions = make_random_regions(rng, seed, len(CLASSES))
    regions = regions.concatenate(regions[:3])
    regions.boxes[:1, 2:] = regions.boxes[:1, :2]
    tokens = ["word", "12.5", "Co-", "•", "$", "-", ".....", "שלום", "猫", "", "End."]
    lines = [
        make_line(" ".join(["a", *rng.choice(tokens, rng.integers(8))]), *rng.uniform(0, 500, 2))
        for _ in range(rng.integers(120))
    ]
    page = replace(PAGE, skew_degrees=seed % 3)
    image = rng.choice(np.array([0, 255], np.uint8), (PAGE.height, 1)).repeat(PAGE.width, axis=1)
    document = build_document(page, lines, regions, CLASSES, {}, lambda page, frame: image)
    words = Counter(word for block in document.blocks for line in block.lines for word in line.words)
    assert words == Counter(word for line in lines for word in line.words)
    assert sorted(block.index for block in document.regions) == list(range(len(regions)))
    for table in filter(None, (block.table for block in document.blocks)):
        slots = np.zeros((table.row_count, table.column_count), int)
        for cell in table.cells:
            slots[cell.row : cell.row + cell.row_span, cell.column : cell.column + cell.column_span] += 1
        assert slots.max() == 1
        assert slots.sum() == sum(cell.row_span * cell.column_span for cell in table.cells)


def test_line_is_split_between_regions_and_unassigned_text():
    line = make_line("Name: Ada Lovelace          signed", 100, 100)
    document = make_document([("key", (98, 98, 127, 114)), ("value", (128, 98, 160, 114))], [line])
    assert get_texts(document) == {0: "Name:", 1: "Ada Lovelace", None: "signed"}
    assert document.regions[1].lines[0].box == (130, 100, 190, 112)


def test_innermost_region_owns_a_line():
    lines = make_lines(["outer", "inner"], 100, 100)
    assert get_texts(make_document([("text", (90, 90, 300, 200)), ("text", (99, 114, 130, 128))], lines)) == {
        0: "outer",
        1: "inner",
    }
    box = (90, 90, 300, 200)
    coinciding = make_document([("figure", box), ("text", box), ("quote", box), ("separator", box)], lines)
    assert get_texts(coinciding) == {0: "", 1: "outer inner", 2: "", 3: ""}


def test_polygons_decide_between_overlapping_boxes():
    regions, classes = make_regions([("text", (100, 100, 400, 300)), ("text", (100, 200, 400, 350))])
    upper = [[100, 100, 400, 100, 400, 200, 250, 200, 250, 300, 100, 300]]
    lower = [[250, 200, 400, 200, 400, 350, 100, 350, 100, 300, 250, 300]]
    lines = [make_line("upper", 120, 250), make_line("lower", 300, 250)]
    document = build_document(PAGE, lines, regions.with_polygons([upper, lower]), classes, {})
    assert get_texts(document) == {0: "upper", 1: "lower"}


@pytest.mark.parametrize(
    ("lines", "expected"),
    [
        (["a docu-", "ment"], "a document"),
        (["DOCU-", "MENT"], "DOCUMENT"),
        (["Zei⸗", "tung, Zei=", "tung"], "Zeitung, Zeitung"),
        (["soft\u00ad", "Ware"], "softWare"),
        (["anti-", "HIV and DNA-", "binding"], "anti-HIV and DNA-binding"),
        (["a 12-", "month, population-", "based study"], "a 12-month, population-based study"),
        (["the wild-", "type, as any wild-type"], "the wild-type, as any wild-type"),
        (["pre-", "and post-war, a thous-", "and"], "pre- and post-war, a thousand"),
        (["Ein-", "und Ausgang"], "Ein- und Ausgang"),
        (["x =", "y -", "z"], "x = y - z"),
        (["https://example.org/a-", "b"], "https://example.org/a-b"),
        (["吾輩は", "猫である"], "吾輩は猫である"),
        (["한국어", "문장"], "한국어 문장"),
    ],
)
def test_lines_are_joined(lines, expected):
    assert LineJoiner(lines).join_lines(lines) == expected


def test_newlines_separate_paragraphs_and_list_items():
    texts = [
        "The first paragraph has a bro-",
        "ken word.",
        "The second one fills its line.",
        "It ends:",
        "• one",
        "• two",
    ]
    (block,) = make_document([("text", (90, 90, 400, 300))], make_lines(texts, 100, 100)).blocks
    assert block.text.split("\n") == [
        "The first paragraph has a broken word.",
        "The second one fills its line. It ends:",
        "• one",
        "• two",
    ]


def test_region_over_two_columns_is_read_by_column():
    columns = [
        [f"{side} column of prose, line {number}" for number in range(4)] for side in ("left", "right")
    ]
    lines = [*make_lines(columns[0], 100, 100), *make_lines(columns[1], 300, 100)]
    (block,) = make_document([("text", (90, 90, 600, 300))], lines[::-1]).blocks
    assert list(block.lines) == lines


@pytest.mark.parametrize(
    ("last_line", "next_line", "expected"),
    [
        ("and it goes on into the other", "column, after the figure", True),
        ("and it goes on in the column of", "Names, after the figure", True),
        ("and it ends with a full stop.", "Another paragraph follows", False),
        ("and ends", "iPhones are another subject", False),
    ],
)
def test_paragraph_continues_after_a_column_break(last_line, next_line, expected):
    lines = [
        *make_lines(["This paragraph starts on the left", last_line], 100, 500),
        *make_lines([next_line, "on the right."], 300, 300),
    ]
    layout = [("text", (95, 495, 280, 535)), ("figure", (295, 100, 480, 280)), ("text", (295, 295, 480, 535))]
    assert [block.is_continuation for block in make_document(layout, lines).blocks] == [
        False,
        False,
        expected,
    ]


def test_paragraph_continues_its_initial():
    lines = [make_line("O", 105, 110), make_line("nce upon a time", 135, 100)]
    document = make_document([("text", (100, 98, 400, 200)), ("initial", (100, 100, 130, 130))], lines)
    assert [(block.text, block.is_continuation) for block in document.blocks] == [
        ("O", False),
        ("nce upon a time", True),
    ]
