"""Removes the matches on a static backdrop, where an object moves in front of a fixed camera (a turntable).

Tone mapping amplifies a faint backdrop until its matches outnumber the object's. COLMAP's `filter_stationary_matches`
would also unlink two exposures from one tripod position, so a stationary match is removed only if a second motion
contradicts it and neither of its keypoints moves in another image pair.
"""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import pycolmap

from dotmo.sfm.records import MIN_MATCH_COUNT

MAX_EPIPOLAR_ERROR = 4.0  # Pixels, as in COLMAP's verification.
# The largest displacement of a stationary match: in pixels, or as a fraction of the longer side if that is more.
STATIONARY_PIXELS = 4.0
STATIONARY_FRACTION = 0.005
MOVING_FACTOR = 2  # A moving match exceeds that displacement by this factor. In between is localization noise.
# These three limits separate a moving object from mismatches on repeated structures.
MIN_MOTION_INLIER_RATIO = 0.5
MIN_OBJECT_MATCHES = 50
MIN_OBJECT_TO_BACKDROP_RATIO = 0.05


@dataclass
class _ImagePair:
    image_ids: tuple[int, int]
    matches: np.ndarray  # (N, 2) keypoint indices
    points: np.ndarray  # (2, N, 2) pixel coordinates in each image
    is_stationary: np.ndarray  # (N,)
    is_moving: np.ndarray  # (N,)


def compute_stationary_tolerance(camera: pycolmap.Camera) -> float:
    """Return the largest displacement, in pixels, at which a keypoint of `camera` counts as stationary."""
    return max(STATIONARY_PIXELS, STATIONARY_FRACTION * max(camera.width, camera.height))


def _read_pairs(database: pycolmap.Database) -> Iterator[_ImagePair]:
    positions = {}
    tolerances = {}
    for image in database.read_all_images():
        positions[image.image_id] = database.read_keypoints(image.image_id)[:, :2].copy()
        tolerances[image.image_id] = compute_stationary_tolerance(database.read_camera(image.camera_id))
    for pair_id in database.read_num_matches()[0]:
        id0, id1 = pycolmap.pair_id_to_image_pair(pair_id)
        matches = database.read_matches(id0, id1)
        if len(matches) >= MIN_MATCH_COUNT:
            points = np.stack([positions[id0][matches[:, 0]], positions[id1][matches[:, 1]]])
            displacements = np.linalg.norm(points[1] - points[0], axis=1) / max(tolerances[id0], tolerances[id1])
            yield _ImagePair((id0, id1), matches, points, displacements <= 1, displacements > MOVING_FACTOR)


def _fit_motion(pair: _ImagePair, min_inlier_count: float, seed: int) -> tuple[np.ndarray, np.ndarray] | None:
    """Return the fundamental matrix of the moving matches and its (M, 2) inlier matches, or None if too few fit."""
    moving_count = pair.is_moving.sum()
    if moving_count < min_inlier_count:
        return None
    options = pycolmap.RANSACOptions(
        max_error=MAX_EPIPOLAR_ERROR, min_inlier_ratio=MIN_MOTION_INLIER_RATIO, min_num_trials=100, random_seed=seed
    )
    estimate = pycolmap.estimate_fundamental_matrix(*pair.points[:, pair.is_moving], options)
    if estimate is None or estimate["num_inliers"] < max(min_inlier_count, MIN_MOTION_INLIER_RATIO * moving_count):
        return None
    return estimate["F"], pair.matches[pair.is_moving][estimate["inlier_mask"]]


def _has_backdrop(pair: _ImagePair, seed: int) -> bool:
    """Distant points are stationary too when the camera translates, but they fit its epipolar geometry."""
    stationary_count = pair.is_stationary.sum()
    if stationary_count < MIN_MATCH_COUNT:
        return False
    motion = _fit_motion(pair, max(MIN_OBJECT_MATCHES, MIN_OBJECT_TO_BACKDROP_RATIO * stationary_count), seed)
    if motion is None:
        return False
    squared_errors = pycolmap.compute_squared_sampson_error(*pair.points[:, pair.is_stationary], motion[0])
    outlier_count = int(np.count_nonzero(np.sqrt(squared_errors) > MAX_EPIPOLAR_ERROR))
    return outlier_count >= max(MIN_MATCH_COUNT, stationary_count / 4)


def _find_moving_keypoints(database: pycolmap.Database, seed: int) -> dict[int, np.ndarray]:
    """Return, by image id, a mask of the keypoints that have a verified moving match."""
    masks = {
        image.image_id: np.zeros(database.num_keypoints_for_image(image.image_id), bool)
        for image in database.read_all_images()
    }
    for pair in _read_pairs(database):
        if motion := _fit_motion(pair, MIN_MATCH_COUNT, seed):
            for image_id, indices in zip(pair.image_ids, motion[1].T):
                masks[image_id][indices] = True
    return masks


def remove_backdrop_matches(database: pycolmap.Database, seed: int) -> None:
    """Delete the backdrop's matches in place. A database without a backdrop is not modified.

    Args:
        database: Open database with keypoints and unverified matches.
        seed: RANSAC seed.
    """
    backdrop_image_ids: set[int] = set()
    for pair in _read_pairs(database):
        if not backdrop_image_ids.issuperset(pair.image_ids) and _has_backdrop(pair, seed):
            backdrop_image_ids.update(pair.image_ids)
    if not backdrop_image_ids:
        return
    moving_masks = _find_moving_keypoints(database, seed)
    for pair in _read_pairs(database):
        id0, id1 = pair.image_ids
        if backdrop_image_ids.intersection(pair.image_ids):
            moves_elsewhere = moving_masks[id0][pair.matches[:, 0]] | moving_masks[id1][pair.matches[:, 1]]
            database.delete_matches(id0, id1)
            database.write_matches(id0, id1, pair.matches[pair.is_moving | moves_elsewhere])
