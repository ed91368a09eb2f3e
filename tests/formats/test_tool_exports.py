"""Import CVAT XML, Pascal VOC and labelme, and the conventions of tools that write the other formats."""

import base64
import io
import json

import pytest
from PIL import Image

from docengine.errors import UserError
from tests.support.cli import query_rows, run_cli_in_process, write_edited_coco
from tests.support.labels import extract_boxes, init_and_read_labels, write_json
from tests.support.pages import write_coco

BOX = [60, 80, 420, 200]
COORDS = '<Coords points="60,80 420,80 420,200 60,200"/>'
BNDBOX = "<bndbox><xmin>60</xmin><ymin>80</ymin><xmax>420</xmax><ymax>200</ymax></bndbox>"
CVAT_BOX = '<box label="{}" xtl="60" ytl="80" xbr="420" ybr="200" {}/>'


def write_text(path, text, encoding="utf-8"):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(text, encoding)
    return path


def build_cvat(shapes):
    image = f'<image name="sheet-1.png" width="600" height="800">{shapes}</image>'
    return f"<annotations><version>1.1</version>{image}</annotations>"


def build_voc(class_name, geometry=BNDBOX, image_name="sheet-1.png"):
    size = "<size><width>600</width><height>800</height></size>"
    item = f"<object><name>{class_name}</name>{geometry}</object>"
    return f"<annotation><filename>{image_name}</filename>{size}{item}</annotation>"


def build_labelme(*shapes):
    document = {
        "shapes": shapes,
        "imagePath": "..\\sheets\\SHEET-1.PNG",
        "imageWidth": 600,
        "imageHeight": 800,
    }
    return json.dumps(document, ensure_ascii=False, indent=1)


def build_page_xml(content, image_name="sheet-1.png"):
    page = f'<Page imageFilename="{image_name}" imageWidth="600" imageHeight="800">{content}</Page>'
    return f'<PcGts xmlns="http://schema.primaresearch.org/PAGE/gts/pagecontent/2019-07-15">{page}</PcGts>'


def test_cvat_shapes_are_read_and_those_without_area_are_named(import_boxes, tmp_path):
    shapes = (
        CVAT_BOX.format("a", "")
        + CVAT_BOX.format("b", 'rotation="90"')
        + '<polygon label="c" points="60,80;420,80;100.5,200"/><tag label="invoice"/>'
        + '<ellipse label="d" cx="240" cy="140" rx="180" ry="60"/><polyline label="e" points="1,1;9,9"/>'
        + '<mask label="f" rle="1, 2, 1, 2" left="10" top="20" width="3" height="2"/>'
    )
    labels_path = write_text(tmp_path / "annotations.xml", build_cvat(shapes))
    assert import_boxes(labels_path) == {
        "sheet-1.png": [
            ("a", BOX),
            ("b", [180, 0, 300, 320]),
            ("c", BOX),
            ("d", BOX),
            ("f", [11, 20, 13, 22]),
        ]
    }
    assert "polyline" in run_cli_in_process("add", tmp_path / "ws", "--labels", labels_path).stderr
    with pytest.raises(UserError, match="CVAT for images"):
        import_boxes(write_text(labels_path, "<annotations><meta/><track/></annotations>"))


@pytest.mark.parametrize(
    "image_name", ["book000000001.jpeg", "book000000000.jpeg-02.jpg", "book.pdf_page_2.png"]
)
def test_image_rendered_by_a_tool_matches_its_pdf_page(import_boxes, tmp_path, image_name):
    labels_path = write_coco(tmp_path / "l.json", {image_name: [[30, 40, 180, 60]]})
    assert import_boxes(labels_path) == {"book.pdf#page=2": [("text", BOX)]}


