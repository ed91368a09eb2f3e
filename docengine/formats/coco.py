"""Read and write COCO JSON."""

import json
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import Annotated, Any

import numpy as np
from pydantic import Field

from docengine.errors import UserError
from docengine.formats.coco_json import JsonObject, stream_coco
from docengine.formats.interfaces import (
    DocumentReader,
    ExportPage,
    FormatWriter,
    NamedPage,
    OutputPaths,
    WriteContext,
)
from docengine.formats.json_files import JsonModel, parse_json, validate_json
from docengine.formats.label_file import LabelFile, ReviewStatus, Shape
from docengine.geometry.boxes import compute_box_areas, convert_xyxy_to_xywh
from docengine.geometry.regions import Regions
from docengine.structures.coco import build_coco_annotation

_EXPORT_INFO: JsonObject = {"description": "docengine export"}
_PREDICTION_INFO: JsonObject = {"description": "docengine predict"}
PREDICTION_FILE_PREFIX = f'{{"info": {json.dumps(_PREDICTION_INFO)},\n'.encode()
"""The first bytes of a file from `predict`, in any release."""


class _Image(JsonModel):
    id: str
    file_name: str
    width: Annotated[float, Field(ge=0)] | None = None
    height: Annotated[float, Field(ge=0)] | None = None
    blank: Any = None
    """True if the page is known to have no regions."""
    precedence: Any = None
    """In DocLayNet, greater than 0 for an additional annotator's labels."""

    @property
    def size(self) -> tuple[float, float] | None:
        return (self.width, self.height) if self.width and self.height else None

    @property
    def review(self) -> ReviewStatus:
        return "done" if self.blank is True else "unknown"


class _Category(JsonModel):
    id: str
    name: Annotated[str, Field(min_length=1)]
    description: str | None = None
    supercategory: Any = None


class _Annotation(JsonModel):
    image_id: str
    category_id: str
    bbox: tuple[float, float, float, float]
    score: Annotated[float, Field(ge=0, le=1)] | None = None
    segmentation: list[list[float]] | dict[str, Any] | None = None
    attributes: Any = None
    order: Any = None
    """The position in the reading order, if it is a non-negative integer."""
    iscrowd: Any = None
    accepted: Any = None

    @property
    def is_ignore_region(self) -> bool:
        """Whether `export` wrote it as an uncertain area. CVAT sets `iscrowd` alone on any mask."""
        return self.accepted is False and bool(self.iscrowd)

    def to_shape(self, class_name: str) -> Shape:
        x, y, width, height = self.bbox
        rings = self.segmentation if isinstance(self.segmentation, list) else []
        polygon = [ring for ring in rings if len(ring) >= 6 and len(ring) % 2 == 0] or None
        score = 1.0 if self.score is None else self.score
        order = self.order if type(self.order) is int and 0 <= self.order < 2**31 else None
        return Shape(class_name, (x, y, x + width, y + height), polygon, score, order)


class _Dataset(JsonModel):
    images: list[_Image]
    categories: list[_Category]
    annotations: list[_Annotation]
    info: Any = None

    def get_info(self, key: str) -> object:
        return self.info.get(key) if isinstance(self.info, dict) else None


def read_coco(path: Path) -> LabelFile:
    """Read a workspace's own label file or recorded LLM responses.

    Unlike `READER`, this reads only boxes and polygons, and applies no tool-specific conventions.
    """
    try:
        document = parse_json(path.read_bytes(), path)
    except OSError as error:
        raise UserError(
            f"Cannot read {path}: {error.strerror}. Expected a COCO JSON file. "
            "Import labels in other formats with `docengine add`."
        ) from error
    if not isinstance(document, dict):
        raise UserError(
            f"{path} is not a COCO file: expected an object with images, categories and annotations."
        )
    dataset, annotations_by_image = _validate_dataset(document, path)
    original_name = dataset.get_info("converted_from")
    label_file = LabelFile(Path(original_name) if isinstance(original_name, str) else path)
    label_file.classes = {category.name: category.description or "" for category in dataset.categories}
    class_names = {category.id: category.name for category in dataset.categories}
    for image in dataset.images:
        shapes = [
            annotation.to_shape(class_names[annotation.category_id])
            for annotation in annotations_by_image[image.id]
        ]
        label_file.add_page(image.file_name, image.size, shapes, image.review)
    return label_file


def _is_coco(document: object) -> bool:
    return isinstance(document, dict) and (
        "images" in document or {"annotations", "categories"} <= document.keys()
    )


def _add_pages(label_file: LabelFile, document: object, path: Path) -> None:
    """Read COCO with the conventions of Label Studio, CVAT, Roboflow and the public datasets."""
    dataset, annotations_by_image = _validate_dataset(document, path)
    class_names = {category.id: category.name for category in dataset.categories}
    used_category_ids = {annotation.category_id for annotation in dataset.annotations}
    for category in dataset.categories:
        # Roboflow lists the project itself, as the supercategory of the real classes.
        is_supercategory = any(
            other.supercategory == category.name for other in dataset.categories if other is not category
        )
        if category.id in used_category_ids or not (is_supercategory and category.supercategory == "none"):
            label_file.classes[category.name] = category.description or ""
    is_from_label_studio = dataset.get_info("contributor") == "Label Studio"
    primary_file_names = {image.file_name for image in dataset.images if not image.precedence}
    added_file_names: set[str] = set()
    label_path = None if path == label_file.path else path
    for image in dataset.images:
        is_secondary = image.precedence and image.file_name in primary_file_names
        # Label Studio lists an image once for each annotation of a task, newest first.
        if is_secondary or (is_from_label_studio and image.file_name in added_file_names):
            continue
        added_file_names.add(image.file_name)
        shapes = [
            _parse_shape(annotation, class_names[annotation.category_id], image, path)
            for annotation in annotations_by_image[image.id]
        ]
        review = image.review
        if is_from_label_studio:
            review = "done" if shapes else "ambiguous"
        label_file.add_page(image.file_name, image.size, shapes, review, label_path, is_sidecar=False)


