"""Write Label Studio tasks with pre-annotations, and their labelling config."""

import shlex
from collections.abc import Iterable
from pathlib import Path
from urllib.parse import quote

import numpy as np
from lxml import etree
from lxml.builder import E

from docengine.formats.class_colors import compute_class_color
from docengine.formats.coco_json import JsonObject, format_array_item
from docengine.formats.interfaces import (
    PLACEHOLDER_CLASS,
    ExportPage,
    FormatWriter,
    NamedPage,
    OutputPaths,
    WriteContext,
)
from docengine.formats.label_studio_reader import EXPORT_MODEL_VERSION
from docengine.formats.xml_files import sanitize_xml_text, write_xml
from docengine.geometry.rings import join_rings
from docengine.structures.page import Page

_SELECT_MODEL_VERSION = "docengine select"
_CONFIG_SUFFIX = ".xml"
_CONTROL_NAMES = {"RectangleLabels": "box", "PolygonLabels": "outline"}


def _write_pages(context: WriteContext, pages: Iterable[NamedPage]) -> None:
    classes = [sanitize_xml_text(name) for name in context.classes]
    model_version = _SELECT_MODEL_VERSION if context.for_correction else EXPORT_MODEL_VERSION
    with context.main_file.open("w", encoding="utf-8", newline="") as file:
        file.write("[")
        for index, (image_name, export_page) in enumerate(pages):
            page, regions = export_page.page, export_page.regions
            data = {"image": _build_image_url(context, image_name, page), "page": page.name}
            results = _build_results(export_page, classes)
            prediction: JsonObject = {"model_version": model_version, "result": results}
            if len(regions):
                prediction["score"] = round(float(regions.scores.mean()), 6)
            predictions = [prediction] if len(regions) or export_page.is_blank else []
            file.write(format_array_item({"data": data, "predictions": predictions}, is_first=index == 0))
        file.write("]\n")
    write_xml(context.main_file.with_suffix(_CONFIG_SUFFIX), _build_config(context), with_declaration=False)


def _build_image_url(context: WriteContext, image_name: str, page: Page) -> str:
    """Include the top-level directory, since Label Studio serves only subdirectories of its document root."""
    relative_path = image_name
    if context.image_subdirectory:
        relative_path = f"{context.directory.name}/{context.image_subdirectory}/{image_name}"
    elif image_name == page.name:
        relative_path = "/".join(Path(page.path).parts[-image_name.count("/") - 2 :])
    return f"/data/local-files/?d={quote(relative_path)}"


def _build_results(export_page: ExportPage, classes: list[str]) -> list[JsonObject]:
    page, regions = export_page.page, export_page.regions
    page_size = np.array([page.width, page.height])
    results: list[JsonObject] = []
    rows = zip(regions.boxes, regions.list_polygons(), regions.labels, regions.scores, strict=True)
    for index, (box, polygon, label, score) in enumerate(rows):
        if polygon:
            control = "PolygonLabels"
            value = {"points": (100 * join_rings(polygon) / page_size).round(6).tolist(), "closed": True}
        else:
            control = "RectangleLabels"
            # Rounding could make x + width exceed 100 for a box at the page's edge.
            (x0, y0), (x1, y1) = (100 * (box.reshape(2, 2) / page_size)).tolist()
            value = {"x": x0, "y": y0, "width": x1 - x0, "height": y1 - y0, "rotation": 0}
        results.append(
            {
                "id": f"r{index}",
                "from_name": _CONTROL_NAMES[control],
                "to_name": "image",
                "type": control.lower(),
                "original_width": page.width,
                "original_height": page.height,
                "image_rotation": 0,
                "score": round(float(score), 6),
                "value": value | {control.lower(): [classes[label]]},
            }
        )
    return results


def _build_config(context: WriteContext) -> etree._Element:
    classes = context.classes or {PLACEHOLDER_CLASS: ""}
    view = E.View()
    for control, name in _CONTROL_NAMES.items():
        labels = [
            E.Label(
                value=sanitize_xml_text(class_name),
                background=compute_class_color(index),
                **({"hint": sanitize_xml_text(description)} if description else {}),
            )
            for index, (class_name, description) in enumerate(classes.items())
        ]
        view.extend([E.Header(value=name.title(), size="6"), E(control, *labels, name=name, toName="image")])
    view.append(E.Image(name="image", value="$image", zoom="true", zoomControl="true"))
    return view


def _describe_correction(paths: OutputPaths) -> list[str]:
    document_root = shlex.quote(str(paths.target.parent)) if paths.image_directory else "PARENT_OF_PAGE_DIR"
    return [
        "Start Label Studio: LABEL_STUDIO_LOCAL_FILES_SERVING_ENABLED=true "
        f"LABEL_STUDIO_LOCAL_FILES_DOCUMENT_ROOT={document_root} label-studio",
        "Create a project. Under Labeling Setup, Custom template, paste the text of "
        f"{paths.main_file.with_suffix(_CONFIG_SUFFIX)}. It lists the classes: add any that are missing.",
        "Under Settings, Cloud Storage, add a source storage of the type Local files for "
        f"{paths.describe_image_directory()}. Save it, but do not sync it.",
        f"Import {paths.main_file}, correct and submit each page, and export as JSON.",
    ]


WRITER = FormatWriter(
    _write_pages,
    main_file="tasks.json",
    sidecar_suffixes=(_CONFIG_SUFFIX,),
    describe_correction=_describe_correction,
    needs_tool_setup=True,
)
