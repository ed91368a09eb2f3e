"""Import labels in each tool's export format through `init`."""

import shutil
import zipfile
from collections import Counter

import numpy as np
import pycocotools.mask
import pytest
import shapely
from PIL import Image

from docengine.errors import UserError
from docengine.priors.recorded_answers import RecordedAnswers
from docengine.workspace.inputs import load_inputs
from docengine.workspace.workspace import Workspace
from tests.support.cli import query_rows, run_cli_in_process, write_edited_coco
from tests.support.labels import extract_boxes, init_and_read_labels, write_json, write_page_images
from tests.support.pages import write_coco, write_pdf

XYWH, BOX = [30, 40, 60, 80], [30, 40, 90, 120]
PAGE_TEMPLATE = """<PcGts xmlns="http://schema.primaresearch.org/PAGE/gts/pagecontent/{}"><Metadata>{}</Metadata>
<Page imageFilename="{}" imageWidth="600" imageHeight="800">{}</Page></PcGts>"""
COORDS = '<Coords points="60,80 180,80 180,240 60,240"/>'


@pytest.fixture
def page_directory(tmp_path):
    names = ["scan (ü).png", "a/1.png", "b/1.png", "a/2.jpg", "1-11.png", "11-1.png"]
    write_pdf(tmp_path / "pages" / "one.pdf", "the only page")
    return write_page_images(tmp_path / "pages", *names)


@pytest.fixture
def import_labels(page_directory, tmp_path):
    def import_into_new_workspace(labels, *options):
        shutil.rmtree(tmp_path / "ws", ignore_errors=True)
        return init_and_read_labels(tmp_path / "ws", page_directory, labels, *options)

    return import_into_new_workspace


def write_text_file(path, text):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(text)
    return path


@pytest.mark.parametrize(
    ("image_name", "page_name"),
    [
        ("images/0a1b2c3d-scan_ü.png", "scan (ü).png"),
        ("..\\..\\label-studio\\media\\upload\\3\\0a1b2c3d-2.jpg", "a/2.jpg"),
        ("images/0a1b2c3d__2.jpg", "a/2.jpg"),
        ("/data/local-files/?d=pages/scan%20%28u%CC%88%29.png", "scan (ü).png"),
        ("https://bucket.invalid/pages/b/1.png?Expires=1", "b/1.png"),
        ("C:\\scans\\a\\1.PNG", "a/1.png"),
        ("1-11_png.rf.0adff2cdd3e01a5d9b561ae772866bd5.jpg", "1-11.png"),
        ("a/2.tif", "a/2.jpg"),
        ("one.png", "one.pdf#page=1"),
    ],
)
def test_name_changed_by_a_tool_matches_its_page(import_labels, tmp_path, image_name, page_name):
    assert list(import_labels(write_coco(tmp_path / "l.json", {image_name: [XYWH]}))) == [page_name]


@pytest.mark.parametrize(
    ("names", "pattern"),
    [
        (["0a1b2c3d-1.png"], "0a1b2c3d-1.png.*a/1.png.*b/1.png"),
        (["b/2.jpg"], "b/2.jpg.*a/2.jpg"),
        (["c/2.jpg"], "c/2.jpg"),
        (["2_jpg.rf.aaa.jpg", "2_jpg.rf.bbb.jpg"], "a/2.jpg.*2_jpg.rf.aaa.jpg.*2_jpg.rf.bbb.jpg"),
    ],
)
def test_ambiguous_unknown_or_duplicate_name_is_rejected(import_labels, tmp_path, names, pattern):
    with pytest.raises(UserError, match=pattern):
        import_labels(write_coco(tmp_path / "l.json", {name: [XYWH] for name in names}))
    assert not (tmp_path / "ws").exists()


def test_label_keeps_its_page_after_a_name_collision_and_deletion_of_the_original(
    import_labels, page_directory, tmp_path
):
    import_labels(labels := write_coco(tmp_path / "l.json", {"0a1b2c3d-2.jpg": [XYWH]}))
    assert labels.read_bytes() in [path.read_bytes() for path in (tmp_path / "ws" / "labels").iterdir()]
    labels.unlink()
    Image.new("L", (300, 400)).save(page_directory / "b" / "2.jpg")
    run_cli_in_process("run", tmp_path / "ws", "--until", "ingest")
    assert query_rows(tmp_path / "ws", "select name, x1 from labels join pages using (page_id)") == [
        ("a/2.jpg", 90)
    ]