def _parse_shape(annotation: _Annotation, class_name: str, image: _Image, path: Path) -> Shape:
    shape = annotation.to_shape(class_name)
    if isinstance(annotation.segmentation, dict) and annotation.segmentation:
        from docengine.formats.masks import convert_rle_to_polygon

        try:
            return shape._replace(polygon=convert_rle_to_polygon(annotation.segmentation, image.size))
        except ValueError as error:
            raise UserError(f"{path}: a mask of {image.file_name} is not valid RLE: {error}.") from error
    # CVAT writes a rotated box as the unrotated box and an angle.
    degrees = annotation.attributes.get("rotation") if isinstance(annotation.attributes, dict) else None
    if isinstance(degrees, int | float) and np.isfinite(degrees) and degrees and not shape.polygon:
        return Shape.from_box(class_name, shape.box, degrees)._replace(order=shape.order)
    return shape


def _validate_dataset(document: object, path: Path) -> tuple[_Dataset, dict[str, list[_Annotation]]]:
    """Check the schema and the ids. Return the dataset, and its annotations by image id."""
    dataset = validate_json(_Dataset, document, f"{path} is not a valid COCO file")
    image_ids = {image.id for image in dataset.images}
    category_ids = {category.id for category in dataset.categories}
    if len(image_ids) < len(dataset.images) or len(category_ids) < len(dataset.categories):
        raise UserError(f"{path} has a duplicate id in images or categories. Make the ids unique.")
    annotations_by_image = defaultdict(list)
    for index, annotation in enumerate(dataset.annotations):
        location = f"{path}: annotations.{index}"
        if annotation.image_id not in image_ids:
            raise UserError(f"{location} has image_id {annotation.image_id}, which is not in images.")
        if annotation.category_id not in category_ids:
            raise UserError(
                f"{location} has category_id {annotation.category_id}, which is not in categories."
            )
        if not annotation.is_ignore_region:
            annotations_by_image[annotation.image_id].append(annotation)
    return dataset, annotations_by_image


def write_coco(context: WriteContext, pages: Iterable[NamedPage]) -> None:
    """Write `context.main_file`. Predicted regions have a `score`; ground truth has none."""
    is_prediction = context.command == "predict"

    def iter_records() -> Iterator[tuple[JsonObject, list[JsonObject]]]:
        for image_name, export_page in pages:
            page = export_page.page
            image: JsonObject = {"file_name": image_name, "width": page.width, "height": page.height}
            image |= {"page": page.name} if is_prediction else {"page": page.name, "split": page.split}
            if export_page.is_blank:
                image["blank"] = True
            yield image, (_build_predictions if is_prediction else _build_labels)(export_page)

    header = build_coco_header(context.classes, _PREDICTION_INFO if is_prediction else _EXPORT_INFO)
    footer: JsonObject = {"skipped": context.skipped} if is_prediction else {}
    stream_coco(context.main_file, header, iter_records(), lambda: footer)


def _build_labels(export_page: ExportPage) -> list[JsonObject]:
    """Mark ignore regions with `iscrowd`. MMDetection would drop one with `ignore`, as background."""
    annotations = build_coco_annotations(export_page.regions, not export_page.is_ground_truth)
    ignored = build_coco_annotations(export_page.ignore_regions, with_scores=True)
    return [*annotations, *(annotation | {"iscrowd": 1, "accepted": False} for annotation in ignored)]


def _build_predictions(export_page: ExportPage) -> list[JsonObject]:
    """Return the layout and the rejected candidates, by descending score."""
    candidates = export_page.regions.concatenate(export_page.rejected_candidates)
    annotations = build_coco_annotations(candidates, with_scores=True)
    order = np.argsort(-candidates.scores, kind="stable").tolist()
    return [annotations[index] | {"accepted": index < len(export_page.regions)} for index in order]


def build_coco_annotations(regions: Regions, with_scores: bool = False) -> list[JsonObject]:
    """Return one annotation per region, in the regions' frame, with category ids from 1."""
    rows = zip(
        regions.labels.tolist(),
        convert_xyxy_to_xywh(regions.boxes).round(9).tolist(),
        compute_box_areas(regions.boxes).tolist(),
        regions.list_polygons(),
        regions.scores.tolist(),
        [-1] * len(regions) if regions.orders is None else regions.orders.tolist(),
        strict=True,
    )
    return [
        build_coco_annotation(
            label + 1, box, box_area, polygon=polygon, score=round(score, 6) if with_scores else None
        )
        | ({"order": order} if order >= 0 else {})
        for label, box, box_area, polygon, score, order in rows
    ]


def build_coco_header(classes: Mapping[str, str], info: JsonObject) -> JsonObject:
    """Return the keys that precede `images`. `classes` holds descriptions by name, in label order."""
    categories = [
        {"id": category_id, "name": name, "supercategory": ""}
        | ({"description": description} if description else {})
        for category_id, (name, description) in enumerate(classes.items(), start=1)
    ]
    return {"info": info, "licenses": [], "categories": categories}


def _describe_correction(paths: OutputPaths) -> list[str]:
    return [
        f"Load {paths.main_file} and the images in {paths.describe_image_directory()} into your tool, "
        "correct them, and export as COCO."
    ]


READER = DocumentReader("json", _is_coco, _add_pages)
WRITER = FormatWriter(
    write_coco,
    main_file="annotations.json",
    accepts_page_names=True,
    supports_ignore_regions=True,
    describe_correction=_describe_correction,
)
