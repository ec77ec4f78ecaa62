"""The paper's experiment: matching frames of one scene under different lighting."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import combinations
from pathlib import Path

import cv2
import numpy as np

from dotmo.data.scenes import Scene, load_scene, moved_views
from dotmo.data.warps import Motion, View
from dotmo.errors import check_integer_range, check_range
from dotmo.evaluation.cache import extract_cached_features
from dotmo.evaluation.correspondence import Criterion
from dotmo.evaluation.drawing import draw_matches
from dotmo.evaluation.pair import PairScorer
from dotmo.evaluation.protocol import Method, Protocol, SceneResult, map_in_threads
from dotmo.evaluation.results import MAIN_KIND, SAME_LIGHT_KIND, UNRELATED_KIND, ResultRow
from dotmo.features.extractor import Extractor
from dotmo.features.keypoints import Features
from dotmo.features.matching import STOCK_RATIO

IndexPair = tuple[int, int]


def downsample_view(image: np.ndarray, view: View, factor: float) -> tuple[np.ndarray, View]:
    """Downsample a tone-mapped image, as a pipeline that resizes its input does.

    Args:
        image: uint8 (H, W) tone-mapped image.
        view: The view that `image` was mapped from.
        factor: Downsampling factor, at least 1.

    Returns:
        The downsampled image and its view. Scene coordinates, and so errors, are in downsampled pixels.
    """
    image = cv2.resize(image, None, fx=1 / factor, fy=1 / factor, interpolation=cv2.INTER_AREA)
    valid_mask = cv2.resize(view.valid, image.shape[::-1], interpolation=cv2.INTER_NEAREST)
    to_full_size = np.array([[factor, 0, (factor - 1) / 2], [0, factor, (factor - 1) / 2], [0, 0, 1]])
    return image, View(image, np.linalg.inv(to_full_size) @ view.view_to_scene @ to_full_size, valid_mask)


def _find_most_dissimilar_pair(scene: Scene) -> IndexPair:
    """Return the indices of the two frames whose lighting differs most, such as day and night."""
    thumbnails = [np.log(cv2.resize(frame, (32, 32), interpolation=cv2.INTER_AREA) + 0.01) for frame in scene.frames]
    pairs = combinations(range(len(thumbnails)), 2)
    return max(pairs, key=lambda pair: np.std(thumbnails[pair[0]] - thumbnails[pair[1]]))


@dataclass
class LightingProtocol(Protocol):
    """`protocol=paper` and `protocol=pixels`.

    Attributes:
        columns: The metrics in the table.
        scorer: Computes the metrics of one pair.
        motion: Distribution of the random homography that is applied to each frame.
        frames: Maximum number of frames per scene.
        keypoints: Maximum number of keypoints per frame.
        longest_side: Larger frames are downsampled to this size before mapping, in pixels.
        shrink_output: Downsampling factor between mapping and feature extraction.
        controls: Whether to also score one frame against itself, and against another scene.
        seed: Seed for the choice of frames and for the homographies.
    """

    columns: tuple[str, ...]
    scorer: PairScorer
    motion: Motion
    frames: int
    keypoints: int
    longest_side: int
    shrink_output: float
    controls: bool
    seed: int

    def __post_init__(self) -> None:
        check_integer_range(2, 10**5, frames=self.frames, keypoints=self.keypoints, longest_side=self.longest_side)
        check_range(1, 64, shrink_output=self.shrink_output)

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
        scene, views = self._load_views(scene_directory, rng)
        pairs_by_kind = {MAIN_KIND: list(combinations(range(len(views)), 2))}
        if self.controls:
            pairs_by_kind[SAME_LIGHT_KIND] = [(0, len(views))]
            views += moved_views(replace(scene, frames=scene.frames[:1]), self.motion, rng)
        if self.controls and control_directory:
            pairs_by_kind[UNRELATED_KIND] = [(0, len(views))]
            _, control_views = self._load_views(control_directory, np.random.default_rng(self.seed))
            views.append(control_views[0])

        def evaluate_method(method: Method) -> SceneResult:
            return self._evaluate_method(method, scene, views, pairs_by_kind, cache_directory)

        scene_result = SceneResult()
        for method_result in map_in_threads(evaluate_method, methods):
            scene_result.rows += method_result.rows
            scene_result.visualizations |= method_result.visualizations
        return scene_result

    def _load_views(self, scene_directory: Path, rng: np.random.Generator) -> tuple[Scene, list[View]]:
        scene = load_scene(scene_directory, self.longest_side, self.frames, rng)
        return scene, moved_views(scene, self.motion, rng)

    def _evaluate_method(
        self,
        method: Method,
        scene: Scene,
        source_views: Sequence[View],
        pairs_by_kind: dict[str, list[IndexPair]],
        cache_directory: Path | None,
    ) -> SceneResult:
        images, views = zip(
            *(
                downsample_view(method.map_image(view.luma, view.level), view, self.shrink_output)
                for view in source_views
            )
        )
        features_by_view = [
            extract_cached_features(method.extractors, image, view.valid, self.keypoints, cache_directory)
            for image, view in zip(images, views)
        ]
        features_by_extractor = list(zip(*features_by_view))
        result = SceneResult()
        for extractor, features in zip(method.extractors, features_by_extractor):
            for kind, pairs in pairs_by_kind.items():
                pair_scores, curves = zip(
                    *(self.scorer(extractor, (features[i], features[j]), (views[i], views[j])) for i, j in pairs)
                )
                means = {name: float(np.mean([scores[name] for scores in pair_scores])) for name in pair_scores[0]}
                precision = np.mean(curves, 0).round(4).tolist()
                result.rows.append(ResultRow(scene.name, method.name, extractor.name, means, kind, precision))

        i, j = _find_most_dissimilar_pair(scene)
        extractor = method.extractors[0]
        features = features_by_extractor[0]
        result.visualizations[f"{scene.name}: {method.name}, {extractor.name}"] = self._draw_pair(
            extractor, [images[i], images[j]], (features[i], features[j]), (views[i], views[j])
        )
        return result

    def _draw_pair(
        self,
        extractor: Extractor,
        images: list[np.ndarray],
        features: tuple[Features, Features],
        views: tuple[View, View],
    ) -> np.ndarray:
        view0, view1 = (view[: self.scorer.strongest] for view in self.scorer.project_features(features, views))
        labeled = self.scorer.label_matches(extractor, view0, view1, Criterion())
        pairs = labeled.matches.accepted_pairs
        is_correct = labeled.hits[labeled.matches.ratios < STOCK_RATIO]
        title = f"{is_correct.sum()} correct, {len(is_correct) - is_correct.sum()} wrong"
        points0 = view0.features.points[pairs[:, 0]]
        points1 = view1.features.points[pairs[:, 1]]
        return draw_matches(images, points0, points1, is_correct, title)
