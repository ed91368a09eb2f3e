"""Properties of Tesseract's languages. The planner imports this module, so it has no heavy imports."""

_LATIN_LANGUAGES = (
    "afr cat ces cym dan deu deu_latf eng enm epo est eus fil fin fra frk frm gle glg hrv hun ind isl ita "
    "ita_old lat lav lit mlt msa nld nor pol por ron slk slv spa spa_old sqi swa swe tur Fraktur Latin"
)
_SCRIPT_CODES = {
    "Arabic": "arab",
    "Armenian": "armn",
    "Bengali": "beng",
    "Canadian_Aboriginal": "cans",
    "Cherokee": "cher",
    "Cyrillic": "cyrl",
    "Devanagari": "deva",
    "Ethiopic": "ethi",
    "Fraktur": "frak",
    "Georgian": "geor",
    "Greek": "grek",
    "Gujarati": "gujr",
    "Gurmukhi": "guru",
    "Hangul": "hang",
    "HanS": "hans",
    "HanT": "hant",
    "Hebrew": "hebr",
    "Japanese": "jpan",
    "Kannada": "knda",
    "Khmer": "khmr",
    "Lao": "laoo",
    "Latin": "latn",
    "Malayalam": "mlym",
    "Myanmar": "mymr",
    "Oriya": "orya",
    "Sinhala": "sinh",
    "Syriac": "syrc",
    "Tamil": "taml",
    "Telugu": "telu",
    "Thaana": "thaa",
    "Thai": "thai",
    "Tibetan": "tibt",
    "Vietnamese": "viet",
}
"""The code in the package name of each script model."""


def is_latin(lang: str) -> bool:
    """Return whether all languages in `lang` (such as `eng` or `deu+fra`) use the Latin script."""
    return {name.removeprefix("script/") for name in lang.split("+")} <= set(_LATIN_LANGUAGES.split())


def split_by_direction(lang: str) -> tuple[str, str]:
    """Split `lang` into its horizontal and its vertical models, such as `jpn_vert`. Either may be empty."""
    names = lang.split("+")
    vertical_names = [name for name in names if name.endswith("_vert")]
    return "+".join(name for name in names if name not in vertical_names), "+".join(vertical_names)


def get_package_name(name: str) -> str:
    """Return the Debian package of one language or script model, such as `chi_sim` or `script/Latin`."""
    script = name.removeprefix("script/").removesuffix("_vert")
    if code := _SCRIPT_CODES.get(script):
        return f"tesseract-ocr-script-{code}{'-vert' if name.endswith('_vert') else ''}"
    return f"tesseract-ocr-{name.removeprefix('script/').lower().replace('_', '-')}"


def get_orientation_language(lang: str) -> str:
    """Return the language with which to detect orientation.

    English is sufficient for all Latin scripts, including Fraktur, so changing `ocr.lang` among those does
    not repeat the detection.
    """
    return "eng" if is_latin(lang) else lang
