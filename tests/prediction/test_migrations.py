"""The migration of a model that release 0.1.0 exported."""

import shutil
import stat
from pathlib import Path

import pytest

import docengine
from docengine.prediction.export import export_model
from docengine.prediction.migrations import apply_migrations, list_pending_migrations

RELEASES_DIRECTORY = Path(__file__).parents[1] / "workspace" / "released"
WRITE_BITS = stat.S_IWUSR | stat.S_IWGRP | stat.S_IWOTH


def unpack_model(version, directory):
    shutil.unpack_archive(RELEASES_DIRECTORY / f"{version}.tar.xz", directory / version, filter="data")
    return directory / version / "model"


def list_tree(directory):
    return [directory, *directory.rglob("*")]


def snapshot_tree(directory):
    """Return every mode, modification time and content. Permissions alone do not stop writes by root."""
    return {
        path: (path.stat().st_mode, path.stat().st_mtime_ns, path.is_file() and path.read_bytes())
        for path in list_tree(directory)
    }


@pytest.fixture
def read_only_model(tmp_path):
    model = unpack_model("0.1.0", tmp_path)
    for path in list_tree(model):
        path.chmod(path.stat().st_mode & ~WRITE_BITS)
    yield model
    for path in list_tree(model):
        path.chmod(path.stat().st_mode | stat.S_IWUSR)


@pytest.mark.parametrize(("version", "expected_names"), [("0.1.0", ["add_onnx_student"]), ("0.2.0", [])])
def test_pending_migrations_of_each_release(tmp_path, version, expected_names):
    migrations = list_pending_migrations(unpack_model(version, tmp_path))
    assert [migration.name for migration in migrations] == expected_names


@pytest.mark.slow
def test_migration_adds_only_the_onnx_file_and_is_idempotent(tmp_path):
    model = unpack_model("0.1.0", tmp_path)
    original = snapshot_tree(model)
    apply_migrations(model, list)
    migrated = snapshot_tree(model)
    assert migrated.keys() - original.keys() == {model / "student/model.onnx"}
    assert all(migrated[path] == state for path, state in original.items() if path.is_file())
    apply_migrations(model, list)
    assert snapshot_tree(model) == migrated


@pytest.mark.slow
def test_read_only_model_predicts_and_exports_without_being_modified(read_only_model, tmp_path):
    original = snapshot_tree(read_only_model)
    page_path = read_only_model.parent / "ws/pages/06.pdf"
    expected = docengine.load_model(read_only_model, vision_only=True).predict_page(page_path).regions

    export_model(read_only_model, exported := tmp_path / "exported", require_onnx=True)
    assert not list_pending_migrations(exported)
    assert all(path.stat().st_mode & stat.S_IWUSR for path in list_tree(exported))
    actual = docengine.load_model(exported, vision_only=True).predict_page(page_path).regions
    assert len(actual) == len(expected) > 0
    for before, after in zip(
        *(sorted(regions, key=lambda region: region.box[1]) for regions in (expected, actual)), strict=True
    ):
        assert after.label == before.label and after.box == pytest.approx(before.box, abs=0.9)
    assert snapshot_tree(read_only_model) == original
