import numpy as np

from tests.support.layouts import LINE_PITCH, PAGE, make_document, make_line

TABLE = ("table", (90, 90, 500, 300))
COLUMN_LEFTS = (100, 250, 350)


def make_cell_lines(rows, pitch=LINE_PITCH + 5):
    return [
        make_line(text, x, 100 + pitch * index)
        for index, row in enumerate(rows)
        for x, text in zip(COLUMN_LEFTS, row, strict=False)
        if text
    ]


def draw_rules(*boxes, background=255):
    image = np.full((PAGE.height, PAGE.width), background, np.uint8)
    for x0, y0, x1, y1 in boxes:
        image[y0 : y1 + 1, x0 : x1 + 1] = 0
    return image


def recover(lines, image=None):
    return make_document([TABLE], lines, image).blocks[0].table


def test_cells_from_alignment():
    rows = [["Item", "Count", "Price"], ["Tea", "", "1.50"], ["Whole milk", "12", "0.80"], ["Bread", "3", ""]]
    assert recover(make_cell_lines(rows)).to_grid() == rows


def test_wrapped_cells_are_merged():
    rows = [["Term", "Meaning"], ["Recto", "The front of a"], ["", "leaf of a book"], ["Verso", "Its back"]]
    assert recover(make_cell_lines(rows)).to_grid() == [
        rows[0],
        ["Recto", "The front of a leaf of a book"],
        rows[3],
    ]


def test_lowercase_rows_are_not_merged():
    rows = [["name", "type"], ["width", "integer"], ["label", "string"]]
    assert recover(make_cell_lines(rows)).to_grid() == rows


def test_one_line_per_row_with_leaders_and_currency_signs():
    texts = ["Sales .......... $   1,200     900", "Costs . . . . .  $     700     650"]
    lines = [make_line(text, 100, 100 + 20 * index) for index, text in enumerate(texts)]
    assert recover(lines).to_grid() == [["Sales", "$ 1,200", "900"], ["Costs", "$ 700", "650"]]


def test_rules_give_multi_line_and_spanning_cells_on_a_shaded_table():
    rows = [["Region", "Sales"], ["", "Q1", "Q2"], ["North", "1", "2"], ["America"], ["Asia", "3", "4"]]
    horizontal = [(240, 116, 450, 116), (95, 136, 450, 136), (95, 176, 450, 176)]
    image = draw_rules(*horizontal, (240, 95, 240, 196), (340, 116, 340, 196), background=170)
    table = recover(make_cell_lines(rows), image)
    assert table.to_grid() == [["Region", "Sales", ""], rows[1], ["North America", "1", "2"], rows[4]]
    assert [(cell.row_span, cell.column_span) for cell in table.cells[:2]] == [(2, 1), (1, 2)]


def test_header_spans_the_columns_of_its_underline():
    rows = [["", "Year"], ["Item", "2023", "2024"], ["Tea", "1", "2"], ["Milk", "3", "4"]]
    table = recover(make_cell_lines(rows), draw_rules((230, 116, 400, 116), (95, 136, 400, 136)))
    assert table.to_grid() == [["Item", "Year", ""], ["", "2023", "2024"], *rows[2:]]
    assert table.cells[1].column_span == 2


def test_right_to_left_table_starts_at_the_right():
    rows = [["מחיר", "פריט"], ["12", "חלב"]]
    assert recover(make_cell_lines(rows)).to_grid() == [row[::-1] for row in rows]


def test_lines_are_kept_as_text_without_columns():
    (block,) = make_document([TABLE], make_cell_lines([["first row"], ["second row"]])).blocks
    assert (block.table, block.text) == (None, "first row\nsecond row")


def test_table_includes_nested_cells_but_not_its_caption():
    rows = [["Table 1"], ["A", "B"], ["1", "2"]]
    nested = [("caption", (95, 98, 200, 114)), ("cell", (245, 138, 300, 154))]
    table, caption, cell = make_document([TABLE, *nested], make_cell_lines(rows)).blocks
    assert table.table.to_grid() == rows[1:]
    assert (table.text, cell.text) == ("A B\n1", "2")
    assert cell.is_in_table and not caption.is_in_table
