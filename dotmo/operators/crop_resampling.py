"""Resampling of training crops by a different factor each, within tensors of one fixed shape."""

import torch
from torch import Tensor

from dotmo.filters import full_precision


def _compute_cubic_weights(distances: Tensor) -> Tensor:
    """Return Keys' kernel with a = -0.5, which antialiased `F.interpolate` uses, normalized along the last axis."""
    x = distances.abs()
    weights = torch.where(x < 1, (1.5 * x - 2.5) * x * x + 1, ((2.5 - 0.5 * x) * x - 4) * x + 2) * (x < 2)
    return weights / weights.sum(-1, keepdim=True)


class CropResampler:
    """Bicubic downsampling of square crops, and its inverse.

    A downsampled crop fills the top left of a tensor of the original size, and its reflections fill the rest.

    Args:
        scales: (B, 1) factors in (0, 1]. At 1 both directions are the identity.
        side: Height and width of the crops.
    """

    def __init__(self, scales: Tensor, side: int) -> None:
        centers = torch.arange(side, device=scales.device) + 0.5
        scales = scales[:, None, :, None]
        reflected = side - (side - centers[:, None] / scales % (2 * side)).abs()
        self._down = _compute_cubic_weights((reflected - centers) * scales)
        self._up = _compute_cubic_weights(centers[:, None] * scales - centers)

    def downsample(self, crops: Tensor) -> Tensor:
        """Return (B, C, side, side) crops at their scales."""
        with full_precision():
            return self._down @ crops @ self._down.mT

    def upsample(self, crops: Tensor) -> Tensor:
        """Return (B, C, side, side) downsampled crops at their original resolution."""
        with full_precision():
            return self._up @ crops @ self._up.mT
