"""Read YOLO labels with the class names in data.yaml, classes.txt or obj.names, and write them."""

import re
from collections.abc import Iterable, Iterator
from pathlib import Path, PurePosixPath
from typing import NamedTuple

import numpy as np
import yaml
from PIL import ExifTags, Image

from docengine.errors import UserError
from docengine.formats.bundle import LabelBundle, extract_text_prefix
from docengine.formats.interfaces import (
    BundleReader,
    ExportPage,
    FormatWriter,
    NamedPage,
    OutputPaths,
    WriteContext,
)
from docengine.formats.label_file import NORMALIZED_SIZE, LabelFile, ReviewStatus, Shape
from docengine.formats.subsets import open_subset_index
from docengine.geometry.boxes import compute_box_centers, compute_box_sizes
from docengine.geometry.polygons import get_polygons_or_boxes
from docengine.geometry.rings import join_rings
from docengine.geometry.transform import Transform

_YAML_SUFFIXES = (".yaml", ".yml")
_METADATA_SUFFIXES = (*_YAML_SUFFIXES, ".names", "classes.txt", "obj.data", "notes.json")
_CLASS_LIST_GLOBS = ("*.yaml", "*.yml", "classes.txt", "*.names")
_NON_LABEL_STEMS = ("classes", "train", "val", "valid", "validation", "test")
_YAML_NAMES_KEY = re.compile(rb"\bnames['\"]?\s*:")
_LABEL_DIRECTORY = re.compile(r"(?:^|.*?/)(?:labels|obj_\w+_data)/(.*)", re.DOTALL)
_LABEL_LINE = re.compile(rb"\d[\d.]*[\s,;]+[-\d.]+[\s,;]+[-\d.]")
_IMAGE_SUFFIXES = (".jpg", ".jpeg", ".png", ".JPG", ".JPEG", ".PNG")
_MAX_COORDINATE = 1.5
"""Tools let a box extend slightly beyond the image. A larger value must be in pixels."""


class _ClassList(NamedTuple):
    names: list[str]
    has_keypoints: bool = False
    """Whether the data set's YAML has `kpt_shape`, so that each box is followed by keypoints."""


def _is_dataset_file(path: Path) -> bool:
    return path.suffix.lower() in (*_YAML_SUFFIXES, ".names") or path.name.lower() == "classes.txt"


def _read_bundle(
    path: Path, bundle: LabelBundle, has_other_labels: bool
) -> tuple[LabelFile, list[str]] | None:
    # Beside labels in another format, text files without a class list are probably transcriptions.
    if has_other_labels and not _read_class_lists(bundle):
        return None
    label_members = list(_iter_label_members(bundle))
    if not label_members:
        return None
    if not _read_class_lists(bundle) and bundle.base.is_dir():
        _add_nearest_class_list(bundle)
    label_file = _read_label_members(path, bundle, label_members)
    return label_file, sorted({*label_members, *bundle.find_members(*_METADATA_SUFFIXES)})


def _iter_label_members(bundle: LabelBundle) -> Iterator[str]:
    for member in bundle.find_members(".txt"):
        prefix, stem = extract_text_prefix(bundle.read_bytes(member)), PurePosixPath(member).stem.lower()
        if _LABEL_DIRECTORY.match(f"{bundle.base.name}/{member}"):
            if not _is_classes_txt(bundle, member):
                yield member
        elif _LABEL_LINE.match(prefix) or not (prefix or stem in _NON_LABEL_STEMS):
            yield member


