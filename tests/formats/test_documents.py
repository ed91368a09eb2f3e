"""The writers of text: Markdown, JSONL, Parquet, PAGE-XML and ALTO, and those of images."""

import json
from collections import Counter
from dataclasses import replace
from urllib.parse import unquote

import numpy as np
import pyarrow.parquet as pq
import pytest
import shapely
from lxml import etree, html
from markdown_it import MarkdownIt
from PIL import Image

from docengine.errors import QuarantinedPageError
from docengine.execution.quarantine import PageQuarantine
from docengine.formats.interfaces import ExportPage
from docengine.formats.markdown_text import Element, iter_markdown
from docengine.formats.registry import get_format
from docengine.formats.subsets import open_subset_index
from docengine.formats.writer import OutputRequest, write_output
from docengine.geometry.regions import Regions
from docengine.structures.page import Page
from docengine.structures.text import TextLine, Word, transform_lines
from tests.support.pages import scan_first_page

CLASSES = ["heading", "paragraph", "figure", "page-header", "list-item", "table", "../a <b>"]
MARKUP_TEXTS = [
    *(
        "# a #",
        "> b",
        "- c",
        "+ d",
        "* e *f* **g**",
        "1. h",
        "2) i",
        "---",
        "===",
        "___",
        "~~j~~",
        "```",
        "`k`",
    ),
    *(
        "[l](m)",
        "![n](o)",
        "[p]: q",
        "<b>r</b>",
        "<!-- s",
        "<1@t.org>",
        "&amp; &#65;",
        "_u_ v_w",
        "x\\",
        "a | b",
    ),
]


def make_line(text, x, y):
    words = []
    for token in text.split():
        words.append(Word(token, (x, y, x + 7 * len(token), y + 10), 0.9))
        x += 7 * len(token) + 5
    return TextLine(text, (words[0].box[0], y, words[-1].box[2], y + 10), 0.9, tuple(words), 0, "pdf")


def write_pages(format_name, target, export_pages):
    return write_output(
        OutputRequest(get_format(format_name), target), dict.fromkeys(CLASSES, ""), export_pages
    )


def render_html(markdown):
    return html.fragment_fromstring(MarkdownIt("gfm-like", {"linkify": False}).render(markdown), "div")


@pytest.fixture
def article(tmp_path):
    """A page with two columns, whose regions are listed out of order, and with one line outside them."""
    image = Image.new("RGB", (600, 800), "white")
    image.paste((200, 0, 0), (320, 300, 560, 400))
    (tmp_path / "book").mkdir()
    image.save(path := tmp_path / "book" / "1.png")
    page = replace(scan_first_page(path), name="shelf/book/1.png", document="shelf/book")
    boxes = [
        (320, 100, 580, 130),
        (320, 300, 560, 400),
        (40, 100, 300, 130),
        (40, 60, 580, 80),
        (40, 10, 300, 30),
    ]
    lines = [
        make_line("Running header", 42, 15),
        make_line("The heading", 42, 65),
        make_line("Left column with a hyphen-", 42, 102),
        make_line("Right column.", 322, 102),
        make_line("ated word.", 42, 116),
        make_line("Stray line.", 42, 700),
    ]
    return ExportPage(page, Regions.from_arrays(boxes, [1, 2, 1, 0, 3], [0.5] * 5), lines)


def test_markdown_has_ordered_text_and_linked_figures_but_no_furniture(article, tmp_path):
    for target, path in (("out", "out/shelf/book.md"), ("a (1).md", "a (1).md")):
        for _ in range(2):  # an unmodified output is replaced
            write_pages("markdown", tmp_path / target, [article])
        root = render_html((tmp_path / path).read_text())
        texts = [(element.tag, element.text) for element in root if element.text]
        assert texts[:2] == [("h2", "The heading"), ("p", "Left column with a hyphenated word.")]
        assert sorted(texts[2:]) == [("p", "Right column."), ("p", "Stray line.")]
        figure = Image.open((tmp_path / path).parent / unquote(root.find(".//img").get("src")))
        assert (figure.size, figure.getcolors()) == ((240, 100), [(24000, (200, 0, 0))])


def test_markdown_keeps_the_text_of_a_page_whose_file_is_missing(article, tmp_path):
    (tmp_path / "book" / "1.png").unlink()
    summary = write_pages("markdown", tmp_path / "out.md", [article])
    assert [name for name, _ in summary.pages_without_figures] == [article.page.name]
    root = render_html((tmp_path / "out.md").read_text())
    assert "Right column." in root.text_content() and root.find(".//img") is None


