"""I/L as a band-pass of log luminance: the hand-tuned operator that learning has to beat."""

from torch import Tensor

from dotmo.errors import check_range
from dotmo.filters import blur, blur_radius
from dotmo.operators.base import Operator, squash


class Bandpass(Operator):
    background = 0.5

    def __init__(self, floor: float, smoothing: float, sigma: float, gain: float) -> None:
        super().__init__()
        check_range(1e-6, 256, floor=floor, sigma=sigma, gain=gain)
        check_range(0, 256, smoothing=smoothing)
        self.floor, self.smoothing, self.sigma, self.gain = floor, smoothing, sigma, gain
        self.reach = blur_radius(smoothing) + blur_radius(sigma)

    def map_relative(self, relative: Tensor) -> Tensor:
        log = blur((relative + self.floor).log(), self.smoothing)
        return squash(self.gain * (log - blur(log, self.sigma)))
