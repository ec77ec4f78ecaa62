"""TILDE (Verdie, Yi, Fua and Lepetit 2015): a piecewise-linear response that peaks at lighting-invariant points."""

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from dotmo.features.opencv import Keypoints
from dotmo.features.peaks import find_fixed_size_keypoints
from dotmo.features.shipped import load_fitted_model
from dotmo.filters import central_differences, mirror_pad

FILTER_SIZE = 13
TERM_COUNT = 4  # The response is an alternating sum of this many terms.
FILTERS_PER_TERM = 4  # Each term is the maximum of this many linear filters.
PEAK_RADIUS = 3
TRAINING_PATCH_SIZE = FILTER_SIZE + 2 + 2 * PEAK_RADIUS  # The receptive field of the responses around one peak.


def compute_tilde_response(images: Tensor, filters: Tensor) -> Tensor:
    """Compute the response without padding.

    Args:
        images: (N, 1, H, W) in [0, 1].
        filters: (TERM_COUNT * FILTERS_PER_TERM, 4, FILTER_SIZE, FILTER_SIZE). The input channels are the intensity,
            its x and y gradients, and the gradient magnitude.

    Returns:
        (N, H - FILTER_SIZE - 1, W - FILTER_SIZE - 1) responses.
    """
    dx, dy = central_differences(images)
    # Gradients are about a tenth of the magnitude of intensities.
    channels = torch.cat([images - 0.5, 10 * dx, 10 * dy, 10 * torch.hypot(dx, dy)], 1)[..., 1:-1, 1:-1]
    terms = F.conv2d(channels, filters).unflatten(1, (TERM_COUNT, FILTERS_PER_TERM)).max(2).values
    return terms[:, ::2].sum(1) - terms[:, 1::2].sum(1)


def detect_tilde(image: np.ndarray, size: float) -> Keypoints:
    """Return the positive maxima of the response to a uint8 (H, W) image, with a diameter of `size` pixels."""
    padded = mirror_pad(torch.from_numpy(image)[None, None] / 255, FILTER_SIZE // 2 + 1)
    response = compute_tilde_response(padded, **load_fitted_model("tilde").weights)
    return find_fixed_size_keypoints(response[0].numpy(), 0, size)


def _compute_loss(positive_responses: Tensor, negative_responses: Tensor) -> Tensor:
    """`positive_responses` is (N, 2, S, S): the neighborhood of each positive point under two lightings."""
    peak_responses = positive_responses[..., PEAK_RADIUS, PEAK_RADIUS]
    offsets = torch.arange(-PEAK_RADIUS, PEAK_RADIUS + 1.0)
    target_shape = 2 ** (1 - torch.hypot(offsets, offsets[:, None]) / PEAK_RADIUS) - 1
    margin_loss = F.relu(1 - peak_responses).square().mean() + F.relu(1 + negative_responses).square().mean()
    shape_loss = (positive_responses - peak_responses[..., None, None] * target_shape).square().mean()
    invariance_loss = (positive_responses[:, 0] - positive_responses[:, 1]).square().mean()
    return margin_loss + shape_loss + invariance_loss


def fit_tilde(positives: Tensor, negatives: Tensor, step_count: int, rng: np.random.Generator) -> dict[str, Tensor]:
    """Fit the filters by gradient descent.

    Args:
        positives: (N, 2, S, S) patches of repeatable points under two lightings, where S is `TRAINING_PATCH_SIZE`.
        negatives: (M, 1, S, S) patches of other points.
        step_count: Number of optimizer steps.
        rng: Samples the initial filters and the batches.

    Returns:
        `filters`, as `compute_tilde_response` takes them.
    """
    filter_shape = (TERM_COUNT * FILTERS_PER_TERM, 4, FILTER_SIZE, FILTER_SIZE)
    filters = torch.tensor(rng.normal(0, 0.003, filter_shape)).float().requires_grad_()
    optimizer = torch.optim.AdamW([filters], 0.002, weight_decay=1.0)
    scheduler = torch.optim.lr_scheduler.CosineAnnealingLR(optimizer, step_count)
    negatives = negatives[..., PEAK_RADIUS:-PEAK_RADIUS, PEAK_RADIUS:-PEAK_RADIUS]
    for step in range(step_count):
        positive_batch = positives[rng.integers(len(positives), size=48)].rot90(step, (2, 3))
        negative_batch = negatives[rng.integers(len(negatives), size=128)].rot90(step, (2, 3))
        positive_responses = compute_tilde_response(positive_batch.flatten(0, 1)[:, None], filters).unflatten(
            0, (-1, 2)
        )
        optimizer.zero_grad()
        _compute_loss(positive_responses, compute_tilde_response(negative_batch, filters)).backward()
        optimizer.step()
        scheduler.step()
    return {"filters": filters.detach()}
