"""Read Label Studio's JSON and JSON-MIN: tasks with one image, several images or a PDF."""

import re
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path
from typing import Annotated, Any, Self

import numpy as np
from pydantic import AliasChoices, Field, model_validator

from docengine.errors import UserError
from docengine.formats.interfaces import DocumentReader
from docengine.formats.json_files import JsonModel, validate_json
from docengine.formats.label_file import NORMALIZED_SIZE, LabelFile, Shape, UnusableShape
from docengine.formats.label_studio_images import ResultTarget, TaskImages
from docengine.geometry.rings import rotate_points

EXPORT_MODEL_VERSION = "docengine export"
"""The `model_version` of predictions that are final labels, as opposed to pre-annotations."""
_LABEL_KEYS = ("rectanglelabels", "polygonlabels", "ellipselabels", "vectorlabels", "ocrlabels", "labels")
_MAX_FRACTION = 1.5


class _Vertex(JsonModel):
    x: float
    y: float


class _Value(JsonModel):
    """A result's geometry and labels. Coordinates are percentages of the image, or fractions in OcrLabels."""

    x: float | None = None
    y: float | None = None
    width: float | None = None
    height: float | None = None
    radius_x: float | None = Field(default=None, alias="radiusX")
    radius_y: float | None = Field(default=None, alias="radiusY")
    rotation: float | None = None
    points: Annotated[list[tuple[float, float]], Field(min_length=1)] | None = None
    vertices: list[_Vertex] | None = None
    closed: bool | None = None
    mask: Any = Field(default=None, validation_alias=AliasChoices("rle", "imageDataURL"))
    labels: list[str] = Field(default=[], validation_alias=AliasChoices(*_LABEL_KEYS))
    ocrlabels: Any = None
    page_number: Annotated[int, Field(ge=1)] | None = Field(default=None, alias="pageIndex")

    @model_validator(mode="after")
    def _require_complete_geometry(self) -> Self:
        for extents in ((self.width, self.height), (self.radius_x, self.radius_y)):
            # A keypoint has a width but no height.
            if extents[1] is not None and None in (self.x, self.y, *extents):
                raise ValueError("a shape needs x, y, and either width and height or radiusX and radiusY")
        extent = max(value or 0 for value in (self.x, self.y, self.width, self.height))
        if self.ocrlabels is not None and extent > _MAX_FRACTION:
            raise ValueError("the coordinates of ocrlabels must be fractions of the page, from 0 to 1")
        return self

    @property
    def is_spatial(self) -> bool:
        """False for a classification or a transcription of the whole task."""
        return bool(self.mask or self.model_fields_set & {"x", "height", "points", "vertices"})


class _Result(JsonModel):
    id: str | None = None
    to_name: str | None = None
    original_width: Annotated[float, Field(ge=0)] | None = None
    original_height: Annotated[float, Field(ge=0)] | None = None
    item_index: int | None = None
    value: _Value = _Value()

    @property
    def target(self) -> ResultTarget:
        return ResultTarget(self.to_name, self.item_index, self.value.page_number)


class _Annotation(JsonModel):
    result: list[_Result] | None = None
    was_cancelled: bool | None = Field(
        default=None, validation_alias=AliasChoices("was_cancelled", "skipped")
    )
    ground_truth: bool | None = None
    updated_at: str | None = Field(default=None, validation_alias=AliasChoices("updated_at", "created_at"))


class _Task(JsonModel):
    data: dict[str, Any]
    annotations: list[_Annotation] = Field(
        default=[], validation_alias=AliasChoices("annotations", "completions")
    )

    def list_regions(self) -> list[list[_Result]] | None:
        """Return the results of each region, or None if no annotation was submitted.

        Results that share an id hold one region's geometry, labels and optional text.
        """
        submitted = [annotation for annotation in self.annotations if not annotation.was_cancelled]
        if not submitted:
            return None
        preferred = max(
            reversed(submitted),
            key=lambda annotation: (bool(annotation.ground_truth), annotation.updated_at or ""),
        )
        results_by_id = defaultdict(list)
        for index, result in enumerate(preferred.result or []):
            results_by_id[result.id or index].append(result)
        return [region for results in results_by_id.values() for region in _split_by_shape(results)]


def _split_by_shape(results: list[_Result]) -> list[list[_Result]]:
    """Separate the regions among results with one id. A script that writes pre-annotations may reuse ids."""

    def get_key(result: _Result) -> object:
        value = result.value
        return result.target, value.x, value.y, value.width, value.height, str(value.points)

    spatial = [result for result in results if result.value.is_spatial]
    if len({get_key(result) for result in spatial if result.value.labels}) <= 1:
        return [results] if spatial else []
    groups = defaultdict(list)
    for result in spatial:
        groups[get_key(result)].append(result)
    return list(groups.values())


def _is_label_studio(document: object) -> bool:
    record = document[0] if isinstance(document, list) and document else document
    return isinstance(record, dict) and (isinstance(record.get("data"), dict) or "annotation_id" in record)