def test_plain_coco_is_copied_unchanged(import_labels, tmp_path):
    import_labels(labels := write_coco(tmp_path / "l.json", {"a/1.png": [XYWH], "b/1.png": []}))
    (copy_path,) = Workspace.open(tmp_path / "ws").settings.inputs.labels
    assert (tmp_path / "ws" / copy_path).read_bytes() == labels.read_bytes()


@pytest.mark.parametrize("is_compressed", [False, True])
def test_rle_masks_are_converted_to_polygons(import_labels, tmp_path, is_compressed):
    mask = np.zeros((400, 300), np.uint8, order="F")
    mask[40:120, 30:60] = mask[40:60, 70:90] = 1
    mask[70:80, 40:50] = 0
    edges = np.flatnonzero(np.diff(mask.ravel("F"), prepend=0, append=1))
    counts = np.diff(edges, prepend=0).tolist()
    rle = {
        "size": [400, 300],
        "counts": pycocotools.mask.encode(mask)["counts"].decode() if is_compressed else counts,
    }
    path = write_coco(tmp_path / "l.json", {"a/1.png": [XYWH]})
    write_edited_coco(path, path, lambda coco: coco["annotations"][0].update(segmentation=rle, iscrowd=1))
    ((_, box, shape),) = import_labels(path)["a/1.png"]
    expected = shapely.box(30, 40, 60, 120) - shapely.box(40, 70, 50, 80) | shapely.box(70, 40, 90, 60)
    assert box == BOX
    assert (shape ^ expected).area < 3
    rle["counts"] = rle["counts"] * 2
    write_edited_coco(path, path, lambda coco: coco["annotations"][0].update(segmentation=rle))
    with pytest.raises(UserError, match=r"a/1.png.*RLE"):
        import_labels(path)


def test_cvat_rotation_is_about_the_box_center(import_labels, tmp_path):
    path = write_coco(tmp_path / "annotations.json", {"a/1.png": [XYWH]})
    write_edited_coco(
        path, path, lambda coco: coco["annotations"][0].update(segmentation=[], attributes={"rotation": 90.0})
    )
    assert extract_boxes(import_labels(path)) == {"a/1.png": [("text", [20, 50, 100, 110])]}


def test_doclaynet_secondary_labels_are_skipped_and_stretched_pages_need_the_flag(import_labels, tmp_path):
    path = write_coco(
        tmp_path / "l.json", {"x": [[1, 1, 9, 9]], "one.png": [[100, 100, 100, 100]]}, (1000, 1000)
    )
    write_edited_coco(path, path, lambda coco: coco["images"][0].update(file_name="one.png", precedence=1))
    with pytest.raises(UserError, match=r"1000 x 1000.*600 x 800.*--stretched"):
        import_labels(path)
    assert extract_boxes(import_labels(path, "--stretched")) == {
        "one.pdf#page=1": [("text", [60, 80, 120, 160])]
    }


def test_roboflow_zip_with_subsets_and_a_supercategory(import_labels, tmp_path):
    def add_supercategory(coco):
        coco["categories"][0]["supercategory"] = "layout"
        coco["categories"].insert(0, {"id": 0, "name": "layout", "supercategory": "none"})

    with zipfile.ZipFile(tmp_path / "export.zip", "w") as archive:
        for subset, name in (("train", "2_jpg.rf.ab12.jpg"), ("valid", "11-1_png.rf.cd34.jpg")):
            path = write_coco(tmp_path / "l.json", {name: [XYWH]})
            archive.write(
                write_edited_coco(path, path, add_supercategory), f"{subset}/_annotations.coco.json"
            )
            archive.writestr(f"{subset}/{name}", "pixels")
        archive.writestr("README.roboflow.txt", "layout - v1")
        archive.writestr("__MACOSX/train/._annotations.coco.json", "\0")
    assert import_labels(tmp_path / "export.zip").keys() == {"a/2.jpg", "11-1.png"}
    run_cli_in_process("run", tmp_path / "ws", "--until", "ingest")
    assert Workspace.open(tmp_path / "ws").read_json("index/index.json")["classes"] == {"text": ""}
    (copy,) = (tmp_path / "ws" / "labels").glob("*.zip")
    assert zipfile.ZipFile(copy).namelist() == [
        "train/_annotations.coco.json",
        "valid/_annotations.coco.json",
    ]


