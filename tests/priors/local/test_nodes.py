import numpy as np
import pytest

from docengine.geometry.boxes import compute_box_areas, to_box_array
from docengine.priors.local.nodes import find_nodes
from docengine.structures.content import ConnectedComponents, PageContent
from docengine.structures.text import TextLine, Word


def build_character_boxes(x0, x1, y):
    return [(x, y, x + 8, y + 12) for x in range(x0, x1, 10)]


def build_column_boxes(x0, x1, rows):
    return [component_box for row in rows for component_box in build_character_boxes(x0, x1, 100 + 22 * row)]


def find_nodes_for_boxes(component_boxes, lines=()):
    boxes = to_box_array(component_boxes)
    return find_nodes(
        PageContent(900, 1280, list(lines), ConnectedComponents(boxes, compute_box_areas(boxes) / 2))
    )


def build_line(words, engine):
    box = (*words[0].box[:2], *words[-1].box[2:])
    return TextLine(" ".join(word.text for word in words), box, 1, tuple(words), 0, engine)


def test_characters_and_dots_form_lines_and_noise_is_dropped():
    nodes = find_nodes_for_boxes(
        [*build_column_boxes(100, 500, range(2)), (102, 96, 105, 99), (700, 900, 702, 902)]
    )
    assert sorted(nodes.boxes.tolist()) == [[100, 96, 498, 112], [100, 122, 498, 134]]


def test_marginal_note_is_split_from_its_ocr_line():
    words = [Word("body", (100, 232, 498, 244), 1), Word("note", (506, 232, 564, 244), 1)]
    nodes = find_nodes_for_boxes(
        build_column_boxes(100, 500, range(14)) + build_column_boxes(506, 566, [6]),
        [build_line(words, "tesseract")],
    )
    box_by_text = {
        node_words[0].text: box
        for node_words, box in zip(nodes.words, nodes.boxes.tolist(), strict=True)
        if node_words
    }
    assert box_by_text == {"body": [100, 232, 498, 244], "note": [506, 232, 564, 244]}


def test_gutter_sized_gap_inside_a_column_does_not_split_the_line():
    component_boxes = (
        build_column_boxes(100, 566, [*range(6), *range(7, 14)])
        + build_column_boxes(100, 500, [6])
        + build_column_boxes(506, 566, [6])
    )
    assert len(find_nodes_for_boxes(component_boxes).boxes) == 14


@pytest.mark.parametrize("component_box", [(62, 100, 96, 134), (100, 150, 500, 152), (100, 200, 400, 500)])
def test_drop_cap_rule_and_picture_are_separate_nodes(component_box):
    boxes = find_nodes_for_boxes([*build_column_boxes(100, 500, range(2)), component_box]).boxes.tolist()
    assert len(boxes) == 3
    assert list(component_box) in boxes


def test_touching_characters_do_not_merge_their_lines():
    component_boxes = (
        build_column_boxes(100, 300, range(2))
        + build_column_boxes(310, 500, range(2))
        + [(300, 100, 308, 134)]
    )
    assert sorted(find_nodes_for_boxes(component_boxes).boxes.tolist()) == [
        [100, 100, 498, 117],
        [100, 117, 498, 134],
    ]


def test_text_layer_line_on_a_dark_background_keeps_its_box():
    nodes = find_nodes_for_boxes(
        [(50, 50, 600, 300)], [build_line([Word("white", (100.2, 100.7, 180.5, 111.1), 1)], "pdf")]
    )
    np.testing.assert_array_equal(nodes.boxes, [[100, 100, 181, 112], [50, 50, 600, 300]])
