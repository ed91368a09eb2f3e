"""Parse JSON label files and validate them against pydantic models."""

import json
from pathlib import Path

from pydantic import BaseModel, ConfigDict, ValidationError

from docengine.errors import UserError


class JsonModel(BaseModel):
    """The base class of the records in a JSON label file."""

    # Tools write the same id both as 1 and as "1".
    model_config = ConfigDict(coerce_numbers_to_str=True, allow_inf_nan=False, str_strip_whitespace=True)


def parse_json(content: bytes | str, path: Path) -> object:
    """Decode `content`, or raise a `UserError` that names `path`."""
    try:
        return json.loads(content)
    except UnicodeDecodeError as error:
        raise UserError(f"{path} is not UTF-8 text. Save it as UTF-8.") from error
    except (ValueError, RecursionError) as error:
        raise UserError(f"{path} is not valid JSON: {error}.") from error


def validate_json[Model: JsonModel](model: type[Model], data: object, error_prefix: str) -> Model:
    """Return `data` as a `model`, or raise a `UserError` with `error_prefix` and the first invalid key."""
    try:
        return model.model_validate(data)
    except ValidationError as error:
        first_error = error.errors()[0]
        key = ".".join(map(str, first_error["loc"]))
        raise UserError(f"{error_prefix}. At {key}: {first_error['msg']}.") from error
