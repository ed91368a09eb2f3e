"""Count the injected label errors that `report` detects, and its false positives.

Training uses the corrupted labels. The local prior is the only source, which is the hardest and fastest case.
No test page is used.
"""

import json
from collections import Counter
from pathlib import Path

import lxml.html
import numpy as np
from common import Corpus, parse_corpora, print_table, query_rows, run_docengine

from docengine.geometry.boxes import (
    clip_boxes,
    compute_intersections,
    compute_iou,
    convert_xywh_to_xyxy,
    convert_xyxy_to_xywh,
    to_box_array,
)

ERROR_KINDS = ("wrong class", "misplaced box", "missing", "spurious")
ERROR_FRACTION = 0.03
"""The fraction of the labels that gets each kind of error."""
SEED_COUNT = 3
InjectedErrors = list[tuple[str, str, np.ndarray]]
"""The kind, page name and (1, 4) box of each error. Boxes are fractions of the page size."""


def inject_errors(coco: dict, seed: int) -> InjectedErrors:
    """Inject label errors into `coco`, in place, and return them."""
    rng, errors = np.random.default_rng(seed), []
    images, entries = {image["id"]: image for image in coco["images"]}, list(coco["annotations"])
    errors_per_kind = round(ERROR_FRACTION * len(entries))
    for kind, index in zip(
        np.repeat(ERROR_KINDS, errors_per_kind), rng.permutation(len(entries)), strict=False
    ):
        entry = entries[index]
        image = images[entry["image_id"]]
        size = np.array([image["width"], image["height"]])
        box = convert_xywh_to_xyxy(to_box_array(entry["bbox"]))
        if kind == "wrong class":
            other_category_ids = [
                item["id"] for item in coco["categories"] if item["id"] != entry["category_id"]
            ]
            entry["category_id"] = int(rng.choice(other_category_ids))
        elif kind == "missing":
            coco["annotations"].remove(entry)
        elif kind == "misplaced box":
            candidates = clip_boxes(
                box + rng.uniform(-0.6, 0.6, (200, 4)) * np.tile(entry["bbox"][2:], 2), *size
            )
            iou = compute_iou(candidates, box)[:, 0]
            box = candidates[(iou > 0.15) & (iou < 0.45)][:1]
            entry |= {"bbox": convert_xyxy_to_xywh(box)[0].tolist(), "segmentation": []}
        else:
            existing_boxes = to_box_array(
                [item["bbox"] for item in entries if item["image_id"] == image["id"]]
            )
            sizes = rng.uniform([0.04, 0.012], [0.25, 0.06], (2000, 2))
            candidates = convert_xywh_to_xyxy(
                np.hstack([rng.uniform(0, 1 - sizes), sizes]) * np.tile(size, 2)
            )
            box = candidates[
                ~compute_intersections(candidates, convert_xywh_to_xyxy(existing_boxes)).any(axis=1)
            ][:1]
            added = {
                "id": 10**6 + int(index),
                "bbox": convert_xyxy_to_xywh(box)[0].tolist(),
                "segmentation": [],
            }
            coco["annotations"].append(entry | added)
        errors.append((kind, image["file_name"], box / np.tile(size, 2)))
    return errors


def count_detections(root: Path, errors: InjectedErrors) -> Counter[str]:
    """Count the detected errors of each kind, whichever kind the report assigns, and the false positives."""
    report = lxml.html.parse(run_docengine("report", root, "--pages=0").strip()).getroot()
    sizes = {page["name"]: [page["width"], page["height"]] * 2 for page in query_rows(root, "from pages")}
    detected, false_positive_count = set(), 0
    for issue in json.loads(report.get_element_by_id("data").text)["labelIssues"]:
        box = to_box_array((issue["annotation"] or issue["prediction"])["box"]) / sizes[issue["name"]]
        matches = {
            index
            for index, (kind, name, error_box) in enumerate(errors)
            if name == issue["name"] and compute_iou(box, error_box) > (0.3 if kind == "missing" else 0.9)
        }
        detected, false_positive_count = detected | matches, false_positive_count + (not matches)
    return Counter(errors[index][0] for index in detected) + Counter(false_positives=false_positive_count)


def run_trials(corpus: Corpus) -> list[object]:
    """Run all seeds on `corpus`, and return its table row."""
    root, labels_path = corpus.get_run_path("wrong-labels"), corpus.directory / "labels-30.json"
    if not root.exists():
        settings = (f"--set=ocr.lang={corpus.lang}", "--set=teacher.minutes=0", "--sample=1")
        run_docengine("init", root, "--pages", corpus.directory / "pages", "--labels", labels_path, *settings)
    injected_counts, detected_counts = Counter(), Counter()
    for seed in range(SEED_COUNT):
        coco = json.loads(labels_path.read_bytes())
        label_count, errors = len(coco["annotations"]), inject_errors(coco, seed)
        path = corpus.get_run_path("corrupted.json")
        path.write_text(json.dumps(coco))
        run_docengine("add", root, "--labels", path, "--replace")
        run_docengine("run", root, "--until=fuse")
        injected_counts.update(kind for kind, _, _ in errors)
        detected_counts.update(count_detections(root, errors))
    cells = [f"{detected_counts[kind]} of {injected_counts[kind]}" for kind in ERROR_KINDS]
    return [corpus.name, *cells, f"{detected_counts['false_positives']} in {SEED_COUNT * label_count} labels"]


if __name__ == "__main__":
    rows = [run_trials(corpus) for corpus in parse_corpora(__doc__)]
    print_table("Detected label errors", ["corpus", *ERROR_KINDS, "false positives"], rows)
