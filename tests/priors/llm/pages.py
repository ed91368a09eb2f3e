"""Synthetic page contents and responses for the tests of the LLM prior."""

import numpy as np

from docengine.geometry.boxes import to_box_array
from docengine.structures.content import ConnectedComponents, PageContent
from docengine.structures.text import TextLine

CLASSES = {"text": "", "section-header": "a title within the text", "picture": ""}
VALID_RESPONSE = '[["text",90,"1-3"]]'
PRICE_OPTIONS = {"input_usd_per_million": 1000, "output_usd_per_million": 2000}


def build_page(rows, component_boxes=()):
    """Return a 900 x 1280 page with one line per `(text, box)` pair in `rows`."""
    lines = [TextLine(text, box, 1.0, (), 0, "pdf") for text, box in rows]
    return PageContent(
        900, 1280, lines, ConnectedComponents(to_box_array(component_boxes), np.ones(len(component_boxes)))
    )


def build_prose_page(line_count=3, first_word="Once"):
    """Return a page of prose whose line n, counted from 1, has the box (100, 6n, 800, 6n + 5)."""
    text = f"{first_word} upon a time there was a long line of prose"
    return build_page([(text, (100, 6 * n, 800, 6 * n + 5)) for n in range(1, line_count + 1)])


PAGES = [build_prose_page(first_word=f"Page{number}") for number in range(40)]


def build_sequence_script(*responses):
    """Return a server script that gives `responses` in order."""
    remaining = iter(responses)
    return lambda prompt: next(remaining)


def get_outcomes(answers):
    """Return the outcome of every call of `answers`."""
    return [call.outcome for answer in answers for call in answer.calls]
