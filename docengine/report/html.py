"""Render the report as one self-contained HTML file."""

import base64
import hashlib
from collections.abc import Callable
from datetime import UTC, datetime
from importlib import resources
from importlib.metadata import version
from pathlib import Path

from jinja2 import Environment, PackageLoader, StrictUndefined

from docengine.errors import UserError
from docengine.evaluation.metrics import MIN_CALIBRATION_SCORE
from docengine.files import write_text
from docengine.report.agreement import CONFUSION_SCORE_THRESHOLD
from docengine.report.contents import Report
from docengine.structures.region_source import FUSED_SOURCE, FUSION_SOURCE_NAMES, REGION_SOURCES
from docengine.workspace.reader import REGION_TABLES

_DEFAULT_FILE_NAME = "report.html"
_HEADER = "<!doctype html>\n<!-- docengine report -->\n"
"""Identifies an earlier report, the only kind of file that may be overwritten."""
_STYLESHEETS = ("report.css", "tables_and_charts.css", "viewer.css")
_SCRIPTS = ("common.js", "rendering.js", "details.js", "viewer.js", "label_issues.js", "main.js")


def resolve_report_path(root: Path, output: Path | None) -> Path:
    """Return the file to write, given the workspace `root` and an optional `output` file or directory.

    Raises `UserError` if the name is not an HTML file's, or if the file exists and is not a report.
    """
    path = output or root / _DEFAULT_FILE_NAME
    if path.is_dir() or not (path.suffix or path.exists()):
        path = path / _DEFAULT_FILE_NAME
    if path.suffix.lower() not in (".html", ".htm"):
        raise UserError(f"Invalid -o {path}: expected a directory, or a file name that ends in .html.")
    if path.exists() and not (path.is_file() and _is_report(path)):
        raise UserError(f"{path} exists and is not a report. Pass another -o path, or delete the file.")
    return path


def _is_report(path: Path) -> bool:
    with path.open("rb") as file:
        return file.read(len(_HEADER)) in (_HEADER.encode(), b"")


def write_report_html(path: Path, report: Report, format_duration: Callable[[float], str]) -> None:
    """Write `report` to `path`. `format_duration` converts seconds to display text."""
    environment = Environment(
        loader=PackageLoader(__package__),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.policies["json.dumps_kwargs"] = {"separators": (",", ":"), "ensure_ascii": False}
    environment.filters |= {"number": "{:,.0f}".format, "usd": _format_usd, "duration": format_duration}
    environment.globals |= {
        "titles": {name: source.title for name, source in REGION_SOURCES.items()},
        "layers": {name: {"description": REGION_SOURCES[name].description} for name in REGION_TABLES},
        "default_layers": [FUSED_SOURCE.name, *reversed(FUSION_SOURCE_NAMES)],
        "min_score": MIN_CALIBRATION_SCORE,
        "score_threshold": CONFUSION_SCORE_THRESHOLD,
    }
    style = _build_layer_styles() + _concatenate_assets(_STYLESHEETS)
    script = _concatenate_assets(_SCRIPTS)
    # Page text is untrusted: allow only these exact styles and scripts, and no requests.
    policy = (
        f"default-src 'none'; img-src data:; style-src {_compute_csp_hash(style)}; "
        f"script-src {_compute_csp_hash(script)}; base-uri 'none'; form-action 'none'"
    )
    html = environment.get_template("report.html").render(
        report=report,
        style=style,
        script=script,
        policy=policy,
        timestamp=datetime.now(UTC),
        version=version("docengine"),
    )
    write_text(path, _HEADER + html)


def _build_layer_styles() -> str:
    """Return one CSS class per layer, which sets the colour variables that the stylesheets use."""
    return "".join(
        f".{source.name} {{ --colour: {source.color}; --on-colour: {source.text_color}; }}\n"
        for source in (REGION_SOURCES[name] for name in REGION_TABLES)
    )


def _format_usd(amount: float) -> str:
    return f"${amount:.4f}" if 0 < amount < 0.1 else f"${amount:,.2f}"


def _concatenate_assets(names: tuple[str, ...]) -> str:
    assets = resources.files(__package__) / "assets"
    return "\n".join((assets / name).read_text(encoding="utf-8") for name in names)


def _compute_csp_hash(source: str) -> str:
    return f"'sha256-{base64.b64encode(hashlib.sha256(source.encode()).digest()).decode()}'"
