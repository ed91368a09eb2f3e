"""A workspace's source files and labels, and the validation that needs no page to be opened."""

import difflib
import re
from collections import Counter
from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass, replace

import numpy as np

from docengine.documents.discovery import list_source_files
from docengine.errors import UserError
from docengine.formats.coco import read_coco
from docengine.formats.label_file import LabelFile, LabelledPage
from docengine.structures.page import get_document_name, get_file_name
from docengine.structures.source_file import PAGE_SUFFIXES, SourceFile
from docengine.workspace.workspace import Workspace

_REPLACE_HINT = "To discard previously added labels: docengine add WS --labels FILE --replace"
_MAX_FUZZY_CANDIDATES = 5000
_SUBSET_NAME = r"(?P<subset>train|val|test)(?:id|idation|ing)?(?:20\d\d|[_-]?(?:images|data|set))?"
_IMAGE_DIRECTORY_NAME = r"(?:(?:jpe?g|png)?(?:images|imgs?)|data|dataset|default|obj_[a-z]+_data)"
_DATASET_DIRECTORY = re.compile(
    rf"(?:(?:.*/)?{_SUBSET_NAME}|{_IMAGE_DIRECTORY_NAME})(?:/{_IMAGE_DIRECTORY_NAME})*", re.IGNORECASE
)
"""A path such as `publaynet/train`, `val/images` or `JPEGImages`, but not `book/images`."""


@dataclass(frozen=True)
class WorkspaceInputs:
    """The validated source files, classes and labels of a workspace."""

    files: list[SourceFile]
    classes: dict[str, str]
    """Descriptions by class name."""
    scored_classes: list[str]
    """`classes`, then the classes that only the test labels have. A region's label is an index into it."""
    labels: dict[str, LabelledPage]
    """Training labels by page name."""
    test: dict[str, LabelledPage]
    """Test labels by page name."""
    document_pattern: str | None

    def get_document(self, page_name: str) -> str:
        """Return the page's document: the group that `document_pattern` matches, or else the default."""
        match = re.search(self.document_pattern, page_name) if self.document_pattern else None
        if match and match[1]:
            return match[1]
        document = get_document_name(page_name)
        return page_name if is_dataset_directory(document) else document

    def list_held_out_directories(self) -> list[str]:
        """Return the directories such as `test` or `val2017` that have test labels and no training labels.

        Their images are separate documents, but none of them is meant for training.
        """
        subsets = ("test", "val") if self.labels else ("test",)
        return [
            directory
            for directory in {name.rpartition("/")[0] for name in self.test}
            if (match := _DATASET_DIRECTORY.fullmatch(directory))
            and (match["subset"] or "").lower() in subsets
            and not any(name.startswith(f"{directory}/") for name in self.labels)
        ]


def is_dataset_directory(path: str) -> bool:
    """Return whether the relative `path` is named like a directory that holds pages of many documents."""
    return bool(_DATASET_DIRECTORY.fullmatch(path))


def list_workspace_files(workspace: Workspace) -> list[SourceFile]:
    """List the files under `inputs.pages`."""
    roots = [workspace.resolve_path(root) for root in workspace.settings.inputs.pages]
    return list_source_files(roots, workspace.root)


def require_source_files(workspace: Workspace) -> list[SourceFile]:
    """List the files under `inputs.pages`. Raises `UserError` if none has a supported extension."""
    files = list_workspace_files(workspace)
    if not any(file.has_page_suffix for file in files):
        roots = ", ".join(workspace.settings.inputs.pages) or "inputs.pages"
        raise UserError(f"No pages in {roots}. The supported extensions are: {' '.join(PAGE_SUFFIXES)}")
    return files