def _add_pages(label_file: LabelFile, document: object, path: Path) -> None:
    records: list[Any] = document if isinstance(document, list) else [document]
    if is_json_min := "annotation_id" in records[0]:
        records = _convert_json_min(records, path)
    tasks = []
    for number, record in enumerate(records, start=1):
        location = f"{path}: task {record.get('id', number) if isinstance(record, dict) else number}"
        task = validate_json(_Task, _promote_exported_prediction(record), f"{location} is not valid")
        if (regions := task.list_regions()) is None:
            label_file.unfinished_page_count += 1
        else:
            tasks.append((task.data, regions, location))
    targets = (_get_target(region) for _, regions, _ in tasks for region in regions)
    tag_names = {target.tag_name for target in targets if target.tag_name}
    for data, regions, location in tasks:
        _add_task(label_file, TaskImages(data, tag_names, is_json_min, location), regions, location)


def _get_target(region: list[_Result]) -> ResultTarget:
    return next(result.target for result in region if result.value.is_spatial)


def _add_task(label_file: LabelFile, images: TaskImages, regions: list[list[_Result]], location: str) -> None:
    page_names = images.get_page_names(set(map(_get_target, regions)))
    regions_by_page: dict[str, list[list[_Result]]] = {name: [] for name in images.list_displayed_images()}
    for region in regions:
        regions_by_page.setdefault(page_names[_get_target(region)], []).append(region)
    if not regions_by_page:
        label_file.unfinished_page_count += 1
    for name, page_regions in regions_by_page.items():
        sizes = ((result.original_width, result.original_height) for item in page_regions for result in item)
        size = next(((width, height) for width, height in sizes if width and height), NORMALIZED_SIZE)
        shapes = [shape for region in page_regions for shape in _iter_shapes(region, size, location)]
        # Submitting a task does not show that each of its images was opened.
        is_done = bool(shapes) or len(regions_by_page) == 1
        label_file.add_page(name, size, shapes, "done" if is_done else "ambiguous")


def _promote_exported_prediction(record: object) -> object:
    """Use the prediction as the annotation in a task from `export` that Label Studio has not processed."""
    match record:
        case {"predictions": [{"model_version": version} as prediction], **other_fields}:
            if version == EXPORT_MODEL_VERSION:
                return {"annotations": [prediction]} | other_fields
    return record


def _convert_json_min(records: list[Any], path: Path) -> list[dict[str, Any]]:
    """Group JSON-MIN's flat records into tasks.

    There is one record per annotation, and one without an `annotation_id` value for an unannotated task.
    """
    tasks: dict[str, dict[str, Any]] = {}
    for index, record in enumerate(records):
        if not isinstance(record, dict):
            raise UserError(f"{path}: item {index + 1} is not a Label Studio task.")
        task_id = str(record.get("id", index))
        task = tasks.setdefault(task_id, {"id": task_id, "data": record, "annotations": []})
        results = [
            _convert_json_min_value(control_name, value)
            for control_name, values in record.items()
            if isinstance(values, list)
            for value in values
            if isinstance(value, dict) and value.keys() & {"x", "points", "vertices", "rle", "imageDataURL"}
        ]
        if record.get("annotation_id") is not None or results:
            task["annotations"].append({"result": results, "updated_at": record.get("updated_at")})
    return list(tasks.values())


def _convert_json_min_value(control_name: str, value: dict[str, Any]) -> dict[str, Any]:
    # Results have no ids, so only coordinates link a shape to a label from a separate control.
    region_id = str([value.get(key) for key in ("x", "y", "width", "points", "vertices")])
    # Of the control's name, only a Repeater's index says anything about the image.
    return value | {"value": value, "id": region_id, "to_name": " ".join(re.findall(r"\d+", control_name))}


def _iter_shapes(
    region: list[_Result], size: tuple[float, float], location: str
) -> Iterator[Shape | UnusableShape]:
    """Yield one shape for each of the region's classes, in the frame of `size`."""
    values = [result.value for result in region]
    if any(value.mask for value in values):
        raise UserError(f"{location} has a brush mask. Export the project as 'Brush labels to COCO' instead.")
    shape = next(filter(None, (_parse_geometry(value, size) for value in values)), None)
    if shape is None:
        if any(value.model_fields_set & {"height", "points"} for value in values):
            raise UserError(f"{location} has a region without a size. Redraw or delete the region.")
        yield UnusableShape("line" if any(value.vertices for value in values) else "point")
        return
    class_names = dict.fromkeys(name for value in values for name in value.labels if name)
    if not class_names:
        raise UserError(f"{location} has a region without a label. Label or delete the region.")
    yield from (shape._replace(class_name=name) for name in class_names)


def _parse_geometry(value: _Value, size: tuple[float, float]) -> Shape | None:
    """Return a shape without a class in the frame of `size`, or None if `value` encloses no area.

    A rectangle rotates about its first corner and an ellipse about its center, both in pixel space.
    """
    scale = np.array(size) / (100 if value.ocrlabels is None else 1)
    if points := value.points or (value.closed and [(vertex.x, vertex.y) for vertex in value.vertices or ()]):
        return Shape.from_points("", np.array(points) * scale)
    if value.radius_y is None and value.height is None:
        return None
    pivot = np.array([value.x, value.y]) * scale
    if value.radius_y is not None:
        return Shape.from_ellipse("", pivot, scale * [value.radius_x, value.radius_y], value.rotation or 0)
    corners = pivot + scale * [value.width, value.height] * [[0, 0], [1, 0], [1, 1], [0, 1]]
    if not value.rotation:
        return Shape.from_points("", corners)
    if size == NORMALIZED_SIZE:
        return Shape.from_points("", corners)._replace(pending_rotation=value.rotation)
    return Shape.from_points("", rotate_points(corners, value.rotation, pivot))


READER = DocumentReader("json", _is_label_studio, _add_pages)
