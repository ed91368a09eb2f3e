"""Hide the annotations whose optional content group (layer) is off. pdfium ignores their /OC entry."""

import io
from typing import Any
from weakref import WeakKeyDictionary

import pypdfium2 as pdfium
import pypdfium2.raw as pdfium_c

from docengine.errors import PageError

_readers: WeakKeyDictionary[pdfium.PdfDocument, Any] = WeakKeyDictionary()


def hide_annotations_in_hidden_layers(page: pdfium.PdfPage, page_index: int) -> None:
    """Set the Hidden flag of those annotations, in memory. Raises `PageError` if a layer is malformed."""
    for index in range(pdfium_c.FPDFPage_GetAnnotCount(page)):
        annotation = pdfium_c.FPDFPage_GetAnnot(page, index)
        try:
            if pdfium_c.FPDFAnnot_HasKey(annotation, b"OC") and not _is_annotation_on(
                page, page_index, index
            ):
                flags = pdfium_c.FPDFAnnot_GetFlags(annotation) | pdfium_c.FPDF_ANNOT_FLAG_HIDDEN
                pdfium_c.FPDFAnnot_SetFlags(annotation, flags)
        finally:
            pdfium_c.FPDFPage_CloseAnnot(annotation)


def _is_annotation_on(page: pdfium.PdfPage, page_index: int, annotation_index: int) -> bool:
    # pdfium has no API for these dictionaries. Few files need pypdf, so it is imported on demand.
    from pypdf import PdfReader

    try:
        if page.pdf not in _readers:
            buffer = io.BytesIO()  # pdfium's copy is repaired and decrypted
            page.pdf.save(buffer, flags=pdfium_c.FPDF_REMOVE_SECURITY)
            _readers[page.pdf] = PdfReader(buffer)
        reader = _readers[page.pdf]
        annotation = _get_entry(reader.pages[page_index], "/Annots")[annotation_index].get_object()
        configuration = _get_entry(reader.root_object, "/OCProperties", "/D")
        return _is_on(_get_entry(annotation, "/OC"), configuration)
    except Exception as error:  # pypdf raises many types for a malformed file
        raise PageError(f"unreadable layer (/OC) of annotation {annotation_index}: {error}") from error


def _is_on(content: Any, configuration: Any) -> bool:
    """Evaluate a group, a membership dictionary or a visibility expression (ISO 32000, section 8.11)."""
    if isinstance(content, list):
        operator, *operands = (item.get_object() for item in content)
        states = [_is_on(operand, configuration) for operand in operands]
        return {"/And": all(states), "/Or": any(states), "/Not": not any(states)}[operator]
    if _get_entry(content, "/Type") == "/OCMD":
        if isinstance(expression := _get_entry(content, "/VE"), list):
            return _is_on(expression, configuration)
        states = [_is_on(group, configuration) for group in _list_groups(content, "/OCGs")]
        results = {"/AllOn": all(states), "/AnyOff": not all(states), "/AllOff": not any(states)}
        return not states or results.get(_get_entry(content, "/P"), any(states))
    if not isinstance(content, dict):
        return True
    if _get_entry(content, "/Usage", "/View", "/ViewState") == "/OFF":
        return False
    for key, state in (("/OFF", False), ("/ON", True)):
        if any(group is content for group in _list_groups(configuration, key)):
            return state
    return _get_entry(configuration, "/BaseState") != "/OFF"


def _list_groups(dictionary: Any, key: str) -> list[Any]:
    entry = _get_entry(dictionary, key)
    groups = [item.get_object() for item in entry] if isinstance(entry, list) else [entry]
    return [group for group in groups if isinstance(group, dict)]


def _get_entry(value: Any, *keys: str) -> Any:
    """Return the resolved value at the path `keys` in nested dictionaries, or None."""
    for key in keys:
        value = value[key] if isinstance(value, dict) and key in value else None
    return value
