import pytest

from docengine.ocr.line_splitting import split_at_gaps
from docengine.structures.text import Word


def split_row(row):
    """Split `row`, laid out in a monospaced font whose characters are half the font size wide."""
    words, start = [], 0
    for text in row.split():
        start = row.index(text, start)
        words.append(Word(text, (5 * start, 0, 5 * (start + len(text)), 10), 1))
        start += len(text)
    return [" ".join(words[index].text for index in segment) for segment in split_at_gaps(words, 10)]


@pytest.mark.parametrize(
    ("row", "expected_segments"),
    [
        ("12     A running title", ["12", "A running title"]),
        ("end of the left column   start of the right", ["end of the left column", "start of the right"]),
        ("loosely   set   prose   stays   in   one", ["loosely set prose stays in one"]),
        ("•      An item", ["• An item"]),
        ("(iv)    An item", ["(iv) An item"]),
        ("•              Far away", ["•", "Far away"]),
        ("1.5   2.5   3.5   4.5   5.5   6.5", ["1.5", "2.5", "3.5", "4.5", "5.5", "6.5"]),
        ("alone", ["alone"]),
    ],
)
def test_rows_are_split_at_wide_gaps(row, expected_segments):
    assert split_row(row) == expected_segments


def test_right_to_left_words_keep_their_order():
    words = [Word("אב", (x, 0, x + 20, 10), 1) for x in (200, 175, 25, 0)]
    assert split_at_gaps(words, 10) == [[0, 1], [2, 3]]
