"""The role of a class in a document, which determines its reading order and its markup."""

import re
import unicodedata
from collections.abc import Iterable, Mapping
from functools import lru_cache
from typing import Literal

Role = Literal[
    "title",
    "heading",
    "paragraph",
    "list-item",
    "table",
    "cell",
    "figure",
    "caption",
    "formula",
    "code",
    "footnote",
    "marginalia",
    "initial",
    "separator",
    "furniture",
]
"""`furniture` is running headers, footers, page numbers and catchwords. `initial` is a drop capital."""

_NAME_PATTERNS: tuple[tuple[Role, str], ...] = (
    ("footnote", r"(foot|end) ?note|table note|fu(ss)? ?note|\bnotes? de bas|nota al pie"),
    ("caption", r"caption|\blegend|(figure|table|image|chart) (title|name)|unterschrift|leyenda|didascalia"),
    ("cell", r"\bcells?\b|table (cell|row|col|head)|\b(column|row) header|zelle\b|\bcellule|\bcelda"),
    ("heading", r"(section|sub|chapter|article|paragraph) ?(head|title)"),
    (
        "furniture",
        r"\bheaders?\b|footer|running|\bpage ?(head|foot|num|no\b)|pagination|numbering|\bfolio|catch ?word"
        r"|signature mark|\bquire|watermark|furniture|\babandon|artefact|artifact|(kopf|fuss)zeile|seitenzahl"
        r"|kolumnentitel|en tete|pied de page|pie de pagina",
    ),
    ("marginalia", r"margin|side ?note|\baside|randnot|\bgloss(es)?\b"),
    ("initial", r"drop ?cap|\binitiale?\b|lettrine"),
    ("separator", r"separator|divider|^(horizontal |vertical )?rule$|trennlinie"),
    ("title", r"\b(doc|document|main|book|paper) title|\bmasthead"),
    ("heading", r"head(ing|line)|\btitle|\bh[1-6]\b|rubric|uberschrift|\btitel|\btitre|\btit[uo]lo"),
    ("list-item", r"\blist(e|a|s|item)?\b|bullet|enumeration|aufzahlung"),
    ("paragraph", r"table of contents|\btext\b"),
    ("table", r"\btab(le|les|ular|elle|leau|la|ella|ela)\b"),
    ("formula", r"formula|formel|formule|equation|\bmaths?\b"),
    ("code", r"^(source )?code( block)?$|\blisting|algorithm"),
    (
        "figure",
        r"\b(fig(ure|ura)?|picture|image[nm]?|photo|photograph|foto|graphic|graph|illustration|chart|diagram"
        r"|plot|drawing|map|logo|stamp|seal|signature|ornament|decoration|miniature|cartoon|comic|music"
        r"|barcode|qr code|bild|abbildung|grafik)s?\b",
    ),
)
"""The first pattern that matches a normalized class name gives its role."""


@lru_cache(maxsize=1024)
def infer_role(class_name: str) -> Role:
    """Return the role that `class_name` suggests, or `paragraph`, ignoring case, accents and separators."""
    spaced_name = re.sub(r"(?<=[a-z])(?=[A-Z])|[\W_]+", " ", class_name).strip()
    name = re.sub(r"[\u0300-\u036f]", "", unicodedata.normalize("NFKD", spaced_name.casefold()))
    return next((role for role, pattern in _NAME_PATTERNS if re.search(pattern, name)), "paragraph")


def resolve_roles(class_names: Iterable[str], configured_roles: Mapping[str, Role]) -> list[Role]:
    """Return each class's role: the one in `configured_roles`, or else the one inferred from the names.

    `header` is a heading unless another class is a heading or furniture. `title` is the document's title if
    another class is a heading.
    """
    roles = {name: configured_roles.get(name) or infer_role(name) for name in class_names}

    def disambiguate_role(name: str) -> Role:
        if name in configured_roles or name.casefold() not in ("header", "title"):
            return roles[name]
        other_roles = {role for other_name, role in roles.items() if other_name != name}
        if name.casefold() == "title":
            return "title" if "heading" in other_roles else "heading"
        return "furniture" if other_roles & {"heading", "furniture"} else "heading"

    return list(map(disambiguate_role, roles))