def _read_label_members(path: Path, bundle: LabelBundle, members: list[str]) -> LabelFile:
    label_file, class_lists = LabelFile(path), _read_class_lists(bundle)
    # These two tools write an empty file for every image, labelled or not.
    is_from_label_studio = any(
        b"Label Studio" in bundle.read_bytes(member) for member in bundle.find_members("notes.json")
    )
    is_from_cvat = any(bundle.find_members("obj.data"))
    for member in members:
        member_path = bundle.get_member_path(member)
        parents = [
            *(str(parent).removesuffix(".") for parent in PurePosixPath(member).parents),
            "..",
            "../..",
        ]
        class_list = next((class_lists[parent] for parent in parents if parent in class_lists), None)
        if class_list is None:
            raise UserError(
                f"{member_path} contains YOLO labels, but the class names are missing. Put a data.yaml, "
                "or a classes.txt with one name per line, in its directory or the parent directory."
            )
        label_file.add_classes([name for name in class_list.names if name])
        size = _read_image_size(bundle, member) or NORMALIZED_SIZE
        shapes = [
            _parse_line(line, class_list, size, f"{member_path}, line {line_number}")
            for line_number, line in enumerate(bundle.read_text(member).splitlines(), start=1)
            if line.strip() and not line.startswith("#")
        ]
        review: ReviewStatus = "unknown" if shapes or is_from_cvat else "done"
        if is_from_label_studio:
            review = "done" if shapes else "ambiguous"
        match = _LABEL_DIRECTORY.match(member)
        label_file.add_page(match[1] if match else member, size, shapes, review, member_path)
    return label_file


def _read_class_lists(bundle: LabelBundle) -> dict[str, _ClassList]:
    """Return the class names by the directory that they apply to. YAML takes precedence."""
    class_lists: dict[str, _ClassList] = {}
    for member in bundle.find_members(*_METADATA_SUFFIXES):
        directory = member.rpartition("/")[0]
        if member.lower().endswith(_YAML_SUFFIXES):
            if (class_list := _read_yaml_class_list(bundle, member)) and class_list.names:
                class_lists[directory] = class_list
        elif member.lower().endswith(".names") or _is_classes_txt(bundle, member):
            lines = bundle.read_text(member).rstrip().splitlines()
            class_lists.setdefault(directory, _ClassList([line.strip() for line in lines]))
    return class_lists


def _add_nearest_class_list(bundle: LabelBundle) -> None:
    """Search up to two levels above the bundle, which may be `labels/` or `labels/train/`."""
    for directory in (bundle.base, bundle.base.parent, bundle.base.parent.parent):
        for path in (path for glob in _CLASS_LIST_GLOBS for path in directory.glob(glob) if path.is_file()):
            if path.suffix not in _YAML_SUFFIXES or _YAML_NAMES_KEY.search(path.read_bytes()):
                bundle.add_file(path)
                return


def _is_classes_txt(bundle: LabelBundle, member: str) -> bool:
    """Check the content too, since classes.txt may hold the labels of a page named `classes`."""
    if PurePosixPath(member).name.lower() != "classes.txt":
        return False
    prefix = extract_text_prefix(bundle.read_bytes(member))
    return bool(prefix) and not _LABEL_LINE.match(prefix)


def _read_yaml_class_list(bundle: LabelBundle, member: str) -> _ClassList | None:
    content, path = bundle.read_bytes(member), bundle.get_member_path(member)
    if not _YAML_NAMES_KEY.search(content.replace(b"\0", b"")):
        return None
    try:
        # BaseLoader parses every scalar as a string, which preserves class names such as `no` and `1.0`.
        dataset = yaml.load(bundle.read_text(member), yaml.BaseLoader)
    except (yaml.YAMLError, RecursionError) as error:
        raise UserError(f"{path} is not valid YAML: {error}") from error
    if not isinstance(dataset, dict) or "names" not in dataset:
        return None
    names = dataset["names"]
    if isinstance(names, dict):
        names = [names.get(str(index)) for index in range(len(names))]
    if not isinstance(names, list) or not all(isinstance(name, str) for name in names):
        raise UserError(f"{path}: `names` must be a list of class names, or a mapping with keys from 0.")
    return _ClassList([name.strip() for name in names], "kpt_shape" in dataset)


def _read_image_size(bundle: LabelBundle, label_member: str) -> tuple[float, float] | None:
    """Return the size of the labelled image if the bundle has it. A label file gives no aspect ratio."""
    label_stem = label_member[: -len(".txt")]
    stems = (label_stem, re.sub(r"(^|/)labels/", r"\1images/", label_stem, count=1))
    for image_member in (stem + suffix for stem in stems for suffix in _IMAGE_SUFFIXES):
        if image_member in bundle.members:
            try:
                with bundle.members[image_member]() as stream, Image.open(stream) as image:
                    is_transposed = Image.Image.getexif(image).get(ExifTags.Base.Orientation) in (5, 6, 7, 8)
                    return image.size[::-1] if is_transposed else image.size
            except OSError:
                return None
    return None


