"""Exported labels are imported unchanged, and pre-annotations are imported only after correction."""

import json
import re

import numpy as np
import pytest
from PIL import Image

from docengine.documents.discovery import list_source_files
from docengine.documents.loader import scan_file
from docengine.errors import UserError
from docengine.formats.interfaces import ExportPage
from docengine.formats.registry import get_format, list_correction_formats
from docengine.formats.writer import OutputRequest, write_output
from docengine.geometry.polygons import polygon_to_geometry
from docengine.geometry.regions import Regions
from docengine.geometry.rings import join_rings, split_rings
from docengine.structures.text import TextLine, Word
from tests.support.labels import (
    describe_regions,
    extract_boxes,
    init_and_read_labels,
    write_json,
    write_page_images,
)
from tests.support.pages import write_pdf

FORMAT_NAMES = [file_format.name for file_format in list_correction_formats()]
CLASSES = [
    "heading",
    "Table",
    "no",
    "1.0",
    'a <b> & "c"',
    "x;y: {z}\\u0041",
    "Überschrift 标题",
    "text",
    "other",
]
WORDS = ["<script>", "&amp;", "]]>", "\x0c", "مرحبا", "'\"", "ſ"]


@pytest.fixture(scope="module")
def page_directory(tmp_path_factory):
    names = [
        "1.png",
        "book/1.png",
        "book/1.jpg",
        "labels/1.png",
        "classes.png",
        "B ü (1)/50% #2 & more?.v2.png",
    ]
    directory = write_page_images(
        tmp_path_factory.mktemp("pages"), *names, "第一页.png", "第二页.png", "x" * 200 + ".png"
    )
    write_pdf(directory / "a b#c.pdf", "one", "two")
    Image.new("L", (310, 400), 9).save(
        directory / "fax.tif", save_all=True, append_images=[Image.new("L", (500, 300))]
    )
    return directory


@pytest.fixture(scope="module")
def pages(page_directory):
    return [
        page
        for file in list_source_files([page_directory], page_directory / "ws")
        for page in scan_file(page_directory / file.path, file.name)
    ]


def make_random_polygon(rng, ring_count):
    """Return disjoint star-shaped rings with random winding directions."""
    polygon, corner = [], rng.uniform(0, 50, 2)
    for index in range(ring_count):
        count = rng.integers(3, 9)
        angles = (np.arange(count) + rng.uniform(0, 0.4, count)) * 2 * np.pi / count * rng.choice([-1, 1])
        points = rng.uniform(20, 40, (count, 1)) * np.stack([np.cos(angles), np.sin(angles)], axis=1)
        polygon.append((points + corner + (41 + 82 * index, rng.uniform(41, 200))).ravel().tolist())
    return polygon


def make_export_page(rng, page, is_ground_truth):
    count = rng.integers(1, 6)
    polygons = [
        make_random_polygon(rng, ring_count) or None
        for ring_count in rng.integers(0, rng.choice([1, 4]), count)
    ]
    corners = rng.uniform(0, 140, (count, 2))
    boxes = np.concatenate([corners, corners + rng.uniform(10, 150, (count, 2))], axis=1)
    boxes = [
        polygon_to_geometry(polygon).bounds if polygon else box
        for polygon, box in zip(polygons, boxes, strict=True)
    ]
    regions = Regions.from_arrays(
        boxes, rng.integers(len(CLASSES), size=count), rng.uniform(size=count), polygons
    )
    lines = []
    centers = [geometry.point_on_surface().coords[0] for _, _, geometry in describe_regions(regions, CLASSES)]
    for x0, y0 in [*centers, (290, 295)]:  # the last is usually unassigned
        word = Word(str(rng.choice(WORDS)), (x0, y0, x0 + 2, y0 + 0.2), 0.9)
        lines.append(TextLine(word.text, word.box, 0.9, (word,), 0, "pdf"))
    return ExportPage(page, regions, lines, is_ground_truth)


def write_export(format_name, target, export_pages, with_images, for_correction=False):
    request = OutputRequest(
        get_format(format_name), target, "select" if for_correction else "export", with_images
    )
    write_output(
        request, dict.fromkeys(CLASSES, ""), export_pages, name_collisions={"book/1.png", "book/1.jpg"}
    )
    return target


@pytest.mark.parametrize(("seed", "with_images"), [(0, True), (1, False), (2, False)])
@pytest.mark.parametrize("format_name", [*FORMAT_NAMES, "alto"])
def test_export_round_trips(format_name, seed, with_images, page_directory, pages, tmp_path):
    rng = np.random.default_rng(seed)
    blank_indices = rng.permutation(len(pages))[:5]
    export_pages = [
        ExportPage(page, Regions.empty(), is_ground_truth=True)
        if index in blank_indices
        else make_export_page(rng, page, index % 2)
        for index, page in enumerate(pages)
    ]
    imported = init_and_read_labels(
        tmp_path / "ws",
        page_directory,
        write_export(format_name, tmp_path / "out", export_pages, with_images=with_images),
    )
    assert imported.keys() == {page.name for page in pages}
    is_xml = format_name in ("page-xml", "alto")
    tolerance = 0.75 if is_xml else 0.002
    for export_page in export_pages:
        remaining = list(imported[export_page.page.name])
        for label, box, shape in describe_regions(export_page.regions, CLASSES):
            actual = min(remaining, key=lambda region: np.abs(np.subtract(region[1], box)).sum())
            remaining.remove(actual)
            is_bridged = is_xml and shape.geom_type == "MultiPolygon"
            assert actual[:2] == (label, pytest.approx(box, abs=tolerance + is_bridged))
            if is_bridged:
                assert shape.intersection(actual[2]).area > 0.85 * shape.union(actual[2]).area
            else:
                assert shape.hausdorff_distance(actual[2]) <= tolerance
        assert not remaining


