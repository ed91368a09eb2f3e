"""Parse and write XML label files."""

import contextlib
import io
import math
import re
from collections.abc import Sequence
from pathlib import Path

import numpy as np
from lxml import etree

from docengine.errors import UserError

_INVALID_CHARACTERS = re.compile("[\x00-\x08\x0b\x0c\x0e-\x1f\ud800-\udfff\ufffe\uffff]")


def parse_xml(text: str, path: Path) -> etree._Element:
    """Return the root element, without loading DTDs or entities. `path` is for error messages."""
    parser = etree.XMLParser(
        encoding="utf-8",  # overrides the declaration, which `decode_text` has applied
        resolve_entities=False,
        no_network=True,
        load_dtd=False,
        remove_comments=True,
    )
    try:
        tree = etree.parse(io.BytesIO(text.lstrip().encode()), parser)
    except (etree.XMLSyntaxError, OSError) as error:
        raise UserError(f"{path} is not valid XML: {error}.") from error
    if (dtd := tree.docinfo.internalDTD) is not None and dtd.entities():
        raise UserError(f"{path} declares XML entities, which are not supported. Inline their values.")
    return tree.getroot()


def get_local_name(element: etree._Element) -> str:
    """Return the element's tag without its namespace."""
    return etree.QName(element).localname


def sanitize_xml_text(text: str) -> str:
    """Replace the characters that XML 1.0 forbids with U+FFFD."""
    return _INVALID_CHARACTERS.sub("\N{REPLACEMENT CHARACTER}", text)


def write_xml(path: Path, root: etree._Element, with_declaration: bool = True) -> None:
    """Write `root` as indented UTF-8, creating the parent directory if necessary."""
    path.parent.mkdir(parents=True, exist_ok=True)
    content = etree.tostring(root, encoding="UTF-8", xml_declaration=with_declaration, pretty_print=True)
    path.write_bytes(content)


def parse_numeric_attributes(element: etree._Element, names: Sequence[str], path: Path) -> list[float] | None:
    """Return the values of the attributes `names`, or None if any of them is absent or empty."""
    values = [element.get(name, "").strip() for name in names]
    return [parse_number(value, element, path) for value in values] if all(values) else None


def parse_points(text: str, element: etree._Element, path: Path) -> np.ndarray:
    """Parse `x,y x,y` or `x y x y` into (N, 2) points. `element` and `path` are for error messages."""
    numbers = [parse_number(token, element, path) for token in re.findall(r"[^\s,()]+", text)]
    if not numbers or len(numbers) % 2 or re.search(r"\d,\d+,\d+(,\d+)?\s", text):
        raise UserError(f"{path}, line {element.sourceline}: the points must be pairs of x and y.")
    return np.reshape(numbers, (-1, 2))


def parse_number(text: str, element: etree._Element, path: Path) -> float:
    """Parse a finite number. `element` and `path` are for error messages."""
    with contextlib.suppress(ValueError):
        if math.isfinite(number := float(text)):
            return number
    raise UserError(f"{path}, line {element.sourceline}: {text[:40]!r} is not a finite number, such as 12.5.")
