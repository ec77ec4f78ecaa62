"""Evaluation on pairs in the WxBS format: two images and a few ground-truth correspondences."""

from dataclasses import dataclass
from pathlib import Path

import cv2
import numpy as np

from dotmo.errors import InputError
from dotmo.evaluation.cache import extract_cached_features
from dotmo.evaluation.drawing import draw_matches
from dotmo.evaluation.metrics import compute_epipolar_errors, suppress_duplicate_matches
from dotmo.evaluation.pair import MIN_SOLVED_MATCHES
from dotmo.evaluation.protocol import Method, Protocol, SceneResult
from dotmo.evaluation.results import ResultRow
from dotmo.features.extractor import Extractor
from dotmo.features.keypoints import Features
from dotmo.features.matching import compute_location_ids
from dotmo.io.listing import find_images
from dotmo.io.read import read_image
from dotmo.io.text import read_numbers

PERMUTATION_COUNT = 50


def load_pair(pair_directory: Path) -> tuple[list[Path], np.ndarray]:
    """Return the paths of the directory's two images, and the (3, 3) fundamental matrix fitted to its `corrs.txt`."""
    image_paths = find_images(pair_directory)
    correspondence_path = pair_directory / "corrs.txt"
    if len(image_paths) != 2 or not correspondence_path.is_file():
        raise InputError(f"{pair_directory}: not a pair; expected two images and a corrs.txt of `x0 y0 x1 y1` rows")
    rows = read_numbers(correspondence_path, 4)
    fundamental = cv2.findFundamentalMat(rows[:, :2], rows[:, 2:], cv2.FM_8POINT)[0] if len(rows) >= 8 else None
    if fundamental is None:
        raise InputError(
            f"{correspondence_path}: these {len(rows)} rows determine no fundamental matrix; "
            "give 8 or more that are spread over the image"
        )
    return image_paths, fundamental


def estimate_random_inlier_count(
    fundamental: np.ndarray, points0: np.ndarray, points1: np.ndarray, tolerance: float
) -> float:
    """Estimate how many matches would satisfy the epipolar constraint if they were random.

    Args:
        fundamental: (3, 3) matrix F with x1ᵀ F x0 = 0.
        points0: (N, 2) matched points of the first image, in pixels.
        points1: (N, 2) matched points of the second image.
        tolerance: Inlier threshold in pixels.

    Returns:
        The mean inlier count over random permutations of `points1`.
    """
    rng = np.random.default_rng(0)
    inlier_counts = [
        (compute_epipolar_errors(fundamental, points0, rng.permutation(points1)) < tolerance).sum()
        for _ in range(PERMUTATION_COUNT)
    ]
    return float(np.mean(inlier_counts))


@dataclass
class WideBaselineProtocol(Protocol):
    """`protocol=wxbs`.

    Attributes:
        columns: The metrics in the table.
        keypoints: Maximum number of keypoints per image.
        tolerance: A correct match is closer than this to both of its epipolar lines, in pixels.
    """

    columns: tuple[str, ...]
    keypoints: int
    tolerance: float

    def validate_scene(self, scene_directory: Path) -> None:
        load_pair(scene_directory)

    def run(
        self,
        scene_directory: Path,
        control_directory: Path | None,
        methods: list[Method],
        cache_directory: Path | None,
    ) -> SceneResult:
        image_paths, fundamental = load_pair(scene_directory)
        linear_images = [read_image(path).pixels for path in image_paths]
        result = SceneResult()
        for method in methods:
            images = [method.map_image(linear) for linear in linear_images]
            features_by_view = [
                extract_cached_features(method.extractors, image, None, self.keypoints, cache_directory)
                for image in images
            ]
            for extractor, *features in zip(method.extractors, *features_by_view):
                points0, points1, is_inlier = self._match_pair(extractor, features, fundamental)
                random_count = estimate_random_inlier_count(fundamental, points0, points1, self.tolerance)
                correct_count = max(is_inlier.sum() - random_count, 0.0)
                scores = {
                    "correct": correct_count,
                    "matches": len(is_inlier),
                    "solved": 100.0 * (correct_count >= MIN_SOLVED_MATCHES),
                }
                result.rows.append(ResultRow(scene_directory.name, method.name, extractor.name, scores))
                if extractor is method.extractors[0]:
                    title = f"{is_inlier.sum()} of {len(is_inlier)} on their epipolar lines"
                    caption = f"{scene_directory.name}: {method.name}, {extractor.name}"
                    result.visualizations[caption] = draw_matches(images, points0, points1, is_inlier, title)
        return result

    def _match_pair(
        self, extractor: Extractor, features_by_view: list[Features], fundamental: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Return the matched stock keypoints of both images and their inlier mask, without duplicate inliers."""
        features0, features1 = (features[extractor.is_stock(features)] for features in features_by_view)
        pairs = extractor.match(features0, features1).accepted_pairs
        points0 = features0.points[pairs[:, 0]]
        points1 = features1.points[pairs[:, 1]]
        is_inlier = compute_epipolar_errors(fundamental, points0, points1) < self.tolerance
        keep = suppress_duplicate_matches(is_inlier, compute_location_ids(points0), compute_location_ids(points1))
        return points0[keep], points1[keep], is_inlier[keep]
