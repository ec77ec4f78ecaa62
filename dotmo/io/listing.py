"""Recursive listing of files and images in natural order."""

import os
import re
from collections.abc import Collection
from pathlib import Path, PurePath

from dotmo.io.suffixes import IMAGE_SUFFIXES

_DIGIT_RUN = re.compile(r"[0-9]+")


def _encode_number(match: re.Match[str]) -> str:
    """Prefix the significant digits with their count, so that string order is numeric order."""
    digits = match[0].lstrip("0")
    return f"0{chr(len(digits))}{digits}"


def natural_sort_key(path: str | PurePath) -> tuple[tuple[str, str], ...]:
    """Compute a sort key that compares runs of digits by value: `frame2` precedes `frame10`.

    Paths are compared component by component, so each directory's entries stay adjacent. All other characters compare
    by code point, independent of the locale, and so do ties such as `01` and `1`.

    Args:
        path: File name or path.

    Returns:
        A key that is equal only for equal paths.
    """
    return tuple((_DIGIT_RUN.sub(_encode_number, part), part) for part in PurePath(path).parts)


def is_hidden(name: str) -> bool:
    """Return whether a name is a dotfile, or a metadata directory of macOS or Synology."""
    return name.startswith(".") or name in ("__MACOSX", "@eaDir")


def is_image_name(name: str) -> bool:
    """Return whether a file name is not hidden and has a supported image suffix."""
    return not is_hidden(name) and Path(name).suffix.lower() in IMAGE_SUFFIXES


def _raise_error(error: OSError) -> None:
    raise error


def find_files(root: Path, excluded_paths: Collection[Path] = ()) -> list[Path]:
    """List the files in a directory tree that are not hidden.

    Each directory is visited once. Symbolic links are followed last, so that a directory that is also the target of a
    link is listed under its real name.

    Args:
        root: Directory to search.
        excluded_paths: Files and directory trees to omit.

    Returns:
        Paths that start with `root`, in natural order.
    """
    visited_directories = {path.resolve() for path in excluded_paths}
    files = []
    search_roots = [root]  # Grows during the loop, as links to directories are found.
    for search_root in search_roots:
        for directory, subdirectory_names, file_names in os.walk(search_root, onerror=_raise_error):
            if (real_path := Path(directory).resolve()) in visited_directories:
                subdirectory_names.clear()
                continue
            visited_directories.add(real_path)
            subdirectory_names[:] = sorted(name for name in subdirectory_names if not is_hidden(name))
            search_roots += [path for name in subdirectory_names if (path := Path(directory, name)).is_symlink()]
            files += [Path(directory, name) for name in file_names if not is_hidden(name)]
    excluded_files = {path.absolute() for path in excluded_paths}
    return sorted((path for path in files if path.absolute() not in excluded_files), key=natural_sort_key)


def find_images(root: Path) -> list[Path]:
    """List the image files in the directory tree `root`, in natural order."""
    return [path for path in find_files(root) if is_image_name(path.name)]
