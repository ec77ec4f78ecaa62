"""DoTMO: φ = I/L, where L is a bilateral filter steered by two modulation maps."""

from typing import Any

from torch import Tensor

from dotmo.bilateral import bilateral_filter
from dotmo.errors import check_integer_range, check_range
from dotmo.filters import blur, blur_radius, full_precision
from dotmo.guidance.band_svr import BandSvr
from dotmo.guidance.patch_sift import PATCH
from dotmo.guidance.svr import SvrGuidance
from dotmo.operators.base import OUTPUT, Operator, squash


class BilateralOperator(Operator):
    """I/L with one pair of sigmas for the whole image: the paper's baseline BTMO."""

    background = 0.5

    def __init__(
        self,
        log_domain: bool,
        floor: float,
        smoothing: float,
        gain: float,
        radius: int,
        stride: int,
        theta1: float,
        theta2: float,
    ) -> None:
        super().__init__()
        check_range(1e-6, 1e3, floor=floor, gain=gain, theta1=theta1, theta2=theta2)
        check_range(0, 64, smoothing=smoothing)
        check_integer_range(1, 64, radius=radius, stride=stride)
        self.log_domain, self.floor, self.smoothing, self.gain = log_domain, floor, smoothing, gain
        self.radius, self.stride, self.theta1, self.theta2 = radius, stride, theta1, theta2
        self.reach = blur_radius(smoothing) + max(radius * stride, 4 * PATCH)

    def signal(self, relative: Tensor) -> Tensor:
        """The I that is filtered."""
        lifted = relative + self.floor
        return blur(lifted.log() if self.log_domain else lifted, self.smoothing)

    def _log(self, values: Tensor) -> Tensor:
        return values if self.log_domain else values.clamp_min(self.floor / 2).log()

    def divide(self, signal: Tensor, base: Tensor) -> Tensor:
        return squash(self.gain * (self._log(signal) - self._log(base)))

    def map_relative(self, relative: Tensor) -> Tensor:
        signal = self.signal(relative)
        return self.divide(signal, bilateral_filter(signal, self.theta1, self.theta2, self.radius, self.stride))


class SvrOperator(BilateralOperator):
    """The sigmas come from an SVR, and start out as `theta1` and `theta2`. With `bands`, L has further terms."""

    def __init__(
        self, guidance: dict[str, Any], bands: dict[str, Any] | None = None, finish: float = 0.0, **settings: Any
    ) -> None:
        super().__init__(**settings)
        check_range(0, 10, finish=finish)
        self.guidance, self.finish = SvrGuidance(start=(self.theta1, self.theta2), **guidance), finish
        self.bands = BandSvr(**bands) if bands else None
        self.reach = max(self.reach or 0, self.bands.reach if self.bands else 0) + blur_radius(finish)

    def _decompose(self, relative: Tensor) -> tuple[Tensor, dict[str, Tensor]]:
        signal = self.signal(relative)
        with full_precision():
            maps = self.guidance(signal)
        maps["log_L"] = self._log(bilateral_filter(signal, maps["theta1"], maps["theta2"], self.radius, self.stride))
        detail = self.gain * maps.get("gain", 1.0) * (self._log(signal) - maps["log_L"])
        if self.bands:
            added, gains = self.bands((relative + self.floor).log())
            detail = gains["gain"] * (detail + added)
            maps |= gains | {"gain": gains["gain"] * maps.get("gain", 1.0)}
        return blur(detail, self.finish), maps

    def map_relative(self, relative: Tensor) -> Tensor:
        return squash(self._decompose(relative)[0])

    def maps_of_relative(self, relative: Tensor) -> dict[str, Tensor]:
        detail, maps = self._decompose(relative)
        return {OUTPUT: squash(detail), **maps}
