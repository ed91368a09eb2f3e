"""Determine the image or PDF page that a Label Studio result was drawn on.

An export has no labelling config. It names a result's object tag (`to_name`), but not the field of the task's
`data` that the tag displays, so the field is inferred from the names.
"""

import re
from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

from docengine.errors import UserError
from docengine.structures.source_file import PAGE_SUFFIXES

_PAGE_FILE_SUFFIX = re.compile(rf"({'|'.join(map(re.escape, PAGE_SUFFIXES))})($|[?#%])", re.IGNORECASE)
_PDF_SUFFIX = re.compile(r"\.pdf($|[?#%])", re.IGNORECASE)
_URL_PREFIX = re.compile(r"/|\w+:")
_DEFAULT_FIELD = "image"
_EXPORT_AS_JSON = "JSON-MIN does not record the image of a region. Export the project as JSON instead."


class ResultTarget(NamedTuple):
    """The fields of a result that identify its image."""

    tag_name: str | None = None
    """`to_name`. JSON-MIN has none, so there it is the digits of `from_name`."""
    item_index: int | None = None
    """The zero-based index in a `valueList`."""
    page_number: int | None = None
    """The one-based page of a Pdf tag."""


@dataclass(frozen=True)
class _ImageField:
    """A field of `data` that holds one image URL, or one in each item of a list."""

    key: str
    """Dotted, without list indices."""
    urls: list[str]
    is_in_objects: bool
    """Whether the list's items are objects, as in the Repeater template."""

    @property
    def is_pdf(self) -> bool:
        return all(map(_PDF_SUFFIX.search, self.urls))


