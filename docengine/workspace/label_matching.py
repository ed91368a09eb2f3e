"""Assign each entry of a label file to one page of the source files."""

from collections.abc import Sequence
from dataclasses import replace
from functools import lru_cache
from pathlib import PurePosixPath
from typing import NamedTuple

from docengine.documents.discovery import normalize_file_name
from docengine.documents.isolated_scan import scan_source
from docengine.errors import UserError
from docengine.formats.label_file import LabelFile, LabelledPage
from docengine.formats.name_matching import SourceFileMatch, match_source_files
from docengine.structures.page import Page
from docengine.structures.source_file import SourceFile
from docengine.workspace.inputs import build_missing_pages_error, format_name_list


class MatchedEntry(NamedTuple):
    """An entry of a label file, and the source file that it labels."""

    entry: LabelledPage
    """The entry, renamed to the canonical page name."""
    original_name: str
    source_file: SourceFile

    def find_page(self) -> Page | None:
        """Return the labelled page, or None if the file is unreadable or has no such page."""
        return next((page for page in _scan_pages(self.source_file) if page.name == self.entry.name), None)


def match_entries(
    label_file: LabelFile, source_files: Sequence[SourceFile], may_skip_empty: bool
) -> list[MatchedEntry]:
    """Match each entry to one page. With `may_skip_empty`, an unlabelled entry never causes an error."""
    matches: dict[str, MatchedEntry] = {}
    missing_names = []
    for entry, file_match in zip(label_file.pages, _match_files(label_file.pages, source_files), strict=True):
        if len(file_match.files) != 1 and may_skip_empty and entry.may_be_unlabelled:
            continue
        if len(file_match.files) > 1:
            raise UserError(
                f"{entry.name}, in {entry.label_path or label_file.path}, matches more than one file: "
                f"{format_name_list(file.path for file in file_match.files)}. Use its path relative to the "
                "--pages directory. If two such directories contain that path, pass their common parent."
            )
        if not file_match.files:
            missing_names.append(entry.name)
            continue
        (source_file,) = file_match.files
        name = source_file.name + file_match.page_suffix
        if name.lower().endswith(".pdf") and len(pages := _scan_pages(source_file)) == 1:
            name = pages[0].name
        if name in matches and may_skip_empty and entry.may_be_unlabelled:
            continue
        if name in matches and not (may_skip_empty and matches[name].entry.may_be_unlabelled):
            raise UserError(
                f"{label_file.path} lists {name} twice, as {matches[name].original_name} and {entry.name}. "
                "Keep one entry for each page, and export without augmentation."
            )
        matches[name] = MatchedEntry(replace(entry, name=name), entry.name, source_file)
    if missing_names:
        known_names = (file.name for file in source_files if file.has_page_suffix)
        raise build_missing_pages_error(label_file.path, missing_names, known_names)
    return list(map(_apply_pending_rotations, matches.values()))


def _match_files(entries: Sequence[LabelledPage], files: Sequence[SourceFile]) -> list[SourceFileMatch]:
    """Match by the image name in each entry and, where it differs, by the name of the label file too."""
    matches = match_source_files(entries, files)
    renamed = {
        index: replace(entry, name=normalize_file_name(f"{entry.label_path.stem}.xml"))
        for index, entry in enumerate(entries)
        if entry.is_named_after_image
        and entry.label_path
        and normalize_file_name(entry.label_path.stem) != PurePosixPath(entry.name).stem
    }
    for index, stem_match in zip(renamed, match_source_files(list(renamed.values()), files), strict=True):
        entry, name_match = entries[index], matches[index]
        if not name_match.files:
            matches[index] = stem_match
        elif len(stem_match.files) == 1 and stem_match.files[0] not in name_match.files:
            raise UserError(
                f"{entry.label_path} is named after {stem_match.files[0].name}, but refers to {entry.name}. "
                "Correct the image name in the file, or rename the file."
            )
    return matches


def _apply_pending_rotations(match: MatchedEntry) -> MatchedEntry:
    """Move an entry with pending rotations to its page's frame, since the stored COCO has no rotations."""
    if match.entry.pending_rotations is None:
        return match
    if (page := match.find_page()) is None:
        raise UserError(
            f"{match.entry.name} has rotated regions, which need the page's size, but the page does not "
            "exist or cannot be read. Correct its name in the labels, or make the file readable."
        )
    regions, size = match.entry.map_to_page(page), (page.width, page.height)
    return match._replace(entry=replace(match.entry, size=size, regions=regions, pending_rotations=None))


@lru_cache(maxsize=64)
def _scan_pages(source_file: SourceFile) -> list[Page]:
    return [] if isinstance(scan := scan_source(source_file), str) else scan