def test_quarantined_page_keeps_its_regions_and_text(article, tmp_path):
    with PageQuarantine().activate() as quarantine:
        quarantine.add_page(article.page.page_id, QuarantinedPageError("the page timed out"))
        summary = write_pages("page-xml", tmp_path / "out.xml", [article])
    assert summary.region_count == 5 and "Right column." in (tmp_path / "out.xml").read_text()


def test_markdown_sorts_pages_into_documents_and_joins_paragraphs_across_them(tmp_path):
    entries = [
        ("a.pdf", 10, "tinues here."),
        ("a.tif", 1, "Another document."),
        ("a.pdf", 9, "A sentence con-"),
    ]
    export_pages = [
        ExportPage(
            Page(f"id-{number}", f"{name}#page={number}", name, 600, 800, "", number - 1, True),
            Regions.from_arrays([(40, 100, 300, 130)], [1]),
            [make_line(text, 42, 102)],
        )
        for name, number, text in entries
    ]
    write_pages("markdown", tmp_path / "out", export_pages)
    assert {path.name: path.read_text() for path in (tmp_path / "out").glob("*.md")} == {
        "a.md": "A sentence continues here.\n",
        "a.tif.md": "Another document.\n",
    }


@pytest.mark.parametrize("role", ["paragraph", "heading", "marginalia", "code", "table", "figure", "cell"])
def test_page_text_never_becomes_markup(role):
    def render_text(text):
        element = Element("table", "", [[text]]) if role == "cell" else Element(role, text)
        return render_html("".join(iter_markdown([[element]])))

    expected_tags = [element.tag for element in render_text("plain").iter()]
    for text in MARKUP_TEXTS:
        root = render_text(text)
        assert (root.text_content().strip(), [element.tag for element in root.iter()]) == (
            text,
            expected_tags,
        )


def test_list_items_keep_their_numbers():
    items = Element("list-item", "• first\n- second\n1. one\n2. two\n7. seven\n(a) letter")
    root = render_html("".join(iter_markdown([[items]])))
    assert [
        (element.tag, element.get("start"), element.xpath("li/text()")) for element in root.xpath("*")
    ] == [
        ("ul", None, ["first", "second"]),
        ("ol", None, ["one", "two"]),
        ("ol", "7", ["seven"]),
        ("ul", None, ["(a) letter"]),
    ]


def test_jsonl_and_parquet_keep_unassigned_text_apart_from_regions(article, tmp_path):
    write_pages("jsonl", tmp_path / "out.jsonl", [article])
    write_pages("parquet", tmp_path / "out.parquet", [article])
    record, rows = json.loads((tmp_path / "out.jsonl").read_text()), pq.read_table(tmp_path / "out.parquet")
    assert [region["order"] for region in record["regions"]] == [0, 1, 2, 3, 4]
    assert [region["box"] for region in record["regions"]] == article.regions.boxes[[4, 3, 2, 0, 1]].tolist()
    assert [block["text"] for block in record["unassigned"]] == ["Stray line."]
    assert [row["text"] for row in rows.to_pylist() if row["label"] is None] == ["Stray line."]
    assert rows.num_rows == 6


def test_crops_are_upright_and_overlays_mark_the_regions(article, tmp_path):
    regions = replace(article.regions, labels=np.array([6, 2, 1, 0, 3]))
    rotated = replace(article, page=replace(article.page, rotation_degrees=90), regions=regions)
    write_pages("crops", tmp_path / "crops", [rotated])
    records = [json.loads(line) for line in (tmp_path / "crops" / "crops.jsonl").read_text().splitlines()]
    assert {tmp_path / "crops" / record["file"] for record in records} == {*tmp_path.glob("crops/*/*.png")}
    figure = Image.open(tmp_path / "crops" / next(r["file"] for r in records if r["label"] == "figure"))
    assert (len(records), figure.size, figure.getcolors()) == (5, (100, 240), [(24000, (200, 0, 0))])
    write_pages("overlay", tmp_path / "overlay", [article])
    overlay = np.asarray(Image.open(next((tmp_path / "overlay").glob("*.png"))))
    assert overlay.shape == (800, 600, 3) and overlay[120, 250].min() < 255 == overlay[600, 300].min()


