"""A scene of unaligned views, with dense ground truth between pairs of them."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from dotmo.data.lazy_arrays import select_items


@dataclass
class MultiViewScene:
    """Views of one scene from different positions.

    Attributes:
        directory: The scene's directory.
        paths: Image files.
        frames: (H, W) normalized luminance of each file.
        flow_paths: For each ordered pair of frame indices with ground truth, the `.npy` file of a `DenseFlow.field`.
            The reversed pair is always present too.
        mask: (H, W) uint8 for every frame; nothing is trained on or scored where it is 0.
    """

    directory: Path
    paths: Sequence[Path]
    frames: Sequence[np.ndarray]
    flow_paths: Mapping[tuple[int, int], Path]
    mask: np.ndarray | None = None

    @property
    def name(self) -> str:
        return self.directory.name

    def select_frames(self, indices: Sequence[int]) -> "MultiViewScene":
        """Return the scene of the frames at `indices`."""
        renumbered = {old: new for new, old in enumerate(indices)}
        flow_paths = {
            (renumbered[index0], renumbered[index1]): path
            for (index0, index1), path in self.flow_paths.items()
            if index0 in renumbered and index1 in renumbered
        }
        paths = select_items(self.paths, indices)
        return MultiViewScene(self.directory, paths, select_items(self.frames, indices), flow_paths, self.mask)
