"""Warnings on standard error."""

import sys
from collections.abc import Callable, Sequence

from tqdm import tqdm

MAX_LISTED_NAMES = 5

WarningHandler = Callable[[str], None]


def print_warning(message: str) -> None:
    """Print one line to standard error, above any progress bar."""
    tqdm.write(f"dotmo: {message}", sys.stderr)


def deduplicate_warnings(warn: WarningHandler) -> WarningHandler:
    """Return a handler that passes each distinct message to `warn` once."""
    seen_messages = set()

    def warn_once(message: str) -> None:
        if message not in seen_messages:
            seen_messages.add(message)
            warn(message)

    return warn_once


def format_names(names: Sequence[object], omitted_label: str = "more") -> str:
    """Join the first few `names` and count the rest, as in "a, b, c, d, e and 3 more"."""
    omitted_count = len(names) - MAX_LISTED_NAMES
    listed_names = ", ".join(map(str, names[:MAX_LISTED_NAMES]))
    return f"{listed_names} and {omitted_count} {omitted_label}" if omitted_count > 0 else listed_names
