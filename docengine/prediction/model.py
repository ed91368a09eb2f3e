"""The public prediction API: `load_model` and `Model`."""

import os
import warnings
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, replace
from functools import lru_cache, partial
from importlib.metadata import version
from operator import itemgetter
from pathlib import Path
from typing import TYPE_CHECKING

from docengine.detectors.models.dense.onnx_detector import OnnxDetector, find_onnx_file
from docengine.detectors.words import build_word_regions
from docengine.documents.isolated_scan import scan_source
from docengine.errors import PageError, UserError
from docengine.execution.parallel import disable_isolation, map_pages
from docengine.files import compute_digest, compute_file_digest
from docengine.prediction.inputs import list_input_files
from docengine.prediction.manifest import (
    LOCAL_PRIOR_SUBDIRECTORY,
    STUDENT_SUBDIRECTORY,
    PredictorManifest,
    find_predictor_directory,
    read_configured_roles,
)
from docengine.prediction.memory_inputs import PageSource, get_source_paths
from docengine.prediction.page_predictor import (
    PageAnalysis,
    PagePredictor,
    fuse_page_predictions,
    load_priors,
)
from docengine.prediction.page_result import DEFAULT_CONTENT, PageResult, ResultBuilder, ResultContent
from docengine.prediction.results import PageLayout, Skipped
from docengine.prediction.student import load_torch_student
from docengine.progress import ProgressCallback, ignore_progress
from docengine.structures.page import Page
from docengine.structures.roles import Role, resolve_roles
from docengine.structures.source_file import SourceFile

if TYPE_CHECKING:
    from docengine.detectors.inference import Detector
    from docengine.prediction.journal import PredictionJournal

type _PageTask = tuple[Page, bool]
"""A page, and whether the journal has its result."""


def _warn_skipped(skipped: Skipped) -> None:
    warnings.warn(f"Skipped {skipped.name}: {skipped.reason}", stacklevel=1)


@dataclass(frozen=True)
class Model:
    """A trained layout model. Create it with `load_model`."""

    path: Path
    classes: tuple[str, ...]
    _predictor: PagePredictor
    _torch_student: "Detector | None"
    """A student without an ONNX file. It runs in this process, on the GPU if there is one."""
    _builder: ResultBuilder

    @property
    def roles(self) -> dict[str, Role]:
        """The role of each class, by name."""
        return dict(
            zip(self.classes, resolve_roles(self.classes, self._builder.configured_roles), strict=True)
        )

    def predict(
        self, *sources: PageSource, on_skip: Callable[[Skipped], None] = _warn_skipped
    ) -> Iterator[PageLayout]:
        """Yield the layout of every page of `sources`, in order. Raises `UserError`.

        A source is the path of a PDF, an image or a directory; a file's bytes or a binary file object; a PIL
        image; or a grey, RGB or RGBA array. Each unreadable file or page is passed to `on_skip`.
        """
        with ExitStack() as stack:
            files = list_input_files(get_source_paths(sources, stack), self.path)
            # Invalid arguments have raised by now. The generator owns the temporary files from here on.
            return _iter_layouts(self.predict_files(files, on_skip), stack.pop_all())

    def predict_page(self, path: PageSource, page_index: int = 0) -> PageLayout:
        """Return the layout of the page at the zero-based `page_index` of one source. Raises `UserError`.

        It runs in this process, without isolation from a page that hangs or crashes pdfium, and it is not
        thread-safe.
        """
        with ExitStack() as stack, disable_isolation():
            (path,) = get_source_paths([path], stack)
            if Path(path).expanduser().is_dir():
                raise UserError(f"{path} is a directory. Pass a PDF or an image to predict_page.")
            (file,) = list_input_files([path], self.path)
            page = _get_page(file, page_index)
            try:
                output = _run_page_task(
                    self._predictor, self._get_worker_builder(self._builder), (page, False)
                )
                assert output is not None
                return _warn_and_convert(self._complete_result(output, self._builder))
            except PageError as error:
                raise UserError(f"Cannot read {page.name}: {error}") from error

    def predict_files(
        self,
        files: Sequence[SourceFile],
        on_skip: Callable[[Skipped], None],
        progress: ProgressCallback = ignore_progress,
        content: ResultContent = DEFAULT_CONTENT,
        journal: "PredictionJournal | None" = None,
    ) -> Iterator[PageResult]:
        """Yield the result of every page of `files`, in order, and report `progress` after each page.

        Results in `journal` are reused, and new ones are saved there.
        """
        pending_progress: deque[float] = deque()
        builder = replace(self._builder, content=content)

        def iter_tasks() -> Iterator[_PageTask]:
            for file_index, (file, scan) in enumerate(map_pages(scan_source, files)):
                if isinstance(scan, str | PageError):
                    on_skip(Skipped(file.name, str(scan)))
                    continue
                for page_number, page in enumerate(scan, start=1):
                    pending_progress.append((file_index + page_number / len(scan)) / len(files))
                    yield page, journal is not None and journal.has_result(page)

        run_task = partial(_run_page_task, self._predictor, self._get_worker_builder(builder))
        for (page, _), output in map_pages(run_task, iter_tasks(), itemgetter(0)):
            try:
                if isinstance(output, PageError):
                    raise output
                if output is None:
                    assert journal is not None
                    result = journal.read_result(page)
                else:
                    result = self._complete_result(output, builder)
                    if journal:
                        journal.save_result(page, result)
            except PageError as error:
                on_skip(Skipped(page.name, str(error)))
            else:
                yield result
            progress(pending_progress.popleft())

    def compute_fingerprint(self, content: ResultContent) -> str:
        """Return a digest of everything but the page that determines a result of `predict_files`."""
        directory = find_predictor_directory(self.path)
        file_digests = [compute_file_digest(path) for path in sorted(directory.rglob("*")) if path.is_file()]
        options = vars(replace(self._builder, content=content))
        return compute_digest([version("docengine"), file_digests, options, bool(self._predictor.priors)])

    def _get_worker_builder(self, builder: ResultBuilder) -> ResultBuilder | None:
        return None if self._torch_student else builder

    def _complete_result(
        self, output: PageResult | tuple[Page, PageAnalysis], builder: ResultBuilder
    ) -> PageResult:
        """Run the PyTorch student on an analysis. Without that student, `output` is already the result."""
        if isinstance(output, PageResult):
            return output
        student, (page, analysis) = self._torch_student, output
        assert student is not None
        words = build_word_regions(analysis.content.lines if student.reads_words else [])
        detections = student.detect_regions(page, words=words.apply_transform(page.get_frame().to_page))
        prediction = fuse_page_predictions(self._predictor.fusion, page, analysis, detections)
        return builder.build_result(page, analysis, prediction)


