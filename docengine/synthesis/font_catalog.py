"""The font families that generated pages use, and where their files are."""

from collections.abc import Sequence
from dataclasses import dataclass
from importlib.resources import files
from pathlib import Path
from random import Random

from docengine.errors import UserError
from docengine.synthesis.fonts import Face, FontFamily

SYSTEM_FONT_DIRECTORY = Path("/usr/share/fonts")

# One family a row: the Debian package without its `fonts-` prefix, then the file stems of the regular, bold
# and italic faces. A missing stem defaults to the regular face.
_FAMILIES = {
    "serif": """
        liberation2 LiberationSerif-Regular LiberationSerif-Bold LiberationSerif-Italic
        urw-base35 NimbusRoman-Regular NimbusRoman-Bold NimbusRoman-Italic
        urw-base35 C059-Roman C059-Bold C059-Italic
        urw-base35 P052-Roman P052-Bold P052-Italic
        urw-base35 URWBookman-Light URWBookman-Demi URWBookman-LightItalic
        crosextra-caladea Caladea-Regular Caladea-Bold Caladea-Italic
        cmu cmunrm cmunbx cmunti
        ebgaramond EBGaramond12-Regular EBGaramond12-Bold EBGaramond12-Italic
        linuxlibertine LinLibertine_R LinLibertine_RB LinLibertine_RI
        oldstandard OldStandard-Regular OldStandard-Bold OldStandard-Italic
        vollkorn Vollkorn-Regular Vollkorn-Bold Vollkorn-Italic
        paratype PTF55F PTF75F PTF56F
        dejavu-core DejaVuSerif DejaVuSerif-Bold
    """,
    "sans": """
        liberation2 LiberationSans-Regular LiberationSans-Bold LiberationSans-Italic
        urw-base35 NimbusSans-Regular NimbusSans-Bold NimbusSans-Italic
        urw-base35 NimbusSansNarrow-Regular NimbusSansNarrow-Bold NimbusSansNarrow-Oblique
        urw-base35 URWGothic-Book URWGothic-Demi URWGothic-BookOblique
        crosextra-carlito Carlito-Regular Carlito-Bold Carlito-Italic
        open-sans OpenSans-Regular OpenSans-Bold OpenSans-Italic
        open-sans OpenSans-Light OpenSans-Semibold OpenSans-LightItalic
        lato Lato-Regular Lato-Black Lato-Italic
        paratype PTS55F PTS75F PTS56F
        dejavu-core DejaVuSans DejaVuSans-Bold
        cmu cmunss cmunsx cmunsi
    """,
    "monospace": """
        liberation2 LiberationMono-Regular LiberationMono-Bold LiberationMono-Italic
        urw-base35 NimbusMonoPS-Regular NimbusMonoPS-Bold NimbusMonoPS-Italic
        dejavu-core DejaVuSansMono DejaVuSansMono-Bold
        cmu cmuntt cmuntb cmunit
        gnutypewriter GNUTypewriter
        inconsolata Inconsolata
        ocr-b OCRB
        dotgothic16 DotGothic16-Regular
    """,
    "display": """
        bebas-neue BebasNeue-Regular BebasNeue-Bold
        league-spartan LeagueSpartan-Medium LeagueSpartan-Black
        roboto-slab RobotoSlab-Regular RobotoSlab-Bold
        yanone-kaffeesatz YanoneKaffeesatz-Regular YanoneKaffeesatz-Bold
        open-sans OpenSans-CondLight OpenSans-CondBold
        vollkorn Vollkorn-SemiBold Vollkorn-Black Vollkorn-BlackItalic
        comic-neue ComicNeue-Regular ComicNeue-Bold ComicNeue-Italic
        ebgaramond-extra EBGaramondSC12-Regular
        lobster lobster
    """,
    "early roman": """
        essays1743 Essays1743 Essays1743-Bold Essays1743-Italic
        ebgaramond EBGaramond08-Regular EBGaramond12-Bold EBGaramond08-Italic
        oldstandard OldStandard-Regular OldStandard-Bold OldStandard-Italic
        cardo Cardo104s Cardob101 Cardoi99
        gotico-antiqua Spira-ProtoRoman110R
        gotico-antiqua Ptolemy-GreatPrimer18
    """,
    "blackletter": """
        katex KaTeX_Fraktur-Regular KaTeX_Fraktur-Bold
        blankenburg Blankenburg_UNZ1A
        gamaliel Gamaliel
        gotico-antiqua Zainer-GoticoAntiqua96G
        gotico-antiqua Rusch-GoticoAntiqua100G
        gotico-antiqua Jessen-Cicero12
        gotico-antiqua Hamlet-Cicero12
        gotico-antiqua Fust&Schoeffer-Durandus-GoticoAntiqua118G
        isabella Isabella
    """,
    "handwriting": """
        joscelyn Joscelyn-Regular
        dkg-handwriting dkg dkgBd dkgIt
        breip Breip
        bwht BecauseWeBuild-Regular
        bwht BecauseWeCreate-Regular
        dancingscript DancingScript-Regular DancingScript-Bold
        kristi Kristi
        rufscript Rufscript010
        ecolier-court Ecolier-court
        kaushanscript KaushanScript-Regular
        urw-base35 Z003-MediumItalic
    """,
    "initial": """
        ebgaramond-extra EBGaramond-Initials
        gotico-antiqua Zainer-Initials45mm
        katex KaTeX_Fraktur-Bold
        gamaliel Gamaliel
        isabella Isabella
        oldstandard OldStandard-Bold
    """,
    "math": """
        liberation2 LiberationSerif-Regular LiberationSerif-Bold LiberationSerif-Italic
        cmu cmunrm cmunbx cmunti
    """,
    "cyrillic": """
        liberation2 LiberationSerif-Regular LiberationSerif-Bold LiberationSerif-Italic
        liberation2 LiberationSans-Regular LiberationSans-Bold LiberationSans-Italic
        paratype PTF55F PTF75F PTF56F
        oldstandard OldStandard-Regular OldStandard-Bold OldStandard-Italic
    """,
    "arabic": """
        hosny-amiri Amiri-Regular Amiri-Bold Amiri-Slanted
        dejavu-core DejaVuSans DejaVuSans-Bold
    """,
    "hebrew": """
        liberation2 LiberationSerif-Regular LiberationSerif-Bold LiberationSerif-Italic
        liberation2 LiberationSans-Regular LiberationSans-Bold LiberationSans-Italic
    """,
    "cjk": """
        ipaexfont-mincho ipaexm ipaexg
        ipaexfont-gothic ipaexg
    """,
    "fallback": "dejavu-core DejaVuSans",
}
_FAMILY_ROWS = {name: [row.split() for row in text.strip().splitlines()] for name, text in _FAMILIES.items()}
_IRREGULAR_SIZE_CATEGORIES = ("blackletter", "handwriting", "early roman")
_BUNDLED_FAMILIES = {
    "serif": [("_er_____.pfb", "_eb_____.pfb", "_ei_____.pfb")],
    "sans": [("_a______.pfb", "_ab_____.pfb", "_ai_____.pfb"), ("Vera.ttf", "VeraBd.ttf", "VeraIt.ttf")],
    "monospace": [("com_____.pfb", "cob_____.pfb", "coo_____.pfb")],
}


