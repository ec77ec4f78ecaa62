"""Converts a database and its models to records that do not depend on pycolmap."""

import json
from pathlib import Path

import numpy as np
import pycolmap

from dotmo.sfm.colmap.mapper import ORIGIN_NAME
from dotmo.sfm.colmap.merging import count_original_keypoints
from dotmo.sfm.graph import find_maximum_spanning_forest
from dotmo.sfm.records import (
    MIN_MATCH_COUNT,
    SPARSE_NAME,
    EdgeMatches,
    MatchEdge,
    ModelSummary,
    ReconstructionSummary,
)

MAX_SAMPLED_POINTS = 50_000
WEAKEST_EDGE_COUNT = 4
UPRIGHT_GRAVITY = np.array([0.0, 1.0, 0.0])


def _summarize_model(directory: Path, gravities: dict[int, np.ndarray]) -> ModelSummary:
    model = pycolmap.Reconstruction(directory)
    images = [model.image(image_id) for image_id in model.reg_image_ids()]
    poses = {image.name: image.cam_from_world().matrix() for image in images}
    stride = 1 + model.num_points3D() // MAX_SAMPLED_POINTS
    sampled_points = map(model.point3D, sorted(model.point3D_ids())[::stride])
    return ModelSummary(
        poses=poses,
        observation_counts={image.name: image.num_points3D for image in images},
        point_count=model.num_points3D(),
        track_length=model.compute_mean_track_length(),
        reprojection_error=model.compute_mean_reprojection_error(),
        sampled_points=np.reshape([(*point.xyz, *point.color) for point in sampled_points], (-1, 6)),
        up_vectors={
            image.name: -gravities.get(image.image_id, UPRIGHT_GRAVITY) @ poses[image.name][:, :3] for image in images
        },
    )


def _read_match_graph(
    database: pycolmap.Database, original_counts: dict[int, int]
) -> tuple[list[MatchEdge], list[EdgeMatches]]:
    """Return all edges, and the matches of the weakest edges of the maximum spanning forest."""
    images = {image.name: image for image in database.read_all_images()}
    names_by_id = {image.image_id: name for name, image in images.items()}

    def read_inliers(names: tuple[str, str]) -> tuple[np.ndarray, np.ndarray]:
        image_ids = [images[name].image_id for name in names]
        matches = database.read_two_view_geometry(*image_ids).inlier_matches
        is_added = (matches >= [original_counts[image_id] for image_id in image_ids]).any(1)
        return matches, is_added

    def read_normalized_keypoints(name: str) -> np.ndarray:
        camera = database.read_camera(images[name].camera_id)
        return database.read_keypoints(images[name].image_id)[:, :2] / (camera.width, camera.height)

    edges = []
    for pair_id, match_count in zip(*database.read_two_view_geometry_num_inliers()):
        if match_count >= MIN_MATCH_COUNT:
            name0, name1 = sorted(names_by_id[image_id] for image_id in pycolmap.pair_id_to_image_pair(pair_id))
            _, is_added = read_inliers((name0, name1))
            edges.append(MatchEdge((name0, name1), match_count, int(is_added.sum())))
    weakest_edges = []
    for edge in find_maximum_spanning_forest(edges)[::-1][:WEAKEST_EDGE_COUNT]:
        matches, is_added = read_inliers(edge.names)
        endpoints = [read_normalized_keypoints(name)[indices] for name, indices in zip(edge.names, matches.T)]
        weakest_edges.append(EdgeMatches(edge, np.stack(endpoints, 1), is_added))
    return edges, weakest_edges


def summarize_reconstruction(model_directory: Path, database_path: Path, original_path: Path) -> ReconstructionSummary:
    """Read the models and the match graph.

    Args:
        model_directory: Output directory of `build_models`.
        database_path: Merged database with verified matches.
        original_path: Database of the original images.

    Returns:
        The summary, with the models in the order of their directories.
    """
    original_counts = count_original_keypoints(original_path)
    with pycolmap.Database.open(database_path) as database:
        names = sorted(image.name for image in database.read_all_images())
        edges, weakest_edges = _read_match_graph(database, original_counts)
        priors = database.read_all_pose_priors()
        gravities = {prior.corr_data_id.id: prior.gravity for prior in priors if prior.has_gravity()}
    directories = sorted(model_directory.glob(f"{SPARSE_NAME}/*"), key=lambda path: int(path.name))
    models = [_summarize_model(directory, gravities) for directory in directories]
    origin = tuple(json.loads((model_directory / ORIGIN_NAME).read_text()))
    return ReconstructionSummary(names, models, edges, weakest_edges, origin)
