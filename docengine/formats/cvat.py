"""Write COCO in the directory layout that CVAT imports. The COCO reader handles CVAT's COCO exports."""

import json
from collections.abc import Iterable

from docengine.formats.coco import write_coco
from docengine.formats.interfaces import PLACEHOLDER_CLASS, FormatWriter, NamedPage, OutputPaths, WriteContext

_LABELS_FILE = "cvat-labels.json"


def _write_pages(context: WriteContext, pages: Iterable[NamedPage]) -> None:
    write_coco(context, pages)
    is_single_file = context.main_file.parent == context.directory
    if not is_single_file:
        class_names = context.classes or [PLACEHOLDER_CLASS]
        labels = [{"name": name, "type": "any", "attributes": []} for name in class_names]
        (context.directory / _LABELS_FILE).write_text(json.dumps(labels, indent=1), encoding="utf-8")


def _describe_correction(paths: OutputPaths) -> list[str]:
    label_setup = (
        "Enter your classes as its labels."
        if paths.target.is_file()
        else f"Under Labels, Raw, paste the text of {paths.target / _LABELS_FILE}. "
        "It lists the classes: add any that are missing."
    )
    return [
        f"In CVAT, create a task from the files in {paths.describe_image_directory()}. {label_setup}",
        f"Under Actions, Upload annotations, choose COCO 1.0 and {paths.main_file}.",
        "Correct the pages, and under Actions, Export task dataset, choose COCO 1.0.",
    ]


WRITER = FormatWriter(
    _write_pages,
    main_file="annotations/instances_default.json",
    image_subdirectory="images/default",
    describe_correction=_describe_correction,
    needs_tool_setup=True,
    export_note="CVAT exports every page as labelled, corrected or not. To correct a few pages, use select.",
)