@dataclass(frozen=True)
class FontCatalog:
    """Font families by category: a type style such as `serif`, or a script such as `arabic`."""

    families: dict[str, list[FontFamily]]

    @classmethod
    def from_directory(cls, directory: Path = SYSTEM_FONT_DIRECTORY) -> "FontCatalog":
        """Find every family below `directory`. Raise `UserError` naming the packages that are missing."""
        if missing_packages := " ".join(find_missing_font_packages(directory)):
            raise UserError(f"Fonts are missing from {directory}. Run: apt-get install {missing_packages}")
        paths, rows = _index_font_files(directory), _FAMILY_ROWS
        fallback = Face(paths[rows["fallback"][0][1]])
        return cls(
            {
                category: [
                    _build_family([paths[stem] for stem in stems], category, fallback)
                    for _, *stems in category_rows
                ]
                for category, category_rows in rows.items()
            }
        )

    @classmethod
    def from_reportlab(cls) -> "FontCatalog":
        """Use the Latin fonts that ReportLab bundles, which need no system package and embed in a PDF."""
        directory = Path(str(files("reportlab"))) / "fonts"
        return cls(
            {
                category: [_build_family([directory / name for name in names], category) for names in rows]
                for category, rows in _BUNDLED_FAMILIES.items()
            }
        )

    def sample_family(self, rng: Random, *categories: str) -> FontFamily:
        """Draw one of `categories`, then a family of it. A category that is absent counts as `serif`."""
        return rng.choice(self.families.get(rng.choice(categories)) or self.families["serif"])


def find_missing_font_packages(directory: Path = SYSTEM_FONT_DIRECTORY) -> list[str]:
    """Return the Debian packages whose fonts are not below `directory`."""
    stems = _index_font_files(directory).keys()
    rows = (row for category_rows in _FAMILY_ROWS.values() for row in category_rows)
    return sorted({f"fonts-{package}" for package, *required in rows if not stems >= set(required)})


def _index_font_files(directory: Path) -> dict[str, Path]:
    return {path.stem: path for path in sorted(directory.rglob("*.[ot]tf"))}


def _build_family(paths: Sequence[Path], category: str, fallback: Face | None = None) -> FontFamily:
    faces = [Face(path, fallback, category in _IRREGULAR_SIZE_CATEGORIES) for path in paths]
    return FontFamily(*faces, *faces[:1] * (3 - len(faces)))
