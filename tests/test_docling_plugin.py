"""The plugin in Docling's pipeline, loaded through its entry point."""

import json
import shutil
from io import BytesIO

import pytest
from docling.datamodel.base_models import DocumentStream, InputFormat
from docling.datamodel.pipeline_options import PdfPipelineOptions
from docling.document_converter import DocumentConverter, PdfFormatOption

import docengine
from docengine.docling_plugin import DocengineLayoutOptions
from docengine.geometry.boxes import compute_iou, convert_xywh_to_xyxy, to_box_array

pytestmark = pytest.mark.slow

LABELS = {"heading": "section_header", "paragraph": "text", "figure": "picture", "page-number": "page_footer"}
LABELS["title"] = "section_header"  # Docling converts titles to section headers


def build_converter(model, labels):
    layout = DocengineLayoutOptions(model=model, labels=labels)
    options = PdfPipelineOptions(
        allow_external_plugins=True, layout_options=layout, do_ocr=False, do_table_structure=False
    )
    return DocumentConverter(format_options={InputFormat.PDF: PdfFormatOption(pipeline_options=options)})


def test_docling_uses_the_layout_of_the_model(_completed_workspace_template, samples):
    ground_truth = json.loads(samples.test.read_text())
    image = [image for image in ground_truth["images"] if image["file_name"].startswith("report")][1]
    name, _, page_number = image["file_name"].partition("#page=")
    class_names = {category["id"]: category["name"] for category in ground_truth["categories"]}
    annotations = [entry for entry in ground_truth["annotations"] if entry["image_id"] == image["id"]]

    convert = build_converter(_completed_workspace_template, {"page-number": "page_footer"}).convert
    result = convert(samples.pages / name)
    page = result.pages[int(page_number) - 1]
    clusters = page.predictions.layout.clusters
    boxes = to_box_array([cluster.bbox.as_tuple() for cluster in clusters]) * image["width"] / page.size.width
    overlaps = compute_iou(
        convert_xywh_to_xyxy(to_box_array([entry["bbox"] for entry in annotations])), boxes
    )
    is_matched = [
        row.max() > 0.5 and clusters[row.argmax()].label == LABELS.get(label, label).replace("-", "_")
        for row, label in zip(
            overlaps, (class_names[entry["category_id"]] for entry in annotations), strict=True
        )
    ]
    assert sum(is_matched) >= 0.7 * len(is_matched) > 2

    stream = DocumentStream(name="upload.pdf", stream=BytesIO((samples.pages / name).read_bytes()))
    assert convert(stream).document.export_to_markdown() == result.document.export_to_markdown()


def test_real_pdf_keeps_its_text(_completed_workspace_template, external_data, tmp_path):
    pdf = shutil.copy(external_data / "inputs" / "rotate90-upright.pdf", tmp_path)
    result = build_converter(_completed_workspace_template, LABELS).convert(pdf)
    clusters = result.pages[0].predictions.layout.clusters
    assert any(cluster.confidence < 1 for cluster in clusters)  # clusters that Docling adds have confidence 1
    assert "DISTRICT DIRECTOR" in " ".join(cell.text for cluster in clusters for cell in cluster.cells)


@pytest.mark.parametrize(
    ("labels", "expected_class"),
    [({"heading": "rubric"}, "heading"), ({"headline": "title"}, "headline")],
)
def test_invalid_label_mapping_names_the_class(_completed_workspace_template, labels, expected_class):
    with pytest.raises(docengine.UserError, match=expected_class):
        build_converter(_completed_workspace_template, labels).initialize_pipeline(InputFormat.PDF)
