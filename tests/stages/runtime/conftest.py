from contextlib import nullcontext

import pytest

from docengine.config.settings_file import render_settings_template
from docengine.files import write_text
from docengine.progress import ignore_progress
from docengine.structures.page import Page
from docengine.workspace.editing import change_settings
from docengine.workspace.index import INDEX_DIRECTORY, INDEX_FILE, WorkspaceIndex
from docengine.workspace.workspace import Workspace
from stages.runtime.definitions import Stage
from stages.runtime.graph import Pipeline
from stages.runtime.planner import Planner
from stages.runtime.runner import PipelineRunner


class StubProject:
    """A workspace that has an index and no page files. It runs and plans steps, and is their `Reporter`."""

    def __init__(self, root):
        self.workspace = Workspace.save(root, render_settings_template())
        self.index = WorkspaceIndex(classes={"text": ""}, scored_classes=["text"], labels_digest="initial")
        self.messages = []
        self.add_shard("labelled")
        self.add_shard("unlabelled")

    def add_shard(self, split):
        shard = len(self.index.shards)
        self.index.add_shard(
            [Page(f"id{shard}", "a.png", "a", 10, 10, "a.png", 0, False, split, shard=shard)]
        )
        self.update_index()

    def update_index(self, **changes):
        self.index = self.index.model_copy(update=changes)
        write_text(self.workspace.root / INDEX_DIRECTORY / INDEX_FILE, self.index.model_dump_json())

    def change_settings(self, *assignments):
        self.workspace = change_settings(self.workspace.root, assignments)

    def run_steps(self, *steps):
        pipeline = Pipeline([Stage("stub", steps)])
        return PipelineRunner(pipeline, self.workspace, self).run_stages(pipeline.stages)

    def plan_tasks(self, step):
        return Planner(self.workspace).plan_tasks(step)

    def track_progress(self, stage, description):
        return nullcontext(ignore_progress)

    def log_message(self, stage, message):
        self.messages.append(message)

    def report_completion(self, stage, seconds, reject_count):
        pass


@pytest.fixture
def project(tmp_path):
    """A workspace with a labelled shard 0 and an unlabelled shard 1."""
    return StubProject(tmp_path / "workspace")
