import pytest

from docengine.config.settings_file import parse_settings
from docengine.errors import UserError
from docengine.structures.roles import infer_role, resolve_roles

NAMES_BY_ROLE = {
    "heading": ["Section-header", "sub_heading", "Headline", "Überschrift", "H2", "paragraph_title"],
    "title": ["doc_title"],
    "paragraph": ["Text", "MainZone", "abstract", "postal code", "table of contents", "specialist"],
    "list-item": ["List-item", "list"],
    "table": ["Table", "TableRegion"],
    "cell": ["table cell", "table column header"],
    "figure": ["Picture", "GraphicZone", "bar_chart"],
    "caption": ["image_caption", "table-title"],
    "furniture": ["Page-header", "footer", "page_number", "RunningTitleZone", "catch-word", "signature-mark"],
    "footnote": ["Footnote", "table_footnote"],
    "marginalia": ["MarginTextZone"],
    "initial": ["DropCapitalZone"],
    "formula": ["equation"],
    "code": ["Code"],
    "separator": ["SeparatorRegion"],
}


@pytest.mark.parametrize("role", NAMES_BY_ROLE)
def test_role_is_inferred_from_the_name(role):
    assert {name: infer_role(name) for name in NAMES_BY_ROLE[role]} == dict.fromkeys(
        NAMES_BY_ROLE[role], role
    )


def test_header_and_title_depend_on_the_other_classes():
    assert resolve_roles(["header", "question"], {}) == ["heading", "paragraph"]
    assert resolve_roles(["header", "title"], {}) == ["furniture", "heading"]
    assert resolve_roles(["header", "footer"], {}) == ["furniture", "furniture"]
    assert resolve_roles(["Title", "Section-header"], {}) == ["title", "heading"]


def test_configured_role_overrides_the_name():
    settings = parse_settings('classes = ["table", {name = "header", role = "List item"}]')
    assert resolve_roles(["header", "table"], settings.configured_roles) == ["list-item", "table"]
    with pytest.raises(UserError, match=r"role.*furniture"):
        parse_settings('classes = [{name = "header", role = "banner"}]')