def make_irregular_page(seed):
    """Return a rotated and skewed page whose polygons, of one or two rings, cut through its lines."""
    rng = np.random.default_rng(seed)
    page = Page(f"id-{seed}", f"{seed}.png", "", 600, 600, "", 0, False)
    page = replace(page, rotation_degrees=90 * (seed % 4), skew_degrees=float(rng.choice([0, 2.5])))
    texts = ["<script> &amp; ]]> \x01", "مرحبا بالعالم", "plain jumping words in a long line"]
    lines = [make_line(texts[y % 3], x + rng.uniform(0, 9), y) for x in (0, 300) for y in range(0, 590, 22)]
    lines[0] = replace(make_line("标 题", 0, 0), text="标题")
    polygons = [
        [(center + rng.uniform(-90, 90, (rng.integers(3, 8), 2))).ravel().tolist() for center in centers]
        for centers in (rng.uniform(50, 550, (rng.integers(1, 3), 2)) for _ in range(7))
    ]
    boxes = [shapely.multipoints(np.concatenate(polygon).reshape(-1, 2)).bounds for polygon in polygons]
    regions = Regions.from_arrays(boxes, range(7), rng.uniform(size=7), polygons)
    return ExportPage(page, regions, transform_lines(lines, page.get_frame(600).to_page))


@pytest.fixture(scope="module")
def xml_outputs(tmp_path_factory):
    directory, export_pages = tmp_path_factory.mktemp("xml"), [make_irregular_page(seed) for seed in range(8)]
    for format_name in ("page-xml", "alto"):
        write_pages(format_name, directory / format_name, export_pages)
    return [
        (export_page, *(etree.parse(directory / name / f"{seed}.xml") for name in ("page-xml", "alto")))
        for seed, export_page in enumerate(export_pages)
    ]


def test_xml_has_every_word_once_and_every_region_in_the_reading_order(xml_outputs):
    for export_page, page_xml, alto in xml_outputs:
        expected = Counter(
            " ".join(line.text for line in export_page.lines).replace("\x01", "\ufffd").split()
        )
        assert Counter(element.text for element in page_xml.iterfind(".//{*}Word//{*}Unicode")) == expected
        assert Counter(element.get("CONTENT") for element in alto.iter("{*}String")) == expected
        assert page_xml.xpath("//@regionRef") == page_xml.xpath("/*/*/*[@custom]/@id")
        assert alto.xpath("//@REF") == [block.get("ID") for block in alto.find(".//{*}PrintSpace")]


def test_page_xml_satisfies_the_consistency_rules_of_ocr_d(xml_outputs):
    def parse_points(element):
        return np.array([point.split(",") for point in element.get("points").split()], int)

    for _, page_xml, _ in xml_outputs:
        for coords in page_xml.iter("{*}Coords", "{*}Baseline"):
            points, owner = parse_points(coords), coords.getparent()
            is_baseline = coords.tag.endswith("Baseline")
            shape = shapely.LineString(points) if is_baseline else shapely.Polygon(points).simplify(1)
            assert shape.is_valid and len(points) >= (2 if is_baseline else 4)
            assert 0 <= points.min() <= points.max() <= 600
            if (parent := (owner if is_baseline else owner.getparent()).find("{*}Coords")) is not None:
                assert shape.within(shapely.Polygon(parse_points(parent)).simplify(1).buffer(1.5))
        for tag, child_tag, separator in (("TextRegion", "TextLine", "\n"), ("TextLine", "Word", " ")):
            for element in page_xml.iter(f"{{*}}{tag}"):
                texts = [
                    child.findtext("{*}TextEquiv/{*}Unicode")
                    for child in element.findall(f"{{*}}{child_tag}")
                ]
                assert separator.join(texts) == element.findtext("{*}TextEquiv/{*}Unicode", "")


def test_xml_is_schema_valid(xml_outputs, external_data):
    paths = [external_data / "schemas" / name for name in ("pagecontent-2019-07-15.xsd", "alto-4-4.xsd")]
    if not all(path.exists() for path in paths):
        pytest.skip(f"{paths[0].parent} lacks the schemas")
    for index, path in enumerate(paths, start=1):
        schema = etree.XMLSchema(file=str(path))
        for output in xml_outputs:
            schema.assertValid(output[index])


def test_baseline_is_above_the_descenders(article, tmp_path):
    words = (Word("jumpy", (50, 102, 90, 116), 1), Word("fox", (95, 102, 120, 112), 1))
    line = TextLine("jumpy fox", (50, 102, 120, 116), 1, words, 0, "pdf")
    write_pages("alto", tmp_path / "out.xml", [replace(article, lines=[line])])
    assert etree.parse(tmp_path / "out.xml").xpath("//@BASELINE") == ["50,112 120,112"]


@pytest.mark.parametrize(("page_count", "expected_count"), [(1, 0), (2, 1), (40, 4)])
def test_single_document_is_divided_by_page(page_count, expected_count):
    with open_subset_index() as subsets:
        for index in range(page_count):
            subsets.add_page(str(index), Page(f"id-{index}", "", "a.pdf", 1, 1, "", index, True), False)
        subsets.hold_out_validation_pages()
        assert len(list(subsets.iter_image_names("val"))) == expected_count
