"""Reinhard, Stark, Shirley and Ferwerda 2002: the photographic operator, global and local."""

import torch
from torch import Tensor

from dotmo.errors import check_range
from dotmo.filters import blur_stack
from dotmo.operators.exposure import Exposure

SCALES = tuple(1.6**step for step in range(9))


class Reinhard(Exposure):
    def __init__(self, key: float, white_quantile: float, gamma: float) -> None:
        super().__init__(white_quantile, gamma)
        check_range(1e-4, 100, key=key)
        self.key = key

    def compress(self, clipped: Tensor, white: Tensor) -> Tensor:
        scaled = self.key * clipped
        return (scaled + (clipped / white).square()) / (1 + scaled)


class ReinhardLocal(Reinhard):
    """Dodging and burning: divide by the widest surround that holds no strong edge."""

    def __init__(self, key: float, sharpening: float, threshold: float, white_quantile: float, gamma: float) -> None:
        super().__init__(key, white_quantile, gamma)
        check_range(0, 30, sharpening=sharpening, threshold=threshold)
        self.sharpening, self.threshold = sharpening, threshold

    def compress(self, clipped: Tensor, white: Tensor) -> Tensor:
        scaled = self.key * clipped
        # The paper's profile exp(−r²/(αs)²) with α = 1/2√2 is a Gaussian of sigma s/4.
        surrounds = blur_stack(scaled, tuple(scale / 4 for scale in SCALES))
        chosen, calm = surrounds[0], torch.ones_like(scaled, dtype=torch.bool)
        for scale, centre, surround in zip(SCALES, surrounds, surrounds[1:]):
            activity = (centre - surround).abs() / (2**self.sharpening * self.key / scale**2 + centre)
            calm = calm & (activity < self.threshold)
            chosen = torch.where(calm, centre, chosen)
        return scaled / (1 + chosen)
