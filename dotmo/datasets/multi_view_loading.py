"""Loading a directory of unaligned views, with ground truth from its COLMAP model."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from itertools import combinations
from pathlib import Path
from tempfile import TemporaryDirectory
from threading import Lock

import cv2
import numpy as np
import torch

from dotmo.api import load
from dotmo.data.lazy_arrays import LazyArrays, hash_arrays, save_array, spill_array
from dotmo.data.multi_view import MultiViewScene
from dotmo.data.scenes import list_frame_paths, read_relative, read_scene_mask
from dotmo.datasets.settings import DataSettings
from dotmo.errors import InputError
from dotmo.evaluation.cache import hash_source_files, make_cache_key
from dotmo.geometry.flow import estimate_flows
from dotmo.geometry.posed_view import PosedView
from dotmo.operators.base import map_array
from dotmo.pool import InterruptSafeThreadPool
from dotmo.sfm.process import call_worker, require_colmap
from dotmo.sfm.sparse_model import build_sparse_model

MODEL_DIRECTORIES = ("sparse/0", "sparse", "colmap/sparse/0", ".")
IMAGE_DIRECTORY = "images"
MIN_VIEW_COUNT = 3  # COLMAP keeps no point that only two views see.
MIN_SHARED_POINTS = 30
MAX_NEIGHBORS = 7  # Per view. It keeps the number of flows linear in the number of views.
_RECONSTRUCTION_LOCK = Lock()  # Scenes load in parallel, but one reconstruction already uses every core.


def list_model_files(scene_directory: Path) -> list[Path]:
    """Return the camera and image files of the COLMAP model in a scene's directory; empty if it has none."""
    for name in MODEL_DIRECTORIES:
        for suffix in (".bin", ".txt"):
            paths = [scene_directory / name / f"{stem}{suffix}" for stem in ("cameras", "images")]
            if all(path.is_file() for path in paths):
                return paths
    return []


def find_model_directory(scene_directory: Path) -> Path | None:
    """Return the directory of the scene's binary or text COLMAP model, if it has one."""
    return model_files[0].parent if (model_files := list_model_files(scene_directory)) else None


def read_posed_views(model_directory: Path, stems: Sequence[str], max_view_count: int) -> dict[str, PosedView]:
    """Return the first `max_view_count` of the images `stems` that a COLMAP model has registered, by stem."""
    require_colmap(f"{model_directory}: training on unaligned views")
    target = "dotmo.sfm.colmap.views.read_posed_views"
    remedy = "export the model again, or remove it so that dotmo builds one"
    return call_worker(target, model_directory, stems, max_view_count, about=model_directory, remedy=remedy)


def select_view_pairs(views: Sequence[PosedView]) -> list[tuple[int, int]]:
    """Return index pairs: for each view, other views that range from its largest overlap to its smallest."""
    shared_counts = np.zeros((len(views), len(views)), int)
    for index0, index1 in combinations(range(len(views)), 2):
        shared_counts[index0, index1] = len(views[index0].find_shared_points(views[index1])[0])
    pairs = set()
    for index, counts in enumerate(shared_counts + shared_counts.T):
        ranking = np.argsort(-counts, kind="stable")[: np.count_nonzero(counts >= MIN_SHARED_POINTS)]
        ranks = np.linspace(0, len(ranking) - 1, min(len(ranking), MAX_NEIGHBORS)).round().astype(int)
        pairs |= {(min(index, neighbor), max(index, neighbor)) for neighbor in ranking[ranks].tolist()}
    return sorted(pairs)


def compute_flows(
    views: Sequence[PosedView], frames: Sequence[np.ndarray], cache_directory: Path
) -> dict[tuple[int, int], Path]:
    """Estimate the flows between overlapping views, unless they are cached.

    Args:
        views: Poses and observations, at the sizes of `frames`.
        frames: (H, W) normalized luminance of each view.
        cache_directory: Where the flows are stored.

    Returns:
        The `MultiViewScene.flow_paths`.
    """
    code = hash_source_files("geometry/*.py")
    keys = [hash_arrays(frame, view.camera_from_world, view.rays, view.points) for frame, view in zip(frames, views)]
    pairs = select_view_pairs(views)
    paths = {
        (source, target): cache_directory / f"flow-{make_cache_key(code, keys[source], keys[target])}.npy"
        for pair in pairs
        for source, target in (pair, pair[::-1])
    }

    def store_flows(pair: tuple[int, int]) -> None:
        index0, index1 = pair
        targets = paths[index0, index1], paths[index1, index0]
        if not all(path.is_file() for path in targets):
            for path, flow in zip(
                targets, estimate_flows(views[index0], views[index1], frames[index0], frames[index1])
            ):
                save_array(path, flow.field)

    with InterruptSafeThreadPool(cv2.getNumberOfCPUs()) as pool:
        list(pool.map(store_flows, pairs))
    return paths


