"""Names for exported images that identify their page even after a tool's upload has altered them."""

import hashlib
import re
import unicodedata
from pathlib import PurePosixPath
from typing import NamedTuple

from docengine.structures.page import Page, get_file_name

_MAX_TITLE_LENGTH = 32
"""Label Studio truncates the path of an upload to 100 characters."""
_NAME_PATTERN = re.compile(r".*-([0-9a-f]{10})[0-9a-f]{6}(?:-p(\d+))?(?:-o([0-9a-f]{8}))?(?![0-9a-z])")


class ImageName(NamedTuple):
    """The fields that an exported image's name encodes."""

    file_key: str
    page_suffix: str
    """`#page=N`, or empty."""
    fingerprint: str | None
    """The fingerprint of the pre-annotations, if `select` wrote the image."""


def compute_file_key(file_name: str) -> str:
    """Hash a source file's name to 10 hexadecimal digits."""
    return hashlib.blake2s(file_name.encode(), digest_size=5).hexdigest()


def build_image_name(page: Page, fingerprint: str | None = None) -> str:
    """Return an ASCII file name for the image of `page`.

    It includes part of the page id, since two page directories may each hold a file of the same name.
    """
    file_name = get_file_name(page.name)
    path = PurePosixPath(file_name)
    ascii_stem = unicodedata.normalize("NFKD", str(path.with_suffix(""))).encode("ascii", "ignore").decode()
    title = re.sub(r"[\W_]+", "_", ascii_stem)[-_MAX_TITLE_LENGTH:].strip("_") or "page"
    parts = [title, compute_file_key(file_name) + page.page_id[:6]]
    if page_number := page.name.removeprefix(file_name).removeprefix("#page="):
        parts.append(f"p{page_number:0>4}")
    if fingerprint:
        parts.append(f"o{fingerprint}")
    return "-".join(parts) + (".jpg" if path.suffix.lower() in (".jpg", ".jpeg", ".jp2") else ".png")


def parse_image_name(name: str) -> ImageName | None:
    """Decode a name from `build_image_name`, ignoring added prefixes and suffixes. Otherwise return None."""
    match = _NAME_PATTERN.match(name.rpartition("/")[2])
    return match and ImageName(match[1], f"#page={int(match[2])}" if match[2] else "", match[3])