def test_voc_merges_typed_classes_and_resolves_a_stale_image_name(import_boxes, tmp_path):
    part = f"<part><name>cell</name>{BNDBOX}</part>"
    rotated = "<robndbox><cx>240</cx><cy>140</cy><w>120</w><h>360</h><angle>1.570796327</angle></robndbox>"
    write_text(tmp_path / "voc" / "sheet-1.XML", build_voc("table", part + BNDBOX))
    second_path = write_text(tmp_path / "voc" / "sheet-2.xml", build_voc("Table", rotated, "renamed.jpg"))
    assert import_boxes(tmp_path / "voc") == {
        "sheet-1.png": [("table", BOX)],
        "sheet-2.png": [("table", BOX)],
    }
    with pytest.raises(UserError, match=r"sheet-2\.png.*sheet-1\.png"):
        import_boxes(write_text(second_path, build_voc("table")))


def test_labelme_shapes_and_groups(import_boxes, tmp_path):
    Image.new("1", (30, 20), 1).save(buffer := io.BytesIO(), "PNG")
    mask = base64.b64encode(buffer.getvalue()).decode()
    text = build_labelme(
        {"label": "a", "shape_type": "rectangle", "points": [[420, 200], [60, 80]]},
        {"label": "b", "shape_type": "circle", "points": [[100, 100], [130, 140]]},
        {"label": "c", "group_id": 1, "points": [[60, 80], [90, 80], [60, 110]]},
        {"label": "c", "group_id": 1, "points": [[420, 200], [390, 200], [420, 170]]},
        {"label": "d", "shape_type": "mask", "points": [[10, 20], [39, 39]], "mask": mask},
        {"label": "e", "shape_type": "point", "points": [[5, 5]]},
    )
    assert import_boxes(write_text(tmp_path / "labelme" / "sheet-1.json", text)) == {
        "sheet-1.png": [("a", BOX), ("b", [50, 50, 150, 150]), ("c", BOX), ("d", [10, 20, 40, 40])]
    }


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16", "cp1252"])
def test_encoding_and_line_ends_have_no_effect(import_boxes, tmp_path, encoding):
    texts = {
        "sheet-1.xml": '<?xml version="1.0" encoding="UTF-8"?>\n' + build_voc("en-tête"),
        "sheet-1.json": build_labelme(
            {"label": "en-tête", "shape_type": "rectangle", "points": [BOX[:2], BOX[2:]]}
        ),
    }
    for name, text in texts.items():
        labels_path = write_text(tmp_path / name, text.replace("\n", "\r\n"), encoding)
        assert import_boxes(labels_path) == {"sheet-1.png": [("en-tête", BOX)]}


def test_code_page_of_another_script_must_be_declared(import_boxes, tmp_path):
    with pytest.raises(UserError, match="UTF-8"):
        import_boxes(write_text(tmp_path / "l.xml", build_voc("表格"), "gbk"))
    labels_path = write_text(
        tmp_path / "l.xml", '<?xml version="1.0" encoding="GBK"?>' + build_voc("表格"), "gbk"
    )
    assert import_boxes(labels_path) == {"sheet-1.png": [("表格", BOX)]}


def test_page_xml_custom_class_replaces_a_default_type(import_boxes, tmp_path):
    content = (
        f'<TextRegion type="paragraph" custom="structure {{type:resolution;}}">{COORDS}</TextRegion>'
        f'<GraphicRegion type="other" custom="structure {{type:figure;}}">{COORDS}</GraphicRegion>'
        f'<TableRegion>{COORDS}<TableCell custom="structure {{type:total;}}">{COORDS}</TableCell>'
        f'<TableCell>{COORDS}</TableCell></TableRegion><TextRegion id="eSc_dummyblock_"/>'
    )
    imported = import_boxes(write_text(tmp_path / "l.xml", build_page_xml(content)))
    assert imported == {"sheet-1.png": [(name, BOX) for name in ("resolution", "figure", "table", "total")]}


@pytest.mark.parametrize(
    ("metadata", "keypoints"), [("kpt_shape: [2, 2]", "0.9 0.9 0.8 0.1"), ("", "0.9 0.9 2 0 0 0")]
)
def test_yolo_pose_labels_give_the_box(import_boxes, tmp_path, metadata, keypoints):
    write_text(tmp_path / "set" / "data.yaml", f"names: [a]\n{metadata}")
    write_text(tmp_path / "set" / "labels" / "sheet-1.txt", f"0 0.4 0.175 0.6 0.15 {keypoints}")
    assert import_boxes(tmp_path / "set") == {"sheet-1.png": [("a", BOX)]}


