"""Stream a COCO file one page at a time."""

import json
import shutil
import tempfile
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path

type JsonObject = dict[str, object]


def stream_coco(
    path: Path,
    header: JsonObject,
    pages: Iterable[tuple[JsonObject, Sequence[JsonObject]]],
    get_footer: Callable[[], JsonObject] = dict,
) -> None:
    """Write each page's image and annotations, assigning `id` and `image_id` from 1.

    The keys of `header` precede them. `get_footer` is called after `pages` is exhausted, for the last keys.
    """
    path.parent.mkdir(parents=True, exist_ok=True)
    annotation_id = 0
    with (
        path.open("w", encoding="utf-8", newline="") as file,
        tempfile.TemporaryFile("w+", encoding="utf-8", dir=path.parent) as annotation_buffer,
    ):
        file.write("{" + "".join(f"{member},\n" for member in _format_members(header)) + '"images": [')
        for image_id, (image, annotations) in enumerate(pages, start=1):
            file.write(format_array_item({"id": image_id} | image, is_first=image_id == 1))
            for annotation in annotations:
                annotation_id += 1
                record = {"id": annotation_id, "image_id": image_id} | annotation
                annotation_buffer.write(format_array_item(record, is_first=annotation_id == 1))
        file.write('],\n"annotations": [')
        annotation_buffer.seek(0)
        shutil.copyfileobj(annotation_buffer, file)
        file.write("]" + "".join(f",\n{member}" for member in _format_members(get_footer())) + "}\n")


def format_array_item(item: object, is_first: bool) -> str:
    """Serialize an item of a JSON array on its own line, after a comma unless it `is_first`."""
    return f"{'' if is_first else ','}\n{json.dumps(item)}"


def _format_members(json_object: JsonObject) -> list[str]:
    return [f"{json.dumps(key)}: {json.dumps(value)}" for key, value in json_object.items()]
