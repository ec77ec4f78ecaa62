"""Chiu, Herf, Shirley, Swamy, Wang and Zimmerman 1993: divide by a blurred copy."""

from torch import Tensor

from dotmo.errors import check_range
from dotmo.filters import blur
from dotmo.operators.exposure import Exposure


class Chiu(Exposure):
    def __init__(self, k: float, sigma: float, white_quantile: float, gamma: float) -> None:
        super().__init__(white_quantile, gamma)
        check_range(0.1, 256, k=k, sigma=sigma)
        self.k, self.sigma = k, sigma

    def compress(self, clipped: Tensor, white: Tensor) -> Tensor:
        return clipped / (self.k * blur(clipped, self.sigma) + 1e-4)