def build_ordered_page_xml(reading_order, customs=("", "", "")):
    regions = (
        f'<TextRegion id="{name}" type="{name}" custom="{custom}">{COORDS}</TextRegion>'
        for name, custom in zip("abc", customs, strict=True)
    )
    return build_page_xml(reading_order + "".join(regions))


def build_ordered_alto(reading_order="", attributes=("", "", "")):
    blocks = "".join(
        f'<TextBlock ID="{name}" TYPE="{name}" {extra} HPOS="1" VPOS="1" WIDTH="9" HEIGHT="9"/>'
        for name, extra in zip("abc", attributes, strict=True)
    )
    return f'<alto>{reading_order}<Layout><Page WIDTH="600" HEIGHT="800">{blocks}</Page></Layout></alto>'


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        (
            build_ordered_page_xml(
                '<ReadingOrder><OrderedGroup><RegionRefIndexed index="10" regionRef="a"/>'
                '<OrderedGroupIndexed index="9"><RegionRefIndexed index="0" regionRef="c"/>'
                "</OrderedGroupIndexed></OrderedGroup></ReadingOrder>"
            ),
            "ca",
        ),
        (build_ordered_page_xml("", ["readingOrder {index:1;}", "readingOrder {index:0;}", ""]), "ba"),
        (build_ordered_page_xml(""), ""),
        (
            build_ordered_alto(
                '<ReadingOrder><OrderedGroup><ElementRef REF="c"/><ElementRef REF="b"/></OrderedGroup>'
                "</ReadingOrder>"
            ),
            "cb",
        ),
        (build_ordered_alto("", ['IDNEXT="c"', 'IDNEXT="a"', ""]), "bac"),
        (build_ordered_alto(), "abc"),
    ],
)
def test_reading_order_is_stored_in_the_converted_labels(import_boxes, tmp_path, text, expected):
    import_boxes(write_text(tmp_path / "sheet-1.xml", text))
    (coco_path,) = (tmp_path / "ws" / "labels").glob("*.coco.json")
    annotations = json.loads(coco_path.read_text())["annotations"]
    orders = {item["order"]: "abc"[item["category_id"] - 1] for item in annotations if "order" in item}
    assert "".join(orders[order] for order in sorted(orders)) == expected


def test_coco_order_reaches_its_table(import_boxes, tmp_path):
    path = write_coco(tmp_path / "l.json", {"sheet-1.png": [[1, 1, 9, 9], [20, 20, 9, 9]]})
    import_boxes(write_edited_coco(path, path, lambda coco: coco["annotations"][1].update(order=4)))
    run_cli_in_process("run", tmp_path / "ws", "--until", "ingest")
    query = "select x0, reading_order from label_orders join labels using (region_id)"
    assert query_rows(tmp_path / "ws", query) == [(40, 4)]


def test_unsupported_file_error_lists_the_formats(import_boxes, tmp_path):
    with pytest.raises(UserError, match=r"CVAT XML.*Pascal VOC.*labelme"):
        import_boxes(write_json(tmp_path / "l.json", {"shapes": 3}))


@pytest.mark.parametrize(
    "name",
    [
        "ls-image-tags.json",
        "ls-repeater.json",
        "ls-pdf-and-pages.json",
        "ls-pdf-task.json",
        "cvat-pdf-task.json",
        "cvat-images.xml",
        "escriptorium-page",
        "voc",
        "labelme",
    ],
)
def test_reported_files(external_data, tmp_path, name):
    directory = external_data / "failing" / "pages-and-labels" / "labels"
    imported = extract_boxes(init_and_read_labels(tmp_path / "ws", directory / "pages", directory / name))
    assert [page_name.removesuffix(".png")[-1] for page_name in imported] == ["1", "2"]
    assert [[box for _, box in regions] for regions in imported.values()] == [[BOX], [[60, 280, 420, 400]]]
