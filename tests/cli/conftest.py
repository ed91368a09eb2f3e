import pytest

from tests.support.cli import run_cli_in_process


@pytest.fixture(scope="session")
def exported_model(_completed_workspace_template, tmp_path_factory):
    """The completed workspace's model, exported and then moved."""
    directory = tmp_path_factory.mktemp("export")
    run_cli_in_process(
        "export", _completed_workspace_template, "--format", "model", "-o", directory / "original model"
    )
    return (directory / "original model").rename(directory / "moved model")
