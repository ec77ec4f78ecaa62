"""Drago, Myszkowski, Annen and Chiba 2003: a logarithm whose base grows with luminance."""

import math

from torch import Tensor

from dotmo.errors import check_range
from dotmo.operators.exposure import Exposure, raise_to


class Drago(Exposure):
    def __init__(self, bias: float, white_quantile: float, gamma: float) -> None:
        super().__init__(white_quantile, gamma)
        check_range(0.01, 1, bias=bias)
        self.bias = bias

    def compress(self, clipped: Tensor, white: Tensor) -> Tensor:
        log_base = (8 * raise_to(clipped / white, math.log(self.bias, 0.5))).add_(2).log_()
        return clipped.log1p().div_(log_base).mul_(math.log(10) / white.log1p())
