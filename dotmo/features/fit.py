"""Fit `tilde` and `ldahash` on SIFT keypoints that repeat in the best exposures of scenes under changing lighting."""

import sys
from argparse import ArgumentParser
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import combinations
from pathlib import Path

import numpy as np
import torch
from tqdm import tqdm

from dotmo.config import read_group
from dotmo.data.scenes import list_scene_directories, load_scene, moved_views
from dotmo.data.warps import Motion, is_visible
from dotmo.errors import InputError
from dotmo.features.extractor import load_extractor
from dotmo.features.keypoints import to_affine_frames
from dotmo.features.ldahash import fit_ldahash
from dotmo.features.matching import compute_distances
from dotmo.features.patches import extract_patches
from dotmo.features.tilde import TRAINING_PATCH_SIZE, fit_tilde
from dotmo.geometry.homography import jacobians, project
from dotmo.io.models import ModelFile, write_model
from dotmo.operators.base import map_array
from dotmo.operators.registry import build_operator

LONGEST_SIDE = 512
FRAMES_PER_SCENE = 4
MAX_KEYPOINTS = 1500
CORRESPONDENCE_RADIUS = 2.0  # In scene pixels
SAMPLES_PER_SCENE = 150  # Limit on TILDE's positive points, and on its negative points.
MIN_SAMPLE_COUNT = 200


@dataclass
class TrainingView:
    """One tone-mapped frame and its SIFT features."""

    image: np.ndarray  # uint8 (H, W)
    valid_mask: np.ndarray  # (H, W)
    scene_to_view: np.ndarray  # (3, 3)
    frames: np.ndarray  # (N, 2, 3) affine frames of the keypoints, in scene coordinates
    descriptors: np.ndarray  # (N, 128)

    def contains_points(self, scene_points: np.ndarray) -> np.ndarray:
        """Return a bool (N,) mask of the (N, 2) points that project into the valid area."""
        return is_visible(project(self.scene_to_view, scene_points), self.valid_mask)

    def sample_patches(self, scene_points: np.ndarray) -> torch.Tensor:
        """Return (N, 1, S, S) patches around the (N, 2) points, rectified to scene coordinates."""
        frames = np.dstack([jacobians(self.scene_to_view, scene_points), project(self.scene_to_view, scene_points)])
        return extract_patches(self.image, frames, TRAINING_PATCH_SIZE, TRAINING_PATCH_SIZE / 2)


def _load_training_views(scene_directory: Path, rng: np.random.Generator) -> list[TrainingView]:
    operator = build_operator(read_group("operator", "exposure"))
    extractor = load_extractor("sift")
    training_views = []
    for view in moved_views(load_scene(scene_directory, LONGEST_SIDE, FRAMES_PER_SCENE, rng), Motion(), rng):
        image = map_array(operator, view.luma, torch.device("cpu"))
        keypoints = extractor.detect(image, view.valid, MAX_KEYPOINTS)
        if not keypoints:
            continue
        view_frames = to_affine_frames(keypoints)
        descriptors = extractor.extract(image, keypoints=keypoints).descriptors
        centers = view_frames[..., 2]
        axes = jacobians(view.view_to_scene, centers) @ view_frames[..., :2]
        frames = np.dstack([axes, project(view.view_to_scene, centers)])
        training_views.append(TrainingView(image, view.valid, np.linalg.inv(view.view_to_scene), frames, descriptors))
    if len(training_views) < 2:
        raise InputError(f"{scene_directory}: fewer than two frames have keypoints; leave this scene out")
    return training_views


def _compute_point_distances(points0: np.ndarray, points1: np.ndarray) -> np.ndarray:
    return compute_distances(points0, points1).numpy()


def _collect_descriptor_pairs(view0: TrainingView, view1: TrainingView) -> np.ndarray:
    """Return (2, N, 128) descriptors of keypoints that agree in position, and within 30% in scale and orientation."""
    distances = _compute_point_distances(view0.frames[..., 2], view1.frames[..., 2])
    indices0, indices1 = np.nonzero(distances < CORRESPONDENCE_RADIUS)
    axes0 = view0.frames[indices0, :, 0]
    axes1 = view1.frames[indices1, :, 0]
    is_consistent = np.linalg.norm(axes0 - axes1, axis=1) < 0.3 * np.linalg.norm(axes0, axis=1)
    return np.stack([view0.descriptors[indices0[is_consistent]], view1.descriptors[indices1[is_consistent]]])


