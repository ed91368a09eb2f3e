"""The commands that add pages and labels to a workspace."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from cli.commands.options import AssignmentsOption, WorkspaceArgument
from docengine.errors import UserError
from docengine.formats.registry import join_readable_titles

if TYPE_CHECKING:
    from docengine.workspace.label_import import ImportOptions

_PAGES_OPTION = typer.Option(
    "--pages", metavar="PATH", help="A PDF, an image, or a directory of them. Repeatable."
)
_LabelsOption = Annotated[
    Path | None,
    typer.Option(
        "--labels",
        metavar="PATH",
        help=f"Training labels: a file, directory or zip archive of {join_readable_titles()}.",
    ),
]
_TestOption = Annotated[
    Path | None, typer.Option("--test", metavar="PATH", help="Test labels, in the same formats.")
]
_StretchedOption = Annotated[
    bool, typer.Option("--stretched", help="The labels were drawn on copies with another aspect ratio.")
]
_AcceptUnchangedOption = Annotated[
    bool, typer.Option("--accept-unchanged", help="Accept unchanged pre-annotations from select as correct.")
]


def init_workspace(
    root: WorkspaceArgument,
    page_paths: Annotated[list[Path], _PAGES_OPTION],
    labels_path: _LabelsOption = None,
    test_path: _TestOption = None,
    sample_size: Annotated[
        int | None,
        typer.Option(
            "--sample", min=1, metavar="N", help="Use only N unlabelled pages; a full run reuses the work."
        ),
    ] = None,
    stretched: _StretchedOption = False,
    accept_unchanged: _AcceptUnchangedOption = False,
    assignments: AssignmentsOption = None,
) -> None:
    """Create a workspace."""
    from cli import views
    from docengine.workspace.editing import create_workspace

    sample_assignments = [f"inputs.sample={sample_size}"] if sample_size else []
    options = _build_import_options(stretched, accept_unchanged)
    create_workspace(
        root, page_paths, labels_path, test_path, [*sample_assignments, *(assignments or [])], options
    )
    views.print_next_command("Created the workspace", root, has_copied_labels=bool(labels_path or test_path))


def add_workspace_inputs(
    root: WorkspaceArgument,
    page_paths: Annotated[list[Path] | None, _PAGES_OPTION] = None,
    labels_path: _LabelsOption = None,
    test_path: _TestOption = None,
    replace_labels: Annotated[
        bool, typer.Option("--replace", help="Replace all earlier labels with --labels.")
    ] = False,
    stretched: _StretchedOption = False,
    accept_unchanged: _AcceptUnchangedOption = False,
    assignments: AssignmentsOption = None,
) -> None:
    """Add pages or labels. A page's new labels replace its old ones, and --test replaces the test set."""
    from cli import views
    from docengine.workspace.editing import add_inputs
    from docengine.workspace.workspace import acquire_write_lock

    if not (page_paths or labels_path or test_path):
        raise UserError("There is nothing to add. Pass --pages, --labels or --test.")
    if replace_labels and not labels_path:
        raise UserError("--replace requires --labels.")
    options = _build_import_options(stretched, accept_unchanged)
    with acquire_write_lock(root):
        add_inputs(root, page_paths or [], labels_path, test_path, replace_labels, assignments or [], options)
    views.print_next_command("Added", root, has_copied_labels=bool(labels_path or test_path))


def _build_import_options(stretched: bool, accept_unchanged: bool) -> "ImportOptions":
    from cli.console import sanitize_text, stderr
    from docengine.workspace.label_import import ImportOptions

    return ImportOptions(stretched, accept_unchanged, lambda message: stderr.print(sanitize_text(message)))
