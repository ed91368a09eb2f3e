"""Random text in several scripts, with the word lengths, punctuation and keywords of documents."""

import unicodedata
from itertools import accumulate
from random import Random

_FUNCTION_WORDS = "the of and to in a is for that with on as by are be this from at or which was an not have"
_ENGLISH_WORDS = """
    data results report study analysis system public market health services level rate total number period
    national general annual regional average growth change policy research method model process control value
    table group sample survey income energy water production management development information education
    between within during however among under these other each more than also been were will should may their
    shows provides includes remains increased measured reported compared observed required based used given
    higher lower significant different several additional following previous important available specific
    year month member state council committee agency company customer patient student court article section
    cost price budget revenue capital investment risk quality effect factor impact measure standard review
    project program activity response evidence approach structure population environment performance share
"""
_SYLLABLE_PARTS = {
    "latin": (
        "b c d f g h l m n p qu r s t v st pr tr sch ch w k z",
        "a e i o u e i ei au ie",
        "n r s t m l",
    ),
    "cyrillic": ("б в г д ж з к л м н п р с т ч ст пр", "а е и о у ы я о е", "н р с т м й х"),
    "hebrew": ("ב ג ד ה כ ל מ נ ס ע פ ק ר ש ת", "ו י א ה ל ר", "ם ן ת ה"),
}
_ARABIC_LETTERS = "BEH TEH JEEM HAH SEEN SHEEN SAD AIN FEH QAF KAF LAM MEEM NOON HEH YEH LAM MEEM"
_ARABIC_RIGHT_JOINING_LETTERS = "ALEF ALEF DAL REH WAW"
CJK_CHARACTERS = (
    "日本人大年一中出時国会上事自分生行者地見業方場学間前新社合後部発高長定子的内対金実理同動成市度作用法関"
    "現力表開経体入問最明家意全通手政化制議情報調査結果資料研究環境技術計画管設置機能議題資産価値教育"
    "のにはをたがでてとしれさあるいもすなからまこうっりくんデータシステムリストンルーク"
)
_KEYWORDS = {
    "figure": "Figure|Figure|Fig.|FIGURE|Chart|Exhibit|Abb.|Figura|Graph|Map",
    "table": "Table|Table|TABLE|Tab.|Tabelle|Tableau|Exhibit",
    "note": "Source:|Note:|Notes:|SOURCE:|NOTE:|*|a",
    "page": "Page|page|Seite|p.",
    "section": "Abstract|Introduction|Background|Methods|Results|Discussion|Conclusion|References|Summary",
    "chapter": "Chapter|CHAPTER|Part|Article|Section|Appendix|Annex|§",
    "field": "Name|Date|Address|To|From|Subject|Phone|Fax|Total|Amount|No.|Code|City|Signature|Title|Tax|Qty",
    "month": "Jan|Feb|March|April|May|June|July|Aug|Sept|Oct|Nov|Dec",
}
_VOCABULARY_SIZE = 160
_ZIPF_WEIGHTS = list(accumulate(1 / (rank + 4) for rank in range(_VOCABULARY_SIZE)))


