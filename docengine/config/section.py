"""The base class of the settings models, which can restrict a step to the settings that it declares."""

from collections.abc import Collection
from typing import TYPE_CHECKING, Self

from pydantic import BaseModel, ConfigDict


class UndeclaredAccessError(RuntimeError):
    """A bug in a pipeline step: it accesses a setting, table or model that it does not declare."""


class SettingsSection(BaseModel):
    """The base class of the settings models: immutable, strictly typed, and closed to unknown keys."""

    model_config = ConfigDict(extra="forbid", strict=True, frozen=True, use_attribute_docstrings=True)

    _key_prefix: str = ""
    """In a copy made by `restrict_to`, the section's name and a dot."""

    def restrict_to(self, keys: Collection[str], key_prefix: str = "") -> Self:
        """Return a copy in which reading a setting that is not in `keys` raises `UndeclaredAccessError`.

        `keys` are dotted keys or section names.
        """
        restricted = self.model_copy()
        restricted._key_prefix = key_prefix
        for name, value in vars(self).items():
            if key_prefix + name in keys:
                continue
            if isinstance(value, SettingsSection):
                vars(restricted)[name] = value.restrict_to(keys, f"{name}.")
            else:
                del vars(restricted)[name]
        return restricted

    if not TYPE_CHECKING:  # a visible `__getattr__` would make type checkers accept any attribute name

        def __getattr__(self, name):
            if name in type(self).model_fields:
                raise UndeclaredAccessError(
                    f"The step reads the setting {self._key_prefix}{name}, which it does not declare. "
                    "Add the key to the step's `settings` or `untracked_settings`."
                )
            return super().__getattr__(name)

        def model_dump(self, **options):
            """Dump the fields. Unlike pydantic's method, raise for one that `restrict_to` has removed."""
            excluded_names = options.get("exclude") or ()
            for name in options.get("include") or type(self).model_fields:
                if name not in excluded_names and isinstance(value := getattr(self, name), SettingsSection):
                    value.model_dump()
            return super().model_dump(**options)
