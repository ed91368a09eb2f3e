"""Read any tool's predictions, and pair their pages with those of a ground-truth file."""

from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

from docengine.errors import UserError
from docengine.formats.interfaces import DocumentReader
from docengine.formats.json_files import parse_json
from docengine.formats.label_file import LabelFile, LabelledPage
from docengine.formats.name_matching import match_source_files
from docengine.formats.reader import read_labels
from docengine.formats.registry import get_format
from docengine.structures.page import get_file_name
from docengine.structures.source_file import SourceFile

_FIRST_PAGE_SUFFIX = "#page=1"


def read_label_file(path: Path) -> LabelFile:
    """Read the file, directory or zip archive at `path`, in any supported format, or raise `UserError`."""
    if not path.exists():
        raise UserError(f"{path} does not exist. Pass a label file, directory or zip archive.")
    with read_labels(path.absolute(), lambda _: False) as parsed:
        return parsed.label_file


def read_predictions(path: Path, ground_truth_path: Path) -> tuple[LabelFile, LabelFile]:
    """Return all the predictions at `path`, and those that are not marked `"accepted": false`.

    Besides the label formats, `path` may be a COCO results list, whose ids are those of `ground_truth_path`.
    """
    match _read_json(path):
        case [{"image_id": _, "bbox": _}, *_] | [] as annotations:
            dataset = _read_json(ground_truth_path)
            if not isinstance(dataset, dict):
                raise UserError(
                    f"{path} is a COCO results list, which has only ids, but {ground_truth_path} is not "
                    "COCO. Pass the COCO file that defines those ids as GROUND_TRUTH."
                )
        case {"images": _, "annotations": list(annotations)} as dataset:
            pass
        case _:
            label_file = read_label_file(path)
            return label_file, label_file
    accepted = [entry for entry in annotations if not isinstance(entry, dict) or entry.get("accepted", True)]
    return _parse_coco(dataset, annotations, path), _parse_coco(dataset, accepted, path)


def pair_pages(ground_truth: Sequence[LabelledPage], predictions: LabelFile) -> dict[int, int]:
    """Return the index in `predictions.pages` for each index of `ground_truth` that has a matching name.

    Names may differ as they may between a label file and the pages. Raises `UserError` if one is ambiguous.
    """
    indices_by_key: dict[tuple[str, str], list[int]] = {}
    for index, page in enumerate(ground_truth):
        file_name = get_file_name(page.name)
        key = file_name, page.name.removeprefix(file_name) or _FIRST_PAGE_SUFFIX
        indices_by_key.setdefault(key, []).append(index)
    # The matcher considers only files with the suffix of a page, which a YOLO label's name lacks.
    files = {}
    for name, _ in indices_by_key:
        file = SourceFile(name, name, 1, 1)
        files[file if file.has_page_suffix else file._replace(name=f"{name}.png")] = name
    pairs: dict[int, int] = {}
    for index, match in enumerate(match_source_files(predictions.pages, list(files))):
        suffix = match.page_suffix or _FIRST_PAGE_SUFFIX
        targets = [target for file in match.files for target in indices_by_key.get((files[file], suffix), [])]
        if len(targets) > 1 or (targets and targets[0] in pairs):
            raise UserError(
                f"The page {predictions.pages[index].name} of {predictions.path} is ambiguous: several pages "
                f"share the name {ground_truth[targets[0]].name}. Give each page a unique name in both files."
            )
        pairs |= dict.fromkeys(targets, index)
    return pairs


def _read_json(path: Path) -> Any:
    """Return the JSON value in `path`, or None. `read_label_file` reports why a file is unreadable."""
    with suppress(UserError, OSError):
        return parse_json(path.read_bytes(), path)
    return None


def _parse_coco(dataset: dict[str, Any], annotations: list[Any], path: Path) -> LabelFile:
    label_file, reader = LabelFile(path), get_format("coco").load_reader()
    assert isinstance(reader, DocumentReader)
    reader.add_pages(label_file, dataset | {"annotations": annotations}, path)
    return label_file
