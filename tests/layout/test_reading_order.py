from dataclasses import replace

import numpy as np
import pytest

from docengine.geometry.polygons import get_polygons_or_boxes
from docengine.layout.builder import build_document
from docengine.layout.direction import Direction
from docengine.structures.text import Word, transform_lines
from tests.support.layouts import PAGE, make_document, make_line, make_lines, make_regions

LEFT, RIGHT, FULL = (100, 490), (510, 900), (100, 900)


def build_region(name, columns, top, bottom):
    return name, (columns[0], top, columns[1], bottom)


# Each layout is listed in reading order.
LAYOUTS = {
    "columns under spanning headings": [
        build_region("page-header", RIGHT, 20, 40),
        build_region("heading", FULL, 60, 90),
        build_region("text", LEFT, 100, 300),
        build_region("text", LEFT, 320, 500),
        build_region("text", RIGHT, 100, 300),
        build_region("text", RIGHT, 320, 500),
        build_region("heading", (400, 600), 520, 550),
        build_region("text", LEFT, 560, 900),
        build_region("text", RIGHT, 560, 900),
    ],
    "short heading of a full-width section": [
        build_region("text", LEFT, 100, 500),
        build_region("text", RIGHT, 100, 500),
        build_region("heading", (100, 250), 520, 540),
        build_region("text", FULL, 550, 700),
    ],
    "furniture and notes": [
        build_region("page-number", (850, 900), 20, 40),
        build_region("text", LEFT, 100, 900),
        build_region("text", RIGHT, 100, 1000),
        build_region("marginalia", (10, 90), 300, 400),
        build_region("footnote", LEFT, 920, 1000),
        build_region("catch-word", (800, 900), 1010, 1030),
    ],
    "spanning figure": [
        build_region("text", LEFT, 100, 300),
        build_region("text", RIGHT, 100, 300),
        build_region("figure", FULL, 320, 600),
        build_region("caption", FULL, 610, 630),
        build_region("figure", LEFT, 650, 800),
        build_region("text", LEFT, 820, 1000),
        build_region("text", RIGHT, 650, 1000),
    ],
    "overlapping columns": [
        build_region("text", (100, 506), 100, 404),
        build_region("text", (100, 503), 400, 800),
        build_region("text", (498, 900), 100, 304),
        build_region("text", (500, 900), 300, 800),
    ],
    "form": [
        build_region("field", columns, y, y + 14)
        for y in (100, 130, 160)
        for columns in ((100, 180), (300, 420))
    ],
    "columns of single lines": [
        build_region("text", columns, y, y + 12) for columns in (LEFT, RIGHT) for y in range(100, 220, 20)
    ],
    "unaligned short regions": [
        build_region("text", FULL, 10, 90),
        *(build_region("text", (100, 260), y, y + 14) for y in (100, 140, 180)),
        *(build_region("text", (300, 460), y, y + 14) for y in (118, 160, 198)),
    ],
    "initial and nested regions": [
        build_region("drop-capital", (100, 150), 100, 150),
        build_region("text", LEFT, 100, 400),
        build_region("figure", RIGHT, 100, 400),
        build_region("text", (520, 700), 110, 125),
    ],
}


def get_order(document):
    assert [block.order for block in document.regions] == list(range(len(document.regions)))
    return [block.index for block in document.regions]


def assert_listed_order(labelled_boxes, *arguments):
    permutation = np.random.default_rng(0).permutation(len(labelled_boxes))
    order = get_order(make_document([labelled_boxes[index] for index in permutation], *arguments))
    assert permutation[order].tolist() == list(range(len(labelled_boxes)))


@pytest.mark.parametrize("name", LAYOUTS)
def test_reading_order(name):
    assert_listed_order(LAYOUTS[name])


def test_text_flows_around_a_figure_between_columns():
    columns = [build_region("text", x, top, top + 390) for x in (LEFT, RIGHT) for top in (100, 500)]
    order = get_order(make_document([*columns, build_region("figure", (350, 650), 400, 600)]))
    assert [index for index in order if index < 4] == [0, 1, 2, 3]


