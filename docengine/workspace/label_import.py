"""Conversion of a labelling tool's export to the COCO file that ingest reads, with canonical page names.

Names are resolved once, at import, so that pages added later cannot change which page a label refers to.
"""

import shutil
import unicodedata
import zipfile
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

from docengine.errors import PageError, UserError
from docengine.files import compute_file_digest
from docengine.formats.coco import build_coco_annotations, build_coco_header, read_coco
from docengine.formats.coco_json import JsonObject, stream_coco
from docengine.formats.image_names import parse_image_name
from docengine.formats.label_file import LabelFile, LabelledPage
from docengine.formats.pre_annotations import compute_region_fingerprint
from docengine.formats.reader import COCO_TITLE, ParsedLabels, read_labels
from docengine.structures.source_file import SourceFile
from docengine.workspace.inputs import format_name_list
from docengine.workspace.label_matching import MatchedEntry, match_entries
from docengine.workspace.workspace import Workspace

LABELS_DIRECTORY = "labels"


@dataclass(frozen=True)
class ImportOptions:
    """The options of `init` and `add` that control label import."""

    stretched: bool = False
    """The labels were drawn on whole-page images with a different aspect ratio."""
    accept_unchanged: bool = False
    """Every page of a `select` batch has been reviewed, even if its pre-annotations are unchanged."""
    log: Callable[[str], object] = lambda text: None
    """Receives a summary of the import, and one message for each kind of skipped page."""


@dataclass(frozen=True)
class ImportedLabels:
    """The result of `import_labels`."""

    coco_path: Path
    """The COCO file to validate the workspace with."""
    files_to_store: list[Path]
    """Files to copy into the workspace: the COCO file first, then the original if it was converted."""
    page_names: list[str]
    messages: list[str]


def import_labels(
    path: Path,
    workspace: Workspace,
    source_files: Sequence[SourceFile],
    options: ImportOptions,
    temporary_directory: Path,
) -> ImportedLabels:
    """Read the labels at `path`, match them to `source_files`, and write copies to `temporary_directory`."""
    with read_labels(path, partial(_is_stored_copy, workspace)) as parsed:
        original_copy = _copy_original(parsed, temporary_directory)
    label_file = _normalize_class_names(parsed.label_file, workspace)
    pages, messages = _select_usable_pages(
        label_file, source_files, workspace.settings.inputs.empty_pages, options
    )
    messages += _describe_reading_problems(parsed)
    if not pages:
        raise UserError(" ".join([f"{path} contains no labelled page.", *messages]))

    label_file, page_names = replace(label_file, pages=pages), [page.name for page in pages]
    region_count = sum(len(page.regions) for page in pages)
    messages.insert(
        0, f"Read {region_count} regions on {len(pages)} pages from {path.name} ({parsed.format_title})."
    )
    is_plain_coco = parsed.format_title == COCO_TITLE and original_copy.suffix != ".zip"
    if (
        is_plain_coco
        and not parsed.bundle.assumed_encoding_members
        and _has_same_content(label_file, read_coco(path))
    ):
        return ImportedLabels(path, [original_copy], page_names, messages)
    coco_path = temporary_directory / "converted"
    header = build_coco_header(label_file.classes, {"converted_from": path.name})
    stream_coco(coco_path, header, _iter_coco_entries(label_file))
    coco_path = coco_path.rename(coco_path.with_name(f"{path.stem}{_get_digest_tag(coco_path)}.coco.json"))
    return ImportedLabels(coco_path, [coco_path, original_copy], page_names, messages)


def _select_usable_pages(
    label_file: LabelFile, source_files: Sequence[SourceFile], empty_pages: str | None, options: ImportOptions
) -> tuple[list[LabelledPage], list[str]]:
    """Return the entries to import, with canonical names, and a message for each kind of skipped entry."""
    messages = []
    if label_file.unfinished_page_count:
        messages.append(f"Skipped {label_file.unfinished_page_count} pages whose labelling is not finished.")
    entries = [page for page in label_file.pages if page.review != "ambiguous" or empty_pages == "blank"]
    if ambiguous_count := len(label_file.pages) - len(entries):
        messages.append(
            f"Skipped {ambiguous_count} pages without regions, since the export does not show that they were "
            "opened. If they contain nothing to label, add --set inputs.empty_pages=blank."
        )
    entries = [entry.normalize_coordinates() if options.stretched else entry for entry in entries]
    matches = match_entries(
        replace(label_file, pages=entries), source_files, may_skip_empty=empty_pages == "unlabelled"
    )
    pages, unchanged_names = _split_off_unchanged(matches, list(label_file.classes), options.accept_unchanged)
    if unchanged_names:
        messages.append(
            f"Skipped {len(unchanged_names)} pages that are empty or have only the pre-annotations of "
            f"`select`: {format_name_list(unchanged_names)}. If they are correct, add --accept-unchanged."
        )
    return pages, messages


