"""Helpers that import label files through `init` and convert regions to comparable values."""

import json

from PIL import Image

from docengine.documents.loader import scan_file
from docengine.geometry.polygons import get_polygons_or_boxes, polygon_to_geometry
from docengine.workspace.inputs import load_inputs
from docengine.workspace.workspace import Workspace
from tests.support.cli import run_cli_in_process


def write_page_images(directory, *names, size=(300, 400)):
    """Write images with distinct content, and return `directory`."""
    for index, name in enumerate(names):
        (directory / name).parent.mkdir(parents=True, exist_ok=True)
        Image.new("L", size, 250 - 3 * index).save(directory / name)
    return directory


def write_json(path, value):
    """Write `value` as JSON, and return `path`."""
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(json.dumps(value))
    return path


def init_and_read_labels(workspace_root, page_directory, labels_path, *options):
    """Run `init`, and return `describe_regions` of each labelled page by name, in the page frame."""
    run_cli_in_process("init", workspace_root, "--pages", page_directory, "--labels", labels_path, *options)
    inputs = load_inputs(Workspace.open(workspace_root))
    pages = (
        page
        for file in inputs.files
        if file.has_page_suffix
        for page in scan_file(page_directory / file.path, file.name)
    )
    return {
        page.name: describe_regions(inputs.labels[page.name].map_to_page(page), inputs.scored_classes)
        for page in pages
        if page.name in inputs.labels
    }


def describe_regions(regions, classes):
    """Return each region's class name, box and Shapely geometry."""
    return [
        (classes[label], box, polygon_to_geometry(polygon))
        for label, box, polygon in zip(
            regions.labels, regions.boxes.round(3).tolist(), get_polygons_or_boxes(regions), strict=True
        )
    ]


def extract_boxes(regions_by_page):
    """Drop the geometries from the result of `init_and_read_labels`."""
    return {name: [(label, box) for label, box, _ in regions] for name, regions in regions_by_page.items()}
