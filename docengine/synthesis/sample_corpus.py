"""The demo's corpus: documents, and labels split into a training set and a test set."""

from dataclasses import dataclass
from itertools import cycle
from pathlib import Path
from random import Random

from reportlab.lib.pagesizes import A4, LETTER, landscape

from docengine.errors import UserError
from docengine.files import write_json
from docengine.geometry.boxes import compute_box_areas, convert_xyxy_to_xywh
from docengine.structures.coco import build_coco_annotation
from docengine.synthesis.sample_documents import SAMPLE_CLASSES, FileKind, SamplePage, write_document

MIN_DOCUMENT_COUNT = 6
"""The minimum at which both the training labels and the test set include a scan."""
_SCAN_FILE_KINDS: tuple[FileKind, ...] = ("jpg", "png", "jpg", "jpg")


@dataclass(frozen=True)
class SampleCorpus:
    """The paths of a written corpus. The label files are COCO."""

    pages: Path
    """The directory of the documents."""
    labels: Path
    """About a third of the pages."""
    test: Path
    """All pages of a quarter of the documents, none of which is in `labels`."""
    ground_truth: Path
    """Every page."""


def write_samples(directory: Path, document_count: int = 24, seed: int = 0) -> SampleCorpus:
    """Write a deterministic corpus into `directory`, replacing files of the same names."""
    if document_count < MIN_DOCUMENT_COUNT:
        raise UserError(
            f"document_count is {document_count}, and the split needs at least {MIN_DOCUMENT_COUNT}."
        )
    corpus = SampleCorpus(*(directory / name for name in ("pages", "labels.json", "test.json", "truth.json")))
    corpus.pages.mkdir(parents=True, exist_ok=True)
    scan_indices = list(range(1, document_count, 4))
    file_kinds: dict[int, FileKind] = dict(zip(scan_indices, cycle(_SCAN_FILE_KINDS)))
    file_kinds[scan_indices[-1]] = "scanned-pdf"
    documents = []
    for index in range(document_count):
        rng = Random(f"{seed}/{index}")
        stem = f"{'scan' if index in file_kinds else 'report'}-{index + 1:02}"
        page_size = landscape(A4) if index == 2 else rng.choice((A4, LETTER))
        page_count = 4 if index == 0 else rng.randint(2, 4)
        documents.append(
            write_document(corpus.pages, stem, file_kinds.get(index, "digital"), page_size, page_count, rng)
        )

    test_indices = scan_indices[: max(1, len(scan_indices) // 3)]
    digital_indices = [index for index in reversed(range(document_count)) if index not in file_kinds]
    test_indices += digital_indices[: len(scan_indices) - len(test_indices)]
    # Scans sort first, so that some are labelled at any `document_count`.
    training_indices = sorted(
        set(range(document_count)) - set(test_indices), key=lambda index: (index not in file_kinds, index)
    )
    pages = [page for document in documents for page in document]
    labelled_names = _select_labelled_pages(
        [documents[index] for index in training_indices], round(len(pages) / 3), Random(seed)
    )
    write_json(corpus.labels, _build_coco([page for page in pages if page.name in labelled_names]))
    write_json(
        corpus.test, _build_coco([page for index in sorted(test_indices) for page in documents[index]])
    )
    write_json(corpus.ground_truth, _build_coco(pages))
    return corpus


def _select_labelled_pages(documents: list[list[SamplePage]], page_count: int, rng: Random) -> set[str]:
    """Name about `page_count` pages that cover every class, from the first 5/6 of `documents`."""
    shuffled = [rng.sample(pages, len(pages)) for pages in documents[: len(documents) - len(documents) // 6]]
    interleaved = [
        pages[index] for index in range(max(map(len, shuffled))) for pages in shuffled if index < len(pages)
    ]
    selected = interleaved[:page_count]
    for page in interleaved[page_count:]:
        if set(page.regions.labels) - {label for other in selected for label in other.regions.labels}:
            selected.append(page)
    return {page.name for page in selected}


def _build_coco(pages: list[SamplePage]) -> dict[str, list[dict]]:
    images: list[dict] = []
    annotations: list[dict] = []
    for image_id, page in enumerate(pages, 1):
        images.append({"id": image_id, "file_name": page.name, "width": page.width, "height": page.height})
        boxes = page.regions.boxes
        for box, area, label in zip(
            convert_xyxy_to_xywh(boxes), compute_box_areas(boxes), page.regions.labels, strict=True
        ):
            annotation = build_coco_annotation(
                int(label) + 1, box.round(1).tolist(), float(area), area_decimals=1
            )
            annotations.append({"id": len(annotations) + 1, "image_id": image_id, **annotation})
    categories = [
        {"id": category_id, "name": name, "description": description}
        for category_id, (name, description) in enumerate(SAMPLE_CLASSES.items(), 1)
    ]
    return {"images": images, "annotations": annotations, "categories": categories}
