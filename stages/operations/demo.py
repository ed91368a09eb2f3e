"""Creates the demo's workspace: generated documents, and training budgets of about three minutes in total."""

from pathlib import Path

from docengine.config.settings_file import SETTINGS_FILE
from docengine.errors import UserError
from docengine.workspace.editing import create_workspace

_SAMPLES_DIRECTORY = "samples"
_BUDGET_SETTINGS = ("teacher.minutes=0.9", "student.minutes=0.7")


def create_demo(root: Path) -> None:
    """Create the demo's workspace in `root`. An existing demo there is kept, so that it resumes."""
    from docengine.synthesis.sample_corpus import write_samples

    if (root / SETTINGS_FILE).exists() and (root / _SAMPLES_DIRECTORY).is_dir():
        return
    if root.exists() and (root.is_file() or any(root.iterdir())):
        raise UserError(f"{root} is not empty. Give a new directory for the demo.")
    corpus = write_samples(root / _SAMPLES_DIRECTORY)
    create_workspace(root, [corpus.pages], corpus.labels, corpus.test, _BUDGET_SETTINGS)
