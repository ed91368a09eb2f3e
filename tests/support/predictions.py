"""Helpers that run `predict` and score its output independently, with pycocotools."""

import json
import shutil

from pycocotools.coco import COCO
from pycocotools.cocoeval import COCOeval

from tests.support.cli import run_cli_in_process


def copy_test_pages(labels_path, pages, tmp_path):
    """Copy the page files that `labels_path` references into a new directory, and return it."""
    for name in {
        image["file_name"].partition("#")[0] for image in json.loads(labels_path.read_text())["images"]
    }:
        (tmp_path / "pages" / name).parent.mkdir(parents=True, exist_ok=True)
        shutil.copy(pages / name, tmp_path / "pages" / name)
    return tmp_path / "pages"


def run_predict_command(model, pages, tmp_path, *options):
    """Run `docengine predict` on `pages`, and return the parsed COCO output."""
    run_cli_in_process("predict", model, pages, "-o", tmp_path / "out.json", *options)
    return json.loads((tmp_path / "out.json").read_text())


def compute_pycocotools_ap(coco, labels_path):
    """Return the box AP, from 0 to 100, of the predictions in `coco` against `labels_path`."""
    ground_truth = COCO(labels_path)
    images_by_name = {image["file_name"]: image for image in ground_truth.dataset["images"]}
    category_ids = {category["name"]: category["id"] for category in ground_truth.dataset["categories"]}
    detections = []
    for annotation in coco["annotations"]:
        image = coco["images"][annotation["image_id"] - 1]
        labelled_image = images_by_name[image["file_name"]]
        scales = [labelled_image[side] / image[side] for side in ("width", "height")] * 2
        detections.append(
            {
                "image_id": labelled_image["id"],
                "category_id": category_ids[coco["categories"][annotation["category_id"] - 1]["name"]],
                "bbox": [length * scale for length, scale in zip(annotation["bbox"], scales, strict=True)],
                "score": annotation["score"],
            }
        )
    evaluation = COCOeval(ground_truth, ground_truth.loadRes(detections), "bbox")
    evaluation.evaluate()
    evaluation.accumulate()
    evaluation.summarize()
    return 100 * evaluation.stats[0]
