"""The expected fraction of correct matches among the strongest keypoints, from a logistic model of matching."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from dotmo.sift.keep import above, among_strongest
from dotmo.training.objectives.descriptor_losses import compute_descriptor_distances
from dotmo.training.objectives.detector_losses import compute_dog_mismatch, compute_orientation_agreement
from dotmo.training.objectives.mapped import MappedPairs
from dotmo.training.objectives.tracks import Tracks

CURVATURE_DECAY = 0.98


def _compute_descriptor_margin(tracks: Tracks) -> Tensor:
    """Return the (B, N) saturated log ratios of the hardest negative's distance to the positive's."""
    positives, distances, is_negative = compute_descriptor_distances(tracks)
    log_positives, log_distances = ((values.square() + 0.02).log() / 2 for values in (positives, distances))
    log_negatives = -torch.logsumexp((-12 * log_distances).masked_fill(~is_negative, -50), 2) / 12
    return 2 * torch.tanh(1.5 * (log_negatives - log_positives))


def _compute_peak_sharpness(tracks: Tracks) -> list[Tensor]:
    """Return the log curvatures of the DoG extremum: the smaller principal one in space, and the one in scale."""
    signed_dog = tracks.far.dog.flatten(2) * tracks.far.response.detach().sign()[..., None]
    finer, dog, coarser = F.normalize(signed_dog, dim=2, eps=1e-4).movedim(2, 0).unflatten(0, (3, 3, 3))
    peak = dog[1, 1]
    xx = 2 * peak - dog[1, 0] - dog[1, 2]
    yy = 2 * peak - dog[0, 1] - dog[2, 1]
    xy = (dog[0, 0] + dog[2, 2] - dog[0, 2] - dog[2, 0]) / 4
    min_curvature = (xx + yy) / 2 - torch.sqrt((xx - yy) ** 2 / 4 + xy**2 + 1e-6)
    return [(min_curvature.relu() + 0.02).log(), ((2 * peak - finer[1, 1] - coarser[1, 1]).relu() + 0.01).log()]


def compute_match_cues(tracks: Tracks) -> Tensor:
    """Return the (B, N, 8) differentiable features that predict whether a keypoint matches."""
    log_sigmas = tracks.sigmas.log()
    agreement = [-(compute_dog_mismatch(tracks) + 0.02).log(), (compute_orientation_agreement(tracks) + 0.005).log()]
    shape = [*_compute_peak_sharpness(tracks), log_sigmas, log_sigmas**2, torch.ones_like(log_sigmas)]
    return torch.stack([*agreement, _compute_descriptor_margin(tracks), *shape], 2) * tracks.is_valid[..., None]


class ExpectedMatches(nn.Module):
    """Σ P(kept) · P(matched), with gradients through both.

    P(kept) is a soft threshold on the response in both views, weighted by the soft matcher's result.
    P(matched) is a logistic model of `compute_match_cues`, refitted to those results during training.

    Args:
        strongest: Maximum number of keypoints kept per crop.
        ranking: Weight of the term whose gradient passes through P(kept).
        cues: Weight of the term whose gradient passes through P(matched).
        weak_keypoints: Weight of the keypoints that are not among the strongest.
    """

    coefficients: Tensor
    curvature: Tensor

    def __init__(self, strongest: int, ranking: float, cues: float, weak_keypoints: float) -> None:
        super().__init__()
        self.max_keypoints = strongest
        self.ranking_weight = ranking
        self.cue_weight = cues
        self.weak_keypoint_weight = weak_keypoints
        self.register_buffer("coefficients", torch.tensor([0.4, 0.8, 0.9, 0.4, 0.3, 0.6, -0.4, 0.5]))
        self.register_buffer("curvature", 50 * torch.eye(8))

    @torch.no_grad()
    def _update_coefficients(self, cues: Tensor, targets: Tensor) -> None:
        """Take one Newton step of an online logistic regression with exponential forgetting."""
        predictions = torch.sigmoid(cues @ self.coefficients)
        ridge = 0.02 * torch.eye(len(self.curvature), device=cues.device)
        self.curvature = CURVATURE_DECAY * self.curvature + (cues.T * predictions * (1 - predictions)) @ cues + ridge
        self.coefficients = (
            self.coefficients + torch.linalg.solve_ex(self.curvature, cues.T @ (targets - predictions))[0]
        )

    def forward(self, pairs: MappedPairs) -> Tensor:
        tracks = pairs.tracks
        cues = compute_match_cues(tracks)
        is_valid = tracks.is_valid.float()
        if self.training:
            self._update_coefficients(cues.flatten(0, 1), tracks.match_probabilities.flatten())
        predictions = torch.sigmoid(cues @ self.coefficients) * is_valid
        max_keypoints = (0.75 * is_valid.sum(1, keepdim=True)).clamp(1, self.max_keypoints)
        far_log_responses = (tracks.far.response.abs() + 1e-4).log()
        near_log_responses = ((tracks.near.response * tracks.far.response.detach().sign()).relu() + 1e-3).log()
        keep_probabilities = (
            is_valid
            * among_strongest(far_log_responses, is_valid, max_keypoints, 1e-4)
            * among_strongest(near_log_responses, is_valid, max_keypoints, 1e-4)
        )
        ranking_term = keep_probabilities * (tracks.match_probabilities + predictions.detach()) / 2
        cue_term = (keep_probabilities.detach() + self.weak_keypoint_weight) * predictions
        threshold = pairs.matcher.sift.consumer.threshold
        stock_term = is_valid * above(far_log_responses, threshold, 0.3) * tracks.ratio_test_probabilities
        total = self.ranking_weight * ranking_term + self.cue_weight * cue_term + self.weak_keypoint_weight * stock_term
        return -(total / max_keypoints).sum(1).mean()
