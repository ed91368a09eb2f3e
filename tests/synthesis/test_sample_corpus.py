import json
import re
from collections import Counter

import cv2
import numpy as np
import pypdfium2 as pdfium
import pytesseract
import pytest

from docengine.documents.loader import load_grey, scan_file
from docengine.errors import UserError
from docengine.geometry.boxes import convert_xywh_to_xyxy, to_box_array
from docengine.geometry.transform import Transform
from docengine.structures.page import Frame, get_document_name
from docengine.synthesis.sample_corpus import MIN_DOCUMENT_COUNT, write_samples


@pytest.fixture(scope="module")
def small_corpus(tmp_path_factory):
    return write_samples(tmp_path_factory.mktemp("small"), document_count=6, seed=1)


@pytest.fixture(scope="module")
def demo_corpus(tmp_path_factory):
    return write_samples(tmp_path_factory.mktemp("demo"))


def list_files(directory):
    paths = sorted(path for path in directory.rglob("*") if path.is_file())
    return {path.relative_to(directory).as_posix(): path for path in paths}


def read_files(directory):
    return {name: path.read_bytes() for name, path in list_files(directory).items()}


def scan_pages(corpus):
    return {
        page.name: page for name, path in list_files(corpus.pages).items() for page in scan_file(path, name)
    }


def read_labels(path):
    """Return each page's frame size, boxes and class names, by page name."""
    coco = json.loads(path.read_text())
    class_names = {category["id"]: category["name"] for category in coco["categories"]}
    pages = {}
    for image in coco["images"]:
        annotations = [row for row in coco["annotations"] if row["image_id"] == image["id"]]
        pages[image["file_name"]] = (
            (image["width"], image["height"]),
            [row["bbox"] for row in annotations],
            [class_names[row["category_id"]] for row in annotations],
        )
    return pages


@pytest.mark.parametrize(
    ("fixture", "document_count", "test_count"), [("small_corpus", 6, 2), ("demo_corpus", 24, 6)]
)
def test_splits_are_by_document_and_cover_every_class(request, fixture, document_count, test_count):
    corpus = request.getfixturevalue(fixture)
    labels, test, ground_truth = map(read_labels, (corpus.labels, corpus.test, corpus.ground_truth))
    assert ground_truth.keys() == scan_pages(corpus).keys()
    page_counts = Counter(map(get_document_name, ground_truth))
    assert len(page_counts) == document_count
    assert set(page_counts.values()) <= {2, 3, 4}
    test_documents, labelled_documents = (set(map(get_document_name, split)) for split in (test, labels))
    assert len(test_documents) == test_count
    assert test.keys() == {name for name in ground_truth if get_document_name(name) in test_documents}
    assert not labelled_documents & test_documents
    assert len(labelled_documents) >= 0.75 * (document_count - test_count)
    assert 0.28 < len(labels) / len(ground_truth) < 0.45
    assert len(labels) + len(test) < len(ground_truth)
    for split in (labels, test):
        assert {name.split("-")[0] for name in split} == {"report", "scan"}
        assert all(page == ground_truth[name] for name, page in split.items())
    categories = json.loads(corpus.labels.read_text())["categories"]
    described_classes = {category["name"] for category in categories if category["description"]}
    assert {name for _, _, names in labels.values() for name in names} == described_classes


def test_labels_are_tight_on_the_rendered_pdf_and_cover_its_text(demo_corpus):
    pages = scan_pages(demo_corpus)
    for name, ((width, height), boxes, _) in read_labels(demo_corpus.ground_truth).items():
        if not name.startswith("report"):
            continue
        page = pages[name]
        frame = Frame(width, height, Transform.from_scale(page.width / width, page.height / height))
        foreground = (load_grey(page, frame) < 250).astype(np.uint8)
        unlabelled = foreground.copy()
        for box in convert_xywh_to_xyxy(to_box_array(boxes)).round().astype(int):
            left, top, right, bottom = box + np.array([-2, -2, 2, 2])
            x, y, ink_width, ink_height = cv2.boundingRect(foreground[top:bottom, left:right])
            ink_box = np.array([x, y, x + ink_width, y + ink_height]) + np.array([left, top, left, top])
            assert np.abs(ink_box - box).max() <= 3, (name, box)
            unlabelled[top:bottom, left:right] = 0
        # Only rules, and the bands behind headings, have no label.
        for x, y, component_width, _, _ in cv2.connectedComponentsWithStats(unlabelled)[2][1:]:
            assert component_width > 60, (name, x, y)


def test_file_kinds_and_page_sizes_vary(demo_corpus):
    assert {path.suffix for path in list_files(demo_corpus.pages).values()} == {".pdf", ".jpg", ".png"}
    has_text, page_sizes = {}, set()
    for path in demo_corpus.pages.glob("*.pdf"):
        with pdfium.PdfDocument(path) as document:
            has_text[path.stem] = document[0].get_textpage().count_chars() > 100
            page_sizes.add(tuple(round(side) for side in document[0].get_size()))
    assert [stem for stem in has_text if not has_text[stem]] == ["scan-22"]
    assert page_sizes >= {(595, 842), (612, 792), (842, 595)}


def test_tesseract_reads_a_scan(demo_corpus, monkeypatch):
    monkeypatch.setenv("OMP_THREAD_LIMIT", "1")
    grey = cv2.imread(str(demo_corpus.pages / "scan-02" / "001.jpg"), cv2.IMREAD_GRAYSCALE)
    words = pytesseract.image_to_data(grey[: len(grey) // 2], output_type=pytesseract.Output.DICT)
    scores = [
        score for text, score in zip(words["text"], words["conf"], strict=True) if re.match(r"\w", text)
    ]
    assert len(scores) > 30
    assert np.mean(scores) > 85


def test_seed_determines_every_byte_and_files_are_distinct(small_corpus, demo_corpus, tmp_path):
    write_samples(tmp_path, document_count=6, seed=1)
    assert read_files(tmp_path) == read_files(small_corpus.pages.parent)
    contents = [*read_files(small_corpus.pages).values(), *read_files(demo_corpus.pages).values()]
    assert len(set(contents)) == len(contents)


def test_too_few_documents_are_rejected(tmp_path):
    with pytest.raises(UserError, match=str(MIN_DOCUMENT_COUNT)):
        write_samples(tmp_path, document_count=MIN_DOCUMENT_COUNT - 1)
