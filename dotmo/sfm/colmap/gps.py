"""Aligns a model with the GPS positions in its images' EXIF."""

from pathlib import Path

import numpy as np
import pycolmap

from dotmo.io.listing import natural_sort_key

MAX_GPS_ERROR = 5.0  # Meters.
MIN_POSITION_COUNT = 3


def read_gps_positions(database_path: Path) -> dict[int, np.ndarray]:
    """Read the GPS priors, except latitude and longitude (0, 0), which receivers write when they have no fix.

    Args:
        database_path: COLMAP database.

    Returns:
        Latitude and longitude in degrees and altitude in meters, (3,), by image id.
    """
    with pycolmap.Database.open(database_path) as database:
        priors = database.read_all_pose_priors()
    return {
        prior.corr_data_id.id: prior.position.copy()
        for prior in priors
        if prior.has_position() and prior.position[:2].any()
    }


def _convert_to_enu(positions: np.ndarray, origin: np.ndarray) -> np.ndarray:
    return np.array(pycolmap.GPSTransform().ellipsoid_to_enu(positions, *origin))


def _compute_offset(points: np.ndarray) -> np.ndarray:
    """Return a translation that moves the origin off the best-fit plane of (N, 3) points.

    COLMAP's similarity estimator rejects points that are coplanar with the origin, as three centered points always are.
    """
    variances, axes = np.linalg.eigh(np.cov(points.T))
    return axes[:, 0] * np.sqrt(variances[-1]) - points.mean(axis=0)


def _estimate_similarity(
    sources: np.ndarray, targets: np.ndarray, seed: int
) -> tuple[pycolmap.Sim3d, np.ndarray] | None:
    """Return the transform from (N, 3) `sources` to `targets` and its (N,) inlier mask, or None if RANSAC fails."""
    source_offset = _compute_offset(sources)
    target_offset = _compute_offset(targets)
    options = pycolmap.RANSACOptions(max_error=MAX_GPS_ERROR, random_seed=seed)
    estimate = pycolmap.estimate_sim3d_robust(sources + source_offset, targets + target_offset, options)
    if estimate is None:
        return None
    transform = estimate["tgt_from_src"]
    transform.translation = transform * source_offset - target_offset
    return transform, estimate["inlier_mask"]


def align_to_gps(model: pycolmap.Reconstruction, database_path: Path, seed: int) -> list[float]:
    """Transform a model to meters east, north and up, if at least half of its GPS positions agree with it.

    Args:
        model: Model to transform in place.
        database_path: Database with the model's GPS priors.
        seed: RANSAC seed.

    Returns:
        Latitude, longitude and altitude of the origin: the first image, in natural name order, whose position agrees
        with the model. Empty if the model was not transformed.
    """
    positions_by_id = read_gps_positions(database_path)
    images = [model.image(image_id) for image_id in model.reg_image_ids() if image_id in positions_by_id]
    images.sort(key=lambda image: natural_sort_key(image.name))
    if len(images) < MIN_POSITION_COUNT:
        return []
    positions = np.array([positions_by_id[image.image_id] for image in images])
    camera_centers = np.array([image.projection_center() for image in images])
    # Any origin serves to find the inliers, because ENU frames differ by a rigid transform.
    estimate = _estimate_similarity(camera_centers, _convert_to_enu(positions, positions[0]), seed)
    if estimate is None or estimate[1].sum() < max(MIN_POSITION_COUNT, len(images) // 2):
        return []
    is_inlier = estimate[1]
    origin = positions[is_inlier][0]
    targets = _convert_to_enu(positions[is_inlier], origin)
    if np.linalg.eigvalsh(np.cov(targets.T))[1] < MAX_GPS_ERROR**2:  # Collinear positions leave a rotation free.
        return []
    estimate = _estimate_similarity(camera_centers[is_inlier], targets, seed)
    if estimate is None:
        return []
    model.transform(estimate[0])
    return origin.tolist()
