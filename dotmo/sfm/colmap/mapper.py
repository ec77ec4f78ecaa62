"""Builds colored models from verified matches."""

import json
from itertools import islice
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import pycolmap

from dotmo.sfm.colmap.backdrop import MOVING_FACTOR, compute_stationary_tolerance
from dotmo.sfm.colmap.export import write_model, write_point_cloud
from dotmo.sfm.colmap.gps import align_to_gps
from dotmo.sfm.colmap.merging import count_original_keypoints
from dotmo.sfm.records import MIN_MATCH_COUNT, POINT_CLOUD_NAME, SPARSE_NAME, ReconstructionSettings

ORIGIN_NAME = "origin.json"
# A mapped observation is kept if its reprojection error is within this quantile of the original observations' errors.
ORIGINAL_ERROR_QUANTILE = 0.95


def _compute_residuals(model: pycolmap.Reconstruction, image: pycolmap.Image) -> tuple[np.ndarray, np.ndarray]:
    """Return the indices of the image's keypoints that have a 3D point, and their reprojection errors in pixels."""
    observations = image.get_observation_points2D()
    world_points = np.reshape([model.point3D(observation.point3D_id).xyz for observation in observations], (-1, 3))
    observed_points = np.reshape([observation.xy for observation in observations], (-1, 2))
    projected_points = image.camera.img_from_cam(image.cam_from_world() * world_points)
    errors = np.linalg.norm(projected_points - observed_points, axis=1)
    return np.array(image.get_observation_point2D_idxs(), int), errors


def _remove_imprecise_observations(model: pycolmap.Reconstruction, original_counts: dict[int, int]) -> None:
    """Mapped keypoints are less precise than original ones. The poses keep their estimate from all observations."""
    residuals = {image_id: _compute_residuals(model, model.image(image_id)) for image_id in model.reg_image_ids()}
    original_errors = np.concatenate(
        [errors[indices < original_counts[image_id]] for image_id, (indices, errors) in residuals.items()]
    )
    if 10 * len(original_errors) < model.compute_num_observations():  # Too few to estimate the threshold.
        return
    max_error = np.quantile(original_errors, ORIGINAL_ERROR_QUANTILE)
    for image_id, (indices, errors) in residuals.items():
        for index in indices[(indices >= original_counts[image_id]) & (errors > max_error)]:
            # COLMAP deletes a 3D point when its track would fall below two observations.
            if model.image(image_id).point2D(index).has_point3D():
                model.delete_observation(image_id, index)
    model.update_point_3d_errors()


def _has_camera_motion(model: pycolmap.Reconstruction) -> bool:
    """From images of one fixed camera, COLMAP can build a spurious model by giving them different intrinsics."""
    min_extent = MOVING_FACTOR * max(map(compute_stationary_tolerance, model.cameras.values()))

    def is_moving(point: pycolmap.Point3D) -> bool:
        positions = [model.image(element.image_id).point2D(element.point2D_idx).xy for element in point.track.elements]
        return float(np.linalg.norm(np.ptp(positions, axis=0))) > min_extent

    moving_points = filter(is_moving, model.points3D.values())
    return len(list(islice(moving_points, MIN_MATCH_COUNT))) == MIN_MATCH_COUNT


def _remove_redundant_models(models: list[pycolmap.Reconstruction]) -> list[pycolmap.Reconstruction]:
    """COLMAP keeps its first attempt even if that stalled and a later model registers all of its images."""
    image_id_sets = [set(model.reg_image_ids()) for model in models]
    return [
        model
        for index, model in enumerate(models)
        if not any(image_id_sets[index] <= larger_set for larger_set in image_id_sets[:index])
    ]


def build_models(
    output_directory: Path,
    database_path: Path,
    original_path: Path,
    image_directory: Path,
    settings: ReconstructionSettings,
    thread_count: int,
) -> None:
    """Run COLMAP's incremental mapper, and write its models, largest first.

    Args:
        output_directory: Receives sparse/0, sparse/1 and so on, and the largest model's point cloud and GPS origin.
        database_path: Merged database with verified matches.
        original_path: Database of the original images.
        image_directory: The original images, for the colors of the points.
        settings: Seed and intrinsics.
        thread_count: Number of threads.
    """
    pycolmap.set_random_seed(settings.seed)
    options = pycolmap.IncrementalPipelineOptions(
        num_threads=thread_count, random_seed=settings.seed, extract_colors=False
    )
    options.ba_refine_focal_length = not settings.intrinsics
    original_counts = count_original_keypoints(original_path)
    options.triangulation.ignore_two_view_tracks = len(original_counts) > 2  # Two images have no longer tracks.
    with TemporaryDirectory(dir=output_directory) as scratch_directory:
        candidates = pycolmap.incremental_mapping(database_path, image_directory, scratch_directory, options).values()
    models = list(filter(_has_camera_motion, candidates))
    models.sort(key=lambda model: (model.num_reg_images(), model.num_points3D()), reverse=True)
    models = _remove_redundant_models(models)
    origin = align_to_gps(models[0], database_path, settings.seed) if models else []
    (output_directory / ORIGIN_NAME).write_text(json.dumps(origin))
    for index, model in enumerate(models):
        _remove_imprecise_observations(model, original_counts)
        model.extract_colors_for_all_images(image_directory, thread_count)
        write_model(model, output_directory / SPARSE_NAME / str(index))
    if models:
        write_point_cloud(models[0], output_directory / POINT_CLOUD_NAME)
