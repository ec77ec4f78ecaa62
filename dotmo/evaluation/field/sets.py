"""Discovery of image sets, and of what is known about their geometry."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Self

import numpy as np

from dotmo.data.scenes import MASK
from dotmo.errors import InputError
from dotmo.evaluation.field.cameras import get_camera_path
from dotmo.evaluation.field.frame_warp import FrameWarp
from dotmo.io.listing import find_images
from dotmo.io.ownership import exclude_dotmo_outputs
from dotmo.io.sibling_formats import find_conflicting_pair, group_by_stem, sort_by_format_preference

WEBCAM = "webcam"
SURVEY = "survey"
PHOTOS = "photos"
NAMED_KINDS = ("tourist", "daynight", WEBCAM)  # Selected by the name of the set's parent directory.
KINDS = (*NAMED_KINDS, SURVEY, PHOTOS)
RANSAC_KINDS = ("tourist", "daynight", PHOTOS)  # Their geometry is estimated from the matches.


@dataclass
class FieldSet:
    """The images of one directory. Every pair of them is matched."""

    directory: Path
    name: str
    kind: str  # One of `KINDS`
    paths: list[Path]
    mask_path: Path | None
    frame_warps: list[FrameWarp] = field(default_factory=list)  # One per frame, if some frames share a camera pose.
    pose_labels: list[int] = field(default_factory=list)  # Equal for frames that share a camera pose.

    def truncate(self, image_count: int) -> Self:
        """Return a copy with at most the first `image_count` images."""
        return replace(
            self,
            paths=self.paths[:image_count],
            frame_warps=self.frame_warps[:image_count],
            pose_labels=self.pose_labels[:image_count],
        )


def _drop_sibling_formats(paths: list[Path]) -> list[Path]:
    """Of a RAW+JPEG pair or the like, keep the lowest bit depth, since COLMAP would get that file without dotmo."""
    return [
        path
        for group in group_by_stem(paths)
        for path in (group if find_conflicting_pair(group) else sort_by_format_preference(group)[-1:])
    ]


def _infer_kind(directory: Path, paths: list[Path]) -> str:
    """A survey is identified by its camera files, because "survey" is a common directory name."""
    if (parent_name := directory.absolute().parent.name) in NAMED_KINDS:
        return parent_name
    return SURVEY if any(get_camera_path(path).is_file() for path in paths) else PHOTOS


def find_sets(root: Path, seed: int) -> list[FieldSet]:
    """Find the image sets in a directory tree.

    Args:
        root: Every directory at or below it that directly contains images is a set.
        seed: Seed for the homographies of webcam frames.

    Returns:
        The sets, sorted by kind and then by path.
    """
    if not root.is_dir():
        raise InputError(f"{root}: no such directory; give a directory of images, or one with a directory per set")
    image_paths = find_images(root)
    mask_paths = {path.parent: path for path in image_paths if path.name.lower() == MASK}
    paths_by_directory = defaultdict(list)
    for path in exclude_dotmo_outputs([path for path in image_paths if path.name.lower() != MASK]):
        paths_by_directory[path.parent].append(path)
    image_sets = []
    for directory, paths in sorted(paths_by_directory.items()):
        name = root.resolve().name if directory == root else directory.relative_to(root).as_posix()
        kind = _infer_kind(directory, paths)
        image_sets.append(FieldSet(directory, name, kind, _drop_sibling_formats(paths), mask_paths.get(directory)))
    image_sets.sort(key=lambda image_set: KINDS.index(image_set.kind))
    # Homographies are sampled before `select_sets`, so that the selection does not change a set's results.
    rng = np.random.default_rng(seed)
    for set_index, image_set in enumerate(image_sets):
        if image_set.kind == WEBCAM:
            image_set.frame_warps = [
                FrameWarp.sample(seed + set_index + index, rng) for index in range(len(image_set.paths))
            ]
            image_set.pose_labels = [0] * len(image_set.paths)
    return image_sets


def _get_selectors(image_set: FieldSet) -> set[str]:
    return {image_set.name, image_set.directory.name, image_set.kind}


def select_sets(image_sets: list[FieldSet], names: Sequence[str], root: Path) -> list[FieldSet]:
    """Filter sets by `data.scenes`.

    Args:
        image_sets: Result of `find_sets`.
        names: Each is a set's path relative to `root`, its directory name or its kind. Empty selects all sets.
        root: For the error message about an unknown name.

    Returns:
        The selected sets, in their original order.
    """
    if unknown_names := set(names).difference(*map(_get_selectors, image_sets)):
        raise InputError(f"{root}: no set or kind named {', '.join(sorted(unknown_names))}; check data.scenes")
    return [image_set for image_set in image_sets if not names or _get_selectors(image_set) & set(names)]
