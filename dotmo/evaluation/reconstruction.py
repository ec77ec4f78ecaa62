"""Runs `dotmo reconstruct` with each operator, and scores the poses against ground truth where there is one."""

import json
import shutil
from collections.abc import Sequence
from dataclasses import dataclass, field
from itertools import combinations
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np

from dotmo.data.render.dataset import CAMERAS_FILE_NAME
from dotmo.data.scenes import MASK, list_scene_directories
from dotmo.errors import InputError
from dotmo.evaluation.field.cameras import get_camera_path, read_camera
from dotmo.evaluation.protocol import Method, Protocol, SceneResult
from dotmo.evaluation.results import ReportContent, ResultRow, summarize_means
from dotmo.io.listing import is_image_name
from dotmo.io.read import read_image
from dotmo.io.text import read_text
from dotmo.pipeline.messages import print_warning
from dotmo.sfm.inputs import ReconstructionInputs
from dotmo.sfm.process import require_colmap
from dotmo.sfm.reconstructor import Reconstructor
from dotmo.sfm.records import ModelSummary, ReconstructionSettings, compute_camera_centers
from dotmo.sfm.workspace import Workspace

POSE_COLUMNS = ("pose_error", "pose_AUC@5", "position_error")
AUC_THRESHOLD = 5  # Degrees.


def look_at(eye: np.ndarray, target: np.ndarray) -> np.ndarray:
    """Compute the pose of an upright camera in a world whose y axis points up.

    Args:
        eye: (3,) camera center.
        target: (3,) point on the optical axis.

    Returns:
        The (3, 4) world-to-camera matrix in COLMAP's axes: x right, y down, z forward.
    """
    forward = (target - eye) / np.linalg.norm(target - eye)
    right = np.cross(forward, [0, 1, 0])
    right /= np.linalg.norm(right)
    rotation = np.stack([right, np.cross(forward, right), forward])
    return np.column_stack([rotation, -rotation @ eye])


