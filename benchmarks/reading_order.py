"""Score the reading order of the ground-truth regions against the `order` in COCO files.

    python benchmarks/reading_order.py WORKSPACE LABELS.json ...

WORKSPACE must have run until `ocr` on the pages of the label files.
"""

import argparse
import json
import time
from collections import defaultdict
from dataclasses import replace
from pathlib import Path

import numpy as np
from common import print_table

from docengine.documents.loader import load_grey
from docengine.evaluation.reading_order import count_correct_pairs
from docengine.geometry.boxes import convert_xywh_to_xyxy, to_box_array
from docengine.geometry.regions import Regions
from docengine.layout.builder import build_document
from docengine.workspace.reader import WorkspaceReader
from docengine.workspace.workspace import Workspace


def score_label_file(reader: WorkspaceReader, path: Path) -> list[object]:
    """Return a row of the result table for the COCO file at `path`, whose images have their pages' sizes."""
    coco, annotations = json.loads(path.read_bytes()), defaultdict(list)
    for annotation in coco["annotations"]:
        annotations[annotation["image_id"]].append(annotation)
    labels = {category["id"]: label for label, category in enumerate(coco["categories"])}
    classes = [category["name"] for category in coco["categories"]]
    pages = {page.name: page for page in reader.iter_pages()}
    lines, roles = reader.read_lines(list(pages.values())), reader.settings.configured_roles
    counts, baseline_counts, seconds = [], [], 0.0
    for image in coco["images"]:
        page, entries = pages[image["file_name"]], annotations[image["id"]]
        regions = Regions.from_arrays(
            convert_xywh_to_xyxy(to_box_array([entry["bbox"] for entry in entries])),
            [labels[entry["category_id"]] for entry in entries],
            polygons=[entry.get("segmentation") for entry in entries],
        )
        orders = np.array([entry.get("order", -1) for entry in entries], int)
        load_grey(page, page.get_frame())  # cached, as it is in `predict`
        started = time.process_time()
        document = build_document(page, lines.get(page.page_id, []), regions, classes, roles, load_grey)
        seconds += time.process_time() - started
        counts.append(count_correct_pairs(document, orders))
        top_down_blocks = tuple(sorted(document.blocks, key=lambda block: block.box[1]))
        baseline_counts.append(count_correct_pairs(replace(document, blocks=top_down_blocks), orders))
    (correct, total), (baseline_correct, _) = np.sum(counts, axis=0), np.sum(baseline_counts, axis=0)
    accuracies = (f"{count / total:.1%}" for count in (correct, baseline_correct))
    return [path.name, len(counts), total, *accuracies, f"{1000 * seconds / len(counts):.0f}"]


def main() -> None:
    """Print one row for each label file."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("workspace", type=Path)
    parser.add_argument("labels", type=Path, nargs="+")
    arguments = parser.parse_args()
    reader = WorkspaceReader(Workspace.open(arguments.workspace))
    header = ["labels", "pages", "pairs", "correct", "sorted by top edge", "CPU ms a page"]
    print_table("Reading order", header, (score_label_file(reader, path) for path in arguments.labels))


if __name__ == "__main__":
    main()