def _collect_tilde_patches(
    views: Sequence[TrainingView], rng: np.random.Generator
) -> tuple[torch.Tensor, torch.Tensor]:
    """Return the positive patch pairs and the negative patches that `fit_tilde` takes.

    Positives are small keypoints that repeat in most views, in every pair of views. Negatives are far from these.
    """
    points_by_view = [view.frames[np.linalg.norm(view.frames[..., 0], axis=1) < 3, :, 2] for view in views]
    candidates = np.concatenate(points_by_view)
    detection_counts = np.sum(
        [(_compute_point_distances(candidates, points) < CORRESPONDENCE_RADIUS).any(1) for points in points_by_view], 0
    )
    repeated_count = (detection_counts > len(views) / 2).sum()
    repeated_points = candidates[np.argsort(-detection_counts, kind="stable")[:repeated_count]]

    is_nearby = _compute_point_distances(repeated_points, repeated_points) < 2 * CORRESPONDENCE_RADIUS
    positives = repeated_points[~np.tril(is_nearby, -1).any(1)]  # Non-maximum suppression
    positives = positives[np.all([view.contains_points(positives) for view in views], 0)][:SAMPLES_PER_SCENE]
    negatives = rng.uniform(0, views[0].image.shape[::-1], (SAMPLES_PER_SCENE, 2))
    negatives = negatives[(_compute_point_distances(negatives, repeated_points) > 2 * CORRESPONDENCE_RADIUS).all(1)]

    positive_pairs = [
        torch.cat(pair, 1) for pair in combinations([view.sample_patches(positives) for view in views], 2)
    ]
    negative_patches = [view.sample_patches(negatives[view.contains_points(negatives)]) for view in views]
    return torch.cat(positive_pairs), torch.cat(negative_patches)


def fit_features(scene_directories: Sequence[Path], output_directory: Path, step_count: int) -> None:
    """Fit both features with a fixed seed.

    Args:
        scene_directories: Scenes with aligned frames.
        output_directory: Receives `ldahash.safetensors` and `tilde.safetensors`.
        step_count: Number of optimizer steps for TILDE.
    """
    rng = np.random.default_rng(0)
    descriptor_pairs = []
    patches = []
    for scene_directory in tqdm(scene_directories, "reading", unit="scene", disable=None):
        views = _load_training_views(scene_directory, rng)
        descriptor_pairs += [_collect_descriptor_pairs(*pair) for pair in combinations(views, 2)]
        patches.append(_collect_tilde_patches(views, rng))
    descriptors0, descriptors1 = np.concatenate(descriptor_pairs, 1)
    positives, negatives = map(torch.cat, zip(*patches))
    if min(len(descriptors0), len(positives), len(negatives)) < MIN_SAMPLE_COUNT:
        raise InputError("too few keypoints repeat in these scenes; give more scenes, or ones with more texture")
    weights_by_name = {
        "ldahash": fit_ldahash(descriptors0, descriptors1, 128, rng),
        "tilde": fit_tilde(positives, negatives, step_count, rng),
    }
    trained_on = ", ".join(directory.name for directory in scene_directories)
    for name, weights in weights_by_name.items():
        write_model(output_directory / f"{name}.safetensors", ModelFile({"kind": name}, weights, trained_on))


def main() -> None:
    parser = ArgumentParser("python -m dotmo.features.fit", description=__doc__)
    parser.add_argument("roots", type=Path, nargs="+", metavar="ROOT", help="contains one directory per scene")
    parser.add_argument("--out", type=Path, required=True, metavar="DIR")
    args = parser.parse_args()
    try:
        scene_directories = [directory for root in args.roots for directory in list_scene_directories(root)]
        fit_features(scene_directories, args.out, step_count=1000)
    except (InputError, OSError) as error:
        sys.exit(str(error))


if __name__ == "__main__":
    main()
