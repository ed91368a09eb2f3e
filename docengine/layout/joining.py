"""Join lines of text, and undo their hyphenation."""

import re
from collections.abc import Iterable
from functools import cached_property

_HYPHENS = "-\u2010\u2011"
_BREAK_MARKS = "\u00ad¬⸗="
"""These mark a line break and nothing else. OCR reads the double hyphen of Fraktur as an equals sign."""
_SUSPENDED_CONTINUATION = re.compile(r"(und|oder|bzw|sowie|och|og|eller)\b|(and|or|to) \S+-")
"""The hyphen before such text is suspended, as in "pre- and post-war" or "Ein- und Ausgang"."""
_COMPOUND = re.compile(
    r"(self|well|cross|half|(twen|thir|for|fif|six|seven|eigh|nine)ty)-(?!(ies|ing|ed|ness|eth|ish|way)$).*"
    r"|.{4,}-(based|specific|related|dependent|induced|mediated|oriented|driven|scale|term|level|free|year)"
)
"""Common English compounds, which keep their hyphen."""
_MIN_COMPOUND_PART_LENGTH = 4
_UNSPACED_SCRIPT = re.compile(
    r"[\u0e00-\u0eff\u0f00-\u109f\u1780-\u17ff\u3000-\u30ff\u3400-\u9fff\uf900-\ufaff\uff00-\uff9f"
    r"\U00020000-\U0003ffff]"
)
_LAST_WORD = re.compile(r"[^\W\d_]+$")
_FIRST_WORD = re.compile(r"[^\W\d_]+")
_URL = re.compile(r"(://|\bwww\.)\S*[-/_=]$")


class LineJoiner:
    """Joins lines. The spelling in `context`, the surrounding text, tells compounds from broken words."""

    def __init__(self, context: Iterable[str] = ()) -> None:
        self._context = context

    def join_lines(self, texts: Iterable[str]) -> str:
        """Return `texts` as one line."""
        parts: list[str] = []
        for text in filter(None, texts):
            if parts:
                parts[-1] = self._terminate_line(parts[-1], text)
            parts.append(text)
        return "".join(parts)

    @cached_property
    def _context_text(self) -> str:
        return " ".join(self._context).casefold()

    def _terminate_line(self, line: str, next_line: str) -> str:
        """Return `line` with the ending that joins it to `next_line`."""
        last_token = line.rpartition(" ")[2]
        if _URL.search(last_token):
            return line
        if line[-1] not in _HYPHENS + _BREAK_MARKS or len(last_token) == 1:
            is_unspaced = _UNSPACED_SCRIPT.match(line[-1]) and _UNSPACED_SCRIPT.match(next_line)
            is_closed_dash = line[-1] in "–—/" and len(last_token) > 1
            return line if is_unspaced or is_closed_dash else f"{line} "
        if line[-1] == "\u00ad":
            return line[:-1]
        head, tail = _LAST_WORD.search(last_token[:-1]), _FIRST_WORD.match(next_line)
        if not head or not tail:
            return line if line[-1] in _HYPHENS else f"{line} "
        if _SUSPENDED_CONTINUATION.match(next_line):
            return f"{line} "
        return line if self._is_compound(head[0], tail[0]) else line[:-1]

    def _is_compound(self, head: str, tail: str) -> bool:
        """Return whether the hyphen between `head` and `tail` is part of the spelling."""
        if f"{head}-{tail}".casefold() in self._context_text:
            return True
        if f"{head}{tail}".casefold() in self._context_text:
            return False
        if head.isupper() and tail.isupper():
            return False
        # A change of case marks a name or an abbreviation, as in "anti-HIV" or "DNA-binding".
        if len(head) == 1 or tail[0].isupper() or head[1:] != head[1:].lower():
            return True
        if _COMPOUND.fullmatch(f"{head}-{tail}".lower()):
            return True
        # Both parts occur as words. German joins such compounds, but capitalizes most of them.
        return head.islower() and all(self._is_context_word(part) for part in (head, tail))

    def _is_context_word(self, word: str) -> bool:
        """Return whether `word` occurs in the context, other than next to a hyphen at a line break."""
        is_long = len(word) >= _MIN_COMPOUND_PART_LENGTH
        return is_long and f" {word} " in self._context_text.replace(f"- {word} ", "")
