"""Decode the bytes of a label file."""

import contextlib
import json
import re
from pathlib import Path
from typing import NamedTuple

from docengine.errors import UserError

_XML_ENCODING = re.compile(rb"\s*<\?xml[^>]*\sencoding=[\"']([\w.-]+)")
_NON_LATIN_RUN = re.compile(rb"[\x80-\xff]{3}")
"""Western European text has isolated accents. A longer run is in another script's code page."""


class DecodedText(NamedTuple):
    """A file's text, without its byte order mark."""

    text: str
    is_assumed_encoding: bool = False
    """Whether it was read as Windows-1252, because it is not Unicode and declares no other encoding."""


def decode_text(content: bytes, path: Path) -> DecodedText:
    """Decode UTF-8, UTF-16, UTF-32, the encoding in an XML declaration, or else Windows-1252.

    Unicode comes first, since an editor does not update the declaration. Statistical detection is not used:
    a few class names are too little text for it. Raises a `UserError` that names `path`.
    """
    declared_encodings = [match[1].decode()] if (match := _XML_ENCODING.match(content)) else []
    for encoding in (json.detect_encoding(content), *declared_encodings):
        with contextlib.suppress(UnicodeError, LookupError):
            return DecodedText(content.decode(encoding))
    if not _NON_LATIN_RUN.search(content):
        with contextlib.suppress(UnicodeError):
            return DecodedText(content.decode("cp1252"), is_assumed_encoding=True)
    raise UserError(f"{path} is not UTF-8 text. Save it as UTF-8.")