def load_inputs(workspace: Workspace, files: list[SourceFile] | None = None) -> WorkspaceInputs:
    """Read and validate the label files. Pass `files` if the source files have already been listed."""
    settings, files = workspace.settings.inputs, files or require_source_files(workspace)
    label_files = [_read_label_file(workspace, path) for path in settings.labels]
    test_files = [_read_label_file(workspace, settings.test)] if settings.test else []
    _check_class_map(settings.class_map, [*label_files, *test_files])
    label_files = [file.rename_classes(settings.class_map) for file in _drop_superseded_pages(label_files)]
    test_files = [file.rename_classes(settings.class_map) for file in test_files]
    file_name_counts = Counter(file.name for file in files)
    for label_file in [*label_files, *test_files]:
        _check_page_names(label_file, file_name_counts)

    classes = _resolve_classes(workspace, label_files)
    scored_classes = list(dict.fromkeys([*classes, *(name for file in test_files for name in file.classes)]))
    labels = _merge_label_files(label_files, scored_classes)
    test = _merge_label_files(test_files, scored_classes)
    inputs = WorkspaceInputs(files, classes, scored_classes, labels, test, settings.document_pattern)
    if shared_documents := set(map(inputs.get_document, labels)) & set(map(inputs.get_document, test)):
        raise UserError(
            f"These documents are in both the labels and the test set: {format_name_list(shared_documents)}. "
            "Scores on a training document are biased, so keep each in only one of the two files. "
            f"If these are directories of several documents, set inputs.document_pattern. {_REPLACE_HINT}"
        )
    return inputs


def format_name_list(names: Iterable[str], max_count: int = 5) -> str:
    """Join the first `max_count` of the sorted `names` for a message, and append the count of the others."""
    sorted_names = sorted(names)
    omitted_count = len(sorted_names) - max_count
    return ", ".join(sorted_names[:max_count]) + (f" and {omitted_count} more" if omitted_count > 0 else "")


def build_missing_pages_error(
    label_source: object, missing_names: Collection[str], known_names: Iterable[str]
) -> UserError:
    """Build the error for labels that name no page. `label_source` is their file, or a description."""
    first_name = min(missing_names)
    closest_name = _find_closest_name(first_name, list(known_names))
    return UserError(
        f"Labels for pages that do not exist, in {label_source}: {format_name_list(missing_names)}. A page's "
        "name is its path relative to the --pages directory, with #page=N for a PDF or a multi-page TIFF"
        + (f"; the nearest to {first_name} is {closest_name}" if closest_name else "")
        + f". Correct the name in the labels, or add the pages. {_REPLACE_HINT}"
    )


def _find_closest_name(page_name: str, known_names: list[str]) -> str | None:
    """Compare base names only, since labelling tools drop directories."""
    base_name = get_file_name(page_name).rpartition("/")[2]
    for name in known_names:
        if get_file_name(name).rpartition("/")[2] == base_name:
            return name
    stem = base_name.rpartition(".")[0] or base_name
    candidates = ([name for name in known_names if stem in name] or known_names)[:_MAX_FUZZY_CANDIDATES]
    names_by_base = {name.rpartition("/")[2]: name for name in reversed(candidates)}
    matches = difflib.get_close_matches(base_name, names_by_base, n=1)
    return names_by_base[matches[0]] if matches else None


def _read_label_file(workspace: Workspace, path: str) -> LabelFile:
    """Read a stored COCO file, and apply `inputs.empty_pages`."""
    label_file, empty_pages = read_coco(workspace.resolve_path(path)), workspace.settings.inputs.empty_pages
    labelled_pages = [page for page in label_file.pages if not page.may_be_unlabelled]
    page_count = len(label_file.pages)
    empty_count = page_count - len(labelled_pages)
    if empty_pages is None and (not labelled_pages or empty_count > max(2, page_count / 3)):
        raise UserError(
            f"{empty_count} of the {page_count} pages in {label_file.path} have no regions. If they were "
            "never labelled, add --set inputs.empty_pages=unlabelled. If they contain nothing to label, "
            "add --set inputs.empty_pages=blank."
        )
    if empty_pages == "blank":
        return replace(label_file, pages=[replace(page, review="done") for page in label_file.pages])
    return replace(label_file, pages=labelled_pages) if empty_pages == "unlabelled" else label_file