class TaskImages:
    """The images of one task. `tag_names` are those of the whole export, and `location` is for messages."""

    def __init__(
        self, data: Mapping[str, Any], tag_names: Collection[str], is_json_min: bool, location: str
    ) -> None:
        self._tag_names, self._is_json_min, self._location = tag_names, is_json_min, location
        self._tag_numbers = {number for name in tag_names if (number := _parse_number(name)) is not None}
        urls_by_key, keys_in_objects = defaultdict(list), set()
        for key, url, is_in_objects in _iter_strings(data):
            urls_by_key[key].append(url)
            keys_in_objects |= {key} if is_in_objects else set()
        self._fields = [
            _ImageField(key, urls, key in keys_in_objects)
            for key, urls in urls_by_key.items()
            if any(map(_PAGE_FILE_SUFFIX.search, urls))
            or key == _DEFAULT_FIELD
            or (key in tag_names and all(map(_URL_PREFIX.match, urls)))
        ]
        if not self._fields:
            raise UserError(
                f"{location} names no image or PDF in `data`. Only image and PDF projects are supported."
            )

    def get_page_names(self, targets: Collection[ResultTarget]) -> dict[ResultTarget, str]:
        """Return the name of each target's image or PDF page. Raises `UserError` if one is undetermined."""
        names, tags_by_name = {}, defaultdict(set)
        for target in targets:
            field = self._select_field(target)
            url = field.urls[self._select_index(field, target)]
            names[target] = url if target.page_number is None else f"{url}#page={target.page_number}"
            tags_by_name[url].add(target.tag_name)
        # With several images to choose from, two tags do not display the same one.
        if len(self._list_candidates(ResultTarget())) > 1 and not self._is_json_min:
            for tag_names in tags_by_name.values():
                if len(tag_names - {None}) > 1:
                    raise self._build_field_error(" and ".join(sorted(filter(None, tag_names))), self._fields)
        return names

    def list_displayed_images(self) -> list[str]:
        """Return the URLs of the images that the task displays, as far as the export determines them."""
        fields = {}
        for tag_name in sorted(self._tag_names) or [_DEFAULT_FIELD]:
            if len(candidates := self._find_fields(ResultTarget(tag_name))) == 1:
                fields[candidates[0].key] = candidates[0]
        return [url for field in fields.values() if not field.is_pdf for url in field.urls if url]

    def _list_candidates(self, target: ResultTarget) -> list[_ImageField]:
        """Return the distinct fields of the right kind: a PDF, a list of images, or any image."""
        fields = [field for field in self._fields if field.is_pdf == (target.page_number is not None)]
        fields = fields or self._fields
        if target.item_index is not None:
            fields = [field for field in fields if len(field.urls) > 1] or fields
        same_name = [field for field in fields if field.key.casefold() == (target.tag_name or "").casefold()]
        # Beside a URL, a bare file name is metadata.
        with_urls = [field for field in fields if any(map(_URL_PREFIX.match, field.urls))]
        return list({tuple(field.urls): field for field in same_name or with_urls or fields}.values())

    def _find_fields(self, target: ResultTarget) -> list[_ImageField]:
        """Return the fields that `target` may refer to. More than one means that it is ambiguous."""
        fields = self._list_candidates(target)
        if self._is_json_min:
            return fields
        tag_words = _split_words(target.tag_name or _DEFAULT_FIELD)
        if 0 not in self._tag_numbers and any(_parse_number(field.key) == 0 for field in fields):
            tag_words = {word for word in tag_words if not word.isdecimal()}  # the tags may count from 1
        common_counts = [len(tag_words & _split_words(field.key)) for field in fields]
        return [
            field for field, count in zip(fields, common_counts, strict=True) if count == max(common_counts)
        ]

    def _select_field(self, target: ResultTarget) -> _ImageField:
        fields = self._find_fields(target)
        if len(fields) > 1:
            raise self._build_field_error(target.tag_name, fields)
        return fields[0]

    def _select_index(self, field: _ImageField, target: ResultTarget) -> int:
        image_count, index = len(field.urls), target.item_index
        if index is None and image_count > 1:
            index = self._infer_index(field, target)
        if not 0 <= (index or 0) < image_count:
            raise UserError(
                f"{self._location} has a region on item {index} of data.{field.key}, which has only "
                f"{image_count} images. Restore the task's images, or delete the region."
            )
        return index or 0

    def _infer_index(self, field: _ImageField, target: ResultTarget) -> int:
        """Take the index from the tag's name, as in a Repeater's `page_0` or a list's `image1`."""
        location = f"{self._location} has {len(field.urls)} images in data.{field.key}"
        number = _parse_number(target.tag_name or "")
        if self._is_json_min and (number is None or not field.is_in_objects):
            raise UserError(f"{location}, but {_EXPORT_AS_JSON}")
        if number is not None and (field.is_in_objects or 0 in self._tag_numbers):
            return number
        if number is not None and {1, len(field.urls)} <= self._tag_numbers:
            return number - 1
        if number is None and len(self._tag_names) <= 1:
            return 0  # a `valueList` displays a region without `item_index` on its first image
        raise UserError(
            f"{location}, but a region with to_name {target.tag_name!r} has no item_index. "
            "Add item_index, the zero-based index of its image, to each result."
        )

    def _build_field_error(self, tag_name: str | None, fields: list[_ImageField]) -> UserError:
        location = f"{self._location} has images in {', '.join(f'data.{field.key}' for field in fields)}"
        if self._is_json_min:
            return UserError(f"{location}, but {_EXPORT_AS_JSON}")
        return UserError(
            f"{location}, and to_name {tag_name} does not determine which one was labelled. "
            "In the export, set each to_name to the field that its Image tag displays."
        )


def _iter_strings(value: object, key: str = "", is_in_list: bool = False) -> Iterator[tuple[str, str, bool]]:
    """Yield each nested string with its dotted key, and whether it is in an object of a list."""
    if isinstance(value, str):
        yield key, value, False
    elif isinstance(value, dict):
        for name, item in value.items():
            for item_key, text, is_in_objects in _iter_strings(item, f"{key}.{name}".removeprefix(".")):
                yield item_key, text, is_in_objects or is_in_list
    elif isinstance(value, list):
        # An item without the key gets an empty string, so that the later items keep their indices.
        items = [{entry[0]: entry for entry in _iter_strings(item, key, True)} for item in value]
        for item_key in dict.fromkeys(item_key for entries in items for item_key in entries):
            yield from (entries.get(item_key, (item_key, "", False)) for entries in items)


def _split_words(name: str) -> set[str]:
    return {word.lower() for word in re.findall(r"\d+|[A-Z]?[a-z]+|[^\W\d_]+", name)}


def _parse_number(name: str) -> int | None:
    numbers = re.findall(r"\d{1,9}", name)
    return int(numbers[-1]) if numbers else None
