"""Match the image names in a label file to source files, although a labelling tool may have changed them."""

import os
import re
from collections import defaultdict
from collections.abc import Iterable, Sequence
from itertools import takewhile
from pathlib import Path
from typing import NamedTuple
from urllib.parse import unquote

from docengine.documents.discovery import normalize_file_name
from docengine.formats.image_names import compute_file_key, parse_image_name
from docengine.formats.label_file import LabelledPage
from docengine.structures.page import get_file_name
from docengine.structures.source_file import PAGE_SUFFIXES, SourceFile

_SIDECAR_SUFFIXES = (".txt", ".xml")
"""Suffixes of label files whose name may stand for that of their image."""
_MULTI_PAGE_SUFFIXES = (".pdf", ".tif", ".tiff")
_KNOWN_SUFFIXES = re.compile(
    rf"(?:{'|'.join(map(re.escape, PAGE_SUFFIXES + _SIDECAR_SUFFIXES))})+$", re.IGNORECASE
)
_UPLOAD_PREFIX = re.compile(r"^[0-9a-f]{8}(?:-|__)")
_ROBOFLOW_SUFFIX = re.compile(r"(?:_(jpe?g|png|tiff?|bmp|webp|pdf))?\.rf\.\w+(\.\w+)$", re.IGNORECASE)
_CVAT_PDF_PAGE = re.compile(r"(.+)(\d{9})(?:\.jpeg-(\d+)(?:\.\w+)?|\.jpeg|\.txt|\.xml)", re.IGNORECASE)
"""A zero-based counter follows the PDF's stem. If pdftoppm has appended a page number, that applies."""
_ESCRIPTORIUM_PDF_PAGE = re.compile(r"(.+\.pdf)_page_(\d+)\.\w+", re.IGNORECASE)
_DIGIT_SEPARATOR = re.compile(r"(?<=\d)[\W_]+(?=\d)")
_PUNCTUATION = re.compile(r"[^\w\0]|_")
_TOOL_DIRECTORY = re.compile(
    r"\.*|(?:jpeg)?images?|imgs?|labels|data|default|obj_\w+_data|(?:train|val|valid|validation|test)\d*",
    re.IGNORECASE,
)

type _FileGroups = dict[str, list[SourceFile]]


class SourceFileMatch(NamedTuple):
    """The source files that a labelled page may refer to."""

    files: list[SourceFile]
    """All files that share the best rank. More than one means that the name is ambiguous."""
    page_suffix: str
    """`#page=N`, or empty."""


def match_source_files(pages: Sequence[LabelledPage], files: Sequence[SourceFile]) -> list[SourceFileMatch]:
    """Return one match per page. Iterates over `files` twice, and retains only the candidates in memory."""
    exact_names = {get_file_name(page.name) for page in pages if not page.is_sidecar}
    files_by_name = defaultdict(list)
    for file in files:
        if file.name in exact_names:
            files_by_name[file.name].append(file)

    def has_exact_match(page: LabelledPage) -> bool:
        return not page.is_sidecar and get_file_name(page.name) in files_by_name

    index = _FuzzyIndex([page for page in pages if not has_exact_match(page)], files)
    return [
        SourceFileMatch(files_by_name[get_file_name(page.name)], _get_page_suffix(page.name))
        if has_exact_match(page)
        else index.match_page(page)
        for page in pages
    ]


class _FuzzyIndex:
    """The candidate source files for pages whose names have no exact match."""

    def __init__(self, pages: Sequence[LabelledPage], files: Iterable[SourceFile]) -> None:
        fuzzy_keys = {_compute_fuzzy_key(name) for page in pages for name in _list_name_variants(page.name)}
        file_keys = {image_name.file_key for page in pages if (image_name := parse_image_name(page.name))}
        has_sidecar_files = any(page.is_sidecar for page in pages)
        self._by_file_key: _FileGroups = defaultdict(list)
        self._by_stem: _FileGroups = defaultdict(list)
        self._by_path: _FileGroups = defaultdict(list)
        # Grouped again by innermost directory, since thousands of books may each have a 0001.jpg.
        self._by_fuzzy_key: dict[str, _FileGroups] = defaultdict(lambda: defaultdict(list))
        self._directories: set[str] = set()
        for file in files if pages else ():
            self._directories.add(file.name.rpartition("/")[0])
            if file_keys and (file_key := compute_file_key(file.name)) in file_keys:
                self._by_file_key[file_key].append(file)
            if (fuzzy_key := _compute_fuzzy_key(file.name)) in fuzzy_keys and file.has_page_suffix:
                self._by_fuzzy_key[fuzzy_key]["".join(_list_user_directories(file.name)[:1])].append(file)
                self._by_stem[_strip_suffixes(file.name)].append(file)
                if has_sidecar_files:
                    self._by_path[_strip_suffixes(normalize_file_name(file.path))].append(file)

    def match_page(self, page: LabelledPage) -> SourceFileMatch:
        """Return the best-ranked candidates for the first variant of the page's name that has any."""
        if (image_name := parse_image_name(page.name)) and image_name.file_key in self._by_file_key:
            return SourceFileMatch(self._by_file_key[image_name.file_key], image_name.page_suffix)
        for variant in _list_name_variants(page.name):
            name = get_file_name(variant)
            is_full_name = variant in (page.name, _decode_url(page.name))
            candidates = None
            if is_full_name:
                candidates = self._find_near_sidecar(name, page) or self._by_stem.get(_strip_suffixes(name))
            candidates = candidates or self._find_in_compatible_directories(name, is_full_name)
            if _get_page_suffix(variant):
                candidates = [file for file in candidates if file.name.lower().endswith(_MULTI_PAGE_SUFFIXES)]
            if candidates:
                ranks = [_rank_candidate(name, file, page.label_path) for file in candidates]
                best_rank = max(ranks)
                best_files = [file for file, rank in zip(candidates, ranks, strict=True) if rank == best_rank]
                return SourceFileMatch(best_files, _get_page_suffix(variant))
        return SourceFileMatch([], "")

    def _find_near_sidecar(self, name: str, page: LabelledPage) -> list[SourceFile]:
        """Resolve `name` against the label file's directory and then its parent, as PAGE-XML and ALTO do."""
        if page.label_path is None or not page.is_sidecar:
            return []
        paths = (
            _strip_suffixes(normalize_file_name(os.path.normpath(directory / name)))
            for directory in page.label_path.parents[:2]
        )
        return next((self._by_path[path] for path in paths if path in self._by_path), [])

    def _find_in_compatible_directories(self, name: str, is_full_name: bool) -> list[SourceFile]:
        """Allow directories that a tool has removed or added, but not those of a different document."""
        directories, groups = _list_user_directories(name), self._by_fuzzy_key[_compute_fuzzy_key(name)]
        group_keys = (directories[0], "") if directories else groups
        candidates = [file for key in group_keys for file in groups[key]]
        if is_full_name and "/" in name and name.rpartition("/")[0] in self._directories:
            return [file for file in candidates if _count_common_directories(name, file)]
        return [
            file
            for file in candidates
            if all(
                expected == actual
                for expected, actual in zip(directories, _list_user_directories(file.name), strict=False)
            )
        ]