def _compute_relative_pose(pose0: np.ndarray, pose1: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the rotation and the unit translation from camera 0 to camera 1."""
    rotation = pose1[:, :3] @ pose0[:, :3].T
    translation = pose1[:, 3] - rotation @ pose0[:, 3]
    return rotation, translation / np.linalg.norm(translation)


def compute_pose_errors(estimated_poses: dict[str, np.ndarray], true_poses: dict[str, np.ndarray]) -> np.ndarray:
    """Compute the relative pose error of every pair of registered views.

    Args:
        estimated_poses: (3, 4) world-to-camera matrices of the N registered views, by name.
        true_poses: Ground truth for at least those views.

    Returns:
        (N * (N - 1) / 2,) errors in degrees, each the larger of the rotation and the translation direction error.
    """
    cosines = []
    for name0, name1 in combinations(estimated_poses, 2):
        rotation, direction = _compute_relative_pose(estimated_poses[name0], estimated_poses[name1])
        true_rotation, true_direction = _compute_relative_pose(true_poses[name0], true_poses[name1])
        cosines.append(min((np.trace(rotation.T @ true_rotation) - 1) / 2, direction @ true_direction))
    return np.degrees(np.arccos(np.clip(cosines, -1, 1)))


def compute_position_error(estimated_poses: dict[str, np.ndarray], true_poses: dict[str, np.ndarray]) -> float:
    """Compute the RMS error of the camera centers after the best similarity transform (Umeyama 1991).

    Args:
        estimated_poses: (3, 4) world-to-camera matrices of the registered views, by name.
        true_poses: Ground truth for at least those views.

    Returns:
        The error in the units of `true_poses`, or NaN with fewer than three views.
    """
    if len(estimated_poses) < 3:
        return np.nan
    centers = compute_camera_centers(estimated_poses.values())
    centers = centers - centers.mean(0)
    true_centers = compute_camera_centers(true_poses[name] for name in estimated_poses)
    true_centers = true_centers - true_centers.mean(0)
    u, singular_values, vt = np.linalg.svd(centers.T @ true_centers)
    signs = np.array([1, 1, np.sign(np.linalg.det(u @ vt))])  # Excludes reflections.
    aligned_centers = centers @ (u * signs) @ vt * (singular_values @ signs) / (centers**2).sum()
    return float(np.sqrt(((aligned_centers - true_centers) ** 2).sum(1).mean()))


@dataclass
class GroundTruthCameras:
    """The true cameras of a scene. Both fields are empty if they are unknown."""

    poses: dict[str, np.ndarray] = field(default_factory=dict)  # (3, 4) world-to-camera matrices, by view name.
    intrinsics: tuple[float, ...] = ()  # fx, fy, cx and cy in COLMAP's pixel convention, if all views share them.


def _get_view_name(image_name: str | Path) -> str:
    """Drop the extension, so that an input and its converted and mapped versions get one name."""
    return Path(image_name).with_suffix("").as_posix()


def _parse_pose(path: Path, views: dict[str, Any], name: str) -> np.ndarray:
    if name not in views:
        raise InputError(f'{path}: "views" has no entry "{name}"; render the views again, or move the file')
    try:
        eye, target = np.array([views[name]["eye"], views[name]["target"]], float).reshape(2, 3)
    except (KeyError, TypeError, ValueError):
        raise InputError(f'{path}: view "{name}" needs "eye" and "target", each a list of 3 numbers') from None
    with np.errstate(invalid="ignore"):
        pose = look_at(eye, target)
    if not np.isfinite(pose).all():
        raise InputError(
            f'{path}: view "{name}" has eye={eye.tolist()} and target={target.tolist()}, '
            "expected finite points that differ in x or z"
        )
    return pose


def _read_rendered_cameras(directory: Path, views: dict[str, Path]) -> GroundTruthCameras:
    path = directory / CAMERAS_FILE_NAME
    try:
        cameras = json.loads(read_text(path))
    except json.JSONDecodeError as error:
        raise InputError(f"{path}: invalid JSON at line {error.lineno}, column {error.colno}: {error.msg}") from None
    if not isinstance(cameras, dict) or not isinstance(cameras.get("views"), dict) or "focal_length" not in cameras:
        raise InputError(f'{path}: expected an object with "focal_length" and "views"; render again, or move the file')
    try:
        focal_length = float(cameras["focal_length"])
    except (TypeError, ValueError):
        focal_length = np.nan
    if not 0 < focal_length < np.inf:
        value = json.dumps(cameras["focal_length"])
        raise InputError(f"{path}: focal_length is {value}, expected a positive, finite number of pixels")
    poses = {name: _parse_pose(path, cameras["views"], name) for name in views}
    height, width = read_image(next(iter(views.values()))).pixels.shape[:2]
    return GroundTruthCameras(poses, (focal_length, focal_length, width / 2, height / 2))


def read_true_cameras(directory: Path, image_paths: Sequence[Path]) -> GroundTruthCameras:
    """Read the `cameras.json` of rendered views, or each image's camera file in Strecha's format.

    Args:
        directory: Scene directory.
        image_paths: Images under `directory`.

    Returns:
        The cameras, keyed by relative path without the extension. They are empty if there is no such file.
    """
    views = {_get_view_name(path.relative_to(directory)): path for path in image_paths}
    if (directory / CAMERAS_FILE_NAME).is_file():
        return _read_rendered_cameras(directory, views)
    if not any(get_camera_path(path).is_file() for path in image_paths):
        return GroundTruthCameras()
    cameras = {name: read_camera(path) for name, path in views.items()}
    # The center of the first pixel is at 0 in Strecha's convention, and at 0.5 in COLMAP's.
    distinct_intrinsics = {
        (*camera.intrinsics.diagonal()[:2].tolist(), *(camera.intrinsics[:2, 2] + 0.5).tolist())
        for camera in cameras.values()
    }
    poses = {name: camera.from_world for name, camera in cameras.items()}
    return GroundTruthCameras(poses, distinct_intrinsics.pop() if len(distinct_intrinsics) == 1 else ())


def score_model(model: ModelSummary, true_poses: dict[str, np.ndarray]) -> dict[str, float]:
    """Compute the protocol's metrics for one model.

    Args:
        model: Model to score. It may be empty.
        true_poses: Ground truth of all views, registered or not, in meters. If it is empty, pose metrics are NaN.

    Returns:
        Metrics by column name. `pose_error` is in degrees, `pose_AUC@5` in percent and `position_error` in millimeters.
    """
    scores = {
        "registered": len(model.poses),
        "points": model.point_count,
        "track_length": model.track_length,
        "reprojection_error": model.reprojection_error,
    }
    if not true_poses:
        return scores | dict.fromkeys(POSE_COLUMNS, np.nan)
    poses = {_get_view_name(name): pose for name, pose in model.poses.items()}
    errors = compute_pose_errors(poses, true_poses)
    pair_count = len(true_poses) * (len(true_poses) - 1) / 2
    return scores | {
        "pose_error": float(np.median(errors)) if len(errors) else np.nan,
        "pose_AUC@5": 100 * (1 - errors / AUC_THRESHOLD).clip(0).sum() / pair_count,
        "position_error": 1000 * compute_position_error(poses, true_poses),
    }


def _open_scene(scene_directory: Path, output_directory: Path) -> tuple[ReconstructionInputs, GroundTruthCameras]:
    mask_path = scene_directory / MASK
    inputs = ReconstructionInputs(scene_directory, output_directory, mask_path if mask_path.is_file() else None)
    return inputs, read_true_cameras(scene_directory, inputs.original_paths)


@dataclass
class ReconstructionProtocol(Protocol):
    """Reconstructs each scene once for each operator.

    Args:
        columns: Metrics to show.
        plain: Whether COLMAP also gets the original images, as in `dotmo reconstruct`, or only the mapped ones.
        true_intrinsics: Whether to fix the intrinsics to the ground truth, if all views share them.
        seed: COLMAP's random seed.
    """

    columns: tuple[str, ...]
    plain: bool
    true_intrinsics: bool
    seed: int

    def find_scenes(self, root: Path | None, names: Sequence[str]) -> list[Path]:
        if root is None:
            raise InputError("protocol=reconstruction needs views from several positions; give them as data.root=DIR")
        is_one_scene = root.is_dir() and not names and any(is_image_name(path.name) for path in root.iterdir())
        return [root] if is_one_scene else list_scene_directories(root, names)

    def validate_scene(self, scene_directory: Path) -> None:
        require_colmap("protocol=reconstruction")
        with TemporaryDirectory(prefix="dotmo-") as output_directory:
            _open_scene(scene_directory, Path(output_directory))

    def run(
        self,
        scene_directory: Path,
        control_directory: Path | None,
        methods: list[Method],
        cache_directory: Path | None,
    ) -> SceneResult:
        scene_result = SceneResult()
        with TemporaryDirectory(prefix="dotmo-") as output_directory:
            inputs, true_cameras = _open_scene(scene_directory, Path(output_directory))
            intrinsics = true_cameras.intrinsics if self.true_intrinsics else ()
            settings = ReconstructionSettings(single_camera=bool(intrinsics), intrinsics=intrinsics, seed=self.seed)
            reconstructor = Reconstructor(Workspace(inputs.work_directory), settings, print_warning)
            for method in methods:
                images = inputs.prepare_images(method.operator, method.device, print_warning)
                if images.mapped and not self.plain:
                    result = reconstructor.reconstruct(images.mapped, None)
                else:
                    result = reconstructor.reconstruct(images.original, images.mapped)
                scores = score_model(result.summary.largest_model, true_cameras.poses)
                scene_result.rows.append(ResultRow(scene_directory.resolve().name, method.name, "colmap", scores))
                if images.mapped:  # Otherwise the next operator would warn that it replaces these files.
                    shutil.rmtree(images.mapped.directory)
        return scene_result

    def summarize_results(self, rows: Sequence[ResultRow], baseline: str) -> ReportContent:
        has_ground_truth = any(np.isfinite(row.scores["pose_AUC@5"]) for row in rows)
        columns = [name for name in self.columns if has_ground_truth or name not in POSE_COLUMNS]
        return summarize_means(rows, columns or self.columns, baseline)
