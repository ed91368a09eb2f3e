"""The student in a predictor directory: conversion to ONNX, and loading in PyTorch if it has no ONNX file."""

import json
import tempfile
from collections.abc import Iterable, Sequence
from contextlib import suppress
from pathlib import Path
from random import Random
from typing import TYPE_CHECKING

from docengine.detectors.views import PageInput, PageView
from docengine.errors import PageError, UserError
from docengine.prediction.config_validation import is_config_trusted, require_trusted_config
from docengine.structures.page import Page

if TYPE_CHECKING:
    from docengine.detectors.inference import Detector

_MAX_VALIDATION_PAGE_COUNT = 24


def is_dense_model(student_directory: Path) -> bool:
    """Return whether the student is of the only type that supports ONNX. Does not import torch."""
    with suppress(OSError, ValueError, KeyError, TypeError):  # loading the model reports a corrupt file
        config = json.loads((student_directory / "model.json").read_bytes())["config"]
        return config["model"]["type"] == "DenseLayoutDetector" and not config.get("head_classes")
    return False


def require_dense_student(student_directory: Path) -> None:
    """Raise `UserError` unless `student_directory` contains a student of a type that supports ONNX."""
    if not student_directory.exists():
        raise UserError("The model has no student: student.minutes or student.steps was 0.")
    if not is_dense_model(student_directory):
        raise UserError(
            "Only the preset 'dense', trained on your classes, supports ONNX: other detectors decode their "
            "output with MMDetection, which requires PyTorch."
        )


def add_onnx_files(student_directory: Path, pages: Sequence[Page]) -> None:
    """Write the student's ONNX files, validated on `pages`, or raise `UserError` with the reason.

    `pages` must be representative of the training data. If none is readable, synthetic pages are used, and
    only the fp32 file is written, because they cannot validate an int8 model.
    """
    require_dense_student(student_directory)
    if not is_config_trusted(student_directory):
        raise UserError("The student has an untrusted config, and building a config can run arbitrary code.")
    from docengine.detectors.checkpoint import read_detector_config
    from docengine.detectors.models.dense.export import write_onnx

    config = read_detector_config(student_directory)
    stride = 1 + (len(pages) - 1) // _MAX_VALIDATION_PAGE_COUNT
    page_views = _render_views(config.page_input, pages[::stride] if pages else [])
    views = page_views or _render_synthetic_views(config.page_input, student_directory)
    write_onnx(student_directory, config, views, with_int8=bool(page_views))


def load_torch_student(student_directory: Path, trust_config: bool) -> "Detector":
    """Load the student in PyTorch. An untrusted config raises `UserError` unless `trust_config` is set."""
    from docengine.detectors.inference import Detector

    if not trust_config:
        require_trusted_config(student_directory)
    return Detector.load(student_directory)


def _render_views(page_input: PageInput, pages: Iterable[Page]) -> dict[Page, PageView]:
    views = {}
    for page in pages:
        with suppress(PageError):
            views[page] = page_input.render_view(page)
    return views


def _render_synthetic_views(page_input: PageInput, parent_directory: Path) -> dict[Page, PageView]:
    from reportlab.lib.pagesizes import A4

    from docengine.documents.loader import scan_file
    from docengine.synthesis.sample_documents import write_document

    with tempfile.TemporaryDirectory(prefix=".", dir=parent_directory) as temporary_directory:
        write_document(Path(temporary_directory), "sample", "digital", A4, page_count=4, rng=Random(0))
        return _render_views(page_input, scan_file(Path(temporary_directory, "sample.pdf"), "sample.pdf"))
