"""Scenes on disk: aligned frames, HPatches sequences and WxBS-style pairs."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import cv2
import numpy as np
import torch

from dotmo.data.alignment import find_misaligned_frame
from dotmo.data.lazy_arrays import select_items
from dotmo.data.warps import Motion, View, warp
from dotmo.errors import InputError
from dotmo.io.listing import find_images, is_hidden
from dotmo.io.ownership import exclude_dotmo_outputs
from dotmo.io.read import read_image
from dotmo.io.text import read_numbers
from dotmo.luminance import content_level, luminance, relative_to

SAMPLES = Path(__file__).parent / "samples"
MASK = "mask.png"


class UnalignedFramesError(InputError):
    """The frames of a scene do not share one pixel grid, and no homographies relate them."""


@dataclass
class Scene:
    """Frames of one scene under different lightings, related by homographies.

    Attributes:
        name: Name of the scene's directory.
        paths: Image files.
        frames: (H, W) luminance of each file, divided by its reference luminance.
        frame_to_scene: (3, 3) homography from each frame's pixels to the scene's coordinates.
        levels: Reference luminance of each frame.
        mask: (H, W) uint8 in each frame's own pixels; nothing is trained on or scored where it is 0.
    """

    name: str
    paths: Sequence[Path]
    frames: Sequence[np.ndarray]
    frame_to_scene: Sequence[np.ndarray]
    levels: Sequence[float]
    mask: np.ndarray | None = None

    def select_frames(self, indices: Sequence[int]) -> "Scene":
        """Return the scene of the frames at `indices`."""
        fields: tuple[Any, ...] = (self.paths, self.frames, self.frame_to_scene, self.levels)
        paths, frames, to_scene, levels = (select_items(field, indices) for field in fields)
        return Scene(self.name, paths, frames, to_scene, levels, self.mask)


def read_relative(path: Path, longest_side: int | None = None) -> tuple[np.ndarray, np.ndarray, float]:
    """Read an image as normalized luminance.

    Args:
        path: The image file.
        longest_side: A larger image is downsampled to this many pixels. None keeps the size.

    Returns:
        The (H, W) luminance divided by the reference luminance, the (3, 3) homography from the file's pixels to
        that array, and the reference luminance.
    """
    luma = luminance(torch.from_numpy(read_image(path).pixels).permute(2, 0, 1)[None])
    level = content_level(luma)
    frame = relative_to(luma, level)[0, 0].numpy()
    scale = min(1.0, (longest_side or np.inf) / max(frame.shape))
    if scale < 1:
        frame = cv2.resize(frame, None, fx=scale, fy=scale, interpolation=cv2.INTER_AREA)
    return frame, np.array([[scale, 0, (scale - 1) / 2], [0, scale, (scale - 1) / 2], [0, 0, 1]]), level.item()


def list_scene_directories(root: Path | None, names: Sequence[str] = ()) -> list[Path]:
    """List the directories in `root` that contain images, restricted to `names` if given. None means `SAMPLES`."""
    root = root or SAMPLES
    if not root.is_dir():
        raise InputError(f"{root}: no such directory; give one that contains a directory per scene")
    directories = [path for path in sorted(root.iterdir()) if path.is_dir() and not is_hidden(path.name)]
    directories = [directory for directory in directories if find_images(directory)]
    if not directories:
        raise InputError(f"{root}: no scenes here; put each scene's frames in a subdirectory of their own")
    if missing := set(names) - {directory.name for directory in directories}:
        raise InputError(f"{root}: no scene named {', '.join(sorted(missing))}; check the names")
    return [directory for directory in directories if not names or directory.name in names]


def list_frame_paths(directory: Path) -> list[Path]:
    """List a scene's image files, without its mask and dotmo's own outputs."""
    paths = exclude_dotmo_outputs([path for path in find_images(directory) if path.name.lower() != MASK])
    # The Webcam set keeps color and gray copies of each split.
    color_paths = [path for path in paths if path.parent.name == "image_color"]
    return [path for path in color_paths if path.parent.parent.name == "test"] or color_paths or paths


def _read_homography_from_first(path: Path) -> np.ndarray:
    if path.stem == "1":
        return np.eye(3)
    candidates = [path.with_name(f"H_1_{path.stem}{suffix}") for suffix in ("", ".txt")]
    source = next((candidate for candidate in candidates if candidate.is_file()), None)
    if source is None:
        raise InputError(f"{candidates[0]}: missing; every frame but 1 needs its homography")
    homography = read_numbers(source, 3)
    if homography.shape != (3, 3) or np.linalg.matrix_rank(homography) < 3:
        raise InputError(f"{source}: not an invertible 3×3 matrix; write three rows of three numbers")
    return homography


def read_scene_mask(directory: Path, frames: Sequence[np.ndarray], file_to_frame: np.ndarray) -> np.ndarray | None:
    """Read a scene's `mask.png`.

    Args:
        directory: The scene's directory.
        frames: Its loaded frames, which must all have the mask's size.
        file_to_frame: The (3, 3) downsampling homography of the frames.

    Returns:
        (H, W) uint8 that is 1 at usable pixels, or None if there is no mask.
    """
    if not (path := next((path for path in directory.iterdir() if path.name.lower() == MASK), None)):
        return None
    mask = np.float32(read_image(path).pixels.max(2) > 0)
    scale = file_to_frame[0, 0]
    mask = cv2.resize(mask, None, fx=scale, fy=scale, interpolation=cv2.INTER_AREA)
    if any(frame.shape != mask.shape for frame in frames):
        raise InputError(f"{path}: its size differs from a frame's; give the mask and all frames one size")
    return (mask > 0.999).astype(np.uint8)


def load_scene(
    directory: Path, longest_side: int, frames: int | None = None, rng: np.random.Generator | None = None
) -> Scene:
    """Load a scene and validate its alignment.

    Args:
        directory: Contains aligned frames, or frames with HPatches-style `H_1_k` homographies.
        longest_side: Larger frames are downsampled to this many pixels.
        frames: Maximum number of frames to load. None loads all.
        rng: If given, the frames are shuffled before the first `frames` are selected.

    Returns:
        The scene.

    Raises:
        UnalignedFramesError: There are no homographies, and the frames differ in size or are shifted.
    """
    paths = list_frame_paths(directory)
    if len(paths) < 2:
        raise InputError(f"{directory}: only one frame; a scene needs two or more, under different light")
    paths = [paths[index] for index in (rng.permutation(len(paths)) if rng else range(len(paths)))][:frames]
    images, downsamplings, levels = zip(*(read_relative(path, longest_side) for path in paths))
    mask = read_scene_mask(directory, images, downsamplings[0])
    if any(re.fullmatch(r"H_1_\d+(\.txt)?", path.name) for path in directory.iterdir()):
        to_scene = [
            downsamplings[0] @ np.linalg.inv(file_to_frame @ _read_homography_from_first(path))
            for path, file_to_frame in zip(paths, downsamplings)
        ]
        return Scene(directory.name, paths, list(images), to_scene, levels, mask)
    for path, image, file_to_frame in zip(paths, images, downsamplings):
        if image.shape != images[0].shape or file_to_frame[0, 0] != downsamplings[0][0, 0]:
            raise UnalignedFramesError(
                f"{path}: its size differs from {paths[0].name}; crop the frames to one size or add H_1_k files"
            )
    if misalignment := find_misaligned_frame(images):
        index, reason = misalignment
        raise UnalignedFramesError(
            f"{paths[index]}: not aligned with the other frames ({reason}); align them or add H_1_k files"
        )
    return Scene(directory.name, paths, list(images), [np.eye(3)] * len(paths), levels, mask)


def moved_views(scene: Scene, motion: Motion, rng: np.random.Generator) -> list[View]:
    """Warp each frame of `scene` by its own random homography.

    Args:
        scene: The frames to warp.
        motion: The distribution of the homographies.
        rng: Source of randomness.

    Returns:
        One view per frame, with its homography to the scene's coordinates and its reference luminance.
    """
    views = [warp(frame, motion.draw((frame.shape[1], frame.shape[0]), rng), mask=scene.mask) for frame in scene.frames]
    for view, frame_to_scene, level in zip(views, scene.frame_to_scene, scene.levels):
        view.view_to_scene = frame_to_scene @ view.view_to_scene
        view.level = level
    return views
