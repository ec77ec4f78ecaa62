"""A logarithmic curve."""

from torch import Tensor

from dotmo.errors import check_range
from dotmo.operators.exposure import Exposure


class Log(Exposure):
    def __init__(self, floor: float, white_quantile: float, gamma: float) -> None:
        super().__init__(white_quantile, gamma)
        check_range(1e-6, 1e3, floor=floor)
        self.floor = floor

    def compress(self, clipped: Tensor, white: Tensor) -> Tensor:
        return (clipped / self.floor).log1p() / (white / self.floor).log1p()
