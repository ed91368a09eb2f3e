"""Synthetic text lines and regions, and the documents that are built from them."""

from docengine.geometry.regions import Regions
from docengine.layout.builder import build_document
from docengine.structures.page import Page
from docengine.structures.text import TextLine, Word

PAGE = Page("id", "page.png", "page.png", 1000, 1280, "page.png", 0, is_pdf=False)
"""Its table frame is also its working frame."""
CHARACTER_WIDTH, LINE_HEIGHT, LINE_PITCH = 5, 12, 15


def make_line(text, x, y):
    """Return a monospaced line whose top left corner is (`x`, `y`)."""
    words, left = [], x
    for token in text.split(" "):
        if token:
            words.append(Word(token, (left, y, left + CHARACTER_WIDTH * len(token), y + LINE_HEIGHT), 1.0))
        left += CHARACTER_WIDTH * (len(token) + 1)
    box = words[0].box[0], y, words[-1].box[2], y + LINE_HEIGHT
    return TextLine(" ".join(text.split()), box, 1.0, tuple(words), 0, "pdf")


def make_lines(texts, x, y):
    """Return one line for each of `texts`, each below the previous one."""
    return [make_line(text, x, y + LINE_PITCH * index) for index, text in enumerate(texts)]


def make_regions(labelled_boxes):
    """Return the `Regions` and the class names of (class name, xyxy box) pairs."""
    classes = list(dict.fromkeys(name for name, _ in labelled_boxes))
    labels = [classes.index(name) for name, _ in labelled_boxes]
    return Regions.from_arrays([box for _, box in labelled_boxes], labels), classes


def make_document(labelled_boxes, lines=(), image=None):
    """Build the document of `PAGE` from (class name, xyxy box) pairs, and its (H, W) grey `image`."""
    return build_document(PAGE, lines, *make_regions(labelled_boxes), {}, lambda page, frame: image)
