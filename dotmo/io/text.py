"""Parsing of user-written text files."""

import math
from pathlib import Path

import numpy as np

from dotmo.errors import InputError


class NumberSyntaxError(ValueError):
    """A token that is not a finite number. The message has its line and text, but not the file."""


def read_text(path: Path) -> str:
    """Read a UTF-8 file, with or without a byte order mark."""
    try:
        return path.read_text(encoding="utf-8-sig")
    except UnicodeDecodeError:
        raise InputError(f"{path}: not UTF-8 text; save it as UTF-8") from None


def _parse_number(token: str, line_number: int) -> float:
    try:
        number = float(token)
    except ValueError:
        problem = "contains a comma" if "," in token else "is not a number"
        raise NumberSyntaxError(f"{token[:40]!r} on line {line_number} {problem}") from None
    if not math.isfinite(number):
        raise NumberSyntaxError(f"{token[:40]!r} on line {line_number} is not finite")
    return number


def parse_number_rows(path: Path) -> dict[int, list[float]]:
    """Parse whitespace-separated finite numbers. Blank lines and `#` comments are skipped.

    Args:
        path: A UTF-8 text file.

    Returns:
        Each row by its line number, counted from 1.

    Raises:
        NumberSyntaxError: A token is not a finite number.
    """
    return {
        line_number: [_parse_number(token, line_number) for token in tokens]
        for line_number, line in enumerate(read_text(path).splitlines(), 1)
        if (tokens := line.partition("#")[0].split())
    }


def read_numbers(path: Path, column_count: int) -> np.ndarray:
    """Read a table of finite numbers that are separated by spaces or tabs.

    Args:
        path: A UTF-8 text file.
        column_count: Required length of each row.

    Returns:
        Float64 (N, column_count), with N >= 1.
    """
    remedy = f"write {column_count} numbers per line, with spaces between them and a point for decimals"
    try:
        rows = parse_number_rows(path)
    except NumberSyntaxError as error:
        raise InputError(f"{path}: {error}; {remedy}") from None
    if not rows:
        raise InputError(f"{path}: contains no numbers; {remedy}")
    for line_number, row in rows.items():
        if len(row) != column_count:
            raise InputError(f"{path}: line {line_number} has {len(row)} numbers; {remedy}")
    return np.array(list(rows.values()))