class TextSource:
    """Text in `language`: `english`, `latin`, `cyrillic`, `hebrew`, `arabic` or `cjk`.

    Only the English words are real. A page draws from a small vocabulary, so its words can be cached.
    """

    def __init__(self, rng: Random, language: str) -> None:
        self._rng = rng
        self.language = language
        self.separator = "" if language == "cjk" else " "
        self._starts_sentence = True
        self._capital_fraction = rng.choice((0.02, 0.05, 0.25))
        self._number_fraction = rng.choice((0.0, 0.01, 0.03, 0.08))
        if language == "english":
            words = _FUNCTION_WORDS.split()
            words += rng.sample(_ENGLISH_WORDS.split(), 110)
            words += rng.choices(words[24:], k=_VOCABULARY_SIZE - len(words))
        else:
            words = [
                self._invent_word(1 if rank < 20 else rng.randint(1, 4)) for rank in range(_VOCABULARY_SIZE)
            ]
        self._vocabulary = words

    def start_sentence(self) -> None:
        """Capitalize the next word of `sample_word`."""
        self._starts_sentence = True

    def sample_word(self) -> str:
        """Return the next word of running text, with its punctuation."""
        rng = self._rng
        draw = rng.random()
        if draw < self._number_fraction and not self._starts_sentence:
            return rng.choice(("{}", "{}", "({})", "[{}]", "{}%")).format(
                rng.choice((rng.randint(1, 99), rng.randint(1950, 2030)))
            )
        (word,) = rng.choices(self._vocabulary, cum_weights=_ZIPF_WEIGHTS)
        if self._starts_sentence or draw > 1 - self._capital_fraction:
            word = word.capitalize()
        draw = rng.random()
        self._starts_sentence = draw < 0.05
        if draw > 0.11:
            return word
        return word + (self.full_stop if self._starts_sentence else "、" if self.language == "cjk" else ",")

    @property
    def full_stop(self) -> str:
        """The character that ends a sentence."""
        return "。" if self.language == "cjk" else "."

    def sample_phrase(self, min_words: int, max_words: int, is_title_case: bool = False) -> str:
        """Return a capitalized phrase without punctuation."""
        words = self._rng.choices(self._vocabulary[8:], k=self._rng.randint(min_words, max_words))
        return self.separator.join(
            word.capitalize() if is_title_case or index == 0 else word for index, word in enumerate(words)
        )

    def sample_keyword(self, kind: str) -> str:
        """Return a word that documents use for `kind`, such as `figure`; in other scripts, any word."""
        if self.language in ("english", "latin"):
            return self._rng.choice(_KEYWORDS[kind].split("|"))
        return self.sample_phrase(1, 1)

    def sample_date(self) -> str:
        """Return a date in one of the common formats."""
        rng = self._rng
        day, month, year = rng.randint(1, 28), rng.randint(1, 12), rng.randint(1950, 2030)
        name = self.sample_keyword("month")
        return rng.choice(
            (
                f"{day} {name} {year}",
                f"{name} {day}, {year}",
                f"{month}/{day}/{year % 100:02}",
                f"{day:02}.{month:02}.{year}",
            )
        )

    def sample_value(self) -> str:
        """Return the content of a form field."""
        rng = self._rng
        match rng.randrange(7):
            case 0:
                return self.sample_date()
            case 1:
                return f"{rng.uniform(1, 10 ** rng.randint(1, 5)):,.2f}"
            case 2:
                return "-".join(str(rng.randint(10, 9999)) for _ in range(rng.randint(1, 3)))
        return self.sample_phrase(1, 4, is_title_case=rng.random() < 0.6)

    def _invent_word(self, syllable_count: int) -> str:
        rng = self._rng
        if self.language == "cjk":
            return "".join(rng.choices(CJK_CHARACTERS, k=min(syllable_count, 3)))
        if self.language == "arabic":
            return _invent_arabic_word(rng, syllable_count + rng.randint(1, 2))
        onsets, vowels, codas = (part.split() for part in _SYLLABLE_PARTS[self.language])
        return "".join(
            rng.choice(onsets) + rng.choice(vowels) + (rng.choice(codas) if rng.random() < 0.35 else "")
            for _ in range(syllable_count)
        )


def _invent_arabic_word(rng: Random, letter_count: int) -> str:
    """Spell a word in presentation forms, so that its letters join without a shaping engine."""
    right_joining = _ARABIC_RIGHT_JOINING_LETTERS.split()
    names = rng.choices(_ARABIC_LETTERS.split() + 2 * right_joining, k=letter_count)
    word, joins_previous = "", False
    for index, name in enumerate(names):
        joins_next = name not in right_joining and index < letter_count - 1
        form = (("ISOLATED", "INITIAL"), ("FINAL", "MEDIAL"))[joins_previous][joins_next]
        word += unicodedata.lookup(f"ARABIC LETTER {name} {form} FORM")
        joins_previous = joins_next
    return word
