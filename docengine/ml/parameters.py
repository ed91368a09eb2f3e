"""Base class and array types for learned parameters that are saved as plain JSON."""

from typing import Annotated

import numpy as np
from pydantic import BaseModel, ConfigDict, PlainSerializer, PlainValidator

_LIST_SERIALIZER = PlainSerializer(np.ndarray.tolist)
JsonArray = Annotated[np.ndarray, PlainValidator(lambda values: np.asarray(values)), _LIST_SERIALIZER]
JsonFloat32Array = Annotated[
    np.ndarray, PlainValidator(lambda values: np.asarray(values, np.float32)), _LIST_SERIALIZER
]


class SavedParameters(BaseModel):
    """Immutable parameters whose fields are JSON keys.

    To rename a field without breaking saved models, annotate it with `Field(alias=stored_key)`.
    """

    model_config = ConfigDict(frozen=True, validate_by_name=True, serialize_by_alias=True)