def test_label_studio_tasks(import_labels, tmp_path):
    def make_result(**value):
        geometry = {"x": 10, "y": 10, "width": 20, "height": 20}
        return {"id": "a", "original_width": 600, "original_height": 800, "value": geometry | value}

    def make_task(name, *annotations):
        return {
            "data": {"ocr": name},
            "annotations": annotations,
            "predictions": [{"result": [make_result()]}],
        }

    old, new = (
        {"result": [make_result(rectanglelabels=[name])], "updated_at": timestamp}
        for name, timestamp in ("o1", "n2")
    )
    tasks = [
        make_task("a/1.png", new, old, old | {"updated_at": "3", "was_cancelled": True}),
        make_task(
            "b/1.png",
            {
                "result": [
                    make_result(rotation=90),
                    make_result(labels=["apart"]),
                    make_result(text=["words"]),
                ]
            },
        ),
        make_task("a/2.jpg", {"result": []}),
        make_task("1-11.png", {"result": [], "was_cancelled": True}),
        make_task("not there.png"),
        make_task("11-1.png", new, old | {"ground_truth": True}),
    ]
    tasks[1]["annotations"][0]["result"][0]["value"]["x"] = 50
    assert extract_boxes(import_labels(write_json(tmp_path / "l.json", tasks))) == {
        "a/1.png": [("n", BOX)],
        "b/1.png": [("apart", [70, 40, 150, 100])],
        "a/2.jpg": [],
        "11-1.png": [("o", BOX)],
    }
    for value, pattern in (
        ({}, "label"),
        ({"x": None}, r"\bx\b"),
        ({"height": None}, "size"),
    ):
        with pytest.raises(UserError, match=f"task 1.*{pattern}"):
            import_labels(
                write_json(tmp_path / "l.json", [make_task("a/1.png", {"result": [make_result(**value)]})])
            )


@pytest.mark.parametrize(
    ("names", "text", "directory"),
    [
        ("data.yaml", "names: [no, 'side note']", "train/labels"),
        ("data.yaml", "names:\n  1: side note\n  0: no\n", "labels/train"),
        ("classes.txt", "\ufeffno\r\nside note\r\n\r\n", "."),
        ("obj.names", "no\nside note\n", "obj_train_data"),
    ],
)
def test_yolo_directory_layouts(import_labels, tmp_path, names, text, directory):
    write_text_file(tmp_path / "set" / names, text)
    write_text_file(tmp_path / "set" / "train.txt", "images/2.jpg")
    write_text_file(
        tmp_path / "set" / directory / "2.txt", "1 0.2 0.2 0.2 0.2\r\n\r\n0 0.1 0.1 0.3 0.1 0.3 0.3\r\n"
    )
    write_text_file(tmp_path / "set" / directory / "1-11.txt", "")
    for labels_path in ("set", f"set/{names}", f"set/{directory}"):
        imported = import_labels(tmp_path / labels_path)
        assert extract_boxes(imported) == {"a/2.jpg": [("side note", BOX), ("no", BOX)], "1-11.png": []}
        assert imported["a/2.jpg"][1][2].area == pytest.approx(60 * 80 / 2)


