"""Every setting, with its default and description. The comments in docengine.toml are generated from it."""

import os
import re
from pathlib import Path
from typing import Annotated, Any, Literal, Self
from urllib.parse import urlsplit

from pydantic import Field, JsonValue, field_validator
from pydantic.fields import FieldInfo

from docengine.config.detector_file import find_load_from
from docengine.config.presets import parse_hugging_face_source
from docengine.config.section import SettingsSection
from docengine.errors import UserError
from docengine.structures.roles import Role

NonNegativeNumber = Annotated[float, Field(ge=0, allow_inf_nan=False)]
NonNegativeInteger = Annotated[int, Field(ge=0)]
LabelSource = Literal["fused", "teacher", "prior"]
FusionMethod = Literal["auto", "ranked", "fixed", "inverse-variance", "gated"]


class LayoutClass(SettingsSection):
    """A region class, with an optional description for the LLM prompt and an optional role."""

    name: Annotated[str, Field(min_length=1)]
    description: str = ""
    role: Role | None = Field(default=None, exclude=True)
    """None: inferred from `name`. It is not dumped, so steps that track `classes` do not depend on it."""

    @field_validator("role", mode="before")
    @classmethod
    def _normalize_role(cls, role: Any) -> Any:
        """Accept `list item` and `list_item` for `list-item`."""
        return re.sub(r"[ _]", "-", role.strip().lower()) if isinstance(role, str) else role


class InputSettings(SettingsSection):
    """The section `[inputs]`: page files and label files."""

    pages: list[str] = []
    """Page files, and directories of them. Set by `init` and `add`."""
    labels: list[str] = []
    """COCO files of training labels, created by `--labels`. The last file that lists a page applies."""
    test: str | None = None
    """A COCO file of test labels, created by `--test`. Its documents are evaluated and never trained on."""
    empty_pages: Literal["blank", "unlabelled"] | None = None
    """Meaning of a page without regions, if its file gives none. Unset: `blank` if it has no content."""
    class_map: dict[str, str] = {}
    """Renames, merges or drops classes in labels and `llm.answers`: `{title = "heading", noise = ""}`."""
    sample: Annotated[int, Field(ge=1)] | None = None
    """Maximum number of unlabelled pages, for a pilot run. Unset it for a full run, which reuses results."""
    document_pattern: str | None = None
    """A regular expression searched for in each page name. Its first group is the page's document."""

    @field_validator("class_map")
    @classmethod
    def _validate_class_map(cls, class_map: dict[str, str]) -> dict[str, str]:
        """Require an idempotent map: corrected exports are imported with the new names, and mapped again."""
        class_map = {old_name.strip(): new_name.strip() for old_name, new_name in class_map.items()}
        if chained_names := sorted(name for name in class_map.values() if class_map.get(name, name) != name):
            raise ValueError(f"{chained_names[0]} is both a key and a value. Choose another new name")
        return class_map

    @field_validator("document_pattern")
    @classmethod
    def _validate_document_pattern(cls, pattern: str) -> str:
        try:
            group_count = re.compile(pattern).groups
        except re.error as error:
            raise ValueError(f"{pattern!r} is not a valid regular expression ({error})") from error
        if not group_count:
            raise ValueError(f"{pattern!r} has no capture group. Add one, as in ^(.+)_p\\d+")
        return pattern


class OcrSettings(SettingsSection):
    """The section `[ocr]`."""

    lang: str = "eng"
    """Tesseract language codes, such as `eng` or `deu+fra`."""

    @field_validator("lang")
    @classmethod
    def _validate_language_codes(cls, lang: str) -> str:
        if not re.fullmatch(r"\w[\w/-]*(\+\w[\w/-]*)*", lang):
            raise ValueError(f"expected Tesseract language codes joined by +, as in deu+fra, got {lang!r}")
        return lang


_SECRET_PARAMETER_PATTERN = re.compile(r"(key|token|headers|query)$|secret|password|credential|auth", re.I)
_RESERVED_PARAMETER_PATTERN = re.compile(
    r"n|best_of|candidate_?count|max_?(completion_|new_|output_?)?tokens|(num|n)_predict|models?|messages|prompt"
    r"|stream|tools|plugins|web_search_options|service_tier|speed|deployment_id|.*(timeout|retries|fallbacks)"
    r"|drop_params|.*(_base|_url|endpoint)",
    re.I,
)


