"""Validation with the real matcher on whole images. Its result alone selects the weights that are kept."""

from collections.abc import Sequence
from itertools import combinations
from typing import NamedTuple

import cv2
import numpy as np
import torch

from dotmo.data.multi_view import MultiViewScene
from dotmo.data.scenes import Scene
from dotmo.data.warps import Motion, View, resample
from dotmo.evaluation.correspondence import Criterion
from dotmo.evaluation.drawing import draw_matches
from dotmo.evaluation.pair import PairScorer, ViewFeatures
from dotmo.features.extractor import load_extractor
from dotmo.features.matching import Matches
from dotmo.geometry.fundamental import compute_sampson_errors, estimate_fundamental_matrix
from dotmo.geometry.homography import translation
from dotmo.operators.base import Operator, map_array
from dotmo.pool import InterruptSafeThreadPool
from dotmo.sift.consumer import Consumer
from dotmo.sift.keep import sums_after
from dotmo.sift.space import LEVELS_PER_OCTAVE, sigma_at
from dotmo.training.points.consumer import PointConsumer

MAX_THREADS = 8  # SIFT needs up to 2 GiB per image.
EPIPOLAR_TOLERANCE = 2.0  # In pixels.
SHARP_TOLERANCE = 1.0


def select_reported_keypoints(keypoints: Sequence[cv2.KeyPoint], consumer: Consumer) -> np.ndarray:
    """Return a (N,) bool mask of those of OpenCV's keypoints, strongest first, that the consumer would report."""
    x, y, size, response = np.array([(*k.pt, k.size, k.response) for k in keypoints]).reshape(-1, 4).T
    levels = (LEVELS_PER_OCTAVE * np.log2(size / 2 / sigma_at(0))).round().clip(0).astype(int)
    is_detected = (response >= consumer.threshold) & (levels <= LEVELS_PER_OCTAVE * consumer.octaves)
    if consumer.keeps == "strongest":
        return is_detected & (is_detected.cumsum() <= consumer.keypoints)
    locations = np.unique(np.c_[levels, x, y][is_detected], axis=0)  # Further orientations do not count.
    counts = np.bincount(locations[:, 0].astype(int), minlength=levels.max(initial=0) + 1)
    return is_detected & (sums_after(torch.from_numpy(counts)).numpy()[levels] <= consumer.keypoints)


def _create_views(scene: Scene | MultiViewScene, size_ratio: float, rng: np.random.Generator) -> list[View]:
    """Return real views as they are. Warp aligned frames, each to a smaller scale than the one before."""
    if isinstance(scene, MultiViewScene):
        masks = (np.broadcast_to(np.uint8(1 if scene.mask is None else scene.mask), f.shape) for f in scene.frames)
        return [View(frame, np.eye(3), mask) for frame, mask in zip(scene.frames, masks)]
    views = []
    scales = np.geomspace(1, 1 / size_ratio, len(scene.frames))
    for frame, to_scene, scale in zip(scene.frames, scene.frame_to_scene, scales):
        size = np.array(frame.shape[::-1])
        homography = (
            translation(np.full(2, (scale - 1) / 2)) @ np.diag([scale, scale, 1]) @ Motion().draw(tuple(size), rng)
        )
        view = resample(frame, homography, tuple(np.ceil(scale * size).astype(int)), scene.mask)
        views.append(View(view.luma, to_scene @ view.view_to_scene, view.valid))
    return views


class _ExtractedView(NamedTuple):
    strongest: ViewFeatures
    reported: ViewFeatures


class _PairResult(NamedTuple):
    """The consumer's matches of one pair, and the number of correct nearest neighbors among its strongest keypoints."""

    points0: np.ndarray
    points1: np.ndarray
    is_correct: np.ndarray
    errors: np.ndarray
    nearest_neighbor_count: int