def _list_name_variants(name: str) -> list[str]:
    """Return the possible original names, from the least to the most stripped."""
    decoded_name = _decode_url(name)
    variants = [decoded_name] if "?d=" in name or "://" in name else [name, decoded_name]
    # Neither Roboflow nor an upload to Label Studio preserves directories.
    base_name = decoded_name.rpartition("/")[2]
    restored_name = _ROBOFLOW_SUFFIX.sub(lambda match: f".{match[1]}" if match[1] else match[2], base_name)
    if restored_name != base_name:
        variants.append(restored_name)
    while (stripped_name := _UPLOAD_PREFIX.sub("", restored_name)) != restored_name:
        variants.append(restored_name := stripped_name)
    return list(dict.fromkeys([*variants, *filter(None, map(_restore_pdf_page_name, variants))]))


def _restore_pdf_page_name(image_name: str) -> str | None:
    """Return `FILE.pdf#page=N` for the name of an image that CVAT or eScriptorium rendered from a PDF."""
    if match := _CVAT_PDF_PAGE.fullmatch(image_name):
        return f"{match[1]}.pdf#page={int(match[3] or int(match[2]) + 1)}"
    match = _ESCRIPTORIUM_PDF_PAGE.fullmatch(image_name)
    return match and f"{match[1]}#page={int(match[2])}"


def _decode_url(name: str) -> str:
    _, local_file_marker, path = name.partition("?d=")
    if not local_file_marker:
        path = re.sub(r"\?[^#]*", "", name) if "://" in name else name
    return normalize_file_name(unquote(path))


def _get_page_suffix(name: str) -> str:
    return name.removeprefix(get_file_name(name))


def _strip_suffixes(name: str) -> str:
    return _KNOWN_SUFFIXES.sub("", name)


def _compute_fuzzy_key(name: str) -> str:
    """Ignore case, spaces and punctuation, which uploads change, but distinguish 1-11 from 11-1."""
    base_name = name.rpartition("/")[2]
    stem = _strip_suffixes(get_file_name(base_name) if "#" in base_name else base_name).casefold()
    return _PUNCTUATION.sub("", _DIGIT_SEPARATOR.sub("\0", stem))


def _list_user_directories(name: str) -> list[str]:
    """Return the directories in `name` that no labelling tool added, innermost first."""
    is_upload_path = re.search(r"(^|/)upload/\d+/[^/]*$", name)
    directories = [] if is_upload_path else name.casefold().split("/")[-2::-1]
    return [directory for directory in directories if not _TOOL_DIRECTORY.fullmatch(directory)]


def _count_common_directories(name: str, file: SourceFile) -> int:
    """Count the consecutive equal directories of `name` and the file's path, from the innermost."""
    pairs = zip(name.split("/")[-2::-1], normalize_file_name(file.path).split("/")[-2::-1], strict=False)
    return len(list(takewhile(lambda pair: pair[0] == pair[1], pairs)))


def _rank_candidate(name: str, file: SourceFile, label_path: Path | None) -> tuple[int, ...]:
    """Return a sort key that is greater for a better match."""
    stem, _, suffix = name.rpartition("/")[2].rpartition(".")
    file_stem, _, file_suffix = file.name.rpartition("/")[2].rpartition(".")
    proximity = len(set(label_path.parent.parts) & set(file.path.split("/")[:-1])) if label_path else 0
    is_image = file_suffix.lower() != "pdf"
    return (
        _count_common_directories(name, file),
        stem == file_stem,
        suffix == file_suffix,
        is_image,
        proximity,
    )