def read_views(scene_directory: Path, paths: Sequence[Path], longest_side: int) -> MultiViewScene:
    """Read images as a scene without ground truth, each downsampled to at most `longest_side` pixels."""
    files, scales = [], []
    for path in paths:
        frame, from_file, _ = read_relative(path, longest_side)
        files.append(spill_array(frame))
        scales.append(from_file)
    frames = LazyArrays(files)
    return MultiViewScene(scene_directory, paths, frames, {}, read_scene_mask(scene_directory, frames, scales[0]))


def _load_registered_views(
    scene_directory: Path, model_directory: Path, paths: Mapping[str, Path], settings: DataSettings
) -> MultiViewScene:
    """Load those of `paths`, which are keyed by their stems in the model, that the model has registered."""
    views = read_posed_views(model_directory, list(paths), settings.views)
    if len(views) < 2:
        raise InputError(
            f"{model_directory}: {len(views)} of the model's images are in {scene_directory} or its "
            f"{IMAGE_DIRECTORY}/, expected at least 2. Put them there under their names in the model."
        )
    scene = read_views(scene_directory, [paths[stem] for stem in views], settings.longest_side)
    resized = []
    for path, frame, view in zip(scene.paths, scene.frames, views.values()):
        size = frame.shape[::-1]
        scale_x, scale_y = np.divide(size, view.size)
        if not np.isclose(scale_x, scale_y, rtol=2 / min(*size, *view.size)):
            raise InputError(
                f"{path}: its aspect ratio differs from that of its {view.size[0]}x{view.size[1]} camera in the "
                "COLMAP model. Use the images that the model was built from."
            )
        resized.append(view.resize(size))
    if not (flow_paths := compute_flows(resized, scene.frames, Path(settings.cache))):
        raise InputError(f"{scene_directory}: no two images share {MIN_SHARED_POINTS} points of the COLMAP model")
    return replace(scene, flow_paths=flow_paths)


def load_posed_scene(scene_directory: Path, model_directory: Path, settings: DataSettings) -> MultiViewScene:
    """Load a scene that has a COLMAP model.

    Args:
        scene_directory: Holds the images, directly or under `images/`.
        model_directory: Holds the model. It is only read.
        settings: The size and number of the views, and the cache directory.
    """
    image_paths = list_frame_paths(scene_directory)
    paths = {
        path.relative_to(root).with_suffix("").as_posix(): path
        for root in (scene_directory, scene_directory / IMAGE_DIRECTORY)
        for path in image_paths
        if path.is_relative_to(root)
    }
    return _load_registered_views(scene_directory, model_directory, paths, settings)


def _build_model(scene: MultiViewScene, model_directory: Path) -> bool:
    """Reconstruct the frames at their training size, under their indices as names. Return whether there is a model."""
    exposure = load("exposure")
    with _RECONSTRUCTION_LOCK, TemporaryDirectory(prefix="dotmo-") as image_directory:
        for index, frame in enumerate(scene.frames):
            image = map_array(exposure, frame)
            alpha = np.full_like(image, 255) if scene.mask is None else 255 * scene.mask
            cv2.imwrite(f"{image_directory}/{index}.png", np.dstack([image, image, image, alpha]))
        return build_sparse_model(Path(image_directory), model_directory, load(), torch.device("cpu"))


def load_unposed_scene(scene_directory: Path, settings: DataSettings) -> MultiViewScene | None:
    """Load a scene of unaligned views with a model from the cache, or a new one. Return None if they give no model."""
    scene = read_views(scene_directory, list_frame_paths(scene_directory)[: settings.views], settings.longest_side)
    model_directory = Path(settings.cache, f"model-{make_cache_key(*map(hash_arrays, scene.frames), scene.mask)}")
    if not (model_directory.is_dir() or _build_model(scene, model_directory)):
        return None
    paths = {str(index): path for index, path in enumerate(scene.paths)}
    return _load_registered_views(scene_directory, model_directory, paths, settings)
