"""The far view's keypoints, sampled in that view and at their ground-truth positions in the near view."""

import math
from dataclasses import dataclass
from functools import partial

import torch
from torch import Tensor

from dotmo.sift.describe import BINS, frames_of
from dotmo.sift.detect import take
from dotmo.sift.extractor import SoftFeatures, SoftSift, look_up
from dotmo.sift.match import SoftMatches
from dotmo.sift.space import LEVELS_PER_OCTAVE, ScaleSpace, sigma_at
from dotmo.training.pairs.batch import PairBatch

TOLERANCE_PX = 3.0
TRACKED_FRACTION = 0.35  # Of the soft SIFT's keypoints.


@dataclass
class Probe:
    """SIFT's measurements at N keypoints of one view.

    Attributes:
        descriptors: (B, N, 128), of unit length.
        orientations: (B, N, 36) histograms relative to the keypoint's frame, scaled to a maximum of 1.
        dog: (B, N, 3, 3, 3) DoG values around the keypoint, by scale, row and column.
    """

    descriptors: Tensor
    orientations: Tensor
    dog: Tensor

    @property
    def response(self) -> Tensor:
        """(B, N) DoG value at each keypoint."""
        return self.dog[..., 1, 1, 1]


@dataclass
class Tracks:
    """Ground-truth correspondences of the far view's strongest keypoints.

    Attributes:
        far: Measurements at the keypoints.
        near: Measurements at their ground-truth frames in the near view.
        is_valid: (B, N) bool; the slots that hold a keypoint that is visible in both views.
        positions: (B, N, 2) in the far view, in pixels.
        sigmas: (B, N) keypoint scales in pixels.
        match_probabilities: (B, N) probability that the nearest neighbor is correct.
        ratio_test_probabilities: (B, N) probability that it is correct and passes the ratio test.
    """

    far: Probe
    near: Probe
    is_valid: Tensor
    positions: Tensor
    sigmas: Tensor
    match_probabilities: Tensor
    ratio_test_probabilities: Tensor


def compute_masked_mean(values: Tensor, mask: Tensor) -> Tensor:
    """Return the mean of `values` where `mask` is true, or 0 if it is true nowhere."""
    return (values * mask).sum() / mask.sum().clamp_min(1)


def _probe_keypoints(sift: SoftSift, space: ScaleSpace, frames: Tensor, levels: Tensor, is_valid: Tensor) -> Probe:
    planes = space.planes_at(levels)
    offsets = torch.linspace(-0.9, 0.9, 3, device=frames.device)
    points = frames[..., :2] @ torch.stack([offsets.repeat(3), offsets.repeat_interleave(3)]) + frames[..., 2:]
    x, y = (points / planes.step[..., None, None]).unbind(2)
    starts = (planes.start + level * planes.height * planes.width for level in range(-1, 3))
    dog = torch.stack([space.sample(planes._replace(start=start), x, y) for start in starts], 2).diff(dim=2)
    descriptors = sift.describe(space, frames, levels, is_valid)
    orientations = sift.orient(space, frames, levels, is_valid)
    return Probe(descriptors, orientations, dog.unflatten(3, (3, 3)))


def compute_tracks(sift: SoftSift, features: list[SoftFeatures], matches: SoftMatches, batch: PairBatch) -> Tracks:
    """Sample the far view's strongest covisible keypoints in both views.

    Args:
        sift: The extractor that computed `features`.
        features: Of the near and of the far crops.
        matches: Between those features.
        batch: Supplies the ground truth.

    Returns:
        Tracks whose probes have gradients. Their positions and probabilities have none.
    """
    near, far = features
    with torch.no_grad():
        transfer_points = partial(batch.far_to_near.transfer_points, image_size=batch.far.size)
        near_positions, has_ground_truth, scales, _ = transfer_points(far.keypoints.positions)
        is_covisible = (far.keypoints.chances > 0.5) & has_ground_truth & look_up(batch.near.valid, near_positions)
        track_count = math.ceil(TRACKED_FRACTION * is_covisible.shape[1])
        indices = far.keypoints.log_responses.where(is_covisible, -torch.inf).topk(track_count).indices
        keypoints = far.keypoints[indices]
        is_valid = take(is_covisible, indices)
        near_positions = take(near_positions, indices)
        angles = far.turn + take(far.directions, indices).argmax(2) * (math.tau / BINS)
        far_frames = frames_of(keypoints.positions, keypoints.levels, angles)
        near_axes = [
            transfer_points(keypoints.positions + far_frames[..., axis]).positions - near_positions for axis in (0, 1)
        ]
        near_frames = torch.stack([*near_axes, near_positions], 3).nan_to_num()
        is_correct = take(near.keypoints.chances, matches.first) * (matches.gaps < TOLERANCE_PX)
        probabilities = [
            take(torch.zeros_like(far.stock).scatter_(1, matches.second, is_correct * matches.passes(ratio)), indices)
            for ratio in (1.0, sift.consumer.ratio)
        ]
    far_probe = _probe_keypoints(sift, far.space, far_frames, keypoints.levels, is_valid)
    near_levels = keypoints.levels + LEVELS_PER_OCTAVE * take(scales, indices).log2()
    near_probe = _probe_keypoints(sift, near.space, near_frames, near_levels, is_valid)
    return Tracks(far_probe, near_probe, is_valid, keypoints.positions, sigma_at(keypoints.levels), *probabilities)
