"""From two frames to a near and a far crop, and from those to batches."""

import math
from dataclasses import dataclass, replace
from itertools import count
from typing import NamedTuple

import cv2
import numpy as np
import torch
from numpy.random import Generator
from torch.utils.data import DataLoader, Dataset, default_collate

from dotmo.data.camera import degrade_image, fill_blank, sample_log_uniform, sample_smooth_field
from dotmo.data.relight import sample_texture_noise
from dotmo.data.view_relighting import relight_view
from dotmo.data.warps import Motion, resample
from dotmo.geometry.correspondence_field import sample_ground_truth
from dotmo.geometry.ground_truth import WarpedGroundTruth
from dotmo.geometry.homography import project, translation
from dotmo.geometry.interpolation import is_inside_image
from dotmo.training.pairs.batch import Crops, PairBatch
from dotmo.training.pairs.settings import PairSettings
from dotmo.training.pairs.sources import FramePair, PairSources

MOTION = Motion(degrees=12, log_scale=0.06, shift=6, tilt=0.08)
MAX_CLOSE_RATIO = 1.25  # Pairs that are not wide differ in scale by no more.
CENTER_CANDIDATES = 12
CENTER_COMPARISONS = 3
TEXTURE_NOISE_PROBABILITY = 0.6  # That a pair from one frame gets faint texture everywhere, as on stone.
TEXTURE_NOISE_MARGIN = 32
MAX_VIEW_ZOOM = 2.0  # Real views are not enlarged further, since they would be blurrier than a large photograph.
UNLIMITED_SCALES = (1e4, 2.0)  # OpenCV's SIFT relative to COLMAP's: no keypoint limit, and twice the threshold.


def _sample_anisotropy(max_ratio: float, rng: Generator) -> np.ndarray:
    """Return a homography that compresses one direction and preserves areas."""
    stretch = max_ratio ** (rng.random() ** 2 / 2)
    angle = rng.uniform(0, np.pi)
    axis = np.array([np.cos(angle), np.sin(angle), 0])
    return np.diag([stretch, stretch, 1]) + (1 / stretch - stretch) * np.outer(axis, axis)


def _sample_crop_centers(pair: FramePair, extent: float, rng: Generator) -> list[np.ndarray]:
    """Return a point in each view's scene coordinates: the most textured of a few that both frames show."""
    near, far = pair.frames
    size = np.array(near.normalized_luminance.shape[::-1])
    slack = np.maximum(size - 0.9 * extent, 0) / 2
    centers = size / 2 + rng.uniform(-slack, slack, (CENTER_CANDIDATES, 2))
    near_centers = project(near.to_scene, centers)
    far_centers = pair.forward.transfer_points(near_centers).positions
    is_shared = is_inside_image(project(np.linalg.inv(far.to_scene), far_centers), far.normalized_luminance.shape[::-1])

    def measure_texture(index: int) -> float:
        left, top = (centers[index] - extent / 2).clip(0).astype(int)
        right, bottom = (centers[index] + extent / 2).astype(int) + 1
        return (
            np.abs(cv2.Laplacian(np.log(near.normalized_luminance[top:bottom:6, left:right:6] + 0.1), -1))
            .clip(0, 1)
            .mean()
        )

    best = max(np.flatnonzero(is_shared)[:CENTER_COMPARISONS], key=measure_texture, default=0)
    return [near_centers[best], far_centers[best]]


class _ImagePair(NamedTuple):
    """What all crops of a near and a far image have in common."""

    source: FramePair
    zoom: float
    size_ratio: float
    far_anisotropy: np.ndarray
    pixel_counts: tuple[float, float]
    extractor_scales: tuple[float, float]  # On the consumer's keypoint limit and on its threshold.
    is_multi_view: bool
    is_one_frame: bool
    is_relit: bool