class LlmSettings(SettingsSection):
    """The section `[llm]`: the LLM prior's model and budget."""

    model: str | None = None
    """A litellm model name. While it is unset, no page text leaves the machine."""
    api_base: str | None = None
    """The base URL of the model's server, if not the provider's. Its key is in `LLM_API_KEY_<HOST>`."""
    answers: str | None = None
    """A COCO file of scored regions to use as the LLM's responses, instead of `llm.model`."""
    max_pages: NonNegativeInteger | None = None
    """Maximum number of pages to query. Those most informative for the local prior are chosen."""
    max_usd: NonNegativeNumber = 5.0
    """Spending limit in US dollars, over all runs of this workspace."""
    input_usd_per_million: NonNegativeNumber | None = None
    """Price per million input tokens, for a model that is not in litellm's price list."""
    output_usd_per_million: NonNegativeNumber | None = None
    """Price per million output tokens, for a model that is not in litellm's price list."""
    concurrency: Annotated[int, Field(ge=1, le=256)] = 8
    """Maximum number of concurrent requests."""
    timeout: Annotated[NonNegativeNumber, Field(gt=0)] | None = None
    """Timeout of one attempt, in seconds. The default is 120, plus 0.1 per token allowed for reasoning."""
    max_tokens: Annotated[int, Field(ge=1, le=10**7)] | None = None
    """Output limit of one request, including reasoning. The default follows the page and the model."""
    parameters: dict[str, JsonValue] = {}
    """Further parameters of each request: `{reasoning_effort = "low", temperature = 0.6}`."""

    @field_validator("parameters")
    @classmethod
    def _validate_parameters(cls, parameters: dict[str, JsonValue]) -> dict[str, JsonValue]:
        """Reject, at any depth, the names of credentials and of parameters that invalidate the cost bound."""
        for name, value in parameters.items():
            if _SECRET_PARAMETER_PATTERN.search(name):
                raise ValueError(f"{name} is not allowed. Put API keys in the environment")
            if _RESERVED_PARAMETER_PATTERN.fullmatch(name):
                raise ValueError(
                    f"{name} is not allowed, since it changes the destination or the cost of a request. "
                    "Use llm.model, llm.api_base, llm.max_tokens or llm.timeout"
                )
            for item in value if isinstance(value, list) else [value]:
                if isinstance(item, dict):
                    cls._validate_parameters(item)
        return parameters

    @field_validator("api_base")
    @classmethod
    def _validate_api_base(cls, url: str) -> str:
        """Reject credentials in `url`. The messages omit the value, since it may contain a secret."""
        parts = urlsplit(url)
        if parts.scheme not in ("http", "https") or not parts.hostname:
            raise ValueError("expected an HTTP or HTTPS URL, such as http://localhost:8000/v1")
        if parts.username or parts.password or not re.fullmatch(r"(api-version=[\w.-]+)?", parts.query):
            raise ValueError("must contain no credentials or query string. Put API keys in the environment")
        return url

    @property
    def is_enabled(self) -> bool:
        """Whether a model or an answers file is set, and `max_pages` is not 0."""
        return bool(self.model or self.answers) and self.max_pages != 0


class DetectorSettings(SettingsSection):
    """The section `[teacher]`, and the part of `[student]` that is common to both detectors."""

    config: str = "dense"
    """`dense`, `rtmdet`, `swiftformer-detr`, `layoutlmv3`, `hf:NAME_OR_PATH`, or an MMDetection config."""
    checkpoint: str | None = None
    """Initial weights, instead of the config's `load_from`. With `minutes = 0` they are used unchanged."""
    class_map: dict[str, str] = {}
    """Maps a checkpoint's or `hf:` model's classes to the workspace's: `{"section_header" = "heading"}`."""
    options: dict[str, bool | int | Annotated[float, Field(allow_inf_nan=False)]] = {}
    """Overrides of the config's numeric and boolean values: `{"page_input.long_side" = 1024}`."""
    minutes: NonNegativeNumber | None = None
    """Training time budget. The default grows with the data. 0 without a checkpoint disables this model."""
    steps: NonNegativeInteger | None = None
    """Number of training steps, instead of `minutes`, so that results do not depend on machine speed."""

    _config_directory: Path = Path()
    """The directory at which a relative `config` starts. See `Settings.with_directory`."""

    @property
    def is_trained(self) -> bool:
        """Whether the training budget (`steps` if set, else `minutes`) is not 0."""
        return (self.minutes if self.steps is None else self.steps) != 0

    @property
    def is_enabled(self) -> bool:
        """Whether the detector is trained or has pretrained weights."""
        return self.is_trained or self.has_weights

    @property
    def has_weights(self) -> bool:
        """Whether the detector has pretrained weights, and so can predict without training."""
        if self.checkpoint is not None or parse_hugging_face_source(self.config) is not None:
            return True
        config_path = self._config_directory / os.path.expanduser(self.config)  # noqa: PTH111 - never raises
        try:
            return config_path.is_file() and find_load_from(str(config_path)) is not None
        except UserError:  # an unreadable config is reported when its step is planned
            return False


