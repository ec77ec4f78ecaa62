"""The verification, matching and retrieval tasks of HPatches (Balntas et al. 2017), on regions of a scene."""

from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import cv2
import numpy as np

from dotmo.data.scenes import load_scene, moved_views
from dotmo.data.warps import Motion, View, is_visible
from dotmo.errors import InputError
from dotmo.evaluation.metrics import compute_average_precision
from dotmo.evaluation.protocol import Method, Protocol, SceneResult
from dotmo.evaluation.results import ResultRow
from dotmo.features.extractor import Extractor, load_extractor
from dotmo.features.keypoints import to_affine_frames
from dotmo.features.matching import compute_distances
from dotmo.features.patches import extract_patches
from dotmo.geometry.homography import jacobians, project


class GeometricNoise(NamedTuple):
    """Bounds of the uniform perturbation of an affine frame."""

    degrees: float
    shift: float  # In units of sigma
    log_scale: float
    log_anisotropy: float


NOISE_LEVELS = {
    "easy": GeometricNoise(10, 0.4, 0.1, 0.1),
    "hard": GeometricNoise(20, 0.8, 0.2, 0.2),
    "tough": GeometricNoise(30, 1.2, 0.3, 0.3),
}
PATCH_SIZE = 97  # Large enough that no descriptor reads the adjacent patch.
PIXELS_PER_SIGMA = 2.5
NEGATIVES_PER_POSITIVE = 5


def perturb_frames(frames: np.ndarray, noise: GeometricNoise, rng: np.random.Generator) -> np.ndarray:
    """Compose each of the (N, 2, 3) affine `frames` with a random affine map within the bounds of `noise`."""
    rotation, dx, dy, scale, anisotropy = rng.uniform(-1, 1, (5, len(frames)))
    angles = np.radians(noise.degrees * rotation)
    cos, sin = np.cos(angles), np.sin(angles)
    scale_x = np.exp(noise.log_scale * scale + noise.log_anisotropy * anisotropy / 2)
    scale_y = np.exp(noise.log_scale * scale - noise.log_anisotropy * anisotropy / 2)
    perturbations = np.tile(np.eye(3), (len(frames), 1, 1))
    perturbations[:, 0] = np.column_stack([scale_x * cos, -scale_y * sin, noise.shift * dx])
    perturbations[:, 1] = np.column_stack([scale_x * sin, scale_y * cos, noise.shift * dy])
    return frames @ perturbations


def describe_patches(extractor: Extractor, image: np.ndarray, frames: np.ndarray) -> np.ndarray:
    """Describe given regions. The patches are tiled into one strip, so that whole-image descriptors can read them.

    Args:
        extractor: Provides the descriptor.
        image: uint8 (H, W) image.
        frames: (N, 2, 3) affine frames of the regions.

    Returns:
        (N, D) descriptors, in the order of `frames`.
    """
    patches = extract_patches(image, frames, PATCH_SIZE, PATCH_SIZE / 2 / PIXELS_PER_SIGMA)[:, 0].numpy()
    strip = np.pad((255 * np.hstack(list(patches))).round().astype(np.uint8), PATCH_SIZE, "edge")
    center = PATCH_SIZE + PATCH_SIZE // 2
    centers = [(center + index * PATCH_SIZE, center) for index in range(len(frames))]
    # Features are sorted by response, so a response of -x preserves the order.
    keypoints = [cv2.KeyPoint(x, y, 2 * PIXELS_PER_SIGMA, 0, -x) for x, y in centers]
    features = extractor.extract(strip, keypoints=keypoints)
    if len(features) != len(frames) or not np.allclose(features.points, centers):
        raise InputError(f"{extractor.name} cannot describe given patches; choose another feature")
    return features.descriptors


def _score_ranking(distances: np.ndarray, is_correct: np.ndarray, positive_count: int) -> float:
    """Return the average precision in percent. Among equal distances, incorrect results rank first."""
    return 100 * compute_average_precision(is_correct[np.lexsort((is_correct, distances))], positive_count)


