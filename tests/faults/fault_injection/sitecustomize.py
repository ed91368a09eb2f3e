"""When on PYTHONPATH, make Tesseract crash and pdfium fail on certain page widths, and log each fault."""

import ctypes
import os
import traceback

import pypdfium2
import tesserocr

_original_get_page_size = pypdfium2.PdfDocument.get_page_size
_original_get_page = pypdfium2.PdfDocument.get_page


def _inject_fault(fault_name):
    with open(os.environ["FAULT_LOG"], "a") as log:  # noqa: PTH123
        log.write(f"{fault_name}\n")
    ctypes.PyDLL(None).sleep(600) if fault_name == "hang" else ctypes.string_at(0)


def get_page_size(document, index):
    if _original_get_page_size(document, index)[0] == 301:
        _inject_fault("listing")
    return _original_get_page_size(document, index)


def get_page(document, index):
    width = _original_get_page_size(document, index)[0]
    if width == 302:
        _inject_fault("hang")
    # Only when a detector's input is rendered, by `PageInput._render_view`.
    if width == 303 and any(frame.name == "_render_view" for frame in traceback.extract_stack()):
        _inject_fault("view")
    return _original_get_page(document, index)


class CrashingTesseractApi(tesserocr.PyTessBaseAPI):
    def SetImageBytes(self, pixels, width, height, *layout):
        _inject_fault("tesseract")


pypdfium2.PdfDocument.get_page_size, pypdfium2.PdfDocument.get_page = get_page_size, get_page
tesserocr.PyTessBaseAPI = CrashingTesseractApi
