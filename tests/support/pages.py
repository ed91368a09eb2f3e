"""Small synthetic inputs: PDFs, COCO files, boxes and regions."""

import json

import numpy as np
from reportlab.pdfgen.canvas import Canvas

from docengine.documents.loader import scan_file
from docengine.geometry.regions import Regions


def write_pdf(path, *texts):
    """Write a PDF with one 300 x 400 point page for each text, and return `path`."""
    path.parent.mkdir(parents=True, exist_ok=True)
    canvas = Canvas(str(path), pagesize=(300, 400), invariant=True)
    for text in texts:
        canvas.drawString(30, 350, text)
        canvas.showPage()
    canvas.save()
    return path


def scan_first_page(path):
    """Return the first `Page` of the file at `path`."""
    return scan_file(path, path.name)[0]


def write_coco(path, boxes_by_name, size=(300, 400), label="text"):
    """Write a COCO file of one class from each page name's xywh boxes, and return `path`."""
    images = [
        {"id": image_id, "file_name": name, "width": size[0], "height": size[1]}
        for image_id, name in enumerate(boxes_by_name)
    ]
    annotations = [
        {"image_id": image_id, "category_id": 7, "bbox": box}
        for image_id, boxes in enumerate(boxes_by_name.values())
        for box in boxes
    ]
    path.write_text(
        json.dumps({"images": images, "annotations": annotations, "categories": [{"id": 7, "name": label}]})
    )
    return path


def make_random_boxes(rng, count, max_side=200):
    """Return (count, 4) random xyxy boxes."""
    corners = rng.uniform(0, 400, (count, 2))
    return np.concatenate([corners, corners + rng.uniform(2, max_side, (count, 2))], axis=1)


def make_random_regions(rng, count, class_count=3):
    """Return `count` regions with random boxes, labels and scores."""
    return Regions.from_arrays(
        make_random_boxes(rng, count), rng.integers(class_count, size=count), rng.uniform(size=count)
    )


def jitter_regions(rng, regions, std_pixels):
    """Return `regions` with Gaussian noise added to the boxes, and with random scores."""
    boxes = regions.boxes + rng.normal(0, std_pixels, regions.boxes.shape)
    boxes[:, 2:] = np.maximum(boxes[:, 2:], boxes[:, :2] + 1)
    return Regions.from_arrays(boxes, regions.labels, rng.uniform(0.4, 0.95, len(regions)))
