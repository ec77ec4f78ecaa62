"""Two frames of one scene with their ground truth, before cropping and augmentation."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
from numpy.random import Generator

from dotmo.data.lazy_arrays import LazyArrays
from dotmo.data.multi_view import MultiViewScene
from dotmo.data.relight import ImageCollection
from dotmo.data.scenes import Scene
from dotmo.geometry.flow import DenseFlow
from dotmo.geometry.ground_truth import GroundTruth, Homography

RANDOM_ALBEDO_PROBABILITY = 0.25  # That aligned frames get one of `data.photos` as albedo.
PHOTO_PROBABILITY = 0.6  # That a pair from one frame uses `data.photos`.
IDENTITY = Homography(np.eye(3))


class SourceFrame(NamedTuple):
    normalized_luminance: np.ndarray
    to_scene: np.ndarray = np.eye(3)
    mask: np.ndarray | None = None


class FramePair(NamedTuple):
    """Two frames, and the ground truth between their scene coordinates in both directions."""

    frames: Sequence[SourceFrame]
    forward: GroundTruth = IDENTITY
    backward: GroundTruth = IDENTITY


@dataclass
class PairSources:
    """The training data.

    Attributes:
        scenes: Scenes of either kind.
        weights: Relative frequency of each scene among those of its kind.
        photos: Single images.
        photo_share: Probability that a pair under two lightings is rendered from `photos`.
    """

    scenes: Sequence[Scene | MultiViewScene]
    weights: Sequence[float]
    photos: ImageCollection | None = None
    photo_share: float = 0.0

    @cached_property
    def aligned_scenes(self) -> list[Scene]:
        return [scene for scene in self.scenes if isinstance(scene, Scene)]

    @cached_property
    def multi_view_scenes(self) -> list[MultiViewScene]:
        return [scene for scene in self.scenes if isinstance(scene, MultiViewScene)]

    def _sample_index(self, kind: type, rng: Generator) -> int:
        """Return an index among the scenes of one kind."""
        weights = np.array([weight for scene, weight in zip(self.scenes, self.weights) if isinstance(scene, kind)])
        return int(rng.choice(len(weights), p=weights / weights.sum()))

    def sample_one_frame(self, rng: Generator) -> FramePair:
        """Return one frame twice."""
        if self.photos and rng.random() < PHOTO_PROBABILITY:
            return FramePair([SourceFrame(self.photos.sample_image(rng))] * 2)
        scene = self.scenes[self._sample_index(object, rng)]
        return FramePair([SourceFrame(scene.frames[int(rng.integers(len(scene.frames)))], mask=scene.mask)] * 2)

    def sample_two_views(self, rng: Generator) -> FramePair:
        """Return two views of a multi-view scene."""
        scene = self.multi_view_scenes[self._sample_index(MultiViewScene, rng)]
        indices = list(scene.flow_paths)[rng.integers(len(scene.flow_paths))]
        frames = [SourceFrame(scene.frames[index], mask=scene.mask) for index in indices]
        fields = LazyArrays([scene.flow_paths[indices], scene.flow_paths[indices[1], indices[0]]])
        return FramePair(
            frames, *(DenseFlow(field, frame.normalized_luminance.shape[::-1]) for field, frame in zip(fields, frames))
        )

    def sample_two_lightings(self, side: int, mixing_probability: float, rng: Generator) -> FramePair:
        """Return two frames of an aligned scene, or a synthetic relief of `side` pixels under two lights.

        With `mixing_probability`, a frame gets some of another added, as two lamps would add.
        """
        if self.photos and rng.random() < self.photo_share:
            return FramePair([SourceFrame(frame) for frame in self.photos.render_relief_pair(side, rng)])
        scene = self.aligned_scenes[self._sample_index(Scene, rng)]
        order = rng.permutation(len(scene.frames))
        frames = [scene.frames[index] for index in order[:2]]
        if all(np.array_equal(matrix, scene.frame_to_scene[0]) for matrix in scene.frame_to_scene):
            for slot in np.flatnonzero(rng.random(2) < mixing_probability):
                weight = np.float32(rng.uniform(0.1, 0.6))
                frames[slot] = (1 - weight) * frames[slot] + weight * scene.frames[rng.choice(order[slot::2])]
            if self.photos and rng.random() < RANDOM_ALBEDO_PROBABILITY:
                frames = self.photos.apply_random_albedo(frames, rng)
        return FramePair(
            [SourceFrame(frame, scene.frame_to_scene[index], scene.mask) for frame, index in zip(frames, order)]
        )