def _run_page_task(
    predictor: PagePredictor, builder: ResultBuilder | None, task: _PageTask
) -> PageResult | tuple[Page, PageAnalysis] | None:
    """Return None for a page in the journal, and only the analysis if `builder` is None."""
    page, is_in_journal = task
    if is_in_journal:
        return None
    return builder.build_result(*predictor.predict_page(page)) if builder else predictor.analyze_page(page)


def _iter_layouts(results: Iterable[PageResult], resources: ExitStack) -> Iterator[PageLayout]:
    with resources:
        yield from map(_warn_and_convert, results)


def _warn_and_convert(result: PageResult) -> PageLayout:
    for message in result.warnings:
        warnings.warn(f"{result.page.name}: {message}", stacklevel=1)
    return result.to_layout()


def load_model(
    path: str | os.PathLike[str],
    *,
    vision_only: bool = False,
    min_score: float = 0.0,
    trust_config: bool = False,
) -> Model:
    """Load the model of a workspace or an exported model, without writing to `path`. Raises `UserError`.

    With `vision_only`, the model reads no text. `min_score` removes lower-scoring regions from the layout.
    `trust_config` allows a student that another user trained from a custom config, which can run any code.
    """
    model_path = Path(path).expanduser().absolute()
    directory = find_predictor_directory(model_path)
    student_directory = directory / STUDENT_SUBDIRECTORY
    manifest = PredictorManifest.load(directory)
    fusion = manifest.vision_only if vision_only else manifest.fused
    if fusion is None and student_directory.exists():
        raise UserError(
            f"--vision-only is unavailable because the student of {path} requires text input. "
            "Omit --vision-only, or train a student with a different student.config."
        )
    if fusion is None:
        raise UserError(
            f"--vision-only requires a student, and {path} has none. Omit --vision-only, "
            "or train a student: docengine run WS --set student.minutes= --set student.steps="
        )
    onnx_student = torch_student = None
    if vision_only or manifest.fuses_student:
        if onnx_path := find_onnx_file(student_directory):
            onnx_student = OnnxDetector.load(onnx_path)
        else:
            torch_student = load_torch_student(student_directory, trust_config)
    if (student := onnx_student or torch_student) and list(student.classes) != manifest.classes:
        raise UserError(
            f"The student in {directory} has the classes {list(student.classes)}, but the model has "
            f"{manifest.classes}. Export the model again."
        )
    priors = [] if vision_only else load_priors(directory / LOCAL_PRIOR_SUBDIRECTORY)
    predictor = PagePredictor(fusion, onnx_student, priors, manifest.ocr.lang)
    builder = ResultBuilder(tuple(manifest.classes), read_configured_roles(model_path, manifest), min_score)
    return Model(model_path, builder.classes, predictor, torch_student, builder)


def _get_page(file: SourceFile, page_index: int) -> Page:
    pages = _scan_pages(file)
    if not 0 <= page_index < len(pages):
        raise UserError(
            f"{file.path} has no page {page_index}. Pass a page_index from 0 to {len(pages) - 1}."
        )
    return pages[page_index]


@lru_cache(maxsize=1)
def _scan_pages(file: SourceFile) -> list[Page]:
    if isinstance(scan := scan_source(file), str):
        raise UserError(f"Cannot read {file.path}: {scan}")
    return scan