@pytest.mark.parametrize(
    ("line", "pattern"),
    [
        ("1 .2 .2 .2 .2", "line 1.*class 1"),
        ("0 30 40 60 80", r"line 1.*1\.5"),
        ("0 0,2 0,2 0,2 0,2", "line 1.*0 0,2 0,2 0,2 0,2"),
        ("0 .2 .2 .2", "line 1.*width.*height"),
        ("0 .2 .2 .2 .2", "640 x 640"),
    ],
)
def test_yolo_errors_name_the_line_and_value(import_labels, tmp_path, line, pattern):
    write_text_file(tmp_path / "set" / "labels" / "2.txt", line)
    write_page_images(tmp_path / "set" / "images", "2.jpg", size=(640, 640))
    with pytest.raises(UserError, match=r"2\.txt.*data\.yaml.*classes\.txt"):
        import_labels(tmp_path / "set")
    write_text_file(tmp_path / "set" / "classes.txt", "text")
    with pytest.raises(UserError, match=pattern):
        import_labels(tmp_path / "set")


def test_labels_are_reimported_in_a_workspace_inside_the_dataset(page_directory, tmp_path):
    root = write_text_file(tmp_path / "set" / "classes.txt", "text").parent
    write_text_file(root / "labels" / "2.txt", "0 .5 .5 .5 .5")
    init_and_read_labels(root, page_directory, root / "labels")
    write_text_file(root / "labels" / "2.txt", "0 .2 .2 .2 .2")
    run_cli_in_process("add", root, "--labels", root / "labels")
    (box,) = load_inputs(Workspace.open(root)).labels["a/2.jpg"].regions.boxes
    assert box == pytest.approx([0.1, 0.1, 0.3, 0.3])


def test_page_xml_versions_resolve_names_relative_to_the_label_file(import_labels, page_directory):
    points = "".join(f'<Point x="{x}" y="{y}"/>' for x, y in ((60, 80), (180, 80), (180, 240), (60, 240)))
    regions_2010 = f'<TextRegion type="heading"><Coords>{points}</Coords></TextRegion>'
    regions_2013 = (
        f'<TextRegion custom="structure {{type:side\\u0020note;}}">{COORDS}</TextRegion>'
        f'<TableRegion>{COORDS}<TextRegion type="paragraph">{COORDS}</TextRegion></TableRegion>'
        f'<TextRegion type="caption" custom="structure {{type:heading;}}">{COORDS}</TextRegion>'
    )
    write_text_file(
        page_directory / "a" / "page" / "1.xml", PAGE_TEMPLATE.format("2010-03-19", "", "1.png", regions_2010)
    )
    write_text_file(
        page_directory / "b" / "1.xml", PAGE_TEMPLATE.format("2013-07-15", "", "1.png", regions_2013)
    )
    for name, status in (("1-11", "NEW"), ("11-1", "DONE")):
        write_text_file(
            page_directory / f"{name}.xml",
            PAGE_TEMPLATE.format("2013-07-15", f'<TranskribusMetadata status="{status}"/>', name, ""),
        )
    write_text_file(page_directory / "mets.xml", "<mets/>")
    assert extract_boxes(import_labels(page_directory)) == {
        "a/1.png": [("heading", BOX)],
        "b/1.png": [("side note", BOX), ("table", BOX), ("caption", BOX)],
        "11-1.png": [],
    }


def test_alto_with_mm10_units(import_labels, tmp_path):
    box_attributes = 'HPOS="210" VPOS="280" WIDTH="420" HEIGHT="560"'
    alto = f"""<alto xmlns="http://www.loc.gov/standards/alto/ns-v2#">
    <Description><MeasurementUnit>mm10</MeasurementUnit></Description>
    <Layout><Page WIDTH="2100" HEIGHT="2800"><TopMargin><TextBlock {box_attributes}/></TopMargin>
    <PrintSpace>
    <ComposedBlock TYPE="table" {box_attributes}><TextBlock {box_attributes}/></ComposedBlock>
    <ComposedBlock {box_attributes}><Illustration {box_attributes}/></ComposedBlock>
    <TextBlock ID="eSc_dummyblock_"/>
    </PrintSpace></Page></Layout></alto>"""
    imported = extract_boxes(import_labels(write_text_file(tmp_path / "2.xml", alto)))
    assert imported == {"a/2.jpg": [("text", BOX), ("table", BOX), ("illustration", BOX)]}
    with pytest.raises(UserError, match=r"mm10.*WIDTH"):
        import_labels(write_text_file(tmp_path / "2.xml", alto.replace('WIDTH="2100"', "")))


