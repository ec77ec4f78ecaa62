"""User-facing errors, which commands print as one line without a traceback, and argument validation."""

import importlib
import re
from types import ModuleType

_OUT_OF_MEMORY_PATTERN = re.compile(
    "OutOfMemoryError|out of memory|can't allocate memory|not enough memory|Insufficient memory|bad_alloc"
)


class InputError(ValueError):
    """Invalid user input. The message names the file or setting, and how to correct it."""


class MissingExtraError(InputError):
    """An optional dependency is not installed."""


def get_first_line(error: object) -> str:
    """Return the first line of an exception or message without its final period, or else the name of its type."""
    return next(iter(str(error).strip().splitlines()), type(error).__name__).rstrip(". ")


def is_out_of_memory(error: BaseException) -> bool:
    """Detect an allocation failure. torch's CPU allocator, CUDA and OpenCV report one only in an error's message."""
    return isinstance(error, MemoryError) or bool(_OUT_OF_MEMORY_PATTERN.search(f"{type(error).__name__} {error}"))


def import_extra(module_name: str, extra_name: str, purpose: str) -> ModuleType:
    """Import an optional dependency.

    Args:
        module_name: Module to import.
        extra_name: The extra of dotmo that installs it.
        purpose: The feature that requires it, as the subject of the error message.

    Returns:
        The module.

    Raises:
        MissingExtraError: The import failed.
    """
    try:
        return importlib.import_module(module_name)
    except ImportError:
        raise MissingExtraError(
            f"{purpose} needs {module_name}: run `pip install {module_name}` (dotmo's `{extra_name}` extra)"
        ) from None


def check_range(minimum: float, maximum: float, /, **settings: object) -> None:
    """Raise an InputError that names the first keyword argument that is not a number in [minimum, maximum]."""
    for name, value in settings.items():
        if isinstance(value, bool) or not isinstance(value, int | float) or not minimum <= value <= maximum:
            raise InputError(f"{name}={value!r}: give a number from {minimum:g} to {maximum:g}")


def check_integer_range(minimum: int, maximum: int, /, **settings: object) -> None:
    """Raise an InputError that names the first keyword argument that is not an integer in [minimum, maximum]."""
    for name, value in settings.items():
        if isinstance(value, bool) or not isinstance(value, int) or not minimum <= value <= maximum:
            raise InputError(f"{name}={value!r}: give a whole number from {minimum} to {maximum}")
