"""Step declarations: their validation when a pipeline is built, and their enforcement when a step runs."""

import pickle
import re
from dataclasses import replace
from pathlib import Path

import pytest

import stages
from docengine.config.section import UndeclaredAccessError
from docengine.config.settings import Settings
from docengine.storage.schemas import LLM_CALLS, METRICS, OCR_LINES, TableDefinition
from docengine.workspace.reader import WorkspaceReader
from stages.runtime.definitions import Stage, Step
from stages.runtime.graph import Pipeline, PipelineDefinitionError


def build_step(name, run=lambda context: None, **declarations):
    return Step(name, "running", run, "all", **declarations)


PRODUCERS = (
    build_step("ocr", tables=(OCR_LINES,)),
    build_step("teacher", output_directory="models/teacher"),
    build_step("teacher-infer"),
    build_step("llm", output_directory="models/llm"),
)


@pytest.mark.parametrize(
    ("declarations", "invalid_value"),
    [
        ({"depends_on": ("orc",)}, "orc"),
        ({"depends_on": ("later",)}, "later"),
        ({"depends_on": ("consumer",)}, "consumer"),
        ({"untracked_dependencies": ("orc",)}, "orc"),
        ({"settings": ("fuse.precison",)}, "fuse.precison"),
        ({"settings": ("fusion",)}, "fusion"),
        ({"untracked_settings": ("lang",)}, "lang"),
        ({"index_inputs": ("label",)}, "label"),
        ({"scope": "page"}, "page"),
        ({"name": "ocr"}, "ocr"),
        ({"tables": (TableDefinition("unregistered", "a row", []),)}, "unregistered"),
        ({"output_directory": "models/teacher"}, "models/teacher"),
        ({"output_directory": "models/new", "scope": "shard"}, "models/new"),
    ],
)
def test_invalid_declaration_is_rejected_when_the_pipeline_is_built(declarations, invalid_value):
    step = replace(build_step("consumer"), **declarations)
    with pytest.raises(PipelineDefinitionError) as error:
        Pipeline([Stage("first", PRODUCERS), Stage("second", (step, build_step("later")))])
    assert repr(step.name) in str(error.value) and repr(invalid_value) in str(error.value)


def test_duplicate_stage_name_is_rejected():
    with pytest.raises(PipelineDefinitionError, match="'first'"):
        Pipeline([Stage("first", PRODUCERS[:1]), Stage("first", PRODUCERS[1:])])


def test_required_stages_follow_tracked_dependencies_only():
    ocr, teacher = Stage("ocr", PRODUCERS[:1]), Stage("teacher", PRODUCERS[1:2])
    inference = Stage(
        "infer", (build_step("infer", depends_on=("teacher",), untracked_dependencies=("ocr",)),)
    )
    scoring = Stage("score", (build_step("score", depends_on=("infer",)),))
    pipeline = Pipeline([ocr, teacher, inference, scoring])
    assert pipeline.get_required_stages(scoring) == [teacher, inference, scoring]


@pytest.mark.parametrize(
    ("access", "resource", "declarations"),
    [
        (lambda context: context.read_words([]), "ocr_lines", {"depends_on": ("ocr",)}),
        (lambda context: context.read_words([]), "ocr_lines", {"untracked_dependencies": ("ocr",)}),
        (
            lambda context: WorkspaceReader(context.workspace).read_words([]),
            "ocr_lines",
            {"depends_on": ("ocr",)},
        ),
        (lambda context: context.read_regions("labels", []), "labels", {"index_inputs": ("labels",)}),
        (lambda context: context.has_source("teacher"), "teacher-infer", {"depends_on": ("teacher-infer",)}),
        (
            lambda context: context.workspace.get_output_path("models/teacher/final"),
            "models/teacher",
            {"depends_on": ("teacher",)},
        ),
        (lambda context: context.query_log, "models/llm", {"depends_on": ("llm",)}),
        (lambda context: context.settings.fuse.precision, "fuse.precision", {"settings": ("fuse",)}),
        (
            lambda context: context.workspace.settings.executor,
            "executor",
            {"untracked_settings": ("executor",)},
        ),
        (lambda context: context.settings.llm.is_enabled, "llm.model", {"settings": ("llm",)}),
        (lambda context: context.settings.ocr.model_dump(), "ocr.lang", {"settings": ("ocr.lang",)}),
        (lambda context: context.write_rows(METRICS, []), "metrics", {"tables": (METRICS,)}),
    ],
)
def test_access_is_an_error_until_it_is_declared(project, access, resource, declarations):
    with pytest.raises(UndeclaredAccessError, match=re.escape(resource)):
        project.run_steps(*PRODUCERS, build_step("consumer", access))
    assert not project.workspace.ledger.get_records("consumer")
    assert project.run_steps(*PRODUCERS, build_step("consumer", access, **declarations))


def test_only_log_tables_can_be_read_without_naming_a_step(project):
    assert project.run_steps(
        build_step("log", lambda context: context.workspace.tables.read_all_rows(LLM_CALLS))
    )
    with pytest.raises(UndeclaredAccessError, match="metrics"):
        project.run_steps(
            build_step("table", lambda context: context.workspace.tables.read_all_rows(METRICS))
        )


def test_restricted_settings_survive_pickling_and_leave_the_original_unchanged():
    settings = Settings()
    restricted = pickle.loads(pickle.dumps(settings.restrict_to({"fuse.method", "ocr"})))
    assert (restricted.fuse.method, restricted.ocr) == (settings.fuse.method, settings.ocr)
    with pytest.raises(UndeclaredAccessError, match=r"fuse\.precision"):
        getattr(restricted.fuse, "precision", None)
    assert settings.to_flat_dict() == Settings().to_flat_dict()


def test_stage_modules_do_not_bypass_get_output_path():
    """A path that is joined to `workspace.root` is not checked against the step's declarations."""
    root = Path(stages.__file__).parent
    paths = [path for path in root.rglob("*.py") if path.parent.name not in ("runtime", "operations")]
    assert paths
    assert [path.name for path in paths if re.search(r"\.root\s*(/|\.joinpath)", path.read_text())] == []
