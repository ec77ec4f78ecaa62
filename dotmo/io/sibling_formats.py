"""Sibling formats: the files with one stem that a camera writes for one exposure, such as RAW+JPEG."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from itertools import combinations
from pathlib import Path

from dotmo.io.suffixes import HEIF_SUFFIXES, JPEG_SUFFIXES, RAW_SUFFIXES


@dataclass(frozen=True)
class CameraFormat:
    """A file format that cameras write. `decoder` is the module name of the optional package that it requires."""

    name: str
    suffixes: frozenset[str]
    decoder: str | None = None


# In order of preference, highest bit depth first. An MPO's primary image is never better than its sibling JPEG.
CAMERA_FORMATS = (
    CameraFormat("RAW", RAW_SUFFIXES, "rawpy"),
    CameraFormat("HEIF", HEIF_SUFFIXES - {".avif"}, "pillow_heif"),
    CameraFormat("AVIF", frozenset({".avif"})),
    CameraFormat("JPEG", JPEG_SUFFIXES),
    CameraFormat("MPO", frozenset({".mpo"})),
)


def get_camera_format(path: Path) -> CameraFormat | None:
    """Return the camera format that has the suffix of `path`, or None."""
    return next((candidate for candidate in CAMERA_FORMATS if path.suffix.lower() in candidate.suffixes), None)


def group_by_stem(paths: Iterable[Path]) -> list[list[Path]]:
    """Group paths that differ only in suffix or case. macOS, Windows and memory cards are case-insensitive."""
    groups = defaultdict(list)
    for path in paths:
        groups[str(path.with_suffix("")).casefold()].append(path)
    return list(groups.values())


def find_conflicting_pair(paths: Sequence[Path]) -> tuple[Path, Path] | None:
    """Find two files that a camera would not write for the same exposure.

    Args:
        paths: Files with a common stem.

    Returns:
        The first pair that has one format twice or includes a non-camera format, or None.
    """
    for first_path, second_path in combinations(paths, 2):
        formats = {get_camera_format(first_path), get_camera_format(second_path)}
        if None in formats or len(formats) == 1:
            return first_path, second_path
    return None


def sort_by_format_preference(paths: Sequence[Path]) -> list[Path]:
    """Sort the files of one exposure in the order of CAMERA_FORMATS, with other formats last."""
    return sorted(paths, key=lambda path: [*CAMERA_FORMATS, None].index(get_camera_format(path)))
