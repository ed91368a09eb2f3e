"""Parsing, validation and editing of settings."""

import re

import pytest

from docengine.config.settings import Settings
from docengine.config.settings_file import (
    apply_setting_changes,
    parse_assignment,
    parse_settings,
    render_settings_template,
)
from docengine.errors import UserError
from docengine.workspace.editing import resolve_assignments


def apply_assignments(*assignments):
    """Return the text of a new settings file with the KEY=VALUE `assignments` applied."""
    return apply_setting_changes(render_settings_template(), dict(map(parse_assignment, assignments)))


def test_template_lists_the_actual_defaults():
    uncommented = re.sub(r"(?m)^# (\w+ = (?!\(unset\)))", r"\1", render_settings_template())
    assert "\nmax_usd = 5.0" in uncommented
    assert parse_settings(uncommented) == parse_settings(render_settings_template()) == Settings()


def test_assignments_are_typed_and_preserve_comments():
    text = apply_assignments(
        "llm.model=123", "llm.max_usd=2", "llm.max_pages=7", "ocr.lang=deu+frk", 'fuse.method="gated"'
    )
    settings = parse_settings(text)
    assert (settings.llm.model, settings.llm.max_usd, settings.llm.max_pages) == ("123", 2.0, 7)
    assert (settings.ocr.lang, settings.fuse.method) == ("deu+frk", "gated")
    assert set(render_settings_template().splitlines()) <= set(text.splitlines())
    assert (
        parse_settings(apply_setting_changes(text, dict([parse_assignment("llm.model=")]))).llm.model is None
    )


@pytest.mark.parametrize(
    ("text", "description"),
    [
        ("title, side note", ""),
        ("[title, side note]", ""),
        ('["title", "side note"]', ""),
        ('["title", {name = "side note", description = "in the margin"}]', "in the margin"),
        ('[{"name": "title"}, {"name": "side note", "description": "in the margin"}]', "in the margin"),
        ('{title = "", "side note" = "in the margin"}', "in the margin"),
    ],
)
def test_classes_are_parsed_from_each_syntax(text, description):
    classes = parse_settings(apply_assignments(f"classes={text}")).classes
    assert [(entry.name, entry.description) for entry in classes] == [
        ("title", ""),
        ("side note", description),
    ]


@pytest.mark.parametrize(
    ("assignment", "pattern"),
    [
        ("fuse.metod=fixed", "fuse.method"),
        ("lang=deu", "ocr.lang"),
        ("fuse.method=best", "'auto'.*'fixed'"),
        ("teacher.minutes=soon", "teacher.minutes.*number"),
        ("teacher.minutes=-1", "teacher.minutes.*0"),
        ("llm.max_usd=nan", "llm.max_usd"),
        ("fuse.precision=90", "fuse.precision.*less than 1"),
        ("classes=figure,figure", r"classes.*\bfigure\b"),
        ('classes=[{name = "a"', "classes.*TOML"),
        ("ocr.lang", "KEY=VALUE"),
        ("inputs.document_pattern=abc", "inputs.document_pattern.*abc"),
    ],
)
def test_invalid_assignment_is_identified(assignment, pattern):
    with pytest.raises(UserError, match=pattern):
        parse_settings(apply_assignments(assignment))


@pytest.mark.parametrize("assignment", ["llm.api_key=s3cret", "llm.api_base=https://me:s3cret@localhost/v1"])
def test_secret_is_rejected_and_not_echoed(assignment):
    with pytest.raises(UserError, match="environment") as error:
        parse_settings(apply_assignments(assignment))
    assert "s3cret" not in str(error.value)


def test_text_encoder_is_a_relative_directory_or_a_model_name(tmp_path, monkeypatch):
    def resolve_encoder(value):
        return resolve_assignments(tmp_path / "ws", [f"student.text_encoder={value}"])["student.text_encoder"]

    for directory in ("outside", "ws/inside"):
        (tmp_path / directory).mkdir(parents=True)
    monkeypatch.chdir(tmp_path)
    assert resolve_encoder("outside") == str(tmp_path / "outside")
    assert resolve_encoder("ws/inside") == "inside"
    assert resolve_encoder("owner/model") == "owner/model"
    with pytest.raises(UserError, match=r"student\.text_encoder.*\./absent"):
        resolve_encoder("./absent")


def test_all_errors_in_a_file_are_reported_together():
    with pytest.raises(UserError, match=r"(?s)ocr\.lnag.*fuse\.precision"):
        parse_settings('[ocr]\nlnag = "deu"\n[fuse]\nprecision = "high"')


@pytest.mark.parametrize("text", ["[heading,table", "heading,table]", "[", "[heading],table]"])
def test_list_with_an_unmatched_bracket_is_an_error(text):
    with pytest.raises(UserError, match="classes"):
        parse_assignment(f"classes={text}")