@pytest.mark.parametrize("format_name", FORMAT_NAMES)
def test_export_with_images_is_a_self_contained_dataset(format_name, pages, tmp_path):
    export_pages = [make_export_page(np.random.default_rng(0), page, True) for page in pages[:3]]
    output_directory = write_export(format_name, tmp_path / "out", export_pages, with_images=True)
    assert [
        len(regions)
        for regions in init_and_read_labels(tmp_path / "ws", output_directory, output_directory).values()
    ] == [len(export_pages[0].regions)] * 3


@pytest.mark.parametrize("seed", range(8))
def test_split_rings_inverts_join_rings(seed):
    polygon = make_random_polygon(np.random.default_rng(seed), 1 + seed % 4)
    rings = split_rings(join_rings(polygon))
    assert sorted(map(sorted, rings)) == sorted(map(sorted, polygon))
    assert polygon_to_geometry(rings).equals(polygon_to_geometry(polygon))


def test_split_rings_preserves_a_ring_with_a_hole():
    keyhole = [0, 0, 9, 0, 9, 9, 0, 9, 0, 0, 3, 3, 3, 6, 6, 6, 6, 3, 3, 3]
    assert split_rings(np.reshape(keyhole, (-1, 2))) == [keyhole]


def test_label_studio_sdk_accepts_the_tasks_and_its_exports_round_trip(page_directory, pages, tmp_path):
    from label_studio_sdk.converter import Converter
    from label_studio_sdk.label_interface import LabelInterface

    rng = np.random.default_rng(0)
    export_pages = [make_export_page(rng, page, False) for page in pages]
    output_directory = write_export(
        "label-studio", tmp_path / "out", export_pages, with_images=True, for_correction=True
    )
    config, tasks = (
        (output_directory / "tasks.xml").read_text(),
        json.loads((output_directory / "tasks.json").read_text()),
    )
    interface = LabelInterface(config)
    interface.validate()
    for index, task in enumerate(tasks):
        assert interface.validate_task({"data": task["data"]})
        assert interface.validate_prediction(task["predictions"][0], return_errors=True) == []
        assert (tmp_path / task["data"]["image"].removeprefix("/data/local-files/?d=")).is_file()
        # The first three tasks are submitted unchanged, and the others have no annotation.
        submitted = {"id": index, "created_at": "2026", "result": task["predictions"][0]["result"]}
        task |= {"id": index, "annotations": [submitted] if index < 3 else []}
    export_path = write_json(tmp_path / "export.json", tasks)
    expected = extract_boxes(init_and_read_labels(tmp_path / "ws", page_directory, export_path))
    assert expected.keys() == {page.name for page in pages[:3]}
    converter = Converter(config, project_dir=None, download_resources=False)
    for format_name in ("JSON_MIN", "COCO", "YOLO"):
        converter.convert(str(export_path), str(tmp_path / format_name), format_name, is_dir=False)
        imported = extract_boxes(
            init_and_read_labels(tmp_path / f"ws-{format_name}", page_directory, tmp_path / format_name)
        )
        assert {name: sorted(imported[name]) for name in imported} == {
            name: sorted(expected[name]) for name in expected
        }


@pytest.mark.parametrize("format_name", ["coco", "cvat", "yolo", "page-xml"])
def test_only_corrected_pre_annotations_are_imported(format_name, page_directory, pages, tmp_path):
    rng = np.random.default_rng(0)
    export_pages = [
        ExportPage(pages[0], Regions.from_arrays([[10.2, 20, 111, 222]], [0])),
        ExportPage(pages[1], Regions.empty()),
    ]
    export_pages += [make_export_page(rng, page, False) for page in pages[2:]]
    output_directory = write_export(
        format_name, tmp_path / "out", export_pages, with_images=True, for_correction=True
    )
    with pytest.raises(UserError, match="--accept-unchanged"):
        init_and_read_labels(tmp_path / "ws", page_directory, output_directory)
    accepted = init_and_read_labels(tmp_path / "all", page_directory, output_directory, "--accept-unchanged")
    assert len(accepted) == len(pages) - (format_name == "yolo")
    (file,) = [
        *output_directory.rglob("*.json"),
        *output_directory.glob("labels/1-*"),
        *output_directory.glob("1-*.xml"),
    ][-1:]
    text = file.read_text()
    substitution = {"yolo": (r"^0", "1"), "page-xml": (r"111,", "150,")}.get(
        format_name, (r"101\.0, 202\.0", "140.0, 202.0")
    )
    file.write_text(re.sub(*substitution, text))
    assert init_and_read_labels(tmp_path / "ws", page_directory, output_directory).keys() == {pages[0].name}


def test_unsubmitted_label_studio_tasks_are_not_labels(page_directory, pages, tmp_path):
    export_pages = [make_export_page(np.random.default_rng(0), pages[0], False)]
    with pytest.raises(UserError, match=r"\b1 (\w+ )?page"):
        init_and_read_labels(
            tmp_path / "ws",
            page_directory,
            write_export(
                "label-studio", tmp_path / "out", export_pages, with_images=False, for_correction=True
            ),
        )
