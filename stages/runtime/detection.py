"""Helpers for the steps that train or run a detector."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING

from docengine.config.detector_file import (
    ConfigExecutionError,
    compute_config_digest,
    compute_released_config_digest,
    config_reads_words,
    find_load_from,
)
from docengine.config.presets import HUGGING_FACE_PREFIX, parse_hugging_face_source, resolve_config_path
from docengine.config.settings import DetectorSettings
from docengine.detectors.device import select_device
from docengine.errors import InaccessiblePageError, UserError
from docengine.execution.parallel import map_pages
from docengine.files import compute_digest, load_cached
from docengine.geometry.regions import Regions
from docengine.structures.page import Page
from docengine.training.schedule import TrainingSchedule
from docengine.workspace.workspace import Workspace
from stages.runtime.context import StepContext
from stages.runtime.definitions import MigratedInput, get_file_state

if TYPE_CHECKING:
    from docengine.detectors.inference import Detector


def resolve_detector_config(workspace: Workspace, settings: DetectorSettings) -> str:
    """Return `settings.config` as a preset name, an absolute path, or `hf:` plus a name or absolute path."""
    if (source := parse_hugging_face_source(settings.config)) is not None:
        directory = workspace.resolve_path(source)
        if not directory.is_dir():
            return settings.config
        _require_outside_models(workspace, directory)
        return HUGGING_FACE_PREFIX + str(directory)
    path = workspace.resolve_path(settings.config)
    return str(path) if path.is_file() else settings.config


def resolve_checkpoint(workspace: Workspace, settings: DetectorSettings) -> Path | None:
    """Return the absolute path of `settings.checkpoint`, else of the config's `load_from` if it is a file."""
    if settings.checkpoint is not None:
        path = workspace.resolve_path(settings.checkpoint)
    elif isinstance(load_from := find_load_from(resolve_detector_config(workspace, settings)), Path):
        path = load_from
    else:
        return None
    _require_outside_models(workspace, path)
    return path


def get_detector_inputs(role: str) -> Callable[[Workspace], dict[str, object]]:
    """Return the `Step.external_inputs` function for the settings section `role`."""

    def collect_inputs(workspace: Workspace) -> dict[str, object]:
        settings = getattr(workspace.settings, role)
        config = resolve_detector_config(workspace, settings)
        # The keys are stored in the ledger. Changing one would retrain the models of existing workspaces.
        inputs: dict[str, object] = {}
        if encoder := getattr(settings, "text_encoder", None):
            inputs[f"the folder of {role}.text_encoder"] = get_file_state(workspace.resolve_path(encoder))
        # An input that is omitted, because the config may not be executed, counts as unchanged.
        with suppress(ConfigExecutionError):
            checkpoint = resolve_checkpoint(workspace, settings)
            inputs[f"the file of {role}.checkpoint"] = get_file_state(checkpoint)
            if checkpoint and checkpoint.is_file() and checkpoint.suffix != ".safetensors":
                inputs[f"the class matching of {role}.checkpoint"] = "by name"  # 0.2.0 could permute them
            if config_reads_words(config, settings.options):
                inputs["the text"] = workspace.settings.ocr.lang
            inputs[f"the file of {role}.config"] = _get_config_state(config)
        return inputs

    return collect_inputs


def read_detector_words(
    context: StepContext, settings: DetectorSettings, pages: Sequence[Page]
) -> dict[Page, Regions]:
    """Return the words of `pages` in the table frame if the detector has text input, otherwise `{}`.

    Only a teacher with text input depends on `ocr`, so that dependency is checked here and not tracked.
    """
    if not config_reads_words(resolve_detector_config(context.workspace, settings), settings.options):
        return {}
    records = context.workspace.ledger.get_records("ocr").values()
    language_digests = [record.inputs.get("ocr.lang") for record in records]
    if language_digests != [compute_digest(context.settings.ocr.lang)] * len(context.index.shards):
        raise UserError(
            f"The detector '{settings.config}' requires text input, and the ocr stage is not up to date. "
            f"First run: docengine run {context.workspace.root} --until ocr"
        )
    return context.read_words(pages)


def require_accessible_pages(labelled_pages: Sequence[Page]) -> None:
    """Raise `UserError` if the file of a labelled page is inaccessible.

    Training is not repeated when the file becomes accessible again, so its labels would never be used.
    """
    for page, error in map_pages(_open_page_file, {page.path: page for page in labelled_pages}.values()):
        if isinstance(error, InaccessiblePageError):
            raise UserError(f"Training requires the labelled page {page.name}, but {error}.")


def report_training(context: StepContext, schedules: Sequence[TrainingSchedule], page_summary: str) -> None:
    """Log the loaded weights and the step count, and record the unreadable pages as rejects.

    `schedules[0]` must be a run that started from the user's weights, if there are any.
    """
    if message := schedules[0].describe_initial_weights():
        context.log_message(message)
    if assumed_classes := schedules[0].assumed_classes:
        context.log_message(
            "The checkpoint records no class names, so its classes are assumed to be, in order: "
            f"{', '.join(assumed_classes)}. Otherwise set class_map by index: {{0 = 'NAME', 1 = 'NAME'}}.",
            is_warning=True,
        )
    for page_name, reason in schedules[-1].unreadable_pages.items():
        context.record_reject(page_name, reason)
    if step_count := sum(schedule.steps_done for schedule in schedules):
        context.log_message(f"Trained for {step_count} steps, on {page_summary} pages.")
    else:
        context.log_message("Used the checkpoint without training.")


def select_step_device(context: StepContext) -> None:
    """Apply the setting `device` to this process, and log a warning if it falls back to the CPU."""
    select_device(context.settings.device, lambda text: context.log_message(text, is_warning=True))


def load_detector(directory: Path) -> "Detector":
    """Load the detector in `directory`, through a per-process cache."""
    from docengine.detectors.inference import Detector

    return load_cached(Detector.load, directory)


def _require_outside_models(workspace: Workspace, checkpoint_path: Path) -> None:
    models_directory = workspace.root / "models"
    if checkpoint_path.resolve().is_relative_to(models_directory):
        raise UserError(
            f"The checkpoint {checkpoint_path} is inside {models_directory}, whose contents a run replaces. "
            "Use a copy outside that directory."
        )


def _get_config_state(config: str) -> object:
    """Fingerprint `config`. A Hub model has no state, so staleness never depends on a network or cache."""
    if (source := parse_hugging_face_source(config)) is None:
        path = resolve_config_path(config)
        return MigratedInput(compute_config_digest(path), lambda: compute_released_config_digest(path))
    return get_file_state(Path(source)) if Path(source).is_absolute() else None


def _open_page_file(page: Page) -> None:
    from docengine.documents import pdf
    from docengine.documents.file_access import get_verified_snapshot

    snapshot = get_verified_snapshot(page)
    if page.is_pdf:
        pdf.read_pdf_page_sizes(snapshot)
