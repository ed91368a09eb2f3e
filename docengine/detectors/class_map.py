"""Map a pretrained detector's classes to the user's classes."""

from collections.abc import Mapping, Sequence

from docengine.errors import UserError


class NoMatchingClassError(UserError):
    """A pretrained model is used without training, but it can detect none of the user's classes."""

    @classmethod
    def from_classes(cls, source: object, pretrained_classes: Sequence[str]) -> "NoMatchingClassError":
        """Build the error for the model or checkpoint `source`."""
        return cls(
            f"'{source}' is used without training, but none of its classes matches one of yours. "
            f"Train it, or set class_map, such as {{{pretrained_classes[-1]!r} = 'your class'}}. "
            f"Its classes are: {format_class_names(pretrained_classes)}."
        )


def match_classes(
    pretrained_classes: Sequence[str], user_classes: Sequence[str], class_map: Mapping[str, str]
) -> list[int | None]:
    """Return the index in `user_classes` of each of `pretrained_classes`, or None if it is unmapped.

    Matching is case-insensitive, and equal names need no entry in `class_map`.
    """
    for pretrained_name, user_name in class_map.items():
        if _find_class_index(pretrained_name, pretrained_classes) is None:
            raise UserError(
                f"Invalid key '{pretrained_name}' in class_map: it is not a class of the detector. "
                f"Use one of: {format_class_names(pretrained_classes)}."
            )
        if _find_class_index(user_name, user_classes) is None:
            raise UserError(
                f"Invalid value '{user_name}' in class_map: it is not one of your classes. "
                f"Use one of: {format_class_names(user_classes)}."
            )
    user_names = {pretrained_name.casefold(): user_name for pretrained_name, user_name in class_map.items()}
    return [
        _find_class_index(user_names.get(name.casefold(), name), user_classes) for name in pretrained_classes
    ]


def format_class_names(names: Sequence[str]) -> str:
    """Join the distinct non-empty `names` with commas."""
    return ", ".join(dict.fromkeys(filter(None, names)))


def _find_class_index(name: str, names: Sequence[str]) -> int | None:
    if name in names:
        return names.index(name)
    return next((index for index, other in enumerate(names) if other.casefold() == name.casefold()), None)
