"""The planner, on stub steps and an index without page files."""

import os
from dataclasses import replace

import pytest

from docengine.storage.schemas import PAGE_ANGLES
from stages.runtime.definitions import Step
from stages.runtime.planner import Staleness

CURRENT = Staleness.UP_TO_DATE, ()
NOT_RUN = Staleness.NOT_RUN, ()


def build_step(name="step", scope="shard", run=lambda context: None, **declarations):
    return Step(name, "running", run, scope, **declarations)


def build_model_step(content):
    def write_model(context):
        (context.output_directory / "weights.txt").write_text(content)

    return build_step("model", "labelled", write_model, output_directory="models/stub")


def get_states(project, step):
    return [(task.staleness, task.causes) for task in project.plan_tasks(step)]


def build_changed_state(*keys):
    return Staleness.INPUTS_CHANGED, keys


@pytest.mark.parametrize(("scope", "shards"), [("shard", [0, 1]), ("labelled", [None]), ("all", [None])])
def test_tasks_are_pending_until_they_have_run(project, scope, shards):
    step = build_step(scope=scope)
    assert [(task.shard, task.staleness, task.is_pending) for task in project.plan_tasks(step)] == [
        (shard, Staleness.NOT_RUN, True) for shard in shards
    ]
    assert project.run_steps(step)
    assert get_states(project, step) == [CURRENT] * len(shards)
    assert not project.run_steps(step)


def test_disabled_step_has_no_tasks(project):
    assert project.plan_tasks(build_step(is_enabled=lambda settings, index: False)) == []


def test_ledger_keys_are_the_stored_ones(project):
    step = build_step(
        settings=("ocr",), index_inputs=("classes", "test labels"), depends_on=("model",), scope="all"
    )
    (task,) = project.plan_tasks(step)
    assert set(task.inputs) == {
        "ocr.lang",
        "docengine",
        "the classes",
        "the test labels",
        "the pages",
        "the output of model",
    }


@pytest.mark.parametrize("declared_key", ["fuse", "fuse.precision"])
def test_only_a_tracked_setting_makes_a_task_stale(project, declared_key):
    step = build_step(scope="all", settings=(declared_key,), untracked_settings=("llm.timeout",))
    project.run_steps(step)
    project.change_settings("ocr.lang=deu", "llm.timeout=5")
    assert get_states(project, step) == [CURRENT]
    project.change_settings("fuse.precision=0.5")
    assert get_states(project, step) == [build_changed_state("fuse.precision")]


def test_setting_absent_from_the_record_is_compared_with_its_default(project):
    project.run_steps(step := build_step(scope="all"))
    upgraded_step = replace(step, settings=("fuse.precision",))
    assert get_states(project, upgraded_step) == [CURRENT]
    project.change_settings("fuse.precision=0.5")
    assert get_states(project, upgraded_step) == [build_changed_state("fuse.precision")]


def test_version_and_external_inputs_are_tracked(project):
    project.run_steps(step := build_step(scope="all", external_inputs=lambda workspace: {"file": 1}))
    assert get_states(project, replace(step, version=2)) == [build_changed_state("docengine")]
    step = replace(step, external_inputs=lambda workspace: {"file": 2})
    assert get_states(project, step) == [build_changed_state("file")]


@pytest.mark.parametrize(
    ("changes", "changed_keys"),
    [
        ({"labels_digest": "new"}, ["the labels"]),
        ({"test_digest": "new"}, ["the test labels"]),
        ({"classes": {"text": "body text"}}, ["the descriptions"]),
        ({"classes": {"title": ""}}, ["the classes", "the descriptions"]),
    ],
)
def test_index_inputs_are_tracked_separately(project, changes, changed_keys):
    step = build_step(
        scope="all", index_inputs=("classes", "descriptions", "labels", "test labels", "splits")
    )
    project.run_steps(step)
    project.update_index(**changes)
    assert get_states(project, step) == [build_changed_state(*changed_keys)]