def _describe_reading_problems(parsed: ParsedLabels) -> list[str]:
    messages = []
    if unusable_shapes := parsed.label_file.unusable_shapes:
        page_names, kinds = map(set, zip(*unusable_shapes, strict=True))
        messages.append(
            f"WARNING: Skipped {len(unusable_shapes)} annotations that enclose no area "
            f"({format_name_list(kinds)}), on {format_name_list(page_names)}. "
            "If they are regions, redraw them as boxes or polygons."
        )
    if members := parsed.bundle.assumed_encoding_members:
        messages.append(
            f"WARNING: Read as Windows-1252, since they are not UTF-8: {format_name_list(members)}. "
            f"The classes are {format_name_list(parsed.label_file.classes, 20)}. If a name is garbled, "
            "save the files as UTF-8 and add them again."
        )
    return messages


def _get_digest_tag(path: Path) -> str:
    """Return the part of a stored copy's file name that identifies its content."""
    return f"-{compute_file_digest(path)[:8]}"


def _is_stored_copy(workspace: Workspace, path: Path) -> bool:
    """Distinguish a stored copy from the user's own label files, which may be in the same directory."""
    return path.parent == workspace.root / LABELS_DIRECTORY and f"{_get_digest_tag(path)}." in path.name


def _normalize_class_names(label_file: LabelFile, workspace: Workspace) -> LabelFile:
    """Merge visually identical class names, using the workspace's existing spelling.

    Names that were typed for each region are merged regardless of case, under their most frequent spelling.
    """

    def normalize_name(name: str) -> str:
        return unicodedata.normalize("NFC", name).replace("\N{NO-BREAK SPACE}", " ").strip("\0 ") or name

    def compute_key(name: str) -> str:
        return normalize_name(name).casefold() if label_file.has_typed_classes else normalize_name(name)

    settings = workspace.settings
    known_names = [
        *(
            name
            for path in settings.inputs.labels
            for name in read_coco(workspace.resolve_path(path)).classes
        ),
        *settings.inputs.class_map,
        *(entry.name for entry in settings.classes),
    ]
    class_names = list(label_file.classes)
    counts = Counter(class_names[label] for page in label_file.pages for label in page.regions.labels)
    new_names = sorted(set(class_names) - set(known_names), key=lambda name: (counts[name], name))
    spellings = {compute_key(name): normalize_name(name) for name in new_names}
    spellings |= {compute_key(name): name for name in known_names}
    return label_file.rename_classes({name: spellings[compute_key(name)] for name in new_names})


def _split_off_unchanged(
    matches: list[MatchedEntry], classes: list[str], accept_unchanged: bool
) -> tuple[list[LabelledPage], list[str]]:
    """Return the entries to keep, and the names of `select` pages that show no sign of review."""
    pages, unchanged_names = [], []
    for match in matches:
        entry, original_name, _ = match
        fingerprint = (parsed_name := parse_image_name(original_name)) and parsed_name.fingerprint
        if not fingerprint or entry.review == "done":
            pages.append(entry)
        elif accept_unchanged and entry.review == "unknown":
            pages.append(replace(entry, review="done"))
        elif _is_unchanged(match, fingerprint, classes):
            unchanged_names.append(entry.name)
        else:
            pages.append(entry)
    return pages, unchanged_names


def _is_unchanged(match: MatchedEntry, fingerprint: str, classes: list[str]) -> bool:
    """Return whether the entry is empty, or its regions have the `fingerprint` of its pre-annotations."""
    if not len(match.entry.regions):
        return True
    page = match.find_page()
    try:
        return bool(
            page and compute_region_fingerprint(match.entry.map_to_page(page), classes) == fingerprint
        )
    except PageError:
        return False  # `check_labelled_files` reports the error


def _iter_coco_entries(label_file: LabelFile) -> Iterator[tuple[JsonObject, list[JsonObject]]]:
    for page in label_file.pages:
        width, height = page.size or (None, None)
        image: JsonObject = {"file_name": page.name, "width": width, "height": height}
        is_blank = page.review == "done" and not len(page.regions)
        yield image | ({"blank": True} if is_blank else {}), build_coco_annotations(page.regions)


def _has_same_content(first: LabelFile, second: LabelFile) -> bool:
    if list(first.classes.items()) != list(second.classes.items()):
        return False
    return list(_iter_coco_entries(first)) == list(_iter_coco_entries(second))


def _copy_original(parsed: ParsedLabels, output_directory: Path) -> Path:
    """Copy the label files, as a ZIP if there are several. Tools overwrite the original with each export."""
    path, copy_path = parsed.label_file.path, output_directory / "original"
    is_single_file = [parsed.bundle.get_member_path(member) for member in parsed.members] == [path]
    if is_single_file:
        shutil.copyfile(path, copy_path)
    else:
        with zipfile.ZipFile(copy_path, "w") as archive:
            for member in parsed.members:
                entry = zipfile.ZipInfo(member.replace("../", ""))
                archive.writestr(entry, parsed.bundle.read_bytes(member), zipfile.ZIP_DEFLATED)
    suffix = path.suffix if is_single_file else ".zip"
    return copy_path.rename(output_directory / f"{path.stem}{_get_digest_tag(copy_path)}{suffix}")
