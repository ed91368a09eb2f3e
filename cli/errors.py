"""Messages for errors that the user or the environment caused."""

import errno
import os
from collections.abc import Iterator

from docengine.errors import UserError

_DISK_FULL_ERRNOS = (errno.ENOSPC, errno.EDQUOT)
_OPENCV_GUI_LIBRARIES = ("libGL", "libglib", "libgthread", "libxcb")


def format_expected_error(error: Exception) -> str | None:
    """Return the cause and the remedy, or None if `error` is a bug and needs its traceback."""
    from docengine.storage.integrity import is_corrupt_database_error

    if any(map(_is_disk_full_error, _iter_error_chain(error))):
        return "The disk is full. Free some space and run again: finished work is kept."
    if isinstance(error, UserError):
        return str(error)
    if is_corrupt_database_error(error):
        return f"The workspace's ledger is corrupt ({error}). `docengine run` restores it."
    if type(error).__name__ == "ArrowInvalid" and "Parquet" in str(error):
        return "A Parquet file in the workspace's tables is corrupt. `docengine run` rebuilds it."
    if isinstance(error, OSError) and error.errno == errno.EEXIST:
        return f"{error.filename} is a file, but a directory is required. Pass another path."
    if isinstance(error, OSError) and error.errno in (errno.EACCES, errno.EROFS, errno.ENOTDIR):
        return f"{error.filename}: {error.strerror}."
    if isinstance(error, ImportError) and any(library in str(error) for library in _OPENCV_GUI_LIBRARIES):
        # mmcv-lite installs OpenCV's GUI build wherever the installer cannot override that dependency.
        return (
            f"OpenCV failed to load ({error}). Run: sudo apt-get install libgl1 libglib2.0-0\n"
            "Or, without root: pip install --force-reinstall --no-deps opencv-python-headless"
        )
    if isinstance(error, ModuleNotFoundError) and error.name and _is_declared_dependency(error.name):
        return (
            f"The package {error.name} is missing. A predict-only install runs only `predict`, with an ONNX "
            "student or none. Install docengine with all its dependencies."
        )
    return None


def _is_declared_dependency(module_name: str) -> bool:
    from importlib.metadata import requires

    prefix = module_name.partition(".")[0].replace("_", "-")
    return any(entry.startswith(prefix) and "extra ==" not in entry for entry in requires("docengine") or ())


def _is_disk_full_error(error: BaseException) -> bool:
    """Check SQLite's code and the message too: safetensors and `shutil.copytree` discard the errno."""
    return (
        getattr(error, "errno", None) in _DISK_FULL_ERRNOS
        or getattr(error, "sqlite_errorname", None) == "SQLITE_FULL"
        or (
            not isinstance(error, UserError)
            and any(os.strerror(code) in str(error) for code in _DISK_FULL_ERRNOS)
        )
    )


def _iter_error_chain(error: BaseException | None) -> Iterator[BaseException]:
    """Yield `error` and its causes: torch raises a different error when it closes a file it cannot write."""
    while error:
        yield error
        error = error.__cause__ or (None if error.__suppress_context__ else error.__context__)