@pytest.mark.parametrize(
    ("scope", "expected"),
    [
        ("shard", [CURRENT, CURRENT, NOT_RUN]),
        ("labelled", [CURRENT]),
        ("all", [build_changed_state("the pages")]),
    ],
)
def test_added_unlabelled_shard_affects_only_tasks_that_read_it(project, scope, expected):
    project.run_steps(step := build_step(scope=scope))
    project.add_shard("unlabelled")
    assert get_states(project, step) == expected


def test_dependent_is_stale_only_if_the_output_of_its_dependency_differs(project):
    step = build_step(depends_on=("model",))
    untracked_step = build_step("untracked", untracked_dependencies=("model",))
    project.run_steps(build_model_step("first"), step, untracked_step)
    assert project.run_steps(replace(build_model_step("first"), version=2))
    assert get_states(project, step) == [CURRENT] * 2
    project.run_steps(replace(build_model_step("second"), version=3))
    assert get_states(project, step) == [build_changed_state("the output of model")] * 2
    assert get_states(project, untracked_step) == [CURRENT] * 2


def test_shard_depends_only_on_its_own_shard_digest(project):
    def build_producer(version, shard_digests):
        def write_output(context):
            (context.output_directory / "output.txt").write_text(str(shard_digests))
            context.shard_digests = shard_digests

        return build_step("producer", "all", write_output, output_directory="output", version=version)

    step = build_step(depends_on=("producer",))
    project.run_steps(build_producer(1, {0: "a", 1: "b"}), step)
    project.run_steps(build_producer(2, {0: "a", 1: "c"}))
    assert get_states(project, step) == [CURRENT, build_changed_state("the output of producer")]


def test_added_or_removed_page_angles_make_only_their_shard_stale(project):
    def write_angles(context):
        if not context.workspace.ledger.get_records("upright"):  # the first shard only
            context.write_rows(PAGE_ANGLES, [{"page_id": "id0", "turn": 90, "skew": 0.0}])

    upright_step, step = build_step("upright", tables=(PAGE_ANGLES,)), build_step()
    expected = [build_changed_state("the pages' angles"), CURRENT]
    project.run_steps(upright_step, step)
    project.run_steps(replace(upright_step, run=write_angles, version=2))
    assert get_states(project, step) == expected
    project.run_steps(step)
    project.run_steps(replace(upright_step, version=3))
    assert get_states(project, step) == expected


@pytest.mark.parametrize(
    "corrupt",
    [lambda path: path.unlink(), lambda path: path.write_text(""), lambda path: path.write_text("CONTENT")],
)
def test_missing_truncated_or_changed_output_is_reported_and_rewritten(project, corrupt):
    project.run_steps(step := build_model_step("content"))
    corrupt(path := project.workspace.root / "models/stub/weights.txt")
    assert get_states(project, step) == [(Staleness.OUTPUT_CORRUPT, ("models/stub/weights.txt",))]
    project.run_steps(step)
    (message,) = project.messages
    assert message.is_warning and "models/stub/weights.txt" in message.text
    assert path.read_text() == "content"


def test_output_with_a_new_modification_time_is_verified_once(project):
    project.run_steps(step := build_model_step("content"))
    os.utime(project.workspace.root / "models/stub/weights.txt", ns=(0, 5))
    assert get_states(project, step) == [CURRENT]
    project.run_steps(step)
    (task,) = project.plan_tasks(step)
    assert [checksum.modified_ns for checksum in task.record.file_checksums.values()] == [5]


@pytest.mark.parametrize(
    ("name", "expected"), [("step", Staleness.NEEDS_RETRY), ("ingest", Staleness.UP_TO_DATE)]
)
def test_retry_is_planned_except_for_ingest_without_a_recovered_file(project, name, expected):
    step = build_step(name, "all", lambda context: setattr(context, "needs_retry", True))
    project.run_steps(step)
    (task,) = project.plan_tasks(step)
    assert (task.staleness, task.is_pending) == (expected, expected is Staleness.NEEDS_RETRY)