def _get_matched_points(view0: ViewFeatures, view1: ViewFeatures, pairs: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    return view0.features.points[pairs[:, 0]], view1.features.points[pairs[:, 1]]


def _drop_repeated_locations(view: ViewFeatures, pairs: np.ndarray) -> np.ndarray:
    return pairs[np.sort(np.unique(view.regions.location_ids[pairs[:, 0]], return_index=True)[1])]


class Validator:
    """Scores operators with the consumer's own feature. For SIFT that is OpenCV's, under the consumer's rules.

    Matches of aligned frames are checked against their homography. Those of real views are checked against the
    epipolar geometry that RANSAC finds.

    Args:
        scenes: Every pair of frames within a scene is matched.
        consumer: The feature and its matching rules.
        size_ratio: Scale of an aligned scene's first view over that of its last.
        seed: Of the aligned frames' homographies.
    """

    def __init__(
        self, scenes: Sequence[Scene | MultiViewScene], consumer: Consumer | PointConsumer, size_ratio: float, seed: int
    ) -> None:
        rng = np.random.default_rng([seed, 1])
        self.scenes = [_create_views(scene, size_ratio, rng) for scene in scenes]
        self.is_multi_view = [isinstance(scene, MultiViewScene) for scene in scenes]
        self.consumer = consumer
        if isinstance(consumer, PointConsumer):
            self.extractor = load_extractor(consumer.feature, {"ALIKED": consumer.weights})
        else:
            self.extractor = load_extractor("rootsift" if consumer.root else "sift")
        self.scorer = PairScorer()
        self.drawing = np.zeros((1, 1, 3), np.uint8)  # Of the first pair, as last scored.

    def _extract_features(self, image: np.ndarray, view: View) -> _ExtractedView:
        strongest_count = self.scorer.strongest
        if isinstance(self.consumer, PointConsumer):
            view_features = ViewFeatures.from_view(
                self.extractor.extract(image, view.valid, self.consumer.keypoints), view
            )
            return _ExtractedView(
                view_features[:strongest_count], view_features[self.extractor.is_stock(view_features.features)]
            )
        keypoints = self.extractor.detect(image, view.valid, image.size)
        is_reported = select_reported_keypoints(keypoints, self.consumer)
        indices = np.flatnonzero(is_reported | (np.arange(len(keypoints)) < strongest_count))
        features = self.extractor.extract(image, keypoints=[keypoints[index] for index in indices.tolist()])
        view_features = ViewFeatures.from_view(features, view)
        return _ExtractedView(view_features[:strongest_count], view_features[is_reported[indices]])

    def _apply_match_tests(self, matches: Matches, view0: ViewFeatures, view1: ViewFeatures) -> np.ndarray:
        """Return which of the nearest neighbors `matches` pass the consumer's ratio test and cross-check."""
        is_accepted = matches.ratios < self.consumer.ratio
        if self.consumer.cross_check:
            backward = self.extractor.match(view1.features, view0.features)
            accepted_backward = backward.pairs[backward.ratios < self.consumer.ratio, 0]
            is_accepted &= matches.mutual & np.isin(matches.pairs[:, 1], accepted_backward)
        return is_accepted

    def _score_aligned_pair(self, view0: _ExtractedView, view1: _ExtractedView) -> _PairResult:
        labeled = self.scorer.label_matches(self.extractor, view0.reported, view1.reported, Criterion())
        is_accepted = self._apply_match_tests(labeled.matches, view0.reported, view1.reported)
        points = _get_matched_points(view0.reported, view1.reported, labeled.matches.pairs[is_accepted])
        nearest = self.scorer.label_matches(self.extractor, view0.strongest, view1.strongest, Criterion())
        return _PairResult(*points, labeled.hits[is_accepted], labeled.errors[is_accepted], nearest.hits.sum())

    def _score_real_pair(self, view0: _ExtractedView, view1: _ExtractedView) -> _PairResult:
        matches = self.extractor.match(view0.reported.features, view1.reported.features)
        pairs = matches.pairs[self._apply_match_tests(matches, view0.reported, view1.reported)]
        points = _get_matched_points(view0.reported, view1.reported, _drop_repeated_locations(view0.reported, pairs))
        fundamental = estimate_fundamental_matrix(*points, EPIPOLAR_TOLERANCE)
        errors = compute_sampson_errors(fundamental, *points)
        nearest = self.extractor.match(view0.strongest.features, view1.strongest.features).pairs
        nearest = _drop_repeated_locations(view0.strongest, nearest)
        nearest_points = _get_matched_points(view0.strongest, view1.strongest, nearest)
        nearest_count = np.sum(compute_sampson_errors(fundamental, *nearest_points) < EPIPOLAR_TOLERANCE)
        return _PairResult(*points, errors < EPIPOLAR_TOLERANCE, errors, int(nearest_count))

    def _score_scene(self, images: list[np.ndarray], views: list[View], is_multi_view: bool) -> list[_PairResult]:
        score_pair = self._score_real_pair if is_multi_view else self._score_aligned_pair
        return [score_pair(*pair) for pair in combinations(map(self._extract_features, images, views), 2)]

    def __call__(self, operator: Operator, device: torch.device) -> dict[str, float]:
        """Return means over all pairs, and `merit`: the geometric mean of 1 + each count, which favors hard pairs."""
        images = [[map_array(operator, view.luma, device) for view in views] for views in self.scenes]
        with InterruptSafeThreadPool(min(cv2.getNumberOfCPUs(), MAX_THREADS)) as pool:
            by_scene = list(pool.map(self._score_scene, images, self.scenes, self.is_multi_view))
        results = [result for scene_results in by_scene for result in scene_results]
        first = results[0]
        title = f"{first.is_correct.sum()} of {len(first.is_correct)} correct"
        self.drawing = draw_matches(images[0][:2], first.points0, first.points1, first.is_correct, title)
        nearest_counts = np.array([result.nearest_neighbor_count for result in results])
        stock_counts = np.array([result.is_correct.sum() for result in results])
        sharp_counts = np.array([np.sum(result.errors < SHARP_TOLERANCE) for result in results])
        match_counts = np.array([len(result.is_correct) for result in results])
        # A consumer that keeps whole levels never looks at which keypoints are strongest.
        keeps_levels = isinstance(self.consumer, Consumer) and self.consumer.keeps == "coarsest"
        merit_counts = [stock_counts, sharp_counts if keeps_levels else nearest_counts]
        return {
            "score": float(100 * nearest_counts.mean() / self.scorer.strongest),
            "stock": float(stock_counts.mean()),
            "sharp": float(sharp_counts.mean()),
            "inliers": float(100 * np.mean(stock_counts / match_counts.clip(1))),
            "merit": float(np.exp(np.log1p(merit_counts).mean())),
        }