def test_xml_entities_are_rejected(import_labels, tmp_path):
    uri = write_text_file(tmp_path / "external.txt", "<broken").as_uri()
    entity = f'<!DOCTYPE PcGts [<!ENTITY e SYSTEM "{uri}">]>'
    with pytest.raises(UserError, match=r"l\.xml.*entities"):
        import_labels(
            write_text_file(
                tmp_path / "l.xml", entity + PAGE_TEMPLATE.format("2019-07-15", "&e;", "a/1.png", "")
            )
        )


@pytest.mark.parametrize(
    ("name", "text", "pattern"),
    [
        ("l.xml", "<annotations/>", "COCO.*ALTO"),
        ("l.csv", "a,b", "COCO.*ALTO"),
        ("l.xml", "<PcGts", r"l\.xml.*\bXML"),
        ("l.json", "", r"l\.json.*JSON"),
        ("l.zip", "PK cut short", r"l\.zip.*zip file"),
    ],
)
def test_unsupported_or_malformed_files_are_rejected(import_labels, tmp_path, name, text, pattern):
    with pytest.raises(UserError, match=pattern):
        import_labels(write_text_file(tmp_path / name, text))


def test_class_names_are_unicode_normalized(import_labels, tmp_path):
    import_labels(write_coco(tmp_path / "l.json", {"a/1.png": [XYWH]}, label="U\u0308ber\xa0all"))
    run_cli_in_process(
        "add",
        tmp_path / "ws",
        "--labels",
        write_coco(tmp_path / "l.json", {"b/1.png": [XYWH]}, label="Über all"),
    )
    assert load_inputs(Workspace.open(tmp_path / "ws")).scored_classes == ["Über all"]


def test_classes_are_renamed_merged_and_dropped(import_labels, tmp_path):
    def add_classes(coco):
        coco["categories"] += [{"id": 1, "name": "title"}, {"id": 2, "name": "noise"}]
        for annotation, category in zip(coco["annotations"], (7, 1, 2, 2), strict=True):
            annotation["category_id"] = category

    path = write_coco(tmp_path / "l.json", {"a/1.png": [XYWH] * 3, "b/1.png": [XYWH]})
    write_edited_coco(path, path, add_classes)
    imported = import_labels(path, "--set", 'inputs.class_map={text = "prose", title = "prose", noise = ""}')
    assert extract_boxes(imported) == {"a/1.png": [("prose", BOX)] * 2, "b/1.png": []}
    class_map = Workspace.open(tmp_path / "ws").settings.inputs.class_map
    answers = RecordedAnswers(path, ["prose"], class_map)
    assert (answers.unknown_classes, len(answers.pages["a/1.png"].regions)) == ([], 2)
    for invalid_map, pattern in (
        ('{Noise = ""}', "Noise.*noise"),
        ('{text = "title", title = "x"}', "class_map.*title"),
    ):
        with pytest.raises(UserError, match=pattern):
            import_labels(path, "--set", f"inputs.class_map={invalid_map}")


@pytest.mark.parametrize(
    ("page_directory", "labels", "counts"),
    [
        ("page-xml/angezelug_729714144", "OCR-D-GT-PAGE", [14]),
        ("alto", ".", [6, 7]),
        ("publaynet", "annotations.json", None),
    ],
)
def test_real_files(external_data, tmp_path, page_directory, labels, counts):
    directory = external_data / "label-files" / page_directory
    imported = init_and_read_labels(tmp_path / "ws", directory, directory / labels)
    classes = Counter(label for regions in imported.values() for label, _, _ in regions)
    if counts is None:
        assert (len(imported), classes.total()) == (20, 193)
    else:
        assert [len(regions) for regions in imported.values()] == counts
        assert classes["MainZone"] or (classes["paragraph"], classes["graphic"], classes["noise"]) == (
            6,
            1,
            1,
        )


def test_real_file_that_names_a_missing_image(external_data, tmp_path):
    directory = external_data / "label-files" / "page-xml" / "aepinus_bekentnis_1548"
    with pytest.raises(UserError, match=r"_0006\.tif.*GT-PAGE/aepinus_bekentnis_1548_0006_B\.tif"):
        init_and_read_labels(tmp_path / "ws", directory, directory)
