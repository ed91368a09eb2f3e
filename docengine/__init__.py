"""The library behind the docengine command. The names in `__all__` are its public interface."""

from typing import TYPE_CHECKING

from docengine.errors import UserError

if TYPE_CHECKING:
    from docengine.prediction.model import Model, load_model
    from docengine.prediction.results import PageLayout, Region, Skipped

__all__ = ["Model", "PageLayout", "Region", "Skipped", "UserError", "load_model"]


def __getattr__(name: str) -> object:
    """Import the public names lazily, because every command imports this package."""
    if name not in __all__:
        raise AttributeError(f"module 'docengine' has no attribute {name!r}")
    from docengine.prediction import model, results

    return getattr(results if hasattr(results, name) else model, name)
