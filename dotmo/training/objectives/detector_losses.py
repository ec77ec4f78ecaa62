"""Losses on the detector's response and orientation at true correspondences."""

import torch
import torch.nn.functional as F
from torch import Tensor

from dotmo.training.objectives.mapped import MappedPairs
from dotmo.training.objectives.tracks import Tracks, compute_masked_mean


def compute_dog_mismatch(tracks: Tracks) -> Tensor:
    """Return the (B, N) squared distances, in [0, 4], of the two views' normalized DoG neighborhoods."""
    far, near = (F.normalize(probe.dog.flatten(2), dim=2, eps=1e-4) for probe in (tracks.far, tracks.near))
    return (far - near).square().sum(2)


def compute_orientation_agreement(tracks: Tracks) -> Tensor:
    """Return the (B, N) probabilities that both views select the same orientation. Secondary peaks lower them."""
    far, near = (torch.softmax(10 * probe.orientations, 2) for probe in (tracks.far, tracks.near))
    for _ in range(4):
        near = (near.roll(1, 2) + near + near.roll(-1, 2)) / 3
    return (far * near).sum(2)


def repeatability(pairs: MappedPairs) -> Tensor:
    """The mean of `compute_dog_mismatch`."""
    return compute_masked_mean(compute_dog_mismatch(pairs.tracks), pairs.tracks.is_valid)


def orientation(pairs: MappedPairs) -> Tensor:
    """The negative log-likelihood that both views select the same orientation."""
    return -compute_masked_mean((compute_orientation_agreement(pairs.tracks) + 0.005).log(), pairs.tracks.is_valid)


def quadruplet(pairs: MappedPairs) -> Tensor:
    """Savinov et al. 2017: the responses of any two keypoints should have the same order in both views."""
    tracks = pairs.tracks
    are_valid = tracks.is_valid[:, :, None] & tracks.is_valid[:, None]
    differences = [probe.response[:, :, None] - probe.response[:, None] for probe in (tracks.far, tracks.near)]
    far, near = (values / (compute_masked_mean(values.square(), are_valid) + 1e-12).sqrt() for values in differences)
    return compute_masked_mean((1 - far * near).relu(), are_valid)
