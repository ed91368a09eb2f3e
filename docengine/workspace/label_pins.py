"""Label pins: the page id (a content digest) that each labelled page name had when its labels were added.

Labels refer to a file by name, so without pins they would silently apply to a changed file.
"""

import shlex
from collections.abc import Mapping
from pathlib import Path

from docengine.errors import UserError
from docengine.files import write_json
from docengine.structures.page import get_file_name
from docengine.workspace.inputs import format_name_list
from docengine.workspace.workspace import Workspace

_PINS_FILE = "pins.json"


def save_label_pins(root: Path, pins: Mapping[str, str]) -> None:
    """Save `pins` (page ids by page name), replacing the saved pins of the same names."""
    if pins:
        write_json(root / _PINS_FILE, {**Workspace.open(root).read_json(_PINS_FILE), **pins})


def check_label_pins(workspace: Workspace, pins: Mapping[str, str], previous_pins: Mapping[str, str]) -> None:
    """Raise `UserError` if the current `pins` differ from the saved ones, and save those that are new.

    `previous_pins`, from the last ingest, are the fallback for labels not added through `init` or `add`.
    """
    saved_pins = workspace.read_json(_PINS_FILE)
    expected_pins = {**previous_pins, **saved_pins}
    changed_files = {
        get_file_name(name) for name, page_id in pins.items() if expected_pins.get(name, page_id) != page_id
    }
    if changed_files:
        raise UserError(
            f"These files have changed since they were labelled: {format_name_list(changed_files)}. "
            "Restore or relabel them. If the labels are still correct, add them again: "
            f"docengine add {shlex.quote(str(workspace.root))} --labels FILE (--test FILE for test labels)"
        )
    if pins.keys() - saved_pins.keys():
        write_json(workspace.root / _PINS_FILE, {**saved_pins, **pins})
