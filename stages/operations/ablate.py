"""ablate: train a student per row of the paper's ablation table, with equal initial weights and budget."""

import contextlib
from collections.abc import Sequence
from dataclasses import replace
from functools import partial

from docengine.config.settings import StudentSettings
from docengine.config.settings_file import apply_setting_changes, parse_settings, read_settings_text
from docengine.errors import PageError, UserError
from docengine.evaluation.folds import Folds
from docengine.files import compute_digest
from docengine.geometry.regions import Regions
from docengine.storage.schemas import METRICS
from docengine.workspace.editing import resolve_assignments
from docengine.workspace.workspace import Workspace
from stages import train_teacher
from stages.pipeline import run_pipeline, run_stage
from stages.runtime.context import StepContext
from stages.runtime.definitions import Stage, Step, get_missing_supervision
from stages.runtime.detection import get_detector_inputs, load_detector
from stages.runtime.planner import Planner
from stages.runtime.runner import Reporter
from stages.train_student.stage import TRAINING_STEP, train_student_detector

ABLATION_SOURCE_PREFIX = "ablation: "
"""The prefix of `metrics.source` for an ablation variant."""
_ABLATION_DIRECTORY = "models/ablation"
_FUSION_OVERRIDES = {"labels": "fused", "consistency_weight": 0.0, "curriculum": False, "relabel_every": 0}
_PAPER_VARIANTS: dict[str, dict[str, object]] = {
    "supervised": _FUSION_OVERRIDES | {"pseudo_weight": 0.0},
    "+ teacher": _FUSION_OVERRIDES | {"labels": "teacher"},
    "+ prior": _FUSION_OVERRIDES | {"labels": "prior"},
    "+ fusion": _FUSION_OVERRIDES,
    "+ consistency": _FUSION_OVERRIDES | {"consistency_weight": 0.2},
}
_BUDGET_KEYS = ("student.minutes", "student.steps")


def run_ablation(
    workspace: Workspace,
    reporter: Reporter,
    trials: Sequence[str],
    minutes: float | None,
    steps: int | None,
) -> list[str]:
    """Train and score the paper's variants and one variant per trial, and return the names of all variants.

    A trial is one or more KEY=VALUE assignments separated by `;`. The trials of earlier calls are kept if
    their budget and inputs are unchanged, and are removed otherwise.
    """
    if minutes and steps:
        raise UserError("--minutes and --steps are mutually exclusive. Pass one of them.")
    budget = {"minutes": minutes, "steps": steps} if minutes or steps else {}
    base_settings = workspace.settings.student.model_copy(update=budget)
    if not base_settings.is_trained:
        raise UserError("The student's training budget is 0. Pass --minutes or --steps.")

    def build_trial_step(trial: str) -> Step:
        return _build_variant_step(trial, _parse_trial(workspace, trial).model_copy(update=budget))

    trial_steps = {trial: build_trial_step(trial) for trial in trials}
    run_pipeline(workspace, reporter, until="fuse")
    planner = Planner(workspace)
    variants = {
        name: _build_variant_step(name, base_settings.model_copy(update=overrides))
        for name, overrides in _PAPER_VARIANTS.items()
    }
    if not planner.index.has_labels:
        del variants["supervised"]
    if not train_teacher.has_teacher(workspace.settings, planner.index):
        del variants["+ teacher"]
    previous_names = _list_scored_variants(workspace)
    for name in previous_names:
        with contextlib.suppress(UserError):  # a variant from the paper, or a trial whose files are missing
            step = build_trial_step(name)
            if not any(task.is_pending for task in planner.plan_tasks(step)):
                variants[name] = step
    variants |= trial_steps
    obsolete_steps = [
        replace(_build_variant_step(name, base_settings), is_enabled=lambda *_: False)
        for name in previous_names
        if name not in variants
    ]
    stage = Stage("ablate", (*obsolete_steps, *variants.values()), get_missing_supervision)
    run_stage(workspace, stage, reporter)
    return list(variants)


def _list_scored_variants(workspace: Workspace) -> list[str]:
    sources = {row["source"] for row in workspace.tables.read_all_rows(METRICS)}
    return sorted(
        source.removeprefix(ABLATION_SOURCE_PREFIX)
        for source in sources
        if source.startswith(ABLATION_SOURCE_PREFIX)
    )


def _parse_trial(workspace: Workspace, trial: str) -> StudentSettings:
    """Return the workspace's student settings with the assignments in `trial` applied."""
    assignments = trial.strip("; ").split(";")
    if not all("=" in assignment for assignment in assignments):
        raise UserError(f"Invalid --try {trial!r}: expected KEY=VALUE, as in --try student.curriculum=true")
    changes = resolve_assignments(workspace.root, assignments)
    if invalid_keys := [key for key in changes if not key.startswith("student.") or key in _BUDGET_KEYS]:
        raise UserError(
            f"Invalid key {invalid_keys[0]} in --try: expected a student setting other than "
            f"{' and '.join(_BUDGET_KEYS)}."
        )
    return parse_settings(apply_setting_changes(read_settings_text(workspace.root), changes)).student


def _build_variant_step(name: str, settings: StudentSettings) -> Step:
    def collect_inputs(workspace: Workspace) -> dict[str, object]:
        variant = replace(workspace, settings=workspace.settings.model_copy(update={"student": settings}))
        # "its settings" is a key in the ledger.
        return get_detector_inputs("student")(variant) | {"its settings": settings.model_dump()}

    key = f"row{compute_digest(name)[:8]}"
    return replace(
        TRAINING_STEP,
        name=f"ablate-{key}",
        description=f"training '{name}'",
        run=partial(_train_and_score_variant, name, settings),
        index_inputs=(*TRAINING_STEP.index_inputs, "test labels"),
        settings=(),
        external_inputs=collect_inputs,
        tables=(METRICS,),
        output_directory=f"{_ABLATION_DIRECTORY}/{key}",
        is_enabled=lambda settings, index: True,
    )


def _train_and_score_variant(name: str, settings: StudentSettings, context: StepContext) -> None:
    """Write the variant's AP on the test pages, or without any, on the teacher's first held-out fold."""
    from docengine.evaluation.summary import compute_ap_metrics

    pages = [page for page in context.iter_split_pages("test") if page.has_labels]
    if pages:
        split = "test"
        train_student_detector(context, settings)
    else:
        labelled_pages = context.read_labelled_pages()
        folds = Folds.from_pages(labelled_pages, train_teacher.TEACHER_FOLD_COUNT)
        if not folds.names:
            raise UserError(
                "There are no test labels, and too few labelled pages to hold out. "
                "Add test labels: docengine add WS --test FILE"
            )
        split, teacher_name = "held-out", folds.names[0]
        pages = [page for page in labelled_pages if folds.get_model_name(page) == teacher_name]
        train_student_detector(context, settings, teacher_name, held_out_pages=pages)
    detector = load_detector(context.output_directory)
    words = context.read_words(pages if detector.reads_words else [])
    predictions = []
    for page in pages:
        try:
            predictions.append(detector.detect_regions(page, words=words.get(page)))
        except PageError as error:  # the same policy as in evaluate
            context.log_message(
                f"Cannot read {page.name}, so its regions are false negatives for '{name}': {error}",
                is_warning=True,
            )
            predictions.append(Regions.empty())
    ground_truth = list(context.read_regions("labels", pages).values())
    source = ABLATION_SOURCE_PREFIX + name
    metrics = compute_ap_metrics(source, ground_truth, predictions, context.index.scored_classes)
    context.write_rows(METRICS, [metric._replace(split=split)._asdict() for metric in metrics])
