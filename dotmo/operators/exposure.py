"""The best single exposure: what a camera would have saved."""

from torch import Tensor

from dotmo.errors import check_range
from dotmo.luminance import content_quantile
from dotmo.operators.base import Operator


def raise_to(values: Tensor, exponent: float) -> Tensor:
    """Compute values**exponent, possibly in place. At 0, where a root has infinite slope, the gradient is 0."""
    if not 0 < exponent < 1:
        return values**exponent
    # exp(exponent * log(values)) is twice as fast as pow on the CPU.
    logs = values.where(values > 0, 0).log() if values.requires_grad else values.log_()
    return logs.mul_(exponent).exp_()


class Exposure(Operator):
    """Scale so that `white_quantile` is white, clip, and apply a gamma. Subclasses change the curve."""

    def __init__(self, white_quantile: float, gamma: float) -> None:
        super().__init__()
        check_range(0.5, 1, white_quantile=white_quantile)
        check_range(0.1, 10, gamma=gamma)
        self.white_quantile, self.gamma = white_quantile, gamma

    def compress(self, clipped: Tensor, white: Tensor) -> Tensor:
        """Relative luminance up to `white`, to display luminance around [0, 1]."""
        return clipped / white

    def map_relative(self, relative: Tensor) -> Tensor:
        white = content_quantile(relative, self.white_quantile)
        return raise_to(self.compress(relative.minimum(white), white).clamp(0, 1), 1 / self.gamma)
