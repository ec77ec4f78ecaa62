"""Losses on the SIFT descriptors of true correspondences: the paper's, and those of the descriptor literature."""

import torch
import torch.nn.functional as F
from torch import Tensor

from dotmo.training.objectives.mapped import MappedPairs
from dotmo.training.objectives.tracks import Tracks, compute_masked_mean

MIN_NEGATIVE_DISTANCE_PX = 4.0


def compute_descriptor_distances(tracks: Tracks) -> tuple[Tensor, Tensor, Tensor]:
    """Compute the Euclidean distances between the descriptors of the two views.

    Args:
        tracks: N correspondences for each of B pairs.

    Returns:
        The (B, N) distances of the positives, the (B, N, N) distances of all far and near descriptors, and a
        (B, N, N) bool mask of the negatives.
    """
    distances = (2 - 2 * tracks.far.descriptors @ tracks.near.descriptors.mT).clamp_min(1e-8).sqrt()
    is_distinct = (tracks.positions[:, :, None] - tracks.positions[:, None]).norm(dim=3) > MIN_NEGATIVE_DISTANCE_PX
    is_negative = is_distinct & tracks.is_valid[:, :, None] & tracks.is_valid[:, None]
    return distances.diagonal(0, 1, 2), distances, is_negative


def logistic(pairs: MappedPairs, epsilon: float = 1.0) -> Tensor:
    """Equation 4 of the paper: softplus of `epsilon` minus the cosine similarity. It has no negatives."""
    tracks = pairs.tracks
    similarities = (tracks.far.descriptors * tracks.near.descriptors).sum(2)
    return compute_masked_mean(F.softplus(epsilon - similarities), tracks.is_valid)


def contrastive(pairs: MappedPairs, margin: float = 1.0) -> Tensor:
    """The mean distance of the positives, plus a hinge loss on negatives closer than `margin`."""
    positives, distances, is_negative = compute_descriptor_distances(pairs.tracks)
    positive_loss = compute_masked_mean(positives, pairs.tracks.is_valid)
    return positive_loss + compute_masked_mean((margin - distances).relu(), is_negative)


def triplet(pairs: MappedPairs, margin: float = 0.5) -> Tensor:
    """The triplet margin loss, averaged over all negatives."""
    positives, distances, is_negative = compute_descriptor_distances(pairs.tracks)
    return compute_masked_mean((margin + positives[..., None] - distances).relu(), is_negative)


def hardest_in_batch(pairs: MappedPairs, margin: float = 0.5) -> Tensor:
    """The triplet margin loss against the hardest negative of either view."""
    positives, distances, is_negative = compute_descriptor_distances(pairs.tracks)
    negatives = distances.masked_fill(~is_negative, 2.0)
    losses = (margin + positives - negatives.amin(1).minimum(negatives.amin(2))).relu()
    return compute_masked_mean(losses, pairs.tracks.is_valid)


def global_statistics(pairs: MappedPairs, margin: float = 0.4, weight: float = 0.8) -> Tensor:
    """Kumar et al. 2016: minimize the variances of positive and negative squared distances; separate their means."""
    positives, distances, is_negative = compute_descriptor_distances(pairs.tracks)
    groups = (positives.square() / 4, pairs.tracks.is_valid), (distances.square() / 4, is_negative)
    means = [compute_masked_mean(values, mask) for values, mask in groups]
    variances = [compute_masked_mean((values - mean).square(), mask) for (values, mask), mean in zip(groups, means)]
    return variances[0] + variances[1] + weight * (means[0] - means[1] + margin).relu()


def spread_out(pairs: MappedPairs) -> Tensor:
    """Zhang et al. 2017: the negatives' dot products should have the moments of uniform points on the sphere."""
    _, distances, is_negative = compute_descriptor_distances(pairs.tracks)
    products = 1 - distances.square() / 2
    dimension_count = pairs.tracks.far.descriptors.shape[2]
    mean_loss = compute_masked_mean(products, is_negative).square()
    return mean_loss + (compute_masked_mean(products.square(), is_negative) - 1 / dimension_count).relu()


def average_precision(pairs: MappedPairs, softness: float = 0.03) -> Tensor:
    """One minus the average precision, which for one positive per query is the reciprocal of its soft rank."""
    positives, distances, is_negative = compute_descriptor_distances(pairs.tracks)
    ranks = 1 + (torch.sigmoid((positives[..., None] - distances) / softness) * is_negative).sum(2)
    return 1 - compute_masked_mean(1 / ranks, pairs.tracks.is_valid)