def _check_class_map(class_map: Mapping[str, str], label_files: list[LabelFile]) -> None:
    """Reject keys that look like typos. Other unused keys may be for `llm.answers` or for future labels."""
    class_names = {name for file in label_files for name in file.classes}
    unmapped_names = {name.casefold(): name for name in class_names - {*class_map, *class_map.values()}}
    for name in sorted(class_map.keys() - class_names):
        if matches := difflib.get_close_matches(name.casefold(), unmapped_names, n=1, cutoff=0.9):
            raise UserError(
                f"inputs.class_map has the key {name}, which is not a class of the labels. "
                f"Did you mean {unmapped_names[matches[0]]}?"
            )


def _drop_superseded_pages(label_files: list[LabelFile]) -> list[LabelFile]:
    """Drop the pages that a later file also lists, and then the files that have no page.

    An entry that may never have been opened does not supersede labels.
    """
    latest_files = {page.name: file for file in label_files for page in file.pages}
    latest_files |= {
        page.name: file for file in label_files for page in file.pages if not page.may_be_unlabelled
    }
    filtered_files = [
        replace(file, pages=[page for page in file.pages if latest_files[page.name] is file])
        for file in label_files
    ]
    return [file for file in filtered_files if file.pages]


def _check_page_names(label_file: LabelFile, file_name_counts: Counter[str]) -> None:
    name_counts = Counter(page.name for page in label_file.pages)
    if missing_names := [name for name in name_counts if get_file_name(name) not in file_name_counts]:
        raise build_missing_pages_error(label_file.path, missing_names, file_name_counts)
    if duplicate_names := [name for name, count in name_counts.items() if count > 1]:
        raise UserError(
            f"{label_file.path} lists these pages twice: {format_name_list(duplicate_names)}. "
            "Keep one entry for each."
        )
    if ambiguous_names := [name for name in name_counts if file_name_counts[get_file_name(name)] > 1]:
        raise UserError(
            f"These names in {label_file.path} match files in more than one directory of inputs.pages: "
            f"{format_name_list(ambiguous_names)}. Rename the files, or pass a common parent to --pages."
        )


def _resolve_classes(workspace: Workspace, label_files: list[LabelFile]) -> dict[str, str]:
    """Return descriptions by class name, from the setting `classes` or else from the labels."""
    label_classes: dict[str, str] = {}
    for file in label_files:
        label_classes |= {
            name: description or label_classes.get(name, "") for name, description in file.classes.items()
        }
    configured_classes = {
        entry.name: entry.description or label_classes.get(entry.name, "")
        for entry in workspace.settings.classes
    }
    used_names = {
        list(file.classes)[label]
        for file in label_files
        for page in file.pages
        for label in page.regions.labels
    }
    if configured_classes and (unknown_names := used_names - set(configured_classes)):
        # A partial list that only assigns roles leaves the classes and their order as they are.
        if all(entry.role and entry.name in label_classes for entry in workspace.settings.classes):
            return label_classes | configured_classes
        raise UserError(
            "The labels use classes that are not in the setting `classes`: "
            f"{format_name_list(unknown_names, 20)}. Add them there, rename or drop them with "
            "inputs.class_map, or unset `classes` to take the classes from the labels."
        )
    return configured_classes or label_classes


def _merge_label_files(label_files: list[LabelFile], classes: list[str]) -> dict[str, LabelledPage]:
    """Return the entries by page name, with labels that index `classes` and scores of 1."""
    pages = {}
    for file in label_files:
        label_mapping = file.map_class_indices(classes)
        for page in file.pages:
            regions = replace(
                page.regions, labels=label_mapping[page.regions.labels], scores=np.ones(len(page.regions))
            )
            pages[page.name] = replace(page, regions=regions)
    return pages