def _parse_line(line: str, class_list: _ClassList, size: tuple[float, float], location: str) -> Shape:
    class_names = class_list.names
    try:
        label, *values = (float(token) for token in line.split())
    except ValueError as error:
        raise UserError(f"{location}: expected numbers separated by spaces, got {line[:60]!r}.") from error
    if not (label.is_integer() and 0 <= label < len(class_names) and class_names[int(label)]):
        raise UserError(
            f"{location} has class {label:g}, which is not the zero-based index of one of the "
            f"{len(class_names)} class names."
        )
    # A keypoint is x, y and a visibility flag. The flag 2 cannot be a polygon's coordinate.
    has_visibility_flags = len(values) % 3 == 1 and 2 in values[6::3] and set(values[6::3]) <= {0, 1, 2}
    if class_list.has_keypoints or has_visibility_flags or len(values) == 5:  # 5: a box and a confidence
        values = values[:4]
    if len(values) < 4 or len(values) % 2:
        raise UserError(f"{location}: expected a class, then x, y, width and height, or a polygon's points.")
    if not all(abs(value) <= _MAX_COORDINATE for value in values):
        raise UserError(
            f"{location} has a coordinate outside ±{_MAX_COORDINATE}. "
            "Coordinates must be fractions of the image size."
        )
    points = np.reshape(values, (-1, 2))
    if len(points) == 2:
        points = points[0] + [[-0.5], [0.5]] * points[1]
    return Shape.from_points(class_names[int(label)], Transform.from_scale(*size).map_points(points))


def _write_pages(context: WriteContext, pages: Iterable[NamedPage]) -> None:
    """Write the directory layout that Ultralytics reads."""
    dataset: dict[str, object] = {"train": "train.txt", "val": "val.txt"}
    with open_subset_index() as subsets:
        for image_name, export_page in pages:
            subsets.add_page(image_name, export_page.page, export_page.is_ground_truth)
            # An empty label file marks the page as blank.
            if len(export_page.regions) or export_page.is_blank:
                path = context.directory / "labels" / PurePosixPath(image_name).with_suffix(".txt")
                path.parent.mkdir(parents=True, exist_ok=True)
                path.write_text("".join(_format_lines(export_page)), encoding="utf-8")
            if export_page.page.split == "test":
                dataset["test"] = "test.txt"
        if not context.for_correction:
            subsets.hold_out_validation_pages()
        for subset in dataset:
            with (context.directory / f"{subset}.txt").open("w", encoding="utf-8") as image_list:
                image_list.writelines(f"./images/{name}\n" for name in subsets.iter_image_names(subset))
    dataset["names"] = dict(enumerate(context.classes))
    (context.directory / "data.yaml").write_text(yaml.safe_dump(dataset, sort_keys=False), encoding="utf-8")
    class_list = "".join(" ".join(name.splitlines()) + "\n" for name in context.classes)
    (context.directory / "classes.txt").write_text(class_list, encoding="utf-8")


def _format_lines(export_page: ExportPage) -> Iterator[str]:
    """Yield only boxes or only polygons, since Ultralytics misreads a file that has both."""
    regions, page_size = export_page.regions, (export_page.page.width, export_page.page.height)
    if regions.polygons is None or not any(regions.polygons):
        shapes = [np.stack([compute_box_centers(box), compute_box_sizes(box)]) for box in regions.boxes]
    else:
        shapes = [join_rings(polygon) for polygon in get_polygons_or_boxes(regions)]
    for label, points in zip(regions.labels, shapes, strict=True):
        yield f"{label} {' '.join(f'{fraction:.8f}' for fraction in (points / page_size).ravel())}\n"


def _describe_correction(paths: OutputPaths) -> list[str]:
    return [f"Open {paths.target} in a tool that edits YOLO, and save the corrections in place."]


READER = BundleReader(_is_dataset_file, _read_bundle)
WRITER = FormatWriter(_write_pages, describe_correction=_describe_correction, is_edited_in_place=True)
