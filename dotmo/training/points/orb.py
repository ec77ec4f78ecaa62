"""One differentiable level of ORB: FAST corners ranked by Harris response, with steered BRIEF descriptors."""

from functools import partial

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from dotmo.filters import blur, central_differences
from dotmo.training.points import Detection, sample_maps

QUADRANT = ((0, -3), (1, -3), (2, -2), (3, -1))
CIRCLE = (*QUADRANT, *((-y, x) for x, y in QUADRANT), *((-x, -y) for x, y in QUADRANT), *((y, -x) for x, y in QUADRANT))
FAST_THRESHOLD = 20 / 255
PATCH_RADIUS = 15
TEST_SOFTNESS = 0.15  # Relative to the mean absolute difference of a patch's tests.


def compute_fast_scores(images: Tensor) -> Tensor:
    """Compute the FAST-9 corner score of every pixel.

    Args:
        images: (B, 1, H, W).

    Returns:
        (B, H, W) largest margin by which nine contiguous pixels of the circle are all brighter or all darker than
        the center, or 0.
    """
    height, width = images.shape[2:]
    padded = F.pad(images, [3] * 4, mode="replicate")
    ring = torch.cat([padded[..., 3 + y : 3 + y + height, 3 + x : 3 + x + width] for x, y in CIRCLE], 1) - images
    with torch.no_grad():  # Only the pixel that determines the score has a gradient.
        arcs = torch.cat([ring, ring[:, :8]], 1).unfold(1, 9, 1)
        darkest, darkest_indices = arcs.min(4)
        brightest, brightest_indices = arcs.max(4)
        scores, arc = torch.cat([darkest, -brightest], 1).max(1, keepdim=True)
        score_indices = (torch.cat([darkest_indices, brightest_indices], 1).gather(1, arc) + arc) % len(CIRCLE)
    return (ring.gather(1, score_indices).abs() * (scores > 0))[:, 0]


class Orb(nn.Module):
    """ORB at one scale, with soft thresholds and soft binary tests."""

    radius = 1  # Of the non-maximum suppression, in pixels.
    disc: Tensor
    tests: Tensor

    def __init__(self) -> None:
        super().__init__()
        square = torch.cartesian_prod(*[torch.arange(-14.0, 15.0, 2)] * 2)
        self.register_buffer("disc", square[square.norm(dim=1) <= PATCH_RADIUS], persistent=False)
        # BRIEF's Gaussian pattern. Training on ORB's learned pattern gives no gain.
        tests = 6.2 * torch.randn(512, 2, generator=torch.Generator().manual_seed(0))
        self.register_buffer("tests", tests.clamp(-13, 13), persistent=False)

    def _describe_keypoints(self, blurred: Tensor, points: Tensor) -> Tensor:
        size = blurred.shape[2:]
        centers = points[:, :, None]
        moments = sample_maps(blurred, centers + self.disc, size)[:, 0] @ self.disc
        cos, sin = (moments / (moments.square().sum(2, keepdim=True) + 25).sqrt())[..., None].unbind(2)
        x, y = self.tests.T
        values = sample_maps(blurred, centers + torch.stack([cos * x - sin * y, sin * x + cos * y], 3), size)[:, 0]
        differences = values[..., ::2] - values[..., 1::2]
        return F.normalize(
            torch.tanh(differences / (TEST_SOFTNESS * differences.abs().mean(2, keepdim=True) + 1e-3)), dim=2
        )

    def forward(self, images: Tensor) -> Detection:
        scores = compute_fast_scores(images)
        dx, dy = central_differences(blur(images, 0.6))
        xx, xy, yy = blur(torch.cat([dx * dx, dx * dy, dy * dy], 1), 2.0).unbind(1)
        harris = (xx * yy - xy * xy - 0.04 * (xx + yy) ** 2).relu() + 1e-10
        threshold_probabilities = torch.sigmoid((scores / FAST_THRESHOLD - 1) / 0.15)
        return Detection(
            (scores / FAST_THRESHOLD + 0.3) ** 8,
            harris.log() / 4,
            threshold_probabilities,
            partial(self._describe_keypoints, blur(images, 2.0)),
        )
