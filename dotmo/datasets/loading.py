"""Loading directories of scenes and of single images. Pixels stay on disk until a pair needs them."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import TypeVar

import cv2
import numpy as np

from dotmo.data.lazy_arrays import LazyArrays, spill_array
from dotmo.data.multi_view import MultiViewScene
from dotmo.data.relight import ImageCollection
from dotmo.data.scenes import Scene, UnalignedFramesError, list_frame_paths, load_scene, read_relative
from dotmo.datasets.multi_view_loading import (
    MIN_VIEW_COUNT,
    find_model_directory,
    load_posed_scene,
    load_unposed_scene,
    read_views,
)
from dotmo.datasets.settings import DataSettings
from dotmo.errors import InputError
from dotmo.io.listing import find_images
from dotmo.pool import InterruptSafeThreadPool
from dotmo.sfm.process import require_colmap
from dotmo.sift.census import LONGEST_SIDE

Loaded = TypeVar("Loaded")


def _load_in_parallel(load: Callable[[Path], Loaded], paths: Sequence[Path]) -> list[Loaded]:
    with InterruptSafeThreadPool(cv2.getNumberOfCPUs()) as pool:
        return list(pool.map(load, paths))


def _load_aligned_scene(directory: Path, settings: DataSettings) -> Scene:
    scene = load_scene(directory, settings.longest_side, settings.frames, np.random.default_rng(0))
    return replace(scene, frames=LazyArrays([spill_array(frame) for frame in scene.frames]))


def _load_training_scene(directory: Path, settings: DataSettings) -> Scene | MultiViewScene:
    if model_directory := find_model_directory(directory):
        return load_posed_scene(directory, model_directory, settings)
    try:
        return _load_aligned_scene(directory, settings)
    except UnalignedFramesError as error:
        if len(list_frame_paths(directory)) < MIN_VIEW_COUNT:
            raise InputError(f"{error}, or give {MIN_VIEW_COUNT} or more views from different positions") from None
        require_colmap(f"{error}. Training on them as views from different positions")
        if (scene := load_unposed_scene(directory, settings)) is None:
            raise InputError(f"{error}. As views from different positions, they give no COLMAP model") from None
        return scene


def _load_validation_scene(directory: Path, settings: DataSettings) -> Scene | MultiViewScene:
    try:
        return _load_aligned_scene(directory, replace(settings, frames=settings.validation_frames))
    except UnalignedFramesError:
        return read_validation_views(directory, list_frame_paths(directory)[: settings.validation_frames])


def read_validation_views(directory: Path, paths: Sequence[Path]) -> MultiViewScene:
    """Read unaligned views of the scene in `directory` at the size at which COLMAP extracts features from them."""
    return read_views(directory, paths, LONGEST_SIDE)


def load_training_scenes(directories: Sequence[Path], settings: DataSettings) -> list[Scene | MultiViewScene]:
    """Load one scene from each directory: aligned frames, or unaligned views with ground truth from a COLMAP model."""
    return _load_in_parallel(partial(_load_training_scene, settings=settings), directories)


def load_validation_scenes(directories: Sequence[Path], settings: DataSettings) -> list[Scene | MultiViewScene]:
    """Load `settings.validation_frames` frames from each directory. Unaligned views need no model here."""
    return _load_in_parallel(partial(_load_validation_scene, settings=settings), directories)


def load_photos(directory: Path, longest_side: int) -> ImageCollection:
    """Load every image under `directory`, downsampled to at most `longest_side` pixels."""
    if not (directory.is_dir() and (paths := find_images(directory))):
        raise InputError(f"{directory}: no images here; give data.photos a directory of images")
    array_paths = _load_in_parallel(lambda path: spill_array(read_relative(path, longest_side)[0]), paths)
    return ImageCollection(LazyArrays(array_paths))