class StudentSettings(DetectorSettings):
    """The section `[student]`: the detector and its semi-supervised training options."""

    recipe: Literal["default", "paper"] = "default"
    """The training preset. It supplies the value of each option below that is unset."""
    labels: LabelSource | None = None
    """Source of the pseudo-labels: `fused`, or the unfused regions of the `teacher` or the `prior`."""
    pseudo_weight: NonNegativeNumber | None = None
    """Weight of the pseudo-label loss. 0 trains on the ground truth only."""
    mix_pages: bool | None = None
    """Sample labelled and pseudo-labelled pages into one batch. If false, each step has a batch of each."""
    strong_views: bool | None = None
    """Augment with stretching, photometric jitter and vertical CutMix. If false, only with mild scaling."""
    soft_labels: bool | None = None
    """Apply label smoothing to the class of a soft label. If false, its target is one-hot."""
    ignore_uncertain: bool | None = None
    """Exclude areas with only uncertain candidates from the loss. If false, they are background."""
    curriculum: bool | None = None
    """Train on confident teacher labels first, then fused labels, then prior-only labels of rare classes."""
    relabel_every: Annotated[int, Field(ge=0, le=11)] | None = None
    """Interval in epochs, of 12, at which fusion is repeated with an EMA teacher. 0 disables this."""
    ema_momentum: Annotated[float, Field(ge=0, lt=1)] | None = None
    """Momentum of the EMA teacher: the fraction of its weights that is retained at each step."""
    consistency_weight: NonNegativeNumber | None = None
    """Weight of the loss that aligns a region's visual feature with its text embedding. 0 disables it."""
    text_encoder: Annotated[str, Field(min_length=1)] | None = None
    """The Hugging Face model name, or directory, of the text encoder for that loss."""


class FuseSettings(SettingsSection):
    """The section `[fuse]`."""

    method: FusionMethod = "auto"
    """`ranked`, the paper's `fixed`, `inverse-variance` or `gated`, or `auto` to select on held-out pages."""
    precision: Annotated[float, Field(gt=0, lt=1)] = 0.9
    """Target precision of the accepted labels, at IoU 0.5. Each class's threshold is derived from it."""


class Settings(SettingsSection):
    """The content of docengine.toml."""

    classes: list[LayoutClass] = []
    """Class names, or `{name = "...", description = "...", role = "..."}`. Default: the labels' classes."""
    executor: str = "local"
    """Where shards run: `local`, on all cores, or Ray at `auto`, `HOST:PORT` or `ray://HOST:PORT`."""
    device: Literal["auto", "cpu", "cuda", "mps"] = "auto"
    """Where detectors train and run. `auto` is `cuda` if present. An unusable GPU falls back to `cpu`."""
    inputs: InputSettings = InputSettings()
    ocr: OcrSettings = OcrSettings()
    llm: LlmSettings = LlmSettings()
    teacher: DetectorSettings = DetectorSettings()
    student: StudentSettings = StudentSettings()
    fuse: FuseSettings = FuseSettings()

    @field_validator("executor")
    @classmethod
    def _validate_executor(cls, executor: str) -> str:
        """Require `local` or a Ray address. The message omits the value, since it may contain a secret."""
        address = re.fullmatch(r"(?:ray://)?(?:[\w.-]+|\[[\da-fA-F:.]+\]):(\d{1,5})", executor, re.ASCII)
        if executor not in ("local", "auto") and not (address and 0 < int(address[1]) < 2**16):
            raise ValueError(
                "expected local, or a Ray address (auto, HOST:PORT or ray://HOST:PORT) "
                "with no password or query string"
            )
        return executor

    @field_validator("classes", mode="before")
    @classmethod
    def _expand_class_shorthand(cls, classes: Any) -> Any:
        if isinstance(classes, dict):
            return [{"name": name, "description": description} for name, description in classes.items()]
        if isinstance(classes, list):
            return [{"name": entry} if isinstance(entry, str) else entry for entry in classes]
        return classes

    @field_validator("classes")
    @classmethod
    def _validate_unique_classes(cls, classes: list[LayoutClass]) -> list[LayoutClass]:
        names = [entry.name for entry in classes]
        if duplicate_names := sorted({name for name in names if names.count(name) > 1}):
            raise ValueError(f"duplicate class names: {', '.join(duplicate_names)}")
        return classes

    @property
    def configured_roles(self) -> dict[str, Role]:
        """The role of each class that has one in `classes`, by class name."""
        return {entry.name: entry.role for entry in self.classes if entry.role}

    def with_directory(self, directory: Path) -> Self:
        """Return a copy whose detector sections find a relative `config` in `directory`."""
        sections = {"teacher": self.teacher.model_copy(), "student": self.student.model_copy()}
        for section in sections.values():
            section._config_directory = directory
        return self.model_copy(update=sections)

    def to_flat_dict(self) -> dict[str, Any]:
        """Return each setting's JSON-compatible value, by dotted key."""
        values: dict[str, Any] = {}
        for name, value in self.model_dump().items():
            if isinstance(value, dict):
                values |= {f"{name}.{key}": section_value for key, section_value in value.items()}
            else:
                values[name] = value
        return values


def get_setting_fields() -> dict[str, FieldInfo]:
    """Return each setting's pydantic field (type, default and description), by dotted key."""
    fields: dict[str, FieldInfo] = {}
    for name, field in Settings.model_fields.items():
        if isinstance(field.default, SettingsSection):
            section_fields = type(field.default).model_fields
            fields |= {f"{name}.{key}": section_field for key, section_field in section_fields.items()}
        else:
            fields[name] = field
    return fields
