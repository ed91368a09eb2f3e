"""Render documents as CommonMark with pipe tables. A page's text never becomes markup."""

import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import NamedTuple

from docengine.layout.joining import LineJoiner
from docengine.structures.document import Block
from docengine.structures.roles import Role

_OMITTED_ROLES: tuple[Role, ...] = ("furniture", "separator")
_FLOATING_ROLES: tuple[Role, ...] = ("figure", "table", "cell", "caption", "footnote", "marginalia")
"""A paragraph can continue after these."""
_INLINE_MARKUP = re.compile(r"[\\`*~|]|<(?!\s)|&(?=#?\w+;)|\](?=[(:])|(?<![^\W_])_|_(?![^\W_])")
_BLOCK_MARKUP = re.compile(r"^(?:\d{1,9}(?=[.)](?:\s|$))|(?=[#>=]|[-+](?:[\s-]|$)|\[[ xX]\]))")
_BULLET = re.compile(r"[•◦▪■□●○‣⁃∙◆◇❖➢➤►▶\ue000-\uf8ff]\s*(?=\S)")
_AMBIGUOUS_BULLET = re.compile(r"[·*–\ufffd-]\s+(?=\S)")
"""A bullet only in a list item. U+FFFD is usually a glyph of a symbol font."""
_ITEM_NUMBER = re.compile(r"([1-9]\d{0,2})\.\s+(?=\S)")
_SECTION_NUMBER = re.compile(r"\d{1,2}((?:\.\d{1,2}){1,4})\.?\s")


class Element(NamedTuple):
    """A block of Markdown before escaping. It holds only JSON types."""

    role: Role
    text: str
    grid: list[list[str]] | None = None
    """A table's cell texts, by row."""
    image_link: str | None = None


def extract_elements(
    blocks: Sequence[Block], get_image_link: Callable[[Block], str | None] = lambda _: None
) -> list[Element]:
    """Return the elements of one page, without furniture, and with continued paragraphs joined."""
    joiner = LineJoiner([block.text for block in blocks])
    elements: list[Element] = []
    open_index = None
    for block in blocks:
        if block.role in _OMITTED_ROLES or block.is_in_table:
            continue
        if block.role == "figure":
            elements.append(Element("figure", block.text, image_link=get_image_link(block)))
        elif block.table:
            elements.append(Element("table", "", block.table.to_grid()))
        elif block.is_continuation and open_index is not None:
            role, text, *_ = elements[open_index]
            text = text + block.text if role == "initial" else joiner.join_lines([text, block.text])
            elements[open_index] = Element("paragraph", text)
        elif block.text.strip():
            open_index = len(elements) if block.role in ("paragraph", "initial") else open_index
            elements.append(Element(block.role, block.text))
    return elements


def iter_markdown(pages: Iterable[Sequence[Element]]) -> Iterator[str]:
    """Yield the text of a document in pieces, from the elements of each of its pages."""
    previous_number, is_first = None, True
    for element in _join_pages(pages):
        for text, number in _render_element(element):
            separator = "\n"
            if number is not None and previous_number is not None:
                if number == (previous_number and previous_number + 1):
                    separator = ""
                elif number and previous_number:  # within one list, a renderer would renumber the item
                    separator = "\n<!-- -->\n\n"
            yield f"{'' if is_first else separator}{text}\n"
            previous_number, is_first = number, False


def _join_pages(pages: Iterable[Sequence[Element]]) -> Iterator[Element]:
    """Join a paragraph that breaks off at the end of a page to its continuation on the next."""
    pending: list[Element] = []
    for page in pages:
        elements = list(page)
        last, first = _find_body_indices(pending)[-1:], _find_body_indices(elements)[:1]
        if last and first and _is_continued(head := pending[last[0]], elements[first[0]]):
            context = [element.text for element in (*pending, *elements)]
            text = LineJoiner(context).join_lines([head.text, elements.pop(first[0]).text])
            pending[last[0]] = Element(head.role, text)
        yield from pending
        pending = elements
    yield from pending


def _find_body_indices(elements: Sequence[Element]) -> list[int]:
    return [index for index, element in enumerate(elements) if element.role not in _FLOATING_ROLES]


def _is_continued(head: Element, tail: Element) -> bool:
    is_prose = head.role in ("paragraph", "list-item") and tail.role == "paragraph"
    is_open = head.text[-1].isalnum() or head.text[-1] in ",-\u2010\u00ad¬⸗"
    return (
        is_prose and is_open and re.match(r"\w+\b(?![.)])", tail.text) is not None and tail.text[0].islower()
    )


def _render_element(element: Element) -> Iterator[tuple[str, int | None]]:
    """Yield Markdown blocks, each with its number in a list: 0 for a bullet, and None outside a list."""
    role, text = element.role, element.text
    lines = [line.strip() for line in text.splitlines() if line.strip()]
    if element.grid:
        yield _render_table(element.grid), None
    elif element.image_link:
        description = re.sub(r"[\\`*~|<&_\[\]]", r"\\\g<0>", " ".join(lines))
        yield f"![{description}]({element.image_link})", None
    elif role in ("title", "heading"):
        match = _SECTION_NUMBER.match(text)
        level = 1 if role == "title" else 2 + (match[1].count(".") if match else 0)
        yield f"{'#' * level} " + re.sub(r"#$", r"\\#", _escape_inline(" ".join(lines))), None
    elif role == "code":
        fence = "`" * max([3, *(len(run) + 1 for run in re.findall("`+", text))])
        yield f"{fence}\n{text}\n{fence}", None
    elif role in ("figure", "table"):
        if role == "figure":
            yield "<!-- figure -->", None
        if lines:
            yield "  \n".join(map(_escape_line, lines)), None
    elif role == "marginalia":
        yield from ((f"> {_escape_line(line)}", None) for line in lines)
    else:
        yield from (_render_paragraph(line, role == "list-item") for line in lines)


def _render_paragraph(text: str, is_list_item: bool) -> tuple[str, int | None]:
    if bullet := _BULLET.match(text) or (is_list_item and _AMBIGUOUS_BULLET.match(text)):
        return f"- {_escape_line(text[bullet.end() :])}", 0
    if not is_list_item:
        return _escape_line(text), None
    if number := _ITEM_NUMBER.match(text):
        return f"{number[1]}. {_escape_line(text[number.end() :])}", int(number[1])
    return f"- {_escape_line(text)}", 0


def _render_table(grid: list[list[str]]) -> str:
    header, *rows = ([_escape_inline(" ".join(cell.split())) for cell in row] for row in grid)
    return "\n".join(f"| {' | '.join(row)} |" for row in (header, ["---"] * len(header), *rows))


def _escape_inline(text: str) -> str:
    """Escape only what could be markup, so that citations such as [1] and names_like_this stay legible."""
    return _INLINE_MARKUP.sub(r"\\\g<0>", text)


def _escape_line(text: str) -> str:
    return _BLOCK_MARKUP.sub(r"\g<0>\\", _escape_inline(text))