def compute_task_scores(distances: np.ndarray, rng: np.random.Generator) -> dict[str, float]:
    """Score the three tasks.

    Args:
        distances: (T, N, N) descriptor distances from the N patches of the reference view to those of T target views.
        rng: Samples the negative pairs of the verification task.

    Returns:
        The mean average precision of `verification`, `matching` and `retrieval`, in percent.
    """
    target_count, patch_count = distances.shape[:2]
    positive_count = target_count * patch_count
    is_positive = np.broadcast_to(np.eye(patch_count, dtype=bool), distances.shape)
    negatives = rng.choice(distances[~is_positive], NEGATIVES_PER_POSITIVE * positive_count)
    pair_distances = np.concatenate([distances[is_positive], negatives])
    verification = _score_ranking(pair_distances, np.arange(len(pair_distances)) < positive_count, positive_count)
    matching = [
        _score_ranking(matrix.min(1), matrix.argmin(1) == np.arange(patch_count), patch_count) for matrix in distances
    ]
    retrieval = [
        _score_ranking(distances[:, query].ravel(), is_positive[:, query].ravel(), target_count)
        for query in range(patch_count)
    ]
    return {"verification": verification, "matching": float(np.mean(matching)), "retrieval": float(np.mean(retrieval))}


@dataclass
class PatchProtocol(Protocol):
    """`protocol=patches`.

    Attributes:
        columns: The metrics in the table.
        motion: Distribution of the random homography that is applied to each frame.
        frames: Maximum number of frames per scene. The first is the reference.
        patches: Maximum number of regions per scene.
        longest_side: Larger frames are downsampled to this size before mapping, in pixels.
        seed: Seed for the frames, the homographies and the geometric noise.
    """

    columns: tuple[str, ...]
    motion: Motion
    frames: int
    patches: int
    longest_side: int
    seed: int

    def validate_scene(self, scene_directory: Path) -> None:
        load_scene(scene_directory, self.longest_side, self.frames, np.random.default_rng(self.seed))

    def run(
        self,
        scene_directory: Path,
        control_directory: Path | None,
        methods: list[Method],
        cache_directory: Path | None,
    ) -> SceneResult:
        rng = np.random.default_rng(self.seed)
        views = moved_views(load_scene(scene_directory, self.longest_side, self.frames, rng), self.motion, rng)
        reference_frames, *target_frames = self._select_regions(views)
        if len(reference_frames) < 2:
            raise InputError(f"{scene_directory}: too little texture to extract patches; exclude this scene")
        frames_by_level = {
            level: [perturb_frames(frames, noise, rng) for frames in target_frames]
            for level, noise in NOISE_LEVELS.items()
        }
        result = SceneResult()
        for method in methods:
            images = [method.map_image(view.luma, view.level) for view in views]
            for extractor in method.extractors:
                scores = self._score_extractor(extractor, images, reference_frames, frames_by_level)
                result.rows.append(ResultRow(scene_directory.name, method.name, extractor.name, scores))
        return result

    def _select_regions(self, views: list[View]) -> list[np.ndarray]:
        """Return the (N, 2, 3) affine frames of the same regions in each view.

        They are DoG regions of the first view's log luminance, so they do not depend on the operator.
        """
        log_image = cv2.normalize(np.log(views[0].luma.clip(0.01, 100)), None, 0, 255, cv2.NORM_MINMAX, cv2.CV_8U)
        keypoints = load_extractor("sift").detect(log_image, views[0].valid, 4000)
        frames = to_affine_frames([keypoint for keypoint in keypoints if keypoint.size > 3.2])
        _, strongest_per_cell = np.unique((frames[:, :, 2] / 8).round(), axis=0, return_index=True)
        frames = frames[np.sort(strongest_per_cell)]
        frames_by_view = []
        is_covisible = np.ones(len(frames), bool)
        for view in views:
            homography = np.linalg.inv(view.view_to_scene) @ views[0].view_to_scene
            centers = project(homography, frames[:, :, 2])
            frames_by_view.append(np.dstack([jacobians(homography, frames[:, :, 2]) @ frames[:, :, :2], centers]))
            is_covisible &= is_visible(centers, view.valid)
        return [view_frames[is_covisible][: self.patches] for view_frames in frames_by_view]

    def _score_extractor(
        self,
        extractor: Extractor,
        images: list[np.ndarray],
        reference_frames: np.ndarray,
        frames_by_level: dict[str, list[np.ndarray]],
    ) -> dict[str, float]:
        reference_image, *target_images = images
        queries = describe_patches(extractor, reference_image, reference_frames)
        scores: dict[str, float] = {}
        for level, target_frames in frames_by_level.items():
            distances = [
                compute_distances(queries, describe_patches(extractor, image, frames))
                for image, frames in zip(target_images, target_frames)
            ]
            for task, score in compute_task_scores(np.stack(distances), np.random.default_rng(self.seed)).items():
                scores[f"{task}_{level}"] = score
                scores[task] = scores.get(task, 0) + score / len(NOISE_LEVELS)
        return scores