@pytest.mark.parametrize(("rules", "expected"), [([FULL], [0, 2, 1, 3]), ([LEFT, RIGHT], [0, 1, 2, 3])])
def test_only_a_rule_across_the_gutter_ends_the_columns(rules, expected):
    image = np.full((PAGE.height, PAGE.width), 255, np.uint8)
    for left, right in rules:
        image[499:501, left:right] = 0
    columns = [build_region("text", x, top, top + 380) for x in (LEFT, RIGHT) for top in (110, 510)]
    assert get_order(make_document(columns, image=image)) == expected


@pytest.mark.parametrize(
    ("direction", "text"),
    [
        (Direction.RIGHT_TO_LEFT, "שלום עולם טוב"),
        (Direction.TOP_TO_BOTTOM, "吾輩は 猫で ある"),
        (Direction.BOTTOM_TO_TOP, "a rotated page"),
        (Direction.UPSIDE_DOWN, "an inverted page"),
    ],
)
def test_regions_and_lines_follow_the_writing_direction(direction, text):
    def to_page(box):
        return tuple(direction.unmap_boxes(np.array([box], float))[0] % 1000)

    layout = LAYOUTS["columns under spanning headings"]
    lines = [
        replace(
            line,
            box=to_page(line.box),
            words=tuple(Word(word.text, to_page(word.box), 1) for word in line.words),
        )
        for line in make_lines([f"{text} {number}" for number in range(3)], 110, 110)
    ]
    document = make_document([(name, to_page(box)) for name, box in layout], lines[::-1])
    assert get_order(document) == list(range(len(layout)))
    assert list(document.regions[2].lines) == lines


@pytest.mark.parametrize(("rotation", "skew"), [(90, 0), (180, 0), (270, 2), (0, -4)])
def test_turned_and_skewed_scans_are_read_upright(rotation, skew):
    size = {"width": 1280, "height": 1000} if rotation % 180 else {}
    page = replace(PAGE, rotation_degrees=rotation, skew_degrees=skew, **size)
    to_page, layout = page.get_frame().to_page, LAYOUTS["columns under spanning headings"]
    regions, classes = make_regions(layout)
    lines = make_lines(
        ["a line that is long enough to overlap the next one when it is skewed", "next"], 110, 110
    )
    for upright in (regions, regions.with_polygons(get_polygons_or_boxes(regions))):
        page_lines = transform_lines(lines, to_page)
        document = build_document(page, page_lines[::-1], upright.apply_transform(to_page), classes, {})
        assert get_order(document) == list(range(len(layout)))
        assert list(document.regions[2].lines) == page_lines


def test_unassigned_text_is_ordered_among_the_regions():
    lines = [*make_lines(["the first line of a missed paragraph"] * 4, 100, 330), make_line("~", 497, 200)]
    document = make_document(
        [build_region("text", LEFT, 100, 300), build_region("text", RIGHT, 100, 400)], lines
    )
    blocks = [block for block in document.blocks if block.text != "~"]
    assert [(block.index, len(block.lines)) for block in blocks] == [(0, 0), (None, 4), (1, 0)]


def test_unassigned_text_in_the_margin_follows_the_body():
    layout = [build_region("text", FULL, 100, 300), build_region("text", FULL, 320, 600)]
    document = make_document(layout, [make_line("note", 20, 200), make_line("2.", 85, 320)])
    assert [block.text or block.index for block in document.blocks] == [0, "2.", 1, "note"]


def test_order_in_the_labels_takes_precedence():
    regions, classes = make_regions([build_region("text", FULL, y, y + 80) for y in (100, 200, 300, 400)])
    regions = replace(regions, orders=np.array([7, -1, 0, 3]))
    assert get_order(build_document(PAGE, [], regions, classes, {})) == [2, 3, 0, 1]
