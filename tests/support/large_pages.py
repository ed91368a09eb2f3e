"""Pages that are hard to read: receipts, broadsheets, two-page spreads and another script."""

from random import Random

import pypdfium2
from reportlab.pdfgen.canvas import Canvas

from tests.support.pages import scan_first_page

WORDS = "the board had asked that both halls be kept open until their last guests left for home".split()  # noqa: SIM905


def write_receipt(path, height):
    """Write a page of 288 by `height` points with a line every 40. Return it and the lines' texts."""
    canvas, rng = Canvas("", pagesize=(288, height)), Random(0)
    texts = [" ".join(rng.sample(WORDS, 6)) for _ in range(height // 40 - 1)]
    for row, text in enumerate(texts, start=1):
        canvas.drawString(20, height - 40 * row, text)
    return save_page(canvas, path), texts


def write_columns(path, size, font_size):
    """Write a page of `size` points that is filled with columns of text, and return it."""
    canvas, rng = Canvas("", pagesize=size), Random(0)
    canvas.setFont("Times-Roman", font_size)
    for x in range(50, size[0] - 24 * font_size, 24 * font_size):
        for y in range(50, size[1] - 50, round(1.3 * font_size)):
            canvas.drawString(x, y, " ".join(rng.sample(WORDS, 9)))
    return save_page(canvas, path)


def write_spread(path, skews):
    """Write facing pages with the clockwise `skews`. Return the page and the lines' texts."""
    canvas, rng, texts = Canvas("", pagesize=(840, 595)), Random(0), []
    for x, skew in zip((210, 630), skews, strict=True):
        canvas.saveState()
        canvas.translate(x, 400)
        canvas.rotate(-skew)
        for row in range(8):
            texts.append(" ".join(rng.sample(WORDS, 11)))
            canvas.drawString(-160, -16 * row, texts[-1])
        canvas.restoreState()
    return save_page(canvas, path), texts


def write_greek_page(path):
    """Write a page of Greek, and return it. The Symbol font has those letters, so no font file is needed."""
    canvas, rng = Canvas("", pagesize=(420, 300)), Random(0)
    greek_words = ["και", "λιμανι", "συμβουλιο", "πλοιο", "θαλασσα", "εργασια", "ημερα", "σχεδιο"]
    canvas.setFont("Symbol", 12)
    for row in range(12):
        canvas.drawString(30, 270 - 20 * row, " ".join(rng.sample(greek_words, 7)))
    return save_page(canvas, path)


def save_page(canvas, path):
    """Save `canvas` as a PDF or as a 144 dpi image, by the suffix of `path`, and return its `Page`."""
    if path.suffix == ".pdf":
        path.write_bytes(canvas.getpdfdata())
    else:
        pypdfium2.PdfDocument(canvas.getpdfdata())[0].render(2, grayscale=True).to_pil().save(path)
    return scan_first_page(path)