@dataclass
class PairSampler(Dataset[PairBatch]):
    """Batch i depends only on the seed and i, so resumed and distributed runs see the same stream."""

    sources: PairSources
    settings: PairSettings
    crop: int
    batch_size: int
    augment: float
    seed: int

    def _sample_image_pair(self, rng: Generator) -> _ImagePair:
        settings = self.settings
        if rng.random() < settings.survey_share:
            settings = replace(settings, **settings.survey)
        is_wide = rng.random() < settings.wide_share
        size_ratio = sample_log_uniform(settings.size_ratios if is_wide else (1, MAX_CLOSE_RATIO), rng)
        pixel_count = 1e6 * sample_log_uniform(settings.megapixels, rng)
        # The far view is from farther away, or from a camera with fewer pixels.
        far_pixel_count = max(pixel_count / size_ratio ** rng.choice([0, 0, 1, 2]), 1e6 * settings.megapixels[0])
        is_multi_view = bool(self.sources.multi_view_scenes) and rng.random() < settings.multi_view_share
        is_one_frame = not is_multi_view and rng.random() < settings.same_light_share
        is_multi_view |= not (is_one_frame or self.sources.aligned_scenes)
        zoom = sample_log_uniform(settings.zooms, rng)
        max_zoom = settings.zooms[1]
        if is_multi_view:
            source = self.sources.sample_two_views(rng)
            max_zoom = MAX_VIEW_ZOOM
            zoom = min(math.sqrt(pixel_count / source.frames[0].normalized_luminance.size), rng.uniform(1, max_zoom))
        elif is_one_frame:
            source = self.sources.sample_one_frame(rng)
        else:
            side = round((1 + 0.25 * settings.crops_per_picture**0.5) * self.crop)
            source = self.sources.sample_two_lightings(side, 0.5 * self.augment, rng)
        is_unlimited = rng.random() < settings.unlimited_share
        return _ImagePair(
            source,
            zoom=max(zoom, min(self.crop / min(source.frames[0].normalized_luminance.shape), max_zoom)),
            size_ratio=size_ratio,
            far_anisotropy=_sample_anisotropy(settings.slant ** (0.5 if is_multi_view else 1), rng),
            pixel_counts=(pixel_count, far_pixel_count),
            extractor_scales=UNLIMITED_SCALES
            if is_unlimited
            else (sample_log_uniform(settings.limit_scales, rng), 1.0),
            is_multi_view=is_multi_view,
            is_one_frame=is_one_frame,
            is_relit=(is_multi_view or is_one_frame) and rng.random() < settings.relit_share,
        )

    def _sample_warps(self, images: _ImagePair, rng: Generator) -> list[np.ndarray]:
        """Return the homographies from each view's scene coordinates to its crop."""
        centers = _sample_crop_centers(images.source, self.crop / images.zoom, rng)
        far_zoom = images.zoom / images.size_ratio
        shapes = np.diag([images.zoom, images.zoom, 1]), np.diag([far_zoom, far_zoom, 1]) @ images.far_anisotropy
        # The overlap may lie anywhere in the far crop, so that no part of it matters more than another.
        targets = self.crop / 2 * (1 + np.outer([0, 0.8 - 0.8 / images.size_ratio], rng.uniform(-1, 1, 2)))
        return [
            MOTION.draw((self.crop, self.crop), rng) @ translation(target) @ shape @ translation(-center)
            for target, shape, center in zip(targets, shapes, centers)
        ]

    def _sample_blanks(self, H_near_to_far: np.ndarray, rng: Generator) -> list[np.ndarray]:
        """Return the opacity of a sky or backdrop at each pixel of both crops."""
        field = sum(sample_smooth_field((self.crop,) * 2, cells, rng) / cells**1.5 for cells in (2, 5, 16))
        near = np.float32(field > np.quantile(np.asarray(field)[::8, ::8], rng.uniform(0.45, 0.8)))
        far = cv2.warpPerspective(near, H_near_to_far, near.shape, borderMode=cv2.BORDER_REFLECT)
        return [cv2.GaussianBlur(opacity, (0, 0), 0.7) for opacity in (near, far)]

    def _add_texture_noise(
        self, luminances: list[np.ndarray], H_near_to_far: np.ndarray, rng: Generator
    ) -> list[np.ndarray]:
        albedo = sample_texture_noise(self.crop + 2 * TEXTURE_NOISE_MARGIN, rng)
        contrast = rng.uniform(0.45, 1.1)
        to_near = translation(np.full(2, -TEXTURE_NOISE_MARGIN))
        return [
            (luminance + 1e-6) ** contrast * resample(albedo, warp, luminance.shape).luma
            for luminance, warp in zip(luminances, (to_near, H_near_to_far @ to_near))
        ]

    def _sample_crop_pair(self, images: _ImagePair, rng: Generator) -> PairBatch:
        size = (self.crop, self.crop)
        warps = self._sample_warps(images, rng)
        views = [
            resample(frame.normalized_luminance, warp @ frame.to_scene, size, frame.mask)
            for frame, warp in zip(images.source.frames, warps)
        ]
        luminances = [view.luma for view in views]
        H_near_to_far = warps[1] @ np.linalg.inv(warps[0])  # Holds for all but real views.
        if images.is_one_frame and rng.random() < TEXTURE_NOISE_PROBABILITY:
            luminances = self._add_texture_noise(luminances, H_near_to_far, rng)
        if images.is_relit:
            luminances = [relight_view(luminance, self.sources.photos, rng) for luminance in luminances]
        blank_masks = [np.zeros(size, bool)] * 2
        if not images.is_multi_view and rng.random() < self.settings.blank_share:
            blanks = self._sample_blanks(H_near_to_far, rng)
            luminances = [fill_blank(luminance, blank, rng) for luminance, blank in zip(luminances, blanks)]
            blank_masks = [cv2.erode(np.uint8(blank > 0.99), np.ones((13, 13), np.uint8)) > 0 for blank in blanks]
        crops = []
        for luminance, view, blank_mask, pixel_count in zip(luminances, views, blank_masks, images.pixel_counts):
            if images.is_one_frame or rng.random() < self.augment:  # One frame twice must not share all of its noise.
                luminance = degrade_image(luminance, self.settings.noise, rng)
            arrays = luminance[None], view.valid > 0, blank_mask, np.array([pixel_count], np.float32)
            crops.append(Crops(*map(torch.from_numpy, arrays)))
        near_to_far, rotation = sample_ground_truth(WarpedGroundTruth(images.source.forward, *warps), size)
        far_to_near, _ = sample_ground_truth(WarpedGroundTruth(images.source.backward, *warps[::-1]), size)
        scalars = (torch.tensor([value], dtype=torch.float32) for value in (rotation, *images.extractor_scales))
        return PairBatch(crops[0], crops[1], near_to_far, far_to_near, *scalars)

    def __getitem__(self, index: int) -> PairBatch:
        rng = np.random.default_rng([self.seed, index])
        crop_count = self.settings.crops_per_picture
        image_pairs = [self._sample_image_pair(rng) for _ in range(self.batch_size // crop_count)]
        return default_collate([self._sample_crop_pair(pair, rng) for pair in image_pairs for _ in range(crop_count)])

    def create_loader(
        self, first_index: int, stride: int, worker_count: int, pin_memory: bool
    ) -> DataLoader[PairBatch]:
        """Return a loader of the batches `first_index`, `first_index + stride` and so on, without end."""
        indices = count(first_index, stride)
        return DataLoader(self, None, sampler=indices, num_workers=worker_count, pin_memory=pin_memory)
